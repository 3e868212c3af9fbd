// From SSA to machine code. LLVM only selects instructions and allocates registers: no pass runs on its IR,
// unless the architecture `is_always_optimized`.
#pragma once

#include "jit/ssa/ssa.h"
#include "jit/target/target.h"
#include "lib/base/file.h"

typedef enum Output { OUTPUT_OBJECT, OUTPUT_ASSEMBLY, OUTPUT_LLVM_IR } Output;

// All that the back end reads of a target. With the module and LLVM itself, it determines the machine code.
const char *backend_settings(Arena *arena, const Target *target);
const char *backend_version(Arena *arena);
// An address inside LLVM's code, by which to find the file that it was loaded from.
uintptr_t backend_address(void);

// The whole module as one file. An entry's symbol is `prefix`_`name`, and all others are local.
Bytes backend_emit(Arena *arena, const Module *module, const Target *target, const char *prefix,
                   Output output);

typedef struct Unit {
    const Module *module;
    const Target *target;
    const char *prefix;
} Unit;

// Constant bytes under a global symbol, aligned to a cache line.
typedef struct Blob {
    const char *symbol;
    Bytes bytes;
} Blob;

// Modules for several CPUs of one architecture, and data.
typedef struct Bundle {
    Target baseline;
    Vec(Unit) units;
    Vec(Blob) blobs;
} Bundle;

Bytes backend_emit_bundle(Arena *arena, const Bundle *bundle, Output output);

// Objects that link to one another.
typedef Vec(Bytes) Objects;

// The same code as objects that are compiled side by side, on at most `threads` threads.
Objects backend_compile(Arena *arena, const Module *module, const Target *target, const char *prefix,
                        int threads);
