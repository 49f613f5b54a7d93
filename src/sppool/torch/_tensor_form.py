"""The pyramid in PyTorch's own operators: for ONNX, other devices and torch.func.

Along each axis, every bin gathers as many cells as the longest has, repeating its last, and is
then reduced. So the number of operators depends on the levels and axes alone.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sppool import _geometry
from sppool._arguments import crops as _crops
from sppool._pyramid import Pyramid
from sppool._schemes import (
    TOTAL_SCHEMES,
    Scheme,
    Whole,
    choose,
    counts_padding,
    faults,
    longest_bin,
    ruler,
)


class Extent(NamedTuple):
    """The real cells along one axis. Tensors have the shape (N or 1, 1, 1)."""

    start: Whole
    length: Whole


class Taps(NamedTuple):
    """Which cells each bin gathers, and their weights in a mean: (N or 1, bins, longest)."""

    cells: Any
    sizes: Any  # a cell's weight is one over this


def _taps(starts: Any, stops: Any, kernel: Any, offsets: Any) -> Taps:
    """For numpy arrays or tensors. `kernel` is None unless a mean divides by it."""
    cells, last = starts + offsets, stops - 1
    # The last cell shares its weight with its repeats: a weight of 0 would make NaN of infinity.
    copies = choose(cells < last, 1, offsets[-1:] + 1 - (last - starts))
    sizes = copies * (stops - starts if kernel is None else kernel)
    return Taps(choose(cells < last, cells, last), sizes)


def _fixed_taps(size: int, bins: int, scheme: Scheme) -> Taps:
    starts, stops = np.transpose(_geometry.edges(size, bins, scheme))[:, None, :, None]
    kernel = _geometry.solve(size, bins, scheme).kernel if counts_padding(scheme) else None
    return _taps(starts, stops, kernel, np.arange((stops - starts).max()))


_named_taps = functools.lru_cache(64)(_fixed_taps)  # it would keep a custom scheme alive


class Pooler:
    """Pools channels-last tensors of one shape. `refused` has a flag for each bad size."""

    def __init__(self, x: Tensor, pyramid: Pyramid, extents: list[Extent] | None) -> None:
        self.pyramid, self.device, self.is_cropped = pyramid, x.device, extents is not None
        self.is_eager = type(x) is Tensor
        self.sizes: list[Any] = list(x.shape[2:])
        self.extents = extents or [Extent(0, self._length(size)) for size in self.sizes]
        self.refused: list[Tensor] = []
        self.taps = [list(map(self._lay, range(len(grid)), grid)) for grid in pyramid.grids]

    def _length(self, size: Any) -> Whole:
        """An integer if the taps can be constants, which a graph may not be able to hold."""
        if type(size) is int and self.is_eager:
            return size
        if not callable(self.pyramid.scheme):
            return torch.zeros((1, 1, 1), dtype=torch.int64, device=self.device) + size
        if type(size) is not int and torch.onnx.is_in_onnx_export():
            raise ValueError(
                "a custom scheme is a Python function, so it exports to ONNX only at a fixed size; "
                "leave the spatial axes out of dynamic_shapes, or use a named scheme"
            )
        return int(size)

    def _lay(self, axis: int, bins: int) -> Taps | None:
        """None for one bin over the whole axis."""
        scheme, (start, length) = self.pyramid.scheme, self.extents[axis]
        if type(length) is int:
            self.pyramid.lay_axis(axis, length)  # which says what is wrong, if anything
        elif type(self.sizes[axis]) is int and not self.is_cropped:
            self.pyramid.lay_axis(axis, self.sizes[axis])
        else:
            self.refused.append(length < 1)
            length = length.clamp(min=1)
            if scheme not in TOTAL_SCHEMES:
                self.refused += faults(length, bins, str(scheme)).values()
        if bins == 1 and not self.is_cropped and not callable(scheme):
            return None
        if type(length) is int:
            fixed = (_fixed_taps if callable(scheme) else _named_taps)(length, bins, scheme)
            return Taps(*[torch.as_tensor(part, device=self.device) for part in fixed])

        laid = ruler(length, bins, str(scheme))
        starts, stops = laid.edges(torch.arange(bins, device=self.device)[:, None], length)
        longest = longest_bin(self.sizes[axis], bins, str(scheme), or_smaller=self.is_cropped)
        offsets = torch.arange(longest, device=self.device)
        taps = _taps(starts, stops, laid.length if counts_padding(scheme) else None, offsets)
        cells = (taps.cells + start).clamp(min=0).clamp(max=self.sizes[axis] - 1)
        return Taps(cells, taps.sizes)

    def _gather(self, x: Tensor, axis: int, cells: Tensor) -> Tensor:
        """Replace an axis of `x` with two: the bins, and their cells."""
        if not self.is_cropped:
            return torch.unflatten(x.index_select(axis, cells.flatten()), axis, cells.shape[1:])
        x = x.movedim(axis, 1)
        firsts = torch.arange(x.shape[0], device=x.device)[:, None, None] * x.shape[1]
        rows = x.flatten(0, 1).index_select(0, (cells + firsts).flatten())
        return torch.unflatten(rows, 0, cells.shape).movedim((1, 2), (axis, axis + 1))

    def means(self, x: Tensor) -> list[Tensor]:
        """Cells are divided before they are added, so that no sum overflows."""
        levels = []
        for axes in self.taps:
            level = x
            for axis, taps in enumerate(axes, start=1):
                if taps is None:
                    # Not the level's own shape: an exporter may take that for a constant 1.
                    length = self.extents[axis - 1].length
                    length = length if type(length) is int else length.reshape(()).to(x.dtype)
                    level = (level / length).sum(axis, keepdim=True)
                    continue
                before, after = (None,) * (axis - 1), (None,) * (x.dim() - axis - 1)
                sizes = taps.sizes[(slice(None), *before, ..., *after)].to(x.dtype)
                level = (self._gather(level, axis, taps.cells) * sizes.reciprocal()).sum(axis + 1)
            levels.append(level)
        return levels

    def maxima(self, x: Tensor, for_gradient: bool) -> list[Tensor]:
        """`max` sends a tie's gradient to its first cell if the last axis goes first.

        `amax` would share it, but is far faster.
        """
        levels = []
        for axes in self.taps:
            level, steps = x, list(enumerate(axes, start=1))
            for axis, taps in reversed(steps) if for_gradient else steps:
                cells = (
                    level.unsqueeze(axis) if taps is None else self._gather(level, axis, taps.cells)
                )
                level = cells.max(axis + 1).values if for_gradient else cells.amax(axis + 1)
            levels.append(level)
        return levels

    def join(self, levels: list[Tensor]) -> Tensor:
        """Lay levels of (N, *grid, C) end to end."""
        order = self.pyramid.options.order
        levels = [level.flatten(1, -2) for level in levels]
        if order == "level":
            return torch.cat([level.mT.flatten(1) for level in levels], 1)
        joined = torch.cat(levels, 1)
        return (joined if order == "bin" else joined.mT).flatten(1)


def _from_sizes(x: Tensor, sizes: Tensor, pyramid: Pyramid) -> tuple[list[Extent], list[Tensor]]:
    layout = pyramid.layout
    _crops.check_sizes_shape(tuple(sizes.shape), sizes.dtype == torch.bool, x.shape[0], layout)
    columns = sizes.to(x.device).reshape(-1, layout.ndim, 1, 1).unbind(1)
    limits = zip(columns, x.shape[2:], strict=True)
    refused = [(column > limit) | (column != column.long()) for column, limit in limits]
    return [Extent(0, column.long()) for column in columns], refused


def _from_mask(x: Tensor, mask: Tensor, pyramid: Pyramid) -> tuple[list[Extent], list[Tensor]]:
    _crops.check_mask_shape(tuple(mask.shape), tuple(x.shape), pyramid.layout)
    mask = mask.to(x.device, torch.float32)
    extents = []
    for axis in range(1, mask.dim()):
        reached = mask.movedim(axis, 1).unsqueeze(-1).flatten(2).amax(2) > 0
        cells = torch.arange(mask.shape[axis], device=x.device)
        stop = (reached * (cells + 1)).amax(1)
        start = choose(reached, cells, mask.shape[axis]).amin(1)
        extents.append(Extent(start[:, None, None], (stop - start)[:, None, None]))
    area = functools.reduce(operator.mul, [extent.length for extent in extents])
    counts = [flags.flatten(1).long().sum(1)[:, None, None] for flags in (mask == 1, mask != 0)]
    return extents, [count != area for count in counts]


def _reduce(x: Tensor, pooler: Pooler, for_gradient: bool) -> Tensor:
    reduction = pooler.pyramid.reduction

    def pool(cells: Tensor) -> Tensor:
        levels = pooler.means(cells) if reduction.averages else pooler.maxima(cells, for_gradient)
        return pooler.join(levels)

    if not reduction.skips_nan or not x.is_floating_point():
        return pool(x)
    missing = x.isnan()
    y = pool(x.masked_fill(missing, 0 if reduction.averages else -math.inf))
    numbers = pool((~missing).to(x.dtype))
    if reduction.averages:
        padding = 1 - pool(torch.ones_like(x)) if counts_padding(pooler.pyramid.scheme) else 0
        y = y / (numbers + padding).masked_fill(numbers == 0, 1)
    return y.masked_fill(numbers == 0, math.nan)


def result_dtype(x: Tensor, pyramid: Pyramid) -> torch.dtype:
    if x.is_floating_point() or not pyramid.reduction.averages:
        return x.dtype
    name = pyramid.reduction.result_dtype(np.dtype(f"i{x.itemsize}")).name
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def pool_in_operators(
    x: Tensor,
    pyramid: Pyramid,
    sizes: Tensor | None = None,
    mask: Tensor | None = None,
    for_gradient: bool = False,
    checked: bool = False,
) -> Tensor:
    """`x` is (N, C, *spatial). A sample that `spp` would refuse gives NaN, unless the caller has
    `checked` that there is none."""
    _crops.check_only_one(sizes, mask)
    extents = None
    refused: list[Tensor] = []
    if sizes is not None:
        extents, refused = _from_sizes(x, sizes, pyramid)
    elif mask is not None:
        extents, refused = _from_mask(x, mask, pyramid)
    if extents and callable(pyramid.scheme):
        raise ValueError("in a graph, a custom scheme takes no sizes or mask; use a named scheme")

    pooler, dtype = Pooler(x, pyramid, extents), result_dtype(x, pyramid)
    summed = torch.promote_types(dtype, torch.float32)
    # Gradients of 16-bit floats are added up in float32 too.
    widens = pyramid.reduction.averages or (for_gradient and x.is_floating_point())
    compared = torch.int32 if dtype in (torch.int16, torch.uint16) else dtype  # as ONNX lacks these
    cells = x.movedim(1, -1).contiguous().to(summed if widens else compared)
    y = _reduce(cells, pooler, for_gradient).to(dtype)
    if checked or not pooler.refused:
        return y
    if dtype.is_floating_point:
        bad = functools.reduce(operator.or_, refused + pooler.refused)
        return y.masked_fill(bad[:, 0], math.nan)
    if extents or pyramid.scheme not in TOTAL_SCHEMES:
        raise TypeError(
            f"a graph marks a bad size with NaN, which {dtype} lacks; convert x to float"
        )
    return y
