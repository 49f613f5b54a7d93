# The tasks of a job: pooling blocks of planes, and spreading a mean's gradient over them.

cdef enum:
    MAX_GROUP_BYTES = 4 << 10          # of one pixel's channels
    MAX_GROUP_GRID_BYTES = 768 << 10   # the second cache
    MAX_PLANAR_GRID_BYTES = 32 << 10   # the first cache
    SPREAD_CELLS = 256


cdef inline Block block_at(const Job* job, Py_ssize_t index, char* slots) noexcept nogil:
    cdef const Map* m = &job.map
    cdef Py_ssize_t width = job.group * m.loops.lanes, per_outer = ceil_div(m.lanes, width)
    cdef Block block
    block.outer, block.first_lane = index // per_outer, index % per_outer * width
    block.lanes = min(width, m.lanes - block.first_lane)
    block.data = m.data + block.outer * m.outer_stride + block.first_lane * m.lane_stride
    block.grid = slots + m.loops.slot_bytes
    return block


cdef inline Target target_of(const Job* job, Part part, const Level* level, Py_ssize_t outer,
                             Py_ssize_t first_lane, Py_ssize_t lanes) noexcept nogil:
    cdef const Map* m = &job.map
    cdef Py_ssize_t outer_stride = job.row_bytes, offset
    cdef Target target
    target.lanes, target.ahead, target.gradient = lanes, 0, job.gradient
    target.lane_stride = level.channel_stride * job.itemsize
    target.bin_stride = (job.channels if part.channels_fastest else 1) * job.itemsize
    if m.lanes_are_samples:
        outer_stride, target.lane_stride = target.lane_stride, outer_stride
    offset = (level.offset + level.offset_per_channel * job.channels) * job.itemsize
    if m.lanes_reversed:
        offset += (m.lanes - 1) * target.lane_stride
        target.lane_stride = -target.lane_stride
    target.first = job.vectors + offset + outer * outer_stride + first_lane * target.lane_stride
    return target


cdef inline void store_levels(const Job* job, Part part, Program program, Py_ssize_t first_bin,
                              const Block* block, Py_ssize_t outer,
                              Py_ssize_t next_outer) noexcept nogil:
    cdef const Loops* loops = job.map.loops
    cdef Bins bins
    cdef Target target
    cdef size_t i
    for i in range(part.levels.size()):
        target = target_of(job, part, &part.levels[i], outer, block.first_lane, block.lanes)
        target.ahead = (next_outer - outer) * job.row_bytes
        if next_outer == outer:
            target.ahead = block.lanes * target.lane_stride
        bins = program.bins_of(&part.levels[i], first_bin)
        loops.store(&target, block.grid - loops.slot_bytes, program.used_bytes, &bins)


cdef void finish(const Job* job, Program program, const Block* block) noexcept nogil:
    cdef const Loops* loops = job.map.loops
    cdef char* slots = block.grid - loops.slot_bytes
    cdef Py_ssize_t i, vectors = ceil_div(block.lanes, loops.lanes)
    for i in range(vectors):
        memset(slots + i * program.used_bytes, 0, loops.slot_bytes)
    loops.combine(slots, program.used_bytes, vectors, program.steps.data(), program.steps.size())
    store_levels(job, <Part>job.part, program, 0, block, block.outer, block.outer)


cdef inline Py_ssize_t grid_bytes(const Job* job) noexcept nogil:
    return job.group * (<Plan>job.plan).program.used_bytes


cdef void pool_blocks(const Job* job, Py_ssize_t first, Py_ssize_t last,
                      char* scratch) noexcept nogil:
    cdef Py_ssize_t index, units = count_units(<Plan>job.plan)
    cdef Block block
    for index in range(first, last):
        block = block_at(job, index, scratch)
        fill(&job.map, <Plan>job.plan, &block, 0, units, scratch + grid_bytes(job))
        finish(job, (<Plan>job.plan).program, &block)


cdef void fill_units(const Job* job, Py_ssize_t first, Py_ssize_t last,
                     char* scratch) noexcept nogil:
    """The first half of pool_blocks, for blocks too large for one task."""
    cdef Py_ssize_t index, units = count_units(<Plan>job.plan)
    cdef Block block
    for index in range(first // units, ceil_div(last, units)):
        block = block_at(job, index, job.grids + index * grid_bytes(job))
        fill(&job.map, <Plan>job.plan, &block, max(first - index * units, 0),
             min(last - index * units, units), scratch)


cdef void finish_blocks(const Job* job, Py_ssize_t first, Py_ssize_t last,
                        char* scratch) noexcept nogil:
    cdef Py_ssize_t index
    cdef Block block
    for index in range(first, last):
        block = block_at(job, index, job.grids + index * grid_bytes(job))
        finish(job, (<Plan>job.plan).program, &block)


cdef void share_gradient(const Job* job, Part part, Program program,
                         const Block* block) noexcept nogil:
    """Leave in each piece's slot the gradient of any one of its cells."""
    cdef const Loops* loops = job.map.loops
    cdef char* slots = block.grid - loops.slot_bytes
    cdef Bins bins
    cdef Target target
    cdef size_t i
    memset(slots, 0, program.used_bytes)
    for i in range(part.levels.size()):
        target = target_of(job, part, &part.levels[i], block.outer, block.first_lane, block.lanes)
        bins = program.bins_of(&part.levels[i], 0)
        loops.share(slots, &target, &bins)
    loops.uncombine(slots, program.steps.data(), program.steps.size())


cdef void spread_band(const Map* m, Plan plan, const Block* block, Py_ssize_t band,
                      Py_ssize_t piece, Py_ssize_t last_piece) noexcept nogil:
    cdef uint32_t[SPREAD_CELLS] slots
    cdef Bins cells = Bins(&slots[0], NULL, 0)
    cdef Target target = Target(NULL, block.lanes, m.lane_stride, m.strides[2], 0, NULL)
    cdef Py_ssize_t depth, height, z, y, i, x = plan.cuts[2][piece], stop = plan.cuts[2][last_piece]
    cdef char* first = <char*>corner(m, plan, block.data, band, &depth, &height)
    while x < stop:
        cells.count = min(SPREAD_CELLS, stop - x)
        for i in range(cells.count):
            piece += x + i == plan.cuts[2][piece + 1]
            slots[i] = (band * plan.pieces[2] + piece) * m.loops.slot_bytes
        for z in range(depth):
            for y in range(height):
                target.first = first + z * m.strides[0] + y * m.strides[1] + x * m.strides[2]
                m.loops.add(&target, block.grid, 0, &cells)
        x += cells.count


cdef void spread_pieces(const Job* job, Py_ssize_t first, Py_ssize_t last,
                        char* scratch) noexcept nogil:
    """Here the job's map is the gradient, and a task is a piece of a block."""
    cdef Py_ssize_t units = count_units(<Plan>job.plan), per_band = (<Plan>job.plan).pieces[2]
    cdef Py_ssize_t index, band, start, stop
    cdef Block block
    for index in range(first // units, ceil_div(last, units)):
        block = block_at(job, index, scratch)
        share_gradient(job, <Part>job.part, (<Plan>job.plan).program, &block)
        start, stop = max(first - index * units, 0), min(last - index * units, units)
        for band in range(start // per_band, ceil_div(stop, per_band)):
            spread_band(&job.map, <Plan>job.plan, &block, band, max(start - band * per_band, 0),
                        min(stop - band * per_band, per_band))


cdef Job start_job(Part part, const Map* m, cnp.ndarray vectors, Py_ssize_t row) noexcept:
    cdef Job job
    job.map, job.part, job.group = m[0], <void*>part, 1
    job.gradient = NULL
    job.channels = m.outer if m.lanes_are_samples else m.lanes
    job.itemsize = cnp.PyArray_ITEMSIZE(vectors)
    job.row_bytes = cnp.PyArray_DIM(vectors, cnp.PyArray_NDIM(vectors) - 1) * job.itemsize
    job.vectors = cnp.PyArray_BYTES(vectors) + row * job.row_bytes
    return job


cdef double work_per_block(const Job* job, Plan plan) noexcept:
    """Rough nanoseconds. They steer threads and Ctrl-C, never a result."""
    cdef const Map* m = &job.map
    cdef Py_ssize_t lanes = min(job.group * m.loops.lanes, m.lanes)
    cdef double per_cell = 0.01 * m.itemsize + 0.3 * m.staged
    if plan.walk == FLAT or plan.walk == BANDS or plan.program.mean or job.gradient:
        per_cell += 0.3 / m.loops.lanes
    return (20 + plan.cells * lanes * per_cell
            + job.group * (plan.program.steps.size() + 2 * plan.program.bins.size()))


cdef void plan_pooling(Job* job, Plan plan) noexcept:
    cdef const Map* m = &job.map
    cdef Py_ssize_t lanes = m.loops.lanes
    if m.kind != PLANAR:
        job.group = ceil_div(m.lanes, lanes)
    elif plan.walk == FLAT or plan.walk == BANDS:
        # A step costs less for each vector when it serves several.
        while (job.group < 4 and job.group * lanes < m.lanes
               and 2 * job.group * plan.program.used_bytes <= MAX_PLANAR_GRID_BYTES):
            job.group *= 2
    if m.kind == CHANNELS_LAST:
        job.group = ceil_div(job.group, ceil_div(job.group, max(1, min(
            MAX_GROUP_BYTES // (lanes * m.itemsize),
            MAX_GROUP_GRID_BYTES // plan.program.used_bytes))))
    job.run, job.plan = pool_blocks, <void*>plan
    job.tasks = m.outer * ceil_div(m.lanes, job.group * lanes)
    job.scratch_bytes = grid_bytes(job) + fill_scratch_bytes(m, plan, job.group * lanes)
    job.work_per_task = work_per_block(job, plan)


cdef void plan_spreading(Job* job, Plan plan) noexcept:
    job.run, job.plan = spread_pieces, <void*>plan
    job.tasks = job.map.outer * ceil_div(job.map.lanes, job.map.loops.lanes) * count_units(plan)
    job.scratch_bytes = grid_bytes(job)
    job.work_per_task = 2 * work_per_block(job, plan) / count_units(plan)
