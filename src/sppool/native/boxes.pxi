# Planning for many boxes of one map.
#
# Each block of channels is transposed once. Table (i, j) then holds, at each cell, the merge of
# the 2^i x 2^j cells that start there, so that a bin is a few entries. Nothing is ever
# subtracted, so a NaN stays in its own bins. Few boxes, or a huge map, are pooled as crops.

cdef enum:
    MAX_DEPTH = 4  # of the tables
    MAX_TABLE_BYTES = 4 << 20
    MAX_BOX_STEPS = 1 << 17
    SAMPLED_BOXES = 16


cdef inline Py_ssize_t count_windows(Extent extent, int depth) noexcept nogil:
    cdef Py_ssize_t length = extent.stop - extent.start, count = length >> depth
    cdef int bit
    for bit in range(depth):
        count += (length >> bit) & 1
    return count


cdef bint is_nested(const Extent* coarse, Py_ssize_t count, const Extent* fine,
                    Py_ssize_t ratio) noexcept nogil:
    """Whether each coarse bin is the union of `ratio` fine ones, of which none is empty."""
    cdef Py_ssize_t i
    cdef Extent first, last
    for i in range(count):
        first, last = fine[i * ratio], fine[(i + 1) * ratio - 1]
        if not (coarse[i].start == first.start < first.stop
                and coarse[i].stop == last.stop > last.start):
            return False
    return True


@cython.final
cdef class Boxes:
    """Axes are numbered as a Part's: 1 is H, and 2 is W."""

    cdef Part part
    cdef vector[Extent] extents  # for each box, as make_plan takes them
    cdef const int64_t* rows     # of the output
    cdef Py_ssize_t count
    cdef double area
    # The rectangle that holds all boxes.
    cdef Py_ssize_t first[3]
    cdef Py_ssize_t size[3]
    # For each level, a finer one whose bins may add up to its own; or itself.
    cdef vector[Py_ssize_t] parents
    cdef int depth
    cdef Py_ssize_t table_bytes
    # The program covers the boxes from first_box on.
    cdef Program program
    cdef Py_ssize_t first_box, shares
    cdef vector[Py_ssize_t] first_steps
    cdef vector[uint32_t] offsets, terms
    cdef vector[Py_ssize_t] first_offsets

    cdef inline const Extent* along(self, Py_ssize_t box, int axis) noexcept nogil:
        cdef const Py_ssize_t* counts = self.part.per_axis
        return &self.extents[box * (counts[1] + counts[2]) + (axis - 1) * counts[1]]

    cdef int lay_bins(self, const int64_t* cells, const cnp.npy_intp* shape) except -1:
        """Lay bins over each box, and then clip them to a map of this (H, W) shape."""
        cdef Py_ssize_t box, axis, i, start, stop
        cdef Py_ssize_t[3] last = [0, 0, 0]
        cdef const int64_t* corners
        cdef Extent* extent
        cdef double area
        self.first[1], self.first[2] = shape[0], shape[1]
        self.extents.reserve(self.count * (self.part.per_axis[1] + self.part.per_axis[2]))
        for box in range(self.count):
            area = 1
            for axis in range(1, 3):
                corners = cells + 4 * self.rows[box] + 2 - axis
                append_extents(self.extents, self.part, axis - 1, corners[2] - corners[0] + 1)
                start, stop = shape[axis - 1], 0
                for i in range(self.part.per_axis[axis]):
                    extent = <Extent*>self.along(box, axis) + i
                    extent.start = min(max(extent.start + corners[0], 0), shape[axis - 1])
                    extent.stop = min(max(extent.stop + corners[0], 0), shape[axis - 1])
                    extent.weight = max(extent.stop - extent.start, 1)
                    start, stop = min(start, extent.start), max(stop, extent.stop)
                self.first[axis], last[axis] = min(self.first[axis], start), max(last[axis], stop)
                area *= stop - start
            self.area += area
        for axis in range(1, 3):
            self.size[axis] = last[axis] - self.first[axis]
        return 0

    cdef int find_parents(self) except -1:
        cdef const Level* levels = self.part.levels.data()
        cdef Py_ssize_t own, finer
        for own in range(<Py_ssize_t>self.part.levels.size()):
            self.parents.push_back(own)
            for finer in self.part.finest_first:
                # Adaptive bins overlap, which only a maximum forgives.
                if (not self.part.mean and levels[finer].bins > levels[own].bins
                        and levels[finer].counts[1] % levels[own].counts[1] == 0
                        and levels[finer].counts[2] % levels[own].counts[2] == 0):
                    self.parents[own] = finer
        return 0

    cdef double count_terms(self, int depth) noexcept:
        """Estimate, from a sample, how many entries of the tables all boxes read."""
        cdef Py_ssize_t sampled = min(self.count, SAMPLED_BOXES), box, own, axis, i
        cdef const Level* level
        cdef const Extent* extents
        cdef Py_ssize_t[3] windows
        cdef double terms = 0
        for box in range(sampled):
            for own in range(<Py_ssize_t>self.parents.size()):
                if self.parents[own] != own:
                    continue
                level = &self.part.levels[own]
                for axis in range(1, 3):
                    extents = self.along(box * self.count // sampled, axis)
                    extents += level.first_extents[axis]
                    windows[axis] = 0
                    for i in range(level.counts[axis]):
                        windows[axis] += count_windows(extents[i], depth)
                terms += <double>windows[1] * windows[2]
        return terms * self.count / sampled

    cdef double choose_depth(self, const Map* m) noexcept:
        """Return the work for a block. A depth of -1 means crops.

        The weights are rough nanoseconds. Planning is shared by all blocks, and more tables
        make each read likelier to miss the cache.
        """
        cdef double blocks = ceil_div(m.lanes, m.loops.lanes), work
        cdef double bins = self.count * self.part.bins, cells = <double>self.size[1] * self.size[2]
        cdef double least = 0.8 * self.area + 12 * bins + (100 * bins + 2000 * self.count) / blocks
        cdef int depth, tables
        self.depth = -1
        for depth in range(MAX_DEPTH + 1):
            tables = (depth + 1) * (depth + 1)
            if not 0 < tables * cells * m.loops.slot_bytes <= MAX_TABLE_BYTES:
                break
            work = cells * (0.3 + 0.8 * tables) + bins * (2 + 8 / blocks)
            work += self.count_terms(depth) * (0.5 + 0.05 * tables + 2 / blocks)
            if work < least:
                least, self.depth = work, depth
        return least

    cdef int list_windows(self, const Extent* extents, Py_ssize_t count, int axis) except -1:
        """Split each extent into windows. An entry's slot is a row offset plus a column offset."""
        cdef Py_ssize_t cell_bytes = self.program.slot_bytes * (self.size[2] if axis == 1 else 1)
        cdef Py_ssize_t table_bytes = self.table_bytes * (self.depth + 1 if axis == 1 else 1)
        cdef Py_ssize_t i, cell, depth
        for i in range(count):
            cell, depth = extents[i].start, self.depth
            while cell < extents[i].stop:
                while cell + (1 << depth) > extents[i].stop:
                    depth -= 1
                self.offsets.push_back(depth * table_bytes + (cell - self.first[axis]) * cell_bytes)
                cell += 1 << depth
            self.first_offsets.push_back(self.offsets.size())
        return 0

    cdef int write_from_tables(self, const Level* level, const Extent* rows, const Extent* columns,
                               Py_ssize_t first_bin) except -1:
        cdef Py_ssize_t y, x, i, j, height = level.counts[1], width = level.counts[2]
        self.offsets.clear()
        self.first_offsets.assign(1, 0)
        self.list_windows(rows, height, 1)
        self.list_windows(columns, width, 2)
        for y in range(height):
            for x in range(width):
                self.terms.clear()
                for i in range(self.first_offsets[y], self.first_offsets[y + 1]):
                    for j in range(self.first_offsets[height + x],
                                   self.first_offsets[height + x + 1]):
                        self.terms.push_back(
                            self.program.slot_bytes + self.offsets[i] + self.offsets[j])
                self.program.set_bin(first_bin + y * width + x, self.program.merge(self.terms),
                                     rows[y].weight * columns[x].weight)
        return 0

    cdef int write_level(self, Py_ssize_t box, Py_ssize_t own, Py_ssize_t first_bin) except -1:
        cdef const Level* level = &self.part.levels[own]
        cdef const Level* parent = &self.part.levels[self.parents[own]]
        cdef const Extent* rows = self.along(box, 1)
        cdef const Extent* columns = self.along(box, 2)
        cdef Py_ssize_t y, x, i, j, height = level.counts[1], width = level.counts[2]
        cdef Py_ssize_t tall = parent.counts[1] // height, wide = parent.counts[2] // width
        if not (parent != level
                and is_nested(rows + level.first_extents[1], height,
                              rows + parent.first_extents[1], tall)
                and is_nested(columns + level.first_extents[2], width,
                              columns + parent.first_extents[2], wide)):
            return self.write_from_tables(level, rows + level.first_extents[1],
                                          columns + level.first_extents[2],
                                          first_bin + level.first_bin)
        cdef const uint32_t* finer = &self.program.bins[first_bin + parent.first_bin]
        for y in range(height):
            for x in range(width):
                self.terms.clear()
                for i in range(y * tall, (y + 1) * tall):
                    for j in range(x * wide, (x + 1) * wide):
                        self.terms.push_back(finer[i * parent.counts[2] + j])
                self.program.bins[first_bin + level.first_bin + y * width + x] = (
                    self.program.merge(self.terms))
        return 0

    cdef int write_program(self, Py_ssize_t slot_bytes) except -1:
        """Cover as many boxes as fit in one program."""
        cdef Py_ssize_t box, own, first_bin
        self.program = Program.__new__(Program)
        self.program.mean, self.program.slot_bytes = self.part.mean, slot_bytes
        self.first_steps.assign(1, 0)
        for box in range(self.first_box, self.count):
            if max(self.program.steps.size(), self.program.bins.size()) >= MAX_BOX_STEPS:
                break
            self.program.used_bytes = self.tables_end(slot_bytes)
            first_bin = self.program.add_bins(self.part.bins)
            for own in self.part.finest_first:
                self.write_level(box, own, first_bin)
            self.first_steps.push_back(self.program.steps.size())
        return 0

    cdef inline Py_ssize_t tables_end(self, Py_ssize_t slot_bytes) noexcept nogil:
        return slot_bytes + (self.depth + 1) * (self.depth + 1) * self.table_bytes
