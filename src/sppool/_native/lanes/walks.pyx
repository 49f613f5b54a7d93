"""The walks that fill a mosaic. mosaic_plan.pxd says which suits what."""

from sppool._native.arrays.bins cimport Extent, width_of
from sppool._native.arrays.loops cimport Loops, Planes, Rows, ceil_div, partial_bytes
from sppool._native.arrays.maps cimport (INTERLEAVED, LEAST_AHEAD, Span, fold_rows, fold_span, is_dense,
                                  rows_of, stage, staging_bytes)
from sppool._native.lanes.plan cimport (BANDS, PIECES, RUNS, STRIPS, count_pieces, length_along,
                                         locate_band, piece_at)

cdef enum:
    CACHED_BYTES = 1 << 18  # prefetching an array smaller than this only costs
    MAX_STRIP_BYTES = 128 << 10


cdef void fill_bands(const Map* m, MosaicPlan plan, const Block* block, char* mosaic,
                     char* staging) noexcept nogil:
    """Read a vector's width of small planes side by side."""
    cdef Py_ssize_t plane, axis, z, width = length_along(plan, 2)
    cdef Py_ssize_t depth = length_along(plan, 0), height = length_along(plan, 1)
    cdef const char* first = block.data
    for axis in range(3):
        first += plan.cuts.along[axis].front() * m.strides[axis]
    cdef Planes planes = Planes(block.planes, m.plane_stride, m.plane_stride, NULL, 1)
    cdef Rows rows = rows_of(m, first, width, height, m.strides[1])
    rows.layers, rows.layer_stride = depth, m.strides[0]
    if m.staged:
        planes.stride = depth * height * width * m.itemsize
        for plane in range(block.planes):
            rows.first = first + plane * m.plane_stride
            rows.end = stage(m, &rows, staging + plane * planes.stride).end
        rows.first, rows.stride = staging, width * m.itemsize
        rows.layer_stride = height * rows.stride
    elif m.end - m.data > CACHED_BYTES:
        rows.ahead = max(m.loops.lanes * m.plane_stride, LEAST_AHEAD)

    planes.heights, planes.bands = plan.widths.data(), plan.pieces[1]
    for z in range(plan.pieces[0]):
        rows.layers = width_of(piece_at(plan, 0, z))
        if depth > 1:
            planes.bytes = rows.layers * rows.layer_stride * is_dense(m)
        m.loops.gather(mosaic + z * plan.pieces[1] * width * m.loops.slot_bytes,
                       plan.program.pitch, &rows, &planes)
        rows.first += rows.layers * rows.layer_stride
        if rows.ahead:  # so that a straight prefetch goes on from where it stopped
            rows.ahead += (m.loops.lanes - 1) * planes.bytes


cdef void fill_runs(const Map* m, MosaicPlan plan, const Block* block, char* mosaic,
                    char* columns) noexcept nogil:
    """Each piece is cut into vectors, which are merged like the rows of a band."""
    cdef const Loops* loops = m.loops
    cdef Py_ssize_t index, whole, rest, count
    cdef const char* first = (block.data + piece_at(plan, 0, 0).start * m.strides[0]
                              + piece_at(plan, 1, 0).start * m.strides[1])
    cdef Planes planes = Planes(block.planes, m.plane_stride, 0, &whole, 1)
    cdef Planes leftovers = Planes(block.planes, m.plane_stride, 0, NULL, 1)
    cdef Extent piece
    cdef Rows rows
    for index in range(plan.pieces[2]):
        piece = piece_at(plan, 2, index)
        whole, rest = width_of(piece) // loops.lanes, width_of(piece) % loops.lanes
        rows = rows_of(m, first + piece.start * m.itemsize, loops.lanes, whole,
                       loops.lanes * m.itemsize)
        count = 0
        if whole:
            planes.bytes = width_of(piece) * m.itemsize
            rows.ahead = loops.lanes * m.plane_stride + (loops.lanes - 1) * (rows.first - first)
            loops.gather(columns, 0, &rows, &planes)
            count = loops.lanes
        if rest:
            rows = rows_of(m, rows.first + whole * rows.stride, rest, 1, 0)
            loops.gather(columns + count * loops.slot_bytes, 0, &rows, &leftovers)
            count += rest
        loops.merge_runs(mosaic + index * loops.slot_bytes, columns, loops.slot_bytes, &count, 1)


cdef void fill_pieces(const Map* m, MosaicPlan plan, const Block* block, char* mosaic,
                      Py_ssize_t first, Py_ssize_t last, char* staging) noexcept nogil:
    """A unit is a piece."""
    cdef Py_ssize_t unit, z, depth = 0
    cdef Py_ssize_t band = first // plan.pieces[2], x = first % plan.pieces[2]
    cdef Rows rows = rows_of(m, NULL, block.planes, 0, m.strides[2])
    cdef Extent layers, band_rows
    cdef const char* start = NULL
    cdef const char* next_block = block.data + block.planes * m.plane_stride
    if block.first_plane + block.planes == m.planes:
        next_block += m.outer_stride - m.planes * m.plane_stride
    rows.layer_stride = m.strides[1]
    for unit in range(first, last):
        if x == 0 or unit == first:
            locate_band(plan, band, &layers, &band_rows)
            start = block.data + layers.start * m.strides[0] + band_rows.start * m.strides[1]
            depth, rows.layers = width_of(layers), width_of(band_rows)
        rows.count = width_of(piece_at(plan, 2, x))
        for z in range(depth):
            rows.first = start + z * m.strides[0] + piece_at(plan, 2, x).start * m.strides[2]
            if z + 1 < depth:
                rows.ahead = m.strides[0]
            elif x + 1 < plan.pieces[2]:
                rows.ahead = rows.count * m.strides[2] - z * m.strides[0]
            elif band + 1 < plan.pieces[0] * plan.pieces[1]:
                rows.ahead = start + rows.layers * m.strides[1] - rows.first
            else:
                rows.ahead = next_block - rows.first
            fold_rows(m, mosaic + unit * m.loops.slot_bytes, plan.program.pitch, &rows, z == 0,
                      staging)
        x += 1
        if x == plan.pieces[2]:
            band, x = band + 1, 0


cdef inline Py_ssize_t pixel_cells(const Map* m) noexcept nogil:
    return m.strides[2] // m.itemsize if m.memory == INTERLEAVED else 1


cdef inline Py_ssize_t strip_pitch(const Map* m, MosaicPlan plan) noexcept nogil:
    # An odd number of slots keeps the strips of a block from colliding in cache.
    cdef Py_ssize_t slots = ceil_div(plan.longest_strip * pixel_cells(m), m.loops.lanes) + 1
    return (slots | 1) * m.loops.slot_bytes


cdef inline Py_ssize_t strips_per_unit(const Map* m) noexcept nogil:
    return 1 if m.memory == INTERLEAVED else min(m.planes, m.loops.lanes)


cdef inline Py_ssize_t units_at_once(const Map* m, MosaicPlan plan) noexcept nogil:
    """How many units are folded before any is transposed, so that each plane is read in order."""
    cdef Py_ssize_t fitting = MAX_STRIP_BYTES // (strips_per_unit(m) * strip_pitch(m, plan))
    return min(max(fitting, 1), count_units(plan))


cdef void merge_strips(const Map* m, MosaicPlan plan, const Block* block, const Span* span,
                       const char* strips, Py_ssize_t pitch, char* to,
                       char* columns) noexcept nogil:
    """Turn a unit's strips into its pieces. `columns` is scratch, and follows the strips."""
    cdef const Loops* loops = m.loops
    cdef const Py_ssize_t* widths = &plan.widths[span.first]
    cdef Py_ssize_t vector
    if m.memory == INTERLEAVED:
        for vector in range(ceil_div(block.planes, loops.lanes)):
            loops.merge_runs(to + vector * plan.program.pitch, strips + vector * loops.slot_bytes,
                             pixel_cells(m) * partial_bytes(loops), widths, span.count)
        return
    cdef Planes planes = Planes(block.planes, pitch, 0, NULL, 1)
    cdef Rows rows = rows_of(m, strips, span.strip_width, 1, 0)
    rows.end = columns
    loops.regather(columns, 0, &rows, &planes)
    loops.merge_runs(to, columns, loops.slot_bytes, widths, span.count)


cdef void fill_strips(const Map* m, MosaicPlan plan, const Block* block, char* mosaic,
                      Py_ssize_t first, Py_ssize_t last, char* strips) noexcept nogil:
    """A unit is a span of a band. Its rows are folded into a strip for each plane."""
    cdef Py_ssize_t pitch = strip_pitch(m, plan), at_once = units_at_once(m, plan)
    cdef Py_ssize_t planes = 1 if m.memory == INTERLEAVED else block.planes
    cdef Py_ssize_t pixel = pixel_cells(m), spans = plan.spans.size(), plane, unit, band, stop
    cdef char* columns = strips + at_once * strips_per_unit(m) * pitch
    cdef char* staging = columns + (plan.longest_strip + m.loops.lanes) * m.loops.slot_bytes
    cdef const Span* span
    cdef Extent layers, rows
    while first < last:
        stop = min(first + at_once, last)
        for plane in range(planes):
            for unit in range(first, stop):
                band = unit // spans if spans > 1 else unit
                locate_band(plan, band, &layers, &rows)
                fold_span(m, block.data + plane * m.plane_stride, layers, rows,
                          &plan.spans[unit - band * spans], pixel,
                          strips + ((unit - first) * planes + plane) * pitch, True, staging)
        for unit in range(first, stop):
            band, span = unit // spans, &plan.spans[unit % spans]
            merge_strips(m, plan, block, span, strips + (unit - first) * planes * pitch, pitch,
                         mosaic + (band * plan.pieces[2] + span.first) * m.loops.slot_bytes,
                         columns)
        first = stop


cdef Py_ssize_t count_units(MosaicPlan plan) noexcept nogil:
    if plan.walk == PIECES:
        return count_pieces(plan)
    if plan.walk == STRIPS:
        return plan.pieces[0] * plan.pieces[1] * plan.spans.size()
    return 1


cdef Py_ssize_t walk_scratch_bytes(const Map* m, MosaicPlan plan, Py_ssize_t planes) noexcept nogil:
    if plan.walk == PIECES:
        return staging_bytes(m, planes)
    if plan.walk == RUNS:
        return 2 * m.loops.lanes * m.loops.slot_bytes
    if plan.walk == BANDS:
        return staging_bytes(m, planes * <Py_ssize_t>plan.cells)
    return (units_at_once(m, plan) * strips_per_unit(m) * strip_pitch(m, plan)
            + (plan.longest_strip + m.loops.lanes) * m.loops.slot_bytes
            + staging_bytes(m, plan.longest_strip * pixel_cells(m)))


cdef void fill(const Map* m, MosaicPlan plan, const Block* block, char* mosaic, Py_ssize_t first,
               Py_ssize_t last, char* scratch) noexcept nogil:
    if first == last:
        return
    if plan.walk == PIECES:
        fill_pieces(m, plan, block, mosaic, first, last, scratch)
    elif plan.walk == STRIPS:
        fill_strips(m, plan, block, mosaic, first, last, scratch)
    elif plan.walk == RUNS:
        fill_runs(m, plan, block, mosaic, scratch)
    else:
        fill_bands(m, plan, block, mosaic, scratch)
