// Runs a segment of compiled code on one thread or on a team. The JIT includes this file and every exported
// header holds a copy, so it needs nothing of stepjit but team.h, and compiles as C99 and as C++.
//
// Generated code never calls OpenMP: it gets some rows to compute, and its thread's number.
#ifndef SJX_LAUNCH_
#define SJX_LAUNCH_

#include <stdbool.h>
#include <stdint.h>

#include "jit/runtime/team.h"

#ifdef _OPENMP
#include <omp.h>

// Each thread has its own modes of rounding and flushing, and no result may depend on who computed it. Where
// the modes are one register, that is far quicker to copy than the whole floating-point environment.
#if defined(__x86_64__)
typedef uint32_t sjx_modes_;
#define SJX_GET_MODES_(modes) __asm__ volatile("stmxcsr %0" : "=m"(modes))
#define SJX_SET_MODES_(modes) __asm__ volatile("ldmxcsr %0" : : "m"(modes) : "memory")
#elif defined(__aarch64__)
typedef uint64_t sjx_modes_;
#define SJX_GET_MODES_(modes) __asm__ volatile("mrs %0, fpcr" : "=r"(modes))
#define SJX_SET_MODES_(modes) __asm__ volatile("msr fpcr, %0" : : "r"(modes) : "memory")
#else
#include <fenv.h>
typedef fenv_t sjx_modes_;
#define SJX_GET_MODES_(modes) fegetenv(&(modes))
#define SJX_SET_MODES_(modes) fesetenv(&(modes))
#endif

// OpenMP's threads do not survive a fork, and a child that asks for them waits forever. So the child of a
// process with several threads runs on one.
static bool sjx_lost_threads_;

#ifndef _WIN32
#include <pthread.h>
#include <sys/stat.h>

static bool sjx_forked_with_threads_;

// A folder has two links of its own, and one for each folder in it. Without /proc, any fork may lose threads.
static inline void sjx_before_fork_(void) {
    sjx_forked_with_threads_ = true;
#ifndef SJX_NO_FILES
    struct stat tasks;
    if (stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 3) sjx_forked_with_threads_ = false;
#endif
}

static inline void sjx_in_child_(void) {
    sjx_lost_threads_ = sjx_lost_threads_ || sjx_forked_with_threads_;
}

// At load time, since the program's own OpenMP regions count as much as ours.
__attribute__((constructor)) static void sjx_watch_forks_(void) {
    pthread_atfork(sjx_before_fork_, NULL, sjx_in_child_);
}
#endif
#endif

// How many threads a call gets if it asks for `wanted`, where 0 stands for all that OpenMP gives.
static inline int sjx_available_threads_(int wanted) {
#ifdef _OPENMP
    if (!sjx_lost_threads_) return wanted > 0 ? wanted : omp_get_max_threads();
#endif
    (void)wanted;
    return 1;
}

// Runs the chains from `first` up to `end`. `threads` is 1, or what sjx_available_threads_ gave.
static inline void sjx_launch_(sjx_run_fn_ *run, void *frame, int first, int end, int threads) {
#ifdef _OPENMP
    if (threads > 1) {
        sjx_team_ team;
        sjx_begin_team_(&team, run, frame, threads);
        sjx_modes_ callers;
        SJX_GET_MODES_(callers);
#pragma omp parallel num_threads(threads)
        {
            sjx_modes_ own;
            SJX_GET_MODES_(own);
            SJX_SET_MODES_(callers);
            sjx_take_part_(&team, first, end, omp_get_thread_num(), omp_get_num_threads());
            SJX_SET_MODES_(own);
        }
        return;
    }
#endif
    (void)threads;
    run(frame, first, end, 0, INT64_MAX, 0);
}

#endif
