# Plans with a lane for each plane, for coarse pyramids and many planes.
#
# Each axis is cut at the edges of all levels. A walk reads the map once, into a mosaic with a slot
# for each piece or, on small planes, each column of a band. A program then builds the bins
# from the mosaic.

from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Edges, Extent, Pooling
from sppool._native.arrays.maps cimport Map, Span
from sppool._native.lanes.program cimport Cuts, Program


cdef enum:
    COUNTED_OUTER = 16      # more samples than this do not change a plan
    LEAST_STRIP_BAND = 512  # cells that repay a call of `fold`


cpdef enum Walk:
    BANDS   # small planes, whose rows are merged between cuts and then transposed
    RUNS    # sequences, whose pieces are merged a vector at a time and then transposed
    STRIPS  # long rows, merged into strips in the order of memory
    PIECES  # many channels last, merged straight into the mosaic
    ROWS    # no mosaic: see row_plan.pxd


# Axes are in a Map's order. A band is a piece of the first axis times a piece of the second.
cdef class MosaicPlan:
    cdef Walk walk
    cdef Cuts cuts
    cdef Py_ssize_t pieces[3]
    cdef double cells
    cdef Program program
    cdef vector[Span] spans
    cdef vector[Py_ssize_t] widths  # STRIPS: of each piece in its strip. BANDS: of each band
    cdef Py_ssize_t longest_strip
    cdef double depth  # the most merges that any cell goes through


# Planning has two halves, so that the first can tell whether the second is worth doing.
cdef MosaicPlan cut_map(const Map* m, Edges edges)
cdef int complete_plan(MosaicPlan plan, Walk walk, Pooling pooling, const Map* m,
                       Edges edges) except -1
# The fastest of the walks whose bits are set in `allowed`, or else one that serves any map.
cdef Walk choose_walk(MosaicPlan plan, const Map* m, int allowed) noexcept


cdef inline Extent piece_at(MosaicPlan plan, int axis, Py_ssize_t index) noexcept nogil:
    return Extent(plan.cuts.along[axis][index], plan.cuts.along[axis][index + 1])


cdef inline Py_ssize_t length_along(MosaicPlan plan, int axis) noexcept nogil:
    return plan.cuts.along[axis].back() - plan.cuts.along[axis].front()


cdef inline Py_ssize_t count_pieces(MosaicPlan plan) noexcept nogil:
    return plan.pieces[0] * plan.pieces[1] * plan.pieces[2]


cdef inline void locate_band(MosaicPlan plan, Py_ssize_t band, Extent* layers,
                             Extent* rows) noexcept nogil:
    cdef Py_ssize_t z = band // plan.pieces[1] if plan.pieces[0] > 1 else 0
    layers[0], rows[0] = piece_at(plan, 0, z), piece_at(plan, 1, band - z * plan.pieces[1])
