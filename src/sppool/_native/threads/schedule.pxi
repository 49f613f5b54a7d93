# Running jobs. Their work is cut into equal shares, which the threads take in turn. Between rounds
# of shares, Ctrl-C is seen.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.math cimport ceil
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libcpp.vector cimport vector


cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    const int FE_OVERFLOW
    int fegetenv(fenv_t*)
    int fesetenv(const fenv_t*)
    int fetestexcept(int)
    int feclearexcept(int)

cdef enum:
    MAX_JOBS = 4096
    MAX_QUEUED_BYTES = 8 << 20
    TASKS_PER_MEMBER = 4  # at the least, so that the members finish together
    MAX_SHARES_PER_MEMBER = 32
    APART = 128           # bytes between what two threads write
cdef double WORK_PER_ROUND = 10e6  # for each member
cdef double MAX_WORK_PER_TASK = 25e6
cdef double WORK_PER_SHARE = 50e3

cdef object runs = None


def record_runs(log):
    """See hook.py."""
    global runs
    runs = log


@cython.no_gc
cdef class Job:
    cdef void run(self, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
        pass

    cdef Job split(self, double most_work):
        return None


@cython.final
cdef class Buffer:
    def __dealloc__(self):
        free(self.allocation)


cdef Buffer allocate(Py_ssize_t size):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.allocation = malloc(size + 64)
    if buffer.allocation == NULL:
        raise MemoryError(f"cannot allocate {size} bytes of scratch memory")
    buffer.data = <char*>buffer.allocation + (-<uintptr_t>buffer.allocation & 63)
    return buffer


# The work of all jobs lies end to end, and a share is a stretch of it.
cdef struct Entry:
    PyObject* job
    double work_before


# What one thread did in a round. Each has its own, since OpenMP's reductions take a global lock,
# which a fork could leave held.
cdef struct Tally:
    double work, seconds
    bint overflowed


cdef struct Round:
    const Entry* entries
    Py_ssize_t count
    Py_ssize_t first_share, shares
    atomic[Py_ssize_t] shares_taken
    double work_per_share
    int team, members_seen
    char* scratch  # for each member, a Tally and then its scratch
    Py_ssize_t scratch_pitch
    fenv_t rounding  # the caller's, which may flush denormals


cdef inline Py_ssize_t task_at(const Entry* entry, double work) noexcept nogil:
    cdef double task = ceil((work - entry.work_before) / (<Job>entry.job).work_per_task)
    return <Py_ssize_t>min(max(task, 0), (<Job>entry.job).tasks)


cdef double run_shares(const Round* round, Py_ssize_t first_share, Py_ssize_t last_share,
                       char* scratch) noexcept nogil:
    """Run the tasks that begin in these shares, and return their work."""
    cdef double start = first_share * round.work_per_share, stop = last_share * round.work_per_share
    cdef double done = 0
    cdef Py_ssize_t first, last, middle, index = 0, after = round.count
    cdef const Entry* entry
    while after - index > 1:
        middle = (index + after) // 2
        if round.entries[middle].work_before <= start:
            index = middle
        else:
            after = middle
    while index < round.count and round.entries[index].work_before < stop:
        entry = &round.entries[index]
        first, last = task_at(entry, start), task_at(entry, stop)
        if first < last:
            (<Job>entry.job).run(first, last, scratch)
            done += (last - first) * (<Job>entry.job).work_per_task
        index += 1
    return done


cdef inline Tally* tally_of(const Round* round, int member) noexcept nogil:
    return <Tally*>(round.scratch + member * round.scratch_pitch)


cdef void run_as_member(void* argument, int member) noexcept nogil:
    cdef Round* round = <Round*>argument
    cdef Tally* tally = tally_of(round, member)
    cdef double began = now()
    cdef fenv_t own
    fegetenv(&own)
    fesetenv(&round.rounding)
    cdef Py_ssize_t share = round.first_share + round.shares_taken.fetch_add(1)
    while share < round.first_share + round.shares:
        tally.work += run_shares(round, share, share + 1, <char*>tally + APART)
        share = round.first_share + round.shares_taken.fetch_add(1)
    tally.overflowed = fetestexcept(FE_OVERFLOW) != 0
    fesetenv(&own)
    tally.seconds = now() - began


cdef bint run_round(Round* round) noexcept nogil:
    """Return whether anything overflowed."""
    cdef double began = 0, work = 0
    cdef bint overflowed = False
    cdef int member
    if fetestexcept(FE_OVERFLOW):
        feclearexcept(FE_OVERFLOW)
    if round.team > 1:
        for member in range(round.team):
            tally_of(round, member)[0] = Tally(0, 0, False)
        fegetenv(&round.rounding)
        round.shares_taken.store(0)
        began = now()
        round.members_seen = run_team(round.team, run_as_member, round)
    if round.team == 1 or round.members_seen == 0:
        run_shares(round, round.first_share, round.first_share + round.shares, round.scratch)
        return fetestexcept(FE_OVERFLOW) != 0

    for member in range(round.team):
        work += tally_of(round, member).work
        overflowed |= tally_of(round, member).overflowed
    cdef const Tally* leader = tally_of(round, 0)
    if leader.work:
        judge_team(now() - began, leader.seconds * work / leader.work)
    return overflowed


cdef double total_work(list jobs) except -1:
    cdef double work = 0
    cdef Job job
    for job in jobs:
        work += job.tasks * job.work_per_task
    return work


cdef bint run_jobs(list jobs, int team) except -1:
    """Return whether anything overflowed."""
    cdef vector[Entry] entries
    cdef double work = 0, largest_task = 0, began = now() if runs is not None else 0
    cdef Py_ssize_t index, scratch_bytes = 0
    cdef bint overflowed = False
    cdef Job job
    entries.reserve(len(jobs))
    for job in jobs:
        entries.push_back(Entry(<PyObject*>job, work))
        work += job.tasks * job.work_per_task
        largest_task = max(largest_task, job.work_per_task)
        scratch_bytes = max(scratch_bytes, job.scratch_bytes)

    cdef Round round
    round.entries, round.count = entries.data(), entries.size()
    round.team, round.members_seen = team, 1
    round.scratch_pitch = (scratch_bytes // APART + 2) * APART
    cdef Buffer buffer = allocate(team * round.scratch_pitch)
    round.scratch = buffer.data
    # A round must hold several tasks for each member, or the others wait for one.
    cdef double per_member = max(WORK_PER_ROUND, TASKS_PER_MEMBER * largest_task)
    cdef Py_ssize_t rounds = <Py_ssize_t>ceil(work / team / per_member)
    round.shares = team * <Py_ssize_t>min(work / team / WORK_PER_SHARE + 1, MAX_SHARES_PER_MEMBER)
    round.work_per_share = ceil(work / rounds / round.shares)
    for index in range(rounds):
        PyErr_CheckSignals()
        round.first_share = index * round.shares
        with nogil:
            overflowed |= run_round(&round)
    if runs is not None:
        runs.append((max(round.members_seen, 1), work, largest_task, now() - began))
    return overflowed


@cython.final
@cython.no_gc
cdef class Queue:
    cdef int add(self, Job job) except -1:
        self.jobs.append(job)
        self.nbytes += job.nbytes
        if len(self.jobs) == MAX_JOBS or self.nbytes > MAX_QUEUED_BYTES:
            self.run()
        return 0

    cdef int run(self) except -1:
        if not self.jobs:
            return 0
        cdef double work = total_work(self.jobs), most_work = MAX_WORK_PER_TASK
        cdef int team = choose_team(work, self.threads)
        cdef list afterwards = None
        cdef Job job
        if team > 1:
            most_work = min(most_work, work / team / TASKS_PER_MEMBER)
        for job in self.jobs:
            if job.work_per_task > most_work and (rest := job.split(most_work)) is not None:
                afterwards = afterwards or []
                afterwards.append(rest)
        self.overflowed |= run_jobs(self.jobs, team)
        if afterwards:
            self.overflowed |= run_jobs(afterwards, team_or_one(team, total_work(afterwards)))
        note_finished(work)
        self.jobs.clear()
        self.nbytes = 0
        return 0


cdef Queue new_queue(threads):
    cdef Queue queue = Queue.__new__(Queue)
    queue.jobs, queue.threads = [], threads
    return queue
