"""Choosing between the two kinds of plan, and finding plans again."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memset

from sppool._native.arrays.bins cimport lay_edges, overlap_of, widest
from sppool._native.calls.cache cimport recall, remember
from sppool._native.arrays.loops cimport ceil_div
from sppool._native.arrays.maps cimport PLANAR, describe, length_of
from sppool._native.lanes.job cimport mosaic_job, mosaic_nbytes
from sppool._native.lanes.plan cimport (BANDS, COUNTED_OUTER, LEAST_STRIP_BAND, PIECES, ROWS,
                                         RUNS, Walk, choose_walk, complete_plan, count_pieces,
                                         cut_map, length_along)
from sppool._native.by_axis.plan cimport estimate_rows, plan_rows
from sppool._native.by_axis.job cimport row_job

cnp.import_array()

cdef enum:
    MAX_MOSAIC_BINS = 1 << 13
    MAX_MOSAIC_PIECES = 1 << 14
    MAX_MOSAIC_MERGES = 1 << 17
    WRAPPED_COLUMNS = 128  # about, in the strip of a wide piece
    INTERLEAVED_COLUMNS = 2  # of a piece; ROWS spends as much on the rest, to separate channels
    STRIP_PASSES = 2       # over its columns, where the other walks make one
    ALL_WALKS = -1
# Rough nanoseconds, on the scale of estimate_rows.
cdef double WORK_PER_BYTE = 0.012, WORK_PER_STAGED_CELL = 0.3
cdef double WORK_PER_FOLD = 16, WORK_PER_COLUMN = 1, WORK_PER_MERGE = 0.3, WORK_PER_BIN = 1.2
cdef double WORK_TO_PLAN_A_SLOT = 12, FREE_PLANNING = 25e3

cdef int allowed_walks = ALL_WALKS
cdef list walks = None


def force(int allowed, list log):
    """See hook.py."""
    global allowed_walks, walks
    allowed_walks, walks = allowed, log


@cython.final
@cython.no_gc
cdef class Plan:
    pass


cdef double count_merges(MosaicPlan plan, const Map* m, Edges edges) noexcept:
    """About how many slots the program will merge."""
    cdef double most_overlap = 1, overlap
    cdef int axis
    for level in edges.levels:
        overlap = 1
        for axis in range(3):
            overlap += max(overlap_of(level.extents[axis], level.counts[axis]) - 1, 0)
        most_overlap = max(most_overlap, overlap)
    return count_pieces(plan) * most_overlap


cdef bint mosaic_wins(MosaicPlan plan, Walk walk, Pooling pooling, const Map* m,
                      Edges edges) noexcept:
    cdef double merges = count_merges(plan, m, edges), folds = 0
    if count_pieces(plan) > MAX_MOSAIC_PIECES or merges > MAX_MOSAIC_MERGES:
        return False
    if not allowed_walks & 1 << ROWS or plan.cells == 0:
        return True
    cdef double bands = plan.pieces[0] * plan.pieces[1], slots = count_pieces(plan)
    cdef double vectors = ceil_div(m.planes, m.loops.lanes), width = length_along(plan, 2)
    cdef double columns = bands * width
    if walk == BANDS:
        slots = columns
    elif walk == RUNS:
        columns = 2 * m.loops.lanes * slots
    elif walk == PIECES:  # which loads a vector for each pixel, however few its channels
        folds = slots
        columns = plan.cells * WORK_PER_MERGE * (1 - m.planes / vectors / m.loops.lanes)
    else:
        folds = bands * (m.planes if m.memory == PLANAR else 1)
        if width >= LEAST_STRIP_BAND * plan.pieces[2]:  # its pieces are wrapped
            columns = min(columns, WRAPPED_COLUMNS * slots)
        if m.memory != PLANAR:
            columns = min(columns, INTERLEAVED_COLUMNS * slots)
        columns *= STRIP_PASSES
    cdef double per_cell = WORK_PER_BYTE * m.itemsize + WORK_PER_STAGED_CELL * m.staged
    cdef double work = per_cell * plan.cells * m.planes + WORK_PER_FOLD * folds + vectors * (
        WORK_PER_COLUMN * columns + WORK_PER_MERGE * merges + WORK_PER_BIN * pooling.bins)
    # The first call at a size should not take far longer than the next.
    cdef double outer = min(m.outer, COUNTED_OUTER)
    cdef double planning = WORK_TO_PLAN_A_SLOT * (max(slots, merges) + pooling.bins) - FREE_PLANNING
    return max(work * outer, planning) <= estimate_rows(m, edges) * m.planes * outer


cdef double largest_bin(Edges edges) noexcept:
    cdef double largest = 0, cells
    cdef int axis
    for level in edges.levels:
        cells = 1
        for axis in range(3):
            cells *= widest(level.extents[axis], level.counts[axis])
        largest = max(largest, cells)
    return largest


cdef Plan make_plan(Pooling pooling, const Map* m, Edges edges, Purpose purpose):
    cdef Plan plan = Plan.__new__(Plan)
    cdef MosaicPlan mosaic
    cdef Walk walk = ROWS
    cdef double depth = 0
    plan.nbytes = 256
    if m.loops.quick and purpose == POOLING and largest_bin(edges) > m.loops.most_cells:
        return plan
    if pooling.bins <= MAX_MOSAIC_BINS and allowed_walks != 1 << ROWS:
        mosaic = cut_map(m, edges)
        walk = choose_walk(mosaic, m, allowed_walks)
        if not mosaic_wins(mosaic, walk, pooling, m, edges):
            walk = ROWS
        elif purpose == SPREADING:  # which starts from a slot for each piece
            walk = PIECES
    if walk != ROWS:
        complete_plan(mosaic, walk, pooling, m, edges)
        plan.mosaic, plan.nbytes, depth = mosaic, mosaic_nbytes(mosaic), mosaic.depth
    elif purpose == SPREADING:
        plan.edges, plan.nbytes = edges, 1024 + edges.extents.size() * sizeof(Extent)
    else:
        plan.rows = plan_rows(m, edges, pooling.channels_fastest, purpose == POOLING)
        plan.nbytes, depth = plan.rows.nbytes, plan.rows.depth
    plan.accurate = purpose != POOLING or depth <= m.loops.most_depth
    if walks is not None and plan.accurate:
        walks.append(walk)
    return plan


cdef Job pooling_job(Pooling pooling, Plan plan, const Map* m, const Output* output):
    cdef Job job
    if plan.mosaic is not None:
        job = mosaic_job(pooling, plan.mosaic, m, output)
    else:
        job = row_job(pooling, plan.rows, m, output)
    job.nbytes = plan.nbytes
    return job


# All that a plan depends on.
cdef struct Key:
    const void* axes[3]
    const Loops* loops
    Py_ssize_t planes, outer, pixel_stride
    char slowest_axes[2]
    char memory, purpose, swapped, adjacent, across_samples


@cython.final
@cython.no_gc
cdef class Maps:
    cdef bint advance(self) except -1:
        cdef Py_ssize_t samples
        self.row = self.next_row
        while self.index < len(self.arrays):
            samples = 0 if self.index < 0 else length_of(self.pooling, self.arrays[self.index], 0)
            if self.crops and self.sample + 1 < samples:
                self.sample += 1
                self.next_row += 1
                return True
            self.index, self.sample = self.index + 1, -1
            if not self.crops and self.index < len(self.arrays):
                self.next_row += length_of(self.pooling, self.arrays[self.index], 0)
                return True
        return False

    cdef Plan find_plan(self, cnp.ndarray x, const Loops* loops, Purpose purpose, Map* m):
        cdef int axis, ndim = self.pooling.ndim
        m[0] = describe(self.pooling, x, loops, self.sample,
                        self.crops + self.row * ndim if self.crops else NULL)
        if m.planes == 0 or m.outer == 0:
            return None
        cdef Key key
        cdef Py_ssize_t[3] sizes
        memset(&key, 0, sizeof(key))
        for axis in range(3):
            sizes[m.axes[axis]] = m.sizes[axis]
        for axis in range(ndim):
            laid = (<dict>self.axes[axis])[sizes[3 - ndim + axis]]
            key.axes[axis] = <void*>laid
        key.loops, key.planes, key.outer = loops, m.planes, min(m.outer, COUNTED_OUTER)
        key.pixel_stride = 0 if m.memory == PLANAR else m.strides[2]
        key.slowest_axes, key.memory, key.purpose = [m.axes[0], m.axes[1]], m.memory, purpose
        key.swapped, key.adjacent = m.swapped, m.cell_stride == m.itemsize
        key.across_samples = m.lanes_are_samples
        cdef bytes packed = PyBytes_FromStringAndSize(<char*>&key, sizeof(key))
        cdef Plan plan = recall(packed)
        if plan is None:
            axes = tuple([<object>key.axes[axis] for axis in range(ndim)])
            plan = make_plan(self.pooling, m, lay_edges(self.pooling, axes), purpose)
            plan.axes = axes
            remember(packed, plan, plan.nbytes + sum([each.nbytes for each in axes]))
        return plan


cdef Maps visit(Pooling pooling, list arrays, list axes, cnp.ndarray crops):
    cdef Maps maps = Maps.__new__(Maps)
    maps.pooling, maps.arrays, maps.axes = pooling, arrays, axes
    maps.index = maps.sample = -1
    if crops is not None:
        maps.crops = <const Extent*>cnp.PyArray_DATA(crops)
    return maps
