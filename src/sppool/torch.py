"""Spatial pyramid pooling as a PyTorch layer. Needs the `torch` extra."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from sppool import _checks
from sppool._checks import Levels
from sppool._layout import LAYOUTS_BY_NDIM
from sppool._pyramid import Pyramid
from sppool._schemes import Scheme
from sppool._torch_operator import SPP, name_scheme, portable

__all__ = ["SpatialPyramidPooling"]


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

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "scheme":
            self._scheme_name = name_scheme(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._scheme_name = name_scheme(self.scheme)

    def extra_repr(self) -> str:
        return (
            f"levels={self.levels!r}, reduce={self.reduce!r}, "
            f"scheme={self.scheme!r}, order={self.order!r}"
        )

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"x is a {type(x).__name__}; pass one tensor, or use sppool.spp")
        if x.ndim - 2 not in LAYOUTS_BY_NDIM:
            raise ValueError(
                f"x has shape {tuple(x.shape)}; it needs (N, C) and one to three spatial axes"
            )
        counts: list[int] = []
        for bins in self.levels:
            if isinstance(bins, tuple) and len(bins) != x.ndim - 2:
                raise ValueError(f"levels has {bins}, but x has {x.ndim - 2} spatial axes")
            counts += bins if isinstance(bins, tuple) else [bins] * (x.ndim - 2)
        # A custom operator has no rules for forward-mode derivatives or torch.func.
        transformed = torch._C._are_functorch_transforms_active()
        pool = portable if transformed or forward_ad.unpack_dual(x).tangent is not None else SPP
        return pool(x, counts, self.reduce, self._scheme_name, self.order)
