"""Spatial pyramid pooling as a PyTorch layer. Needs the `torch` extra."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sppool._arguments import checks
from sppool._arguments.checks import Levels
from sppool._arguments.layout import LAYOUTS_BY_NDIM
from sppool._pyramid import Order, check_options
from sppool._reductions import Reduce
from sppool._schemes import Scheme
from sppool.torch._eager import can_pool_eagerly, pool_eagerly
from sppool.torch._operators import name_scheme
from sppool.torch._traced import pool_traced

__all__ = ["SpatialPyramidPooling"]


class SpatialPyramidPooling(torch.nn.Module):
    """Pools tensors as `sppool.spp` pools arrays, with gradients. It exports to ONNX.

    Without a `layout`, a tensor is (N, C, *spatial), with one to three spatial axes. Items of a
    list may lack the N axis, so with three or four axes they are (C, H, W) or (N, C, H, W). A list
    of volumes, or of batches of sequences, needs a `layout`.

    >>> SpatialPyramidPooling((4, 2, 1))(torch.ones(8, 3, 9, 55)).shape
    torch.Size([8, 63])
    """

    layout: str | None = None  # layers of format version 1 were pickled without one

    def __init__(
        self,
        levels: Levels = (4, 2, 1),
        *,
        reduce: Reduce = "max",
        scheme: Scheme = "auto",
        order: Order = "level",
        layout: str | None = None,
    ) -> None:
        super().__init__()
        self.levels = levels
        named = LAYOUTS_BY_NDIM[_ndim_of(self.levels) or 1] if layout is None else layout
        check_options(self.levels, named, reduce, scheme, order)
        self.reduce, self.scheme, self.order, self.layout = reduce, scheme, order, layout

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "levels":
            value = _plain_levels(value)
        super().__setattr__(name, value)
        if name == "scheme":
            self._scheme_name, self._named_scheme = name_scheme(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._scheme_name, self._named_scheme = name_scheme(self.scheme)

    def extra_repr(self) -> str:
        names = ["levels", "reduce", "scheme", "order", *["layout"] * (self.layout is not None)]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def forward(self, x: Tensor | Sequence[Tensor], sizes: Any = None, mask: Any = None) -> Tensor:
        """`x` is a tensor or a list of them. `sizes` or `mask` describes a padded batch."""
        options = self.levels, self.layout, self.reduce, self._scheme_name, self.order
        return _pool(x, sizes, mask, *options)


def _ndim_of(levels: Any) -> int | None:
    """The number of spatial axes, if a level gives a count for each."""
    return next((len(bins) for bins in levels if checks.has_items(bins)), None)


def _plain_levels(levels: Levels) -> tuple[int | tuple[int, ...], ...]:
    """Checked integers, or tuples of them. An integer serves any number of axes."""
    listed = checks.listed_levels(levels)
    grids = checks.grids(listed, min(_ndim_of(listed) or 1, 3))
    pairs = zip(listed, grids, strict=True)
    return tuple(grid if checks.has_items(bins) else grid[0] for bins, grid in pairs)


def _pool(x: Any, sizes: Any, mask: Any, levels: Any, layout: str | None, *options: str) -> Tensor:
    if isinstance(x, Tensor) and x.is_nested:
        layout, x = layout or _plain_layout(x.dim()), x.unbind()
    is_list = isinstance(x, (list, tuple))  # PyTorch 2.9 cannot compile a union here
    tensors = list(x) if is_list else [x]
    _check_tensors(tensors)
    if layout is None and is_list:
        # As in spp, the N axis of an item is optional, so its rank cannot say it all.
        ndim = _ndim_of(levels) or {2: 1, 5: 3}.get(tensors[0].dim(), 2)
        layout = LAYOUTS_BY_NDIM[ndim]
    layout = layout or _plain_layout(x.dim())
    pool = pool_eagerly if can_pool_eagerly(tensors) else pool_traced
    return pool(tensors, is_list, sizes, mask, layout, levels, *options)


torch.fx.wrap("_pool")  # so that a symbolic trace has one node for the layer


def _plain_layout(rank: int) -> str:
    if rank - 2 not in LAYOUTS_BY_NDIM:
        raise ValueError(
            f"x has {rank} axes; it needs (N, C) and one to three spatial axes, or name a layout"
        )
    return LAYOUTS_BY_NDIM[rank - 2]


def _check_tensors(tensors: list[Any]) -> None:
    if not tensors:
        raise ValueError("x is an empty list; pass at least one tensor")
    for x in tensors:
        if not isinstance(x, Tensor):
            raise TypeError(f"x holds a {type(x).__name__}; pass tensors, or use sppool.spp")
        if x.dtype != tensors[0].dtype:
            raise TypeError(f"x holds {tensors[0].dtype} and {x.dtype}; convert all to one dtype")
        if x.is_quantized:
            raise TypeError("x is quantised; pass x.dequantize(), or put a DeQuantStub before this")
        if x.layout != torch.strided:
            raise TypeError(f"x has layout {x.layout}; pass x.to_dense()")
        if x.is_complex() or (x.is_floating_point() and x.itemsize == 1):
            raise TypeError(f"x has dtype {x.dtype}, which cannot be pooled; convert it to float32")
