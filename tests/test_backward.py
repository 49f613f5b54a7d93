import awkward
import numpy as np
import oracle
import pytest

import sppool


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_padded_batches_and_lists(isa, reduce):
    rng = np.random.default_rng(0)
    x, grad = np.full((2, 19, 9, 12), np.nan, "f4"), rng.random((2, 19 * 21))
    crops = [x[0, :, :5, :12], x[1, None, :, :9, :7]]
    expected = np.zeros_like(x)
    for crop, target, row in zip(
        crops, [expected[0, :, :5], expected[1, ..., :7]], grad, strict=True
    ):
        crop[...] = rng.random(crop.shape)
        target[...] = oracle.backward(crop.reshape(1, *target.shape), row[None], reduce=reduce)

    padded = sppool.spp_backward(x, grad, sizes=[(5, 12), (9, 7)], reduce=reduce)
    np.testing.assert_allclose(padded, expected, 1e-6)
    outs = [np.ones_like(crop) for crop in crops]
    assert sppool.spp_backward(crops, grad, reduce=reduce, out=outs) is outs
    assert np.array_equal(outs[0], padded[0, :, :5])
    assert np.array_equal(outs[1], padded[1:, ..., :7])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_first_maximum_takes_it_all(isa, dtype):
    def winner(cells):
        x = np.array(cells, dtype)
        return np.flatnonzero(sppool.spp_backward(x, [1], 1, layout="HW")).tolist()

    assert winner([[0, 1], [1, 0]]) == [1]
    assert winner([[-0.0, 0.0], [0.0, -1]]) == [0]
    assert winner([[-np.inf] * 2] * 2) == [0]
    assert winner([[np.inf, -np.nan], [np.nan, 1]]) == [1]


def test_an_infinite_gradient_stays_in_its_bin():
    gradient = sppool.spp_backward(np.ones(4), [np.inf, 2], 2, reduce="mean", layout="L")
    assert gradient.tolist() == [np.inf, np.inf, 1, 1]


def test_float16_neither_stalls_nor_overflows_on_the_way():
    x = np.ones((1, 1), "f2")
    assert sppool.spp_backward(x, np.ones(4096, "f2"), 64, scheme="adaptive", layout="HW") == 4096
    x = np.ones((10, 10), "f2")
    assert (sppool.spp_backward(x, [1e5], 1, reduce="mean", layout="HW") == 1000).all()


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_threads_share_one_long_sequence(reduce):
    x, grad = np.random.default_rng(0).random((1, 1, 3_000_001)), np.arange(1.0, 8)[None]
    actual = sppool.spp_backward(x, grad, reduce=reduce, layout="NCL", threads=2)
    np.testing.assert_allclose(actual, oracle.backward(x, grad, reduce=reduce))


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_16_bit_gradients_are_rounded_once(isa, reduce):
    def gradient(dtype, grad):
        x, grad = np.ones(1, dtype), np.array(grad, dtype)
        return float(sppool.spp_backward(x, grad, len(grad), reduce=reduce, layout="L")[0])

    assert gradient("f2", [4e4, 4e4, -4e4]) == 4e4
    assert gradient("f2", [2048, *[1] * 63]) == np.float16(2111)
    assert gradient(pytest.importorskip("ml_dtypes").bfloat16, [1] * 600) == 600


def test_missing_cells_get_no_gradient(isa):
    x, grad = np.array([np.nan, -np.inf, np.nan, np.nan, 1, 3], "f4"), [10, 20, 30]
    for dtype in "f2", "f4", "f8":
        for reduce, last in ("nanmax", [0, 30]), ("nanmean", [15, 15]):
            actual = sppool.spp_backward(x.astype(dtype), grad, 3, reduce=reduce, layout="L")
            assert actual.tolist() == [0, 10, 0, 0, *last]


def test_one_number_among_many_missing_cells():
    for dtype, grad in ("f4", 1e36), ("f8", 1):
        x = np.array([1, *[np.nan] * 99_999], dtype)
        gradient = sppool.spp_backward(x, [grad], 1, layout="L", reduce="nanmean")
        np.testing.assert_allclose(gradient[0], grad, 4 * np.finfo(dtype).eps)


def test_a_long_list_of_outs():
    maps = list(np.random.default_rng(0).random((20_000, 1, 2, 2)))
    outs = list(np.ones((20_000, 1, 2, 2)))
    sppool.spp_backward(maps, np.ones((20_000, 1)), 1, out=outs)
    assert np.array_equal(np.sum(outs, (1, 2, 3)), np.ones(20_000))


@pytest.mark.parametrize("reduce", awkward.REDUCTIONS)
@pytest.mark.parametrize("scheme", ["adaptive", lambda size, bins: [(0, 1)] * bins])
def test_a_cell_in_a_million_bins(scheme, reduce):
    x, grad = np.ones((1, 1), "f4"), np.full(1_000_000, 0.1, "f4")
    gradient = sppool.spp_backward(x, grad, 1000, reduce=reduce, scheme=scheme, layout="HW")
    assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
    np.testing.assert_allclose(gradient, 1e5, 1e-6)
