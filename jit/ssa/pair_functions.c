// The arithmetic of pairs.h, after Dekker and Knuth. It needs no fused multiply-add.
#include <math.h>
#include <string.h>

#include "jit/ssa/builder.h"
#include "jit/ssa/pairs.h"

int64_t pair_of_constant(double value) {
    float parts[2] = {(float)value};
    if (isfinite(parts[0])) parts[1] = (float)(value - parts[0]);
    int64_t pair;
    memcpy(&pair, parts, sizeof pair);
    return pair;
}

static Ref high(Ref pair) {
    return ssa_bitcast(ssa_convert(pair, I32), F32);
}

static Ref low(Ref pair) {
    return ssa_bitcast(ssa_convert(ssa_lshr(pair, 32), I32), F32);
}

static Ref from_f32(Ref x) {
    return ssa_widen(ssa_bitcast(x, I32), I64);
}

static Ref joined(Ref high_part, Ref low_part) {
    return ssa_or(from_f32(high_part), ssa_shl(from_f32(low_part), 32));
}

static Ref is_finite(Ref x) {
    return ssa_lt(ssa_abs(x), INFINITY);
}

// The pair for a rounded result and its error. Where the result is not finite the error is NaN, and is
// dropped. So is an error of 0, which would change the sign of -0.
static Ref normalized(Ref rounded, Ref error) {
    Ref counts = ssa_and(is_finite(error), ssa_ne(error, 0));
    Ref sum = ssa_select(counts, ssa_add(rounded, error), rounded);
    return joined(sum, ssa_select(ssa_and(counts, is_finite(sum)), ssa_sub(error, ssa_sub(sum, rounded)), 0));
}

static Ref add(Ref a, Ref b) {
    Ref sum = ssa_add(high(a), high(b)), from_b = ssa_sub(sum, high(a));
    Ref error = ssa_add(ssa_sub(high(a), ssa_sub(sum, from_b)), ssa_sub(high(b), from_b));
    return normalized(sum, ssa_add(error, ssa_add(low(a), low(b))));
}

static Ref negate(Ref a) {
    return joined(ssa_neg(high(a)), ssa_neg(low(a)));
}

// The leading 12 bits, whose product with 12 others is exact.
static Ref head(Ref x) {
    return ssa_bitcast(ssa_and(ssa_bitcast(x, I32), -(1 << 12)), F32);
}

static Ref multiply(Ref a, Ref b) {
    Ref x = high(a), y = high(b), x_tail = ssa_sub(x, head(x)), y_tail = ssa_sub(y, head(y));
    Ref product = ssa_mul(x, y), error = ssa_sub(ssa_mul(head(x), head(y)), product);
    const Ref terms[][2] = {{head(x), y_tail}, {x_tail, head(y)}, {x_tail, y_tail}, {x, low(b)}, {low(a), y}};
    for (int i = 0; i < COUNT_OF(terms); i++) error = ssa_fma(terms[i][0], terms[i][1], error);
    return normalized(product, error);
}

static Ref subtract(Ref a, Ref b) {
    return add(a, negate(b));
}

// Division and the square root correct an F32 estimate by one step of Newton's method.
static Ref divide(Ref a, Ref b) {
    Ref quotient = ssa_div(high(a), high(b));
    return normalized(quotient, ssa_div(high(subtract(a, multiply(from_f32(quotient), b))), high(b)));
}

static Ref square_root(Ref a) {
    Ref root = ssa_sqrt(high(a)), square = multiply(from_f32(root), from_f32(root));
    return normalized(root, ssa_div(high(subtract(a, square)), ssa_add(root, root)));
}

static Ref has_sign(Ref x) {
    return ssa_lt(ssa_bitcast(x, I32), 0);
}

static Ref absolute(Ref a) {
    return ssa_select(has_sign(high(a)), negate(a), a);
}

static Ref is_equal(Ref a, Ref b) {
    return ssa_and(ssa_eq(high(a), high(b)), ssa_eq(low(a), low(b)));
}

static Ref is_unequal(Ref a, Ref b) {
    return ssa_not(is_equal(a, b));
}

static Ref is_less(Ref a, Ref b) {
    return ssa_or(ssa_lt(high(a), high(b)), ssa_and(ssa_eq(high(a), high(b)), ssa_lt(low(a), low(b))));
}

static Ref is_at_most(Ref a, Ref b) {
    return ssa_or(is_less(a, b), is_equal(a, b));
}

static Ref minimum(Ref a, Ref b) {
    return ssa_select(is_less(a, b), a, b);
}

static Ref maximum(Ref a, Ref b) {
    return ssa_select(is_less(b, a), a, b);
}

static Ref nearest_whole(Ref x) {
    Ref shift = ssa_select(has_sign(x), -0x1p23, ssa_real(function_of(x), x->type, 0x1p23));
    return ssa_select(ssa_lt(ssa_abs(x), 0x1p23), ssa_sub(ssa_add(x, shift), shift), x);
}

static Ref add_and_round(Ref a, Ref b) {
    Ref sum = add(a, b);
    return joined(high(sum), nearest_whole(low(sum)));
}

// Converts an I64 whose value fits an I32.
static Ref as_f32(Ref integer) {
    return ssa_convert(ssa_convert(integer, I32), F32);
}

// Converts an integer in three pieces, each of which an F32 holds exactly.
static Ref from_i64(Ref x) {
    enum { BITS = 21, MASK = (1 << BITS) - 1 };
    Ref top = ssa_mul(as_f32(ssa_ashr(x, 2 * BITS)), 0x1p42),
        middle = ssa_mul(as_f32(ssa_and(ssa_ashr(x, BITS), MASK)), 0x1p21);
    return add(add(from_f32(top), from_f32(middle)), from_f32(as_f32(ssa_and(x, MASK))));
}

#define FRACTION_OF_F64 ((INT64_C(1) << 52) - 1)
enum { EXTRA_BITS = 52 - 23 }; // of an F64's fraction

static Ref exponent_of(Ref bits) {
    return ssa_sub(ssa_and(ssa_convert(ssa_lshr(bits, 52), I32), 0x7ff), 1023);
}

static Ref mantissa_of(Ref bits) {
    return ssa_or(ssa_and(bits, FRACTION_OF_F64), FRACTION_OF_F64 + 1);
}

static Ref power_of_two(Ref exponent) {
    return ssa_bitcast(ssa_shl(ssa_add(exponent, 127), 23), F32);
}

static Ref from_bits(Ref bits) {
    // The scale comes in two factors, since it may be out of range where the number is not.
    Ref exponent = ssa_max(ssa_min(ssa_sub(exponent_of(bits), 23), 120), -240), half = ssa_ashr(exponent, 1);
    Ref first = ssa_select(ssa_lt(bits, 0), ssa_neg(power_of_two(half)), power_of_two(half));
    Ref second = power_of_two(ssa_sub(exponent, half));
    Ref leading = as_f32(ssa_lshr(mantissa_of(bits), EXTRA_BITS)),
        rest = ssa_mul(as_f32(ssa_and(bits, (1 << EXTRA_BITS) - 1)), 0x1p-29);
    Ref is_nan = ssa_gt(ssa_and(bits, INT64_MAX), INT64_C(0x7ff) << 52);
    return normalized(ssa_select(is_nan, NAN, ssa_mul(ssa_mul(leading, first), second)),
                      ssa_mul(ssa_mul(rest, first), second));
}

// The high part's bits are widened, and the low part is added to them in units of their last place.
static Ref to_bits(Ref a) {
    Ref is_tiny = ssa_lt(ssa_abs(high(a)), 0x1p-126); // and then the low part is 0
    Ref size = ssa_abs(ssa_select(is_tiny, ssa_mul(high(a), 0x1p64), high(a)));
    Ref narrow = ssa_bitcast(size, I32), power = ssa_bitcast(ssa_and(narrow, 0x7f800000), F32);
    Ref units = ssa_mul(ssa_div(low(absolute(a)), power), 0x1p52);
    Ref is_below_power = ssa_and(ssa_eq(size, power), ssa_lt(units, 0)); // where the places are finer
    units = ssa_convert(nearest_whole(ssa_select(is_below_power, ssa_add(units, units), units)), I32);

    Ref bits = ssa_add(ssa_shl(ssa_widen(narrow, I64), EXTRA_BITS), (int64_t)(1023 - 127) << 52);
    Ref usual = ssa_select(is_tiny, ssa_sub(bits, INT64_C(64) << 52), ssa_add(bits, ssa_convert(units, I64)));
    bits = ssa_select(is_finite(size), ssa_select(ssa_eq(size, 0), 0, usual),
                      ssa_or(bits, INT64_C(0x7ff) << 52));
    return ssa_select(has_sign(high(a)), ssa_or(bits, INT64_MIN), bits);
}

static Ref to_i64(Ref a) {
    Ref bits = to_bits(a), shift = ssa_convert(ssa_sub(exponent_of(bits), 52), I64);
    Ref size = ssa_lshr(ssa_shl(mantissa_of(bits), ssa_min(ssa_max(shift, 0), 63)),
                        ssa_min(ssa_max(ssa_neg(shift), 0), 63));
    return ssa_select(ssa_lt(bits, 0), ssa_neg(size), size);
}

static const Function *unary(Module *module, const char *name, Element from, Element to, Ref (*body)(Ref)) {
    Function *f = function_begin(module, format(module->arena, "pair_%s", name), to);
    ssa_return(body(ssa_parameter(f, from)));
    return function_finish(f);
}

static const Function *binary(Module *module, const char *name, Element to, Ref (*body)(Ref, Ref)) {
    Function *f = function_begin(module, format(module->arena, "pair_%s", name), to);
    Ref a = ssa_parameter(f, I64), b = ssa_parameter(f, I64);
    ssa_return(body(a, b));
    return function_finish(f);
}

PairFunctions pair_functions_define(Module *module) {
    PairFunctions p = {0};
#define UNARY(body, from, to) unary(module, #body, from, to, body)
#define BINARY(body, to) binary(module, #body, to, body)
    p.arithmetic[SSA_ADD] = BINARY(add, I64);
    p.arithmetic[SSA_SUB] = BINARY(subtract, I64);
    p.arithmetic[SSA_MUL] = BINARY(multiply, I64);
    p.arithmetic[SSA_DIV] = BINARY(divide, I64);
    p.arithmetic[SSA_MIN] = BINARY(minimum, I64);
    p.arithmetic[SSA_MAX] = BINARY(maximum, I64);
    p.arithmetic[SSA_NEG] = UNARY(negate, I64, I64);
    p.arithmetic[SSA_ABS] = UNARY(absolute, I64, I64);
    p.arithmetic[SSA_SQRT] = UNARY(square_root, I64, I64);
    p.arithmetic[SSA_EQ] = BINARY(is_equal, I1);
    p.arithmetic[SSA_NE] = BINARY(is_unequal, I1);
    p.arithmetic[SSA_LT] = BINARY(is_less, I1);
    p.arithmetic[SSA_LE] = BINARY(is_at_most, I1);
    p.add_and_round = BINARY(add_and_round, I64);
    p.from_f32 = UNARY(from_f32, F32, I64);
    p.to_f32 = UNARY(high, I64, F32);
    p.from_i64 = UNARY(from_i64, I64, I64);
    p.to_i64 = UNARY(to_i64, I64, I64);
    p.from_bits = UNARY(from_bits, I64, I64);
    p.to_bits = UNARY(to_bits, I64, I64);
    return p;
}
