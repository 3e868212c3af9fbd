// Dead code elimination.
#include "lib/passes/passes.h"

static bool is_dispensable(const Node *node) {
    return node->op && !(node->op->traits & (OP_MUTATES | OP_EFFECT | OP_RANDOM | OP_FALLIBLE));
}

void eliminate_dead_code(Graph *graph) {
    graph_remove_unused(graph, is_dispensable);
}
