# Planning for many boxes of one map.
#
# Each block of channels is transposed once. Table (i, j) then holds, at each cell, the merge of
# the 2^i x 2^j cells that start there, so that a bin is a few entries. Nothing is ever
# subtracted, so a NaN stays in its own bins. Few boxes, or a huge map, are pooled as crops.

from cpython.pyport cimport PY_SSIZE_T_MAX

cdef enum:
    MAX_DEPTH = 4  # of the tables
    MAX_TABLE_BYTES = 4 << 20
    MAX_BOX_STEPS = 1 << 17
    SAMPLED_BOXES = 32


cdef inline Py_ssize_t count_windows(Extent extent, int depth) noexcept nogil:
    cdef Py_ssize_t length = extent.stop - extent.start, count = length >> depth
    cdef int bit
    for bit in range(depth):
        count += (length >> bit) & 1
    return count


@cython.final
cdef class Boxes:
    """Axis 0 is H, and axis 1 is W."""

    cdef Part part
    cdef const Extent* extents  # for each box, as make_plan takes them
    cdef const int64_t* rows    # of the output
    cdef Py_ssize_t count
    cdef Py_ssize_t per_axis[2]
    cdef Py_ssize_t first[2]    # the rectangle that holds all boxes
    cdef Py_ssize_t size[2]
    cdef int depth
    cdef Py_ssize_t table_bytes, bins
    # The program covers the boxes from first_box on.
    cdef Program program
    cdef Py_ssize_t first_box, shares
    cdef vector[Py_ssize_t] first_steps

    cdef inline const Extent* along(self, Py_ssize_t box, int axis) noexcept nogil:
        return self.extents + box * (self.per_axis[0] + self.per_axis[1]) + axis * self.per_axis[0]

    cdef double find_rectangle(self) noexcept:
        """Return the summed area of the boxes."""
        cdef Py_ssize_t box, axis, i, start, stop
        cdef Py_ssize_t[2] last = [0, 0]
        cdef double area, total = 0
        self.first[0] = self.first[1] = PY_SSIZE_T_MAX
        for box in range(self.count):
            area = 1
            for axis in range(2):
                start, stop = PY_SSIZE_T_MAX, 0
                for i in range(self.per_axis[axis]):
                    start = min(start, self.along(box, axis)[i].start)
                    stop = max(stop, self.along(box, axis)[i].stop)
                self.first[axis], last[axis] = min(self.first[axis], start), max(last[axis], stop)
                area *= stop - start
            total += area
        for axis in range(2):
            self.size[axis] = last[axis] - self.first[axis]
        return total

    cdef double count_terms(self, int depth) noexcept:
        """Estimate, from a sample, how many entries of the tables all boxes read."""
        cdef Py_ssize_t sampled = min(self.count, SAMPLED_BOXES), box, axis, i
        cdef const Extent* extents[2]
        cdef Py_ssize_t[2] windows
        cdef double terms = 0
        for box in range(sampled):
            for axis in range(2):
                extents[axis] = self.along(box * self.count // sampled, axis)
            for level in self.part.levels:
                for axis in range(2):
                    windows[axis] = 0
                    for i in range(level.counts[1 + axis]):
                        windows[axis] += count_windows(extents[axis][i], depth)
                    extents[axis] += level.counts[1 + axis]
                terms += <double>windows[0] * windows[1]
        return terms * self.count / sampled

    cdef double choose_depth(self, const Map* m) noexcept:
        """Return the work for a block. A depth of -1 means crops."""
        cdef double blocks = ceil_div(m.lanes, m.loops.lanes), work
        cdef double least = 0.5 * self.find_rectangle() + self.count * (
            self.bins * (12 + 80 / blocks) + 1000 / blocks)
        cdef double cells = <double>self.size[0] * self.size[1]
        cdef int depth, tables
        self.depth = -1
        for depth in range(MAX_DEPTH + 1):
            tables = (depth + 1) * (depth + 1)
            if not 0 < tables * cells * m.loops.slot_bytes <= MAX_TABLE_BYTES:
                break
            work = cells * (1 + 0.7 * tables) + self.count * self.bins * (2 + 10 / blocks)
            work += self.count_terms(depth) * (0.5 + 3 / blocks)
            if work < least:
                least, self.depth = work, depth
        return least

    cdef int list_windows(self, Py_ssize_t box, Py_ssize_t slot_bytes, vector[uint32_t]& offsets,
                          vector[Py_ssize_t]& starts) except -1:
        """Split each extent into windows. An entry's slot is a row offset plus a column offset."""
        cdef Py_ssize_t axis, i, cell, cell_bytes, table_bytes
        cdef Extent extent
        cdef int depth
        offsets.clear()
        starts.assign(1, 0)
        for axis in range(2):
            cell_bytes = slot_bytes * (1 if axis else self.size[1])
            table_bytes = self.table_bytes * (1 if axis else self.depth + 1)
            for i in range(self.per_axis[axis]):
                extent = self.along(box, axis)[i]
                cell, depth = extent.start, self.depth
                while cell < extent.stop:
                    while cell + (1 << depth) > extent.stop:
                        depth -= 1
                    offsets.push_back(depth * table_bytes + (cell - self.first[axis]) * cell_bytes)
                    cell += 1 << depth
                starts.push_back(offsets.size())
        return 0

    cdef int write_program(self, Py_ssize_t slot_bytes) except -1:
        """Cover as many boxes as fit in one program."""
        cdef Program program = Program.__new__(Program)
        cdef vector[uint32_t] offsets, terms
        cdef vector[Py_ssize_t] starts
        cdef Py_ssize_t box, y, x, first_y, first_x, i, j
        cdef const Extent* extents
        self.program, program.mean, program.slot_bytes = program, self.part.mean, slot_bytes
        self.first_steps.assign(1, 0)
        for box in range(self.first_box, self.count):
            if max(program.steps.size(), program.bins.size()) >= MAX_BOX_STEPS:
                break
            program.used_bytes = self.tables_end(slot_bytes)
            self.list_windows(box, slot_bytes, offsets, starts)
            extents, first_y, first_x = self.along(box, 0), 0, self.per_axis[0]
            for level in self.part.levels:
                for y in range(first_y, first_y + level.counts[1]):
                    for x in range(first_x, first_x + level.counts[2]):
                        terms.clear()
                        for i in range(starts[y], starts[y + 1]):
                            for j in range(starts[x], starts[x + 1]):
                                terms.push_back(slot_bytes + offsets[i] + offsets[j])
                        program.add_bin(program.merge(terms.data(), terms.size()),
                                        extents[y].weight * extents[x].weight)
                first_y += level.counts[1]
                first_x += level.counts[2]
            self.first_steps.push_back(program.steps.size())
        return 0

    cdef inline Py_ssize_t tables_end(self, Py_ssize_t slot_bytes) noexcept nogil:
        return slot_bytes + (self.depth + 1) * (self.depth + 1) * self.table_bytes
