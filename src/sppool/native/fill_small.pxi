# The walks that read a vector's width of small planes side by side: FLAT, BANDS and RUNS.

cdef enum:
    CACHED_BYTES = 1 << 18  # prefetching an array smaller than this only costs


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
