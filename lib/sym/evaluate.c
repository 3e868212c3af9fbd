// The meaning of each kind of expression, on numbers and on ranges.
#include "lib/sym/intern.h"

static int64_t floor_div(int64_t a, int64_t b) {
    if (b == 0) return 0;
    if (b == -1) return (int64_t)-(uint64_t)a;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t apply_to_integers(SymKind kind, int64_t a, int64_t b) {
    switch (kind) {
    case SYM_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case SYM_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case SYM_FLOOR_DIV: return floor_div(a, b);
    case SYM_MOD: return b ? (int64_t)((uint64_t)a - (uint64_t)floor_div(a, b) * (uint64_t)b) : 0;
    case SYM_MIN: return MIN(a, b);
    case SYM_MAX: return MAX(a, b);
    case SYM_TO_INT: return a;
    case SYM_EQ: return a == b;
    case SYM_LT: return a < b;
    case SYM_NOT: return !a;
    case SYM_AND: return a && b;
    default: UNREACHABLE();
    }
}

Number sym_apply(SymKind kind, NumberType operand_type, Number a, Number b) {
    if (kind == SYM_TO_REAL) return (Number){.real = (double)a.integer};
    if (operand_type != NUMBER_REAL) return (Number){apply_to_integers(kind, a.integer, b.integer)};
    switch (kind) {
    case SYM_ADD: return (Number){.real = a.real + b.real};
    case SYM_MUL: return (Number){.real = a.real * b.real};
    case SYM_DIV: return (Number){.real = a.real / b.real};
    case SYM_EQ: return (Number){a.real == b.real};
    case SYM_LT: return (Number){a.real < b.real};
    case SYM_IDENTICAL: return (Number){a.integer == b.integer};
    default: UNREACHABLE();
    }
}

Number sym_evaluate(const Sym *sym, const Number *values) {
    if (sym->kind == SYM_CONSTANT) return sym->hint;
    if (sym->kind == SYM_SYMBOL) return values[sym->symbol];
    NumberType type = sym->operands[0]->type;
    Number result = sym_evaluate(sym->operands[0], values);
    if (sym->count == 1) return sym_apply(sym->kind, type, result, result);
    for (int i = 1; i < sym->count; i++)
        result = sym_apply(sym->kind, type, result, sym_evaluate(sym->operands[i], values));
    return result;
}

static bool is_unbounded(int64_t bound) {
    return bound == INT64_MIN || bound == INT64_MAX;
}

static int64_t bound_add(int64_t a, int64_t b, int64_t unbounded) {
    int64_t sum = 0;
    return is_unbounded(a) || is_unbounded(b) || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

static int64_t bound_mul(int64_t a, int64_t b) {
    int64_t product = 0;
    if (a == 0 || b == 0) return 0;
    if (!is_unbounded(a) && !is_unbounded(b) && !__builtin_mul_overflow(a, b, &product)) return product;
    return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

static int64_t bound_div(int64_t a, int64_t positive) {
    return is_unbounded(a) ? a : floor_div(a, positive);
}

static Range hull(int64_t a, int64_t b, int64_t c, int64_t d) {
    return (Range){MIN(MIN(a, b), MIN(c, d)), MAX(MAX(a, b), MAX(c, d))};
}

static Range truth(bool always, bool never) {
    return (Range){always, !never};
}

Range range_apply(SymKind kind, Range a, Range b) {
    int64_t least_divisor = MAX(b.low, 1); // a guard excludes 0
    switch (kind) {
    case SYM_ADD: return (Range){bound_add(a.low, b.low, INT64_MIN), bound_add(a.high, b.high, INT64_MAX)};
    case SYM_MUL:
        return hull(bound_mul(a.low, b.low), bound_mul(a.low, b.high), bound_mul(a.high, b.low),
                    bound_mul(a.high, b.high));
    case SYM_FLOOR_DIV:
        if (b.low < 0 || b.high < 1) return ANY_INTEGER;
        return hull(bound_div(a.low, least_divisor), bound_div(a.low, b.high),
                    bound_div(a.high, least_divisor), bound_div(a.high, b.high));
    case SYM_MOD: return b.low < 0 || b.high < 1 ? ANY_INTEGER : (Range){0, bound_add(b.high, -1, INT64_MAX)};
    case SYM_MIN: return (Range){MIN(a.low, b.low), MIN(a.high, b.high)};
    case SYM_MAX: return (Range){MAX(a.low, b.low), MAX(a.high, b.high)};
    case SYM_TO_INT: return a;
    case SYM_EQ: return truth(false, a.high < b.low || b.high < a.low);
    case SYM_LT: return truth(a.high < b.low, a.low >= b.high);
    case SYM_NOT: return (Range){!a.high, !a.low};
    case SYM_AND: return (Range){a.low && b.low, a.high && b.high};
    default: UNREACHABLE();
    }
}
