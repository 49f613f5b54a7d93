"""Stores torchvision's outputs and gradients in torchvision.npz. It needs torchvision alone."""

from pathlib import Path

import numpy as np
import torch
from torchvision import ops

rng = np.random.default_rng(0)
x = torch.from_numpy(rng.standard_normal((2, 3, 13, 17), np.float32)).requires_grad_()
ends = np.sort(rng.uniform(-40, [110, 140], (40, 2, 2))[..., ::-1], 1).reshape(-1, 4)
ends[:3] = [0, 0, 0, 0], [-200, -200, -100, -100], [8, 8, 9, 200]
boxes = np.column_stack([rng.integers(2, size=40), ends]).astype(np.float32)
grad = torch.from_numpy(rng.random((40, 3, 3, 4), np.float32))
stored = {"x": x.detach(), "boxes": boxes, "grad": grad}
arguments = x, torch.from_numpy(boxes), (3, 4), 1 / 8
results = {"roi_pool 0": ops.roi_pool(*arguments)}
for ratio in 0, 1, 2:
    results[f"roi_align {ratio}"] = ops.roi_align(*arguments, ratio, aligned=True)
    results[f"roi_align_legacy {ratio}"] = ops.roi_align(*arguments, ratio, aligned=False)
for name, y in results.items():
    stored[name], stored[f"{name} gradient"] = y.detach(), torch.autograd.grad(y, x, grad)[0]

# A feature pyramid of one image of 256x256, as the recipe pools it.
maps = [rng.standard_normal((1, 2, 256 // s, 256 // s), np.float32) for s in (4, 8, 16, 32)]
corners = rng.uniform(0, 60, (30, 2))
pyramid_boxes = np.hstack([corners, corners + np.geomspace(8, 600, 30)[:, None]]).astype(np.float32)
features = {str(i): torch.from_numpy(each) for i, each in enumerate(maps)}
pooler = ops.MultiScaleRoIAlign(list(features), 7, 2)
stored["pyramid"] = pooler(features, [torch.from_numpy(pyramid_boxes)], [(256, 256)])
stored |= {"pyramid boxes": pyramid_boxes} | {f"map {i}": each for i, each in enumerate(maps)}
np.savez_compressed(Path(__file__).with_name("torchvision.npz"), **stored)
