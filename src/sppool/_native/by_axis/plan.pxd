# Plans that pool one axis at a time, for fine grids and few planes. They grow with the sum of the
# bin counts, not with their product.
#
# The rows of a bin are merged into a strip, and then the strip into a row of bins. All levels take
# their turn on one region of the map while it is in cache. Coarse levels would not fit a region,
# so they are pooled afterwards from their pieces, which take a turn like a level of their own.

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Edges, Extent, Group
from sppool._native.arrays.loops cimport Reach
from sppool._native.arrays.maps cimport Map, Span


cdef enum:
    OVERRUN_SLOTS = 32  # that the loops may read past a strip, besides a vector of pixels


cdef struct RangeList:
    vector[int32_t] starts, widths
    vector[Reach] reaches


# One level, or the pieces. Axes are in a Map's order, and bins without cells are left out.
cdef struct Turn:
    Py_ssize_t level  # -1 for the pieces
    vector[Extent] layers, rows
    vector[Group] layer_groups  # of one layer each, unless they overlap heavily
    # Consecutive rows that are folded before any is pooled along. If `rows_overlap`, each bundle is
    # a group. They are pooled along `rows_at_once` at a time.
    vector[Group] bundles
    Py_ssize_t rows_at_once
    bint rows_overlap, columns_overlap
    # The ranges of each span begin at its entry of `first_ranges`. If `columns_overlap`, they are
    # heads and tails, with counts of the bins `before` and `after` in their group.
    vector[Span] spans
    vector[Py_ssize_t] first_ranges
    RangeList heads, tails
    vector[int32_t] before, after
    # For a mean: the cells of each layer, row and range, and the kernels that replace those.
    vector[double] widths[3]
    int64_t kernels[3]
    # Where the bins go among the level's, or the pieces'.
    Py_ssize_t first_bin
    Py_ssize_t bin_strides[3]
    # Scratch memory: the bytes of one strip of each kind, and where each kind begins.
    Py_ssize_t folded_pitch, separated_pitch, result_pitch
    Py_ssize_t layer_pitch  # of the results of a whole bundle, which a group of layers keeps
    Py_ssize_t separated_at, results_at, tails_at, layers_at, slots_at, staging_at, scratch_bytes
    double depth, work


cdef class RowPlan:
    cdef vector[Turn] on_map, on_pieces
    cdef Py_ssize_t pieces[3]
    cdef Py_ssize_t regions[3]
    cdef Py_ssize_t pixel_cells   # 1 unless channels are read side by side
    cdef Py_ssize_t block_planes
    cdef Py_ssize_t scratch_bytes, nbytes
    cdef double work   # rough nanoseconds for one plane
    cdef double depth  # the most merges that any cell goes through


# `m` as these plans read it: with a block's planes being channels, if there are several.
cdef Map along_rows(const Map* m, Py_ssize_t pixel_cells) noexcept
cdef RowPlan plan_rows(const Map* m, Edges edges, bint channels_fastest, bint may_stage)
# About what RowPlan.work would be, and far quicker than planning.
cdef double estimate_rows(const Map* m, Edges edges) noexcept
