"""`sppool pool`."""

import math
import os
from typing import Any

import numpy as np

import sppool
from sppool._checks import Array, thread_bound
from sppool._cli.files import about, load, save
from sppool._geometry import attempt
from sppool._pyramid import Pyramid, get_pyramid

SAMPLE_SIZES = [(13, 13, 13), (10, 9, 55), (16, 38, 50)]
SAMPLE_CHANNELS = 8


def pool(
    files: list[str], output: str | None, sizes: str | None, threads: int | None, **options: Any
) -> None:
    pyramid, threads = get_pyramid(**options), thread_bound(threads)
    for path in [*files, sizes] if output and os.path.exists(output) else []:
        if path and os.path.exists(path) and os.path.samefile(path, str(output)):
            raise ValueError(f"{output}: it is also an input; choose another output")
    with about(str(sizes)):
        extents = load(sizes) if sizes else None
        if extents is not None and extents.ndim < 2:
            extents = extents.reshape(-1, pyramid.layout.ndim)

    # One file is open at a time, so that there can be thousands.
    names = files or [f"sample {number}" for number in range(1, len(SAMPLE_SIZES) + 1)]
    pooled: list[Array] = []
    rows, report = 0, []
    for index, name in enumerate(names):
        with about(name):
            x = load(name) if files else make_sample(SAMPLE_SIZES[index], pyramid)
            layout = pyramid.layout.of_item(x)
            shape = layout.view(x).shape
            traits = f"{shape[1]} channels of {x.dtype.name}"
            if index == 0:
                first_traits = traits
            elif traits != first_traits:
                raise ValueError(f"it has {traits}, but {names[0]} has {first_traits}")
        own = None if extents is None else extents[rows : rows + shape[0]]
        with about(name if own is None else f"{name}, with {sizes} from row {rows} on"):
            own_options: Any = options | {"layout": layout.name}
            pooled.append(sppool.spp(x, sizes=own, threads=threads, **own_options))
        rows += shape[0]
        report.append(f"{name}: {x.dtype.name} {x.shape}")
        report += describe_windows(shape[2:], pyramid) if own is None else []
    if extents is not None and len(extents) != rows:
        raise ValueError(f"{sizes}: it has {len(extents)} rows, for {rows} samples")

    y = pooled[0] if len(pooled) == 1 and not pyramid.layout.batched else np.vstack(pooled)
    if output is not None:
        with about(output):
            save(output, y)
    # Last, so that a closed pipe cannot cost the output.
    print(*report, sep="\n")
    print(f"{output or 'output'}: {y.dtype} {y.shape}")


def make_sample(size: tuple[int, ...], pyramid: Pyramid) -> Array:
    shape = (1, SAMPLE_CHANNELS, *size[-pyramid.layout.ndim :])
    maps = np.sin(np.arange(math.prod(shape), dtype=np.float32)).reshape(shape)
    return pyramid.layout.restore(maps if "C" in pyramid.layout.name else maps[:, :1])


def describe_windows(shape: tuple[int, ...], pyramid: Pyramid) -> list[str]:
    lines = []
    for grid in pyramid.grids:
        axes = [attempt(*axis, str(pyramid.scheme))[0] for axis in zip(shape, grid, strict=True)]
        words = "adaptive windows"
        if windows := [window for window in axes if window]:
            fields = zip(sppool.Window._fields, zip(*windows, strict=True), strict=True)
            words = ", ".join(f"{name} {by(values)}" for name, values in fields)
        lines.append(f"  {by(grid)} bins: {words}")
    return lines


def by(numbers: tuple[int, ...]) -> str:
    return "x".join(map(str, numbers))
