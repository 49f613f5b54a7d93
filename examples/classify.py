"""Classify photographs at their own sizes: ONNX Runtime, then sppool, then a numpy head.

Run export_trunk.py first. This process never imports PyTorch.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data

import sppool

LEVELS = (4, 2, 1)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def feature_map(session, photograph):
    image = (photograph / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return session.run(None, {"image": image.transpose(2, 0, 1)[None].astype(np.float32)})[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    session = onnxruntime.InferenceSession(folder / "trunk.onnx")
    head, labels = np.load(folder / "head.npz"), json.loads((folder / "labels.json").read_text())

    # A head trained on the pyramid would be used as it is. This one was trained on a single
    # average, so it is repeated for every bin: each bin gets a vote.
    bins = sppool.output_size(1, LEVELS)
    weight = np.tile(head["weight"], bins) / bins

    names = "chelsea", "coffee", "rocket", "astronaut"
    photographs = {name: getattr(skimage.data, name)() for name in names}
    # A thumbnail's map can have fewer cells than the pyramid has bins.
    photographs |= {f"{name} thumbnail": photographs[name][::4, ::4] for name in names[:2]}
    for name, photograph in photographs.items():
        maps = feature_map(session, photograph)
        vector = sppool.spp(maps, LEVELS, reduce="mean", order="bin")
        label = labels[(vector @ weight.T + head["bias"]).argmax()]
        print(f"{name}: {photograph.shape} -> {maps.shape} -> {vector.shape}: {label}")


if __name__ == "__main__":
    main()
