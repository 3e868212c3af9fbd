// The public sj_graph: a Graph, and the arena that holds all of it.
#pragma once

#include <stepjit/node.h>

#include "lib/graph/graph.h"

struct sj_graph {
    sj_context *context;
    Arena arena;
    Graph *graph;
    struct Editor *editor; // NULL until it is first edited
};

// Its graph is empty. Release it with sj_graph_destroy.
sj_graph *owner_create(sj_context *context);
