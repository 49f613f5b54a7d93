# The STRIPS walk: the rows of a band are folded into a strip, and then the strip into pieces.

cdef enum:
    MAX_STRIP_BYTES = 128 << 10


cdef inline Py_ssize_t cells_per_pixel(const Map* m) noexcept nogil:
    return m.strides[2] // m.itemsize if m.kind == INTERLEAVED else 1


cdef inline Py_ssize_t strip_bytes(const Map* m, Plan plan) noexcept nogil:
    # An odd number of slots keeps the strips of a block from colliding in cache.
    cdef Py_ssize_t slots = ceil_div(plan.longest_strip * cells_per_pixel(m), m.loops.lanes) + 1
    return (slots | 1) * m.loops.slot_bytes


cdef void fold_strip(const Map* m, Plan plan, const Span* span, const char* plane, Py_ssize_t band,
                     Py_ssize_t pixel, char* strip, char* staging) noexcept nogil:
    cdef Py_ssize_t z, depth, height, width = span.width, step = m.loops.slot_bytes
    cdef Py_ssize_t lanes = m.lanes if m.kind == INTERLEAVED else 1
    cdef const char* first = corner(m, plan, plane, band, &depth, &height)
    cdef Rows rows
    first += span.start * m.strides[2]
    if span.wrap:
        for z in range(depth):
            rows = rows_of(m, first + z * m.strides[0], (span.wrap - 1) * pixel + lanes,
                           span.width // span.wrap, span.wrap * m.strides[2])
            rows.layers, rows.layer_stride = height, m.strides[1]
            fold_rows(m, strip, step, rows, z == 0, staging)
        width %= span.wrap
        first += (span.width - width) * m.strides[2]
        strip += span.wrap * pixel // m.loops.lanes * step
    if width:
        rows = rows_of(m, first, (width - 1) * pixel + lanes, height, m.strides[1])
        rows.layers, rows.layer_stride = depth, m.strides[0]
        if depth > 1:
            rows.ahead = height * m.strides[1]
        fold_rows(m, strip, step, rows, True, staging)


cdef inline Py_ssize_t strips_per_unit(const Map* m) noexcept nogil:
    return 1 if m.kind == INTERLEAVED else min(m.lanes, m.loops.lanes)


cdef inline Py_ssize_t strip_batch(const Map* m, Plan plan) noexcept nogil:
    """How many units are folded before any is transposed, so that each plane is read in order."""
    cdef Py_ssize_t fitting = MAX_STRIP_BYTES // (strips_per_unit(m) * strip_bytes(m, plan))
    return min(max(fitting, 1), count_units(plan))


cdef void fill_strips(const Map* m, Plan plan, const Block* block, Py_ssize_t first,
                      Py_ssize_t last, char* scratch) noexcept nogil:
    """A unit is a span of a band."""
    cdef const Loops* loops = m.loops
    cdef Py_ssize_t size = strip_bytes(m, plan), batch = strip_batch(m, plan)
    cdef Py_ssize_t planes = 1 if m.kind == INTERLEAVED else block.lanes
    cdef Py_ssize_t pixel = cells_per_pixel(m), spans = plan.spans.size()
    cdef Py_ssize_t lane, unit, band, stop, vector_of_lanes
    cdef char* columns = scratch + batch * strips_per_unit(m) * size
    cdef char* staging = columns + (plan.longest_strip + loops.lanes) * loops.slot_bytes
    cdef char* strip
    cdef char* to
    cdef const Span* span
    cdef const Py_ssize_t* widths
    cdef Rows rows
    cdef Planes strips = Planes(planes, size, 0, NULL, 1)
    while first < last:
        stop = min(first + batch, last)
        for lane in range(planes):
            for unit in range(first, stop):
                band = unit // spans if spans > 1 else unit
                fold_strip(m, plan, &plan.spans[unit - band * spans],
                           block.data + lane * m.lane_stride, band, pixel,
                           scratch + ((unit - first) * planes + lane) * size, staging)
        for unit in range(first, stop):
            band, span = unit // spans, &plan.spans[unit % spans]
            strip = scratch + (unit - first) * planes * size
            to = block.grid + (band * plan.pieces[2] + span.first_piece) * loops.slot_bytes
            widths = &plan.widths[span.first_piece]
            if m.kind == INTERLEAVED:
                for vector_of_lanes in range(ceil_div(block.lanes, loops.lanes)):
                    loops.merge_runs(to + vector_of_lanes * plan.program.used_bytes,
                                     strip + vector_of_lanes * loops.slot_bytes,
                                     pixel * loops.slot_bytes // loops.lanes, widths, span.pieces)
            else:
                rows = rows_of(m, strip, span.strip_width, 1, 0)
                rows.end = columns
                loops.gather_folded(columns, 0, &rows, &strips)
                loops.merge_runs(to, columns, loops.slot_bytes, widths, span.pieces)
        first = stop
