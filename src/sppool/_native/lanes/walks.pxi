# The walks. Each reads a block of planes once, and fills `slots`, row-major, for its first vector
# of planes. Each further vector has its slots a program's pitch further on.

from libc.string cimport memset

from sppool._native.arrays.loops cimport Planes, Rows, partial_bytes
from sppool._native.arrays.maps cimport (LEAST_PREFETCH, Block, fold_rows, fold_span, rows_of,
                                         stage, staging_bytes, strip_pitch)

cdef enum:
    LONG_PIXEL_BYTES = 1 << 10
    SEQUENCES_AT_ONCE = 16
    MAX_STRIP_BYTES = 128 << 10


cdef inline const char* first_cell(const Map* m, LanePlan plan, const Block* block) noexcept nogil:
    """Of the first piece."""
    cdef const char* first = block.data
    cdef int axis
    for axis in range(3):
        first += plan.cuts.along[axis][0] * m.strides[axis]
    return first


cdef void walk_bands(const Map* m, LanePlan plan, const Block* block, char* slots,
                     char* staging) noexcept nogil:
    """Merge the rows of each band, and transpose them: a slot for each column of a band."""
    cdef const Cuts* cuts = &plan.cuts
    cdef Py_ssize_t plane, z, bands = pieces_along(cuts, 1), width = length_along(cuts, 2)
    cdef Py_ssize_t layer_count = length_along(cuts, 0), height = length_along(cuts, 1)
    cdef const char* first = first_cell(m, plan, block)
    cdef Planes planes = Planes(count=block.planes, stride=m.plane_stride, bytes=m.plane_stride,
                                heights=plan.band_heights.data(), bands=bands)
    cdef Rows rows = rows_of(m, first, width, height, m.strides[1])
    rows.layers, rows.layer_stride = layer_count, m.strides[0]
    if m.staged:
        planes.stride = layer_count * height * width * m.itemsize
        for plane in range(block.planes):
            rows.first = first + plane * m.plane_stride
            rows.end = stage(m, &rows, staging + plane * planes.stride).end
        rows.first, rows.stride = staging, width * m.itemsize
        rows.layer_stride = height * rows.stride
    elif not m.is_cached:
        rows.prefetch_offset = max(m.loops.lanes * m.plane_stride, LEAST_PREFETCH)

    for z in range(pieces_along(cuts, 0)):
        rows.layers = width_of(piece_at(cuts, 0, z))
        if layer_count > 1:
            planes.bytes = rows.layers * rows.layer_stride if is_dense(m) else 0
        m.loops.gather(slots + z * bands * width * m.loops.slot_bytes, plan.program.pitch, &rows,
                       &planes)
        rows.first += rows.layers * rows.layer_stride
        if rows.prefetch_offset:  # so that it goes on from where it stopped
            rows.prefetch_offset += (m.loops.lanes - 1) * planes.bytes


cdef void walk_sequences(const Map* m, LanePlan plan, const Block* block, char* slots,
                         Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
    """Merge each piece of each plane into a slot, and then the lanes of that slot into one.

    A part is a piece.
    """
    cdef Py_ssize_t plane = 0, piece, count
    cdef Py_ssize_t lanes = m.loops.lanes, pitch = lanes * m.loops.slot_bytes
    cdef Rows planes = rows_of(m, first_cell(m, plan, block), 0, lanes, m.plane_stride)
    while plane < block.planes:
        planes.count, piece = min(block.planes - plane, lanes), first
        if planes.count < lanes:  # or what it held might overflow in unused lanes
            memset(scratch, 0, min(last - first, SEQUENCES_AT_ONCE) * pitch)
        while piece < last:
            count = min(last - piece, SEQUENCES_AT_ONCE)
            m.loops.merge_sequences(scratch, pitch, &planes, &plan.sequences[piece], count)
            m.loops.merge_lanes(slots + piece * m.loops.slot_bytes, scratch, count)
            piece += count
        plane += lanes
        planes.first += lanes * m.plane_stride
        slots += plan.program.pitch


cdef inline void fold_pixels(const Map* m, const char* first, Py_ssize_t channels,
                             Py_ssize_t height, Py_ssize_t width, char* slots, Py_ssize_t pitch,
                             bint fresh, char* staging) noexcept nogil:
    """Fold a rectangle of pixels, as if each were a row of channels."""
    if width * m.strides[2] == m.strides[1]:  # one long row divides more evenly into folds
        height, width = 1, height * width
    cdef Rows pixels = rows_of(m, first, channels, width, m.strides[2])
    pixels.layers, pixels.layer_stride = height, m.strides[1]
    pixels.prefetch_offset = width * m.strides[2]  # the next piece
    pixels.side_by_side = m.is_small and m.strides[2] >= LONG_PIXEL_BYTES
    if height == 1:
        pixels.prefetch_offset = max(pixels.prefetch_offset, LEAST_PREFETCH)
    fold_rows(m, slots, pitch, &pixels, fresh, staging)


cdef void walk_pixels(const Map* m, LanePlan plan, const Block* block, char* slots,
                      Py_ssize_t first, Py_ssize_t last, char* staging) noexcept nogil:
    """Fold the pixels of each piece. A part is a piece."""
    cdef const Cuts* cuts = &plan.cuts
    cdef Py_ssize_t band, x, z, y, before, height, per_band = pieces_along(cuts, 2)
    cdef const char* row
    cdef Extent layers, rows, columns
    for band in range(first // per_band, ceil_div(last, per_band)):
        locate_band(cuts, band, &layers, &rows)
        before = band * per_band
        # Main memory is quickest in order. From a cache, fewer folds are.
        height = width_of(rows) if m.is_small or per_band == 1 else 1
        for z in range(layers.start, layers.stop):
            y = rows.start
            while y < rows.stop:
                row = block.data + z * m.strides[0] + y * m.strides[1]
                for x in range(max(first - before, 0), min(last - before, per_band)):
                    columns = piece_at(cuts, 2, x)
                    fold_pixels(m, row + columns.start * m.strides[2], block.planes, height,
                                width_of(columns), slots + (before + x) * m.loops.slot_bytes,
                                plan.program.pitch, z == layers.start and y == rows.start, staging)
                y += height


# How walk_strips uses its scratch: the strips of some parts, then one part's columns, then staging.
cdef struct StripScratch:
    Py_ssize_t pixel_cells, pitch
    Py_ssize_t parts_at_once  # all are folded before any is transposed, to read a plane in order
    Py_ssize_t columns_at, staging_at, nbytes


cdef StripScratch lay_out_strips(const Map* m, LanePlan plan) noexcept nogil:
    cdef StripScratch scratch
    cdef Py_ssize_t strips_per_part = min(m.planes, m.loops.lanes)
    scratch.pixel_cells = 1
    if m.memory == INTERLEAVED:  # one strip holds whole pixels
        scratch.pixel_cells, strips_per_part = m.strides[2] // m.itemsize, 1
    cdef Py_ssize_t cells = plan.longest_strip * scratch.pixel_cells
    scratch.pitch = strip_pitch(m, cells + m.loops.lanes)
    scratch.parts_at_once = min(max(MAX_STRIP_BYTES // (strips_per_part * scratch.pitch), 1),
                                count_parts(plan))
    scratch.columns_at = scratch.parts_at_once * strips_per_part * scratch.pitch
    scratch.staging_at = (scratch.columns_at
                          + (plan.longest_strip + m.loops.lanes) * m.loops.slot_bytes)
    scratch.nbytes = scratch.staging_at + staging_bytes(m, cells)
    return scratch


cdef void merge_strips(const Map* m, LanePlan plan, const Block* block, const Span* span,
                       const char* strips, const StripScratch* layout, char* slots,
                       char* columns) noexcept nogil:
    """Turn the strips of one part into a slot for each of its pieces."""
    cdef const Loops* loops = m.loops
    cdef const Py_ssize_t* widths = &plan.piece_columns[span.first]
    cdef Py_ssize_t vector
    if m.memory == INTERLEAVED:  # a slot can be loaded at each pixel of the strip
        for vector in range(ceil_div(block.planes, loops.lanes)):
            loops.merge_columns(slots + vector * plan.program.pitch,
                                strips + vector * loops.slot_bytes,
                                layout.pixel_cells * partial_bytes(loops), widths, span.count)
        return
    cdef Planes planes = Planes(block.planes, layout.pitch, bytes=0, heights=NULL, bands=1)
    cdef Rows rows = rows_of(m, strips, span.strip_width, 1, 0)
    rows.end = columns
    loops.regather(columns, 0, &rows, &planes)
    loops.merge_columns(slots, columns, loops.slot_bytes, widths, span.count)


cdef void walk_strips(const Map* m, LanePlan plan, const Block* block, char* slots,
                      Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
    """Fold rows into a strip for each plane, and merge along those. A part is a span of a band."""
    cdef StripScratch layout = lay_out_strips(m, plan)
    cdef Py_ssize_t strips = 1 if m.memory == INTERLEAVED else block.planes
    cdef Py_ssize_t spans = plan.spans.size(), strip, part, band, piece, stop
    cdef const Span* span
    cdef Extent layers, rows
    while first < last:
        stop = min(first + layout.parts_at_once, last)
        for strip in range(strips):
            for part in range(first, stop):
                band = part // spans if spans > 1 else part  # a division costs as much as a fold
                locate_band(&plan.cuts, band, &layers, &rows)
                fold_span(m, block.data + strip * m.plane_stride, layers, rows,
                          &plan.spans[part - band * spans], layout.pixel_cells,
                          scratch + ((part - first) * strips + strip) * layout.pitch,
                          scratch + layout.staging_at)
        for part in range(first, stop):
            span = &plan.spans[part % spans]
            piece = part // spans * pieces_along(&plan.cuts, 2) + span.first
            merge_strips(m, plan, block, span, scratch + (part - first) * strips * layout.pitch,
                         &layout, slots + piece * m.loops.slot_bytes, scratch + layout.columns_at)
        first = stop


cdef Py_ssize_t count_parts(LanePlan plan) noexcept nogil:
    if plan.walk == PIXELS or plan.walk == SEQUENCES:
        return <Py_ssize_t>count_pieces(&plan.cuts)
    if plan.walk == STRIPS:
        return pieces_along(&plan.cuts, 0) * pieces_along(&plan.cuts, 1) * plan.spans.size()
    return 1


cdef Py_ssize_t walk_scratch_bytes(const Map* m, LanePlan plan, Py_ssize_t planes) noexcept nogil:
    if plan.walk == PIXELS:
        return staging_bytes(m, planes)
    if plan.walk == SEQUENCES:
        return SEQUENCES_AT_ONCE * m.loops.lanes * m.loops.slot_bytes
    if plan.walk == BANDS:
        return staging_bytes(m, planes * <Py_ssize_t>count_cells(&plan.cuts))
    return lay_out_strips(m, plan).nbytes
