"""sppool's kernel on CPU tensors, which it reads where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sppool._arguments.checks import Array
from sppool._arguments.inputs import view_tensor
from sppool._calls import prepared
from sppool._calls.backward import backward as gradients_of
from sppool._calls.prepared import Batch
from sppool._dtypes import BFLOAT16
from sppool._pyramid import Pyramid


def as_tensor(array: Array) -> Tensor:
    if array.dtype.names:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value


def view(tensors: Sequence[Tensor]) -> list[Array]:
    return [view_tensor(x, BFLOAT16) for x in tensors]


def collect(
    tensors: Sequence[Tensor], is_list: bool, pyramid: Pyramid, sizes: Any = None, mask: Any = None
) -> Batch:
    arrays = view(tensors)
    return prepared.collect(
        arrays if is_list else arrays[0], pyramid, on_host(sizes), on_host(mask)
    )


def forward(batch: Batch, pyramid: Pyramid) -> Tensor:
    rows = np.empty(batch.shape, batch.dtype)
    return as_tensor(prepared.pool(batch, pyramid, rows, torch.get_num_threads()))


def backward(batch: Batch, grad: Tensor, pyramid: Pyramid) -> list[Tensor]:
    rows = view_tensor(grad.float() if grad.itemsize < 4 else grad, BFLOAT16)
    if rows.shape != batch.shape:
        raise ValueError(f"grad has shape {rows.shape}; it needs {batch.shape}")
    return list(map(as_tensor, gradients_of(batch, rows, pyramid, torch.get_num_threads())))
