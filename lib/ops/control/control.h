// What the operators that take graphs share.
//
// A plan has no control flow. So each becomes straight-line code where that means the same and stays small,
// and otherwise a host call, which runs its graphs as functions of their own. The compiler turns most loops
// over sequences into kernels.
#pragma once

#include "lib/graph/subgraph.h"
#include "lib/ops/define.h"
#include "lib/trace/inner.h"
#include "lib/trace/leaf.h"

#define RUNS_GRAPHS .traits = OP_HOST | OP_EFFECT | OP_FALLIBLE

// tracing.c

// The items of lists, as one tuple. None counts as an empty list.
Value joined(Trace *t, const Value *lists, int count);
#define Joined(...) joined(t, LIFT_ALL_(__VA_ARGS__))
Value part_of(Value list, int start, int count);
Value as_tuple(Trace *t, Value result);

void require_graph(Trace *t, Value graph);
// Records the graph's operators in the trace.
Value inline_graph(Trace *t, Value graph, Value operands);
// What the graph would give, as nodes without data. Adds the traits of all the primitives that it takes to
// `traits`. It may not write to its operands.
Value rehearse(Trace *t, Value graph, Value operands, unsigned *traits);
// Whether only the types of an operator's results are wanted.
bool is_rehearsal(const Trace *t);
// Values with the same dtypes and sizes, which take no memory and have no gradient.
Value placeholders_like(Trace *t, Value list);
// Stand-ins for one turn's slices. The sequences may include None.
Value slices_like(Trace *t, Value sequences);
void require_alike(Trace *t, Value a, Value b, const char *what);
// Fails unless graphs with these traits can be run by a host call.
void require_callable(Trace *t, unsigned traits);

// gradients.c

bool has_gradient(Value x);
// The gradients of the graph's results, weighted by `seeds`, for the operands whose item in `likes` has a
// gradient. The others get None.
Value pull_back(Trace *t, Value graph, Value operands, Value seeds, Value likes);

// A loop's body takes what is carried, a slice of each sequence and the other operands. It gives what is
// carried on, and then the slices of its results.
typedef struct Loop {
    Value body, carried, sequences, others;
} Loop;

// The loop that goes back through the turns. It carries the gradients of `forward.carried` and of
// `forward.others`, and its results are the gradients of the sequences. Its body takes slices of the states
// that were carried into each turn, and only then those of its own `sequences`. `grads` are those of the
// forward loop's results, perhaps followed by those of its states.
Loop backward_loop(Trace *t, Loop forward, Value grads, int result_count);

// scan.c

// The arguments of stepjit.iterate.
typedef struct Iteration {
    Loop loop;
    const Sym *length;
    bool is_reversed, keeps_states;
    bool is_conditional; // for the compiler: it is to become a stepjit.turns_while
    bool is_exported;    // likewise: no host call could take its place
} Iteration;
Iteration iteration_of(Trace *t, const Value *args);

// A body with any of these traits needs a host call.
enum { UNFIT_FOR_A_KERNEL = OP_HOST | OP_EFFECT | OP_FALLIBLE | OP_RANDOM };

// A loop whose body is a function, which draws no random numbers. Both lists may include None. Gives what is
// carried out, and then the stacks.
Value scan_function(Trace *t, InnerBody *body, void *user, Value carried, Value sequences, bool is_reversed);

// while.c

// The arguments of stepjit.loop, which has the first four, and of stepjit.loop_backward.
enum {
    WHILE_CONDITION,
    WHILE_BODY,
    WHILE_OPERANDS,
    WHILE_CARRIED_COUNT,
    WHILE_BACKWARD,
    WHILE_GRADS,
    WHILE_BACKWARD_OTHERS
};

// kernel.c

enum { LOOP_BODY, LOOP_OPERANDS, LOOP_KINDS, LOOP_LENGTH, LOOP_ROWS, LOOP_BLOCK, LOOP_IS_REVERSED };
// Fixed operands have rows, and are the same in each turn. Shared ones are the same for all rows too.
typedef enum LoopOperand { LOOP_CARRIED, LOOP_SLICED, LOOP_FIXED, LOOP_SHARED } LoopOperand;

// running.c: for evaluations

// Replaces `result`, which the arguments may be a part of.
void run_graph(Value graph, const sj_data *args, int count, sj_data *result);
// Fails unless the result has that many.
const sj_data *items_of(const sj_data *result, int count);
bool is_true(const sj_data *data);
// The items of a list, as arguments that last as long as the arena. There is room for `spare` before them.
sj_data *lend_all(Arena *arena, Value list, int spare);
void store_item(const Array *out, const sj_data *item);
void store_items(const Type *tuple, const sj_data *items, int count);

// Notices sj_context_interrupt.
typedef struct Watch {
    const sj_context *context;
    unsigned interrupts;
} Watch;
Watch watch_begin(Value graph);
void watch_check(Watch watch);
