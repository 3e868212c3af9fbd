// Emits code that evaluates a symbolic expression at run time.
#include "jit/kernels/elements.h"

// As sym_evaluate: floor division, and 0 for a divisor of 0.
static Ref compute_division(SymKind kind, Ref a, Ref b) {
    Ref is_zero = ssa_eq(b, 0), negates = ssa_eq(b, -1), divisor = ssa_select(ssa_or(is_zero, negates), 1, b);
    Ref rest = ssa_rem(a, divisor), rounds_up = ssa_and(ssa_ne(rest, 0), ssa_lt(ssa_xor(rest, divisor), 0));
    if (kind == SYM_MOD) return ssa_select(rounds_up, ssa_add(rest, divisor), rest);
    Ref quotient = ssa_sub(ssa_div(a, divisor), ssa_widen(rounds_up, I64));
    return ssa_select(is_zero, 0, ssa_select(negates, ssa_neg(a), quotient));
}

static Ref compute_step(SymKind kind, Ref a, Ref b) {
    switch (kind) {
    case SYM_ADD: return ssa_add(a, b);
    case SYM_MUL: return ssa_mul(a, b);
    case SYM_DIV: return ssa_div(a, b);
    case SYM_MIN: return ssa_min(a, b);
    case SYM_MAX: return ssa_max(a, b);
    case SYM_EQ: return ssa_eq(a, b);
    case SYM_LT: return ssa_lt(a, b);
    case SYM_AND: return ssa_and(a, b);
    case SYM_NOT: return ssa_not(a);
    case SYM_TO_REAL: return ssa_convert(a, F64);
    case SYM_TO_INT: return ssa_widen(a, I64);
    case SYM_IDENTICAL: return ssa_eq(ssa_bitcast(a, I64), ssa_bitcast(b, I64));
    default: return compute_division(kind, a, b);
    }
}

Ref compute_sym(Ref frame, const Sym *sym) {
    Element element = register_element(dtype_widest(sym->type));
    if (sym->kind == SYM_CONSTANT) return ssa_constant(function_of(frame), scalar_of(element), sym->hint);
    if (sym->kind == SYM_SYMBOL) {
        Ref slot = ssa_read(scalar_of(element == F64 ? F64 : I64),
                            ssa_at(frame, FIRST_SYMBOL_SLOT + sym->symbol, I64), NULL);
        return element == I1 ? ssa_ne(slot, 0) : slot;
    }
    Ref value = compute_sym(frame, sym->operands[0]);
    if (sym->count == 1) return compute_step(sym->kind, value, value);
    for (int i = 1; i < sym->count; i++)
        value = compute_step(sym->kind, value, compute_sym(frame, sym->operands[i]));
    return value;
}
