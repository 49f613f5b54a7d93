"""Arrays that lie on disk, in h5py, netCDF4, zarr or xarray. They are read in bounded pieces."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from sppool._arguments.checks import Array
from sppool._arguments.crops import whole_crops
from sppool._arguments.inputs import as_array, is_dask, is_instance
from sppool._arguments.layout import Layout
from sppool._dtypes import is_real
from sppool._native import Call
from sppool._reductions import Reduction

PIECE_BYTES = 8 << 20
XARRAYS = [("xarray", "DataArray"), ("xarray", "Variable")]
STORES = [("h5py", "Dataset"), ("netCDF4", "Variable"), ("zarr", "Array"), *XARRAYS]


class Store:
    """Indexing it gives a checked numpy array."""

    def __init__(self, source: Any, name: str, reduction: Reduction | None) -> None:
        self.source, self.name, self.reduction = source, name, reduction
        self.shape, self.ndim, self.dtype = source.shape, len(source.shape), source.dtype
        self.may_be_masked = is_instance(source, "netCDF4", "Variable")
        if self.may_be_masked:  # it may also unpack its integers to floats
            self.dtype = self[(slice(0),) * self.ndim].dtype

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return as_array(self.source[index], self.name, self.reduction)


def without_labels(x: Any) -> Any:
    """The Dask array inside an xarray one, or else `x`."""
    if type(x) is ndarray or not any(is_instance(x, *kind) for kind in XARRAYS):
        return x
    return x.data if x.chunks is not None and is_dask(x.data) else x


def array_or_store(value: Any, name: str, reduction: Reduction | None) -> Any:
    if isinstance(value, Store):
        return value
    is_stored = type(value) is not ndarray and any(is_instance(value, *kind) for kind in STORES)
    if is_stored and value.shape and isinstance(value.dtype, np.dtype) and is_real(value.dtype):
        return Store(value, name, reduction)
    return as_array(value, name, reduction)


def in_memory(arrays: list[Any]) -> list[Array]:
    return [array for array in arrays if type(array) is ndarray]


def _chunk_sizes(array: Any) -> Sequence[Any]:
    """For each axis, the size of all chunks or a sequence of their sizes."""
    if isinstance(array, Store):
        array = array.source
    sizes = None
    if any(is_instance(array, *kind) for kind in XARRAYS):
        named = array.chunksizes or array.encoding.get("preferred_chunks", {})
        sizes = [named.get(dimension, 1) for dimension in array.dims]
    elif is_instance(array, "netCDF4", "Variable"):
        sizes = array.chunking()
    elif is_instance(array, "zarr", "Array") or is_instance(array, "h5py", "Dataset"):
        try:
            sizes = array.chunks
        except NotImplementedError:  # zarr's rectilinear chunks
            sizes = array.read_chunk_sizes
    return sizes if isinstance(sizes, list | tuple) else [1] * array.ndim


def chunk_starts(array: Any, layout: Layout) -> list[tuple[Sequence[int], int]]:
    """For N, C and each spatial axis: where its chunks start, and the size of the largest."""
    axes: list[tuple[Sequence[int], int]] = []
    for length, sizes in zip(array.shape, _chunk_sizes(array), strict=True):
        if np.ndim(sizes) == 0:
            axes.append((range(0, length, sizes), min(sizes, length)))
        else:  # a slice of an xarray array keeps the sizes of the whole
            starts = [start for start in itertools.accumulate(sizes, initial=0) if start < length]
            axes.append((starts, max(sizes, default=0)))
    return [axes[axis] if axis >= 0 else ([0], 1) for axis in layout.axes]


def _cut_into_pieces(array: Any, layout: Layout) -> list[list[slice]]:
    """Slices for N, C and each spatial axis. They hold whole chunks, so none is unpacked twice."""
    shape, stored = layout.shape_of(array.shape), chunk_starts(array, layout)
    piece, slices = list(shape), {}
    # Samples first, as they need no merging. Then the other axes, slowest first.
    for axis in [0, *sorted(range(1, len(shape)), key=layout.axes.__getitem__)]:
        starts, largest = stored[axis]
        others = math.prod(piece[:axis] + piece[axis + 1 :]) * array.dtype.itemsize
        count = max(PIECE_BYTES // max(others * largest, 1), 1)
        piece[axis] = min(count * largest, shape[axis])
        cuts = itertools.pairwise([*starts[::count], shape[axis]])
        slices[axis] = list(itertools.starmap(slice, cuts))
    return [slices[axis] for axis in range(len(shape))]


@contextlib.contextmanager
def filling(result: Array, arrays: list[Any], *, is_users: bool) -> Iterator[Array]:
    """Yield the array to fill. A user's stays untouched while a masked cell may yet be refused."""
    masked = [array for array in arrays if isinstance(array, Store) and array.may_be_masked]
    if is_users and any(store.reduction and not store.reduction.skips_nan for store in masked):
        filled = np.empty_like(result)
        yield filled
        result[...] = filled
    else:
        yield result


def pool(call: Call, arrays: list[Any], result: Array, threads: int | None) -> None:
    from sppool._large.stored_tiles import pool_tiles  # which would slow `import sppool`

    if not result.size:
        return
    table, first = np.asarray(result).reshape(-1, result.shape[-1]), 0
    for array in arrays:
        layout = call.pyramid.layout.of_item(array.ndim)
        shape, (by_sample, *slices) = layout.shape_of(array.shape), _cut_into_pieces(array, layout)
        for samples in by_sample:
            own = slice(first + samples.start, first + samples.stop)
            crops = None if call.crops is None else call.crops[own]
            read = functools.partial(_read, array, layout, samples)
            if max(map(len, slices)) == 1:
                part = Call(call.pyramid, call.axes, crops, table[own].shape, call.dtype)
                part.pool([read([each[0] for each in slices])], table[own], threads)
            else:
                crops = whole_crops(shape) if crops is None else crops
                pool_tiles(call.pyramid, layout, read, slices, crops, table[own], threads)
        first += shape[0]


def _read(array: Any, layout: Layout, samples: slice, cells: list[slice]) -> Any:
    return array[layout.arrange([samples, *cells])]
