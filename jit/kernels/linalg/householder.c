// QR factorisation, one reflection at a time. The row of τ holds each step's vᵀA in the places of later ones.
#include "jit/kernels/linalg/matrix.h"

// The column is divided by its largest element first, so that no square overflows.
static Ref norm_of_column(Matrix m, Ref rows, Ref largest) {
    Ref zero = ssa_index(function_of(rows), 0);
    Mutable *sum = ssa_mutable(ssa_real(function_of(rows), scalar_of(m.element), 0));
    SSA_FOR (i, zero, rows, 1) {
        Ref x = ssa_div(load_entry(m, i, zero), largest);
        ssa_set(sum, ssa_fma(x, x, ssa_get(sum)));
    }
    return ssa_mul(ssa_sqrt(ssa_get(sum)), largest);
}

// `m` and `taus` start at the step's own entries.
static void reflect(Matrix m, Matrix taus, Ref rows, Ref columns) {
    Function *f = function_of(rows);
    Ref zero = ssa_index(f, 0), one = ssa_index(f, 1), alpha = load_entry(m, zero, zero);
    Mutable *largest = ssa_mutable(ssa_abs(alpha)), *has_work = ssa_mutable(ssa_ne(zero, 0));
    SSA_FOR (i, one, rows, 1) {
        Ref x = load_entry(m, i, zero);
        ssa_set(largest, ssa_max(ssa_get(largest), ssa_abs(x)));
        ssa_set(has_work, ssa_or(ssa_get(has_work), ssa_ne(x, 0)));
    }
    SSA_IF (ssa_get(has_work)) {
        Ref norm = norm_of_column(m, rows, ssa_get(largest));
        Ref beta = ssa_select(ssa_lt(alpha, 0), norm, ssa_neg(norm)), divisor = ssa_sub(alpha, beta);
        SSA_FOR (i, one, rows, 1) store_entry(ssa_div(load_entry(m, i, zero), divisor), m, i, zero);
        store_entry(ssa_real(f, scalar_of(m.element), 1), m, zero, zero);
        Matrix rest = from_entry(m, zero, one), dots = from_entry(taus, zero, one);
        Ref later = ssa_sub(columns, 1);
        subtract_product(dots, transposed(m), rest, one, later, rows);
        divide_row(dots, later, ssa_div(beta, divisor)); // which is -1/τ
        subtract_product(rest, m, dots, rows, later, one);
        clear_row(dots, later);
        store_entry(beta, m, zero, zero);
        store_entry(ssa_neg(ssa_div(divisor, beta)), taus, zero, zero);
    }
}

static void generate_householder(Emitter *e) {
    e->f->is_hot = e->kernel->cost.work > WORK_WORTH_OPTIMIZING;
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *input = statement->inputs.items;
    Ref zero = ssa_index(e->f, 0), rows = matrix_size(e, input, -2), columns = matrix_size(e, input, -1);
    SSA_FOR (index, e->begin, e->end, 1) {
        Matrix m = matrix_at(e, statement->outputs.items, index);
        copy_rows(m, matrix_at(e, input, index), rows, columns);
        clear_row(from_entry(m, rows, zero), columns);
        SSA_FOR (k, zero, ssa_min(rows, columns), 1)
            reflect(from_entry(m, k, k), from_entry(m, rows, k), ssa_sub(rows, k), ssa_sub(columns, k));
    }
}

static void plan_householder(Arena *arena, Kernel *kernel, const Target *target) {
    double rows = size_hint(kernel, -2), columns = size_hint(kernel, -1);
    plan_matrices(kernel, target, 2 * rows * columns * MIN(rows, columns));
}

const Routine householder_routine = {"householder", .plan = plan_householder,
                                     .generate = generate_householder};
