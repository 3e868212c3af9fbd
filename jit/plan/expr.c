// Builds expressions, and rewrites the strides of their accesses.
#include "jit/plan/expr.h"

const Expr *expr_number(const Sym *number) {
    return NEW(number->table->arena, Expr, EXPR_NUMBER, dtype_widest(number->type), .number = number);
}

const Expr *expr_load(Arena *arena, Access access) {
    Expr *expr = NEW(arena, Expr, EXPR_POSITION, SJ_I64, .cost = 1,
                     .access = arena_copy(arena, &access, sizeof access));
    if (!access.buffer) return expr;
    expr->kind = EXPR_LOAD;
    expr->dtype = access.buffer->dtype;
    expr->cost = access.indirect ? access.indirect->cost + 1 : 0;
    expr->loads = access.indirect ? access.indirect->loads + 1 : 1;
    return expr;
}

const Expr *expr_apply(Arena *arena, const Op *op, sj_dtype dtype, int cost, const Expr *const *operands) {
    int count = op->parameter_count;
    Expr *expr = NEW(arena, Expr, EXPR_APPLY, dtype, cost, .op = op, .count = count);
    for (int i = 0; i < count; i++) {
        expr->operands[i] = operands[i];
        expr->cost += operands[i]->cost;
        expr->loads += operands[i]->loads;
    }
    return expr;
}

const Expr *expr_convert(Arena *arena, const Expr *expr, sj_dtype dtype) {
    if (expr->dtype == dtype) return expr;
    if (expr->kind == EXPR_CONVERT && expr->operands[0]->dtype == dtype &&
        expr->dtype == dtype_arithmetic(dtype))
        return expr->operands[0]; // it was only widened
    bool is_free = expr->kind == EXPR_NUMBER || dtype == dtype_arithmetic(expr->dtype);
    if (expr->kind != EXPR_NUMBER || expr->number->kind != SYM_CONSTANT)
        return NEW(arena, Expr, EXPR_CONVERT, dtype, expr->cost + !is_free, expr->loads, .count = 1,
                   .operands = {expr});
    Number converted = element_convert(expr->number->hint, expr->number->type, dtype);
    return NEW(arena, Expr, EXPR_NUMBER, dtype,
               .number = sym_constant(expr->number->table, dtype_category(dtype), converted));
}

bool expr_is_invariant(const Expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (!expr_is_invariant(expr->operands[i])) return false;
    return !expr->access;
}

bool expr_is_plain_load(const Expr *expr) {
    return expr->kind == EXPR_LOAD && !expr->access->indirect;
}

bool access_restride(Arena *arena, Access *access, Restride *restride, const void *how) {
    if (!restride(access, how)) return false;
    if (!access->indirect) return true;
    access->indirect = expr_restride(arena, access->indirect, restride, how);
    return access->indirect;
}

static bool is_unchanged(const Access *access, const Access *old) {
    return access->buffer == old->buffer && access->offset == old->offset &&
           access->indirect == old->indirect && dims_same(&access->strides, &old->strides);
}

const Expr *expr_restride(Arena *arena, const Expr *expr, Restride *restride, const void *how) {
    if (expr->kind == EXPR_NUMBER) return expr;
    if (expr->access) {
        Access access = *expr->access;
        if (!access_restride(arena, &access, restride, how)) return NULL;
        return is_unchanged(&access, expr->access) ? expr : expr_load(arena, access);
    }
    Expr copy = *expr;
    bool has_changed = false;
    for (int i = 0; i < expr->count; i++) {
        copy.operands[i] = expr_restride(arena, expr->operands[i], restride, how);
        if (!copy.operands[i]) return NULL;
        has_changed |= copy.operands[i] != expr->operands[i];
    }
    return has_changed ? arena_copy(arena, &copy, sizeof copy) : expr;
}

bool restride_reshape(Access *access, const void *how) {
    const Reshaping *reshaping = how;
    Dims old = access->strides;
    return strides_reshape(access->offset->table, reshaping->from, &old, reshaping->to, sym_same,
                           &access->strides);
}

bool restride_permute(Access *access, const void *order) {
    access->strides = dims_permuted(&access->strides, order);
    return true;
}

void expr_find_accesses(Arena *arena, const Expr *expr, Accesses *accesses) {
    if (!expr) return;
    if (expr->access) {
        PUSH(arena, *accesses, expr->access);
        expr_find_accesses(arena, expr->access->indirect, accesses);
    }
    for (int i = 0; i < expr->count; i++) expr_find_accesses(arena, expr->operands[i], accesses);
}

bool expr_varies(const Expr *expr, int loop) {
    const Access *access = expr->access;
    if (access)
        return !sym_is(access->strides.at[loop], 0) ||
               (access->indirect && expr_varies(access->indirect, loop));
    for (int i = 0; i < expr->count; i++)
        if (expr_varies(expr->operands[i], loop)) return true;
    return false;
}

bool access_same(const Dims *sizes, const Access *a, const Access *b) {
    return a->buffer == b->buffer && !a->indirect && !b->indirect && sym_same(a->offset, b->offset) &&
           strides_same(sizes, &a->strides, &b->strides);
}
