"""Draws the pictures of the tutorial and of the architecture page."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
from matplotlib.patches import Rectangle

import sppool
from sppool import plot

LEVELS = (4, 2, 1)


def pyramid():
    figure, rows = plt.subplots(2, 3, figsize=(8, 4.6), height_ratios=[2, 3], layout="constrained")
    for panels, photograph in zip(
        rows, [skimage.data.chelsea(), skimage.data.astronaut()], strict=True
    ):
        plot.pyramid(photograph, LEVELS, ax=panels)
        for ax in panels:
            ax.set(xticks=[], yticks=[])
            plt.setp([p for p in ax.patches if p.get_gid()], facecolor="none", edgecolor="w", lw=2)
    return figure


def vector():
    y = sppool.spp(skimage.data.chelsea(), LEVELS, reduce="mean", layout="HWC")
    figure, panels = plt.subplot_mosaic("yyy;abc", figsize=(8, 4), layout="constrained")
    places = sppool.split(np.arange(len(y)), LEVELS)
    for name, level, own in zip("abc", sppool.split(y, LEVELS), places, strict=True):
        for colour, channel, columns in zip(["C3", "C2", "C0"], level, own, strict=True):
            panels["y"].bar(columns.ravel(), channel.ravel(), color=colour)
        title = f"{level.shape[1]}×{level.shape[2]}"
        panels["y"].text(own.mean(), 170, title, ha="center")
        panels[name].imshow(level.transpose(1, 2, 0) / 255)
        panels[name].set(title=f"{title}: numbers {own.min()} to {own.max()}", xticks=[], yticks=[])
    panels["y"].set(ylim=(0, 195), ylabel="mean of the bin", xlabel="place in the vector")
    return figure


def schemes():
    captions = {
        "auto": "auto: equal windows,\npadded at the ends",
        "adaptive": "adaptive: even bins,\nrounded outwards",
        "partition": "partition: each cell\nin one bin",
    }
    figure, ax = plt.subplots(figsize=(8, 2.8), layout="constrained")
    for row, scheme in enumerate(captions):
        for index, (start, stop) in enumerate(sppool.edges(13, 4, scheme)):
            ax.barh(row - 0.15 + 0.3 * (index % 2), stop - start, 0.28, start, color=f"C{index}")
    ax.set(xticks=range(14), xlabel="cell", xlim=(0, 13), ylim=(2.5, -0.5))
    ax.set_yticks(range(3), captions.values())
    ax.grid(axis="x")
    return figure


def draw_cells(ax, title, rows, columns, size=13):
    ax.hlines(range(size + 1), 0, size, "0.85", linewidth=0.5)
    ax.vlines(range(size + 1), 0, size, "0.85", linewidth=0.5)
    ax.hlines(rows, min(columns), max(columns), "C0")
    ax.vlines(columns, min(rows), max(rows), "C0")
    ax.set(title=title, xlim=(-0.1, size + 0.1), ylim=(size + 0.1, -0.1), aspect="equal")
    ax.set(xticks=columns, yticks=rows, frame_on=False)


def one_call():
    cuts = np.unique([sppool.edges(13, bins)[i] for bins in LEVELS for i in range(bins)])
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.2), layout="constrained")
    draw_cells(panels[0], "52 slots: the columns of 4 bands", cuts, range(14))
    draw_cells(panels[1], "16 pieces, here also the 4×4 bins", cuts, cuts)
    halves = np.unique(sppool.edges(13, 2))
    draw_cells(panels[2], "2×2 bins, each from four of those", halves, halves)
    return figure


def one_box():
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.2), layout="constrained")
    for ax, title in zip(
        panels, ["a box with 2×2 bins", "max: 4 taps", "mean: 4 taps"], strict=True
    ):
        draw_cells(ax, title, [2, 5, 8], [3, 6, 9])
    for ax, windows in (panels[1], [(0, 2), (1, 2)]), (panels[2], [(0, 2), (2, 1)]):
        for top, height in windows:
            for left, width in windows:
                style = {"facecolor": (1, 0.5, 0, 0.3), "edgecolor": "C1", "zorder": 3}
                ax.add_patch(Rectangle((3 + left, 2 + top), width, height, **style))
    return figure


if __name__ == "__main__":
    drawings = {"tutorial": [pyramid, vector, schemes], "architecture": [one_call, one_box]}
    for page, functions in drawings.items():
        for draw in functions:
            name = f"{page}-{draw.__name__.replace('_', '-')}.png"
            draw().savefig(Path(__file__).with_name(name), dpi=80)
