"""Where each scheme lays `bins` bins over an axis of `size` cells. See docs/solver.md."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

Edges: TypeAlias = tuple[tuple[int, int], ...]
Scheme: TypeAlias = str | Callable[[int, int], Iterable[tuple[int, int]]]


class Window(NamedTuple):
    """Window `i` starts at cell `i * stride - padding`. For a shape, each field is a tuple."""

    kernel: Any
    stride: Any
    padding: Any


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def count_windows(size: int, window: Window) -> int:
    """How many bins a framework's pooling layer makes."""
    return int((size + 2 * window.padding - window.kernel) // window.stride + 1)


def window_edges(size: int, window: Window, indices: range) -> Edges:
    kernel, stride, padding = window
    starts = [index * stride - padding for index in indices]
    return tuple([(s if s > 0 else 0, s + kernel if s + kernel < size else size) for s in starts])


def solver(size: int, bins: int) -> Window:
    if bins > 1:
        reach = size // bins + size % bins + 1
        if reach > bins or (reach == bins and size // (bins - 1) % 2 == 0):
            return caffe(size, bins)
    return overlap(size, bins)


def overlap(size: int, bins: int) -> Window:
    stride = size // bins if bins > 1 else 1
    return Window(size - (bins - 1) * stride, stride, 0)


def paper(size: int, bins: int) -> Window:
    return Window(ceil_div(size, bins), size // bins, 0)


def caffe(size: int, bins: int) -> Window:
    kernel = ceil_div(size, bins)
    return Window(kernel, kernel, (bins * kernel - size + 1) // 2)


def same(size: int, bins: int) -> Window:
    kernel = ceil_div(size, bins)
    return Window(kernel, kernel, (bins * kernel - size) // 2)


def adaptive_edges(size: int, bins: int, indices: range) -> Edges:
    return tuple([(i * size // bins, ceil_div((i + 1) * size, bins)) for i in indices])


WINDOWS = {scheme.__name__: scheme for scheme in (solver, overlap, paper, caffe, same)}
SCHEMES = (*WINDOWS, "adaptive")
