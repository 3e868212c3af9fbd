// Storms: seeded calls with changing sizes, strides, aliasing and numbers, from several threads, each checked
// against the reference evaluator. See docs/guards.md.
#ifndef STEPJIT_STRESS_H
#define STEPJIT_STRESS_H

#include <stepjit/function.h>

// The settings, and what has been seen so far.
typedef struct sj_storm sj_storm;

// Told the number of calls so far, on the thread that runs the storm.
typedef void sj_storm_progress_fn(int64_t calls, void *user);

typedef struct sj_storm_options {
    size_t size;
    int threads; // that call at once; by default 4
    uint64_t seed;
    double tolerance; // a share of 1 + a tensor's largest element; by default it follows from the dtype
    sj_storm_progress_fn *progress;
    void *user;
} sj_storm_options;

#define SJ_STORM_OPTIONS(...) SJ_SIZED_(sj_storm_options, __VA_ARGS__)

// `options` may be NULL.
SJ_API sj_storm *sj_storm_create(const sj_storm_options *options);
SJ_API void sj_storm_destroy(sj_storm *storm);

// Runs between rounds of calls, while none is running, to change what the function reads besides its
// arguments: a learning rate, training or evaluation. `random` follows from the seed. A failure ends the
// storm.
typedef sj_status sj_storm_change_fn(uint64_t random, void *user);

// Calls `function` that many times, with variations on `examples`, which must suit it. The calls work on
// copies, so neither the examples nor captured tensors change. A mismatch is counted, and is no failure.
// `change` may be NULL.
SJ_API sj_status sj_storm_run(sj_storm *storm, sj_function *function, const sj_data *examples, int count,
                              int64_t calls, sj_storm_change_fn *change, void *user);

// These cover all runs so far.
SJ_API int64_t sj_storm_mismatches(const sj_storm *storm); // -1 on failure
SJ_API char *sj_storm_report(const sj_storm *storm);
SJ_API char *sj_storm_json(const sj_storm *storm);

#endif
