"""Pooling one tile of a large array where it lies, and merging its bins with those of others."""

import bisect
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sppool import _geometry, _native
from sppool._arguments.checks import Array
from sppool._dtypes import FLOAT64, at_least_float32, is_float
from sppool._pyramid import Options, Pyramid, listed_axis, pyramid_for, split_levels
from sppool._reductions import Reduction
from sppool._schemes import counts_padding, ruler


class Partial(NamedTuple):
    """What some tiles give to some bins of one level."""

    level: int
    samples: slice
    indices: tuple[Array, ...]  # the channels, and then the bins along each axis, in order
    # (1 or 2, samples, channels, *bins). If there is a second, it counts the NaN cells of a mean.
    values: Array


class AxisBins:
    """The bins of one level along one axis of a crop. Edges count cells of the whole array."""

    def __init__(self, pyramid: Pyramid, count: int, crop: Sequence[int]) -> None:
        self.count, self.offset, self.size = count, crop[0], crop[1] - crop[0]
        self.kernel, self.listed = 0, None
        if callable(pyramid.scheme):
            self.listed = _custom_edges(pyramid, self.size, count) + self.offset
        else:
            self.ruler = ruler(self.size, count, pyramid.scheme)
            self.kernel = self.ruler.length if counts_padding(pyramid.scheme) else 0

    def edges(self, bins: Array) -> Array:
        """(starts, stops)"""
        if self.listed is not None:
            return self.listed[:, bins]
        return np.add(self.ruler.edges(bins, self.size), self.offset)

    def reaching(self, cells: range) -> Array:
        """The bins that hold any of these cells."""
        if self.listed is not None:
            return np.flatnonzero((self.listed[0] < cells.stop) & (self.listed[1] > cells.start))

        def first_with(side: int, past: int) -> int:
            edge = past - self.offset
            return bisect.bisect_right(
                range(self.count), edge, key=lambda i: self.ruler.edges(i, self.size)[side]
            )

        return np.arange(first_with(1, cells.start), first_with(0, cells.stop - 1), dtype=np.int64)


def _custom_edges(pyramid: Pyramid, size: int, bins: int) -> Array:
    """Every tile needs them, and asking the scheme is slow."""
    key = "edges", pyramid.pooling, size, bins
    edges: Array | None = _native.recall(key)
    if edges is None:
        edges = np.transpose(_geometry.edges(size, bins, pyramid.scheme))
        _native.remember(key, edges, 256 + edges.nbytes)
    return edges


def _bins_in(
    pyramid: Pyramid, count: int, crop: Sequence[int], cells: range
) -> tuple[Array, Array]:
    """The bins that reach into a tile, and their edges within it. A row of tiles shares them."""
    key = pyramid.pooling, count, *crop, cells
    known: tuple[Array, Array] | None = _native.recall(key)
    if known is None:
        axis = AxisBins(pyramid, count, crop)
        bins = axis.reaching(cells)
        known = bins, (axis.edges(bins).T - cells.start).clip(0, len(cells))
        _native.remember(key, known, 1024 + 3 * bins.nbytes)
    return known


def _axis_of(size: int, levels: Sequence[Array]) -> _native.Axis:
    """Tiles with equal edges share one axis, and so one plan."""
    key = size, *[edges.tobytes() for edges in levels]
    axis: _native.Axis | None = _native.recall(key)
    if axis is None:
        axis = listed_axis(size, levels)
        _native.remember(key, axis, 2 * axis.nbytes)
    return axis


def each_crop(crops: Array) -> list[tuple[slice, list[list[int]]]]:
    """`crops` has the real cells of each sample, or one entry for them all."""
    if len(crops) == 1:
        return [(slice(None), crops[0].tolist())]
    return [(slice(index, index + 1), crop) for index, crop in enumerate(crops.tolist())]


def pool_tile(
    tile: Array, corner: Sequence[int], crops: Array, options: Options, threads: int | None
) -> list[Partial]:
    """`tile` is (N, C, *spatial), and its channels and cells start at `corner`."""
    if not tile.size:
        return []
    pyramid, partials = pyramid_for(options), []
    cells = [range(start, start + n) for start, n in zip(corner[1:], tile.shape[2:], strict=True)]
    channels = np.arange(corner[0], corner[0] + tile.shape[1])
    for samples, crop in each_crop(crops):
        bins, edges = {}, []
        for level, grid in enumerate(options.grids):
            axes = [_bins_in(pyramid, *axis) for axis in zip(grid, crop, cells, strict=True)]
            if all(len(own) for own, _ in axes):
                bins[level] = channels, *[own for own, _ in axes]
                edges.append([own for _, own in axes])
        if bins:
            pooled = _pool_unfinished(tile[samples], edges, options, threads)
            for (level, indices), values in zip(bins.items(), pooled, strict=True):
                partials.append(Partial(level, samples, indices, values))
    return partials


def _pool_unfinished(
    tile: Array, levels: list[list[Array]], options: Options, threads: int | None
) -> list[Array]:
    """Each level has the edges of each axis."""
    grids = tuple([tuple(map(len, axes)) for axes in levels])
    layout = "NC" + "DHW"[: tile.ndim - 2]
    pyramid = pyramid_for(Options(grids, layout, options.reduce, "adaptive", "level"))
    by_axis = zip(tile.shape[2:], zip(*levels, strict=True), strict=True)
    axes = [{size: _axis_of(size, along)} for size, along in by_axis]
    shape, reduction = (len(tile), tile.shape[1] * pyramid.bins), pyramid.reduction
    dtype = reduction.result_dtype(tile.dtype)
    if is_float(dtype):
        dtype = at_least_float32(dtype)
    call = _native.Call(pyramid, axes, None, shape, dtype)
    if reduction.merge.selects or dtype.kind != "f":  # these are exact
        return split_levels(call.pool([tile], None, threads)[None], grids, "level")
    counts_nan = reduction.divides and reduction.skips_nan and is_float(tile.dtype)
    totals = np.empty((2 if counts_nan else 1, *shape), np.promote_types(dtype, FLOAT64))
    call.add_up([tile], totals, threads)
    return split_levels(totals, grids, "level")


def merge_alike(partials: Iterable[Partial], reduction: Reduction) -> list[Partial]:
    """Merge those that are for the very same bins."""
    merged: dict[Any, Partial] = {}
    for partial in partials:
        key = partial.level, partial.samples.start, *[own.tobytes() for own in partial.indices]
        if key in merged:
            partial = partial._replace(values=reduction.merged(merged[key].values, partial.values))
        merged[key] = partial
    return list(merged.values())


def outer(vectors: Iterable[Array]) -> Array:
    return functools.reduce(np.multiply.outer, [vector.astype(float) for vector in vectors])
