// Elementary functions. A few are primitives; the rest follow from those by formulas that neither cancel nor
// overflow early.
#include <math.h>

#include "lib/ops/define.h"

#define UNARY_SCHEMA(name) "aten::" #name "(Tensor self) -> Tensor"

// A primitive that the C library evaluates. It is followed by the gradient rule.
#define ELEMENTARY(name, range) \
    REAL_FUNCTION(name, UNARY_SCHEMA(name), name(x), USUAL_FORMS, .examples = UNARY_EXAMPLES(range))

ELEMENTARY(expm1, "") {
    return Mul(b->grad, Exp(b->args[0]));
}

ELEMENTARY(log1p, "(-0.8..9)") {
    return Div(b->grad, Add(b->args[0], 1));
}

ELEMENTARY(log2, "(0.2..9)") {
    return Div(b->grad, Mul(b->args[0], M_LN2));
}

ELEMENTARY(sin, "(-9..9)") {
    return Mul(b->grad, Call("aten.cos", b->args[0]));
}

ELEMENTARY(cos, "(-9..9)") {
    return Mul(b->grad, Neg(Call("aten.sin", b->args[0])));
}

ELEMENTARY(tan, "(-1.4..1.4)") {
    return Mul(b->grad, Add(Mul(b->result, b->result), 1));
}

ELEMENTARY(tanh, "") {
    return Call("aten.tanh_backward", b->grad, b->result);
}

ELEMENTARY(erf, "") {
    return Mul(b->grad, Mul(Exp(Neg(Mul(b->args[0], b->args[0]))), M_2_SQRTPI));
}

REAL_FUNCTION(atan2, "aten::atan2(Tensor self, Tensor other) -> Tensor", atan2(x, y), USUAL_FORMS,
              .examples = BINARY_EXAMPLES("") "; x[2]{0,1}, x[2]{0}") {
    Value y = b->args[0], x = b->args[1], square = Add(Mul(x, x), Mul(y, y));
    return Mul(b->grad, Div(arg == 0 ? x : Neg(y), Where(Eq(square, 0), 1, square)));
}

REAL_FUNCTION(copysign, "aten::copysign.Tensor(Tensor self, Tensor other) -> Tensor", copysign(x, y),
              BINARY_FORMS("out"), .examples = BINARY_EXAMPLES("")) {
    return arg == 0 ? Mul(b->grad, Mul(Sign(b->args[0]), Sign(b->result))) : zeros_like(t, b->grad);
}

// A negative power of an integer is truncated.
static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    int64_t power = 1;
    for (uint64_t bits = exponent; bits; bits >>= 1, base = WRAP(base, *, base))
        if (bits & 1) power = WRAP(power, *, base);
    return power;
}

static Value power_of(Trace *t, Value base, Value exponent) {
    return is_tensor(exponent) ? Pow(base, exponent) : Call("aten.pow.Tensor_Scalar", base, exponent);
}

// Where the derivative is zero by convention, the operand that would give NaN is replaced beforehand.
GRADIENT(power_gradient) {
    sj_dtype dtype = dtype_of(b->result);
    Value base = CastTensor(b->args[0], dtype), exponent = CastTensor(b->args[1], dtype);
    if (arg == 1) return Mul(b->grad, Mul(b->result, Log(Where(And(Eq(base, 0), Ge(exponent, 0)), 1, base))));
    return Mul(b->grad, Mul(power_of(t, base, Where(Eq(exponent, 0), 0, Sub(exponent, 1))), exponent));
}

POINTWISE_(pow, "aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", PROMOTE_ARITHMETIC,
           pow(x, y), integer_power(x, y), .gradient = power_gradient, .out = "Tensor_Tensor_out",
           .examples = "x[n,7](0.3..4), x[7](-2..4); x[12,1]" EDGES ", x[12]" EDGES
                       "; x[2,1]{0,2}, x[3]{0,1,2}; i64[5,1]{-3,-1,0,1,7}, i64[5]{-3,-2,0,5,41}");

static Value small_power(Trace *t, Value x, Value exponent) {
    if (value_is(exponent, 1)) return x;
    if (value_is(exponent, 2)) return Mul(x, x);
    if (value_is(exponent, 3)) return Mul(Mul(x, x), x);
    if (value_is(exponent, 0.5)) return Sqrt(x);
    if (value_is(exponent, -0.5)) return Rsqrt(x);
    if (value_is(exponent, -1)) return Div(1, x);
    if (value_is(exponent, -2)) return Div(1, Mul(x, x));
    return Pow(x, exponent);
}

#define POWER_EXAMPLES                                                                                \
    "x[n,7], 2; x[4], 3; x[4], 1; x[4], 0; x[4](0.3..4), 0.5; x[4](0.3..4), -0.5; x[4](0.3..4), -1; " \
    "x[4](0.3..4), -2; x[4](0.3..4), 1.7; x[12]" EDGES ", 5; i32[4](1..9), 0.5; ! i32[2], -1"

COMPOSITE(pow_by_number, "aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
          .gradient = power_gradient, .out = "Tensor_Scalar_out", .examples = POWER_EXAMPLES) {
    sj_dtype dtype = common_dtype(args, 2);
    if (!dtype_is_inexact(dtype) && is_static_number(args[1]))
        REQUIRE(sym_decide(as_sym(t, Ge(args[1], 0))), SJ_ERROR_VALUE, "integers have no negative powers");
    return CastTensor(small_power(t, Widen(args[0], dtype), args[1]), dtype);
}

COMPOSITE(pow_of_number, "aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor",
          .gradient = power_gradient, .out = "Scalar_out", .examples = "2, x[n,7](0..5); 0.9, i64[3](0..9)") {
    return contiguous(t, Pow(args[0], args[1]));
}

SYNONYM(pow_in_place, "aten::pow_.Tensor(Tensor(a!) self, Tensor exponent) -> Tensor(a!)",
        "aten.pow.Tensor_Tensor", .examples = "x[n,7](0.3..4), x[7](0..4)");
SYNONYM(pow_by_number_in_place, "aten::pow_.Scalar(Tensor(a!) self, Scalar exponent) -> Tensor(a!)",
        "aten.pow.Tensor_Scalar", .examples = "x[n,7], 2");

// A composite, given its derivative at x, where its value is y. It is followed by its formula in x, which is
// of f32 or f64.
#define DERIVED(name, range, derivative)                                          \
    static Value name##_formula(Trace *t, Value x);                               \
    GRADIENT(name##_gradient) {                                                   \
        __attribute__((unused)) Value x = b->args[0], y = b->result;              \
        return Mul(b->grad, derivative);                                          \
    }                                                                             \
    COMPOSITE(name, UNARY_SCHEMA(name), USUAL_FORMS, .gradient = name##_gradient, \
              .examples = UNARY_EXAMPLES(range)) {                                \
        sj_dtype dtype = common_real_dtype(args, 1);                              \
        return CastTensor(name##_formula(t, Widen(args[0], dtype)), dtype);       \
    }                                                                             \
    static Value name##_formula(Trace *t, Value x)

#define Atan2(y, x) Call("aten.atan2", y, x)
#define Copysign(x, sign) Call("aten.copysign.Tensor", x, sign)

static Value one_less_square(Trace *t, Value x) {
    return Mul(Sub(1, x), Add(x, 1));
}

DERIVED(reciprocal, "(0.2..9)", Neg(Mul(y, y))) {
    return Div(1, x);
}

DERIVED(rsqrt, "(0.2..9)", Mul(Mul(Mul(y, y), y), -0.5)) {
    return Div(1, Sqrt(x));
}

DERIVED(exp2, "", Mul(y, M_LN2)) {
    return Pow(2.0, x);
}

// In f64, so that a power of ten in f32 gives a whole number.
DERIVED(log10, "(0.2..9)", Div(M_LOG10E, x)) {
    return Mul(Log(CastTensor(x, SJ_F64)), M_LOG10E);
}

DERIVED(asin, "(-0.9..0.9)", Rsqrt(one_less_square(t, x))) {
    return Atan2(x, Sqrt(one_less_square(t, x)));
}

DERIVED(acos, "(-0.9..0.9)", Neg(Rsqrt(one_less_square(t, x)))) {
    return Atan2(Sqrt(one_less_square(t, x)), x);
}

DERIVED(atan, "", Div(1, Add(Mul(x, x), 1))) {
    return Atan2(x, 1);
}

// Beyond this, exp(-x) is lost beside exp(x).
static const double LARGE_EXPONENT = 20;

// It is finite for a little longer than exp(x) is.
static Value half_exponential(Trace *t, Value x) {
    Value root = Exp(Mul(x, 0.5));
    return Mul(Mul(root, 0.5), root);
}

DERIVED(sinh, "", Call("aten.cosh", x)) {
    Value size = Abs(x), grown = Expm1(size), near = Mul(Add(grown, Div(grown, Add(grown, 1))), 0.5);
    return Copysign(Where(Gt(size, LARGE_EXPONENT), half_exponential(t, size), near), x);
}

DERIVED(cosh, "", Call("aten.sinh", x)) {
    Value size = Abs(x), grown = Exp(size);
    return Where(Gt(size, LARGE_EXPONENT), half_exponential(t, size), Mul(Add(grown, Div(1, grown)), 0.5));
}

// log(1 + excess), which for a large x is log(2x). There `excess` may have overflowed.
static Value area(Trace *t, Value x, Value excess) {
    Value is_large = Gt(x, 0x1p28), logarithm = Log1p(Where(is_large, Sub(x, 1), excess));
    return Where(is_large, Add(logarithm, M_LN2), logarithm);
}

DERIVED(asinh, "", Rsqrt(Add(Mul(x, x), 1))) {
    Value size = Abs(x), square = Mul(x, x);
    return Copysign(area(t, size, Add(size, Div(square, Add(Sqrt(Add(square, 1)), 1)))), x);
}

DERIVED(acosh, "(1.2..9)", Rsqrt(Neg(one_less_square(t, x)))) {
    Value above = Sub(x, 1);
    return area(t, x, Add(above, Mul(Sqrt(above), Sqrt(Add(x, 1)))));
}

DERIVED(atanh, "(-0.9..0.9)", Div(1, one_less_square(t, x))) {
    Value size = Abs(x);
    return Copysign(Mul(Log1p(Div(Mul(size, 2), Sub(1, size))), 0.5), x);
}

GRADIENT(xlogy_gradient) {
    Value x = b->args[0], y = b->args[1];
    return arg == 0 ? Where(And(Eq(x, 0), Le(y, 0)), 0, Mul(b->grad, Log(y))) : Div(Mul(b->grad, x), y);
}

COMPOSITE(xlogy, "aten::xlogy.Tensor(Tensor self, Tensor other) -> Tensor", .traits = OP_HAS_IN_PLACE,
          .gradient = xlogy_gradient, .examples = BINARY_EXAMPLES("(0.2..9)")) {
    sj_dtype dtype = common_real_dtype(args, 2);
    Value x = Widen(args[0], dtype), y = Widen(args[1], dtype), product = Mul(x, Log(y));
    return CastTensor(Where(And(Eq(x, 0), Eq(y, y)), 0, product), dtype);
}

GRADIENT(logaddexp_gradient) {
    return Mul(b->grad, Call("aten.sigmoid", Sub(b->args[arg], b->args[1 - arg])));
}

COMPOSITE(logaddexp, "aten::logaddexp(Tensor self, Tensor other) -> Tensor", .gradient = logaddexp_gradient,
          .examples = BINARY_EXAMPLES("")) {
    sj_dtype dtype = common_real_dtype(args, 2);
    Value x = Widen(args[0], dtype), y = Widen(args[1], dtype);
    Value gap = Where(Eq(x, y), 0, Abs(Sub(x, y))); // equal infinities have no difference
    return CastTensor(Add(Maximum(x, y), Log1p(Exp(Neg(gap)))), dtype);
}

GRADIENT(hypot_gradient) {
    return Mul(b->grad, Div(b->args[arg], b->result));
}

// The larger side is taken out, so that no square overflows or vanishes.
COMPOSITE(hypot, "aten::hypot(Tensor self, Tensor other) -> Tensor", USUAL_FORMS, .gradient = hypot_gradient,
          .examples = BINARY_EXAMPLES("")) {
    sj_dtype dtype = common_real_dtype(args, 2);
    Value x = Abs(Widen(args[0], dtype)), y = Abs(Widen(args[1], dtype)), larger = Maximum(x, y);
    Value ratio = Where(Eq(larger, 0), 0, Div(Minimum(x, y), larger)),
          is_infinite = Or(Eq(x, (double)INFINITY), Eq(y, (double)INFINITY));
    return CastTensor(Where(is_infinite, (double)INFINITY, Mul(larger, Sqrt(Add(Mul(ratio, ratio), 1)))),
                      dtype);
}

COMPOSITE(angle, "aten::angle(Tensor self) -> Tensor", .gradient = flat_gradient,
          .examples = UNARY_EXAMPLES("")) {
    Value x = Cast(args[0], common_real_dtype(args, 1));
    return Where(Ne(x, x), x, Mul(Cast(Lt(x, 0), dtype_of(x)), M_PI));
}
