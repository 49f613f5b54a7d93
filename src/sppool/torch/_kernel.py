"""sppool's kernel on CPU tensors, which it reads where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sppool._arguments.checks import Array
from sppool._arguments.inputs import view_tensor
from sppool._calls.backward import backward as gradients_of
from sppool._calls.prepared import prepare
from sppool._dtypes import BFLOAT16
from sppool._native import Call


def as_tensor(array: Array) -> Tensor:
    if array.dtype.names:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value


def view(tensors: Sequence[Tensor]) -> list[Array]:
    return [view_tensor(x, BFLOAT16) for x in tensors]


def prepare_tensors(
    tensors: Sequence[Tensor], is_list: bool, options: Sequence[Any], sizes: Any, mask: Any
) -> tuple[Call, list[Array]]:
    """`options` are the levels, reduce, scheme, layout and order."""
    arrays = view(tensors)
    levels, reduce, scheme, layout, order = options
    x = arrays if is_list else arrays[0]
    return prepare(x, levels, reduce, scheme, layout, order, on_host(sizes), on_host(mask))


def forward(call: Call, arrays: list[Array]) -> Tensor:
    return as_tensor(call.pool(arrays, None, torch.get_num_threads()))


def backward(call: Call, arrays: list[Array], grad: Tensor) -> list[Tensor]:
    bins = view_tensor(grad.float() if grad.itemsize < 4 else grad, BFLOAT16)
    if bins.shape != call.shape:
        raise ValueError(f"grad has shape {bins.shape}; it needs {call.shape}")
    return list(map(as_tensor, gradients_of(call, arrays, bins, torch.get_num_threads())))
