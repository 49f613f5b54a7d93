"""Spatial pyramid pooling of boxes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sppool import _core
from sppool._arrays import as_array, check_out
from sppool._boxes import PROJECTIONS, Boxes, check_scale
from sppool._checks import Array, Levels, choice, thread_bound
from sppool._layout import get_layout
from sppool._pyramid import MAX_PART_AXIS_BINS, get_pyramid, result_dtype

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
        cells = project(checked, check_scale(scale), (width, height))

    shape, dtype = (len(cells), channels * pyramid.bins), result_dtype(maps.dtype, pyramid.mean)
    vectors = np.empty(shape, dtype) if out is None else check_out(out, shape, dtype, [maps])
    if not vectors.size:
        return vectors
    bins_along_axes = min(sum(map(sum, pyramid.grids)), 2 * MAX_PART_AXIS_BINS)
    for part in pyramid.parts:
        for sample, rows in _group(checked.samples, EXTENTS_AT_ONCE // bins_along_axes):
            _core.pool_boxes(part, maps[sample : sample + 1], cells, rows, vectors, threads)
    return vectors


def _group(samples: Array, most: int) -> Iterator[tuple[int, Array]]:
    """Yield a sample and up to `most` of its rows."""
    rows = samples.argsort(kind="stable").astype(np.int64, copy=False)
    start = 0
    for sample, count in enumerate(np.bincount(samples).tolist()):
        for first in range(start, start + count, most):
            yield sample, rows[first : min(first + most, start + count)]
        start += count
