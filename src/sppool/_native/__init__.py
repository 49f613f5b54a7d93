"""The native driver. Its callers have validated everything; docs/architecture.md is the map."""

from sppool._native.arrays.bins import Axis, Pooling
from sppool._native.arrays.loops import isa_name
from sppool._native.boxes.boxes import pool_boxes
from sppool._native.calls.backward import round_gradient, route, spread
from sppool._native.calls.cache import recall, remember
from sppool._native.calls.forward import expect_repeat, find_repeat, pool
from sppool._native.calls.scans import find_rectangles, overlap
from sppool._native.threads.team import OPENMP, thread_limit

__all__ = [
    "OPENMP",
    "Axis",
    "Pooling",
    "expect_repeat",
    "find_rectangles",
    "find_repeat",
    "isa_name",
    "overlap",
    "pool",
    "pool_boxes",
    "recall",
    "remember",
    "round_gradient",
    "route",
    "spread",
    "thread_limit",
]
