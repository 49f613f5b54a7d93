"""One generator of awkward arrays, and of the options to pool them with."""

import contextlib
import importlib
import math

import numpy as np
import oracle
from hypothesis import strategies as st

import sppool
from sppool._native import hook

BFLOAT16 = []
with contextlib.suppress(ImportError):  # tests/test_containers.py insists on it in CI
    BFLOAT16.append(np.dtype(importlib.import_module("ml_dtypes").bfloat16))
FLOATS = ["f4", "f8", "f2", "g"]
DTYPES = [*FLOATS, *BFLOAT16, "u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8", "?"]
SCHEMES = ["auto", "solver", "overlap", "paper", "caffe", "same", "adaptive", "partition"]
REDUCTIONS = list(sppool._reductions.REDUCTIONS)  # the oracle must know any new one
ORDERS = ["level", "channel", "bin"]
# One below, at and above each vector width, and the unrolled widths.
VECTOR_EDGES = sorted({edge + step for edge in (2, 4, 8, 16, 32, 48, 64) for step in (-1, 0, 1)})


def values(rng, shape, dtype, flavour="plain"):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < (0.5 if flavour == "plain" else 0.02)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low = limits.max - 3 if flavour == "ties" else limits.min
        return rng.integers(low, limits.max, shape, dtype, endpoint=True)
    x = rng.standard_normal(shape)
    if flavour == "ties":
        x = np.round(x) * (x > 0)  # zeros of both signs
    if flavour == "negative":
        x = -abs(x) - 1
    if flavour == "special" and x.size:
        x.flat[rng.integers(x.size, size=6)] = [np.nan, -np.nan, np.inf, -np.inf, 1e-7, 6e4]
    if flavour == "missing":
        x[rng.random(shape) < rng.choice([0.02, 0.7])] = np.nan
    return x.astype(dtype)


def stored_as(x, axes):
    return np.ascontiguousarray(x.transpose(axes)).transpose(np.argsort(axes))


def channels_last(x):
    return stored_as(x, [0, *range(2, x.ndim), 1])


def inside(x, margin, step):
    """Surrounded by values that would win any bin."""
    poison = np.nan if x.dtype.kind in "fV" else x.max(initial=0)
    whole = np.full_like(x, poison, shape=[size * step + 2 * margin for size in x.shape])
    view = whole[tuple(slice(margin, margin + size * step, step) for size in x.shape)]
    view[...] = x
    return view


def unaligned(x):
    view = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def in_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def read_only(x):
    x = x.view()
    x.flags.writeable = False
    return x


def reverse(x, axis):
    return np.flip(np.flip(x, axis).copy("K"), axis)


def swapped(x):
    return x if x.dtype in BFLOAT16 else x.astype(x.dtype.newbyteorder())


# Each returns an array equal to its (N, C, *spatial) argument.
DISGUISES = {
    "clean": lambda x: x,
    "channels last": channels_last,
    "cropped": lambda x: inside(x, 1, 1),
    "cropped channels last": lambda x: inside(channels_last(x), 1, 1),
    "stepped": lambda x: inside(x, 0, 2),
    "stepped channels last": lambda x: inside(channels_last(x), 0, 2),
    "transposed": lambda x: stored_as(x, [0, 1, *range(x.ndim - 1, 1, -1)]),
    "channels between": lambda x: stored_as(x, [0, *range(2, x.ndim - 1), 1, x.ndim - 1]),
    "fortran": np.asfortranarray,
    "reversed": lambda x: reverse(x, None),
    "upside down": lambda x: reverse(x, 2),
    "bgr": lambda x: reverse(channels_last(x), 1),
    "unaligned": unaligned,
    "records": in_records,
    "read-only": read_only,
    "byte-swapped": swapped,
    "byte-swapped channels last": lambda x: swapped(channels_last(x)),
}


@st.composite
def arrays(draw, ndim=None, dtypes=DTYPES, most_cells=60_000):
    ndim = ndim or draw(st.sampled_from([2, 2, 1, 3]))
    side = st.one_of(st.integers(1, 15), st.sampled_from(VECTOR_EDGES), st.integers(1, 300))
    shape = [
        draw(st.sampled_from([1, 2, 3, 17])),
        draw(st.sampled_from([*VECTOR_EDGES, 1, 3, 130])),
    ]
    shape += [draw(side) for _ in range(ndim)]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    while math.prod(shape) > most_cells:
        axis = rng.integers(len(shape))
        shape[axis] = (shape[axis] + 1) // 2
    flavour = draw(st.sampled_from(["plain", "ties", "negative", "special", "missing"]))
    x = values(rng, shape, draw(st.sampled_from(dtypes)), flavour)
    disguise = draw(st.sampled_from([*DISGUISES, "broadcast", *["clean", "channels last"] * 3]))
    if disguise == "broadcast":
        return np.broadcast_to(x.take([0], axis=rng.integers(x.ndim)), shape)
    return DISGUISES[disguise](x)


def scattered(size, bins):
    """A custom scheme: unsorted, overlapping, and with gaps."""
    starts = [(index * 7 + 3) % size for index in range(bins)]
    return [(start, min(size, start + 1 + index * 5 % 11)) for index, start in enumerate(starts)]


def levels(ndim):
    count = st.integers(1, 7 if ndim < 3 else 4)
    if ndim < 3:
        count = st.one_of(count, count, st.integers(8, 200 if ndim == 1 else 24))
    return st.lists(st.one_of(count, st.tuples(*[count] * ndim)), min_size=1, max_size=4)


@st.composite
def options(draw, *shapes):
    """Options that are valid for all these spatial shapes."""
    chosen = {
        "levels": draw(levels(len(shapes[0]))),
        "reduce": draw(st.sampled_from([*REDUCTIONS, "max", "mean"])),
        "scheme": draw(st.sampled_from([*SCHEMES, scattered])),
        "order": draw(st.sampled_from(ORDERS)),
    }
    try:
        for shape in shapes:
            for level in chosen["levels"]:
                for size, bins in np.broadcast(shape, level):
                    sppool.edges(size, bins, oracle.scheme_for(chosen["scheme"], chosen["reduce"]))
    except ValueError:
        chosen["scheme"] = "adaptive"
    return chosen


def walks():
    """The driver's own choice, or else one walk wherever that can serve."""
    return st.sampled_from([hook.WALKS, hook.WALKS, ["BY_AXIS"], *([walk] for walk in hook.WALKS)])


@st.composite
def in_any_layout(draw, x):
    """Return `x` with its axes in a drawn order, and the layout that names them."""
    names = "NC" + {1: "L", 2: "HW", 3: "DHW"}[x.ndim - 2]
    axes = draw(st.permutations(range(x.ndim)))
    return x.transpose(axes), "".join(names[axis] for axis in axes)


PROJECTIONS = ["roi_pool", "paper", "slice", "roi_align", "roi_align_legacy"]


@st.composite
def boxes_and_options(draw, shape):
    chosen = draw(options(shape[2:]))
    del chosen["scheme"]
    chosen["scale"] = draw(st.sampled_from([1, 1 / 16, 0.3]))
    chosen["projection"] = projection = draw(st.sampled_from(PROJECTIONS))
    if "align" in projection:
        chosen |= {"reduce": "mean", "sampling_ratio": draw(st.integers(0, 3))}
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    boxes = random_boxes(rng, draw(st.integers(1, 4)), shape)
    boxes[:, 1:] /= chosen["scale"]
    return boxes.clip(0) if projection == "slice" else boxes, chosen


def random_boxes(rng, count, shape, overhang=4):
    """(K, 5) boxes over an (N, C, H, W) shape. Corners are halves, which rounding must settle."""
    ends = [
        np.sort(rng.integers(-2 * overhang, 2 * (size + overhang) - 1, (count, 2))) / 2
        for size in shape[:1:-1]
    ]
    return np.column_stack([rng.integers(shape[0], size=count), np.stack(ends, 2).reshape(-1, 4)])
