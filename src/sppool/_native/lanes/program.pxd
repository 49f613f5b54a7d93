# Programs: the steps that turn the slots of a mosaic into bins.

from libc.stdint cimport uint32_t
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Edges, Level, Pooling
from sppool._native.arrays.loops cimport Bins, Divisor, Loops, Step, StepRun


# How the axes of a map are cut into pieces, in the map's order.
cdef struct Cuts:
    vector[Py_ssize_t] along[3]
    bint keeps_columns  # the mosaic has a slot for each cell along the last axis, not each piece


# Slot 0 holds zero, the mosaic follows it, and the results of the steps follow that.
cdef class Program:
    cdef vector[Step] steps
    cdef vector[StepRun] runs
    cdef vector[uint32_t] bins
    cdef vector[Divisor] divisors
    cdef Py_ssize_t pitch  # the bytes of all its slots
    cdef int depth         # the most merges that any slot of the mosaic goes through


# `axes` says which spatial axis each of the cuts' axes is.
cdef Program write_program(Pooling pooling, Edges edges, const Loops* loops, const int* axes,
                           Cuts* cuts)


cdef inline Bins bins_of(Program program, const Level* level) noexcept nogil:
    cdef const Divisor* divisors = NULL
    if not program.divisors.empty():
        divisors = &program.divisors[level.first_bin]
    return Bins(&program.bins[level.first_bin], divisors, level.bins)
