"""torchvision, whose CPU build conda-forge has. Without it, it drops out."""

import importlib.util

import torch
from refusals import require
from torch_peer import join, torch_input, training_step


def torchvision_peer(case, x, threads):
    require(importlib.util.find_spec("torchvision") and case.dtype == "float32")
    require(case.order == "level" and (case.aligns or case.reduce == "max"))
    from torchvision import ops

    boxes, tensor = torch.from_numpy(case.box_table()), torch_input(case, x, False)

    def level(x, bins):
        if case.aligns:
            return ops.roi_align(x, boxes, bins, 1 / 16, case.sampling_ratio, aligned=True)
        return ops.roi_pool(x, boxes, bins, 1 / 16)

    def model(x):
        return join([level(x, bins).flatten(1) for bins in case.levels])

    return training_step(model, tensor) if case.call == "box layer" else lambda: model(tensor())
