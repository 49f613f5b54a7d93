"""Levels laid end to end: where each bin goes in a row of output."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sppool import _checks, _core, _geometry
from sppool._arrays import as_array
from sppool._checks import Array, Grid, Levels
from sppool._geometry import Extent
from sppool._layout import LAYOUTS_BY_NDIM, get_layout
from sppool._schemes import Scheme

REDUCTIONS = ("max", "mean")
ORDERS = ("level", "channel", "bin")

# These bound scratch memory. A pyramid past them is pooled in several parts.
MAX_PART_PIECES = 1 << 15
MAX_PART_AXIS_BINS = 512
MAX_KEPT_BINS = 1 << 17


class Chunk(NamedTuple):
    """Consecutive bins of one level: a range of them on each axis. Usually the whole level."""

    grid: Grid
    ranges: tuple[range, ...]
    level_start: int


def _fits(shapes: Iterable[Iterable[int]]) -> bool:
    per_axis = [sum(counts) for counts in zip(*shapes, strict=True)]
    pieces = math.prod(2 * count - 1 for count in per_axis)
    return max(per_axis) <= MAX_PART_AXIS_BINS and pieces <= MAX_PART_PIECES


def _split_level(grid: Grid, level_start: int) -> Iterator[Chunk]:
    shape = list(grid)
    for axis in range(len(grid)):
        while shape[axis] > 1 and not _fits([shape]):
            shape[axis] = (shape[axis] + 1) // 2
    by_axis = [
        [range(start, min(start + step, bins)) for start in range(0, bins, step)]
        for bins, step in zip(grid, shape, strict=True)
    ]
    return (Chunk(grid, ranges, level_start) for ranges in itertools.product(*by_axis))


class Pyramid:
    """Checked options, and the parts in which the kernel pools them."""

    def __init__(
        self, levels: Levels, layout: str, reduce: str, scheme: Scheme, order: str
    ) -> None:
        self.layout = get_layout(layout)
        self.grids = _checks.grids(levels, self.layout.ndim)
        self.mean = _checks.choice("reduce", reduce, REDUCTIONS) == "mean"
        self.order = _checks.choice("order", order, ORDERS)
        self.scheme = _geometry.check_scheme(scheme)
        *self.level_starts, self.bins = itertools.accumulate(map(math.prod, self.grids), initial=0)
        # All but the largest pyramids keep their parts, and so their plans.
        self.parts: Iterable[_core.Part] = list(self) if self.bins <= MAX_KEPT_BINS else self
        self.in_one_part = isinstance(self.parts, list) and len(self.parts) == 1

    def extents(self, axis: int, size: int, bins: int, indices: range) -> list[Extent]:
        try:
            return _geometry.extents(size, bins, self.scheme, indices)
        except ValueError as error:
            name = self.layout.name
            message = f'axis {self.layout.spatial[axis]} of x (layout="{name}"): {error}'
            if size in (1, 3, 4) and name.endswith("CHW") and axis == self.layout.ndim - 1:
                last = name.replace("C", "") + "C"
                message += f'. But if that axis holds the channels, pass layout="{last}"'
            raise ValueError(message) from error

    def __iter__(self) -> Iterator[_core.Part]:
        chunks: list[Chunk] = []
        for grid, level_start in zip(self.grids, self.level_starts, strict=True):
            for chunk in _split_level(grid, level_start):
                if not _fits(map(len, each.ranges) for each in [*chunks, chunk]):
                    yield self._make_part(chunks)
                    chunks = []
                chunks.append(chunk)
        yield self._make_part(chunks)

    def _make_part(self, chunks: Sequence[Chunk]) -> _core.Part:
        levels = [(tuple(map(len, chunk.ranges)), *self._place(chunk)) for chunk in chunks]

        def extents(axis: int, size: int) -> Iterator[Extent]:
            for grid, ranges, _ in chunks:
                yield from self.extents(axis, size, grid[axis], ranges[axis])

        return _core.Part(levels, extents, self.mean, self.order == "bin")

    def _place(self, chunk: Chunk) -> tuple[int, int, int]:
        """With C channels, the chunk starts at a + b * C, and each further channel c later."""
        first = 0
        for bins, bin_range in zip(chunk.grid, chunk.ranges, strict=True):
            first = first * bins + bin_range.start
        if self.order == "level":
            return first, chunk.level_start, math.prod(chunk.grid)
        if self.order == "channel":
            return chunk.level_start + first, 0, self.bins
        return 0, chunk.level_start + first, 1


@functools.cache
def result_dtype(dtype: np.dtype[Any], mean: bool) -> np.dtype[Any]:
    if mean and dtype.kind != "f":
        return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)
    return np.dtype(dtype.type)  # in native byte order


@functools.lru_cache(64, typed=True)  # typed, as 2.0 and True equal integers but are refused
def _known_pyramid(layout: str, reduce: str, scheme: Scheme, order: str, *levels: Any) -> Pyramid:
    return Pyramid(levels, layout, reduce, scheme, order)


def get_pyramid(levels: Any, layout: str, reduce: str, scheme: Scheme, order: str) -> Pyramid:
    if type(levels) not in (tuple, list) or len(levels) > _checks.MAX_LEVELS:
        levels = _checks.grids(levels, get_layout(layout).ndim)
    try:
        return _known_pyramid(layout, reduce, scheme, order, *levels)
    except TypeError:  # something is unhashable, or wrong in a way that is reported again below
        pass
    levels = _checks.grids(levels, get_layout(layout).ndim)
    _checks.choice("reduce", reduce, REDUCTIONS)
    _checks.choice("order", order, ORDERS)
    return _known_pyramid(layout, reduce, _geometry.check_scheme(scheme), order, *levels)


def _plain_pyramid(levels: Levels, ndim: int, order: str = "level") -> Pyramid:
    layout = LAYOUTS_BY_NDIM[_checks.integer("ndim", ndim, most=3)]
    return get_pyramid(levels, layout, "max", "solver", order)


def output_size(channels: int, levels: Levels = (4, 2, 1), *, ndim: int = 2) -> int:
    """Return the length of one pooled vector, for maps with `ndim` spatial axes.

    >>> output_size(256, (4, 2, 1))
    5376
    """
    return _checks.integer("channels", channels, least=0) * _plain_pyramid(levels, ndim).bins


def split(
    y: Any, levels: Levels = (4, 2, 1), *, order: str = "level", ndim: int = 2
) -> list[Array]:
    """Return a view of pooled vectors for each level, shaped (N, C, *grid).

    >>> [level.shape for level in split(np.zeros((8, 15)), (2, 1))]
    [(8, 3, 2, 2), (8, 3, 1, 1)]
    """
    pyramid = _plain_pyramid(levels, ndim, order)
    y = as_array(y, "y")
    if y.ndim == 0 or y.shape[-1] % pyramid.bins:
        raise ValueError(
            f"y has shape {y.shape}, but with levels={levels!r} and ndim={ndim} its last axis "
            f"would be a multiple of {pyramid.bins}; pass the levels that made it"
        )
    rows, channels = y.shape[:-1], y.shape[-1] // pyramid.bins
    views = []
    for grid, start in zip(pyramid.grids, pyramid.level_starts, strict=True):
        stop = start + math.prod(grid)
        if order == "channel":
            level = y.reshape(*rows, channels, pyramid.bins)[..., start:stop]
        else:
            level = y[..., start * channels : stop * channels]
        if order == "bin":
            views.append(np.moveaxis(level.reshape(*rows, *grid, channels), -1, len(rows)))
        else:
            views.append(level.reshape(*rows, channels, *grid))
    return views
