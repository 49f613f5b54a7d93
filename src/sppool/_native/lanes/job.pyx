"""The job that pools blocks of planes: fill the mosaic, run the program, store the bins."""

cimport cython
from libc.string cimport memset

from sppool._native.arrays.loops cimport Bins, Step, Target, ceil_div
from sppool._native.arrays.maps cimport (CHANNELS_LAST, PLANAR, Block, block_at, count_blocks, store,
                                  target_of)
from sppool._native.lanes.plan cimport BANDS
from sppool._native.lanes.program cimport bins_of
from sppool._native.threads.schedule cimport Buffer, allocate
from sppool._native.lanes.walks cimport count_units, fill, walk_scratch_bytes

cdef enum:
    MAX_PIXEL_BYTES = 4 << 10  # of the channels in a block
    FIRST_CACHE = 32 << 10
    SECOND_CACHE = 768 << 10
    MAX_PLANAR_VECTORS = 4     # as many as Loops.combine serves with one step

# Rough nanoseconds.
cdef double WORK_PER_BLOCK = 20, WORK_PER_BYTE = 0.01, WORK_PER_STAGED_CELL = 0.3
cdef double WORK_PER_SLOT = 0.3, WORK_PER_STEP = 1, WORK_PER_BIN = 2

cdef enum Duty:
    FILL = 1
    FINISH = 2


@cython.final
@cython.no_gc
cdef class MosaicJob(Job):
    """A task is a block or, once the job is split, a unit of one; a follower then finishes them."""

    cdef Pooling pooling
    cdef MosaicPlan plan
    cdef Map map
    cdef Output output
    cdef Py_ssize_t block_planes, block_bytes
    cdef int duties
    cdef Buffer all_slots  # those of all blocks, once the job is split

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
        cdef Py_ssize_t index, units = count_units(self.plan)
        cdef Py_ssize_t per_block = units if self.duties == FILL else 1
        cdef Py_ssize_t first_unit = 0, last_unit = units
        cdef char* slots = scratch
        cdef Block block
        for index in range(first // per_block, ceil_div(last, per_block)):
            block = block_at(&self.map, self.block_planes, index)
            if self.all_slots is not None:
                slots = self.all_slots.data + index * self.block_bytes
                first_unit = max(first - index * units, 0)
                last_unit = min(last - index * units, units)
            if self.duties & FILL:
                fill(&self.map, self.plan, &block, slots + self.map.loops.slot_bytes, first_unit,
                     last_unit, scratch + self.block_bytes)
            if self.duties & FINISH:
                self.finish(&block, slots)

    cdef void finish(self, const Block* block, char* slots) noexcept nogil:
        cdef const Map* m = &self.map
        cdef Py_ssize_t i, pitch = self.plan.program.pitch
        cdef Py_ssize_t vectors = ceil_div(block.planes, m.loops.lanes)
        cdef Target target
        cdef Bins bins
        for i in range(vectors):
            memset(slots + i * pitch, 0, m.loops.slot_bytes)
        m.loops.combine(slots, pitch, vectors, self.plan.program.steps.data(),
                        self.plan.program.runs.data())
        for i in range(<Py_ssize_t>self.pooling.levels.size()):
            target = target_of(m, &self.output, &self.pooling.levels[i], block)
            bins = bins_of(self.plan.program, &self.pooling.levels[i])
            store(m, &self.output, &target, slots, pitch, &bins)

    cdef int split(self, double most_work) except -1:
        cdef Py_ssize_t units = count_units(self.plan)
        if units < 2:
            return 0
        cdef MosaicJob follower = mosaic_job(self.pooling, self.plan, &self.map, &self.output)
        # There are few blocks, since each is so much work.
        self.all_slots = follower.all_slots = allocate(self.tasks * self.block_bytes)
        self.duties, follower.duties, self.follower = FILL, FINISH, follower
        follower.work_per_task = finishing_work(self.plan, &self.map, self.block_planes)
        self.tasks *= units
        self.work_per_task /= units
        return 0


cdef double finishing_work(MosaicPlan plan, const Map* m, Py_ssize_t planes) noexcept:
    return ceil_div(planes, m.loops.lanes) * (WORK_PER_STEP * plan.program.steps.size()
                                              + WORK_PER_BIN * plan.program.bins.size())


cdef double block_work(MosaicPlan plan, const Map* m, Py_ssize_t planes, bint backwards) noexcept:
    cdef double per_cell = WORK_PER_BYTE * m.itemsize + WORK_PER_STAGED_CELL * m.staged
    if plan.walk == BANDS or m.loops.divides or backwards:
        per_cell += WORK_PER_SLOT / m.loops.lanes
    return (WORK_PER_BLOCK + plan.cells * min(planes, m.planes) * per_cell
            + finishing_work(plan, m, planes))


cdef Py_ssize_t mosaic_nbytes(MosaicPlan plan) noexcept:
    return 2048 + plan.program.steps.capacity() * sizeof(Step) + plan.program.bins.capacity() * 64


cdef Py_ssize_t vectors_per_block(MosaicPlan plan, const Map* m) noexcept:
    cdef Py_ssize_t most, vectors = 1, all_vectors = ceil_div(m.planes, m.loops.lanes)
    if m.memory == CHANNELS_LAST:
        most = min(MAX_PIXEL_BYTES // (m.loops.lanes * m.itemsize),
                   SECOND_CACHE // plan.program.pitch)
        return ceil_div(all_vectors, ceil_div(all_vectors, max(most, 1)))
    if m.memory != PLANAR:
        return all_vectors
    if plan.walk == BANDS:
        # A step costs less for each vector when it serves several.
        while (vectors < min(all_vectors, MAX_PLANAR_VECTORS)
               and 2 * vectors * plan.program.pitch <= FIRST_CACHE):
            vectors *= 2
    return vectors


cdef Job mosaic_job(Pooling pooling, MosaicPlan plan, const Map* m, const Output* output):
    cdef MosaicJob job = MosaicJob.__new__(MosaicJob)
    cdef Py_ssize_t vectors = vectors_per_block(plan, m)
    job.pooling, job.plan, job.map, job.output = pooling, plan, m[0], output[0]
    job.block_planes, job.block_bytes = vectors * m.loops.lanes, vectors * plan.program.pitch
    job.duties, job.tasks = FILL | FINISH, count_blocks(m, job.block_planes)
    job.scratch_bytes = job.block_bytes + walk_scratch_bytes(m, plan, job.block_planes)
    job.work_per_task = block_work(plan, m, job.block_planes, output.gradient != NULL)
    return job
