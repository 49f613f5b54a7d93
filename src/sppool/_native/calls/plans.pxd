# From arrays to plans, and from plans to jobs.

cimport numpy as cnp

from sppool._native.arrays.bins cimport Edges, Extent, Pooling
from sppool._native.arrays.loops cimport Loops
from sppool._native.arrays.maps cimport Map, Output
from sppool._native.lanes.plan cimport MosaicPlan
from sppool._native.by_axis.plan cimport RowPlan
from sppool._native.threads.schedule cimport Job


cdef enum Purpose:
    POOLING
    ROUTING    # the gradient of a maximum
    SPREADING  # the gradient of a mean, whose map is that gradient


# It has one of the first two or, for spreading without a mosaic, just the edges.
cdef class Plan:
    cdef MosaicPlan mosaic
    cdef RowPlan rows
    cdef Edges edges
    cdef bint accurate  # false if it asks too much of quick sums
    cdef Py_ssize_t nbytes
    cdef tuple axes     # kept alive, since their addresses are in its key


# Visits each array of a call or, where samples have crops of their own, each sample.
cdef class Maps:
    cdef Pooling pooling
    cdef list arrays, axes
    cdef const Extent* crops
    cdef Py_ssize_t index, sample, row  # the array, its sample or -1, and the row of output
    cdef Py_ssize_t next_row

    cdef bint advance(self) except -1
    # Describes the current map as part of `x` in `m`. None if it has no planes.
    cdef Plan find_plan(self, cnp.ndarray x, const Loops* loops, Purpose purpose, Map* m)


# `axes` has a dict from sizes to Axis for each spatial axis. `crops` is None, or contiguous int64
# of shape (samples, spatial axes, 2).
cdef Maps visit(Pooling pooling, list arrays, list axes, cnp.ndarray crops)
cdef Plan make_plan(Pooling pooling, const Map* m, Edges edges, Purpose purpose)
cdef Job pooling_job(Pooling pooling, Plan plan, const Map* m, const Output* output)
