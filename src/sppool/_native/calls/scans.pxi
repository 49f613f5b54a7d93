# Looks at users' arrays that numpy would make slow: the rectangles of a mask, and overlaps.

from libc.stdint cimport int64_t
from libc.string cimport memcmp
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

cdef enum:
    BYTES_AT_ONCE = 1 << 12


# The cells of one sample of a mask, in row-major order.
cdef struct Cells:
    const char* data
    Py_ssize_t count, itemsize
    const char* values  # a false cell, and then a true one


cdef bint all_are(const Cells* cells, Py_ssize_t start, Py_ssize_t stop, bint value) noexcept nogil:
    cdef const char* first = cells.data + start * cells.itemsize
    # All are the same if each equals the next.
    return start == stop or not (
        memcmp(first, cells.values + value * cells.itemsize, cells.itemsize)
        or memcmp(first, first + cells.itemsize, (stop - start - 1) * cells.itemsize))


cdef Py_ssize_t end_of_run(const Cells* cells, Py_ssize_t start, Py_ssize_t limit,
                           bint value) noexcept nogil:
    cdef Py_ssize_t step = BYTES_AT_ONCE // cells.itemsize
    while step:
        if start + step <= limit and all_are(cells, start, start + step, value):
            start += step
        else:
            step //= 2
    return start


cdef bint find_rectangle(const Cells* cells, const cnp.npy_intp* shape,
                         int64_t* extents) noexcept nogil:
    """Fill in a start and a stop for each of three axes. False if there is no such rectangle."""
    cdef Py_ssize_t[3] strides = [shape[1] * shape[2], shape[2], 1]
    cdef Py_ssize_t first = end_of_run(cells, 0, cells.count, False), axis, z, y, cell
    if first == cells.count:
        return False
    for axis in range(3):
        extents[2 * axis] = extents[2 * axis + 1] = first // strides[axis] % shape[axis]
        cell = first
        while (axis < 2 and extents[2 * axis + 1] < shape[axis]
               and all_are(cells, cell, cell + 1, True)):
            extents[2 * axis + 1] += 1
            cell += strides[axis]
    cdef Py_ssize_t checked = end_of_run(cells, first, first - extents[4] + shape[2], True)
    cdef Py_ssize_t width = checked - first
    extents[5] += width
    for z in range(extents[0], extents[1]):
        for y in range(extents[2], extents[3]):
            cell = z * strides[0] + y * strides[1] + extents[4]
            if cell != first and not (all_are(cells, checked, cell, False)
                                      and all_are(cells, cell, cell + width, True)):
                return False
            checked = cell + width
    return width > 0 and all_are(cells, checked, cells.count, False)


def find_rectangles(cnp.ndarray mask, bytes values, cnp.ndarray extents):
    """Fill `extents`, (N, 3, 2) int64, from a mask of (N, D, H, W); both are contiguous.

    `values` has the bytes of a 0 and a 1. Return the first sample without a rectangle, or None.
    """
    cdef const cnp.npy_intp* shape = cnp.PyArray_DIMS(mask)
    cdef Cells cells = Cells(cnp.PyArray_BYTES(mask), shape[1] * shape[2] * shape[3],
                             cnp.PyArray_ITEMSIZE(mask), values)
    cdef int64_t* found = <int64_t*>cnp.PyArray_DATA(extents)
    cdef Py_ssize_t sample = 0
    with nogil:
        while sample < shape[0] and find_rectangle(&cells, shape + 1, found + 6 * sample):
            cells.data += cells.count * cells.itemsize
            sample += 1
    return sample if sample < shape[0] else None


ctypedef pair[size_t, size_t] Bounds


cdef Bounds bounds_of(cnp.ndarray x) noexcept:
    cdef size_t low = <size_t>cnp.PyArray_BYTES(x), high = low + cnp.PyArray_ITEMSIZE(x)
    cdef Py_ssize_t axis, reach
    for axis in range(cnp.PyArray_NDIM(x)):
        reach = (cnp.PyArray_DIM(x, axis) - 1) * cnp.PyArray_STRIDE(x, axis)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return Bounds(low, high)


def overlap(list outs, list inputs):
    """Whether the memory of any of `outs` reaches into that of another, or of an input."""
    cdef vector[pair[Bounds, size_t]] spans
    cdef size_t is_input
    cdef size_t[2] reached = [0, 0]  # by outs, and by inputs
    cdef cnp.ndarray x
    for is_input in range(2):
        for x in inputs if is_input else outs:
            if cnp.PyArray_SIZE(x):
                spans.push_back(pair[Bounds, size_t](bounds_of(x), is_input))
    sort(spans.begin(), spans.end())
    for span in spans:
        if span.first.first < max(reached[0], 0 if span.second else reached[1]):
            return True
        reached[span.second] = max(reached[span.second], span.first.second)
    return False
