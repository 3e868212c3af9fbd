// A compiled function: its variants, and what it has learnt to keep dynamic.
#pragma once

#include "jit/runtime/guards.h"
#include "lib/trace/trace.h"

typedef struct Variant {
    Arena arena;
    Executable *executable;
    struct Variant *older;
} Variant;

struct sj_function {
    sj_context *context;
    sj_traced_fn *fn;
    void *user;
    const char *name;
    int threads;

    // For front ends and tests to set before the first call
    Target target;
    const char *disabled_passes;
    DynamicFilter *starts_dynamic; // may be NULL
    void *starts_dynamic_user;
    Profile *profile; // may be NULL, and may change whenever no call runs

    pthread_mutex_t lock; // over compiling, and all below but reading `newest`
    Arena arena;
    _Atomic(Variant *) newest;
    Vec(Origin) dynamic;
    int64_t compiles;
    double compile_seconds;
};
