"""Checks of plain arguments, and the limits that they enforce."""

import math
import operator
import reprlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

MAX_LEVELS = 64
MAX_AXIS_BINS = 1 << 24
MAX_BINS = 1 << 30

type Array = np.ndarray[Any, np.dtype[Any]]
type Levels = int | Sequence[int | Sequence[int]] | np.integer[Any] | Array
type Grid = tuple[int, ...]


def integer(name: str, value: Any, least: float = 1, most: float = math.inf) -> int:
    try:
        if type(value) is not int and (isinstance(value, (bool, np.bool_)) or has_items(value)):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {reprlib.repr(value)}") from None
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number


def bin_count(name: str, value: Any) -> int:
    return integer(name, value, most=MAX_AXIS_BINS)


def choice[Name: str](name: str, value: Any, choices: Collection[Name]) -> Name:
    if isinstance(value, str) and value in choices:
        return str.__str__(value)  # type: ignore[return-value]
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name}={reprlib.repr(value)} is unknown; use {', '.join(map(repr, choices))}")


def has_items(value: Any) -> bool:
    if isinstance(value, (tuple, list, Sequence)):  # the first two are far quicker to tell
        return not isinstance(value, (str, bytes))
    return getattr(value, "ndim", 0) > 0


def grid(name: str, bins: Any, ndim: int) -> Grid:
    """Expand a bin count, or one for each axis."""
    if type(bins) is int and 0 < bins <= MAX_AXIS_BINS:  # the usual case, and far quicker to tell
        return (bins,) * ndim
    if not has_items(bins):
        return (bin_count(name, bins),) * ndim
    if len(bins) != ndim:
        raise ValueError(
            f"{name} is {reprlib.repr(bins)}, but the spatial axes number {ndim}; "
            "give one bin count, or one for each axis"
        )
    return tuple(bin_count(name, count) for count in bins)


def listed_levels(levels: Any) -> Any:
    """A bare integer is one level."""
    if not has_items(levels):
        if not hasattr(levels, "__index__"):
            raise TypeError(f"levels is {reprlib.repr(levels)}; give integers, as in (4, 2, 1)")
        return [levels]
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise ValueError(
            f"levels has {len(levels)} entries; give 1 to {MAX_LEVELS}, as in (4, 2, 1)"
        )
    return levels


def count_bins(grids: Sequence[Grid]) -> int:
    return sum([math.prod(grid) for grid in grids])


def grids(levels: Any, ndim: int) -> tuple[Grid, ...]:
    listed = enumerate(listed_levels(levels))
    result = tuple([grid(f"levels[{i}]", bins, ndim) for i, bins in listed])
    if (bins := count_bins(result)) > MAX_BINS:
        raise ValueError(f"levels make {bins} bins a channel; the limit is {MAX_BINS}")
    return result


def thread_bound(threads: Any) -> int | None:
    if threads is None or (type(threads) is int and threads > 0):
        return threads
    return integer("threads", threads)
