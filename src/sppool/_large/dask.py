"""Lazy pooling of Dask arrays. Tasks are plain functions of plain values, so names are stable."""

import functools
import itertools
import math
import operator
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from sppool._arguments.checks import Array
from sppool._arguments.crops import whole_crops
from sppool._arguments.inputs import as_array
from sppool._calls.prepared import as_it_is, prepare_for
from sppool._large import chunks
from sppool._large.tiles import Partial, pool_tile
from sppool._native import Call
from sppool._pyramid import Options, Pyramid, pyramid_for

MOST_TILES_A_MERGE = 32


def lazy_spp(
    x: Any,
    pyramid: Pyramid,
    sizes: Any,
    mask: Any,
    layout_named: bool,
    out: Any,
    threads: int | None,
) -> Any:
    if out is not None:
        raise TypeError("out cannot be filled lazily; leave it out, and use the result's .store()")
    plain = as_array(x._meta, "x", pyramid.reduction)
    if plain.dtype != x.dtype:  # masked integers become floats
        x = x.map_blocks(as_array, "x", pyramid.reduction, meta=plain)
    layout = pyramid.layout
    shape = layout.shape_of(x.shape)
    needed = shape[1:] if sizes is None and mask is None else shape
    if any(map(math.isnan, needed)):
        raise ValueError(f"x has shape {x.shape}; call x.compute_chunk_sizes() first")
    call, _ = prepare_for(pyramid, x, sizes, mask, layout_named=layout_named, view=as_it_is)

    maps = layout.view(x)
    options = pyramid.options._replace(layout="NC" + "".join(layout.spatial))
    threads = threads or (1 if max(maps.numblocks) > 1 else None)  # Dask has its own threads
    if 0 in call.shape:
        y = da.zeros((shape[0], call.shape[-1]), dtype=call.dtype, chunks=-1)
    elif max(maps.numblocks[1:]) == 1:
        y = _by_samples(maps, call, options, threads)
    else:
        y = _by_tiles(maps, call, options, threads)
    return y if layout.batched else y[0]


def _plain(block: Any, options: Options) -> Array:
    plain = as_array(block, "x", pyramid_for(options).reduction)
    if plain.dtype != block.dtype:
        raise TypeError("x has masked blocks, but its meta is plain; wrap x in da.ma.masked_array")
    return plain


def _by_samples(maps: Any, call: Call, options: Options, threads: int | None) -> Any:
    crops: tuple[Any, str | None] = None, None
    if call.crops is not None:
        crops = da.from_array(call.crops, chunks=(maps.chunks[0], -1, -1)), "Nae"
    pool = functools.partial(_pool_samples, options=options, threads=threads)
    # The blocks of the inputs are matched by their number, whatever their length.
    return da.blockwise(
        *(pool, "Nv", maps, options.layout, *crops),
        new_axes={"v": call.shape[-1]},
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0, 0), call.dtype),
    )


def _pool_samples(block: Any, crops: Array | None, options: Options, threads: int | None) -> Array:
    pyramid = pyramid_for(options)
    sizes = None if crops is None else crops[..., 1] - crops[..., 0]
    call, arrays = prepare_for(pyramid, _plain(block, options), sizes)
    if crops is not None:
        call = Call(pyramid, call.axes, np.ascontiguousarray(crops), call.shape, call.dtype)
    return call.pool(arrays, None, threads)


class _TileGraph:
    """A task for each tile, and for each chunk of the result a tree that merges its tiles."""

    def __init__(self, maps: Any, call: Call, options: Options, threads: int | None) -> None:
        self.call, self.options, self.threads = call, options, threads
        self.name = "spp-" + tokenize(maps, options, call.crops, threads)
        self.blocks = maps.__dask_keys__()
        self.starts = [[0, *itertools.accumulate(sizes[:-1])] for sizes in maps.chunks[1:]]
        self.tile_cells = math.prod(map(max, maps.chunks[1:]))
        self.tasks: dict[Any, Any] = {}

    def add_tile(self, index: tuple[int, ...], crops: Array) -> Any:
        key = f"tile-{self.name}", *index
        corner = [starts[i] for starts, i in zip(self.starts, index[1:], strict=True)]
        pool = functools.partial(_pool_tile, corner, crops, self.options, self.threads)
        self.tasks[key] = pool, functools.reduce(operator.getitem, index, self.blocks)
        return key

    def add_tree(self, keys: list[Any], chunk: chunks.Chunk) -> Any:
        """Merge tiles that share bins, so few at a time that what waits is about a tile's size."""
        at_once = min(max(self.tile_cells // chunk.width, 2), MOST_TILES_A_MERGE)
        gather = functools.partial(_gather, chunk, self.options)

        def add_merge(sources: list[Any]) -> Any:
            key = f"merge-{self.name}", len(self.tasks)
            self.tasks[key] = gather, *sources
            return key

        if len(chunk.levels) < len(self.options.grids):  # so that other levels need not wait too
            keys = [add_merge([key]) for key in keys]
        while len(keys) > 1:
            keys = [add_merge(keys[i : i + at_once]) for i in range(0, len(keys), at_once)]
        return keys[0]

    def add_chunk(self, key: Any, samples: int, chunk: chunks.Chunk, crops: Array) -> None:
        """`samples` is the number of a block along N."""
        groups = chunks.tiles_of(chunk, self.call.pyramid, self.starts, crops)
        keys = [
            self.add_tree([self.add_tile((samples, *tile), crops) for tile in group], chunk)
            for group in groups
        ]
        finish = functools.partial(_finish, chunk, self.options, crops, self.call.dtype)
        self.tasks[key] = finish, *keys


def _by_tiles(maps: Any, call: Call, options: Options, threads: int | None) -> Any:
    tiled = _TileGraph(maps, call, options, threads)
    cut = chunks.cut_result(call.pyramid, maps.shape[1], tiled.tile_cells)
    # Dask has two kinds of array. This one lends its kind, shape and keys, but none of its tasks.
    model = da.blockwise(
        *(max, "Nv", maps, options.layout),
        name=tiled.name,
        new_axes={"v": tuple([chunk.width for chunk in cut])},
        meta=np.empty((0, 0), call.dtype),
    )
    first = 0
    for number, (samples, keys) in enumerate(
        zip(maps.chunks[0], model.__dask_keys__(), strict=True)
    ):
        crops = whole_crops(maps.shape)
        if call.crops is not None and samples:
            crops = call.crops[first : first + samples]
        for key, chunk in zip(keys, cut, strict=True):
            tiled.add_chunk(key, number, chunk, crops)
        first += samples
    rebuild, arguments = model.__dask_postpersist__()
    if not hasattr(maps, "__dask_layers__"):  # the newer kind
        return rebuild({**maps.__dask_graph__(), **tiled.tasks}, *arguments)
    return rebuild(HighLevelGraph.from_collections(model.name, tiled.tasks, [maps]), *arguments)


# Each task also passes on the number of samples, which Dask may not know.
_Pooled = tuple[int, list[Partial]]


def _pool_tile(
    corner: list[int], crops: Array, options: Options, threads: int | None, block: Any
) -> _Pooled:
    return len(block), pool_tile(_plain(block, options), corner, crops, options, threads)


def _gather(chunk: chunks.Chunk, options: Options, *tiles: _Pooled) -> _Pooled:
    return tiles[0][0], chunks.gather(chunk, options, *[partials for _, partials in tiles])


def _finish(
    chunk: chunks.Chunk, options: Options, crops: Array, dtype: Any, *tiles: _Pooled
) -> Array:
    partials = [own for _, own in tiles]
    return chunks.finish(chunk, options, crops, dtype, tiles[0][0], *partials)
