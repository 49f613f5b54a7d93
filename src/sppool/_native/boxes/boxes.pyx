"""The entry for boxes. They are pooled through tables or, if few or huge, as crops."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from sppool._native.arrays.bins cimport Edges, Pooling, Ruler, lay_ruler, new_edges, width_of
from sppool._native.arrays.loops cimport PRECISE, QUICK, Extent, Loops, ceil_div, find_loops
from sppool._native.arrays.maps cimport Map, Result, describe, describe_result, length_of
from sppool._native.calls cimport POOLING, has_overflowed, make_plan, mend_overflows
from sppool._native.engine cimport Plan
from sppool._native.threads cimport Job, Queue, new_queue
from sppool._native.boxes.tables cimport Box, Boxes, Choice, choose_tables, extents_of, table_job

cnp.import_array()

cdef enum:
    BINS_AT_ONCE = 1 << 17  # bounds the memory for plans, however many boxes there are
    CELLS_PER_OWN_TABLES = 40  # about what it costs to give one box its own
    SHARED_LENGTHS = 256  # laying a longer side is little work beside pooling it
# Rough nanoseconds, as in tables.pyx. A crop's plan serves all blocks.
cdef double WORK_PER_CELL = 0.8, WORK_PER_BIN = 8
cdef double WORK_TO_PLAN_A_CROP = 2000, WORK_TO_PLAN_A_BIN = 100

cdef str forced_path = None
cdef list paths = None


def force(str path, list log):
    """See hook.py."""
    global forced_path, paths
    forced_path, paths = path, log


cdef Py_ssize_t add_side(Boxes boxes, int axis, int64_t first, int64_t cells,
                         int64_t size) except -1:
    """Lay adaptive bins over `cells` from `first` on, and then clip them to `size` cells."""
    cdef vector[Extent]* extents = &boxes.sides.along[axis]
    cdef Py_ssize_t bins, laid = extents.size(), side = laid // boxes.per_side[axis]
    extents.resize(laid + boxes.per_side[axis])
    for level in boxes.pooling.levels:
        bins = level.counts[1 + axis]
        lay_ruler(extents.data() + laid, bins, Ruler(cells, cells, bins, 0), first, size)
        laid += bins
    return side


cdef Boxes lay_boxes(Pooling pooling, cnp.ndarray x, const int64_t* corners,
                     const int64_t* numbers, Py_ssize_t count):
    cdef Boxes boxes = Boxes.__new__(Boxes)
    cdef Py_ssize_t[2] sizes = [length_of(pooling, x, 3), length_of(pooling, x, 4)]
    cdef Py_ssize_t[2][SHARED_LENGTHS] side_of_length
    cdef Py_ssize_t index, axis, side
    cdef int64_t first, cells
    cdef Extent on_map
    cdef bint shares
    cdef double area
    cdef Box box
    memset(side_of_length, -1, sizeof(side_of_length))
    boxes.pooling, boxes.numbers = pooling, numbers
    boxes.each.reserve(count)
    for axis in range(2):
        boxes.hull[axis] = Extent(sizes[axis], 0)
        for level in pooling.levels:
            boxes.per_side[axis] += level.counts[1 + axis]
    for index in range(count):
        area, box.overhangs = 1, False
        for axis in range(2):
            first = corners[4 * numbers[index] + 1 - axis]
            cells = corners[4 * numbers[index] + 3 - axis] - first + 1
            on_map.start = min(max(first, 0), sizes[axis])
            on_map.stop = min(max(first + cells, 0), sizes[axis])
            shares = width_of(on_map) == cells < SHARED_LENGTHS
            side = side_of_length[axis][cells] if shares else -1
            if side < 0:
                side = add_side(boxes, axis, first - on_map.start, cells, width_of(on_map))
            if shares:
                side_of_length[axis][cells] = side
            box.first_cells[axis], box.sides[axis] = on_map.start, side
            box.overhangs |= (cells - width_of(on_map)) * boxes.per_side[axis] >= cells
            boxes.hull[axis] = Extent(min(boxes.hull[axis].start, on_map.start),
                                      max(boxes.hull[axis].stop, on_map.stop))
            area *= width_of(on_map)
        boxes.each.push_back(box)
        boxes.area += area
    return boxes


cdef int add_crops(Queue queue, Boxes boxes, const Map* m, cnp.ndarray rows) except -1:
    cdef Edges edges
    cdef Py_ssize_t box, axis, i
    cdef const Extent* side
    cdef int64_t first
    cdef Result result
    cdef Plan plan
    for box in range(<Py_ssize_t>boxes.each.size()):
        edges = new_edges(boxes.pooling)
        for axis in range(2):
            side, first = extents_of(boxes, box, axis), boxes.each[box].first_cells[axis]
            for i in range(boxes.per_side[axis]):
                (<Extent*>edges.levels[0].extents[1 + axis])[i] = Extent(
                    first + side[i].start, first + side[i].stop)
        plan = make_plan(boxes.pooling, m, edges, POOLING)
        result = describe_result(boxes.pooling, m, rows, boxes.numbers[box])
        memset(result.first, 0, result.sample_stride)  # by_axis skips empty bins
        queue.add(plan.job_for(boxes.pooling, m, &result))
    return 0


cdef double crop_work(Boxes boxes, const Map* m) noexcept:
    if forced_path is not None:
        return INFINITY if forced_path == "tables" else 0
    cdef double bins = boxes.each.size() * boxes.pooling.bins
    cdef double planning = WORK_TO_PLAN_A_CROP * boxes.each.size() + WORK_TO_PLAN_A_BIN * bins
    return (WORK_PER_CELL * boxes.area + WORK_PER_BIN * bins
            + planning / ceil_div(m.planes, m.loops.lanes))


@cython.final
cdef class BoxCall:
    cdef Pooling pooling
    cdef cnp.ndarray x, rows
    cdef const int64_t* corners
    cdef const Loops* precise
    cdef const Loops* quick
    cdef Queue queue

    cdef bint add_tables(self, Boxes boxes, Py_ssize_t sample) except -1:
        """Return whether tables are faster than crops."""
        cdef Map m = describe(self.pooling, self.x, self.precise, sample, NULL), quick_map
        cdef Choice choice = choose_tables(boxes, &m), quick_choice
        cdef double limit = crop_work(boxes, &m) / m.loops.lanes
        if self.quick:
            quick_map = describe(self.pooling, self.x, self.quick, sample, NULL)
            quick_choice = choose_tables(boxes, &quick_map)
            if quick_choice.work / self.quick.lanes <= choice.work / self.precise.lanes:
                m, choice = quick_map, quick_choice
        cdef Result result = describe_result(self.pooling, &m, self.rows, 0)
        cdef Job job = None
        if choice.work / m.loops.lanes < limit:
            job = table_job(boxes, choice, &m, &result)
        if job is not None:
            self.queue.add(job)
        return job is not None

    cdef int add_boxes(self, Py_ssize_t sample, const int64_t* numbers, Py_ssize_t count) except -1:
        cdef Boxes boxes = lay_boxes(self.pooling, self.x, self.corners, numbers, count)
        cdef Py_ssize_t box
        # Tables over boxes that lie far apart would mostly hold cells that no box needs.
        if count > 1 and boxes.area + count * CELLS_PER_OWN_TABLES < (
                <double>width_of(boxes.hull[0]) * width_of(boxes.hull[1])):
            for box in range(count):
                self.add_boxes(sample, numbers + box, 1)
            return 0
        cdef bint tabled = self.add_tables(boxes, sample)
        cdef Map m
        if not tabled:
            m = describe(self.pooling, self.x, self.precise, sample, NULL)
            add_crops(self.queue, boxes, &m, self.rows)
        if paths is not None:
            paths.append("tables" if tabled else "crops")
        return 0


def pool_boxes(Pooling pooling, cnp.ndarray x, cnp.ndarray corners, cnp.ndarray samples,
               cnp.ndarray by_sample, cnp.ndarray rows, threads, bint quick=True):
    """Pool each box of `x`, which is not empty, into its row of `rows`.

    `corners` has each box's first x and y cell and then its last, `samples` its sample, and
    `by_sample` the order that sorts `samples`. All three are contiguous int64.
    """
    cdef const int64_t* order = <int64_t*>cnp.PyArray_DATA(by_sample)
    cdef const int64_t* sample_of = <int64_t*>cnp.PyArray_DATA(samples)
    cdef Py_ssize_t first = 0, last, count = cnp.PyArray_SIZE(samples)
    cdef BoxCall call = BoxCall.__new__(BoxCall)
    call.pooling, call.x, call.rows, call.queue = pooling, x, rows, new_queue(threads)
    call.corners = <int64_t*>cnp.PyArray_DATA(corners)
    call.precise = find_loops(pooling.reduction, pooling.skips_nan, x, PRECISE)
    call.quick = find_loops(pooling.reduction, pooling.skips_nan, x, QUICK) if quick else NULL
    while first < count:
        last = first + 1
        while (last < count and sample_of[order[last]] == sample_of[order[first]]
               and (last - first) * pooling.bins < BINS_AT_ONCE):
            last += 1
        call.add_boxes(sample_of[order[first]], order + first, last - first)
        first = last
    call.queue.run()
    if call.queue.overflowed and call.quick and has_overflowed(rows):
        precise = rows.copy()
        pool_boxes(pooling, x, corners, samples, by_sample, precise, threads, False)
        mend_overflows(rows, precise)
