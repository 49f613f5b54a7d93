"""The job that pools boxes through tables of windows."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memset

from sppool._native.arrays.bins cimport Level, widest, width_of
from sppool._native.arrays.loops cimport Bins, Extent, Planes, Rows, Taps, Place, ceil_div
from sppool._native.arrays.maps cimport (PLANAR, Block, block_at, count_blocks, deliver, place_of,
                                         rows_of, stage, staging_bytes)

cdef enum:
    MAX_DOUBLINGS = 4
    MAX_TABLE_BYTES = 4 << 20  # of all tables, and again of one box's bins
    MAX_OFFSETS = 1 << 20
    SAMPLED_BOXES = 8
    SPARE_SLOTS = 3  # that a transpose may write past the first table
# Rough nanoseconds for a block. The more tables there are, the likelier a tap misses the cache.
cdef double WORK_PER_CELL = 0.3, WORK_PER_ENTRY = 0.8, WORK_PER_BIN = 2
cdef double WORK_PER_TAP = 0.4, WORK_PER_TAP_AND_MEGABYTE = 0.5


@cython.final
cdef class Boxes:
    pass


cdef inline int doublings_within(int64_t width, int most) noexcept nogil:
    while most and 1 << most > width:
        most -= 1
    return most


cdef int count_taps(const Extent* extents, Py_ssize_t count, int doublings,
                    bint may_overlap) noexcept nogil:
    """The most windows that any of these extents needs."""
    cdef Py_ssize_t i
    cdef int64_t width, last_width = 0
    cdef int bit, taps, most = 1
    for i in range(count):
        width = width_of(extents[i])
        if width == last_width:
            continue
        last_width = width
        if may_overlap:
            taps = ((width - 1) >> doublings_within(width, doublings)) + 1
        else:
            taps = width >> doublings
            for bit in range(doublings):
                taps += (width >> bit) & 1
        most = max(most, taps)
    return most


cdef const Level* parent_of(Boxes boxes, const Level* level, const Map* m) noexcept nogil:
    """The coarsest level whose bins make up these, or NULL. They overlap, which a sum forbids."""
    cdef const Level* parent = NULL
    cdef const Level* finer
    cdef Py_ssize_t index
    for index in boxes.pooling.finest_first:
        finer = &boxes.pooling.levels[index]
        if (m.loops.idempotent and finer.bins > level.bins and not finer.counts[1] % level.counts[1]
                and not finer.counts[2] % level.counts[2]):
            parent = finer
    return parent


cdef bint is_accurate(Boxes boxes, int doublings, const Map* m) noexcept:
    """A sum takes its narrow windows first, so that only its widest ones deepen it."""
    cdef double depth = 0, largest_bin = 1
    cdef int64_t width
    cdef int axis
    for axis in range(2 if m.loops.quick else 0):
        width = widest(boxes.sides.along[axis].data(), boxes.sides.along[axis].size())
        depth += doublings + (width >> doublings)
        largest_bin *= width
    return depth <= m.loops.most_depth and largest_bin <= m.loops.most_cells


cdef Choice choose_tables(Boxes boxes, const Map* m) noexcept:
    cdef Pooling pooling = boxes.pooling
    cdef Py_ssize_t count = boxes.each.size(), sampled = min(count, SAMPLED_BOXES), sample, box
    cdef double cells = <double>width_of(boxes.hull[0]) * width_of(boxes.hull[1])
    cdef double entries, taps, work
    cdef Py_ssize_t[2] before
    cdef Choice best = Choice(0, INFINITY)
    cdef int doublings
    cdef bint nests
    for doublings in range(MAX_DOUBLINGS + 1):
        entries = (doublings + 1) * (doublings + 1) * cells
        if not 0 < cells or max(entries, pooling.bins) * m.loops.slot_bytes > MAX_TABLE_BYTES:
            break
        work = WORK_PER_CELL * cells + WORK_PER_ENTRY * entries
        work += WORK_PER_BIN * count * pooling.bins
        if work > best.work:
            break
        if not is_accurate(boxes, doublings, m):
            continue
        taps, before = 0, [0, 0]
        for level in pooling.levels:
            nests = parent_of(boxes, &level, m) != NULL
            for sample in range(sampled):
                box = sample * count // sampled
                if boxes.each[box].overhangs or not nests:
                    taps += (<double>level.bins
                             * count_taps(extents_of(boxes, box, 0) + before[0], level.counts[1],
                                          doublings, m.loops.idempotent)
                             * count_taps(extents_of(boxes, box, 1) + before[1], level.counts[2],
                                          doublings, m.loops.idempotent))
            before = [before[0] + level.counts[1], before[1] + level.counts[2]]
        work += taps * count / sampled * (
            WORK_PER_TAP + WORK_PER_TAP_AND_MEGABYTE * entries * m.loops.slot_bytes / 1e6)
        if work < best.work:
            best = Choice(doublings, work)
    return best


# Like Taps, with positions in the job's lists.
cdef struct Listed:
    uint32_t first, first_width
    int32_t bins, per_bin


# Each has an entry for each axis. As with Sides, the struct is what frees them.
cdef struct Lists:
    vector[Listed] listed[2]  # by side, then level
    vector[Listed] nested[2]  # by level: its taps among the bins of its parent, if any
    vector[double] widths[2]  # of the extents, for a mean; that of an empty bin is 1


@cython.final
@cython.no_gc
cdef class TableJob(Job):
    """A task is a portion of the boxes, for one block of channels.

    Scratch holds the tables, then the bins of one box, then a slot of zeros.
    """

    cdef Boxes boxes
    cdef Map map
    cdef Result result
    cdef int doublings
    cdef Py_ssize_t width, cells, table_bytes, bins_at, zero_at, portions
    cdef vector[uint32_t] offsets, bin_slots
    cdef Lists lists
    cdef bint too_many_taps

    cdef int list_windows(self, const Extent* extents, Py_ssize_t count, int axis) except -1:
        """Return the taps of each. An entry lies a row's offset and a column's into its box."""
        cdef bint may_overlap = self.map.loops.idempotent
        cdef int tap, doublings, taps = count_taps(extents, count, self.doublings, may_overlap)
        cdef Py_ssize_t cell_bytes = self.map.loops.slot_bytes * (1 if axis else self.width)
        cdef Py_ssize_t table_bytes = self.table_bytes * (1 if axis else self.doublings + 1)
        cdef Py_ssize_t i, first = self.offsets.size()
        cdef int64_t cell, stop
        # The choice of tables rests on a few boxes, and others may be far larger.
        self.too_many_taps |= first + count * taps > MAX_OFFSETS
        if self.too_many_taps:
            return taps
        self.offsets.resize(first + count * taps, self.zero_at)  # so an empty bin is 0
        for i in range(count):
            cell, stop = extents[i].start, extents[i].stop
            doublings = doublings_within(stop - cell, self.doublings)
            for tap in range(taps if cell < stop else 0):
                if may_overlap:
                    cell = min(cell, stop - (1 << doublings))
                elif cell == stop:
                    break
                else:
                    doublings = doublings_within((stop - cell) & (cell - stop), self.doublings)
                self.offsets[first + i * taps + tap] = doublings * table_bytes + cell * cell_bytes
                cell += 1 << doublings
        return taps

    cdef int list_sides(self, int axis) except -1:
        cdef vector[Extent]* extents = &self.boxes.sides.along[axis]
        cdef uint32_t laid = 0
        cdef Listed listed
        while laid < extents.size():
            for level in self.boxes.pooling.levels:
                listed = Listed(self.offsets.size(), laid, level.counts[1 + axis], 0)
                listed.per_bin = self.list_windows(&extents[0][laid], listed.bins, axis)
                self.lists.listed[axis].push_back(listed)
                laid += listed.bins
        if self.map.loops.divides:
            for extent in extents[0]:
                self.lists.widths[axis].push_back(max(width_of(extent), 1))
        return 0

    cdef int list_parents(self, int axis) except -1:
        cdef Py_ssize_t i, slot_bytes = self.map.loops.slot_bytes
        cdef const Level* parent
        cdef Listed listed
        for level in self.boxes.pooling.levels:
            parent = parent_of(self.boxes, &level, &self.map)
            listed = Listed(self.offsets.size(), 0, level.counts[1 + axis], 0)
            if parent:
                listed.per_bin = parent.counts[1 + axis] // listed.bins
                for i in range(parent.counts[1 + axis]):
                    self.offsets.push_back(i * slot_bytes if axis else
                                           self.bin_slots[parent.first_bin + i * parent.counts[2]])
            self.lists.nested[axis].push_back(listed)
        return 0

    cdef void fill_first_table(self, const Block* block, char* table, char* staging) noexcept nogil:
        cdef const Map* m = &self.map
        cdef Py_ssize_t height = width_of(self.boxes.hull[0])
        cdef const char* first = (block.data + self.boxes.hull[0].start * m.strides[1]
                                  + self.boxes.hull[1].start * m.strides[2])
        cdef Planes planes = Planes(block.planes, m.plane_stride, m.plane_stride, NULL, height)
        cdef Rows rows = rows_of(m, first, self.width, height, m.strides[1])
        if m.memory == PLANAR and not m.staged:
            rows.prefetch_offset = m.loops.lanes * m.plane_stride
            m.loops.gather(table, 0, &rows, &planes)
            return
        for _ in range(height):
            if m.memory == PLANAR:
                rows = rows_of(m, first, self.width, block.planes, m.plane_stride)
            else:
                rows = rows_of(m, first, block.planes, self.width, m.strides[2])
            if m.staged:
                rows = stage(m, &rows, staging)
            if m.memory == PLANAR:
                planes = Planes(block.planes, rows.stride, rows.stride, NULL, 1)
                m.loops.gather(table, 0, &rows, &planes)
            else:
                m.loops.pick(table, &rows)
            first += m.strides[1]
            table += self.width * m.loops.slot_bytes

    cdef void double_tables(self, char* tables) noexcept nogil:
        cdef Py_ssize_t i, j, distance, reach, side = self.doublings + 1
        cdef char* table
        cdef const char* half
        for i in range(side):
            for j in range(i == 0, side):
                table = tables + (i * side + j) * self.table_bytes
                half = table - (1 if j else side) * self.table_bytes
                distance = 1 << (j - 1) if j else self.width << (i - 1)
                # Windows that would run off the last row are left out. No bin uses them.
                reach = ((1 << i) - 1) * self.width + (1 << j) - 1
                self.map.loops.merge_pairs(table, half, half + distance * self.map.loops.slot_bytes,
                                           max(self.cells - reach, 0))

    cdef void pool_box(self, Block block, Py_ssize_t box, Py_ssize_t next_box,
                       char* tables) noexcept nogil:
        cdef const Map* m = &self.map
        cdef const Box* own = &self.boxes.each[box]
        cdef Py_ssize_t corner = m.loops.slot_bytes * (
            (own.first_cells[0] - self.boxes.hull[0].start) * self.width
            + own.first_cells[1] - self.boxes.hull[1].start)
        corner = min(corner, self.zero_at)  # that of a box off the map may lie past the tables
        cdef Py_ssize_t index, axis, start, levels = self.boxes.pooling.levels.size()
        cdef const Level* level
        cdef const Listed* listed
        cdef Taps[2] taps
        cdef Place place
        cdef Bins bins
        cdef bint nests
        block.outer = self.boxes.numbers[box]
        for index in self.boxes.pooling.finest_first:
            level = &self.boxes.pooling.levels[index]
            nests = self.lists.nested[0][index].per_bin and not own.overhangs
            for axis in range(2):
                listed = (&self.lists.nested[axis][index] if nests else
                          &self.lists.listed[axis][own.sides[axis] * levels + index])
                taps[axis] = Taps(&self.offsets[listed.first], NULL, listed.bins, listed.per_bin)
                if m.loops.divides:
                    taps[axis].widths = &self.lists.widths[axis][listed.first_width]
            start = 0 if nests else corner
            m.loops.merge_taps(tables + self.bin_slots[level.first_bin], tables + start,
                               self.zero_at - start, &taps[0], &taps[1], own.overhangs)
            place = place_of(m, &self.result, level, &block)
            place.prefetch_offset = self.result.sample_stride * (
                self.boxes.numbers[next_box] - block.outer)
            bins = Bins(&self.bin_slots[level.first_bin], NULL, level.bins)
            deliver(m, &self.result, &place, tables, 0, &bins)

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* tables) noexcept nogil:
        cdef Py_ssize_t index, box, start, stop, count = self.boxes.each.size()
        cdef Block block
        for index in range(first // self.portions, ceil_div(last, self.portions)):
            block = block_at(&self.map, self.map.loops.lanes, index)
            self.fill_first_table(&block, tables, tables + self.zero_at + self.map.loops.slot_bytes)
            self.double_tables(tables)
            memset(tables + self.zero_at, 0, self.map.loops.slot_bytes)
            start = max(first - index * self.portions, 0) * count // self.portions
            stop = min(last - index * self.portions, self.portions) * count // self.portions
            for box in range(start, stop):
                self.pool_box(block, box, min(box + 1, count - 1), tables)

    cdef Job split(self, double most_work):
        # Each portion builds the tables again, so it should have at least as much else to do.
        cdef double building = WORK_PER_ENTRY * self.bins_at / self.map.loops.slot_bytes
        cdef double most = self.work_per_task / (2 * building)
        self.portions = <Py_ssize_t>max(min(self.work_per_task / most_work + 1, most), 1)
        self.tasks *= self.portions
        self.work_per_task /= self.portions
        return None


cdef Job table_job(Boxes boxes, Choice choice, const Map* m, const Result* result):
    cdef TableJob job = TableJob.__new__(TableJob)
    cdef Py_ssize_t i, slot_bytes = m.loops.slot_bytes, bins = boxes.pooling.bins
    job.boxes, job.map, job.result, job.doublings = boxes, m[0], result[0], choice.doublings
    # The tables always have rows along W, so undo the Map's sorting of axes.
    for i in range(3):
        job.map.axes[i], job.map.sizes[m.axes[i]] = i, m.sizes[i]
        job.map.strides[m.axes[i]] = m.strides[i]
    if m.memory == PLANAR and m.axes[2] != 2:
        job.map.staged, job.map.cell_stride = True, job.map.strides[2]
    job.width = width_of(boxes.hull[1])
    job.cells = width_of(boxes.hull[0]) * job.width
    job.table_bytes = job.cells * slot_bytes
    job.bins_at = (choice.doublings + 1) * (choice.doublings + 1) * job.table_bytes
    job.zero_at = job.bins_at + max(bins, SPARE_SLOTS) * slot_bytes
    for i in range(bins):
        job.bin_slots.push_back(job.bins_at + i * slot_bytes)
    for i in range(2):
        job.list_sides(i)
        job.list_parents(i)
    job.portions, job.tasks = 1, count_blocks(m, m.loops.lanes)
    job.work_per_task = choice.work
    job.scratch_bytes = job.zero_at + slot_bytes
    job.scratch_bytes += staging_bytes(&job.map, job.width * m.loops.lanes)
    job.nbytes = boxes.each.size() * sizeof(Box) + job.offsets.capacity() * sizeof(uint32_t)
    for i in range(2):
        job.nbytes += boxes.sides.along[i].capacity() * (sizeof(Extent) + sizeof(double))
    return None if job.too_many_taps else job
