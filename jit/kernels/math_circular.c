// Sine, cosine, tangent and arctangent.
#include <math.h>

#include "jit/kernels/math_constants.h"
#include "jit/kernels/math_parts.h"

static double alternating(int index) {
    return index % 2 ? 1 : -1;
}

static double sine_term(int index) {
    return alternating(index) / factorial(2 * index + 3);
}

static double cosine_term(int index) {
    return alternating(index) / factorial(2 * index + 2);
}

// sin(quarters * pi / 2 + rest), for |rest| <= pi / 4. Only the two lowest bits of `quarters` count.
static Ref sine_of_reduced(Ref quarters, Ref rest) {
    int terms = rest->type.element == F32 ? 4 : 8;
    Ref square = ssa_mul(rest, rest),
        sine = ssa_fma(ssa_mul(rest, square), series(square, sine_term, terms), rest);
    Ref cosine = ssa_fma(square, series(square, cosine_term, terms), 1);
    Ref value = ssa_select(ssa_eq(ssa_and(quarters, 1), 0), sine, cosine);
    return ssa_select(ssa_eq(ssa_and(quarters, 2), 0), value, ssa_neg(value));
}

static Ref quarter_turns_digit(Ref index) {
    Ref digits =
        ssa_table(function_of(index), (DataTable){"quarter_turns_a_radian", COUNT_OF(QUARTER_TURNS_A_RADIAN),
                                                  QUARTER_TURNS_A_RADIAN});
    return ssa_convert(ssa_read(scalar_of(I64), ssa_at(digits, index, I64), NULL), F64);
}

// Payne and Hanek's reduction. Either half of x times a digit of 2 / pi is exact, and so is dropping whole
// turns from it. What is left is summed in a pair, from which the quarter turns are taken as they arise.
static Ref distant_sine(Ref x, Ref phase) {
    Function *f = function_of(x);
    Ref zero = ssa_real(f, x->type, 0);
    Mutable *halves[] = {ssa_mutable(leading_half(x)), ssa_mutable(ssa_sub(x, leading_half(x)))};
    Mutable *quarters = ssa_mutable(phase), *high = ssa_mutable(zero), *low = ssa_mutable(zero);
    SSA_FOR (i, ssa_index(f, 0), COUNT_OF(QUARTER_TURNS_A_RADIAN), 1) {
        Ref digit = quarter_turns_digit(i);
        for (int h = 0; h < COUNT_OF(halves); h++) {
            Ref scaled = ssa_mul(ssa_get(halves[h]), 0x1p-24), term = ssa_mul(scaled, digit);
            ssa_set(halves[h], ssa_select(ssa_lt(ssa_abs(scaled), 0x1p-200), 0, scaled));
            term = ssa_sub(term, ssa_mul(math_round(ssa_mul(term, 0.25)), 4));
            Pair sum = pair_add((Pair){ssa_get(high), ssa_get(low)}, (Pair){term, zero});
            Ref whole = math_round(sum.high);
            ssa_set(quarters, ssa_add(ssa_get(quarters), whole));
            sum = exact_sum(ssa_sub(sum.high, whole), sum.low);
            ssa_set(high, sum.high);
            ssa_set(low, sum.low);
        }
    }
    return sine_of_reduced(bits_of(ssa_add(ssa_get(quarters), rounding_shift(x))),
                           ssa_mul(ssa_get(high), M_PI_2));
}

// x = quarters * pi / 2 + rest, as an I64 and an F64.
typedef struct Angle {
    Ref quarters, rest;
} Angle;

// Replaces `near` by Payne and Hanek's reduction in the lanes that are `distant`, for an F32 that was
// widened. An F32 has so few bits that a whole vector can be reduced at once, in plain F64.
static Angle unless_distant(Angle near, Ref distant, Ref x) {
    enum { DIGITS = 8 }; // 64 bits past the point, for the largest F32
    Mutable *quarters = ssa_mutable(near.quarters), *rest = ssa_mutable(near.rest), *scaled = ssa_mutable(x);
    SSA_IF (ssa_any(distant)) {
        Mutable *wholes = ssa_mutable(ssa_real(function_of(x), near.quarters->type, 0));
        Mutable *part = ssa_mutable(ssa_mul(ssa_get(scaled), 0)); // NaN for an infinity
        SSA_FOR (i, ssa_index(function_of(x), 0), DIGITS, 1) {
            ssa_set(scaled, ssa_mul(ssa_get(scaled), 0x1p-24));
            Ref term =
                // A term has 48 significant bits, so one of 2^50 or more is a whole number of turns and is
                // dropped.
                ssa_mul(ssa_get(scaled), quarter_turns_digit(i));
            Ref sum = ssa_add(ssa_get(part), ssa_select(ssa_lt(ssa_abs(term), 0x1p50), term, 0));
            Ref shifted = ssa_add(sum, rounding_shift(x));
            ssa_set(wholes, ssa_add(ssa_get(wholes), bits_of(shifted)));
            ssa_set(part, ssa_sub(sum, ssa_sub(shifted, rounding_shift(x))));
        }
        ssa_set(quarters, ssa_select(distant, ssa_get(wholes), near.quarters));
        ssa_set(rest, ssa_select(distant, ssa_mul(ssa_get(part), M_PI_2), near.rest));
    }
    return (Angle){ssa_get(quarters), ssa_get(rest)};
}

// Whether x is too large for the quick reduction, in which the count of quarter turns times a 33-bit part of
// pi / 2 must be exact in an F64.
static Ref is_distant(Ref x) {
    return ssa_gt(ssa_abs(x), 0x1p20);
}

// Reduces x to quarter turns and a rest. The result is wrong for an F64 that is_distant, which the caller
// handles.
static Angle angle_of(Ref x) {
    bool is_single = x->type.element == F32;
    const double *parts = is_single ? QUARTER_TURN_F32 : QUARTER_TURN_F64;
    int part_count = is_single ? COUNT_OF(QUARTER_TURN_F32) : COUNT_OF(QUARTER_TURN_F64);
    Ref wide = ssa_convert(x, F64), shifted = ssa_fma(wide, M_2_PI, rounding_shift(wide));
    Angle angle = {bits_of(shifted), wide};
    for (int i = 0; i < part_count; i++)
        angle.rest = ssa_fma(ssa_sub(shifted, rounding_shift(wide)), -parts[i], angle.rest);
    return is_single ? unless_distant(angle, is_distant(x), wide) : angle;
}

// sin(x + phase * pi / 2)
static Ref shifted_sine(Ref x, int phase) {
    Angle angle = angle_of(x);
    Ref sine = sine_of_reduced(ssa_add(ssa_convert(angle.quarters, bits_element(x)), phase),
                               ssa_convert(angle.rest, x->type.element));
    if (x->type.element == F32) return sine;
    return unless_rare(sine, is_distant(x), "distant_sine", distant_sine, x,
                       ssa_real(function_of(x), scalar_of(F64), phase));
}

Ref math_sin(Ref x) {
    return ssa_select(ssa_eq(x, 0), x, shifted_sine(x, 0));
}

Ref math_cos(Ref x) {
    return shifted_sine(x, 1);
}

// The errors of an F32 sine and cosine can add up to more than 4 ulp, so they are taken in F64.
Ref math_tan(Ref x) {
    if (x->type.element == F64) return ssa_div(math_sin(x), math_cos(x));
    Angle angle = angle_of(x);
    Ref sine = sine_of_reduced(angle.quarters, angle.rest),
        cosine = sine_of_reduced(ssa_add(angle.quarters, 1), angle.rest);
    return ssa_select(ssa_eq(x, 0), x, ssa_convert(ssa_div(sine, cosine), F32));
}

static double arctangent_term(int index) {
    return alternating(index) / (2 * index + 3);
}

// Symmetries bring the angle into the first octant, and then to within pi / 8 of 0.
Ref math_atan2(Ref y, Ref x) {
    Ref across = ssa_abs(x), up = ssa_abs(y), is_steep = ssa_gt(up, across);
    Ref slope = ssa_div(ssa_select(is_steep, across, up), ssa_select(is_steep, up, across));
    slope = ssa_select(ssa_eq(up, across), ssa_select(ssa_eq(up, 0), up, 1), slope);
    Ref is_turned = ssa_gt(slope, M_SQRT2 - 1);
    slope = ssa_select(is_turned, ssa_div(ssa_sub(slope, 1), ssa_add(slope, 1)), slope);
    Ref square = ssa_mul(slope, slope);
    Ref angle = ssa_fma(ssa_mul(slope, square),
                        series(square, arctangent_term, x->type.element == F32 ? 9 : 20), slope);
    angle = ssa_select(is_turned, ssa_add(angle, M_PI_4), angle);
    angle = ssa_select(is_steep, ssa_sub(M_PI_2, angle), angle);
    return math_copysign(ssa_select(has_sign_bit(x), ssa_sub(M_PI, angle), angle), y);
}
