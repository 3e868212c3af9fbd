// Rounding, and division with a remainder.
#include <math.h>

#include "lib/ops/define.h"

#define ROUNDING_EXAMPLES UNARY_EXAMPLES("(-9..9)") "; x[6]{-1.5,-0.5,0.5,1.5,2.5,8388609}"

POINTWISE_(floor, "aten::floor(Tensor self) -> Tensor", PROMOTE_ARITHMETIC, floor(x), x,
           .gradient = flat_gradient, USUAL_FORMS, .examples = ROUNDING_EXAMPLES);

POINTWISE_(round, "aten::round(Tensor self) -> Tensor", PROMOTE_ARITHMETIC, nearbyint(x), x,
           .gradient = flat_gradient, USUAL_FORMS, .examples = ROUNDING_EXAMPLES);

COMPOSITE(ceil, "aten::ceil(Tensor self) -> Tensor", .gradient = flat_gradient, USUAL_FORMS,
          .examples = ROUNDING_EXAMPLES) {
    return Neg(Floor(Neg(args[0])));
}

COMPOSITE(trunc, "aten::trunc(Tensor self) -> Tensor", .gradient = flat_gradient, USUAL_FORMS,
          .examples = ROUNDING_EXAMPLES) {
    Value x = args[0];
    return dtype_is_real(dtype_of(x)) ? Call("aten.copysign.Tensor", Floor(Abs(x)), x) : x;
}

COMPOSITE(frac, "aten::frac(Tensor self) -> Tensor", USUAL_FORMS, .examples = ROUNDING_EXAMPLES) {
    return Sub(args[0], Call("aten.trunc", args[0]));
}

COMPOSITE(round_decimals, "aten::round.decimals(Tensor self, *, int decimals) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .gradient = flat_gradient,
          .examples = "x[n,7], decimals=1; x[5](-999..999), decimals=-2") {
    require_real(t, args[0]);
    Value x = Widen(args[0], dtype_of(args[0])), scale = Pow(10.0, Abs(args[1]));
    bool is_coarse = args[1].number.integer < 0;
    Value whole = Call("aten.round", is_coarse ? Div(x, scale) : Mul(x, scale));
    return Cast(is_coarse ? Mul(whole, scale) : Div(whole, scale), dtype_of(args[0]));
}

// These two are total: for integers, dividing by 0 gives 0, and the quotient that overflows wraps.
BITWISE(quotient, "stepjit::quotient(Tensor self, Tensor other) -> Tensor",
        y == 0    ? 0
        : y == -1 ? WRAP(0, -, x)
                  : x / y,
        .examples = "i32[n,7](-99..99), i32[7]{-7,-1,0,1,2,3,50}");

ARITHMETIC(residue, "stepjit::residue(Tensor self, Tensor other) -> Tensor", fmod(x, y),
           y == 0 || y == -1 ? 0 : x % y,
           .examples = "x[n,7](-99..99), x[7](1..9); i32[7](-99..99), i32[7]{-7,-1,0,1,2,3,50}") {
    if (arg == 0) return b->grad;
    return Mul(Neg(b->grad), Call("aten.div.Tensor_mode", b->args[0], b->args[1], "trunc"));
}

typedef struct Division {
    sj_dtype dtype;
    Value dividend, divisor;
} Division;

static Division checked_division(Trace *t, const Value *args) {
    static const char message[] = "integer division by zero";
    Division division = {common_dtype(args, 2), args[0], args[1]};
    REQUIRE(division.dtype != SJ_BOOL, SJ_ERROR_DTYPE, "bools cannot be divided with a remainder");
    if (!is_tensor(args[0]) && !is_tensor(args[1]))
        division.dtype = dtype_widest(dtype_category(division.dtype));
    division.dividend = Widen(args[0], division.dtype);
    division.divisor = Widen(args[1], division.dtype);
    if (dtype_is_real(division.dtype)) return division;
    if (is_literal_number(args[1])) {
        Number divisor = element_convert(args[1].number, NUMBER_INT, division.dtype);
        REQUIRE(divisor.integer, SJ_ERROR_VALUE, message);
        division.divisor = Lift(divisor.integer);
    } else {
        Value divisor = Cast(args[1], division.dtype);
        division.divisor = Call("stepjit.require", divisor, Ne(divisor, 0), (const char *)message);
    }
    return division;
}

// A remainder jumps, so it matters that PyTorch first rounds its operands to half precision.
static Division rounded_division(Trace *t, const Value *args) {
    sj_dtype dtype = common_dtype(args, 2);
    if (dtype == dtype_arithmetic(dtype)) return checked_division(t, args);
    return checked_division(t, (Value[]){Cast(args[0], dtype), Cast(args[1], dtype)});
}

static Value residue(Trace *t, Division division) {
    return Call("stepjit.residue", division.dividend, division.divisor);
}

// Whether truncation went the other way than flooring would have.
static Value overshoots(Trace *t, Value rest, Value divisor) {
    return And(Ne(rest, 0), Ne(Lt(rest, 0), Lt(divisor, 0)));
}

#define DIVISION_EXAMPLES(keywords)                                                \
    "x[n,7](-50..50), x[7](1..9)" keywords "; x[9](-50..50), x[](-9..-1)" keywords \
    "; i32[4]{-7,7,-7,-6}, i32[4]{2,-2,-2,-1}" keywords "; ! i32[2], i32[2]{1,0}" keywords

COMPOSITE(fmod, "aten::fmod.Tensor(Tensor self, Tensor other) -> Tensor", BINARY_FORMS("Tensor_out"),
          .examples = DIVISION_EXAMPLES(
              "") "; x[4,1]{0,1e30,inf,nan}, x[4]{0,-3,0.1,inf}; f16[2]{2.7,5.4}, f32[]{2.7}") {
    Division division = rounded_division(t, args);
    return CastTensor(residue(t, division), division.dtype);
}

COMPOSITE(remainder, "aten::remainder.Tensor(Tensor self, Tensor other) -> Tensor",
          BINARY_FORMS("Tensor_out"),
          .examples = DIVISION_EXAMPLES("") "; x[4,1]{0,-7,inf,nan}, x[4]{0,-3,0.25,inf}") {
    Division division = rounded_division(t, args);
    Value rest = residue(t, division);
    return CastTensor(Where(overshoots(t, rest, division.divisor), Add(rest, division.divisor), rest),
                      division.dtype);
}

SYNONYM(remainder_of_number, "aten::remainder.Scalar_Tensor(Scalar self, Tensor other) -> Tensor",
        "aten.remainder.Tensor", .examples = "17, x[n,7](1..9)");

// As in Python, it agrees with the remainder: 2 // 0.2 is 9, though 2 / 0.2 rounds to 10.
static Value floored_quotient(Trace *t, Division division) {
    Value x = division.dividend, y = division.divisor, rest = residue(t, division),
          adjusts = overshoots(t, rest, y);
    if (!dtype_is_real(division.dtype)) {
        Value quotient = Call("stepjit.quotient", x, y);
        return Where(adjusts, Sub(quotient, 1), quotient);
    }
    Value exact = Div(Sub(x, rest), y), plain = Div(x, y);
    Value whole = Call("aten.round", Where(adjusts, Sub(exact, 1), exact));
    return Where(Eq(y, 0), plain, Call("aten.copysign.Tensor", whole, plain));
}

COMPOSITE(floor_divide, "aten::floor_divide(Tensor self, Tensor other) -> Tensor", .traits = OP_DETACHED,
          .out = "out",
          .examples =
              DIVISION_EXAMPLES("") "; x[3]{2,4,3}, x[3]{0.2,0.4,0.1}; i32[2]{-2147483648}, i32[2]{-1,2}; "
                                    "x[4,1]{0,-7,inf,nan}, x[4]{0,-3,0.25,inf}") {
    Division division = checked_division(t, args);
    return CastTensor(floored_quotient(t, division), division.dtype);
}

SYNONYM(floor_divide_number, "aten::floor_divide.Scalar(Tensor self, Scalar other) -> Tensor",
        "aten.floor_divide", .traits = OP_HAS_IN_PLACE, .examples = "x[n,7](-50..50), 3");
SYNONYM(floor_divide_in_place, "aten::floor_divide_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)",
        "aten.floor_divide", .examples = "x[n,7](-50..50), x[7](1..9)");

COMPOSITE(
    div_mode, "aten::div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
    .traits = OP_HAS_IN_PLACE, .out = "out_mode",
    .examples = DIVISION_EXAMPLES(
        ", rounding_mode='trunc'") "; x[9](-50..50), x[9](1..9), rounding_mode='floor'; "
                                   "x[3], x[3](1..9), rounding_mode=None; ! x[2], x[2], rounding_mode='up'") {
    if (is_none(args[2])) return Div(args[0], args[1]);
    bool floors = same_string(args[2].text, "floor");
    REQUIRE(floors || same_string(args[2].text, "trunc"), SJ_ERROR_ARGUMENT,
            "the rounding mode must be 'trunc', 'floor' or None, not '%s'", args[2].text);
    Division division = checked_division(t, args);
    if (floors) return CastTensor(floored_quotient(t, division), division.dtype);
    if (dtype_is_real(division.dtype)) return Call("aten.trunc", Div(args[0], args[1]));
    return Call("stepjit.quotient", division.dividend, division.divisor);
}

SYNONYM(div_mode_number, "aten::div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
        "aten.div.Tensor_mode", .traits = OP_HAS_IN_PLACE,
        .examples = "x[n,7](-50..50), 3, rounding_mode='floor'; i64[5](-50..50), -3, rounding_mode='trunc'; "
                    "! i64[2], 0, rounding_mode='floor'");
