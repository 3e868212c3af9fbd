// The pointwise primitives: arithmetic, comparison and selection.
#include <math.h>

#include "lib/ops/define.h"

#define SYMBOLIC(name, expression)                \
    static const Sym *name(const Sym *const *x) { \
        return expression;                        \
    }

#define SCALING_FORMS .traits = OP_HAS_IN_PLACE | OP_HAS_SCALAR | OP_SCALES, .out = "out"

static bool both(NumberType type, const Sym *const *x) {
    return x[0]->type == type && x[1]->type == type;
}

static Value scaled(Trace *t, Value x, Value factor) {
    return value_is(factor, 1) ? x : Mul(x, factor);
}

SYMBOLIC(add_symbolic, sym_add(x[0], sym_mul(x[2], x[1])))
ARITHMETIC(add, "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", x + z * y,
           WRAP(x, +, WRAP(z, *, y)), .symbolic = add_symbolic, BINARY_FORMS("out"),
           .examples =
               BINARY_EXAMPLES("") "; x[3], i32[2,1], alpha=-2; ! x[2], x[3]; z[3], complex(1,-2); z[3], "
                                   "x[3], alpha=complex(0,2); ! f32[2], f32[2], alpha=complex(0,2)") {
    return arg == 0 ? b->grad : scaled(t, b->grad, b->args[2]);
}

SYMBOLIC(sub_symbolic, sym_sub(x[0], sym_mul(x[2], x[1])))
ARITHMETIC(sub, "aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", x - z * y,
           WRAP(x, -, WRAP(z, *, y)), .symbolic = sub_symbolic,
           .traits = OP_HAS_IN_PLACE | OP_HAS_SCALAR | OP_REFUSES_BOOL, .out = "out",
           .examples = BINARY_EXAMPLES("") "; x[3], i32[2,1], alpha=-2; ! x[2], x[3]") {
    return arg == 0 ? b->grad : Neg(scaled(t, b->grad, b->args[2]));
}

SYMBOLIC(mul_symbolic, sym_mul(x[0], x[1]))
ARITHMETIC(mul, "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", (x * y), WRAP(x, *, y),
           .symbolic = mul_symbolic, SCALING_FORMS,
           .examples = BINARY_EXAMPLES(
               "") "; i32[4], -1.5; x[0,3], f64[]; u8[3](0..256), i8[3]; x[3], complex(0.5,2); f64[2], z[2]; "
                   "f64[2], c64[]; c64[2], f64[]; i32[2], c128[]") {
    return Mul(b->grad, b->args[1 - arg]);
}

// self + a * b, rounded once where the CPU has an FMA.
ARITHMETIC(multiply_add, "stepjit::multiply_add(Tensor self, Tensor a, Tensor b) -> Tensor", x + y * z,
           WRAP(x, +, WRAP(y, *, z)), .examples = "x[n,7], x[7], x[n,1]; x[3], x[3], 2") {
    return arg == 0 ? b->grad : Mul(b->grad, b->args[3 - arg]);
}

SYMBOLIC(div_symbolic, sym_div(x[0], x[1]))
REAL_FUNCTION(div, "aten::div.Tensor(Tensor self, Tensor other) -> Tensor", x / y, .symbolic = div_symbolic,
              SCALING_FORMS,
              .examples = BINARY_EXAMPLES(
                  "(1..4)") "; x[3], complex(2,-1); f32[3], z[3]; z[2], c64[2]{0,0,1e30,-1e30}") {
    Value divisor = b->args[1];
    return arg == 0 ? Div(b->grad, divisor) : Mul(Neg(b->grad), Div(b->result, divisor));
}

SYMBOLIC(neg_symbolic, sym_scale(x[0], -1))
ARITHMETIC(neg, "aten::neg(Tensor self) -> Tensor", -x, WRAP(0, -, x), .symbolic = neg_symbolic,
           .traits = OP_HAS_IN_PLACE | OP_REFUSES_BOOL, .out = "out", .examples = UNARY_EXAMPLES("")) {
    return Neg(b->grad);
}

SYMBOLIC(abs_symbolic, x[0]->type == NUMBER_INT ? sym_max(x[0], sym_scale(x[0], -1)) : NULL)
ARITHMETIC(abs, "aten::abs(Tensor self) -> Tensor", fabs(x), x < 0 ? WRAP(0, -, x) : x,
           .symbolic = abs_symbolic, USUAL_FORMS, .examples = UNARY_EXAMPLES("") "; x[2]{0,-1}") {
    return Mul(b->grad, Sign(b->args[0]));
}

REAL_FUNCTION(sqrt, "aten::sqrt(Tensor self) -> Tensor", sqrt(x), USUAL_FORMS,
              .examples = UNARY_EXAMPLES("(0.2..9)")) {
    return Div(b->grad, Mul(b->result, 2));
}

REAL_FUNCTION(exp, "aten::exp(Tensor self) -> Tensor", exp(x), USUAL_FORMS, .examples = UNARY_EXAMPLES("")) {
    return Mul(b->grad, b->result);
}

REAL_FUNCTION(log, "aten::log(Tensor self) -> Tensor", log(x), USUAL_FORMS,
              .examples = UNARY_EXAMPLES("(0.2..9)")) {
    return Div(b->grad, b->args[0]);
}

// The loser gets nothing, and a tie is shared.
static Value extremum_gradient(Trace *t, const Backward *b, Value loses) {
    return Where(loses, 0, Where(Eq(b->args[0], b->args[1]), Div(b->grad, 2), b->grad));
}

SYMBOLIC(maximum_symbolic, both(NUMBER_INT, x) ? sym_max(x[0], x[1]) : NULL)
ARITHMETIC(maximum, "aten::maximum(Tensor self, Tensor other) -> Tensor", isnan(x) || x > y ? x : y,
           MAX(x, y), .symbolic = maximum_symbolic, .out = "out",
           .examples = BINARY_EXAMPLES("") "; x[3]{1,2,3}, x[]{2}") {
    return extremum_gradient(t, b, Lt(b->args[arg], b->args[1 - arg]));
}

SYMBOLIC(minimum_symbolic, both(NUMBER_INT, x) ? sym_min(x[0], x[1]) : NULL)
ARITHMETIC(minimum, "aten::minimum(Tensor self, Tensor other) -> Tensor", isnan(x) || x < y ? x : y,
           MIN(x, y), .symbolic = minimum_symbolic, .out = "out",
           .examples = BINARY_EXAMPLES("") "; x[3]{1,2,3}, x[]{2}") {
    return extremum_gradient(t, b, Gt(b->args[arg], b->args[1 - arg]));
}

SYMBOLIC(eq_symbolic, sym_eq(x[0], x[1]))
COMPARISON(eq, "aten::eq.Tensor(Tensor self, Tensor other) -> Tensor", x == y, .symbolic = eq_symbolic,
           BINARY_FORMS("Tensor_out"), .examples = BINARY_EXAMPLES(""));

SYMBOLIC(ne_symbolic, sym_ne(x[0], x[1]))
COMPARISON(ne, "aten::ne.Tensor(Tensor self, Tensor other) -> Tensor", x != y, .symbolic = ne_symbolic,
           BINARY_FORMS("Tensor_out"), .examples = BINARY_EXAMPLES(""));

SYMBOLIC(lt_symbolic, sym_lt(x[0], x[1]))
COMPARISON(lt, "aten::lt.Tensor(Tensor self, Tensor other) -> Tensor", x < y, .symbolic = lt_symbolic,
           BINARY_FORMS("Tensor_out"), .examples = BINARY_EXAMPLES(""));

SYMBOLIC(le_symbolic, sym_le(x[0], x[1]))
COMPARISON(le, "aten::le.Tensor(Tensor self, Tensor other) -> Tensor", x <= y, .symbolic = le_symbolic,
           BINARY_FORMS("Tensor_out"), .examples = BINARY_EXAMPLES(""));

SYMBOLIC(and_symbolic, both(NUMBER_BOOL, x) ? sym_and(x[0], x[1]) : NULL)
BITWISE(bitwise_and, "aten::bitwise_and.Tensor(Tensor self, Tensor other) -> Tensor", (x & y),
        .symbolic = and_symbolic, BINARY_FORMS("Tensor_out"),
        .examples = "x[n,7](-99..99), x[7](-99..99); b8[4], b8[3,1]");

SYMBOLIC(or_symbolic, both(NUMBER_BOOL, x) ? sym_or(x[0], x[1]) : NULL)
BITWISE(bitwise_or, "aten::bitwise_or.Tensor(Tensor self, Tensor other) -> Tensor", x | y,
        .symbolic = or_symbolic, BINARY_FORMS("Tensor_out"),
        .examples = "x[n,7](-99..99), x[7](-99..99); b8[4], b8[3,1]");

BITWISE(bitwise_xor, "aten::bitwise_xor.Tensor(Tensor self, Tensor other) -> Tensor", x ^ y,
        BINARY_FORMS("Tensor_out"), .examples = "x[n,7](-99..99), x[7](-99..99); b8[4], b8[3,1]");

// A count that is negative or too large shifts everything out.
#define SHIFT_EXAMPLES \
    "x[n,7](-99..99), x[7](0..7); i32[2,1]{-5,5}, i32[4]{-1,31,32,70}; i64[2,1]{-5,5}, i64[3]{-1,63,64}"
BITWISE(shift_left, "aten::bitwise_left_shift.Tensor(Tensor self, Tensor other) -> Tensor",
        (uint64_t)y < 64 ? WRAP(x, <<, y) : 0, .traits = OP_HAS_IN_PLACE, .out = "Tensor_out",
        .examples = SHIFT_EXAMPLES);
BITWISE(shift_right, "aten::bitwise_right_shift.Tensor(Tensor self, Tensor other) -> Tensor",
        x >> MIN((uint64_t)y, 63), .traits = OP_HAS_IN_PLACE, .out = "Tensor_out",
        .examples = SHIFT_EXAMPLES);

GRADIENT(where_gradient) {
    return arg == 1 ? Where(b->args[0], b->grad, 0) : Where(b->args[0], 0, b->grad);
}

POINTWISE_(where, "aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
           PROMOTE_SELECTION, x != 0 ? y : z, x ? y : z, .gradient = where_gradient, .out = "self_out",
           .examples = "b8[n,1], x[7], x[n,7]; b8[], i32[2], x[]; ! x[2], x[2], x[2]");
