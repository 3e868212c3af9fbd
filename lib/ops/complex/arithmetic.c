// Arithmetic, comparison and selection on complex numbers.
#include "lib/ops/complex/planes.h"

static Planes sum_of(Trace *t, Planes z, Planes w, bool subtracts) {
    const char *name = subtracts ? "aten.sub.Tensor" : "aten.add.Tensor";
    Value re = Call(name, z.re, w.re);
    if (is_none(w.im)) return (Planes){re, z.im};
    return (Planes){re, Call(name, is_none(z.im) ? value_real(0) : z.im, w.im)};
}

COMPLEX_FORM(add, "add sub") {
    sj_dtype dtype = common_dtype(args, 2);
    REQUIRE(dtype_is_complex(dtype), SJ_ERROR_DTYPE, "'alpha' cannot be complex for %s operands",
            sj_dtype_name(dtype));
    Planes z = planes_of(t, args[0], dtype), w = planes_of(t, args[1], dtype);
    if (!value_is(args[2], 1)) w = planes_multiply(t, w, planes_of(t, args[2], dtype));
    return join_pointwise(t, sum_of(t, z, w, same_string(op->short_name, "sub")), dtype, args, 2);
}

COMPLEX_FORM(mul, "mul") {
    sj_dtype dtype = common_dtype(args, 2);
    Planes z = planes_of(t, args[0], dtype), w = planes_of(t, args[1], dtype);
    return join_pointwise(t, planes_multiply(t, z, w), dtype, args, 2);
}

COMPLEX_FORM(multiply_add, "stepjit.multiply_add") {
    return Add(args[0], Mul(args[1], args[2]));
}

COMPLEX_FORM(div, "aten.div.Tensor", .gradient = holomorphic_gradient) {
    sj_dtype dtype = common_dtype(args, 2);
    Planes z = planes_of(t, args[0], dtype), w = planes_of(t, args[1], dtype);
    return join_pointwise(t, planes_divide(t, z, w), dtype, args, 2);
}

COMPLEX_FORM(div_mode, "aten.div.Tensor_mode") {
    REQUIRE(is_none(args[2]), SJ_ERROR_DTYPE, "a complex quotient cannot be rounded");
    return Div(args[0], args[1]);
}

static Planes operand_of(Trace *t, const Value *args) {
    return planes_of(t, args[0], dtype_of(args[0]));
}

COMPLEX_FORM(neg, "neg") {
    Planes z = operand_of(t, args);
    return join_planes(t, (Planes){Neg(z.re), Neg(z.im)}, dtype_of(args[0]));
}

GRADIENT(abs_gradient) {
    return Mul(b->grad, Call("aten.sgn", b->args[0]));
}

COMPLEX_FORM(abs, "abs", .gradient = abs_gradient) {
    Planes z = operand_of(t, args);
    return Call("aten.hypot", z.re, z.im);
}

COMPLEX_FORM(angle, "angle") {
    Planes z = operand_of(t, args);
    return Call("aten.atan2", z.im, z.re);
}

// 0 where the divisor is, with no NaN for a gradient to meet.
static Value over_size(Trace *t, Value z, Value size) {
    Value is_zero = Eq(size, 0);
    return Where(is_zero, 0, Div(z, Where(is_zero, 1, size)));
}

COMPLEX_FORM(sgn, "aten.sgn.default") {
    return over_size(t, args[0], Abs(args[0]));
}

COMPOSITE(polar, "aten::polar(Tensor abs, Tensor angle) -> Tensor", .out = "out",
          .examples = "x[n,7](0.2..3), x[7](-9..9); ! f32[2], f64[2]") {
    require_real(t, args[0]);
    REQUIRE(type_of(args[1])->dtype == dtype_of(args[0]), SJ_ERROR_DTYPE, "dtypes differ: %s and %s",
            Describe(args[0]), Describe(args[1]));
    Value re = Mul(args[0], Call("aten.cos", args[1]));
    return Call("aten.complex", re, Mul(args[0], Call("aten.sin", args[1])));
}

COMPLEX_RULE(polar_out, "aten.polar.out");

COMPLEX_FORM(equality, "eq ne") {
    sj_dtype dtype = common_dtype(args, 2);
    Planes z = planes_of(t, args[0], dtype), w = planes_of(t, args[1], dtype);
    Value re = Call(op->name, z.re, w.re),
          im = Call(op->name, is_none(z.im) ? Lift(0) : z.im, is_none(w.im) ? Lift(0) : w.im);
    return same_string(op->short_name, "eq") ? And(re, im) : Or(re, im);
}

COMPLEX_FORM(finiteness, "isinf isfinite") {
    Planes z = operand_of(t, args);
    Value re = Call(op->name, z.re), im = Call(op->name, z.im);
    return same_string(op->short_name, "isfinite") ? And(re, im) : Or(re, im);
}

COMPLEX_FORM(where, "aten.where.self") {
    REQUIRE(!is_complex(args[0]), SJ_ERROR_DTYPE, "the condition must be bool, not %s", Describe(args[0]));
    sj_dtype dtype = common_dtype(args + 1, 2);
    Planes z = tensor_planes_of(t, args[1], dtype), w = tensor_planes_of(t, args[2], dtype);
    return join_pointwise(t, (Planes){Where(args[0], z.re, w.re), Where(args[0], z.im, w.im)}, dtype, args,
                          3);
}
