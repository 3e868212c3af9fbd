#include "jit/kernels/pointwise.h"

#include "jit/kernels/math.h"

#define EMIT(name, expression)                             \
    static Ref emit_##name(const Ref *x, sj_dtype dtype) { \
        return expression;                                 \
    }

static Ref less(Ref a, Ref b, sj_dtype dtype) {
    return dtype == SJ_U8 ? ssa_below(a, b) : ssa_lt(a, b);
}

// ssa_min and ssa_max give their second operand for a NaN, so only the first needs care.
static Ref keeping_nan(Ref first, Ref extremum, sj_dtype dtype) {
    return dtype_is_real(dtype) ? ssa_select(ssa_ne(first, first), first, extremum) : extremum;
}

EMIT(add, ssa_fma(x[2], x[1], x[0]))
EMIT(sub,
     ssa_is_constant(x[2], NULL) ? ssa_sub(x[0], ssa_mul(x[2], x[1])) : ssa_fma(ssa_neg(x[2]), x[1], x[0]))
EMIT(mul, ssa_mul(x[0], x[1]))
EMIT(div, ssa_div(x[0], x[1]))
EMIT(neg, ssa_neg(x[0]))
EMIT(abs, dtype_is_real(dtype) ? ssa_abs(x[0]) : dtype == SJ_U8 ? x[0] : ssa_max(x[0], ssa_neg(x[0])))
EMIT(sqrt, ssa_sqrt(x[0]))
EMIT(exp, math_exp(x[0]))
EMIT(log, math_log(x[0]))
EMIT(maximum, dtype == SJ_U8 ? ssa_select(ssa_below(x[0], x[1]), x[1], x[0])
                             : keeping_nan(x[0], ssa_max(x[0], x[1]), dtype))
EMIT(minimum, dtype == SJ_U8 ? ssa_select(ssa_below(x[0], x[1]), x[0], x[1])
                             : keeping_nan(x[0], ssa_min(x[0], x[1]), dtype))
EMIT(eq, ssa_eq(x[0], x[1]))
EMIT(ne, ssa_ne(x[0], x[1]))
EMIT(lt, less(x[0], x[1], dtype))
EMIT(le, dtype == SJ_U8 ? ssa_not(ssa_below(x[1], x[0])) : ssa_le(x[0], x[1]))
EMIT(and, ssa_and(x[0], x[1]))
EMIT(or, ssa_or(x[0], x[1]))
EMIT(xor, ssa_xor(x[0], x[1]))
EMIT(philox, math_philox(x[0], x[1], x[2]))
EMIT(where, ssa_select(x[0], x[1], x[2]))

static const PointwiseLowering lowerings[] = {
    {"aten.add.Tensor", 1, emit_add},
    {"aten.sub.Tensor", 1, emit_sub},
    {"aten.mul.Tensor", 1, emit_mul},
    {"aten.div.Tensor", 8, emit_div},
    {"aten.neg.default", 1, emit_neg},
    {"aten.abs.default", 1, emit_abs},
    {"aten.sqrt.default", 10, emit_sqrt},
    {"aten.exp.default", 20, emit_exp},
    {"aten.log.default", 30, emit_log},
    {"aten.maximum.default", 2, emit_maximum},
    {"aten.minimum.default", 2, emit_minimum},
    {"aten.eq.Tensor", 1, emit_eq},
    {"aten.ne.Tensor", 1, emit_ne},
    {"aten.lt.Tensor", 1, emit_lt},
    {"aten.le.Tensor", 1, emit_le},
    {"aten.bitwise_and.Tensor", 1, emit_and},
    {"aten.bitwise_or.Tensor", 1, emit_or},
    {"aten.bitwise_xor.Tensor", 1, emit_xor},
    {"aten.where.self", 1, emit_where},
    {"stepjit.philox.default", 70, emit_philox},
};

const PointwiseLowering *pointwise_lowering(const Op *op) {
    for (int i = 0; i < COUNT_OF(lowerings); i++)
        if (same_string(lowerings[i].name, op->name)) return &lowerings[i];
    return NULL;
}

Ref combine_lanes(const Op *op, Ref a, Ref b, sj_dtype dtype) {
    return pointwise_lowering(op)->emit(
        (Ref[]){a, b, ssa_real(function_of(a), scalar_of(a->type.element), 1)}, dtype);
}

Ref fold_lanes(Ref vector, const Op *op, sj_dtype dtype) {
    for (int half = vector->type.lanes / 2; half > 0; half /= 2)
        vector = combine_lanes(op, ssa_lanes(vector, 0, half), ssa_lanes(vector, half, half), dtype);
    return vector;
}
