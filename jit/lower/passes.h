// The passes that turn a graph into a plan's statements. Unlike those of jit/plan/, they know which kernels
// exist and what those cost.
#pragma once

#include "jit/plan/plan.h"
#include "lib/trace/trace.h"

// What an earlier pass asks of lowering for one node.
typedef struct Advice {
    bool avoids_memory; // each of its users should compute it, if that is cheap
    bool is_late;       // see Statement.is_late
    bool uses_winograd;
} Advice;

// A memref with sizes and strides alone, for questions to the kernels.
static inline MemRef geometry_of(const Type *type) {
    return (MemRef){{.strides = type->strides}, type->sizes};
}

// Whether a graph may keep this operator; all others must be decomposed.
bool plan_lowers(const Op *op);

// Computes cheap, large values again in the backward pass, and sets `advice` by node id. Returns `graph`
// itself if there are none.
Graph *rematerialize(sj_context *context, Arena *arena, Graph *graph, int64_t large_bytes, Advice **advice);

// Keeps the operands of convolutions in pairs of bf16, where the target multiplies those more quickly.
// Returns `graph` itself if there are none.
Graph *pair_contractions(sj_context *context, Graph *graph, const Target *target, OpFilter *decomposes);

// Advises Winograd's method for the convolutions that it makes quicker. `*advice` may be NULL at first.
void choose_winograd(Arena *arena, const Graph *graph, const Target *target, Advice **advice);

// The plan's graph must be functional, and have only operators that plan_lowers accepts. `advice` may be
// NULL.
void plan_lower(Plan *plan, const Advice *advice);
