"""Saves what users may have stored with format version 1. Run it with commit 4477def installed."""

import itertools
from pathlib import Path

import numpy as np

import sppool

FOLDER = Path(__file__).parent
LEVELS = (4, 3, 1)
SCHEMES = ["solver", "overlap", "paper", "caffe", "same", "adaptive"]
ORDERS = ["level", "channel", "bin"]
# Every scheme accepts these, and no two schemes agree on all of them.
SHAPES = {"NCL": (13,), "NHWC": (10, 13), "NCHW": (13, 22), "NCDHW": (9, 13, 14)}
BOXES = [[0, 8, 8, 120, 72], [1, -40, 24, 90, 300], [1, 33, 41, 36, 47], [0, 0, 0, 351, 207]]


def maps(layout):
    """Distinct whole numbers, so that no sum is rounded."""
    shape = SHAPES[layout]
    shape = (2, *shape, 3) if layout.endswith("C") else (2, 3, *shape)
    return (np.arange(np.prod(shape)) * 7919 % 16381.0).reshape(shape)


def results():
    for scheme, order, layout, reduce in itertools.product(
        SCHEMES, ORDERS, SHAPES, ["max", "mean"]
    ):
        options = {"scheme": scheme, "order": order, "layout": layout, "reduce": reduce}
        yield " ".join(options.values()), sppool.spp(maps(layout), LEVELS, **options)
    for projection, order, reduce in itertools.product(
        ["roi_pool", "paper"], ORDERS, ["max", "mean"]
    ):
        options = {"projection": projection, "order": order, "reduce": reduce}
        y = sppool.spp_regions(maps("NCHW"), BOXES, LEVELS, scale=1 / 16, **options)
        yield " ".join(["boxes", *options.values()]), y
    # Small sizes are where the solver changes from one window to the other.
    pairs = [(size, bins) for bins in range(1, 9) for size in range(bins, 41)]
    yield "solver edges", np.concatenate([sppool.edges(*pair, "solver") for pair in pairs])


def save_layers():
    import torch

    from sppool.torch import SpatialPyramidPooling

    layer = SpatialPyramidPooling(LEVELS, reduce="mean", scheme="caffe", order="bin")
    torch.save(layer, FOLDER / "layer.pt")
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        layer, (torch.ones(2, 3, 8, 9).double(),), dynamic_shapes=[{0: free, 2: free, 3: free}]
    )
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names folders
    torch.export.save(program, FOLDER / "program.pt2")


if __name__ == "__main__":
    np.savez_compressed(FOLDER / "results.npz", **dict(results()))
    save_layers()
