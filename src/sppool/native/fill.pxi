# Reading a map into its grid, once for all levels: a function for each Walk.

cdef enum:
    CACHED_BYTES = 1 << 18  # prefetching an array smaller than this only costs
    BYTES_PER_FOLD = 16 << 10
    LEAST_AHEAD = 8 << 10
    MAX_STRIP_BYTES = 128 << 10


# Planes that are pooled together, a vector's width or a few.
cdef struct Block:
    const char* data
    Py_ssize_t outer, first_lane, lanes
    char* grid  # of the first vector of lanes; each further one has a program's slots to itself


cdef void fold_rows(const Map* m, char* to, Py_ssize_t step, Rows rows, bint fresh,
                    char* staging) noexcept nogil:
    """Fold any number of rows, in batches that stay in cache and that no sum overflows.

    Each batch prefetches the next. `rows.ahead`, unless 0, says where the next call starts.
    """
    cdef Rows plain, batch = rows
    cdef Py_ssize_t row_bytes = rows.run * m.itemsize, most = rows.count * rows.layers
    cdef Py_ssize_t most_layers = rows.layers, row, layer = 0
    if most > MAX_FOLDED_ROWS or most * row_bytes > BYTES_PER_FOLD:
        # Narrow cells are widened after each batch, so theirs are longer.
        most = 1 if m.staged else 2 * m.loops.slot_bytes // (m.loops.lanes * m.itemsize)
        most = min(max(BYTES_PER_FOLD // row_bytes, most), MAX_FOLDED_ROWS)
        most_layers = max(most // rows.count, 1)
    while layer < rows.layers:
        batch.layers = min(most_layers, rows.layers - layer)
        row = 0
        while row < rows.count:
            batch.first = rows.first + layer * rows.layer_stride + row * rows.stride
            batch.count = min(most, rows.count - row)
            row += most
            if row >= rows.count and layer + most_layers < rows.layers:
                batch.ahead = most_layers * rows.layer_stride - (row - most) * rows.stride
            elif row >= rows.count and rows.ahead:
                batch.ahead = rows.first - batch.first + rows.ahead
            else:
                batch.ahead = max(batch.count * rows.stride, LEAST_AHEAD)
            if m.staged:
                plain = stage(m, &batch, staging)
                m.loops.fold(to, step, &plain, fresh)
            else:
                m.loops.fold(to, step, &batch, fresh)
            fresh = False
        layer += most_layers


cdef inline const char* corner(const Map* m, Plan plan, const char* data, Py_ssize_t band,
                               Py_ssize_t* depth, Py_ssize_t* height) noexcept nogil:
    """Locate a band: a piece of the first axis times a piece of the second."""
    cdef Py_ssize_t z = 0, y = band
    if plan.pieces[0] > 1:
        z, y = band // plan.pieces[1], band % plan.pieces[1]
    depth[0], height[0] = plan.width(0, z), plan.width(1, y)
    return data + plan.cuts[0][z] * m.strides[0] + plan.cuts[1][y] * m.strides[1]


cdef void fill_small(const Map* m, Plan plan, const Block* block, char* staging) noexcept nogil:
    cdef Py_ssize_t lane, axis, z
    cdef Py_ssize_t depth = plan.length(0), height = plan.length(1), width = plan.length(2)
    cdef const char* first = block.data
    for axis in range(3):
        first += plan.cuts[axis].front() * m.strides[axis]
    cdef Planes planes = Planes(block.lanes, m.lane_stride, m.lane_stride, NULL, 1)
    cdef Rows rows = rows_of(m, first, width, height, m.strides[1])
    rows.layers, rows.layer_stride = depth, m.strides[0]
    if m.staged:
        planes.stride = depth * height * width * m.itemsize
        for lane in range(block.lanes):
            rows.first = first + lane * m.lane_stride
            rows.end = stage(m, &rows, staging + lane * planes.stride).end
        rows.first, rows.stride = staging, width * m.itemsize
        rows.layer_stride = height * rows.stride
    elif m.end - m.data > CACHED_BYTES:
        rows.ahead = max(m.loops.lanes * m.lane_stride, LEAST_AHEAD)

    if plan.walk == FLAT:
        rows.run, rows.count, rows.layers = depth * height * width, 1, 1
        m.loops.gather(block.grid, plan.program.used_bytes, &rows, &planes)
        return
    planes.heights, planes.bands = plan.widths.data(), plan.pieces[1]
    for z in range(plan.pieces[0]):
        rows.layers = plan.width(0, z)
        if depth > 1:
            planes.span = rows.layers * rows.layer_stride * is_dense(m)
        m.loops.gather(block.grid + z * plan.pieces[1] * width * m.loops.slot_bytes,
                       plan.program.used_bytes, &rows, &planes)
        rows.first += rows.layers * rows.layer_stride
        if rows.ahead:  # so that a straight prefetch goes on from where it stopped
            rows.ahead += (m.loops.lanes - 1) * planes.span


cdef void fill_runs(const Map* m, Plan plan, const Block* block, char* columns) noexcept nogil:
    cdef const Loops* loops = m.loops
    cdef Py_ssize_t piece, whole, rest, count, depth, height
    cdef const char* first = corner(m, plan, block.data, 0, &depth, &height)
    cdef Planes planes = Planes(block.lanes, m.lane_stride, 0, &whole, 1)
    cdef Planes tails = Planes(block.lanes, m.lane_stride, 0, NULL, 1)
    cdef Rows rows
    for piece in range(plan.pieces[2]):
        whole, rest = plan.width(2, piece) // loops.lanes, plan.width(2, piece) % loops.lanes
        rows = rows_of(m, first + plan.cuts[2][piece] * m.itemsize, loops.lanes, whole,
                       loops.lanes * m.itemsize)
        count = 0
        if whole:
            planes.span = plan.width(2, piece) * m.itemsize
            rows.ahead = loops.lanes * m.lane_stride + (loops.lanes - 1) * (rows.first - first)
            loops.gather(columns, 0, &rows, &planes)
            count = loops.lanes
        if rest:
            rows = rows_of(m, rows.first + whole * rows.stride, rest, 1, 0)
            loops.gather(columns + count * loops.slot_bytes, 0, &rows, &tails)
            count += rest
        loops.merge_runs(block.grid + piece * loops.slot_bytes, columns, loops.slot_bytes,
                         &count, 1)


cdef void fill_pieces(const Map* m, Plan plan, const Block* block, Py_ssize_t first,
                      Py_ssize_t last, char* staging) noexcept nogil:
    """A unit is a piece."""
    cdef Py_ssize_t unit, z, depth = 0
    cdef Py_ssize_t band = first // plan.pieces[2], x = first % plan.pieces[2]
    cdef Rows rows = rows_of(m, NULL, block.lanes, 0, m.strides[2])
    cdef const char* start = NULL
    rows.layer_stride = m.strides[1]
    cdef const char* next_block = block.data + block.lanes * m.lane_stride
    if block.first_lane + block.lanes == m.lanes:
        next_block += m.outer_stride - m.lanes * m.lane_stride
    for unit in range(first, last):
        if x == 0 or unit == first:
            start = corner(m, plan, block.data, band, &depth, &rows.layers)
        rows.count = plan.width(2, x)
        for z in range(depth):
            rows.first = start + z * m.strides[0] + plan.cuts[2][x] * m.strides[2]
            if z + 1 < depth:
                rows.ahead = m.strides[0]
            elif x + 1 < plan.pieces[2]:
                rows.ahead = rows.count * m.strides[2] - z * m.strides[0]
            elif band + 1 < plan.pieces[0] * plan.pieces[1]:
                rows.ahead = start + rows.layers * m.strides[1] - rows.first
            else:
                rows.ahead = next_block - rows.first
            fold_rows(m, block.grid + unit * m.loops.slot_bytes, plan.program.used_bytes, rows,
                      z == 0, staging)
        x += 1
        if x == plan.pieces[2]:
            band, x = band + 1, 0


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


cdef inline Py_ssize_t count_units(Plan plan) noexcept nogil:
    """Units are the parts of a block's grid that can be filled independently."""
    if plan.walk == PIECES:
        return plan.pieces[0] * plan.pieces[1] * plan.pieces[2]
    if plan.walk == STRIPS:
        return plan.pieces[0] * plan.pieces[1] * plan.spans.size()
    return 1


cdef Py_ssize_t fill_scratch_bytes(const Map* m, Plan plan, Py_ssize_t lanes) noexcept nogil:
    cdef Py_ssize_t strips = 0, staged_cells = lanes
    if plan.walk == STRIPS:
        strips = strip_batch(m, plan) * strips_per_unit(m) * strip_bytes(m, plan)
        strips += (plan.longest_strip + m.loops.lanes) * m.loops.slot_bytes
        staged_cells = plan.longest_strip * cells_per_pixel(m)
    elif plan.walk == RUNS:
        strips = 2 * m.loops.lanes * m.loops.slot_bytes
    elif plan.walk != PIECES:
        staged_cells = lanes * <Py_ssize_t>plan.cells
    return strips + m.staged * (max(staged_cells * m.itemsize, BYTES_PER_FOLD) + WIDEST_VECTOR)


cdef void fill(const Map* m, Plan plan, const Block* block, Py_ssize_t first, Py_ssize_t last,
               char* scratch) noexcept nogil:
    if first == last:
        return
    if plan.walk == PIECES:
        fill_pieces(m, plan, block, first, last, scratch)
    elif plan.walk == STRIPS:
        fill_strips(m, plan, block, first, last, scratch)
    elif plan.walk == RUNS:
        fill_runs(m, plan, block, scratch)
    else:
        fill_small(m, plan, block, scratch)
