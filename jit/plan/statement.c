// Rearranging the loops of a statement.
#include "jit/plan/plan.h"

Accesses statement_accesses(Arena *arena, const Statement *statement) {
    Accesses accesses = {0};
    expr_find_accesses(arena, statement->value, &accesses);
    expr_find_accesses(arena, statement->condition, &accesses);
    expr_find_accesses(arena, statement->target.indirect, &accesses);
    if (statement->target.buffer) PUSH(arena, accesses, &statement->target);
    return accesses;
}

static bool restride_optional(Arena *arena, const Expr **expr, Restride *restride, const void *how) {
    if (!*expr) return true;
    *expr = expr_restride(arena, *expr, restride, how);
    return *expr;
}

bool statement_restride(Arena *arena, Statement *statement, const Dims *sizes, Restride *restride,
                        const void *how) {
    Statement changed = *statement;
    changed.sizes = *sizes;
    if (changed.target.buffer && !access_restride(arena, &changed.target, restride, how)) return false;
    if (!restride_optional(arena, &changed.value, restride, how) ||
        !restride_optional(arena, &changed.condition, restride, how))
        return false;
    *statement = changed;
    return true;
}

bool statement_reshape(Arena *arena, Statement *statement, const Dims *sizes) {
    return dims_same(&statement->sizes, sizes) ||
           statement_restride(arena, statement, sizes, restride_reshape,
                              &(Reshaping){&statement->sizes, sizes});
}

static Order loop_order(Arena *arena, const Statement *statement, Accesses accesses) {
    Vec(Dims) strides = {0};
    if (statement->kind == STATEMENT_STORE) PUSH(arena, strides, statement->target.strides);
    FOR_EACH (access, accesses)
        if ((*access)->buffer) PUSH(arena, strides, (*access)->strides);
    Order sorted = order_of_strides(&statement->sizes, strides.items, strides.count), order = {0};
    for (int i = 0; i < sorted.rank; i++)
        if (!sym_is(statement->sizes.at[sorted.at[i]], 1)) order.at[order.rank++] = sorted.at[i];
    return order;
}

void statement_normalize(Arena *arena, Statement *statement) {
    SCRATCH_ARENA(scratch);
    Accesses accesses = statement_accesses(scratch, statement);
    Order order = loop_order(scratch, statement, accesses), innermost = {0};
    Dims sizes = {0};
    for (int i = 0; i < order.rank; i++) {
        const Sym *size = statement->sizes.at[order.at[i]];
        bool merges = i > 0;
        FOR_EACH (access, accesses) {
            const Sym *const *strides = (*access)->strides.at;
            merges = merges && sym_same(strides[order.at[i - 1]], sym_mul(strides[order.at[i]], size));
        }
        // A merged loop takes the strides of the inner loop.
        if (merges) size = sym_mul(sizes.at[--sizes.rank], size);
        innermost.at[sizes.rank] = order.at[i];
        dims_push(&sizes, sym_resolve(size));
    }
    innermost.rank = sizes.rank;
    statement_restride(arena, statement, &sizes, restride_permute, &innermost);
}

DimSet statement_ordered_loops(const Statement *statement) {
    DimSet ordered = 0;
    if (statement->kind != STATEMENT_REDUCE && statement->kind != STATEMENT_SCATTER) return 0;
    for (int d = 0; d < statement->sizes.rank; d++)
        if (sym_is(statement->target.strides.at[d], 0)) ordered |= 1U << d;
    return ordered;
}
