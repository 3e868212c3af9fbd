// Walks the tape backwards.
#include "lib/trace/autograd.h"
#include "lib/trace/call.h"

typedef struct Walk {
    Trace *t;
    Table wanted;    // the variables on a path from an input
    Table gradients; // Variable -> Node
} Walk;

// On the tape, a node's variable is the one it had then.
static Variable *saved_variable(Value value) {
    return value.kind == VALUE_NODE ? value.node->variable : NULL;
}

static bool any_in(const Table *variables, Value value) {
    for (int i = 0; i < value.count; i++)
        if (any_in(variables, value.items[i])) return true;
    return saved_variable(value) && map_get(variables, saved_variable(value));
}

static void want(Walk *walk, Value value) {
    for (int i = 0; i < value.count; i++) want(walk, value.items[i]);
    if (saved_variable(value)) map_set(walk->t->arena, &walk->wanted, saved_variable(value), walk);
}

static void accumulate(Walk *walk, Value target, Value grad) {
    Trace *t = walk->t;
    if (is_none(grad)) return;
    for (int i = 0; i < target.count; i++) accumulate(walk, target.items[i], grad.items[i]);
    if (is_nest(target) || !any_in(&walk->wanted, target)) return;
    grad = convert_to(t, sum_to_sizes(t, grad, sizes_of(target)), dtype_of(target));
    if (!dims_same(&type_of(grad)->sizes, &type_of(target)->sizes)) grad = Expand(grad, sizes_of(target));
    Node *earlier = map_get(&walk->gradients, saved_variable(target));
    map_set(t->arena, &walk->gradients, saved_variable(target),
            (earlier ? Add(value_node(earlier), grad) : grad).node);
}

static Value gradient_or_none(Value leaf, void *walk) {
    Node *grad = saved_variable(leaf) ? map_get(&((Walk *)walk)->gradients, saved_variable(leaf)) : NULL;
    return grad ? value_node(grad) : NONE;
}

static Value gradient_or_zeros(Value leaf, void *walk) {
    Value grad = gradient_or_none(leaf, walk);
    return is_none(grad) && saved_variable(leaf) ? zeros_like(((Walk *)walk)->t, leaf) : grad;
}

// An alias of an argument with a variable of its own, so that its gradient is not mixed with that of another
// use.
static Value distinct_use(Value leaf, void *context) {
    Walk *walk = context;
    Trace *t = walk->t;
    return any_in(&walk->wanted, leaf) ? Call("aten.alias", leaf) : leaf;
}

static Value only_distinct_uses(Value leaf, void *first_position) {
    return saved_variable(leaf) && saved_variable(leaf)->position >= *(int *)first_position ? leaf : NONE;
}

// Differentiates a composite by recording its composition as ordinary nodes. Common subexpression elimination
// later merges those with the forward pass.
static void through_composition(Walk *walk, const Record *record) {
    Trace *t = walk->t;
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = true;
    int first_position = t->tape.count;
    Value args = value_map(t->arena, record->args, distinct_use, walk);
    Value result = record->op->compose(t, record->op, args.items);
    t->grad_enabled = was_enabled;

    Value seeds = value_map(t->arena, record->result, gradient_or_none, walk);
    Value inputs = value_map(t->arena, args, only_distinct_uses, &first_position);
    accumulate(walk, record->args, autograd_gradients(t, result, seeds, inputs));
}

static bool rule_applies(const Walk *walk, const Record *record) {
    for (int i = 1; record->op->traits & OP_HAS_BYPRODUCTS && i < record->result.count; i++)
        if (any_in(&walk->gradients, record->result.items[i])) return false;
    return record->op->gradient;
}

static void through_record(Walk *walk, const Record *record) {
    Trace *t = walk->t;
    const Op *op = record->op;
    ERROR_PLACE(record->site, record->subject);
    trace_set_place(t, record->site, record->subject);
    if (!rule_applies(walk, record)) {
        REQUIRE(op->compose, SJ_ERROR_UNSUPPORTED, "%s has no gradient", op->name);
        through_composition(walk, record);
        return;
    }
    Backward backward = {op, record->args.items, record->result,
                         value_map(t->arena, record->result, gradient_or_zeros, walk)};
    for (int i = 0; i < record->args.count; i++)
        if (any_in(&walk->wanted, record->args.items[i]))
            accumulate(walk, record->args.items[i], op->gradient(t, &backward, i));
}

static void catch_up(Trace *t, Value value) {
    variable_of(t, value);
    for (int i = 0; i < value.count; i++) catch_up(t, value.items[i]);
}

static int earliest_position(Value value, int position) {
    for (int i = 0; i < value.count; i++) position = earliest_position(value.items[i], position);
    return saved_variable(value) ? MIN(position, saved_variable(value)->position) : position;
}

Value autograd_gradients(Trace *t, Value outputs, Value seeds, Value inputs) {
    Walk walk = {t};
    catch_up(t, Tuple(outputs, inputs));
    int end = t->tape.count, first = earliest_position(inputs, end);
    want(&walk, inputs);
    for (int i = first; i < end; i++)
        if (any_in(&walk.wanted, t->tape.items[i]->args)) want(&walk, t->tape.items[i]->result);

    sj_site site = t->site;
    const char *subject = t->subject;
    t->auxiliary++;
    accumulate(&walk, outputs, seeds);
    for (int i = end - 1; i >= first; i--)
        if (any_in(&walk.gradients, t->tape.items[i]->result) && any_in(&walk.wanted, t->tape.items[i]->args))
            through_record(&walk, t->tape.items[i]);
    t->auxiliary--;
    trace_set_place(t, site, subject);
    return value_map(t->arena, inputs, gradient_or_none, &walk);
}

Value autograd_seed(Trace *t, Value output) {
    REQUIRE(!t->hidden, SJ_ERROR_ARGUMENT, "nothing can be differentiated while recording is paused");
    REQUIRE(sym_equal(numel_of(output), sym_int(t->symbols, 1)), SJ_ERROR_SHAPE,
            "only a tensor of one element can be differentiated, not %s; sum it first", Describe(output));
    REQUIRE(!is_complex(output), SJ_ERROR_DTYPE, "only a real number can be differentiated, not %s",
            Describe(output));
    REQUIRE(variable_of(t, output), SJ_ERROR_ARGUMENT, "%s depends on no tensor that requires a gradient",
            Describe(output));
    return Full(sizes_of(output), 1, dtype_of(output));
}

void autograd_backward(Trace *t, Value loss) {
    REQUIRE(!t->inner_depth, SJ_ERROR_ARGUMENT,
            "gradients cannot be accumulated in a branch or a loop; use sj_gradient there");
    Value seed = autograd_seed(t, loss), leaves = value_nest(t->arena, VALUE_LIST, NULL, t->leaves.count);
    for (int i = 0; i < leaves.count; i++) leaves.items[i] = value_node(t->leaves.items[i]);
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = false;
    Value grads = autograd_gradients(t, loss, seed, leaves);
    t->auxiliary++;
    for (int i = 0; i < leaves.count; i++) {
        if (is_none(grads.items[i])) continue;
        // A tensor of its own, since clipping writes to it.
        Value *total = &leaves.items[i].node->variable->accumulated;
        *total = is_none(*total) ? dense_copy(t, grads.items[i]) : Add(*total, grads.items[i]);
    }
    t->auxiliary--;
    t->grad_enabled = was_enabled;
}

Value *autograd_grad(Trace *t, Value tensor) {
    type_of(tensor);
    Variable *variable = variable_of(t, tensor);
    return variable && variable->is_leaf ? &variable->accumulated : NULL;
}
