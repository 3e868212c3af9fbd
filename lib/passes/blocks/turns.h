// One turn of a loop, as a graph of primitives, and what it does with its rows.
#pragma once

#include "lib/ops/control/control.h"
#include "lib/passes/blocks/blocks.h"

// Something that the loop carries.
typedef struct Carried {
    Value before, after; // the turn; both are None if the loop has no such value
    Value term;          // if the turn only adds this sum over its rows to it, or else None
} Carried;

typedef struct Turn {
    Graph *graph;
    Value inputs; // its placeholders, and None or a number for the operands that have none
    Carried *carried;
    int carried_count;
    Value results;  // that are stacked: the body's, and then any states that are kept
    Rows rows;      // `units` is NULL if some node mixes the rows
    bool is_serial; // it is one row, which may fail and keeps its sizes symbolic
    bool *waits;    // by node id: it depends on what is carried
} Turn;

// False if the body calls the host, has constants of its own, or can fail in a loop that is not exported.
bool trace_turn(Arena *arena, Trace *outer, const Iteration *iteration, OpFilter *decomposes, Turn *turn);
// What a value is a copy of, or else itself.
Value uncopied(Value x);
// Sets the marks of the nodes in a value, by id.
void mark_nodes(bool *marks, Value value);

// A loop that is to become a kernel.
typedef struct LoopPlan {
    const Node *node;
    Iteration iteration; // in the node's graph
    Turn turn;
    Vec(bool) is_used; // by result
    Vec(Value *) kept; // where the stacks go that later loops have asked for; they follow its own results
    Value **known;     // by the turn's node ids: its rows for all turns, if an earlier loop keeps them
} LoopPlan;

// loops.c

// Gives what the loop carries out and then its stacks, with any sizes. What is not used may be None.
Value loop_as_kernel(Trace *t, const Iteration *iteration, const LoopPlan *plan);

// whiles.c

// What stepjit.loop and stepjit.loop_backward give, from kernels and with any sizes. `max_turns` may be 0.
Value while_as_kernel(Trace *t, const Value *args, int64_t max_turns);
Value while_gradient_as_kernels(Trace *t, const Value *args, int64_t max_turns);

// reuse.c

void reuse_stacks(Arena *arena, Trace *t, LoopPlan *earlier, LoopPlan *later);
