// The plan of a step: what is computed in which loops, on which threads, in which memory.
//
//     statement  one loop nest over buffers, such as a store or a reduction
//     kernel     statements that share a loop nest; one function, which does a range of its outermost loop
//     chain      kernels in which each row needs only the same row of those before it; a thread takes its
//     rows
//                through all of them a block at a time, while they are in cache, and without a barrier
//     phase      chains that are independent of one another, followed by a barrier; or else one host call
//
// Nothing in a plan depends on the number of threads, so neither do the results.
#pragma once

#include "jit/plan/expr.h"
#include "jit/target.h"

typedef struct Kernel Kernel;
typedef Vec(Kernel *) Kernels;
typedef struct Emitter Emitter;

// A whole tensor in a buffer.
typedef struct Tile {
    Access access;
    Dims sizes;
    bool follows_rows; // its first dimension is the loop that the kernel is split on
} Tile;

// A kernel with a generator of its own.
typedef struct Routine {
    const char *name;
    // Its first output is finished a piece at a time, so stores of the same sizes can join the kernel.
    bool takes_epilogue;
    // Sets the kernel's extent, granule and work, and its tiles' follows_rows.
    void (*split)(Kernel *kernel, const Target *target);
    void (*generate)(Emitter *e);
} Routine;

typedef enum StatementKind {
    STATEMENT_STORE,   // target = value
    STATEMENT_REDUCE,  // target = `combine` over the loops in which its stride is 0, in the value's dtype
    STATEMENT_SCATTER, // target = combine(target, value), or value; in order over those same loops
    STATEMENT_CHECK,   // fails, reporting `value`, unless `condition` holds
    STATEMENT_ROUTINE, // reads `inputs` and writes `outputs`
    STATEMENT_HOST,    // the same, by the node's own evaluation on the calling thread
} StatementKind;

typedef struct Statement {
    StatementKind kind;
    const Node *node; // that it comes from
    Dims sizes;       // of its loops, the innermost last; of a routine, those of its first output
    Access target;    // has no buffer if there is none
    const Expr *value, *condition;
    const Op *combine;
    const Sym *identity; // of `combine`, in a reduction
    const Routine *routine;
    Vec(Tile) inputs, outputs;
    bool is_virtual; // its value is used only inside its kernel, so it is never stored
} Statement;

// One way in which a kernel touches a buffer.
typedef struct Use {
    Buffer *buffer;
    bool writes;
    const Sym *elements; // at most this many
    bool by_rows;        // each part of the kernel's extent touches only the same part of the buffer
} Use;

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
    double work;       // estimated cycles
    const Sym *flops;  // of a routine's matrix arithmetic, for profiles; may be NULL
    int64_t alignment; // divides both ends of every range that it is given
    bool is_whole;     // it is always given all of its extent
    Vec(Use) uses;
};

typedef struct Chain {
    Kernels kernels;
    const Sym *rows;        // divides the extent of each kernel
    int64_t granule, block; // in rows; a block of 0 is all that a thread has
    double work;
} Chain;

typedef struct Phase {
    Vec(Chain *) chains;
    const Kernel *host_call;
} Phase;

typedef struct Plan {
    Arena *arena;
    const Graph *graph;
    const Target *target;
    Vec(Buffer *) buffers;
    Vec(const Type *) outputs; // the roots of the results that are new tensors
    Vec(Statement *) statements;
    Kernels kernels;
    Vec(Phase) phases;
    Vec(const Sym *) regions; // of the workspace: their bytes
} Plan;

// Below this many cycles, sharing work costs more than it saves.
enum { WORK_WORTH_A_BARRIER = 4000, WORK_WORTH_THREADS = 30000 };

// Whether a graph may keep this operator; all others must be decomposed.
bool plan_lowers(const Op *op);

// The steps, in order. The graph is functional and made of operators that plan_lowers.
void plan_lower(Plan *plan);
void plan_settle(Plan *plan);
void plan_fuse(Plan *plan, bool enabled);
void plan_schedule(Plan *plan, bool chains_enabled);
void plan_memory(Plan *plan, bool reuse_enabled);

void plan_verify(const Plan *plan);
// The first of the profiler's ranges that the kernel has work of; may be NULL.
const char *kernel_range(const Kernel *kernel);
void plan_print(Text *text, const Plan *plan);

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

// The outermost loop that is not ordered, or -1.
int kernel_split_loop(const Kernel *kernel);
// Sets its extent, granule, work and uses.
void kernel_split(const Plan *plan, Kernel *kernel);
