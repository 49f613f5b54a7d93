"""The gradient of spatial pyramid pooling."""

import functools
import math
from typing import Any

import numpy as np

from sppool import _native
from sppool._arguments.checks import Array, Levels, thread_bound
from sppool._arguments.inputs import as_list, as_numbers, check_out, check_separate
from sppool._arguments.layout import SPATIAL_AXES, Layout
from sppool._calls import prepared
from sppool._calls.prepared import Batch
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
from sppool._pyramid import Order, Pyramid, get_pyramid, pyramid_for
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
    pyramid = get_pyramid(levels, layout, reduce, scheme, order)
    threads = thread_bound(threads)
    batch = prepared.collect(x, pyramid, sizes, mask, layout_named=layout is not None)
    if batch.arrays and not is_float(batch.arrays[0].dtype):
        raise TypeError(
            f"x has dtype {batch.arrays[0].dtype}, which has no gradient; convert it to float"
        )
    grad = as_numbers(grad, "grad")
    if grad.shape != batch.shape:
        raise ValueError(
            f"grad has shape {grad.shape}; it needs {batch.shape}, that of spp's result"
        )
    if out is None:
        gradients = backward(batch, grad, pyramid, threads)
        return gradients if batch.is_list else gradients[0]

    outs = as_list(out) if batch.is_list else [out]
    if outs is None or len(outs) != len(batch.arrays):
        raise ValueError(f"out must be a list of {len(batch.arrays)} arrays, one for each of x")
    for item, target in zip(batch.arrays, outs, strict=True):
        check_out(target, item.shape, batch.dtype)
    check_separate(outs, [*batch.arrays, grad])
    for target, gradient in zip(outs, backward(batch, grad, pyramid, threads, outs), strict=True):
        if gradient is not target:
            target[...] = gradient
    return out


def backward(
    batch: Batch, grad: Array, pyramid: Pyramid, threads: int | None, outs: Any = None
) -> list[Array]:
    """Return a gradient for each array. It is that of `outs` where the layouts allow."""
    summed = at_least_float32(batch.dtype)
    many_bins = summed == FLOAT32 and pyramid.bins > MOST_FLOAT32_TERMS and grad.size
    if many_bins and pyramid.most_bins_per_cell(batch.axes) > MOST_FLOAT32_TERMS:
        return _backward_in_float64(batch, grad, pyramid, threads)
    grad = np.ascontiguousarray(grad, summed)
    gradients = [
        _zeros_like(x, pyramid.layout.of_item(x.ndim), summed, outs[index] if outs else None)
        for index, x in enumerate(batch.arrays)
    ]
    if not pyramid.reduction.averages:
        arrays = [_laid_like(*pair) for pair in zip(batch.arrays, gradients, strict=True)]
        _native.route(pyramid.pooling, arrays, batch.axes, batch.crops, grad, gradients, threads)
    elif pyramid.reduction.skips_nan:
        _spread_over_numbers(batch, grad, pyramid, gradients, threads)
    else:
        _native.spread(pyramid.pooling, gradients, batch.axes, batch.crops, grad, threads)
    return gradients if summed == batch.dtype else [_rounded(g, batch.dtype) for g in gradients]


def _backward_in_float64(
    batch: Batch, grad: Array, pyramid: Pyramid, threads: int | None
) -> list[Array]:
    wide = batch._replace(arrays=[widened(x).astype(FLOAT64) for x in batch.arrays], dtype=FLOAT64)
    gradients = [each.astype(FLOAT32) for each in backward(wide, grad, pyramid, threads)]
    return gradients if batch.dtype == FLOAT32 else [_rounded(g, batch.dtype) for g in gradients]


def _spread_over_numbers(
    batch: Batch, grad: Array, pyramid: Pyramid, gradients: list[Array], threads: int | None
) -> None:
    """Give every cell of a bin what each of its numbers is due, and then clear the NaN cells."""
    missing, means = list(map(is_nan, batch.arrays)), pyramid.options._replace(reduce="mean")

    def mean_of(flags: list[Array]) -> Array:
        counted = batch._replace(arrays=[cells.astype(np.int32) for cells in flags])
        return prepared.pool(counted, pyramid_for(means), np.empty(batch.shape), threads)

    counted = mean_of([~cells for cells in missing])  # the part of each bin that its mean counts
    if counts_padding(pyramid.scheme):
        counted += 1 - mean_of([np.ones_like(cells) for cells in missing])
    counted[counted == 0] = 1
    # Scaling by a power of two is exact, and keeps a gradient from overflowing on the way.
    scale = 2.0 ** math.floor(math.log2(counted.min(initial=1)))
    due = (grad * (scale / counted)).astype(grad.dtype)
    _native.spread(pyramid.pooling, gradients, batch.axes, batch.crops, due, threads)
    for gradient, cells in zip(gradients, missing, strict=True):
        np.copyto(gradient, 0, where=cells)
        gradient /= scale


def _zeros_like(x: Array, layout: Layout, dtype: Dtype, out: Array | None) -> Array:
    """Cells are row-major, so that the first lies lowest in memory."""
    channel = layout.axes[1]
    last = channel >= 0 and keeps_channels_last(x.shape[channel], x.strides[channel] // x.itemsize)
    stored, restored = _memory_order(layout.name, last)
    if out is not None and out.dtype == dtype and stored == sorted(stored) and out.flags.aligned:
        out.fill(0)
        return out
    return np.zeros([x.shape[axis] for axis in stored], dtype).transpose(restored)


@functools.cache
def _memory_order(layout: str, channels_last: bool) -> tuple[list[int], list[int]]:
    """The axes of a gradient, slowest first, and the permutation that undoes that order."""
    names = f"N{SPATIAL_AXES}C" if channels_last else f"NC{SPATIAL_AXES}"
    stored = [layout.index(axis) for axis in names if axis in layout]
    return stored, list(map(stored.index, range(len(layout))))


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
