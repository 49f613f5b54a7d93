"""The result of a tiled array, in chunks: which tiles each needs, and how it is finished."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sppool._arguments.checks import Array
from sppool._dtypes import Dtype
from sppool._large.tiles import AxisBins, Partial, each_crop, merge_alike, outer
from sppool._pyramid import Options, Pyramid, join_levels, pyramid_for

LEAST_CHUNK_VALUES = 1 << 16  # of each sample


class Chunk(NamedTuple):
    """Adjacent values of a sample's result: of each level, some channels and bins of each axis."""

    levels: dict[int, tuple[range, ...]]

    @property
    def width(self) -> int:
        return sum(math.prod(map(len, ranges)) for ranges in self.levels.values())


def _adjacent_ranges(shape: Sequence[int], most: int) -> Iterator[tuple[range, ...]]:
    """Cut a row-major array into runs of up to `most` values, as a range along each axis."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step, whole = most // math.prod(shape[axis + 1 :]), tuple(map(range, shape[axis + 1 :]))
    for index in np.ndindex(*shape[:axis]):
        single = [range(i, i + 1) for i in index]
        for start in range(0, shape[axis], step):
            yield *single, range(start, min(start + step, shape[axis])), *whole


def cut_result(pyramid: Pyramid, channels: int, tile_cells: int) -> list[Chunk]:
    """In order, and each about as large as a tile."""
    most, order = max(tile_cells, LEAST_CHUNK_VALUES), pyramid.options.order
    levels = list(enumerate(pyramid.grids))
    if channels * pyramid.bins <= most or (order == "channel" and pyramid.bins <= most):
        groups = [ranges[0] for ranges in _adjacent_ranges((channels, pyramid.bins), most)]
        return [Chunk({i: (own, *map(range, grid)) for i, grid in levels}) for own in groups]
    chunks = []
    for level, grid in levels:
        if order == "bin":
            cut = [(own[-1], *own[:-1]) for own in _adjacent_ranges((*grid, channels), most)]
        else:  # with its channels slowest, no chunk may hold two
            per_chunk = min(most, math.prod(grid)) if order == "channel" else most
            cut = list(_adjacent_ranges((channels, *grid), per_chunk))
        chunks += [Chunk({level: ranges}) for ranges in cut]
    if order == "channel":
        chunks.sort(key=lambda chunk: next(iter(chunk.levels.values()))[0].start)
    return chunks


def tiles_of(
    chunk: Chunk, pyramid: Pyramid, starts: Sequence[Sequence[int]], crops: Array
) -> list[list[tuple[int, ...]]]:
    """The tiles that a chunk needs, in groups that begin in the same bin.

    Along the channels and each spatial axis, tiles begin at `starts`.
    """
    channels = next(iter(chunk.levels.values()))[0]
    hulls = [(channels.start, channels.stop)]
    for axis in range(len(starts) - 1):
        edges = np.hstack(
            [
                AxisBins(pyramid, pyramid.grids[level][axis], crop).edges(
                    np.array(ranges[1 + axis])
                )
                for level, ranges in chunk.levels.items()
                for crop in np.unique(crops[:, axis], axis=0).tolist()
            ]
        )
        hulls.append((edges.min(), edges.max()))
    along = [
        range(bisect.bisect_right(own, start) - 1, bisect.bisect_left(own, stop))
        for own, (start, stop) in zip(starts, hulls, strict=True)
    ]
    finest = max([pyramid.grids[level] for level in chunk.levels], key=math.prod)

    def first_bin(tile: tuple[int, ...]) -> list[int]:
        spatial = zip(tile[1:], finest, starts[1:], strict=True)
        return [tile[0], *[index * bins // len(own) for index, bins, own in spatial]]

    tiles = sorted(itertools.product(*along), key=first_bin)
    return [list(group) for _, group in itertools.groupby(tiles, first_bin)]


def _within(chunk: Chunk, partials: Iterable[Partial]) -> Iterator[Partial]:
    for partial in partials:
        if partial.level not in chunk.levels:
            continue
        pairs = zip(partial.indices, chunk.levels[partial.level], strict=True)
        kept: Any = [slice(*own.searchsorted([wanted.start, wanted.stop])) for own, wanted in pairs]
        values = partial.values[(..., *kept)]
        if values.size:
            indices = tuple([own[part] for own, part in zip(partial.indices, kept, strict=True)])
            yield partial._replace(indices=indices, values=values)


def gather(chunk: Chunk, options: Options, *tiles: list[Partial]) -> list[Partial]:
    """Keep what these tiles give to one chunk, and nothing that would keep the rest alive."""
    merged = merge_alike(_within(chunk, itertools.chain(*tiles)), pyramid_for(options).reduction)
    return [
        each._replace(values=each.values.copy()) if _is_part_of_more(each.values) else each
        for each in merged
    ]


def _is_part_of_more(array: Array) -> bool:
    return array.base is not None and array.base.size > array.size


def finish(
    chunk: Chunk, options: Options, crops: Array, dtype: Dtype, samples: int, *tiles: list[Partial]
) -> Array:
    """Return (samples, chunk.width)."""
    pyramid = pyramid_for(options)
    reduction, partials = pyramid.reduction, list(_within(chunk, itertools.chain(*tiles)))
    if not partials:
        return np.empty((samples, chunk.width), dtype)  # since there are no samples
    kinds, working = len(partials[0].values), partials[0].values.dtype
    levels = {
        level: np.full((kinds, samples, *map(len, ranges)), reduction.neutral(working), working)
        for level, ranges in chunk.levels.items()
    }
    for partial in partials:
        whole = levels[partial.level][:, partial.samples]
        where = (..., *_as_index(partial.indices, chunk.levels[partial.level]))
        whole[where] = reduction.merged(whole[where], partial.values)
    for level, values in levels.items():
        if reduction.divides:
            _divide(values, pyramid, pyramid.grids[level], chunk.levels[level][1:], crops)
    with np.errstate(over="ignore"):
        finished = [values[0].astype(dtype, copy=False) for values in levels.values()]
    joined: Array = join_levels(finished, options.order, np.concatenate)
    return joined


def _as_index(indices: Sequence[Array], ranges: Sequence[range]) -> Any:
    """Slices where they can serve, as they are far quicker."""
    shifted = [own - wanted.start for own, wanted in zip(indices, ranges, strict=True)]
    if all(own[-1] - own[0] + 1 == len(own) for own in shifted):
        return [slice(own[0], own[-1] + 1) for own in shifted]
    return np.ix_(*shifted)


def _divide(
    values: Array, pyramid: Pyramid, grid: Sequence[int], bins: Sequence[range], crops: Array
) -> None:
    """Turn the totals in `values[0]` into means."""
    for samples, crop in each_crop(crops):
        axes = [AxisBins(pyramid, *axis) for axis in zip(grid, crop, strict=True)]
        edges = [axis.edges(np.array(own)) for axis, own in zip(axes, bins, strict=True)]
        cells = outer([stops - starts for starts, stops in edges])
        size = math.prod([axis.kernel for axis in axes]) or cells
        if len(values) == 2:
            skipped = values[1, samples]
            size = np.where(skipped == cells, pyramid.reduction.of_no_numbers, size - skipped)
        values[0, samples] /= size
