// What the benchmarks share. A machine's speed drifts, so what is compared is timed in alternation.
#pragma once

#include <stepjit/stepjit.h>

#include "jit/target/target.h"

typedef struct Benchmark {
    const char *name, *summary;
    void (*run)(sj_context *context);
} Benchmark;

// One round of something to time.
typedef struct Timed {
    void (*run)(void *user);
    void *user;
    double seconds; // a round: the mean in the fastest trial, as noise only ever adds time
} Timed;

// Takes about `seconds` in all.
void time_side_by_side(Timed *subjects, int count, double seconds);

// Independent multiply-adds in registers, on all threads, in the vectors of the CPU that code is generated
// for.
typedef struct Peak Peak;
Peak *peak_create(Arena *arena, sj_context *context);
void peak_run(void *peak);
double peak_flops(const Peak *peak); // of one run

// These end the program on failure.
void must(sj_status status);
void *must_have(void *object);
// Uniform in [0, high), rounded down for integers. The arena owns it.
sj_tensor *random_input(Arena *arena, sj_dtype dtype, double high, int rank, const int64_t *sizes);

// A call that drops its result; `user` is a Call.
typedef struct Call {
    sj_function *function;
    const sj_data *args;
    int count;
} Call;
void call_run(void *call);

// demo.c: the demo's step, on one batch. The arena owns it.
Call demo_call(Arena *arena, sj_context *context);
