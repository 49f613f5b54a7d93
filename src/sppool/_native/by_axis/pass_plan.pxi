# Planning one pass. Its lists grow with the bins along a row, not with all bins.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Grid, total_width, widest, width_of
from sppool._native.arrays.loops cimport (MAX_FOLDED_ROWS, MAX_TILING_WIDTH, Extent, Loops,
                                          RangeVector, Tiling, ceil_div, partial_bytes)
from sppool._native.arrays.maps cimport Span, staging_bytes, strip_pitch

cdef enum:
    PIECES = -1              # in place of a level
    SECTION_CELLS = 1 << 16  # which stay in the second cache while all passes read them
    SPAN_BYTES = 16 << 10    # of a strip, which stays in the first cache
    TRANSPOSED_BYTES = 512 << 10
    LEAST_SPAN = 64          # pixels; a multiple of any number of lanes
    MAX_WRAP = 256
    MAX_ROWS_AT_ONCE = 16
    OVERRUN_SLOTS = 32       # that the loops may read past a strip, besides a vector of pixels


# What a pass reads: the map, or an array of partial results that `map` describes in the same way.
cdef struct Source:
    Map map
    Py_ssize_t pixel_cells, block_planes


# The bins along a row, in spans. Each span's entries in the other lists begin at its
# `first_range`, and are padded to whole vectors.
cdef struct Columns:
    vector[Span] spans
    vector[Py_ssize_t] first_range
    vector[int32_t] starts, widths  # within the span's strip
    vector[RangeVector] vectors
    vector[double] map_widths       # for a mean: in cells of the map


# Where some strips begin in scratch memory, and the bytes from one to the next.
cdef struct StripArea:
    Py_ssize_t offset, pitch


cdef struct Scratch:
    StripArea folded     # rows of cells, merged
    StripArea separated  # the same with a strip for each channel, if those were side by side
    StripArea pooled     # rows of bins
    Py_ssize_t slot_list_at, staging_at, nbytes


cdef struct Pass:
    Py_ssize_t level
    Grid in_source, in_map    # the same bins, counted in the source's cells and in the map's
    Columns columns
    Py_ssize_t rows_at_once   # rows of bins that are folded before any is merged along
    Scratch scratch
    bint has_sequences        # so that each bin of a row is merged into one slot of the strip
    Tiling tiling             # its width is 0 unless Loops.pool_tiling can read these bins
    double depth              # the most merges that any cell goes through


cdef Span next_span(const Source* source, const Extent* bins, Py_ssize_t first,
                    Py_ssize_t count) noexcept:
    """Take as many bins from `first` on as fit one strip."""
    cdef Py_ssize_t pixel_bytes = source.pixel_cells * partial_bytes(source.map.loops)
    cdef Py_ssize_t most = max(SPAN_BYTES // pixel_bytes, LEAST_SPAN), after = first + 1
    cdef Extent hull = bins[first], wider
    while after < min(count, first + most):
        wider = Extent(min(hull.start, bins[after].start), max(hull.stop, bins[after].stop))
        if width_of(wider) > most:
            break
        hull = wider
        after += 1
    cdef Span span = Span(first=first, count=after - first, start=hull.start, width=width_of(hull),
                          wrap=0, strip_width=width_of(hull))
    if span.width > most:  # one very wide bin
        span.wrap = min(most, MAX_WRAP) // LEAST_SPAN * LEAST_SPAN
        span.strip_width = span.wrap + span.width % span.wrap
    return span


cdef bint suits_sequences(const Map* m, double width) noexcept:
    return (m.strides[2] == m.itemsize and not m.swapped and width > 2 * m.loops.lanes
            and width >= m.loops.folded_lanes)


cdef Span next_sequences(const Source* source, const Extent* bins, Py_ssize_t first,
                         Py_ssize_t count) noexcept:
    """Take as many bins from `first` on as fit one strip and one section."""
    cdef const Loops* loops = source.map.loops
    cdef Py_ssize_t after = first, cells = 0
    while after < min(count, first + SPAN_BYTES // loops.slot_bytes) and cells < SECTION_CELLS:
        cells += width_of(bins[after])
        after += 1
    return Span(first=first, count=after - first, start=0, width=cells, wrap=0,
                strip_width=(after - first) * loops.lanes)


cdef RangeVector describe_ranges(const Loops* loops, const int32_t* starts,
                                 const int32_t* widths) noexcept:
    """Say how Loops.merge_ranges can best merge these ranges, one for each lane."""
    cdef RangeVector ranges = RangeVector(first_cell=starts[0], widest=1, pairs=0, tiles=False)
    cdef int32_t lane, last_start = 0
    for lane in range(loops.lanes):
        ranges.first_cell = min(ranges.first_cell, starts[lane])
        ranges.widest = max(ranges.widest, widths[lane])
        last_start = max(last_start, starts[lane])
    if ranges.widest in (2, 4):
        ranges.tiles = True
        for lane in range(loops.lanes):
            ranges.tiles &= (widths[lane] == ranges.widest
                             and starts[lane] == ranges.first_cell + lane * ranges.widest)
    cdef int32_t pairs = (last_start - ranges.first_cell) // <int32_t>(2 * loops.lanes) + 1
    if <int64_t>ranges.widest * pairs <= loops.most_permutes:
        ranges.pairs = pairs
    return ranges


cdef int add_span(Pass* pass_, const Loops* loops, const Span* span) except -1:
    cdef Columns* columns = &pass_.columns
    cdef const Extent* bins = pass_.in_source.extents[2] + span.first
    cdef Py_ssize_t i, first = columns.starts.size()
    cdef Py_ssize_t stop = first + ceil_div(span.count, loops.lanes) * loops.lanes
    columns.spans.push_back(span[0])
    columns.first_range.push_back(first)
    for i in range(span.count):
        if pass_.has_sequences:
            columns.starts.push_back(i * loops.lanes)
            columns.widths.push_back(loops.lanes)
        else:
            columns.starts.push_back(bins[i].start - span.start)
            columns.widths.push_back(span.strip_width if span.wrap else width_of(bins[i]))
    columns.starts.resize(stop, <int32_t>columns.starts.back())
    columns.widths.resize(stop, 0)
    while first < stop:
        columns.vectors.push_back(
            describe_ranges(loops, &columns.starts[first], &columns.widths[first]))
        if columns.vectors.back().pairs:
            pass_.depth = max(pass_.depth, columns.vectors.back().widest - 1)
        else:
            pass_.depth = max(pass_.depth, loops.sequence_depth(columns.vectors.back().widest))
        first += loops.lanes
    if span.wrap:
        pass_.depth = INFINITY
    if loops.divides:
        for i in range(span.first, span.first + span.count):
            columns.map_widths.push_back(width_of(pass_.in_map.extents[2][i]))
        columns.map_widths.resize(stop, 1)
    return 0


cdef inline Py_ssize_t strips_per_row(const Source* source, Py_ssize_t planes) noexcept nogil:
    return planes if source.pixel_cells == 1 else 1


cdef void lay_out_scratch(Pass* pass_, const Source* source, double rows_per_bin) noexcept:
    """Also chooses `rows_at_once`, so that the strips stay in the cache."""
    cdef const Map* m = &source.map
    cdef Scratch* scratch = &pass_.scratch
    cdef Py_ssize_t most_pixels = 0, most_bins = 0
    for span in pass_.columns.spans:
        most_pixels, most_bins = max(most_pixels, span.strip_width), max(most_bins, span.count)
    scratch.folded.pitch = strip_pitch(m, most_pixels * source.pixel_cells)
    scratch.separated.pitch = strip_pitch(m, most_pixels) if source.pixel_cells > 1 else 0
    scratch.pooled.pitch = strip_pitch(m, most_bins)

    cdef Py_ssize_t rows = min(MAX_ROWS_AT_ONCE, pass_.in_source.counts[1])
    cdef Py_ssize_t folded_per_row = strips_per_row(source, source.block_planes)
    cdef Py_ssize_t row_bytes = folded_per_row * max(scratch.folded.pitch, scratch.pooled.pitch)
    if pass_.in_map.bin_strides[2] == 1:
        rows = min(rows, <Py_ssize_t>(SECTION_CELLS / rows_per_bin / m.sizes[2]),
                   SPAN_BYTES // row_bytes)
    else:  # the bins are transposed, which is quickest a square at a time
        rows = min(rows, TRANSPOSED_BYTES // row_bytes)
    pass_.rows_at_once = rows = max(rows, 1)

    cdef Py_ssize_t strips = rows * source.block_planes
    scratch.folded.offset = 0
    scratch.separated.offset = rows * folded_per_row * scratch.folded.pitch
    scratch.pooled.offset = scratch.separated.offset + strips * scratch.separated.pitch
    scratch.slot_list_at = scratch.pooled.offset + strips * scratch.pooled.pitch
    scratch.staging_at = scratch.slot_list_at + strip_pitch(m, max(rows, source.block_planes))
    scratch.nbytes = scratch.staging_at + max(staging_bytes(m, most_pixels * source.pixel_cells),
                                              overrun_bytes(source))


cdef inline Py_ssize_t overrun_bytes(const Source* source) noexcept nogil:
    return (OVERRUN_SLOTS + source.pixel_cells) * source.map.loops.slot_bytes


cdef void find_tiling(Pass* pass_, const Source* source) noexcept:
    cdef const Map* m = &source.map
    cdef const Grid* grid = &pass_.in_source
    cdef const Extent* bins = grid.extents[2]
    cdef Tiling* tiling = &pass_.tiling
    cdef Py_ssize_t i, width = width_of(bins[0])
    cdef Py_ssize_t cells = source.pixel_cells
    tiling.width = 0
    if not m.loops.pool_tiling or m.refolds or m.staged or pass_.level == PIECES:
        return
    if (not 2 <= width <= MAX_TILING_WIDTH or width * cells > 2 * m.loops.tiled_lanes
            or cells != source.block_planes
            or widest(grid.extents[0], grid.counts[0]) > 1
            or widest(grid.extents[1], grid.counts[1]) * width > MAX_FOLDED_ROWS):
        return
    for i in range(1, grid.counts[2]):
        if bins[i].start != bins[i - 1].stop or width_of(bins[i]) != width:
            return
    tiling.width, tiling.pixel_cells = width, cells
    tiling.results = 2 * m.loops.tiled_lanes // (width * cells) * cells
    for i in range(<Py_ssize_t>sizeof(tiling.order)):
        tiling.order[i] = i // cells * width * cells + i % cells if i < tiling.results else 0


cdef int plan_pass(Pass* pass_, const Source* source) except -1:
    """Complete a pass that has its level and its two grids."""
    cdef const Grid* grid = &pass_.in_source
    cdef Py_ssize_t first = 0
    cdef Span span
    cdef double rows_per_bin = (<double>widest(grid.extents[0], grid.counts[0])
                                * widest(grid.extents[1], grid.counts[1]))
    pass_.has_sequences = (rows_per_bin == 1 and not source.map.refolds and suits_sequences(
        &source.map, total_width(grid, 2) / grid.counts[2]))
    while first < grid.counts[2]:
        if pass_.has_sequences:
            span = next_sequences(source, grid.extents[2], first, grid.counts[2])
        else:
            span = next_span(source, grid.extents[2], first, grid.counts[2])
        add_span(pass_, source.map.loops, &span)
        first += span.count
    if pass_.has_sequences:
        pass_.depth = source.map.loops.sequence_depth(widest(grid.extents[2], grid.counts[2]))
    pass_.depth += rows_per_bin - 1
    lay_out_scratch(pass_, source, rows_per_bin)
    find_tiling(pass_, source)
    return 0
