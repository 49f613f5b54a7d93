from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sppool._pyramid import Pyramid
from sppool._reductions import Reduction

type _Array = np.ndarray[Any, np.dtype[Any]]
type _Axes = list[dict[int, Axis]]

OPENMP: bool
# The compiled modules, which only hook.py reaches into.
calls: Any
threads: Any

class Pooling:
    def __init__(
        self,
        grids: Sequence[tuple[int, ...]],
        places: Sequence[tuple[int, int, int]],
        channels_fastest: bool,
        reduction: Reduction,
        axes: Sequence[tuple[int, ...]],
    ) -> None: ...

class Axis:
    nbytes: int
    overlaps: Sequence[int]
    listed_overlaps: list[int]
    def __init__(self, size: int, levels: list[Any], counts_padding: bool) -> None: ...

class Call:
    pyramid: Pyramid
    axes: _Axes
    crops: _Array | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_list: bool
    def __init__(
        self,
        pyramid: Pyramid,
        axes: _Axes,
        crops: _Array | None,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        is_list: bool = False,
    ) -> None: ...
    def with_pyramid(self, pyramid: Pyramid, dtype: np.dtype[Any]) -> Call: ...
    def pool(self, arrays: list[_Array], result: _Array | None, threads: int | None) -> _Array: ...
    def add_up(self, arrays: list[_Array], totals: _Array, threads: int | None) -> None: ...
    def route(
        self, arrays: list[_Array], grad: _Array, gradients: list[_Array], threads: int | None
    ) -> None: ...
    def spread(self, grad: _Array, gradients: list[_Array], threads: int | None) -> None: ...

Projection: Any
Fault: Any

class Boxes:
    fault: int
    faulty: int
    def __init__(
        self,
        table: _Array,
        maps: list[tuple[int, float, tuple[int, ...]]],
        projection: int,
        sampling_ratio: int,
        in_float64: bool,
    ) -> None: ...
    def find_cells(self) -> list[tuple[int, int, int, int, int]]: ...
    def select(self, positions: list[int]) -> Boxes: ...

class BoxCall(Call):
    boxes: Boxes
    origin: tuple[int, int, int] | None

def key_of(
    x: Any, levels: Any, reduce: Any, scheme: Any, layout: Any, order: Any, mask: Any = None
) -> Hashable | None: ...
def find_call(
    x: Any, levels: Any, reduce: Any, scheme: Any, layout: Any, order: Any, mask: Any = None
) -> Call | None: ...
def round_gradient(gradient: _Array, rounded: _Array) -> None: ...
def find_rectangles(mask: _Array, values: bytes, extents: _Array) -> int | None: ...
def overlap(outs: list[_Array], inputs: list[_Array]) -> bool: ...
def recall(key: Hashable) -> Any: ...
def remember(key: Hashable, value: object, nbytes: int) -> None: ...
def isa_name() -> str: ...
def thread_limit(threads: int | None) -> int: ...
