"""The layer as a call of its operator, which compilers, exporters and transforms can follow."""

from typing import Any

import torch
from torch import Tensor

from sppool._arguments.crops import check_sizes_shape
from sppool._arguments.layout import Layout
from sppool.torch._arguments import level_counts
from sppool.torch._operators import SPP, choose_form
from sppool.torch._tensor_form import is_exporting, is_jit_tracing


def pool_traced(
    tensors: list[Tensor], is_list: bool, sizes: Any, mask: Any, layout: str, *options: Any
) -> Tensor:
    """`options` are the levels, reduce, the scheme's name and order."""
    if is_jit_tracing() and torch.onnx.is_in_onnx_export():
        raise RuntimeError("the TorchScript exporter cannot export this layer; pass dynamo=True")
    sizes, mask = _as_tensor(sizes), _as_tensor(mask)
    axes = Layout(layout.upper())
    if not is_list:
        return _call_operator(tensors[0], sizes, mask, axes, *options)
    if mask is not None:
        raise TypeError("mask describes one padded array; crop the items of a list, or stack them")
    bare = Layout(axes.name.replace("N", ""))
    batched = axes if axes.batched else Layout("N" + axes.name)
    layouts = [bare if x.dim() == bare.rank else batched for x in tensors]
    parts: Any = [None] * len(tensors)
    if sizes is not None:
        samples = [own.shape_of(tuple(x.shape))[0] for x, own in zip(tensors, layouts, strict=True)]
        check_sizes_shape(tuple(sizes.shape), sizes.dtype == torch.bool, sum(samples), axes)
        parts = sizes.reshape(-1, axes.ndim).split(samples)
    items = zip(tensors, parts, layouts, strict=True)
    return torch.vstack([_call_operator(x, part, None, own, *options) for x, part, own in items])


def _as_tensor(value: Any) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
        return torch.stack(list(value))
    return torch.as_tensor(value)


def _call_operator(
    x: Tensor, sizes: Tensor | None, mask: Tensor | None, axes: Layout, levels: Any, *options: str
) -> Tensor:
    """The operator takes (N, C, *spatial), and the grids of all levels end to end."""
    axes.shape_of(tuple(x.shape))
    counts = level_counts(levels, axes.ndim)
    if not axes.standard:
        x = x[axes.new_axes].permute(axes.order)
    if mask is not None:
        mask = mask[None] if not axes.batched and mask.dim() == axes.ndim else mask
        if mask.dim() == axes.ndim + 1:  # if not, the operator says what it needs
            mask = mask.permute(0, *[1 + axes.stored.index(axis) for axis in range(axes.ndim)])
    # A runtime needs the tensor form, and a custom scheme's constants only survive from here.
    pool: Any = choose_form if is_exporting() else SPP
    y: Tensor = pool(x, counts, *options, sizes, mask)
    return y if axes.batched else y[0]
