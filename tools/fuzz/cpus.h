// The targets whose code this machine can run, for the fuzzer and the tests.
#pragma once

#include "jit/target/target.h"

// NULL-terminated. Without AVX-512 and its bf16 dot products, "wide" stands in for them: their vectors,
// registers, masks and tiles, which LLVM makes of the host's instructions.
const char *const *runnable_cpus(void);
// Takes "wide" and "small" as well as what target_for_jit does. The latter has a microcontroller's registers
// and caches.
Target runnable_target(Arena *arena, const char *cpu);
