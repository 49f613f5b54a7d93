"""From what users pass to checked numpy arrays, without copying."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import ndarray

from sppool._checks import Array


def as_array(value: Any, name: str) -> Array:
    array = value if type(value) is ndarray else _view(value, name)
    if array.dtype.kind not in "fiub":
        found = f"has dtype {array.dtype}" if array.ndim else f"is a {type(value).__name__}"
        raise TypeError(
            f"{name} {found}; pass an array of real numbers or bools, or a list of such arrays"
        )
    return array


def _view(value: Any, name: str) -> Array:
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; use .filled(...)")
    try:
        if is_instance(value, "torch", "Tensor"):
            return np.asarray(value.detach().resolve_neg().numpy())
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise TypeError(
            f"numpy cannot view {name} as an array; pass one that is rectangular, on the CPU and "
            f"of a dtype such as float32, or a list of numpy arrays ({error})"
        ) from error


def is_instance(value: Any, module: str, name: str) -> bool:
    """Does not import the module: if nothing else has, `value` is not from it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def check_out(out: Any, shape: tuple[int, ...], dtype: Any, inputs: Iterable[Array]) -> Array:
    if not isinstance(out, ndarray) or is_instance(out, "numpy.ma", "MaskedArray"):
        raise TypeError(f"out must be a plain numpy array, not a {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}; it needs {dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; it needs {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    if not out.flags.c_contiguous:
        raise ValueError("out is not C-contiguous; pass a contiguous array")
    if any(np.may_share_memory(out, array) for array in inputs):
        raise ValueError("out overlaps the memory of an input; pass a separate array")
    return out
