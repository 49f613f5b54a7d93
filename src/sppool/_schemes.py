"""Where each scheme lays `bins` bins over an axis of `size` cells. See docs/solver.md.

The formulas have no branches, so that they serve integers and integer tensors alike.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args

Whole: TypeAlias = Any  # an integer, or a tensor of them
Edges: TypeAlias = tuple[tuple[int, int], ...]
SchemeName: TypeAlias = Literal["auto", "solver", "overlap", "paper", "caffe", "same", "adaptive"]
Scheme: TypeAlias = SchemeName | Callable[[int, int], Iterable[tuple[int, int]]]


class Window(NamedTuple):
    """Window `i` starts at cell `i * stride - padding`. For a shape, each field is a tuple."""

    kernel: Any
    stride: Any
    padding: Any


class Ruler(NamedTuple):
    """Like a window whose stride and kernel are `step / divisor` and `length / divisor`."""

    step: Whole
    length: Whole
    divisor: Whole
    padding: Whole

    def edges(self, index: Whole, size: Whole) -> tuple[Whole, Whole]:
        """A bin's start and stop: rounded outwards to cells, and then clipped to the axis."""
        position = index * self.step
        start = position // self.divisor - self.padding
        stop = ceil_div(position + self.length, self.divisor) - self.padding
        return start * (start > 0), choose(stop > size, size, stop)


Fields = TypeVar("Fields", Window, Ruler)


def ceil_div(a: Whole, b: Whole) -> Whole:
    return (a + (b - 1)) // b


def choose(condition: Whole, chosen: Whole, other: Whole) -> Whole:
    if type(condition) is bool:
        return chosen if condition else other
    return other + condition * (chosen - other)


def choose_fields(condition: Whole, chosen: Fields, other: Fields) -> Fields:
    if type(condition) is bool:
        return chosen if condition else other
    return type(chosen)(*[choose(condition, a, b) for a, b in zip(chosen, other, strict=True)])


def solver(size: Whole, bins: Whole) -> Window:
    """Tile the axis if the padding for that is legal, and overlap otherwise."""
    tiling = caffe(size, bins)
    tiles = (bins > 1) & (2 * tiling.padding <= tiling.kernel)
    return choose_fields(tiles, tiling, overlap(size, bins))


def overlap(size: Whole, bins: Whole) -> Window:
    stride = choose(bins > 1, size // bins, 1)
    return Window(size - (bins - 1) * stride, stride, 0)


def paper(size: Whole, bins: Whole) -> Window:
    return Window(ceil_div(size, bins), size // bins, 0)


def caffe(size: Whole, bins: Whole) -> Window:
    kernel = ceil_div(size, bins)
    return Window(kernel, kernel, ceil_div(bins * kernel - size, 2))


def same(size: Whole, bins: Whole) -> Window:
    kernel = ceil_div(size, bins)
    return Window(kernel, kernel, (bins * kernel - size) // 2)


WINDOWS = {scheme.__name__: scheme for scheme in (solver, overlap, paper, caffe, same)}
SCHEMES: tuple[SchemeName, ...] = get_args(SchemeName)
TOTAL_SCHEMES = ("auto", "solver", "overlap", "adaptive")  # they lay bins over any size from 1
MOST_COARSE_BINS = 8  # up to here, `auto` is the solver at every size


def window_ruler(window: Window) -> Ruler:
    return Ruler(window.stride, window.kernel, 1, window.padding)


def auto_is_adaptive(size: Whole, bins: Whole) -> Whole:
    """Whether the solver has no window, or one that would blur a fine grid."""
    kernel, stride, _ = solver(size, bins)
    return (size < bins) | ((bins > MOST_COARSE_BINS) & (kernel > 2 * stride))


def ruler(size: Whole, bins: Whole, name: str) -> Ruler:
    """With fewer cells than bins there is no window, and cells repeat as in `adaptive`."""
    adaptive = Ruler(size, size, bins, 0)
    if name == "adaptive":
        return adaptive
    if name == "auto":
        window = solver(size, bins)
        return choose_fields(auto_is_adaptive(size, bins), adaptive, window_ruler(window))
    return choose_fields(size < bins, adaptive, window_ruler(WINDOWS[name](size, bins)))


def longest_bin(size: Whole, bins: int, name: str, *, or_smaller: bool) -> Whole:
    """A bound on the cells of any bin at this size, or also at smaller ones."""
    if name == "auto" and bins > MOST_COARSE_BINS:
        return 2 * (size // bins) + 2
    if name in ("auto", "solver", "overlap"):
        return size // bins + (bins - 1 if or_smaller else size % bins) + 1
    return size // bins + 2


def counts_padding(scheme: Scheme) -> bool:
    """Whether a mean divides by the whole kernel, and not by the cells that are there."""
    return scheme == "caffe"


def count_windows(size: Whole, window: Window) -> Whole:
    """How many bins a framework's pooling layer makes."""
    return (size + 2 * window.padding - window.kernel) // window.stride + 1


def faults(size: Whole, bins: Whole, name: str) -> dict[str, Whole]:
    """For each reason to refuse a scheme that is not total, whether it applies."""
    kernel, stride, padding = WINDOWS[name](size, bins)
    count = count_windows(size, Window(kernel, stride + (stride == 0), padding))
    return {
        "there are fewer cells than bins": size < bins,
        # `same` pads unevenly, so the usual count does not apply to it.
        "it would make {count} bins": (count != bins) & (name != "same"),
        "its first bin would be empty": padding >= kernel,
        "its last bin would be empty": (bins - 1) * stride - padding >= size,
    }
