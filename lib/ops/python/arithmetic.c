// Python's operators and number functions, which FX's graphs apply to sizes, numbers and tensors alike.
//
// None becomes a node: on static numbers the result is an expression, and anything else goes to ATen.
#include <math.h>

#include "lib/ops/define.h"

#define PYTHON(id, ...) COMPOSITE(python_##id, __VA_ARGS__, .traits = OP_INLINE)

static bool is_static_integer(Value x) {
    bool is_heavy = x.kind == VALUE_SYM && x.sym->length >= LONG_SYM_LENGTH;
    return is_static_number(x) && !dtype_is_real(dtype_of(x)) && !is_heavy;
}

static bool are_static_integers(const Value *args) {
    return is_static_integer(args[0]) && is_static_integer(args[1]);
}

static Value as_number(Trace *t, Value x) {
    return is_tensor(x) ? Call("aten.item", x) : x;
}

static Value converted(Trace *t, Value number, sj_dtype dtype) {
    return as_number(t, Full((Dims){0}, number, dtype));
}

// Operators

// Each has a form like `+=`, which writes to a tensor and makes a new number.
static Value augment(Trace *t, const Op *op, const Value *args) {
    Value result = Call(op->base, args[0], args[1]);
    if (!is_tensor(args[0])) return result;
    REQUIRE(dtype_can_hold(dtype_of(args[0]), dtype_of(result)), SJ_ERROR_DTYPE,
            "%s cannot hold the result %s", Describe(args[0]), Describe(result));
    REQUIRE(rank_of(result) == rank_of(args[0]), SJ_ERROR_SHAPE, "%s cannot hold the result %s",
            Describe(args[0]), Describe(result));
    return Assign(args[0], result);
}

#define BINARY(name, augmented)                                                                    \
    OPERATOR(python_##augmented, "operator::" #augmented "(Tensor(a!) a, Tensor b) -> Tensor(a!)", \
             .traits = OP_INLINE, .compose = augment, .base = "operator." #name);                  \
    PYTHON(name, "operator::" #name "(Any a, Any b) -> Any")

BINARY(add, iadd) {
    Value a = args[0], b = args[1];
    if (!is_nest(a) || !is_nest(b) || a.kind == VALUE_DICT || b.kind == VALUE_DICT) return Add(a, b);
    Value joined = value_nest(t->arena, a.kind, NULL, a.count + b.count);
    for (int i = 0; i < joined.count; i++) joined.items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    return joined;
}

BINARY(sub, isub) {
    return Sub(args[0], args[1]);
}

BINARY(mul, imul) {
    return Mul(args[0], args[1]);
}

BINARY(truediv, itruediv) {
    return Div(args[0], args[1]);
}

BINARY(matmul, imatmul) {
    return Call("aten.matmul", args[0], args[1]);
}

BINARY(floordiv, ifloordiv) {
    if (!are_static_integers(args)) return Call("aten.floor_divide", args[0], args[1]);
    return Lift(sym_floor_div(as_sym(t, args[0]), as_sym(t, args[1])));
}

BINARY(mod, imod) {
    if (!are_static_integers(args)) return Call("aten.remainder.Tensor", args[0], args[1]);
    return Lift(sym_mod(as_sym(t, args[0]), as_sym(t, args[1])));
}

BINARY(pow, ipow) {
    Value base = args[0], exponent = args[1];
    if (is_tensor(base) && is_number(exponent)) return Call("aten.pow.Tensor_Scalar", base, exponent);
    if (!are_static_integers(args)) return Pow(base, exponent);
    int64_t count = sym_specialize(as_sym(t, exponent)).integer;
    if (count < 0) return Pow(Call("torch.sym_float", base), count);
    if (count > 8) return Pow(value_int(sym_specialize(as_sym(t, base)).integer), count);
    Value power = value_int(1);
    while (count--) power = Mul(power, base);
    return power;
}

static Value power_of_two(Trace *t, Value shift) {
    int64_t count = sym_specialize(as_sym(t, shift)).integer;
    REQUIRE(count >= 0 && count < 63, SJ_ERROR_VALUE, "a shift is by 0 to 62 bits, not %s", Describe(count));
    return value_int(INT64_C(1) << count);
}

BINARY(lshift, ilshift) {
    if (are_static_integers(args)) return Mul(args[0], power_of_two(t, args[1]));
    return Call("aten.bitwise_left_shift.Tensor", args[0], args[1]);
}

BINARY(rshift, irshift) {
    if (are_static_integers(args)) return Call("operator.floordiv", args[0], power_of_two(t, args[1]));
    return Call("aten.bitwise_right_shift.Tensor", args[0], args[1]);
}

BINARY(and_, iand) {
    return And(args[0], args[1]);
}

BINARY(or_, ior) {
    return Or(args[0], args[1]);
}

BINARY(xor, ixor) {
    return Call("aten.bitwise_xor.Tensor", args[0], args[1]);
}

#define COMPARES(name, Compare)                                \
    PYTHON(name, "operator::" #name "(Any a, Any b) -> Any") { \
        return Compare(args[0], args[1]);                      \
    }
COMPARES(eq, Eq)
COMPARES(ne, Ne)
COMPARES(lt, Lt)
COMPARES(le, Le)
COMPARES(gt, Gt)
COMPARES(ge, Ge)

PYTHON(is, "operator::is_(Any a, Any b) -> bool") {
    return value_bool(value_equal(args[0], args[1]));
}

PYTHON(neg, "operator::neg(Any a) -> Any") {
    return Neg(args[0]);
}

PYTHON(pos, "operator::pos(Tensor(a) a) -> Tensor(a)") {
    return args[0];
}

PYTHON(abs, "operator::abs(Any a) -> Any") {
    return Abs(args[0]);
}

PYTHON(invert, "operator::invert(Any a) -> Any") {
    return is_tensor(args[0]) ? Not(args[0]) : Sub(-1, args[0]);
}

PYTHON(not, "operator::not_(Any a) -> bool") {
    return Eq(as_number(t, args[0]), 0);
}

// Numbers

SYNONYM(sym_not, "torch::sym_not(Any a) -> bool", "operator.not_", .traits = OP_INLINE);

static Value truth(Trace *t, Value x) {
    REQUIRE(is_number(x) && dtype_of(x) == SJ_BOOL, SJ_ERROR_ARGUMENT, "needs bools, not %s", Describe(x));
    return x;
}

PYTHON(sym_and, "torch::sym_and(Any a, Any b) -> bool") {
    return And(truth(t, args[0]), truth(t, args[1]));
}

PYTHON(sym_or, "torch::sym_or(Any a, Any b) -> bool") {
    return Or(truth(t, args[0]), truth(t, args[1]));
}

PYTHON(sym_ite, "torch::sym_ite(Scalar condition, Scalar a, Scalar b) -> Scalar") {
    if (!is_static_number(truth(t, args[0]))) return Where(args[0], args[1], args[2]);
    return sym_decide(as_sym(t, args[0])) ? args[1] : args[2];
}

PYTHON(sym_max, "torch::sym_max(Scalar a, Scalar b) -> Scalar") {
    return Maximum(args[0], args[1]);
}

PYTHON(sym_min, "torch::sym_min(Scalar a, Scalar b) -> Scalar") {
    return Minimum(args[0], args[1]);
}

PYTHON(sym_sum, "torch::sym_sum(Scalar[] terms) -> Scalar") {
    Value sum = value_int(0);
    FOR_EACH (term, args[0]) sum = Add(sum, *term);
    return sum;
}

PYTHON(sym_float, "torch::sym_float(Any a) -> float") {
    if (is_static_number(args[0])) return Lift(sym_promote(as_sym(t, args[0]), NUMBER_REAL));
    return converted(t, as_number(t, args[0]), SJ_F64);
}

PYTHON(sqrt, "math::sqrt(Any a) -> float") {
    return Sqrt(as_number(t, args[0]));
}

// The integer that a real expression is made from, or NULL.
static const Sym *integer_in(const Sym *real) {
    if (real->kind == SYM_TO_REAL) return real->operands[0];
    double value = real->hint.real;
    bool is_whole = real->kind == SYM_CONSTANT && fabs(value) < 0x1p53 && value == floor(value);
    return is_whole ? sym_int(real->table, (int64_t)value) : NULL;
}

// A size may be rounded from a real, so the result stays static. It stays symbolic too where the real is a
// quotient of integers, as it is in ceil(n / 4).
static Value rounded(Trace *t, Value x, const char *op, double function(double)) {
    x = as_number(t, x);
    if (is_static_number(x) && !dtype_is_real(dtype_of(x)))
        return Lift(sym_promote(as_sym(t, x), NUMBER_INT));
    if (!is_static_number(x)) return converted(t, dtype_is_real(dtype_of(x)) ? Call(op, x) : x, SJ_I64);
    const Sym *real = as_sym(t, x);
    if (integer_in(real)) return Lift(integer_in(real));
    const Sym *top = real->kind == SYM_DIV ? integer_in(real->operands[0]) : NULL;
    const Sym *bottom = top ? integer_in(real->operands[1]) : NULL;
    if (bottom && function == floor) return Lift(sym_floor_div(top, bottom));
    if (bottom && function == ceil) return Lift(sym_scale(sym_floor_div(sym_scale(top, -1), bottom), -1));
    double whole = function(sym_specialize(real).real);
    REQUIRE(fabs(whole) < 0x1p63, SJ_ERROR_VALUE, "%s is no 64-bit integer", Describe(whole));
    return value_int((int64_t)whole);
}

#define ROUNDS(id, schema, name, function)          \
    PYTHON(id, schema) {                            \
        return rounded(t, args[0], name, function); \
    }
ROUNDS(floor, "math::floor(Any a) -> int", "aten.floor", floor)
ROUNDS(ceil, "math::ceil(Any a) -> int", "aten.ceil", ceil)
ROUNDS(trunc, "math::trunc(Any a) -> int", "aten.trunc", trunc)
ROUNDS(sym_int, "torch::sym_int(Any a) -> int", "aten.trunc", trunc)

PYTHON(round, "builtins::round(Any a, Any digits=None) -> int") {
    REQUIRE(is_none(args[1]), SJ_ERROR_UNSUPPORTED, "rounds only to integers");
    return rounded(t, args[0], "aten.round", nearbyint);
}
