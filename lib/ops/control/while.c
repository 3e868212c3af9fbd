// while_loop, which is a host call unless it is exported (lib/passes/blocks/whiles.c). Its gradient runs the
// loop again, to have the state of each turn.
#include <string.h>

#include "lib/ops/control/control.h"

typedef Vec(sj_data *) States; // the body's results

// Gives the last state. It and any earlier ones that are kept belong to the arena.
static const sj_data *run_loop(Arena *arena, const Value *args, States *kept) {
    int carried = (int)hint_of(args[WHILE_CARRIED_COUNT]), count = args[WHILE_OPERANDS].count;
    sj_data *operands = lend_all(arena, args[WHILE_OPERANDS], 0), *next = NULL, goes_on = {0};
    DEFER(sj_data_release, &goes_on);
    for (Watch watch = watch_begin(args[WHILE_BODY]);; watch_check(watch)) {
        run_graph(args[WHILE_CONDITION], operands, count, &goes_on);
        if (!is_true(items_of(&goes_on, 1))) return operands;
        if (kept || !next) {
            next = NEW_ARRAY(arena, sj_data, 1);
            ARENA_OWN(arena, sj_data_release, next);
        }
        if (kept) PUSH(arena, *kept, arena_copy(arena, operands, carried * sizeof *operands));
        run_graph(args[WHILE_BODY], operands, count, next);
        for (int i = 0; i < carried; i++) operands[i] = items_of(next, carried)[i];
    }
}

EVALUATE(loop_evaluate) {
    SCRATCH_ARENA(scratch);
    store_items(result, run_loop(scratch, args, NULL), result->count);
}

EVALUATE(loop_backward_evaluate) {
    SCRATCH_ARENA(scratch);
    States states = {0};
    run_loop(scratch, args, &states);
    int carried = (int)hint_of(args[WHILE_CARRIED_COUNT]), grad_count = result->count;
    sj_data *operands = lend_all(scratch, args[WHILE_BACKWARD_OTHERS], grad_count + carried), next = {0};
    DEFER(sj_data_release, &next);
    memcpy(operands, lend_all(scratch, args[WHILE_GRADS], 0), grad_count * sizeof *operands);
    for (Watch watch = watch_begin(args[WHILE_BODY]); states.count; states.count--, watch_check(watch)) {
        memcpy(operands + grad_count, LAST(states), carried * sizeof *operands);
        run_graph(args[WHILE_BACKWARD], operands, grad_count + carried + args[WHILE_BACKWARD_OTHERS].count,
                  &next);
        memcpy(operands, items_of(&next, grad_count), grad_count * sizeof *operands);
    }
    store_items(result, operands, grad_count);
}

static Value carried_in(Trace *t, const Value *args) {
    require_graph(t, args[WHILE_CONDITION]);
    require_graph(t, args[WHILE_BODY]);
    int64_t count = hint_of(args[WHILE_CARRIED_COUNT]);
    REQUIRE(count >= 0 && count <= args[WHILE_OPERANDS].count, SJ_ERROR_ARGUMENT,
            "it cannot carry %s of its %d operands", Describe(count), args[WHILE_OPERANDS].count);
    return part_of(args[WHILE_OPERANDS], 0, (int)count);
}

GRADIENT(loop_gradient) {
    const Value *args = b->args;
    Value carried = carried_in(t, args);
    Value others = part_of(args[WHILE_OPERANDS], carried.count, args[WHILE_OPERANDS].count - carried.count);
    Loop back = backward_loop(t, (Loop){args[WHILE_BODY], carried, NONE, others}, b->grad, 0);
    return Call("stepjit.loop_backward", args[WHILE_CONDITION], args[WHILE_BODY], args[WHILE_OPERANDS],
                args[WHILE_CARRIED_COUNT], back.body, back.carried, back.others);
}

#define LOOP "Any condition, Any body, Any[] operands, int carried"

PRIMITIVE(loop, "stepjit::loop(" LOOP ") -> Any", RUNS_GRAPHS, .evaluate = loop_evaluate,
          .gradient = loop_gradient) {
    return host_result_type(t, carried_in(t, args));
}

PRIMITIVE(loop_backward, "stepjit::loop_backward(" LOOP ", Any backward, Any[] grads, Any[] others) -> Any",
          RUNS_GRAPHS, .evaluate = loop_backward_evaluate) {
    carried_in(t, args);
    require_graph(t, args[WHILE_BACKWARD]);
    return host_result_type(t, Joined(args[WHILE_GRADS]));
}

COMPOSITE(while_loop,
          "higher_order::while_loop(Any cond_fn, Any body_fn, Any[] carried_inputs, Any[] additional_inputs) "
          "-> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    unsigned traits = 0;
    Value operands = Joined(args[2], args[3]), goes_on = as_tuple(t, rehearse(t, args[0], operands, &traits));
    REQUIRE(goes_on.count == 1 && (is_number(goes_on.items[0]) || sym_is(numel_of(goes_on.items[0]), 1)),
            SJ_ERROR_SHAPE, "the condition must give one element, not %s", Describe(goes_on));
    require_alike(t, args[2], as_tuple(t, rehearse(t, args[1], operands, &traits)),
                  "what the body takes and what it gives");
    require_callable(t, traits);
    return Call("stepjit.loop", args[0], args[1], operands, args[2].count);
}

COMPOSITE(while_loop_stack_output,
          "higher_order::while_loop_stack_output(Any cond_fn, Any body_fn, Any[] carried_inputs, "
          "Any[] additional_inputs) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    fail(SJ_ERROR_UNSUPPORTED, "the sizes of its results depend on data. PyTorch records it for the gradient "
                               "of a while_loop; record the graph without gradients, or with torch.export");
}
