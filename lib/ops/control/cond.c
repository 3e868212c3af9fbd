// cond. It computes both branches and selects, unless one of them may fail or is a host call itself.
#include "lib/ops/control/control.h"

enum { CONDITION, THEN, OTHERWISE, OPERANDS, LIKE };

EVALUATE(branch_evaluate) {
    SCRATCH_ARENA(scratch);
    sj_data condition = host_lend(scratch, args[CONDITION], NULL), given = {0};
    DEFER(sj_data_release, &given);
    run_graph(args[is_true(&condition) ? THEN : OTHERWISE], lend_all(scratch, args[OPERANDS], 0),
              args[OPERANDS].count, &given);
    store_items(result, items_of(&given, result->count), result->count);
}

typedef struct Side {
    const Backward *b;
    int arg;
} Side;

static Value backward_side(Trace *t, Value parameters, void *user) {
    const Side *side = user;
    const Value *args = side->b->args;
    return pull_back(t, args[side->arg], args[OPERANDS], side->b->grad, args[OPERANDS]);
}

GRADIENT(branch_gradient) {
    if (arg != OPERANDS) return NONE;
    InnerFunction sides[] = {{"backward_then", backward_side, &(Side){b, THEN}},
                             {"backward_otherwise", backward_side, &(Side){b, OTHERWISE}}};
    Value operands = trace_inner_functions(t, (Value){VALUE_TUPLE}, sides, COUNT_OF(sides));
    return Call("higher_order.cond", b->args[CONDITION], sides[0].graph, sides[1].graph, operands);
}

// The results have the dtypes and the sizes of `like`.
PRIMITIVE(branch,
          "stepjit::branch(Tensor condition, Any then, Any otherwise, Any[] operands, Any[] like) -> Any",
          RUNS_GRAPHS, .evaluate = branch_evaluate, .gradient = branch_gradient) {
    require_graph(t, args[THEN]);
    require_graph(t, args[OTHERWISE]);
    return host_result_type(t, Joined(args[LIKE]));
}

// Operands through which a gradient flows only if `is_taken`, so that a NaN in the other branch spoils none.
static Value shielded(Trace *t, Value operands, Value is_taken) {
    Value copy = Joined(operands);
    FOR_EACH (x, copy)
        if (has_gradient(*x)) *x = with_strides(t, Where(is_taken, *x, Detach(*x)), preserved_strides(t, *x));
    return copy;
}

static Value select_between(Trace *t, Value condition, Value a, Value b) {
    if (value_equal(a, b) && !is_tensor(a)) return a;
    if (is_tensor(a)) return Where(condition, a, b);
    return Call("aten.item",
                Where(condition, Full((Dims){0}, a, dtype_of(a)), Full((Dims){0}, b, dtype_of(b))));
}

static Value selected(Trace *t, Value condition, const Value *args, Value results, Value others) {
    if (!is_rehearsal(t)) {
        results = as_tuple(t, inline_graph(t, args[THEN], shielded(t, args[OPERANDS], condition)));
        others = as_tuple(t, inline_graph(t, args[OTHERWISE], shielded(t, args[OPERANDS], Not(condition))));
    }
    for (int i = 0; i < results.count; i++)
        results.items[i] = select_between(t, condition, results.items[i], others.items[i]);
    return results;
}

COMPOSITE(cond, "higher_order::cond(Tensor pred, Any true_fn, Any false_fn, Any[] operands) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    Value pred = args[CONDITION];
    if (is_static_number(pred))
        return inline_graph(t, args[sym_decide(as_sym(t, pred)) ? THEN : OTHERWISE], args[OPERANDS]);
    Value condition = Full((Dims){0}, is_tensor(pred) ? Call("aten.item", pred) : pred, SJ_BOOL);
    unsigned traits = 0;
    Value then = rehearse(t, args[THEN], args[OPERANDS], &traits), results = as_tuple(t, then);
    Value others = as_tuple(t, rehearse(t, args[OTHERWISE], args[OPERANDS], &traits));
    require_alike(t, results, others, "the results of the branches");
    if (traits & (OP_FALLIBLE | OP_HOST | OP_RANDOM)) {
        require_callable(t, traits);
        results = Call("stepjit.branch", condition, args[THEN], args[OTHERWISE], args[OPERANDS],
                       placeholders_like(t, results));
    } else {
        results = selected(t, condition, args, results, others);
    }
    return is_nest(then) ? results : results.items[0];
}
