"""From what users pass to checked numpy arrays, without copying."""

import sys
from typing import Any

import numpy as np
from numpy import ndarray

from sppool import _native
from sppool._checks import Array, has_items
from sppool._dtypes import BFLOAT16_TO_FLOAT32, Dtype, is_real, widened

_NUMBERS = {int, float, bool}
_PYTHON_DATA = (list, tuple, int, float, np.generic)
_MAX_NESTING = 6


class _MaskedError(TypeError):
    pass


def is_instance(value: Any, module: str, name: str) -> bool:
    """Does not import the module: if nothing else has, `value` is not from it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "numblocks")


def as_list(x: Any) -> list[Any] | None:
    """The items of `x`, if it is a container of arrays. Nested lists of numbers are one array."""
    if isinstance(x, list | tuple):
        return list(x) if not x or not all(isinstance(item, _PYTHON_DATA) for item in x) else None
    holds_objects = isinstance(x, ndarray) or is_instance(x, "pandas", "Series")
    if holds_objects and x.dtype == object and x.ndim == 1 and all(map(has_items, x)):
        return list(x)
    return None


def as_array(value: Any, name: str) -> Array:
    try:
        array = value if type(value) is ndarray else _view(value)
    except _MaskedError:
        raise TypeError(
            f"{name} is a masked array, or holds one, and its mask would be ignored; pass "
            '.filled(np.nan) of it as floats, with reduce="nanmax" or "nanmean"'
        ) from None
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise TypeError(
            f"numpy cannot view {name} as an array; pass one that is rectangular, on the CPU and "
            f"of a dtype such as float32 ({error})"
        ) from error
    if not is_real(array.dtype):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        found = f"has dtype {array.dtype}" if array.ndim else f"is a {kind}"
        raise TypeError(
            f"{name} {found}; pass an array of real numbers or bools, or a list of such arrays"
        )
    return array


def as_numbers(value: Any, name: str) -> Array:
    """For arguments on which numpy itself will work."""
    return widened(as_array(value, name))


def _view(value: Any) -> Array:
    if is_instance(value, "torch", "Tensor"):
        return view_tensor(value, BFLOAT16_TO_FLOAT32)
    if isinstance(value, list | tuple):
        return np.asarray(_view_items(value, _MAX_NESTING))
    if is_dask(value):
        value = value.compute()  # numpy's own conversion would drop a mask
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array = np.asanyarray(value)
    if is_instance(array, "numpy.ma", "MaskedArray"):
        raise _MaskedError
    return np.asarray(array)


def _view_items(items: Any, depth: int) -> Any:
    if not depth or set(map(type, items)) <= _NUMBERS:
        return items
    return [
        _view_items(item, depth - 1) if isinstance(item, list | tuple) else _view_item(item)
        for item in items
    ]


def _view_item(item: Any) -> Array:
    array = _view(item)
    return widened(array) if array.dtype == BFLOAT16_TO_FLOAT32 else array


def view_tensor(tensor: Any, bfloat16: Dtype) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise TypeError(f"it is on {tensor.device}")
    is_bfloat16 = tensor.dtype == torch.bfloat16
    plain = tensor.resolve_neg().view(torch.int16) if is_bfloat16 else tensor
    array: Array = plain.numpy(force=True)
    return array.view(bfloat16) if is_bfloat16 else array


def check_out(out: Any, shape: tuple[int, ...], dtype: Dtype) -> None:
    if not isinstance(out, ndarray) or is_instance(out, "numpy.ma", "MaskedArray"):
        raise TypeError(f"out must be a plain numpy array, not a {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}; it needs {dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; it needs {shape}")
    flags = out.flags
    if not flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    if not flags.c_contiguous:
        raise ValueError("out is not C-contiguous; pass a contiguous array")


def check_separate(outs: list[Array], inputs: list[Array]) -> None:
    if _native.overlap(outs, inputs):
        others = "an input" if len(outs) == 1 else "an input, or its items overlap each other"
        raise ValueError(f"out overlaps the memory of {others}; pass a separate array")


def result_for(out: Any, shape: tuple[int, ...], dtype: Dtype, inputs: list[Array]) -> Array:
    """A new array, or else the checked `out`."""
    if out is None:
        return np.empty(shape, dtype)
    check_out(out, shape, dtype)
    check_separate([out], inputs)
    checked: Array = out
    return checked
