# Pooling the boxes of one map, through tables or as crops.

cdef void fill_cells(const Map* m, Boxes boxes, const Block* block, char* staging) noexcept nogil:
    """Give each cell of the boxes' rectangle a slot."""
    cdef Py_ssize_t y, height = boxes.size[1], width = boxes.size[2]
    cdef const char* first
    cdef char* to
    cdef Rows rows
    cdef Planes planes
    for y in range(height):
        first = block.data + (boxes.first[1] + y) * m.strides[1] + boxes.first[2] * m.strides[2]
        to = block.grid + y * width * m.loops.slot_bytes
        if m.kind == PLANAR:
            rows = rows_of(m, first, width, block.lanes, m.lane_stride)
        else:
            rows = rows_of(m, first, block.lanes, width, m.strides[2])
        if m.staged:
            rows = stage(m, &rows, staging)
        if m.kind != PLANAR:
            m.loops.pick(to, &rows)
            continue
        planes = Planes(block.lanes, rows.stride, rows.stride, NULL, 1)
        if not m.staged:  # so all rows can go at once
            planes.bands, rows.count, rows.stride = height, height, m.strides[1]
            rows.ahead = m.loops.lanes * m.lane_stride
        m.loops.gather(to, 0, &rows, &planes)
        if not m.staged:
            return


cdef void build_tables(const Loops* loops, Boxes boxes, char* tables) noexcept nogil:
    cdef Py_ssize_t cells = boxes.size[1] * boxes.size[2], side = boxes.depth + 1
    cdef Py_ssize_t table, source, distance
    for table in range(1, side * side):
        if table % side:
            source, distance = table - 1, 1 << (table % side - 1)
        else:
            source, distance = table - side, boxes.size[2] << (table // side - 1)
        # Windows that run off the rectangle hold junk, and no bin uses them.
        loops.merge_pairs(tables + table * boxes.table_bytes, tables + source * boxes.table_bytes,
                          distance * loops.slot_bytes, max(cells - distance, 0))


cdef inline Py_ssize_t slots_end(const Loops* loops, Boxes boxes) noexcept nogil:
    return boxes.tables_end(loops.slot_bytes) + (boxes.part.bins + loops.lanes) * loops.slot_bytes


cdef void pool_share(const Job* job, Boxes boxes, Py_ssize_t task, char* slots) noexcept nogil:
    cdef const Loops* loops = job.map.loops
    cdef Block block = block_at(job, task // boxes.shares, slots)
    cdef Py_ssize_t box, count = boxes.first_steps.size() - 1, share = task % boxes.shares
    cdef const int64_t* rows = boxes.rows + boxes.first_box
    memset(slots, 0, loops.slot_bytes)
    fill_cells(&job.map, boxes, &block, slots + slots_end(loops, boxes))
    build_tables(loops, boxes, block.grid)
    for box in range(share * count // boxes.shares, (share + 1) * count // boxes.shares):
        loops.combine(slots, 0, 1, boxes.program.steps.data() + boxes.first_steps[box],
                      boxes.first_steps[box + 1] - boxes.first_steps[box])
        store_levels(job, boxes.part, boxes.program, box * boxes.part.bins, &block,
                     rows[box], rows[min(box + 1, count - 1)])


cdef void pool_shares(const Job* job, Py_ssize_t first, Py_ssize_t last,
                      char* scratch) noexcept nogil:
    """A task is a share of the boxes, for one block of channels."""
    cdef Py_ssize_t task
    for task in range(first, last):
        pool_share(job, <Boxes>job.plan, task, scratch)


cdef int pool_through_tables(Boxes boxes, Map m, cnp.ndarray x, cnp.ndarray vectors, double work,
                             threads) except -1:
    # The tables always have rows along W, however the map lies.
    if m.kind == PLANAR and m.axes[2] != 2:
        m.staged, m.cell_stride = True, cnp.PyArray_STRIDE(x, 3)
    m.strides[1], m.strides[2] = cnp.PyArray_STRIDE(x, 2), cnp.PyArray_STRIDE(x, 3)
    cdef Py_ssize_t covered, blocks = ceil_div(m.lanes, m.loops.lanes)
    cdef int team = choose_team(work * blocks, threads)
    boxes.table_bytes = boxes.size[1] * boxes.size[2] * m.loops.slot_bytes
    boxes.shares = 1 if blocks >= 4 * team or blocks % team == 0 else ceil_div(2 * team, blocks)
    if boxes.count * boxes.part.bins * m.loops.slot_bytes > 2 * slots_end(m.loops, boxes):
        # Tables are then cheap to repeat, and threads do not fault in the same pages of output.
        boxes.shares = max(boxes.shares, 2 if team > 1 else 1)

    cdef vector[Job] jobs = vector[Job](1, start_job(boxes.part, &m, vectors, 0))
    jobs[0].run, jobs[0].plan, jobs[0].tasks = pool_shares, <void*>boxes, blocks * boxes.shares
    jobs[0].scratch_bytes = slots_end(m.loops, boxes)
    jobs[0].scratch_bytes += m.staged * (boxes.size[2] * m.loops.lanes * m.itemsize + WIDEST_VECTOR)
    while boxes.first_box < boxes.count:
        PyErr_CheckSignals()
        boxes.write_program(m.loops.slot_bytes)
        covered = boxes.first_steps.size() - 1
        jobs[0].work_per_task = work * covered / boxes.count / boxes.shares
        run_jobs(jobs, team)
        boxes.first_box += covered
    note_finished(work * blocks)
    return 0


cdef int pool_as_crops(Boxes boxes, const Map* m, cnp.ndarray vectors, threads) except -1:
    cdef Batch batch = new_batch(threads)
    cdef Py_ssize_t box
    cdef Plan plan
    cdef Job job
    for box in range(boxes.count):
        plan = make_plan(boxes.part, m, boxes.along(box, 1))
        job = start_job(boxes.part, m, vectors, boxes.rows[box])
        plan_pooling(&job, plan)
        batch.add(&job, plan)
    return batch.run()


def pool_boxes(Part part, cnp.ndarray x, cnp.ndarray cells, cnp.ndarray rows,
               cnp.ndarray vectors, threads):
    """Pool boxes of a (1, C, H, W) map, which is not empty, into the given `rows` of `vectors`.

    Those rows of `cells` have each box's first x and y, then its last. Both are contiguous int64.
    """
    cdef Map m = describe(x, find_loops(x, MEAN if part.mean else MAX), 0, NULL)
    cdef Boxes boxes = Boxes.__new__(Boxes)
    boxes.part, boxes.count = part, cnp.PyArray_DIM(rows, 0)
    boxes.rows = <int64_t*>cnp.PyArray_DATA(rows)
    boxes.lay_bins(<int64_t*>cnp.PyArray_DATA(cells), cnp.PyArray_DIMS(x) + 2)
    boxes.find_parents()
    cdef double work = boxes.choose_depth(&m)
    if boxes.depth < 0:
        pool_as_crops(boxes, &m, vectors, threads)
    else:
        pool_through_tables(boxes, m, x, vectors, work, threads)
