// The frame: the one array through which a caller and compiled code exchange sizes and addresses. A module
// has two entry points:
//
//     int64_t prepare(Slot *frame, char *workspace);
//     void run(Slot *frame, int64_t first, int64_t end, int64_t first_row, int64_t end_row, int64_t thread);
//
// The caller fills in the symbols and the addresses of inputs and outputs. `prepare` fills in all else, but
// for the sizes that kernels produce and what follows from those. It gives the bytes of workspace that the
// temporaries take; after those, each thread needs `scratch_bytes`. It does not touch the workspace, so it
// may be called again with a larger one. `run` takes a range of rows through a range of chains, and
// jit/runtime/team.h shares those out.
#pragma once

#include "jit/plan/plan.h"

typedef union Slot {
    Number number;
    void *pointer;
} Slot;

enum {
    SLOT_FAILED = SJX_SLOT_FAILED_,
    SLOT_STOPPED = SJX_SLOT_STOPPED_, // whether that is because a conditional loop was told to stop
    SLOT_STOP = SJX_SLOT_STOP_, // the address of the int that tells it, or NULL; only such a loop reads it
    SLOT_SCRATCH = SJX_SLOT_SCRATCH_,
    SLOT_OBSERVER = SJX_SLOT_OBSERVER_,
    SLOT_CHAINS = SJX_SLOT_CHAINS_,
    FIRST_SYMBOL_SLOT
};

// A profiling hook, which the caller may put in SLOT_OBSERVER after `prepare`. Each thread calls `note` with
// -1 before a kernel, and with the kernel's task index after it.
typedef struct Observer {
    void (*note)(struct Observer *observer, int64_t thread, int64_t task);
} Observer;

// One kernel of the schedule, for profiles.
typedef struct Task {
    const char *name;
    const Node *node;
    Dims sizes;
    const Sym *flops, *bytes; // `flops` counts matrix arithmetic only
} Task;

// A stepjit.require: whether it failed is in `slot`, and the offending value in the next.
typedef struct Check {
    const Node *node;
    int slot;
} Check;

// A tensor that a host call reads or writes, with the strides of its type.
typedef struct HostOperand {
    int slot;
    const Sym *offset;
} HostOperand;

// Chains [first, end) of the schedule, then perhaps a host call.
typedef struct Segment {
    int first, end;
    const Sym *work; // estimated cycles, to tell whether threads are worth waking
    const Node *host_call;
    Vec(HostOperand) operands; // its stored arguments in order, then its results
} Segment;

// What a caller must know of a module. It lives in the graph's arena, and outlasts the plan.
typedef struct FrameLayout {
    const Graph *graph;
    int slot_count, first_input_slot, first_output_slot; // one slot for each input of the graph
    Vec(const Type *) outputs; // types of the tensors that the caller allocates for results
    bool *is_written;          // by input
    int first_region_slot;
    Vec(const Sym *) regions; // of the workspace: their bytes, for tools that watch memory
    Vec(Task) tasks;
    Vec(Check) checks;
    Vec(Segment) segments;
    int64_t scratch_bytes;
} FrameLayout;
