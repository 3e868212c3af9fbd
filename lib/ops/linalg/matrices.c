// The sizes, layouts and failures of batches of matrices.
#include <string.h>

#include "lib/ops/linalg/linalg.h"

const Sym *row_count(Value x) {
    return size_of(x, rank_of(x) - 2);
}

const Sym *column_count(Value x) {
    return size_of(x, rank_of(x) - 1);
}

void require_matrices(Trace *t, Value x) {
    REQUIRE(rank_of(x) >= 2, SJ_ERROR_SHAPE, "expected matrices, got %s", Describe(x));
}

const Type *fresh_matrices(Trace *t, Value x, const Dims *sizes, const Dims *strides) {
    REQUIRE(dtype_of(x) == SJ_F32 || dtype_of(x) == SJ_F64, SJ_ERROR_DTYPE, "expected f32 or f64, got %s",
            Describe(x));
    return fresh_tensor(t, dtype_of(x), sizes, strides);
}

void require_square(Trace *t, Value x) {
    require_matrices(t, x);
    REQUIRE(sym_equal(row_count(x), column_count(x)), SJ_ERROR_SHAPE, "expected square matrices, got %s",
            Describe(x));
}

Dims batch_of(Value x, int own) {
    Dims sizes = sizes_of(x);
    sizes.rank -= own;
    return sizes;
}

Value over_batch(Trace *t, Value x, int own, Dims batch) {
    for (int d = rank_of(x) - own; d < rank_of(x); d++) dims_push(&batch, size_of(x, d));
    return Expand(x, batch);
}

Dims column_major_strides(const Dims *sizes) {
    Order order = {sizes->rank};
    for (int d = 0; d < order.rank; d++) order.at[d] = d < order.rank - 2 ? d : 2 * order.rank - 3 - d;
    return strides_in_order(sizes, &order);
}

Value column_major(Trace *t, Value x) {
    return with_strides(t, x, column_major_strides(&type_of(x)->sizes));
}

Value identity(Trace *t, const Sym *rows, const Sym *columns, sj_dtype dtype) {
    return Cast(Eq(positions(t, rows, 0, 2), positions(t, columns, 1, 2)), dtype);
}

Value unwanted(Trace *t, sj_dtype dtype) {
    return Full(dims_filled(1, Int(0)), 0, dtype);
}

Value real_part(Trace *t, Value x) {
    return is_complex(x) ? Call("stepjit.parts", x).items[0] : x;
}

Value unit_lower(Trace *t, Value x) {
    return Add(Lower(x, -1), identity(t, row_count(x), column_count(x), dtype_of(x)));
}

Value first_failure(Trace *t, Value fails) {
    int last = rank_of(fails) - 1;
    const Sym *count = size_of(fails, last);
    Value from_end = Where(fails, Sub(count, positions(t, count, 0, 1)), 0);
    Value most = drop_dims(t, Max(from_end, 1U << last), 1U << last);
    return contiguous(t, Cast(Where(Gt(most, 0), Sub(sym_offset(count, 1), most), 0), SJ_I32));
}

Value checked_info(Trace *t, Value info, Value is_checked, const char *name) {
    if (value_is(is_checked, true)) Call("aten._linalg_check_errors", info, name, rank_of(info) == 0);
    return info;
}

COMPOSITE(check_errors, "aten::_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()",
          .traits = OP_FALLIBLE,
          .examples = "i32[2]{0}, 'linalg.inv', is_matrix=False; ! i32[]{2}, 'linalg.inv', is_matrix=True") {
    REQUIRE(dtype_of(args[0]) == SJ_I32, SJ_ERROR_DTYPE, "info must be i32, not %s", Describe(args[0]));
    Call("stepjit.require", args[0], Eq(args[0], 0),
         format(t->arena, "%s: a matrix is singular or not positive definite, as its pivot {} shows",
                args[1].text));
    return NONE;
}

Dense dense_for(Arena *arena, const Type *type) {
    Dense matrix = {array_of(type)};
    matrix.rows = matrix.array.sizes[matrix.array.rank - 2];
    matrix.columns = matrix.array.sizes[matrix.array.rank - 1];
    if (array_count(&matrix.array)) matrix.elements = NEW_ARRAY(arena, double, matrix.rows *matrix.columns);
    return matrix;
}

Array dense_batch(const Dense *matrix) {
    Array batch = matrix->array;
    batch.rank--;
    batch.sizes[batch.rank - 1] = matrix->rows && matrix->columns;
    return batch;
}

static const int64_t *entry_index(int64_t *index, int rank, int64_t row, int64_t column) {
    index[rank - 2] = row;
    index[rank - 1] = column;
    return index;
}

void dense_load(const Dense *matrix, const Array *source, const int64_t *position) {
    int rank = source->rank;
    int64_t index[SJ_MAX_RANK];
    memcpy(index, position, sizeof index);
    for (int64_t i = 0; i < matrix->rows; i++)
        for (int64_t j = 0; j < matrix->columns; j++) {
            bool is_inside = i < source->sizes[rank - 2] && j < source->sizes[rank - 1];
            AT(*matrix, i, j) = is_inside ? array_load(source, entry_index(index, rank, i, j), rank).real : 0;
        }
}

void dense_store(const Dense *matrix, const int64_t *position) {
    int64_t index[SJ_MAX_RANK];
    memcpy(index, position, sizeof index);
    for (int64_t i = 0; i < matrix->rows; i++)
        for (int64_t j = 0; j < matrix->columns; j++)
            array_store(&matrix->array, entry_index(index, matrix->array.rank, i, j),
                        (Number){.real = AT(*matrix, i, j)});
}
