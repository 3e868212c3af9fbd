// Exponentials and logarithms, and the functions that follow from them.
#include <math.h>

#include "jit/kernels/math_constants.h"
#include "jit/kernels/math_parts.h"

typedef struct Format {
    Element real;
    int fraction, bias;
    double ln2_high, ln2_low;       // the first has so few bits that its product with an exponent is exact
    double exp_lowest, exp_highest; // beyond these, exp is 0 and infinity
    int exp_terms, log_terms;
} Format;

#define F64_FORMAT F64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746, 710

static const Format *format_of(Ref x) {
    static const Format f32 = {F32, 23, 127, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, -104, 89, 7, 4};
    static const Format f64 = {F64_FORMAT, 13, 10};
    return x->type.element == F32 ? &f32 : &f64;
}

static Ref power_of_two(Ref low_bits, const Format *format) {
    return ssa_bitcast(ssa_shl(ssa_add(low_bits, format->bias), format->fraction), format->real);
}

// x = n ln 2 + rest, with |rest| <= ln 2 / 2. Only the low bits of `n` count.
typedef struct Reduced {
    Ref n, rest;
} Reduced;

static Reduced reduce(Ref x, const Format *format) {
    Ref shifted = ssa_fma(x, M_LOG2E, rounding_shift(x)), n = ssa_sub(shifted, rounding_shift(x));
    return (Reduced){bits_of(shifted), ssa_fma(n, -format->ln2_low, ssa_fma(n, -format->ln2_high, x))};
}

static double exp_term(int index) {
    return 1 / factorial(index);
}

// exp(x + tail) = 2^n * exp(rest + tail), by its Taylor series. `tail` is tiny, or NULL.
static Ref exponential(Ref x, Ref tail, const Format *format) {
    Ref vanishes = ssa_lt(x, format->exp_lowest); // kept out of the arithmetic, which is slow on subnormals
    Reduced r = reduce(ssa_select(vanishes, 0, ssa_min(format->exp_highest, x)), format);
    Ref near_one = series(tail ? ssa_add(r.rest, tail) : r.rest, exp_term, format->exp_terms + 1);
    // 2^n in two halves, since it may be out of range where the result is not.
    Ref half = ssa_lshr(r.n, 1);
    Ref scaled =
        ssa_mul(ssa_mul(near_one, power_of_two(half, format)), power_of_two(ssa_sub(r.n, half), format));
    return ssa_select(vanishes, 0, scaled);
}

Ref math_exp(Ref x) {
    return exponential(x, NULL, format_of(x));
}

Ref math_exp_flushed(Ref x) {
    const Format *format = format_of(x);
    Reduced r = reduce(ssa_max(-format->bias * M_LN2, ssa_min((format->bias + 1) * M_LN2, x)), format);
    return ssa_mul(series(r.rest, exp_term, format->exp_terms), power_of_two(r.n, format));
}

static double expm1_term(int index) {
    return exp_term(index + 2);
}

// exp(x) - 1 = 2^n * (exp(rest) - 1) + (2^n - 1), or half of that. 2^n must be a normal number, or twice one.
static Ref exponential_less_one(Ref x, bool is_halved) {
    const Format *format = format_of(x);
    Reduced r = reduce(x, format);
    Ref small = ssa_fma(ssa_mul(r.rest, r.rest), series(r.rest, expm1_term, format->exp_terms - 1), r.rest);
    Ref scale = power_of_two(ssa_sub(r.n, (int)is_halved), format);
    return ssa_fma(scale, small, ssa_sub(scale, is_halved ? 0.5 : 1));
}

// Beyond this, exp(-x) is lost beside 1.
static const double SATURATED = 40;

Ref math_expm1(Ref x) {
    Ref half = exponential_less_one(ssa_max(-SATURATED, ssa_min(format_of(x)->exp_highest, x)), true);
    return ssa_select(ssa_lt(ssa_abs(x), 0x1p-60), x, ssa_add(half, half));
}

Ref math_tanh(Ref x) {
    Ref size = ssa_abs(x), grown = exponential_less_one(ssa_min(SATURATED, ssa_add(size, size)), false);
    return math_copysign(ssa_div(grown, ssa_add(grown, 2)), x);
}

static Ref error_function(Ref x, const double *near, int near_count, double middle, const double *far,
                          int far_count) {
    Ref size = ssa_abs(x), close = ssa_fma(size, polynomial(ssa_mul(x, x), near, near_count), size);
    Ref distant = ssa_sub(1, polynomial(ssa_sub(size, middle), far, far_count));
    return math_copysign(
        ssa_select(ssa_ge(size, 2 * middle - 1), 1, ssa_select(ssa_lt(size, 1), close, distant)), x);
}

Ref math_erf(Ref x) {
    if (x->type.element == F32)
        return error_function(x, ERF_NEAR_F32, COUNT_OF(ERF_NEAR_F32), ERF_MIDDLE_F32, ERF_FAR_F32,
                              COUNT_OF(ERF_FAR_F32));
    return error_function(x, ERF_NEAR_F64, COUNT_OF(ERF_NEAR_F64), ERF_MIDDLE_F64, ERF_FAR_F64,
                          COUNT_OF(ERF_FAR_F64));
}

static int64_t constant_bits(double value, const Format *format) {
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

// x = 2^n * (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)), for a positive and finite x.
typedef struct Decomposed {
    Ref n, f;
} Decomposed;

static Decomposed decompose(Ref x, const Format *format) {
    Ref is_subnormal = ssa_lt(x, ldexp(1, 1 - format->bias));
    Ref bits = bits_of(ssa_select(is_subnormal, ssa_mul(x, ldexp(1, format->fraction)), x));
    int64_t lowest = constant_bits(M_SQRT1_2, format);
    bits = ssa_add(bits, constant_bits(1, format) - lowest);
    Ref f = ssa_sub(
        ssa_bitcast(ssa_add(ssa_and(bits, (INT64_C(1) << format->fraction) - 1), lowest), format->real), 1);
    Ref exponent = ssa_bitcast(
        ssa_or(ssa_lshr(bits, format->fraction), constant_bits(rounding_shift(x), format)), format->real);
    Ref n = ssa_sub(exponent, rounding_shift(x) + format->bias);
    return (Decomposed){ssa_select(is_subnormal, ssa_sub(n, format->fraction), n), f};
}

static double atanh_term(int index) {
    return 2.0 / (2 * index + 3);
}

// For s = f / (2 + f), log(1 + f) = 2 atanh(s), which is f - s * (f - 2 s^2 / 3 - 2 s^4 / 5 - ...): the exact
// f, and this small correction.
static Ref log_correction(Ref f, const Format *format) {
    Ref s = ssa_div(f, ssa_add(f, 2)), square = ssa_mul(s, s);
    return ssa_mul(s, ssa_fma(square, series(square, atanh_term, format->log_terms), ssa_neg(f)));
}

// `usual` where x is positive and finite, and else any logarithm of x.
static Ref with_log_limits(Ref x, Ref usual) {
    Ref limit = ssa_select(ssa_eq(x, 0), -INFINITY, ssa_select(ssa_lt(x, 0), NAN, x));
    return ssa_select(ssa_and(ssa_gt(x, 0), ssa_lt(x, INFINITY)), usual, limit);
}

static Ref logarithm(Ref x, const Format *format) {
    Decomposed d = decompose(x, format);
    return ssa_fma(d.n, format->ln2_high,
                   ssa_add(d.f, ssa_fma(d.n, format->ln2_low, log_correction(d.f, format))));
}

Ref math_log(Ref x) {
    return with_log_limits(x, logarithm(x, format_of(x)));
}

Ref math_log2(Ref x) {
    Decomposed d = decompose(x, format_of(x));
    return with_log_limits(x, ssa_fma(ssa_add(d.f, log_correction(d.f, format_of(x))), M_LOG2E, d.n));
}

// The rounding error of 1 + x is added back, times the logarithm's derivative.
Ref math_log1p(Ref x) {
    Ref sum = ssa_add(x, 1), lost = ssa_sub(x, ssa_sub(sum, 1));
    Ref usual = ssa_add(logarithm(sum, format_of(x)), ssa_div(lost, sum));
    return ssa_select(ssa_eq(x, 0), x, with_log_limits(sum, usual));
}

static double later_atanh_term(int index) {
    return atanh_term(index + 1);
}

// A logarithm with a relative error of about 2^-64, since pow multiplies that error by up to 745. The first
// two terms of 2 atanh(s) are computed in double-double.
static Pair precise_logarithm(Ref x) {
    const Format *format = format_of(x);
    Decomposed d = decompose(x, format);
    Pair divisor = exact_sum(d.f, ssa_real(function_of(x), x->type, 2)), s = {ssa_div(d.f, divisor.high)};
    Pair back = exact_product(s.high, divisor.high);
    s.low = ssa_div(ssa_sub(ssa_sub(ssa_sub(d.f, back.high), back.low), ssa_mul(s.high, divisor.low)),
                    divisor.high);

    Pair square = pair_multiply(s, s), factor = pair_constant(x, 2.0 / 3, 0x1p-53 / 3);
    factor = pair_add(factor, (Pair){ssa_mul(square.high, series(square.high, later_atanh_term, 11)),
                                     ssa_real(function_of(x), x->type, 0)});
    Pair fraction = pair_multiply(s, pair_add(pair_constant(x, 2, 0), pair_multiply(square, factor)));
    return pair_add((Pair){ssa_mul(d.n, format->ln2_high), ssa_mul(d.n, format->ln2_low)}, fraction);
}

// For an x that is not negative. An F32 goes through an F64 with shorter series.
static Ref positive_power(Ref x, Ref y) {
    if (x->type.element == F32) {
        static const Format coarse = {F64_FORMAT, 8, 6};
        Ref wide = ssa_convert(x, F64),
            exponent = ssa_mul(ssa_convert(y, F64), with_log_limits(wide, logarithm(wide, &coarse)));
        return ssa_convert(exponential(exponent, NULL, &coarse), F32);
    }
    Pair log = precise_logarithm(x);
    log.high = with_log_limits(x, log.high);
    Pair exponent = pair_multiply(log, (Pair){y, ssa_real(function_of(y), y->type, 0)});
    return exponential(exponent.high, ssa_select(ssa_lt(ssa_abs(exponent.high), 1000), exponent.low, 0),
                       format_of(x));
}

Ref math_pow(Ref x, Ref y) {
    Ref size = ssa_abs(x),
        is_one = ssa_or(ssa_eq(y, 0), ssa_or(ssa_eq(x, 1), ssa_and(ssa_eq(size, 1), ssa_eq(y, y))));
    Ref power = ssa_select(is_one, 1, positive_power(size, y)), half = ssa_mul(y, 0.5);
    Ref is_fraction = ssa_ne(math_round(y), y),
        is_odd = ssa_and(ssa_not(is_fraction), ssa_ne(math_round(half), half));
    power = ssa_select(ssa_and(has_sign_bit(x), is_odd), ssa_neg(power), power);
    return ssa_select(ssa_and(is_fraction, ssa_and(ssa_lt(x, 0), ssa_gt(x, -INFINITY))), NAN, power);
}
