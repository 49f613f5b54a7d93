"""Find the box of a stereo pair's right photograph that best matches a box of the left one.

Run export_trunk.py first. The convolutions run once for each photograph, not for each box.
"""

import argparse
import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
import skimage.data
from classify import feature_map

import sppool

STRIDE = 32  # pixels per cell
QUERY = [480, 256, 672, 448]  # the front wheel


def describe(maps, boxes):
    vectors = sppool.spp_regions(maps, boxes, (3, 2, 1), scale=1 / STRIDE)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", default="match.png")
    options = parser.parse_args()
    session = onnxruntime.InferenceSession(options.folder / "trunk.onnx")
    left, right, _ = skimage.data.stereo_motorcycle()

    height, width = right.shape[:2]
    sides = range(3 * STRIDE, 9 * STRIDE, STRIDE)
    boxes = [
        [x, y, x + across, y + down]
        for across, down in itertools.product(sides, sides)
        for x in range(0, width - across, STRIDE)
        for y in range(0, height - down, STRIDE)
    ]
    query = describe(feature_map(session, left), [QUERY])[0]
    scores = describe(feature_map(session, right), boxes) @ query
    best = boxes[scores.argmax()]
    print(f"query {QUERY}; best of {len(boxes)} boxes {best}; cosine {scores.max():.3f}")

    figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    drawings = (left, QUERY, "query"), (right, best, "best match")
    for ax, (photograph, (x1, y1, x2, y2), title) in zip(panels, drawings, strict=True):
        ax.imshow(photograph)
        ax.add_patch(plt.Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="lime", lw=2))
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
