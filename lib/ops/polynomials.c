// The classical orthogonal polynomials, by their recurrences in f64. Each element has a degree of its own.
#include <math.h>

#include "lib/ops/special.h"

// The polynomial of degree k + 1, from those of degrees k and k - 1.
typedef double Successor(double x, double z, double k, double last, double before);

static double recur(Successor *successor, double first, double x, double degree, double z) {
    double before = 1, last = first;
    for (int k = 1; k < LONGEST_SERIES && k + 1 <= degree; k++) {
        double next = successor(x, z, k, last, before);
        before = last;
        last = next;
    }
    return degree >= 1 ? last : degree > -1;
}

// A degree is truncated, and a negative one gives 0. `z` is the third parameter, if there is one.
#define RECURRENCE(name, more_parameters, first, next, more_arguments)                             \
    static double name##_successor(double x, double z, double k, double last, double before) {     \
        return next;                                                                               \
    }                                                                                              \
    POINTWISE_(name, "stepjit::" #name "(Tensor x, Tensor degree" more_parameters ") -> Tensor",   \
               PROMOTE_TO_REAL, recur(name##_successor, first, x, y, z), 0, .traits = OP_DETACHED, \
               .examples = "x[n,7](-1..1), x[7]{0,1,2,3.5,5}" more_arguments                       \
                           "; x[n], x[3,1]{-1,-0.5,nan}" more_arguments)

RECURRENCE(chebyshev, ", Tensor first", z, 2 * x * last - before, ", x[]");
RECURRENCE(hermite, ", Tensor variance", x, x *last - k * z * before, ", x[](0.5..1)");
RECURRENCE(laguerre, "", 1 - x, ((2 * k + 1 - x) * last - k * before) / (k + 1), "");
RECURRENCE(legendre, "", x, ((2 * k + 1) * x * last - k * before) / (k + 1), "");

// Is followed by its value at x, for degree n.
#define FAMILY(name)                                                                                \
    static Value name##_at(Trace *t, Value x, Value n);                                             \
    COMPOSITE(name, "aten::special_" #name "(Tensor x, Tensor n) -> Tensor", .traits = OP_DETACHED, \
              .out = "out",                                                                         \
              .examples = "x[n,7](0..2), x[7]{0,1,2,3,4,2.5}; f64[5,1]{-1,0,0.3,1,1.5}, "           \
                          "i64[3]{9,10,20}; x[2]{nan,inf}, x[3,1]{-2,0,1}") {                       \
        sj_dtype dtype = common_real_dtype(args, 2);                                                \
        Value n = checked_turns(t, Cast(Cast(args[1], dtype), SJ_F64), "the degree");               \
        return Cast(name##_at(t, Cast(Cast(args[0], dtype), SJ_F64), n), dtype);                    \
    }                                                                                               \
    SYNONYM(name##_of_number, "aten::special_" #name ".x_scalar(Scalar x, Tensor n) -> Tensor",     \
            "aten.special_" #name, .traits = OP_DETACHED, .examples = "0.25, i64[n](0..5)");        \
    SYNONYM(name##_of_degree, "aten::special_" #name ".n_scalar(Tensor x, Scalar n) -> Tensor",     \
            "aten.special_" #name, .traits = OP_DETACHED, .examples = "f32[n], 3");                 \
    static Value name##_at(Trace *t, Value x, Value n)

// The four kinds differ only in their polynomial of degree 1. A shifted one is for 0 to 1, not -1 to 1.
#define CHEBYSHEV(kind, first)                                            \
    FAMILY(chebyshev_polynomial_##kind) {                                 \
        return Call("stepjit.chebyshev", x, n, first);                    \
    }                                                                     \
    FAMILY(shifted_chebyshev_polynomial_##kind) {                         \
        return chebyshev_polynomial_##kind##_at(t, Sub(Mul(x, 2), 1), n); \
    }

CHEBYSHEV(t, x)
CHEBYSHEV(u, Mul(x, 2))
CHEBYSHEV(v, Sub(Mul(x, 2), 1))
CHEBYSHEV(w, Add(Mul(x, 2), 1))

FAMILY(hermite_polynomial_h) {
    return Call("stepjit.hermite", Mul(x, 2), n, 2);
}

FAMILY(hermite_polynomial_he) {
    return Call("stepjit.hermite", x, n, 1);
}

FAMILY(laguerre_polynomial_l) {
    return Call("stepjit.laguerre", x, n);
}

FAMILY(legendre_polynomial_p) {
    return Call("stepjit.legendre", x, n);
}
