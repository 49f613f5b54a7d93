"""Spatial pyramid pooling of boxes."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from sppool import _core
from sppool._arrays import as_array, check_out
from sppool._boxes import PROJECTIONS, Boxes, check_scale
from sppool._checks import Array, Levels, choice, thread_bound
from sppool._layout import get_layout
from sppool._pyramid import Chunk, get_pyramid, result_dtype
from sppool._schemes import adaptive_bin

EXTENTS_AT_ONCE = 1 << 16  # bounds the memory for edges, however many boxes there are


def spp_regions(
    x: Any,
    boxes: Any,
    levels: Levels = (6, 3, 2, 1),
    *,
    scale: float = 1.0,
    projection: str = "roi_pool",
    reduce: str = "max",
    layout: str = "NCHW",
    order: str = "level",
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Pool a pyramid of adaptive bins over each box. Other options are those of `spp`.

    Parameters
    ----------
    x : array with two spatial axes
    boxes : array of shape (K, 5) or (K, 4), or list of one (Ki, 4) array for each sample
        Rows of (x1, y1, x2, y2) in image pixels. With five columns, the sample index is first.
    scale : float
        Cells per pixel, such as 1 / 16.
    projection : {"roi_pool", "paper"}
        How pixels become cells: as in ONNX and torchvision, or as in the SPP-net paper.

    Returns
    -------
    array of shape (K, C * bins)

    Examples
    --------
    >>> spp_regions(np.arange(1, 17).reshape(4, 4), [[0, 0, 2, 1]], (1, (1, 3)), layout="HW")
    array([[7, 5, 6, 7]])
    """
    axes = get_layout(layout)
    if axes.ndim != 2:
        raise ValueError(f'layout={layout!r} does not have two spatial axes, as "NCHW" does')
    pyramid = get_pyramid(levels, layout, reduce, "adaptive", order)
    project = PROJECTIONS[choice("projection", projection, PROJECTIONS)]
    threads = thread_bound(threads)
    maps = axes.view(as_array(x, "x"))
    batch, channels, height, width = maps.shape
    if not height or not width:
        raise ValueError(f"x has no cells: its maps are {height} x {width}")
    checked = Boxes(boxes, batch)
    with np.errstate(over="ignore", invalid="ignore"):
        first, last = project(checked, check_scale(scale), np.array([width, height]))

    shape, dtype = (len(first), channels * pyramid.bins), result_dtype(maps.dtype, pyramid.mean)
    vectors = np.empty(shape, dtype) if out is None else check_out(out, shape, dtype, [maps])
    if not vectors.size:
        return vectors
    for chunks, native in pyramid.parts:
        axis, index, bins = _list_bins(chunks)
        limit = np.array([width, height])[axis]
        for sample, rows in _group(checked.samples, batch, EXTENTS_AT_ONCE // len(axis)):
            origin = first[rows][:, axis]
            start, stop = adaptive_bin(index, last[rows][:, axis] - origin + 1, bins)
            extents = np.empty((*origin.shape, 3), np.int64)
            extents[..., 0] = start = np.minimum(np.maximum(origin + start, 0), limit)
            extents[..., 1] = stop = np.minimum(np.maximum(origin + stop, 0), limit)
            extents[..., 2] = np.maximum(stop - start, 1)
            _core.pool_boxes(native, maps[sample : sample + 1], extents, rows, vectors, threads)
    return vectors


@functools.lru_cache(16)
def _list_bins(chunks: tuple[Chunk, ...]) -> Array:
    """For the bins along H and then W: the axis in (x, y) order, the index and the level's count."""
    listed = [
        (1 - axis, index, chunk.grid[axis])
        for axis in range(2)
        for chunk in chunks
        for index in chunk.ranges[axis]
    ]
    return np.array(listed, np.int64).T.copy()


def _group(samples: Array, batch: int, most: int) -> Iterator[tuple[int, Array]]:
    """Yield a sample and up to `most` of its rows."""
    rows = samples.argsort(kind="stable").astype(np.int64, copy=False)
    start = 0
    for sample, count in enumerate(np.bincount(samples, minlength=batch).tolist()):
        for first in range(start, start + count, most):
            yield sample, rows[first : min(first + most, start + count)]
        start += count
