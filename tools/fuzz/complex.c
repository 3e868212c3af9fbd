// An action that takes `a` through a few operators on complex numbers, and gives real ones again.
//
// No link of the chain makes a magnitude larger than that of a sum of `terms` inputs, and none has a kink.
#include "tools/fuzz/moves.h"

enum { MOST_LINKS = 4 };

static sj_value conj_view(sj_value z) {
    return sj_op("aten._conj", z);
}

// Of magnitude at most 1: with planes of its own, or a view of pairs, and perhaps conjugated.
static sj_value factor(Move *m, Shape shape, sj_dtype part) {
    sj_value re = sj_div(cut_constant(m, shape, part), 2 * INPUT_BOUND), z;
    sj_value im = sj_div(sj_sub(cut_constant(m, shape, part), re), 4 * INPUT_BOUND);
    if (ROLL(2))
        z = sj_op("aten.complex", re, im);
    else
        z = sj_op("aten.view_as_complex", sj_op("aten.stack", sj_list(re, im), -1));
    return ROLL(3) ? z : conj_view(z);
}

static sj_value rearranged(Move *m, sj_value z, int dim) {
    sj_value size = sj_size(z, dim);
    switch (ROLL(6)) {
    case 0: return sj_op("aten.transpose.int", z, 0, dim);
    case 1: return sj_op("aten.slice.Tensor", z, dim, ROLL(2), sj_none(), 2);
    case 2: return sj_op("aten.cat", sj_list(conj_view(z), z), dim);
    case 3: return sj_op("aten.index_select", z, dim, indices(m, SHAPE(size), size));
    case 4: return sj_op("aten.flip", z, repeated(dim, 1));
    default: return conj_view(z);
    }
}

// Writes to a copy through some view of it, and gives the copy or a view that was taken before the write.
static sj_value written(Move *m, sj_value z, int dim, sj_dtype part) {
    z = sj_op("aten.clone", z);
    sj_value earlier = ROLL(2) ? z : conj_view(z), piece = z;
    if (ROLL(2)) piece = sj_op("aten.slice.Tensor", z, dim, 1, sj_none(), 1 + ROLL(2));
    switch (ROLL(5)) {
    case 0: sj_op("aten.mul_.Tensor", piece, factor(m, shape_of(piece), part)); break;
    case 1: sj_op("aten.copy_", conj_view(piece), factor(m, shape_of(piece), part)); break;
    case 2: sj_op("aten.neg_", sj_op(ANY_OF("aten.real", "aten.imag"), piece)); break;
    case 3: sj_op("aten.mul_.Tensor", sj_op("aten.view_as_real", piece), 0.5); break;
    default: sj_op("aten.mul_.Tensor", piece, sj_complex(0, -1));
    }
    return earlier;
}

// The divisor, the logarithm and the root keep away from 0 and from their cuts.
static sj_value pointwise(Move *m, sj_value z, sj_dtype part) {
    sj_value w = factor(m, shape_of(z), part);
    switch (ROLL(4)) {
    case 0: return sj_mul(z, w);
    case 1: return sj_div(z, sj_add(w, sj_complex(2, 1)));
    case 2: return sj_mul(sj_mul(z, sj_op(ANY_OF("aten.exp", "aten.tanh", "aten.sin"), w)), 0.25);
    default: return sj_mul(sj_mul(z, sj_op(ANY_OF("aten.log", "aten.sqrt"), sj_add(w, 2))), 0.5);
    }
}

static sj_value summed(Move *m, sj_value z, int dim, sj_dtype part) {
    int kind = ROLL(3);
    sj_value size = sj_size(z, kind ? dim : -1);
    m->terms = sj_mul(m->terms, sj_add(size, 1));
    m->multiply_adds = sj_add(m->multiply_adds, sj_mul(sj_mul(sj_numel(z), size), 4));
    if (kind == 0) return sj_op("aten.matmul", z, factor(m, SHAPE(size, size), part));
    if (kind == 1) return sj_op("aten.sum.dim_IntList", z, repeated(dim, 1), true);
    return sj_op(ANY_OF("aten.fft_fft", "aten.fft_ifft"), z, sj_none(), dim, "ortho");
}

sj_value complex_arithmetic(Move *m) {
    sj_value leaf = small_real_leaf(m), x = sj_op("aten.atleast_1d", leaf);
    sj_dtype part = sj_dtype_of(x);
    sj_value z = sj_mul(x, factor(m, shape_of(x), part));
    for (int links = 1 + ROLL(MOST_LINKS); links--;) {
        int dim = ROLL(sj_rank(z)), kind = ROLL(4);
        z = kind == 0   ? rearranged(m, z, dim)
            : kind == 1 ? written(m, z, dim, part)
            : kind == 2 ? pointwise(m, z, part)
                        : summed(m, z, dim, part);
    }
    sj_value y = ROLL(2) ? sj_op("aten.view_as_real", sj_op("aten.resolve_conj", z))
                         : sj_op(ANY_OF("aten.real", "aten.imag"), z);
    return value_or_gradient(m, sj_op("aten.clone", y), leaf);
}
