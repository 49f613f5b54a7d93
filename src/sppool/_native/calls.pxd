# What the boxes need of the calls.

cimport numpy as cnp

from sppool._native.arrays.bins cimport Edges, Pooling
from sppool._native.arrays.loops cimport Loops, Variant
from sppool._native.arrays.maps cimport Map
from sppool._native.engine cimport Plan


cdef enum Purpose:
    POOLING
    ADDING_UP  # totals that are to be merged with those of other tiles
    ROUTING    # the gradient of a maximum or a minimum
    SPREADING  # the gradient of a sum or a mean, whose map is that gradient


cdef class Call:
    cdef readonly object pyramid
    cdef readonly list axes          # for each spatial axis, a dict from sizes to Axis
    cdef readonly cnp.ndarray crops  # None, or contiguous int64 shaped (samples, spatial axes, 2)
    cdef readonly tuple shape        # of the result
    cdef readonly cnp.dtype dtype
    cdef readonly bint is_list
    cdef Pooling pooling

    cdef cnp.ndarray new_result(self)
    cdef const Loops* loops_for(self, Purpose purpose, cnp.ndarray x, Variant sums) except NULL
    cdef bint run(self, Purpose purpose, list arrays, cnp.ndarray array_of_bins, list gradients,
                  threads, bint quick) except -1


cdef Plan make_plan(Pooling pooling, const Map* m, Edges edges, Purpose purpose)
