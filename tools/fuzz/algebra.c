// Actions for the kernels of linear algebra, Fourier transforms and the CTC loss. Their results round.
//
// Each gives a function's value or its gradient for `a`, scaled to about INPUT_BOUND. Matrices get a heavy
// diagonal, so they are well conditioned, and no rounding changes a pivot or the sign of a reflection.
#include "tools/fuzz/moves.h"

enum { SLACK = 8 };        // terms that a function's constant factors are counted as
enum { COMPLEX_COST = 8 }; // that of a real matrix of twice the order

sj_value value_or_gradient(Move *m, sj_value y, sj_value leaf) {
    m->terms = sj_add(m->terms, SLACK);
    if (ROLL(2)) return sj_detach(y);
    sj_value loss = sj_sum(sj_mul(y, cut_constant(m, shape_of(y), sj_dtype_of(y))));
    return sj_detach(sj_gradient(loss, leaf));
}

static sj_value adjoint(sj_value x) {
    return sj_op("aten.adjoint", x);
}

// The identity, plus so little of `x` that each row and column of that sums to less than 1/2.
static sj_value near_identity(sj_value x) {
    sj_value rows = sj_size(x, -2), columns = sj_size(x, -1);
    sj_value identity = sj_op("aten.eye.m", rows, columns, sj_named("dtype", sj_scalar_type(sj_dtype_of(x))));
    return sj_add(sj_div(x, sj_mul(sj_add(sj_add(rows, columns), 1), 2 * INPUT_BOUND)), identity);
}

// With an imaginary part, and magnitudes within the same bound.
static sj_value as_complex(Move *m, sj_value x) {
    return sj_mul(sj_op("aten.complex", x, cut_constant(m, shape_of(x), sj_dtype_of(x))), 0.5);
}

static sj_value of_either_field(Move *m, bool is_complex, sj_value y, sj_value leaf) {
    return value_or_gradient(m, is_complex ? sj_op("aten.view_as_real", sj_op("aten.resolve_conj", y)) : y,
                             leaf);
}

// The leading square of each matrix.
static sj_value square_of(sj_value x) {
    sj_value order = sj_op("aten.minimum", sj_size(x, -2), sj_size(x, -1));
    return sj_op("aten.narrow", sj_op("aten.narrow", x, -1, 0, order), -2, 0, order);
}

// Perhaps upside down, so that a factorisation has to pivot.
static sj_value either_way_up(Move *m, sj_value x) {
    return ROLL(2) ? sj_op("aten.flip", x, repeated(-2, 1)) : x;
}

static sj_value factor_of(Move *m, sj_value x) {
    switch (ROLL(4)) {
    case 0: {
        sj_value half = sj_mul(near_identity(square_of(x)), 0.5);
        bool is_upper = ROLL(2);
        return sj_op("aten.linalg_cholesky", sj_add(half, adjoint(half)), sj_named("upper", is_upper));
    }
    case 1: {
        sj_value parts = sj_op("aten.linalg_lu", either_way_up(m, near_identity(square_of(x))));
        return sj_add(sj_add(sj_item(parts, 0), sj_item(parts, 1)), sj_item(parts, 2));
    }
    case 2: return sj_item(sj_op("aten.linalg_lu_factor", near_identity(x)), 0);
    default: return sj_item(sj_op("aten.linalg_qr", near_identity(x)), ROLL(2));
    }
}

sj_value factorise(Move *m) {
    sj_value leaf = small_real_leaf(m), x = sj_op("aten.atleast_2d", leaf);
    bool is_complex = !ROLL(3);
    m->terms = sj_add(sj_size(x, -2), sj_size(x, -1));
    m->multiply_adds = sj_mul(sj_mul(sj_numel(x), m->terms), is_complex ? COMPLEX_COST : 1);
    return of_either_field(m, is_complex, factor_of(m, is_complex ? as_complex(m, x) : x), leaf);
}

static sj_value solution_of(Move *m, sj_value a, sj_value b) {
    if (!ROLL(3)) return sj_op("aten.linalg_solve", either_way_up(m, a), b);
    bool is_upper = ROLL(2), is_left = ROLL(2), is_unit = ROLL(2);
    if (ROLL(2)) a = adjoint(a);
    return sj_op("aten.linalg_solve_triangular", a, is_left ? b : adjoint(b), sj_named("upper", is_upper),
                 sj_named("left", is_left), sj_named("unitriangular", is_unit));
}

sj_value solve(Move *m) {
    sj_value leaf = small_real_leaf(m), b = sj_op("aten.atleast_2d", leaf), order = sj_size(b, -2);
    Shape shape = shape_of(b);
    shape.sizes[shape.rank - 1] = order;
    sj_value a = cut_constant(m, shape, sj_dtype_of(b));
    bool is_complex = !ROLL(3);
    if (is_complex) a = as_complex(m, a), b = as_complex(m, b);
    m->terms = order;
    m->multiply_adds = sj_mul(sj_mul(sj_add(sj_numel(a), sj_numel(b)), order), is_complex ? COMPLEX_COST : 1);
    return of_either_field(m, is_complex, solution_of(m, near_identity(a), b), leaf);
}

// The transforms are orthonormal. The parts of the terms may be interleaved, and so may those of the sums.
sj_value transform(Move *m) {
    sj_value leaf = small_real_leaf(m), re = leaf, im = sj_none();
    int dim = ROLL(2) ? m->rank - 1 : ROLL(m->rank);
    bool is_complex = ROLL(3), is_forward = ROLL(2), is_onesided = ROLL(2);
    if (is_complex) im = cut_constant(m, shape_of(re), sj_dtype_of(re));
    if (is_complex && ROLL(2)) {
        sj_value pairs = sj_op("aten.stack", sj_list(re, im), -1);
        re = sj_op("aten.select.int", pairs, -1, 0);
        im = sj_op("aten.select.int", pairs, -1, 1);
    }
    m->terms = sj_size(re, dim);
    m->multiply_adds = sj_mul(sj_numel(re), m->terms);
    if (is_complex && !ROLL(4)) {
        sj_value length = sj_add(m->terms, ROLL(2));
        return value_or_gradient(m, sj_op("stepjit.irfft", re, im, repeated(dim, 1), 1, length), leaf);
    }
    sj_value sums = sj_op("stepjit.fft", re, im, repeated(dim, 1), 1, is_forward, is_onesided);
    sj_value both = sj_op("aten.stack", sj_list(sj_item(sums, 0), sj_item(sums, 1)), ROLL(2) ? -1 : 0);
    return value_or_gradient(m, both, leaf);
}

// The loss of each sample, for each of its frames. One that no alignment explains counts as 0.
sj_value align(Move *m) {
    sj_value leaf = small_real_leaf(m),
             logits = sj_op("aten.flatten.using_ints", sj_op("aten.atleast_3d", leaf), 2);
    sj_value frames = sj_size(logits, 0), batch = sj_size(logits, 1), longest = any_size(m);
    sj_value targets = sj_add(indices(m, SHAPE(batch, longest), sj_sub(sj_size(logits, 2), 1)), 1);
    sj_value used = sj_sub(frames, indices(m, SHAPE(batch), sj_add(sj_floor_divide(frames, 2), 1)));
    sj_value labels = indices(m, SHAPE(batch), sj_add(longest, 1));
    sj_value log_probs = sj_op("aten.log_softmax.int", logits, 2);
    m->terms = sj_mul(frames, SLACK);
    m->multiply_adds = sj_mul(sj_mul(frames, batch), sj_mul(longest, SLACK));
    // With one class there is no label beside the blank.
    sj_op("aten.narrow", logits, 2, 0, 2);
    return value_or_gradient(m, sj_div(sj_ctc_loss(log_probs, targets, used, labels, 0, 0, true), frames),
                             leaf);
}
