// Substitution and Cholesky's factorisation. Both finish rows from the top down, a tile's worth at a time:
// all earlier rows are subtracted from those in one product, and then each from the ones below it.
#include <math.h>

#include "jit/kernels/linalg/matrix.h"

enum { STRIP_COLUMNS = 64 }; // of the right-hand side, which a thread takes at a time

static Matrix bottom_up(Matrix m, Ref rows) {
    m.start = ssa_at(m.start, ssa_mul(ssa_sub(rows, 1), m.row_step), m.element);
    m.row_step = ssa_neg(m.row_step);
    return m;
}

static void substitute(Matrix a, Matrix x, Ref rows, Ref columns, bool is_unit) {
    Ref zero = ssa_index(function_of(rows), 0), one = ssa_index(function_of(rows), 1);
    int height = rows_of_tile(x.target);
    SSA_FOR (first, zero, rows, height) {
        Ref end = ssa_min(ssa_add(first, height), rows);
        Matrix top = from_entry(x, first, zero);
        subtract_product(top, from_entry(a, first, zero), x, ssa_sub(end, first), columns, first);
        SSA_FOR (i, first, end, 1) {
            Matrix row = from_entry(x, i, zero);
            subtract_product(row, from_entry(a, i, first), top, one, columns, ssa_sub(i, first));
            if (!is_unit) divide_row(row, columns, load_entry(a, i, i));
        }
    }
}

static void generate_substitution(Emitter *e) {
    e->f->is_hot = e->kernel->cost.work > WORK_WORTH_OPTIMIZING;
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *result = statement->outputs.items;
    const Value *args = statement->node->args.items;
    Ref zero = ssa_index(e->f, 0), rows = matrix_size(e, result, -2), columns = matrix_size(e, result, -1);
    Ref strips = ssa_max(ssa_ceil_div(columns, STRIP_COLUMNS), 1);
    SSA_FOR (unit, e->begin, e->end, 1) {
        Ref index = ssa_div(unit, strips), first = ssa_mul(ssa_rem(unit, strips), STRIP_COLUMNS),
            width = ssa_min(ssa_sub(columns, first), STRIP_COLUMNS);
        Matrix a = matrix_at(e, &statement->inputs.items[0], index),
               x = from_entry(matrix_at(e, result, index), zero, first);
        copy_rows(x, from_entry(matrix_at(e, &statement->inputs.items[1], index), zero, first), rows, width);
        if (value_is(args[2], true)) { // backwards, an upper triangle is a lower one
            a = transposed(bottom_up(transposed(bottom_up(a, rows)), rows));
            x = bottom_up(x, rows);
        }
        substitute(a, x, rows, width, value_is(args[3], true));
    }
}

static void plan_substitution(Arena *arena, Kernel *kernel, const Target *target) {
    const Sym *strips = sym_ceil_div(kernel->sizes.at[kernel->sizes.rank - 1], STRIP_COLUMNS);
    double rows = size_hint(kernel, -1);
    plan_matrices(kernel, target, rows * rows / 2 * STRIP_COLUMNS);
    kernel->extent = sym_mul(kernel->extent, strips);
    kernel->cost.work *= (double)strips->hint.integer;
}

const Routine substitution_routine = {"substitute", .plan = plan_substitution,
                                      .generate = generate_substitution};

static void factor(Matrix u, Ref order) {
    Function *f = function_of(order);
    Ref zero = ssa_index(f, 0), one = ssa_index(f, 1);
    Mutable *is_positive = ssa_mutable(ssa_eq(zero, 0));
    int height = rows_of_tile(u.target);
    SSA_FOR (first, zero, order, height) {
        Ref end = ssa_min(ssa_add(first, height), order);
        Matrix above = from_entry(u, zero, first);
        subtract_product(from_entry(u, first, first), transposed(above), above, ssa_sub(end, first),
                         ssa_sub(order, first), first);
        SSA_FOR (i, first, end, 1) {
            above = from_entry(u, first, i);
            subtract_product(from_entry(u, i, i), transposed(above), above, one, ssa_sub(order, i),
                             ssa_sub(i, first));
            Ref pivot = load_entry(u, i, i), root = ssa_sqrt(pivot);
            Ref goes_on = ssa_and(ssa_get(is_positive), ssa_gt(pivot, 0));
            ssa_set(is_positive, goes_on);
            divide_row(from_entry(u, i, i), ssa_sub(order, i), ssa_select(goes_on, root, (double)INFINITY));
            store_entry(ssa_select(goes_on, root, pivot), u, i, i);
            clear_row(from_entry(u, i, zero), i);
        }
    }
}

static void generate_cholesky(Emitter *e) {
    e->f->is_hot = e->kernel->cost.work > WORK_WORTH_OPTIMIZING;
    const Statement *statement = e->kernel->statements.items[0];
    Ref order = matrix_size(e, statement->outputs.items, -1);
    SSA_FOR (index, e->begin, e->end, 1) {
        Matrix u = matrix_at(e, statement->outputs.items, index);
        copy_rows(u, matrix_at(e, statement->inputs.items, index), order, order);
        factor(u, order);
    }
}

static void plan_cholesky(Arena *arena, Kernel *kernel, const Target *target) {
    plan_matrices(kernel, target, pow(size_hint(kernel, -1), 3) / 6);
}

const Routine cholesky_routine = {"cholesky", .plan = plan_cholesky, .generate = generate_cholesky};
