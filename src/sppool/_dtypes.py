"""The dtypes that can be pooled. numpy has no bfloat16, so that needs some help."""

from typing import Any

import numpy as np

from sppool._arguments.checks import Array

type Dtype = np.dtype[Any]

# Without ml_dtypes, the bits of a tensor travel as one of these. Their results differ in dtype.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
BFLOAT16_TO_FLOAT32 = np.dtype([("bfloat16 to float32", np.uint16)])
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def is_bfloat16(dtype: Dtype) -> bool:
    if dtype.itemsize != 2 or dtype.char in "ehH":
        return False
    return dtype in (BFLOAT16, BFLOAT16_TO_FLOAT32) or dtype.type.__name__ == "bfloat16"


def is_real(dtype: Dtype) -> bool:
    return dtype.char in "fdeg?bBhHiIlLqQ" or is_bfloat16(dtype)


def is_float(dtype: Dtype) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def native(dtype: Dtype) -> Dtype:
    """In this machine's byte order."""
    return dtype if dtype.isnative else np.dtype(dtype.type)


def kept_dtype(dtype: Dtype) -> Dtype:
    """That of a result or a gradient which has its input's type."""
    return FLOAT32 if dtype.names and dtype == BFLOAT16_TO_FLOAT32 else native(dtype)


def float_dtype(dtype: Dtype) -> Dtype:
    """That of a mean: a float dtype itself, or one that is wide enough for these integers."""
    if is_float(dtype):
        return dtype
    return FLOAT32 if dtype.itemsize <= 2 else FLOAT64


def at_least_float32(dtype: Dtype) -> Dtype:
    """For a float dtype."""
    return FLOAT32 if dtype.itemsize < 4 else native(dtype)


def widened(array: Array) -> Array:
    """Turn bfloat16 into float32, on which numpy can do arithmetic."""
    if not is_bfloat16(array.dtype):
        return array
    wide: Array = np.asarray(np.left_shift(bits_of(array), 16, dtype=np.uint32)).view(np.float32)
    return wide


def bits_of(array: Array) -> Array:
    """For 16-bit floats."""
    return array.view("=u2" if array.dtype.isnative else np.dtype("u2").newbyteorder())


def is_nan(array: Array) -> Array:
    if array.itemsize > 2:
        return np.asarray(np.isnan(array))
    infinity = 0x7F80 if is_bfloat16(array.dtype) else 0x7C00
    return np.asarray(bits_of(array) & 0x7FFF > infinity)
