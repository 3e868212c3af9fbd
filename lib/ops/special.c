// The gamma function's family, zeta and the inverse of erf, which probability distributions are made of.
//
// Their formulas cancel near their zeros, so all are evaluated in f64 whatever the operand's dtype.
#include <math.h>

#include "lib/ops/special.h"

// B2, B4, B6, ...: with these, Stirling's series is exact in f64 from series_start() on.
static const double BERNOULLI[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
enum { TERMS = COUNT_OF(BERNOULLI), HIGHEST_ORDER = 12 };

static int series_start(int order) {
    return 10 + 2 * MAX(order, 0);
}

static double factorial(int n) {
    return n > 1 ? n * factorial(n - 1) : 1;
}

static Value power(Trace *t, Value x, int exponent) {
    return exponent > 1 ? Mul(power(t, x, exponent - 1), x) : x;
}

Value polynomial_of(Trace *t, Value x, const double *coefficients, int count) {
    Value sum = Lift(coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = Add(Mul(sum, x), coefficients[i]);
    return sum;
}

Value checked_turns(Trace *t, Value count, const char *noun) {
    return Call("stepjit.require", count, Not(Gt(count, LONGEST_SERIES)),
                format(t->arena, "%s is {}, but may be at most {}", noun), LONGEST_SERIES);
}

// The sum over k > 0 of B(2k) (2k + order - 1)! / (2k)! / z^(2k - 2). The order of lgamma itself is -1.
static Value bernoulli_series(Trace *t, Value inverse_of_z, int order) {
    double coefficients[TERMS];
    for (int k = 1; k <= TERMS; k++)
        coefficients[k - 1] = BERNOULLI[k - 1] * factorial(2 * k + order - 1) / factorial(2 * k);
    return polynomial_of(t, Mul(inverse_of_z, inverse_of_z), coefficients, TERMS);
}

// Pi times the way from the nearest integer, which is all that the reflection formulas need of x.
static Value phase_of(Trace *t, Value x) {
    return Mul(Sub(x, Call("aten.round", x)), M_PI);
}

static Value log_gamma_of_positive(Trace *t, Value x) {
    Value is_small = Lt(x, series_start(-1)), rising = x;
    for (int k = 1; k < series_start(-1); k++) rising = Mul(rising, Add(x, k));
    Value z = Where(is_small, Add(x, series_start(-1)), x), inverse = Div(1, z);
    Value stirling = Add(Mul(Sub(z, 0.5), Sub(Log(z), 1)), (log(2 * M_PI) - 1) / 2);
    stirling = Add(stirling, Mul(bernoulli_series(t, inverse, -1), inverse));
    return Where(Or(Eq(x, 1), Eq(x, 2)), 0, Sub(stirling, Log(Where(is_small, rising, 1))));
}

GRADIENT(lgamma_gradient) {
    return Mul(b->grad, Call("aten.digamma", b->args[0]));
}

COMPOSITE(lgamma, "aten::lgamma(Tensor self) -> Tensor", USUAL_FORMS, .gradient = lgamma_gradient,
          .examples = UNARY_EXAMPLES("(0.2..25)") "; x[4]{-0.3,-1.5,-7.7,-20.1}") {
    Value x = CastTensor(args[0], SJ_F64), is_negative = Lt(x, 0);
    Value direct = log_gamma_of_positive(t, Where(is_negative, Sub(1, x), x));
    Value reflected = Sub(Sub(log(M_PI), Log(Abs(Call("aten.sin", phase_of(t, x))))), direct);
    Value is_pole = Eq(x, Floor(x));
    return CastTensor(Where(is_negative, Where(is_pole, HUGE_VAL, reflected), direct),
                      common_real_dtype(args, 1));
}

static Value polygamma_of_positive(Trace *t, Value x, int order) {
    Value is_small = Lt(x, series_start(order)), skipped = power(t, Div(1, x), order + 1);
    for (int k = 1; k < series_start(order); k++)
        skipped = Add(skipped, power(t, Div(1, Add(x, k)), order + 1));
    Value z = Where(is_small, Add(x, series_start(order)), x), inverse = Div(1, z);
    Value rest = Add(Mul(bernoulli_series(t, inverse, order), inverse), factorial(order) / 2);
    Value sum = order ? Mul(power(t, inverse, order), factorial(order - 1)) : Neg(Log(z));
    sum = Add(sum, Mul(rest, power(t, inverse, order + 1)));
    sum = Add(sum, Where(is_small, Mul(skipped, factorial(order)), 0));
    return order % 2 ? sum : Neg(sum);
}

// Each is a polynomial in the cotangent c, whose own derivative is -(1 + c^2).
static Value derivative_of_cotangent(Trace *t, Value angle, int order) {
    double coefficients[HIGHEST_ORDER + 3] = {0, 1};
    for (int degree = 2; degree <= order + 1; degree++) {
        double below = 0; // the old coefficient of c^(i - 1)
        for (int i = 0; i <= degree; i++) {
            double old = coefficients[i];
            coefficients[i] = -(i + 1) * coefficients[i + 1] - (i - 1) * below;
            below = old;
        }
    }
    return polynomial_of(t, Div(Call("aten.cos", angle), Call("aten.sin", angle)), coefficients, order + 2);
}

static Value polygamma(Trace *t, Value operand, int order) {
    Value x = CastTensor(operand, SJ_F64), is_negative = Lt(x, 0);
    Value direct = polygamma_of_positive(t, Where(is_negative, Sub(1, x), x), order);
    Value periodic = Mul(derivative_of_cotangent(t, phase_of(t, x), order), pow(M_PI, order + 1));
    Value reflected = Sub(order % 2 ? Neg(direct) : direct, periodic);
    if (order == 0) reflected = Where(Eq(x, Floor(x)), (double)NAN, reflected);
    return CastTensor(Where(is_negative, reflected, direct), common_real_dtype(&operand, 1));
}

GRADIENT(digamma_gradient) {
    return Mul(b->grad, Call("aten.polygamma", 1, b->args[0]));
}

COMPOSITE(digamma, "aten::digamma(Tensor self) -> Tensor", USUAL_FORMS, .gradient = digamma_gradient,
          .examples = UNARY_EXAMPLES("(0.2..25)") "; x[4]{-0.3,-1.5,-7.7,-20.1}") {
    return polygamma(t, args[0], 0);
}

GRADIENT(polygamma_gradient) {
    return Mul(b->grad, Call("aten.polygamma", Add(b->args[0], 1), b->args[1]));
}

COMPOSITE(polygamma, "aten::polygamma(int n, Tensor self) -> Tensor", .gradient = polygamma_gradient,
          .examples = "1, x[n,7](0.5..25); 0, x[3](0.5..9); 2, x[4]{0.7,30,-0.3,-4.2}; 3, x[2]{1.5,-1.5}; "
                      "! -1, x[2]") {
    int64_t order = sym_specialize(as_sym(t, args[0])).integer;
    REQUIRE(order >= 0, SJ_ERROR_ARGUMENT, "the order must be 0 or more, not %s", Describe(args[0]));
    REQUIRE(order <= HIGHEST_ORDER, SJ_ERROR_UNSUPPORTED, "orders go up to %d", HIGHEST_ORDER);
    return polygamma(t, args[1], (int)order);
}

static double sum_of_powers(double start, double exponent, double terms) {
    double sum = 0;
    for (int k = 0; k < LONGEST_SERIES && k + 1 <= terms; k++) sum += pow(start + k, exponent);
    return sum;
}

// start^exponent + (start + 1)^exponent + ...
POINTWISE_(power_sum, "stepjit::power_sum(Tensor start, Tensor exponent, Tensor terms) -> Tensor",
           PROMOTE_TO_REAL, sum_of_powers(x, y, z), 0, .traits = OP_DETACHED,
           .examples = "x[n,7](1..3), x[7](-2..1), x[7]{0,1,4,9}");

GRADIENT(zeta_gradient) {
    REQUIRE(arg == 1, SJ_ERROR_UNSUPPORTED, "zeta has no gradient for its first operand");
    return Mul(Mul(b->grad, Neg(b->args[0])), Call("aten.special_zeta", Add(b->args[0], 1.0), b->args[1]));
}

// Hurwitz's: the sum of (q + k)^-s. Euler and Maclaurin's formula gives all but the first terms.
COMPOSITE(
    zeta, "aten::special_zeta(Tensor self, Tensor other) -> Tensor", .out = "out", .gradient = zeta_gradient,
    .examples =
        "const x[n,7](2..9), x[7](0.5..9); const x[5,1]{0.5,1,1.25,4,300}, const x[5]{-3,0,-2.25,1,1e9}") {
    sj_dtype dtype = common_real_dtype(args, 2);
    Value s = Cast(Cast(args[0], dtype), SJ_F64), q = Cast(Cast(args[1], dtype), SJ_F64);
    Value is_pole = And(Le(q, 0), Eq(q, Floor(q))), is_complex = And(Lt(q, 0), Ne(s, Floor(s)));
    Value terms = Add(Where(And(Lt(q, 0), Not(Or(is_pole, is_complex))), Neg(Floor(q)), 0), series_start(0));
    terms = checked_turns(t, terms, "the number of terms that a negative second operand needs");
    Value z = Add(q, terms), inverse = Div(1, z), next = Pow(z, Neg(s)), series = Lift(0.0);
    for (int k = TERMS; k > 0; k--) {
        Value growth = Mul(Mul(Add(s, 2 * k - 1), inverse), Mul(Add(s, 2 * k), inverse));
        series = Add(Mul(series, growth), BERNOULLI[k - 1] / factorial(2 * k));
    }
    Value rest = Add(Div(Pow(z, Sub(1, s)), Sub(s, 1)),
                     Where(Eq(next, 0), 0, Mul(next, Add(Mul(series, Mul(s, inverse)), 0.5))));
    Value sum = Add(Call("stepjit.power_sum", q, Neg(s), terms), rest);
    sum = Where(Or(is_pole, Eq(s, 1)), HUGE_VAL, Where(is_complex, (double)NAN, sum));
    return Cast(Where(Lt(s, 1), (double)NAN, sum), dtype);
}

SYNONYM(zeta_of_number, "aten::special_zeta.self_scalar(Scalar self, Tensor other) -> Tensor",
        "aten.special_zeta", .examples = "2.5, x[n](1..9)");
SYNONYM(zeta_at_number, "aten::special_zeta.other_scalar(Tensor self, Scalar other) -> Tensor",
        "aten.special_zeta", .examples = "const x[n](2..9), 1");

GRADIENT(erfinv_gradient) {
    return Mul(b->grad, Div(Exp(Mul(b->result, b->result)), M_2_SQRTPI));
}

// Winitzki's approximation has three digits, and each of Halley's steps triples them.
COMPOSITE(erfinv, "aten::erfinv(Tensor self) -> Tensor", USUAL_FORMS, .gradient = erfinv_gradient,
          .examples = UNARY_EXAMPLES("(-0.9..0.9)")) {
    const double fit = 0.147;
    Value x = CastTensor(args[0], SJ_F64), size = Abs(x), depth = Neg(Log1p(Neg(Mul(x, x))));
    Value half = Sub(2 / (M_PI * fit), Mul(depth, 0.5)), constant = Div(depth, fit);
    Value y = Sqrt(Div(constant, Add(Sqrt(Add(Mul(half, half), constant)), half)));
    for (int step = 0; step < 2; step++) {
        Value miss = Sub(Call("aten.erf", y), size), slope = Mul(Exp(Neg(Mul(y, y))), M_2_SQRTPI);
        y = Sub(y, Div(miss, Add(slope, Mul(y, miss))));
    }
    return CastTensor(Call("aten.copysign.Tensor", Where(Eq(size, 1), HUGE_VAL, y), x),
                      common_real_dtype(args, 1));
}
