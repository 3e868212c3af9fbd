// PyTorch's operators that take graphs: cond, the loops, and those that only wrap a part of a graph.
//
// A plan has no control flow, so each becomes straight-line code where that means the same. A wrapper is
// inlined, scan and map are unrolled, and cond computes both branches and selects. What is left, which is
// while_loop and a cond whose branches may fail, is a host call that runs its graphs as functions of their
// own.
#include <stepjit/graph.h>

#include "lib/graph/subgraph.h"
#include "lib/ops/define.h"
#include "lib/trace/handles.h"
#include "lib/trace/leaf.h"
#include "lib/trace/replay.h"

// `first` and `second` are lists, and None counts as an empty one.
static Value joined(Trace *t, Value first, Value second) {
    Value all = value_nest(t->arena, VALUE_TUPLE, NULL, first.count + second.count);
    for (int i = 0; i < all.count; i++)
        all.items[i] = i < first.count ? first.items[i] : second.items[i - first.count];
    return all;
}

static Value part_of(Value list, int start, int count) {
    return (Value){VALUE_TUPLE, count, .items = list.items + start};
}

static Value apply(Trace *t, Value graph, Value operands) {
    REQUIRE(graph.kind == VALUE_SUBGRAPH, SJ_ERROR_ARGUMENT, "expected an inner graph, not %s",
            Describe(graph));
    return graph_replay(t, graph.subgraph->owner->graph, operands);
}

static Value as_tuple(Trace *t, Value result) {
    return is_nest(result) ? result : Tuple(result);
}

// Wrappers. Their graphs may write to their operands.

#define WRAPPER(name, before, after)                                                                         \
    COMPOSITE(name, "higher_order::" #name "(" before "Any body, Any(a!)[] *operands" after ") -> Tensor[]", \
              .traits = OP_INLINE | OP_EFFECT)

WRAPPER(wrap, "", "") {
    return apply(t, args[0], args[1]);
}

WRAPPER(
    tag_activation_checkpoint, "",
    ", *, Any use_reentrant=None, Any preserve_rng_state=None, Any determinism_check=None, Any debug=None, "
    "Any early_stop=None, Any context_fn=None") {
    return apply(t, args[0], args[1]);
}

COMPOSITE(invoke_subgraph,
          "higher_order::invoke_subgraph(Any body, Any name, Any(a!)[] *operands) -> Tensor[]",
          .traits = OP_INLINE | OP_EFFECT) {
    return apply(t, args[0], args[2]);
}

WRAPPER(wrap_with_set_grad_enabled, "bool enabled, ", "") {
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = hint_of(args[0]);
    Value result = apply(t, args[1], args[2]);
    t->grad_enabled = was_enabled;
    return result;
}

WRAPPER(wrap_with_autocast, "str device_type, ScalarType? dtype, bool enabled, bool? cache_enabled, ", "") {
    Value outer = Call("autocast_mode._enter_autocast", args[0], args[1], args[2]);
    Value result = apply(t, args[4], args[5]);
    Call("autocast_mode._exit_autocast", outer);
    return result;
}

// The forward graph gives the function's results, and then what it saves for the backward one.
COMPOSITE(autograd_function_apply,
          "higher_order::autograd_function_apply(Any forward, Any backward, Any(a!)[] *operands, *, "
          "Any non_differentiable_idx=None, Any saved_for_backward_idx=None) -> Tensor[]",
          .traits = OP_INLINE | OP_EFFECT) {
    FOR_EACH (operand, args[2])
        REQUIRE(!t->grad_enabled || !is_tensor(*operand) || !operand->node->variable, SJ_ERROR_UNSUPPORTED,
                "a graph with an autograd.Function cannot be differentiated");
    return Call("operator.getitem", apply(t, args[0], args[2]), 0);
}

// Loops over the first dimension

int unrolled_length(Trace *t, const Sym *length) {
    enum { MOST_TURNS = 10000 };
    int64_t count = sym_specialize(length).integer;
    REQUIRE(count >= 1 && count <= MOST_TURNS, SJ_ERROR_UNSUPPORTED,
            "a loop over a sequence is unrolled, so its length must be from 1 to %d, not %s", MOST_TURNS,
            Describe(count));
    return (int)count;
}

static int turns_over(Trace *t, Value sequences) {
    REQUIRE(sequences.count, SJ_ERROR_ARGUMENT, "there is no tensor to loop over");
    FOR_EACH (x, sequences)
        REQUIRE(rank_of(*x) && sym_equal(size_of(*x, 0), size_of(sequences.items[0], 0)), SJ_ERROR_SHAPE,
                "%s and %s cannot be looped over together", Describe(sequences.items[0]), Describe(*x));
    return unrolled_length(t, size_of(sequences.items[0], 0));
}

static Value slices_at(Trace *t, Value sequences, int turn) {
    Value slices = value_nest(t->arena, VALUE_TUPLE, NULL, sequences.count);
    for (int i = 0; i < slices.count; i++)
        slices.items[i] = Call("aten.select.int", sequences.items[i], 0, turn);
    return slices;
}

// `turns` has a tuple for each turn. Gives one tuple of stacks.
static Value stacked(Trace *t, Value turns) {
    Value stacks = value_nest(t->arena, VALUE_TUPLE, NULL, turns.items[0].count);
    for (int i = 0; i < stacks.count; i++) {
        Value items = value_nest(t->arena, VALUE_LIST, NULL, turns.count);
        for (int turn = 0; turn < turns.count; turn++)
            items.items[turn] = Call("operator.getitem", turns.items[turn], i);
        if (!is_none(items.items[0])) stacks.items[i] = Call("aten.stack", items);
    }
    return stacks;
}

COMPOSITE(scan,
          "higher_order::scan(Any combine, Tensor[] init, Tensor[] xs, Any[] additional_inputs) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    Value carried = args[1], turns = value_nest(t->arena, VALUE_LIST, NULL, turns_over(t, args[2]));
    for (int turn = 0; turn < turns.count; turn++) {
        Value result = as_tuple(
            t, apply(t, args[0], joined(t, joined(t, carried, slices_at(t, args[2], turn)), args[3])));
        REQUIRE(result.count >= carried.count, SJ_ERROR_ARGUMENT,
                "the body must give %d values to carry, but gives %s", carried.count, Describe(result));
        carried = part_of(result, 0, carried.count);
        turns.items[turn] = part_of(result, carried.count, result.count - carried.count);
    }
    return joined(t, carried, stacked(t, turns));
}

COMPOSITE(map, "higher_order::map_impl(Any body, Tensor[] xs, Any[] pos_args) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    return Call("higher_order.scan", args[0], (Value){VALUE_LIST}, args[1], args[2]);
}

COMPOSITE(associative_scan,
          "higher_order::associative_scan(Any combine, Tensor[] xs, Any[] additional_inputs) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    Value turns = value_nest(t->arena, VALUE_LIST, NULL, turns_over(t, args[1]));
    turns.items[0] = slices_at(t, args[1], 0);
    for (int turn = 1; turn < turns.count; turn++)
        turns.items[turn] = as_tuple(
            t, apply(t, args[0],
                     joined(t, joined(t, turns.items[turn - 1], slices_at(t, args[1], turn)), args[2])));
    return stacked(t, turns);
}

// Host calls

// Replaces `result`, which the arguments may be a part of.
static void run(Value graph, const sj_data *args, int count, sj_data *result) {
    const Subgraph *subgraph = graph.subgraph;
    sj_graph *owner = subgraph->owner;
    sj_data fresh;
    Trace *outer = trace_swap_innermost(NULL);
    sj_status status = subgraph->call ? subgraph->call(subgraph, args, count, &fresh)
                                      : sj_evaluate_at((sj_site){0}, owner->context, sj_graph_run, owner,
                                                       args, count, &fresh);
    trace_swap_innermost(outer);
    if (status != SJ_OK) fail_verbatim(status, sj_last_error());
    sj_data_release(result);
    *result = fresh;
}

static const sj_data *items_of(const sj_data *result, int count) {
    bool is_nest = kind_is_nest(result->kind);
    REQUIRE((is_nest ? result->count : 1) == count, SJ_ERROR_ARGUMENT, "an inner graph must give %d values",
            count);
    return is_nest ? result->items : result;
}

static bool is_true(const sj_data *data) {
    return data->kind == SJ_KIND_TENSOR ? sj_tensor_get(data->tensor, 0) != 0 : data->integer != 0;
}

static void store(const Type *tuple, const sj_data *items) {
    for (int i = 0; i < tuple->count; i++) {
        if (!tuple->items[i]->storage) continue;
        Array out = array_of(tuple->items[i]);
        NumberType type;
        Number number;
        if (data_as_number(&items[i], &type, &number)) {
            element_store(out.data, out.dtype, 0, element_convert(number, type, out.dtype));
            continue;
        }
        REQUIRE(items[i].kind == SJ_KIND_TENSOR && array_same_sizes(&out, &items[i].tensor->array),
                SJ_ERROR_SHAPE, "the sizes of an inner graph's result %d have changed", i);
        array_copy(&out, &items[i].tensor->array);
    }
}

#define RUNS_GRAPHS .traits = OP_HOST | OP_EFFECT | OP_FALLIBLE

static void require_subgraphs(Trace *t, Value first, Value second) {
    REQUIRE(first.kind == VALUE_SUBGRAPH && second.kind == VALUE_SUBGRAPH, SJ_ERROR_ARGUMENT,
            "expected two inner graphs, not %s and %s", Describe(first), Describe(second));
}

EVALUATE(branch_evaluate) {
    SCRATCH_ARENA(scratch);
    sj_data condition = host_lend(scratch, args[0], NULL), operands = host_lend(scratch, args[3], NULL),
            given = {0};
    DEFER(sj_data_release, &given);
    run(args[is_true(&condition) ? 1 : 2], operands.items, operands.count, &given);
    store(result, items_of(&given, result->count));
}

// The results have the dtypes and the sizes of `like`.
PRIMITIVE(branch,
          "stepjit::branch(Tensor condition, Any then, Any otherwise, Any[] operands, Any[] like) -> Any",
          RUNS_GRAPHS, .evaluate = branch_evaluate) {
    require_subgraphs(t, args[1], args[2]);
    return host_result_type(t, joined(t, args[4], NONE));
}

EVALUATE(loop_evaluate) {
    SCRATCH_ARENA(scratch);
    int carried = args[2].count, count = carried + args[3].count;
    sj_data *state = NEW_ARRAY(scratch, sj_data, count), goes_on = {0}, next = {0};
    for (int i = 0; i < count; i++)
        state[i] = host_lend(scratch, i < carried ? args[2].items[i] : args[3].items[i - carried], NULL);
    DEFER(sj_data_release, &goes_on);
    DEFER(sj_data_release, &next);
    while (run(args[0], state, count, &goes_on), is_true(items_of(&goes_on, 1))) {
        run(args[1], state, count, &next);
        for (int i = 0; i < carried; i++) state[i] = items_of(&next, carried)[i];
    }
    store(result, state);
}

PRIMITIVE(loop, "stepjit::loop(Any condition, Any body, Any[] carried, Any[] others) -> Any", RUNS_GRAPHS,
          .evaluate = loop_evaluate) {
    require_subgraphs(t, args[0], args[1]);
    return host_result_type(t, joined(t, args[2], NONE));
}

// cond and while_loop

// What the graph would give, as nodes without data, and in `traits` those of all the operators that it takes.
// It may not write to its operands.
static Value rehearse(Trace *t, Value graph, Value operands, unsigned *traits) {
    Vec(Storage *) locked = {0};
    FOR_EACH (operand, operands)
        if (is_tensor(*operand) && !type_of(*operand)->storage->is_read_only) {
            PUSH(t->arena, locked, type_of(*operand)->storage);
            LAST(locked)->is_read_only = true;
        }
    unsigned met_before = t->traits_met;
    t->traits_met = 0;
    t->hidden++, t->inferring++;
    Value result = apply(t, graph, operands);
    t->hidden--, t->inferring--;
    *traits |= t->traits_met;
    t->traits_met |= met_before;
    FOR_EACH (storage, locked) (*storage)->is_read_only = false;
    return result;
}

static void require_alike(Trace *t, Value a, Value b, const char *what) {
    bool are_alike = a.count == b.count;
    for (int i = 0; are_alike && i < a.count; i++) {
        Value x = a.items[i], y = b.items[i];
        are_alike = is_tensor(x) && is_tensor(y)
                        ? dtype_of(x) == dtype_of(y) && dims_equal(&type_of(x)->sizes, &type_of(y)->sizes)
                    : is_number(x) && is_number(y) ? dtype_of(x) == dtype_of(y)
                                                   : is_none(x) && is_none(y);
    }
    REQUIRE(are_alike, SJ_ERROR_UNSUPPORTED, "%s must agree in dtypes and sizes, but are %s and %s", what,
            Describe(a), Describe(b));
}

static void refuse_draws(unsigned traits) {
    REQUIRE(!(traits & OP_RANDOM), SJ_ERROR_UNSUPPORTED,
            "random numbers cannot be drawn in a while_loop, or in a cond with a condition that is computed");
}

// Operands through which a gradient flows only if `is_taken`, so that a NaN in the other branch spoils none.
static Value shielded(Trace *t, Value operands, Value is_taken) {
    Value copy = joined(t, operands, NONE);
    FOR_EACH (x, copy)
        if (is_tensor(*x) && x->node->variable) *x = Where(is_taken, *x, Detach(*x));
    return copy;
}

static Value select_between(Trace *t, Value condition, Value a, Value b) {
    if (value_equal(a, b) && !is_tensor(a)) return a;
    if (is_tensor(a)) return Where(condition, a, b);
    return Call("aten.item",
                Where(condition, Full((Dims){0}, a, dtype_of(a)), Full((Dims){0}, b, dtype_of(b))));
}

static Value placeholder_like(Trace *t, Value x) {
    return is_tensor(x) ? Expand(Full((Dims){0}, 0, dtype_of(x)), sizes_of(x))
           : is_none(x) ? x
                        : value_number(dtype_category(dtype_of(x)), (Number){0});
}

COMPOSITE(cond, "higher_order::cond(Tensor pred, Any true_fn, Any false_fn, Any[] operands) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    if (is_static_number(args[0])) return apply(t, args[sym_decide(as_sym(t, args[0])) ? 1 : 2], args[3]);
    Value condition = Full((Dims){0}, is_tensor(args[0]) ? Call("aten.item", args[0]) : args[0], SJ_BOOL);
    unsigned traits = 0;
    Value then = rehearse(t, args[1], args[3], &traits);
    Value results = joined(t, as_tuple(t, then), NONE),
          others = as_tuple(t, rehearse(t, args[2], args[3], &traits));
    require_alike(t, results, others, "the results of the branches");
    refuse_draws(traits);
    if (t->inferring || traits & (OP_FALLIBLE | OP_HOST)) {
        FOR_EACH (x, results) *x = placeholder_like(t, *x);
        results = Call("stepjit.branch", condition, args[1], args[2], args[3], results);
    } else {
        results = joined(t, as_tuple(t, apply(t, args[1], shielded(t, args[3], condition))), NONE);
        others = as_tuple(t, apply(t, args[2], shielded(t, args[3], Not(condition))));
        for (int i = 0; i < results.count; i++)
            results.items[i] = select_between(t, condition, results.items[i], others.items[i]);
    }
    return is_nest(then) ? results : results.items[0];
}

COMPOSITE(while_loop,
          "higher_order::while_loop(Any cond_fn, Any body_fn, Any[] carried_inputs, Any[] additional_inputs) "
          "-> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    unsigned traits = 0;
    Value operands = joined(t, args[2], args[3]),
          goes_on = as_tuple(t, rehearse(t, args[0], operands, &traits));
    REQUIRE(goes_on.count == 1 && (is_number(goes_on.items[0]) || sym_is(numel_of(goes_on.items[0]), 1)),
            SJ_ERROR_SHAPE, "the condition must give one element, not %s", Describe(goes_on));
    require_alike(t, args[2], as_tuple(t, rehearse(t, args[1], operands, &traits)),
                  "what the body takes and what it gives");
    refuse_draws(traits);
    return Call("stepjit.loop", args[0], args[1], args[2], args[3]);
}
