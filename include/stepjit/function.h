// Compiled functions. A call runs a variant whose guards accept the arguments, and compiles one if none does.
#ifndef STEPJIT_FUNCTION_H
#define STEPJIT_FUNCTION_H

#include <stepjit/trace.h>

typedef struct sj_function sj_function;

// Zero in any field means its default. Later versions add fields at the end, so fill it with SJ_JIT_OPTIONS.
typedef struct sj_jit_options {
    size_t size;      // of this struct, as the caller was compiled
    const char *name; // in logs and profiles
    const char *cpu;  // to generate code for; by default STEPJIT_CPU, or else the host's
    int threads;      // for each call; by default OpenMP's setting, or one for a tiny step
} sj_jit_options;

#define SJ_JIT_OPTIONS(...) (&(const sj_jit_options){.size = sizeof(sj_jit_options), __VA_ARGS__})

// Wraps `fn`; nothing is traced before the first call. `options` may be NULL.
SJ_API sj_function *sj_jit(sj_context *context, sj_traced_fn *fn, void *user, const sj_jit_options *options);
SJ_API void sj_function_destroy(sj_function *function);

// A call that fails has changed no tensor. `result` may be NULL; else release it with sj_data_release.
SJ_API sj_status sj_call_at(sj_site site, sj_function *function, const sj_data *args, int count,
                            sj_data *result);
#define sj_call(...) sj_call_at(SJ_HERE, __VA_ARGS__)

// The number of variants that were built so far, and the seconds that it took from graph to machine code.
SJ_API int64_t sj_function_compiles(const sj_function *function);
SJ_API double sj_function_compile_seconds(const sj_function *function);

#endif
