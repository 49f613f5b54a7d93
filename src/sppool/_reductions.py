"""The reductions. include/reductions.h has their arithmetic, under the same names."""

from typing import Literal, NamedTuple, TypeAlias

from sppool._dtypes import BFLOAT16_TO_FLOAT32, FLOAT32, Dtype, float_dtype, native

Reduce: TypeAlias = Literal["max", "mean", "nanmax", "nanmean"]


class Reduction(NamedTuple):
    name: Reduce
    averages: bool  # if not, a bin is its largest cell
    skips_nan: bool

    def result_dtype(self, dtype: Dtype) -> Dtype:
        dtype = float_dtype(dtype) if self.averages else dtype
        return FLOAT32 if dtype.names and dtype == BFLOAT16_TO_FLOAT32 else native(dtype)


REDUCTIONS: dict[Reduce, Reduction] = {
    reduction.name: reduction
    for reduction in [
        Reduction("max", averages=False, skips_nan=False),
        Reduction("mean", averages=True, skips_nan=False),
        Reduction("nanmax", averages=False, skips_nan=True),
        Reduction("nanmean", averages=True, skips_nan=True),
    ]
}
