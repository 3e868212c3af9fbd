// What the operators of linear algebra share. A tensor is a batch of matrices, in its last two dimensions.
#pragma once

#include "lib/ops/nn/nn.h"

#define MatMul(a, b) Call("aten.matmul", a, b)
#define Transposed(x) Transpose(x, -2, -1)
#define Adjoint(x) conjugate(t, Transposed(x))
#define Diagonal(x) Call("aten.diagonal", x, 0, -2, -1)
#define Lower(x, diagonal) Call("aten.tril", x, diagonal)
#define Upper(x, diagonal) Call("aten.triu", x, diagonal)
#define Rows(x, first, count) Narrow(x, -2, first, count)
#define Columns(x, first, count) Narrow(x, -1, first, count)

// Examples' elements.
#define POSITIVE_DEFINITE_3 "{4,1,0.5,1,3,-1,0.5,-1,5}"
#define REGULAR_3 "{1,2,-0.5,3,0.25,1,-2,1.5,4}"

// matrices.c

const Sym *row_count(Value x);
const Sym *column_count(Value x);
void require_matrices(Trace *t, Value x);
void require_square(Trace *t, Value x);
// For shape rules: a result of the dtype of `x`, which must be f32 or f64.
const Type *fresh_matrices(Trace *t, Value x, const Dims *sizes, const Dims *strides);
// The sizes ahead of the last `own`.
Dims batch_of(Value x, int own);
// `x` with these in their place.
Value over_batch(Trace *t, Value x, int own, Dims batch);
// LAPACK's layout, which PyTorch gives to most results.
Dims column_major_strides(const Dims *sizes);
Value column_major(Trace *t, Value x);
Value identity(Trace *t, const Sym *rows, const Sym *columns, sj_dtype dtype);
// What PyTorch gives for a factor that is not asked for.
Value unwanted(Trace *t, sj_dtype dtype);
// A real tensor is its own.
Value real_part(Trace *t, Value x);
// The part below the diagonal, with ones on the diagonal.
Value unit_lower(Trace *t, Value x);
// LAPACK's `info`: where along the last dimension `fails` is first true, counting from 1, or else 0.
Value first_failure(Trace *t, Value fails);
// Gives `info`. The call fails where that is not 0, if `is_checked` is true.
Value checked_info(Trace *t, Value info, Value is_checked, const char *name);

// The reference evaluations work on one matrix at a time, in f64.
typedef struct Dense {
    Array array; // the whole batch
    int64_t rows, columns;
    double *elements;
} Dense;

#define AT(matrix, row, column) (matrix).elements[(row) * (matrix).columns + (column)]

Dense dense_for(Arena *arena, const Type *type);
Array dense_batch(const Dense *matrix);
// Fills as much of `matrix` as the one at this position of `source` has, and the rest with zeros.
void dense_load(const Dense *matrix, const Array *source, const int64_t *position);
void dense_store(const Dense *matrix, const int64_t *position);

// triangular.c

typedef enum Triangle { LOWER, UPPER, UNIT_LOWER, UNIT_UPPER } Triangle;

// That B, with the batch of A, can be the right-hand side of its system.
void require_system(Trace *t, Value a, Value b);
// X such that A X = B, or X A = B. Only that triangle of A is read. The batches are broadcast.
Value solve_left(Trace *t, Triangle triangle, Value a, Value b);
Value solve_right(Trace *t, Triangle triangle, Value a, Value b);
