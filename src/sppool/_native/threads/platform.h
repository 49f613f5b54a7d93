// What differs between builds with and without OpenMP, and between systems.
#pragma once
#include <chrono>
#include <climits>
#include <thread>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
constexpr bool HAS_OPENMP = true;
#else
constexpr bool HAS_OPENMP = false;
inline int omp_get_max_threads() { return 1; }
inline int omp_get_num_threads() { return 1; }
inline int omp_get_num_procs() { return int(std::thread::hardware_concurrency()); }
#endif
#if !defined(_OPENMP) || (_OPENMP < 201307 && defined(_MSC_VER))
#define omp_get_thread_limit() INT_MAX
#define omp_get_proc_bind() 0
#endif

#if defined(_OPENMP) && !defined(_WIN32)
#include <dlfcn.h>
#include <pthread.h>

inline bool dismiss_team() { return omp_pause_resource_all(omp_pause_soft) == 0; }

// A runtime too old to dismiss a team may have been loaded first, and then it runs ours.
inline bool can_dismiss() {
    Dl_info running, pausing;
    return dladdr((void*)omp_get_num_procs, &running) && dladdr((void*)omp_pause_resource_all, &pausing) &&
           running.dli_fbase == pausing.dli_fbase;
}

// A runtime ends the process if it cannot start a thread, so try first. The stacks are kept for
// reuse, and so must be large enough for LLVM's, which asks for a little more than it is told to.
inline bool can_start(int count, size_t asked_stack_bytes) {
    pthread_attr_t options;
    pthread_t member;
    size_t usual;
    pthread_attr_init(&options);
    pthread_attr_getstacksize(&options, &usual);
    pthread_attr_setstacksize(&options, (asked_stack_bytes ? asked_stack_bytes : usual) + (1 << 20));
    bool started = !pthread_create(&member, &options, [](void* none) { return none; }, nullptr);
    pthread_attr_destroy(&options);
    bool all_started = started && (count == 1 || can_start(count - 1, asked_stack_bytes));
    if (started) pthread_join(member, nullptr);
    return all_started;
}

inline int on_fork(void (*before)(), void (*in_child)()) { return pthread_atfork(before, nullptr, in_child); }
#else  // no team outlives its call, or there is no fork
inline bool dismiss_team() { return true; }
inline bool can_dismiss() { return true; }
inline bool can_start(int, size_t) { return true; }
inline int on_fork(void (*)(), void (*)()) { return 0; }
#endif

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
inline bool is_first_thread() { return syscall(SYS_gettid) == getpid(); }
#else
inline bool is_first_thread() { return false; }
#endif

inline double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Calls `member` with each number from 1 to `count` on a thread of its own and, if asked, with 0
// on this one. Returns how many threads could be started.
inline int run_on_new_threads(int count, bool joins_in, void (*member)(void*, int), void* argument) {
    std::vector<std::thread> threads;
    try {
        for (int number = 1; number <= count; number++) threads.emplace_back(member, argument, number);
    } catch (...) {  // those that did start take over the work
    }
    if (joins_in) member(argument, 0);
    for (std::thread& thread : threads) thread.join();
    return int(threads.size());
}

static thread_local bool team_dismissed;
static thread_local int started_team;
