"""The maps of one call: an array, a list of arrays, or a padded batch."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from sppool import _core
from sppool._arrays import as_array
from sppool._checks import Array
from sppool._layout import Layout
from sppool._pyramid import Pyramid, result_dtype

_PYTHON_DATA = (list, tuple, int, float, np.generic)


def is_list_of_arrays(x: Any) -> bool:
    """Nested lists of numbers are one array."""
    if not isinstance(x, (list, tuple)):
        return False
    return not x or not all(isinstance(item, _PYTHON_DATA) for item in x)


def collect(
    x: Any, sizes: Any, pyramid: Pyramid
) -> tuple[list[Array], Array | None, tuple[int, ...], np.dtype[Any]]:
    """Return (N, C, *spatial) views, the checked sizes, and the result's shape and dtype."""
    layout = pyramid.layout
    shape: tuple[int, ...]
    if type(x) is ndarray or not is_list_of_arrays(x):
        first = layout.view(as_array(x, "x"))
        maps, width = [first], first.shape[1] * pyramid.bins
        shape = (len(first), width) if layout.batched else (width,)
        if sizes is None and not pyramid.in_one_part:  # one part is checked as it is planned
            check_extents(zip(first.shape[2:]), pyramid)
    else:
        maps = _view_list(x, layout)
        if not maps:
            return maps, None, (0, 0), np.dtype(np.float32)
        first = maps[0]
        shape = sum(map(len, maps)), first.shape[1] * pyramid.bins
        if sizes is None:
            columns = list(zip(*[view.shape for view in maps], strict=True))[2:]
            check_extents(columns, pyramid, "x")
    if sizes is not None:
        sizes = check_sizes(sizes, maps, pyramid)
    return maps, sizes, shape, result_dtype(first.dtype, pyramid.mean)


def _view_list(items: Iterable[Any], layout: Layout) -> list[Array]:
    maps: list[Array] = []
    for index, item in enumerate(items):
        name = f"x[{index}]"
        array = as_array(item, name)
        view = layout.of_item(array).view(array, name)
        maps.append(view)
        first = maps[0]
        if view.shape[1] != first.shape[1]:
            raise ValueError(
                f'with layout="{layout.name}", {name} has {view.shape[1]} channels and x[0] has '
                f"{first.shape[1]}; all maps need the same number"
            )
        if view.dtype != first.dtype and view.dtype.newbyteorder() != first.dtype:
            raise TypeError(
                f"{name} is {view.dtype} and x[0] is {first.dtype}; convert all to one dtype"
            )
    return maps


def check_extents(columns: Iterable[Sequence[int]], pyramid: Pyramid, name: str = "") -> None:
    """Check that the bins can be laid. A column has the sizes of all of `name` along one axis."""
    for axis, column in enumerate(columns):
        distinct = dict.fromkeys(column)
        for part in pyramid.parts:
            try:
                for size in distinct:
                    _core.check_size(part, axis, size)
            except ValueError as error:
                where = f"{name}[{column.index(size)}]: " if name else ""
                raise ValueError(f"{where}{error}") from None


def check_sizes(sizes: Any, maps: Sequence[Array], pyramid: Pyramid) -> Array:
    """Return each sample's real extent as (N, spatial axes) int64."""
    given, layout = as_array(sizes, "sizes"), pyramid.layout
    samples = [view.shape[0] for view in maps]
    shape = (sum(samples), layout.ndim)
    # One sample, or one spatial axis, needs no axis of its own.
    flat = given.ndim < 2 and min(shape) < 2 and given.size == shape[0] * shape[1]
    if given.shape != shape and not flat:
        raise ValueError(
            f"sizes has shape {given.shape}; it needs {shape}: a row for each sample, "
            f"and a column for each of {', '.join(layout.spatial)}"
        )
    if given.dtype.kind == "b":
        raise TypeError("sizes has dtype bool; give each sample's extent, not a mask")
    given = given.reshape(shape)
    limits = np.array([view.shape[2:] for view in maps]).repeat(samples, axis=0).reshape(shape)
    valid = (given >= 1) & (given <= limits)
    if given.dtype.kind == "f":
        valid &= given == np.floor(given)
    if not valid.all():
        row = int(valid.all(axis=1).argmin())
        raise ValueError(
            f"sizes[{row}] is {given[row].tolist()}; it needs whole numbers from 1 up to the "
            f"padded size {limits[row].tolist()}"
        )
    checked = given.astype(np.int64, order="C")  # a copy, which no other thread can change
    check_extents(checked.T.tolist(), pyramid, "sizes")
    return checked
