"""The slow and obvious twin of sppool. Arrays are (N, C, *spatial)."""

import itertools
import math
import warnings

import numpy as np

import sppool


def grids(levels, ndim):
    return [(bins,) * ndim if np.ndim(bins) == 0 else tuple(bins) for bins in levels]


def windows(shape, grid, scheme):
    axes = [sppool.edges(size, bins, scheme) for size, bins in zip(shape, grid, strict=True)]
    return [(..., *(slice(*edge) for edge in box)) for box in itertools.product(*axes)]


def divisor(cells, shape, grid, scheme):
    if scheme == "caffe":
        return math.prod(math.ceil(size / bins) for size, bins in zip(shape, grid, strict=True))
    return math.prod(cells.shape[2:])


def scheme_for(scheme, reduce):
    return "partition" if scheme == "auto" and reduce.endswith("sum") else scheme


def selects(reduce):
    return reduce.endswith(("max", "min"))


def result_dtype(dtype, reduce):
    if reduce.endswith("sum"):
        return (
            np.promote_types(dtype, "f4")
            if dtype.kind == "f"
            else np.dtype("u8" if dtype.kind == "u" else "i8")
        )
    if selects(reduce) or dtype.kind == "f":
        return dtype.newbyteorder("=")
    return np.dtype("f4" if dtype.itemsize <= 2 else "f8")


def reduce_cells(cells, reduce, count):
    axes = tuple(range(2, cells.ndim))
    ufuncs = {"max": np.maximum, "min": np.minimum, "nanmax": np.fmax, "nanmin": np.fmin}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        if reduce in ufuncs:
            return ufuncs[reduce].reduce(cells, axes)
        if reduce.endswith("sum") and cells.dtype.kind != "f":
            return cells.sum(axes, result_dtype(cells.dtype, reduce))
        missing = (cells != cells) & reduce.startswith("nan")
        total = np.where(missing, 0, cells).sum(axes, np.longdouble)
        if reduce.endswith("sum"):
            return total
        assert reduce.endswith("mean")
        return np.where(missing.all(axes), np.nan, total / (count - missing.sum(axes)))


def lay_out(levels, order):
    """Join (N, C, bins) levels."""
    if order == "channel":
        levels = [np.concatenate(levels, axis=2)]
    if order == "bin":
        levels = [level.transpose(0, 2, 1) for level in levels]
    return np.hstack([level.reshape(len(level), math.prod(level.shape[1:])) for level in levels])


def spp(x, levels=(4, 2, 1), reduce="max", scheme="auto", order="level"):
    pooled, scheme = [], scheme_for(scheme, reduce)
    for grid in grids(levels, x.ndim - 2):
        bins = [x[window] for window in windows(x.shape[2:], grid, scheme)]
        values = [reduce_cells(b, reduce, divisor(b, x.shape[2:], grid, scheme)) for b in bins]
        pooled.append(np.stack(values, axis=2))
    return lay_out(pooled, order).astype(result_dtype(x.dtype, reduce))


def backward(x, grad, levels=(4, 2, 1), reduce="max", scheme="auto", order="level"):
    gradient, scheme = np.zeros(x.shape), scheme_for(scheme, reduce)
    all_grids = grids(levels, x.ndim - 2)
    for grid, level in zip(
        all_grids, sppool.split(grad, levels, order=order, ndim=x.ndim - 2), strict=True
    ):
        for index, window in zip(np.ndindex(grid), windows(x.shape[2:], grid, scheme), strict=True):
            cells, arriving = x[window], level[(..., *index)].astype(float)
            flat = cells.reshape(*x.shape[:2], -1)
            counted = flat == flat if reduce.startswith("nan") else np.ones(flat.shape, bool)
            if selects(reduce):
                largest = reduce_cells(cells, reduce, 1)[..., None]
                wins = counted & ((flat == largest) | (flat != flat))
                share = wins & (wins.cumsum(2) == 1)
            else:
                count = divisor(cells, x.shape[2:], grid, scheme) - (~counted).sum(2, keepdims=True)
                share = counted / (np.maximum(count, 1) if reduce.endswith("mean") else 1)
            gradient[window] += (share * arriving[..., None]).reshape(cells.shape)
    return gradient


def box_bins(low, high, size, bins, scale, projection):
    if projection == "roi_pool":
        scaled = [float(np.float32(corner) * np.float32(scale)) for corner in (low, high)]
        first, last = (int(math.copysign(math.floor(abs(s) + 0.5), s)) for s in scaled)
    else:
        first, last = math.floor(low * scale) + 1, math.ceil(high * scale) - 1
        if first > last:
            first = last = (first + last) // 2
        first, last = (min(max(cell, 0), size - 1) for cell in (first, last))
    laid = sppool.edges(last - first + 1, bins, "adaptive")
    return [slice(max(first + start, 0), max(first + stop, 0)) for start, stop in laid]


def regions(x, boxes, levels, scale=1.0, projection="roi_pool", reduce="max", order="level"):
    dtype = result_dtype(x.dtype, reduce)
    pooled = []
    for grid in grids(levels, 2):
        level = np.zeros((len(boxes), x.shape[1], math.prod(grid)), dtype)
        for row, (sample, x1, y1, x2, y2) in enumerate(np.asarray(boxes, float)):
            ys = box_bins(y1, y2, x.shape[2], grid[0], scale, projection)
            xs = box_bins(x1, x2, x.shape[3], grid[1], scale, projection)
            for index, window in enumerate(itertools.product(ys, xs)):
                cells = x[int(sample), None][(..., *window)]
                if cells.size:
                    level[row, :, index] = reduce_cells(cells, reduce, cells[0, 0].size)
        pooled.append(level)
    return lay_out(pooled, order)


def assert_pooled(pool, actual, x, *args, **options):
    """Extremes and integers must be exact, and others within rounding of their cells' magnitude."""
    is_bfloat16 = x.dtype.name == "bfloat16"
    if is_bfloat16:  # numpy is no judge of these, so they are compared as float32
        assert actual.dtype == ("f4" if options.get("reduce", "").endswith("sum") else x.dtype)
        x, actual = x.astype(np.float32), actual.astype(np.float32)
    expected = pool(x, *args, **options)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if selects(options.get("reduce", "max")) or expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    limits = np.finfo(expected.dtype)
    magnitude = pool(abs(x.astype(np.longdouble)), *args, **options)[finite]
    error = abs(actual[finite].astype(np.longdouble) - expected[finite])
    # Short float32 sums stay in float32, within the bound that the manual gives.
    rounding = np.finfo(x.dtype if x.dtype.kind == "f" else expected.dtype).eps
    bound = 1e-6 if x.dtype.type is np.float32 else max(rounding, 1e-13)
    bound, least = (2**-7, 2.0**-133) if is_bfloat16 else (bound, limits.smallest_subnormal)
    assert (error <= bound * magnitude + least).all()
