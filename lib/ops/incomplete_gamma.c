// The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x), in f64.
//
// Below x = a + 1 a power series gives P, and above it Legendre's continued fraction gives Q. Both take about
// sqrt(a) terms where x is near a, so for a large `a` Temme's uniform expansion takes their place.
#include <math.h>

#include "lib/ops/special.h"

enum { LARGE_SHAPE = 10000 };

static double expand(double a, double x, double terms) {
    double rest = 1;
    for (int k = terms >= 1 ? (int)fmin(terms, LONGEST_SERIES) : 0; k > 0; k--)
        rest = x < a + 1 ? 1 + x * rest / (a + k) : x - a + (2 * k - 1) + k * (a - k) / rest;
    return x < a + 1 ? rest / a : 1 / rest;
}

// P or Q, whichever suits x, divided by x^a exp(-x) / gamma(a).
POINTWISE_(gamma_expansion, "stepjit::gamma_expansion(Tensor a, Tensor x, Tensor terms) -> Tensor",
           PROMOTE_TO_REAL, expand(x, y, z), 0, .traits = OP_DETACHED,
           .examples = "x[n,7](1..4), x[7](1..9), x[7]{30,40}");

// Q is erfc(eta sqrt(a / 2)) / 2 plus a series in 1 / a, where eta^2 / 2 = mu - log(1 + mu) and mu = x / a
// - 1. Its coefficients cancel where mu is small, so there they are power series.
static Value uniform_expansion(Trace *t, Value a, Value x, int sign) {
    static const double RATIO[] = {1, -2.0 / 3, 2.0 / 4, -2.0 / 5, 2.0 / 6, -2.0 / 7, 2.0 / 8, -2.0 / 9},
                        FIRST[] = {-1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864, 1.0 / 2835},
                        SECOND[] = {-1.0 / 540, -1.0 / 288, 1.0 / 378}, POLES[] = {0, 1.0 / 12, 1, 1};
    Value mu = Div(Sub(x, a), a), is_near = Lt(Abs(mu), 0.01);
    Value eta = Where(is_near, Mul(mu, Sqrt(polynomial_of(t, mu, RATIO, COUNT_OF(RATIO)))),
                      Mul(Sign(mu), Sqrt(Mul(Sub(mu, Log1p(mu)), 2))));
    Value first = Where(is_near, polynomial_of(t, eta, FIRST, COUNT_OF(FIRST)), Sub(Div(1, mu), Div(1, eta)));
    Value second =
        Where(is_near, polynomial_of(t, eta, SECOND, COUNT_OF(SECOND)),
              Sub(Div(1, Mul(Mul(eta, eta), eta)), polynomial_of(t, Div(1, mu), POLES, COUNT_OF(POLES))));
    Value z = Mul(eta, Sqrt(Mul(a, 0.5)));
    Value rest = Mul(Add(first, Div(second, a)), Div(Exp(Neg(Mul(z, z))), Sqrt(Mul(a, 2 * M_PI))));
    return Add(Mul(Call("aten.erfc", Mul(z, sign)), 0.5), Mul(rest, sign));
}

// x^power exp(-x) / gamma(a).
static Value density(Trace *t, Value a, Value x, Value power) {
    return Exp(Sub(Sub(Mul(power, Log(x)), x), Call("aten.lgamma", a)));
}

static bool is_complement(const Op *op) {
    return same_string(op->short_name, "igammac");
}

static Value incomplete_gamma(Trace *t, const Op *op, const Value *args) {
    sj_dtype dtype = common_dtype(args, 2);
    REQUIRE(dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs reals, not %s", sj_dtype_name(dtype));
    bool is_upper = is_complement(op);
    Value a = Cast(Cast(args[0], dtype), SJ_F64), x = Cast(Cast(args[1], dtype), SJ_F64);
    Value is_modest = Lt(a, LARGE_SHAPE), terms = Where(is_modest, Add(Mul(Sqrt(a), 9), 100), 0);
    Value part = Mul(density(t, a, x, a), Call("stepjit.gamma_expansion", a, x, terms));
    Value is_lower = Lt(x, Add(a, 1));
    Value result = Where(is_modest, Where(is_upper ? Not(is_lower) : is_lower, part, Sub(1, part)),
                         uniform_expansion(t, a, x, is_upper ? 1 : -1));
    Value is_all = Or(Eq(a, 0), Eq(x, HUGE_VAL)), is_none_yet = Or(Eq(x, 0), Eq(a, HUGE_VAL));
    result = Where(is_all, !is_upper, Where(is_none_yet, is_upper, result));
    Value is_defined = And(And(Ge(a, 0), Ge(x, 0)), Not(And(is_all, is_none_yet)));
    return Cast(Where(is_defined, result, (double)NAN), dtype);
}

GRADIENT(incomplete_gamma_gradient) {
    REQUIRE(arg == 1, SJ_ERROR_UNSUPPORTED, "%s has no gradient for its first operand", b->op->short_name);
    Value a = Cast(b->args[0], SJ_F64), slope = density(t, a, Cast(b->args[1], SJ_F64), Sub(a, 1));
    return Mul(b->grad, is_complement(b->op) ? Neg(slope) : slope);
}

#define INCOMPLETE_GAMMA(name)                                                                            \
    OPERATOR(name, "aten::" #name "(Tensor self, Tensor other) -> Tensor", USUAL_FORMS,                   \
             .compose = incomplete_gamma, .gradient = incomplete_gamma_gradient,                          \
             .examples = "const x[n,7](0.2..9), const x[7](0.2..9); const x[n,1](0.2..9), x[3](0.2..9); " \
                         "const f64[2,1]{9000,20000}, const f64[4]{"                                      \
                         "8900,9100,19990,20300}; const x[4,1]{0,2,-1,inf}, const x[4]{0,1,-1,inf}")

INCOMPLETE_GAMMA(igamma);
INCOMPLETE_GAMMA(igammac);
