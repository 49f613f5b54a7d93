"""The operators `sppool::spp` and `sppool::spp_backward`, and their twin in PyTorch's own terms.

After the tensors, each takes all levels' grids end to end, then `reduce`, `scheme` and `order`.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sppool
from sppool._layout import LAYOUTS_BY_NDIM
from sppool._pyramid import get_pyramid, result_dtype
from sppool._schemes import Scheme

_custom_schemes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def name_scheme(scheme: Scheme) -> str:
    """An operator takes no functions, so a custom scheme travels by name."""
    if isinstance(scheme, str):
        return scheme
    name = f"function {id(scheme)} of the process that made this graph"
    _custom_schemes[name] = scheme
    return name


def _options(x: Tensor, counts: Sequence[int], reduce: str, scheme: str, order: str) -> Any:
    return {
        "levels": tuple(zip(*[iter(counts)] * (x.ndim - 2), strict=True)),
        "layout": LAYOUTS_BY_NDIM[x.ndim - 2],
        "reduce": reduce,
        "scheme": _custom_schemes.get(scheme, scheme),
        "order": order,
    }


def _result_dtype(x: Tensor, mean: bool) -> torch.dtype:
    if x.is_floating_point() or not mean:
        return x.dtype
    dtype: torch.dtype = getattr(torch, result_dtype(np.dtype(f"i{x.itemsize}"), mean).name)
    return dtype


def portable(x: Tensor, *arguments: Any) -> Tensor:
    """The same bins from PyTorch's own operators."""
    pyramid = get_pyramid(**_options(x, *arguments))
    dtype = _result_dtype(x, pyramid.mean)
    levels = []
    for grid in pyramid.grids:
        level = x.to(torch.promote_types(dtype, torch.float32)) if pyramid.mean else x
        # Last axis first, so that a tie goes to the first cell in row-major order.
        for axis, bins in reversed(list(enumerate(grid, start=2))):
            pooled = []
            for start, stop, weight in pyramid.extents(
                axis - 2, int(x.shape[axis]), bins, range(bins)
            ):
                cells = level.narrow(axis, start, stop - start)
                if pyramid.mean:
                    pooled.append(cells.mean(axis) * ((stop - start) / weight))
                else:
                    pooled.append(cells.max(axis).values)
            level = torch.stack(pooled, axis)
        levels.append(level.flatten(2).to(dtype))
    if pyramid.order == "channel":
        levels = [torch.cat(levels, 2)]
    return torch.cat([(y.mT if pyramid.order == "bin" else y).flatten(1) for y in levels], 1)


def _portable_backward(x: Tensor, grad: Tensor, *arguments: Any) -> Tensor:
    gradient: Tensor = torch.func.vjp(lambda x: portable(x, *arguments), x)[1](grad)[0]
    return gradient


def _is_native(x: Tensor) -> bool:
    return x.is_cpu and x.dtype != torch.bfloat16


def _run(function: Callable[..., Any], tensors: list[Tensor], arguments: Sequence[Any]) -> Tensor:
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    options = _options(tensors[0], *arguments)
    return torch.from_numpy(function(*arrays, threads=torch.get_num_threads(), **options))


def _forward(x: Tensor, *arguments: Any) -> Tensor:
    return _run(sppool.spp, [x], arguments) if _is_native(x) else portable(x, *arguments)


def _backward(x: Tensor, grad: Tensor, *arguments: Any) -> Tensor:
    if _is_native(x):
        return _run(sppool.spp_backward, [x, grad], arguments)
    return _empty_gradient(x).copy_(_portable_backward(x, grad, *arguments))


def _empty_vectors(x: Tensor, *arguments: Any) -> Tensor:
    pyramid = get_pyramid(**_options(x, *arguments))
    shape = x.shape[0], x.shape[1] * pyramid.bins
    return x.new_empty(shape, dtype=_result_dtype(x, pyramid.mean))


def _empty_gradient(x: Tensor, *arguments: Any) -> Tensor:
    """Compilers rely on these strides, which are those that spp_backward chooses."""
    if x.shape[1] > 1 and x.stride(1) == 1:
        return x.new_empty(x.movedim(1, -1).shape).movedim(-1, 1)
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.arguments = inputs[1:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    # With gradients enabled here, this one will itself be differentiated.
    backward = _portable_backward if torch.is_grad_enabled() else SPP_BACKWARD
    return backward(*ctx.saved_tensors, grad, *ctx.arguments), None, None, None, None


_ARGUMENTS = "int[] counts, str reduce, str scheme, str order"
_library = torch.library.Library("sppool", "DEF")
_library.define(f"spp(Tensor x, {_ARGUMENTS}) -> Tensor")
_library.define(f"spp_backward(Tensor x, Tensor grad, {_ARGUMENTS}) -> Tensor")
SPP, SPP_BACKWARD = torch.ops.sppool.spp.default, torch.ops.sppool.spp_backward.default
_library.impl(SPP, _forward, "CompositeExplicitAutograd")  # that is, on every device
_library.impl(SPP_BACKWARD, _backward, "CompositeExplicitAutograd")
torch.library.register_fake(SPP, _empty_vectors, lib=_library)
torch.library.register_fake(SPP_BACKWARD, _empty_gradient, lib=_library)
torch.library.register_autograd(SPP, _differentiate, setup_context=_save, lib=_library)
