// The pointwise primitives: arithmetic, comparison and selection.
#include <math.h>

#include "lib/ops/define.h"

#define SYMBOLIC(name, expression)                \
    static const Sym *name(const Sym *const *x) { \
        return expression;                        \
    }

static bool both(NumberType type, const Sym *const *x) {
    return x[0]->type == type && x[1]->type == type;
}

static Value scaled(Trace *t, Value x, Value factor) {
    return value_is(factor, 1) ? x : Mul(x, factor);
}

SYMBOLIC(add_symbolic, sym_add(x[0], sym_mul(x[2], x[1])))
ARITHMETIC(add, "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", x + z * y,
           WRAP(x, +, WRAP(z, *, y)), .promoted = 2, .symbolic = add_symbolic) {
    return arg == 0 ? b->grad : scaled(t, b->grad, b->args[2]);
}

SYMBOLIC(sub_symbolic, sym_sub(x[0], sym_mul(x[2], x[1])))
ARITHMETIC(sub, "aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", x - z * y,
           WRAP(x, -, WRAP(z, *, y)), .promoted = 2, .symbolic = sub_symbolic) {
    return arg == 0 ? b->grad : Neg(scaled(t, b->grad, b->args[2]));
}

SYMBOLIC(mul_symbolic, sym_mul(x[0], x[1]))
ARITHMETIC(mul, "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", (x * y), WRAP(x, *, y),
           .symbolic = mul_symbolic) {
    return Mul(b->grad, b->args[1 - arg]);
}

SYMBOLIC(div_symbolic, sym_div(x[0], x[1]))
REAL_FUNCTION(div, "aten::div.Tensor(Tensor self, Tensor other) -> Tensor", x / y, .symbolic = div_symbolic) {
    Value divisor = b->args[1];
    return arg == 0 ? Div(b->grad, divisor) : Mul(Neg(b->grad), Div(b->result, divisor));
}

SYMBOLIC(neg_symbolic, sym_scale(x[0], -1))
ARITHMETIC(neg, "aten::neg(Tensor self) -> Tensor", -x, WRAP(0, -, x), .symbolic = neg_symbolic) {
    return Neg(b->grad);
}

SYMBOLIC(abs_symbolic, x[0]->type == NUMBER_INT ? sym_max(x[0], sym_scale(x[0], -1)) : NULL)
ARITHMETIC(abs, "aten::abs(Tensor self) -> Tensor", fabs(x), x < 0 ? WRAP(0, -, x) : x,
           .symbolic = abs_symbolic) {
    Value x = b->args[0];
    return Mul(b->grad, Sub(Cast(Gt(x, 0), dtype_of(x)), Cast(Lt(x, 0), dtype_of(x))));
}

REAL_FUNCTION(sqrt, "aten::sqrt(Tensor self) -> Tensor", sqrt(x)) {
    return Div(b->grad, Mul(b->result, 2));
}

REAL_FUNCTION(exp, "aten::exp(Tensor self) -> Tensor", exp(x)) {
    return Mul(b->grad, b->result);
}

REAL_FUNCTION(log, "aten::log(Tensor self) -> Tensor", log(x)) {
    return Div(b->grad, b->args[0]);
}

// The loser gets nothing, and a tie is shared.
static Value extremum_gradient(Trace *t, const Backward *b, Value loses) {
    return Where(loses, 0, Where(Eq(b->args[0], b->args[1]), Div(b->grad, 2), b->grad));
}

SYMBOLIC(maximum_symbolic, both(NUMBER_INT, x) ? sym_max(x[0], x[1]) : NULL)
ARITHMETIC(maximum, "aten::maximum(Tensor self, Tensor other) -> Tensor", isnan(x) || x > y ? x : y,
           MAX(x, y), .symbolic = maximum_symbolic) {
    return extremum_gradient(t, b, Lt(b->args[arg], b->args[1 - arg]));
}

SYMBOLIC(minimum_symbolic, both(NUMBER_INT, x) ? sym_min(x[0], x[1]) : NULL)
ARITHMETIC(minimum, "aten::minimum(Tensor self, Tensor other) -> Tensor", isnan(x) || x < y ? x : y,
           MIN(x, y), .symbolic = minimum_symbolic) {
    return extremum_gradient(t, b, Gt(b->args[arg], b->args[1 - arg]));
}

SYMBOLIC(eq_symbolic, sym_eq(x[0], x[1]))
COMPARISON(eq, "aten::eq.Tensor(Tensor self, Tensor other) -> Tensor", x == y, .symbolic = eq_symbolic);

SYMBOLIC(ne_symbolic, sym_ne(x[0], x[1]))
COMPARISON(ne, "aten::ne.Tensor(Tensor self, Tensor other) -> Tensor", x != y, .symbolic = ne_symbolic);

SYMBOLIC(lt_symbolic, sym_lt(x[0], x[1]))
COMPARISON(lt, "aten::lt.Tensor(Tensor self, Tensor other) -> Tensor", x < y, .symbolic = lt_symbolic);

SYMBOLIC(le_symbolic, sym_le(x[0], x[1]))
COMPARISON(le, "aten::le.Tensor(Tensor self, Tensor other) -> Tensor", x <= y, .symbolic = le_symbolic);

SYMBOLIC(and_symbolic, both(NUMBER_BOOL, x) ? sym_and(x[0], x[1]) : NULL)
BITWISE(bitwise_and, "aten::bitwise_and.Tensor(Tensor self, Tensor other) -> Tensor", (x & y),
        .symbolic = and_symbolic);

SYMBOLIC(or_symbolic, both(NUMBER_BOOL, x) ? sym_or(x[0], x[1]) : NULL)
BITWISE(bitwise_or, "aten::bitwise_or.Tensor(Tensor self, Tensor other) -> Tensor", x | y,
        .symbolic = or_symbolic);

BITWISE(bitwise_xor, "aten::bitwise_xor.Tensor(Tensor self, Tensor other) -> Tensor", x ^ y);

GRADIENT(where_gradient) {
    return arg == 1 ? Where(b->args[0], b->grad, 0) : Where(b->args[0], 0, b->grad);
}

POINTWISE_(where, "aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", where_gradient,
           x != 0 ? y : z, x ? y : z, .promotion = PROMOTE_SELECTION);
