// Records the operators of a graph, typed or not, in any trace.
//
// The graph is only read, and the trace keeps nothing that belongs to it. Every type is inferred again; those
// of the inputs are checked against what the graph declares, along with its guards.
#pragma once

#include "lib/trace/bindings.h"
#include "lib/trace/trace.h"

typedef struct Replay Replay;

// Gives the value of a call, in place of replay_call.
typedef Value ReplayVisitor(Replay *replay, const Node *node, Value args);

struct Replay {
    Trace *t;
    const Graph *graph;
    ReplayVisitor *visit; // may be NULL
    void *user;
    bool ignores_sizes; // skips the checks of the inputs' sizes, dtypes and strides, as for a replacement

    bool may_copy_views;
    Value *values; // by node id
    Bindings bindings;
    Table strings; // the graph's -> the trace's copies
};

// `args` is a tuple in the structure of the graph's signature. Fill in the first group of fields.
Value replay_run(Replay *replay, Value args);
Value replay_call(Replay *replay, const Node *node, Value args);
// One of the graph's values or strings, in the trace. The string may be NULL.
Value replay_translate(Replay *replay, Value value);
const char *replay_string(Replay *replay, const char *text);

// Whether the graph is untyped and writes nothing, so that it cannot tell a view from a copy.
bool may_copy_views(const Graph *graph);

Value graph_replay(Trace *t, const Graph *graph, Value args);

// fit.c: gives every input its value, binds the symbols, and fails unless the values suit the graph.
void replay_bind_inputs(Replay *replay, Value args);
