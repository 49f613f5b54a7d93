"""Levels at any size, also one that only a running graph knows.

Along each axis, every bin gathers as many cells as the longest can have, and is then reduced. So
the number of operators depends on the levels and axes alone.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sppool import _geometry
from sppool._pyramid import Pyramid
from sppool._schemes import (
    TOTAL_SCHEMES,
    Ruler,
    Whole,
    ceil_div,
    counts_padding,
    divide,
    faults,
    longest_bin,
    ruler_fields,
)

FLOAT32_INTEGERS = 1 << 24  # it holds every integer up to here
# Runtimes add one cell after another, so a long sum is made as sums of sums of so many.
CELLS_PER_SUM, STAGES_OF_SUMS = 64, 4


class Crop(NamedTuple):
    """The real cells of each sample along one axis. Both are shaped (N, 1)."""

    start: Whole
    length: Tensor


class AxisBins(NamedTuple):
    """Those of one level along one axis. Tensors are shaped (N or 1, bins, 1)."""

    starts: Tensor
    lasts: Tensor
    sizes: Any  # what a mean divides by
    longest: Whole


def divide_in_a_graph(index: Whole, step: Tensor, extra: Whole, divisor: Tensor, most: int) -> Any:
    """Like `divide`, for divisors up to `most`. OpenVINO divides in float32, and lets its 32-bit
    products wrap round. So this estimates the quotient, and corrects it by its small remainder."""
    exact, floats = index * step + extra, divisor.double()
    quotient = ((index * step.double() + extra) / floats).long()
    for _ in range(1 if most * most < FLOAT32_INTEGERS else 2):
        quotient = quotient + ((exact - quotient * divisor).double() / floats).floor().long()
    return quotient


class Gatherer:
    """Pools tensors shaped (N, *spatial, C). `refused` has flags for the samples with bad sizes."""

    def __init__(
        self,
        x: Tensor,
        pyramid: Pyramid,
        grids: Sequence[Any],
        crops: list[Crop] | None,
        exports: bool,
    ) -> None:
        self.pyramid, self.device, self.crops, self.exports = pyramid, x.device, crops, exports
        self.sizes: list[Any] = list(x.shape[2:])
        self.refused: list[Tensor] = []
        # One bin over a whole axis needs no edges, unless its sum must be made in stages.
        self.skips_single = not crops and not callable(pyramid.scheme)
        self.skips_single &= pyramid.reduction.merge.selects or not exports
        wanted = [each for grid in grids for each in enumerate(grid) if not self._is_whole(each[1])]
        wanted = list(dict.fromkeys(wanted))
        laid = (
            list(map(self._lay_custom, wanted)) if callable(pyramid.scheme) else self._lay(wanted)
        )
        self.bins = dict(zip(wanted, laid, strict=True))

    def _is_whole(self, bins: int) -> bool:
        return bins == 1 and self.skips_single

    def _lay_custom(self, wanted: tuple[int, int]) -> AxisBins:
        axis, bins = wanted
        edges = np.transpose(_geometry.edges(int(self.sizes[axis]), bins, self.pyramid.scheme))
        starts, stops = torch.as_tensor(edges, device=self.device)[:, None, :, None]
        return AxisBins(starts, stops - 1, stops - starts, int(np.diff(edges, axis=0).max()))

    def _lay(self, wanted: list[tuple[int, int]]) -> list[AxisBins]:
        """The scheme's formulas run once, on a vector with an entry for every bin of every axis."""
        if not wanted:
            return []
        name, counts = str(self.pyramid.scheme), [bins for _, bins in wanted]
        indices = [torch.arange(bins, device=self.device)[None] for bins in counts]
        zeros = [index * 0 for index in indices]
        lengths = [crop.length for crop in self.crops] if self.crops else self.sizes
        size = torch.cat(
            [zero + lengths[axis] for zero, (axis, _) in zip(zeros, wanted, strict=True)], 1
        )
        bins = torch.cat([zero + count for zero, count in zip(zeros, counts, strict=True)], 1)
        if self.crops:
            self.refused.append(size < 1)
            size = size.clamp(min=1)
        exact_divide: Any = divide
        if self.exports:
            exact_divide = functools.partial(divide_in_a_graph, most=max(counts))
        share = exact_divide(1, size, 0, bins)
        if name not in TOTAL_SCHEMES and (self.crops or any(type(n) is not int for n in lengths)):
            self.refused += faults(size, bins, share, name).values()
        laid = Ruler(*ruler_fields(size, bins, share, name))
        starts, stops = laid.edges(torch.cat(indices, 1), size, exact_divide)
        columns = (
            starts,
            stops - 1,
            laid.length if counts_padding(self.pyramid.scheme) else stops - starts,
        )
        parts = zip(*[column[..., None].split(counts, 1) for column in columns], strict=True)
        return [
            self._within_map(AxisBins._make([*own, self._longest(axis, count)]), axis)
            for own, (axis, count) in zip(parts, wanted, strict=True)
        ]

    def _longest(self, axis: int, bins: int) -> Whole:
        size = self.sizes[axis]
        name = str(self.pyramid.scheme)
        longest = longest_bin(size, bins, name, or_smaller=bool(self.crops))
        if self.exports and type(size) is not int:  # room for the error of a division in float32
            return longest + size // FLOAT32_INTEGERS * (
                8 + longest_bin(0, bins, name, or_smaller=True)
            )
        return longest

    def _within_map(self, bins: AxisBins, axis: int) -> AxisBins:
        """A refused size must still give cells that exist."""
        if not self.refused:
            return bins
        start = self.crops[axis].start if self.crops else 0
        start = start[..., None] if isinstance(start, Tensor) else start
        last = torch.zeros_like(bins.starts) + (self.sizes[axis] - 1)
        starts, lasts = (torch.minimum((each + start).clamp(min=0), last) for each in bins[:2])
        return bins._replace(starts=starts, lasts=lasts)

    def _gather(self, x: Tensor, axis: int, cells: Tensor) -> Tensor:
        """Replace an axis of `x` with those of `cells`, which is (N or 1, bins, ...)."""
        if self.crops:
            firsts = torch.arange(x.shape[0], device=x.device) * x.shape[axis]
            rows = x.movedim(axis, 1).flatten(0, 1)[cells + _widened(firsts, cells.dim())]
            added = range(cells.dim() - 1)
            return rows.movedim([1 + i for i in added], [axis + i for i in added])
        if cells.dim() > 3:  # the exporter's reshape would take these lengths for constant ones
            before: list[Any] = [slice(None)] * axis
            return x[(*before, cells[0])]
        return torch.unflatten(x.index_select(axis, cells.flatten()), axis, cells.shape[1:])

    def extremes(
        self,
        x: Tensor,
        grid: Sequence[int],
        reduce: Callable[[Tensor, int], Tensor],
        last_first: bool,
    ) -> Tensor:
        axes = list(enumerate(grid))
        for axis, count in reversed(axes) if last_first else axes:
            if self._is_whole(count):
                cells = x.unsqueeze(axis + 1)
            else:
                bins = self.bins[axis, count]
                wanted = bins.starts + torch.arange(bins.longest, device=self.device)
                cells = self._gather(x, axis + 1, torch.minimum(wanted, bins.lasts))
            x = reduce(cells, axis + 2)
        return x

    def totals(self, x: Tensor, grid: Sequence[int]) -> Tensor:
        """Means, or sums. Cells are divided before they are added, so that no mean overflows."""
        divides = self.pyramid.reduction.divides
        for axis, count in enumerate(grid):
            if self._is_whole(count):
                x = (x / self.sizes[axis] if divides else x).sum(axis + 1, keepdim=True)
                continue
            x = self._add_along(x, axis + 1, self.bins[axis, count])
        return x

    def _add_along(self, x: Tensor, axis: int, bins: AxisBins) -> Tensor:
        stages = self._stages(bins.longest) if x.is_floating_point() else [bins.longest]
        offsets = torch.arange(stages[0], device=self.device)
        for length in stages[1:]:
            offsets = offsets[..., None] * length + torch.arange(length, device=self.device)
        starts, lasts = (_widened(each, 2 + len(stages)) for each in (bins.starts, bins.lasts))
        wanted = starts + offsets
        cells = self._gather(x, axis, torch.minimum(wanted, lasts))

        def aligned(by_bin: Tensor) -> Tensor:
            return _widened(by_bin[(slice(None), *[None] * (axis - 1))], cells.dim())

        if self.pyramid.reduction.divides:
            cells = cells * aligned(bins.sizes.to(x.dtype).reciprocal())
        total = cells.masked_fill(aligned(wanted > lasts), 0).sum(axis + 1)
        for _ in stages[1:]:  # OpenVINO would fuse two sums with nothing between them
            total = (-total).sum(axis + 1)
        return total if len(stages) % 2 else -total

    def _stages(self, cells: Whole) -> list[Whole]:
        """Lengths whose product is at least `cells`, and hardly more."""
        stages: list[Whole] = []
        while self.exports and len(stages) < STAGES_OF_SUMS - 1:
            if type(cells) is int and cells <= CELLS_PER_SUM:
                break
            sums = ceil_div(cells, CELLS_PER_SUM)
            stages.append(ceil_div(cells, sums))
            cells = sums
        return [*stages, cells]


def _widened(tensor: Tensor, rank: int) -> Tensor:
    """With more axes of length 1 at the end."""
    return tensor[(..., *[None] * (rank - tensor.dim()))]
