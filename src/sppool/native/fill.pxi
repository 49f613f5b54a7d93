# Reading a map into its grid, once for all levels: what all walks share, and PIECES.

cdef enum:
    BYTES_PER_FOLD = 16 << 10
    BYTES_PER_STRIP_FOLD = 6 << 10  # less than LEAST_AHEAD, so that its prefetch runs straight on
    LEAST_AHEAD = 8 << 10           # bytes of prefetch that hide the wait for memory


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
    cdef Py_ssize_t most_bytes = BYTES_PER_STRIP_FOLD if m.kind == PLANAR else BYTES_PER_FOLD
    if most > MAX_FOLDED_ROWS or most * row_bytes > most_bytes:
        # Narrow cells are widened after each batch, so theirs are longer.
        most = 1 if m.staged else 2 * m.loops.slot_bytes // (m.loops.lanes * m.itemsize)
        most = min(max(most_bytes // row_bytes, most), MAX_FOLDED_ROWS)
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
