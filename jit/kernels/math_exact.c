// The functions whose results are exact.
#include <math.h>

#include "jit/kernels/math_parts.h"

Ref math_copysign(Ref magnitude, Ref sign) {
    Ref sign_bit = ssa_xor(bits_of(sign), bits_of(ssa_abs(sign)));
    return ssa_bitcast(ssa_or(bits_of(ssa_abs(magnitude)), sign_bit), magnitude->type.element);
}

// From 2^fraction_bits on, every real is whole, so adding that much rounds.
Ref math_round(Ref x) {
    double whole = ldexp(1, fraction_bits(x));
    Ref size = ssa_abs(x);
    return ssa_select(ssa_lt(size, whole), math_copysign(ssa_sub(ssa_add(size, whole), whole), x), x);
}

Ref math_floor(Ref x) {
    Ref nearest = math_round(x);
    return ssa_select(ssa_gt(nearest, x), ssa_sub(nearest, 1), nearest);
}

static Ref without_fraction(Ref x) {
    return ssa_bitcast(ssa_shl(ssa_lshr(bits_of(x), fraction_bits(x)), fraction_bits(x)), x->type.element);
}

// A subnormal has no bits but those of its fraction, so it is scaled up first.
Ref math_binade(Ref x) {
    double scale = ldexp(1, fraction_bits(x));
    Ref size = ssa_abs(x), power = without_fraction(size);
    Ref of_subnormal = ssa_mul(without_fraction(ssa_mul(size, scale)), 1 / scale);
    return ssa_select(ssa_ne(x, x), size, ssa_select(ssa_eq(power, 0), of_subnormal, power));
}

// Binary long division of positive numbers, in which every subtraction is exact.
static Ref long_remainder(Ref x, Ref y) {
    Ref zero = ssa_index(function_of(x), 0);
    Ref steps = ssa_add(ssa_ashr(ssa_sub(bits_of(x), bits_of(y)), 52), 54); // with room for a subnormal y
    Mutable *rest = ssa_mutable(x), *multiple = ssa_mutable(y);
    SSA_FOR (i, zero, steps, 1) {
        Ref twice = ssa_mul(ssa_get(multiple), 2);
        ssa_set(multiple, ssa_select(ssa_le(twice, x), twice, ssa_get(multiple)));
    }
    SSA_FOR (i, zero, steps, 1) {
        Ref fits = ssa_and(ssa_le(ssa_get(multiple), ssa_get(rest)), ssa_ge(ssa_get(multiple), y));
        ssa_set(rest, ssa_select(fits, ssa_sub(ssa_get(rest), ssa_get(multiple)), ssa_get(rest)));
        ssa_set(multiple, ssa_mul(ssa_get(multiple), 0.5));
    }
    return ssa_get(rest);
}

// In F64, a short quotient times either half of the divisor is exact. It is at most one too large.
Ref math_fmod(Ref x, Ref y) {
    Ref a = ssa_convert(ssa_abs(x), F64), b = ssa_convert(ssa_abs(y), F64), b_high = leading_half(b);
    Ref quotient = math_floor(ssa_div(a, b));
    Ref rest = ssa_sub(ssa_sub(a, ssa_mul(quotient, b_high)), ssa_mul(quotient, ssa_sub(b, b_high)));
    rest = ssa_select(ssa_lt(a, b), a, ssa_select(ssa_lt(rest, 0), ssa_add(rest, b), rest));
    Ref is_long = ssa_or(ssa_ge(quotient, 0x1p24), ssa_gt(a, 0x1p1020));
    Ref is_rare = ssa_and(is_long, ssa_and(ssa_lt(a, INFINITY), ssa_gt(b, 0)));
    rest = unless_rare(rest, is_rare, "long_remainder", long_remainder, a, b);
    return math_copysign(ssa_convert(rest, x->type.element), x);
}
