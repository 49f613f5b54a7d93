"""Lazy pooling of Dask arrays. Tasks are plain functions of plain values, so names are stable."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np

from sppool._arguments.checks import Array
from sppool._arguments.inputs import as_array
from sppool._calls.prepared import as_it_is, prepare_for
from sppool._dtypes import Dtype
from sppool._large.tiles import Share, merge_tiles, pool_tile, whole_crops
from sppool._native import Call
from sppool._pyramid import Options, Pyramid, pyramid_for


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
    layout, whole = pyramid.layout, sizes is None and mask is None
    shape = layout.shape_of(x.shape)
    if any(map(math.isnan, shape[whole:])):
        raise ValueError(f"x has shape {x.shape}; call x.compute_chunk_sizes() first")
    call, _ = prepare_for(pyramid, x, sizes, mask, layout_named=layout_named, view=as_it_is)

    maps = layout.view(x)
    axes = "nc" + "".join(layout.spatial)
    options = pyramid.options._replace(layout=axes.upper())
    threads = threads or (1 if max(maps.numblocks) > 1 else None)  # Dask has its own threads
    meta = np.empty((0, 0), call.dtype)
    # The blocks of these inputs are matched by their number, whatever their length.
    blockwise = functools.partial(da.blockwise, align_arrays=False, meta=meta)
    crops: tuple[Any, str | None] = None, None
    if call.crops is not None:
        crops = da.from_array(call.crops, chunks=(maps.chunks[0], -1, -1)), "nae"
    width = {"v": call.shape[-1]}

    if max(maps.numblocks[1:]) == 1:
        pool = functools.partial(_pool_samples, options=options, threads=threads)
        y = blockwise(pool, "nv", maps, axes, *crops, new_axes=width, concatenate=True)
        return y if layout.batched else y[0]

    corners = []
    for axis, chunks in zip(axes[1:], maps.chunks[1:], strict=True):
        corners += [da.from_array(np.cumsum([0, *chunks[:-1]]), chunks=1), axis]
    pool_one = functools.partial(
        _pool_tile, shape=(1, *shape[1:]), options=options, threads=threads
    )
    meta_of_tiles = np.empty((0,) * len(axes), object)
    tiles = blockwise(
        pool_one, axes, maps, axes, *crops, *corners, concatenate=True, meta=meta_of_tiles
    )
    merge = functools.partial(_merge, options=options, width=call.shape[-1], dtype=call.dtype)
    y = blockwise(merge, "nv", tiles, axes, new_axes=width, concatenate=False)
    return y if layout.batched else y[0]


def _plain(block: Any, options: Options) -> Array:
    plain = as_array(block, "x", pyramid_for(options).reduction)
    if plain.dtype != block.dtype:
        raise TypeError("x has masked blocks, but its meta is plain; wrap x in da.ma.masked_array")
    return plain


def _pool_samples(block: Any, crops: Array | None, options: Options, threads: int | None) -> Array:
    pyramid = pyramid_for(options)
    sizes = None if crops is None else crops[..., 1] - crops[..., 0]
    call, arrays = prepare_for(pyramid, _plain(block, options), sizes)
    if crops is not None:
        call = Call(pyramid, call.axes, np.ascontiguousarray(crops), call.shape, call.dtype)
    return call.pool(arrays, None, threads)


def _pool_tile(
    block: Any,
    crops: Array | None,
    *corner: Array,
    shape: tuple[int, ...],
    options: Options,
    threads: int | None,
) -> tuple[int, list[Share]]:
    crops = whole_crops(shape) if crops is None else crops
    starts = [int(start[0]) for start in corner]
    return len(block), pool_tile(_plain(block, options), starts, crops, options, threads)


def _flatten(nested: Any) -> Iterator[tuple[int, list[Share]]]:
    for item in nested:
        yield from _flatten(item) if isinstance(item, list) else [item]


def _merge(tiles: list[Any], options: Options, width: int, dtype: Dtype) -> Array:
    samples, shares = zip(*_flatten(tiles), strict=True)
    rows = np.empty((samples[0], width), dtype)
    return merge_tiles((share for own in shares for share in own), pyramid_for(options), rows)
