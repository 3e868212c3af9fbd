// Names for generated code in Linux's perf, which reads /tmp/perf-PID.map.
#pragma once

#include <llvm-c/LLJIT.h>

#include "jit/llvm/backend.h"

// Appends the functions of objects that `jit` has loaded under `prefix`.
void perf_map_add(LLVMOrcLLJITRef jit, const char *prefix, const Objects *objects);
