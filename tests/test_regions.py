import re

import awkward
import numpy as np
import oracle
import pytest

import sppool

RAMP = np.arange(1.0, 65).reshape(1, 1, 8, 8)


def test_halves_round_away_from_zero():
    assert sppool.spp_regions(RAMP, [[1, 1, 5, 5]], 1, scale=0.5).tolist() == [[28]]


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_bins_past_the_edge_are_zero(reduce):
    x = -np.arange(1.0, 17).reshape(4, 4)
    boxes = [[2, 2, 5, 5], [9, 9, 12, 12]]
    y = sppool.spp_regions(x, boxes, 2, scale=1, layout="HW", reduce=reduce)
    assert y.tolist() == [[-11 if reduce == "max" else -13.5, 0, 0, 0], [0, 0, 0, 0]]
    assert sppool.spp_regions(-x, [[2, 2, 5, 5]], 2, layout="HW").tolist() == [[16, 0, 0, 0]]


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_boxes_of_one_size_on_and_off_the_map(reduce):
    x = np.random.default_rng(0).random((1, 2, 4, 30), np.float32)
    boxes = np.array([[0, i, j, i + 2, j + 1] for i in range(-4, 33) for j in range(-3, 6)])
    y = sppool.spp_regions(x, boxes, [2], scale=1, reduce=reduce)
    oracle.assert_pooled(oracle.regions, y, x, boxes, [2], scale=1, reduce=reduce)


@pytest.mark.parametrize("reduce", ["max", "nanmax", "mean"])
@pytest.mark.parametrize("shape", [(38, 50), (5, 400)])
def test_levels_that_divide_each_other(isa, shape, reduce):
    """The cells are negative, so that an empty bin's 0 would show in a coarser one."""
    rng = np.random.default_rng(0)
    x = awkward.values(rng, (1, 9, *shape), "f4", "negative")
    boxes = np.vstack([awkward.random_boxes(rng, 30, x.shape, overhang=by) for by in (0, 1, 9)])
    options = {"levels": [1, (2, 3), (4, 6), (4, 2), (1, 3), (4, 6)], "reduce": reduce, "scale": 1}
    y = sppool.spp_regions(x, boxes, **options)
    oracle.assert_pooled(oracle.regions, y, x, boxes, **options)


def test_the_paper_s_projection():
    boxes = [[0, 0, 64, 48], [20, 20, 21, 21], [-1e30, -1e30, 1e30, 1e30], [900, 0, 999, 16]]
    y = sppool.spp_regions(RAMP, boxes, 1, scale=1 / 16, projection="paper")
    assert y.ravel().tolist() == [20, 10, 64, 8]


@pytest.mark.parametrize("count", [3, 1500])
def test_a_box_inside_the_map_is_its_crop(count):
    rng = np.random.default_rng(0)
    x = awkward.values(rng, (2, 19, 38, 50), "f4", "special")
    boxes = awkward.random_boxes(rng, count, x.shape, overhang=0).astype(int)
    crops = [x[n, :, y1 : y2 + 1, x1 : x2 + 1] for n, x1, y1, x2, y2 in boxes]
    for reduce in "max", "mean":
        expected = sppool.spp(crops, (6, 3, 2, 1), scheme="adaptive", reduce=reduce)
        actual = sppool.spp_regions(x, boxes, reduce=reduce)
        magnitude = sppool.spp_regions(abs(x), boxes, reduce="mean")
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        if reduce == "max":
            np.testing.assert_array_equal(actual, expected)
        else:
            assert (abs(actual[finite] - expected[finite]) <= 2e-6 * magnitude[finite]).all()


def test_a_map_too_large_for_tables():
    rng = np.random.default_rng(0)
    x = awkward.values(rng, (1, 3, 600, 700), "u1")
    boxes = awkward.random_boxes(rng, 20, x.shape, overhang=100)
    for view in x, awkward.channels_last(x):
        assert np.array_equal(
            sppool.spp_regions(view, boxes, scale=1), oracle.regions(x, boxes, (6, 3, 2, 1))
        )


def test_the_three_forms_of_boxes():
    x = np.random.default_rng(0).random((3, 2, 8, 8))
    rows = np.array([[0, 1, 2, 5, 6], [2, 0, 0, 3, 7], [2, 4, 4, 4, 4]])
    expected, out = oracle.regions(x, rows, (6, 3, 2, 1)), np.empty((3, 100))
    assert sppool.spp_regions(x, rows, out=out) is out
    assert np.array_equal(out, expected)
    assert np.array_equal(sppool.spp_regions(x, np.asfortranarray(rows, ">f4")), expected)
    assert np.array_equal(sppool.spp_regions(x, [rows[:1, 1:], [], rows[1:, 1:]]), expected)
    assert np.array_equal(sppool.spp_regions(x[2], rows[1:, 1:], layout="CHW"), expected[1:])


@pytest.mark.parametrize("boxes", [[], np.empty((0, 4)), np.empty((0, 5)), [[], np.empty((0, 4))]])
def test_no_boxes(boxes):
    assert sppool.spp_regions(np.ones((2, 8, 7, 7)), boxes, (1, 2, 4)).shape == (0, 168)


@pytest.mark.parametrize(
    "row",
    [
        [0, np.nan, 0, 1, 1],
        [0, 0, 0, np.inf, 1],
        [0, 3, 0, 2, 1],
        [0, 0, 3, 1, 2],
        [0, 0, 0, 1e30, 1],
        [0, -1e300, 0, 1, 1],
        *[[sample, 0, 0, 1, 1] for sample in (-1, 1, 0.5, np.nan, 1e30)],
    ],
)
def test_a_bad_box_is_named(row):
    out = np.zeros((2, 50))
    with pytest.raises(ValueError, match=re.escape("boxes[1] is")):
        sppool.spp_regions(RAMP, [[0, 0, 0, 1, 1], row], out=out)
    assert not out.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": [np.ones((1, 4)), [[0, 0, 1, 1], [2, 0, 1, 1]]]}, "boxes[1][1] is"),
        ({"boxes": [np.ones((1, 4))]}, "list of 1"),
        ({"boxes": np.ones((1, 4))}, "sample index"),
        ({"boxes": [0, 0, 1, 1]}, "a row for each box"),
        *[({"scale": scale}, "scale") for scale in (0, -1, np.nan, np.inf, "1", 10**400)],
        ({"projection": "align"}, "projection"),
        ({"layout": "NCDHW"}, "two spatial axes"),
        ({"layout": "NCL"}, 'projection="slice"'),
        ({"projection": "roi_align", "reduce": "max"}, "takes only"),
        ({"projection": "roi_align", "sampling_ratio": 10**6}, "sampling_ratio must be at most"),
        ({"projection": "roi_align", "boxes": [[0, 0, 0, 1e12, 1]]}, "clip it"),
        ({"sampling_ratio": 2}, "takes no samples"),
        ({"scale": [1, 2]}, "give one each"),
        ({"projection": "slice", "boxes": [[0, -1, 0, 1, 1]]}, "from the end"),
        ({"projection": "slice", "boxes": [[0, 0.5, 0, 1, 1]]}, "whole cells"),
        ({"x": np.ones((2, 1, 0, 8))}, "no cells"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        sppool.spp_regions(**{"x": np.ones((2, 1, 8, 8)), "boxes": np.ones((1, 5))} | options)


@pytest.mark.parametrize("projection", ["roi_pool", "paper"])
def test_a_forgotten_scale_is_noticed(projection):
    x, boxes = np.ones((1, 2, 38, 50)), [[0, 0, 100, 100], [320, 160, 480, 400]]
    with pytest.raises(ValueError, match=r"boxes\[1\].*scale=1 / 16"):
        sppool.spp_regions(x, boxes, projection=projection)
    assert sppool.spp_regions(x, boxes, scale=1 / 16, projection=projection).all()
    assert sppool.spp_regions(x, [[-5, -5, 0, 0], [49, 37, 60, 60]], 1, projection=projection).all()


def test_roi_align_between_cells():
    x = np.arange(4)[:, None] * 10 + np.arange(4)
    y = sppool.spp_regions(x, [[0.75, 0.75, 2.75, 2.75]], 2, projection="roi_align", layout="HW")
    assert y.tolist() == [[8.25, 9.25, 18.25, 19.25]]


def test_an_empty_bin_has_no_numbers():
    x, options = np.full((4, 4), 120.0), {"levels": [(1, 2)], "layout": "HW"}
    for reduce, empty in ("nanmean", np.nan), ("nanmin", np.nan), ("min", 0), ("nansum", 0):
        y = sppool.spp_regions(x, [[2, 0, 5, 3]], reduce=reduce, **options)
        np.testing.assert_array_equal(y[0, 1], empty)
    assert sppool.spp_regions(x.astype(int), [[2, 0, 5, 3]], reduce="nanmax", **options)[0, 1] == 0


def test_spans_are_slices():
    x, spans = np.random.default_rng(0).random((2, 30, 20)), [(0, 3, 9), (1, 0, 30), (1, 28, 99)]
    options = {"levels": (3, 1), "layout": "NLC"}
    y = sppool.spp_regions(x, [*spans, (0, 30, 30)], projection="slice", **options)
    crops = [x[n, a:b] for n, a, b in spans]
    assert np.array_equal(y[:3], sppool.spp(crops, scheme="adaptive", **options))
    assert not y[3].any()


@pytest.mark.parametrize("projection", ["roi_pool", "roi_align"])
def test_a_list_of_maps_with_a_scale_each(projection):
    rng = np.random.default_rng(0)
    maps, scales = [rng.random((2, 3, 16, 20)), rng.random((3, 8, 9))], [1 / 4, 1 / 8]
    boxes = np.array([[2, 3, 3, 60, 50], [0, 0, 9, 30, 70], [1, 8, 8, 20, 20]])
    options = {"levels": (3, 1), "projection": projection}
    y = sppool.spp_regions(maps, boxes, scale=scales, **options)
    gradients = sppool.spp_regions_backward(maps, boxes, y, scale=scales, **options)
    calls = [(maps[0], boxes[1:], slice(1, 3), "NCHW"), (maps[1], boxes[:1, 1:], slice(1), "CHW")]
    for (x, own, rows, layout), scale, gradient in zip(calls, scales, gradients, strict=True):
        options |= {"scale": scale, "layout": layout}
        assert np.array_equal(y[rows], sppool.spp_regions(x, own, **options))
        assert np.array_equal(gradient, sppool.spp_regions_backward(x, own, y[rows], **options))


@pytest.mark.parametrize("shape", [(700, 2300), (3, 300_000)])
@pytest.mark.parametrize(
    ("projection", "reduce"), [("roi_pool", "max"), ("roi_pool", "nanmean"), ("roi_align", "mean")]
)
def test_a_box_too_large_for_one_region(shape, projection, reduce):
    x = np.random.default_rng(0).random((1, 2, *shape), np.float32)
    boxes = np.array([[0, 5, -2 * shape[0], shape[1] - 9, shape[0] + 3]])
    options = {"levels": (4, 2), "projection": projection, "reduce": reduce, "scale": 1}
    options["sampling_ratio"] = 9 if projection == "roi_align" else 0
    y = sppool.spp_regions(x, boxes, **options)
    oracle.assert_pooled(oracle.regions, y, x, boxes, **options)
    gradient = sppool.spp_regions_backward(x, boxes, y, **options)
    np.testing.assert_allclose(gradient, oracle.regions_backward(x, boxes, y, **options), 1e-5)


def test_time_and_memory_follow_the_boxes_and_not_the_map():
    x = np.broadcast_to(np.ones(1 << 20, "f4"), (1, 3, 1 << 20, 1 << 20))
    corners = np.random.default_rng(0).integers(0, 1_000_000, (500, 2))
    for projection in "roi_pool", "roi_align":
        y = sppool.spp_regions(x, np.hstack([corners + 1, corners + 30]), projection=projection)
        np.testing.assert_allclose(y, 1, 1e-6)
