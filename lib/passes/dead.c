// Dead-code removal.
#include "lib/passes/passes.h"

static void mark_used(bool *used, Value value) {
    if (value.kind == VALUE_NODE) used[value.node->id] = true;
    for (int i = 0; i < value.count; i++) mark_used(used, value.items[i]);
}

static void sweep(Graph *graph, bool only_auxiliaries) {
    SCRATCH_ARENA(scratch);
    bool *used = NEW_ARRAY(scratch, bool, graph->node_count);
    // An auxiliary check repeats one that the forward pass has made.
    unsigned lasting = OP_MUTATES | OP_EFFECT | OP_RANDOM | (only_auxiliaries ? 0 : OP_FALLIBLE);
    for (Node *node = graph->last; node; node = node->previous) {
        bool is_removable =
            node->op && !(node->op->traits & lasting) && (node->is_auxiliary || !only_auxiliaries);
        if (is_removable && !used[node->id])
            graph_unlink(graph, node);
        else
            mark_used(used, node->args);
    }
}

void remove_dead(Graph *graph) {
    sweep(graph, false);
}

void remove_dead_auxiliaries(Graph *graph) {
    sweep(graph, true);
}
