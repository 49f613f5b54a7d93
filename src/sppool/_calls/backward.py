"""The gradient of spatial pyramid pooling."""

import math
from typing import Any

import numpy as np

from sppool import _native
from sppool._arguments.checks import Array, Levels, thread_bound
from sppool._arguments.inputs import as_list, as_numbers, check_out, check_separate
from sppool._arguments.layout import Layout
from sppool._calls.prepared import prepare
from sppool._dtypes import (
    FLOAT32,
    FLOAT64,
    Dtype,
    at_least_float32,
    bits_of,
    is_float,
    is_nan,
    kept_dtype,
    native,
    widened,
)
from sppool._native import Call
from sppool._pyramid import Order, pyramid_for
from sppool._reductions import Reduce
from sppool._schemes import Scheme, counts_padding

MOST_FLOAT32_TERMS = 160  # in the gradient of one cell, which then rounds by less than 1e-5


def spp_backward(
    x: Any,
    grad: Any,
    levels: Levels = (4, 2, 1),
    *,
    reduce: Reduce = "max",
    scheme: Scheme = "auto",
    layout: str | None = None,
    order: Order = "level",
    sizes: Any = None,
    mask: Any = None,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Return the gradient for float `x`, given `grad`, the gradient for `spp(x, ...)`.

    The options are those of `spp`. The result has the shape and dtype of `x`; for a list of
    maps it is a list, and so is `out`. The gradient of a maximum or a minimum goes to the
    first such cell of its bin, in row-major order.

    >>> spp_backward(np.array([1.0, 3.0, 3.0, 2.0]), [10, 1, 2], (1, 2), layout="L")
    array([ 0., 11.,  2.,  0.])
    """
    threads = thread_bound(threads)
    call, arrays = prepare(x, levels, reduce, scheme, layout, order, sizes, mask)
    return differentiate(call, arrays, grad, out, threads)


def differentiate(call: Call, arrays: list[Array], grad: Any, out: Any, threads: int | None) -> Any:
    """Check the rest of a user's arguments, and return the gradient in the form of `x`."""
    if arrays and not is_float(arrays[0].dtype):
        raise TypeError(
            f"x has dtype {arrays[0].dtype}, which has no gradient; convert it to float"
        )
    grad = as_numbers(grad, "grad")
    if grad.shape != call.shape:
        raise ValueError(f"grad has shape {grad.shape}; it needs {call.shape}, that of the result")
    if out is None:
        gradients = backward(call, arrays, grad, threads)
        return gradients if call.is_list else gradients[0]

    outs = as_list(out) if call.is_list else [out]
    if outs is None or len(outs) != len(arrays):
        raise ValueError(f"out must be a list of {len(arrays)} arrays, one for each of x")
    for item, target in zip(arrays, outs, strict=True):
        check_out(target, item.shape, kept_dtype(item.dtype))
    check_separate(outs, [*arrays, grad])
    for target, gradient in zip(outs, backward(call, arrays, grad, threads, outs), strict=True):
        if gradient is not target:
            target[...] = gradient
    return out


def backward(
    call: Call, arrays: list[Array], grad: Array, threads: int | None, outs: Any = None
) -> list[Array]:
    """Return a gradient for each array. It is that of `outs` where the layouts allow."""
    if not arrays:
        return []
    pyramid, dtype = call.pyramid, kept_dtype(arrays[0].dtype)
    reduction, summed = pyramid.reduction, at_least_float32(dtype)
    many_bins = pyramid.bins > MOST_FLOAT32_TERMS and summed == FLOAT32 and grad.size and call.axes
    if many_bins and pyramid.most_bins_per_cell(call.axes) > MOST_FLOAT32_TERMS:
        wide = backward(call, [widened(x).astype(FLOAT64) for x in arrays], grad, threads)
        return [_rounded(gradient.astype(FLOAT32), dtype) for gradient in wide]
    grad = np.ascontiguousarray(grad, summed)
    gradients = [
        _zeros_like(x, pyramid.layout.of_item(x.ndim), summed, outs[index] if outs else None)
        for index, x in enumerate(arrays)
    ]
    if reduction.merge.selects:
        call.route(list(map(_laid_like, arrays, gradients, strict=True)), grad, gradients, threads)
    elif reduction.skips_nan:
        _spread_over_numbers(call, arrays, grad, gradients, threads)
    else:
        call.spread(grad, gradients, threads)
    return gradients if summed == dtype else [_rounded(each, dtype) for each in gradients]


def _spread_over_numbers(
    call: Call, arrays: list[Array], grad: Array, gradients: list[Array], threads: int | None
) -> None:
    """Give every cell of a bin what each of its numbers is due, and then clear the NaN cells."""
    scale = 1.0
    if call.pyramid.reduction.divides:
        counted = _share_counted(call, arrays, threads)
        # Scaling by a power of two is exact, and keeps a gradient from overflowing on the way.
        scale = 2.0 ** math.floor(math.log2(counted.min(initial=1)))
        grad = (grad * (scale / counted)).astype(grad.dtype)
    call.spread(grad, gradients, threads)
    for gradient, x in zip(gradients, arrays, strict=True):
        np.copyto(gradient, 0, where=is_nan(x))
        if scale != 1:
            gradient /= scale


def _share_counted(call: Call, arrays: list[Array], threads: int | None) -> Array:
    """The part of each bin's size that is left when its NaN cells are skipped, or 1 for none."""
    means = pyramid_for(call.pyramid.options._replace(reduce="mean"))
    counting = call.with_pyramid(means, FLOAT64)
    # The mean of int32 is float64, which tells one number from none in any bin.
    counted = counting.pool([(~is_nan(x)).astype(np.int32) for x in arrays], None, threads)
    if counts_padding(means.scheme):
        counted += 1 - counting.pool([np.ones_like(x, np.int32) for x in arrays], None, threads)
    counted[counted == 0] = 1
    return counted


def _zeros_like(x: Array, layout: Layout, dtype: Dtype, out: Array | None) -> Array:
    """Cells are row-major, so that the first lies lowest in memory."""
    channel = layout.axes[1]
    last = channel >= 0 and keeps_channels_last(x.shape[channel], x.strides[channel] // x.itemsize)
    stored, restored = layout.memory_orders[last]
    if out is not None and out.dtype == dtype and stored == sorted(stored) and out.flags.aligned:
        out.fill(0)
        return out
    return np.zeros([x.shape[axis] for axis in stored], dtype).transpose(restored)


def keeps_channels_last(channels: int, channel_stride: int) -> bool:
    """Whether a gradient has its channels last, given its input's stride in elements."""
    return channels > 1 and channel_stride == 1


def _laid_like(x: Array, gradient: Array) -> Array:
    """A cell then has the same index in both arrays."""
    if x.strides == gradient.strides and x.dtype == gradient.dtype:
        return x
    ratio = gradient.itemsize // x.itemsize
    strides = zip(x.shape, x.strides, gradient.strides, strict=True)
    if x.dtype.isnative and all(size < 2 or a * ratio == b for size, a, b in strides):
        return x
    copy = np.empty_like(gradient, native(x.dtype))
    if x.itemsize == 2:  # numpy is slow to copy what stands in for bfloat16
        bits_of(copy)[...] = bits_of(x)
    else:
        copy[...] = x
    return copy


def _rounded(gradient: Array, dtype: Dtype) -> Array:
    if dtype == gradient.dtype:
        return gradient
    rounded = np.empty_like(gradient, dtype)
    _native.round_gradient(gradient, rounded)
    return rounded
