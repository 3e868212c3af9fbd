// What the planner and the kernel generators know of a CPU. They know nothing else of it.
#pragma once

#include "lib/base/containers.h"

// Code uses just the features of a level, so the JIT's code for a CPU is also what is exported for it.
typedef struct Target {
    const char *triple, *cpu, *features; // as LLVM takes them; `cpu` names the level
    int vector_bytes, vector_registers;
    int narrowest_masked; // bytes of the narrowest element that loads and stores can mask; 0 if none
    int level;            // of x86-64, from 1 to 4, and 5 for 4 with AVX512-BF16; 0 for AArch64
    const char *tune;     // the CPU that instructions are chosen and scheduled for
    int cores; // that work is scheduled for. Any number of threads can run it, and no result depends on this
    int64_t large_bytes; // a tensor of this size does not stay in the nearest caches
    bool has_bf16_dots;  // SSA_DOT is quicker than its two multiply-adds
    bool converts_f16;   // it has instructions for SSA_TO_F16 and SSA_FROM_F16
} Target;

// The host, for a NULL or empty name, "native" or "host". An unknown name is an error that lists the known
// ones.
Target target_named(Arena *arena, const char *cpu);
// The same, but also an error unless this machine can run its code.
Target target_for_jit(Arena *arena, const char *cpu);

typedef Vec(Target) Targets;

// The comma-separated CPUs of one architecture, the highest level first. Either argument may be NULL: the
// default is the host's CPU on its own architecture, and the lowest level on the other.
Targets targets_for_export(Arena *arena, const char *triple, const char *names);
// What every CPU of the target's architecture can run.
Target target_baseline(const Target *target);
