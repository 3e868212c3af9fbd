// Loops over the first dimension. A short one is unrolled, so that it fuses with what is around it. A long
// one, or one of a symbolic length, is stepjit.iterate, whose code does not depend on the length.
#include <string.h>

#include "lib/ops/control/control.h"
#include "lib/trace/autograd.h"

// Unrolled code runs faster than a host call, so a loop of a constant length that would need one is unrolled
// up to MOST_UNROLLED_NODES nodes, hidden ones included. With its gradient, that compiles in a second or two
// (`tools/dev bench loops`). A loop that can be a kernel is unrolled only up to MOST_UNROLLED_TURNS, within
// which it gains from fusion and from an export's micro-batches.
enum { MOST_UNROLLED_NODES = 30000, MOST_UNROLLED_TURNS = 64 };

int unrolled_length(Trace *t, const Sym *length) {
    enum { MOST_TURNS = 10000 };
    int64_t count = sym_specialize(length).integer;
    REQUIRE(count >= 1 && count <= MOST_TURNS, SJ_ERROR_UNSUPPORTED,
            "this loop has to be unrolled, so its length must be from 1 to %d, not %s", MOST_TURNS,
            Describe(count));
    return (int)count;
}

// The sequences may include None.
static const Sym *length_of(Trace *t, Value sequences) {
    Value first = NONE;
    FOR_EACH (x, sequences) {
        if (is_none(*x)) continue;
        if (is_none(first)) first = *x;
        REQUIRE(rank_of(*x), SJ_ERROR_SHAPE, "%s has no dimension to loop over", Describe(*x));
        REQUIRE(sym_equal(size_of(*x, 0), size_of(first, 0)), SJ_ERROR_SHAPE,
                "%s and %s cannot be looped over together", Describe(first), Describe(*x));
    }
    REQUIRE(!is_none(first), SJ_ERROR_ARGUMENT, "there is no tensor to loop over");
    return size_of(first, 0);
}

// The host call. Its results are what is carried out, a stack for each item of `like`, and with
// `keeps_states` a stack of what was carried into each turn.

enum { BODY, OPERANDS, CARRIED_COUNT, SEQUENCE_COUNT, LIKE, IS_REVERSED, KEEPS_STATES };

static Loop loop_in(const Value *args) {
    int64_t carried = hint_of(args[CARRIED_COUNT]), sequences = hint_of(args[SEQUENCE_COUNT]);
    Value all = args[OPERANDS];
    REQUIRE(carried >= 0 && carried <= all.count && sequences >= 0 && sequences <= all.count - carried,
            SJ_ERROR_ARGUMENT, "it has only %d operands", all.count);
    int both = (int)(carried + sequences);
    return (Loop){args[BODY], part_of(all, 0, (int)carried), part_of(all, (int)carried, (int)sequences),
                  part_of(all, both, all.count - both)};
}

Iteration iteration_of(Trace *t, const Value *args) {
    Loop loop = loop_in(args);
    return (Iteration){loop, length_of(t, loop.sequences), hint_of(args[IS_REVERSED]),
                       hint_of(args[KEEPS_STATES])};
}

static Value iterate(Trace *t, Loop loop, Value like, bool is_reversed, bool keeps_states) {
    return Call("stepjit.iterate", loop.body, Joined(loop.carried, loop.sequences, loop.others),
                loop.carried.count, loop.sequences.count, placeholders_like(t, like), is_reversed,
                keeps_states);
}

static Array slice_of(Array whole, int64_t turn) {
    Array slice = {(char *)whole.data + turn * whole.strides[0] * (int64_t)sj_dtype_size(whole.dtype),
                   whole.dtype, whole.rank - 1};
    if (!array_count(&whole)) slice.data = whole.data;
    memcpy(slice.sizes, whole.sizes + 1, slice.rank * sizeof *slice.sizes);
    memcpy(slice.strides, whole.strides + 1, slice.rank * sizeof *slice.strides);
    return slice;
}

static void store_slices(const Type *const *stacks, int64_t turn, const sj_data *items, int count) {
    for (int i = 0; i < count; i++) {
        if (!stacks[i]->storage) continue;
        Array out = slice_of(array_of(stacks[i]), turn);
        store_item(&out, &items[i]);
    }
}

// Puts a slice of each sequence in its place among the operands. The arena owns them.
static void take_slices(Arena *arena, const sj_data *sequences, int count, int64_t turn, sj_data *slices) {
    for (int i = 0; i < count; i++) {
        if (sequences[i].kind != SJ_KIND_TENSOR) continue;
        Array slice = slice_of(sequences[i].tensor->array, turn);
        slices[i] = sj_data_tensor(tensor_over(sequences[i].tensor->memory, &slice));
        ARENA_OWN(arena, sj_tensor_release, slices[i].tensor);
    }
}

EVALUATE(iterate_evaluate) {
    SCRATCH_ARENA(scratch);
    Loop loop = loop_in(args);
    int carried = loop.carried.count, given = carried + args[LIKE].count;
    sj_data *operands = lend_all(scratch, args[OPERANDS], 0), next = {0};
    const sj_data *sequences =
        arena_copy(scratch, operands + carried, loop.sequences.count * sizeof *operands);
    DEFER(sj_data_release, &next);
    int64_t length = 0;
    FOR_EACH (x, loop.sequences)
        if (!is_none(*x)) length = size_of(*x, 0)->hint.integer;
    Watch watch = watch_begin(loop.body);
    for (int64_t done = 0; done < length; done++, watch_check(watch)) {
        SCRATCH_ARENA(passing);
        int64_t turn = hint_of(args[IS_REVERSED]) ? length - 1 - done : done;
        take_slices(passing, sequences, loop.sequences.count, turn, operands + carried);
        store_slices(result->items + given, turn, operands, result->count - given);
        run_graph(loop.body, operands, args[OPERANDS].count, &next);
        const sj_data *items = items_of(&next, given);
        store_slices(result->items + carried, turn, items + carried, given - carried);
        for (int i = 0; i < carried; i++) operands[i] = items[i];
    }
    store_items(result, operands, carried);
}

// The items that have a gradient, and None for the others.
static Value differentiable(Trace *t, Value list) {
    Value copy = Joined(list);
    FOR_EACH (x, copy)
        if (!has_gradient(*x)) *x = NONE;
    return copy;
}

GRADIENT(iterate_gradient) {
    Loop loop = loop_in(b->args);
    bool is_reversed = hint_of(b->args[IS_REVERSED]);
    int carried = loop.carried.count, given = carried + b->args[LIKE].count;
    Value results =
        hint_of(b->args[KEEPS_STATES]) ? b->result : iterate(t, loop, b->args[LIKE], is_reversed, true);
    Loop back = backward_loop(t, loop, b->grad, given - carried);
    back.sequences = Joined(part_of(results, given, carried), back.sequences);
    Value grads = iterate(t, back, slices_like(t, differentiable(t, loop.sequences)), !is_reversed, false);
    return Joined(part_of(grads, 0, carried), part_of(grads, back.carried.count, loop.sequences.count),
                  part_of(grads, carried, loop.others.count));
}

PRIMITIVE(iterate,
          "stepjit::iterate(Any body, Any[] operands, int carried, int sequences, Any[] like, bool reversed, "
          "bool keeps_states) -> Any",
          RUNS_GRAPHS, .evaluate = iterate_evaluate, .gradient = iterate_gradient) {
    require_graph(t, args[BODY]);
    Loop loop = loop_in(args);
    const Sym *length = length_of(t, loop.sequences);
    Value stacks = Joined(args[LIKE], hint_of(args[KEEPS_STATES]) ? loop.carried : NONE);
    FOR_EACH (x, stacks) {
        if (is_none(*x)) continue;
        Dims sizes = {1, {length}};
        for (int d = 0; d < rank_of(*x); d++) dims_push(&sizes, size_of(*x, d));
        *x = trace_stand_in(t, dtype_of(*x), sizes);
    }
    return host_result_type(t, Joined(loop.carried, stacks));
}

// Unrolling

static Value slices_at(Trace *t, Value sequences, int turn) {
    Value slices = Joined(sequences);
    FOR_EACH (x, slices)
        if (!is_none(*x)) *x = Call("aten.select.int", *x, 0, turn);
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

static Value unroll(Trace *t, InnerBody *body, void *user, Loop loop, bool is_reversed) {
    Value carried = loop.carried,
          turns = value_nest(t->arena, VALUE_LIST, NULL, unrolled_length(t, length_of(t, loop.sequences)));
    for (int done = 0; done < turns.count; done++) {
        int turn = is_reversed ? turns.count - 1 - done : done;
        Value result = body(t, Joined(carried, slices_at(t, loop.sequences, turn), loop.others), user);
        carried = part_of(result, 0, carried.count);
        turns.items[turn] = part_of(result, carried.count, result.count - carried.count);
    }
    return Joined(carried, stacked(t, turns));
}

static Value inlined(Trace *t, Value operands, void *graph) {
    return as_tuple(t, inline_graph(t, *(Value *)graph, operands));
}

static bool is_at_most(const Sym *length, int64_t turns) {
    return sym_is_constant(length) && length->hint.integer >= 1 && length->hint.integer <= turns;
}

static Value scan(Trace *t, Loop loop, bool is_reversed) {
    const Sym *length = length_of(t, loop.sequences);
    Value operands = Joined(loop.carried, slices_like(t, loop.sequences), loop.others);
    unsigned traits = 0;
    int first_node = t->graph->node_count, carried = loop.carried.count;
    Value result = as_tuple(t, rehearse(t, loop.body, operands, &traits));
    require_alike(t, loop.carried, part_of(result, 0, MIN(carried, result.count)),
                  "what the body takes and what it carries on");
    bool needs_host = traits & UNFIT_FOR_A_KERNEL & ~(t->is_exported ? OP_FALLIBLE : 0);
    int64_t most_turns = MOST_UNROLLED_NODES / MAX(1, t->graph->node_count - first_node);
    if (is_at_most(length, needs_host ? most_turns : MIN(most_turns, MOST_UNROLLED_TURNS)) ||
        traits & OP_RANDOM || t->autocast.is_on || (t->is_exported && needs_host))
        return unroll(t, inlined, &loop.body, loop, is_reversed);
    bool is_tracked = autograd_tracks(t, op_named("stepjit.iterate.default"),
                                      Joined(loop.carried, loop.sequences, loop.others));
    Value like = part_of(result, carried, result.count - carried);
    return part_of(iterate(t, loop, like, is_reversed, is_tracked), 0, result.count);
}

Value scan_function(Trace *t, InnerBody *body, void *user, Value carried, Value sequences, bool is_reversed) {
    Loop loop = {NONE, carried, sequences};
    if (is_at_most(length_of(t, sequences), MOST_UNROLLED_TURNS) || t->hidden || t->before ||
        t->autocast.is_on)
        return unroll(t, body, user, loop, is_reversed);
    InnerFunction turn = {"body", body, user};
    loop.others = trace_inner_functions(t, Joined(carried, slices_like(t, sequences)), &turn, 1);
    loop.body = turn.graph;
    return scan(t, loop, is_reversed);
}

COMPOSITE(scan,
          "higher_order::scan(Any combine, Tensor[] init, Tensor[] xs, Any[] additional_inputs) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    return scan(t, (Loop){args[0], args[1], args[2], args[3]}, false);
}

COMPOSITE(map, "higher_order::map_impl(Any body, Tensor[] xs, Any[] pos_args) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    return Call("higher_order.scan", args[0], (Value){VALUE_LIST}, args[1], args[2]);
}

COMPOSITE(associative_scan,
          "higher_order::associative_scan(Any combine, Tensor[] xs, Any[] additional_inputs) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    Value turns = value_nest(t->arena, VALUE_LIST, NULL, unrolled_length(t, length_of(t, args[1])));
    turns.items[0] = slices_at(t, args[1], 0);
    for (int turn = 1; turn < turns.count; turn++) {
        Value operands = Joined(turns.items[turn - 1], slices_at(t, args[1], turn), args[2]);
        turns.items[turn] = as_tuple(t, inline_graph(t, args[0], operands));
    }
    return stacked(t, turns);
}
