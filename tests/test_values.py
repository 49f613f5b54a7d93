"""Inputs that break other pooling code, with answers worked out by hand."""

import array

import awkward
import numpy as np
import oracle
import pytest

import sppool
from sppool._native import hook

pytestmark = pytest.mark.usefixtures("isa")


def pool(values, levels, dtype=None, **options):
    return sppool.spp(np.array(values, dtype), levels, layout="L", **options).tolist()


@pytest.mark.parametrize("shape", [(9, 55), (7, 7), (13, 13), (11, 11)])
def test_a_spike_in_any_cell_reaches_every_level(shape):
    spikes = np.eye(shape[0] * shape[1], dtype=np.float32).reshape(1, -1, *shape)
    y = sppool.spp(spikes, (6, 4, 2, 1))
    assert y.shape == (1, 57 * spikes.shape[1])
    for level in sppool.split(y, (6, 4, 2, 1)):
        assert level.max((2, 3)).all()


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_padding_never_wins(dtype):
    assert pool([-5, -4, -3, -2, -1], 4, dtype) == [-4, -3, -2, -1]
    assert pool([-7, -6, -5, -4, -3, -2, -1], 4, dtype) == [-7, -5, -3, -1]


@pytest.mark.parametrize("disguise", ["clean", "channels last"])
@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_nan_reaches_exactly_its_bins(dtype, reduce, disguise):
    marked = np.eye(17 * 5 * 37, dtype=bool).reshape(-1, 17, 5, 37)
    x = awkward.DISGUISES[disguise](np.where(marked, np.array(np.nan, dtype), np.ones(1, dtype)))
    y = sppool.spp(x, reduce=reduce)
    assert np.array_equal(np.isnan(y), oracle.spp(marked))


@pytest.mark.parametrize("dtype", awkward.FLOATS)
def test_infinities(dtype):
    assert (sppool.spp(np.full((1, 19, 7, 9), -np.inf, dtype)) == -np.inf).all()
    assert pool([1, np.inf, 1, 1], 2, dtype, reduce="mean") == [np.inf, 1]


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "i1", "u2", "i2", "i4"])
@pytest.mark.parametrize("shape", [(64, 64), (3001, 7), (1, 300_001)])
def test_sums_never_overflow(shape, dtype):
    limits = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    for value in 1, limits.min, limits.max:
        for layout, x in ("CHW", (2, *shape)), ("HWC", (*shape, 2)):
            y = sppool.spp(np.full(x, value, dtype), 1, reduce="mean", layout=layout)
            assert y.tolist() == [value, value]


def test_the_mean_of_a_huge_bin_is_accurate():
    x = np.broadcast_to(np.full(4096, 0.1, np.float32), (8192, 4096))
    assert sppool.spp(x, 1, reduce="mean", layout="HW") == np.float32(0.1)


def test_every_half_survives_and_means_round_to_nearest():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(sppool.spp(halves[:, None], 1, layout="CL"), halves)
    pairs = np.stack([halves[:0x7BFF], halves[1:0x7C00]], axis=1)
    expected = pairs.astype(float).mean(1).astype(np.float16)
    np.testing.assert_array_equal(sppool.spp(pairs, 1, reduce="mean", layout="CL"), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_all_16_bit_floats_are_in_order(dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    others = [np.roll(values, 1), values[::-1], np.full_like(values, -np.inf)]
    for rows in (np.stack([values, other]) for other in others):
        with np.errstate(invalid="ignore"):
            y, expected = sppool.spp(rows, 1, layout="LC"), rows.astype("f4").max(0)
            np.testing.assert_array_equal(y.astype("f4"), expected)
            y, expected = sppool.spp(rows, 1, layout="LC", reduce="min"), rows.astype("f4").min(0)
            np.testing.assert_array_equal(y.astype("f4"), expected)


def test_64_bit_integers_stay_exact():
    assert pool([2**63 - 2, 2**63 - 1, -(2**63), 1 - 2**63], 2, "i8") == [2**63 - 1, 1 - 2**63]
    assert pool([2**64 - 1, 1, 2**53, 2**53 + 1], 2, "u8") == [2**64 - 1, 2**53 + 1]


def test_any_byte_but_zero_is_true():
    mask = np.array([255, 0, 2, 2], np.uint8).view(bool)
    assert sppool.spp(mask, 2, reduce="mean", layout="L").tolist() == [0.5, 1]
    assert sppool.spp(mask, 2, layout="L").view(np.uint8).tolist() == [1, 1]


def test_adaptive_bins():
    assert pool([1, 2, 3], 4, scheme="adaptive") == [1, 2, 3, 3]
    assert pool([1, 2, 3], 4, scheme="adaptive", reduce="mean") == [1, 1.5, 2.5, 3]
    assert pool(range(7), (4, 2), scheme="adaptive", reduce="mean")[4:] == [1.5, 4.5]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("level", [4, 8, 1, 2, 3, 4, 5, 6, 7, 8]),
        ("channel", [4, 1, 2, 3, 4, 8, 5, 6, 7, 8]),
        ("bin", [4, 8, 1, 5, 2, 6, 3, 7, 4, 8]),
    ],
)
def test_orders_and_split(order, expected):
    x = np.arange(1, 9).reshape(1, 2, 2, 2)
    y = sppool.spp(x, (1, 2), order=order)
    assert y.tolist() == [expected]
    coarse, fine = sppool.split(y, (1, 2), order=order)
    assert coarse.tolist() == [[[[4]], [[8]]]]
    assert np.array_equal(fine, x)
    assert np.shares_memory(fine, y)
    assert np.array_equal(sppool.split(y[0], (1, 2), order=order)[1], x[0])


def test_padding_of_a_batch_has_no_effect():
    padded, options = [-1, -2, -3, np.nan, np.nan], {"sizes": 3, "scheme": "adaptive"}
    assert pool(padded, 2, **options) == [-1, -2]
    assert pool(padded, 2, reduce="mean", **options) == [-1.5, -2.5]


def test_nothing_in_gives_nothing_out():
    assert sppool.spp(np.empty((0, 8, 7, 7)), (1, 2, 4)).shape == (0, 168)
    assert sppool.spp(np.empty((0, 8, 7, 7)), sizes=np.empty((0, 2), int)).shape == (0, 168)
    assert sppool.spp(np.empty((2, 0, 7, 7))).shape == (2, 0)
    assert sppool.spp([]).shape == (0, 0)
    assert sppool.spp_backward(np.empty((0, 8, 7, 7)), np.empty((0, 168))).shape == (0, 8, 7, 7)
    assert sppool.split(np.empty((0, 10)), (2, 1))[0].shape == (0, 2, 2, 2)


def test_levels_in_every_form():
    x = np.random.default_rng(0).random((1, 2, 8, 8))
    expected = oracle.spp(x, [2])
    for levels in 2, np.int8(2), [2], np.array([2]), np.array(2), [[2, 2]], np.array([[2, 2]]):
        assert np.array_equal(sppool.spp(x, levels), expected)
    assert sppool.output_size(3, [(1, 4), 2]) == 24
    assert sppool.output_size(3, range(1, 3), ndim=3) == 27


def test_a_list_mixes_batches_single_maps_and_layouts():
    rng = np.random.default_rng(0)
    batch, single = rng.random((2, 3, 9, 8)), rng.random((3, 5, 6))
    expected = np.vstack([oracle.spp(batch), oracle.spp(single[None])])
    assert np.array_equal(sppool.spp([batch, awkward.swapped(single)]), expected)
    images = np.moveaxis(batch, 1, -1), np.moveaxis(single, 0, -1)
    assert np.array_equal(sppool.spp(images, layout="hwc"), expected)


def test_more_maps_than_fit_in_one_parallel_region():
    x = np.random.default_rng(0).random((5000, 2, 4, 5))
    with hook.forced() as report:
        y = sppool.spp(list(x))
    assert len(report.runs) > 1
    assert np.array_equal(y, sppool.spp(x))


def test_buffers_dlpack_and_nested_lists():
    cells = array.array("f", [1, 4, 2, 3])

    class Exporter:
        def __dlpack__(self, **options):
            return np.array(cells).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    for x in cells, memoryview(cells), list(cells), Exporter():
        assert sppool.spp(x, 2, layout="L").tolist() == [4, 3]


def test_out_is_filled_and_returned():
    x, out = np.random.default_rng(0).random((2, 3, 8, 8)), np.empty((2, 63))
    assert sppool.spp(x, out=out) is out
    assert np.array_equal(out, oracle.spp(x))


def test_split_and_output_size_take_the_layout():
    y = sppool.spp(np.zeros((2, 50, 384)), layout="NLC")
    assert sppool.split(y, layout="NLC")[0].shape == (2, 384, 4)
    assert sppool.output_size(384, layout="NLC") == y.shape[1]


def test_nan_cells_can_be_left_out():
    x = np.array([[1, np.nan, 10, 20], [3, 5, 30, 40]])
    for dtype in awkward.FLOATS:
        assert sppool.spp(x.astype(dtype), [(1, 2)], reduce="nanmean", layout="HW").tolist() == [
            3,
            25,
        ]
        assert sppool.spp(x.astype(dtype), [(1, 2)], reduce="nanmax", layout="HW").tolist() == [
            5,
            40,
        ]
        for reduce in "nanmax", "nanmean":
            y = pool([np.nan, np.nan, np.nan, -np.inf], 2, dtype, reduce=reduce)
            np.testing.assert_array_equal(y, [np.nan, -np.inf])


def test_an_overflow_in_the_padding_changes_no_bit():
    x = np.random.default_rng(0).random((2, 20, 9, 30), np.float32)
    expected = sppool.spp(x, reduce="mean", sizes=[(9, 21)] * 2)
    x[..., 21:] = np.finfo("f4").min
    assert np.array_equal(sppool.spp(x, reduce="mean", sizes=[(9, 21)] * 2), expected)


def test_a_nan_beside_an_overflow_in_the_padding_changes_no_bit():
    x = np.random.default_rng(0).random((2, 16, 14, 14), np.float32)
    x[0, 0, 0, 0], options = np.nan, {"reduce": "mean", "sizes": [(11, 11)] * 2}
    expected = sppool.spp(x, **options)
    x[..., 11:] = x[..., 11:, :] = np.finfo("f4").min
    assert sppool.spp(x, **options).tobytes() == expected.tobytes()


def test_an_overflow_changes_no_bit_of_other_means():
    x = np.random.default_rng(0).random((400, 7, 7, 3), np.float32)
    expected = sppool.spp(x, reduce="mean", layout="NHWC")
    x[0] = np.finfo("f4").min
    for threads in 1, 2:
        y = sppool.spp(x, reduce="mean", layout="NHWC", threads=threads)
        assert (y[0] == x[0, 0, 0, 0]).all()
        assert np.array_equal(y[1:], expected[1:])


@pytest.mark.parametrize("reduce", ["mean", "nanmean"])
def test_short_sums_never_overflow(reduce):
    x = np.full((1, 20, 8, 8), 3e38, np.float32)
    for _ in range(2):  # the second is a repeat
        assert (sppool.spp(x, reduce=reduce) == x.flat[0]).all()
    assert (sppool.spp(x, 4, reduce=reduce, sizes=[8, 7]) == x.flat[0]).all()
    assert (sppool.spp_regions(x, [[0, 0, 7, 7]] * 50, 4, reduce=reduce) == x.flat[0]).all()


def test_sums_of_integers_are_exact():
    assert pool([2**62, 2**62 - 1, 1, 2], 2, "i8", reduce="sum") == [2**63 - 1, 3]
    assert pool([2**63, 2**63 - 1], 1, "u8", reduce="sum") == [2**64 - 1]
    for dtype in "u1", "i1", "u2", "i2", "i4", "u4", "?":
        for value in (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max):
            for cells in 65_536, 3_000_001:
                x = np.full(cells, value, dtype)
                assert sppool.spp(x, 1, reduce="sum", layout="L").tolist() == [value * cells]


def test_each_level_of_a_sum_adds_up_to_the_total():
    for level in sppool.split(sppool.spp(np.ones((13, 9), bool), reduce="sum", layout="HW")):
        assert level.sum() == 13 * 9
    assert sppool.edges(13, 4, "partition") == ((0, 3), (3, 6), (6, 9), (9, 13))
    assert pool([np.nan, np.nan, np.nan, 2], 2, reduce="nansum") == [0, 2]
    with pytest.raises(ValueError, match="fewer cells"):
        pool([1, 2], 3, reduce="sum")


def test_a_sum_overflows_only_if_its_value_does():
    assert pool([3e38, 3e38, -3e38, -3e38] * 2, 1, "f4", reduce="sum") == [0]
    assert pool([3e38, 3e38], 1, "f4", reduce="sum") == [np.inf]
    assert pool([6e4, 6e4], 1, "f2", reduce="sum") == [12e4]
