"""What is timed: fixed cases, and more drawn from a seed."""

import math
from dataclasses import dataclass, replace

import ml_dtypes  # noqa: F401  (it teaches numpy the name bfloat16)
import numpy as np
from refusals import Unsupported

import sppool

SPP_NET = (6, 3, 2, 1)
MIXED_CALLS = ("list", "each", "sizes", "mask")
PYRAMIDS = [(1, 2, 4), (4, 2, 1), SPP_NET, (1, 2, 3, 6), (5, 3, 1)]


@dataclass(frozen=True)
class Case:
    shape: tuple  # (N, C, *spatial); for maps of mixed sizes, the largest
    levels: tuple = (1, 2, 4)
    call: str = "spp"  # or any other key of calls.CALLS
    dtype: str = "float32"
    memory: str = "planar"  # or last, cropped, swapped
    reduce: str = "max"
    scheme: str = "auto"
    order: str = "level"
    data: str = "normal"  # or relu, nan
    boxes: int = 0
    box_side: float = 1.0  # the largest, as a share of the map's

    def __str__(self):
        words = ["x".join(map(str, self.shape)), ",".join(map(str, self.levels)).replace(", ", "x")]
        for name in ("call", "dtype", "memory", "reduce", "scheme", "order", "data"):
            if getattr(self, name) != getattr(Case, name):
                words.append(getattr(self, name))
        if self.boxes:
            words.append(f"{self.boxes}{'-small' * (self.box_side < 1)}")
        return " ".join(words)

    @property
    def options(self):
        layout = {3: "NCL", 4: "NCHW", 5: "NCDHW"}[len(self.shape)]
        names = ("levels", "reduce", "scheme", "order")
        return {"layout": layout} | {name: getattr(self, name) for name in names}

    @property
    def skips_nan(self):
        return self.reduce.startswith("nan")

    def grid(self, bins):
        return np.broadcast_to(bins, len(self.shape) - 2).tolist()

    def edges(self, shape):
        """For each level and axis."""
        return [
            [sppool.edges(*axis, self.scheme) for axis in zip(shape, self.grid(bins), strict=True)]
            for bins in self.levels
        ]

    def window(self, shape, bins):
        try:
            return sppool.solve(shape, bins, self.scheme)
        except ValueError as error:
            raise Unsupported from error

    def padding_after(self, shape, bins):
        axes = zip(shape, self.grid(bins), *self.window(shape, bins), strict=True)
        return [max((count - 1) * s + k - size - p, p) for size, count, k, s, p in axes]

    def array(self, shape=None):
        shape, dtype = shape or self.shape, np.dtype(self.dtype)
        rng = np.random.default_rng(0)
        if self.memory == "cropped":
            whole = replace(self, memory="planar").array((*shape[:-1], shape[-1] + 3))
            return whole[..., 1:-2]
        x = rng.standard_normal(math.prod(shape), np.float32)
        if self.data == "relu":
            np.maximum(x, 0, out=x)
        if self.data == "nan" and "float" in self.dtype:
            x[:: 101 if self.skips_nan else 1009] = np.nan
        if "float" not in self.dtype:
            x = x > 2 if dtype.kind == "b" else abs(x * 20)
        x = x.astype(dtype.newbyteorder() if self.memory == "swapped" else dtype, copy=False)
        if self.memory == "last":
            return np.moveaxis(x.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
        return x.reshape(shape)

    def sizes(self):
        largest = np.array(self.shape[2:])
        least = np.minimum(np.maximum(largest // 4, max(self.levels)), largest)
        return np.random.default_rng(0).integers(least, largest + 1, (self.shape[0], len(largest)))

    def box_table(self):
        rng = np.random.default_rng(0)
        size = np.array(self.shape[:1:-1])
        sides = rng.integers(1, np.maximum(size * self.box_side, 2), (self.boxes, 2))
        first = rng.integers(0, size - sides)
        samples = np.sort(rng.integers(self.shape[0], size=self.boxes))
        return np.column_stack([samples, first * 16, (first + sides) * 16]).astype(np.float32)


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


def boxes(rng):
    for samples, count in (1, 30), (1, 300), (1, 2000), (64, 256):
        for reduce in "max", "mean":
            shape = samples, log_uniform(rng, 128, 512), *rng.integers(24, 56, 2).tolist()
            side = float(rng.choice([0.25, 1]))
            yield Case(shape, SPP_NET, "boxes", reduce=reduce, boxes=count, box_side=side)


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
        pick("max", "mean", "mean", "mean", *["nanmax", "nanmean"] * (call == "spp")),
        pick("solver", "adaptive", "adaptive", "overlap", "paper", "caffe", "same"),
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
    return case


def sweep(rng):
    return (draw_case(rng) for _ in range(50))


def command_line(rng):
    for shape in (1, 256, 13, 13), (64, 256, 56, 56):
        yield Case(shape, call="cli")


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
        training,
        sweep,
        command_line,
    ]
}
