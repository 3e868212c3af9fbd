// An action that is a small network's forward and backward pass, which the planner has most to say about.
//
// A proven bound on its gradients would forbid all but tiny sizes. Its activations are small, and its sums
// have terms of either sign, so they stay far below 2^24 all the same. It uses `hardtanh`, since the gradient
// of `clamp` at its bounds depends on PyTorch's version.
#include "tools/fuzz/moves.h"

enum { MOST_LAYERS = 4, ACTIVATION_BOUND = 8 };

typedef struct Network {
    Move *move;
    bool convolves;
    sj_value width, weight, bias; // of the last layer
    sj_value leaves[1 + 2 * MOST_LAYERS];
    int count;
} Network;

static sj_value parameter(Network *n, Shape shape) {
    return n->leaves[n->count++] = sj_requires_grad(cut_constant(n->move, shape, sj_dtype_of(n->leaves[0])));
}

static sj_value layer(Network *n, sj_value x, bool repeats_last) {
    Move *m = n->move;
    sj_value inputs = sj_size(x, n->convolves ? 1 : -1);
    if (!repeats_last) {
        int taps = 1 + 2 * ROLL(2);
        n->weight = parameter(n, n->convolves ? SHAPE(n->width, inputs, taps, 3) : SHAPE(n->width, inputs));
        n->bias = ROLL(3) ? parameter(n, SHAPE(n->width)) : sj_none();
    }
    sj_value y = n->convolves ? sj_op("aten.convolution", x, n->weight, n->bias, repeated(1, 2),
                                      repeated(1, 2), repeated(1, 2), false, repeated(0, 2), 1)
                              : sj_op("aten.linear", x, n->weight, n->bias);
    m->multiply_adds = sj_add(m->multiply_adds, sj_mul(sj_numel(y), sj_mul(inputs, n->convolves ? 9 : 1)));
    return y;
}

sj_value train(Move *m) {
    sj_value x = small_real_leaf(m);
    Network n = {m, m->rank == 4 && ROLL(2), .leaves = {x}, 1};
    n.width = ROLL(4) ? sj_int(PICK(&m->dice, int, 2, 5, 8, 16, 20, 32, 48, 64)) : any_size(m);
    bool is_recurrent = !ROLL(3), differentiates_input = !ROLL(3);
    const sj_value input = x;
    if (!differentiates_input) x = sj_detach(x);
    for (int i = 0, layers = 2 + ROLL(is_recurrent ? MOST_LAYERS - 1 : 2); i < layers; i++) {
        if (i == layers - 1 && !is_recurrent && ROLL(2)) n.width = sj_int(1 + ROLL(10));
        sj_value y = layer(&n, x, is_recurrent && i > 1);
        if (is_recurrent && i && !n.convolves && ROLL(2)) y = sj_add(y, x);
        x = sj_op("aten.hardtanh", y, ROLL(2) ? 0 : -ACTIVATION_BOUND, ACTIVATION_BOUND);
    }
    if (!n.convolves && ROLL(2)) x = hide_rows(m, x, input);
    sj_backward(sj_sum(sj_mul(x, cut_constant(m, shape_of(x), sj_dtype_of(x)))));
    bool descends = ROLL(2);
    for (int i = !differentiates_input; i < n.count; i++) {
        sj_value gradient = sj_grad(n.leaves[i]);
        m->byproducts->items[m->byproducts->count++] =
            descends ? sj_sub(sj_detach(n.leaves[i]), gradient) : gradient;
    }
    m->terms = sj_int(ceil_div(ACTIVATION_BOUND, INPUT_BOUND));
    return sj_detach(x);
}
