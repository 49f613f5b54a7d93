"""Checked bins for any scheme: the right number of them, and none empty."""

import functools
import itertools
import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sppool._arguments import checks
from sppool._schemes import (
    SCHEMES,
    TOTAL_SCHEMES,
    WINDOWS,
    Edges,
    Ruler,
    Scheme,
    Window,
    count_windows,
    faults,
    ruler,
    window_ruler,
)


def check_scheme(scheme: Any) -> Scheme:
    if not callable(scheme):
        return checks.choice("scheme", scheme, SCHEMES)
    checked: Scheme = scheme if scheme.__hash__ else functools.partial(scheme)
    return checked


def window_of(size: int, bins: int, scheme: object) -> Window | None:
    """A named scheme's window, sound or not, if it has one."""
    if not isinstance(scheme, str) or bins > size:
        return None
    if scheme == "auto" and ruler(size, bins, scheme).divisor == 1:
        scheme = "solver"
    return Window(*WINDOWS[scheme](size, bins, size // bins)) if scheme in WINDOWS else None


def fault_of(size: int, bins: int, name: str) -> str:
    """Why a named scheme is refused here, or nothing."""
    if not size:
        return "there are no cells"
    if name in TOTAL_SCHEMES:
        return ""
    fault = next(
        (words for words, applies in faults(size, bins, size // bins, name).items() if applies), ""
    )
    window = window_of(size, bins, name) if fault else None
    return fault.format(count=count_windows(size, window)) if window else fault


def checked_ruler(size: int, bins: int, name: str) -> Ruler:
    if fault := fault_of(size, bins, name):
        # Another scheme that works here might fail on the next axis or level.
        working = [f'scheme="{total}"' for total in ("solver", "overlap", "adaptive") if size]
        advice = " or ".join(working) or "a map with cells"
        if size and name == "partition":
            advice = f"fewer bins, so that a sum counts each cell once, or else {advice}"
        raise ValueError(
            f'scheme="{name}" cannot lay {bins} bins over a size of {size}: {fault}; use {advice}'
        )
    return ruler(size, bins, name)


def ruler_edges(size: int, bins: int, laid: Ruler) -> Edges:
    return tuple([laid.edges(index, size) for index in range(bins)])


def custom_edges(size: int, bins: int, scheme: Callable[[int, int], Iterable[Any]]) -> Edges:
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


def edges(size: int, bins: int, scheme: Scheme = "auto") -> Edges:
    """Return each bin's half-open range of cells, clipped to the axis.

    >>> edges(7, 4)
    ((0, 1), (1, 3), (3, 5), (5, 7))
    """
    size, bins = checks.integer("size", size), checks.bin_count("bins", bins)
    scheme = check_scheme(scheme)
    if callable(scheme):
        return custom_edges(size, bins, scheme)
    return ruler_edges(size, bins, checked_ruler(size, bins, scheme))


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
            and ruler_edges(size, bins, window_ruler(window)) == laid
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
    if checks.has_items(shape) and len(shape):
        axes = zip(shape, checks.grid("bins", bins, len(shape)), strict=True)
        return Window(*zip(*(solve(length, count, scheme) for length, count in axes), strict=True))
    size, bins = checks.integer("size", size), checks.bin_count("bins", bins)
    scheme = check_scheme(scheme)
    if not callable(scheme):
        checked_ruler(size, bins, scheme)
    if window := window_of(size, bins, scheme):
        return window
    if scheme not in ("solver", "overlap") and (
        window := fit_window(size, edges(size, bins, scheme))
    ):
        return window
    if size < bins:
        raise ValueError(
            f"no window lays {bins} bins over a size of {size}: there are fewer cells than bins; "
            "spp repeats cells there, and edges() gives its bins"
        )
    raise ValueError(
        f"no one window makes the {bins} bins of scheme={scheme!r} over a size of {size}; "
        'use edges() for the bins, or scheme="solver" for a window'
    )
