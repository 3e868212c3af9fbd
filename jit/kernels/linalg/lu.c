// LU factorisation with partial pivoting, a panel at a time, and the order of rows that its pivots stand for.
//
// The matrices are column-major. So `m` here is the transpose, whose rows are the columns that are factored.
#include "jit/kernels/linalg/matrix.h"

enum { PANEL_STEPS = 16 }; // after which all that follows is updated in one product

static Ref largest_in_row(Matrix m, Ref k, Ref length) {
    Mutable *place = ssa_mutable(k), *largest = ssa_mutable(ssa_abs(load_entry(m, k, k)));
    SSA_FOR (i, ssa_add(k, 1), length, 1) {
        Ref size = ssa_abs(load_entry(m, k, i));
        SSA_IF (ssa_gt(size, ssa_get(largest))) {
            ssa_set(place, i);
            ssa_set(largest, size);
        }
    }
    return ssa_get(place);
}

// Applies steps `k` to `end` to rows `first` to `last`, in the columns from `end` to `length`.
static void eliminate(Matrix m, Ref k, Ref end, Ref first, Ref last, Ref length) {
    subtract_product(from_entry(m, first, end), from_entry(m, first, k), from_entry(m, k, end),
                     ssa_sub(last, first), ssa_sub(length, end), ssa_sub(end, k));
}

// Makes the swaps of steps `k` to `end` in rows `first` to `last`.
static void swap(Matrix m, Matrix pivots, Ref k, Ref end, Ref first, Ref last) {
    Ref zero = ssa_index(function_of(k), 0);
    SSA_FOR (row, first, last, 1)
        SSA_FOR (step, k, end, 1) {
            Ref place = ssa_sub(ssa_convert(ssa_convert(load_entry(pivots, zero, step), I32), I64), 1);
            swap_in_memory(m.element, from_entry(m, row, step).start, from_entry(m, row, place).start);
        }
}

static void factor(Matrix m, Ref count, Ref length) {
    Ref zero = ssa_index(function_of(count), 0), steps = ssa_min(count, length);
    Matrix pivots = from_entry(m, count, zero);
    clear_row(pivots, length);
    SSA_FOR (first, zero, steps, PANEL_STEPS) {
        Ref end = ssa_min(ssa_add(first, PANEL_STEPS), steps);
        SSA_FOR (k, first, end, 1) {
            Ref place = largest_in_row(m, k, length), next = ssa_add(k, 1);
            store_entry(ssa_convert(ssa_convert(ssa_add(place, 1), I32), m.element), pivots, zero, k);
            swap(m, pivots, k, next, first, end);
            Ref pivot = load_entry(m, k, k);
            divide_row(from_entry(m, k, next), ssa_sub(length, next), ssa_select(ssa_eq(pivot, 0), 1, pivot));
            eliminate(m, k, next, next, end, length);
        }
        swap(m, pivots, first, end, zero, first);
        swap(m, pivots, first, end, end, count);
        SSA_FOR (k, first, end, 1) eliminate(m, k, ssa_add(k, 1), end, count, end);
        eliminate(m, first, end, end, count, length);
    }
}

static void generate_lu(Emitter *e) {
    e->f->is_hot = e->kernel->cost.work > WORK_WORTH_OPTIMIZING;
    const Statement *statement = e->kernel->statements.items[0];
    MemRef input = transposed_memref(statement->inputs.items[0]),
           result = transposed_memref(statement->outputs.items[0]);
    Ref count = matrix_size(e, &input, -2), length = matrix_size(e, &input, -1);
    SSA_FOR (index, e->begin, e->end, 1) {
        Matrix m = matrix_at(e, &result, index);
        copy_rows(m, matrix_at(e, &input, index), count, length);
        factor(m, count, length);
    }
}

static void plan_lu(Arena *arena, Kernel *kernel, const Target *target) {
    double rows = size_hint(kernel, -2), columns = size_hint(kernel, -1);
    plan_matrices(kernel, target, rows * columns * (MIN(rows, columns) / 3 + PANEL_STEPS));
}

const Routine lu_routine = {"lu", .plan = plan_lu, .generate = generate_lu};

static void generate_pivot_order(Emitter *e) {
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *input = statement->inputs.items, *result = statement->outputs.items;
    Ref zero = ssa_index(e->f, 0), rows = matrix_size(e, result, -1);
    Ref step = emit_sym(e, input->access.strides.at[input->sizes.rank - 1]);
    SSA_FOR (index, e->begin, e->end, 1) {
        Ref pivots = batch_entry(e, input, 1, index), order = batch_entry(e, result, 1, index);
        SSA_FOR (i, zero, rows, 1) ssa_store(i, ssa_at(order, i, I64), NULL);
        SSA_FOR (i, zero, matrix_size(e, input, -1), 1) {
            Ref pivot =
                ssa_convert(ssa_load(scalar_of(I32), ssa_at(pivots, ssa_mul(i, step), I32), NULL), I64);
            Ref row = ssa_sub(ssa_max(ssa_min(pivot, rows), 1), 1);
            swap_in_memory(I64, ssa_at(order, i, I64), ssa_at(order, row, I64));
        }
    }
}

static void plan_pivot_order(Arena *arena, Kernel *kernel, const Target *target) {
    enum { CYCLES_A_SWAP = 6 };
    Dims batch = kernel->sizes;
    const Sym *rows = batch.at[--batch.rank];
    kernel->extent = dims_product(rows->table, &batch);
    kernel->granule = 1;
    kernel->cost.work = CYCLES_A_SWAP * (double)sym_mul(kernel->extent, rows)->hint.integer;
}

const Routine pivot_order_routine = {"pivot_order", .plan = plan_pivot_order,
                                     .generate = generate_pivot_order};
