"""A case: one call to time, with its input and its bins."""

import math
from dataclasses import dataclass, replace

import ml_dtypes  # noqa: F401  (it teaches numpy the name bfloat16)
import numpy as np
from refusals import Unsupported

import sppool
from sppool._geometry import fit_window

MIXED_CALLS = ("list", "each", "sizes", "mask")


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
    sampling_ratio: int | None = None  # for RoIAlign

    def __str__(self):
        words = ["x".join(map(str, self.shape)), ",".join(map(str, self.levels)).replace(", ", "x")]
        for name in ("call", "dtype", "memory", "reduce", "scheme", "order", "data"):
            if getattr(self, name) != getattr(Case, name):
                words.append(getattr(self, name))
        if self.boxes:
            words.append(f"{self.boxes}{'-small' * (self.box_side < 1)}")
        if self.aligns:
            words.append(f"align{self.sampling_ratio}")
        return " ".join(words)

    @property
    def options(self):
        layout = {3: "NCL", 4: "NCHW", 5: "NCDHW"}[len(self.shape)]
        names = ("levels", "reduce", "scheme", "order")
        return {"layout": layout} | {name: getattr(self, name) for name in names}

    @property
    def skips_nan(self):
        return self.reduce.startswith("nan")

    @property
    def aligns(self):
        return self.sampling_ratio is not None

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

    def steps(self, shape, nests):
        """For each level, finest first: its bins, the level from which it is pooled or None, and
        its window. If it `nests`, that is the coarsest level whose bins make up its own."""
        edges, done = dict(zip(self.levels, self.edges(shape), strict=True)), []
        for bins in sorted(edges, key=lambda bins: -math.prod(self.grid(bins))):
            parent, window = None, None
            for finer in done if nests else ():
                axes = [
                    self.window_over(*pair) for pair in zip(edges[finer], edges[bins], strict=True)
                ]
                if all(axes):
                    parent, window = finer, sppool.Window(*zip(*axes, strict=True))
            done.append(bins)
            yield bins, parent, window or self.window(shape, bins)

    def window_over(self, fine, coarse):
        """Along one axis, the window over the fine bins that gives the coarse ones, or None."""
        runs = []
        for start, stop in coarse:
            inside = [i for i, (a, b) in enumerate(fine) if start <= a and b <= stop]
            cells = [cell for i in inside for cell in range(*fine[i])]
            is_even = (
                len(cells) == stop - start and len({fine[i][1] - fine[i][0] for i in inside}) == 1
            )
            if len(set(cells)) < stop - start or not (is_even or self.reduce == "max"):
                return None
            runs.append((inside[0], inside[-1] + 1))
        return fit_window(len(fine), tuple(runs))

    def padding_after(self, shape, bins, window=None):
        axes = zip(shape, self.grid(bins), *(window or self.window(shape, bins)), strict=True)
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
