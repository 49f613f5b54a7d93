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
    maps it is a list, and so is `out`. A maximum's gradient goes to the first maximal cell of
    its bin, in row-major order.

    >>> spp_backward(np.array([1.0, 3.0, 3.0, 2.0]), [10, 1, 2], (1, 2), layout="L")
    array([ 0., 11.,  2.,  0.])
    """
    threads = thread_bound(threads)
    call, arrays = prepare(x, levels, reduce, scheme, layout, order, sizes, mask)
    if arrays and not is_float(arrays[0].dtype):
        raise TypeError(
            f"x has dtype {arrays[0].dtype}, which has no gradient; convert it to float"
        )
    grad = as_numbers(grad, "grad")
    if grad.shape != call.shape:
        raise ValueError(
            f"grad has shape {grad.shape}; it needs {call.shape}, that of spp's result"
        )
    if out is None:
        gradients = backward(call, arrays, grad, threads)
        return gradients if call.is_list else gradients[0]

    outs = as_list(out) if call.is_list else [out]
    if outs is None or len(outs) != len(arrays):
        raise ValueError(f"out must be a list of {len(arrays)} arrays, one for each of x")
    for item, target in zip(arrays, outs, strict=True):
        check_out(target, item.shape, call.dtype)
    check_separate(outs, [*arrays, grad])
    for target, gradient in zip(outs, backward(call, arrays, grad, threads, outs), strict=True):
        if gradient is not target:
            target[...] = gradient
    return out


def backward(
    call: Call, arrays: list[Array], grad: Array, threads: int | None, outs: Any = None
) -> list[Array]:
    """Return a gradient for each array. It is that of `outs` where the layouts allow."""
    pyramid, summed = call.pyramid, at_least_float32(call.dtype)
    many_bins = summed == FLOAT32 and pyramid.bins > MOST_FLOAT32_TERMS and grad.size
    if many_bins and pyramid.most_bins_per_cell(call.axes) > MOST_FLOAT32_TERMS:
        return _backward_in_float64(call, arrays, grad, threads)
    grad = np.ascontiguousarray(grad, summed)
    gradients = [
        _zeros_like(x, pyramid.layout.of_item(x.ndim), summed, outs[index] if outs else None)
        for index, x in enumerate(arrays)
    ]
    if not pyramid.reduction.averages:
        arrays = [_laid_like(*pair) for pair in zip(arrays, gradients, strict=True)]
        call.route(arrays, grad, gradients, threads)
    elif pyramid.reduction.skips_nan:
        _spread_over_numbers(call, arrays, grad, gradients, threads)
    else:
        call.spread(grad, gradients, threads)
    return gradients if summed == call.dtype else [_rounded(g, call.dtype) for g in gradients]


def _backward_in_float64(
    call: Call, arrays: list[Array], grad: Array, threads: int | None
) -> list[Array]:
    wide = Call(call.pyramid, call.axes, call.crops, call.shape, FLOAT64)
    arrays = [widened(x).astype(FLOAT64) for x in arrays]
    gradients = [each.astype(FLOAT32) for each in backward(wide, arrays, grad, threads)]
    return gradients if call.dtype == FLOAT32 else [_rounded(g, call.dtype) for g in gradients]


def _spread_over_numbers(
    call: Call, arrays: list[Array], grad: Array, gradients: list[Array], threads: int | None
) -> None:
    """Give every cell of a bin what each of its numbers is due, and then clear the NaN cells."""
    pyramid, missing = call.pyramid, list(map(is_nan, arrays))
    means = pyramid_for(pyramid.options._replace(reduce="mean"))

    def mean_of(flags: list[Array]) -> Array:
        counting = Call(means, call.axes, call.crops, call.shape, FLOAT64)
        return counting.pool([cells.astype(np.int32) for cells in flags], None, threads)

    counted = mean_of([~cells for cells in missing])  # the part of each bin that its mean counts
    if counts_padding(pyramid.scheme):
        counted += 1 - mean_of([np.ones_like(cells) for cells in missing])
    counted[counted == 0] = 1
    # Scaling by a power of two is exact, and keeps a gradient from overflowing on the way.
    scale = 2.0 ** math.floor(math.log2(counted.min(initial=1)))
    due = (grad * (scale / counted)).astype(grad.dtype)
    call.spread(due, gradients, threads)
    for gradient, cells in zip(gradients, missing, strict=True):
        np.copyto(gradient, 0, where=cells)
        gradient /= scale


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
    rounded = np.empty_like(gradient, dtype)
    _native.round_gradient(gradient, rounded)
    return rounded
