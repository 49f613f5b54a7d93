# Pooling many boxes of one map through tables.
#
# Each block of channels is transposed once. Table (i, j) then holds, at each cell, the merge of
# the 2^i x 2^j cells that start there, so that a bin is a few entries, its taps. Nothing is ever
# subtracted, so a NaN stays in its own bins. For a maximum, a coarse level is built from a finer
# one, its parent, if their bin counts divide.

from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Pooling
from sppool._native.arrays.loops cimport Extent
from sppool._native.arrays.maps cimport Map, Result
from sppool._native.threads cimport Job


# Axis 0 is H, and axis 1 is W. A side is the bins of all levels along one axis of a box, counted
# from its first cell on the map. Boxes of one length share a side, unless the map clips them.
cdef struct Box:
    int64_t first_cells[2]
    Py_ssize_t sides[2]
    bint overhangs  # so far that a bin may be empty


# A struct, since Cython never frees an array of vectors that is a class's own attribute.
cdef struct Sides:
    vector[Extent] along[2]  # by side, then level


# Some boxes of one sample.
cdef class Boxes:
    cdef Pooling pooling
    cdef vector[Box] each
    cdef const int64_t* numbers  # of these boxes in the call, and so of their rows of output
    cdef Sides sides
    cdef Py_ssize_t per_side[2]  # extents
    cdef Extent hull[2]          # the rectangle that holds all boxes
    cdef double area             # of all boxes


cdef struct Choice:
    int doublings  # of the largest table's windows, along each axis
    double work    # rough nanoseconds for a block; infinite if no tables serve


cdef Choice choose_tables(Boxes boxes, const Map* m) noexcept
# None if it would ask too much of memory.
cdef Job table_job(Boxes boxes, Choice choice, const Map* m, const Result* result)


cdef inline const Extent* extents_of(Boxes boxes, Py_ssize_t box, int axis) noexcept nogil:
    return &boxes.sides.along[axis][boxes.each[box].sides[axis] * boxes.per_side[axis]]
