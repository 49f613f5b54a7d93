"""Spatial pyramid pooling of whole maps."""

from typing import Any

from sppool._arguments.checks import Array, Levels, thread_bound
from sppool._arguments.inputs import is_dask, result_for
from sppool._calls.prepared import prepare
from sppool._large import stores
from sppool._native import find_call
from sppool._pyramid import Order, get_pyramid
from sppool._reductions import Reduce
from sppool._schemes import Scheme


def spp(
    x: Any,
    levels: Levels = (4, 2, 1),
    *,
    reduce: Reduce = "max",
    scheme: Scheme = "auto",
    layout: str | None = None,
    order: Order = "level",
    sizes: Any = None,
    mask: Any = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Pool maps of any size over a pyramid of grids, into vectors of one length.

    Parameters
    ----------
    x : array, or list of arrays of different sizes
        Any real dtype and any strides. A Dask array gives a lazy Dask array, and h5py, netCDF4,
        zarr and xarray arrays are read a piece at a time.
    levels : int, or sequence of ints or of one int for each spatial axis
        Bin counts, in output order.
    reduce : {"max", "min", "mean", "sum", "nanmax", "nanmin", "nanmean", "nansum"}
        The last four leave NaN cells out.
    scheme : {"auto", "solver", "overlap", "paper", "caffe", "same", "adaptive", "partition"}
        Where the bins lie. It may also be a function from (size, bins) to (start, stop) pairs,
        which must always give the same answer.
    layout : str, optional
        The axes of `x`: optional N and C, and one to three of D, H, W and L. By default "NCHW".
    order : {"level", "channel", "bin"}
        The index that varies slowest: (level, channel, bin), (channel, level, bin) or
        (level, bin, channel).
    sizes : array of shape (N, spatial axes), optional
        Each sample's real extent in a padded batch.
    mask : array of shape (N, *spatial), optional
        In place of `sizes`: true at each sample's real cells, which form one rectangle.
    out : C-contiguous array, optional
        Filled and returned.
    threads : int, optional
        An upper bound. It never changes the result.

    Returns
    -------
    array of shape (N, C * bins), or (C * bins,) for one array without an N axis

    Examples
    --------
    >>> import numpy as np
    >>> spp(np.arange(1, 9).reshape(1, 2, 2, 2), levels=(1, 2))
    array([[4, 8, 1, 2, 3, 4, 5, 6, 7, 8]])
    >>> spp([np.ones((3, 9, 55)), np.ones((3, 13, 13))]).shape
    (2, 63)
    """
    if threads is not None:
        threads = thread_bound(threads)
    if sizes is None and (call := find_call(x, levels, reduce, scheme, layout, order, mask)):
        if out is not None:
            result_for(out, call.shape, call.dtype, [x])
        return call.pool([x], out, threads)

    x = stores.without_labels(x)
    if is_dask(x):
        from sppool._large.dask import lazy_spp

        pyramid = get_pyramid(levels, layout, reduce, scheme, order)
        lazy: Array = lazy_spp(x, pyramid, sizes, mask, layout is not None, out, threads)
        return lazy

    call, arrays = prepare(
        x, levels, reduce, scheme, layout, order, sizes, mask, stores.array_or_store
    )
    in_memory = stores.in_memory(arrays)
    result = result_for(out, call.shape, call.dtype, in_memory)
    if len(in_memory) == len(arrays):
        return call.pool(arrays, result, threads)
    with stores.filling(result, arrays, is_users=out is not None) as filled:
        stores.pool(call, arrays, filled, threads)
    return result
