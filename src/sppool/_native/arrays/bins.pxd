# What is wanted: the levels, and where their bins lie. Spatial axes are padded in front to three.

from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from sppool._native.arrays.loops cimport Extent

cdef enum:
    HEAVY_OVERLAP = 8  # bins that hold a cell; up to here, each bin reads all its own cells


# Bin i starts `i * step / divisor` cells after `-padding`, is `length / divisor` long, and is
# rounded outwards. _schemes.py derives these.
cdef struct Ruler:
    int64_t step, length, divisor, padding


# Every combination of an extent from each axis: the bins of a level, or the pieces.
cdef struct Grid:
    const Extent* extents[3]
    Py_ssize_t counts[3]
    int64_t kernels[3]          # what a mean counts along an axis, or 0 for the extent's own cells
    Py_ssize_t bin_strides[3]   # from one bin to the next in the result, counted in bins


# For each axis, sorted places at which it is cut. What lies between neighbouring cuts is a piece.
cdef struct Cuts:
    vector[Py_ssize_t] along[3]


# With C channels, a level starts at `offset + offset_per_channel * C` in a sample's result.
cdef struct Level:
    Py_ssize_t counts[3]
    Py_ssize_t bins, first_bin
    Py_ssize_t offset, offset_per_channel, channel_stride


# The options of a call, whatever its input.
cdef class Pooling:
    cdef vector[Level] levels
    cdef vector[Py_ssize_t] finest_first
    cdef Py_ssize_t bins
    cdef int ndim
    cdef bint channels_fastest
    cdef bytes reduction  # without its "nan"
    cdef bint skips_nan
    # For an array without and with an N axis, which of its axes are N, C and the spatial three.
    cdef int batched_rank
    cdef int axes[2][5]


# The bins of every level along one axis of one size.
cdef class Axis:
    cdef vector[Ruler] rulers
    cdef vector[Extent] extents  # those of a custom scheme, which has no rulers
    cdef public list listed_overlaps  # and its `overlaps`
    cdef int64_t size
    cdef bint counts_padding


# The bins of every level over one map. It owns the extents that its grids point to.
cdef class Edges:
    cdef vector[Grid] levels
    cdef vector[vector[Extent]] owned
    cdef Py_ssize_t nbytes

    cdef Extent* allocate(self, Py_ssize_t count) except NULL
    # Gives one axis of `grid` an extent for each piece between these cuts.
    cdef int set_pieces(self, Grid* grid, int axis, vector[Py_ssize_t]& cuts) except -1
    # Puts the axes of every level in a Map's order.
    cdef void orient(self, const int* axes) noexcept


cdef Edges new_edges(Pooling pooling)  # with extents yet to be filled in
cdef Edges lay_edges(Pooling pooling, tuple axes)
cdef void lay_ruler(Extent* extents, Py_ssize_t count, Ruler ruler, int64_t offset,
                    int64_t size) noexcept nogil

# Also cuts at the edges of this grid.
cdef int add_cuts(Cuts* cuts, const Grid* grid) except -1
# Cuts further, slowest axis first, until there are about `wanted` pieces of like size, but not
# much over `most` in all.
cdef int cut_finer(Cuts* cuts, Py_ssize_t wanted, Py_ssize_t most) except -1

# The cells of all bins along an axis, with those that bins share counted again.
cdef double total_width(const Grid* grid, int axis) noexcept nogil
# How many bins along an axis hold a cell, on average.
cdef double overlap_along(const Grid* grid, int axis) noexcept nogil
# How many of these bins form a group: they are in order, and all hold the first one's last cell.
cdef Py_ssize_t count_group(const Extent* extents, Py_ssize_t count) noexcept nogil


cdef inline int64_t width_of(Extent extent) noexcept nogil:
    return extent.stop - extent.start


cdef inline int64_t widest(const Extent* extents, Py_ssize_t count) noexcept nogil:
    cdef int64_t most = 0
    cdef Py_ssize_t i
    for i in range(count):
        most = max(most, width_of(extents[i]))
    return most


cdef inline double largest_bin(const Grid* grid) noexcept nogil:
    return (<double>widest(grid.extents[0], grid.counts[0])
            * widest(grid.extents[1], grid.counts[1]) * widest(grid.extents[2], grid.counts[2]))


cdef inline double counted_width(const Grid* grid, int axis, Py_ssize_t index) noexcept nogil:
    """What a bin's mean divides by, along one axis."""
    return grid.kernels[axis] or width_of(grid.extents[axis][index])


cdef inline Py_ssize_t count_bins(const Grid* grid) noexcept nogil:
    return grid.counts[0] * grid.counts[1] * grid.counts[2]


cdef inline bint overlaps_heavily(const Grid* grid, int axis) noexcept nogil:
    # Where cells only repeat, as with more bins than cells, each bin is little work.
    return (total_width(grid, axis) > HEAVY_OVERLAP * grid.counts[axis]
            and overlap_along(grid, axis) > HEAVY_OVERLAP)


cdef inline Py_ssize_t pieces_along(const Cuts* cuts, int axis) noexcept nogil:
    return cuts.along[axis].size() - 1


cdef inline double count_pieces(const Cuts* cuts) noexcept nogil:
    return <double>pieces_along(cuts, 0) * pieces_along(cuts, 1) * pieces_along(cuts, 2)


cdef inline Extent piece_at(const Cuts* cuts, int axis, Py_ssize_t index) noexcept nogil:
    return Extent(cuts.along[axis][index], cuts.along[axis][index + 1])


cdef inline Py_ssize_t length_along(const Cuts* cuts, int axis) noexcept nogil:
    """From the first cut to the last."""
    return cuts.along[axis][pieces_along(cuts, axis)] - cuts.along[axis][0]


cdef inline double count_cells(const Cuts* cuts) noexcept nogil:
    return <double>length_along(cuts, 0) * length_along(cuts, 1) * length_along(cuts, 2)
