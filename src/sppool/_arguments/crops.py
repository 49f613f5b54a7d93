"""The real cells of a padded batch, from `sizes` or `mask`.

Crops are contiguous int64 of shape (N, spatial axes, 2): a start and a stop along each axis.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sppool import _native
from sppool._arguments.checks import Array
from sppool._arguments.inputs import as_numbers
from sppool._arguments.layout import Layout


def whole_crops(shape: Sequence[int]) -> Array:
    """One entry that serves all (N, C, *spatial) maps without padding."""
    return np.array([[(0, size) for size in shape[2:]]], np.int64)


def from_sizes(sizes: Any, shapes: Sequence[tuple[int, ...]], layout: Layout) -> Array:
    """`shapes` are those of the arrays, as (N, C, *spatial)."""
    given = as_numbers(sizes, "sizes")
    samples = [shape[0] for shape in shapes]
    shape = sum(samples), layout.ndim
    check_sizes_shape(given.shape, given.dtype.kind == "b", shape[0], layout)
    given = given.reshape(shape)
    limits = np.array([shape[2:] for shape in shapes]).repeat(samples, axis=0).reshape(shape)
    valid = (given >= 1) & (given <= limits)
    if given.dtype.kind == "f":
        valid &= given == np.floor(given)
    if not valid.all():
        row = int(valid.all(axis=1).argmin())
        raise ValueError(
            f"sizes[{row}] is {given[row].tolist()}; it needs whole numbers from 1 up to the "
            f"padded size {limits[row].tolist()}"
        )
    crops = np.zeros((*shape, 2), np.int64)
    crops[..., 1] = given
    return crops


def check_sizes_shape(given: tuple[int, ...], is_bool: bool, samples: int, layout: Layout) -> None:
    # One sample, or one spatial axis, needs no axis of its own.
    flat = len(given) < 2 and math.prod(given) == samples * layout.ndim
    if given != (samples, layout.ndim) and not (flat and (layout.ndim == 1 or samples < 2)):
        raise ValueError(
            f"sizes has shape {given}; it needs {samples, layout.ndim}: a row for each sample, "
            f"and a column for each of {', '.join(layout.spatial)}"
        )
    if is_bool:
        raise TypeError("sizes has dtype bool; give each sample's extent, not a mask, or use mask=")


def check_only_one(sizes: Any, mask: Any) -> None:
    if sizes is not None and mask is not None:
        raise TypeError("sizes and mask both say which cells are real; pass just one")


def from_mask(mask: Any, shape: tuple[int, ...], layout: Layout) -> Array:
    """`shape` is that of the one array, as (N, C, *spatial)."""
    given = as_numbers(mask, "mask")
    samples, *spatial = check_mask_shape(given.shape, shape, layout)
    cells = given.reshape(samples, *(1,) * (3 - layout.ndim), *spatial)
    crops = np.empty((shape[0], 3, 2), np.int64)
    if _find_rectangles(cells, crops) is not None:
        # A 0 or a 1 may have other bytes than the usual ones: -0.0, or Pillow's true.
        real = cells.view(np.uint8) != 0 if cells.dtype == bool else cells != 0
        if (odd := real & (cells != 1)).any() and cells.dtype != bool:
            raise ValueError(
                f"mask[{odd.any((1, 2, 3)).argmax()}] holds {cells[odd][0]}; "
                "it needs 1 or True for a real cell, and 0 or False for padding"
            )
        if (sample := _find_rectangles(real, crops)) is not None:
            raise ValueError(_no_rectangle(sample, bool(real[sample].any())))
    axes = [3 - layout.ndim + layout.stored.index(axis) for axis in range(layout.ndim)]
    return crops.take(axes, 1)


def check_mask_shape(given: tuple[int, ...], shape: tuple[int, ...], layout: Layout) -> list[int]:
    """Return it with an N axis."""
    spatial = tuple([shape[2 + axis] for axis in layout.stored])
    if given != (shape[0], *spatial) and (layout.batched or given != spatial):
        wanted = (shape[0], *spatial) if layout.batched else spatial
        raise ValueError(f"mask has shape {given}; it needs {wanted}: x without its channels")
    return [shape[0], *spatial]


def _find_rectangles(cells: Array, crops: Array) -> int | None:
    values = np.array([0, 1], cells.dtype).tobytes()
    return _native.find_rectangles(np.ascontiguousarray(cells), values, crops)


def _no_rectangle(sample: int, has_cells: bool) -> str:
    if not has_cells:
        return (
            f"mask[{sample}] has no real cell; leave that sample out or, if True marks padding in "
            "this mask, invert it"
        )
    return (
        f"mask[{sample}] has holes: its real cells are not one rectangle; to skip single cells, "
        'set them to NaN and pass a reduction such as reduce="nanmean" in place of the mask'
    )
