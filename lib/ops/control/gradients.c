// The gradients of inner graphs, as further inner graphs. Each computes its forward pass again.
#include "lib/ops/control/control.h"
#include "lib/trace/autograd.h"

bool has_gradient(Value x) {
    return is_tensor(x) && x.node->variable;
}

Value pull_back(Trace *t, Value graph, Value operands, Value seeds, Value likes) {
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = true;
    Value uses = Joined(operands), wanted = value_nest(t->arena, VALUE_TUPLE, NULL, operands.count);
    for (int i = 0; i < uses.count; i++) // an alias has a gradient of its own
        if (has_gradient(likes.items[i])) wanted.items[i] = uses.items[i] = Call("aten.alias", uses.items[i]);
    Value results = as_tuple(t, inline_graph(t, graph, uses));
    t->grad_enabled = was_enabled;
    Value grads = autograd_gradients(t, results, seeds, wanted);
    for (int i = 0; i < grads.count; i++)
        if (is_none(grads.items[i]) && !is_none(wanted.items[i]))
            grads.items[i] = zeros_like(t, uses.items[i]);
    return grads;
}

// Item by item. An item of `a` that is None stays so, and `b` may be empty.
static Value sums_of(Trace *t, Value a, Value b) {
    Value sums = Joined(a);
    for (int i = 0; i < b.count; i++)
        if (!is_none(sums.items[i])) sums.items[i] = Add(sums.items[i], b.items[i]);
    return sums;
}

typedef struct Turn {
    Loop forward;
    int result_count;
} Turn;

static Value take(Value *list, int count) {
    Value first = part_of(*list, 0, count);
    *list = part_of(*list, count, list->count - count);
    return first;
}

static Value backward_turn(Trace *t, Value parameters, void *user) {
    const Turn *turn = user;
    Loop loop = turn->forward;
    Value carried_grads = take(&parameters, loop.carried.count),
          totals = take(&parameters, loop.others.count);
    Value states = take(&parameters, loop.carried.count), slices = take(&parameters, loop.sequences.count);
    Value seeds = Joined(carried_grads, take(&parameters, turn->result_count)), state_grads = parameters;
    Value grads = pull_back(t, loop.body, Joined(states, slices, loop.others), seeds,
                            Joined(states, loop.sequences, loop.others));
    carried_grads = sums_of(t, take(&grads, states.count), state_grads);
    Value slice_grads = take(&grads, slices.count);
    return Joined(carried_grads, sums_of(t, totals, grads), slice_grads);
}

Loop backward_loop(Trace *t, Loop forward, Value grads, int result_count) {
    Value totals = Joined(forward.others);
    FOR_EACH (x, totals) *x = has_gradient(*x) ? Full(sizes_of(*x), 0, dtype_of(*x)) : NONE;
    Loop loop = {.carried = Joined(take(&grads, forward.carried.count), totals)};
    loop.sequences = Joined(forward.sequences, grads);
    InnerFunction turn = {"backward_body", backward_turn, &(Turn){forward, result_count}};
    loop.others = trace_inner_functions(
        t, Joined(loop.carried, forward.carried, slices_like(t, loop.sequences)), &turn, 1);
    loop.body = turn.graph;
    return loop;
}
