"""Spreading the gradient of means: each kind of plan, run backwards."""

cimport cython
from libc.stdint cimport INT64_MAX, uint32_t
from libc.string cimport memcpy, memset

from sppool._native.arrays.bins cimport (Extent, Group, Lattice, find_group, head_of, overlaps_heavily,
                                  tail_of, width_of)
from sppool._native.arrays.loops cimport Bins, Target, ceil_div
from sppool._native.arrays.maps cimport PLANAR, Block, block_at, count_blocks, target_of
from sppool._native.lanes.job cimport block_work, vectors_per_block
from sppool._native.lanes.plan cimport count_pieces, locate_band, piece_at
from sppool._native.lanes.program cimport bins_of

cdef enum:
    CELLS_AT_ONCE = 256
    BINS_AT_ONCE = 1 << 12  # times planes
    PLANES_AT_ONCE = 16     # if they are adjacent
cdef double WORK_PER_CELL = 0.5, WORK_PER_BIN = 2


@cython.final
@cython.no_gc
cdef class MosaicSpread(Job):
    """A task is a piece of a block."""

    cdef Pooling pooling
    cdef MosaicPlan plan
    cdef Map map
    cdef Output output
    cdef Py_ssize_t block_planes

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* slots) noexcept nogil:
        cdef Py_ssize_t pieces = count_pieces(self.plan), per_band = self.plan.pieces[2]
        cdef Py_ssize_t index, vector, band, start, stop
        cdef Block block
        for index in range(first // pieces, ceil_div(last, pieces)):
            block = block_at(&self.map, self.block_planes, index)
            for vector in range(ceil_div(block.planes, self.map.loops.lanes)):
                self.apportion(block, vector, slots + vector * self.plan.program.pitch)
            start, stop = max(first - index * pieces, 0), min(last - index * pieces, pieces)
            for band in range(start // per_band, ceil_div(stop, per_band)):
                self.spread_band(&block, slots + self.map.loops.slot_bytes, band,
                                 max(start - band * per_band, 0),
                                 min(stop - band * per_band, per_band))

    cdef void apportion(self, Block block, Py_ssize_t vector, char* slots) noexcept nogil:
        """Leave in each piece's slot the gradient of any one of its cells."""
        cdef Bins bins
        cdef Target target
        cdef size_t i
        block.first_plane += vector * self.map.loops.lanes
        block.planes = min(block.planes - vector * self.map.loops.lanes, self.map.loops.lanes)
        memset(slots, 0, self.plan.program.pitch)
        for i in range(self.pooling.levels.size()):
            target = target_of(&self.map, &self.output, &self.pooling.levels[i], &block)
            bins = bins_of(self.plan.program, &self.pooling.levels[i])
            self.map.loops.apportion(slots, &target, &bins)
        self.map.loops.uncombine(slots, self.plan.program.steps.data(),
                                 self.plan.program.steps.size())

    cdef void spread_band(self, const Block* block, const char* mosaic, Py_ssize_t band,
                          Py_ssize_t piece, Py_ssize_t last_piece) noexcept nogil:
        cdef const Map* m = &self.map
        cdef uint32_t[CELLS_AT_ONCE] slots
        cdef Bins cells = Bins(&slots[0], NULL, 0)
        cdef Target target = Target(NULL, block.planes, m.plane_stride, m.strides[2], 0, NULL)
        cdef Py_ssize_t z, y, i, x = piece_at(self.plan, 2, piece).start
        cdef Py_ssize_t stop = piece_at(self.plan, 2, last_piece - 1).stop
        cdef Extent layers, rows
        locate_band(self.plan, band, &layers, &rows)
        while x < stop:
            cells.count = min(CELLS_AT_ONCE, stop - x)
            for i in range(cells.count):
                piece += x + i == piece_at(self.plan, 2, piece).stop
                slots[i] = (band * self.plan.pieces[2] + piece) * m.loops.slot_bytes
            for z in range(layers.start, layers.stop):
                for y in range(rows.start, rows.stop):
                    target.first = (<char*>block.data + z * m.strides[0] + y * m.strides[1]
                                    + x * m.strides[2])
                    m.loops.add(&target, mosaic, self.plan.program.pitch, &cells)
            x += cells.count


cdef Job spread_by_mosaic(Pooling pooling, MosaicPlan plan, const Map* m, const Output* output):
    cdef MosaicSpread job = MosaicSpread.__new__(MosaicSpread)
    cdef Py_ssize_t vectors = vectors_per_block(plan, m)
    job.pooling, job.plan, job.map, job.output = pooling, plan, m[0], output[0]
    job.block_planes = vectors * m.loops.lanes
    job.tasks = count_blocks(m, job.block_planes) * count_pieces(plan)
    job.scratch_bytes = vectors * plan.program.pitch
    job.work_per_task = 2 * block_work(plan, m, job.block_planes, True) / count_pieces(plan)
    return job


ctypedef fused real:
    float
    double
    long double


# Some columns of one layer of a level, and the cells below them. Axes are in the map's order.
cdef struct Patch:
    const Map* map
    const char* data
    Py_ssize_t planes
    Lattice lattice
    bint overlaps[3]
    Target target
    Py_ssize_t bin_strides[3]


cdef inline Group next_group(const Patch* patch, int axis, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t last = patch.lattice.counts[axis] if patch.overlaps[axis] else first + 1
    return find_group(patch.lattice.extents[axis], first, last, INT64_MAX // 2)


cdef inline void add_to_cells(const Patch* patch, real* row, Extent cells,
                              const real* values) noexcept nogil:
    cdef Py_ssize_t x, plane, pixel = patch.map.strides[2] // sizeof(real)
    cdef real value = values[0]
    if patch.map.memory == PLANAR:
        for x in range(cells.start, cells.stop):
            row[x] += value
    else:
        for x in range(cells.start, cells.stop):
            for plane in range(patch.planes):
                row[x * pixel + plane] += values[plane]


cdef void add_to_row(const Patch* patch, real* row, const real* values) noexcept nogil:
    """Add to each cell the values of all bins that hold it. A head gets those of the bins up to
    its own, and a tail those from its own on."""
    cdef const Extent* columns = patch.lattice.extents[2]
    cdef Py_ssize_t i, plane, first = 0, planes = patch.planes
    cdef real[PLANES_AT_ONCE] running
    cdef Group group
    if not patch.overlaps[2]:
        for i in range(patch.lattice.counts[2]):
            add_to_cells(patch, row, columns[i], values + i * planes)
        return
    while first < patch.lattice.counts[2]:
        group = next_group(patch, 2, first)
        memset(running, 0, sizeof(running))
        for i in range(first, first + group.count):
            for plane in range(planes):
                running[plane] += values[i * planes + plane]
            add_to_cells(patch, row, head_of(columns, group, i), &running[0])
        memset(running, 0, sizeof(running))
        for i in range(first + group.count - 1, first, -1):
            for plane in range(planes):
                running[plane] += values[i * planes + plane]
            add_to_cells(patch, row, tail_of(columns, group, i), &running[0])
        first += group.count


cdef inline double size_of(const Patch* patch, int axis, Py_ssize_t index) noexcept nogil:
    return patch.lattice.kernels[axis] or width_of(patch.lattice.extents[axis][index])


cdef void pass_on(const Patch* patch, Py_ssize_t row, Extent rows, real* running) noexcept nogil:
    """Add a row of bins to the running values, and then those to some rows of cells."""
    cdef const Map* m = patch.map
    cdef const char* bins = patch.target.first + row * patch.bin_strides[1]
    cdef double size = size_of(patch, 0, 0) * size_of(patch, 1, row)
    cdef Py_ssize_t i, plane, z, y
    cdef real gradient
    for i in range(patch.lattice.counts[2]):
        for plane in range(patch.planes):
            memcpy(&gradient, bins + i * patch.bin_strides[2] + plane * patch.target.lane_stride,
                   sizeof(real))
            running[i * patch.planes + plane] += gradient / <real>(size * size_of(patch, 2, i))
    for z in range(patch.lattice.extents[0].start, patch.lattice.extents[0].stop):
        for y in range(rows.start, rows.stop):
            add_to_row(patch, <real*>(patch.data + z * m.strides[0] + y * m.strides[1]), running)


cdef void spread_patch(const Patch* patch, real* running) noexcept nogil:
    """Rows are passed on as add_to_row passes on columns."""
    cdef const Extent* rows = patch.lattice.extents[1]
    cdef Py_ssize_t i, first = 0, nbytes = patch.lattice.counts[2] * patch.planes * sizeof(real)
    cdef Group group
    while first < patch.lattice.counts[1]:
        group = next_group(patch, 1, first)
        memset(running, 0, nbytes)
        for i in range(first, first + group.count):
            pass_on(patch, i, head_of(rows, group, i), running)
        memset(running, 0, nbytes * (group.count > 1))
        for i in range(first + group.count - 1, first, -1):
            pass_on(patch, i, tail_of(rows, group, i), running)
        first += group.count


@cython.final
@cython.no_gc
cdef class RowSpread(Job):
    """A task is a block."""

    cdef Pooling pooling
    cdef Edges edges
    cdef Map map
    cdef Output output
    cdef Py_ssize_t block_planes

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
        cdef Py_ssize_t index
        cdef size_t level
        cdef Block block
        for index in range(first, last):
            block = block_at(&self.map, self.block_planes, index)
            for level in range(self.edges.levels.size()):
                self.spread_level(&block, level, scratch)

    cdef void spread_level(self, const Block* block, size_t level, char* scratch) noexcept nogil:
        cdef const Lattice* whole = &self.edges.levels[level]
        cdef Target target = target_of(&self.map, &self.output, &self.pooling.levels[level], block)
        cdef Py_ssize_t[3] strides = [whole.counts[1] * whole.counts[2], whole.counts[2], 1]
        cdef Py_ssize_t axis, named, z, part, first, at_once = BINS_AT_ONCE // block.planes
        cdef const int* axes = self.map.axes
        cdef Patch patch
        patch.map, patch.data, patch.planes = &self.map, block.data, block.planes
        patch.target = target
        for axis in range(3):
            named = axes[axis]
            patch.lattice.extents[axis] = whole.extents[named]
            patch.lattice.counts[axis] = whole.counts[named]
            patch.lattice.kernels[axis] = whole.kernels[named]
            patch.bin_strides[axis] = strides[named] * target.bin_stride
            patch.overlaps[axis] = overlaps_heavily(whole.extents[named], whole.counts[named])
        for z in range(whole.counts[axes[0]]):
            for part in range(ceil_div(whole.counts[axes[2]], at_once)):
                first = part * at_once
                patch.lattice.extents[0] = whole.extents[axes[0]] + z
                patch.lattice.extents[2] = whole.extents[axes[2]] + first
                patch.lattice.counts[2] = min(at_once, whole.counts[axes[2]] - first)
                patch.target.first = (target.first + z * patch.bin_strides[0]
                                      + first * patch.bin_strides[2])
                if self.map.itemsize == sizeof(float):
                    spread_patch(&patch, <float*>scratch)
                elif self.map.itemsize == sizeof(double):
                    spread_patch(&patch, <double*>scratch)
                else:
                    spread_patch(&patch, <long double*>scratch)


cdef Job spread_by_rows(Pooling pooling, Edges edges, const Map* m, const Output* output):
    cdef RowSpread job = RowSpread.__new__(RowSpread)
    cdef double cells = <double>m.sizes[0] * m.sizes[1] * m.sizes[2] * edges.levels.size()
    job.pooling, job.edges, job.map, job.output = pooling, edges, m[0], output[0]
    job.block_planes = 1 if m.memory == PLANAR else min(m.planes, PLANES_AT_ONCE)
    job.tasks, job.scratch_bytes = count_blocks(m, job.block_planes), BINS_AT_ONCE * m.itemsize
    job.work_per_task = job.block_planes * (WORK_PER_CELL * cells + WORK_PER_BIN * pooling.bins)
    return job
