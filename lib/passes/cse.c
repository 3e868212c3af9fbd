// Common subexpression elimination.
//
// A tensor that leaves the graph, as a result or as an input's new contents, is pinned: its storage's
// identity can be observed, so it is never replaced, though it may replace others.
#include "lib/passes/passes.h"

static bool same_call(const void *member, const void *key) {
    const Node *a = member, *b = key;
    return a->op == b->op && value_equal(a->args, b->args);
}

static void pin(bool *pinned, Value value) {
    for (int i = 0; i < value.count; i++) pin(pinned, value.items[i]);
    if (value.kind == VALUE_NODE) pinned[value.node->id] = true;
    for (Node *node = is_stored(value) ? type_of(value)->storage->root : NULL; node;) {
        pinned[node->id] = true;
        node = is_item(node) ? node->args.items[0].node : NULL;
    }
}

static void substitute(Value *value, Node *const *replacements) {
    if (value->kind == VALUE_NODE && replacements[value->node->id])
        value->node = replacements[value->node->id];
    for (int i = 0; i < value->count; i++) substitute(&value->items[i], replacements);
}

// For a copy or a view that changes nothing, the earlier node that it equals: its operand, or one further up
// a chain of views. NULL for any other node.
static Node *shown_as_is(const Node *node) {
    enum { MOST_VIEWS = 4 };
    if (!(node->op->traits & (OP_COPY | OP_ALIASES)) || !node->type->storage ||
        !is_tensor(node->args.items[0]))
        return NULL;
    const Type *own = node->type;
    Node *operand = node->args.items[0].node;
    if (node->op->traits & OP_COPY)
        return strides_same(&own->sizes, &own->strides, &operand->type->strides) ? operand : NULL;
    for (int i = 0; i < MOST_VIEWS; i++, operand = operand->args.items[0].node) {
        if (type_same_window(own, operand->type)) return operand;
        if (!operand->op || !(operand->op->traits & OP_ALIASES) || !is_tensor(operand->args.items[0])) break;
    }
    return NULL;
}

void eliminate_common_subexpressions(Graph *graph) {
    SCRATCH_ARENA(scratch);
    bool *pinned = NEW_ARRAY(scratch, bool, graph->node_count);
    Node **replacements = NEW_ARRAY(scratch, Node *, graph->node_count);
    FOR_NODES (node, graph)
        if (node->kind == NODE_OUTPUT || (node->op && node->op->traits & OP_MUTATES)) pin(pinned, node->args);

    Table calls = {0};
    FOR_NODES (node, graph) {
        substitute(&node->args, replacements);
        if (!node->op || node->op->traits & (OP_MUTATES | OP_EFFECT | OP_RANDOM)) continue;
        uint64_t hash = value_hash((uintptr_t)node->op, node->args);
        Node *equal = shown_as_is(node);
        if (!equal) equal = table_find(&calls, hash, same_call, node);
        if (!equal) table_add(scratch, &calls, hash, node);
        if (!equal || pinned[node->id]) continue;
        replacements[node->id] = equal;
        graph_unlink(graph, node);
    }
}
