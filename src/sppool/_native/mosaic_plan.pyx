"""Cutting a map into pieces, and choosing the walk that reads them."""

cimport cython

from sppool._native.bins cimport add_cuts, cut_finer, width_of
from sppool._native.loops cimport ceil_div
from sppool._native.maps cimport CHANNELS_LAST, PLANAR, is_dense
from sppool._native.program cimport write_program

cdef enum:
    MAX_SMALL_PLANE = 3000      # cells, for FLAT and BANDS
    MAX_BANDED_PLANE = 1 << 14  # for RUNS, and for BANDS if its bands are small
    LEAST_STRIP_BAND = 512      # cells that repay a call of `fold`
    LEAST_RUN_VECTORS = 3       # in a piece, for RUNS
    MAX_SPAN = 2048             # cells of a strip
    WRAP_PER_BAND = 64          # cells of strip for each LEAST_STRIP_BAND of a wide piece
    # A huge map is cut further, into units that threads can share. Each costs a transpose, so
    # past the first few they are much larger, and serve only to keep Ctrl-C prompt.
    CELLS_PER_UNIT = 1 << 18
    UNITS_FOR_THREADS = 16
    CELLS_PER_LARGE_UNIT = 1 << 24
    MAX_UNITS = 1024
    MAX_CUT_PIECES = 1 << 14
    # The cost of a square of cells, where merging one more row into it costs 1.
    FLAT_SQUARE_COST = 8
    BAND_SQUARE_COST = 5


@cython.final
cdef class MosaicPlan:
    pass


cdef MosaicPlan cut_map(const Map* m, Edges edges):
    cdef MosaicPlan plan = MosaicPlan.__new__(MosaicPlan)
    cdef int axis
    plan.cells = 1
    for axis in range(3):
        for level in edges.levels:
            add_cuts(plan.cuts.along[axis], level.extents[m.axes[axis]], level.counts[m.axes[axis]])
        plan.pieces[axis] = plan.cuts.along[axis].size() - 1
        plan.cells *= length_along(plan, axis)
    return plan


cdef bint can_walk(MosaicPlan plan, Walk walk, const Map* m) noexcept:
    if m.memory == CHANNELS_LAST or plan.cells == 0:
        return walk == PIECES
    if m.memory != PLANAR or plan.cells > MAX_BANDED_PLANE or walk == PIECES:
        return walk == STRIPS or (walk == PIECES and m.memory != PLANAR)
    if walk == FLAT:
        return (plan.cells == <double>m.sizes[0] * m.sizes[1] * m.sizes[2]
                and (m.staged or is_dense(m)))
    return walk != RUNS or (not m.staged and plan.cells == length_along(plan, 2))


cdef Walk choose_walk(MosaicPlan plan, const Map* m, int allowed) noexcept:
    cdef Py_ssize_t walk, lanes = m.loops.lanes, width = length_along(plan, 2)
    for walk in range(ROWS):
        if not can_walk(plan, <Walk>walk, m):
            allowed &= ~(1 << walk)
    if allowed & 1 << RUNS and width >= LEAST_RUN_VECTORS * lanes * plan.pieces[2]:
        return RUNS
    cdef double bands = plan.pieces[0] * plan.pieces[1]
    if allowed & 1 << STRIPS and (width > MAX_SPAN // 2 or (
            plan.cells > MAX_SMALL_PLANE and plan.cells >= LEAST_STRIP_BAND * bands)):
        return STRIPS
    cdef double flat_cost = FLAT_SQUARE_COST * ceil_div(<Py_ssize_t>plan.cells, lanes)
    cdef double rows = length_along(plan, 0) * length_along(plan, 1)
    cdef double banded_cost = (BAND_SQUARE_COST * bands + rows) * ceil_div(width, lanes)
    if allowed & 1 << FLAT and (flat_cost <= banded_cost or not allowed & 1 << BANDS):
        return FLAT
    if allowed & 1 << BANDS:
        return BANDS
    if allowed == 1 << PIECES or allowed == 1 << RUNS:
        return PIECES if allowed == 1 << PIECES else RUNS
    return STRIPS if can_walk(plan, STRIPS, m) else PIECES


cdef int cut_into_units(MosaicPlan plan) except -1:
    # By size alone, so that the thread count cannot change the order of a sum.
    cdef double wanted = max(min(plan.cells / CELLS_PER_UNIT, UNITS_FOR_THREADS),
                             plan.cells / CELLS_PER_LARGE_UNIT)
    cut_finer(plan.cuts.along, <Py_ssize_t>min(wanted, MAX_UNITS), MAX_CUT_PIECES)
    for axis in range(3):
        plan.pieces[axis] = plan.cuts.along[axis].size() - 1
    return 0


cdef int find_spans(MosaicPlan plan) except -1:
    # Wrapping saves transposes, which only matter where few rows share a strip.
    cdef double rows = plan.cells / length_along(plan, 2) / plan.pieces[0] / plan.pieces[1]
    cdef Py_ssize_t piece, width, wrap
    cdef Span* last = NULL
    for piece in range(plan.pieces[2]):
        width = width_of(piece_at(plan, 2, piece))
        wrap = 0
        if width >= min(LEAST_STRIP_BAND * rows, MAX_SPAN):
            wrap = min(width, MAX_SPAN) // LEAST_STRIP_BAND * WRAP_PER_BAND
        if wrap or last == NULL or last.wrap or last.width + width > MAX_SPAN:
            plan.spans.push_back(Span(piece, 0, piece_at(plan, 2, piece).start, 0, wrap, 0))
            last = &plan.spans.back()
        last.count += 1
        last.width += width
        plan.widths.push_back(wrap + width % wrap if wrap else width)
        last.strip_width += plan.widths.back()
        plan.longest_strip = max(plan.longest_strip, last.strip_width)
    return 0


cdef double walk_depth(MosaicPlan plan) noexcept:
    """At most how many merges a cell goes through on its way into the mosaic."""
    cdef double cells = 1
    cdef Py_ssize_t piece, widest
    cdef int axis
    for axis in range(3):
        widest = 1
        for piece in range(0 if plan.cuts.keeps_cells[axis] else plan.pieces[axis]):
            widest = max(widest, width_of(piece_at(plan, axis, piece)))
        cells *= widest
    return cells - 1


cdef int complete_plan(MosaicPlan plan, Walk walk, Pooling pooling, const Map* m,
                       Edges edges) except -1:
    cdef Py_ssize_t band
    plan.walk = walk
    plan.cuts.keeps_cells = [walk == FLAT, walk == FLAT, walk == FLAT or walk == BANDS]
    cut_into_units(plan)
    if walk == STRIPS:
        find_spans(plan)
    elif walk == BANDS:
        for band in range(plan.pieces[1]):
            plan.widths.push_back(width_of(piece_at(plan, 1, band)))
    plan.program = write_program(pooling, edges, m.loops, m.axes, &plan.cuts)
    plan.depth = walk_depth(plan) + plan.program.depth
    return 0
