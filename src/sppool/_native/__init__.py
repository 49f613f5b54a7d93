"""The native driver. Its callers have validated everything; docs/architecture.md is the map."""

from sppool._native.arrays.bins import Axis, Pooling
from sppool._native.arrays.loops import isa_name
from sppool._native.boxes import BoxCall, Boxes, Fault, Projection
from sppool._native.calls import (
    Call,
    find_call,
    find_rectangles,
    key_of,
    overlap,
    recall,
    remember,
    round_gradient,
)
from sppool._native.threads import OPENMP, thread_limit

__all__ = [
    "OPENMP",
    "Axis",
    "BoxCall",
    "Boxes",
    "Call",
    "Fault",
    "Pooling",
    "Projection",
    "find_call",
    "find_rectangles",
    "isa_name",
    "key_of",
    "overlap",
    "recall",
    "remember",
    "round_gradient",
    "thread_limit",
]
