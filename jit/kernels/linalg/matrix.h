// What the generators of factorisations and solves are written with.
//
// One thread has a whole matrix, or some columns of a solve's right-hand side. It copies that to the result
// and works there in place. Vectors run along rows, and nearly all arithmetic is in subtract_product.
#pragma once

#include "jit/kernels/elements.h"
#include "jit/kernels/routines.h"

typedef struct Matrix {
    const Target *target;
    Ref start, row_step, column_step; // the steps are in elements
    Element element;
    int lanes; // of a vector along a row
} Matrix;

// The address of entry `index` of the batch that a memref has ahead of its last `own` dimensions.
Ref batch_entry(Emitter *e, const MemRef *memref, int own, Ref index);
Matrix matrix_at(Emitter *e, const MemRef *memref, Ref index);
MemRef transposed_memref(MemRef memref);
// Of dimension -2 or -1.
Ref matrix_size(Emitter *e, const MemRef *memref, int dim);

Matrix transposed(Matrix m);
// The part from this entry on.
Matrix from_entry(Matrix m, Ref row, Ref column);
Ref load_entry(Matrix m, Ref row, Ref column);
void store_entry(Ref value, Matrix m, Ref row, Ref column);
void swap_in_memory(Element element, Ref a, Ref b);

// These need a column step of 1.
void copy_rows(Matrix to, Matrix from, Ref rows, Ref columns);
void clear_row(Matrix m, Ref columns);
void divide_row(Matrix m, Ref columns, Ref divisor);
// c -= a b. Only `a` may have any column step.
void subtract_product(Matrix c, Matrix a, Matrix b, Ref rows, Ref columns, Ref depth);
// The rows that it takes at a time.
int rows_of_tile(const Target *target);

// Gives each thread whole matrices of the result. One takes this many multiplications.
void plan_matrices(Kernel *kernel, const Target *target, double multiplications);
// Of dimension -2 or -1 of the first input.
double size_hint(const Kernel *kernel, int dim);
