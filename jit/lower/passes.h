// The passes that turn a graph into a plan's statements. Unlike those of jit/plan/, they know which kernels
// exist and what those cost.
#pragma once

#include "jit/plan/plan.h"

// What an earlier pass asks of lowering for one node.
typedef struct Advice {
    bool avoids_memory; // each of its users should compute it, if that is cheap
    bool is_late;       // see Statement.is_late
    bool uses_winograd;
} Advice;

// Whether a graph may keep this operator; all others must be decomposed.
bool plan_lowers(const Op *op);

// Computes cheap, large values again in the backward pass, and sets `advice` by node id. Returns `graph`
// itself if there are none.
Graph *rematerialize(sj_context *context, Arena *arena, Graph *graph, int64_t large_bytes, Advice **advice);

// Advises Winograd's method for the convolutions that it makes quicker. `*advice` may be NULL at first.
void choose_winograd(Arena *arena, const Graph *graph, const Target *target, Advice **advice);

// The plan's graph must be functional, and have only operators that plan_lowers accepts. `advice` may be
// NULL.
void plan_lower(Plan *plan, const Advice *advice);
