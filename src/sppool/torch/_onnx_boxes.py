"""Boxes in standard ONNX: `RoiAlign`, or else each bin as a box of its own with whole corners.

`MaxRoiPool` would lay a level's edges in float32, where they can overshoot. One bin has none.
"""

import math
from typing import Any

import torch
from torch import Tensor

from sppool._arguments.boxes import ALIGNED
from sppool._pyramid import Pyramid, join_levels
from sppool.torch._tensor_form import extremes_in_a_runtime, is_nan, result_dtype

SLICE_SLACK = 1e-9  # as in the driver


def pool_boxes_in_onnx(
    maps: list[Tensor],
    boxes: Tensor,
    pyramid: Pyramid,
    scales: list[float],
    projection: str,
    sampling_ratio: int,
) -> Tensor:
    dtype = result_dtype(maps[0], pyramid)
    if not dtype.is_floating_point or dtype == torch.float64:
        raise TypeError(f"ONNX Runtime pools boxes in float32, not {dtype}; convert x to float32")
    index = boxes[:, 0].long() if boxes.shape[1] % 2 else torch.zeros_like(boxes[:, 0]).long()
    corners, y, first = boxes[:, boxes.shape[1] % 2 :], None, 0
    for x, scale in zip(maps, scales, strict=True):
        own_index, own_corners = index, corners
        if len(maps) > 1:  # every map pools every box; those of other maps shrink to a point
            is_own = (index >= first) & (index < first + x.shape[0])
            own_index = torch.where(is_own, index - first, 0)
            own_corners = torch.where(is_own[:, None], corners, 0)
        if projection in ALIGNED:
            options = scale or 1.0, sampling_ratio, projection == "roi_align"
            levels = [_align(x, own_index, own_corners, grid, *options) for grid in pyramid.grids]
        else:
            levels = _pool_cells(
                x.float(), own_index, own_corners, pyramid, scale or 1.0, projection
            )
        own = join_levels(levels, pyramid.options.order, torch.cat)
        y = own if y is None else torch.where(is_own[:, None], own, y)
        first += x.shape[0]
    pooled: Any = y
    result: Tensor = pooled.to(dtype)
    return result


def _align(
    x: Tensor, index: Tensor, corners: Tensor, grid: Any, scale: float, ratio: int, aligned: bool
) -> Tensor:
    attributes: dict[str, Any] = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": grid[0],
        "output_width": grid[1],
        "sampling_ratio": ratio,
        "spatial_scale": scale,
    }
    inputs, shape = [x.float(), corners.float(), index], [index.shape[0], x.shape[1], *grid]
    return torch.onnx.ops.symbolic("RoiAlign", inputs, attributes, dtype=torch.float32, shape=shape)


def _project(low: Tensor, high: Tensor, size: Any, scale: float, projection: str) -> list[Tensor]:
    """The first cell of each side, and the one after its last. See _native/boxes/sides.pxi."""
    limit = torch.zeros_like(low, dtype=torch.float64) + size
    if projection == "roi_pool":
        scaled = [(corner.float() * scale).double() for corner in (low, high)]
        first, last = (each.sign() * (each.abs() + 0.5).floor() for each in scaled)
        return [first.long(), last.long() + 1]
    low, high = (
        corner.double() * torch.tensor(scale, dtype=torch.float64) for corner in (low, high)
    )
    if projection == "slice":
        first = (low + SLICE_SLACK).floor().clamp(min=0).minimum(limit)
        stop = (high - SLICE_SLACK).ceil().minimum(limit).maximum(first)
        return [first.long(), torch.where(low < high, stop, first).long()]
    low, high = (corner.clamp(min=-2).minimum(limit + 2) for corner in (low, high))
    first, last = low.floor() + 1, high.ceil() - 1
    middle = ((first + last) / 2).floor()
    first, last = (
        torch.where(first > last, middle, each).clamp(min=0).minimum(limit - 1)
        for each in (first, last)
    )
    return [first.long(), last.long() + 1]


def _lay(first: Tensor, stop: Tensor, bins: int, size: Any, partitions: bool) -> list[Tensor]:
    """Starts and stops, shaped (boxes, bins)."""
    index, cells = torch.arange(bins), (stop - first)[:, None]
    starts = index * cells // bins
    stops = ((index + 1) * cells + (0 if partitions else bins - 1)) // bins
    limit = torch.zeros_like(starts) + size
    return [(first[:, None] + each).clamp(min=0).minimum(limit) for each in (starts, stops)]


def _pool_cells(
    x: Tensor, index: Tensor, corners: Tensor, pyramid: Pyramid, scale: float, projection: str
) -> list[Tensor]:
    ndim, reduction = x.dim() - 2, pyramid.reduction
    x = x if ndim == 2 else x[:, :, None]
    sides = [
        _project(corners[:, axis], corners[:, ndim + axis], x.shape[3 - axis], scale, projection)
        for axis in range(ndim)
    ]
    across, down = sides if ndim == 2 else [sides[0], [index * 0, index * 0 + 1]]
    levels = []
    for grid in pyramid.grids:
        rows, columns = grid if ndim == 2 else (1, *grid)
        top, bottom = _lay(down[0], down[1], rows, x.shape[2], reduction.is_total)
        left, right = _lay(across[0], across[1], columns, x.shape[3], reduction.is_total)
        edges = (
            index[:, None, None],
            left[:, None],
            top[..., None],
            right[:, None],
            bottom[..., None],
        )
        bins = torch.stack(torch.broadcast_tensors(*edges), 3).flatten(0, 2)
        pool = _extremes if reduction.merge.selects else _totals
        y = pool(x, bins, pyramid)
        is_empty = (bins[:, 3:] <= bins[:, 1:3]).any(1, keepdim=True)
        y = y.masked_fill(is_empty, reduction.of_no_numbers if reduction.skips_nan else 0)
        levels.append(y.reshape(index.shape[0], rows * columns, x.shape[1]).mT)
    return levels


def _extremes(x: Tensor, bins: Tensor, pyramid: Pyramid) -> Tensor:
    """`bins` has rows of a sample, left, top, right and bottom. Return (bins, C)."""
    inclusive = torch.cat([bins[:, :3], bins[:, 3:] - 1], 1).float()

    def pool(cells: Tensor) -> Tensor:
        shape = [bins.shape[0], x.shape[1], 1, 1]
        return torch.onnx.ops.symbolic(
            "MaxRoiPool", [cells, inclusive], {"pooled_shape": [1, 1]}, dtype=x.dtype, shape=shape
        ).flatten(1)

    sign = {"max": 1, "min": -1}[pyramid.reduction.merge.name]
    return extremes_in_a_runtime(x * sign, pool, pyramid.reduction.skips_nan) * sign


def _totals(x: Tensor, bins: Tensor, pyramid: Pyramid) -> Tensor:
    """RoiAlign samples such a bin at the centres of its cells, but also reads their neighbours.

    So it gets only finite cells, and the others are counted.
    """
    reduction, cells = pyramid.reduction, (bins[:, 3:] - bins[:, 1:3]).prod(1, keepdim=True)

    def mean_of(values: Tensor) -> Tensor:
        return _align(values, bins[:, 0], bins[:, 1:], (1, 1), 1.0, 0, True).flatten(1)

    kinds = is_nan(x), x == math.inf, x == -math.inf
    y = mean_of(x.masked_fill(kinds[0] | kinds[1] | kinds[2], 0))
    nans, highs, lows = ((mean_of(kind) * cells).round() for kind in kinds)
    if not reduction.divides:
        y = y * cells
    elif reduction.skips_nan:
        y = (y * (cells / (cells - nans))).masked_fill(nans == cells, reduction.of_no_numbers)
    y = y.masked_fill(highs > 0, math.inf).masked_fill(lows > 0, -math.inf)
    spoilt = (highs > 0) & (lows > 0)
    return y.masked_fill(spoilt if reduction.skips_nan else spoilt | (nans > 0), math.nan)
