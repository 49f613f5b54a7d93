"""Pooling an array that is cut into tiles: each where it lies, and then their bins merged."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sppool import _geometry, _native
from sppool._arguments.checks import Array
from sppool._dtypes import at_least_float32, is_float, is_nan
from sppool._pyramid import Options, Pyramid, listed_axis, pyramid_for, split_levels
from sppool._schemes import counts_padding, ruler


class Share(NamedTuple):
    """What one tile adds to some bins of one level. Arrays are (samples, channels, *bins)."""

    level: int
    where: tuple[Any, ...]  # an index into the whole level
    values: Array  # maxima, or means times the part of their bin's size that they stand for
    # For nanmean, along one more axis: its numbers, and the part of the size that is NaN.
    counts: Array | None


class Reached(NamedTuple):
    """The bins of one level that reach into a tile, along one axis."""

    bins: Array
    edges: Array  # in the tile
    sizes: Array  # what their means divide by


def _reached(options: Options, bins: int, crop: Sequence[int], tile: range) -> Reached:
    """All tiles of a row or column share this, so it is cached."""
    key = pyramid_for(options).pooling, bins, *crop, tile
    reached: Reached | None = _native.recall(key)
    if reached is None:
        reached = _find_reached(options, bins, crop, tile)
        _native.remember(key, reached, 1024 + 2 * reached.edges.nbytes)
    return reached


def _axis_of(size: int, levels: Sequence[Reached]) -> _native.Axis:
    """Tiles with equal edges share one axis, and so one plan."""
    key = size, *[level.edges.tobytes() for level in levels]
    axis: _native.Axis | None = _native.recall(key)
    if axis is None:
        axis = listed_axis(size, [level.edges for level in levels])
        _native.remember(key, axis, 2 * axis.nbytes)
    return axis


def _find_reached(options: Options, bins: int, crop: Sequence[int], tile: range) -> Reached:
    size = crop[1] - crop[0]
    if callable(options.scheme):
        starts, stops = np.transpose(_geometry.edges(size, bins, options.scheme))
        sizes = stops - starts
    else:
        laid = ruler(size, bins, options.scheme)
        starts, stops = laid.edges(np.arange(bins, dtype=np.int64), size)
        sizes = np.full(bins, laid.length) if counts_padding(options.scheme) else stops - starts
    edges = (np.stack([starts, stops], 1) + (crop[0] - tile.start)).clip(0, len(tile))
    own = np.flatnonzero(edges[:, 0] < edges[:, 1])
    return Reached(own, edges[own], sizes[own])


def _outer(vectors: Iterable[Array]) -> Array:
    return functools.reduce(np.multiply.outer, [vector.astype(float) for vector in vectors])


def whole_crops(shape: Sequence[int]) -> Array:
    """The crops of (N, C, *spatial) maps that have no padding."""
    return np.array([[(0, size) for size in shape[2:]]])


def pool_tile(
    tile: Array, corner: Sequence[int], crops: Array, options: Options, threads: int | None
) -> list[Share]:
    """`tile` is (N, C, *spatial), with its channel and cells starting at `corner`.

    `crops` has the real cells of the whole maps: for each sample, or one entry for them all.
    """
    if not tile.size:
        return []
    spans = [range(start, start + n) for start, n in zip(corner[1:], tile.shape[2:], strict=True)]
    channels = slice(corner[0], corner[0] + tile.shape[1])
    shares = []
    for index, crop in enumerate(crops.tolist()):
        samples = slice(index, index + 1) if len(crops) > 1 else slice(None)
        levels = {
            level: [_reached(options, *axis) for axis in zip(grid, crop, spans, strict=True)]
            for level, grid in enumerate(options.grids)
        }
        levels = {level: axes for level, axes in levels.items() if all(len(a.bins) for a in axes)}
        if levels:
            pooled = _pool_parts(tile[samples], list(levels.values()), options, threads)
            for (level, axes), parts in zip(levels.items(), pooled, strict=True):
                where = samples, channels, *np.ix_(*[axis.bins for axis in axes])
                shares.append(Share(level, where, *parts))
    return shares


def _pool_parts(
    tile: Array, levels: list[list[Reached]], options: Options, threads: int | None
) -> list[tuple[Array, Array | None]]:
    grids = tuple(tuple(len(axis.bins) for axis in axes) for axes in levels)
    layout = "NC" + "DHW"[: tile.ndim - 2]
    laid = [
        {size: _axis_of(size, along)}
        for size, along in zip(tile.shape[2:], zip(*levels, strict=True), strict=True)
    ]

    def pool(x: Array, reduce: Any) -> list[Array]:
        pyramid = pyramid_for(Options(grids, layout, reduce, "adaptive", "level"))
        dtype = pyramid.reduction.result_dtype(x.dtype)
        shape = len(x), x.shape[1] * pyramid.bins
        rows = np.empty(shape, at_least_float32(dtype) if is_float(dtype) else dtype)
        _native.Call(pyramid, laid, None, shape, rows.dtype).pool([x], rows, threads)
        return split_levels(rows, grids, "level")

    pooled, reduction = pool(tile, options.reduce), pyramid_for(options).reduction
    if not reduction.averages:
        return [(values, None) for values in pooled]
    skips = reduction.skips_nan and is_float(tile.dtype)
    # The mean of int32 is float64. A float32 one would not give the count back.
    nan_rates = (
        pool(is_nan(tile).astype(np.int32), "mean") if skips else [np.zeros(1)] * len(levels)
    )
    parts: list[tuple[Array, Array | None]] = []
    for axes, means, nan_rate in zip(levels, pooled, nan_rates, strict=True):
        cells = _outer(axis.edges[:, 1] - axis.edges[:, 0] for axis in axes)
        sizes = _outer(axis.sizes for axis in axes)
        numbers = cells - np.rint(nan_rate * cells)
        values = np.where(numbers > 0, means, 0) * (numbers / sizes)
        counts = np.stack(np.broadcast_arrays(numbers, (cells - numbers) / sizes), -1)
        parts.append((values, counts if skips else None))
    return parts


def merge_tiles(shares: Iterable[Share], pyramid: Pyramid, rows: Array) -> Array:
    """Fill and return `rows`, which are (N, C * bins)."""
    reduction, levels = pyramid.reduction, split_levels(rows, pyramid.grids, pyramid.options.order)
    if not reduction.averages:
        merge: np.ufunc = np.maximum
        lowest = 0.0
        if is_float(rows.dtype):
            merge, lowest = (np.fmax, math.nan) if reduction.skips_nan else (np.maximum, -math.inf)
        rows[...] = np.iinfo(rows.dtype).min if rows.dtype.kind == "i" else lowest
        for share in shares:
            level = levels[share.level]
            level[share.where] = merge(level[share.where], share.values)
        return rows

    summed = np.promote_types(at_least_float32(rows.dtype), np.float64)
    totals = [np.zeros(level.shape, summed) for level in levels]
    counts: dict[int, Array] = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for share in shares:
            totals[share.level][share.where] += share.values
            if share.counts is not None:
                if share.level not in counts:
                    counts[share.level] = np.zeros((*levels[share.level].shape, 2))
                counts[share.level][share.where] += share.counts
        for index, (level, total) in enumerate(zip(levels, totals, strict=True)):
            if index in counts:
                numbers, missing = np.moveaxis(counts[index], -1, 0)
                total = np.where(numbers > 0, total / (1 - missing), np.nan)
            level[...] = total
    return rows
