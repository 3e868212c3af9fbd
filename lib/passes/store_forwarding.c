// Store forwarding: a read of what was just written through a view takes the written value.
//
// Updating the chunks of a tensor in place, as a recurrent cell does with its gates, leaves a chain of
// overwrites and windows on them. A window that was itself written is just those contents, and one that lies
// apart from a write can be taken from before it. The chain, with its copies of the whole, is then usually
// dead.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

enum { MOST_WRITES_PASSED = 16 };

// Whether two windows with the same sizes and strides, `distance` elements apart, are disjoint. They are if
// the inner dimensions of one end before those of the other begin, and both fit within one step of the outer
// dimensions.
static bool lie_apart(const Type *window, const Sym *distance) {
    if (distance->hint.integer < 0) distance = sym_scale(distance, -1);
    Order order = order_of_strides(&window->sizes, &window->strides, 1);
    const Sym *span = sym_int(distance->table, 1);
    for (int inner = order.rank - 1;; inner--) {
        bool fits = sym_known(sym_le(span, distance));
        const Sym *step = inner < 0 ? NULL : window->strides.at[order.at[inner]];
        if (!step) return fits;
        for (int outer = 0; outer < inner; outer++)
            fits &= sym_exact_div(window->strides.at[order.at[outer]], step) != NULL;
        if (fits && sym_known(sym_le(sym_add(distance, span), step))) return true;
        span = sym_add(span, sym_mul(sym_offset(window->sizes.at[order.at[inner]], -1), step));
    }
}

// An overwrite has its operand's strides, so a window means the same on both.
static Value read_through(Trace *t, const Type *window, Value args) {
    Value *source = &args.items[0];
    for (int passed = 0; passed < MOST_WRITES_PASSED && calls(*source, "stepjit.overwrite.default");
         passed++) {
        const Value *write = source->node->args.items;
        if (!dims_same(&type_of(write[1])->sizes, &window->sizes) || !value_equal(write[2], args.items[2]))
            break;
        const Sym *distance = sym_sub(as_sym(t, write[3]), as_sym(t, args.items[3]));
        // A copy, as the contents may be an input that is written back before this is.
        if (sym_is(distance, 0)) return Call("stepjit.copy.default", write[1], window->strides);
        // In the gaps of a tensor that is not dense, an overwrite does not keep what its operand's memory
        // held.
        if (!lie_apart(window, distance) || !type_covers_root(type_of(write[0]))) break;
        *source = write[0];
    }
    return trace_call(t, op_named("stepjit.window.default"), args);
}

// Results must go on sharing memory as they did.
static void mark_storages(bool *is_result, Value result) {
    for (int i = 0; i < result.count; i++) mark_storages(is_result, result.items[i]);
    if (is_stored(result)) is_result[type_of(result)->storage->id] = true;
}

static bool reads_a_write(Node *node, const bool *is_result) {
    return calls(value_node(node), "stepjit.window.default") &&
           calls(node->args.items[0], "stepjit.overwrite.default") && !is_result[node->type->storage->id];
}

Graph *forward_stores(sj_context *context, Graph *graph) {
    SCRATCH_ARENA(scratch);
    bool *is_result = NEW_ARRAY(scratch, bool, graph->storage_count), has_work = false;
    mark_storages(is_result, graph_result(graph));
    FOR_NODES (node, graph) has_work |= reads_a_write(node, is_result);
    if (!has_work) return graph;

    Retrace retrace = retrace_begin(context, graph);
    FOR_NODES (node, graph) {
        if (reads_a_write(node, is_result)) {
            trace_follow(retrace.t, node);
            retrace.values[node->id] =
                read_through(retrace.t, node->type, retrace_value(&retrace, node->args));
        } else if (node->kind == NODE_CALL) {
            retrace_call(&retrace, node, retrace_value(&retrace, node->args));
        }
    }
    trace_finish(retrace.t, retrace_value(&retrace, graph_result(graph)));
    return retrace.t->graph;
}
