"""Fine-tune a pretrained trunk and a box head through RegionPooling, export them, and serve them.

Each picture is a page of scattered digits, and the head names the digit in each box. The model is
served from one ONNX file, and then again with its pooling cut out and done by sppool.
"""

import argparse
import timeit
from pathlib import Path

import numpy as np
import onnx.utils
import onnxruntime
import torch
from sklearn.datasets import load_digits
from transformers import ResNetModel

import sppool
from sppool.torch import RegionPooling

POOLING = {"levels": 7, "scale": 1 / 4, "projection": "roi_align", "sampling_ratio": 2}
SQUARE = 32  # pixels; each digit lies somewhere in a square of its own
HELD_OUT = 300


class BoxClassifier(torch.nn.Module):
    def __init__(self, resnet):
        super().__init__()
        self.trunk = torch.nn.Sequential(resnet.embedder, resnet.encoder.stages[0])
        self.pool = RegionPooling(**POOLING)
        self.head = torch.nn.Linear(sppool.output_size(resnet.config.hidden_sizes[0], 7), 10)

    def forward(self, image, boxes):
        return self.head(self.pool(self.trunk(image), boxes))


def draw_page(rng, digits, choices, rows, columns):
    """Return a (1, 3, H, W) picture, its (K, 4) boxes, and their labels."""
    page, boxes = np.zeros((rows * SQUARE, columns * SQUARE), np.float32), []
    chosen = rng.choice(choices, rows * columns)
    for square, image in zip(np.ndindex(rows, columns), digits.images[chosen], strict=True):
        image = np.kron(image / 8, np.ones(rng.integers(2, 5, 2)))
        top, left = np.multiply(square, SQUARE) + rng.integers(SQUARE + 1 - np.array(image.shape))
        bottom, right = top + image.shape[0], left + image.shape[1]
        page[top:bottom, left:right] = image
        boxes.append([left, top, right, bottom])
    return np.tile(page, (1, 3, 1, 1)), np.float32(boxes), digits.target[chosen]


def train(model, rng, digits, steps):
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    for _ in range(steps):
        page = draw_page(rng, digits, range(HELD_OUT, len(digits.images)), 6, 6)
        image, boxes, labels = map(torch.from_numpy, page)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(image, boxes), labels).backward()
        optimiser.step()


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def serve_whole(path):
    session = open_session(path)
    return lambda image, boxes: session.run(None, {"image": image, "boxes": boxes})[0]


def serve_with_sppool(path):
    (pooling,) = [node for node in onnx.load(path).graph.node if node.op_type == "RoiAlign"]
    maps, pooled = pooling.input[0], pooling.output[0]
    onnx.utils.extract_model(path, path.with_name("trunk.onnx"), ["image"], [maps])
    onnx.utils.extract_model(path, path.with_name("head.onnx"), [pooled, "boxes"], ["logits"])
    trunk, head = (open_session(path.with_name(f"{name}.onnx")) for name in ("trunk", "head"))

    def serve(image, boxes):
        y = sppool.spp_regions(trunk.run(None, {"image": image})[0], boxes, threads=1, **POOLING)
        return head.run(None, {pooled: y.reshape(len(y), -1, 7, 7), "boxes": boxes})[0]

    return serve


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-50", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=150)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    rng, digits, path = np.random.default_rng(0), load_digits(), options.folder / "boxes.onnx"

    # In eval mode batch normalisation keeps its statistics, and the weights still learn.
    model = BoxClassifier(ResNetModel.from_pretrained(options.model)).eval()
    train(model, rng, digits, options.steps)
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 64, 96), torch.ones(5, 4)),
        path,
        output_names=["logits"],
        dynamic_shapes={"image": {2: "height", 3: "width"}, "boxes": {0: "count"}},
        verbose=False,
    )

    image, boxes, labels = draw_page(rng, digits, range(HELD_OUT), 15, 20)
    for name, serve in ("one file", serve_whole(path)), ("with sppool", serve_with_sppool(path)):
        accuracy = np.mean(serve(image, boxes).argmax(1) == labels)
        seconds = min(timeit.repeat(lambda serve=serve: serve(image, boxes), number=1, repeat=5))
        print(f"{name}: {seconds * 1e3:.0f} ms for {len(boxes)} boxes, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
