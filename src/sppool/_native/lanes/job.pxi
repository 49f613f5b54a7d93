# The job: walk a block of planes, run the program, and deliver the bins.

from sppool._native.arrays.loops cimport Place
from sppool._native.arrays.maps cimport PLANAR, SECOND_CACHE, WIDEST_VECTOR, deliver, place_of

cdef enum:
    MAX_PIXEL_BYTES = 16 << 10  # of the channels in a block
    FIRST_CACHE = 32 << 10
    MAX_PLANAR_VECTORS = 4     # as many as Loops.combine serves with one step


@cython.final
@cython.no_gc
cdef class LaneJob(BlockJob):
    cdef LanePlan plan

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* scratch) noexcept nogil:
        cdef char* slots = partials + self.map.loops.slot_bytes  # after the program's slot 0
        if first == last:
            return
        if self.plan.walk == PIXELS:
            walk_pixels(&self.map, self.plan, block, slots, first, last, scratch)
        elif self.plan.walk == STRIPS:
            walk_strips(&self.map, self.plan, block, slots, first, last, scratch)
        elif self.plan.walk == SEQUENCES:
            walk_sequences(&self.map, self.plan, block, slots, first, last, scratch)
        else:
            walk_bands(&self.map, self.plan, block, slots, scratch)

    cdef void finish(self, const Block* block, char* partials, char* scratch) noexcept nogil:
        cdef char* slots = partials
        cdef const Map* m = &self.map
        cdef Py_ssize_t i, pitch = self.plan.program.pitch
        cdef Py_ssize_t vectors = ceil_div(block.planes, m.loops.lanes)
        cdef Place place
        cdef Bins bins
        m.loops.combine(slots, pitch, vectors, self.plan.program.steps.data(),
                        self.plan.program.batches.data())
        for i in range(<Py_ssize_t>self.pooling.levels.size()):
            place = place_of(m, &self.result, &self.pooling.levels[i], block)
            bins = self.plan.program.bins_of(&self.pooling.levels[i])
            deliver(m, &self.result, &place, slots, pitch, &bins)


cdef Py_ssize_t vectors_per_block(LanePlan plan, const Map* m) noexcept:
    cdef Py_ssize_t most, vectors = 1, all_vectors = ceil_div(m.planes, m.loops.lanes)
    if m.memory == CHANNELS_LAST:  # blocks of equal size, with as much of a pixel as fits
        most = min(MAX_PIXEL_BYTES // (m.loops.lanes * m.itemsize),
                   SECOND_CACHE // plan.program.pitch)
        return ceil_div(all_vectors, ceil_div(all_vectors, max(most, 1)))
    if m.memory != PLANAR:
        return all_vectors
    if plan.walk != STRIPS:
        # A step costs less for each vector when it serves several.
        while (vectors < min(all_vectors, MAX_PLANAR_VECTORS)
               and 2 * vectors * plan.program.pitch <= FIRST_CACHE):
            vectors *= 2
    return vectors


cdef BlockJob new_lane_job(LanePlan plan, const Map* m):
    cdef LaneJob job = LaneJob.__new__(LaneJob)
    cdef Py_ssize_t vectors = vectors_per_block(plan, m)
    job.plan, job.map = plan, m[0]
    job.block_planes, job.parts = vectors * m.loops.lanes, count_parts(plan)
    job.partials_bytes = ceil_div(vectors * plan.program.pitch, WIDEST_VECTOR) * WIDEST_VECTOR
    job.working_bytes = walk_scratch_bytes(m, plan, job.block_planes)
    return job
