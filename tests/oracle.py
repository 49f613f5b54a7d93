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


def box_bins(low, high, size, bins, scale, projection, reduce):
    if projection == "roi_pool":
        scaled = [float(np.float32(corner) * np.float32(scale)) for corner in (low, high)]
        first, last = (int(math.copysign(math.floor(abs(s) + 0.5), s)) for s in scaled)
    elif projection == "slice":
        first, stop = math.floor(round(low * scale, 9)), math.ceil(round(high * scale, 9))
        first, stop, _ = slice(first, stop if low < high else first).indices(size)
        last = stop - 1
    else:
        first, last = math.floor(low * scale) + 1, math.ceil(high * scale) - 1
        if first > last:
            first = last = (first + last) // 2
        first, last = (min(max(cell, 0), size - 1) for cell in (first, last))
    cells, up = last - first + 1, 0 if reduce.endswith("sum") else bins - 1
    laid = [(i * cells // bins, ((i + 1) * cells + up) // bins) for i in range(bins)]
    return [slice(max(first + start, 0), max(first + stop, 0)) for start, stop in laid]


def aligned_weights(low, high, size, bins, scale, projection, ratio, real):
    """(bins, size). Places are worked out in the float type `real`, as torchvision does."""
    shift = real(0.5 if projection == "roi_align" else 0)
    start, stop = (real(corner) * real(scale) - shift for corner in (low, high))
    step = (stop - start if shift else max(stop - start, real(1))) / real(bins)
    samples, weights = ratio or math.ceil(step), np.zeros((bins, size))
    for index, sample in np.ndindex(bins, samples):
        place = start + real(index) * step + real(sample + 0.5) * step / real(samples)
        if -1 <= place <= size:
            distances = abs(np.arange(size) - min(max(float(place), 0), size - 1))
            weights[index] += np.maximum(1 - distances, 0) / samples
    return weights


def box_parts(x, boxes, grid, scale=1.0, projection="roi_pool", reduce="max", sampling_ratio=0):
    """For each bin of each box: its row, its index, its cells, and their weights or None."""
    real = np.float64 if result_dtype(x.dtype, "mean").itemsize > 4 else np.float32
    for row, (sample, x1, y1, x2, y2) in enumerate(np.asarray(boxes, float)):
        sides = [(y1, y2, x.shape[2], grid[0]), (x1, x2, x.shape[3], grid[1])]
        own = slice(int(sample), int(sample) + 1), slice(None)
        if "align" in projection:
            axes = [
                aligned_weights(*side, scale, projection, sampling_ratio, real) for side in sides
            ]
            for index, (down, across) in enumerate(itertools.product(*axes)):
                cells = np.ix_(down > 0, across > 0)
                yield row, index, (*own, *cells), np.outer(down, across)[cells]
        else:
            axes = [box_bins(*side, scale, projection, reduce) for side in sides]
            for index, window in enumerate(itertools.product(*axes)):
                yield row, index, (*own, *window), None


def regions(x, boxes, levels, reduce="max", order="level", **options):
    dtype, pooled = result_dtype(x.dtype, reduce), []
    is_nan = x.dtype.kind == "f" and reduce.startswith("nan") and reduce != "nansum"
    for grid in grids(levels, 2):
        level = np.full((len(boxes), x.shape[1], math.prod(grid)), np.nan if is_nan else 0, dtype)
        for row, index, where, weights in box_parts(x, boxes, grid, reduce=reduce, **options):
            cells = x[where]
            if weights is not None:
                level[row, :, index] = (cells.astype(np.longdouble) * weights).sum((2, 3))
            elif cells.size:
                level[row, :, index] = reduce_cells(cells, reduce, cells[0, 0].size)
        pooled.append(level)
    return lay_out(pooled, order)


def regions_backward(x, boxes, grad, levels, reduce="max", order="level", **options):
    gradient = np.zeros(x.shape)
    for grid, level in zip(grids(levels, 2), sppool.split(grad, levels, order=order), strict=True):
        for row, index, where, weights in box_parts(x, boxes, grid, reduce=reduce, **options):
            arriving = level[row].reshape(1, x.shape[1], -1)[..., index].astype(float)
            if weights is not None:
                gradient[where] += weights * arriving[..., None, None]
            elif x[where].size:
                gradient[where] += backward(x[where], arriving, [1], reduce)
    return gradient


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
    aligns = "align" in options.get("projection", "")  # whose samples depend on the dtype
    magnitude = pool(abs(x.astype(expected.dtype if aligns else np.longdouble)), *args, **options)[
        finite
    ]
    magnitude[np.isnan(magnitude)] = 1  # as floats, an empty bin or one beside a NaN has none
    error = abs(actual[finite].astype(np.longdouble) - expected[finite])
    # Short float32 sums stay in float32, within the bound that the manual gives.
    rounding = np.finfo(x.dtype if x.dtype.kind == "f" else expected.dtype).eps
    bound = 1e-6 if x.dtype.type is np.float32 else max(rounding, 1e-13)
    if aligns:  # its weights are rounded too
        bound = max(bound, 5e-6 if expected.itemsize <= 4 else 1e-12)
    bound, least = (2**-7, 2.0**-133) if is_bfloat16 else (bound, limits.smallest_subnormal)
    assert (error <= bound * magnitude + least).all()
