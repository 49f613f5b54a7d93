"""Spatial pyramid pooling as a PyTorch layer. Needs the `torch` extra."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sppool
from sppool import _checks, _geometry
from sppool._checks import Levels
from sppool._layout import LAYOUTS_BY_NDIM
from sppool._pyramid import Pyramid, get_pyramid, result_dtype
from sppool._schemes import Scheme

__all__ = ["SpatialPyramidPooling"]

# An operator takes no functions, so a custom scheme travels by a name in this table.
_custom_schemes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class SpatialPyramidPooling(torch.nn.Module):
    """Pools (N, C, *spatial) tensors, with one to three spatial axes, as `sppool.spp` does.

    >>> SpatialPyramidPooling((4, 2, 1))(torch.ones(8, 3, 9, 55)).shape
    torch.Size([8, 63])
    """

    def __init__(
        self,
        levels: Levels = (4, 2, 1),
        *,
        reduce: str = "max",
        scheme: Scheme = "solver",
        order: str = "level",
    ) -> None:
        super().__init__()
        given: Any = levels if _checks.has_items(levels) else [levels]
        ndim = next((len(bins) for bins in given if _checks.has_items(bins)), 1)
        grids = Pyramid(levels, LAYOUTS_BY_NDIM.get(ndim, "NCHW"), reduce, scheme, order).grids
        self.levels = tuple(
            grid if _checks.has_items(bins) else grid[0]
            for bins, grid in zip(given, grids, strict=True)
        )
        self.reduce, self.scheme, self.order = reduce, scheme, order
        self._name_scheme()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._name_scheme()

    def _name_scheme(self) -> None:
        if not isinstance(self.scheme, str):
            self._scheme_name = f"custom {id(self.scheme)}"
            _custom_schemes[self._scheme_name] = self.scheme

    def extra_repr(self) -> str:
        return (
            f"levels={self.levels!r}, reduce={self.reduce!r}, "
            f"scheme={self.scheme!r}, order={self.order!r}"
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim - 2 not in LAYOUTS_BY_NDIM:
            raise ValueError(
                f"x has shape {tuple(x.shape)}; it needs (N, C) and one to three spatial axes"
            )
        counts: list[int] = []
        for bins in self.levels:
            if isinstance(bins, tuple) and len(bins) != x.ndim - 2:
                raise ValueError(f"levels has {bins}, but x has {x.ndim - 2} spatial axes")
            counts += bins if isinstance(bins, tuple) else [bins] * (x.ndim - 2)
        scheme = self.scheme if isinstance(self.scheme, str) else self._scheme_name
        pool = _SPP if x.is_cpu and x.dtype != torch.bfloat16 else _portable
        return pool(x, counts, self.reduce, scheme, self.order)


def _options(x: Tensor, counts: Sequence[int], reduce: str, scheme: str, order: str) -> Any:
    """Turn an operator's arguments into spp's. `counts` is all levels' grids, end to end."""
    return {
        "levels": tuple(zip(*[iter(counts)] * (x.ndim - 2), strict=True)),
        "layout": LAYOUTS_BY_NDIM[x.ndim - 2],
        "reduce": reduce,
        "scheme": _custom_schemes.get(scheme, scheme),
        "order": order,
    }


def _pyramid(x: Tensor, *arguments: Any) -> Pyramid:
    return get_pyramid(**_options(x, *arguments))


def _result_dtype(x: Tensor, pyramid: Pyramid) -> torch.dtype:
    if x.is_floating_point() or not pyramid.mean:
        return x.dtype
    return getattr(torch, result_dtype(np.dtype(f"i{x.itemsize}"), True).name)  # type: ignore[no-any-return]


def _portable(x: Tensor, *arguments: Any) -> Tensor:
    """The same bins from PyTorch's own operators."""
    pyramid = _pyramid(x, *arguments)
    dtype = _result_dtype(x, pyramid)
    levels = []
    for grid in pyramid.grids:
        level = x.to(torch.promote_types(dtype, torch.float32)) if pyramid.mean else x
        # Last axis first, so that a tie goes to the first cell in row-major order.
        for axis, bins in reversed(list(enumerate(grid, start=2))):
            pooled = []
            for start, stop, weight in _geometry.extents(int(x.shape[axis]), bins, pyramid.scheme):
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


def _run(function: Any, tensors: Sequence[Tensor], arguments: Sequence[Any]) -> Tensor:
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    options = _options(tensors[0], *arguments)
    return torch.from_numpy(function(*arrays, threads=torch.get_num_threads(), **options))


def _fake_spp(x: Tensor, *arguments: Any) -> Tensor:
    pyramid = _pyramid(x, *arguments)
    return x.new_empty((x.shape[0], x.shape[1] * pyramid.bins), dtype=_result_dtype(x, pyramid))


def _fake_backward(x: Tensor, *arguments: Any) -> Tensor:
    if x.shape[1] > 1 and x.stride(1) == 1:
        return x.new_empty(x.movedim(1, -1).shape).movedim(-1, 1)
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.arguments = inputs[1:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x,) = ctx.saved_tensors
    if torch.is_grad_enabled():  # the gradient will itself be differentiated
        (gradient,) = torch.autograd.grad(_portable(x, *ctx.arguments), x, grad, create_graph=True)
    else:
        gradient = _SPP_BACKWARD(x, grad, *ctx.arguments)
    return gradient, None, None, None, None


_library = torch.library.Library("sppool", "DEF")
_ARGUMENTS = "int[] counts, str reduce, str scheme, str order"
torch.library.define("sppool::spp", f"(Tensor x, {_ARGUMENTS}) -> Tensor", lib=_library)
torch.library.define(
    "sppool::spp_backward", f"(Tensor x, Tensor grad, {_ARGUMENTS}) -> Tensor", lib=_library
)
_SPP, _SPP_BACKWARD = torch.ops.sppool.spp.default, torch.ops.sppool.spp_backward.default
_library.impl(_SPP, lambda x, *rest: _run(sppool.spp, [x], rest), "CPU")
_library.impl(
    _SPP_BACKWARD, lambda x, grad, *rest: _run(sppool.spp_backward, [x, grad], rest), "CPU"
)
torch.library.register_fake(_SPP, _fake_spp, lib=_library)
torch.library.register_fake(_SPP_BACKWARD, _fake_backward, lib=_library)
torch.library.register_autograd(_SPP, _differentiate, setup_context=_save, lib=_library)
