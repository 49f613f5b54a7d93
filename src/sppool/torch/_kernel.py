"""sppool's kernel on CPU tensors, which it reads where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sppool import _backward, _batch
from sppool._batch import Batch
from sppool._checks import Array
from sppool._dtypes import BFLOAT16
from sppool._inputs import view_tensor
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
    return _batch.collect(arrays if is_list else arrays[0], pyramid, on_host(sizes), on_host(mask))


def forward(batch: Batch, pyramid: Pyramid) -> Tensor:
    rows = np.empty(batch.shape, batch.dtype)
    return as_tensor(_batch.pool(batch, pyramid, rows, torch.get_num_threads()))


def backward(batch: Batch, grad: Tensor, pyramid: Pyramid) -> list[Tensor]:
    rows = view_tensor(grad.float() if grad.itemsize < 4 else grad, BFLOAT16)
    if rows.shape != batch.shape:
        raise ValueError(f"grad has shape {rows.shape}; it needs {batch.shape}")
    return list(map(as_tensor, _backward.backward(batch, rows, pyramid, torch.get_num_threads())))
