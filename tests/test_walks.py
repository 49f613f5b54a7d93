"""Every walk, boxes and teams of several sizes, forced on the same inputs."""

import awkward
import numpy as np
import oracle
import pytest

import sppool
from sppool._native import hook

TEAMS = [1, 2, 7, 64]
# Between them, these let every walk serve.
INPUTS = {
    "planes": ((3, 35, 13, 40), "clean", {"BANDS", "STRIPS", "BY_AXIS"}),
    "sequences": ((3, 35, 1, 900), "clean", {"SEQUENCES", "BANDS", "STRIPS", "BY_AXIS"}),
    "pixels": ((3, 3, 33, 40), "channels last", {"STRIPS", "PIXELS", "BY_AXIS"}),
    "features": ((3, 70, 13, 10), "channels last", {"PIXELS", "BY_AXIS"}),
    "picture": ((1, 2, 900, 700), "clean", {"STRIPS", "BY_AXIS"}),
}


def with_every_team(call, **forced):
    results, reports = [], []
    for team in TEAMS:
        with hook.forced(team_size=team, **forced) as report:
            results.append(call())
        reports.append(report)
        assert {run.team for run in report.runs} == {team}
    assert len({result.tobytes() for result in results}) == 1
    return results[0], reports[0]


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize(
    ("name", "walk"), [(name, walk) for name in INPUTS for walk in sorted(INPUTS[name][2])]
)
def test_every_walk_with_every_team(name, walk, reduce):
    shape, disguise, _ = INPUTS[name]
    rng = np.random.default_rng(0)
    x = awkward.DISGUISES[disguise](awkward.values(rng, shape, "f4", "special"))
    options = {"levels": (4, 3, 1), "reduce": reduce, "scheme": "solver"}
    y, report = with_every_team(lambda: sppool.spp(x, layout="NCHW", **options), walks=[walk])
    # Pairs of numbers are never read several pixels to a vector.
    assert report.walks == (
        {"BY_AXIS"}
        if (name, walk) == ("pixels", "STRIPS") and reduce in ("nanmean", "nansum")
        else {walk}
    )
    oracle.assert_pooled(oracle.spp, y, x, **options)
    grad = rng.random(y.shape, np.float32)
    gradient, _ = with_every_team(lambda: sppool.spp_backward(x, grad, **options), walks=[walk])
    np.testing.assert_allclose(gradient, oracle.backward(x, grad, **options), 1e-6)


@pytest.mark.parametrize("walk", hook.WALKS)
@pytest.mark.parametrize(
    "size", [(1, 17), (7, 7), (3, 40), (19, 26), (1, 496), (31, 33), (1, 1500)]
)
def test_no_walk_adds_so_many_cells_in_turn_that_a_mean_is_inaccurate(walk, size):
    # Each channel has a 1 in another place. Any other cell that is added to it alone is lost.
    cells = size[0] * size[1]
    x = np.maximum(np.eye(cells, dtype="f4"), np.float32(0.99 * 2**-24)).reshape(1, cells, *size)
    for view in x, awkward.channels_last(x):
        with hook.forced(walks=[walk]):
            y = sppool.spp(view, 1, reduce="mean")
        np.testing.assert_allclose(y, x[0, 0].mean(dtype="f8"), 1e-6)


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize(
    ("levels", "cut", "walk"),
    [
        ([1, (3, 1, 1)], (), "SEQUENCES"),
        ([(3, 1, 1)], np.s_[..., 1:, :, :], "SEQUENCES"),
        ([(1, 4, 1)], np.s_[..., :1, :, :], "SEQUENCES"),
        ([(1, 4, 1)], (), "BY_AXIS"),
        ([1], np.s_[..., 1:], "BY_AXIS"),
        ([1], np.s_[..., 1:, :], "BY_AXIS"),
    ],
)
def test_only_whole_rows_and_layers_form_sequences(levels, cut, walk, reduce):
    x = awkward.values(np.random.default_rng(0), (2, 19, 6, 9, 11), "f4", "special")[cut]
    options = {"levels": levels, "reduce": reduce, "scheme": "partition"}
    with hook.forced(walks=["SEQUENCES"]) as report:
        y = sppool.spp(x, layout="NCDHW", **options)
    assert report.walks == {walk}
    oracle.assert_pooled(oracle.spp, y, x, **options)


@pytest.mark.parametrize("reduce", ["max", "mean", "sum", "nanmean"])
@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
@pytest.mark.parametrize(
    ("shape", "levels", "walk"),
    [
        ((1, 19, 1, 230, 221), [1, (1, 3, 1)], "SEQUENCES"),
        ((1, 3, 50, 60, 71), [1], "SEQUENCES"),
        ((1, 2, 1, 1, 300_001), [(1, 1, 5)], "SEQUENCES"),
        ((1, 3, 2, 400, 401), [1], "BY_AXIS"),  # even with one lane, its parts split a layer
    ],
)
def test_large_planes_as_sequences_with_every_team(shape, levels, walk, dtype, reduce):
    x = awkward.values(np.random.default_rng(0), shape, dtype)
    options = {"levels": levels, "reduce": reduce, "scheme": "partition"}
    y, report = with_every_team(
        lambda: sppool.spp(x, layout="NCDHW", **options), walks=["SEQUENCES"]
    )
    assert report.walks == {walk}
    oracle.assert_pooled(oracle.spp, y, x, **options)
    if dtype == "f4":
        grad = np.random.default_rng(0).random(y.shape, np.float32)
        gradient, _ = with_every_team(
            lambda: sppool.spp_backward(x, grad, layout="NCDHW", **options), walks=["SEQUENCES"]
        )
        np.testing.assert_allclose(gradient, oracle.backward(x, grad, **options), 1e-6)


@pytest.mark.parametrize("reduce", ["max", "min", "nanmax", "nanmin"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "i8", "?"])
@pytest.mark.parametrize(
    ("shape", "levels", "scheme"),
    [
        ((2, 64, 13, 10), (1, 4, 2), "same"),
        ((1, 701, 7, 9), (6, 3, 2, 1), "adaptive"),
        ((3, 195, 5, 3), (8, (4, 1)), "auto"),
        ((2, 70, 1, 300), ((1, 100), (1, 4)), "auto"),
        ((1, 67, 190, 180), (90,), "adaptive"),  # too large for a cache
    ],
)
def test_the_direct_walk_with_every_team(shape, levels, scheme, dtype, reduce):
    x = awkward.channels_last(awkward.values(np.random.default_rng(0), shape, dtype, "special"))
    options = {"levels": levels, "reduce": reduce, "scheme": scheme, "order": "bin"}
    y, report = with_every_team(lambda: sppool.spp(x, layout="NCHW", **options), walks=["DIRECT"])
    assert report.walks == {"DIRECT"}
    oracle.assert_pooled(oracle.spp, y, x, **options)


@pytest.mark.parametrize("order", ["bin", "level"])
@pytest.mark.parametrize("levels", [(4, 2, 1), (1,), ((2, 1),)])
@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_a_plan_serves_only_the_arrays_that_it_suits(reduce, levels, order):
    x = awkward.values(np.random.default_rng(0), (2, 64, 12, 10), "f4")
    views = [disguise(x) for disguise in awkward.DISGUISES.values()]
    options = {"levels": levels, "reduce": reduce, "order": order}
    expected = oracle.spp(x, **options)
    for first in views:
        with hook.forced():  # which forgets all plans
            for view in first, *views:
                y = np.full((2, sppool.output_size(64, levels)), np.nan, "f4")
                np.testing.assert_allclose(sppool.spp(view, out=y, **options), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("walk", ["STRIPS", "BY_AXIS"])
@pytest.mark.parametrize(("dtype", "reduce"), [("f4", "mean"), ("u1", "max"), ("i2", "sum")])
def test_a_plane_far_larger_than_the_cache(dtype, reduce, walk):
    width = 12_000 // np.dtype(dtype).itemsize + 1
    x = awkward.values(np.random.default_rng(0), (1, 1, 2900, width), dtype)
    options = {"levels": [(40, 9)], "reduce": reduce}
    with hook.forced(walks=[walk]) as report:
        y = sppool.spp(x, **options)
    assert report.walks == {walk}
    oracle.assert_pooled(oracle.spp, y, x, **options)


def test_the_inputs_reach_every_walk():
    assert set().union(*(walks for _, _, walks in INPUTS.values()), ["DIRECT"]) == set(hook.WALKS)


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize("projection", ["roi_pool", "roi_align"])
def test_boxes_with_every_team(reduce, projection):
    rng = np.random.default_rng(0)
    x = awkward.values(rng, (2, 35, 20, 30), "f4", "special")
    boxes, options = awkward.random_boxes(rng, 40, x.shape), {"scale": 1, "projection": projection}
    options["reduce"] = reduce if projection == "roi_pool" else "mean"
    y, _ = with_every_team(lambda: sppool.spp_regions(x, boxes, **options))
    oracle.assert_pooled(oracle.regions, y, x, boxes, (6, 3, 2, 1), **options)
    grad = rng.random(y.shape, np.float32)
    with_every_team(lambda: sppool.spp_regions_backward(x, boxes, grad, **options))


@pytest.mark.parametrize(
    ("shape", "layout", "options", "walk"),
    [
        ((256, 13, 13), "CHW", {}, "BANDS"),
        ((2048, 7, 7), "CHW", {"reduce": "mean"}, "BANDS"),
        ((512, 38, 50), "CHW", {"levels": (6, 3, 2, 1)}, "BANDS"),
        ((4, 60, 131), "NCL", {"reduce": "mean"}, "SEQUENCES"),
        ((512, 28, 28), "CHW", {"levels": 1, "reduce": "mean"}, "SEQUENCES"),
        ((32, 256, 1000), "NCL", {}, "SEQUENCES"),
        ((16, 300, 300), "CHW", {"levels": 1, "reduce": "mean"}, "SEQUENCES"),
        ((64, 224, 224), "CHW", {}, "STRIPS"),
        ((16, 256, 56, 56), "NCHW", {}, "STRIPS"),
        ((480, 640, 3), "HWC", {"reduce": "mean"}, "STRIPS"),
        ((13, 13, 256), "HWC", {}, "PIXELS"),
        ((13, 13, 256), "HWC", {"order": "bin"}, "DIRECT"),
        ((128, 768), "LC", {"reduce": "mean"}, "PIXELS"),
        ((3, 1080, 1920), "CHW", {"levels": 224}, "BY_AXIS"),
        ((1_200_000,), "L", {"levels": 284, "reduce": "mean"}, "BY_AXIS"),
    ],
)
def test_the_walks_of_ordinary_shapes(isa, shape, layout, options, walk):
    if isa == "baseline":
        pytest.skip("the costs were measured with AVX2 and AVX-512")
    with hook.forced() as report:
        sppool.spp(np.zeros(shape, np.float32), layout=layout, **options)
    assert report.walks == {walk}
