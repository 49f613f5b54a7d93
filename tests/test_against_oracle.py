"""Awkward arrays through every option, on every instruction set."""

import awkward
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sppool
from sppool._native import hook

pytestmark = pytest.mark.usefixtures("isa")


def check(x, **options):
    oracle.assert_pooled(oracle.spp, sppool.spp(x, **options), x, **options)


@given(st.data())
def test_any_array_with_any_options(data):
    x = data.draw(awkward.arrays())
    options = data.draw(awkward.options(x.shape[2:]))
    view, layout = data.draw(awkward.in_any_layout(x))
    before = x.tobytes()
    with hook.forced(walks=data.draw(awkward.walks())):
        first, repeated = (sppool.spp(view, layout=layout, **options) for _ in range(2))
    oracle.assert_pooled(oracle.spp, first, x, **options)
    assert np.array_equal(repeated, first, equal_nan=True)
    assert x.tobytes() == before


@given(st.data())
def test_extremes_with_channels_last_on_both_sides(data):
    x = awkward.channels_last(data.draw(awkward.arrays()))
    x = awkward.DISGUISES[data.draw(st.sampled_from(["clean", "upside down"]))](x)
    options = data.draw(awkward.options(x.shape[2:])) | {"order": "bin"}
    if not options["reduce"].endswith(("max", "min")):
        options["reduce"] = "max"
    with hook.forced(walks=["DIRECT"]):
        y = sppool.spp(x, layout=["NCL", "NCHW", "NCDHW"][x.ndim - 3], **options)
    oracle.assert_pooled(oracle.spp, y, x, **options)


@given(st.data())
def test_lists_and_padded_batches(data):
    x = data.draw(awkward.arrays(most_cells=10_000))[:3]
    sizes = [data.draw(st.tuples(*(st.integers(1, size) for size in x.shape[2:]))) for _ in x]
    options = data.draw(awkward.options(*sizes))
    crops = [sample[(..., *map(slice, size))] for sample, size in zip(x, sizes, strict=True)]
    layout = ["NCL", "NCHW", "NCDHW"][x.ndim - 3]
    padded = sppool.spp(x, sizes=sizes, layout=layout, **options)
    for rows in padded, sppool.spp(crops, layout=layout, **options):
        for row, crop in zip(rows, crops, strict=True):
            oracle.assert_pooled(oracle.spp, row[None], crop[None], **options)


@given(st.data())
def test_gradients(data):
    x = data.draw(awkward.arrays(dtypes=["f4", *awkward.FLOATS], most_cells=20_000))
    options = data.draw(awkward.options(x.shape[2:]))
    view, layout = data.draw(awkward.in_any_layout(x))
    width = sppool.output_size(x.shape[1], options["levels"], ndim=x.ndim - 2)
    grad = np.random.default_rng(0).uniform(1, 2, (len(x), width)).astype(x.dtype)
    with hook.forced(walks=data.draw(awkward.walks())):
        actual = sppool.spp_backward(view, grad, layout=layout, **options)
    assert (actual.shape, actual.dtype) == (view.shape, x.dtype.newbyteorder("="))
    actual = actual.transpose([layout.index(axis) for axis in "NCDHWL" if axis in layout])
    tolerance = max(20 * np.finfo(x.dtype).eps, 1e-13)
    expected = oracle.backward(x, grad, **options)
    np.testing.assert_allclose(actual, expected, tolerance, np.finfo(x.dtype).smallest_subnormal)


@given(st.data())
def test_gradients_of_padded_batches(data):
    x = data.draw(awkward.arrays(dtypes=["f4", "f8"], most_cells=10_000))[:2]
    sizes = [data.draw(st.tuples(*(st.integers(1, size) for size in x.shape[2:]))) for _ in x]
    options, layout = data.draw(awkward.options(*sizes)), ["NCL", "NCHW", "NCDHW"][x.ndim - 3]
    grad = np.ones_like(sppool.spp(x, sizes=sizes, layout=layout, **options))
    expected = np.zeros(x.shape)
    for sample, size in enumerate(sizes):
        corner = (slice(sample, sample + 1), ..., *map(slice, size))
        expected[corner] = oracle.backward(x[corner], grad[:1], **options)
    with hook.forced(walks=data.draw(awkward.walks())):
        actual = sppool.spp_backward(x, grad, sizes=sizes, layout=layout, **options)
    np.testing.assert_allclose(actual, expected, 20 * np.finfo("f4").eps)


@given(st.data())
def test_boxes(data):
    x = data.draw(awkward.arrays(ndim=2, most_cells=20_000))
    boxes, options = data.draw(awkward.boxes_and_options(x.shape))
    view, layout = data.draw(awkward.in_any_layout(x))
    # The number of boxes decides how many tables there are.
    copies = data.draw(st.sampled_from([1, 4, 150]))
    with hook.forced(walks=data.draw(awkward.walks())):
        actual = sppool.spp_regions(view, np.tile(boxes, (copies, 1)), layout=layout, **options)
    oracle.assert_pooled(oracle.regions, actual[: len(boxes)], x, boxes, **options)
    oracle.assert_pooled(oracle.regions, actual[-len(boxes) :], x, boxes, **options)
    if oracle.selects(options["reduce"]):  # many boxes may be summed through different tables
        assert np.array_equal(actual, np.tile(actual[: len(boxes)], (copies, 1)), equal_nan=True)


@given(st.data())
def test_gradients_of_boxes(data):
    x = data.draw(awkward.arrays(ndim=2, dtypes=["f4", *awkward.FLOATS], most_cells=5000))
    boxes, options = data.draw(awkward.boxes_and_options(x.shape))
    view, layout = data.draw(awkward.in_any_layout(x))
    width = sppool.output_size(x.shape[1], options["levels"])
    grad = np.random.default_rng(0).uniform(1, 2, (len(boxes), width)).astype(x.dtype)
    actual = sppool.spp_regions_backward(view, boxes, grad, layout=layout, **options)
    assert (actual.shape, actual.dtype) == (view.shape, x.dtype.newbyteorder("="))
    actual = actual.transpose([layout.index(axis) for axis in "NCHW"])
    tolerance = max(np.finfo(x.dtype).eps, 1e-5 if x.itemsize <= 4 else 1e-12)
    expected = oracle.regions_backward(x, boxes, grad, **options)
    np.testing.assert_allclose(actual, expected, tolerance, np.finfo(x.dtype).smallest_subnormal)


@pytest.mark.parametrize("reduce", ["max", "min", "mean", "sum"])
@pytest.mark.parametrize("dtype", awkward.DTYPES)
def test_every_dtype_around_every_vector_edge(dtype, reduce):
    rng = np.random.default_rng(0)
    for edge in [*awkward.VECTOR_EDGES, 127, 129, 255, 257]:
        for shape in [(1, edge, 3, 3), (1, 3, 5, edge), (1, 2, 40, edge)]:
            x = awkward.values(rng, shape, dtype)
            for view in x, awkward.channels_last(x):
                check(view, levels=(2, 1), reduce=reduce, scheme="adaptive")


@pytest.mark.parametrize("disguise", ["clean", "channels last", "byte-swapped", "transposed"])
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((1, 3, 700, 900), "f4", "NCHW"),
        ((1, 2, 3, 250_001), "u1", "NCHW"),
        ((1, 2, 140, 5001), "i2", "NCHW"),
        ((1, 2, 600_011), "f8", "NCL"),
        ((1, 2, 70, 90, 101), "f2", "NCDHW"),
        ((2, 19, 1501), "f4", "NCL"),
        ((1, 33, 700), "i1", "NCL"),
        ((1, 1100, 9, 21), "f4", "NCHW"),
        ((1, 35, 3, 3000), "u1", "NCHW"),
    ],
)
def test_maps_too_large_for_one_strip_or_task(shape, dtype, layout, disguise):
    x = awkward.DISGUISES[disguise](awkward.values(np.random.default_rng(0), shape, dtype))
    for reduce in "max", "mean":
        actual = sppool.spp(x, (3, 2), reduce=reduce, layout=layout)
        oracle.assert_pooled(oracle.spp, actual, x, (3, 2), reduce=reduce)


@pytest.mark.parametrize("order", awkward.ORDERS)
@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("levels", [[(100, 90), 2], [(2, 700), (20, 1)]], ids=["grid", "row"])
def test_fine_grids_in_every_call(levels, reduce, order):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 2, 131, 150))
    options = {"levels": levels, "reduce": reduce, "order": order}
    y = sppool.spp(x, scheme="adaptive", **options)
    oracle.assert_pooled(oracle.spp, y, x, scheme="adaptive", **options)
    np.testing.assert_allclose(sppool.spp_regions(x, [[0, 0, 149, 130]], **options), y, atol=1e-13)
    gradient = sppool.spp_backward(x, y, scheme="adaptive", **options)
    np.testing.assert_allclose(gradient, oracle.backward(x, y, scheme="adaptive", **options))


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_heavily_overlapping_bins(reduce):
    check(
        np.random.default_rng(0).standard_normal((1, 3, 47, 31)),
        levels=[(24, 16)],
        reduce=reduce,
        scheme="overlap",
    )
