// What the planner and the kernel generators know of a CPU. They know nothing else of it.
#pragma once

#include "lib/base/containers.h"

typedef struct Target {
    const char *triple, *cpu, *features; // as LLVM takes them
    int vector_bytes, vector_registers;
    int narrowest_masked; // bytes of the narrowest element that loads and stores can mask; 0 if none
} Target;

// The host, for a NULL or empty name, "native" or "host". An unknown name is an error that lists the known
// ones.
Target target_named(Arena *arena, const char *cpu);
// The same, but also an error unless this machine can run its code.
Target target_for_jit(Arena *arena, const char *cpu);
