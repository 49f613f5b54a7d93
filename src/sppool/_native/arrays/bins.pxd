# What is wanted: the levels, and where their bins lie. Spatial axes are padded in front to three.

from libc.stdint cimport int64_t
from libcpp.vector cimport vector


# Cells along one axis, from `start` up to `stop`.
cdef struct Extent:
    int64_t start, stop


# Bin i starts `i * step / parts` cells after `-padding`, is `length / parts` long, and is rounded
# outwards. _schemes.py derives these.
cdef struct Ruler:
    int64_t step, length, parts, padding


# Every combination of an extent from each axis. A mean counts `kernels[axis]` cells along that
# axis or, if it is 0, those of the extent.
cdef struct Lattice:
    const Extent* extents[3]
    Py_ssize_t counts[3]
    int64_t kernels[3]


# Bins that overlap so far that all of them reach `split`. Each is then a head before it and a tail
# after it, and each head or tail is its neighbour's and a few cells more.
cdef struct Group:
    Py_ssize_t first, count
    int64_t split


# With C channels, a level starts at `offset + offset_per_channel * C` in a row of output.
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
    cdef bytes reduction
    # For an array without and with an N axis, which of its axes are N, C and the spatial three.
    cdef int batched_rank
    cdef int axes[2][5]


# The bins of every level along one axis of one size.
cdef class Axis:
    cdef vector[Ruler] rulers
    cdef vector[Extent] listed  # those of a custom scheme, which has no rulers
    cdef vector[int64_t] kernels
    cdef int64_t size
    cdef readonly object overlaps  # for each level, at most how many bins hold one cell


# The bins of every level over one map or box.
cdef class Edges:
    cdef vector[Lattice] levels
    cdef vector[Extent] extents

    cdef Extent* along(self, Py_ssize_t level, int axis) noexcept


cdef Edges new_edges(Pooling pooling)  # with extents yet to be filled in
cdef Edges lay_edges(Pooling pooling, tuple axes)
cdef void lay_ruler(Extent* extents, Py_ssize_t count, Ruler ruler, int64_t offset,
                    int64_t size) noexcept nogil
# Adds the edges of these extents, and keeps the cuts sorted and distinct.
cdef int add_cuts(vector[Py_ssize_t]& cuts, const Extent* extents, Py_ssize_t count) except -1
# Cuts three axes further, slowest first, until there are about `wanted` pieces of like size, but
# not much over `most` in all.
cdef int cut_finer(vector[Py_ssize_t]* cuts, Py_ssize_t wanted, Py_ssize_t most) except -1
# How many bins hold a cell, on average.
cdef double overlap_of(const Extent* extents, Py_ssize_t count) noexcept nogil
# As many of these bins from `first` on as form a group within `most_cells`; at least one.
cdef Group find_group(const Extent* extents, Py_ssize_t first, Py_ssize_t last,
                      int64_t most_cells) noexcept nogil


cdef inline int64_t width_of(Extent extent) noexcept nogil:
    return extent.stop - extent.start


cdef inline int64_t widest(const Extent* extents, Py_ssize_t count) noexcept nogil:
    cdef int64_t most = 0
    cdef Py_ssize_t i
    for i in range(count):
        most = max(most, width_of(extents[i]))
    return most


cdef inline Py_ssize_t count_bins(const Lattice* lattice) noexcept nogil:
    return lattice.counts[0] * lattice.counts[1] * lattice.counts[2]


cdef inline Extent head_of(const Extent* extents, Group group, Py_ssize_t index) noexcept nogil:
    """The cells that a bin's head adds to the next one."""
    if index + 1 == group.first + group.count:
        return Extent(extents[index].start, group.split)
    return Extent(extents[index].start, extents[index + 1].start)


cdef inline Extent tail_of(const Extent* extents, Group group, Py_ssize_t index) noexcept nogil:
    """The cells that a bin's tail adds to the one before. The first tail is empty."""
    if index == group.first:
        return Extent(group.split, group.split)
    return Extent(extents[index - 1].stop, extents[index].stop)


cdef inline bint overlaps_heavily(const Extent* extents, Py_ssize_t count) noexcept nogil:
    """Whether groups are worthwhile. They read each cell twice."""
    return width_of(extents[count // 2]) > 2 and overlap_of(extents, count) > 2.5
