# Reading a block of planes into its mosaic, once for all levels.

from sppool._native.arrays.maps cimport Block, Map
from sppool._native.lanes.plan cimport MosaicPlan

# Units are the parts of a mosaic that can be filled independently.
cdef Py_ssize_t count_units(MosaicPlan plan) noexcept nogil
cdef Py_ssize_t walk_scratch_bytes(const Map* m, MosaicPlan plan, Py_ssize_t planes) noexcept nogil
# Fills units from `first` up to `last`. Each further vector of planes has its mosaic a program's
# pitch further on.
cdef void fill(const Map* m, MosaicPlan plan, const Block* block, char* mosaic, Py_ssize_t first,
               Py_ssize_t last, char* scratch) noexcept nogil
