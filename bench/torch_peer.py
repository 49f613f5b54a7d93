"""PyTorch, in either memory format."""

import numpy as np
import torch
import torch.nn.functional as F
from refusals import Unsupported, require


def as_tensor(x):
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x if x.dtype.isnative else x.astype(x.dtype.newbyteorder()))


def as_array(y):
    if isinstance(y, torch.Tensor) and y.dtype == torch.bfloat16:
        return y.view(torch.int16).numpy().view("bfloat16")
    return np.asarray(y)


def torch_level(case, shape, bins, window=None):
    kind = f"{'max' if case.reduce == 'max' else 'avg'}_pool{len(shape)}d"
    if case.scheme == "adaptive" and not window:
        adaptive = getattr(F, f"adaptive_{kind}")
        return lambda x: adaptive(x, bins)
    window = window or case.window(shape, bins)
    extra = {"ceil_mode": case.scheme == "same"}
    if case.reduce == "mean":
        extra["count_include_pad"] = case.scheme == "caffe"
    pool = getattr(F, kind)
    return lambda x: pool(x, *window, **extra)


def join(rows):
    return rows[0] if len(rows) == 1 else torch.cat(rows, 1)


def torch_model(case, shape, reduce_whole, nests):
    """PyTorch can pool the one-bin level, or reduce it; either may be the faster."""
    axes = tuple(range(2, 2 + len(shape)))
    whole = torch.amax if case.reduce == "max" else torch.mean
    steps = [(bins, None, None) for bins in case.levels]
    if nests:
        steps = list(case.steps(shape, nests))
        require(any(parent for _, parent, _ in steps))
    pools = [
        (
            bins,
            parent,
            (lambda x: whole(x, axes, True))
            if bins == 1 and reduce_whole
            else torch_level(case, shape, bins, window),
        )
        for bins, parent, window in steps
    ]

    def model(x):
        if case.reduce == "mean" and not x.is_floating_point():
            x = x.float() if x.itemsize <= 2 else x.double()
        pooled = {None: x}
        for bins, parent, pool in pools:
            pooled[bins] = pool(pooled[parent])
        levels = [pooled[bins] for bins in case.levels]
        if case.order == "channel":
            return torch.cat([level.flatten(2) for level in levels], 2).flatten(1)
        if case.order == "bin":
            return join([level.movedim(1, -1).flatten(1) for level in levels])
        return join([level.flatten(1) for level in levels])

    return model


def torch_input(case, x, channels_last):
    """A clean array is handed over in the format under test, and that costs nothing."""
    if case.memory in ("swapped", "cropped"):
        if channels_last:
            return lambda: as_tensor(x).movedim(1, -1).contiguous().movedim(-1, 1)
        return lambda: as_tensor(x)
    tensor = as_tensor(x)
    tensor = (
        tensor.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else tensor.contiguous()
    )
    return lambda: tensor


def torch_peer(channels_last, reduce_whole, nests=False):
    def prepare(case, x, threads):
        require(case.reduce in ("max", "mean") and not case.boxes)
        # Among equal cells, a nested maximum would send its gradient to another one.
        require(not nests or case.call not in ("gradient", "layer") or case.reduce == "mean")
        require(case.reduce == "mean" or case.dtype not in ("bool", "uint16"))
        require(not reduce_whole or 1 in case.levels)
        model = torch_model(case, x.shape[2:], reduce_whole, nests)
        tensor = torch_input(case, x, channels_last)
        if case.call not in ("gradient", "layer"):
            return lambda: model(tensor())
        if reduce_whole and case.reduce == "max":
            raise Unsupported  # amax shares its gradient among ties
        return training_step(model, tensor)

    return prepare


def training_step(model, tensor):
    grad = torch.ones_like(model(tensor()))

    def step():
        x = tensor().detach().requires_grad_()
        return torch.autograd.grad(model(x), x, grad)[0]

    return step
