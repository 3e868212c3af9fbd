// Folding. Every rule keeps every bit of the result, so x + 0.0 stays: it is not x for -0.0.
#include "jit/ssa/emit.h"

static bool evaluate(Opcode opcode, int64_t a, int64_t b, int64_t *result) {
    switch (opcode) {
    case SSA_ADD: *result = (int64_t)((uint64_t)a + (uint64_t)b); return true;
    case SSA_SUB: *result = (int64_t)((uint64_t)a - (uint64_t)b); return true;
    case SSA_MUL: *result = (int64_t)((uint64_t)a * (uint64_t)b); return true;
    case SSA_DIV: *result = b > 0 ? a / b : 0; return b > 0;
    case SSA_REM: *result = b > 0 ? a % b : 0; return b > 0;
    case SSA_MIN: *result = MIN(a, b); return true;
    case SSA_MAX: *result = MAX(a, b); return true;
    case SSA_AND: *result = a & b; return true;
    case SSA_OR: *result = a | b; return true;
    case SSA_XOR: *result = a ^ b; return true;
    case SSA_EQ: *result = a == b; return true;
    case SSA_NE: *result = a != b; return true;
    case SSA_LT: *result = a < b; return true;
    case SSA_LE: *result = a <= b; return true;
    default: return false;
    }
}

static bool is(Ref value, int number) {
    if (value->opcode != SSA_CONSTANT) return false;
    return element_is_real(value->type.element) ? value->immediate.real == number
                                                : value->immediate.integer == number;
}

static bool is_power_of_two(Ref value, int *exponent) {
    int64_t known = 0;
    if (!ssa_is_constant(value, &known) || known < 2 || known & (known - 1)) return false;
    *exponent = __builtin_ctzll(known);
    return true;
}

// Division by a power of two becomes a shift here, since LLVM's quick instruction selector would leave it.
static Ref shift_towards_zero(Ref value, int exponent) {
    int bits = 8 * element_bytes(value->type.element);
    return ssa_ashr(ssa_add(value, ssa_lshr(ssa_ashr(value, bits - 1), bits - exponent)), exponent);
}

static Ref fold_integers(Opcode opcode, Ref a, Ref b) {
    int64_t x = 0, y = 0, result = 0;
    if (ssa_is_constant(a, &x) && ssa_is_constant(b, &y) && evaluate(opcode, x, y, &result)) {
        Element element = opcode_info[opcode].form == FORM_COMPARE ? I1 : a->type.element;
        return ssa_constant(function_of(a), (SsaType){element, a->type.lanes}, (Number){result});
    }
    int exponent = 0;
    if ((opcode == SSA_DIV || opcode == SSA_REM) && is_power_of_two(b, &exponent)) {
        Ref quotient = shift_towards_zero(a, exponent);
        return opcode == SSA_DIV ? quotient : ssa_sub(a, ssa_shl(quotient, exponent));
    }
    switch (opcode) {
    case SSA_ADD:
    case SSA_XOR: return is(a, 0) ? b : is(b, 0) ? a : NULL;
    case SSA_OR: return is(a, 0) || is(b, -1) ? b : is(b, 0) || is(a, -1) ? a : NULL;
    case SSA_AND: return is(a, -1) || is(b, 0) ? b : is(b, -1) || is(a, 0) ? a : NULL;
    case SSA_MUL: return is(a, 1) || is(b, 0) ? b : is(b, 1) || is(a, 0) ? a : NULL;
    case SSA_SUB: return a == b ? ssa_real(function_of(a), a->type, 0) : is(b, 0) ? a : NULL;
    case SSA_SHL:
    case SSA_LSHR:
    case SSA_ASHR: return is(b, 0) ? a : NULL;
    case SSA_DIV: return is(b, 1) ? a : NULL;
    case SSA_REM: return is(b, 1) ? ssa_real(function_of(a), a->type, 0) : NULL;
    case SSA_MIN:
    case SSA_MAX: return a == b ? a : NULL;
    default: return NULL;
    }
}

Ref fold(Opcode opcode, const Ref *operands, int count) {
    Ref a = operands[0], b = operands[count > 1];
    bool is_real = element_is_real(a->type.element);
    if (opcode == SSA_FMA) {
        if (!is_real || is(a, 1) || is(b, 1)) return ssa_add(ssa_mul(a, b), operands[2]);
        return NULL;
    }
    if (!is_real) return count == 2 ? fold_integers(opcode, a, b) : NULL;
    if (opcode == SSA_MUL && is(a, 1)) return b;
    if ((opcode == SSA_MUL || opcode == SSA_DIV) && is(b, 1)) return a;
    if (opcode == SSA_NEG && a->opcode == SSA_CONSTANT)
        return ssa_real(function_of(a), a->type, -a->immediate.real);
    return NULL;
}
