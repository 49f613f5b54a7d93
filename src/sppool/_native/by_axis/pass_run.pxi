# Running one pass: fold rows into strips, merge along the strips, and deliver the bins.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from sppool._native.arrays.bins cimport counted_width
from sppool._native.arrays.loops cimport INTO_STRIP, Bins, Divisor, Place, Ranges, Rows, Strips
from sppool._native.arrays.maps cimport LEAST_PREFETCH, Result, deliver, fold_span, rows_of


# One block on its way through one pass.
cdef struct Visit:
    const Pass* pass_
    const Source* source
    const char* data  # the block's first cell
    Py_ssize_t planes
    const Result* result
    Place place       # of the level or the pieces, with a lane for each plane
    char* scratch


# The bins that are pooled at once: one layer, a few rows, and one span of columns.
cdef struct Patch:
    Py_ssize_t layer, first_row, rows
    const Span* span
    Py_ssize_t first_range


# The planes, or the rows, of a patch: how far apart their strips lie, and their bins in the result.
cdef struct Dimension:
    Py_ssize_t count, strip_pitch, out_stride


cdef char* strip_in_place(const Visit* visit, const Patch* patch) noexcept nogil:
    """A single row of plain cells, such as a waveform, is a strip already. NULL for any other."""
    cdef const Map* m = &visit.source.map
    cdef Extent layers = visit.pass_.in_source.extents[0][patch.layer]
    cdef Extent rows = visit.pass_.in_source.extents[1][patch.first_row]
    cdef Py_ssize_t strips = strips_per_row(visit.source, visit.planes) * patch.rows
    if strips > 1 or width_of(layers) > 1 or width_of(rows) > 1:
        return NULL
    if not m.loops.plain or m.staged or patch.span.wrap or visit.pass_.has_sequences:
        return NULL
    cdef const char* first = (visit.data + layers.start * m.strides[0] + rows.start * m.strides[1]
                              + patch.span.start * m.strides[2])
    if patch.span.width * m.strides[2] + overrun_bytes(visit.source) > m.end - first:
        return NULL
    return <char*>first


cdef inline void fold_row(const Visit* visit, const Patch* patch, Py_ssize_t plane, Py_ssize_t row,
                          char* strip) noexcept nogil:
    """Merge the cells of one row of bins into a strip."""
    cdef const Map* m = &visit.source.map
    cdef const Grid* grid = &visit.pass_.in_source
    cdef const char* first = visit.data + plane * m.plane_stride
    cdef Extent layers = grid.extents[0][patch.layer], rows = grid.extents[1][row]
    cdef Rows cells
    if visit.pass_.has_sequences:
        cells = rows_of(m, first + layers.start * m.strides[0] + rows.start * m.strides[1], 0, 1, 0)
        m.loops.merge_sequences(strip, INTO_STRIP, &cells, grid.extents[2] + patch.span.first,
                                patch.span.count)
    else:
        fold_span(m, first, layers, rows, patch.span, visit.source.pixel_cells, strip,
                  visit.scratch + visit.pass_.scratch.staging_at)


cdef char* fold_patch(const Visit* visit, const Patch* patch) noexcept nogil:
    """Return strips of cells, shaped (rows, strips per row)."""
    cdef char* folded = strip_in_place(visit, patch)
    if folded:
        return folded
    cdef const Scratch* layout = &visit.pass_.scratch
    cdef Py_ssize_t plane, row, per_row = strips_per_row(visit.source, visit.planes)
    folded = visit.scratch + layout.folded.offset
    for plane in range(per_row):
        for row in range(patch.rows):
            fold_row(visit, patch, plane, patch.first_row + row,
                     folded + (row * per_row + plane) * layout.folded.pitch)
    return folded


cdef Strips merge_along(const Visit* visit, const Patch* patch, char* folded) noexcept nogil:
    """Return strips of bins, shaped (rows, planes)."""
    cdef const Loops* loops = visit.source.map.loops
    cdef const Scratch* layout = &visit.pass_.scratch
    cdef const Columns* columns = &visit.pass_.columns
    cdef Py_ssize_t row, count = patch.rows * visit.planes, first = patch.first_range
    cdef Strips channels, cells = Strips(folded, count, layout.folded.pitch)
    if visit.source.pixel_cells > 1:
        cells = Strips(visit.scratch + layout.separated.offset, count, layout.separated.pitch)
        for row in range(patch.rows):
            channels = Strips(cells.first + row * visit.planes * cells.pitch, visit.planes,
                              cells.pitch)
            loops.separate(&channels, folded + row * layout.folded.pitch, patch.span.strip_width,
                           visit.source.pixel_cells)
    cdef Strips bins = Strips(visit.scratch + layout.pooled.offset, count, layout.pooled.pitch)
    cdef Ranges ranges = Ranges(&columns.starts[first], &columns.widths[first],
                                &columns.vectors[first // loops.lanes], patch.span.count)
    loops.merge_ranges(&bins, &cells, &ranges)
    return bins


cdef void finish_bins(const Visit* visit, const Patch* patch, Strips bins) noexcept nogil:
    """Divide sums by their sizes, and turn strips of pairs into slots."""
    cdef const Loops* loops = visit.source.map.loops
    cdef const Grid* grid = &visit.pass_.in_map
    cdef const double* widths = NULL
    cdef Divisor across  # the other two axes of a bin
    cdef Py_ssize_t row
    if loops.divides:
        widths = &visit.pass_.columns.map_widths[patch.first_range]
    for row in range(patch.first_row, patch.first_row + patch.rows):
        across.size = counted_width(grid, 0, patch.layer) * counted_width(grid, 1, row)
        across.cells = (<double>width_of(grid.extents[0][patch.layer])
                        * width_of(grid.extents[1][row]))
        for _ in range(visit.planes):
            loops.finish_strip(bins.first, patch.span.count, widths, grid.kernels[2], &across)
            bins.first += bins.pitch


cdef void write_bins(const Visit* visit, const Patch* patch, Strips bins) noexcept nogil:
    cdef const Map* m = &visit.source.map
    cdef const Py_ssize_t* strides = &visit.pass_.in_map.bin_strides[0]
    cdef Py_ssize_t i, j, bin_bytes = visit.place.bin_stride
    cdef char* first = visit.place.first + bin_bytes * (
        patch.layer * strides[0] + patch.first_row * strides[1] + patch.span.first * strides[2])
    cdef Dimension planes = Dimension(visit.planes, bins.pitch, visit.place.lane_stride)
    cdef Dimension rows = Dimension(patch.rows, visit.planes * bins.pitch, strides[1] * bin_bytes)
    if visit.pass_.level == PIECES:  # which stay partial results
        for i in range(planes.count):
            for j in range(rows.count):
                memcpy(first + i * planes.out_stride + j * rows.out_stride,
                       bins.first + i * planes.strip_pitch + j * rows.strip_pitch,
                       patch.span.count * bin_bytes)
        return

    # Loops.store takes several strips at once, and can interleave them. Those are the planes if
    # the result has its channels last, and otherwise the rows. Its lanes are our bins.
    cdef Dimension together = rows, in_turn = planes
    if visit.planes > 1 and visit.result.channels_fastest:
        together, in_turn = planes, rows
    cdef uint32_t* slots = <uint32_t*>(visit.scratch + visit.pass_.scratch.slot_list_at)
    for j in range(together.count):
        slots[j] = j * together.strip_pitch
    cdef Bins strips = Bins(slots, divisors=NULL, count=together.count)
    cdef Place place = Place(NULL, lanes=patch.span.count, lane_stride=strides[2] * bin_bytes,
                             bin_stride=together.out_stride,
                             prefetch_offset=rows.count * rows.out_stride)
    for i in range(in_turn.count):
        place.first = first + i * in_turn.out_stride
        deliver(m, visit.result, &place, bins.first + i * in_turn.strip_pitch, m.loops.slot_bytes,
                &strips)


cdef bint writes_tiling(const Visit* visit) noexcept nogil:
    """Whether the bins tile, and lie in the result just as Loops.pool_tiling leaves them."""
    cdef Py_ssize_t itemsize = visit.result.itemsize
    if not visit.pass_.tiling.width or (visit.source.map.loops.store_float32
                                        and itemsize == sizeof(float)):
        return False
    return (visit.place.bin_stride * visit.pass_.in_map.bin_strides[2] == visit.planes * itemsize
            and (visit.planes == 1 or visit.place.lane_stride == itemsize))


cdef void pool_tiling(const Visit* visit, const Patch* patch) noexcept nogil:
    """All steps at once, a row of bins at a time."""
    cdef const Map* m = &visit.source.map
    cdef const Grid* grid = &visit.pass_.in_map
    cdef const char* first = (visit.data + grid.extents[0][patch.layer].start * m.strides[0]
                              + patch.span.start * m.strides[2])
    cdef Py_ssize_t row, first_bin
    cdef Divisor divisor
    cdef Rows rows
    for row in range(patch.first_row, patch.first_row + patch.rows):
        rows = rows_of(m, first + grid.extents[1][row].start * m.strides[1],
                       patch.span.width * visit.planes, width_of(grid.extents[1][row]),
                       m.strides[1])
        rows.prefetch_offset = max(rows.count * rows.stride, LEAST_PREFETCH)
        divisor.size = (counted_width(grid, 0, patch.layer) * counted_width(grid, 1, row)
                        * counted_width(grid, 2, 0))
        divisor.inverse = 1 / divisor.size
        first_bin = (patch.layer * grid.bin_strides[0] + row * grid.bin_strides[1]
                     + patch.span.first * grid.bin_strides[2])
        m.loops.pool_tiling(visit.place.first + first_bin * visit.place.bin_stride, &rows,
                            &visit.pass_.tiling, &divisor if m.loops.divides else NULL)


cdef inline void count_patches(const Pass* pass_, Py_ssize_t* counts) noexcept nogil:
    """Along each axis."""
    counts[0] = pass_.in_source.counts[0]
    counts[1] = ceil_div(pass_.in_source.counts[1], pass_.rows_at_once)
    counts[2] = pass_.columns.spans.size()


cdef void run_pass(const Visit* visit, Py_ssize_t section,
                   const Py_ssize_t* sections) noexcept nogil:
    """Pool one section's even share of the patches. `sections` has a count for each axis."""
    cdef const Pass* pass_ = visit.pass_
    cdef const Loops* loops = visit.source.map.loops
    cdef Py_ssize_t[3] counts, first, last
    cdef Py_ssize_t axis, position, z, y, x
    cdef Patch patch
    cdef Strips bins
    cdef bint is_tiling = writes_tiling(visit)
    count_patches(pass_, counts)
    for axis in range(2, -1, -1):
        first[axis], last[axis] = 0, counts[axis]
        if sections[axis] > 1:
            section, position = section // sections[axis], section % sections[axis]
            first[axis] = position * counts[axis] // sections[axis]
            last[axis] = (position + 1) * counts[axis] // sections[axis]
    for z in range(first[0], last[0]):
        for y in range(first[1], last[1]):
            patch.layer, patch.first_row = z, y * pass_.rows_at_once
            patch.rows = min(pass_.rows_at_once, pass_.in_source.counts[1] - patch.first_row)
            for x in range(first[2], last[2]):
                patch.span = &pass_.columns.spans[x]
                patch.first_range = pass_.columns.first_range[x]
                if is_tiling:
                    pool_tiling(visit, &patch)
                    continue
                bins = merge_along(visit, &patch, fold_patch(visit, &patch))
                if pass_.level != PIECES and (loops.divides or loops.paired):
                    finish_bins(visit, &patch, bins)
                write_bins(visit, &patch, bins)
