"""Export a pretrained ResNet's convolutions to ONNX, for any height and width, and its head.

The other examples read the folder that this writes. Only this step needs PyTorch.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from transformers import ResNetForImageClassification


class Trunk(torch.nn.Module):
    def __init__(self, resnet):
        super().__init__()
        self.resnet = resnet

    def forward(self, image):
        return self.resnet.encoder(self.resnet.embedder(image)).last_hidden_state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-50", help="a hub name or a folder")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    model = ResNetForImageClassification.from_pretrained(options.model)
    torch.onnx.export(
        Trunk(model.resnet).eval(),
        (torch.zeros(1, 3, 224, 256),),
        options.folder / "trunk.onnx",
        dynamic_shapes={"image": {2: "height", 3: "width"}},
        verbose=False,
    )
    head = model.classifier[-1].state_dict()
    np.savez(options.folder / "head.npz", **{name: value.numpy() for name, value in head.items()})
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    (options.folder / "labels.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    main()
