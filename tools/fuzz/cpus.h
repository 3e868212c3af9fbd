// The targets whose code this machine can run, for the fuzzer and the tests.
#pragma once

#include "jit/target.h"

// NULL-terminated. Without AVX-512, "wide" stands in for it: its vectors, registers and masks, which LLVM
// splits into the host's.
const char *const *runnable_cpus(void);
// Takes "wide" as well as what target_for_jit does.
Target runnable_target(Arena *arena, const char *cpu);
