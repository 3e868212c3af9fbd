// An action for sj_scan, with a random body. Each turn shrinks the state's error, so that does not grow.
#include "tools/fuzz/moves.h"

enum { MOST_STAGES = 4, LONG_LOOP = 65, KINDS = 9 };

typedef struct Body {
    int stages[MOST_STAGES], count;
    sj_value weight, context;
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
    sj_value result = is_transcribing() ? unrolled(&body, leaves[1], leaves[0])
                                        : sj_scan(turn, &body, leaves[1], leaves[0]);
    int choice = ROLL(COUNT_OF(leaves) + 2);
    m->terms = sj_add(choice < 2 || choice >= COUNT_OF(leaves) ? width : sj_numel(sequence), 8);
    m->multiply_adds = sj_mul(sj_numel(sequence), width);
    if (choice >= COUNT_OF(leaves)) return sj_detach(sj_item(result, choice - COUNT_OF(leaves)));
    sj_value loss =
        sj_add(sj_add(sj_sum(sj_item(result, 0)), sj_sum(sj_item(result, 1))), sj_sum(leaves[choice]));
    return sj_detach(sj_gradient(loss, leaves[choice]));
}
