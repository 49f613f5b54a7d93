"""Boxes and their options, from the forms that users give. The driver projects them to cells."""

import contextlib
import math
import reprlib
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from sppool import _native
from sppool._arguments.checks import Array, choice, has_items, integer
from sppool._arguments.inputs import as_numbers
from sppool._native import Fault

type Projection = Literal["roi_pool", "paper", "slice", "roi_align", "roi_align_legacy"]
PROJECTIONS = {name: _native.Projection[name.upper()] for name in get_args(Projection.__value__)}
ALIGNED = ("roi_align", "roi_align_legacy")

MAX_SAMPLING_RATIO = 256
MAX_BOX_BINS = 1 << 24  # of all levels; also the samples along one side
_CORNERS = {1: "(start, stop)", 2: "(x1, y1, x2, y2)"}
_RULES = {
    Fault.BAD_INDEX: "its first column must index one of the {samples} samples of x, "
    "and only {corners} may follow",
    Fault.NOT_FINITE: "its corners must be finite",
    Fault.REVERSED: "a box is {corners}, and must not end before it starts",
    Fault.TOO_FAR: "clip it to within 16777216 cells of the map",
    Fault.OFF_THE_MAP: "it lies off the map; if boxes are in pixels, pass the cells per pixel, "
    "as in scale=1 / 16, and if not, pass scale=1",
    Fault.NEGATIVE: "a slice here cannot count from the end, so clip it to 0",
    Fault.NOT_WHOLE: "a slice has whole cells; pass scale=1 to round it outwards",
}


def check_projection(projection: Any, sampling_ratio: Any, reduce: Any) -> tuple[str, int, Any]:
    """Return all three, with the default reduction filled in."""
    if type(projection) is not str or projection not in PROJECTIONS:
        projection = choice("projection", projection, PROJECTIONS)
    if type(sampling_ratio) is not int or sampling_ratio:
        # In torchvision, -1 also means that it follows the bin's size.
        sampling_ratio = max(integer("sampling_ratio", sampling_ratio, -1, MAX_SAMPLING_RATIO), 0)
    if projection not in ALIGNED:
        if sampling_ratio:
            raise ValueError(
                f'projection="{projection}" takes no samples; leave sampling_ratio out, '
                'or pass projection="roi_align"'
            )
        return projection, 0, "max" if reduce is None else reduce
    if reduce is not None and reduce != "mean":
        raise ValueError(f'projection="{projection}" takes only reduce="mean"; leave reduce out')
    return projection, sampling_ratio, "mean"


def check_scales(scale: Any, count: int) -> list[float]:
    """One for each of `count` arrays. 0 stands for none."""
    if scale is None:
        return [0.0] * count
    if type(scale) is float or not has_items(scale):
        return [_check_scale(scale)] * count
    if len(scale) != count:
        raise ValueError(f"scale has {len(scale)} entries, and x has {count} arrays; give one each")
    return list(map(_check_scale, scale))


def _check_scale(scale: Any) -> float:
    if type(scale) is float and 0 < scale < math.inf:
        return scale
    if has_items(scale) or not hasattr(scale, "__float__"):
        raise TypeError(f"scale must be a number, not {scale!r}")
    with contextlib.suppress(OverflowError):
        if 0 < float(scale) < math.inf:
            return float(scale)
    raise ValueError(f"scale is {reprlib.repr(scale)}; give the cells per pixel, such as 1 / 16")


class BoxTable(NamedTuple):
    rows: Array  # contiguous float64: a sample's index, unless there is only one, and the corners
    counts: list[int] | None  # of each sample's boxes, if they came as a list

    def refuse(self, fault: int, row: int, samples: int) -> ValueError:
        name, values = f"boxes[{row}]", self.rows[row].tolist()
        if self.counts:
            sample = int(values.pop(0))
            name = f"boxes[{sample}][{row - sum(self.counts[:sample])}]"
        rule = _RULES[fault].format(samples=samples, corners=_CORNERS[self.rows.shape[1] // 2])
        return ValueError(f"{name} is {values}; {rule}")


def as_table(boxes: Any, samples: int, ndim: int) -> BoxTable:
    corners = 2 * ndim
    if not is_per_sample(boxes):
        rows = _rows(boxes, "boxes", (corners + 1, corners))
        check_columns(rows.shape, samples, ndim)
        return BoxTable(rows, None)
    check_one_for_each(boxes, samples)
    tables = [_rows(item, f"boxes[{i}]", (corners,)) for i, item in enumerate(boxes)]
    counts = list(map(len, tables))
    rows = np.empty((sum(counts), 1 + corners))
    rows[:, 0], rows[:, 1:] = np.repeat(np.arange(samples), counts), np.concatenate(tables)
    return BoxTable(rows, counts)


def check_columns(shape: Any, samples: int, ndim: int) -> None:
    if shape[1] == 2 * ndim and samples != 1 and shape[0]:
        raise ValueError(
            f"boxes has shape {tuple(shape)} and x has {samples} samples; "
            "put the sample index in a first column, or give a list with an array for each"
        )


def check_one_for_each(boxes: Any, samples: int) -> None:
    if len(boxes) != samples:
        raise ValueError(
            f"boxes is a list of {len(boxes)} and x has {samples} samples; give an array for each "
            "sample, or one array with the sample index in its first column"
        )


def is_per_sample(boxes: Any) -> bool:
    """A list of tables, as opposed to a list of rows."""
    if not isinstance(boxes, (list, tuple)) or not boxes:
        return False
    first = as_numbers(boxes[0], "boxes[0]")
    return first.ndim > 1 or first.size == 0


def _rows(rows: Any, name: str, widths: tuple[int, ...]) -> Array:
    table = np.ascontiguousarray(as_numbers(rows, name), np.float64)
    if table.shape == (0,):
        return table.reshape(0, widths[-1])
    if table.ndim != 2 or table.shape[1] not in widths:
        shapes = " or ".join(f"(K, {width})" for width in widths)
        raise ValueError(f"{name} has shape {table.shape}; it needs {shapes}, a row for each box")
    return table if table.flags.aligned else table.copy()
