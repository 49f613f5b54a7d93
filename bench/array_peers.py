"""numpy, Bottleneck, OpenCV, JAX and Dask."""

import contextlib
import math
import os

import bottleneck
import cv2
import dask.array
import jax
import jax.numpy as jnp
import numpy as np
import numpy_peer
from refusals import require

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

MOST_SLICES = 5000  # past this, a loop over bins is never numpy's best


def summed(case, x):
    """numpy would add up 16-bit floats in 16 bits."""
    return (
        x.astype(np.float32)
        if "float16" in case.dtype and case.reduce.endswith(("mean", "sum"))
        else x
    )


def numpy_by_slices(case, x, threads):
    edges = case.edges(x.shape[2:])
    require(not case.skips_nan and sum(len(axis) for axes in edges for axis in axes) < MOST_SLICES)
    padded = case.scheme == "caffe"
    return lambda: numpy_peer.pool(summed(case, x), edges, case.reduce, padded, case.order)


def by_bins(library):
    """A mean of the numbers in a bin cannot be taken one axis at a time."""

    def prepare(case, x, threads):
        edges, reducer = case.edges(x.shape[2:]), getattr(library, case.reduce, None)
        require(case.skips_nan and case.scheme != "caffe" and case.dtype != "bfloat16")
        require(sum(math.prod(map(len, axes)) for axes in edges) < MOST_SLICES)

        def level(axes):
            bins = [
                x[(..., *(slice(*axis[i]) for axis, i in zip(axes, at, strict=True)))]
                for at in np.ndindex(*map(len, axes))
            ]
            return np.stack([reducer(cells.reshape(*x.shape[:2], -1), 2) for cells in bins], 2)

        return lambda: numpy_peer.join(list(map(level, edges)), case.order)

    return prepare


def divides(case, x):
    return all(not np.any(np.mod(x.shape[2:], bins)) for bins in case.levels)


def numpy_by_reshaping(case, x, threads):
    require(divides(case, x))

    def level(cells, grid):
        shape = [
            n for size, bins in zip(x.shape[2:], grid, strict=True) for n in (bins, size // bins)
        ]
        cells, reducer = cells.reshape(*x.shape[:2], *shape), getattr(np, case.reduce)
        if case.reduce == "nanmean":
            return reducer(cells, tuple(range(3, cells.ndim, 2)))
        for axis in range(3, 3 + len(grid)):  # far quicker than all at once
            cells = reducer(cells, axis)
        return cells

    grids = list(map(case.grid, case.levels))
    return lambda: numpy_peer.join([level(summed(case, x), grid) for grid in grids], case.order)


def numpy_by_reduceat(case, x, threads):
    """Every second result lies between two bins, and is dropped."""
    require(case.reduce != "nanmean" and case.scheme != "caffe")
    merge = {"max": np.maximum, "nanmax": np.fmax, "min": np.minimum}.get(case.reduce, np.add)
    edges = [list(map(np.array, axes)) for axes in case.edges(x.shape[2:])]
    require(
        all(
            axis[-1, 1] == size > axis[:-1, 1].max(initial=0)
            for axes in edges
            for axis, size in zip(axes, x.shape[2:], strict=True)
        )
    )
    dtype = (
        np.promote_types(x.dtype, np.float32)
        if case.reduce == "mean" or "float16" in case.dtype
        else None
    )

    def level(axes):
        cells = x
        for axis, pairs in enumerate(axes, start=2):
            cells = merge.reduceat(cells, pairs.ravel()[:-1], axis, dtype)
            cells = cells[(slice(None),) * axis + (slice(None, None, 2),)]
            if case.reduce == "mean":
                cells /= np.diff(pairs).reshape(-1, *[1] * (x.ndim - axis - 1))
        return cells

    return lambda: numpy_peer.join(list(map(level, edges)), case.order)


def matrix_product(case, x, threads):
    """A global mean is a product with equal weights, which the BLAS does."""
    require((case.levels, case.reduce) == ((1,), "mean") and case.dtype in ("float32", "float64"))
    require(case.memory in ("planar", "last"))
    cells = math.prod(x.shape[2:])
    weights = np.full(cells, 1 / cells, x.dtype)
    if case.memory == "last":
        pixels = np.moveaxis(x, 1, -1).reshape(len(x), cells, -1)
        return lambda: weights @ pixels
    planes = x.reshape(-1, cells)
    return lambda: planes @ weights


def opencv_peer(case, x, threads):
    """For a uint8 picture it also gives uint8, which is rounded, and less to write."""
    require(case.reduce == "mean" and x.ndim == 4 and divides(case, x) and len(x) == 1)
    require(
        case.dtype in ("float32", "float64", "uint8", "uint16")
        and case.memory in ("planar", "last")
    )
    require(x.shape[1] <= (4 if case.memory == "last" else 64))
    cv2.setNumThreads(threads)

    def level(height, width):
        if case.memory == "last":
            y = cv2.resize(x[0].transpose(1, 2, 0), (width, height), interpolation=cv2.INTER_AREA)
            return y.reshape(height, width, -1).transpose(2, 0, 1)[None]
        y = np.empty((*x.shape[:2], height, width), x.dtype)
        for plane, target in zip(x[0], y[0], strict=True):
            cv2.resize(plane, (width, height), target, interpolation=cv2.INTER_AREA)
        return y

    grids = list(map(case.grid, case.levels))
    return lambda: numpy_peer.join([level(*grid) for grid in grids], case.order)


def jax_peer(case, x, threads):
    require(case.reduce in ("max", "mean"))
    require(case.memory in ("planar", "last") and case.dtype != "bool")
    shape, last = x.shape[2:], case.memory == "last"

    def around(spatial, other):
        return (other, *spatial, other) if last else (other, other, *spatial)

    def level(cells, bins):
        kernel, stride, before = case.window(shape, bins)
        padding = list(zip(before, case.padding_after(shape, bins), strict=True))
        windows = around(kernel, 1), around(stride, 1), around(padding, (0, 0))
        if case.reduce == "max":
            lowest = -np.inf if "float" in case.dtype else np.iinfo(x.dtype).min
            y = jax.lax.reduce_window(cells, np.array(lowest, x.dtype), jax.lax.max, *windows)
        else:
            cells = cells.astype(jnp.promote_types(x.dtype, np.float32))
            y = jax.lax.reduce_window(cells, np.zeros((), cells.dtype), jax.lax.add, *windows)
        y = jnp.moveaxis(y, -1, 1) if last else y
        if case.reduce == "mean":
            widths = [np.diff(axis).ravel() for axis in case.edges(shape)[case.levels.index(bins)]]
            sizes = math.prod(kernel if case.scheme == "caffe" else np.ix_(*widths))
            y /= np.asarray(sizes, y.dtype)
        return y

    model = jax.jit(
        lambda x: numpy_peer.join([level(x, bins) for bins in case.levels], case.order, jnp)
    )
    cells = jnp.asarray(np.moveaxis(x, 1, -1) if last else x)
    return lambda: model(cells).block_until_ready()


@contextlib.contextmanager
def on_cpus(count):
    """JAX has no setting for its threads, so all threads are held to so many CPUs."""
    everywhere = os.sched_getaffinity(0)

    def move(cpus):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)

    move(sorted(everywhere)[:count])
    try:
        yield
    finally:
        move(everywhere)


def coarsen_peer(case, x, threads):
    (bins,) = case.levels
    y = dask.array.coarsen(
        getattr(np, case.reduce), x, {axis: x.shape[axis] // bins for axis in (2, 3)}
    )
    return lambda: y.compute(num_workers=threads)


bottleneck_peer, numpy_by_bins = by_bins(bottleneck), by_bins(np)
