"""Eager calls on the CPU. They skip the operators, whose dispatch costs more than a small map."""

import functools
from typing import Any

import torch
from torch import Tensor

from sppool._calls.prepared import Batch
from sppool._pyramid import Pyramid, get_pyramid
from sppool.torch import _kernel
from sppool.torch._operators import gradient_in_graph, has_values, is_transformed, scheme_named


def can_pool_eagerly(tensors: list[Tensor]) -> bool:
    if torch.compiler.is_compiling():
        return False
    return all(x.is_cpu and has_values(x) and not is_transformed(x) for x in tensors)


@functools.lru_cache(64)
def _named_pyramid(*options: Any) -> Pyramid:
    return get_pyramid(*options)


def pool_eagerly(
    tensors: list[Tensor], is_list: bool, sizes: Any, mask: Any, layout: str, *options: Any
) -> Tensor:
    """`options` are the levels, reduce, the scheme's name and order."""
    levels, reduce, scheme, order = options
    laid = scheme_named(scheme)
    # The layer has checked its levels, so that equal ones are the same.
    find = _named_pyramid if laid is scheme else get_pyramid
    pyramid = find(levels, layout, reduce, laid, order)
    batch = _kernel.collect(tensors, is_list, pyramid, sizes, mask)
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        y: Tensor = _Pool.apply((batch, pyramid, scheme), *tensors)  # type: ignore[no-untyped-call]
        return y
    return _kernel.forward(batch, pyramid)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Batch, Pyramid, str], *tensors: Tensor) -> Tensor:
        batch, ctx.pyramid, ctx.scheme = call
        # Only saved tensors may keep the input alive, or checkpointing could not free it.
        ctx.batch = batch._replace(arrays=[])
        ctx.save_for_backward(*tensors)
        return _kernel.forward(batch, ctx.pyramid)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if torch.is_grad_enabled() or not can_pool_eagerly([grad]):
            return None, *_gradients_in_graph(tensors, grad, ctx.batch, ctx.pyramid, ctx.scheme)
        batch = ctx.batch._replace(arrays=_kernel.view(tensors))
        return None, *_kernel.backward(batch, grad, ctx.pyramid)


def _gradients_in_graph(
    tensors: list[Tensor], grad: Tensor, batch: Batch, pyramid: Pyramid, scheme: str
) -> list[Tensor]:
    counts = [bins for grid in pyramid.grids for bins in grid]
    options = counts, pyramid.options.reduce, scheme, pyramid.options.order
    rows, first, gradients = grad.reshape(-1, batch.shape[-1]), 0, []
    for x in tensors:
        layout = pyramid.layout.of_item(x.dim())
        maps = x[layout.new_axes].permute(layout.order)
        own, mask = slice(first, first + len(maps)), None
        if batch.crops is not None:
            mask = torch.zeros_like(maps[:, 0], dtype=torch.bool)
            for sample, crop in zip(mask, batch.crops[own].tolist(), strict=True):
                sample[tuple(slice(*extent) for extent in crop)] = True
        gradient = gradient_in_graph(maps, rows[own], options, None, mask)
        gradients.append(
            gradient.permute([*map(layout.order.index, range(maps.dim()))]).reshape(x.shape)
        )
        first = own.stop
    return gradients
