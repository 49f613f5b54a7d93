"""Eager calls on the CPU. They skip the operators, whose dispatch costs more than a small map."""

from typing import Any

import torch
from torch import Tensor

from sppool._native import Call
from sppool.torch import _kernel
from sppool.torch._operators import gradient_in_graph, has_values, is_transformed, scheme_named


def can_pool_eagerly(tensors: list[Tensor]) -> bool:
    if torch.compiler.is_compiling():
        return False
    return all(x.is_cpu and has_values(x) and not is_transformed(x) for x in tensors)


def pool_eagerly(
    tensors: list[Tensor], is_list: bool, sizes: Any, mask: Any, layout: str, *options: Any
) -> Tensor:
    """`options` are the levels, reduce, the scheme's name and order."""
    levels, reduce, scheme, order = options
    options = levels, reduce, scheme_named(scheme), layout, order
    call, arrays = _kernel.prepare_tensors(tensors, is_list, options, sizes, mask)
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        y: Tensor = _Pool.apply((call, arrays, scheme), *tensors)
        return y
    return _kernel.forward(call, arrays)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, prepared: tuple[Call, list[Any], str], *tensors: Tensor) -> Tensor:
        # Only saved tensors may keep the input alive, or checkpointing could not free it.
        ctx.call, arrays, ctx.scheme = prepared
        ctx.save_for_backward(*tensors)
        return _kernel.forward(ctx.call, arrays)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if torch.is_grad_enabled() or not can_pool_eagerly([grad]):
            return None, *_gradients_in_graph(tensors, grad, ctx.call, ctx.scheme)
        return None, *_kernel.backward(ctx.call, _kernel.view(tensors), grad)


def _gradients_in_graph(
    tensors: list[Tensor], grad: Tensor, call: Call, scheme: str
) -> list[Tensor]:
    pyramid = call.pyramid
    counts = [bins for grid in pyramid.grids for bins in grid]
    options = counts, pyramid.options.reduce, scheme, pyramid.options.order
    rows, first, gradients = torch.atleast_2d(grad), 0, []
    for x in tensors:
        layout = pyramid.layout.of_item(x.dim())
        maps = x[layout.new_axes].permute(layout.order)
        own, mask = slice(first, first + len(maps)), None
        if call.crops is not None:
            mask = torch.zeros_like(maps[:, 0], dtype=torch.bool)
            for sample, crop in zip(mask, call.crops[own].tolist(), strict=True):
                sample[tuple(slice(*extent) for extent in crop)] = True
        gradient = gradient_in_graph(maps, rows[own], options, None, mask)
        gradients.append(
            gradient.permute([*map(layout.order.index, range(maps.dim()))]).reshape(x.shape)
        )
        first = own.stop
    return gradients
