// The plan of a step: what is computed in which loops, on which threads, in which memory.
//
//     statement  one loop nest over buffers, such as a store or a reduction
//     kernel     statements that share a loop nest; one function, which does a range of its outermost loop
//     chain      kernels in which each row needs only the same row of those before it; a thread takes its
//                rows through all of them a block at a time, while they are in cache, and without a barrier
//     phase      chains that are independent of one another, followed by a barrier; or else one host call
//
// Chains and phases are chosen for the target's cores, but no sum is, and any number of threads can run them.
#pragma once

#include "jit/plan/cost.h"
#include "jit/plan/expr.h"
#include "jit/plan/goal.h"
#include "jit/plan/shares.h"
#include "jit/target/target.h"

typedef struct Chain Chain;
typedef struct Kernel Kernel;
typedef Vec(Kernel *) Kernels;
typedef struct Emitter Emitter;
typedef struct Statement Statement;

// A whole tensor in a buffer.
typedef struct MemRef {
    Access access;
    Dims sizes;
    bool follows_rows; // its first dimension is the loop that the kernel is split on
} MemRef;

// A kernel with a generator of its own.
typedef struct Routine {
    const char *name;
    // Its first output is finished a block at a time, so stores of the same sizes can join the kernel.
    bool takes_epilogue;
    // Sets the kernel's extent, granule and cost, its memrefs' follows_rows, and perhaps its schedule.
    void (*plan)(Arena *arena, Kernel *kernel, const Target *target);
    void (*generate)(Emitter *e);
    void (*print_schedule)(Text *text, const Kernel *kernel); // may be NULL
    // Numbers the loops that can run in ranges: the one that a dimension of a memref moves with, or -1.
    // Memrefs count from the inputs on. The output is a sum over a loop that it does not move with. May be
    // NULL.
    int (*loop_of)(const Statement *statement, int memref, int dim);
} Routine;

typedef enum StatementKind {
    STATEMENT_STORE,   // target = value; where there is a `condition` and it is false, that changes nothing
    STATEMENT_REDUCE,  // target = `combine` over the loops in which its stride is 0, in the value's dtype
    STATEMENT_SCATTER, // target = combine(target, value), or value; in order over those same loops
    STATEMENT_CHECK,   // fails, reporting `value`, unless `condition` holds
    STATEMENT_ROUTINE, // reads `inputs` and writes `outputs`
    STATEMENT_HOST,    // the same, by the node's own evaluation on the calling thread
} StatementKind;

// What a product takes through a list, which leaves some out.
typedef enum Listed { LISTED_NOTHING, LISTED_ROWS, LISTED_DEPTH } Listed;

struct Statement {
    StatementKind kind;
    const Node *node; // that it comes from
    Dims sizes;       // of its loops, the innermost last; of a routine, those of its first output
    Access target;    // has no buffer if there is none
    const Expr *value, *condition;
    const Op *combine;
    const Sym *identity;  // of `combine`, in a reduction
    const Sym *row_pitch; // of a scatter's target: its indirect offset is a multiple of this
    const Routine *routine;
    Vec(MemRef) inputs, outputs;
    const Sym *total_depth; // of a batch of products that are pieces of one, so that the last may be shorter
    Listed listed;          // of a product, whose last input is then the list
    int turn;               // counts the micro-batches of all rounds; a kernel keeps to one
    bool is_late;           // it is to run no earlier than its result is needed, so as to save memory
    bool is_virtual;        // its value is used only inside its kernel, so it is never stored
    bool is_concat_part;    // of a concatenation, so it writes no element that another part does
};

// One way in which a kernel touches a buffer.
typedef struct Use {
    Buffer *buffer;
    bool writes;
    bool is_concat_part; // it only stores parts of a concatenation
    const Sym *elements; // at most this many
    const Sym *pitch;    // unit i of the kernel's extent touches only the i-th run of so many; or NULL
} Use;

enum { TRANSPOSED_RUN = CACHE_LINE / sizeof(float) };

struct Kernel {
    int id;
    Vec(Statement *) statements; // in order; a routine or a host call is the first
    Dims sizes;
    DimSet ordered; // the loops that are reduced or scattered over
    Kernels after;
    bool can_fail, commits; // the latter writes to an input, so it runs only once nothing can fail

    // Threads share the range [0, extent), best in multiples of `granule`.
    const Sym *extent;
    int64_t granule;
    bool collapses; // the extent counts through its two outermost loops, since the first is too short
    // At most one loop, which goes innermost TRANSPOSED_RUN rounds at a time. Some access has its cache lines
    // along that loop, and not along the vectors.
    DimSet tiled;
    Cost cost;
    const void *schedule; // what its routine has decided, for its generator
    const Sym *flops;     // of a routine's matrix arithmetic, for profiles; may be NULL
    Vec(Use) uses;

    int phase;
    Chain *chain;      // NULL for a host call
    const Sym *scale;  // the units of its extent in a row of the chain
    int64_t alignment; // divides both ends of every range that it is given
};

struct Chain {
    Kernels kernels;
    const Sym *rows;        // enough for the extent of each kernel
    int64_t granule, block; // in rows; a block of 0 is all that a thread has claimed
    int64_t grain, shift;   // as shares.h has them
    Cost cost;
};

typedef struct Phase {
    Vec(Chain *) chains;
    const Kernel *host_call;
} Phase;

// A place in each thread's scratch, for one block of a buffer's rows.
typedef struct Local {
    int64_t offset, bytes;
} Local;

// Memory in the workspace, for a temporary and those that take over from it.
typedef struct MemoryRegion {
    const Sym *bytes;
    int first_phase, last_phase;
    int64_t start, length; // in its stack's units
} MemoryRegion;

// A part of the workspace, for the regions whose bytes are multiples of `unit`.
typedef struct Stack {
    const Sym *unit;
    int64_t height;
    Vec(MemoryRegion *) regions; // by their starts
} Stack;

typedef struct Plan {
    Arena *arena;
    const Graph *graph;
    const Target *target;
    bool keeps_sums_whole; // in place of splitting long ones among threads
    Vec(Buffer *) buffers;
    Vec(const Type *) outputs; // the roots of the results that are new tensors
    Vec(Statement *) statements;
    Kernels kernels;
    Vec(Phase) phases;
    Vec(Local) locals;
    int64_t local_bytes;
    Vec(MemoryRegion) regions;
    Vec(Stack *) stacks;
} Plan;

Buffer *plan_add_temporary(Plan *plan, sj_dtype dtype, const Sym *count);

// The passes over a plan, in order. jit/lower/ makes the statements that they start from.
void plan_microbatch(Plan *plan, Microbatching how);
void plan_in_place(Plan *plan);
void plan_fuse(Plan *plan, bool enabled);
void plan_schedule(Plan *plan, bool chains_enabled);
// In place of that, for memory. Each kernel gets a phase, so that a temporary lasts no longer than it must.
void plan_recompute(Plan *plan, MemoryGoal goal);
void plan_schedule_singly(Plan *plan);
void plan_localize(Plan *plan);
void plan_memory(Plan *plan, bool reuse_enabled);
void plan_workspace(Plan *plan, bool may_overlap);
// Once memory is laid out: joins neighbouring phases that would each run on one thread.
void plan_join_serial_phases(Plan *plan);

// The program's order, as far as the dependencies allow.
Kernels kernels_in_dependency_order(Arena *arena, const Plan *plan);
int64_t workspace_bytes(const Plan *plan); // by the hints
void plan_verify(const Plan *plan);
// The first of the profiler's ranges that the kernel has work of; may be NULL.
const char *kernel_range(const Kernel *kernel);
void plan_print(Text *text, const Plan *plan);

// simulate.c

// Cycles on one core, with nothing repeated for the sake of others, and on all of them together.
typedef struct Prediction {
    double alone, together;
} Prediction;

// Also sets that of each phase, unless `phases` is NULL.
Prediction plan_predict(const Plan *plan, int cores, Prediction *phases);
// For the target's cores, with the phases that waste the most.
void plan_print_prediction(Text *text, const Plan *plan);

static inline double prediction_efficiency(Prediction prediction, int cores) {
    return prediction.together > 0 ? prediction.alone / (cores * prediction.together) : 1;
}

// statement.c

// What a statement's loops read, positions included, and then its target.
Accesses statement_accesses(Arena *arena, const Statement *statement);
// False, changing nothing, if an access declines.
bool statement_restride(Arena *arena, Statement *statement, const Dims *sizes, Restride *restride,
                        const void *how);
bool statement_reshape(Arena *arena, Statement *statement, const Dims *sizes);
// Orders the loops as its memory is ordered, and merges those that can be.
void statement_normalize(Arena *arena, Statement *statement);
DimSet statement_ordered_loops(const Statement *statement);

// split.c

// Whether it is a scatter of a few whole rows. Threads then share out the target's rows, and each goes
// through all the indices to find its own. So it can be chained with what fills the target and what reads it.
bool kernel_splits_target(const Kernel *kernel);
// The outermost loop that is neither ordered, nor tiled and short; -1 if there is none, or the target is
// split.
int kernel_split_loop(const Kernel *kernel);
// Sets its extent, granule, cost and uses.
void kernel_split(const Plan *plan, Kernel *kernel);
// Whether they must keep their order.
bool uses_conflict(const Use *a, const Use *b);

// chain.c

// Whether it is a single row, so that each kernel is given all of its extent.
bool chain_is_whole(const Chain *chain);
// Of a use that has a pitch: what it touches for one row of the chain.
const Sym *row_bytes(const Kernel *kernel, const Use *use);
