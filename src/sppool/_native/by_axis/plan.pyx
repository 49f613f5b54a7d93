"""Planning to pool one axis at a time."""

cimport cython
from libc.math cimport INFINITY, log2
from libcpp.algorithm cimport lower_bound

from sppool._native.arrays.bins cimport (Lattice, add_cuts, count_bins, cut_finer, find_group, head_of,
                                  overlaps_heavily, tail_of, widest, width_of)
from sppool._native.arrays.loops cimport Loops, ceil_div, partial_bytes
from sppool._native.arrays.maps cimport PLANAR, staging_bytes, swap_lanes

cdef enum:
    REGION_CELLS = 1 << 16   # which stay in the second cache
    MAX_REGIONS = 1 << 16
    MAX_PIECES = 1 << 15
    CELLS_PER_PIECE = 32     # at the least, or the pieces save nothing
    CELLS_PER_COARSE_BIN = 4096  # for estimates
    SPAN_BYTES = 16 << 10    # of a strip, which stays in the first cache
    LEAST_SPAN = 64          # pixels; a multiple of any number of lanes
    MAX_WRAP = 256
    MAX_ROWS_AT_ONCE = 16
    GROUP_BYTES = 2 << 20    # of the strips that a group of overlapping bins needs at once
    LEAST_GROUPED_WIDTH = 16  # narrower bins are quicker to merge in full
    MAX_UNUSED_CELLS = 31    # of a pixel, unless most of its cells are used
    PLANES_SIDE_BY_SIDE = 16  # in a block, where the output has channels fastest
cdef double READS_IN_GROUPS = 2.5  # of each cell, with the merges that follow
# Rough nanoseconds.
cdef double WORK_PER_ROW = 20, WORK_PER_BYTE = 0.012, WORK_PER_STAGED_CELL = 0.3
cdef double WORK_PER_COARSE_LEVEL = 500
cdef double WORK_PER_STRIP_VECTOR = 0.6, WORK_PER_NARROW_BIN = 0.15, WORK_PER_WIDE_BIN = 1


# A level in a Map's order of axes, without the empty bins that a box has past the map's edge.
cdef struct Placed:
    Lattice lattice
    Py_ssize_t level, first_bin
    Py_ssize_t bin_strides[3]


cdef Placed place_level(const Map* m, Edges edges, Py_ssize_t level) noexcept:
    cdef const Lattice* whole = &edges.levels[level]
    cdef Py_ssize_t[3] strides = [whole.counts[1] * whole.counts[2], whole.counts[2], 1]
    cdef Py_ssize_t axis, named, first, last
    cdef Placed placed
    placed.level, placed.first_bin = level, 0
    for axis in range(3):
        named = m.axes[axis]
        first, last = 0, whole.counts[named]
        while first < last and width_of(whole.extents[named][first]) == 0:
            first += 1
        while first < last and width_of(whole.extents[named][last - 1]) == 0:
            last -= 1
        placed.lattice.extents[axis] = whole.extents[named] + first
        placed.lattice.counts[axis] = last - first
        placed.lattice.kernels[axis] = whole.kernels[named]
        placed.bin_strides[axis] = strides[named]
        placed.first_bin += first * strides[named]
    return placed


cdef bint needs_groups(const Lattice* lattice, int axis) noexcept nogil:
    cdef Extent middle = lattice.extents[axis][lattice.counts[axis] // 2]
    return ((axis < 2 or width_of(middle) >= LEAST_GROUPED_WIDTH)
            and overlaps_heavily(lattice.extents[axis], lattice.counts[axis]))


cdef double turn_work(const Map* m, const Lattice* lattice) noexcept nogil:
    """For one plane. Bins are taken to be as large as the middle one."""
    cdef double[3] reads
    cdef int axis
    for axis in range(3):
        reads[axis] = <double>lattice.counts[axis] * width_of(
            lattice.extents[axis][lattice.counts[axis] // 2])
        reads[axis] = min(reads[axis], READS_IN_GROUPS * m.sizes[axis])
    cdef bint narrow = m.loops.most_permutes and 2 * reads[2] < m.loops.lanes * lattice.counts[2]
    cdef double per_bin = WORK_PER_NARROW_BIN if narrow else WORK_PER_WIDE_BIN
    cdef double rows = <double>lattice.counts[0] * lattice.counts[1]
    cdef double per_cell = WORK_PER_BYTE * m.itemsize + WORK_PER_STAGED_CELL * m.staged
    cdef double folding = per_cell * reads[0] * reads[1] * reads[2]
    cdef double merging = WORK_PER_STRIP_VECTOR * rows * reads[2] / m.loops.lanes
    # A single row of plain cells is merged where it lies, as fast as it arrives.
    cdef bint in_place = m.loops.plain and not m.staged and m.sizes[0] * m.sizes[1] == 1
    return ((max(folding, merging) if in_place else folding + merging)
            + rows * (WORK_PER_ROW + per_bin * max(lattice.counts[2], m.loops.lanes)))


cdef double estimate_rows(const Map* m, Edges edges) noexcept:
    cdef double work = 0, pieces_work = 0, cells = <double>m.sizes[0] * m.sizes[1] * m.sizes[2]
    cdef Py_ssize_t level, bins
    cdef Placed placed
    for level in range(<Py_ssize_t>edges.levels.size()):
        placed = place_level(m, edges, level)
        bins = count_bins(&placed.lattice)
        if 0 < bins * CELLS_PER_COARSE_BIN < cells:  # such levels share one turn
            pieces_work = max(pieces_work, turn_work(m, &placed.lattice))
            work += WORK_PER_COARSE_LEVEL
        elif bins:
            work += turn_work(m, &placed.lattice)
    return work + pieces_work


cdef double add_reaches(RangeList* ranges, const Loops* loops) except -1:
    """Pad the ranges to whole vectors, and say how to reach the new ones. Return their depth."""
    cdef Py_ssize_t first, i, vectors, lanes = loops.lanes, done = ranges.reaches.size() * lanes
    cdef int32_t base, furthest, taps, windows
    cdef bint tiles
    cdef double depth = 0
    while ranges.starts.size() % lanes:
        ranges.starts.push_back(<int32_t>ranges.starts.back())
        ranges.widths.push_back(0)
    for first in range(done, <Py_ssize_t>ranges.starts.size(), lanes):
        base, furthest, taps = ranges.starts[first], 0, 1
        for i in range(first, first + lanes):
            base, furthest = min(base, ranges.starts[i]), max(furthest, ranges.starts[i])
            taps = max(taps, ranges.widths[i])
        tiles = taps in (2, 4)
        for i in range(first, first + lanes if tiles else first):
            tiles &= ranges.widths[i] == taps and ranges.starts[i] == base + (i - first) * taps
        windows = (furthest - base) // <int32_t>(2 * lanes) + 1
        if <int64_t>taps * windows > loops.most_permutes:
            windows = 0
        ranges.reaches.push_back(Reach(base, taps, windows, tiles))
        # A wide range is merged in parts of up to 16 vectors, and then its lanes in a tree.
        vectors = ceil_div(taps, lanes)
        depth = max(depth, taps - 1 if windows else
                    vectors // 16 + min(vectors - 1, 2 + vectors // 4, 6) + log2(lanes))
    return depth


cdef inline int add_range(RangeList* ranges, Extent extent, const Span* span) except -1:
    ranges.starts.push_back(extent.start - span.start)
    ranges.widths.push_back(span.strip_width if span.wrap else width_of(extent))
    return 0


@cython.final
cdef class RowPlan:
    pass


@cython.final
cdef class TurnPlanner:
    """Plans turns that read cells, or pieces, as `map` describes them."""

    cdef Map map
    cdef Py_ssize_t pixel_cells, block_planes
    cdef Py_ssize_t pixel_bytes  # in a strip

    cdef Span next_span(self, const Extent* columns, Py_ssize_t first, Py_ssize_t count,
                        bint grouped, vector[Group]& groups) except *:
        """Take as many bins as fit a strip, and list their groups."""
        cdef Py_ssize_t most = max(SPAN_BYTES // self.pixel_bytes, LEAST_SPAN), after = first
        cdef Extent hull = columns[first], wider
        cdef Group group = Group(first, 1, 0)
        groups.clear()
        while after < count and after - first < most:
            if grouped:
                group = find_group(columns, after, count, GROUP_BYTES // self.pixel_bytes)
            wider = Extent(min(hull.start, columns[after].start),
                           max(hull.stop, columns[after + group.count - 1].stop))
            if after > first and width_of(wider) > most:
                break
            hull = wider
            after += group.count
            if grouped:
                groups.push_back(group)
        cdef Span span = Span(first, after - first, hull.start, width_of(hull), 0, width_of(hull))
        if span.count == 1 and span.width > most:
            span.wrap = min(most, MAX_WRAP) // LEAST_SPAN * LEAST_SPAN
            span.strip_width = span.wrap + span.width % span.wrap
        return span

    cdef int plan_columns(self, Turn* turn, const Lattice* lattice,
                          const Lattice* in_cells) except -1:
        cdef const Loops* loops = self.map.loops
        cdef const Extent* columns = lattice.extents[2]
        cdef Py_ssize_t i, first = 0, count = lattice.counts[2]
        cdef vector[Group] groups
        cdef Span span
        turn.columns_overlap = needs_groups(lattice, 2)
        turn.heads.starts.reserve(count + count // 4)
        turn.heads.widths.reserve(count + count // 4)
        while first < count:
            span = self.next_span(columns, first, count, turn.columns_overlap, groups)
            turn.spans.push_back(span)
            turn.first_ranges.push_back(turn.heads.starts.size())
            for i in range(first, first if turn.columns_overlap else first + span.count):
                add_range(&turn.heads, columns[i], &span)
            for group in groups:
                for i in range(group.first, group.first + group.count):
                    add_range(&turn.heads, head_of(columns, group, i), &span)
                    add_range(&turn.tails, tail_of(columns, group, i), &span)
                    if span.wrap:
                        turn.tails.starts[turn.tails.starts.size() - 1] = 0
                        turn.tails.widths[turn.tails.widths.size() - 1] = 0
                    turn.before.push_back(i - group.first)
                    turn.after.push_back(group.first + group.count - 1 - i)
            turn.depth = max(turn.depth, add_reaches(&turn.heads, loops))
            if turn.columns_overlap:
                add_reaches(&turn.tails, loops)
                turn.before.resize(turn.heads.starts.size())
                turn.after.resize(turn.heads.starts.size())
            if loops.divides:
                for i in range(first, first + span.count):
                    turn.widths[2].push_back(width_of(in_cells.extents[2][i]))
                turn.widths[2].resize(turn.heads.starts.size(), 1)
            if span.wrap or turn.columns_overlap:
                turn.depth = INFINITY
            first += span.count
        return 0

    cdef int plan_rows(self, Turn* turn, const Lattice* lattice) except -1:
        cdef Py_ssize_t first = 0, count = lattice.counts[1]
        cdef Py_ssize_t strips = self.block_planes if self.pixel_cells == 1 else 1
        cdef double rows = <double>widest(lattice.extents[0], lattice.counts[0]) * widest(
            lattice.extents[1], count)
        turn.rows_overlap = needs_groups(lattice, 1)
        turn.depth += INFINITY if turn.rows_overlap else rows - 1
        turn.rows_at_once = MAX_ROWS_AT_ONCE
        if turn.bin_strides[2] == 1:  # if not, the output is transposed, a square at a time
            turn.rows_at_once = min(
                turn.rows_at_once, <Py_ssize_t>(REGION_CELLS / rows / self.map.sizes[2]),
                SPAN_BYTES // (strips * max(turn.folded_pitch, turn.result_pitch)))
        cdef Py_ssize_t most = max(min(GROUP_BYTES // (strips * turn.folded_pitch), count), 1)
        turn.rows_at_once = min(max(turn.rows_at_once, 1), most)
        cdef Py_ssize_t longest = 0
        cdef Group bundle
        while first < count:
            bundle = Group(first, min(turn.rows_at_once, count - first), 0)
            if turn.rows_overlap:
                bundle = find_group(lattice.extents[1], first, min(first + most, count),
                                    self.map.sizes[1])
            turn.bundles.push_back(bundle)
            longest = max(longest, bundle.count)
            first += bundle.count
        # One more strip holds the running tail.
        turn.separated_at = (longest * strips + 1) * turn.folded_pitch
        turn.layer_pitch = longest * self.block_planes * turn.result_pitch
        return 0

    cdef Py_ssize_t plan_layers(self, Turn* turn, const Lattice* lattice) except -1:
        """Return the bytes that the largest group keeps."""
        cdef Py_ssize_t first = 0, longest = 1, count = lattice.counts[0]
        cdef Py_ssize_t most = GROUP_BYTES // turn.layer_pitch if needs_groups(lattice, 0) else 1
        while first < count:
            turn.layer_groups.push_back(
                find_group(lattice.extents[0], first, min(first + most, count), self.map.sizes[0]))
            longest = max(longest, turn.layer_groups.back().count)
            first += turn.layer_groups.back().count
        if longest == 1:
            return 0
        turn.depth = INFINITY
        return (longest + 1) * turn.layer_pitch

    cdef Py_ssize_t pitch_for(self, Py_ssize_t cells) noexcept:
        # An odd number of slots keeps strips from colliding in cache.
        return (ceil_div(cells, self.map.loops.lanes) | 1) * self.map.loops.slot_bytes

    cdef int plan_turn(self, Turn* turn, const Placed* placed, const Lattice* lattice) except -1:
        """`lattice` is the level in terms of what this planner reads."""
        cdef const Loops* loops = self.map.loops
        cdef Py_ssize_t axis, i, longest = 0, most_bins = 0
        turn.level, turn.first_bin = placed.level, placed.first_bin
        for axis in range(3):
            turn.bin_strides[axis] = placed.bin_strides[axis]
            turn.kernels[axis] = placed.lattice.kernels[axis]
        turn.layers.assign(lattice.extents[0], lattice.extents[0] + lattice.counts[0])
        turn.rows.assign(lattice.extents[1], lattice.extents[1] + lattice.counts[1])
        for axis in range(2):
            for i in range(lattice.counts[axis]):
                turn.widths[axis].push_back(width_of(placed.lattice.extents[axis][i]))
        turn.work = turn_work(&self.map, lattice)
        self.plan_columns(turn, lattice, &placed.lattice)
        for span in turn.spans:
            longest, most_bins = max(longest, span.strip_width), max(most_bins, span.count)
        turn.folded_pitch = self.pitch_for(longest * self.pixel_cells)
        turn.separated_pitch = self.pitch_for(longest) if self.pixel_cells > 1 else 0
        turn.result_pitch = self.pitch_for(most_bins)
        self.plan_rows(turn, lattice)

        cdef Py_ssize_t strips = turn.rows_at_once * self.block_planes
        turn.results_at = turn.separated_at + strips * turn.separated_pitch
        turn.tails_at = turn.results_at + strips * turn.result_pitch
        turn.layers_at = turn.tails_at + strips * turn.result_pitch * turn.columns_overlap
        turn.slots_at = turn.layers_at + self.plan_layers(turn, lattice)
        turn.staging_at = turn.slots_at + self.pitch_for(max(turn.rows_at_once, self.block_planes))
        turn.scratch_bytes = turn.staging_at + max(
            staging_bytes(&self.map, longest * self.pixel_cells),
            (OVERRUN_SLOTS + self.pixel_cells) * loops.slot_bytes)
        return 0


cdef TurnPlanner new_planner(const Map* m, Py_ssize_t pixel_cells, Py_ssize_t block_planes):
    cdef TurnPlanner planner = TurnPlanner.__new__(TurnPlanner)
    planner.map, planner.pixel_cells, planner.block_planes = m[0], pixel_cells, block_planes
    planner.pixel_bytes = pixel_cells * partial_bytes(m.loops)
    return planner


cdef Py_ssize_t choose_pixel_cells(const Map* m, vector[Placed]& levels, bint may_stage) noexcept:
    """Channels are read side by side if they are adjacent. Otherwise each is staged by itself."""
    cdef Py_ssize_t cells = m.strides[2] // m.itemsize
    if (m.memory == PLANAR or m.cell_stride != m.itemsize or m.strides[2] % m.itemsize
            or not m.planes <= cells <= max(2 * m.planes, MAX_UNUSED_CELLS)):
        return 1
    for placed in levels:
        if may_stage and needs_groups(&placed.lattice, 2) and (
                2 * widest(placed.lattice.extents[2], placed.lattice.counts[2]) * cells
                * partial_bytes(m.loops) > GROUP_BYTES):
            return 1
    return cells


cdef Map along_rows(const Map* m, Py_ssize_t pixel_cells) noexcept:
    cdef Map rows = m[0]
    if pixel_cells == 1:
        if rows.lanes_are_samples and rows.outer > 1:
            swap_lanes(&rows)
        rows.memory, rows.cell_stride = PLANAR, rows.strides[2]
        rows.staged = rows.swapped or rows.cell_stride != rows.itemsize
    return rows


cdef Py_ssize_t cut_for_coarse(vector[Placed]& coarsest_first, double cells,
                               vector[Py_ssize_t]* cuts) except -1:
    """Cut the axes at the edges of as many levels as is worthwhile, and return how many."""
    cdef vector[Py_ssize_t] finer[3]
    cdef double pieces, most = min(cells / CELLS_PER_PIECE, MAX_PIECES)
    cdef Py_ssize_t axis, coarse = 0
    for placed in coarsest_first:
        if count_bins(&placed.lattice) > most:
            break
        pieces = 1
        for axis in range(3):
            add_cuts(finer[axis], placed.lattice.extents[axis], placed.lattice.counts[axis])
            pieces *= finer[axis].size() - 1
        if pieces > most:
            break
        coarse += 1
        for axis in range(3):
            cuts[axis] = finer[axis]
    return coarse


cdef int plan_pieces(RowPlan plan, TurnPlanner planner, vector[Py_ssize_t]* cuts) except -1:
    cdef vector[Extent] extents[3]
    cdef Placed placed
    cdef Py_ssize_t axis, i, stride = 1
    placed.level, placed.first_bin = -1, 0
    for axis in range(2, -1, -1):
        plan.pieces[axis] = cuts[axis].size() - 1
        for i in range(plan.pieces[axis]):
            extents[axis].push_back(Extent(cuts[axis][i], cuts[axis][i + 1]))
        placed.lattice.extents[axis] = extents[axis].data()
        placed.lattice.counts[axis], placed.lattice.kernels[axis] = plan.pieces[axis], 0
        placed.bin_strides[axis] = stride
        stride *= plan.pieces[axis]
    plan.on_map.resize(plan.on_map.size() + 1)
    return planner.plan_turn(&plan.on_map.back(), &placed, &placed.lattice)


cdef inline int64_t index_of(vector[Py_ssize_t]& cuts, Py_ssize_t cut) noexcept:
    return lower_bound(cuts.begin(), cuts.end(), cut) - cuts.begin()


cdef int plan_coarse(RowPlan plan, const Map* m, const Placed* placed,
                     vector[Py_ssize_t]* cuts) except -1:
    cdef Map of_pieces = m[0]
    of_pieces.sizes = plan.pieces
    of_pieces.itemsize, of_pieces.staged = partial_bytes(m.loops), False
    cdef vector[Extent] extents[3]
    cdef Lattice lattice = placed.lattice
    cdef Extent extent
    cdef Py_ssize_t axis, i
    for axis in range(3):
        for i in range(lattice.counts[axis]):
            extent = lattice.extents[axis][i]
            extents[axis].push_back(Extent(index_of(cuts[axis], extent.start),
                                           index_of(cuts[axis], extent.stop)))
        lattice.extents[axis] = extents[axis].data()
    plan.on_pieces.resize(plan.on_pieces.size() + 1)
    return new_planner(&of_pieces, 1, plan.block_planes).plan_turn(
        &plan.on_pieces.back(), placed, &lattice)


cdef double add_up(RowPlan plan, vector[Turn]& turns) noexcept:
    """Count the turns towards the plan's totals, and return the depth of the deepest."""
    cdef double depth = 0
    cdef size_t i
    for i in range(turns.size()):
        plan.scratch_bytes = max(plan.scratch_bytes, turns[i].scratch_bytes)
        plan.work += turns[i].work
        plan.nbytes += 4096 + 32 * (turns[i].heads.starts.size() + turns[i].rows.size())
        depth = max(depth, turns[i].depth)
    return depth


cdef void choose_regions(RowPlan plan, double cells) noexcept:
    cdef Py_ssize_t wanted = <Py_ssize_t>min(cells / REGION_CELLS + 1, MAX_REGIONS)
    cdef size_t i, axis
    cdef size_t[3] most = [1, 1, 1]
    for i in range(plan.on_map.size()):
        most[0] = max(most[0], plan.on_map[i].layer_groups.size())
        most[1] = max(most[1], plan.on_map[i].bundles.size())
        most[2] = max(most[2], plan.on_map[i].spans.size())
    for axis in range(3):
        plan.regions[axis] = min(wanted, <Py_ssize_t>most[axis])
        wanted = ceil_div(wanted, plan.regions[axis])


cdef RowPlan plan_rows(const Map* whole, Edges edges, bint channels_fastest, bint may_stage):
    cdef RowPlan plan = RowPlan.__new__(RowPlan)
    cdef vector[Placed] levels
    cdef Placed placed
    cdef Py_ssize_t index, bins = 0
    for _, index in sorted([(count_bins(&edges.levels[index]), index)
                            for index in range(<Py_ssize_t>edges.levels.size())]):
        placed = place_level(whole, edges, index)
        if count_bins(&placed.lattice):
            levels.push_back(placed)
            bins += count_bins(&placed.lattice)

    plan.pixel_cells = choose_pixel_cells(whole, levels, may_stage)
    cdef Map m = along_rows(whole, plan.pixel_cells)
    plan.block_planes = m.planes
    if plan.pixel_cells == 1:
        plan.block_planes = min(m.planes, PLANES_SIDE_BY_SIDE) if channels_fastest else 1
    cdef TurnPlanner planner = new_planner(&m, plan.pixel_cells, plan.block_planes)

    cdef vector[Py_ssize_t] cuts[3]
    cdef double cells = <double>m.sizes[0] * m.sizes[1] * m.sizes[2]
    cdef double regions = cells * plan.block_planes / REGION_CELLS
    # A level that is alone needs pieces only if its bins are larger than regions.
    cdef Py_ssize_t coarse = cut_for_coarse(levels, cells, cuts) if (
        levels.size() > 1 or bins < regions) else 0
    if coarse == 1 and count_bins(&levels[0].lattice) >= regions:
        coarse = 0
    plan.on_map.resize(levels.size() - coarse)
    for index in range(coarse, <Py_ssize_t>levels.size()):
        planner.plan_turn(&plan.on_map[index - coarse], &levels[index], &levels[index].lattice)
    if coarse:
        cut_finer(cuts, <Py_ssize_t>min(regions, MAX_PIECES), MAX_PIECES)
        plan_pieces(plan, planner, cuts)
    for index in range(coarse):
        plan_coarse(plan, &m, &levels[index], cuts)
    plan.depth = add_up(plan, plan.on_map) + add_up(plan, plan.on_pieces)
    choose_regions(plan, (cells + bins) * plan.block_planes)
    return plan
