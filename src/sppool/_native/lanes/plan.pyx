"""Cutting a map into pieces, and choosing the walk that reads them."""

cimport cython

from sppool._native.arrays.bins cimport add_cuts, cut_finer, width_of
from sppool._native.arrays.loops cimport ceil_div
from sppool._native.arrays.maps cimport CHANNELS_LAST, INTERLEAVED
from sppool._native.lanes.program cimport write_program

cdef enum:
    MAX_SMALL_PLANE = 3000      # cells, up to which BANDS beats STRIPS
    MAX_BANDED_PLANE = 1 << 14  # cells, for BANDS and RUNS
    LEAST_STRIP_ROW = 192       # bytes that repay a call of `fold`
    LEAST_RUN_VECTORS = 3       # in a piece, for RUNS
    MAX_SPAN = 2048             # cells of a strip
    WRAP_PER_BAND = 64          # cells of strip for each LEAST_STRIP_BAND of a wide piece
    # A few huge planes are cut further, into units that threads can share. Each costs a transpose,
    # so past what many threads need they are much larger, and serve only to keep Ctrl-C prompt.
    CELLS_PER_UNIT = 1 << 16  # of all planes in a vector
    UNITS_FOR_THREADS = 48    # in a call
    CELLS_PER_LARGE_UNIT = 1 << 24
    MAX_UNITS = 1024
    MAX_CUT_PIECES = 1 << 14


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
        plan.cells *= length_along(plan, axis)
    # By size alone, so that the thread count cannot change the order of a sum.
    cdef double blocks = min(m.outer, COUNTED_OUTER) * ceil_div(m.planes, m.loops.lanes)
    cdef double units = min(plan.cells * min(m.planes, m.loops.lanes) / CELLS_PER_UNIT,
                            UNITS_FOR_THREADS / blocks)
    if plan.cells > MAX_BANDED_PLANE:
        units = min(max(units, plan.cells / CELLS_PER_LARGE_UNIT), MAX_UNITS)
        cut_finer(plan.cuts.along, <Py_ssize_t>units, MAX_CUT_PIECES)
    for axis in range(3):
        plan.pieces[axis] = plan.cuts.along[axis].size() - 1
    return plan


cdef bint can_walk(MosaicPlan plan, Walk walk, const Map* m) noexcept:
    if m.memory == CHANNELS_LAST or plan.cells == 0:
        return walk == PIECES
    if m.memory == INTERLEAVED:
        return walk == STRIPS or walk == PIECES
    if plan.cells > MAX_BANDED_PLANE or walk == STRIPS:
        return walk == STRIPS
    return walk == BANDS or (walk == RUNS and not m.staged and plan.cells == length_along(plan, 2))


cdef Walk choose_walk(MosaicPlan plan, const Map* m, int allowed) noexcept:
    cdef Py_ssize_t width = length_along(plan, 2), bands = plan.pieces[0] * plan.pieces[1]
    cdef Walk walk, best = BANDS
    if plan.cells == width >= LEAST_RUN_VECTORS * m.loops.lanes * plan.pieces[2]:
        best = RUNS
    elif (plan.cells > max(MAX_SMALL_PLANE, LEAST_STRIP_BAND * bands, width)
          and width * m.itemsize >= LEAST_STRIP_ROW):
        best = STRIPS
    for walk in (best, BANDS, STRIPS, PIECES, RUNS):
        if allowed & 1 << walk and can_walk(plan, walk, m):
            return walk
    return STRIPS if can_walk(plan, STRIPS, m) else PIECES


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
        for piece in range(0 if axis == 2 and plan.cuts.keeps_columns else plan.pieces[axis]):
            widest = max(widest, width_of(piece_at(plan, axis, piece)))
        cells *= widest
    return cells - 1


cdef int complete_plan(MosaicPlan plan, Walk walk, Pooling pooling, const Map* m,
                       Edges edges) except -1:
    cdef Py_ssize_t band
    plan.walk = walk
    plan.cuts.keeps_columns = walk == BANDS
    if walk == STRIPS:
        find_spans(plan)
    elif walk == BANDS:
        for band in range(plan.pieces[1]):
            plan.widths.push_back(width_of(piece_at(plan, 1, band)))
    plan.program = write_program(pooling, edges, m.loops, m.axes, &plan.cuts)
    plan.depth = walk_depth(plan) + plan.program.depth
    return 0
