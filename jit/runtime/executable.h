// A graph compiled to loaded machine code, and the functions that run it. The caller checks the guards.
#pragma once

#include "jit/llvm/linker.h"
#include "jit/pipeline.h"
#include "jit/runtime/bounds.h"
#include "jit/runtime/profile.h"
#include "jit/runtime/workspaces.h"

// Memory that a call allocates for its results.
typedef struct Allocation {
    const Type *root;
    const Sym *bytes;
} Allocation;

typedef struct Executable {
    int64_t (*prepare)(Slot *frame, char *workspace);
    void (*run)(void *frame, int64_t first, int64_t end, int64_t first_row, int64_t end_row, int64_t thread);
    FrameLayout layout;     // only its numbers, tasks, checks and segments
    Vec(int) stored_inputs; // those that have an address
    Bounds bounds;
    Vec(Allocation) outputs;
    Table output_of; // storage -> its Allocation
    Value result;
    const Array *sole_result; // its geometry, if it is one static tensor at the start of the only output
    bool needs_graph;         // it has host calls, which evaluate the graph's nodes
    bool produces_sizes;      // so its results may get theirs only as it runs
    bool is_from_disk;
} Executable;

// Finishes the compilation. The extractor's arena owns the result.
Executable *executable_create(Extractor *x, Compilation *c);

// What one call gives a graph.
typedef struct Arguments {
    Number *symbols;
    const sj_data **inputs; // by index, captured tensors included; those of cells are not read
    Profile *profile;       // may be NULL
} Arguments;

// Runs on `threads` threads; for 0, on as many as OpenMP gives if the work is worth it. `result` may be NULL;
// on failure, release it.
void executable_run(const Executable *executable, const Arguments *arguments, Workspace *workspace,
                    int threads, sj_data *result);

// launch.c

void launch(const Executable *executable, Slot *frame, const Segment *segment, int threads);
// The same, while collectives that the calling thread has started make progress.
void launch_with_progress(const Executable *executable, Slot *frame, const Segment *segment, int threads);
// How many threads a call may ask for.
int available_threads(int limit);

// host.c

void call_host(const Segment *segment, const Slot *frame);
