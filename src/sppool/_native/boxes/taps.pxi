# Listing the taps of boxes within a region.
#
# Where many boxes have large bins, the region is doubled into tables: table (i, j) holds, at each
# cell, the merge of the 2^i x 2^j cells that start there. A tap then stands for several cells.
# Nothing is ever subtracted, so a NaN stays in its own bins.

cimport cython
from libc.stdint cimport uint32_t
from libc.string cimport memset

from sppool._native.arrays.bins cimport Level, Pooling
from sppool._native.arrays.loops cimport Loops, Taps, partial_bytes

cdef enum:
    MAX_UNIFORM_TAPS = 4  # the loops are unrolled for up to so many in every bin
    SHARED_LENGTHS = 128  # laying a longer side is little work beside pooling it


# How bins are laid, for a whole call.
cdef struct Rules:
    Projection projection
    int64_t sampling_ratio
    bint in_float64, partitions, divides


# The taps of one level along one side of a box: where they begin in the lists of a Region.
cdef struct TapList:
    uint32_t first_bin, bins
    uint32_t uniform  # how many taps each bin has, or 0 if they differ
    bint has_empty


# A box within its region. A side has a TapList for each level, finest first, and its taps count
# from the box's corner. So sides of one length are the same, unless they are clipped or sampled.
cdef struct PlacedBox:
    Py_ssize_t number
    uint32_t corner
    uint32_t sides[2]
    bint nests  # whether coarse levels are merged from finer ones


@cython.final
cdef class Region:
    """A rectangle of one sample, and the taps of some boxes within it."""

    cdef Extent cells[2]
    cdef int doublings             # of the largest table, along each axis
    cdef Py_ssize_t table_bytes
    cdef vector[char] row_is_read
    cdef vector[PlacedBox] boxes
    cdef uint32_t parent_sides[2]  # taps among the bins of each level's parent, or none
    cdef vector[TapList] lists
    cdef vector[uint32_t] starts   # for each bin, and one more: its first entry in the next three
    cdef vector[uint32_t] offsets  # in bytes. A slot lies at the sum of a row's and a column's.
    cdef vector[float] weights32
    cdef vector[double] weights64
    cdef vector[double] sizes      # for each bin of a mean, its cells along the axis

    cdef inline Taps taps_at(self, Py_ssize_t index, bint divides) noexcept nogil:
        cdef const TapList* own = &self.lists[index]
        cdef Taps taps
        taps.starts, taps.offsets = &self.starts[own.first_bin], self.offsets.data()
        taps.bins, taps.uniform, taps.weights = own.bins, own.uniform, NULL
        if not self.weights32.empty():
            taps.weights = self.weights32.data()
        elif not self.weights64.empty():
            taps.weights = self.weights64.data()
        taps.sizes = NULL
        if divides:
            taps.sizes = &self.sizes[own.first_bin]
        return taps

    cdef Py_ssize_t count_bytes(self) noexcept:
        return 512 + 16 * (self.offsets.size() + self.starts.size() + 3 * self.boxes.size())


cdef inline int doublings_within(int64_t cells, int most) noexcept:
    while most and 1 << most > cells:
        most -= 1
    return most


@cython.final
cdef class TapWriter:
    cdef Region region
    cdef Pooling pooling
    cdef Rules rules
    cdef int64_t corner[2]           # of the box in hand
    cdef int64_t cell_bytes[2]       # from a slot to the next along each axis
    cdef int64_t doubling_bytes[2]   # from a table to the next
    cdef Py_ssize_t side_of_length[2][SHARED_LENGTHS]
    cdef const Loops* loops
    cdef bint weighs                 # for RoIAlign, and for any gradient that is spread
    cdef vector[Extent] extents
    cdef vector[Weighted] sampled
    cdef vector[Weighted] taps       # of the list in hand, with offsets for cells
    cdef vector[Py_ssize_t] counts   # of each of its bins

    cdef inline int add_tap(self, int axis, int64_t cell, int doublings, double weight) except -1:
        cdef int64_t offset = (cell - self.corner[axis]) * self.cell_bytes[axis]
        self.taps.push_back(Weighted(offset + doublings * self.doubling_bytes[axis], weight))
        return 0

    cdef int add_extent(self, int axis, Extent bin_) except -1:
        """Cover the bin with the largest windows that fit. Those of a maximum may overlap."""
        cdef int64_t cell = max(bin_.start, self.region.cells[axis].start)
        cdef int64_t stop = min(bin_.stop, self.region.cells[axis].stop)
        cdef int doublings = doublings_within(stop - cell, self.region.doublings)
        cdef double weight = 1.0 / max(width_of(bin_), 1) if self.rules.divides else 1
        while cell < stop:
            if self.loops.idempotent:
                cell = min(cell, stop - (1 << doublings))
            else:  # the smallest window first, which keeps a sum shallow
                doublings = doublings_within((stop - cell) & (cell - stop), self.region.doublings)
            self.add_tap(axis, cell, doublings, weight)
            cell += 1 << doublings
        return 0

    cdef int add_samples(self, int axis, const Side* side, Py_ssize_t index,
                         Py_ssize_t bins) except -1:
        cdef Extent within = self.region.cells[axis]
        cdef Py_ssize_t i, count
        cdef Weighted each
        if self.rules.in_float64:
            count = sample_bin[double](self.sampled, side, index, bins, self.rules.sampling_ratio)
        else:
            count = sample_bin[float](self.sampled, side, index, bins, self.rules.sampling_ratio)
        for i in range(count):
            each = self.sampled[i]
            # A weight of 0 must not let a NaN in.
            if each.weight and within.start <= each.cell < within.stop:
                self.add_tap(axis, each.cell, 0, each.weight)
                if axis == 0:
                    self.region.row_is_read[each.cell - within.start] = True
        return 0

    cdef int add_level(self, int axis, const Side* side, Py_ssize_t bins) except -1:
        cdef bint aligned = is_aligned(self.rules.projection), has_empty = False
        cdef Py_ssize_t i, before
        self.taps.clear()
        self.counts.resize(bins)
        if not aligned:
            self.extents.resize(bins)
            lay_bins(self.extents.data(), side, bins, self.rules.partitions)
        for i in range(bins):
            before = self.taps.size()
            if aligned:
                self.add_samples(axis, side, i, bins)
            else:
                self.add_extent(axis, self.extents[i])
                self.region.sizes.push_back(width_of(self.extents[i]))
                has_empty |= width_of(self.extents[i]) == 0
            self.counts[i] = self.taps.size() - before
        return self.append_list(has_empty)

    cdef Py_ssize_t find_side(self, int axis, const Side* side) except -1:
        """Return where its lists begin."""
        cdef Extent within = self.region.cells[axis]
        cdef Py_ssize_t rank, first = self.region.lists.size(), length = <Py_ssize_t>side.length
        self.corner[axis] = min(max(side.on_map.start, within.start), within.stop)
        if (not is_aligned(self.rules.projection) and length < SHARED_LENGTHS
                and within.start <= side.start <= within.stop - length):
            if self.side_of_length[axis][length] >= 0:
                return self.side_of_length[axis][length]
            self.side_of_length[axis][length] = first
        for rank in self.pooling.finest_first:
            self.add_level(axis, side, self.pooling.levels[rank].counts[1 + axis])
        return first

    cdef int add_box(self, const Box* box) except -1:
        cdef PlacedBox placed
        cdef int axis
        placed.number, placed.corner = box.number, 0
        placed.nests = self.loops.idempotent and not overhangs(box)
        for axis in range(2):
            placed.sides[axis] = self.find_side(axis, &box.sides[axis])
            placed.corner += self.cell_bytes[axis] * (
                self.corner[axis] - self.region.cells[axis].start)
        self.region.boxes.push_back(placed)
        return 0

    cdef int add_parents(self, int axis) except -1:
        cdef Py_ssize_t rank, i, bins, index
        cdef const Level* parent
        self.region.parent_sides[axis] = self.region.lists.size()
        for rank in range(<Py_ssize_t>self.pooling.levels.size()):
            parent = parent_of(self.pooling, rank)
            self.taps.clear()
            self.counts.clear()
            if parent:
                bins = self.pooling.levels[self.pooling.finest_first[rank]].counts[1 + axis]
                self.counts.assign(bins, parent.counts[1 + axis] // bins)
                for i in range(parent.counts[1 + axis]):
                    index = i if axis else parent.first_bin + i * parent.counts[2]
                    self.taps.push_back(Weighted(index * self.loops.slot_bytes, 1))
            self.append_list(False)
        return 0

    cdef Py_ssize_t choose_uniform(self) noexcept:
        """A bin can be given more taps if repeating one does no harm, or its weight is shared."""
        cdef Py_ssize_t count, least = MAX_UNIFORM_TAPS, most = 0
        for count in self.counts:
            least, most = min(least, count), max(most, count)
        if least == most or self.loops.idempotent or self.weighs:
            return most if least and most <= MAX_UNIFORM_TAPS else 0
        return 0

    cdef int append_list(self, bint has_empty) except -1:
        """Hand the taps in hand to the region."""
        cdef Py_ssize_t uniform = self.choose_uniform()
        self.region.lists.push_back(
            TapList(self.region.starts.size() - 1, self.counts.size(), uniform, has_empty))
        cdef const Weighted* taps = self.taps.data()
        cdef Py_ssize_t i, listed, count
        cdef double weight
        for count in self.counts:
            listed = uniform or count
            for i in range(listed):
                self.region.offsets.push_back(taps[min(i, count - 1)].cell)
                if self.weighs:
                    weight = (taps[i].weight if i < count - 1
                              else taps[count - 1].weight / (listed - count + 1))
                    if partial_bytes(self.loops) == sizeof(float):
                        self.region.weights32.push_back(weight)
                    else:
                        self.region.weights64.push_back(weight)
            self.region.starts.push_back(self.region.offsets.size())
            taps += count
        return 0


cdef const Level* parent_of(Pooling pooling, Py_ssize_t rank) noexcept nogil:
    """The coarsest finer level whose adaptive bins make up those of this one, or NULL.

    Levels are ranked finest first. Adaptive bins nest wherever their counts divide.
    """
    cdef const Level* level = &pooling.levels[pooling.finest_first[rank]]
    cdef const Level* other
    while rank:
        rank -= 1
        other = &pooling.levels[pooling.finest_first[rank]]
        if other.counts[1] % level.counts[1] == 0 and other.counts[2] % level.counts[2] == 0:
            return other
    return NULL


cdef Region list_taps(Pooling pooling, Rules rules, const Loops* loops, bint weighs,
                      const Box* boxes, Py_ssize_t count, const Extent* cells, int doublings):
    cdef Region region = Region.__new__(Region)
    cdef TapWriter writer = TapWriter.__new__(TapWriter)
    cdef Py_ssize_t i, row_bytes = width_of(cells[1]) * loops.slot_bytes
    region.cells, region.doublings = [cells[0], cells[1]], doublings
    region.table_bytes = width_of(cells[0]) * row_bytes
    # Samples may lie far apart, and then only their rows are read.
    region.row_is_read.assign(width_of(cells[0]), not is_aligned(rules.projection))
    region.boxes.reserve(count)
    region.starts.push_back(0)
    writer.region, writer.pooling, writer.rules = region, pooling, rules
    writer.loops, writer.weighs = loops, weighs
    writer.cell_bytes = [row_bytes, loops.slot_bytes]
    writer.doubling_bytes = [(doublings + 1) * region.table_bytes, region.table_bytes]
    memset(writer.side_of_length, -1, sizeof(writer.side_of_length))
    for i in range(count):
        writer.add_box(&boxes[i])
    if loops.idempotent:
        writer.add_parents(0)
        writer.add_parents(1)
    return region


cdef inline bint overhangs(const Box* box) noexcept:
    """Whether it has no cells, or some off the map. Some of its bins may then be empty."""
    return (width_of(box.sides[0].on_map) < max(box.sides[0].length, 1)
            or width_of(box.sides[1].on_map) < max(box.sides[1].length, 1))
