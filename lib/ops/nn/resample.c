#include "lib/ops/nn/resample.h"

// A tensor of the taps, for operands that have taps in dimension `dim` and outputs in the next.
static Value placed(Trace *t, Value x, int dim, int rank) {
    Dims sizes = dims_filled(rank, Int(1));
    for (int d = 0; d < 2; d++) sizes.at[dim + d] = size_of(x, d);
    return Reshape(x, sizes);
}

static Value weighted(Trace *t, Value terms, int dim, Taps taps) {
    if (!is_none(taps.weight)) terms = Mul(terms, placed(t, taps.weight, dim, rank_of(terms)));
    return is_none(taps.counts) ? terms : Where(placed(t, taps.counts, dim, rank_of(terms)), terms, 0);
}

static Value for_each_tap(Trace *t, Value x, int dim, Taps taps) {
    Dims sizes = sizes_of(x);
    dims_insert(&sizes, dim, size_of(taps.index, 0));
    return Expand(Unsqueeze(x, dim), sizes);
}

// The copy only gives the result its type, so that reshaping it needs no guard. Nothing is moved for it.
static Value reordered(Trace *t, Value x, Order order) {
    return contiguous(t, permute(t, x, order));
}

static Value restored(Trace *t, Value x, Order order) {
    return reordered(t, x, order_inverse(&order));
}

Value resample(Trace *t, Value x, int dim, Taps taps) {
    Order order = order_for_vectors(x, dim);
    dim = order_inverse(&order).at[dim];
    Value terms = Call("stepjit.gather", for_each_tap(t, reordered(t, x, order), dim, taps), dim + 1,
                       placed(t, taps.index, dim, rank_of(x) + 1));
    terms = weighted(t, terms, dim, taps);
    return restored(
        t, drop_dims(t, sym_is(size_of(terms, dim), 1) ? terms : Sum(terms, 1U << dim), 1U << dim), order);
}

Value resample_backward(Trace *t, Value grad, int dim, const Sym *size, Taps taps) {
    Order order = order_for_vectors(grad, dim);
    dim = order_inverse(&order).at[dim];
    grad = reordered(t, grad, order);
    Dims entries = sizes_of(grad), inputs = entries;
    entries.at[dim] = numel_of(taps.index);
    inputs.at[dim] = size;
    Value terms = Reshape(weighted(t, for_each_tap(t, grad, dim, taps), dim, taps), entries);
    return restored(t,
                    Call("stepjit.scatter", Full(inputs, 0, dtype_of(terms)), dim,
                         along(t, taps.index, dim, entries.rank), terms, "sum"),
                    order);
}

Value repeat_entries(Trace *t, Value x, Dims factors) {
    int first = rank_of(x) - factors.rank;
    Order order = order_for_vectors(x, first);
    x = reordered(t, x, order);
    Dims sizes = sizes_of(x), spread = sizes, repeated = sizes;
    for (int d = sizes.rank - 1; d >= 0; d--) {
        if (order.at[d] < first) continue;
        const Sym *factor = factors.at[order.at[d] - first];
        dims_insert(&spread, d + 1, Int(1));
        dims_insert(&repeated, d + 1, factor);
        sizes.at[d] = sym_mul(sizes.at[d], factor);
    }
    return restored(t, View(contiguous(t, Expand(View(x, spread), repeated)), sizes), order);
}

Value keys_kernel(Trace *t, Value distance, double a) {
    Value x = Abs(distance), near = Add(Mul(Mul(Sub(Mul(x, a + 2), a + 3), x), x), 1);
    return Where(Le(x, 1), near, Sub(Mul(Add(Mul(Sub(Mul(x, a), 5 * a), x), 8 * a), x), 4 * a));
}

static const double A = -0.75;

Value cubic_weight(Trace *t, Value distance) {
    return keys_kernel(t, distance, A);
}

Value cubic_slope(Trace *t, Value distance) {
    Value x = Abs(distance), near = Mul(Sub(Mul(x, 3 * (A + 2)), 2 * (A + 3)), x);
    Value slope = Where(Le(x, 1), near, Add(Mul(Sub(Mul(x, 3 * A), 10 * A), x), 8 * A));
    return Where(Lt(distance, 0), Neg(slope), slope);
}
