# Pooling many boxes of one map through tables.
#
# Each block of channels is transposed once. Table (i, j) then holds, at each cell, the merge of
# the 2^i x 2^j cells that start there, so that a bin is a few entries, its taps. Nothing is ever
# subtracted, so a NaN stays in its own bins.

from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from sppool._native.bins cimport Extent, Pooling
from sppool._native.maps cimport Map, Output
from sppool._native.schedule cimport Job


# Some boxes of one sample. Axis 0 is H, and axis 1 is W.
cdef class Boxes:
    cdef Pooling pooling
    cdef Py_ssize_t count
    cdef const int64_t* numbers  # of these boxes in the call, and so of their rows of output
    cdef vector[Extent] extents  # by box, then axis, then level; clipped to the map
    cdef Py_ssize_t per_axis[2]  # extents of one box
    cdef Extent hull[2]          # the rectangle that holds all boxes
    cdef double area             # of all boxes


cdef struct Choice:
    int doublings  # of the largest table's windows, along each axis
    double work    # rough nanoseconds for a block; infinite if the tables would be too large


cdef Choice choose_tables(Boxes boxes, const Map* m) noexcept
# None if it would ask too much of quick sums, or of memory.
cdef Job table_job(Boxes boxes, Choice choice, const Map* m, const Output* output)


cdef inline const Extent* extents_of(Boxes boxes, Py_ssize_t box, int axis) noexcept nogil:
    return &boxes.extents[box * (boxes.per_axis[0] + boxes.per_axis[1]) + axis * boxes.per_axis[0]]
