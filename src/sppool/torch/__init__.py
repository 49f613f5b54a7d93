"""Spatial pyramid pooling as PyTorch layers. Needs the `torch` extra."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sppool._arguments.checks import Levels
from sppool._arguments.layout import LAYOUTS_BY_NDIM
from sppool._pyramid import Order, check_options
from sppool._reductions import Reduce
from sppool._schemes import Scheme
from sppool.torch._arguments import check_tensors, ndim_of, plain_levels
from sppool.torch._eager import can_pool_eagerly, pool_eagerly
from sppool.torch._operators import name_scheme
from sppool.torch._regions import RegionPooling
from sppool.torch._traced import pool_traced

__all__ = ["RegionPooling", "SpatialPyramidPooling"]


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
        named = LAYOUTS_BY_NDIM[ndim_of(self.levels) or 1] if layout is None else layout
        check_options(self.levels, named, reduce, scheme, order)
        self.reduce, self.scheme, self.order, self.layout = reduce, scheme, order, layout

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "levels":
            value = plain_levels(value)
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


def _pool(x: Any, sizes: Any, mask: Any, levels: Any, layout: str | None, *options: str) -> Tensor:
    if isinstance(x, Tensor) and x.is_nested:
        layout, x = layout or _plain_layout(x.dim()), x.unbind()
    is_list = isinstance(x, (list, tuple))
    tensors = list(x) if is_list else [x]
    check_tensors(tensors)
    if layout is None and is_list:
        # As in spp, the N axis of an item is optional, so its rank cannot say it all.
        ndim = ndim_of(levels) or {2: 1, 5: 3}.get(tensors[0].dim(), 2)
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
