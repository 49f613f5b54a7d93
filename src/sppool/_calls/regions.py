"""Spatial pyramid pooling of boxes."""

from typing import Any

import numpy as np

from sppool import _native
from sppool._arguments.boxes import PROJECTIONS, Boxes, Projection, check_scale
from sppool._arguments.checks import Array, Levels, choice, thread_bound
from sppool._arguments.inputs import result_for
from sppool._arguments.layout import get_layout
from sppool._calls.prepared import check_not_pictures
from sppool._large.stores import array_or_store, filling
from sppool._pyramid import Order, Pyramid, get_pyramid
from sppool._reductions import Reduce


def spp_regions(
    x: Any,
    boxes: Any,
    levels: Levels = (6, 3, 2, 1),
    *,
    scale: float | None = None,
    projection: Projection = "roi_pool",
    reduce: Reduce = "max",
    layout: str | None = None,
    order: Order = "level",
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Pool a pyramid of adaptive bins over each box. Other options are those of `spp`.

    Parameters
    ----------
    x : array with two spatial axes
    boxes : array of shape (K, 5) or (K, 4), or list of one (Ki, 4) array for each sample
        Rows of (x1, y1, x2, y2) in image pixels. With five columns, the sample index is first.
    scale : float, optional
        Cells per pixel, such as 1 / 16. Left out it is 1, and then each box must touch the map.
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
    if get_layout(layout).ndim != 2:
        raise ValueError(f'layout={layout!r} does not have two spatial axes, as "NCHW" does')
    pyramid = get_pyramid(levels, layout, reduce, "adaptive", order)
    project = PROJECTIONS[choice("projection", projection, PROJECTIONS)]
    threads = thread_bound(threads)
    x = array_or_store(x, "x", pyramid.reduction)
    samples, channels, height, width = pyramid.layout.shape_of(x.shape, spatial=2)
    if layout is None:
        check_not_pictures(x.shape)
    if not height or not width:
        raise ValueError(f"x has no cells: its maps are {height} x {width}")
    checked = Boxes(boxes, samples)
    with np.errstate(over="ignore", invalid="ignore"):
        cells = project(checked, 1.0 if scale is None else check_scale(scale), (width, height))
    if scale is None:
        checked.require_on_map(cells, (width, height))

    shape, dtype = (len(cells), channels * pyramid.bins), pyramid.reduction.result_dtype(x.dtype)
    is_stored = not isinstance(x, np.ndarray)
    rows = result_for(out, shape, dtype, [] if is_stored else [x])
    if not rows.size:
        return rows
    if not is_stored:
        return _pool(x, cells, checked.samples, pyramid, rows, threads)
    with filling(rows, [x], is_users=out is not None) as filled:
        for sample in np.unique(checked.samples).tolist():
            own = np.flatnonzero(checked.samples == sample)
            where = pyramid.layout.arrange([slice(sample, sample + 1), *[slice(None)] * 3])
            part = np.empty((len(own), shape[1]), dtype)
            filled[own] = _pool(x[where], cells[own], 0 * own, pyramid, part, threads)
    return rows


def _pool(
    x: Array, cells: Array, samples: Array, pyramid: Pyramid, rows: Array, threads: int | None
) -> Array:
    samples = samples.astype(np.int64, copy=False)
    by_sample = samples.argsort(kind="stable").astype(np.int64, copy=False)
    _native.pool_boxes(pyramid.pooling, x, cells, samples, by_sample, rows, threads)
    return rows
