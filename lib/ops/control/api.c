// The public functions of <stepjit/control.h>. They take nests apart, as the operators take flat lists.
#include <stepjit/control.h>

#include "lib/base/strings.h"
#include "lib/ops/control/control.h"
#include "lib/trace/handles.h"

typedef Vec(Value) Values;

static void add_tensors(Trace *t, Value nest, Values *tensors) {
    FOR_EACH (item, nest) add_tensors(t, *item, tensors);
    if (is_nest(nest) || is_none(nest)) return;
    REQUIRE(is_tensor(nest), SJ_ERROR_ARGUMENT, "branches and loops take and give tensors, not %s",
            Describe(nest));
    PUSH(t->arena, *tensors, value_keyed(NULL, nest));
}

static Value flattened(Trace *t, Value nest) {
    Values tensors = {0};
    add_tensors(t, nest, &tensors);
    return value_nest(t->arena, VALUE_TUPLE, tensors.items, tensors.count);
}

static Value next_tensor(Value leaf, void *next) {
    return is_none(leaf) ? leaf : *(*(const Value **)next)++;
}

static Value nested_like(Trace *t, Value like, Value tensors) {
    return value_map(t->arena, like, next_tensor, &(const Value *){tensors.items});
}

static bool have_one_structure(Value a, Value b) {
    if (!is_nest(a) || !is_nest(b)) return !is_nest(a) && !is_nest(b) && is_none(a) == is_none(b);
    bool agree = a.count == b.count && (a.kind == VALUE_DICT) == (b.kind == VALUE_DICT);
    for (int i = 0; agree && i < a.count; i++)
        agree = have_one_structure(a.items[i], b.items[i]) &&
                (a.kind != VALUE_DICT || same_string(a.items[i].key, b.items[i].key));
    return agree;
}

static void require_one_structure(Trace *t, Value a, Value b, const char *what) {
    REQUIRE(have_one_structure(a, b), SJ_ERROR_ARGUMENT, "%s must be nested alike, but are %s and %s", what,
            Describe(a), Describe(b));
}

typedef struct Callback {
    sj_traced_fn *fn;
    void *user;
    Value args, result; // only their structures matter
} Callback;

static Value call_back(Trace *t, Value parameters, void *user) {
    Callback *callback = user;
    callback->result = trace_run(t, callback->fn, callback->user, nested_like(t, callback->args, parameters));
    return flattened(t, callback->result);
}

// The operands are values of the trace like any other, so they need no parameters.
static Value call_side(Trace *t, Value parameters, void *user) {
    Callback *callback = user;
    callback->result = trace_run(t, callback->fn, callback->user, callback->args);
    return flattened(t, callback->result);
}

sj_value sj_cond_at(sj_site site, sj_value condition, sj_traced_fn *then, sj_traced_fn *otherwise, void *user,
                    sj_value operands) {
    RECORDING(site, "cond", POISON);
    Value pred = handle_value(t, condition), args = Tuple(handle_value(t, operands));
    if (is_static_number(pred))
        return handle_of(t, trace_run(t, sym_decide(as_sym(t, pred)) ? then : otherwise, user, args));
    Callback sides[] = {{then, user, args}, {otherwise, user, args}};
    InnerFunction inner[] = {{"then", call_side, &sides[0]}, {"otherwise", call_side, &sides[1]}};
    Value others = trace_inner_functions(t, (Value){VALUE_TUPLE}, inner, COUNT_OF(inner));
    require_one_structure(t, sides[0].result, sides[1].result, "the results of the branches");
    Value results = Call("higher_order.cond", pred, inner[0].graph, inner[1].graph, others);
    return handle_of(t, nested_like(t, sides[0].result, results));
}

sj_value sj_while_loop_at(sj_site site, sj_traced_fn *condition, sj_traced_fn *body, void *user,
                          sj_value state) {
    RECORDING(site, "while_loop", POISON);
    Value first = handle_value(t, state), carried = flattened(t, first);
    Callback test = {condition, user, Tuple(first)}, turn = {body, user, Tuple(first)};
    InnerFunction inner[] = {{"condition", call_back, &test}, {"body", call_back, &turn}};
    Value others = trace_inner_functions(t, carried, inner, COUNT_OF(inner));
    require_one_structure(t, first, turn.result, "the state and the body's result");
    Value results = Call("higher_order.while_loop", inner[0].graph, inner[1].graph, carried, others);
    return handle_of(t, nested_like(t, first, results));
}

sj_value sj_scan_at(sj_site site, sj_traced_fn *body, void *user, sj_value state, sj_value sequences) {
    RECORDING(site, "scan", POISON);
    Value args = Tuple(handle_value(t, state), handle_value(t, sequences));
    Value carried = flattened(t, args.items[0]), xs = flattened(t, args.items[1]);
    Callback turn = {body, user, args};
    InnerFunction inner = {"body", call_back, &turn};
    Value others = trace_inner_functions(t, Joined(carried, slices_like(t, xs)), &inner, 1);
    REQUIRE(turn.result.count == 2 && turn.result.kind != VALUE_DICT, SJ_ERROR_ARGUMENT,
            "the body must give a tuple of the next state and an output, not %s", Describe(turn.result));
    require_one_structure(t, args.items[0], turn.result.items[0], "the state and the body's first result");
    return handle_of(
        t, nested_like(t, turn.result, Call("higher_order.scan", inner.graph, carried, xs, others)));
}
