import re

import numpy as np
import pytest

import sppool

X = np.ones((2, 3, 8, 8), np.float32)


def refused(message):
    return pytest.raises((TypeError, ValueError), match=re.escape(message))


BAD_LEVELS = [(), (0,), (-5,), (2.5,), (2**62,), (True,), "421", None, [(1, 2, 3)], [[[1]]], 2.0]
BAD_LEVELS += [(1,) * 65, range(1, 10**12), (4097,), {4, 2}, np.array([4.0, 2.0]), np.array(2.0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"levels": levels}, "levels") for levels in BAD_LEVELS],
        ({"reduce": "avg"}, "reduce='avg' is unknown; use 'max', 'mean'"),
        ({"reduce": ["max"]}, "reduce="),
        ({"scheme": "torch"}, "scheme='torch'"),
        ({"order": "C"}, "order='C'"),
        *[
            ({"layout": layout}, "layout")
            for layout in ["NC", "NCHH", "NCXY", "DHWL", "", None, []]
        ],
        *[({"threads": threads}, "threads") for threads in [0, -1, 1.5, "2", True]],
        ({"x": X[0]}, 'try layout="CHW" or "HWC"'),
        ({"x": X[..., :3]}, "axis W of x"),
        ({"x": X[..., :3]}, 'fewer cells than bins; use scheme="adaptive"'),
        ({"x": X[..., :3]}, 'pass layout="NHWC"'),
        ({"x": X[..., :0], "scheme": "adaptive"}, "axis W of x"),
        ({"x": np.ma.array(X)}, "masked"),
        ({"x": [X[0], np.ma.array(X[0])]}, "x[1] is a masked"),
        *[({"x": X.astype(dtype)}, "x has dtype") for dtype in ["c8", "O", "U3", "S3", "m8[s]"]],
        ({"x": None}, "x is a NoneType"),
        ({"x": [[1, 2], [3]]}, "rectangular"),
        ({"x": [X[0], X[0, :2]]}, "x[1] has 2 channels"),
        ({"x": [X[0], X[0].astype("f8")]}, "x[1] is float64"),
        ({"x": [X[0], X[0, 0]]}, "x[1] has shape"),
        ({"x": [X[0], X[0, :, :3]]}, "x[1]: axis H"),
        ({"x": [X[0], "map"]}, "x[1] is a str"),
        ({"sizes": [8, 8]}, "it needs (2, 2)"),
        ({"sizes": [[8, 8], [8, 9]]}, "sizes[1] is [8, 9]"),
        ({"sizes": [[8, 8], [0, 8]]}, "sizes[1]"),
        ({"sizes": [[8, 8], [4.5, 8]]}, "sizes[1]"),
        ({"sizes": [[np.nan, 8], [8, 8]]}, "sizes[0]"),
        ({"sizes": [[8, 8], [8, 3]]}, "sizes[1]: axis W"),
        ({"sizes": np.ones((2, 2), bool)}, "not a mask"),
    ],
)
def test_bad_input_is_named_and_out_is_untouched(options, message):
    sppool.spp(X, (2,)), sppool.spp(X, (1,))  # equal to 2.0 and True, were caching careless
    out = np.full((2, 63), 7, np.float32)
    with refused(message):
        sppool.spp(**{"x": X, "out": out} | options)
    assert (out == 7).all()


def test_a_late_bad_level_leaves_out_untouched():
    out = np.zeros((1, 16 + 100 * 100))
    with refused("100 bins"):
        sppool.spp(np.ones((1, 1, 50, 50)), (4, 100), out=out)
    assert not out.any()


def test_a_late_bad_item_leaves_out_untouched():
    out = np.zeros((3001, 63), np.float32)
    with refused("x[3000]"):
        sppool.spp([X[0]] * 3000 + [X[0, :, :2]], out=out)
    assert not out.any()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((2, 62), "f4"), "needs (2, 63)"),
        (np.empty((2, 63), "f8"), "needs float32"),
        (np.empty((2, 63), np.dtype("f4").newbyteorder()), "needs float32"),
        (np.empty((63, 2), "f4").T, "contiguous"),
        (np.frombuffer(bytes(504), "f4").reshape(2, 63), "read-only"),
        (X.reshape(-1)[:126].reshape(2, 63), "overlaps"),
        ([0] * 126, "numpy array"),
    ],
)
def test_bad_out(out, message):
    with refused(message):
        sppool.spp(X, out=out)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sppool.solve(0, 1), "size must be at least 1"),
        (lambda: sppool.solve((7, 7), (1, 2, 3)), "bins"),
        (lambda: sppool.edges(7, 2**40, "adaptive"), "bins must be at most"),
        (lambda: sppool.feasible(7.5, 2), "size must be an integer"),
        (lambda: sppool.violations(7, 2, (1, 2)), "window"),
        (lambda: sppool.output_size(-1), "channels"),
        (lambda: sppool.output_size(1, ndim=4), "ndim"),
        (lambda: sppool.split(np.ones((2, 20))), "multiple of 21"),
        (lambda: sppool.spp_backward(X.astype(int), np.ones((2, 63))), "no gradient"),
        (lambda: sppool.spp_backward(X, np.ones(126)), "grad has shape"),
        (lambda: sppool.spp_backward(X, np.ones((2, 63)), out=X), "overlaps"),
    ],
)
def test_other_functions(call, message):
    with refused(message):
        call()
