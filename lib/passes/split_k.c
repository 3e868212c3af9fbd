// Split-K: splits the depth of products that have small results.
//
// The gradient of a narrow layer's weight sums over the whole batch, so it would have to wait for every row
// and then read them all again. Cut into pieces, it is a batch of products that each need only their own
// rows, while those are in cache; and threads can share the pieces, however small the result.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/sums.h"

enum { FEWEST_PIECES = 8, SHORTEST_PIECE = 64 };

static double size_hint(Value x, int dim) {
    return (double)size_of(x, dim)->hint.integer;
}

static bool is_outermost(Value matrix, int dim) {
    const Dims *strides = &type_of(matrix)->strides;
    return size_hint(matrix, 1 - dim) == 1 ||
           strides->at[dim]->hint.integer >= strides->at[1 - dim]->hint.integer;
}

// The depth of each piece, or 0 if the node is not to be split. It is a power of two, so that the pieces of
// different layers line up.
static int64_t piece_length(Node *node) {
    Value result = value_node(node);
    if (!calls(result, "stepjit.product.default") || rank_of(result) != 2 ||
        (dtype_of(result) != SJ_F32 && dtype_of(result) != SJ_F64))
        return 0;
    Value a = node->args.items[0], b = node->args.items[1];
    if (!is_outermost(a, 1) || !is_outermost(b, 0)) return 0;
    double rows = size_hint(a, 0), columns = size_hint(b, 1);
    int64_t length = SHORTEST_PIECE; // until a piece's result is at most half the size of its operands
    while ((double)length * (rows + columns) < 2 * rows * columns) length *= 2;
    return size_hint(a, 1) >= (double)(FEWEST_PIECES * length) ? length : 0;
}

// The pieces whose sum is the node's value, or None. Sums and transposes of such values are taken piece by
// piece, so that all of a weight's gradients share one set of pieces.
static Value pieces_of(Retrace *retrace, const Value *known, Node *node) {
    Trace *t = retrace->t;
    const Value *args = node->args.items;
    int64_t length = piece_length(node);
    if (length)
        return Call("stepjit.piecewise_product", retrace_value(retrace, args[0]),
                    retrace_value(retrace, args[1]), length);
    bool is_sum = is_plain_sum(value_node(node));
    if (!is_sum && !calls(value_node(node), "aten.permute.default")) return NONE;
    Value first = known[args[0].node->id];
    if (is_none(first)) return first;
    if (!is_sum) {
        Order order = as_order(args[1], 2);
        return permute(t, first, (Order){3, {0, order.at[0] + 1, order.at[1] + 1}});
    }
    Value second = known[args[1].node->id];
    return !is_none(second) && sym_same(size_of(first, 0), size_of(second, 0)) ? Add(first, second) : NONE;
}

Graph *split_k(sj_context *context, Graph *graph) {
    bool has_work = false;
    FOR_NODES (node, graph) has_work = has_work || piece_length(node);
    if (!has_work) return graph;

    SCRATCH_ARENA(scratch);
    Value *known = NEW_ARRAY(scratch, Value, graph->node_count);
    Retrace retrace = retrace_begin(context, graph);
    Trace *t = retrace.t;
    FOR_NODES (node, graph) {
        if (node->kind != NODE_CALL) continue;
        trace_follow(t, node);
        Value pieces = known[node->id] = pieces_of(&retrace, known, node);
        // A view stays a view, since others may show the same memory.
        if (is_none(pieces) || node->op->traits & OP_ALIASES)
            retrace_call(&retrace, node, retrace_value(&retrace, node->args));
        else
            retrace.values[node->id] =
                with_strides(t, View(Sum(pieces, 1), node->type->sizes), node->type->strides);
    }
    trace_finish(t, retrace_value(&retrace, graph_result(graph)));
    eliminate_dead_code(t->graph);
    return t->graph;
}
