// The tails of the normal distribution, and the modified Bessel functions of orders 0 and 1.
//
// All are evaluated in f64 from convergent or asymptotic series, with fewer terms for a narrower result.
#include <float.h>
#include <math.h>

#include "lib/ops/define.h"

typedef Value Formula(Trace *t, Value x, bool is_wide);

static Value in_f64(Trace *t, Value operand, Formula *formula) {
    sj_dtype dtype = common_real_dtype(&operand, 1);
    return CastTensor(formula(t, CastTensor(operand, SJ_F64), dtype == SJ_F64), dtype);
}

// exp(x^2) erfc(x), from about 0 up. It is the integral of x exp(-u^2) / (pi (x^2 + u^2)) over all u, for
// which the trapezoidal rule with steps of h errs by exp(-pi^2 / h^2), once the poles are allowed for.
static Value scaled_tail(Trace *t, Value x, bool is_wide) {
    const double h = is_wide ? 0.5 : 0.7, reach = M_PI / h;
    Value inverse = Div(1, x), sum = Mul(inverse, 0.5), square = Mul(x, x);
    for (int k = 1; k * h < reach; k++)
        sum = Add(sum, Div(exp(-k * k * h * h), Add(x, Mul(inverse, k * k * h * h))));
    Value growth = Exp(square), poles = Div(Mul(growth, 2), Expm1(Mul(x, 2 * reach)));
    Value far = Sub(Mul(sum, 2 / reach), Where(Lt(x, reach), poles, 0));
    return Where(Lt(x, 0.25), Mul(growth, Sub(1, Call("aten.erf", x))), far);
}

static Value erfc_of(Trace *t, Value x, bool is_wide) {
    Value tail = Mul(scaled_tail(t, Abs(x), is_wide), Exp(Neg(Mul(x, x))));
    return Where(Lt(x, 0), Sub(2, tail), tail);
}

static Value erfcx_of(Trace *t, Value x, bool is_wide) {
    Value tail = scaled_tail(t, Abs(x), is_wide);
    return Where(Lt(x, 0), Sub(Mul(Exp(Mul(x, x)), 2), tail), tail);
}

static Value log_ndtr_of(Trace *t, Value x, bool is_wide) {
    Value half = Mul(scaled_tail(t, Mul(Abs(x), M_SQRT1_2), is_wide), 0.5), exponent = Mul(Mul(x, x), -0.5);
    return Where(Lt(x, 0), Add(Log(half), exponent), Log1p(Neg(Mul(half, Exp(exponent)))));
}

// Hastings' approximation of the distance from the mean has three digits. Each of Halley's steps on the
// logarithm of the tail triples them.
static Value ndtri_of(Trace *t, Value p, bool is_wide) {
    Value tail = Minimum(p, Sub(1, p)), target = Log(tail), root = Sqrt(Mul(target, -2));
    Value z =
        Sub(root, Div(Add(Mul(root, 0.27061), 2.30753), Add(Mul(Add(Mul(root, 0.04481), 0.99229), root), 1)));
    for (int step = 0; step < 2; step++) {
        Value half = Mul(scaled_tail(t, Mul(z, M_SQRT1_2), is_wide), 0.5), mills = Mul(half, sqrt(2 * M_PI));
        Value miss = Sub(Sub(Log(half), Mul(Mul(z, z), 0.5)), target);
        z = Add(z, Div(Mul(miss, mills), Add(Mul(Mul(miss, Sub(1, Mul(z, mills))), 0.5), 1)));
    }
    z = Where(Eq(tail, 0), HUGE_VAL, Where(Eq(tail, 0.5), 0, z));
    return Where(Lt(p, 0.5), Neg(z), z);
}

// exp(-|x|) times the function. Near 0 that takes the power series, and beyond Hankel's expansion, whose
// least term is about exp(-2|x|).
static Value scaled_bessel(Trace *t, Value x, int order, bool is_wide) {
    const int border = is_wide ? 19 : 10;
    Value size = Abs(x), quarter_square = Mul(Mul(x, x), 0.25), inverse = Div(0.125, size);
    Value near = Lift(1.0), far = Lift(1.0);
    for (int k = 2 * border - 1; k > 0; k--) {
        near = Add(Mul(Mul(quarter_square, 1.0 / (k * (k + order))), near), 1);
        far = Add(Mul(Mul(inverse, ((2.0 * k - 1) * (2 * k - 1) - 4 * order) / k), far), 1);
    }
    near = Mul(order ? Mul(near, Mul(size, 0.5)) : near, Exp(Neg(size)));
    Value result = Where(Lt(size, border), near, Div(far, Sqrt(Mul(size, 2 * M_PI))));
    return order ? Call("aten.copysign.Tensor", result, x) : result;
}

static Value i0e_of(Trace *t, Value x, bool is_wide) {
    return scaled_bessel(t, x, 0, is_wide);
}

static Value i1e_of(Trace *t, Value x, bool is_wide) {
    return scaled_bessel(t, x, 1, is_wide);
}

// PyTorch's overflow as soon as this factor does, in the dtype of their arithmetic.
static Value unscaled(Trace *t, Value scaled, Value x, bool is_wide) {
    Value factor = Exp(Abs(x));
    return Mul(scaled, is_wide ? factor : Where(Gt(factor, (double)FLT_MAX), HUGE_VAL, factor));
}

static Value i0_of(Trace *t, Value x, bool is_wide) {
    return unscaled(t, i0e_of(t, x, is_wide), x, is_wide);
}

static Value i1_of(Trace *t, Value x, bool is_wide) {
    return unscaled(t, i1e_of(t, x, is_wide), x, is_wide);
}

// Is followed by the derivative, in terms of x and the result y.
#define FUNCTION(name, formula, range, more_examples)                                                    \
    static Value name##_slope(Trace *t, Value x, Value y);                                               \
    GRADIENT(name##_gradient) {                                                                          \
        return Mul(b->grad, name##_slope(t, b->args[0], b->result));                                     \
    }                                                                                                    \
    COMPOSITE(name, "aten::" #name "(Tensor self) -> Tensor", .out = "out", .gradient = name##_gradient, \
              .examples = UNARY_EXAMPLES(range) "; " more_examples) {                                    \
        return in_f64(t, args[0], formula);                                                              \
    }                                                                                                    \
    static Value name##_slope(Trace *t, Value x, Value y)

FUNCTION(erfc, erfc_of, "", "x[9](2..9)") {
    return Mul(Exp(Neg(Mul(x, x))), -M_2_SQRTPI);
}

FUNCTION(special_erfcx, erfcx_of, "(-1..2)", "x[9](2..30)") {
    return Sub(Mul(Mul(x, y), 2), M_2_SQRTPI);
}

FUNCTION(special_log_ndtr, log_ndtr_of, "", "x[9](-30..8)") {
    return Div(Exp(Neg(Add(y, Mul(Mul(x, x), 0.5)))), sqrt(2 * M_PI));
}

FUNCTION(special_ndtri, ndtri_of, "(0.1..0.9)", "const x[3]{1e-20,1e-5,0.9999}") {
    return Mul(Exp(Mul(Mul(y, y), 0.5)), sqrt(2 * M_PI));
}

FUNCTION(i0, i0_of, "", "x[9](-25..25)") {
    return Call("aten.special_i1", x);
}

FUNCTION(special_i0e, i0e_of, "", "x[9](-40..40)") {
    return Sub(Call("aten.special_i1e", x), Mul(Sign(x), y));
}

FUNCTION(special_i1, i1_of, "", "x[9](-25..25)") {
    Value is_zero = Eq(x, 0);
    return Where(is_zero, 0.5, Sub(Call("aten.i0", x), Div(y, Where(is_zero, 1, x))));
}

FUNCTION(special_i1e, i1e_of, "", "x[9](-40..40)") {
    Value is_zero = Eq(x, 0), factor = Add(Sign(x), Div(1, Where(is_zero, 1, x)));
    return Where(is_zero, 0.5, Sub(Call("aten.special_i0e", x), Mul(y, factor)));
}
