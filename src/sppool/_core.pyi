from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

ISAS: tuple[str, ...]
OPENMP: bool

class Part:
    def __init__(
        self,
        levels: Iterable[tuple[tuple[int, ...], int, int, int]],
        extents: Callable[[int, int], Iterable[tuple[int, int, int]]],
        mean: bool,
        channels_fastest: bool,
    ) -> None: ...

def cap_isa(name: str) -> None: ...
def isa_name() -> str: ...
def thread_limit(threads: int | None) -> int: ...
def check_size(part: Part, axis: int, size: int) -> None: ...
def pool(
    part: Part,
    maps: list[NDArray[Any]],
    sizes: NDArray[Any] | None,
    vectors: NDArray[Any],
    threads: int | None,
    gradients: list[NDArray[Any]] | None = None,
) -> None: ...
def pool_boxes(
    part: Part,
    x: NDArray[Any],
    cells: NDArray[Any],
    rows: NDArray[Any],
    vectors: NDArray[Any],
    threads: int | None,
) -> None: ...
