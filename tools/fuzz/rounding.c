// Actions whose results round. Each gives a function's value, or one of its gradients.
//
// Their operands are exact, within INPUT_BOUND, and f32 or f64, and their functions are well conditioned
// there. So `terms`, a generous measure of what is summed on the way to an element, also scales its error.
#include <math.h>

#include "tools/fuzz/moves.h"

enum { STEEPEST = 21 }; // no function here is steeper than exp is at INPUT_BOUND

typedef struct Local {
    Move *move;
    sj_dtype dtype;
    sj_value leaves[3]; // the first is the operand
    int count;
} Local;

static Local begin(Move *m) {
    sj_value x = small_real_leaf(m);
    return (Local){m, sj_dtype_of(x), {x}, 1};
}

static sj_value parameter(Local *local, Shape shape) {
    return local->leaves[local->count++] = sj_requires_grad(cut_constant(local->move, shape, local->dtype));
}

static sj_value finish(const Local *local, sj_value y) {
    Move *m = local->move;
    m->terms = sj_add(m->terms, STEEPEST);
    if (ROLL(2)) return sj_detach(y);
    sj_value leaf = local->leaves[ROLL(local->count)];
    sj_value loss = sj_sum(sj_mul(y, cut_constant(m, shape_of(y), local->dtype)));
    sj_value uses = sj_floor_divide(sj_numel(y), sj_add(sj_numel(leaf), 1));
    m->terms = sj_add(m->terms, sj_mul(uses, INPUT_BOUND));
    return sj_detach(sj_gradient(loss, leaf));
}

sj_value smooth(Move *m) {
    Local local = begin(m);
    sj_value x = local.leaves[0], positive = sj_add(x, INPUT_BOUND + 1);
    switch (ROLL(5)) {
    case 0:
        return finish(&local, sj_op(ANY_OF("aten.log", "aten.log1p", "aten.sqrt", "aten.rsqrt"), positive));
    case 1: return finish(&local, sj_div(parameter(&local, shape_of(x)), positive));
    case 2:
        return finish(&local,
                      sj_op(ANY_OF("aten.sin", "aten.cos", "aten.erf", "aten.atan", "aten.expm1"), x));
    default:
        return finish(&local, sj_op(ANY_OF("aten.exp", "aten.tanh", "aten.sigmoid", "aten.gelu", "aten.silu",
                                           "aten.softplus"),
                                    x));
    }
}

sj_value statistic(Move *m) {
    Local local = begin(m);
    sj_value x = local.leaves[0];
    if (ROLL(2)) {
        int dim = ROLL(2) ? -1 : ROLL(m->rank);
        m->terms = sj_size(x, dim);
        if (m->rank != 2 || ROLL(3))
            return finish(&local, sj_op(ANY_OF("aten.softmax.int", "aten.log_softmax.int"), x, dim));
        return finish(&local, sj_cross_entropy(x, indices(m, SHAPE(sj_size(x, 0)), sj_size(x, 1))));
    }
    if (m->rank > 2 && !ROLL(3)) {
        int window = 2 + ROLL(2), stride = 1 + ROLL(2), padding = ROLL(2);
        return finish(&local,
                      sj_avg_pool2d(x, repeated(window, 2), repeated(stride, 2), repeated(padding, 2)));
    }
    sj_value dims = some_dims(m);
    bool keeps = ROLL(2);
    m->terms = sj_int(1); // each of these divides by its length
    if (ROLL(3)) return finish(&local, sj_op(ANY_OF("aten.mean.dim", "aten.logsumexp"), x, dims, keeps));
    return finish(&local, sj_op("aten.var.dim", x, dims, false, keeps));
}

sj_value normalize(Move *m) {
    const double epsilon = 1; // a small one would magnify errors where all elements are equal
    Local local = begin(m);
    bool is_by_channel = m->rank > 1 && ROLL(2);
    sj_value x = local.leaves[0], width = sj_size(x, is_by_channel ? 1 : -1);
    sj_value weight = ROLL(4) ? parameter(&local, SHAPE(width)) : sj_none();
    m->terms = sj_int(STEEPEST);
    if (!is_by_channel && !ROLL(3))
        return finish(&local, sj_op("aten.rms_norm", x, sj_list(width), weight, epsilon));
    sj_value bias = local.count > 1 && ROLL(4) ? parameter(&local, SHAPE(width)) : sj_none();
    if (!is_by_channel)
        return finish(&local, sj_op("aten.layer_norm", x, sj_list(width), weight, bias, epsilon));
    if (!ROLL(3)) return finish(&local, sj_op("aten.group_norm", x, 1 + ROLL(2), weight, bias, epsilon));
    return finish(&local,
                  sj_op("aten.batch_norm", x, weight, bias, sj_none(), sj_none(), true, 0.1, epsilon, false));
}

// As PyTorch spells it out, with what dropout keeps taken from the pool.
static sj_value attend_with_dropout(const Local *local, sj_value query, sj_value key, sj_value value,
                                    sj_value mask, bool has_mask) {
    sj_value scores = sj_matmul(sj_mul(query, 0.25), sj_transpose(key, -2, -1));
    if (has_mask && sj_dtype_of(mask) == SJ_BOOL)
        mask = sj_to(sj_op("aten.where.Scalar", mask, 0.0, -HUGE_VAL), local->dtype);
    if (has_mask) scores = sj_add(scores, mask);
    sj_value noise = sj_div(sj_to(cut_constant(local->move, shape_of(scores), SJ_BOOL), local->dtype), 0.75);
    return sj_matmul(sj_mul(sj_op("aten._safe_softmax", scores, -1), noise), value);
}

sj_value attend(Move *m) {
    Local local = begin(m);
    sj_value query = local.leaves[0];
    for (int rank = m->rank; rank < 4; rank++) query = sj_op("aten.unsqueeze", query, ROLL(rank - 1));
    // Longer heads have several strips, and keep dropout in the kernel.
    if (ROLL(2)) query = sj_op("aten.repeat", query, sj_list(1, 1, 3 + ROLL(15), 1));
    Shape shape = shape_of(query);
    sj_value queries = shape.sizes[2], keys = shape.sizes[2] = ROLL(2) ? queries : any_size(m);
    bool shares_heads = !ROLL(4), is_causal = !ROLL(3);
    if (shares_heads) shape.sizes[1] = sj_int(1);
    sj_value key = parameter(&local, shape), value = parameter(&local, shape), mask = sj_none();
    bool has_mask = !is_causal && ROLL(2);
    if (has_mask) {
        Shape scores = SHAPE(ROLL(3) ? queries : sj_int(1), keys);
        mask = cut_constant(m, scores, ROLL(2) ? SJ_BOOL : local.dtype);
    }
    m->terms = sj_add(sj_add(queries, keys), sj_mul(shape.sizes[3], INPUT_BOUND * INPUT_BOUND));
    m->multiply_adds = sj_mul(sj_numel(query), keys);
    if (shares_heads || is_causal || ROLL(2))
        return finish(&local, sj_op("aten.scaled_dot_product_attention", query, key, value, mask, 0.0,
                                    is_causal, sj_named("enable_gqa", shares_heads)));
    return finish(&local, attend_with_dropout(&local, query, key, value, mask, has_mask));
}

// A wide layer and its loss, with none, some or all of the labels ignored.
sj_value classify(Move *m) {
    Local local = begin(m);
    int classes = 17 + ROLL(40), ignored_below = PICK(&m->dice, int, 0, 1, 9, 99);
    sj_value x = sj_op("aten.slice.Tensor", local.leaves[0], -1, 0, 2),
             weight = parameter(&local, SHAPE(classes, sj_size(x, -1)));
    sj_value logits = sj_op("aten.linear", sj_mul(x, 0.125), weight,
                            ROLL(2) ? parameter(&local, SHAPE(classes)) : sj_none());
    if (m->rank > 2 && ROLL(2)) logits = sj_op("aten.slice.Tensor", logits, 1, 0, -1);
    logits = sj_op("aten.reshape", logits, sj_list(-1, classes));
    sj_value rows = sj_size(logits, 0), labels = sj_detach(indices(m, SHAPE(rows), sj_int(classes)));
    labels = sj_op("aten.masked_fill.Scalar", sj_to(labels, SJ_I64), sj_lt(labels, ignored_below), -100);
    m->terms = sj_mul(sj_add(rows, classes), INPUT_BOUND);
    m->multiply_adds = sj_mul(sj_numel(logits), 2);
    return finish(&local, sj_op("aten.cross_entropy_loss", logits, labels, sj_none(), 2 * ROLL(2)));
}
