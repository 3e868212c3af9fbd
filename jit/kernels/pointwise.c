// The code for each pointwise primitive, and the table of their costs.
#include "jit/kernels/pointwise.h"

#include "jit/kernels/elements.h"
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

static int width_of(Ref integer) {
    return 8 * element_bytes(integer->type.element);
}

static Ref shift_left(Ref x, Ref count) {
    return ssa_select(ssa_below(count, width_of(x)), ssa_shl(x, ssa_and(count, width_of(x) - 1)), 0);
}

static Ref shift_right(Ref x, Ref count) {
    return ssa_ashr(x, ssa_select(ssa_below(count, width_of(x)), count, width_of(x) - 1));
}

// 0 and -1, on which a machine's division may trap, become 1.
static Ref safe_divisor(Ref y) {
    return ssa_select(ssa_below(ssa_add(y, 1), 2), 1, y);
}

static Ref quotient(Ref x, Ref y) {
    return ssa_select(ssa_eq(safe_divisor(y), y), ssa_div(x, safe_divisor(y)), ssa_mul(x, y));
}

static Ref residue(Ref x, Ref y) {
    return ssa_rem(x, safe_divisor(y));
}

static Ref integer_power(Ref x, Ref y) {
    SsaType type = {x->type.element, MAX(x->type.lanes, y->type.lanes)};
    Mutable *power = ssa_mutable(ssa_real(function_of(x), type, 1)), *square = ssa_mutable(x),
            *bits = ssa_mutable(y);
    SSA_FOR (i, ssa_index(function_of(x), 0), width_of(x), 1) {
        ssa_set(power, ssa_mul(ssa_get(power),
                               ssa_select(ssa_eq(ssa_and(ssa_get(bits), 1), 0), 1, ssa_get(square))));
        ssa_set(square, ssa_mul(ssa_get(square), ssa_get(square)));
        ssa_set(bits, ssa_lshr(ssa_get(bits), 1));
    }
    return ssa_select(ssa_and(ssa_lt(y, 0), ssa_and(ssa_ne(x, 1), ssa_ne(x, -1))), 0, ssa_get(power));
}

// A function of signed integers, on integers of any dtype.
static Ref as_signed(Ref (*function)(Ref, Ref), const Ref *x, sj_dtype dtype) {
    sj_dtype wide = dtype <= SJ_U8 ? SJ_I32 : dtype;
    return convert(function(convert(x[0], dtype, wide), convert(x[1], dtype, wide)), wide, dtype);
}

EMIT(add, ssa_fma(x[2], x[1], x[0]))
EMIT(sub,
     ssa_is_constant(x[2], NULL) ? ssa_sub(x[0], ssa_mul(x[2], x[1])) : ssa_fma(ssa_neg(x[2]), x[1], x[0]))
EMIT(mul, ssa_mul(x[0], x[1]))
EMIT(multiply_add, ssa_fma(x[1], x[2], x[0]))
EMIT(div, ssa_div(x[0], x[1]))
EMIT(neg, ssa_neg(x[0]))
EMIT(abs, dtype_is_real(dtype) ? ssa_abs(x[0]) : dtype == SJ_U8 ? x[0] : ssa_max(x[0], ssa_neg(x[0])))
EMIT(sqrt, ssa_sqrt(x[0]))
EMIT(exp, math_exp(x[0]))
EMIT(log, math_log(x[0]))
EMIT(expm1, math_expm1(x[0]))
EMIT(log1p, math_log1p(x[0]))
EMIT(log2, math_log2(x[0]))
EMIT(sin, math_sin(x[0]))
EMIT(cos, math_cos(x[0]))
EMIT(tan, math_tan(x[0]))
EMIT(tanh, math_tanh(x[0]))
EMIT(erf, math_erf(x[0]))
EMIT(atan2, math_atan2(x[0], x[1]))
EMIT(copysign, math_copysign(x[0], x[1]))
EMIT(pow, dtype_is_real(dtype) ? math_pow(x[0], x[1]) : as_signed(integer_power, x, dtype))
EMIT(floor, dtype_is_real(dtype) ? math_floor(x[0]) : x[0])
EMIT(round, dtype_is_real(dtype) ? math_round(x[0]) : x[0])
EMIT(quotient, as_signed(quotient, x, dtype))
EMIT(residue, dtype_is_real(dtype) ? math_fmod(x[0], x[1]) : as_signed(residue, x, dtype))
EMIT(shift_left, as_signed(shift_left, x, dtype))
EMIT(shift_right, as_signed(shift_right, x, dtype))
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
EMIT(binade, math_binade(x[0]))
EMIT(chebyshev, math_chebyshev(x[0], x[1], x[2]))
EMIT(hermite, math_hermite(x[0], x[1], x[2]))
EMIT(laguerre, math_laguerre(x[0], x[1]))
EMIT(legendre, math_legendre(x[0], x[1]))
EMIT(gamma_expansion, math_gamma_expansion(x[0], x[1], x[2]))
EMIT(power_sum, math_power_sum(x[0], x[1], x[2]))
EMIT(philox, math_philox(x[0], x[1], x[2]))
EMIT(where, ssa_select(x[0], x[1], x[2]))

static const PointwiseLowering lowerings[] = {
    {"aten.add.Tensor", 1, emit_add},
    {"aten.sub.Tensor", 1, emit_sub},
    {"aten.mul.Tensor", 1, emit_mul},
    {"stepjit.multiply_add.default", 1, emit_multiply_add},
    {"aten.div.Tensor", 8, emit_div},
    {"aten.neg.default", 1, emit_neg, .is_exact = true},
    {"aten.abs.default", 1, emit_abs, .is_exact = true},
    {"aten.sqrt.default", 10, emit_sqrt},
    {"aten.exp.default", 20, emit_exp},
    {"aten.log.default", 30, emit_log},
    {"aten.expm1.default", 22, emit_expm1},
    {"aten.log1p.default", 42, emit_log1p},
    {"aten.log2.default", 30, emit_log2},
    {"aten.sin.default", 40, emit_sin},
    {"aten.cos.default", 40, emit_cos},
    {"aten.tan.default", 80, emit_tan},
    {"aten.tanh.default", 28, emit_tanh},
    {"aten.erf.default", 28, emit_erf},
    {"aten.atan2.default", 45, emit_atan2},
    {"aten.floor.default", 9, emit_floor, .is_exact = true},
    {"aten.round.default", 6, emit_round, .is_exact = true},
    {"aten.copysign.Tensor", 2, emit_copysign, .is_exact = true},
    {"aten.pow.Tensor_Tensor", 120, emit_pow},
    {"stepjit.quotient.default", 60, emit_quotient},
    {"stepjit.residue.default", 60, emit_residue, .is_exact = true},
    {"aten.bitwise_left_shift.Tensor", 2, emit_shift_left},
    {"aten.bitwise_right_shift.Tensor", 2, emit_shift_right},
    {"aten.maximum.default", 2, emit_maximum, .is_exact = true},
    {"aten.minimum.default", 2, emit_minimum, .is_exact = true},
    {"aten.eq.Tensor", 1, emit_eq},
    {"aten.ne.Tensor", 1, emit_ne},
    {"aten.lt.Tensor", 1, emit_lt},
    {"aten.le.Tensor", 1, emit_le},
    {"aten.bitwise_and.Tensor", 1, emit_and},
    {"aten.bitwise_or.Tensor", 1, emit_or},
    {"aten.bitwise_xor.Tensor", 1, emit_xor},
    {"aten.where.self", 1, emit_where, .is_exact = true},
    {"stepjit.philox.default", 70, emit_philox},
    {"stepjit.binade.default", 10, emit_binade, .is_exact = true},
    // These loop. Their costs are for the fewest terms of a series, and for a degree of 10.
    {"stepjit.chebyshev.default", 60, emit_chebyshev},
    {"stepjit.hermite.default", 70, emit_hermite},
    {"stepjit.laguerre.default", 160, emit_laguerre},
    {"stepjit.legendre.default", 160, emit_legendre},
    {"stepjit.gamma_expansion.default", 2000, emit_gamma_expansion},
    {"stepjit.power_sum.default", 1200, emit_power_sum},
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
