// A graph as loaded machine code, and running it. Guards are for the caller to check.
#pragma once

#include "jit/llvm/linker.h"
#include "jit/pipeline.h"
#include "jit/runtime/profile.h"

typedef struct Executable {
    const Layout *layout;
    Library *library;
    int64_t (*prepare)(Slot *frame, char *workspace);
    void (*run)(Slot *frame, int64_t first, int64_t end, int64_t thread, int64_t threads,
                void (*barrier)(void));
    _Atomic(struct Workspace *) spare; // left by an earlier call
} Executable;

// Finishes the compilation. The graph's arena owns the result.
Executable *executable_create(Compilation *c);

// What one call gives a graph.
typedef struct Arguments {
    const Number *symbols;
    const sj_data *const *inputs; // by index; NULL for what is no argument
    Profile *profile;             // may be NULL
} Arguments;

// Runs on `threads` threads; for 0, on as many as OpenMP gives if the work is worth it. `result` may be NULL;
// on failure, release it. Thread-safe.
void executable_run(Executable *executable, const Arguments *arguments, int threads, sj_data *result);

// launch.c

void launch(const Executable *executable, Slot *frame, const Segment *segment, int threads);
// How many threads a call may ask for.
int available_threads(int limit);

// host.c

void call_host(const Segment *segment, const Slot *frame);
