import re

import numpy as np
import pytest

import sppool

X = np.ones((2, 3, 8, 8), np.float32)
MASK = np.ones((2, 8, 8), int)
MASKED = np.ma.array(X, mask=np.eye(8) * X)


class Wrapper:
    def __array__(self, dtype=None, copy=None):
        return MASKED


def refused(message):
    return pytest.raises((TypeError, ValueError), match=re.escape(message))


BAD_LEVELS = [(), (0,), (-5,), (2.5,), (2**62,), (True,), "421", None, [(1, 2, 3)], [[[1]]], 2.0]
BAD_LEVELS += [(1,) * 65, range(1, 10**12), (32_769,), {4, 2}, np.array([4.0, 2.0]), np.array(2.0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"levels": levels}, "levels") for levels in BAD_LEVELS],
        ({"reduce": "avg"}, "reduce='avg' is unknown; use 'max', 'min', 'mean'"),
        ({"reduce": ["max"]}, "reduce="),
        ({"scheme": "torch"}, "scheme='torch'"),
        ({"order": "C"}, "order='C'"),
        *[({"layout": layout}, "layout") for layout in ["NC", "NCHH", "NCXY", "DHWL", "", 4, []]],
        *[({"threads": threads}, "threads") for threads in [0, -1, 1.5, "2", True]],
        ({"x": X[0]}, 'try layout="CHW" or "HWC"'),
        ({"x": X[..., :3], "scheme": "caffe"}, "axis W of x"),
        ({"x": X[..., :3], "scheme": "paper"}, 'fewer cells than bins; use scheme="solver"'),
        ({"x": np.ones((2, 28, 30, 3))}, 'layout="NHWC" if it does, or layout="NCHW"'),
        ({"x": [np.ones((30, 30, 1))]}, "x[0]: x has shape (30, 30, 1)"),
        ({"x": [np.ones((30, 30, 3))]}, 'layout="HWC" if it does, or layout="CHW"'),
        ({"x": X[..., :3], "reduce": "sum"}, "use fewer bins, so that a sum counts each cell once"),
        ({"levels": [(2.0, True)]}, "levels[0] must be an integer"),
        ({"x": [], "sizes": "junk"}, "sizes is a str"),
        ({"x": X[..., :0], "scheme": "adaptive"}, "axis W of x"),
        ({"x": MASKED}, 'pass reduce="nanmax"'),
        ({"x": MASKED, "reduce": "mean"}, 'pass reduce="nanmean"'),
        ({"sizes": np.ma.masked_equal([[8, 8], [8, 7]], 7)}, "sizes has masked cells"),
        ({"x": [list(MASKED[0])]}, "masked"),
        ({"x": [[[[1.0, np.ma.masked]]]]}, "masked"),
        ({"x": Wrapper()}, "masked"),
        ({"x": [X[0], MASKED[0]]}, "x[1] has masked"),
        *[({"x": X.astype(dtype)}, "x has dtype") for dtype in ["c8", "O", "U3", "S3", "m8[s]"]],
        ({"x": None}, "x is a NoneType"),
        ({"x": [[1, 2], [3]]}, "rectangular"),
        ({"x": [X[0], X[0, :2]]}, "x[1] has 2 channels"),
        ({"x": [X[0], X[0].astype("f8")]}, "x[1] is float64"),
        ({"x": [X[0], X[0, 0]]}, "x[1] has shape (8, 8) and x[0] has (3, 8, 8)"),
        ({"x": [X[0], X[0, :, :0]]}, "x[1]: axis H"),
        ({"x": [X[0], "map"]}, "x[1] is a str"),
        ({"sizes": [8, 8]}, "it needs (2, 2)"),
        ({"sizes": [[8, 8], [8, 9]]}, "sizes[1] is [8, 9]"),
        ({"sizes": [[8, 8], [0, 8]]}, "sizes[1]"),
        ({"sizes": [[8, 8], [4.5, 8]]}, "sizes[1]"),
        ({"sizes": [[np.nan, 8], [8, 8]]}, "sizes[0]"),
        ({"sizes": [[8, 8], [8, 3]], "scheme": "same"}, "sizes[1]: axis W"),
        ({"sizes": np.ones((2, 2), bool)}, "not a mask"),
        ({"mask": MASK, "sizes": [[8, 8]] * 2}, "pass just one"),
        ({"mask": MASK, "x": [X]}, "one padded array"),
        ({"mask": MASK[:, None]}, "it needs (2, 8, 8)"),
        ({"mask": MASK * [[[1]], [[0]]]}, "mask[1] has no real cell"),
        ({"mask": MASK * [[[1]], [[2]]]}, "mask[1] holds 2"),
        ({"mask": MASK * np.nan}, "mask[0] holds nan"),
        ({"mask": np.stack([MASK[0], np.eye(8)])}, "mask[1] has holes"),
    ],
)
def test_bad_input_is_named_and_out_is_untouched(options, message):
    for levels in (2,), (1,), [(2, 1)], (4, 2, 1):  # equal to 2.0 and True, were caching careless
        sppool.spp(X, levels)
    out = np.full((2, 63), 7, np.float32)
    with refused(message):
        sppool.spp(**{"x": X, "out": out} | options)
    assert (out == 7).all()


def test_a_late_bad_level_leaves_out_untouched():
    out = np.zeros((1, 16 + 100 * 100))
    with refused("100 bins"):
        sppool.spp(np.ones((1, 1, 50, 50)), (4, 100), scheme="paper", out=out)
    assert not out.any()


def test_a_late_bad_item_leaves_out_untouched():
    out = np.zeros((3001, 63), np.float32)
    with refused("x[3000]"):
        sppool.spp([X[0]] * 3000 + [X[0, :, :0]], out=out)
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
        (lambda: sppool.output_size(1, ndim=2, layout="NLC"), "pass just one"),
        (lambda: sppool.spp_regions(Wrapper(), [[0, 0, 0, 1, 1]]), "masked"),
        (lambda: sppool.spp_backward([X, X], np.ones((4, 63)), out=[X + 0] * 2), "each other"),
        (lambda: sppool.split(np.ones((2, 20))), "multiple of 21"),
        (lambda: sppool.spp_backward(X.astype(int), np.ones((2, 63))), "no gradient"),
        (lambda: sppool.spp_backward(X, np.ones(126)), "grad has shape"),
        (lambda: sppool.spp_backward(X, np.ones((2, 63)), out=X), "overlaps"),
    ],
)
def test_other_functions(call, message):
    with refused(message):
        call()


def test_narrow_maps_pool_unless_they_look_like_pictures():
    assert sppool.spp(np.ones((1, 28, 28, 3)), layout="NCHW").shape == (1, 28 * 21)
    for shape in (1, 27, 28, 3), (1, 28, 27, 3), (1, 28, 28, 2), (1, 28, 28, 5):
        assert sppool.spp(np.ones(shape)).all()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("options", [{}, {"levels": (3, 2, 1)}, {"levels": 1, "order": "bin"}])
def test_pictures_need_a_layout_in_every_call(channels, options):
    x = np.ones((2, 28, 30, channels))
    calls = [
        lambda **layout: sppool.spp(x, **options, **layout),
        lambda **layout: sppool.spp([x[0]], scheme="adaptive", **options, **layout),
        lambda **layout: sppool.spp_regions(x, [[0, 0, 0, 1, 1]], **options, **layout),
    ]
    for call in calls:
        with refused('HWC" if it does'):
            call()
        assert call(layout="NHWC").all()


@pytest.mark.parametrize(
    "call",
    [
        *[
            lambda x=x, **advice: sppool.spp(x, **advice)
            for x in (X[0], X[0, 0], X[None], [X[0, 0]])
        ],
        lambda **advice: sppool.spp_regions(X[0], [[0, 0, 0, 1, 1]], **advice),
        lambda **advice: sppool.spp(np.ones((1, 1, 7, 5)), **{"scheme": "paper"} | advice),
        lambda **advice: sppool.spp(MASKED, **advice),
        lambda **advice: sppool.solve(10, 4, **{"scheme": "adaptive"} | advice),
    ],
)
def test_advice_works_when_it_is_followed(call):
    with pytest.raises((TypeError, ValueError)) as refusal:
        call()
    advice = str(refusal.value).rpartition(";")[2]
    for value in re.findall(r'"(\w+)"', advice):
        assert len(call(**{re.search(r"(\w+)=", advice)[1]: value}))
    assert '"' in advice
