// An action for sj_scan and sj_while_loop, with a random body. Each turn shrinks the state's error, so that
// does not grow.
#include "tools/fuzz/moves.h"

enum { MOST_STAGES = 4, LONG_LOOP = 65, KINDS = 9 };

typedef struct Body {
    int stages[MOST_STAGES], count;
    sj_value weight, context, input, turns; // the last two are a while_loop's
} Body;

static sj_value stage(const Body *body, int kind, sj_value h, sj_value x) {
    switch (kind) {
    case 0: return sj_matmul(h, body->weight);
    case 1: return sj_add(h, sj_matmul(x, body->weight));
    case 2:
        return sj_op("aten.linear", h, body->weight, sj_op("aten.sum.dim_IntList", body->weight, sj_list(0)));
    case 3: return sj_mul(h, sj_sigmoid(x));
    case 4: return sj_mul(h, body->context);
    case 5: return sj_op("aten.softmax.int", h, -1);
    case 6: return sj_op("aten.flip", h, sj_list(-1));
    case 7: return sj_op("aten.flip", h, sj_list(0));
    default: return sj_add(h, sj_op("aten.mean.dim", x, sj_list(-1), true));
    }
}

static sj_value turn(sj_trace *trace, const sj_value *args, void *user) {
    const Body *body = user;
    sj_value h = args[0];
    for (int i = 0; i < body->count; i++) h = stage(body, body->stages[i], h, args[1]);
    sj_value next = sj_tanh(sj_mul(sj_add(h, args[1]), 0.25));
    return sj_tuple(next, sj_mul(next, args[1]));
}

// As sj_scan, in calls that a transcript can hold.
static sj_value unrolled(Body *body, sj_value state, sj_value sequence) {
    sj_value outputs = sj_op("aten.slice.Tensor", sequence, 0, 0, 0);
    for (int64_t i = 0; i < sj_read_int(sj_size(sequence, 0)); i++) {
        sj_value result = turn(NULL, (sj_value[]){state, sj_op("aten.select.int", sequence, 0, i)}, body);
        state = sj_item(result, 0);
        outputs = sj_op("aten.cat", sj_list(outputs, sj_op("aten.unsqueeze", sj_item(result, 1), 0)));
    }
    return sj_tuple(state, outputs);
}

// The state of a while_loop is a count of turns, and what a scan would carry and give.

static sj_value goes_on(sj_trace *trace, const sj_value *args, void *body) {
    return sj_lt(sj_item(args[0], 0), ((const Body *)body)->turns);
}

static sj_value counted_turn(sj_trace *trace, const sj_value *args, void *user) {
    const Body *body = user;
    sj_value result = turn(trace, (sj_value[]){sj_item(sj_item(args[0], 1), 0), body->input}, user);
    return sj_tuple(sj_add(sj_item(args[0], 0), 1), result);
}

// Takes the sequence's mean as each turn's input.
static sj_value repeated_on(Move *m, Body *body, sj_value first, sj_value sequence) {
    int turns = ROLL(MOST_TURNS + 1);
    sj_value zero = sj_to(sj_lt(sj_sum(sj_detach(first)), -1e30), SJ_I64),
             state = sj_tuple(zero, sj_tuple(first, first));
    body->turns = sj_add(zero, turns);
    body->input =
        sj_div(sj_op("aten.sum.dim_IntList", sequence, sj_list(0)), sj_add(sj_size(sequence, 0), 1));
    if (!is_transcribing()) return sj_item(sj_while_loop(goes_on, counted_turn, body, state), 1);
    while (turns--) state = counted_turn(NULL, &state, body);
    return sj_item(state, 1);
}

// Gives one of the loop's two results, or one of its four gradients.
sj_value recur(Move *m) {
    sj_value sequence = sj_op("aten.atleast_3d", sj_mul(sj_detach(small_real_leaf(m)), 1.0 / INPUT_BOUND));
    sj_dtype dtype = sj_dtype_of(sequence);
    if (ROLL(2))
        sequence = sj_op("aten.index_select", sequence, 0,
                         indices(m, SHAPE(sj_int(LONG_LOOP)), sj_size(sequence, 0)));
    sj_value width = sj_size(sequence, -1);
    Shape slice = shape_of(sj_op("aten.sum.dim_IntList", sequence, sj_list(0)));
    sj_value leaves[4] = {sequence};
    leaves[1] = sj_mul(cut_constant(m, slice, dtype), 1.0 / INPUT_BOUND);
    leaves[2] = sj_mul(cut_constant(m, slice, dtype), 1.0 / INPUT_BOUND);
    leaves[3] = sj_div(cut_constant(m, SHAPE(width, width), dtype), sj_mul(sj_add(width, 1), INPUT_BOUND));
    for (int i = 0; i < COUNT_OF(leaves); i++) leaves[i] = sj_requires_grad(sj_detach(leaves[i]));
    Body body = {.count = 1 + ROLL(MOST_STAGES), .weight = leaves[3], .context = leaves[2]};
    for (int i = 0; i < body.count; i++) body.stages[i] = ROLL(KINDS);
    sj_value result = !ROLL(3)            ? repeated_on(m, &body, leaves[1], leaves[0])
                      : is_transcribing() ? unrolled(&body, leaves[1], leaves[0])
                                          : sj_scan(turn, &body, leaves[1], leaves[0]);
    int choice = ROLL(COUNT_OF(leaves) + 2);
    m->terms = sj_add(choice < 2 || choice >= COUNT_OF(leaves) ? width : sj_numel(sequence), 8);
    m->multiply_adds = sj_mul(sj_numel(sequence), width);
    if (choice >= COUNT_OF(leaves)) return sj_detach(sj_item(result, choice - COUNT_OF(leaves)));
    sj_value loss =
        sj_add(sj_add(sj_sum(sj_item(result, 0)), sj_sum(sj_item(result, 1))), sj_sum(leaves[choice]));
    return sj_detach(sj_gradient(loss, leaves[choice]));
}
