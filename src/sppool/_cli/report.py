"""What `sppool pool` shows: its progress, and the windows of a pyramid."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sppool
from sppool._geometry import window_of
from sppool._pyramid import Pyramid

SECONDS_PER_UPDATE = 0.1


def show_progress[Item](items: Sequence[Item], verb: str) -> Iterator[Item]:
    if not sys.stderr.isatty():
        yield from items
        return
    line, shown = "", -math.inf
    try:
        for done, item in enumerate(items):
            if time.monotonic() - shown > SECONDS_PER_UPDATE:
                line, shown = f"{verb}: {done:,} of {len(items):,}", time.monotonic()
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
            yield item
    finally:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


def describe_windows(shape: tuple[int, ...], pyramid: Pyramid) -> list[str]:
    lines = []
    for grid in pyramid.grids:
        windows = [window_of(*axis, pyramid.scheme) for axis in zip(shape, grid, strict=True)]
        words = "adaptive bins"
        if any(windows):  # an axis with fewer cells than bins has none
            by_axis = [window or "---" for window in windows]
            fields = zip(sppool.Window._fields, zip(*by_axis, strict=True), strict=True)
            words = ", ".join(f"{name} {by(values)}" for name, values in fields)
        lines.append(f"  {by(grid)} bins: {words}")
    return lines


def by(numbers: tuple[Any, ...]) -> str:
    return "x".join(map(str, numbers))
