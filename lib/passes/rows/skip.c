// Lets products skip the rows that no result depends on, and the steps of depth that add only zeros.
//
// A value that is computed from skipped rows is wrong in those rows, and is called spoilt. The analysis has
// made sure that no live element depends on the wrong ones, as long as each user that relies on zeros there
// is given zeros.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/rows/analysis.h"

// A copy of an operand with `fill` outside either mask. The masks are kept separate, since mask_and may
// return a superset.
typedef struct Cleaned {
    Mask support, exposed;
    double fill;
    Dims strides;
    Value value;
    const struct Cleaned *next;
} Cleaned;

typedef struct Skipper {
    Analysis analysis;
    Builder builder;
    bool *is_spoilt;         // by node id
    const Cleaned **cleaned; // by node id, so that the forward and backward passes share them
} Skipper;

static Value cleaned(Skipper *s, Value old, Cleaned wanted) {
    Trace *t = s->builder.retrace.t;
    const Cleaned **first = &s->cleaned[old.node->id];
    for (const Cleaned *known = *first; known; known = known->next)
        if (known->fill == wanted.fill && dims_same(&known->strides, &wanted.strides) &&
            mask_equal(known->support, wanted.support) && mask_equal(known->exposed, wanted.exposed))
            return known->value;
    const Dims *sizes = &type_of(old)->sizes;
    Value keeps = build_mask(&s->builder, wanted.support, sizes);
    if (!mask_is_all(wanted.exposed)) keeps = And(keeps, build_mask(&s->builder, wanted.exposed, sizes));
    Value value = Where(keeps, retrace_value(&s->builder.retrace, old), Cast(wanted.fill, dtype_of(old)));
    wanted.value = with_strides(t, value, wanted.strides);
    wanted.next = *first;
    *first = arena_copy(s->builder.arena, &wanted, sizeof wanted);
    return wanted.value;
}

// The copy keeps the operand's strides, on which a view may rely. Only under Read.exposed is it dense, since
// that mask may tell apart elements that share memory.
static Value operand_for(Skipper *s, Value old, Read read) {
    Mask support = facts_of(&s->analysis, old.node)->support;
    bool is_exposed = !mask_is_all(read.exposed);
    if (!s->is_spoilt[old.node->id] || (!is_exposed && mask_within(read.region, support)))
        return retrace_value(&s->builder.retrace, old);
    if (mask_within(read.exposed, support)) support = read.exposed;
    return cleaned(s, old,
                   (Cleaned){support, mask_within(support, read.exposed) ? ALL_ELEMENTS : read.exposed,
                             read.fill, is_exposed ? dense_strides(old) : type_of(old)->strides});
}

typedef struct Operands {
    Skipper *s;
    const Read *next; // NULL if it reads all
    bool is_spoilt;
} Operands;

static Value next_operand(Value leaf, void *context) {
    Operands *operands = context;
    if (leaf.kind != VALUE_NODE) return retrace_value(&operands->s->builder.retrace, leaf);
    operands->is_spoilt |= operands->s->is_spoilt[leaf.node->id];
    return operand_for(operands->s, leaf,
                       operands->next ? *operands->next++ : (Read){ALL_ELEMENTS, ALL_ELEMENTS});
}

static Value masked_product(Skipper *s, const Node *node, Value args) {
    Trace *t = s->builder.retrace.t;
    const Facts *facts = facts_of(&s->analysis, node);
    Dims line = sizes_of(args.items[0]);
    line.at[!facts->listed_dim] = sym_int(t->symbols, 1);
    Value mask = build_mask(&s->builder, facts->listed, &line);
    trace_follow(t, node);
    if (!dims_same(&type_of(mask)->sizes, &line)) mask = Expand(mask, line);
    return Call("stepjit.masked_product", args.items[0], args.items[1], mask, facts->listed_dim,
                node->type->dtype != dtype_of(args.items[0]));
}

static void rewrite_call(Skipper *s, const Node *node) {
    Retrace *retrace = &s->builder.retrace;
    Trace *t = retrace->t;
    const Facts *facts = facts_of(&s->analysis, node);
    bool is_all_live = mask_is_all(live_elements(&s->analysis, facts));
    if (is_item(node)) {
        retrace_call(retrace, node, retrace_value(retrace, node->args));
        s->is_spoilt[node->id] = s->is_spoilt[node->args.items[0].node->id] && !is_all_live;
        return;
    }
    trace_follow(t, node);
    Operands operands = {s, facts->reads};
    Value args = value_map(t->arena, node->args, next_operand, &operands);
    bool is_listed = !mask_is_all(facts->listed);
    Value result = is_listed ? masked_product(s, node, args) : retrace_call(retrace, node, args);
    bool is_fresh = is_tensor(result) && !(node->op->traits & (OP_ALIASES | OP_MUTATES));
    retrace->values[node->id] = is_fresh ? with_strides(t, result, node->type->strides) : result;
    s->is_spoilt[node->id] =
        facts->reads && !is_all_live && (operands.is_spoilt || (is_listed && facts->listed_dim == 0));
}

Graph *skip_rows(sj_context *context, Graph *graph, int64_t long_side, OpFilter *decomposes) {
    SCRATCH_ARENA(scratch);
    Skipper s = {{{scratch, graph->symbols}, .long_side = long_side}};
    FOR_NODES (node, graph)
        if (is_worth_masking(&s.analysis, node))
            s.analysis.most_rows = MAX(s.analysis.most_rows, node->type->sizes.at[0]->hint.integer);
    if (!s.analysis.most_rows) return graph;
    s.analysis.facts = NEW_ARRAY(scratch, Facts, graph->node_count);
    if (!analyze_rows(&s.analysis, graph)) return graph;

    s.builder = (Builder){retrace_begin(context, graph), scratch};
    s.is_spoilt = NEW_ARRAY(scratch, bool, graph->node_count);
    s.cleaned = NEW_ARRAY(scratch, const Cleaned *, graph->node_count);
    Trace *t = s.builder.retrace.t;
    t->decomposes = decomposes;
    FOR_NODES (node, graph)
        if (node->kind == NODE_CALL && is_none(s.builder.retrace.values[node->id])) rewrite_call(&s, node);
    trace_finish(t, retrace_value(&s.builder.retrace, graph_result(graph)));
    eliminate_dead_code(t->graph);
    return t->graph;
}
