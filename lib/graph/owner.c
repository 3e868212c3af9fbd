// Creates and destroys the public sj_graph.
#include "lib/graph/owner.h"

#include <stdlib.h>

sj_graph *owner_create(sj_context *context) {
    REQUIRE_GIVEN(context);
    sj_graph *owner = allocate_zeroed(sizeof *owner);
    ON_FAILURE(sj_graph_destroy, owner);
    owner->context = context;
    owner->graph = graph_create(&owner->arena, NULL);
    return owner;
}

void sj_graph_destroy(sj_graph *graph) {
    if (!graph) return;
    arena_free(&graph->arena);
    free(graph);
}
