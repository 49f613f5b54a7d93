"""The layer for boxes, and the operators that stand for it in compiled and exported graphs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sppool._arguments.boxes import (
    ALIGNED,
    Projection,
    check_columns,
    check_one_for_each,
    check_projection,
    check_scales,
)
from sppool._arguments.checks import Array, Levels, has_items
from sppool._arguments.layout import LAYOUTS_BY_NDIM, Layout
from sppool._calls.regions import prepare_boxes
from sppool._native import BoxCall
from sppool._pyramid import Order, Pyramid, check_options, get_pyramid
from sppool._reductions import Reduce
from sppool.torch import _kernel
from sppool.torch._arguments import check_tensors, level_counts, plain_levels
from sppool.torch._eager import can_pool_eagerly
from sppool.torch._onnx_boxes import pool_boxes_in_onnx
from sppool.torch._operators import empty_gradient, is_transformed
from sppool.torch._tensor_form import is_jit_tracing, result_dtype

_ONLY_FIRST = "RegionPooling has only first derivatives, by backward(), and only for x"


class RegionPooling(torch.nn.Module):
    """Pools boxes of CPU tensors as `sppool.spp_regions` does, with gradients. It exports to ONNX.

    >>> layer = RegionPooling(7, scale=1 / 16, projection="roi_align")
    >>> layer(torch.ones(2, 8, 38, 50), torch.tensor([[1, 16.0, 16, 320, 160]])).shape
    torch.Size([1, 392])
    """

    __module__ = "sppool.torch"  # which pickles name

    def __init__(
        self,
        levels: Levels = (6, 3, 2, 1),
        *,
        scale: float | Sequence[float] | None = None,
        projection: Projection = "roi_pool",
        sampling_ratio: int = 0,
        reduce: Reduce | None = None,
        order: Order = "level",
        layout: str | None = None,
    ) -> None:
        super().__init__()
        self.projection, self.sampling_ratio, self.reduce = check_projection(
            projection, sampling_ratio, reduce
        )
        check_options(levels, layout, self.reduce, "adaptive", order)
        self.levels, self.order, self.layout = plain_levels(levels), order, layout
        given: Any = scale
        scales = check_scales(scale, len(given) if has_items(scale) else 1)
        self.scale = tuple(scales) if has_items(scale) else scales[0] or None

    def extra_repr(self) -> str:
        names = "levels", "scale", "projection", "sampling_ratio", "reduce", "order", "layout"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def forward(self, x: Tensor | Sequence[Tensor], boxes: Any) -> Tensor:
        """`x` is a tensor or a list of them, and `boxes` are as for `spp_regions`."""
        options = self.scale, self.projection, self.sampling_ratio, self.reduce
        return _pool_boxes(x, boxes, self.levels, *options, self.layout or "NCHW", self.order)


def _pool_boxes(x: Any, boxes: Any, *options: Any) -> Tensor:
    """`options` are those of `prepare_boxes`."""
    levels, scale, projection, sampling_ratio, reduce, layout, order = options
    is_list = isinstance(x, (list, tuple))
    tensors = list(x) if is_list else [x]
    check_tensors(tensors)
    if not all(each.is_cpu for each in tensors):
        raise TypeError(f"RegionPooling is for CPU tensors; {_elsewhere(projection, reduce)}")
    tables = list(boxes) if isinstance(boxes, (list, tuple)) else [boxes]
    tracks = torch.is_grad_enabled()
    if tracks and any(isinstance(each, Tensor) and each.requires_grad for each in tables):
        raise ValueError(f"{_ONLY_FIRST}; pass boxes.detach()")
    if can_pool_eagerly(tensors):
        given = _kernel.view(tensors) if is_list else _kernel.view(tensors)[0]
        call, arrays = prepare_boxes(given, boxes, *options)
        if tracks and any(each.requires_grad for each in tensors):
            y: Tensor = _PoolBoxes.apply((call, arrays), *tensors)
            return y
        return _kernel.forward(call, arrays)
    if not torch.compiler.is_compiling() and (
        is_jit_tracing() or any(map(is_transformed, tensors))
    ):
        raise RuntimeError(
            f"{_ONLY_FIRST}, and cannot be traced by torch.jit or torch.func; use torch.export"
        )

    axes = Layout(layout.upper())
    bare, batched = Layout(axes.name.replace("N", "")), Layout("N" + axes.name.replace("N", ""))
    maps = []
    for each in tensors:
        own = bare if each.dim() == bare.rank else axes if axes.batched else batched
        own.shape_of(tuple(each.shape))
        maps.append(each if own.standard else each[own.new_axes].permute(own.order))
    table = _as_table(boxes, sum([each.shape[0] for each in maps]), axes.ndim)
    arguments = level_counts(levels, axes.ndim), check_scales(scale, len(maps))
    pool: Any = _choose_form if torch.onnx.is_in_onnx_export() else _REGIONS
    traced: Tensor = pool(maps, table, *arguments, projection, sampling_ratio, reduce, order)
    return traced


torch.fx.wrap("_pool_boxes")  # so that a symbolic trace has one node for the layer


def _elsewhere(projection: str, reduce: str) -> str:
    if projection in ALIGNED:
        return (
            f"torchvision.ops.roi_align(aligned={projection == 'roi_align'}) gives the same values"
        )
    if (projection, reduce) == ("roi_pool", "max"):
        return "torchvision.ops.roi_pool gives the same values"
    return "torchvision.ops.roi_pool and roi_align lack these options, so pass x.cpu()"


def _as_table(boxes: Any, samples: int, ndim: int) -> Tensor:
    if isinstance(boxes, (list, tuple)) and isinstance(boxes[0], Tensor) and boxes[0].dim() == 2:
        check_one_for_each(boxes, samples)
        # In float64, which holds any index and any corner.
        rows = [
            torch.nn.functional.pad(own.double(), (1, 0), value=i) for i, own in enumerate(boxes)
        ]
        return torch.cat(rows)
    table = boxes if isinstance(boxes, Tensor) else torch.as_tensor(boxes, dtype=torch.float64)
    if table.dim() != 2 or table.shape[1] not in (2 * ndim, 2 * ndim + 1):
        raise ValueError(f"boxes has shape {tuple(table.shape)}; it needs a row for each box")
    check_columns(table.shape, samples, ndim)
    return table.detach()


class _PoolBoxes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, prepared: tuple[BoxCall, list[Array]], *tensors: Tensor) -> Tensor:
        ctx.call, arrays = prepared
        ctx.save_for_backward(*tensors)
        return _kernel.forward(ctx.call, arrays)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not can_pool_eagerly([grad]):
            raise RuntimeError(f"{_ONLY_FIRST}; leave out create_graph, and batched gradients")
        return None, *_kernel.backward(ctx.call, _kernel.view(ctx.saved_tensors), grad)


# The operators take (N, C, *spatial) tensors, the boxes, all levels' grids end to end, a scale for
# each tensor, and then the projection, sampling ratio, reduction and order.
def _pyramid(maps: list[Tensor], counts: list[int], reduce: str, order: str) -> Pyramid:
    ndim = maps[0].dim() - 2
    levels = list(zip(*[iter(counts)] * ndim, strict=True))
    return get_pyramid(levels, LAYOUTS_BY_NDIM[ndim], reduce, "adaptive", order)


def _prepare(maps: list[Tensor], boxes: Tensor, *options: Any) -> tuple[BoxCall, list[Array]]:
    counts, scales, projection, sampling_ratio, reduce, order = options
    grids, layout, *_ = _pyramid(maps, counts, reduce, order).options
    scale = scales if any(scales) else None
    return prepare_boxes(
        _kernel.view(maps), boxes, grids, scale, projection, sampling_ratio, reduce, layout, order
    )


def _choose_form(maps: list[Tensor], boxes: Tensor, *options: Any) -> Tensor:
    counts, scales, projection, sampling_ratio, reduce, order = options
    if not torch.onnx.is_in_onnx_export():
        y: Tensor = _POOL(maps, boxes, *options)
        return y
    pyramid = _pyramid(maps, counts, reduce, order)
    return pool_boxes_in_onnx(maps, boxes, pyramid, scales, projection, sampling_ratio)


def _empty_result(maps: list[Tensor], boxes: Tensor, *options: Any) -> Tensor:
    pyramid, x = _pyramid(maps, options[0], *options[-2:]), maps[0]
    return x.new_empty((boxes.shape[0], x.shape[1] * pyramid.bins), dtype=result_dtype(x, pyramid))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1], *inputs[0])
    ctx.options = inputs[2:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError(f"{_ONLY_FIRST}; leave out create_graph")
    boxes, *maps = ctx.saved_tensors
    return _BACKWARD(grad, maps, boxes, *ctx.options), *[None] * 7


_ARGUMENTS = (
    "Tensor[] maps, Tensor boxes, int[] counts, float[] scales, str projection, "
    "int sampling_ratio, str reduce, str order"
)
_library = torch.library.Library("sppool", "FRAGMENT")
_library.define(f"regions({_ARGUMENTS}) -> Tensor")
_library.define(f"pool_regions({_ARGUMENTS}) -> Tensor")
_library.define(f"regions_backward(Tensor grad, {_ARGUMENTS}) -> Tensor[]")
_REGIONS, _POOL = torch.ops.sppool.regions.default, torch.ops.sppool.pool_regions.default
_BACKWARD = torch.ops.sppool.regions_backward.default
_library.impl(_REGIONS, _choose_form, "CompositeImplicitAutograd")
_library.impl(_POOL, lambda *arguments: _kernel.forward(*_prepare(*arguments)), "CPU")
_library.impl(_BACKWARD, lambda grad, *rest: _kernel.backward(*_prepare(*rest), grad), "CPU")
torch.library.register_fake(_POOL, _empty_result, lib=_library)
torch.library.register_fake(
    _BACKWARD, lambda grad, maps, *rest: list(map(empty_gradient, maps)), lib=_library
)
torch.library.register_autograd(_POOL, _differentiate, setup_context=_save, lib=_library)
