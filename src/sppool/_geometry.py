"""Checked bins for any scheme: the right number of them, and none empty."""

import functools
import itertools
import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sppool import _checks
from sppool._schemes import (
    SCHEMES,
    WINDOWS,
    Edges,
    Scheme,
    Window,
    adaptive_edges,
    count_windows,
    window_edges,
)

Extent = tuple[int, int, int]


def check_scheme(scheme: Any) -> Scheme:
    if not callable(scheme):
        return _checks.choice("scheme", scheme, SCHEMES)
    checked: Scheme = scheme if scheme.__hash__ else functools.partial(scheme)
    return checked


def attempt(size: int, bins: int, name: str) -> tuple[Window | None, str]:
    """Return a named scheme's window, if it has one, and what is wrong with its bins."""
    if not size:
        return None, "there are no cells"
    if name not in WINDOWS:
        return None, ""
    if bins > size:
        return None, "there are fewer cells than bins"
    kernel, stride, padding = window = WINDOWS[name](size, bins)
    # `same` pads unevenly, so the usual count does not apply to it.
    if name != "same" and (count := count_windows(size, window)) != bins:
        return window, f"it would make {count} bins"
    if padding >= kernel:
        return window, "its first bin would be empty"
    if (bins - 1) * stride - padding >= size:
        return window, "its last bin would be empty"
    return window, ""


@functools.lru_cache(4)  # for a pyramid in several parts
def _custom(size: int, bins: int, scheme: Callable[[int, int], Iterable[Any]]) -> Edges:
    answer = scheme(size, bins)
    call = f"scheme {getattr(scheme, '__name__', 'function')}({size}, {bins})"
    try:
        pairs = itertools.islice(answer, bins + 1)
        laid = tuple((operator.index(start), operator.index(stop)) for start, stop in pairs)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{call} must return (start, stop) pairs of integers, not {reprlib.repr(answer)}"
        ) from error
    if len(laid) != bins:
        count = len(laid) if len(laid) < bins else "too many"
        raise ValueError(f"{call} returned {count} bins; it must return {bins}")
    for index, (start, stop) in enumerate(laid):
        if not 0 <= start < stop <= size:
            raise ValueError(
                f"{call} returned ({start}, {stop}) for bin {index}; "
                f"each bin needs 0 <= start < stop <= {size}"
            )
    return laid


def lay(size: int, bins: int, scheme: Scheme, indices: range) -> tuple[Window | None, Edges]:
    """Return the scheme's window, if it has one, and some of its bins."""
    if not isinstance(scheme, str):
        return None, _custom(size, bins, scheme)[indices.start : indices.stop]
    window, fault = attempt(size, bins, scheme)
    if fault:
        working = [f'scheme="{other}"' for other in SCHEMES if not attempt(size, bins, other)[1]]
        raise ValueError(
            f'scheme="{scheme}" cannot lay {bins} bins over a size of {size}: {fault}; '
            f"use {' or '.join(working) or 'a map with cells'}"
        )
    if window:
        return window, window_edges(size, window, indices)
    return None, adaptive_edges(size, bins, indices)


def extents(size: int, bins: int, scheme: Scheme, indices: range) -> list[Extent]:
    """Each bin's start, stop, and the length by which a mean divides."""
    window, laid = lay(size, bins, scheme, indices)
    if window and scheme == "caffe":
        return [(start, stop, window.kernel) for start, stop in laid]
    return [(start, stop, stop - start) for start, stop in laid]


def edges(size: int, bins: int, scheme: Scheme = "solver") -> Edges:
    """Return each bin's half-open range of cells, clipped to the axis.

    >>> edges(7, 4)
    ((0, 1), (1, 3), (3, 5), (5, 7))
    """
    size, bins = _checks.integer("size", size), _checks.bin_count("bins", bins)
    return lay(size, bins, check_scheme(scheme), range(bins))[1]


def fit_window(size: int, laid: Edges) -> Window | None:
    """Find a window with which a pooling layer makes exactly these bins."""
    bins = len(laid)
    strides = {laid[1][1] - laid[0][1], laid[-1][0] - laid[-2][0]} if bins > 1 else {size}
    for stride in sorted(strides):
        padding = (bins - 1) * stride - laid[-1][0]
        window = Window(laid[0][1] + padding, stride, padding)
        legal = stride > 0 and 0 <= 2 * padding <= window.kernel
        if (
            legal
            and count_windows(size, window) == bins
            and window_edges(size, window, range(bins)) == laid
        ):
            return window
    return None


def solve(
    size: int | Sequence[int], bins: int | Sequence[int], scheme: Scheme = "solver"
) -> Window:
    """Return the kernel, stride and padding that lay `bins` bins over an axis or a shape.

    >>> solve(7, 4)
    Window(kernel=2, stride=2, padding=1)
    >>> solve((13, 5), 4)
    Window(kernel=(4, 2), stride=(4, 1), padding=(2, 0))
    """
    shape: Any = size
    if _checks.has_items(shape) and len(shape):
        axes = zip(shape, _checks.grid("bins", bins, len(shape)), strict=True)
        return Window(*zip(*(solve(length, count, scheme) for length, count in axes), strict=True))
    size, bins = _checks.integer("size", size), _checks.bin_count("bins", bins)
    window, laid = lay(size, bins, check_scheme(scheme), range(bins))
    if window := window or fit_window(size, laid):
        return window
    raise ValueError(
        f"no one window makes the {bins} bins of scheme={scheme!r} over a size of {size}; "
        'use edges() for the bins, or scheme="solver" for a window'
    )
