"""The pyramid in PyTorch's own operators: for exported files, other devices and torch.func."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sppool._arguments.crops import check_mask_shape, check_only_one, check_sizes_shape
from sppool._pyramid import Pyramid, join_levels
from sppool._schemes import TOTAL_SCHEMES, counts_padding
from sppool.torch import _windows
from sppool.torch._gathering import Crop, Gatherer


def is_jit_tracing() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def is_exporting() -> bool:
    """Whether the operators will run in another runtime, whose faults they must avoid."""
    return torch.onnx.is_in_onnx_export() or is_jit_tracing()


def is_nan(x: Tensor) -> Tensor:
    """OpenVINO 2026.5 gives wrong values when it fuses IsNaN with the operator before it."""
    return x != x


class Pooler:
    """Pools tensors of one shape, (N, C, *spatial), into a list of levels."""

    def __init__(
        self, x: Tensor, pyramid: Pyramid, crops: list[Crop] | None, for_gradient: bool
    ) -> None:
        self.pyramid, self.for_gradient, self.exports = pyramid, for_gradient, is_exporting()
        shape: list[Any] = list(x.shape[2:])
        if callable(pyramid.scheme):
            shape = list(map(_fixed_size, shape))
        self.windows: list[Any] = [None] * len(pyramid.grids)
        if not crops and all(type(size) is int for size in shape):
            for axis, size in enumerate(shape):
                pyramid.lay_axis(axis, size)  # which says what is wrong, if anything
            # Runtimes lack the operators for other dtypes, and PyTorch's need a channel.
            dtypes = [torch.float32] if self.exports else [torch.float32, torch.float64]
            if x.dtype in dtypes and not (type(x.shape[1]) is int and x.shape[1] == 0):
                self.windows = [_windows.window_of_level(pyramid, shape, g) for g in pyramid.grids]
        self.levels = list(zip(pyramid.grids, self.windows, strict=True))
        others = [grid for grid, window in self.levels if window is None]
        self.gatherer = Gatherer(x, pyramid, others, crops, self.exports)

    def _each_level(self, x: Tensor, by_window: Any, by_gathering: Any) -> list[Tensor]:
        channels_last = x.movedim(1, -1).contiguous() if None in self.windows else None
        # Maxima of bins that cover the map have the same maximum as the map, and are far fewer.
        may_nest = self.pyramid.reduction.merge.selects and not self.for_gradient
        may_nest &= self.pyramid.scheme in TOTAL_SCHEMES
        levels: list[Tensor] = []
        for grid, window in self.levels:
            if window:
                levels.append(by_window(x, window))
            elif may_nest and levels and max(grid) == 1 and not self.gatherer.crops:
                levels.append(by_gathering(levels[-1].movedim(1, -1), grid).movedim(-1, 1))
            else:
                levels.append(by_gathering(channels_last, grid).movedim(-1, 1))
        return levels

    def totals(self, x: Tensor) -> list[Tensor]:
        by_window = functools.partial(_windows.totals, pyramid=self.pyramid)
        return self._each_level(x, by_window, self.gatherer.totals)

    def extremes(self, x: Tensor, name: str = "max") -> list[Tensor]:
        """Floats take only the maximum."""

        def reduce(cells: Tensor, axis: int) -> Any:
            # `max` sends a tie's gradient to its first cell, if the last axis goes first. `amax`
            # would share it, but is far faster.
            return cells.max(axis).values if self.for_gradient else getattr(cells, f"a{name}")(axis)

        return self._each_level(
            x,
            functools.partial(_windows.maxima, for_gradient=self.for_gradient),
            functools.partial(self.gatherer.extremes, reduce=reduce, last_first=self.for_gradient),
        )

    def join(self, levels: list[Tensor]) -> Tensor:
        joined: Tensor = join_levels(levels, self.pyramid.options.order, torch.cat)
        return joined


def _fixed_size(size: Any) -> int:
    if type(size) is not int and torch.onnx.is_in_onnx_export():
        raise ValueError(
            "a custom scheme is a Python function, so it exports to ONNX only at a fixed size; "
            "leave the spatial axes out of dynamic_shapes, or use a named scheme"
        )
    return int(size)


def _maxima(x: Tensor, pooler: Pooler, is_float: bool) -> Tensor:
    skips_nan = pooler.pyramid.reduction.skips_nan
    if not is_float or not (skips_nan or pooler.exports):
        return pooler.join(pooler.extremes(x))
    if pooler.exports:
        return extremes_in_a_runtime(
            x, lambda cells: pooler.join(pooler.extremes(cells)), skips_nan
        )
    y = pooler.join(pooler.extremes(x.masked_fill(is_nan(x), -math.inf)))
    # A bin of -inf has either a real one, which must get the gradient, or only NaN.
    real = -pooler.join(pooler.extremes(-torch.where(x == -math.inf, x, 0)))
    return torch.where(y == -math.inf, real.masked_fill(real == 0, math.nan), y)


def extremes_in_a_runtime(
    x: Tensor, maxima_of: Callable[[Tensor], Tensor], skips_nan: bool
) -> Tensor:
    """Runtimes drop NaN, and turn -inf into a finite number. So a mark of each cell is pooled too:
    1 for -inf, 2 for any other number, and for NaN 3 or, if it is skipped, 0."""
    missing = is_nan(x)
    x = x.masked_fill(missing, -math.inf) if skips_nan else x
    marks, nans = 2 - (x == -math.inf).to(x.dtype), missing.to(x.dtype)
    y, mark = maxima_of(x), maxima_of(marks - nans if skips_nan else marks + nans)
    return y.masked_fill(mark == 1, -math.inf).masked_fill(
        mark == (0 if skips_nan else 3), math.nan
    )


def _totals(x: Tensor, pooler: Pooler, is_float: bool) -> Tensor:
    reduction = pooler.pyramid.reduction
    if not is_float or not reduction.skips_nan:
        return pooler.join(pooler.totals(x))
    missing = is_nan(x)
    y = pooler.join(pooler.totals(x.masked_fill(missing, 0)))
    if not reduction.divides:
        return y
    numbers = counted = pooler.join(pooler.totals((~missing).to(x.dtype)))
    if counts_padding(pooler.pyramid.scheme):
        counted = numbers + (1 - pooler.join(pooler.totals(torch.ones_like(x))))
    y = y / counted.masked_fill(numbers == 0, 1)
    return y.masked_fill(numbers == 0, reduction.of_no_numbers)


def _minima(x: Tensor, pooler: Pooler, is_float: bool) -> Tensor:
    if x.is_floating_point():
        return -_maxima(-x, pooler, is_float)
    return pooler.join(pooler.extremes(x, "min"))


_BY_MERGE = {"max": _maxima, "min": _minima, "add": _totals}


def _from_sizes(x: Tensor, sizes: Tensor, pyramid: Pyramid) -> tuple[list[Crop], list[Tensor]]:
    layout = pyramid.layout
    check_sizes_shape(tuple(sizes.shape), sizes.dtype == torch.bool, x.shape[0], layout)
    columns = sizes.to(x.device).reshape(-1, layout.ndim, 1).unbind(1)
    limits = zip(columns, x.shape[2:], strict=True)
    refused = [(column > limit) | (column != column.long()) for column, limit in limits]
    return [Crop(0, column.long()) for column in columns], refused


def _from_mask(x: Tensor, mask: Tensor, pyramid: Pyramid) -> tuple[list[Crop], list[Tensor]]:
    check_mask_shape(tuple(mask.shape), tuple(x.shape), pyramid.layout)
    mask = mask.to(x.device, torch.float32)
    crops = []
    for axis in range(1, mask.dim()):
        reached = mask.movedim(axis, 1).unsqueeze(-1).flatten(2).amax(2) > 0
        cells = torch.arange(mask.shape[axis], device=x.device)
        stop = (reached * (cells + 1)).amax(1, keepdim=True)
        start = torch.where(reached, cells, stop).amin(1, keepdim=True)
        crops.append(Crop(start, stop - start))
    area = functools.reduce(operator.mul, [crop.length for crop in crops])
    counts = [flags.flatten(1).long().sum(1, keepdim=True) for flags in (mask == 1, mask != 0)]
    return crops, [count != area for count in counts]


def result_dtype(x: Tensor, pyramid: Pyramid) -> torch.dtype:
    given = np.dtype(
        str(torch.half if x.dtype == torch.bfloat16 else x.dtype).removeprefix("torch.")
    )
    wanted = pyramid.reduction.result_dtype(given)
    dtype: torch.dtype = x.dtype if wanted == given else getattr(torch, wanted.name)
    return dtype


def _working_dtype(x: Tensor, result: torch.dtype, pyramid: Pyramid) -> torch.dtype:
    """One that holds every value exactly, and that PyTorch and the runtimes can reduce."""
    selects = pyramid.reduction.merge.selects
    if result.is_floating_point or (selects and x.itemsize <= 2):
        return torch.promote_types(
            result if result.is_floating_point else torch.half, torch.float32
        )
    if selects and x.dtype == torch.uint64:
        raise TypeError("neither PyTorch nor ONNX compares uint64; convert x to int64")
    return torch.int32 if selects and x.dtype == torch.int32 else torch.int64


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
    check_only_one(sizes, mask)
    crops = None
    refused: list[Tensor] = []
    if sizes is not None:
        crops, refused = _from_sizes(x, sizes, pyramid)
    elif mask is not None:
        crops, refused = _from_mask(x, mask, pyramid)
    if crops and callable(pyramid.scheme):
        raise ValueError("in a graph, a custom scheme takes no sizes or mask; use a named scheme")

    dtype, is_float = result_dtype(x, pyramid), x.is_floating_point()
    cells = x.to(_working_dtype(x, dtype, pyramid))
    pooler = Pooler(cells, pyramid, crops, for_gradient and is_float)
    y = _BY_MERGE[pyramid.reduction.merge.name](cells, pooler, is_float).to(dtype)
    refused += pooler.gatherer.refused
    if checked or not refused:
        return y
    if not dtype.is_floating_point:
        raise TypeError(
            f"a graph marks a bad size with NaN, which {dtype} lacks; convert x to float"
        )
    bad = functools.reduce(operator.or_, [flags.any(1, keepdim=True) for flags in refused])
    return y.masked_fill(bad, math.nan)
