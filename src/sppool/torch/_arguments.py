"""Checks of what the layers are given."""

from typing import Any

import torch
from torch import Tensor

from sppool._arguments import checks
from sppool._arguments.checks import Levels


def ndim_of(levels: Any) -> int | None:
    """The number of spatial axes, if a level gives a count for each."""
    return next((len(bins) for bins in levels if checks.has_items(bins)), None)


def plain_levels(levels: Levels) -> tuple[int | tuple[int, ...], ...]:
    """Checked integers, or tuples of them. An integer serves any number of axes."""
    listed = checks.listed_levels(levels)
    grids = checks.grids(listed, min(ndim_of(listed) or 1, 3))
    pairs = zip(listed, grids, strict=True)
    return tuple(grid if checks.has_items(bins) else grid[0] for bins, grid in pairs)


def level_counts(levels: Any, ndim: int) -> list[int]:
    """The grids of plain levels, end to end, as operators take them."""
    counts: list[int] = []
    for bins in levels:
        if isinstance(bins, tuple) and len(bins) != ndim:
            raise ValueError(f"levels has {bins}, but x has {ndim} spatial axes")
        counts += bins if isinstance(bins, tuple) else [bins] * ndim
    return counts


def check_tensors(tensors: list[Any]) -> None:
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
