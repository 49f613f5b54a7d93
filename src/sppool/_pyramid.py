"""A call's options, checked; the edges of its bins; and each bin's place in a row of output."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from sppool import _geometry, _native
from sppool._arguments import checks
from sppool._arguments.checks import Grid
from sppool._arguments.layout import get_layout
from sppool._reductions import REDUCTIONS, Reduce
from sppool._schemes import TOTAL_SCHEMES, Scheme, counts_padding, ruler_fields

type Order = Literal["level", "channel", "bin"]
ORDERS: tuple[Order, ...] = get_args(Order.__value__)
PYRAMID_BYTES = 4096  # roughly, in the cache


class Options(NamedTuple):
    """Plain checked values, which can be pickled and compared."""

    grids: tuple[Grid, ...]
    layout: str
    reduce: Reduce
    scheme: Scheme
    order: Order


class LevelStart(NamedTuple):
    """With C channels, a level starts at `offset + offset_per_channel * C` in a row of output."""

    offset: int
    offset_per_channel: int
    channel_stride: int


class Pyramid:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.grids, self.scheme = options.grids, options.scheme
        self.layout = get_layout(options.layout)
        self.reduction = REDUCTIONS[options.reduce]
        if self.scheme == "auto" and self.reduction.is_total:
            self.scheme = "partition"
        counts = list(map(math.prod, self.grids))
        *starts, self.bins = itertools.accumulate(counts, initial=0)
        self.channels_fastest = options.order == "bin"
        self.places = [
            {
                "level": LevelStart(0, start, count),
                "channel": LevelStart(start, 0, self.bins),
                "bin": LevelStart(0, start, 1),
            }[options.order]
            for start, count in zip(starts, counts, strict=True)
        ]
        # For each spatial axis, the bin count of each level.
        self.counts: list[tuple[int, ...]] = list(zip(*self.grids, strict=True))
        axes = [self.layout.with_batch(batched).axes for batched in (False, True)]
        self.pooling = _native.Pooling(
            self.grids, self.places, self.channels_fastest, self.reduction, axes
        )

    def lay_axis(self, axis: int, size: int) -> _native.Axis:
        """Lay the bins of all levels over one spatial axis."""
        key = self.pooling, self.counts[axis], size  # not the scheme, which the cache would pin
        laid: _native.Axis | None = _native.recall(key)
        if laid is None:
            try:
                laid = self._lay(self.counts[axis], size)
            except ValueError as error:
                where = f'axis {self.layout.spatial[axis]} of x (layout="{self.layout.name}")'
                raise ValueError(f"{where}: {error}") from error
            _native.remember(key, laid, laid.nbytes)
        return laid

    def _lay(self, counts: Sequence[int], size: int) -> _native.Axis:
        if callable(self.scheme):
            edges = [_geometry.custom_edges(size, bins, self.scheme) for bins in counts]
            return listed_axis(size, edges)
        scheme = self.scheme
        if not size or scheme not in TOTAL_SCHEMES:
            for bins in counts:
                _geometry.checked_ruler(size, bins, scheme)
        rulers = [ruler_fields(size, bins, size // bins, scheme) for bins in counts]
        return _native.Axis(size, rulers, counts_padding(scheme))

    def most_bins_per_cell(self, axes: list[dict[int, _native.Axis]]) -> int:
        """A bound, over all levels and all these sizes."""
        most = [1] * len(self.grids)
        for counts, laid in zip(self.counts, axes, strict=True):
            for level, bins in enumerate(counts):
                most[level] *= min(bins, max([axis.overlaps[level] for axis in laid.values()]))
        return sum(most)


def split_levels(rows: Any, grids: Sequence[Grid], order: Order) -> list[Any]:
    """View each level of `rows` as (..., C, *grid). It may be an array of any library."""
    all_bins = checks.count_bins(grids)
    samples, channels = rows.shape[:-1], rows.shape[-1] // all_bins
    levels, start = [], 0
    for grid in grids:
        bins = math.prod(grid)
        if order == "channel":
            level = rows.reshape((*samples, channels, all_bins))[..., start : start + bins]
        else:
            level = rows[..., start * channels : (start + bins) * channels]
        if order == "bin":
            level = level.reshape((*samples, bins, channels)).swapaxes(-1, -2)
        levels.append(level.reshape((*samples, channels, *grid)))
        start += bins
    return levels


def join_levels(levels: list[Any], order: Order, concatenate: Callable[[Any, int], Any]) -> Any:
    """Undo `split_levels`, for levels shaped (N, C, *grid)."""

    def flattened(level: Any, first_axis: int) -> Any:
        return level.reshape((*level.shape[:first_axis], math.prod(level.shape[first_axis:])))

    levels = [flattened(level, 2) for level in levels]
    if order == "level":
        return concatenate([flattened(level, 1) for level in levels], 1)
    joined = concatenate(levels, 2)
    return flattened(joined.swapaxes(1, 2) if order == "bin" else joined, 1)


def listed_axis(size: int, edges: Sequence[Any]) -> _native.Axis:
    """From the (start, stop) pairs of each level."""
    levels = [np.asarray(level, np.int64) for level in edges]
    axis = _native.Axis(size, [level.tobytes() for level in levels], False)
    axis.listed_overlaps = list(map(_overlap, levels))
    return axis


def _overlap(edges: checks.Array) -> int:
    """The most bins that hold one cell."""
    starts, stops = np.sort(edges.T)
    return int((np.arange(len(starts)) + 1 - stops.searchsorted(starts, "right")).max())


def check_options(levels: Any, layout: Any, reduce: Any, scheme: Any, order: Any) -> Options:
    axes = get_layout(layout)
    return Options(
        checks.grids(levels, axes.ndim),
        axes.name,
        checks.choice("reduce", reduce, REDUCTIONS),
        _geometry.check_scheme(scheme),
        checks.choice("order", order, ORDERS),
    )


_custom_pyramid = functools.lru_cache(4)(Pyramid)  # few, as each keeps a user's object alive


def pyramid_for(options: Options) -> Pyramid:
    if callable(options.scheme):
        return _custom_pyramid(options)
    pyramid: Pyramid | None = _native.recall(options)
    if pyramid is None:
        pyramid = Pyramid(options)
        _native.remember(options, pyramid, PYRAMID_BYTES)
    return pyramid


def get_pyramid(levels: Any, layout: Any, reduce: Any, scheme: Any, order: Any) -> Pyramid:
    """Options that have been seen before are not checked again."""
    key = _native.key_of(None, levels, reduce, scheme, layout, order)
    pyramid: Pyramid | None = _native.recall(key)
    if pyramid is None:
        pyramid = pyramid_for(check_options(levels, layout, reduce, scheme, order))
        if key:
            _native.remember(key, pyramid, PYRAMID_BYTES)
    return pyramid
