"""The gradient of spatial pyramid pooling."""

from typing import Any

import numpy as np

from sppool import _core
from sppool._arrays import as_array, check_out
from sppool._batch import collect, is_list_of_arrays
from sppool._checks import Array, Levels, thread_bound
from sppool._pyramid import get_pyramid
from sppool._schemes import Scheme


def spp_backward(
    x: Any,
    grad: Any,
    levels: Levels = (4, 2, 1),
    *,
    reduce: str = "max",
    scheme: Scheme = "solver",
    layout: str = "NCHW",
    order: str = "level",
    sizes: Any = None,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Return the gradient for float `x`, given `grad`, the gradient for `spp(x, ...)`.

    The options are those of `spp`. The result has the shape and dtype of `x`; for a list of
    maps it is a list, and so is `out`. A maximum's gradient goes to the first maximal cell of
    its bin, in row-major order.

    >>> spp_backward(np.array([1.0, 3.0, 3.0, 2.0]), [10, 1, 2], (1, 2), layout="L")
    array([ 0., 11.,  2.,  0.])
    """
    pyramid = get_pyramid(levels, layout, reduce, scheme, order)
    threads = thread_bound(threads)
    many = is_list_of_arrays(x)
    items = [as_array(item, f"x[{i}]") for i, item in enumerate(x)] if many else [as_array(x, "x")]
    maps, sizes, shape, dtype = collect(items if many else items[0], sizes, pyramid)
    if maps and maps[0].dtype.kind != "f":
        raise TypeError(f"x has dtype {maps[0].dtype}, which has no gradient; convert it to float")
    grad = as_array(grad, "grad")
    if grad.shape != shape:
        raise ValueError(f"grad has shape {grad.shape}; it needs {shape}, that of spp's result")
    if out is not None:
        outs = list(out) if many and isinstance(out, list | tuple) else [out]
        if len(outs) != len(items):
            raise ValueError(f"out must be a list of {len(items)} arrays, one for each item of x")
        for item, target in zip(items, outs, strict=True):
            check_out(target, item.shape, dtype, [*items, grad])

    # float16 adds up a cell's gradients well enough only if they are few, and float16 already.
    short_sums = pyramid.bins <= 64 and grad.dtype == dtype
    summed = dtype if short_sums else np.promote_types(dtype, np.float32)
    gradients = [_zeros_like(view, summed) for view in maps]
    if not pyramid.mean:
        maps = [_laid_like(*pair) for pair in zip(maps, gradients, strict=True)]
    grad = np.ascontiguousarray(grad, summed)
    for part in pyramid.parts:
        _core.pool(part, maps, sizes, grad, threads, gradients)

    results = [
        pyramid.layout.of_item(item).restore(gradient).astype(dtype, copy=False)
        for item, gradient in zip(items, gradients, strict=True)
    ]
    if out is None:
        return results if many else results[0]
    for target, result in zip(outs, results, strict=True):
        target[...] = result
    return out


def _zeros_like(view: Array, dtype: np.dtype[Any]) -> Array:
    """Channels stay last if they are. Cells are row-major, so the first lies lowest in memory."""
    samples, channels, *spatial = view.shape
    if channels > 1 and abs(view.strides[1]) == view.itemsize:
        last = view.ndim - 1
        return np.zeros((samples, *spatial, channels), dtype).transpose(0, last, *range(1, last))
    return np.zeros(view.shape, dtype)


def _laid_like(view: Array, gradient: Array) -> Array:
    """A cell then has the same offset in both arrays."""
    strides = zip(view.shape, view.strides, gradient.strides, strict=True)
    if view.dtype == gradient.dtype and all(size < 2 or a == b for size, a, b in strides):
        return view
    copy = np.empty_like(gradient)
    copy[...] = view
    return copy
