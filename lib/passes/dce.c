// Dead-code removal.
#include "lib/passes/passes.h"

static void mark_used(bool *used, Value value) {
    if (value.kind == VALUE_NODE) used[value.node->id] = true;
    for (int i = 0; i < value.count; i++) mark_used(used, value.items[i]);
}

static bool is_dispensable(const Node *node) {
    return node->op && !(node->op->traits & (OP_MUTATES | OP_EFFECT | OP_RANDOM | OP_FALLIBLE));
}

// An auxiliary check repeats one that the forward pass has made.
bool is_dispensable_auxiliary(const Node *node) {
    return node->is_auxiliary && !(node->op->traits & (OP_MUTATES | OP_EFFECT | OP_RANDOM));
}

static void sweep(Graph *graph, bool may_go(const Node *node)) {
    SCRATCH_ARENA(scratch);
    bool *used = NEW_ARRAY(scratch, bool, graph->node_count);
    for (Node *node = graph->last; node; node = node->previous) {
        if (!used[node->id] && may_go(node))
            graph_unlink(graph, node);
        else
            mark_used(used, node->args);
    }
}

void eliminate_dead_code(Graph *graph) {
    sweep(graph, is_dispensable);
}

void eliminate_dead_auxiliaries(Graph *graph) {
    sweep(graph, is_dispensable_auxiliary);
}
