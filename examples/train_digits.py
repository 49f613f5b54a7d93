"""Train a small SPP-net on scikit-learn's digits, at one size and at several; test at any.

With --export, it also saves the last model as one ONNX file for serve_digits.py.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from tqdm import trange

import sppool
from sppool.torch import SpatialPyramidPooling

LEVELS = (4, 2, 1)
SCHEDULES = {
    "single": lambda epoch, rng: 24,
    "alternating": lambda epoch, rng: (24, 18)[epoch % 2],
    "random": lambda epoch, rng: int(rng.integers(18, 25)),
}
TEST_SIZES = [(24, 24), (18, 18), (12, 12), (32, 32), (16, 30)]


def resize(images, size):
    return nn.functional.interpolate(images, size, mode="bilinear")


def train(images, labels, schedule, epochs):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()),
        SpatialPyramidPooling(LEVELS),
        nn.Linear(sppool.output_size(32, LEVELS), 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in trange(epochs, desc=schedule):
        inputs = resize(images, SCHEDULES[schedule](epoch, rng))
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()
    return model


def export(model, images, folder):
    """Also save images of several sizes with PyTorch's logits, for the service to check."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 1, 24, 30),),
        folder / "digits.onnx",
        input_names=["images"],
        dynamic_shapes=[{0: "batch", 2: "height", 3: "width"}],
        external_data=False,
        verbose=False,
    )
    for height, width in [*TEST_SIZES, (6, 6), (2, 57)]:
        resized = resize(images, (height, width))
        np.savez(folder / f"{height}x{width}.npz", images=resized, logits=model(resized).detach())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--export", type=Path, metavar="FOLDER")
    options = parser.parse_args()

    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    seen, held_out = train_test_split(np.arange(len(images)), random_state=0, stratify=labels)
    models = {name: train(images[seen], labels[seen], name, options.epochs) for name in SCHEDULES}

    print("Held-out accuracy. No model saw the last three sizes; `single` saw only the first.")
    print(f"{'':12}", *(f"{height}x{width}" for height, width in TEST_SIZES))
    for name, model in models.items():
        guesses = [model(resize(images[held_out], size)).argmax(1) for size in TEST_SIZES]
        print(f"{name:12}", *(f"{(g == labels[held_out]).float().mean():.3f}" for g in guesses))
    if options.export:
        export(models["random"], images[held_out[:10]], options.export)


if __name__ == "__main__":
    main()
