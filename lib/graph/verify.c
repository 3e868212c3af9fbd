// The graph's verifier.
#include "lib/graph/graph.h"
#include "lib/graph/operator.h"

#define CHECK(condition, node, what)                                                      \
    REQUIRE(condition, SJ_ERROR_INTERNAL, "malformed graph: node %d (%s) %s", (node)->id, \
            (node)->op ? (node)->op->name : "no call", what)

static void verify_type(const Node *node, const Type *type) {
    CHECK(type, node, "has no metadata");
    if (type->kind == TYPE_TENSOR || type->kind == TYPE_NUMBER || type->kind == TYPE_HANDLE)
        CHECK(type->storage && type->offset && type->sizes.rank == type->strides.rank, node, "has no layout");
    for (int i = 0; i < type->count; i++) verify_type(node, type->items[i]);
}

static void verify_uses(const Node *node, Value value, const Node **defined, int node_count) {
    if (value.kind == VALUE_NODE) {
        int id = value.node->id;
        CHECK(id < node_count && defined[id] == value.node, node, "uses a node that does not come before it");
    }
    for (int i = 0; i < value.count; i++) verify_uses(node, value.items[i], defined, node_count);
}

void graph_verify_untyped(const Graph *graph) {
    SCRATCH_ARENA(scratch);
    const Node **defined = NEW_ARRAY(scratch, const Node *, graph->node_count);
    REQUIRE(graph->last, SJ_ERROR_INTERNAL, "malformed graph: it has no output");
    FOR_NODES (node, graph) {
        CHECK((node->kind == NODE_OUTPUT) == (node == graph->last), node,
              "breaks the rule that the output is last");
        CHECK((node->kind == NODE_CALL) == (node->op != NULL), node,
              "disagrees with its kind about an operator");
        if (node->op) CHECK(node->args.count == node->op->parameter_count, node, "does not fit its schema");
        if (node->kind == NODE_PLACEHOLDER || node->kind == NODE_GET_ATTR)
            CHECK(node->input < graph->inputs.count && graph->inputs.items[node->input].node == node, node,
                  "is not among the inputs");
        verify_uses(node, node->args, defined, graph->node_count);
        defined[node->id] = node;
    }
}

// `known` is the index of the latest symbol that has been produced.
static void verify_sizes(const Node *node, Value value, int known) {
    if (value.kind == VALUE_SYM)
        CHECK(sym_last_produced(value.sym) <= known, node, "uses a size before a node has produced it");
    for (int i = 0; i < value.count; i++) verify_sizes(node, value.items[i], known);
}

void graph_verify(const Graph *graph) {
    graph_verify_untyped(graph);
    int known = -1;
    FOR_NODES (node, graph) {
        verify_sizes(node, node->args, known);
        if (produced_size(node)) {
            CHECK(produced_size(node)->symbol > known, node, "produces its size out of turn");
            known = produced_size(node)->symbol;
        }
        if (node->kind != NODE_OUTPUT) verify_type(node, node->type);
    }
}
