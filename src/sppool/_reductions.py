"""The one description of each reduction. Tiles, gradients and the tensor form all read it.

include/loops.cpp lists the kernel's loops under the same names.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from sppool._dtypes import Dtype, at_least_float32, float_dtype, is_float, kept_dtype

type Reduce = Literal["max", "min", "mean", "sum", "nanmax", "nanmin", "nanmean", "nansum"]


class Merge(NamedTuple):
    """How two partial results become one."""

    name: Literal["max", "min", "add"]
    ufunc: np.ufunc
    ufunc_skipping_nan: np.ufunc
    neutral: float
    # Whether a bin is one of its own cells. That cell then gets all its gradient, and otherwise
    # every cell gets some.
    selects: bool


MAX = Merge("max", np.maximum, np.fmax, -math.inf, selects=True)
MIN = Merge("min", np.minimum, np.fmin, math.inf, selects=True)
ADD = Merge("add", np.add, np.add, 0.0, selects=False)  # NaN cells never enter the totals


class Reduction(NamedTuple):
    plain_name: str
    merge: Merge
    divides: bool  # by the bin's size, less the NaN cells that were skipped
    skips_nan: bool

    @property
    def name(self) -> str:
        return f"nan{self.plain_name}" if self.skips_nan else self.plain_name

    @property
    def is_total(self) -> bool:
        """Whether a cell that lay in two bins of a level would be counted twice."""
        return not self.merge.selects and not self.divides

    @property
    def of_no_numbers(self) -> float:
        """A bin whose cells were all skipped."""
        return 0.0 if self.is_total else math.nan

    def result_dtype(self, dtype: Dtype) -> Dtype:
        if self.divides:
            return kept_dtype(float_dtype(dtype))
        if not self.is_total:
            return kept_dtype(dtype)
        if is_float(dtype):
            return at_least_float32(dtype)
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)

    def merged(self, kept: Any, more: Any) -> Any:
        with np.errstate(invalid="ignore", over="ignore"):
            return (self.merge.ufunc_skipping_nan if self.skips_nan else self.merge.ufunc)(
                kept, more
            )

    def neutral(self, dtype: Dtype) -> Any:
        """The partial result that changes none with which it is merged."""
        if dtype.kind == "f":
            return math.nan if self.skips_nan and self.merge.selects else self.merge.neutral
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return min(max(self.merge.neutral, least), most)


REDUCTIONS: dict[Any, Reduction] = {
    reduction.name: reduction
    for skips_nan in (False, True)
    for reduction in [
        Reduction("max", MAX, divides=False, skips_nan=skips_nan),
        Reduction("min", MIN, divides=False, skips_nan=skips_nan),
        Reduction("mean", ADD, divides=True, skips_nan=skips_nan),
        Reduction("sum", ADD, divides=False, skips_nan=skips_nan),
    ]
}
