// Works out the types of a graph that was read, only to annotate it.
//
// A typed graph holds only under the guards that typing it has met, and here those would follow from made-up
// sizes. So the types are found in a trace that is thrown away, and the graph itself stays as general as its
// text.
#include <string.h>

#include "lib/base/context.h"
#include "lib/text/samples.h"
#include "lib/text/text.h"
#include "lib/trace/replay.h"

typedef struct Inference {
    Trace *t;
    Bindings bindings;
    Value *values;  // by node id
    bool *is_known; // likewise
    bool may_copy_views, lacks_operand;
} Inference;

static Dims bound_dims(const Inference *inference, Dims dims) {
    for (int d = 0; d < dims.rank; d++) dims.at[d] = bindings_apply(&inference->bindings, dims.at[d]);
    return dims;
}

static Value declared_input(Inference *inference, const Node *node) {
    Trace *t = inference->t;
    const Type *declared = declared_type(node);
    if (declared->kind == TYPE_SYM) return value_sym(bindings_apply(&inference->bindings, declared->sym));
    Dims sizes = bound_dims(inference, declared->sizes);
    Dims strides =
        declared->strides.rank ? bound_dims(inference, declared->strides) : strides_contiguous(&sizes);
    Node like = {node->kind,
                 .type = graph_new_type(t->graph, declared->kind, declared->dtype, &sizes, &strides)};
    return value_node(trace_copy_input(t, &(Input){&like}));
}

static Value operand_value(Value leaf, void *context) {
    Inference *inference = context;
    if (leaf.kind == VALUE_SYM) return value_sym(bindings_apply(&inference->bindings, leaf.sym));
    if (leaf.kind != VALUE_NODE) return leaf;
    inference->lacks_operand |= !inference->is_known[leaf.node->id];
    return inference->values[leaf.node->id];
}

static sj_status try_call(Inference *inference, const Node *node, Value args) {
    TRY_STATUS();
    ERROR_PLACE(node->site, node->op->short_name);
    inference->t->hidden = 0; // as a failure may have left it
    inference->values[node->id] =
        replay_call(&(Replay){inference->t, .may_copy_views = inference->may_copy_views}, node, args);
    bindings_note_result(&inference->bindings, node, inference->values[node->id]);
    return SJ_OK;
}

static bool infer_node(Inference *inference, const Node *node) {
    if (!node->op) {
        if (declared_type(node)) inference->values[node->id] = declared_input(inference, node);
        return declared_type(node);
    }
    inference->lacks_operand = node->op->traits & OP_UNKNOWN;
    Value args = value_map(inference->t->arena, node->args, operand_value, inference);
    sj_status status = inference->lacks_operand ? SJ_ERROR_UNSUPPORTED : try_call(inference, node, args);
    if (status != SJ_OK && status != SJ_ERROR_UNSUPPORTED) fail_verbatim(status, sj_last_error());
    return status == SJ_OK;
}

// A slice or a dtype has none.
static bool has_type(Value value) {
    for (int i = 0; i < value.count; i++)
        if (!has_type(value.items[i])) return false;
    return value.kind != VALUE_DICT && (value.kind < VALUE_STRING || value.kind > VALUE_NAME);
}

// Whether a guard from `first` on has pinned something to its made-up value, which types then show in its
// place.
static bool has_specialized(const SymTable *symbols, int first) {
    for (int i = first; i < symbols->guards.count; i++) {
        const Sym *fact = symbols->guards.items[i].condition;
        if (fact->kind == SYM_IDENTICAL) return true;
        if (fact->kind == SYM_EQ && !fact->operands[0]->count && !fact->operands[1]->count &&
            sym_is_constant(fact->operands[0]))
            return true;
    }
    return false;
}

bool graph_try_infer(sj_context *context, const Graph *graph, const Number *symbols,
                     const char **annotations) {
    PROBE(false);
    SCRATCH_ARENA(scratch);
    Trace *t = trace_create(context, graph_create(scratch, NULL));
    Inference inference = {t, bindings_create(scratch, graph->symbols, t->symbols),
                           NEW_ARRAY(scratch, Value, graph->node_count),
                           NEW_ARRAY(scratch, bool, graph->node_count), may_copy_views(graph)};
    for (int i = 0; i < graph->symbols->symbols.count; i++) {
        const Symbol *symbol = &graph->symbols->symbols.items[i];
        if (symbol->bound) continue;
        inference.bindings.of[i] = sym_symbol(t->symbols, symbol->name, symbol->sym->type, symbols[i],
                                              symbol->sym->range, symbol->origin);
    }
    FOR_NODES (node, graph) {
        int guards = t->symbols->guards.count;
        inference.is_known[node->id] = infer_node(&inference, node);
        if (has_specialized(t->symbols, guards)) annotations = NULL;
        Value value = inference.values[node->id];
        if (annotations && node->op && inference.is_known[node->id] && has_type(value))
            annotations[node->id] =
                format(graph->arena, is_static_number(value) ? "Sym(%s)" : "%s", describe(scratch, value));
    }
    return true;
}

void graph_annotate(sj_context *context, Graph *graph) {
    SCRATCH_ARENA(scratch);
    const char **annotations = NEW_ARRAY(scratch, const char *, graph->node_count);
    if (!graph_try_infer(context, graph, sample_symbols(scratch, context, graph, NULL, 0), annotations)) {
        if (!graph->symbols->symbols.count) fail_verbatim(sj_last_status(), sj_last_error());
        log_message(context, "warnings",
                    "annotations are as they were written, as no sizes that were tried fit: %s",
                    sj_last_error());
        return;
    }
    FOR_NODES (node, graph)
        if (annotations[node->id]) node->annotation = annotations[node->id];
}
