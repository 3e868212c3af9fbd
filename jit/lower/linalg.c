// The lowering of factorisations and triangular solves.
#include "lib/ops/linalg/linalg.h"
#include "jit/kernels/routines.h"
#include "jit/lower/lower.h"

// A matrix in memory, whose rows are contiguous, or else its columns. One that is not so is transposed by a
// loop of its own, which is tiled and may have other work fused into it.
static MemRef lowered_in_lines(Lowerer *l, const Node *node, Value matrix, bool is_column_major) {
    const Dims *sizes = &type_of(matrix)->sizes;
    int along = sizes->rank - 1 - is_column_major;
    const Expr *expr = lowered(l, matrix);
    if (expr_is_plain_load(expr) &&
        (sym_is(expr->access->strides.at[along], 1) || sym_is(sizes->at[along], 1)))
        return lowered_in_memory(l, matrix);
    Dims strides = is_column_major ? column_major_strides(sizes) : strides_contiguous(sizes);
    MemRef copy = temporary_memref(l, dtype_of(matrix), sizes, &strides);
    add_store(l, node, &copy, expr);
    return copy;
}

const Expr *lower_substitute(Lowerer *l, const Node *node) {
    const Value *args = node->args.items;
    MemRef inputs[] = {lowered_in_memory(l, args[0]), lowered_in_lines(l, node, args[1], false)};
    return add_routine(l, node, &substitution_routine, inputs, COUNT_OF(inputs));
}

static const Expr *lower_factorisation(Lowerer *l, const Node *node, const Routine *routine) {
    MemRef input = lowered_in_lines(l, node, node->args.items[0], routine == &lu_routine);
    return add_routine(l, node, routine, &input, 1);
}

const Expr *lower_cholesky(Lowerer *l, const Node *node) {
    return lower_factorisation(l, node, &cholesky_routine);
}

const Expr *lower_lu(Lowerer *l, const Node *node) {
    return lower_factorisation(l, node, &lu_routine);
}

const Expr *lower_householder(Lowerer *l, const Node *node) {
    return lower_factorisation(l, node, &householder_routine);
}

const Expr *lower_pivot_order(Lowerer *l, const Node *node) {
    MemRef pivots = lowered_in_memory(l, node->args.items[0]);
    return add_routine(l, node, &pivot_order_routine, &pivots, 1);
}
