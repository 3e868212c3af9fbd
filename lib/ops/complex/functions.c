// Elementary functions of complex numbers, with the branch cuts of C and PyTorch.
//
// The inverse functions and tanh follow Kahan's "Branch cuts for complex elementary functions", whose
// formulas do not cancel near 0 or near a cut.
#include <math.h>

#include "lib/ops/complex/planes.h"

#define Sin(x) Call("aten.sin", x)
#define Cos(x) Call("aten.cos", x)
#define Sinh(x) Call("aten.sinh", x)
#define Cosh(x) Call("aten.cosh", x)
#define Asinh(x) Call("aten.asinh", x)
#define Atan2(y, x) Call("aten.atan2", y, x)
#define Hypot(x, y) Call("aten.hypot", x, y)
#define Copysign(x, sign) Call("aten.copysign.Tensor", x, sign)

// Followed by its formula for x + iy, which are tensors.
#define FUNCTION(name, rule)                                                            \
    static Planes name##_of(Trace *t, Value x, Value y);                                \
    COMPLEX_FORM(name, #name, .gradient = (rule)) {                                     \
        Planes z = tensor_planes_of(t, args[0], dtype_of(args[0]));                     \
        return join_pointwise(t, name##_of(t, z.re, z.im), dtype_of(args[0]), args, 1); \
    }                                                                                   \
    static Planes name##_of(Trace *t, Value x, Value y)
#define HOLOMORPHIC(name) FUNCTION(name, holomorphic_gradient)

// A real number stays real, even where exp(x) overflows.
static Value scaled_sine(Trace *t, Value factor, Value angle) {
    return Where(Eq(angle, 0), angle, Mul(factor, Sin(angle)));
}

HOLOMORPHIC(exp) {
    Value size = Exp(x);
    return (Planes){Mul(size, Cos(y)), scaled_sine(t, size, y)};
}

HOLOMORPHIC(expm1) {
    Value half = Sin(Mul(y, 0.5));
    return (Planes){Sub(Mul(Expm1(x), Cos(y)), Mul(Mul(half, half), 2)), scaled_sine(t, Exp(x), y)};
}

HOLOMORPHIC(log) {
    return (Planes){Log(Hypot(x, y)), Atan2(y, x)};
}

HOLOMORPHIC(log1p) {
    Planes far = log_of(t, Add(x, 1), y);
    Value excess = Add(Mul(x, Add(x, 2)), Mul(y, y));
    return (Planes){Where(Lt(Abs(excess), 0.5), Mul(Log1p(excess), 0.5), far.re), far.im};
}

COMPLEX_FORM(logarithm, "log2 log10") {
    return Mul(Log(args[0]), same_string(op->short_name, "log2") ? M_LOG2E : M_LOG10E);
}

HOLOMORPHIC(sqrt) {
    Value larger = Sqrt(Add(Mul(Hypot(x, y), 0.5), Mul(Abs(x), 0.5))), is_left = Lt(x, 0);
    Value smaller = Where(Eq(larger, 0), 0, Div(Abs(y), Mul(larger, 2)));
    return (Planes){Where(is_left, smaller, larger), Copysign(Where(is_left, larger, smaller), y)};
}

HOLOMORPHIC(sin) {
    return (Planes){Mul(Sin(x), Cosh(y)), Mul(Cos(x), Sinh(y))};
}

HOLOMORPHIC(cos) {
    return (Planes){Mul(Cos(x), Cosh(y)), Neg(Mul(Sin(x), Sinh(y)))};
}

HOLOMORPHIC(sinh) {
    return (Planes){Mul(Sinh(x), Cos(y)), scaled_sine(t, Cosh(x), y)};
}

HOLOMORPHIC(cosh) {
    return (Planes){Mul(Cosh(x), Cos(y)), Mul(Sinh(x), Sin(y))};
}

static Planes swapped(Planes z) {
    return (Planes){z.im, z.re};
}

COMPLEX_FORM(tanh_backward, "tanh_backward") {
    return Mul(args[0], conjugate(t, Sub(1, Mul(args[1], args[1]))));
}

GRADIENT(tanh_gradient) {
    return Call("aten.tanh_backward", b->grad, b->result);
}

// Beyond this, tanh is 1 to the last bit, and a square might overflow.
static const double SATURATED = 20;

FUNCTION(tanh, tanh_gradient) {
    Value tangent = Call("aten.tan", y), secant_square = Add(Mul(tangent, tangent), 1);
    Value sine = Sinh(Call("aten.clamp", x, -SATURATED, SATURATED)), square = Mul(sine, sine);
    Value divisor = Add(Mul(secant_square, square), 1);
    return (Planes){Div(Mul(Mul(secant_square, Sqrt(Add(square, 1))), sine), divisor), Div(tangent, divisor)};
}

// This and the next two odd functions are their hyperbolic twins, mirrored in the diagonal.
HOLOMORPHIC(tan) {
    return swapped(tanh_of(t, y, x));
}

HOLOMORPHIC(asin) {
    Planes below = sqrt_of(t, Sub(1, x), Neg(y)), above = sqrt_of(t, Add(x, 1), y);
    return (Planes){Atan2(x, Sub(Mul(below.re, above.re), Mul(below.im, above.im))),
                    Asinh(Sub(Mul(below.re, above.im), Mul(below.im, above.re)))};
}

HOLOMORPHIC(asinh) {
    return swapped(asin_of(t, y, x));
}

HOLOMORPHIC(atanh) {
    Value size = Abs(x), gap = Sub(1, size), square = Mul(y, y);
    return (Planes){Copysign(Mul(Log1p(Div(Mul(size, 4), Add(Mul(gap, gap), square))), 0.25), x),
                    Mul(Atan2(Mul(y, 2), Sub(Mul(gap, Add(size, 1)), square)), 0.5)};
}

HOLOMORPHIC(atan) {
    return swapped(atanh_of(t, y, x));
}

HOLOMORPHIC(acos) {
    Planes below = sqrt_of(t, Sub(1, x), Neg(y)), above = sqrt_of(t, Add(x, 1), y);
    return (Planes){Mul(Atan2(below.re, above.re), 2),
                    Asinh(Sub(Mul(above.re, below.im), Mul(above.im, below.re)))};
}

GRADIENT(acosh_gradient) {
    return Div(b->grad, conjugate(t, Mul(Sqrt(Add(b->args[0], 1)), Sqrt(Sub(b->args[0], 1)))));
}

FUNCTION(acosh, acosh_gradient) {
    Planes angle = acos_of(t, x, y);
    return (Planes){Abs(angle.im), Copysign(angle.re, y)};
}

COMPLEX_FORM(sigmoid_backward, "sigmoid_backward") {
    return Mul(args[0], conjugate(t, Mul(Sub(1, args[1]), args[1])));
}

// The exponential is taken on the side where it does not overflow.
COMPLEX_FORM(sigmoid, "sigmoid") {
    Value z = Cast(args[0], dtype_of(args[0])), is_left = Lt(planes_of(t, z, dtype_of(z)).re, 0);
    Value small = Exp(Where(is_left, z, Neg(z)));
    return Div(Where(is_left, small, 1), Add(small, 1));
}

// Where the derivative is 0 by convention, the operand that would give NaN is replaced beforehand.
GRADIENT(power_gradient) {
    sj_dtype dtype = dtype_of(b->result);
    Value base = Cast(b->args[0], dtype), exponent = Cast(b->args[1], dtype);
    Value slope = arg == 1 ? Mul(b->result, Log(Where(Eq(base, 0), 1, base)))
                           : Mul(exponent, Pow(base, Where(Eq(exponent, 0), 0, Sub(exponent, 1))));
    return Mul(b->grad, conjugate(t, slope));
}

COMPLEX_FORM(pow, "aten.pow.Tensor_Tensor", .gradient = power_gradient) {
    sj_dtype dtype = common_dtype(args, 2);
    Planes z = tensor_planes_of(t, args[0], dtype), w = planes_of(t, args[1], dtype);
    Planes exponent = planes_multiply(t, log_of(t, z.re, z.im), w);
    Value is_one = Eq(args[1], 0), is_plain = Or(is_one, And(Eq(args[0], 0), Gt(w.re, 0)));
    Planes power = exp_of(t, exponent.re, exponent.im);
    power = (Planes){Where(is_plain, is_one, power.re), Where(is_plain, 0, power.im)};
    return join_pointwise(t, power, dtype, args, 2);
}
