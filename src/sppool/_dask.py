"""Lazy pooling of Dask arrays."""

import functools
import math
from typing import Any

import dask.array as da
import numpy as np

import sppool
from sppool._arrays import as_array
from sppool._batch import check_extents, check_sizes
from sppool._checks import Array
from sppool._pyramid import Pyramid, result_dtype


def lazy_spp(x: Any, pyramid: Pyramid, sizes: Any, out: Any, threads: int | None) -> Any:
    if out is not None:
        raise TypeError("out cannot be filled lazily; leave it out, and use the result's .store()")
    layout, dtype = pyramid.layout, result_dtype(as_array(x._meta, "x").dtype, pyramid.mean)
    maps: Any = layout.view(x)
    if any(map(math.isnan, maps.shape[sizes is None :])):
        raise ValueError(f"x has shape {x.shape}; call x.compute_chunk_sizes() first")
    # Dask takes an axis of length 1 for a broadcast one, and repeats it for each empty chunk.
    maps = maps.rechunk({axis: -1 for axis, size in enumerate(maps.shape) if size <= 1})
    if max(maps.numblocks[2:]) > 1:
        maps = maps.rechunk(("auto", "auto", *[-1] * layout.ndim))

    axes = "nc" + "".join(layout.spatial)
    size_blocks: tuple[Any, str | None] = None, None
    if sizes is None:
        check_extents(zip(maps.shape[2:]), pyramid)
    else:
        checked = check_sizes(sizes, [maps], pyramid)
        size_blocks = da.from_array(checked, chunks=(maps.chunks[0], -1)), "ns"

    # In channel order, the vectors of some channels simply follow those of the others.
    order = pyramid.order if maps.numblocks[1] == 1 else "channel"
    pool = functools.partial(
        _pool_block,
        levels=pyramid.grids,
        reduce="mean" if pyramid.mean else "max",
        scheme=pyramid.scheme,
        layout=axes,
        order=order,
        threads=threads or (1 if maps.npartitions > 1 else None),  # Dask has its own threads
    )
    meta = np.empty((0, 0), dtype)
    widths = {"c": lambda channels: channels * pyramid.bins}
    y = da.blockwise(
        pool, "nc", maps, axes, *size_blocks, adjust_chunks=widths, concatenate=True, meta=meta
    )
    if order != pyramid.order:
        reorder = functools.partial(_reorder, levels=pyramid.grids, order=pyramid.order)
        y = y.rechunk({1: -1}).map_blocks(reorder, meta=meta)
    return y if layout.batched else y[0]


def _pool_block(block: Array, sizes: Array | None, **options: Any) -> Array:
    return sppool.spp(block, sizes=sizes, **options)


def _reorder(y: Array, levels: Any, order: str) -> Array:
    split = functools.partial(sppool.split, levels=levels, ndim=len(levels[0]))
    result = np.empty(y.shape, y.dtype)
    for to, level in zip(split(result, order=order), split(y, order="channel"), strict=True):
        to[...] = level
    return result
