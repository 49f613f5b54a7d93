"""Masked arrays, from any library. A mask is turned into NaN or refused, and never dropped."""

from typing import Any

import numpy as np

from sppool._arguments.checks import Array
from sppool._dtypes import float_dtype, is_real
from sppool._reductions import Reduction


class MaskedCellsError(TypeError):
    """Its message follows the name of the argument."""


def mask_of(value: Any) -> Any:
    """True at each masked cell, or None if `value` cannot have a mask.

    numpy.ma, astropy and others agree on the attribute. In pandas it is a method, and in xarray it
    may be a coordinate; both keep missing cells as NaN.
    """
    if not isinstance(value, np.ndarray) and not hasattr(type(value), "mask"):
        return None
    mask = getattr(value, "mask", None)
    return None if callable(mask) else mask


def without_mask(array: Array, mask: Any, reduction: Reduction | None) -> Array:
    """`array` is plain. Only maps have a `reduction`."""
    if mask is None or not is_real(array.dtype):
        return array
    mask = np.asarray(mask, bool)
    if reduction and reduction.skips_nan:
        filled = array.astype(float_dtype(array.dtype), copy=bool(mask.any()))
        if filled is not array:
            np.copyto(filled, filled.dtype.type(np.nan), where=mask)
        return filled
    if not mask.any():
        return array
    if reduction is None:
        raise MaskedCellsError("has masked cells; fill them in first")
    raise MaskedCellsError(
        f'has masked cells, which reduce="{reduction.name}" would count; '
        f'pass reduce="nan{reduction.name}" to leave them out'
    )
