// Feeds the nodes of one graph to a trace that builds another with the same inputs and symbols.
#pragma once

#include "lib/trace/trace.h"

typedef struct Retrace {
    Trace *t;
    Value *values; // of each old node, by id
} Retrace;

// Copies the inputs and the signature.
Retrace retrace_begin(sj_context *context, const Graph *graph);
// An old value, in the new graph.
Value retrace_value(const Retrace *retrace, Value value);
// Calls an old node's operator on `args`, at the node's place, and notes the result.
Value retrace_call(Retrace *retrace, const Node *node, Value args);
// Retraces every call of the old graph, and finishes the new one.
Graph *retrace_all(Retrace *retrace, const Graph *graph);
