"""Levels and their edges, from what _pyramid.py has checked."""

cimport cython
from libc.string cimport memcpy
from libcpp.algorithm cimport inplace_merge, is_sorted, sort, unique


@cython.final
cdef class Pooling:
    def __init__(self, grids, places, bint channels_fastest, str reduction, axes):
        """`axes` lists N, C and the spatial axes of an array without and with N; -1 if absent."""
        cdef Level level
        self.channels_fastest, self.reduction = channels_fastest, reduction.encode()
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
    def __init__(self, int64_t size, levels, kernels, overlaps):
        """Each level is a ruler, or the bytes of (start, stop) pairs of int64."""
        cdef Ruler ruler
        cdef Py_ssize_t first
        self.size, self.overlaps = size, overlaps
        for level, kernel in zip(levels, kernels):
            self.kernels.push_back(kernel)
            if type(level) is bytes:
                first = self.listed.size()
                self.listed.resize(first + len(level) // sizeof(Extent))
                memcpy(&self.listed[first], <const char*>level, len(level))
            else:
                ruler.step, ruler.length, ruler.parts, ruler.padding = level
                self.rulers.push_back(ruler)

    @property
    def nbytes(self):
        return 512 + self.rulers.size() * sizeof(Ruler) + self.listed.capacity() * sizeof(Extent)


@cython.final
cdef class Edges:
    cdef Extent* along(self, Py_ssize_t level, int axis) noexcept:
        return <Extent*>self.levels[level].extents[axis]


cdef Edges new_edges(Pooling pooling):
    cdef Edges edges = Edges.__new__(Edges)
    cdef Py_ssize_t level, axis, total = 0
    edges.levels.resize(pooling.levels.size())
    for level in range(<Py_ssize_t>pooling.levels.size()):
        edges.levels[level].counts = pooling.levels[level].counts
        for axis in range(3):
            total += pooling.levels[level].counts[axis]
    edges.extents.assign(total, Extent(0, 1))
    total = 0
    for axis in range(3):
        for level in range(<Py_ssize_t>pooling.levels.size()):
            edges.levels[level].extents[axis] = &edges.extents[total]
            total += pooling.levels[level].counts[axis]
    return edges


cdef Edges lay_edges(Pooling pooling, tuple axes):
    cdef Edges edges = new_edges(pooling)
    cdef Py_ssize_t level, index = 3 - pooling.ndim
    cdef Axis axis
    for axis in axes:
        if not axis.listed.empty():
            memcpy(edges.along(0, index), axis.listed.data(), axis.listed.size() * sizeof(Extent))
        for level in range(<Py_ssize_t>axis.rulers.size()):
            edges.levels[level].kernels[index] = axis.kernels[level]
            lay_ruler(edges.along(level, index), edges.levels[level].counts[index],
                      axis.rulers[level], 0, axis.size)
        index += 1
    return edges


cdef void lay_ruler(Extent* extents, Py_ssize_t count, Ruler ruler, int64_t offset,
                    int64_t size) noexcept nogil:
    """Start at cell `offset`, and clip to `size` cells. Carrying remainders saves divisions."""
    cdef int64_t whole_step = ruler.step // ruler.parts, step_rest = ruler.step % ruler.parts
    cdef int64_t length = (ruler.length + ruler.parts - 1) // ruler.parts
    cdef int64_t slack = length * ruler.parts - ruler.length
    cdef int64_t start = offset - ruler.padding, rest = 0, carry
    cdef Py_ssize_t i
    for i in range(count):
        extents[i].start = min(max(start, 0), size)
        extents[i].stop = min(max(start + length + (rest > slack), 0), size)
        rest += step_rest
        carry = rest >= ruler.parts
        start += whole_step + carry
        rest -= ruler.parts & -carry


cdef int add_cuts(vector[Py_ssize_t]& cuts, const Extent* extents, Py_ssize_t count) except -1:
    cdef Py_ssize_t i, sorted_before
    cdef int side
    cuts.reserve(cuts.size() + 2 * count)
    for side in range(2):  # the starts and the stops are usually each in order already
        sorted_before = cuts.size()
        for i in range(count):
            cuts.push_back(extents[i].stop if side else extents[i].start)
        if not is_sorted(cuts.begin() + sorted_before, cuts.end()):
            sort(cuts.begin() + sorted_before, cuts.end())
        inplace_merge(cuts.begin(), cuts.begin() + sorted_before, cuts.end())
    cuts.erase(unique(cuts.begin(), cuts.end()), cuts.end())
    return 0


cdef int cut_finer(vector[Py_ssize_t]* cuts, Py_ssize_t wanted, Py_ssize_t most) except -1:
    cdef Py_ssize_t axis, piece, i, others, along_axis, longest, width, parts
    cdef vector[Py_ssize_t] finer
    for axis in range(3):
        others = (cuts[(axis + 1) % 3].size() - 1) * (cuts[(axis + 2) % 3].size() - 1)
        along_axis = min(wanted, most // others) if wanted > 1 else 1
        if along_axis <= 1:
            break
        longest = (cuts[axis].back() - cuts[axis].front() - 1) // along_axis + 1
        finer.assign(1, cuts[axis].front())
        for piece in range(1, <Py_ssize_t>cuts[axis].size()):
            width = cuts[axis][piece] - cuts[axis][piece - 1]
            parts = max(1, (width + longest // 2) // longest)
            for i in range(parts - 1, -1, -1):
                finer.push_back(cuts[axis][piece] - i * (width // parts))
        cuts[axis] = finer
        wanted //= finer.size() - 1
    return 0


cdef double overlap_of(const Extent* extents, Py_ssize_t count) noexcept nogil:
    cdef int64_t total = 0, start = extents[0].start, stop = extents[0].stop
    cdef Py_ssize_t i
    for i in range(count):
        total += width_of(extents[i])
        start, stop = min(start, extents[i].start), max(stop, extents[i].stop)
    return <double>total / max(stop - start, 1)


cdef Group find_group(const Extent* extents, Py_ssize_t first, Py_ssize_t last,
                      int64_t most_cells) noexcept nogil:
    cdef Extent leader = extents[first]
    cdef Py_ssize_t after = first + 1
    while (after < last and extents[after - 1].start < extents[after].start < leader.stop
           and extents[after - 1].stop < extents[after].stop <= leader.start + most_cells):
        after += 1
    return Group(first, after - first, leader.stop)
