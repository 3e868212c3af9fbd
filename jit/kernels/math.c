#include "jit/kernels/math.h"

#include <math.h>

typedef struct Format {
    Element real, bits;
    int fraction, bias;
    double ln2_high, ln2_low;       // the first has so few bits that its product with an exponent is exact
    double exp_lowest, exp_highest; // beyond these, exp is 0 and infinity
    int exp_terms, log_terms;
} Format;

static const Format *format_of(Ref x) {
    static const Format f32 = {F32, I32, 23, 127, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, -104, 89, 7, 4};
    static const Format f64 = {F64, I64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746, 710, 13, 10};
    return x->type.element == F32 ? &f32 : &f64;
}

Ref math_polynomial(Ref x, const double *coefficients, int count) {
    Ref sum = ssa_real(function_of(x), x->type, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = ssa_fma(sum, x, coefficients[i]);
    return sum;
}

// Added to a real of modest size, this leaves the nearest integer in the low bits.
static double rounding_shift(const Format *format) {
    return ldexp(1.5, format->fraction);
}

static Ref power_of_two(Ref low_bits, const Format *format) {
    return ssa_bitcast(ssa_shl(ssa_add(low_bits, format->bias), format->fraction), format->real);
}

// exp(x) = 2^n * exp(r), with r = x - n ln 2 in [-ln 2 / 2, ln 2 / 2] and its Taylor series.
Ref math_exp(Ref x) {
    const Format *format = format_of(x);
    Ref vanishes = ssa_lt(x, format->exp_lowest); // kept out of the arithmetic, which is slow on subnormals
    x = ssa_select(vanishes, 0, ssa_min(format->exp_highest, x));
    Ref shifted = ssa_fma(x, M_LOG2E, rounding_shift(format)), n = ssa_sub(shifted, rounding_shift(format));
    Ref r = ssa_fma(n, -format->ln2_low, ssa_fma(n, -format->ln2_high, x));

    double coefficients[16] = {1};
    for (int i = 1; i <= format->exp_terms; i++) coefficients[i] = coefficients[i - 1] / i;
    Ref series = math_polynomial(r, coefficients, format->exp_terms + 1);

    // 2^n in two halves, since it may be out of range where the result is not. Only the low bits of n count.
    Ref bits = ssa_bitcast(shifted, format->bits), half = ssa_lshr(bits, 1);
    Ref scaled =
        ssa_mul(ssa_mul(series, power_of_two(half, format)), power_of_two(ssa_sub(bits, half), format));
    return ssa_select(vanishes, 0, scaled);
}

static int64_t bits_of(double value, const Format *format) {
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
    } both = {value};
    if (format->real == F64) return both.i64;
    both.f32 = (float)value;
    return both.i32;
}

// log(x) = n ln 2 + log(1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). For s = f / (2 + f), log(1 + f) = 2
// atanh(s), which is f - s * (f - 2 s^2 / 3 - 2 s^4 / 5 - ...): the exact f, and a small correction.
Ref math_log(Ref x) {
    const Format *format = format_of(x);
    Ref is_subnormal = ssa_lt(x, ldexp(1, 1 - format->bias));
    Ref bits = ssa_bitcast(ssa_select(is_subnormal, ssa_mul(x, ldexp(1, format->fraction)), x), format->bits);
    int64_t lowest = bits_of(M_SQRT1_2, format);
    bits = ssa_add(bits, bits_of(1, format) - lowest);
    Ref f = ssa_sub(
        ssa_bitcast(ssa_add(ssa_and(bits, (INT64_C(1) << format->fraction) - 1), lowest), format->real), 1);
    Ref exponent = ssa_bitcast(
        ssa_or(ssa_lshr(bits, format->fraction), bits_of(rounding_shift(format), format)), format->real);
    Ref n = ssa_sub(exponent, rounding_shift(format) + format->bias);
    n = ssa_select(is_subnormal, ssa_sub(n, format->fraction), n);

    double coefficients[16];
    for (int i = 0; i < format->log_terms; i++) coefficients[i] = 2.0 / (2 * i + 3);
    Ref s = ssa_div(f, ssa_add(f, 2)), square = ssa_mul(s, s);
    Ref correction =
        ssa_mul(s, ssa_fma(square, math_polynomial(square, coefficients, format->log_terms), ssa_neg(f)));
    Ref result = ssa_fma(n, format->ln2_high, ssa_add(f, ssa_fma(n, format->ln2_low, correction)));

    Ref special = ssa_select(ssa_eq(x, 0), -INFINITY, ssa_select(ssa_lt(x, 0), NAN, x));
    return ssa_select(ssa_and(ssa_gt(x, 0), ssa_lt(x, INFINITY)), result, special);
}
