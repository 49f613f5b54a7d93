# Jobs, and the parallel loop that shares their tasks among threads.

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.math cimport ceil
from libc.stdlib cimport free, malloc

# Each thread does this much between two looks at Ctrl-C.
cdef double WORK_PER_ROUND = 4e6
cdef double WORK_PER_SHARE = 50e3


cdef struct Job:
    void (*run)(const Job*, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil
    Py_ssize_t tasks, scratch_bytes
    double work_per_task, work_before
    Map map
    void* part
    void* plan
    Py_ssize_t group  # blocks of lanes that one task pools
    char* grids       # those of all blocks, where threads share the reading of a block
    # The rows of output, or of the gradient that arrives for them.
    char* vectors
    Py_ssize_t row_bytes, itemsize, channels
    char* gradient


@cython.final
cdef class Buffer:
    """Memory that starts a cache line."""

    cdef void* allocation
    cdef char* data

    def __dealloc__(self):
        free(self.allocation)


cdef Buffer allocate(Py_ssize_t size):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.allocation = malloc(size + 64)
    if buffer.allocation == NULL:
        raise MemoryError(f"cannot allocate {size} bytes of scratch memory")
    buffer.data = <char*>buffer.allocation + (-<uintptr_t>buffer.allocation & 63)
    return buffer


cdef inline Py_ssize_t task_at(const Job* job, double work) noexcept nogil:
    return <Py_ssize_t>min(max(ceil((work - job.work_before) / job.work_per_task), 0), job.tasks)


cdef double run_share(const Job* jobs, Py_ssize_t count, double start, double stop,
                      char* scratch) noexcept nogil:
    """Run the tasks that begin between two points of the total work, and return their work."""
    cdef double done = 0
    cdef Py_ssize_t first, last, middle, job = 0, after = count
    while after - job > 1:
        middle = (job + after) // 2
        if jobs[middle].work_before <= start:
            job = middle
        else:
            after = middle
    while job < count and jobs[job].work_before < stop:
        first, last = task_at(&jobs[job], start), task_at(&jobs[job], stop)
        if first < last:
            jobs[job].run(&jobs[job], first, last, scratch)
            done += (last - first) * jobs[job].work_per_task
        job += 1
    return done


cdef double total_work(vector[Job]& jobs) noexcept:
    cdef double work = 0
    cdef size_t i
    for i in range(jobs.size()):
        jobs[i].work_before = work
        work += jobs[i].tasks * jobs[i].work_per_task
    return work


cdef void run_round(const Job* jobs, Py_ssize_t count, Py_ssize_t first, Py_ssize_t last,
                    double each, int team, char* scratch, Py_ssize_t scratch_bytes) noexcept:
    """Run these shares on a team, and compare it with the calling thread's own pace."""
    cdef double began = omp_get_wtime(), started, done, work = 0, own_work = 0, own_seconds = 0
    cdef Py_ssize_t share
    for share in prange(first, last, schedule="dynamic", num_threads=team, nogil=True):
        started = omp_get_wtime()
        done = run_share(jobs, count, share * each, (share + 1) * each,
                         scratch + omp_get_thread_num() * scratch_bytes)
        work += done
        if omp_get_thread_num() == 0:
            own_work += done
            own_seconds += omp_get_wtime() - started
    if own_work:
        judge_team(omp_get_wtime() - began, own_seconds * work / own_work)


cdef int run_jobs(vector[Job]& jobs, int team) except -1:
    if jobs.empty():
        return 0
    cdef const Job* first = jobs.data()
    cdef Py_ssize_t i, count = jobs.size(), scratch_bytes = 0
    for i in range(count):
        scratch_bytes = max(scratch_bytes, first[i].scratch_bytes)
    scratch_bytes = ceil_div(scratch_bytes, 128) * 128
    cdef Buffer buffer = allocate(team * scratch_bytes)
    cdef char* scratch = buffer.data

    cdef double work = total_work(jobs)
    cdef Py_ssize_t shares = team * <Py_ssize_t>min(max(work / team / WORK_PER_SHARE, 1), 32)
    cdef Py_ssize_t rounds = <Py_ssize_t>ceil(work / team / WORK_PER_ROUND)
    cdef double each = ceil(work / rounds / shares)
    for i in range(rounds):
        if i:
            PyErr_CheckSignals()
        if team > 1:
            run_round(first, count, i * shares, (i + 1) * shares, each, team,
                      scratch, scratch_bytes)
        else:
            with nogil:
                run_share(first, count, i * shares * each, (i + 1) * shares * each, scratch)
    return 0
