// Turns an exported while_loop and its gradient into kernels, each a stepjit.turns_while.
//
// Ahead of its state, a kernel carries whether it goes on, and a count of turns. The gradient takes two. The
// first runs the loop again and stacks its states, and the second counts down through that stack.
#include "lib/passes/blocks/turns.h"

enum { GOES_ON, COUNT, STATE };
// What the cost model takes a loop's length to be, unless it has a stack to fill.
enum { USUAL_TURNS = 16 };

#define Scalar(value, dtype) Full((Dims){0}, value, dtype)

typedef struct While {
    const Value *args;
    Value first, others; // the operands
    int64_t max_turns;
    Value stacks; // for the gradient: those of the states, with a row for each turn
} While;

static While while_of(const Value *args, int64_t max_turns) {
    Value all = args[WHILE_OPERANDS];
    int carried = (int)hint_of(args[WHILE_CARRIED_COUNT]);
    return (While){args, part_of(all, 0, carried), part_of(all, carried, all.count - carried), max_turns};
}

// A kernel carries a number as a tensor.
static Value as_tensors(Trace *t, Value list) {
    Value tensors = Joined(list);
    FOR_EACH (x, tensors)
        if (is_number(*x)) *x = Scalar(*x, dtype_widest(dtype_category(dtype_of(*x))));
    return tensors;
}

static Value with_numbers_of(Trace *t, Value like, Value tensors) {
    Value list = Joined(tensors);
    for (int i = 0; i < list.count; i++)
        if (is_number(like.items[i])) list.items[i] = Call("aten.item", list.items[i]);
    return list;
}

static Value state_in(Value carried) {
    return part_of(carried, STATE, carried.count - STATE);
}

// What the forward kernel carries when the loop has this state after `count` turns.
static Value tested(Trace *t, const While *w, Value state, Value count) {
    Value holds = as_tuple(t, inline_graph(t, w->args[WHILE_CONDITION], Joined(state, w->others))).items[0];
    Value goes_on = is_tensor(holds) ? Cast(reshaped(t, holds, (Dims){0}), SJ_BOOL) : Scalar(holds, SJ_BOOL);
    if (w->max_turns) {
        Value has_room = Lt(count, w->max_turns);
        Call("stepjit.require", count, Or(Not(goes_on), has_room),
             "the loop has not ended after {} turns, the most that the step was exported for");
        goes_on = And(goes_on, has_room);
    }
    return Joined(Tuple(goes_on, count), as_tensors(t, state));
}

static Value forward_turn(Trace *t, Value carried, void *user) {
    const While *w = user;
    Value operands = Joined(with_numbers_of(t, w->first, state_in(carried)), w->others);
    return tested(t, w, as_tuple(t, inline_graph(t, w->args[WHILE_BODY], operands)),
                  Add(carried.items[COUNT], 1));
}

static Value backward_turn(Trace *t, Value carried, void *user) {
    const While *w = user;
    Value count = Sub(carried.items[COUNT], 1), states = Joined(w->stacks);
    for (int i = 0; i < states.count; i++) {
        if (is_none(states.items[i])) continue;
        Value row =
            Call("stepjit.gather", states.items[i], 0, View(count, dims_filled(2, sym_int(t->symbols, 1))));
        states.items[i] =
            reshaped(t, row, is_tensor(w->first.items[i]) ? sizes_of(w->first.items[i]) : (Dims){0});
    }
    Value operands =
        Joined(state_in(carried), with_numbers_of(t, w->first, states), w->args[WHILE_BACKWARD_OTHERS]);
    return Joined(Tuple(Gt(count, 0), count),
                  as_tuple(t, inline_graph(t, w->args[WHILE_BACKWARD], operands)));
}

// Gives what is carried out, and with `keeps_states` then a stack for each, in which only the state's are
// set.
static Value repeat(Trace *t, InnerBody *body, While *w, Value carried, bool keeps_states) {
    SCRATCH_ARENA(scratch);
    InnerFunction function = {"turn", body, w};
    Value others = trace_inner_functions(t, carried, &function, 1);
    Iteration iteration = {{function.graph, carried, NONE, others},
                           sym_int(t->symbols, keeps_states ? w->max_turns : USUAL_TURNS),
                           .keeps_states = keeps_states,
                           .is_conditional = true,
                           .is_exported = true};
    LoopPlan plan = {0};
    REQUIRE(trace_turn(scratch, t, &iteration, t->decomposes, &plan.turn), SJ_ERROR_UNSUPPORTED,
            "an exported while_loop cannot hold a leaf function, a collective, another loop that is not "
            "unrolled, "
            "or a cond that may fail");
    for (int i = 0; i < 2 * carried.count; i++)
        PUSH(scratch, plan.is_used, i < carried.count || i >= carried.count + STATE);
    return loop_as_kernel(t, &iteration, &plan);
}

static Value run_forward(Trace *t, While *w, bool keeps_states) {
    return repeat(t, forward_turn, w, tested(t, w, w->first, Scalar(0, SJ_I64)), keeps_states);
}

Value while_as_kernel(Trace *t, const Value *args, int64_t max_turns) {
    While w = while_of(args, max_turns);
    return state_in(run_forward(t, &w, false));
}

Value while_gradient_as_kernels(Trace *t, const Value *args, int64_t max_turns) {
    REQUIRE(max_turns, SJ_ERROR_ARGUMENT,
            "the gradient of a while_loop keeps the state of each turn, so an export must be told the most "
            "turns: "
            "give max_turns, or --max-turns");
    While w = while_of(args, max_turns);
    Value forward = run_forward(t, &w, true), count = View(forward.items[COUNT], (Dims){0});
    w.stacks = Joined(part_of(forward, forward.count - w.first.count, w.first.count));
    for (int i = 0; i < w.stacks.count; i++)
        if (!is_none(w.stacks.items[i]))
            w.stacks.items[i] =
                View(w.stacks.items[i],
                     ((Dims){2, {sym_int(t->symbols, max_turns), numel_of(forward.items[STATE + i])}}));
    return state_in(
        repeat(t, backward_turn, &w, Joined(Tuple(Gt(count, 0), count), args[WHILE_GRADS]), false));
}
