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

Value retrace_call(Retrace *retrace, const Node *node, Value args) {
    ERROR_PLACE(node->site, node->subject);
    trace_follow(retrace->t, node);
    return retrace->values[node->id] = trace_call(retrace->t, node->op, args);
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
