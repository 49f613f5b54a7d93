# A plan: the pieces, what its walk needs to know of them, and the program.

from sppool._native.arrays.bins cimport (count_cells, cut_finer, largest_bin, length_along,
                                         piece_at, pieces_along)
from sppool._native.arrays.loops cimport ceil_div
from sppool._native.arrays.maps cimport CHANNELS_LAST, INTERLEAVED, Result, Span, is_dense
from sppool._native.engine cimport BANDS, PIXELS, SEQUENCES, STRIPS, BlockJob

cdef enum:
    # BANDS reads a plane as one part, and keeps its columns in the cache.
    MAX_UNCUT_PLANE = 1 << 14
    # A few larger planes are cut further, into parts that threads can share. Each part costs a
    # transpose, so past what many threads need they are much larger, and only keep Ctrl-C prompt.
    CELLS_PER_PART = 1 << 16  # of all planes in a vector
    PARTS_FOR_THREADS = 48    # in a call
    CELLS_PER_LARGE_PART = 1 << 24
    MAX_PARTS = 1024
    MAX_CUT_PIECES = 1 << 14


cdef class LanePlan(Plan):
    """A band is a row of pieces: one piece of the first axis times one of the second."""

    cdef Walk walk
    cdef Cuts cuts
    cdef Program program
    cdef vector[Py_ssize_t] band_heights  # for BANDS
    cdef vector[Extent] sequences         # for SEQUENCES: the pieces, counted from the first one
    # For STRIPS: the spans of every band, and how many columns of its strip each piece has.
    cdef vector[Span] spans
    cdef vector[Py_ssize_t] piece_columns
    cdef Py_ssize_t longest_strip

    cdef BlockJob new_job(self, const Map* m, const Result* result):
        return new_lane_job(self, m)


cdef inline void locate_band(const Cuts* cuts, Py_ssize_t band, Extent* layers,
                             Extent* rows) noexcept nogil:
    cdef Py_ssize_t z = band // pieces_along(cuts, 1) if pieces_along(cuts, 0) > 1 else 0
    layers[0], rows[0] = piece_at(cuts, 0, z), piece_at(cuts, 1, band - z * pieces_along(cuts, 1))


cdef bint pieces_are_sequences(const Map* m, const Cuts* cuts) noexcept:
    """They are if the map has one row, or if they hold whole rows or layers of a dense one."""
    if length_along(cuts, 0) * length_along(cuts, 1) == 1:
        return True
    if not is_dense(m) or width_of(piece_at(cuts, 2, 0)) < m.sizes[2]:
        return False
    return length_along(cuts, 0) == 1 or width_of(piece_at(cuts, 1, 0)) == m.sizes[1]


cdef bint stay_long_sequences(const Map* m, const Cuts* cuts) except -1:
    """Whether the pieces of a large plane are few, and are still sequences once cut for threads."""
    if count_pieces(cuts) > SEQUENCES_AT_ONCE:  # by_axis would read them in a better order
        return False
    cdef Cuts finer = cuts[0]
    cut_for_threads(&finer, m)
    return pieces_are_sequences(m, &finer)


cdef bint can_walk(Walk walk, const Map* m, const Cuts* cuts) except -1:
    cdef bint uncut = count_cells(cuts) <= MAX_UNCUT_PLANE
    if m.memory == CHANNELS_LAST:
        return walk == PIXELS
    if m.memory == INTERLEAVED:
        return walk == STRIPS or walk == PIXELS
    if walk == SEQUENCES:
        return (not m.staged and pieces_are_sequences(m, cuts)
                and (uncut or stay_long_sequences(m, cuts)))
    return walk == STRIPS or (walk == BANDS and uncut)


cdef int cut_for_threads(Cuts* cuts, const Map* m) except -1:
    """This goes by size alone, so that the thread count cannot change the order of a sum."""
    cdef double cells = count_cells(cuts)
    if cells <= MAX_UNCUT_PLANE:
        return 0
    cdef double vectors = min(m.outer, COUNTED_OUTER) * ceil_div(m.planes, m.loops.lanes)
    cdef double parts = min(cells * min(m.planes, m.loops.lanes) / CELLS_PER_PART,
                            PARTS_FOR_THREADS / vectors)
    parts = min(max(parts, cells / CELLS_PER_LARGE_PART), MAX_PARTS)
    return cut_finer(cuts, <Py_ssize_t>parts, MAX_CUT_PIECES)


cdef int find_spans(LanePlan plan) except -1:
    cdef const Cuts* cuts = &plan.cuts
    cdef double rows_per_band = (<double>length_along(cuts, 0) * length_along(cuts, 1)
                                 / pieces_along(cuts, 0) / pieces_along(cuts, 1))
    cdef Py_ssize_t index, width, wrap, columns
    cdef Span* span = NULL
    for index in range(pieces_along(cuts, 2)):
        width = columns = width_of(piece_at(cuts, 2, index))
        wrap = 0
        # Wrapping saves transposes, which only matter where few rows share a strip.
        if width >= min(LEAST_STRIP_BAND * rows_per_band, MAX_SPAN):
            wrap = min(width, MAX_SPAN) // LEAST_STRIP_BAND * WRAP_PER_BAND
            columns = wrap + width % wrap
        if wrap or span == NULL or span.wrap or span.width + width > MAX_SPAN:
            plan.spans.push_back(Span(first=index, count=0, start=piece_at(cuts, 2, index).start,
                                      width=0, wrap=wrap, strip_width=0))
            span = &plan.spans.back()
        span.count += 1
        span.width += width
        span.strip_width += columns
        plan.piece_columns.push_back(columns)
        plan.longest_strip = max(plan.longest_strip, span.strip_width)
    return 0


cdef int find_sequences(LanePlan plan) except -1:
    cdef Py_ssize_t band, x, cells, start = 0
    cdef Extent layers, rows
    for band in range(pieces_along(&plan.cuts, 0) * pieces_along(&plan.cuts, 1)):
        locate_band(&plan.cuts, band, &layers, &rows)
        for x in range(pieces_along(&plan.cuts, 2)):
            cells = width_of(layers) * width_of(rows) * width_of(piece_at(&plan.cuts, 2, x))
            plan.sequences.push_back(Extent(start, start + cells))
            start += cells
    return 0


cdef int complete_plan(LanePlan plan, Walk walk, Pooling pooling, const Map* m, Edges edges,
                       const Cuts* cuts) except -1:
    cdef Grid pieces, columns
    cdef const Grid* filled = &pieces
    cdef vector[Py_ssize_t] every_cell
    cdef Py_ssize_t axis, i
    plan.walk, plan.cuts = walk, cuts[0]
    cut_for_threads(&plan.cuts, m)
    for axis in range(3):
        edges.set_pieces(&pieces, axis, plan.cuts.along[axis])
    if walk == STRIPS:
        find_spans(plan)
    elif walk == SEQUENCES:
        find_sequences(plan)
    elif walk == BANDS:  # which leaves a slot for each column of a band
        for i in range(pieces.counts[1]):
            plan.band_heights.push_back(width_of(pieces.extents[1][i]))
        every_cell.resize(length_along(cuts, 2) + 1)
        for i in range(length_along(cuts, 2) + 1):
            every_cell[i] = cuts.along[2][0] + i
        columns, filled = pieces, &columns
        edges.set_pieces(&columns, 2, every_cell)
    plan.program = write_program(pooling, edges, m.loops, filled, &pieces)
    if walk == SEQUENCES:
        plan.depth = m.loops.sequence_depth(<int64_t>largest_bin(filled)) + plan.program.depth
    else:  # at worst, the walk merges the cells of a slot one after another
        plan.depth = largest_bin(filled) - 1 + plan.program.depth
    plan.nbytes = 2048 + plan.program.steps.capacity() * sizeof(Step) + pooling.bins * 64
    return 0


cdef Plan plan_lanes(Walk walk, Pooling pooling, const Map* m, Edges edges, const Cuts* cuts):
    cdef LanePlan plan = LanePlan.__new__(LanePlan)
    complete_plan(plan, walk, pooling, m, edges, cuts)
    return plan
