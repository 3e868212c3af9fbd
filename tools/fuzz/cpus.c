#include "tools/fuzz/cpus.h"

const char *const *runnable_cpus(void) {
#ifdef __x86_64__
    static const char *cpus[] = {NULL, "x86-64", "x86-64-v3", NULL};
    cpus[0] = __builtin_cpu_supports("avx512bf16") ? "znver4" : "wide";
    if (!__builtin_cpu_supports("avx2")) cpus[2] = NULL;
#else
    static const char *const cpus[] = {"native", "wide", NULL};
#endif
    return cpus;
}

Target runnable_target(Arena *arena, const char *cpu) {
    if (!same_string(cpu, "wide")) return target_for_jit(arena, cpu);
    Target target = target_for_jit(arena, "native"), wide = target_named(arena, "znver4");
    target.vector_bytes = wide.vector_bytes;
    target.vector_registers = wide.vector_registers;
    target.narrowest_masked = wide.narrowest_masked;
    target.cores = wide.cores;
    target.has_bf16_dots = wide.has_bf16_dots;
    return target;
}
