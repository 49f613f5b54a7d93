"""Time against the number of bins, for an image and a waveform: curves.py OUT.png"""

import functools
import sys
import timeit

import matplotlib.pyplot as plt
import numpy as np
from floor import floors

import sppool

INPUTS = {
    "a 1080×1920 image": ((1080, 1920), "CHW", 2500),
    "a waveform of 48,000 cells": ((48_000,), "CL", 65_536),
}
PLANES = 1, 8, 64
MOST_OUTPUT = 1 << 26


def milliseconds(call):
    return 1e3 * min(timeit.repeat(call, number=1, repeat=5))


def draw_curves(ax, shape, layout, most_bins):
    for colour, planes in enumerate(PLANES):
        x = np.random.default_rng(0).random((planes, *shape), np.float32)
        counts = np.unique(np.geomspace(1, most_bins, 24).astype(int)).tolist()
        sizes = {bins: sppool.output_size(planes, bins, layout=layout) for bins in counts}
        counts = [bins for bins in counts if sizes[bins] <= MOST_OUTPUT]
        for scheme, style in ("adaptive", "-"), ("solver", "--"):
            pool = functools.partial(sppool.spp, x, scheme=scheme, layout=layout, threads=1)
            times = [milliseconds(functools.partial(pool, bins)) for bins in counts]
            ax.loglog(counts, times, style, color=f"C{colour}", label=f"C = {planes}, {scheme}")
        times = [min(map(milliseconds, floors([x], sizes[bins] * x.itemsize))) for bins in counts]
        ax.loglog(counts, times, ":", color=f"C{colour}", label=f"C = {planes}, the floor")


if __name__ == "__main__":
    figure, panels = plt.subplots(1, 2, figsize=(10.5, 4), layout="constrained")
    for ax, (title, description) in zip(panels, INPUTS.items(), strict=True):
        draw_curves(ax, *description)
        ax.set(
            title=f"float32 max of {title}", xlabel="bins along each axis", ylabel="milliseconds"
        )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(sys.argv[1], dpi=85)
