"""From what users pass to checked numpy arrays, without copying."""

import sys
from typing import Any

import numpy as np
from numpy import ndarray

from sppool import _native
from sppool._arguments.checks import Array
from sppool._arguments.masked import MaskedCellsError, mask_of, without_mask
from sppool._dtypes import BFLOAT16_TO_FLOAT32, Dtype, is_real, widened
from sppool._reductions import Reduction

_NUMBERS = {int, float, bool}
_PYTHON_DATA = (list, tuple, int, float, np.generic)
_MAX_NESTING = 6


def is_instance(value: Any, module: str, name: str) -> bool:
    """Does not import the module: if nothing else has, `value` is not from it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_dask(value: Any) -> bool:
    # The type is asked, since a delayed object claims to have any attribute.
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "numblocks")


def as_list(x: Any) -> list[Any] | None:
    """The items of `x`, if it is a container of arrays. Nested lists of numbers are one array."""
    if isinstance(x, list | tuple):
        return list(x) if not x or not all(isinstance(item, _PYTHON_DATA) for item in x) else None
    holds_objects = isinstance(x, ndarray) or is_instance(x, "pandas", "Series")
    if holds_objects and x.dtype == object and x.ndim == 1 and not any(map(np.isscalar, x)):
        return list(x)
    return None


def as_array(value: Any, name: str, reduction: Reduction | None = None) -> Array:
    """For maps, the `reduction` says what becomes of masked cells."""
    try:
        array = value if type(value) is ndarray else _view(value, reduction)
    except MaskedCellsError as error:
        raise TypeError(f"{name} {error}") from None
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


def _view(value: Any, reduction: Reduction | None) -> Array:
    if is_instance(value, "torch", "Tensor"):
        return view_tensor(value, BFLOAT16_TO_FLOAT32)
    if isinstance(value, list | tuple):
        return np.asarray(_view_items(value, reduction, _MAX_NESTING))
    if is_dask(value):
        value = value.compute()  # numpy's own conversion would drop a mask
    elif hasattr(type(value), "__dask_graph__") and not hasattr(type(value), "__array__"):
        raise TypeError("it is lazy; compute it, or wrap it with dask.array.from_delayed")
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array = np.asanyarray(value)
    mask = mask_of(array)
    if mask is None and not is_instance(value, "netCDF4", "Variable"):  # where it is a setting
        mask = mask_of(value)
    return without_mask(np.asarray(array), mask, reduction)


def _view_items(items: Any, reduction: Reduction | None, depth: int) -> Any:
    if not depth or set(map(type, items)) <= _NUMBERS:
        return items
    return [
        _view_items(item, reduction, depth - 1)
        if isinstance(item, list | tuple)
        else _view_item(item, reduction)
        for item in items
    ]


def _view_item(item: Any, reduction: Reduction | None) -> Array:
    array = _view(item, reduction)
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
    if not isinstance(out, ndarray) or mask_of(out) is not None:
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
