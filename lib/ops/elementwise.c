// Pointwise operators that are short compositions of arithmetic, comparison and selection.
#include <float.h>
#include <math.h>

#include "lib/ops/define.h"

#define RELATION(name, expression)                                                 \
    COMPOSITE(name, "aten::" #name ".Tensor(Tensor self, Tensor other) -> Tensor", \
              BINARY_FORMS("Tensor_out"), .examples = BINARY_EXAMPLES("")) {       \
        return expression;                                                         \
    }

// Swapped operands would decide the layout in the wrong order, so it is taken from an unswapped comparison.
static Value laid_out_for(Trace *t, const Value *args, Value result) {
    if (!is_tensor(args[0]) || !is_tensor(args[1])) return result;
    return with_strides(t, result, type_of(Eq(args[0], args[1]))->strides);
}

RELATION(gt, laid_out_for(t, args, Gt(args[0], args[1])))
RELATION(ge, laid_out_for(t, args, Ge(args[0], args[1])))

static Value truth(Trace *t, Value x) {
    return dtype_of(x) == SJ_BOOL ? x : Ne(x, 0);
}

#define LOGICAL(name, primitive)                                                             \
    COMPOSITE(name, "aten::" #name "(Tensor self, Tensor other) -> Tensor", USUAL_FORMS,     \
              .examples = "const x[n,4]{0,1,-2}, const x[4]{0,3}; b8[4], x[3,1]{0,nan,1}") { \
        return Call(primitive, truth(t, args[0]), truth(t, args[1]));                        \
    }

LOGICAL(logical_and, "aten.bitwise_and.Tensor")
LOGICAL(logical_or, "aten.bitwise_or.Tensor")
LOGICAL(logical_xor, "aten.bitwise_xor.Tensor")

#define PREDICATE(name, expression, ...)                                                                     \
    COMPOSITE(name, "aten::" #name "(Tensor self) -> Tensor", .examples = "const x[n,7]; const x[12]" EDGES, \
              __VA_ARGS__) {                                                                                 \
        Value x = args[0];                                                                                   \
        return expression;                                                                                   \
    }

PREDICATE(logical_not, Eq(x, 0), USUAL_FORMS)
PREDICATE(isnan, Ne(x, x), .out = "out")
PREDICATE(isinf, Eq(Abs(x), (double)INFINITY), .out = "out")
PREDICATE(isposinf, Eq(x, (double)INFINITY), .out = "out")
PREDICATE(isneginf, Eq(x, -(double)INFINITY), .out = "out")
PREDICATE(isfinite, Lt(Abs(x), (double)INFINITY), .traits = OP_DETACHED)
PREDICATE(signbit, Lt(Call("aten.copysign.Tensor", 1, x), 0), .out = "out")

COMPOSITE(bitwise_not, "aten::bitwise_not(Tensor self) -> Tensor", USUAL_FORMS,
          .examples = "x[n,7](-99..99)") {
    return dtype_of(args[0]) == SJ_BOOL ? Eq(args[0], false) : Call("aten.bitwise_xor.Tensor", args[0], -1);
}

#define SHIFT(name, python_name)                                                                    \
    SYNONYM(name##_by_number, "aten::" #name ".Tensor_Scalar(Tensor self, Scalar other) -> Tensor", \
            "aten." #name ".Tensor", .traits = OP_HAS_IN_PLACE, .examples = "x[n,7](-99..99), 2");  \
    SYNONYM(name##_operator, "aten::" python_name ".Tensor(Tensor self, Tensor other) -> Tensor",   \
            "aten." #name ".Tensor", .traits = OP_HAS_SCALAR, .examples = "x[n,7](-99..99), x[7](0..7)")

SHIFT(bitwise_left_shift, "__lshift__");
SHIFT(bitwise_right_shift, "__rshift__");

COMPOSITE(rsub, "aten::rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
          .traits = OP_HAS_SCALAR, .examples = "x[n,7], x[7]; x[3], x[3], alpha=2") {
    return Call("aten.sub.Tensor", args[1], args[0], args[2]);
}

COMPOSITE(square, "aten::square(Tensor self) -> Tensor", USUAL_FORMS, .examples = UNARY_EXAMPLES("")) {
    return Call("aten.pow.Tensor_Scalar", args[0], 2);
}

COMPOSITE(sign, "aten::sign(Tensor self) -> Tensor", USUAL_FORMS, .gradient = flat_gradient,
          .examples = UNARY_EXAMPLES("")) {
    sj_dtype dtype = dtype_of(args[0]);
    if (dtype == SJ_BOOL && is_tensor(args[0])) return args[0];
    return Sub(CastTensor(Gt(args[0], 0), dtype), CastTensor(Lt(args[0], 0), dtype));
}

SYNONYM(sgn, "aten::sgn(Tensor self) -> Tensor", "aten.sign", USUAL_FORMS, .examples = UNARY_EXAMPLES(""));

COMPOSITE(clamp, "aten::clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .out = "Tensor_out",
          .examples = "x[n,7], x[7], x[n,1]; x[4], None, x[]; x[3]{1,2,3}, x[]{1}, x[]{3}; x[3]{1,nan,3}, "
                      "x[2,1]{2,nan}; ! x[2]") {
    REQUIRE(!is_none(args[1]) || !is_none(args[2]), SJ_ERROR_ARGUMENT, "needs 'min' or 'max'");
    sj_dtype dtype = common_dtype(args, 3);
    Value x = CastTensor(args[0], dtype);
    if (!is_none(args[1])) x = Maximum(x, CastTensor(args[1], dtype));
    return is_none(args[2]) ? x : Minimum(x, CastTensor(args[2], dtype));
}

// An element on a bound shares its gradient with a tensor, but loses it to a number.
GRADIENT(clamp_gradient) {
    Value x = b->args[0], grad = b->grad, low = b->args[1], high = b->args[2];
    if (!is_none(low)) grad = Where(Gt(x, low), grad, 0);
    return is_none(high) ? grad : Where(Lt(x, high), grad, 0);
}

SYNONYM(clamp_numbers, "aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
        "aten.clamp.Tensor", USUAL_FORMS, .gradient = clamp_gradient,
        .examples = "x[n,7], 0, 1; x[12]" EDGES
                    ", max=0.5; x[3]{1,2,3}, 1, 3; x[2]{1,2}, max=2; i32[5], -0.5; x[3], 1, -1");

#define ONE_SIDED_CLAMP(side)                                                                          \
    COMPOSITE(clamp_##side, "aten::clamp_" #side ".Tensor(Tensor self, Tensor " #side ") -> Tensor",   \
              .traits = OP_HAS_IN_PLACE, .examples = "x[n,7], x[7]; x[3]{0,1,2}, x[]{1}") {            \
        return Call("aten.clamp.Tensor", args[0], Keyword(#side, args[1]));                            \
    }                                                                                                  \
    COMPOSITE(clamp_##side##_number, "aten::clamp_" #side "(Tensor self, Scalar " #side ") -> Tensor", \
              USUAL_FORMS, .examples = "x[n,7], 1; x[3]{0,1,2}, 1") {                                  \
        return Call("aten.clamp", args[0], Keyword(#side, args[1]));                                   \
    }

ONE_SIDED_CLAMP(min)
ONE_SIDED_CLAMP(max)

static Value choose(Trace *t, Value condition, Value a, Value b) {
    return is_literal_number(condition) ? (condition.number.integer ? a : b) : Where(condition, a, b);
}

// It starts from the nearer end, so that both ends are met exactly.
COMPOSITE(lerp, "aten::lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .out = "Tensor_out",
          .examples = "x[n,7], x[7], x[n,1](0..1); x[3], x[3], x[3]{0,0.5,1}; i32[3], i32[3], x[]") {
    sj_dtype dtype = common_dtype(args, 3);
    REQUIRE(dtype_is_inexact(dtype), SJ_ERROR_DTYPE, "expected floating-point tensors, got %s",
            Describe(args[0]));
    Value start = Widen(args[0], dtype), end = Widen(args[1], dtype), weight = Widen(args[2], dtype);
    Value is_near = Lt(Abs(weight), 0.5), gap = Sub(start, end),
          share = choose(t, is_near, Neg(weight), Sub(1, weight));
    Value result = Call("stepjit.multiply_add", choose(t, is_near, start, end), gap, share);
    if (is_tensor(result))
        result = with_strides(t, result, type_of(Mul(gap, share))->strides); // whichever end is near
    return Cast(result, dtype);
}

SYNONYM(lerp_number, "aten::lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor",
        "aten.lerp.Tensor", .traits = OP_HAS_IN_PLACE, .out = "Scalar_out",
        .examples = "x[n,7], x[7], 0.1; x[3], x[3], 0.9");

static Value add_scaled(Trace *t, const Value *args, bool divides) {
    sj_dtype dtype = common_dtype(args, 3);
    Value self = Widen(args[0], dtype), first = Widen(args[1], dtype), second = Widen(args[2], dtype);
    if (!value_is(args[3], 1)) first = Mul(first, args[3]);
    return CastTensor(
        divides ? Add(self, Div(first, second)) : Call("stepjit.multiply_add", self, first, second), dtype);
}

COMPOSITE(addcmul, "aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
          USUAL_FORMS, .examples = "x[n,7], x[7], x[n,1], value=3; x[3], x[3], x[3]") {
    return add_scaled(t, args, false);
}

COMPOSITE(addcdiv, "aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
          USUAL_FORMS, .examples = "x[n,7], x[7], x[n,1](1..4), value=-0.3; ! x[2], i32[2], i32[2]") {
    REQUIRE(dtype_is_inexact(common_dtype(args + 1, 2)), SJ_ERROR_DTYPE,
            "does not divide integers: %s and %s", Describe(args[1]), Describe(args[2]));
    return add_scaled(t, args, true);
}

COMPOSITE(masked_fill, "aten::masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples = "x[n,7], b8[7], x[]; x[2,3]@10, b8[2,3], f64[]; ! x[2], b8[2], x[2]") {
    if (is_tensor(args[2])) require_rank(t, args[2], 0, "the value");
    return contiguous(t, Where(args[1], Cast(args[2], dtype_of(args[0])), args[0]));
}

SYNONYM(masked_fill_number, "aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
        "aten.masked_fill.Tensor", .traits = OP_HAS_IN_PLACE,
        .examples = "x[n,7], b8[7], 1; x[3], b8[3], -inf");

static double largest_finite(sj_dtype dtype) {
    return dtype == SJ_F16 ? 65504 : dtype == SJ_BF16 ? 0x1.fep127 : dtype == SJ_F32 ? FLT_MAX : DBL_MAX;
}

COMPOSITE(nan_to_num,
          "aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor",
          USUAL_FORMS, .examples = "x[n,12]" EDGES "; x[12]" EDGES ", 1., 2., -3.; x[4]") {
    Value x = args[0];
    if (!dtype_is_real(dtype_of(x))) return x;
    double largest = largest_finite(dtype_of(x));
    Value finite = Where(Ne(x, x), is_none(args[1]) ? Lift(0) : args[1], x);
    finite = Where(Call("aten.isposinf", x), is_none(args[2]) ? Lift(largest) : args[2], finite);
    return Where(Call("aten.isneginf", x), is_none(args[3]) ? Lift(-largest) : args[3], finite);
}

#define IGNORING_NAN(name, comparison)                                                          \
    COMPOSITE(name, "aten::" #name "(Tensor self, Tensor other) -> Tensor",                     \
              .examples = BINARY_EXAMPLES("")) {                                                \
        return Where(Or(comparison(args[0], args[1]), Ne(args[1], args[1])), args[0], args[1]); \
    }

IGNORING_NAN(fmax, Ge)
IGNORING_NAN(fmin, Le)

SYNONYM(where_numbers, "aten::where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor",
        "aten.where.self", .examples = "b8[n,2], 1, -inf");
SYNONYM(where_number_first, "aten::where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
        "aten.where.self", .examples = "b8[n,2], 1, x[2]");
SYNONYM(where_number_second, "aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
        "aten.where.self", .examples = "b8[n,2], x[2], 0.5");

COMPOSITE(isin,
          "aten::isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool assume_unique=False, bool "
          "invert=False) -> Tensor",
          .traits = OP_REFUSES_BOOL,
          .examples = "x[n,4]{0,1,2,3,4}, x[2]{3,1}; i64[4]{0,1}, i64[]{1}, invert=True") {
    Value matches = Eq(Unsqueeze(args[0], -1), Flatten(args[1]));
    return Ne(Call("aten.any.dim", matches, -1), args[3]);
}
