// Folds scatters into the sums that they are terms of.
//
// An embedding's gradient is a few rows scattered over zeros. Where the table is used twice, or is also a
// head's weight, those rows can be added straight to the other gradient, with no second table in memory.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/sums.h"

// In half precision, each row's sum is rounded before it meets the other term.
static bool is_sparse_term(Value term) {
    if (!calls(term, "stepjit.scatter.default") || dtype_arithmetic(dtype_of(term)) != dtype_of(term))
        return false;
    const Value *args = term.node->args.items;
    return same_string(args[4].text, "sum") && calls(args[0], "stepjit.full.default") &&
           value_is(args[0].node->args.items[0], 0) &&
           numel_of(args[3])->hint.integer <= numel_of(term)->hint.integer;
}

static bool has_sparse_term(SymTable *table, Value terms) {
    FOR_EACH (term, terms)
        if (is_sparse_term(*term)) return true;
    return false;
}

static Value scattered_in_turn(Retrace *retrace, const Node *sum, Value terms) {
    Trace *t = retrace->t;
    Value total = NONE;
    FOR_EACH (term, terms) {
        if (is_sparse_term(*term)) continue;
        Value own = retrace_value(retrace, *term);
        total = is_none(total) ? own : Add(total, own);
    }
    FOR_EACH (term, terms) {
        if (!is_sparse_term(*term)) continue;
        Value args = retrace_value(retrace, term->node->args);
        if (!is_none(total)) args.items[0] = total;
        trace_follow(t, term->node);
        total = trace_call(t, term->node->op, args);
    }
    return total;
}

Graph *fold_scatters(sj_context *context, Graph *graph) {
    return rewrite_sums(context, graph, has_sparse_term, scattered_in_turn);
}
