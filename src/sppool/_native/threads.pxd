# Jobs, and the queue that shares their tasks among threads. Nothing here knows of pooling.

cdef class Job:
    cdef Py_ssize_t tasks, scratch_bytes
    cdef double work_per_task  # rough nanoseconds, which steer threads and never a result
    cdef Py_ssize_t nbytes     # roughly the memory that it keeps alive

    # Runs tasks from `first` up to `last`. The scratch starts a cache line.
    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil
    # Called if a task is more work than `most_work`. The job may then cut its tasks smaller,
    # and may return a job that must run once all of those are done.
    cdef Job split(self, double most_work)


cdef class Queue:
    cdef list jobs
    cdef Py_ssize_t nbytes
    cdef object threads
    cdef bint overflowed  # whether any floating-point operation did

    # It runs when it is full, so that memory stays bounded.
    cdef int add(self, Job job) except -1
    cdef int run(self) except -1


cdef class Buffer:
    cdef void* allocation
    cdef char* data  # starts a cache line


cdef Queue new_queue(threads)
cdef Buffer allocate(Py_ssize_t size)
