"""Running an engine's blocks: whole, or in parts and then finished."""

cimport cython

from sppool._native.arrays.loops cimport ceil_div
from sppool._native.arrays.maps cimport block_at, count_blocks
from sppool._native.threads cimport allocate

cdef double FINISHING_NS_PER_BYTE = 0.03  # of the partial results


@cython.no_gc
cdef class BlockJob(Job):
    """A task is a block or, once the job is split, a part of one."""

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* scratch) noexcept nogil:
        pass

    cdef void finish(self, const Block* block, char* partials, char* scratch) noexcept nogil:
        pass

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
        cdef Py_ssize_t index, before
        cdef Block block
        if self.all_partials is None:
            for index in range(first, last):
                block = block_at(&self.map, self.block_planes, index)
                self.run_parts(&block, 0, self.parts, scratch, scratch + self.partials_bytes)
                self.finish(&block, scratch, scratch + self.partials_bytes)
            return
        for index in range(first // self.parts, ceil_div(last, self.parts)):
            block, before = block_at(&self.map, self.block_planes, index), index * self.parts
            self.run_parts(&block, max(first - before, 0), min(last - before, self.parts),
                           self.all_partials.data + index * self.partials_bytes, scratch)

    cdef Job split(self, double most_work):
        if self.parts < 2 or self.parts_collide:
            return None
        cdef Finishing finishing = Finishing.__new__(Finishing)
        finishing.job, finishing.tasks = self, self.tasks
        finishing.work_per_task = 1 + FINISHING_NS_PER_BYTE * self.partials_bytes
        # There are few blocks, since each is so much work.
        self.all_partials = allocate(self.tasks * self.partials_bytes)
        self.scratch_bytes = finishing.scratch_bytes = self.working_bytes
        self.tasks *= self.parts
        self.work_per_task /= self.parts
        return finishing if self.partials_bytes else None


@cython.final
@cython.no_gc
cdef class Finishing(Job):
    """A task is a block of a job that was split."""

    cdef BlockJob job

    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
        cdef Py_ssize_t index
        cdef Block block
        for index in range(first, last):
            block = block_at(&self.job.map, self.job.block_planes, index)
            self.job.finish(&block, self.job.all_partials.data + index * self.job.partials_bytes,
                            scratch)


@cython.no_gc
cdef class Plan:
    cdef BlockJob new_job(self, const Map* m, const Result* result):
        raise NotImplementedError

    cdef Job job_for(self, Pooling pooling, const Map* m, const Result* result):
        cdef BlockJob job = self.new_job(m, result)
        job.pooling, job.result, job.nbytes = pooling, result[0], self.nbytes
        job.tasks = count_blocks(&job.map, job.block_planes)
        job.scratch_bytes = job.partials_bytes + job.working_bytes
        job.work_per_task = 1 + self.work_per_plane * m.planes * m.outer / job.tasks
        return job
