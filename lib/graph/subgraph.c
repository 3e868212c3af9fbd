// Counts references to inner graphs, and lists those that a graph uses.
#include "lib/graph/subgraph.h"

#include <stdlib.h>

static void release(Subgraph *subgraph) {
    if (atomic_fetch_sub(&subgraph->references, 1) > 1) return;
    sj_graph_destroy(subgraph->owner);
    free(subgraph);
}

Subgraph *subgraph_create(Arena *arena, sj_context *context) {
    Subgraph *subgraph = allocate(sizeof *subgraph);
    *subgraph = (Subgraph){1, .lock = PTHREAD_MUTEX_INITIALIZER};
    ARENA_OWN(arena, release, subgraph);
    subgraph->owner = owner_create(context);
    return subgraph;
}

void subgraph_keep(Arena *arena, Value value) {
    if (value.kind != VALUE_SUBGRAPH) return;
    atomic_fetch_add(&value.subgraph->references, 1);
    ARENA_OWN(arena, release, value.subgraph);
}

static void find(Arena *arena, Value value, Table *seen, Subgraphs *found) {
    FOR_EACH (item, value) {
        if (is_nest(*item)) find(arena, *item, seen, found);
        if (item->kind != VALUE_SUBGRAPH || map_get(seen, item->subgraph)) continue;
        map_set(arena, seen, item->subgraph, item);
        PUSH(arena, *found, item->subgraph);
    }
}

Subgraphs subgraphs_of(Arena *arena, const Graph *graph) {
    Subgraphs found = {0};
    Table seen = {0};
    FOR_NODES (node, graph) find(arena, node->args, &seen, &found);
    return found;
}
