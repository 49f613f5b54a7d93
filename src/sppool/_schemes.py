"""Where each scheme lays `bins` bins over an axis of `size` cells. See docs/solver.md.

The formulas serve integers and integer tensors alike, so they choose with `choose` and not `if`.
They are given `share`, which is `size // bins`, since some runtimes cannot divide large integers.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, get_args

type Whole = Any  # an integer, or a tensor of them
type Fields = tuple[Whole, ...]  # those of a Window or a Ruler, which are slower to make
type Edges = tuple[tuple[int, int], ...]
type SchemeName = Literal[
    "auto", "solver", "overlap", "paper", "caffe", "same", "adaptive", "partition"
]
type Scheme = SchemeName | Callable[[int, int], Iterable[tuple[int, int]]]

SCHEMES: tuple[SchemeName, ...] = get_args(SchemeName.__value__)
TOTAL_SCHEMES = ("auto", "solver", "overlap", "adaptive")  # they lay bins over any size from 1
MOST_COARSE_BINS = 8  # up to here, `auto` is the solver at every size


class Window(NamedTuple):
    """Window `i` starts at cell `i * stride - padding`. For a shape, each field is a tuple."""

    kernel: Any
    stride: Any
    padding: Any


def divide(index: Whole, step: Whole, extra: Whole, divisor: Whole) -> Whole:
    return (index * step + extra) // divisor


class Ruler(NamedTuple):
    """Like a window whose stride and kernel are `step / divisor` and `length / divisor`."""

    step: Whole
    length: Whole
    divisor: Whole
    padding: Whole

    def edges(self, index: Whole, size: Whole, divide: Any = divide) -> tuple[Whole, Whole]:
        """A bin's start and stop: rounded outwards to cells, and then clipped to the axis."""
        step, length, divisor, padding = self
        start = divide(index, step, 0, divisor) - padding
        stop = divide(index, step, length + divisor - 1, divisor) - padding
        return choose(start > 0, start, 0), choose(stop > size, size, stop)


def ceil_div(a: Whole, b: Whole) -> Whole:
    return (a + (b - 1)) // b


def choose(condition: Whole, chosen: Whole, other: Whole) -> Whole:
    if type(condition) is bool:
        return chosen if condition else other
    library = type(condition).__module__.partition(".")[0]  # numpy or torch
    return sys.modules[library].where(condition, chosen, other)


def choose_fields(condition: Whole, chosen: Fields, other: Fields) -> Fields:
    if type(condition) is bool:
        return chosen if condition else other
    return tuple([choose(condition, a, b) for a, b in zip(chosen, other, strict=True)])


def solver(size: Whole, bins: Whole, share: Whole) -> Fields:
    """Tile the axis if the padding for that is legal, and overlap otherwise."""
    kernel, _, padding = tiling = caffe(size, bins, share)
    return choose_fields((bins > 1) & (2 * padding <= kernel), tiling, overlap(size, bins, share))


def overlap(size: Whole, bins: Whole, share: Whole) -> Fields:
    stride = choose(bins > 1, share, 1)
    return size - (bins - 1) * stride, stride, 0


def paper(size: Whole, bins: Whole, share: Whole) -> Fields:
    return share + (bins * share < size), share, 0


def caffe(size: Whole, bins: Whole, share: Whole) -> Fields:
    kernel = share + (bins * share < size)
    return kernel, kernel, (bins * kernel - size + 1) // 2


def same(size: Whole, bins: Whole, share: Whole) -> Fields:
    kernel = share + (bins * share < size)
    return kernel, kernel, (bins * kernel - size) // 2


WINDOWS = {scheme.__name__: scheme for scheme in (solver, overlap, paper, caffe, same)}


def window_ruler(window: Window) -> Ruler:
    return Ruler(window.stride, window.kernel, 1, window.padding)


def ruler_fields(size: Whole, bins: Whole, share: Whole, name: str) -> Fields:
    """With fewer cells than bins there is no window, and cells repeat as in `adaptive`."""
    adaptive = size, size, bins, 0
    if name == "adaptive":
        return adaptive
    if name == "partition":  # a length that turns rounding the stop up into rounding it down
        return size, size - bins + 1, bins, 0
    kernel, stride, padding = WINDOWS["solver" if name == "auto" else name](size, bins, share)
    has_no_window = size < bins
    if name == "auto":  # the window would blur a fine grid
        has_no_window = has_no_window | ((bins > MOST_COARSE_BINS) & (kernel > 2 * stride))
    return choose_fields(has_no_window, adaptive, (stride, kernel, 1, padding))


def ruler(size: int, bins: int, name: str) -> Ruler:
    return Ruler(*ruler_fields(size, bins, size // bins, name))


def longest_bin(size: Whole, bins: int, name: str, *, or_smaller: bool) -> Whole:
    """A bound on the cells of any bin at this size, or also at smaller ones."""
    share = size // bins
    if name == "auto" and bins > MOST_COARSE_BINS:
        return 2 * share + 2
    if name in ("auto", "solver", "overlap"):
        return share + bins - 1 if or_smaller else size - (bins - 1) * share
    return share + 2


def counts_padding(scheme: Scheme) -> bool:
    """Whether a mean divides by the whole kernel, and not by the cells that are there."""
    return scheme == "caffe"


def count_windows(size: int, window: Window) -> int:
    """How many bins a framework's pooling layer makes."""
    count: int = (size + 2 * window.padding - window.kernel) // window.stride + 1
    return count


def faults(size: Whole, bins: Whole, share: Whole, name: str) -> dict[str, Whole]:
    """For each reason to refuse a scheme that is not total, whether it applies."""
    found = {"there are fewer cells than bins": size < bins}
    if name in WINDOWS:
        kernel, stride, padding = WINDOWS[name](size, bins, share)
        if name != "same":  # which pads unevenly, so that the usual count does not apply to it
            left_over = size + 2 * padding - kernel - (bins - 1) * stride
            found["it would make {count} bins"] = (left_over < 0) | (left_over >= stride)
        found["its first bin would be empty"] = padding >= kernel
        found["its last bin would be empty"] = (bins - 1) * stride - padding >= size
    return found
