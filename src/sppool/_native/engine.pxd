# What every engine offers: plans, and the jobs that carry them out a block of planes at a time.

from sppool._native.arrays.bins cimport Pooling
from sppool._native.arrays.maps cimport Block, Map, Result
from sppool._native.threads cimport Buffer, Job


# An order of reading a map. The last is the engine `by_axis`, and the others are in `lanes`.
cpdef enum Walk:
    BANDS      # small planes, whose rows are merged between cuts and then transposed
    SEQUENCES  # pieces whose cells lie end to end, as in a signal or a whole plane
    STRIPS     # long rows, merged into strips in the order of memory
    PIXELS     # many channels last, which are lanes as they lie
    DIRECT     # the same for extremes, if the result has its channels last too
    BY_AXIS    # fine grids and few planes


# A block is read in parts, which threads can share. They may leave partial results,
# from which the block is then finished.
cdef class BlockJob(Job):
    cdef Pooling pooling
    cdef Map map
    cdef Result result
    cdef Py_ssize_t block_planes, parts
    cdef Py_ssize_t partials_bytes, working_bytes  # for one block; the first is whole cache lines
    cdef bint parts_collide                      # so that one thread must run them all
    cdef Buffer all_partials                       # those of every block, once the job is split

    cdef void run_parts(self, const Block* block, Py_ssize_t first, Py_ssize_t last, char* partials,
                        char* scratch) noexcept nogil
    cdef void finish(self, const Block* block, char* partials, char* scratch) noexcept nogil


# How to pool any map of one size, dtype and memory layout.
cdef class Plan:
    cdef Py_ssize_t nbytes
    cdef double depth           # the most merges that any cell goes through
    cdef double work_per_plane  # rough nanoseconds

    # The engine sets the job's map, block_planes, parts and bytes.
    cdef BlockJob new_job(self, const Map* m, const Result* result)
    cdef Job job_for(self, Pooling pooling, const Map* m, const Result* result)
