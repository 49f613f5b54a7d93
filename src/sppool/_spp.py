"""Spatial pyramid pooling of whole maps."""

from typing import Any

from numpy import empty, ndarray  # faster to look up than np.empty, which tiny calls notice

from sppool import _core
from sppool._arrays import check_out, is_instance
from sppool._batch import collect
from sppool._checks import Array, Levels, thread_bound
from sppool._pyramid import get_pyramid
from sppool._schemes import Scheme


def spp(
    x: Any,
    levels: Levels = (4, 2, 1),
    *,
    reduce: str = "max",
    scheme: Scheme = "solver",
    layout: str = "NCHW",
    order: str = "level",
    sizes: Any = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Pool maps of any size over a pyramid of grids, into vectors of one length.

    Parameters
    ----------
    x : array, or list of arrays of different sizes
        Any real dtype and any strides. A Dask array gives a lazy Dask array.
    levels : int, or sequence of ints or of one int for each spatial axis
        Bin counts, in output order.
    reduce : {"max", "mean"}
    scheme : {"solver", "overlap", "paper", "caffe", "same", "adaptive"} or function
        Where the bins lie. A function maps (size, bins) to (start, stop) pairs, and must
        always give the same answer.
    layout : str
        The axes of `x`: optional N and C, and one to three of D, H, W and L.
    order : {"level", "channel", "bin"}
        The index that varies slowest: (level, channel, bin), (channel, level, bin) or
        (level, bin, channel).
    sizes : array of shape (N, spatial axes), optional
        Each sample's real extent in a padded batch.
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
    pyramid = get_pyramid(levels, layout, reduce, scheme, order)
    if threads is not None:
        threads = thread_bound(threads)
    if type(x) is not ndarray and is_instance(x, "dask.array", "Array"):
        from sppool._dask import lazy_spp

        return lazy_spp(x, pyramid, sizes, out, threads)  # type: ignore[no-any-return]

    maps, sizes, shape, dtype = collect(x, sizes, pyramid)
    vectors = empty(shape, dtype) if out is None else check_out(out, shape, dtype, maps)
    for part in pyramid.parts:
        _core.pool(part, maps, sizes, vectors, threads)
    return vectors
