"""Spatial pyramid pooling of boxes, and its gradient."""

from typing import Any

from sppool._arguments.boxes import (
    MAX_BOX_BINS,
    PROJECTIONS,
    Projection,
    as_table,
    check_projection,
    check_scales,
)
from sppool._arguments.checks import Array, Levels, thread_bound
from sppool._arguments.inputs import as_array, result_for
from sppool._arguments.layout import get_layout
from sppool._calls.backward import differentiate
from sppool._calls.prepared import View, check_maps
from sppool._large import stores
from sppool._large.stored_boxes import pool_stored_boxes
from sppool._native import BoxCall, Boxes
from sppool._pyramid import Order, get_pyramid
from sppool._reductions import Reduce


def spp_regions(
    x: Any,
    boxes: Any,
    levels: Levels = (6, 3, 2, 1),
    *,
    scale: Any = None,
    projection: Projection = "roi_pool",
    sampling_ratio: int = 0,
    reduce: Reduce | None = None,
    layout: str | None = None,
    order: Order = "level",
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Pool a pyramid of bins over each box. Other options are those of `spp`.

    Parameters
    ----------
    x : array with two spatial axes, or list of such arrays of different sizes
        With `projection="slice"` there may be just one, and a box is then (start, stop).
    boxes : array of shape (K, 5) or (K, 4), or list of one (Ki, 4) array for each sample
        Rows of (x1, y1, x2, y2) in image pixels. With five columns, the sample index is first.
    scale : float, or one for each array of a list, optional
        Cells per pixel, such as 1 / 16. Left out it is 1, and then each box must touch the map.
    projection : {"roi_pool", "paper", "slice", "roi_align", "roi_align_legacy"}
        How pixels become bins. The last two are torchvision's `roi_align`, with `aligned` true
        and false.
    sampling_ratio : int
        For those two, the samples along each axis of a bin. 0 follows the bin's size.
    reduce : str, optional
        By default "mean" for those two, which take no other, and otherwise "max".

    Returns
    -------
    array of shape (K, C * bins)

    Examples
    --------
    >>> import numpy as np
    >>> spp_regions(np.arange(1, 17).reshape(4, 4), [[0, 0, 2, 1]], (1, (1, 3)), layout="HW")
    array([[7, 5, 6, 7]])
    """
    threads = thread_bound(threads)
    options = levels, scale, projection, sampling_ratio, reduce, layout, order
    call, arrays = prepare_boxes(x, boxes, *options, view=stores.array_or_store)
    in_memory = stores.in_memory(arrays)
    if len(in_memory) == len(arrays):
        if out is not None:
            result_for(out, call.shape, call.dtype, arrays)
        return call.pool(arrays, out, threads)
    result = result_for(out, call.shape, call.dtype, in_memory)
    with stores.filling(result, arrays, is_users=out is not None) as filled:
        pool_stored_boxes(call, arrays, filled, threads)
    return result


def spp_regions_backward(
    x: Any,
    boxes: Any,
    grad: Any,
    levels: Levels = (6, 3, 2, 1),
    *,
    scale: Any = None,
    projection: Projection = "roi_pool",
    sampling_ratio: int = 0,
    reduce: Reduce | None = None,
    layout: str | None = None,
    order: Order = "level",
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Return the gradient for float `x`, given `grad`, the gradient for `spp_regions(x, ...)`.

    The options are those of `spp_regions`, and the result is as that of `spp_backward`.

    >>> import numpy as np
    >>> spans, options = [(0, 2), (1, 3)], {"projection": "slice", "layout": "L"}
    >>> spp_regions_backward(np.array([1.0, 3.0, 2.0]), spans, [[10], [1]], 1, **options)
    array([ 0., 11.,  0.])
    """
    threads = thread_bound(threads)
    call, arrays = prepare_boxes(
        x, boxes, levels, scale, projection, sampling_ratio, reduce, layout, order
    )
    return differentiate(call, arrays, grad, out, threads)


def prepare_boxes(
    x: Any,
    boxes: Any,
    levels: Any,
    scale: Any,
    projection: Any,
    sampling_ratio: Any,
    reduce: Any,
    layout: Any,
    order: Any,
    view: View = as_array,
) -> tuple[BoxCall, list[Any]]:
    projection, sampling_ratio, reduce = check_projection(projection, sampling_ratio, reduce)
    ndim = 2 if layout is None else get_layout(layout).ndim
    if ndim != 2 and (ndim, projection) != (1, "slice"):
        advice = '; for spans, pass projection="slice"' if ndim == 1 else ""
        raise ValueError(
            f'layout={layout!r} does not have two spatial axes, as "NCHW" does{advice}'
        )
    pyramid = get_pyramid(levels, layout, reduce, "adaptive", order)
    if pyramid.bins * (sampling_ratio or 1) > MAX_BOX_BINS:
        raise ValueError(
            f"levels make {pyramid.bins} bins; the limit for a box is {MAX_BOX_BINS}, "
            "divided by any sampling_ratio"
        )
    arrays, shapes, dtype, is_list = check_maps(pyramid, x, layout is not None, view, spatial=ndim)
    maps, samples = [], 0
    for shape, own_scale in zip(shapes, check_scales(scale, len(arrays)), strict=True):
        if 0 in shape[2:]:
            raise ValueError(f"x has no cells: its maps have shape {shape[2:]}")
        maps.append((shape[0], own_scale, shape[2:]))
        samples += shape[0]
    table = as_table(boxes, samples, ndim)
    dtype = pyramid.reduction.result_dtype(dtype)
    projected = Boxes(table.rows, maps, PROJECTIONS[projection], sampling_ratio, dtype.itemsize > 4)
    if projected.fault:
        raise table.refuse(projected.fault, projected.faulty, samples)
    width = shapes[0][1] * pyramid.bins if shapes else 0
    call = BoxCall(pyramid, [], None, (len(table.rows), width), dtype, is_list)
    call.boxes = projected
    return call, arrays
