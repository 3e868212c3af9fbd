#include "tools/fuzz/cpus.h"

#define WIDEST_CPU "znver4"

// One for each width of vectors.
const char *const *runnable_cpus(void) {
    static const char *cpus[4];
    SCRATCH_ARENA(scratch);
    Target host = target_named(scratch, NULL), widest = target_named(scratch, WIDEST_CPU);
    int count = 0, last_bytes = 0;
    cpus[count++] = target_runs_here(&widest) ? WIDEST_CPU : "wide";
    for (const Cpu *cpu = host.architecture->cpus; cpu->name && count + 1 < COUNT_OF(cpus); cpu++) {
        Target target = target_named(scratch, cpu->name);
        int bytes = target.isa.vector_bytes;
        if (bytes <= last_bytes || bytes >= widest.isa.vector_bytes || !target_runs_here(&target)) continue;
        cpus[count++] = cpu->name;
        last_bytes = bytes;
    }
    return cpus;
}

static Target like_a_microcontroller(Arena *arena) {
    Target host = target_for_jit(arena, "native"), target = target_baseline(&host),
           small = target_named(arena, "cortex-m4");
    target.isa.vector_registers = small.isa.vector_registers;
    target.core = small.core;
    return target;
}

Target runnable_target(Arena *arena, const char *cpu) {
    if (same_string(cpu, "small")) return like_a_microcontroller(arena);
    if (!same_string(cpu, "wide")) return target_for_jit(arena, cpu);
    Target target = target_for_jit(arena, "native"), wide = target_named(arena, WIDEST_CPU);
    target.isa.vector_bytes = wide.isa.vector_bytes;
    target.isa.vector_registers = wide.isa.vector_registers;
    target.isa.narrowest_masked = wide.isa.narrowest_masked;
    target.isa.has_bf16_dots = true;
    target.core = wide.core;
    target.cores = wide.cores;
    return target;
}
