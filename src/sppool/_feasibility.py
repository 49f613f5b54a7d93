"""The four constraints on a window."""

import math
from collections.abc import Iterator, Sequence

from sppool._arguments import checks
from sppool._schemes import Window, ceil_div, count_windows


def violations(size: int, bins: int, window: Sequence[int]) -> list[str]:
    """Return, in words, each constraint that a (kernel, stride, padding) window breaks.

    >>> violations(7, 4, (2, 1, 0))
    ['it makes 6 bins, not 4', 'bin 4 ends before the last cell']
    """
    size, bins = checks.integer("size", size), checks.bin_count("bins", bins)
    if not checks.has_items(window) or len(window) != 3:
        raise TypeError(f"window must be (kernel, stride, padding), not {window!r}")
    kernel, stride, padding = (checks.integer("window", value, -math.inf) for value in window)

    broken = []
    if bins > size:
        broken.append("there are fewer cells than bins")
    if stride < 1:
        broken.append(f"stride {stride} is less than 1")
    elif (count := count_windows(size, Window(kernel, stride, padding))) != bins:
        broken.append(f"it makes {max(count, 0)} bins, not {bins}")
    if padding < 0:
        broken.append(f"padding {padding} is negative")
    elif 2 * padding > kernel:
        broken.append(f"padding {padding} is more than half of kernel {kernel}")
    if stride > kernel:
        broken.append(f"stride {stride} is more than kernel {kernel}, so cells are skipped")
    if kernel > size:
        broken.append(f"kernel {kernel} is more than size {size}")
    if (bins - 1) * stride + kernel < size + padding:
        broken.append(f"bin {bins} ends before the last cell")
    return broken


def feasible(size: int, bins: int) -> Iterator[Window]:
    """Iterate over every window with no violations, by stride, then kernel, then padding.

    >>> [tuple(window) for window in feasible(5, 4)]
    [(2, 1, 0), (4, 1, 1)]
    """
    return _feasible(checks.integer("size", size), checks.bin_count("bins", bins))


def _feasible(size: int, bins: int) -> Iterator[Window]:
    if bins > size:
        return
    for stride in range(1, size // max(bins - 1, 1) + 1):
        uncovered = size - (bins - 1) * stride
        for kernel in range(max(stride, uncovered), size + 1):
            excess = kernel - uncovered
            most = min(kernel // 2, excess, (excess + stride - 1) // 2)
            for padding in range(ceil_div(excess, 2), most + 1):
                yield Window(kernel, stride, padding)
