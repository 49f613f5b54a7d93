"""Boxes: from the forms that users give, in pixels, to checked rectangles of cells."""

import contextlib
import math
import reprlib
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from sppool._arguments.checks import Array, has_items
from sppool._arguments.inputs import as_numbers

Projection: TypeAlias = Literal["roi_pool", "paper"]

MAX_CORNER = 1 << 24  # cells; float32 has every integer up to here


class Boxes:
    """`samples` is (K,) int64, and `corners` is (K, 4) float64: x1, y1, x2, y2."""

    def __init__(self, boxes: Any, batch: int) -> None:
        self._counts = None
        samples: Array
        if _is_per_sample(boxes):
            if len(boxes) != batch:
                raise ValueError(
                    f"boxes is a list of {len(boxes)} and x has {batch} samples; "
                    "give a (K, 4) array for each sample, or one (K, 5) array"
                )
            tables = [_table(item, f"boxes[{i}]", (4,)) for i, item in enumerate(boxes)]
            self._counts = list(map(len, tables))
            self._table = np.concatenate(tables)
            samples = np.repeat(np.arange(batch), self._counts)
        else:
            self._table = _table(boxes, "boxes", (5, 4))
            if self._table.shape[1] == 5:
                samples = self._table[:, 0]
                self.require(
                    (samples >= 0) & (samples < batch) & (samples == np.floor(samples)),
                    f"its first column must index one of the {batch} samples of x",
                )
            elif batch == 1 or not len(self._table):
                samples = np.zeros(len(self._table))
            else:
                raise ValueError(
                    f"boxes has shape {self._table.shape} and x has {batch} samples; "
                    "put the sample index in a first column, or give a list with an array for each"
                )
        self.samples = samples.astype(np.int64)
        self.corners = self._table[:, -4:]
        self.require(np.isfinite(self.corners), "its corners must be finite")
        self.require(
            self.corners[:, :2] <= self.corners[:, 2:],
            "a box is (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2",
        )

    def require_on_map(self, cells: Array, size: tuple[int, int]) -> None:
        """`cells` are the projected boxes, which one projection clips and the other does not."""
        first = np.maximum(cells[:, :2], self.corners[:, :2])
        last = np.minimum(cells[:, 2:], self.corners[:, 2:])
        self.require(
            (first < size) & (last > -1),
            f"it lies off the map, which is {size[0]} cells wide and {size[1]} high; if boxes are "
            "in pixels, pass the cells per pixel, as in scale=1 / 16, and if not, pass scale=1",
        )

    def require(self, valid: Array, rule: str) -> None:
        if np.count_nonzero(valid) == valid.size:
            return
        row = int(valid.reshape(len(valid), -1).all(axis=1).argmin())
        name = f"boxes[{row}]"
        if self._counts:
            sample = self.samples[row]
            name = f"boxes[{sample}][{row - sum(self._counts[:sample])}]"
        raise ValueError(f"{name} is {self._table[row].tolist()}; {rule}")


def _is_per_sample(boxes: Any) -> bool:
    """A list of tables, as opposed to a list of rows."""
    if not isinstance(boxes, list | tuple) or not boxes:
        return False
    first = as_numbers(boxes[0], "boxes[0]")
    return first.ndim > 1 or first.size == 0


def _table(rows: Any, name: str, widths: tuple[int, ...]) -> Array:
    table = as_numbers(rows, name).astype(np.float64)
    if table.shape == (0,):
        return table.reshape(0, 4)
    if table.ndim != 2 or table.shape[1] not in widths:
        shapes = " or ".join(f"(K, {width})" for width in widths)
        raise ValueError(f"{name} has shape {table.shape}; it needs {shapes}, a row for each box")
    return table


def check_scale(scale: Any) -> float:
    if has_items(scale) or not hasattr(scale, "__float__"):
        raise TypeError(f"scale must be a number, not {scale!r}")
    with contextlib.suppress(OverflowError):
        if 0 < float(scale) < math.inf:
            return float(scale)
    raise ValueError(f"scale is {reprlib.repr(scale)}; give the cells per pixel, such as 1 / 16")


def roi_pool(boxes: Boxes, scale: float, size: tuple[int, int]) -> Array:
    # The product is in float32, as in ONNX and torchvision: it decides which way a half rounds.
    scaled = np.multiply(boxes.corners, scale, dtype=np.float32).astype(np.float64)
    boxes.require(abs(scaled) <= MAX_CORNER, f"clip it to within {MAX_CORNER} cells of the map")
    cells: Array = scaled + np.copysign(0.5, scaled)
    return cells.astype(np.int64, order="C")


def paper(boxes: Boxes, scale: float, size: tuple[int, int]) -> Array:
    limits = np.tile(size, 2)
    scaled = (boxes.corners * scale).clip(-2, limits + 2)
    first, last = np.floor(scaled[:, :2]) + 1, np.ceil(scaled[:, 2:]) - 1
    cells = np.hstack(list(np.where(first > last, (first + last) // 2, [first, last])))
    return cells.clip(0, limits - 1).astype(np.int64, order="C")


# Each gives every box's first x and y cell and then its last, for a map of size (W, H).
PROJECTIONS: dict[Projection, Callable[[Boxes, float, tuple[int, int]], Array]] = {
    "roi_pool": roi_pool,
    "paper": paper,
}
