// Builds a new graph by calling an old graph's operators again in a new trace. Decomposition is one such
// retrace.
#include "lib/passes/retrace.h"

#include "lib/passes/passes.h"

static Value new_input(Value leaf, void *graph) {
    return leaf.kind == VALUE_NODE ? value_node(((Graph *)graph)->inputs.items[leaf.node->input].node) : leaf;
}

Retrace retrace_begin(sj_context *context, const Graph *graph) {
    Trace *t = trace_create(context, graph_create(graph->arena, graph->symbols));
    Retrace retrace = {t, NEW_ARRAY(t->arena, Value, graph->node_count)};
    FOR_EACH (input, graph->inputs) retrace.values[input->node->id] = input_value(trace_copy_input(t, input));
    t->graph->signature = value_map(t->arena, graph->signature, new_input, t->graph);
    t->graph->relies_on_overlaps = graph->relies_on_overlaps;
    return retrace;
}

static Value new_leaf(Value leaf, void *retrace) {
    if (leaf.kind == VALUE_SYM) return value_sym(leaf.sym);
    return leaf.kind == VALUE_NODE ? ((const Retrace *)retrace)->values[leaf.node->id] : leaf;
}

Value retrace_value(const Retrace *retrace, Value value) {
    return value_map(retrace->t->arena, value, new_leaf, (void *)retrace);
}

static bool same_layout(const Type *a, const Type *b) {
    return a->kind == b->kind && a->dtype == b->dtype && dims_same(&a->sizes, &b->sizes) &&
           dims_same(&a->strides, &b->strides);
}

// Whether two values have the same dtypes, sizes and strides, so that a shape rule that ignores storage and
// offset gives the same type for both.
static bool looks_alike(Value old, Value new) {
    if (old.kind != new.kind || old.count != new.count) return false;
    for (int i = 0; i < old.count; i++)
        if (!looks_alike(old.items[i], new.items[i])) return false;
    if (old.kind != VALUE_NODE) return is_nest(old) || value_equal(old, new);
    return old.node->type->storage && same_layout(old.node->type, new.node->type);
}

// Whether the new node can copy the old one's type without running its shape rule. This is the common case,
// as most nodes are pointwise and keep their operands' layouts.
static bool keeps_its_type(const Trace *t, const Node *node, Value args) {
    return node->op->pointwise && !node->op->compose && !t->decompositions.count && !t->leaves.count &&
           node->type->kind == TYPE_TENSOR && looks_alike(node->args, args);
}

Value retrace_call(Retrace *retrace, const Node *node, Value args) {
    Trace *t = retrace->t;
    ERROR_PLACE(node->site, node->subject);
    trace_follow(t, node);
    if (produced_size(node)) {
        Node *copy = trace_add_node(t, NODE_CALL, NEW(t->arena, Type, TYPE_SYM, .sym = produced_size(node)));
        copy->op = node->op;
        copy->args = args;
        return retrace->values[node->id] = value_sym(produced_size(node));
    }
    if (!keeps_its_type(t, node, args)) return retrace->values[node->id] = trace_call(t, node->op, args);
    const Type *old = node->type,
               *type = graph_new_type(t->graph, TYPE_TENSOR, old->dtype, &old->sizes, &old->strides);
    Node *copy = type->storage->root = trace_add_node(t, NODE_CALL, type);
    copy->op = node->op;
    copy->args = args;
    return retrace->values[node->id] = value_node(copy);
}

Graph *retrace_all(Retrace *retrace, const Graph *graph) {
    FOR_NODES (node, graph)
        if (node->kind == NODE_CALL) retrace_call(retrace, node, retrace_value(retrace, node->args));
    trace_finish(retrace->t, retrace_value(retrace, graph_result(graph)));
    return retrace->t->graph;
}

Graph *decompose(sj_context *context, const Graph *graph, OpFilter *filter) {
    Retrace retrace = retrace_begin(context, graph);
    retrace.t->decomposes = filter;
    return retrace_all(&retrace, graph);
}
