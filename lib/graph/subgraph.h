// A graph that is an argument of an operator, such as a branch of cond or the body of a loop.
//
// It is untyped and takes all that it reads as arguments or as constants of its own. It never changes once it
// is read, so graphs and compiled code share it, by counting references.
#pragma once

#include "lib/graph/owner.h"

enum { MAX_GRAPH_DEPTH = 16 }; // the outermost graph included

typedef sj_status SubgraphCall(const Subgraph *subgraph, const sj_data *args, int count, sj_data *result);

struct Subgraph {
    atomic_int references;
    sj_graph *owner;
    // Its compiled form, which the runtime makes when it first runs it. The owner's arena releases that.
    pthread_mutex_t lock;
    struct sj_function *compiled;
    // Set only in the stand-in that a host call of compiled code gets. Without it, the graph is evaluated.
    SubgraphCall *call;
};

// With an empty graph. The arena holds the one reference.
Subgraph *subgraph_create(Arena *arena, sj_context *context);
// Has the arena hold a reference, if the value is a subgraph.
void subgraph_keep(Arena *arena, Value value);

// Those that a graph's own nodes take, each once.
typedef Vec(Subgraph *) Subgraphs;
Subgraphs subgraphs_of(Arena *arena, const Graph *graph);

static inline Value value_subgraph(Subgraph *subgraph) {
    return (Value){VALUE_SUBGRAPH, .subgraph = subgraph};
}
