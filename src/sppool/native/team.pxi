# How many threads a call gets, and how the OpenMP team survives a fork.

import threading

from sppool._host import cpu_quota, forked_without_exec

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #define dismiss_team() omp_pause_resource_all(omp_pause_soft)
    #else
    #define HAS_OPENMP 0
    #define dismiss_team()
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #define omp_get_thread_num() 0
    #define omp_get_wtime() 0.0
    #endif
    """
    const bint HAS_OPENMP
    void dismiss_team()
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_thread_num()
    double omp_get_wtime()

# Work is an estimate, in nanoseconds on one core.
cdef double WORK_FOR_A_TEAM = 20e3, WORK_PER_MEMBER = 2e3
# Between calls the team sleeps, or another library's spinning pool holds the cores.
cdef double WORK_TO_WAKE_A_TEAM = 1e6, SECONDS_AWAKE = 200e-6
# A team that has lost more than a wake-up's time rests, for a multiple of what it lost.
cdef double SECONDS_TO_WAKE = 300e-6, MOST_CREDIT = 10e-3, REST_PER_LOSS = 200, LONGEST_REST = 2

OPENMP = HAS_OPENMP
cdef double last_busy = -1, resting_until = -1, credit = MOST_CREDIT
cdef bint forked_before_import = forked_without_exec()


cdef bint team_may_be_dead() except -1:
    # libgomp waits for ever on a team that another library started before the fork.
    # Only the thread that survived the fork can hold one.
    return forked_before_import and threading.get_native_id() == os.getpid()


cpdef int thread_limit(threads) except -1:
    """The size of the calling thread's team; `threads` overrides OpenMP's own setting."""
    cdef int wanted = omp_get_max_threads() if threads is None else min(threads, 1 << 16)
    if wanted == 1 or team_may_be_dead():
        return 1
    return min(wanted, omp_get_num_procs(), <int>cpu_quota())


cdef int choose_team(double work, threads) except -1:
    # One thread or all: libgomp restarts its threads whenever the size changes.
    if work < WORK_FOR_A_TEAM:
        return 1
    cdef double now = omp_get_wtime()
    if now < resting_until:
        return 1
    if threads is None and work < WORK_TO_WAKE_A_TEAM and now - last_busy > SECONDS_AWAKE:
        return 1
    cdef int team = thread_limit(threads)
    return team if work >= WORK_FOR_A_TEAM + team * WORK_PER_MEMBER else 1


cdef void note_finished(double work) noexcept:
    global last_busy
    if work >= WORK_FOR_A_TEAM:
        last_busy = omp_get_wtime()


cdef void judge_team(double seconds, double seconds_alone) noexcept:
    # On busy cores, a team waits whole time slices for its last member.
    global credit, resting_until
    credit = min(credit + 0.9 * seconds_alone - seconds, MOST_CREDIT)
    if credit < -SECONDS_TO_WAKE:
        resting_until = omp_get_wtime() + min(-credit * REST_PER_LOSS, LONGEST_REST)
        credit = 0


def before_fork():
    # The child, and any OpenMP library in it, then starts a team of its own.
    if not team_may_be_dead():
        dismiss_team()


def after_fork():
    global credit, resting_until
    credit, resting_until = MOST_CREDIT, -1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=before_fork, after_in_child=after_fork)
