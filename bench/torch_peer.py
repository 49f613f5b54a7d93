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


def torch_level(case, shape, bins):
    kind = f"{'max' if case.reduce == 'max' else 'avg'}_pool{len(shape)}d"
    if case.scheme == "adaptive":
        adaptive = getattr(F, f"adaptive_{kind}")
        return lambda x: adaptive(x, bins)
    window = case.window(shape, bins)
    extra = {"ceil_mode": case.scheme == "same"}
    if case.reduce == "mean":
        extra["count_include_pad"] = case.scheme == "caffe"
    pool = getattr(F, kind)
    return lambda x: pool(x, *window, **extra)


def join(rows):
    return rows[0] if len(rows) == 1 else torch.cat(rows, 1)


def torch_model(case, shape, reduce_whole):
    """PyTorch can pool the one-bin level, or reduce it; either may be the faster."""
    axes = tuple(range(2, 2 + len(shape)))
    whole = torch.amax if case.reduce == "max" else torch.mean
    pools = [
        (lambda x: whole(x, axes, True))
        if bins == 1 and reduce_whole
        else torch_level(case, shape, bins)
        for bins in case.levels
    ]

    def model(x):
        if case.reduce == "mean" and not x.is_floating_point():
            x = x.float() if x.itemsize <= 2 else x.double()
        if case.order == "channel":
            return torch.cat([pool(x).flatten(2) for pool in pools], 2).flatten(1)
        if case.order == "bin":
            return join([pool(x).movedim(1, -1).flatten(1) for pool in pools])
        return join([pool(x).flatten(1) for pool in pools])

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


def torch_peer(channels_last, reduce_whole):
    def prepare(case, x, threads):
        require(not case.skips_nan and not case.boxes)
        require(case.reduce == "mean" or case.dtype not in ("bool", "uint16"))
        require(not reduce_whole or 1 in case.levels)
        model = torch_model(case, x.shape[2:], reduce_whole)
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
