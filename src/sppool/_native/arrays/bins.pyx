"""Levels and their edges, from what _pyramid.py has checked."""

cimport cython
from libc.string cimport memcpy
from libcpp.algorithm cimport inplace_merge, is_sorted, sort, unique


@cython.final
cdef class Pooling:
    def __init__(self, grids, places, bint channels_fastest, reduction, axes):
        """`axes` lists N, C and the spatial axes of an array without and with N; -1 if absent."""
        cdef Level level
        self.channels_fastest = channels_fastest
        self.reduction, self.skips_nan = reduction.plain_name.encode(), reduction.skips_nan
        self.ndim = len(grids[0])
        for grid, place in zip(grids, places):
            level.offset, level.offset_per_channel, level.channel_stride = place
            level.counts = (1,) * (3 - self.ndim) + grid
            level.bins = level.counts[0] * level.counts[1] * level.counts[2]
            level.first_bin = self.bins
            self.levels.push_back(level)
            self.bins += level.bins
        for _, index in sorted([(-self.levels[i].bins, i) for i in range(self.levels.size())]):
            self.finest_first.push_back(index)
        for batched, order in enumerate(axes):
            self.axes[batched] = order[:2] + (-1,) * (3 - self.ndim) + order[2:]
        self.batched_rank = max(axes[1]) + 1


@cython.final
cdef class Axis:
    def __init__(self, int64_t size, list levels, bint counts_padding):
        """Each level is the fields of a ruler, or the bytes of (start, stop) pairs of int64."""
        cdef Ruler ruler
        cdef Py_ssize_t first
        self.size, self.counts_padding = size, counts_padding
        self.rulers.reserve(len(levels))
        for level in levels:
            if type(level) is bytes:
                first = self.extents.size()
                self.extents.resize(first + len(level) // sizeof(Extent))
                memcpy(&self.extents[first], <const char*>level, len(level))
            else:
                ruler.step, ruler.length, ruler.divisor, ruler.padding = level
                self.rulers.push_back(ruler)

    @property
    def overlaps(self):
        """For each level, at most how many bins hold one cell."""
        return self.listed_overlaps or [(ruler.length + 2 * ruler.divisor) // ruler.step + 1
                                        for ruler in self.rulers]

    @property
    def nbytes(self):
        return 512 + self.rulers.size() * sizeof(Ruler) + self.extents.capacity() * sizeof(Extent)


@cython.final
cdef class Edges:
    cdef Extent* allocate(self, Py_ssize_t count) except NULL:
        self.owned.resize(self.owned.size() + 1)
        self.owned.back().assign(max(count, 1), Extent(0, 1))
        self.nbytes += 64 + count * sizeof(Extent)
        return self.owned.back().data()

    cdef int set_pieces(self, Grid* grid, int axis, vector[Py_ssize_t]& cuts) except -1:
        cdef Py_ssize_t i, count = cuts.size() - 1
        cdef Extent* extents = self.allocate(count)
        for i in range(count):
            extents[i] = Extent(cuts[i], cuts[i + 1])
        grid.extents[axis], grid.counts[axis], grid.kernels[axis] = extents, count, 0
        return 0

    cdef void orient(self, const int* axes) noexcept:
        cdef Grid named
        cdef size_t level
        cdef int axis
        for level in range(self.levels.size()):
            named = self.levels[level]
            for axis in range(3):
                self.levels[level].extents[axis] = named.extents[axes[axis]]
                self.levels[level].counts[axis] = named.counts[axes[axis]]
                self.levels[level].kernels[axis] = named.kernels[axes[axis]]
                self.levels[level].bin_strides[axis] = named.bin_strides[axes[axis]]


cdef Edges new_edges(Pooling pooling):
    """The extents of an axis lie end to end, a level after another."""
    cdef Edges edges = Edges.__new__(Edges)
    cdef Py_ssize_t level, axis, total = 0
    cdef const Py_ssize_t* counts
    edges.levels.resize(pooling.levels.size())
    for level in range(<Py_ssize_t>pooling.levels.size()):
        counts = pooling.levels[level].counts
        edges.levels[level].counts = pooling.levels[level].counts
        edges.levels[level].bin_strides = [counts[1] * counts[2], counts[2], 1]
        total += counts[0] + counts[1] + counts[2]
    cdef Extent* extents = edges.allocate(total)
    for axis in range(3):
        for level in range(<Py_ssize_t>pooling.levels.size()):
            edges.levels[level].extents[axis] = extents
            extents += pooling.levels[level].counts[axis]
    return edges


cdef Edges lay_edges(Pooling pooling, tuple axes):
    cdef Edges edges = new_edges(pooling)
    cdef Py_ssize_t level, index = 3 - pooling.ndim
    cdef Grid* grid
    cdef Axis axis
    for axis in axes:
        if not axis.extents.empty():
            memcpy(<Extent*>edges.levels[0].extents[index], axis.extents.data(),
                   axis.extents.size() * sizeof(Extent))
        for level in range(<Py_ssize_t>axis.rulers.size()):
            grid = &edges.levels[level]
            grid.kernels[index] = axis.rulers[level].length if axis.counts_padding else 0
            lay_ruler(<Extent*>grid.extents[index], grid.counts[index], axis.rulers[level], 0,
                      axis.size)
        index += 1
    return edges


cdef void lay_ruler(Extent* extents, Py_ssize_t count, Ruler ruler, int64_t offset,
                    int64_t size) noexcept nogil:
    """Start at cell `offset`, and clip to `size` cells. Carrying remainders saves divisions."""
    cdef int64_t whole_step = ruler.step // ruler.divisor, step_rest = ruler.step % ruler.divisor
    cdef int64_t length = (ruler.length + ruler.divisor - 1) // ruler.divisor
    cdef int64_t slack = length * ruler.divisor - ruler.length
    cdef int64_t start = offset - ruler.padding, rest = 0, carry
    cdef Py_ssize_t i
    for i in range(count):
        extents[i].start = min(max(start, 0), size)
        extents[i].stop = min(max(start + length + (rest > slack), 0), size)
        rest += step_rest
        carry = rest >= ruler.divisor
        start += whole_step + carry
        rest -= ruler.divisor & -carry


cdef int add_cuts(Cuts* cuts, const Grid* grid) except -1:
    cdef Py_ssize_t i, sorted_before
    cdef vector[Py_ssize_t]* along
    cdef const Extent* extents
    cdef int axis, side
    for axis in range(3):
        along, extents = &cuts.along[axis], grid.extents[axis]
        along.reserve(along.size() + 2 * grid.counts[axis])
        for side in range(2):  # the starts and the stops are usually each in order already
            sorted_before = along.size()
            for i in range(grid.counts[axis]):
                along.push_back(extents[i].stop if side else extents[i].start)
            if not is_sorted(along.begin() + sorted_before, along.end()):
                sort(along.begin() + sorted_before, along.end())
            inplace_merge(along.begin(), along.begin() + sorted_before, along.end())
        along.erase(unique(along.begin(), along.end()), along.end())
    return 0


cdef int cut_finer(Cuts* cuts, Py_ssize_t wanted, Py_ssize_t most) except -1:
    cdef Py_ssize_t axis, index, i, others, along_axis, longest, parts
    cdef vector[Py_ssize_t] finer
    cdef Extent piece
    for axis in range(3):
        others = pieces_along(cuts, (axis + 1) % 3) * pieces_along(cuts, (axis + 2) % 3)
        along_axis = min(wanted, most // max(others, 1))
        if along_axis <= 1:
            break
        longest = (length_along(cuts, axis) - 1) // along_axis + 1
        finer.assign(1, cuts.along[axis].front())
        for index in range(pieces_along(cuts, axis)):
            piece = piece_at(cuts, axis, index)
            parts = max(1, (width_of(piece) + longest // 2) // longest)
            for i in range(parts - 1, -1, -1):
                finer.push_back(piece.stop - i * (width_of(piece) // parts))
        cuts.along[axis] = finer
        wanted //= finer.size() - 1
    return 0


cdef double total_width(const Grid* grid, int axis) noexcept nogil:
    cdef int64_t total = 0
    cdef Py_ssize_t i
    for i in range(grid.counts[axis]):
        total += width_of(grid.extents[axis][i])
    return total


cdef double overlap_along(const Grid* grid, int axis) noexcept nogil:
    cdef const Extent* extents = grid.extents[axis]
    cdef int64_t start = extents[0].start, stop = extents[0].stop
    cdef Py_ssize_t i
    for i in range(grid.counts[axis]):
        start, stop = min(start, extents[i].start), max(stop, extents[i].stop)
    return total_width(grid, axis) / max(stop - start, 1)


cdef Py_ssize_t count_group(const Extent* extents, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 1
    while (i < count and extents[i - 1].start <= extents[i].start < extents[0].stop
           and extents[i - 1].stop <= extents[i].stop):
        i += 1
    return i
