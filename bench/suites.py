"""What is timed: fixed cases, and more drawn from a seed."""

import itertools
import math
from dataclasses import replace

import numpy as np
from cases import MIXED_CALLS, Case

import sppool

SPP_NET = (6, 3, 2, 1)
PYRAMIDS = [(1, 2, 4), (4, 2, 1), SPP_NET, (1, 2, 3, 6), (5, 3, 1)]


def log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_shape(rng, ndim, most_cells):
    if ndim == 2 and rng.random() < 0.2:
        spatial = [int(rng.choice([8, 16, 32, 64, 128]))] * 2  # planes that collide in cache
    elif ndim == 2:
        height = log_uniform(rng, 6, rng.choice([16, 64, 1080]))
        spatial = [height, min(max(round(height * rng.uniform(0.6, 1.8)), 6), 1920)]
    else:
        spatial = [log_uniform(rng, 6, 20_000 if ndim == 1 else 48) for _ in range(ndim)]
    planes = max(most_cells // math.prod(spatial), 3)
    channels = log_uniform(rng, 1, min(planes, 2048))
    return (log_uniform(rng, 1, min(planes // channels, rng.choice([1, 64]))), channels, *spatial)


def fixed(rng):
    """Well-known shapes, which have been tuned to."""
    yield Case((1, 8, 10, 10))
    yield Case((1, 256, 13, 13))
    yield Case((1, 256, 13, 13), SPP_NET)
    yield Case((1, 2048, 7, 7))
    yield Case((32, 512, 14, 14))
    yield Case((1, 512, 38, 50), SPP_NET)
    yield Case((1, 3, 1080, 1920), (1, 2, 4, 8))
    yield Case((64, 256, 56, 56))
    yield Case((700, 256, 14, 14))


def pick_pyramid(rng):
    return PYRAMIDS[rng.integers(len(PYRAMIDS))]


def core(rng):
    for _ in range(12):
        yield Case(draw_shape(rng, 2, 1 << 24), pick_pyramid(rng))


def small_means(rng):
    for scheme in ["solver", "adaptive"] * 2:
        shape = log_uniform(rng, 1, 4), log_uniform(rng, 64, 2048), *rng.integers(6, 21, 2).tolist()
        yield Case(shape, pick_pyramid(rng), reduce="mean", scheme=scheme)


def images(rng):
    picture = 1, 3, 1080, 1920
    for reduce in "max", "mean":
        case = Case(picture, ((540, 960),), reduce=reduce, scheme="adaptive")
        yield case
        yield replace(case, dtype="uint8", memory="last", order="bin")
        yield replace(case, levels=(224,))
        yield replace(case, levels=(224,), dtype="uint8", memory="last", order="bin")
        yield replace(case, levels=(256, 64, 16, 1))
        yield replace(case, shape=(1, 1, 4096, 4096), levels=(1024,))
        yield replace(case, shape=(1, 2, 480_000), levels=(2000,))
        yield replace(case, shape=(1, 1, 10_000_000), levels=(20_000,))
        yield replace(case, shape=(1, 1, 160, 160, 160), levels=(40,))


def fine(rng):
    """Few planes, and any number of bins."""
    for _ in range(8):
        ndim = int(rng.choice([1, 2, 2, 3]))
        sides = {1: (20_000, 2_000_000), 2: (200, 1500), 3: (40, 160)}[ndim]
        spatial = [log_uniform(rng, *sides) for _ in range(ndim)]
        channels = log_uniform(rng, 1, max(min(64, 2e7 / math.prod(spatial)), 1))
        bins = log_uniform(rng, 8, min(1.2 * min(spatial), 65_536, 250 if ndim == 3 else math.inf))
        dtype, memory, order = [("float32", "planar", "level"), ("uint8", "last", "bin")][
            int(ndim == 2 and rng.random() < 0.4)
        ]
        reduce = str(rng.choice(["max", "mean"]))
        yield Case(
            (1, channels, *spatial), (bins,), "spp", dtype, memory, reduce, "adaptive", order
        )


def data(rng):
    for shape, levels in ((1, 256, 13, 13), (4, 2, 1)), ((1, 1, 2048, 2048), (16,)):
        for reduce in "max", "mean":
            yield Case(shape, levels, reduce=reduce)
            yield Case(shape, levels, reduce=f"nan{reduce}", data="nan")
            for dtype in "float16", "bfloat16":
                yield Case(shape, levels, reduce=reduce, dtype=dtype)
    for shape in (4, 384, 24), (64, 768, 256):
        for call in "sizes", "mask":
            yield Case(shape, (4, 2, 1), call, memory="last", reduce="mean")
    for reduce in "max", "mean":
        yield Case((1, 1, 8192, 8192), (16,), "tiles", reduce=reduce)


def features(rng):
    for shape in (1, 256, 13, 13), (16, 256, 28, 28):
        yield Case(shape, reduce="mean")
        yield Case(shape, memory="last")
        yield Case(shape, memory="last", reduce="mean")
        yield Case(shape, memory="cropped")
        yield Case(shape, memory="swapped")
        for order in "channel", "bin":
            yield Case(shape, order=order)
        for dtype in "float16", "float64", "uint8", "int16", "int64":
            yield Case(shape, dtype=dtype)
    for shape in (1, 3, 224, 224), (1, 3, 1080, 1920):
        for reduce in "max", "mean":
            yield Case(shape, dtype="uint8", memory="last", reduce=reduce)
    for shape in (1, 128, 50), (32, 256, 1000), (1, 64, 8, 14, 14), (4, 64, 16, 56, 56):
        yield Case(shape)


def mixed(rng):
    for call in "list", "each", "sizes":
        yield Case((300, 256, 32, 32), call=call)


def adaptive(rng):
    for case in list(fixed(rng))[:8]:
        for reduce in "max", "mean":
            yield replace(case, scheme="adaptive", reduce=reduce)


def draw_boxes(rng, **settings):
    height = log_uniform(rng, 14, 200)
    shape = log_uniform(rng, 1, 2048), height, min(round(height * rng.uniform(1, 1.7)), 336)
    levels = [(7,), (7,), (14,), (4, 2, 1), SPP_NET][rng.integers(5)]
    # The slowest peers set these limits.
    most = min(5000, 2e7 / shape[0] / sum(bins**2 for bins in levels))
    shape = 1, min(shape[0], (1 << 24) // math.prod(shape[1:])), *shape[1:]
    side = min(float(rng.choice([14, 28, 60])) / height, 1)
    return Case(shape, levels, boxes=log_uniform(rng, 1, most), box_side=side, **settings)


def boxes(rng):
    for reduce in ["max", "mean"] * 6:
        yield draw_boxes(rng, call="boxes", reduce=reduce)


def draw_detector(rng, call):
    """Its maps have many channels, and it has tens to hundreds of boxes."""
    height = log_uniform(rng, 25, 200)
    shape = 1, log_uniform(rng, 64, 512), height, round(height * rng.uniform(1, 1.7))
    case = Case(shape, (7,), call, reduce="mean", sampling_ratio=int(rng.choice([0, 2])))
    return replace(case, boxes=log_uniform(rng, 50, 1000), box_side=min(28 / height, 1))


def align(rng):
    return (draw_detector(rng, "boxes") for _ in range(6))


def any_align(rng):
    for ratio in [0, 2] * 3:
        yield draw_boxes(rng, call="boxes", reduce="mean", sampling_ratio=ratio)


def box_training(rng):
    for _ in range(2):
        yield (case := draw_detector(rng, "box layer"))
        yield replace(case, reduce="max", sampling_ratio=None)


def channels_last(rng):
    """Feature maps, with windows that LiteRT has."""
    for reduce in ["max", "max", "mean"] * 3:
        spatial = rng.choice([7, 8, 10, 11, 12, 13, 14, 16, 19, 20, 28, 38, 50], 2).tolist()
        shape = int(rng.choice([1, 1, 8])), log_uniform(rng, 128, 2048), *spatial
        yield Case(shape, (4, 2, 1), memory="last", reduce=reduce, scheme="same", order="bin")


def global_means(rng):
    for memory in ["planar", "last"] * 3:
        shape = log_uniform(rng, 1, 16), log_uniform(rng, 128, 2048), *[log_uniform(rng, 7, 56)] * 2
        yield Case(shape, (1,), memory=memory, reduce="mean")


def sentences(rng):
    for samples in 1, 1, 1, 32:
        shape = samples, int(rng.choice([384, 768, 1024])), log_uniform(rng, 12, 256)
        yield Case(shape, (1,), "mask", memory="last", reduce="mean")


def small_bins(rng):
    """Bins of 2 to 4 cells a side that tile."""
    for dtype, memory in itertools.product(["float32", "uint8", "uint16"], ["planar", "last"]):
        for reduce in "max", "mean":
            side, grid = int(rng.integers(2, 5)), tuple(rng.integers(200, 700, 2).tolist())
            case = Case((1, 3, side * grid[0], side * grid[1]), (grid,), dtype=dtype, memory=memory)
            yield replace(case, reduce=reduce, order="bin" if memory == "last" else "level")


def minima_and_sums(rng):
    for reduce, dtype in itertools.product(["min", "sum"], ["float32", "int16", "uint8"]):
        ndim = int(rng.integers(1, 3))
        spatial = [log_uniform(rng, 1e5, 1e7)] if ndim == 1 else rng.integers(200, 2000, 2).tolist()
        bins = log_uniform(rng, 4, min(spatial) / 8 if ndim == 2 else 5000)
        yield Case((1, 1, *spatial), (bins,), dtype=dtype, reduce=reduce, scheme="partition")


def out_of_cache(rng):
    for reduce in "max", "mean":
        length = log_uniform(rng, 30e6, 60e6)
        yield Case((1, 1, length), (log_uniform(rng, 500, 50_000),), reduce=reduce)
        side = log_uniform(rng, 7, 56)
        case = Case((int(2e5 / side**2), 256, side, side), (4, 2, 1), reduce=reduce)
        yield from (case, replace(case, memory="last"))


def training(rng):
    for shape in (1, 256, 13, 13), (32, 256, 13, 13), (32, 512, 7, 7), (8, 256, 38, 50):
        for reduce, dtype in ("max", "float32"), ("mean", "float32"), ("max", "bfloat16"):
            yield Case(shape, (4, 2, 1), "layer", dtype, "last", reduce, data="relu")


def draw_case(rng):
    def pick(usual, *others):
        return others[rng.integers(len(others))] if rng.random() < 0.45 else usual

    call = pick("spp", "list", "sizes", "boxes", "gradient", "layer", "each", "dask", "mask")
    floats = ["float16", "float64", "bfloat16"]
    others = [] if call in ("gradient", "layer") else ["uint8", "int8", "uint16", "int32", "bool"]
    case = Case(
        draw_shape(rng, 2 if call == "boxes" else pick(2, 2, 1, 3), 1 << pick(21, 25)),
        pick_pyramid(rng),
        call,
        pick("float32", *floats, *others),
        pick(
            "planar", "last", "last", "last", "cropped", "planar" if call == "layer" else "swapped"
        ),
        pick("max", "mean", "mean", *["min", "sum", "nanmax", "nanmean"] * (call == "spp")),
        pick("auto", "adaptive", "solver", "overlap", "paper", "caffe", "same"),
        pick("level", "channel", "bin"),
        pick("normal", "relu", "nan"),
    )
    if case.dtype == "bfloat16" and case.memory == "swapped":
        case = replace(case, memory="planar")
    if call in ("spp", "gradient") and rng.random() < 0.4:
        most = min(1.2 * min(case.shape[2:]), 65_536)
        case = replace(case, levels=(log_uniform(rng, 1, most),), scheme=pick("adaptive", "solver"))
    if call == "boxes":
        count = min(log_uniform(rng, 10, 3000), max((1 << 29) // math.prod(case.shape), 10))
        case = replace(case, boxes=count, box_side=pick(1.0, 0.25), reduce="max", scheme="solver")
    if call in MIXED_CALLS:
        count = min(log_uniform(rng, 8, 300), max((1 << 24) // math.prod(case.shape[1:]), 2))
        case = replace(case, shape=(count, *case.shape[1:]))
    try:
        sizes = case.sizes() if call in MIXED_CALLS else [case.shape[2:]]
        for size in np.unique(sizes):
            for bins in case.levels:
                sppool.edges(size, bins, case.scheme)
    except ValueError:
        return replace(case, scheme="solver")
    return replace(case, scheme="adaptive") if case.reduce == "sum" else case


def sweep(rng):
    return (draw_case(rng) for _ in range(50))


def adapters(rng):
    """A small and a large input for scikit-learn, Dask and the command line."""
    for call in "sklearn", "dask", "cli":
        for samples in 1, log_uniform(rng, 40, 120):
            sides = [log_uniform(rng, 7, 20) * (1 if samples == 1 else 3) for _ in range(2)]
            yield Case((samples, log_uniform(rng, 128, 512), *sides), pick_pyramid(rng), call)


SUITES = {
    suite.__name__: suite
    for suite in [
        core,
        fixed,
        features,
        mixed,
        adaptive,
        small_means,
        images,
        fine,
        data,
        boxes,
        align,
        any_align,
        box_training,
        channels_last,
        global_means,
        sentences,
        small_bins,
        minima_and_sums,
        out_of_cache,
        training,
        sweep,
        adapters,
    ]
}
