// Bessel's functions of orders 0 and 1, and Airy's, which is one of order 1/3.
//
// They are evaluated in f64, by power series near 0 and by fitted polynomials beyond. As in PyTorch, no
// gradient flows through them.
#include <math.h>

#include "lib/ops/bessel_constants.h"
#include "lib/ops/special.h"

enum { SERIES_TERMS = 19 }; // exact in f64 up to WAVES_FROM

static const double EULER_GAMMA = 0.5772156649015329;

typedef struct Fits {
    const double *p, *q, *k;
} Fits;

static const Fits WHOLE_ORDERS[] = {{P_0, Q_0, K_0}, {P_1, Q_1, K_1}},
                  ORDER_THIRD = {P_THIRD, Q_THIRD, K_THIRD};

// The sum of y^k / (k! (order + 1) ... (order + k)).
static Value power_series(Trace *t, Value y, double order) {
    double terms[SERIES_TERMS] = {1};
    for (int k = 1; k < SERIES_TERMS; k++) terms[k] = terms[k - 1] / (k * (k + order));
    return polynomial_of(t, y, terms, SERIES_TERMS);
}

// What Y and K have in common: the series of J or of I, as `sign` is -1 or 1, with term k weighted by
// log(x / 2) - (digamma(k + 1) + digamma(k + order + 1)) / 2.
static Value logarithmic_series(Trace *t, Value x, int order, int sign) {
    double terms[SERIES_TERMS], term = 1, digamma = -EULER_GAMMA;
    for (int k = 0; k < SERIES_TERMS; k++) {
        terms[k] = term * (digamma + 0.5 * order / (k + 1));
        term /= (k + 1) * (k + 1 + order);
        digamma += 1.0 / (k + 1);
    }
    Value y = Mul(Mul(x, x), 0.25 * sign);
    Value sum =
        Sub(Mul(Sub(Log(x), M_LN2), power_series(t, y, order)), polynomial_of(t, y, terms, SERIES_TERMS));
    return order ? Mul(sum, Mul(x, 0.5)) : sum;
}

// The real and the imaginary part of (P + iQ) exp(i (x - pi / 4)) sqrt(2).
static Value waves(Trace *t, Value x, const Fits *fits) {
    Value inverse = Div(1, x), place = Sub(Mul(Mul(inverse, inverse), 2 * WAVES_FROM * WAVES_FROM), 1);
    Value p = polynomial_of(t, place, fits->p, WAVE_TERMS),
          q = Mul(polynomial_of(t, place, fits->q, WAVE_TERMS), inverse);
    Value sine = Call("aten.sin", x), cosine = Call("aten.cos", x);
    Value re = Add(sine, cosine), im = Sub(sine, cosine);
    return Tuple(Sub(Mul(p, re), Mul(q, im)), Add(Mul(p, im), Mul(q, re)));
}

// K exp(x) sqrt(x).
static Value decay(Trace *t, Value x, const Fits *fits) {
    return polynomial_of(t, Sub(Div(2 * DECAY_FROM, x), 1), fits->k, DECAY_TERMS);
}

static Value first_kind(Trace *t, Value x, int order) {
    Value size = Abs(x), near = power_series(t, Mul(Mul(x, x), -0.25), order);
    Value far = Div(waves(t, size, &WHOLE_ORDERS[order]).items[order], Mul(Sqrt(size), sqrt(M_PI)));
    return Where(Lt(size, WAVES_FROM), order ? Mul(near, Mul(x, 0.5)) : near,
                 order ? Mul(far, Sign(x)) : far);
}

static Value second_kind(Trace *t, Value x, int order) {
    Value near = logarithmic_series(t, x, order, -1);
    near = Where(Eq(x, 0), -HUGE_VAL, Mul(order ? Sub(near, Div(1, x)) : near, M_2_PI));
    Value far = waves(t, x, &WHOLE_ORDERS[order]).items[!order];
    return Where(Lt(x, WAVES_FROM), near, Div(order ? Neg(far) : far, Mul(Sqrt(x), sqrt(M_PI))));
}

static Value modified_second_kind(Trace *t, Value x, int order, bool is_scaled) {
    Value near = logarithmic_series(t, x, order, 1), far = Div(decay(t, x, &WHOLE_ORDERS[order]), Sqrt(x));
    near = Where(Eq(x, 0), HUGE_VAL, order ? Add(near, Div(1, x)) : Neg(near));
    return Where(Lt(x, DECAY_FROM), is_scaled ? Mul(near, Exp(x)) : near,
                 is_scaled ? far : Mul(far, Exp(Neg(x))));
}

static Value airy(Trace *t, Value x) {
    Value root = Sqrt(Abs(x)), angle = Mul(Mul(Abs(x), root), 2.0 / 3), y = Div(Mul(Mul(x, x), x), 9);
    Value near = Sub(Div(power_series(t, y, -1.0 / 3), cbrt(9) * tgamma(2.0 / 3)),
                     Mul(Div(power_series(t, y, 1.0 / 3), cbrt(3) * tgamma(1.0 / 3)), x));
    Value is_negative = Lt(x, 0);
    Value far = Where(is_negative, Div(waves(t, angle, &ORDER_THIRD).items[0], sqrt(2 * M_PI)),
                      Mul(decay(t, angle, &ORDER_THIRD), Div(Exp(Neg(angle)), M_SQRT2 * M_PI)));
    Value is_near = Where(is_negative, Lt(angle, WAVES_FROM), Lt(angle, DECAY_FROM));
    return Where(is_near, near, Where(Eq(x, HUGE_VAL), (double)NAN, Div(far, Sqrt(root))));
}

static Value spherical(Trace *t, Value x) {
    return Where(Eq(x, 0), 1, Where(Eq(Abs(x), HUGE_VAL), 0, Div(Call("aten.sin", x), x)));
}

#define FUNCTION(name, parameter, formula, example_list)                                              \
    COMPOSITE(name, "aten::special_" #name "(Tensor " parameter ") -> Tensor", .traits = OP_DETACHED, \
              .out = "out", .examples = (example_list)) {                                             \
        Value x = Cast(args[0], SJ_F64);                                                              \
        return Cast(formula, common_real_dtype(args, 1));                                             \
    }

#define FAR "; x[9](40..90)"

FUNCTION(bessel_j0, "self", first_kind(t, x, 0), UNARY_EXAMPLES("(-5..5)") FAR)
FUNCTION(bessel_j1, "self", first_kind(t, x, 1), UNARY_EXAMPLES("(-5..5)") FAR)
FUNCTION(bessel_y0, "self", second_kind(t, x, 0), UNARY_EXAMPLES("(0.1..5)") FAR)
FUNCTION(bessel_y1, "self", second_kind(t, x, 1), UNARY_EXAMPLES("(0.1..5)") FAR)
FUNCTION(modified_bessel_k0, "self", modified_second_kind(t, x, 0, false), UNARY_EXAMPLES("(0.1..9)"))
FUNCTION(modified_bessel_k1, "self", modified_second_kind(t, x, 1, false), UNARY_EXAMPLES("(0.1..9)"))
FUNCTION(scaled_modified_bessel_k0, "x", modified_second_kind(t, x, 0, true), UNARY_EXAMPLES("(0.1..9)") FAR)
FUNCTION(scaled_modified_bessel_k1, "x", modified_second_kind(t, x, 1, true), UNARY_EXAMPLES("(0.1..9)") FAR)
FUNCTION(spherical_bessel_j0, "x", spherical(t, x), UNARY_EXAMPLES("(-9..9)"))
FUNCTION(airy_ai, "x", airy(t, x), "x[n,7]; x[]; x[8]{0,9,-40,-60,200,inf,-inf,nan}")

#define MODIFIED_FIRST_KIND(order, same)                                                                  \
    SYNONYM(modified_bessel_i##order, "aten::special_modified_bessel_i" #order "(Tensor self) -> Tensor", \
            same, .traits = OP_DETACHED, .out = "out", .examples = UNARY_EXAMPLES("(-25..25)"))

MODIFIED_FIRST_KIND(0, "aten.i0");
MODIFIED_FIRST_KIND(1, "aten.special_i1");
