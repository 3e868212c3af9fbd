// The plan of a step: what is computed in which loops, on which threads, in which memory.
//
//     statement  one loop nest over buffers, such as a store or a reduction
//     kernel     statements that share a loop nest; one function, which does a range of its outermost loop
//     chain      kernels in which each row needs only the same row of those before it; a thread takes its
//                rows through all of them a block at a time, while they are in cache, and without a barrier
//     phase      chains that are independent of one another, followed by a barrier; or else one host call
//
// Chains and phases are chosen for the target's number of cores, but the order of a sum never depends on it,
// and any number of threads can run a plan.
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
    // For micro-batching: the number of the loop that dimension `dim` of a memref moves with, or -1 if that
    // loop cannot be run a range at a time. Memrefs are numbered inputs first, then outputs. If the output
    // does not move with a loop, it is a sum over that loop. May be NULL.
    int (*loop_of)(const Statement *statement, int memref, int dim);
    // Its first output is a contiguous [2, ...], but the generator can write it with any strides.
    bool can_interleave;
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

// What a loop does in one turn, for one block of its rows.
typedef struct LoopBody {
    const Sym *length, *rows;
    int64_t block;
    bool is_reversed;
    bool is_serial;                   // it may fail, and its sizes may be symbolic
    bool is_conditional;              // it is a stepjit.turns_while
    Value kinds;                      // of the loop's operands
    const Buffer **inputs, **outputs; // by operand, unless that is shared, and by result
    Kernels kernels;                  // in order
    int64_t bytes;                    // of scratch that its buffers take
} LoopBody;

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
    const LoopBody *body;        // of a loop
    Vec(MemRef) inputs, outputs; // a store may have inputs too, which it only waits for
    const Sym *total_depth; // of a batch of products that are pieces of one, so that the last may be shorter
    Listed listed;          // of a product, whose last input is then the list
    int turn;               // numbers the micro-batches of all rounds; fusion never mixes two
    bool is_late;           // it is to run no earlier than its result is needed, so as to save memory
    bool is_virtual;        // its value is used only inside its kernel, so it is never stored
    bool is_concat_part;    // of a concatenation or a padding, so it writes no element that another part does
};

static inline bool statement_produces_size(const Statement *statement) {
    return statement->routine && produced_size(statement->node);
}

// Such a loop might never end on what a failed check has let through. So it follows all earlier checks, and
// stops once one has failed.
static inline bool is_conditional_loop(const Statement *statement) {
    return statement->body && statement->body->is_conditional;
}

static inline bool statement_can_fail(const Statement *statement) {
    return statement->kind == STATEMENT_CHECK || statement->kind == STATEMENT_HOST ||
           (statement->body && statement->body->is_serial);
}

// A summary of all of a kernel's accesses to one buffer.
typedef struct Use {
    Buffer *buffer;
    bool writes;
    bool is_concat_part; // it only stores parts of a concatenation
    const Sym *elements; // an upper bound on the elements that it touches
    const Sym *pitch;    // unit i of the extent touches only [i * pitch, (i + 1) * pitch); or NULL
} Use;

enum { TRANSPOSED_RUN = CACHE_LINE / sizeof(float) };

struct Kernel {
    int id;
    Vec(Statement *) statements; // in order; a routine or a host call is the first
    Dims sizes;
    DimSet ordered; // the loops that are reduced or scattered over
    Kernels after;
    bool can_fail, commits; // one that commits writes to an input, so it runs once nothing can fail

    // Threads share the range [0, extent), best in multiples of `granule`.
    const Sym *extent;
    int64_t granule;
    bool collapses; // the extent counts through its two outermost loops, since the first is too short
    // The loop that is tiled because the kernel transposes; at most one. It is moved innermost,
    // TRANSPOSED_RUN iterations at a time, since some access is contiguous along it and not along the
    // vectorized loop.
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

// Such a kernel comes before all later statements, with a barrier between.
static inline bool kernel_produces_size(const Kernel *kernel) {
    return statement_produces_size(kernel->statements.items[0]);
}

// A buffer is no longer in cache once its chain has written this much between its first use and its last.
enum { LONGEST_WAIT_BYTES = 1 << 20 };

struct Chain {
    Kernels kernels;
    const Sym *rows;        // enough for the extent of each kernel
    int64_t granule, block; // in rows; a block of 0 is all that a thread has claimed
    int64_t grain, shift;   // see sjx_chain_ in shares.h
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

// A part of the workspace, for the regions whose sizes are constant multiples of one expression, `unit`.
typedef struct Stack {
    const Sym *unit;
    int64_t height;
    Vec(MemoryRegion *) regions; // sorted by `start`
} Stack;

typedef struct Plan {
    Arena *arena;
    const Graph *graph;
    const Target *target;
    bool keeps_sums_whole; // long sums are not split into pieces for threads
    bool is_repeated;      // it is the body of a loop
    Vec(Buffer *) buffers;
    Vec(const Type *) outputs; // types of the tensors that are allocated for results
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
void plan_interleave(Plan *plan);
void plan_fuse(Plan *plan, bool enabled);
void plan_schedule(Plan *plan, bool chains_enabled);
// A plan for memory runs these two in place of plan_schedule. Each kernel gets a phase of its own, so that a
// temporary is live no longer than it must be.
void plan_recompute(Plan *plan, MemoryGoal goal);
void plan_schedule_singly(Plan *plan);
void plan_localize(Plan *plan);
// Lets a routine go ahead of the kernel before it, if that can then overwrite what both read. So a layer's
// gradient takes the place of its activation.
void chain_put_readers_first(Chain *chain);
void plan_memory(Plan *plan, bool reuse_enabled);
void plan_workspace(Plan *plan, bool may_overlap);
// Once memory is laid out: joins neighbouring phases that would each run on one thread.
void plan_join_serial_phases(Plan *plan);

// The program's order, as far as the dependencies allow.
Kernels kernels_in_dependency_order(Arena *arena, const Plan *plan);
int64_t workspace_bytes(const Plan *plan); // at the traced sizes
void plan_verify(const Plan *plan);
// The name of the first profiler range that any statement of the kernel belongs to, or NULL.
const char *kernel_range(const Kernel *kernel);
void plan_print(Text *text, const Plan *plan);

// simulate.c

// Predicted cycles on one core, without the work that sharing repeats, and on all the cores together.
typedef struct Prediction {
    double alone, together;
} Prediction;

// Also stores each phase's prediction in `phases`, unless that is NULL.
Prediction plan_predict(const Plan *plan, int cores, Prediction *phases);
// Prints the prediction for the target's cores, and the phases that waste the most time.
void plan_print_prediction(Text *text, const Plan *plan);

static inline double prediction_efficiency(Prediction prediction, int cores) {
    return prediction.together > 0 ? prediction.alone / (cores * prediction.together) : 1;
}

// statement.c

// What a statement's loops read, positions included, and then its target.
Accesses statement_accesses(Arena *arena, const Statement *statement);
// Gives the statement new loops. Returns false, and changes nothing, if `restride` fails for any access.
bool statement_restride(Arena *arena, Statement *statement, const Dims *sizes, Restride *restride,
                        const void *how);
bool statement_reshape(Arena *arena, Statement *statement, const Dims *sizes);
// Sorts the loops by stride, the largest outermost, and merges neighbours where every access allows it.
void statement_normalize(Arena *arena, Statement *statement);
DimSet statement_ordered_loops(const Statement *statement);

// split.c

// Whether it is a scatter of a few whole rows. Threads then share out the target's rows, and each goes
// through all the indices to find its own. So it can be chained with what fills the target and what reads it.
bool kernel_splits_target(const Kernel *kernel);
// The loop that threads share: the outermost that is neither reduced nor scattered over, nor a short tiled
// loop. -1 if there is none, or if kernel_splits_target holds.
int kernel_split_loop(const Kernel *kernel);
// Decides how threads share the kernel: sets its extent, granule, cost and uses.
void kernel_split(const Plan *plan, Kernel *kernel);
// Whether two uses must keep their order, because they share memory and one of them writes.
bool uses_conflict(const Use *a, const Use *b);

// chain.c

// Whether it is a single row, so that each kernel is given all of its extent.
bool chain_is_whole(const Chain *chain);
// The bytes that a use touches for one row of the chain. The use must have a pitch.
const Sym *row_bytes(const Kernel *kernel, const Use *use);
