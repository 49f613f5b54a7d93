# What each walk would cost. The cheapest is chosen, and its cost also tells how many threads pay.

from libc.math cimport ceil
from libc.string cimport memset

from sppool._native.arrays.bins cimport (HEAVY_OVERLAP, Cuts, count_cells,
                                         count_pieces, length_along, overlap_along, pieces_along,
                                         total_width)
from sppool._native.arrays.loops cimport ceil_div
from sppool._native.arrays.maps cimport INTERLEAVED
from sppool._native.by_axis cimport (CELLS_PER_PIECE, MAX_PIECES, choose_pixel_cells,
                                     suits_sequences)
from sppool._native.engine cimport BANDS, BY_AXIS, DIRECT, PIXELS, SEQUENCES, Walk
from sppool._native.lanes cimport LEAST_STRIP_BAND, MAX_SPAN, WRAP_PER_BAND, count_direct_pixels

cdef enum:
    LARGE_PLANE_BYTES = 16 << 10


# How often pooling one sample does each kind of thing.
cdef struct Effort:
    double bytes_read, staged_cells
    double gathered_vectors   # read across planes, and merged
    double scattered_bytes    # read across planes from afar, which is slower than in order
    double folded_vectors     # read along a row, and merged
    double folds              # calls of that loop
    double sequences, sequence_vectors
    double transposed_slots
    double merged_slots, stored_slots
    double lone_planes        # reads of a plane, in a vector that the planes do not fill
    # by_axis alone has these.
    double patches, strip_vectors, narrow_bins, wide_bins


# Nanoseconds for each. bench/fit_costs.py measures them.
cdef Effort NANOSECONDS = Effort(
    bytes_read=0.0085, staged_cells=0.05, gathered_vectors=0.19, scattered_bytes=0.011,
    folded_vectors=0.16, folds=20, sequences=1.5, sequence_vectors=0.06, transposed_slots=0.15,
    merged_slots=0.29, stored_slots=0.7, lone_planes=1.6, patches=13, strip_vectors=0.25,
    narrow_bins=0.34, wide_bins=1.1)
cdef double NANOSECONDS_TO_PLAN_A_SLOT = 12
cdef double FREE_PLANNING = 25e3  # what the first call at a size may take, whatever the next take


cdef double nanoseconds(const Effort* effort) noexcept:
    cdef const double* counts = <const double*>effort
    cdef const double* prices = <const double*>&NANOSECONDS
    cdef double total = 0
    cdef size_t i
    for i in range(sizeof(Effort) // sizeof(double)):
        total += counts[i] * prices[i]
    return total


cdef double count_merges(Edges edges, const Cuts* cuts) noexcept:
    """About how many slots a program merges: each piece once for each bin that holds it."""
    cdef double most_overlap = 1, overlap
    cdef int axis
    for grid in edges.levels:
        overlap = 1
        for axis in range(3):
            overlap += max(overlap_along(&grid, axis) - 1, 0)
        most_overlap = max(most_overlap, overlap)
    return count_pieces(cuts) * most_overlap


cdef inline double vectors_in(const Map* m, double cells) noexcept:
    """The loads with which `fold` reads so many adjacent cells."""
    return ceil(cells / m.loops.folded_lanes)


cdef void add_sequences_effort(Effort* effort, const Map* m, double count, double cells) noexcept:
    """Each plane has `count` sequences, with `cells` in all."""
    effort.sequences += m.planes * count
    effort.sequence_vectors += m.planes * vectors_in(m, cells)


cdef void add_lanes_effort(Effort* effort, Walk walk, const Map* m, const Cuts* cuts) noexcept:
    """Of the walk alone."""
    cdef double lanes = m.loops.lanes, vectors = ceil_div(m.planes, m.loops.lanes)
    cdef double cells = count_cells(cuts), width = max(length_along(cuts, 2), 1)
    cdef double rows = cells / width, pieces = count_pieces(cuts)
    cdef double bands = <double>pieces_along(cuts, 0) * pieces_along(cuts, 1)
    cdef double columns, spans, piece_width, strips, pixel_cells
    if walk == PIXELS:
        effort.folds = pieces
        effort.folded_vectors = cells * vectors_in(m, m.planes)
        effort.merged_slots = vectors * pieces
    elif walk == BANDS:
        effort.gathered_vectors = m.planes * rows * ceil(width / lanes)
        if m.is_large:
            effort.scattered_bytes = m.planes * cells * m.itemsize
        elif cells * m.itemsize >= LARGE_PLANE_BYTES:  # a cache hides half of the wait
            effort.scattered_bytes = m.planes * cells * m.itemsize / 2
        effort.lone_planes = m.planes % m.loops.lanes * bands * ceil(width / lanes)
        effort.transposed_slots = vectors * bands * ceil(width / lanes) * lanes
        effort.merged_slots = vectors * bands * width
    elif walk == SEQUENCES:
        add_sequences_effort(effort, m, pieces, cells)
    else:
        columns, spans = bands * width, bands * ceil(width / MAX_SPAN)
        piece_width = min(width / pieces_along(cuts, 2), MAX_SPAN)
        if piece_width >= min(LEAST_STRIP_BAND * rows / bands, MAX_SPAN):
            # Each piece is wrapped, and leaves a whole line and about half of one.
            columns = 1.5 * pieces * piece_width / LEAST_STRIP_BAND * WRAP_PER_BAND
            spans = 2 * pieces
        strips, pixel_cells = m.planes, 1
        if m.memory == INTERLEAVED:
            strips, pixel_cells = 1, m.strides[2] // m.itemsize
        else:
            spans *= ceil(rows / bands / m.loops.most_rows)  # each then takes several folds
            effort.transposed_slots = vectors * columns
            effort.lone_planes = m.planes % m.loops.lanes * columns / lanes
        effort.folds = strips * spans
        effort.folded_vectors = strips * rows * vectors_in(m, width * pixel_cells)
        effort.strip_vectors = strips * pixel_cells * columns / lanes
        effort.merged_slots = vectors * columns


cdef void add_pass_effort(Effort* effort, const Map* m, const Py_ssize_t* counts,
                          const double* widths, bint reads_map) noexcept:
    """`counts` are the bins along each axis, and `widths` all the cells that those read."""
    cdef double pixel_cells = choose_pixel_cells(m) if reads_map else 1
    cdef double strips = m.planes if pixel_cells == 1 else 1, lanes = m.loops.lanes
    cdef double rows_of_bins = <double>counts[0] * counts[1], rows_of_cells = widths[0] * widths[1]
    cdef double bins = m.planes * rows_of_bins * ceil(counts[2] / lanes) * lanes
    cdef double strip_vectors = rows_of_bins * ceil(widths[2] / lanes)
    if reads_map and pixel_cells == 1 and (m.swapped or m.strides[2] != m.itemsize):
        effort.staged_cells += m.planes * rows_of_cells * widths[2]
    if reads_map and rows_of_cells == rows_of_bins and suits_sequences(m, widths[2] / counts[2]):
        add_sequences_effort(effort, m, rows_of_bins * counts[2], rows_of_bins * widths[2])
        strip_vectors = 0
    elif rows_of_cells > 1 or not m.loops.plain:  # a single plain row is merged where it lies
        effort.folds += strips * rows_of_bins
        effort.folded_vectors += strips * rows_of_cells * vectors_in(m, widths[2] * pixel_cells)
    if pixel_cells > 4:  # fewer channels are separated without a transpose
        effort.transposed_slots += ceil(m.planes / lanes) * lanes * strip_vectors
    elif pixel_cells > 1:
        effort.strip_vectors += pixel_cells * strip_vectors
    effort.patches += m.planes * ceil(rows_of_bins / 16)
    effort.strip_vectors += m.planes * strip_vectors
    if m.loops.most_permutes and 2 * widths[2] < lanes * counts[2]:
        effort.narrow_bins += bins
    else:
        effort.wide_bins += bins


cdef void add_axis_effort(Effort* effort, const Map* m, Edges edges, const Cuts* cuts) noexcept:
    """Levels are taken to be all coarse or all fine."""
    cdef bint coarse = edges.levels.size() > 1 and count_pieces(cuts) <= min(
        count_cells(cuts) / CELLS_PER_PIECE, MAX_PIECES)
    cdef Py_ssize_t[3] pieces
    cdef double[3] widths
    cdef int axis
    if coarse:
        for axis in range(3):
            pieces[axis], widths[axis] = pieces_along(cuts, axis), length_along(cuts, axis)
        add_pass_effort(effort, m, pieces, widths, True)
    for grid in edges.levels:
        for axis in range(3):
            if coarse:
                widths[axis] = max(pieces[axis], grid.counts[axis])
            else:
                widths[axis] = min(total_width(&grid, axis),
                                   HEAVY_OVERLAP * max(m.sizes[axis], grid.counts[axis]))
        add_pass_effort(effort, m, grid.counts, widths, not coarse)


cdef Effort effort_of(Walk walk, Pooling pooling, const Map* m, Edges edges,
                      const Cuts* cuts) noexcept:
    cdef Effort effort
    cdef double vectors = ceil_div(m.planes, m.loops.lanes)
    memset(&effort, 0, sizeof(effort))
    if walk == BY_AXIS:
        add_axis_effort(&effort, m, edges, cuts)
    elif walk == DIRECT:
        effort.folded_vectors = count_direct_pixels(pooling, edges) * vectors_in(m, m.planes)
    else:
        add_lanes_effort(&effort, walk, m, cuts)
        effort.staged_cells = count_cells(cuts) * m.planes if m.staged else 0
        effort.merged_slots += vectors * count_merges(edges, cuts)
        effort.stored_slots = vectors * pooling.bins
    effort.bytes_read = count_cells(cuts) * m.planes * m.itemsize
    return effort
