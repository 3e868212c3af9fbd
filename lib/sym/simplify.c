// The constructors of expressions, which simplify as they build.
//
// Every rule holds for all values that the symbols' ranges allow, as long as nothing overflows. Reals are
// never reassociated.
#include "lib/sym/intern.h"

static const Sym *unary(SymKind kind, NumberType type, const Sym *a) {
    return sym_intern(kind, type, &a, 1);
}

static const Sym *binary(SymKind kind, NumberType type, const Sym *a, const Sym *b) {
    if (type == NUMBER_INT && a->kind == SYM_CONSTANT && b->kind == SYM_CONSTANT)
        return sym_int(a->table, sym_apply(kind, type, a->hint, b->hint).integer);
    return sym_intern(kind, type, (const Sym *[]){a, b}, 2);
}

static const Sym *commutative(SymKind kind, NumberType type, const Sym *a, const Sym *b) {
    bool in_order = b->kind == SYM_CONSTANT || (a->kind != SYM_CONSTANT && a->id < b->id);
    return in_order ? binary(kind, type, a, b) : binary(kind, type, b, a);
}

const Sym *sym_promote(const Sym *a, NumberType type) {
    a = sym_resolve(a);
    if (a->type == NUMBER_BOOL && type > NUMBER_BOOL) a = unary(SYM_TO_INT, NUMBER_INT, a);
    if (a->type == NUMBER_INT && type > NUMBER_INT) a = unary(SYM_TO_REAL, NUMBER_REAL, a);
    return a;
}

// Brings both to one arithmetic type, and tells whether that is real.
static bool unify(const Sym **a, const Sym **b) {
    NumberType type = (*a)->type == NUMBER_REAL || (*b)->type == NUMBER_REAL ? NUMBER_REAL : NUMBER_INT;
    *a = sym_promote(*a, type);
    *b = sym_promote(*b, type);
    return type == NUMBER_REAL;
}

static void unify_integers(const Sym **a, const Sym **b) {
    REQUIRE(!unify(a, b), SJ_ERROR_DTYPE, "expected integers, got %s and %s", sym_text(*a), sym_text(*b));
}

static bool both_constant(const Sym *a, const Sym *b) {
    return a->kind == SYM_CONSTANT && b->kind == SYM_CONSTANT;
}

static bool is_real_one(const Sym *a) {
    return a->kind == SYM_CONSTANT && a->hint.real == 1;
}

const Sym *sym_add(const Sym *a, const Sym *b) {
    if (unify(&a, &b) || both_constant(a, b)) return binary(SYM_ADD, a->type, a, b);
    return sym_is(a, 0) ? b : sym_is(b, 0) ? a : polynomial_add(a, b);
}

const Sym *sym_mul(const Sym *a, const Sym *b) {
    if (unify(&a, &b)) return is_real_one(a) ? b : is_real_one(b) ? a : binary(SYM_MUL, NUMBER_REAL, a, b);
    if (both_constant(a, b)) return binary(SYM_MUL, NUMBER_INT, a, b);
    return sym_is(a, 1) ? b : sym_is(b, 1) ? a : polynomial_mul(a, b);
}

const Sym *sym_sub(const Sym *a, const Sym *b) {
    unify(&a, &b);
    return sym_add(a, sym_scale(b, -1));
}

const Sym *sym_div(const Sym *a, const Sym *b) {
    a = sym_promote(a, NUMBER_REAL);
    b = sym_promote(b, NUMBER_REAL);
    return is_real_one(b) ? a : binary(SYM_DIV, NUMBER_REAL, a, b);
}

const Sym *sym_offset(const Sym *a, int64_t addend) {
    return sym_add(a, sym_int(a->table, addend));
}

const Sym *sym_scale(const Sym *a, int64_t factor) {
    return sym_mul(sym_int(a->table, factor), a);
}

// The range of a - b, which is tighter than their own ranges tell when they share terms.
static Range difference(const Sym *a, const Sym *b) {
    Range apart = range_apply(SYM_LT, a->range, b->range);
    if (apart.low) return (Range){INT64_MIN, -1};
    if (a->kind == SYM_CONSTANT || b->kind == SYM_CONSTANT) // subtracting a huge constant could wrap
        return (Range){!apart.high ? 0 : INT64_MIN, a->range.high <= b->range.low ? 0 : INT64_MAX};
    return sym_sub(a, b)->range;
}

static bool at_most(const Sym *a, const Sym *b) {
    if (a == b || difference(a, b).high <= 0) return true;
    if (a->kind == SYM_MIN && (at_most(a->operands[0], b) || at_most(a->operands[1], b))) return true;
    return b->kind == SYM_MAX && (at_most(a, b->operands[0]) || at_most(a, b->operands[1]));
}

const Sym *sym_min(const Sym *a, const Sym *b) {
    unify_integers(&a, &b);
    return at_most(a, b) ? a : at_most(b, a) ? b : commutative(SYM_MIN, NUMBER_INT, a, b);
}

const Sym *sym_max(const Sym *a, const Sym *b) {
    unify_integers(&a, &b);
    return at_most(a, b) ? b : at_most(b, a) ? a : commutative(SYM_MAX, NUMBER_INT, a, b);
}

static void prepare_division(const Sym **a, const Sym **b) {
    unify_integers(a, b);
    REQUIRE(sym_decide(sym_ne(*b, sym_int((*b)->table, 0))), SJ_ERROR_VALUE, "integer division by zero");
}

static bool is_remainder(const Sym *a, const Sym *divisor) {
    return a->range.low >= 0 && difference(a, divisor).high < 0;
}

static bool is_positive_constant(const Sym *a) {
    return a->kind == SYM_CONSTANT && a->hint.integer > 0;
}

const Sym *sym_floor_div(const Sym *a, const Sym *b) {
    prepare_division(&a, &b);
    if (both_constant(a, b)) return binary(SYM_FLOOR_DIV, NUMBER_INT, a, b);
    const Sym *rest = NULL, *quotient = polynomial_divide(a, b, &rest);
    if (sym_is(rest, 0) || is_remainder(rest, b)) return quotient;
    if (rest->kind == SYM_FLOOR_DIV && is_positive_constant(rest->operands[1]) && is_positive_constant(b) &&
        rest->operands[1]->hint.integer <= INT64_MAX / b->hint.integer)
        return sym_add(quotient, sym_floor_div(rest->operands[0], sym_mul(rest->operands[1], b)));
    return sym_add(quotient, binary(SYM_FLOOR_DIV, NUMBER_INT, rest, b));
}

const Sym *sym_mod(const Sym *a, const Sym *b) {
    prepare_division(&a, &b);
    if (both_constant(a, b)) return binary(SYM_MOD, NUMBER_INT, a, b);
    const Sym *rest = NULL;
    polynomial_divide(a, b, &rest);
    if (sym_is(rest, 0) || is_remainder(rest, b)) return rest;
    if (rest->kind == SYM_MOD && sym_exact_div(rest->operands[1], b)) return sym_mod(rest->operands[0], b);
    return binary(SYM_MOD, NUMBER_INT, rest, b);
}

const Sym *sym_ceil_div(const Sym *a, int64_t divisor) {
    return sym_floor_div(sym_offset(a, divisor - 1), sym_int(a->table, divisor));
}

const Sym *sym_exact_div(const Sym *a, const Sym *b) {
    unify_integers(&a, &b);
    if (a == b) return sym_int(a->table, 1);
    if (sym_is(b, 0)) return NULL;
    if (both_constant(a, b)) return sym_is(sym_mod(a, b), 0) ? sym_floor_div(a, b) : NULL;
    const Sym *rest = NULL, *quotient = polynomial_divide(a, b, &rest);
    return sym_is(rest, 0) ? quotient : NULL;
}

const Sym *sym_eq(const Sym *a, const Sym *b) {
    if (!unify(&a, &b)) {
        Range apart = difference(a, b);
        if (a == b || apart.low > 0 || apart.high < 0) return sym_bool(a->table, a == b);
    }
    return commutative(SYM_EQ, NUMBER_BOOL, a, b);
}

const Sym *sym_ne(const Sym *a, const Sym *b) {
    return sym_not(sym_eq(a, b));
}

const Sym *sym_lt(const Sym *a, const Sym *b) {
    if (!unify(&a, &b)) {
        if (difference(a, b).high < 0) return sym_bool(a->table, true);
        if (at_most(b, a)) return sym_bool(a->table, false);
    }
    return binary(SYM_LT, NUMBER_BOOL, a, b);
}

const Sym *sym_le(const Sym *a, const Sym *b) {
    return unify(&a, &b) ? sym_or(sym_lt(a, b), sym_eq(a, b)) : sym_not(sym_lt(b, a));
}

const Sym *sym_not(const Sym *a) {
    a = sym_resolve(a);
    if (a->type != NUMBER_BOOL) return sym_eq(a, sym_int(a->table, 0));
    return a->kind == SYM_NOT ? a->operands[0] : unary(SYM_NOT, NUMBER_BOOL, a);
}

const Sym *sym_and(const Sym *a, const Sym *b) {
    a = sym_not(sym_not(a));
    b = sym_not(sym_not(b));
    return sym_is(a, 1) || a == b ? b : sym_is(b, 1) ? a : commutative(SYM_AND, NUMBER_BOOL, a, b);
}

const Sym *sym_or(const Sym *a, const Sym *b) {
    return sym_not(sym_and(sym_not(a), sym_not(b)));
}

const Sym *sym_identical(const Sym *a, const Sym *b) {
    if (!unify(&a, &b)) return sym_eq(a, b);
    return a == b ? sym_bool(a->table, true) : commutative(SYM_IDENTICAL, NUMBER_BOOL, a, b);
}

const Sym *sym_rebuild(const Sym *like, const Sym *const *operands) {
    static const Sym *(*const constructors[])(const Sym *, const Sym *) = {
        [SYM_ADD] = sym_add,
        [SYM_MUL] = sym_mul,
        [SYM_FLOOR_DIV] = sym_floor_div,
        [SYM_MOD] = sym_mod,
        [SYM_MIN] = sym_min,
        [SYM_MAX] = sym_max,
        [SYM_DIV] = sym_div,
        [SYM_EQ] = sym_eq,
        [SYM_LT] = sym_lt,
        [SYM_AND] = sym_and,
        [SYM_IDENTICAL] = sym_identical,
    };
    const Sym *result = operands[0];
    if (like->count == 1) return like->kind == SYM_NOT ? sym_not(result) : sym_promote(result, like->type);
    for (int i = 1; i < like->count; i++) result = constructors[like->kind](result, operands[i]);
    return result;
}
