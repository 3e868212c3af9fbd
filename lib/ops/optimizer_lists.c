// Runs an optimizer's rule over its lists of tensors: checks, loss scaling, step counts and the writes.
#include "lib/ops/optimizers.h"

enum { PARAMETERS, GRADS, FIRST_STATE };

static Value argument(const Op *op, const Value *args, const char *name) {
    for (int i = 0; i < op->parameter_count; i++)
        if (same_string(op->parameters[i].name, name)) return args[i];
    return NONE;
}

Value as_number(Trace *t, Value x) {
    return is_tensor(x) ? Call("aten._local_scalar_dense", Reshape(x, (Dims){0})) : x;
}

Value hyperparameter(Trace *t, const Update *u, const char *name) {
    return as_number(t, argument(u->op, u->args, name));
}

bool is_on(Trace *t, Value hyperparameter) {
    if (!is_static_number(hyperparameter)) return !is_none(hyperparameter);
    return sym_decide(as_sym(t, Ne(hyperparameter, 0)));
}

Value state_of(const Update *u, int index) {
    REQUIRE(!is_none(u->states[index]), SJ_ERROR_ARGUMENT, "these settings need '%s', but it is empty",
            u->op->parameters[FIRST_STATE + index].name);
    return u->states[index];
}

static bool holds_steps(const Parameter *list) {
    return same_string(list->name, "state_steps");
}

static void check_list(Trace *t, const Parameter *list, Value items, Value parameters, bool may_be_empty) {
    REQUIRE(items.count == parameters.count || (may_be_empty && !items.count), SJ_ERROR_ARGUMENT,
            "there are %d parameters, but '%s' has %d tensors", parameters.count, list->name, items.count);
    bool holds_scalars = holds_steps(list) || same_string(list->name, "mu_products");
    for (int i = 0; i < items.count; i++) {
        Value item = items.items[i], parameter = parameters.items[i];
        REQUIRE(is_tensor(item), SJ_ERROR_ARGUMENT, "%s[%d] must be a tensor, not %s", list->name, i,
                Describe(item));
        if (!holds_steps(list)) require_real(t, item);
        if (holds_scalars)
            REQUIRE(sym_equal(numel_of(item), sym_int(t->symbols, 1)), SJ_ERROR_SHAPE,
                    "%s[%d] must have one element, but is %s", list->name, i, Describe(item));
        else
            REQUIRE(dims_equal(&type_of(item)->sizes, &type_of(parameter)->sizes), SJ_ERROR_SHAPE,
                    "%s[%d] is %s, but its parameter is %s", list->name, i, Describe(item),
                    Describe(parameter));
    }
}

static Value operand(Trace *t, Value x, bool is_fused) {
    return is_none(x) || !is_fused ? x : Cast(x, dtype_arithmetic(dtype_of(x)));
}

// The share of a gradient's elements that are likely to be other than 0. An embedding's has few.
static double density_of(Value grad) {
    const Node *node = grad.node;
    while (node->op && node->op->traits & (OP_COPY | OP_ALIASES)) node = node->args.items[0].node;
    if (!node->op || !(node->op->traits & OP_SCATTERS)) return 1;
    const Value *args = node->args.items;
    return (double)numel_of(args[3])->hint.integer / (double)MAX(1, numel_of(args[0])->hint.integer);
}

// An element that is updated on its own costs about twice as much, as the hardware does not prefetch it.
static bool pays_to_skip_zeros(Value grad) {
    return 2 * density_of(grad) < 1;
}

// Says that an element without a gradient keeps its old value, so that compiled code need not touch it.
static void spare_resting(Trace *t, Update *u, const Update *before) {
    Value moves = Or(Ne(before->grad, 0), Not(u->rests));
    u->parameter = Where(moves, u->parameter, before->parameter);
    for (int i = 0; i < MAX_OPTIMIZER_STATES; i++)
        if (!value_equal(u->states[i], before->states[i]))
            u->states[i] = Where(moves, u->states[i], before->states[i]);
}

// `row` holds one parameter's item of each list, or None, and gets the new values of those that change.
static void update_row(Trace *t, Update u, UpdateRule *rule, bool is_fused, Value row) {
    int steps = holds_steps(&u.op->parameters[row.count - 1]) ? row.count - 1 : row.count;
    if (steps < row.count && !is_none(row.items[steps])) {
        if (!is_fused) row.items[steps] = Add(row.items[steps], 1);
        u.step = as_number(t, row.items[steps]);
    }
    u.parameter = operand(t, row.items[PARAMETERS], is_fused);
    u.grad = operand(t, row.items[GRADS], is_fused);
    Value scale = hyperparameter(t, &u, "grad_scale");
    if (!is_none(scale)) row.items[GRADS] = u.grad = Div(u.grad, scale);
    if (is_on(t, hyperparameter(t, &u, "maximize"))) u.grad = Neg(u.grad);
    for (int i = 0; i < steps - FIRST_STATE; i++)
        u.states[i] = operand(t, row.items[FIRST_STATE + i], is_fused);

    const Update before = u;
    rule(t, &u);
    if (!is_none(u.rests) && pays_to_skip_zeros(row.items[GRADS])) spare_resting(t, &u, &before);
    row.items[PARAMETERS] = u.parameter;
    for (int i = 0; i < steps - FIRST_STATE; i++)
        if (!value_equal(u.states[i], before.states[i])) row.items[FIRST_STATE + i] = u.states[i];
}

Value update_all(Trace *t, const Op *op, const Value *args, UpdateRule *rule, bool is_fused,
                 int result_count) {
    int lists = 0;
    for (; op->parameters[lists].is_list; lists++)
        check_list(t, &op->parameters[lists], args[lists], args[PARAMETERS], lists >= FIRST_STATE);
    Value results = value_nest(t->arena, VALUE_TUPLE, NULL, result_count);
    for (int list = 0; list < result_count; list++)
        results.items[list] = value_nest(t->arena, VALUE_LIST, args[list].items, args[list].count);

    Value found_inf = as_number(t, argument(op, args, "found_inf"));
    Value counts = argument(op, args, "state_steps"),
          *earlier_steps = NEW_ARRAY(t->arena, Value, args[PARAMETERS].count);
    for (int i = 0; i < counts.count; i++) earlier_steps[i] = as_number(t, counts.items[i]);
    for (int i = 0; i < args[PARAMETERS].count; i++) {
        Value row = value_nest(t->arena, VALUE_TUPLE, NULL, lists);
        for (int list = 0; list < lists; list++)
            row.items[list] = args[list].count ? args[list].items[i] : NONE;
        update_row(t, (Update){op, args, .earlier_steps = earlier_steps[i]}, rule, is_fused, row);
        for (int list = 0; list < lists; list++) {
            if (!args[list].count || value_equal(row.items[list], args[list].items[i])) continue;
            Value old = args[list].items[i], updated = Cast(row.items[list], dtype_of(old));
            if (!is_none(found_inf)) updated = Where(Eq(found_inf, 1), old, updated);
            if (op->parameters[list].is_mutated) Assign(old, updated);
            if (list < result_count) results.items[list].items[i] = updated;
        }
    }
    return result_count ? results : NONE;
}
