"""Saves what users may have stored with format version 2. Run it with commit 5034fcd installed.

All three use the default scheme of that release, the solver, whose 16 bins over 25 cells are each
10 cells wide.
"""

import pickle
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
LEVELS = (16, 2)
MAPS = (np.arange(2 * 25 * 31 * 3) * 7919 % 16381.0).reshape(2, 25, 31, 3)  # NHWC
SIZES = np.array([(25, 31), (23, 27)])
MASK = (np.arange(25)[:, None] >= [[[0]], [[2]]]) & np.ones(31, bool)


def save():
    import torch

    from sppool.sklearn import SpatialPyramidTransformer
    from sppool.torch import SpatialPyramidPooling

    x, layer = torch.from_numpy(MAPS), SpatialPyramidPooling(LEVELS, layout="NHWC")
    torch.save(layer, FOLDER / "layer.pt")
    results = {"layer": layer(x)}
    for name, padding in ("sizes", SIZES), ("mask", MASK):
        padding = {name: torch.from_numpy(padding)}
        program = torch.export.export(layer, (x,), padding)
        program.example_inputs = None
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names folders
        torch.export.save(program, FOLDER / f"{name}.pt2")
        results[name] = layer(x, **padding)
    transformer = SpatialPyramidTransformer(LEVELS, layout="HWC").fit(MAPS)
    (FOLDER / "transformer.pickle").write_bytes(pickle.dumps(transformer))
    np.savez_compressed(FOLDER / "results.npz", transformer=transformer.transform(MAPS), **results)


if __name__ == "__main__":
    save()
