"""How many threads a call gets, and how an OpenMP team survives a fork."""

from libcpp.atomic cimport atomic

from sppool._native.host import affinity, cpu_quota, forked_without_exec, openmp_stack_bytes


cdef extern from * nogil:
    """
    #include <chrono>
    #include <thread>
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #endif
    #if !defined(_OPENMP) || _OPENMP < 201307
    #define omp_get_thread_limit() INT_MAX
    #define omp_get_proc_bind() 0
    #endif

    #if defined(_OPENMP) && !defined(_WIN32)
    #include <dlfcn.h>
    #include <pthread.h>
    #define dismiss_team() (omp_pause_resource_all(omp_pause_soft) == 0)
    // A runtime too old to dismiss a team may have been loaded first, and then it runs ours.
    static bool can_dismiss() {
        Dl_info running, pausing;
        return dladdr((void*)omp_get_num_procs, &running)
            && dladdr((void*)omp_pause_resource_all, &pausing)
            && running.dli_fbase == pausing.dli_fbase;
    }
    // A runtime ends the process if it cannot start a thread, so try first. The stacks are kept for
    // reuse, and so must be large enough for LLVM's, which asks for a little over the default.
    static bool can_start(int count, size_t asked) {
        pthread_attr_t options;
        pthread_t member;
        size_t stack;
        pthread_attr_init(&options);
        pthread_attr_getstacksize(&options, &stack);
        pthread_attr_setstacksize(&options, (asked ? asked : stack) + (1 << 20));
        bool started = !pthread_create(&member, &options, [](void* none) { return none; }, nullptr);
        pthread_attr_destroy(&options);
        bool all_started = started && (count == 1 || can_start(count - 1, asked));
        if (started) pthread_join(member, nullptr);
        return all_started;
    }
    #else
    #define can_start(count, asked) true
    #define dismiss_team() true
    #define can_dismiss() true
    #define pthread_atfork(before, in_parent, in_child) 0
    #endif

    #define steady_seconds() \\
        std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count()
    #ifdef __linux__
    #include <sys/syscall.h>
    #define is_first_thread() (syscall(SYS_gettid) == getpid())
    #else
    #define is_first_thread() false
    #endif
    static thread_local bool team_dismissed;
    static thread_local int started_team;
    """
    const bint HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_thread_limit()
    int omp_get_proc_bind()
    bint dismiss_team()
    bint can_dismiss()
    bint can_start(int count, size_t stack_bytes)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    double steady_seconds()
    bint is_first_thread()
    bint team_dismissed
    int started_team

    cppclass thread "std::thread":
        void join()

cdef extern from * nogil:
    """
    static std::thread* start_thread(void (*region)(void*), void* argument) {
        try { return new std::thread(region, argument); } catch (...) { return nullptr; }
    }
    """
    thread* start_thread(Region region, void* argument)

cdef double WORK_FOR_A_TEAM = 20e3, WORK_PER_MEMBER = 2e3
# Between calls the team sleeps, or another library's spinning pool holds the cores.
cdef double WORK_TO_WAKE_A_TEAM = 1e6, SECONDS_AWAKE = 200e-6
cdef double WORK_TO_START_A_MEMBER = 250e3
# A team that has lost more than a wake-up's time rests, for a multiple of what it lost.
cdef double SECONDS_TO_WAKE = 300e-6, MOST_CREDIT = 10e-3, REST_PER_LOSS = 200, LONGEST_REST = 2
cdef double LEAST_GAIN = 0.1

OPENMP = HAS_OPENMP
# These only steer, so it does no harm if callers overwrite each other's updates.
cdef atomic[double] last_busy, resting_until, credit
cdef int forced_team = 0
cdef bint may_rest = True

cdef bint teams_can_be_dismissed = can_dismiss()
# Only the thread that survived a fork can hold a dead team, and it is the child's first.
cdef bint team_may_be_dead = forked_without_exec()
cdef size_t stack_bytes = openmp_stack_bytes()
cdef object bound_affinity = affinity() if omp_get_proc_bind() else None


def force(int team, bint rests):
    """See hook.py."""
    global forced_team, may_rest
    forced_team, may_rest = team, rests


cdef double now() noexcept nogil:
    return steady_seconds()


cpdef int thread_limit(threads) except -1:
    """The size of the calling thread's team; `threads` overrides OpenMP's own setting."""
    cdef int team = omp_get_max_threads() if threads is None else min(threads, 1 << 16)
    if team == 1:
        return 1
    # With its threads bound to places, OpenMP counts the CPUs that the process began with.
    if bound_affinity is not None and (cpus := affinity()) != bound_affinity:
        team = min(team, <int>len(cpus))
    return min(team, omp_get_num_procs(), omp_get_thread_limit(), <int>cpu_quota())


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
    return narrow_team(thread_limit(threads), work)


cdef int narrow_team(int team, double work) noexcept:
    cdef double per_member = WORK_PER_MEMBER if may_lead() else WORK_TO_START_A_MEMBER
    return team if forced_team or work >= WORK_FOR_A_TEAM + team * per_member else 1


cdef inline bint may_lead() noexcept nogil:
    # libgomp keeps a team for each leader. After a fork it waits for ever for the members, unless
    # they were dismissed first. A new thread has no team, and leaves none behind.
    return teams_can_be_dismissed and not (team_may_be_dead and is_first_thread())


cdef bint lead(int team, Region region, void* argument) noexcept nogil:
    global started_team
    if team > started_team and not can_start(team - 1 if may_lead() else team, stack_bytes):
        return False
    if may_lead():
        started_team = team
        region(argument)
        return True
    cdef thread* leader = start_thread(region, argument)
    if leader == NULL:
        return False
    leader.join()
    del leader
    return True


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
    team_dismissed = may_lead() and dismiss_team()
    started_team = 0


cdef void in_child() noexcept nogil:
    global team_may_be_dead
    team_may_be_dead = not team_dismissed
    start_afresh()


start_afresh()
# Unlike Python's hooks, these also run when C code forks.
if pthread_atfork(before_fork, NULL, in_child):
    raise MemoryError
