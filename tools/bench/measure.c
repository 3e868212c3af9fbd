#include <stdio.h>
#include <stdlib.h>

#include "lib/base/context.h"
#include "tools/bench/bench.h"

enum { TRIALS = 15 };

// Reads the clock once a batch of rounds, which doubles, so that it costs the shortest subject nothing.
static double time_trial(const Timed *subject, double seconds) {
    subject->run(subject->user); // which warms the caches
    double start = monotonic_seconds(), elapsed = 0;
    int64_t rounds = 0;
    while (elapsed < seconds) {
        for (int64_t batch = rounds / 4 + 1; batch > 0; batch--, rounds++) subject->run(subject->user);
        elapsed = monotonic_seconds() - start;
    }
    return elapsed / (double)rounds;
}

void time_side_by_side(Timed *subjects, int count, double seconds) {
    for (int trial = 0; trial < TRIALS; trial++) {
        for (int i = 0; i < count; i++) {
            double round = time_trial(&subjects[i], seconds / count / TRIALS);
            subjects[i].seconds = trial ? MIN(subjects[i].seconds, round) : round;
        }
    }
}

void must(sj_status status) {
    if (status == SJ_OK) return;
    fprintf(stderr, "%s\n", sj_last_error());
    exit(1);
}

void *must_have(void *object) {
    must(object ? SJ_OK : sj_last_status());
    return object;
}

sj_tensor *random_input(Arena *arena, sj_dtype dtype, double high, int rank, const int64_t *sizes) {
    sj_tensor *tensor = must_have(sj_tensor_create(dtype, rank, sizes));
    ARENA_OWN(arena, sj_tensor_release, tensor);
    float *floats = dtype == SJ_F32 ? sj_tensor_data(tensor) : NULL; // quicker to set directly
    for (int64_t i = 0, count = sj_tensor_numel(tensor); i < count; i++) {
        if (floats)
            floats[i] = (float)(high * drand48());
        else
            must(sj_tensor_set(tensor, i, high * drand48()));
    }
    return tensor;
}

void call_run(void *call) {
    const Call *c = call;
    must(sj_call(c->function, c->args, c->count, NULL));
}
