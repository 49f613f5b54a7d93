"""Pictures of bins and of the solver's choices. Needs the `plot` extra."""

import itertools
from typing import Any

import numpy as np

try:
    import matplotlib.pyplot as plt
except ImportError as error:
    raise ImportError("plotting needs matplotlib; install it, or sppool's plot extra") from error
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

import sppool
from sppool._arguments import checks
from sppool._arguments.checks import Levels
from sppool._arguments.inputs import as_numbers
from sppool._geometry import check_scheme, fault_of, window_of
from sppool._schemes import WINDOWS, Scheme

__all__ = ["feasible_region", "pyramid"]

_MAX_SIZE = 1024  # of feasible_region, whose points grow with the square of it


def pyramid(
    shape: Any, levels: Levels = (4, 2, 1), *, scheme: Scheme = "auto", ax: Any = None
) -> Any:
    """Draw each level's bins over a map. Overlap is darker, and padding is hatched.

    `shape` is (H, W), or a picture to draw on: an (H, W) map or an (H, W, 3 or 4) image.
    `ax` has one Axes for each level, and is returned; by default it is a new array of them.
    """
    shape = as_numbers(shape, "shape")
    picture = shape if shape.ndim > 1 else None
    if picture is None and shape.shape != (2,):
        raise ValueError(f"shape is {shape}; give (H, W), or an image")
    sizes = shape if picture is None else picture.shape[:2]
    height, width = (checks.integer("shape", size) for size in sizes)
    grids, scheme = checks.grids(levels, 2), check_scheme(scheme)
    laid = [
        (_unclipped(height, rows, scheme), _unclipped(width, cols, scheme)) for rows, cols in grids
    ]
    if ax is None:
        size = (3.2 * len(grids), 0.7 + 3 * min(height / width, 1.5))
        ax = plt.subplots(1, len(grids), figsize=size, squeeze=False, layout="constrained")[1][0]
    if np.size(ax) != len(grids):
        raise ValueError(f"ax has {np.size(ax)} Axes; it needs {len(grids)}, one for each level")

    for panel, (rows, columns) in zip(np.ravel(ax), laid, strict=True):
        if picture is not None:
            panel.imshow(picture, cmap="gray", extent=(0, width, height, 0), zorder=1)
        elif max(height, width) <= 64:
            panel.hlines(range(height), 0, width, "0.85", linewidth=0.5, zorder=2)
            panel.vlines(range(width), 0, height, "0.85", linewidth=0.5, zorder=2)
        _draw_bins(panel, rows, columns, height, width)
        panel.set_title(f"{len(rows)}×{len(columns)} bins over {height}×{width}")
    return ax


def _unclipped(size: int, bins: int, scheme: Scheme) -> list[tuple[int, int]]:
    laid, window = sppool.edges(size, bins, scheme), window_of(size, bins, scheme)
    if window is None:
        return list(laid)
    starts = [index * window.stride - window.padding for index in range(bins)]
    return [(start, start + window.kernel) for start in starts]


def _draw_bins(ax: Axes, rows: Any, columns: Any, height: int, width: int) -> None:
    top, bottom = min(0, np.min(rows)), max(height, np.max(rows))
    left, right = min(0, np.min(columns)), max(width, np.max(columns))
    padded = (left, top), right - left, bottom - top
    ax.add_patch(Rectangle(*padded, fill=False, hatch="////", color="0.7", zorder=0))
    ax.add_patch(Rectangle((0, 0), width, height, facecolor="w", edgecolor="k", zorder=0.5))
    for (y0, y1), (x0, x1) in itertools.product(rows, columns):
        style: Any = {"facecolor": (0.12, 0.47, 0.71, 0.2), "edgecolor": "C0", "gid": "bin"}
        ax.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, zorder=3, clip_on=False, **style))
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", frame_on=False)
    _integer_ticks(ax)


def feasible_region(size: int, bins: int, *, ax: Axes | None = None) -> Axes:
    """Draw the (stride, kernel) region, its feasible windows, and each scheme's choice."""
    size, bins = checks.integer("size", size, most=_MAX_SIZE), checks.bin_count("bins", bins)
    if bins > size:
        raise ValueError(f"no window lays {bins} bins over a size of {size}; there is no region")
    if ax is None:
        ax = plt.subplots(figsize=(7, 4.2), layout="constrained")[1]

    widest = size / max(bins - 1, 1)
    strides = np.array([1, size / bins, widest])
    kernels = np.maximum(strides, size - (bins - 1) * strides)
    ax.fill_between(strides, kernels, size, color="C0", alpha=0.15, label="bounds without padding")
    points = sorted({(window.stride, window.kernel) for window in sppool.feasible(size, bins)})
    strides, kernels = np.transpose(points)
    ax.scatter(strides, kernels, s=min(16, 600 / size), color="k", label="feasible", zorder=3)

    # Growing outlines, so that schemes which agree stay visible.
    for index, (name, marker) in enumerate(zip(WINDOWS, itertools.cycle("os^Dp*"))):
        window, fault = window_of(size, bins, name), fault_of(size, bins, name)
        if window:
            label = f"{name} {tuple(window)}" + (f":\n{fault}" if fault else "")
            style: Any = {"marker": marker, "mfc": "none", "ms": 9 + 4 * index, "ls": "none"}
            ax.plot(window.stride, window.kernel, color=f"C{index + 1}", label=label, **style)
    ax.set(xlabel="stride", ylabel="kernel", title=f"{bins} bins over a size of {size}")
    ax.margins(0.12)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=0.6, labelspacing=1)
    _integer_ticks(ax)
    return ax


def _integer_ticks(ax: Axes) -> None:
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
