# Pooling with a lane for each plane.

from sppool._native.arrays.bins cimport Pooling
from sppool._native.arrays.maps cimport Map, Output
from sppool._native.lanes.plan cimport MosaicPlan
from sppool._native.threads.schedule cimport Job

cdef Job mosaic_job(Pooling pooling, MosaicPlan plan, const Map* m, const Output* output)
# Rough nanoseconds for a block of so many planes.
cdef double block_work(MosaicPlan plan, const Map* m, Py_ssize_t planes, bint backwards) noexcept
cdef Py_ssize_t mosaic_nbytes(MosaicPlan plan) noexcept
cdef Py_ssize_t vectors_per_block(MosaicPlan plan, const Map* m) noexcept
