// Operators on the binary form of a real. Their arithmetic is in f64, where it is exact.
#include <float.h>
#include <math.h>

#include "lib/ops/define.h"

// The largest power of two that is at most the magnitude. Zeros, infinities and NaN give their magnitude.
POINTWISE_(binade, "stepjit::binade(Tensor self) -> Tensor", PROMOTE_TO_REAL,
           x == 0 || !isfinite(x) ? fabs(x) : ldexp(1, ilogb(x)), 0, .traits = OP_DETACHED,
           .examples = UNARY_EXAMPLES("(-9..9)"));

COMPOSITE(frexp, "aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)",
          .examples = "x[n,7]{0.3,-5,1.7,100}; x[]{3}; const x[12]" EDGES
                      "; const x[3]{1e-40,-1e-310,3e38}") {
    require_real(t, args[0]);
    Value x = Cast(args[0], SJ_F64), unit = Call("stepjit.binade", x);
    Value is_ordinary = And(Gt(unit, 0), Lt(unit, HUGE_VAL));
    unit = Where(is_ordinary, unit, 1);
    Value exponent = Where(is_ordinary, Add(Call("aten.round", Call("aten.log2", unit)), 1), 0);
    return Tuple(Cast(Where(is_ordinary, Mul(Div(x, unit), 0.5), x), dtype_of(args[0])),
                 Cast(exponent, SJ_I32));
}

GRADIENT(nextafter_gradient) {
    return arg ? zeros_like(t, b->args[1]) : Where(Ne(b->args[0], b->args[1]), b->grad, 0);
}

COMPOSITE(nextafter, "aten::nextafter(Tensor self, Tensor other) -> Tensor", USUAL_FORMS,
          .gradient = nextafter_gradient, .examples = BINARY_EXAMPLES("")) {
    static const struct Format {
        double epsilon, least_normal, largest;
    } formats[DTYPE_COUNT] = {[SJ_F16] = {0x1p-10, 0x1p-14, 0x1.ffcp15},
                              [SJ_BF16] = {0x1p-7, FLT_MIN, 0x1.fep127},
                              [SJ_F32] = {FLT_EPSILON, FLT_MIN, FLT_MAX},
                              [SJ_F64] = {DBL_EPSILON, DBL_MIN, DBL_MAX}};
    sj_dtype dtype = common_dtype(args, 2);
    REQUIRE(dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs reals, not %s", sj_dtype_name(dtype));
    const struct Format *format = &formats[dtype];
    Value x = Cast(Cast(args[0], dtype), SJ_F64), goal = Cast(Cast(args[1], dtype), SJ_F64);
    Value size = Abs(x), unit = Call("stepjit.binade", x), side = Where(Eq(x, 0), goal, x);
    Value shrinks = Where(Lt(x, goal), Lt(x, 0), Gt(x, 0));
    // Below a power of two, reals are twice as dense.
    Value gap = Mul(Maximum(Where(And(shrinks, Eq(size, unit)), Mul(unit, 0.5), unit), format->least_normal),
                    format->epsilon);
    Value next = Where(Eq(size, HUGE_VAL), format->largest, Add(size, Where(shrinks, Neg(gap), gap)));
    return Cast(Where(Or(Eq(x, goal), Ne(goal, goal)), goal, Call("aten.copysign.Tensor", next, side)),
                dtype);
}
