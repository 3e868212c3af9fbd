// Finds trees of additions in a graph and flattens them into lists of terms, for concat_k and concat_slices.
#include "lib/passes/sums.h"

#include "lib/ops/compose.h"
#include "lib/passes/passes.h"

bool is_plain_sum(Value value) {
    if (!calls(value, "aten.add.Tensor") || !value_is(value.node->args.items[2], 1)) return false;
    for (int i = 0; i < 2; i++) {
        Value operand = value.node->args.items[i];
        if (!is_tensor(operand) || dtype_of(operand) != dtype_of(value) ||
            !dims_same(&type_of(operand)->sizes, &type_of(value)->sizes))
            return false;
    }
    return true;
}

// Which sums are only a part of another, by node id.
static bool *find_inner_sums(Arena *arena, Graph *graph) {
    int *uses = NEW_ARRAY(arena, int, graph->node_count);
    bool *is_inner = NEW_ARRAY(arena, bool, graph->node_count);
    FOR_NODES (node, graph) {
        Slots operands = {0};
        value_find_nodes(arena, &node->args, &operands);
        FOR_EACH (operand, operands) {
            int id = (*operand)->node->id;
            is_inner[id] = ++uses[id] == 1 && is_plain_sum(value_node(node)) && is_plain_sum(**operand);
        }
    }
    return is_inner;
}

// The terms of a tree of additions, from left to right. It does not recurse, since the tree may be as deep as
// a loop was long.
static Value terms_of(Arena *arena, const bool *is_inner, Node *sum) {
    Vec(Value) terms = {0};
    Vec(Node *) pending = {0};
    PUSH(arena, pending, sum);
    while (pending.count) {
        Node *node = pending.items[--pending.count];
        if (node != sum && !is_inner[node->id]) {
            PUSH(arena, terms, value_node(node));
            continue;
        }
        for (int i = 1; i >= 0; i--) PUSH(arena, pending, node->args.items[i].node);
    }
    return (Value){VALUE_LIST, terms.count, .items = terms.items};
}

Graph *rewrite_sums(sj_context *context, Graph *graph, SumFilter *applies, SumBuilder *build) {
    SCRATCH_ARENA(scratch);
    const bool *is_inner = find_inner_sums(scratch, graph);
    Value *sums = NEW_ARRAY(scratch, Value, graph->node_count);
    bool has_work = false;
    FOR_NODES (node, graph) {
        if (is_inner[node->id] || !is_plain_sum(value_node(node))) continue;
        Value terms = terms_of(scratch, is_inner, node);
        if (applies(graph->symbols, terms)) sums[node->id] = terms;
        has_work |= sums[node->id].count > 0;
    }
    if (!has_work) return graph;

    Retrace retrace = retrace_begin(context, graph);
    FOR_NODES (node, graph) {
        if (sums[node->id].count) {
            trace_follow(retrace.t, node);
            retrace.values[node->id] =
                with_strides(retrace.t, build(&retrace, node, sums[node->id]), node->type->strides);
        } else if (node->kind == NODE_CALL) {
            retrace_call(&retrace, node, retrace_value(&retrace, node->args));
        }
    }
    trace_finish(retrace.t, retrace_value(&retrace, graph_result(graph)));
    eliminate_dead_code(retrace.t->graph);
    return retrace.t->graph;
}
