# Plans: how to pool maps of one size.
#
# Each axis is cut at the edges of all levels. The map is read once, into a grid with a slot for
# each piece (or, on small planes, each cell), and a program builds the bins from the grid.

cdef enum Walk:
    FLAT    # small planes, transposed whole
    BANDS   # larger planes, whose rows are merged between cuts and then transposed
    RUNS    # sequences, whose pieces are wrapped into rows of one vector and then transposed
    STRIPS  # long rows, merged into strips in the order of memory
    PIECES  # many channels last, merged straight into the grid

cdef enum:
    MAX_SMALL_PLANE = 3000      # cells, for FLAT and BANDS
    MAX_BANDED_PLANE = 1 << 14  # for RUNS, and for BANDS if its bands are small
    LEAST_STRIP_BAND = 512      # cells that repay a call of `fold`
    MAX_SPAN = 2048             # cells of a strip
    CELLS_PER_UNIT = 1 << 18    # a huge map is cut further, for threads to share
    MAX_GRID = 1 << 14          # slots, past which it is not


# Pieces of a row that share a strip. A wide piece is alone, wrapped into rows of `wrap` cells,
# and what is left over follows them in the strip.
cdef struct Span:
    Py_ssize_t first_piece, pieces, start, width, wrap, strip_width


@cython.final
cdef class Plan:
    """Axes are in a Map's order."""

    cdef Walk walk
    cdef Program program
    cdef vector[vector[Py_ssize_t]] cuts
    cdef Py_ssize_t pieces[3]
    cdef vector[Span] spans
    cdef vector[Py_ssize_t] widths  # STRIPS: of each piece in its strip. BANDS: of each band
    cdef Py_ssize_t longest_strip
    cdef double cells

    cdef inline Py_ssize_t length(self, int axis) noexcept nogil:
        return self.cuts[axis].back() - self.cuts[axis].front()

    cdef inline Py_ssize_t width(self, int axis, Py_ssize_t piece) noexcept nogil:
        return self.cuts[axis][piece + 1] - self.cuts[axis][piece]

    cdef int cut_into_units(self) except -1:
        # By size alone, so that the thread count cannot change the order of a sum.
        # Each unit costs a transpose, so past 16 they are added only to keep Ctrl-C prompt.
        cdef double share = self.cells / CELLS_PER_UNIT
        cdef Py_ssize_t units = <Py_ssize_t>min(max(min(share, 16), share / 64), 1024)
        cdef Py_ssize_t axis, piece, i, parts, longest, wanted, grid
        cdef vector[Py_ssize_t] finer
        for axis in range(3):
            grid = self.pieces[0] * self.pieces[1] * self.pieces[2]
            wanted = min(units, MAX_GRID * self.pieces[axis] // grid) if units > 1 else 1
            if wanted <= 1:
                break
            longest = ceil_div(self.length(axis), wanted)
            finer.assign(1, self.cuts[axis].front())
            for piece in range(self.pieces[axis]):
                parts = max(1, (self.width(axis, piece) + longest // 2) // longest)
                for i in range(parts - 1, -1, -1):
                    finer.push_back(self.cuts[axis][piece + 1]
                                    - i * (self.width(axis, piece) // parts))
            self.cuts[axis] = finer
            self.pieces[axis] = finer.size() - 1
            units //= self.pieces[axis]
        return 0

    cdef int find_spans(self) except -1:
        # Wrapping saves transposes, which only matter where few rows share a strip.
        cdef double rows = <double>self.length(0) * self.length(1) / self.pieces[0] / self.pieces[1]
        cdef Py_ssize_t piece, width, wrap
        cdef Span* last = NULL
        for piece in range(self.pieces[2]):
            width = self.width(2, piece)
            wrap = 0
            if width >= min(LEAST_STRIP_BAND * rows, MAX_SPAN):
                wrap = min(width, MAX_SPAN) // LEAST_STRIP_BAND * 64
            if wrap or last == NULL or last.wrap or last.width + width > MAX_SPAN:
                self.spans.push_back(Span(piece, 0, self.cuts[2][piece], 0, wrap, 0))
                last = &self.spans.back()
            last.pieces += 1
            last.width += width
            self.widths.push_back(wrap + width % wrap if wrap else width)
            last.strip_width += self.widths.back()
            self.longest_strip = max(self.longest_strip, last.strip_width)
        return 0

    cdef Walk choose_walk(self, const Map* m) noexcept:
        if m.kind == CHANNELS_LAST or self.cells == 0:
            return PIECES
        if (m.kind == PLANAR and not m.staged and self.cells == self.length(2) <= MAX_BANDED_PLANE
                and self.length(2) >= 3 * m.loops.lanes * self.pieces[2]):
            return RUNS
        cdef double bands = self.pieces[0] * self.pieces[1]
        cdef bint small_bands = self.cells < LEAST_STRIP_BAND * bands
        cdef double most = MAX_BANDED_PLANE if small_bands else MAX_SMALL_PLANE
        if m.kind == INTERLEAVED or self.cells > most or self.length(2) > MAX_SPAN // 2:
            return STRIPS
        # A square costs about a unit for each row that it merges, and 5 to 7 to transpose and use.
        cdef double flat_cost = 8 * ceil_div(<Py_ssize_t>self.cells, m.loops.lanes)
        cdef double banded_cost = 5 * bands + self.length(0) * self.length(1)
        banded_cost *= ceil_div(self.length(2), m.loops.lanes)
        cdef bint whole = self.cells == <double>m.sizes[0] * m.sizes[1] * m.sizes[2]
        return FLAT if whole and (m.staged or is_dense(m)) and flat_cost <= banded_cost else BANDS

    cdef inline bint keeps_cells(self, int axis) noexcept nogil:
        """Whether the grid has a slot for each cell along an axis, rather than each piece."""
        return self.walk == FLAT or (self.walk == BANDS and axis == 2)

    cdef int write_program(self, Part part, const Map* m, const Extent** extents) except -1:
        cdef Program program = Program.__new__(Program)
        cdef Lattices lattices = Lattices.__new__(Lattices)
        cdef Lattice grid, pieces
        cdef vector[Py_ssize_t] every_cell
        cdef Py_ssize_t[3] strides
        cdef Py_ssize_t axis, named, i, z, y, x, stride = m.loops.slot_bytes
        for axis in range(2, -1, -1):
            named = m.axes[axis]
            lattices.set_axis(&pieces, named, self.cuts[axis])
            grid.extents[named], grid.counts[named] = pieces.extents[named], pieces.counts[named]
            if self.keeps_cells(axis):
                every_cell.clear()
                for i in range(self.cuts[axis].front(), self.cuts[axis].back() + 1):
                    every_cell.push_back(i)
                lattices.set_axis(&grid, named, every_cell)
            strides[named] = stride
            stride *= grid.counts[named]

        self.program = lattices.program = program
        program.mean, program.slot_bytes = part.mean, m.loops.slot_bytes
        program.used_bytes = program.slot_bytes + stride
        grid.first_slot = 0
        for z in range(grid.counts[0]):
            for y in range(grid.counts[1]):
                for x in range(grid.counts[2]):
                    lattices.slots.push_back(
                        program.slot_bytes + z * strides[0] + y * strides[1] + x * strides[2])
        lattices.known.push_back(grid)
        if self.keeps_cells(2):
            lattices.derive(&pieces, &grid)
            lattices.known.erase(lattices.known.begin())
        add_levels(lattices, part, extents)
        # A transpose writes whole squares, past the end of the grid.
        program.used_bytes = max(program.used_bytes, stride + 4 * program.slot_bytes)
        return 0


cdef int add_levels(Lattices lattices, Part part, const Extent** extents) except -1:
    cdef vector[Lattice] levels
    cdef Lattice level
    cdef Py_ssize_t i, axis, z, y, x, slot, index
    for i in part.finest_first:
        for axis in range(3):
            level.extents[axis] = extents[axis] + part.levels[i].first_extents[axis]
            level.counts[axis] = part.levels[i].counts[axis]
        levels.push_back(level)
    lattices.build_levels(levels)

    lattices.program.add_bins(part.bins)
    for i in range(<Py_ssize_t>levels.size()):
        level = levels[i]
        slot, index = level.first_slot, part.levels[part.finest_first[i]].first_bin
        for z in range(level.counts[0]):
            for y in range(level.counts[1]):
                for x in range(level.counts[2]):
                    lattices.program.set_bin(
                        index, lattices.slots[slot], level.extents[0][z].weight
                        * level.extents[1][y].weight * level.extents[2][x].weight)
                    slot, index = slot + 1, index + 1
    return 0


cdef Plan make_plan(Part part, const Map* m, const Extent* extents):
    """`extents` lists the bins of the part's first axis level by level, then the next axis."""
    cdef Plan plan = Plan.__new__(Plan)
    cdef vector[Extent] unit = vector[Extent](part.levels.size(), Extent(0, 1, 1))
    cdef const Extent* by_axis[3]
    cdef int axis
    for axis in range(3):
        if axis < 3 - part.ndim:
            by_axis[axis] = unit.data()
        else:
            by_axis[axis] = extents
            extents += part.per_axis[axis]

    plan.cuts.resize(3)
    plan.cells = 1
    for axis in range(3):
        add_cuts(plan.cuts[axis], by_axis[m.axes[axis]], part.per_axis[m.axes[axis]])
        plan.pieces[axis] = plan.cuts[axis].size() - 1
        plan.cells *= plan.length(axis)
    plan.walk = plan.choose_walk(m)
    plan.cut_into_units()
    if plan.walk == STRIPS:
        plan.find_spans()
    elif plan.walk == BANDS:
        for axis in range(plan.pieces[1]):
            plan.widths.push_back(plan.width(1, axis))
    plan.write_program(part, m, by_axis)
    return plan
