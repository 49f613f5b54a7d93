# What the boxes need of the calls.

cimport numpy as cnp

from sppool._native.arrays.bins cimport Edges, Pooling
from sppool._native.arrays.maps cimport Map
from sppool._native.engine cimport Plan


cdef enum Purpose:
    POOLING
    ADDING_UP  # totals that are to be merged with those of other tiles
    ROUTING    # the gradient of a maximum or a minimum
    SPREADING  # the gradient of a sum or a mean, whose map is that gradient


cdef Plan make_plan(Pooling pooling, const Map* m, Edges edges, Purpose purpose)
cdef bint has_overflowed(cnp.ndarray result) noexcept
cdef void mend_overflows(cnp.ndarray result, cnp.ndarray precise) noexcept
