# How many threads a call gets, how they are started, and how an OpenMP team survives a fork.

from cython.parallel cimport prange
from libcpp.atomic cimport atomic

from sppool._native.host import (affinity, cpu_quota, forked_without_exec, openmp_stack_bytes,
                                 openmp_threads)

ctypedef void (*Member)(void* argument, int number) noexcept nogil

cdef extern from "threads/platform.h" nogil:
    const bint HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_threads()
    int omp_get_num_procs()
    int omp_get_thread_limit()
    int omp_get_proc_bind()
    bint dismiss_team()
    bint can_dismiss()
    bint can_start(int count, size_t asked_stack_bytes)
    int on_fork(void (*before)() noexcept nogil, void (*in_child)() noexcept nogil)
    bint is_first_thread()
    double now()
    int run_on_new_threads(int count, bint joins_in, Member member, void* argument)
    # Each thread has its own:
    bint team_dismissed
    int started_team

# Work is in rough nanoseconds.
cdef double WORK_FOR_A_TEAM = 20e3, WORK_PER_MEMBER = 2e3, WORK_TO_START_A_MEMBER = 250e3
# Between calls the team sleeps, or another library's spinning pool holds the cores.
cdef double WORK_TO_WAKE_A_TEAM = 1e6, SECONDS_AWAKE = 200e-6
# A team that has lost more than a wake-up's time rests, for a multiple of what it lost.
cdef double SECONDS_TO_WAKE = 300e-6, MOST_CREDIT = 10e-3, REST_PER_LOSS = 200, LONGEST_REST = 2
cdef double LEAST_GAIN = 0.1

OPENMP = bool(HAS_OPENMP)
# These only steer, so it does no harm if callers overwrite each other's updates.
cdef atomic[double] last_busy, resting_until, credit
cdef int forced_team = 0
cdef bint may_rest = True

cdef bint teams_can_be_dismissed = can_dismiss()
# Only the thread that survived a fork can hold a dead team, and it is the child's first.
cdef bint team_may_be_dead = forked_without_exec()
cdef size_t stack_bytes = openmp_stack_bytes()
cdef int threads_without_openmp = openmp_threads()
cdef object bound_affinity = affinity() if omp_get_proc_bind() else None


def force_team(int team, bint rests):
    """See hook.py."""
    global forced_team, may_rest
    forced_team, may_rest = team, rests


cdef int count_cpus() except -1:
    cdef int cpus = max(omp_get_num_procs(), 1)
    # That ignores the affinity without OpenMP, and later changes to it if threads are bound.
    if not HAS_OPENMP or bound_affinity is not None:
        allowed = affinity()
        if allowed and allowed != bound_affinity:
            cpus = min(cpus, <int>len(allowed))
    return min(cpus, <int>cpu_quota())


cpdef int thread_limit(threads) except -1:
    """The size of the calling thread's team; `threads` overrides OpenMP's own setting."""
    cdef int team = omp_get_max_threads() if HAS_OPENMP else threads_without_openmp
    if threads is not None:
        team = min(threads, 1 << 16)
    return 1 if team == 1 else min(team, count_cpus(), omp_get_thread_limit())


cdef int choose_team(double work, threads) except -1:
    # One thread or all: libgomp restarts its threads whenever the size changes.
    if forced_team:
        return forced_team
    if work < WORK_FOR_A_TEAM:
        return 1
    if threads is None:
        if may_rest and now() < resting_until.load():
            return 1
        if work < WORK_TO_WAKE_A_TEAM and now() - last_busy.load() > SECONDS_AWAKE:
            return 1
    return team_or_one(thread_limit(threads), work)


cdef int team_or_one(int team, double work) noexcept:
    cdef double per_member = WORK_PER_MEMBER if keeps_its_team() else WORK_TO_START_A_MEMBER
    return team if forced_team or work >= WORK_FOR_A_TEAM + team * per_member else 1


cdef inline bint keeps_its_team() noexcept nogil:
    # libgomp keeps a team for each thread that starts one. After a fork it waits for ever for the
    # members, unless they were dismissed first. A new thread has no team, and leaves none behind.
    return HAS_OPENMP and teams_can_be_dismissed and not (team_may_be_dead and is_first_thread())


cdef struct Team:
    int size, threads_seen
    Member member
    void* argument


cdef void run_in_openmp(void* argument, int unused) noexcept nogil:
    cdef Team* team = <Team*>argument
    cdef int number
    for number in prange(team.size, schedule="static", chunksize=1, num_threads=team.size):
        if number == 0:
            team.threads_seen = omp_get_num_threads()
        team.member(team.argument, number)


cdef int run_team(int size, Member member, void* argument) noexcept nogil:
    """Call `member` on up to `size` threads. Return how many ran it, which may be none."""
    global started_team
    cdef Team team = Team(size, 0, member, argument)
    if not HAS_OPENMP:  # these threads end with the call, so a fork finds none
        return 1 + run_on_new_threads(size - 1, True, member, argument)
    if not keeps_its_team():
        if can_start(size, stack_bytes):
            run_on_new_threads(1, False, run_in_openmp, &team)
    elif size <= started_team or can_start(size - 1, stack_bytes):
        started_team = size
        run_in_openmp(&team, 0)
    return team.threads_seen


cdef void note_finished(double work) noexcept:
    if work >= WORK_FOR_A_TEAM:
        last_busy.store(now())


cdef void judge_team(double seconds, double seconds_alone) noexcept nogil:
    # On busy cores, a team waits whole time slices for its last member.
    cdef double left = credit.load() + (1 - LEAST_GAIN) * seconds_alone - seconds
    if left < -SECONDS_TO_WAKE:
        resting_until.store(now() + min(-left * REST_PER_LOSS, LONGEST_REST))
        left = 0
    credit.store(min(left, MOST_CREDIT))


cdef void start_afresh() noexcept nogil:
    resting_until.store(0)
    credit.store(MOST_CREDIT)


cdef void before_fork() noexcept nogil:
    # The child, and any OpenMP library in it, can then start a team of its own.
    global started_team, team_dismissed
    team_dismissed = keeps_its_team() and dismiss_team()
    started_team = 0


cdef void in_child() noexcept nogil:
    global team_may_be_dead
    team_may_be_dead = not team_dismissed
    start_afresh()


start_afresh()
# Unlike Python's hooks, these also run when C code forks.
if on_fork(before_fork, in_child):
    raise MemoryError
