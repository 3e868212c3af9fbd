// Compiled functions. A call runs a variant whose guards accept the arguments, and compiles one if none does.
//
// Any number of threads may use a function at once, until it is destroyed. Calls that write the same tensors
// need the caller's own lock. See docs/guards.md.
#ifndef STEPJIT_FUNCTION_H
#define STEPJIT_FUNCTION_H

#include <stepjit/trace.h>

typedef struct sj_function sj_function;

// What happens when a size, a stride, a number among the arguments or a hyperparameter changes.
typedef SJ_ENUM_(sj_policy) {
    SJ_AUTO,    // static until it first changes, and then dynamic; a hyperparameter starts dynamic
    SJ_STATIC,  // it is baked in, so each value has a variant of its own
    SJ_DYNAMIC, // the code reads it on each call
} sj_policy;

#define SJ_NO_LIMIT (-1)

typedef struct sj_jit_options {
    size_t size;
    const char *name;    // in logs and profiles
    int threads;         // for each call; by default OpenMP's setting, or one for a tiny step
    sj_policy policy;    // of all that has none of its own
    int max_variants;    // beyond these, the least recently used is freed; by default 64
    int recompile_limit; // a recompile beyond these brings one warning; by default 16; may be SJ_NO_LIMIT
    bool fail_at_limit;  // a call that needs such a recompile fails instead, with SJ_ERROR_UNSUPPORTED
    const char *cpu;     // to generate code for; by default STEPJIT_CPU, or else the host's
} sj_jit_options;

#define SJ_JIT_OPTIONS(...) SJ_SIZED_(sj_jit_options, __VA_ARGS__)

// Wraps `fn`; nothing is traced before the first call. `options` may be NULL.
SJ_API sj_function *sj_jit(sj_context *context, sj_traced_fn *fn, void *user, const sj_jit_options *options);
SJ_API void sj_function_destroy(sj_function *function);

// A call that fails has changed no tensor. `result` may be NULL; else release it with sj_data_release, which
// is harmless after a failure.
SJ_API sj_status sj_call_at(sj_site site, sj_function *function, const sj_data *args, int count,
                            sj_data *result);
#define sj_call(...) sj_call_at(SJ_HERE, __VA_ARGS__)

// Drops all variants. Call it after changing something that the traced function reads and no guard can see,
// such as a C variable.
SJ_API sj_status sj_function_clear(sj_function *function);

// Policies. `inputs` is a shell pattern over the names of arguments ("x" if sj_data_named gave it, else
// "arg0"; "arg0_1" for an item) and hyperparameters ("lr"). A negative `dim` counts from the end. A later
// call prevails over an earlier one, and each drops all variants.

#define SJ_WHOLE_INPUT INT32_MAX // as a `dim`: a number, or all the sizes and strides of a tensor

SJ_API sj_status sj_function_set_policy(sj_function *function, const char *inputs, int dim, sj_policy policy);

// A promise about a size or a count. A call that breaks it fails with SJ_ERROR_SHAPE.
typedef struct sj_dimension {
    size_t size;
    const char *name;    // for messages; all that share a name are equal; may be NULL
    int64_t min, max;    // inclusive; a `max` of 0 means none
    int64_t multiple_of; // 0 means 1
} sj_dimension;

#define SJ_DIMENSION(...) SJ_SIZED_(sj_dimension, __VA_ARGS__)

// Also makes it dynamic.
SJ_API sj_status sj_function_declare(sj_function *function, const char *inputs, int dim,
                                     const sj_dimension *dimension);

// What a function has done.

typedef SJ_ENUM_(sj_counter) {
    SJ_COUNT_CALLS,     // that reached a variant
    SJ_COUNT_COMPILES,  // variants built, from the disk cache or not
    SJ_COUNT_FROM_DISK, // those of them whose code came from the disk cache
    SJ_COUNT_EVICTIONS,
    SJ_COUNT_VARIANTS, // that it has now
} sj_counter;

// -1 on failure.
SJ_API int64_t sj_function_count(const sj_function *function, sj_counter counter);
// The seconds that all its compiles took from graph to machine code; NaN on failure.
SJ_API double sj_function_compile_seconds(const sj_function *function);

// Why compile number `index` happened, from 0 or, if negative, from the end; the latest 64 are kept:
// "x.size(0): was 128, now 96; now dynamic (train.c:41)".
SJ_API char *sj_function_reason(const sj_function *function, int64_t index);
// Those reasons, and the guards of each variant.
SJ_API char *sj_function_explain(const sj_function *function);

// Moves the disk cache, or turns it off for "". For a NULL `folder` or `bytes` of 0, that part stays as it
// is: at first, as STEPJIT_CACHE_DIR and STEPJIT_CACHE_MB say, or else 256 MB in the user's cache folder.
// Call it before other threads use the context.
SJ_API sj_status sj_context_set_cache(sj_context *context, const char *folder, int64_t bytes);

#endif
