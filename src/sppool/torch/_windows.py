"""Levels that are one ordinary window, in PyTorch's own pooling operators."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sppool import _geometry
from sppool._pyramid import Pyramid
from sppool._schemes import Window, count_windows, counts_padding

# These operators add a window's cells one after another. So many round by less than 1e-5.
MOST_SUMMED_CELLS = 160


def window_of_level(pyramid: Pyramid, shape: Any, grid: tuple[int, ...]) -> Window | None:
    """Each field has an entry for each axis. None if no legal window serves."""
    windows = []
    for size, bins in zip(shape, grid, strict=True):
        window = _geometry.window_of(size, bins, pyramid.scheme)
        if window is None or count_windows(size, window) != bins or pyramid.scheme == "same":
            window = _geometry.fit_window(size, _geometry.edges(size, bins, pyramid.scheme))
        if window is None or 2 * window.padding > window.kernel:
            return None
        if not pyramid.reduction.merge.selects and window.kernel > MOST_SUMMED_CELLS:
            return None
        windows.append(window)
    return Window(*zip(*windows, strict=True))


def maxima(x: Tensor, window: Window, for_gradient: bool) -> Tensor:
    pool = getattr(F, f"max_pool{x.dim() - 2}d")
    if not for_gradient:
        y: Tensor = pool(x, *window)
        return y
    # The operator would give the gradient to a bin's last NaN, and ours goes to its first.
    _, winners = pool(x.detach(), *window, return_indices=True)
    has_nan, first_nan = pool(x.isnan().to(x.dtype), *window, return_indices=True)
    winners = torch.where(has_nan > 0, first_nan, winners)
    return x.flatten(2).gather(2, winners.flatten(2)).view_as(winners)


def totals(x: Tensor, window: Window, pyramid: Pyramid) -> Tensor:
    """Means, or sums."""
    pool, cells = getattr(F, f"avg_pool{x.dim() - 2}d"), math.prod(window.kernel)
    divides = pyramid.reduction.divides
    steps = [window]
    if cells > MOST_SUMMED_CELLS:
        steps = [_along(window, axis) for axis in range(x.dim() - 2)]
    # Scaling by a power of two is exact, and keeps the operator's sums from overflowing.
    scale = 2.0 ** max([math.prod(step.kernel) for step in steps]).bit_length()
    y = x * (1 / scale)
    for step in steps:
        y = pool(y, *step, count_include_pad=not divides or counts_padding(pyramid.scheme))
    return y * (scale if divides else scale * cells)


def _along(window: Window, axis: int) -> Window:
    """The window on one axis, and single cells on the others."""
    fields = zip(window, (1, 1, 0), strict=True)
    return Window(
        *[[own if i == axis else other for i, own in enumerate(field)] for field, other in fields]
    )
