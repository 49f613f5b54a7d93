"""Arrays that lie on disk, in h5py, zarr or xarray. They are read in bounded pieces."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from sppool import _native
from sppool._batch import Batch
from sppool._checks import Array
from sppool._dtypes import is_real
from sppool._inputs import as_array, is_dask, is_instance
from sppool._layout import Layout
from sppool._pyramid import Pyramid
from sppool._tiles import merge_tiles, pool_tile, whole_crops

PIECE_BYTES = 8 << 20
XARRAYS = [("xarray", "DataArray"), ("xarray", "Variable")]
STORES = [("h5py", "Dataset"), ("zarr", "Array"), *XARRAYS]


def without_labels(x: Any) -> Any:
    """The Dask array inside an xarray one, or else `x`."""
    if type(x) is ndarray or not any(is_instance(x, *kind) for kind in XARRAYS):
        return x
    return x.data if x.chunks is not None and is_dask(x.data) else x


def array_or_store(value: Any, name: str) -> Any:
    is_stored = type(value) is not ndarray and any(is_instance(value, *kind) for kind in STORES)
    if is_stored and value.shape and is_real(value.dtype):
        return value
    return as_array(value, name)


def in_memory(arrays: list[Any]) -> list[Array]:
    return [array for array in arrays if type(array) is ndarray]


def _piece_shape(store: Any, layout: Layout) -> list[int]:
    """(N, C, *spatial), in whole chunks of the store, so that none is unpacked twice."""
    shape = layout.shape_of(store.shape)
    chunks = getattr(store, "chunks", None) or getattr(store, "encoding", {}).get("chunks")
    plain = chunks and len(chunks) == store.ndim and all(type(size) is int for size in chunks)
    chunk = layout.shape_of(tuple(chunks)) if plain else (1,) * len(shape)  # type: ignore[arg-type]
    piece = list(shape)
    # Samples first, as they need no merging. Then the other axes, slowest first.
    for axis in [0, *sorted(range(1, len(shape)), key=layout.axes.__getitem__)]:
        others = math.prod(piece[:axis] + piece[axis + 1 :]) * store.dtype.itemsize
        fitting = PIECE_BYTES // max(others, 1) // chunk[axis] * chunk[axis]
        piece[axis] = max(min(max(fitting, chunk[axis]), shape[axis]), 1)
    return piece


def _read_tiles(
    store: Any, layout: Layout, samples: slice, piece: list[int]
) -> Iterator[tuple[Array, tuple[int, ...]]]:
    shape = layout.shape_of(store.shape)
    starts = [range(0, size, step) for size, step in zip(shape[1:], piece[1:], strict=True)]
    for corner in itertools.product(*starts):
        cells = [slice(start, start + step) for start, step in zip(corner, piece[1:], strict=True)]
        yield as_array(store[layout.arrange([samples, *cells])], "x"), corner


def pool(batch: Batch, pyramid: Pyramid, rows: Array, threads: int | None) -> Array:
    if not rows.size:
        return rows
    table, first_row = np.asarray(rows).reshape(-1, rows.shape[-1]), 0
    for store in batch.arrays:
        layout = pyramid.layout.of_item(store.ndim)
        shape, piece = layout.shape_of(store.shape), _piece_shape(store, layout)
        for first in range(0, shape[0], piece[0]):
            last = min(first + piece[0], shape[0])
            own = slice(first_row + first, first_row + last)
            crops = None if batch.crops is None else batch.crops[own]
            tiles = _read_tiles(store, layout, slice(first, last), piece)
            if tuple(piece[1:]) == shape[1:]:
                _native.pool(
                    pyramid.pooling, [next(tiles)[0]], batch.axes, crops, table[own], threads
                )
                continue
            crops = whole_crops(shape) if crops is None else crops
            shares = (
                share
                for tile, corner in tiles
                for share in pool_tile(layout.view(tile), corner, crops, pyramid.options, threads)
            )
            merge_tiles(shares, pyramid, table[own])
        first_row += shape[0]
    return rows
