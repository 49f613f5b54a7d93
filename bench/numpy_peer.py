"""Plain numpy at its best: one axis at a time, slowest first. Also a script: IN OUT EDGES."""

import json
import sys

import numpy as np


def pool(x, levels, reduce="max", whole_kernel=False, order="level"):
    """`levels` has, for each level and axis, the (start, stop) of each bin."""
    pooled, reducer = [], getattr(np.ndarray, reduce)
    for axes in levels:
        level = x
        if all(len(edges) == 1 for edges in axes):
            level = reducer(x, tuple(range(2, x.ndim)), keepdims=True)
        for axis, edges in enumerate(axes, start=2):
            if level.shape[axis] == len(edges) == 1:
                continue
            cells = [level[(slice(None),) * axis + (slice(*edge),)] for edge in edges]
            if whole_kernel and reduce == "mean":
                kernel = -(-x.shape[axis] // len(edges))
                bins = [each.mean(axis) * (each.shape[axis] / kernel) for each in cells]
            else:
                bins = [reducer(each, axis) for each in cells]
            level = np.stack(bins, axis)
        pooled.append(level)
    return join(pooled, order)


def join(levels, order, xp=np):
    """Lay levels of (N, C, *grid) end to end."""
    pooled = [level.reshape(*level.shape[:2], -1) for level in levels]
    if order == "channel":
        pooled = [xp.concatenate(pooled, 2)]
    rows = [(y.swapaxes(1, 2) if order == "bin" else y).reshape(len(y), -1) for y in pooled]
    return rows[0] if len(rows) == 1 else xp.hstack(rows)


if __name__ == "__main__":
    np.save(sys.argv[2], pool(np.load(sys.argv[1], mmap_mode="r"), json.loads(sys.argv[3])))
