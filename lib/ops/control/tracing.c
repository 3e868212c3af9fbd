#include "lib/ops/control/control.h"
#include "lib/trace/replay.h"

Value joined(Trace *t, const Value *lists, int count) {
    Vec(Value) items = {0};
    for (int i = 0; i < count; i++)
        FOR_EACH (item, lists[i]) PUSH(t->arena, items, *item);
    return value_nest(t->arena, VALUE_TUPLE, items.items, items.count);
}

Value part_of(Value list, int start, int count) {
    return (Value){VALUE_TUPLE, count, .items = count ? list.items + start : NULL};
}

Value as_tuple(Trace *t, Value result) {
    return is_nest(result) ? Joined(result) : Tuple(result);
}

void require_graph(Trace *t, Value graph) {
    REQUIRE(graph.kind == VALUE_SUBGRAPH, SJ_ERROR_ARGUMENT, "expected an inner graph, not %s",
            Describe(graph));
}

Value inline_graph(Trace *t, Value graph, Value operands) {
    require_graph(t, graph);
    return graph_replay(t, graph.subgraph->owner->graph, operands);
}

static Value inline_hidden(Trace *t, Value operands, void *graph) {
    t->hidden++;
    Value result = inline_graph(t, *(Value *)graph, operands);
    t->hidden--;
    return result;
}

Value rehearse(Trace *t, Value graph, Value operands, unsigned *traits) {
    unsigned met_before = t->traits_met;
    t->traits_met = 0;
    Value result = trace_without_effects(t, inline_hidden, operands, &graph);
    *traits |= t->traits_met;
    t->traits_met |= met_before;
    return result;
}

bool is_rehearsal(const Trace *t) {
    return t->hidden && t->inner_depth;
}

Value placeholders_like(Trace *t, Value list) {
    Value placeholders = Joined(list);
    FOR_EACH (x, placeholders) {
        if (is_tensor(*x))
            *x = Expand(Full((Dims){0}, 0, dtype_of(*x)), sizes_of(*x));
        else if (!is_none(*x))
            *x = value_number(dtype_category(dtype_of(*x)), (Number){0});
    }
    return placeholders;
}

Value slices_like(Trace *t, Value sequences) {
    Value slices = Joined(sequences);
    FOR_EACH (x, slices) {
        if (is_none(*x)) continue;
        Dims sizes = {0};
        for (int d = 1; d < rank_of(*x); d++) dims_push(&sizes, size_of(*x, d));
        *x = trace_stand_in(t, dtype_of(*x), sizes);
    }
    return slices;
}

static bool are_alike(Value x, Value y) {
    if (is_tensor(x) && is_tensor(y))
        return dtype_of(x) == dtype_of(y) && dims_equal(&type_of(x)->sizes, &type_of(y)->sizes);
    return is_number(x) && is_number(y) ? dtype_of(x) == dtype_of(y) : is_none(x) && is_none(y);
}

void require_alike(Trace *t, Value a, Value b, const char *what) {
    bool agree = a.count == b.count;
    for (int i = 0; agree && i < a.count; i++) agree = are_alike(a.items[i], b.items[i]);
    REQUIRE(agree, SJ_ERROR_UNSUPPORTED, "%s must agree in dtypes and sizes, but are %s and %s", what,
            Describe(a), Describe(b));
}

void require_callable(Trace *t, unsigned traits) {
    REQUIRE(!(traits & OP_RANDOM), SJ_ERROR_UNSUPPORTED,
            "random numbers cannot be drawn in a while_loop, or in a cond with a condition that is computed; "
            "draw them before it");
    REQUIRE(!t->autocast.is_on, SJ_ERROR_UNSUPPORTED,
            "autocast does not reach into a while_loop, or a cond that may fail; turn it on inside");
}
