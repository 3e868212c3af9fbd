// Lifting C values, and reading and checking the arguments of operators.
#include <inttypes.h>

#include "lib/trace/call.h"

Value lift_value(Trace *t, Value value) {
    return value;
}

Value lift_int(Trace *t, int64_t value) {
    return value_int(value);
}

Value lift_real(Trace *t, double value) {
    return value_real(value);
}

Value lift_bool(Trace *t, bool value) {
    return value_bool(value);
}

Value lift_string(Trace *t, const char *text) {
    return value_string(text);
}

Value lift_sym(Trace *t, const Sym *sym) {
    return value_sym(sym);
}

Value lift_dims(Trace *t, Dims dims) {
    return value_dims(t->arena, &dims);
}

const Sym *as_sym(Trace *t, Value static_number) {
    REQUIRE(is_static_number(static_number), SJ_ERROR_UNSUPPORTED,
            "needs a number that is known while tracing, not %s", Describe(static_number));
    return sym_of_value(t->symbols, static_number);
}

Dims as_dims(Trace *t, Value list) {
    Dims dims = {0};
    FOR_EACH (item, list) dims_push(&dims, as_sym(t, *item));
    return dims;
}

int as_dim(Value dim, int rank) {
    int64_t given = dim.number.integer, limit = MAX(rank, 1);
    REQUIRE(given >= -limit && given < limit, SJ_ERROR_SHAPE,
            "dimension %" PRId64 " is out of range for a tensor of rank %d", given, rank);
    return (int)(given < 0 ? given + limit : given);
}

DimSet all_dims(int rank) {
    return (1U << rank) - 1;
}

DimSet as_dim_set(Value list, int rank) {
    DimSet set = 0;
    FOR_EACH (item, list) {
        int dim = as_dim(*item, rank);
        REQUIRE(!dim_in(set, dim), SJ_ERROR_SHAPE, "dimension %d is given twice", dim);
        set |= 1U << dim;
    }
    return list.count ? set & all_dims(rank) : all_dims(rank);
}

sj_dtype dtype_or(Value dtype, sj_dtype otherwise) {
    return is_none(dtype) ? otherwise : dtype.dtype;
}

sj_dtype common_dtype(const Value *operands, int count) {
    sj_dtype by_rank[3] = {SJ_BOOL, SJ_BOOL, SJ_BOOL}; // with dimensions, 0-d, numbers
    for (int i = 0; i < count; i++) {
        if (is_none(operands[i])) continue;
        sj_dtype dtype = dtype_of(operands[i]);
        int rank = is_number(operands[i]) ? 2 : rank_of(operands[i]) == 0;
        if (rank == 2) dtype = dtype_is_complex(dtype) ? SJ_C64 : dtype_default(dtype_category(dtype));
        by_rank[rank] = dtype_promote(by_rank[rank], dtype);
    }
    sj_dtype common = by_rank[2];
    for (int rank = 1; rank >= 0; rank--) {
        if (dtype_can_hold(by_rank[rank], common))
            common = by_rank[rank];
        else if (dtype_is_real(by_rank[rank]))
            common = dtype_complex(by_rank[rank]);
    }
    return common;
}

sj_dtype common_real_dtype(const Value *operands, int count) {
    sj_dtype dtype = common_dtype(operands, count);
    return dtype_is_inexact(dtype) ? dtype : SJ_F32;
}

// Sizes that are equal now are taken to stay equal, so a size that happens to be 1 is not specialised.
static const Sym *broadcast_size(const Sym *a, const Sym *b) {
    const Sym *one = sym_int(a->table, 1);
    if (sym_is(a, 1) || sym_is(b, 1)) return sym_is(a, 1) ? b : a;
    if (a->hint.integer == b->hint.integer && sym_equal(a, b)) return a;
    if (a->hint.integer == 1 && sym_equal(a, one)) return b;
    return sym_equal(b, one) ? a : NULL;
}

Dims broadcast_dims(Trace *t, Dims a, Dims b) {
    Dims sizes = a;
    while (sizes.rank < b.rank) dims_insert(&sizes, 0, sym_int(t->symbols, 1));
    for (int d = 0; d < b.rank; d++) {
        const Sym **size = &sizes.at[sizes.rank - b.rank + d];
        *size = broadcast_size(*size, b.at[d]);
        REQUIRE(*size, SJ_ERROR_SHAPE, "sizes do not broadcast: %s and %s", Describe(a), Describe(b));
    }
    return sizes;
}

Dims broadcast_sizes(Trace *t, const Value *operands, int count) {
    Dims sizes = {0};
    for (int i = 0; i < count; i++)
        if (is_tensor(operands[i])) sizes = broadcast_dims(t, sizes, sizes_of(operands[i]));
    return sizes;
}

Dims broadcast_strides(Trace *t, const Value *operands, int count, const Dims *sizes) {
    Dims strides[MAX_POINTWISE_OPERANDS];
    INVARIANT(count <= MAX_POINTWISE_OPERANDS);
    int tensors = 0;
    for (int i = 0; i < count; i++) {
        if (!is_tensor(operands[i])) continue;
        const Type *type = type_of(operands[i]);
        strides[tensors++] = strides_broadcast(t->symbols, &type->sizes, &type->strides, sizes->rank);
    }
    Order order = order_of_strides(sizes, strides, tensors);
    return strides_in_order(sizes, &order);
}

void require_inexact(Trace *t, Value x) {
    if (!is_complex(x) || !is_tensor(x)) require_real(t, x);
}

void require_real(Trace *t, Value x) {
    REQUIRE(dtype_is_real(type_of(x)->dtype), SJ_ERROR_DTYPE, "expected a floating-point tensor, got %s",
            Describe(x));
}

void require_rank(Trace *t, Value x, int rank, const char *noun) {
    REQUIRE(rank_of(x) == rank, SJ_ERROR_SHAPE, "%s must have rank %d, but is %s", noun, rank, Describe(x));
}

// Refuses a negative size, and a geometry whose addresses would overflow.
static void check_geometry(Trace *t, sj_dtype dtype, const Dims *sizes, const Dims *strides) {
    const Sym *zero = sym_int(t->symbols, 0);
    int64_t size_hints[SJ_MAX_RANK], stride_hints[SJ_MAX_RANK];
    dims_hints(sizes, size_hints);
    dims_hints(strides, stride_hints);
    array_describe(dtype, sizes->rank, size_hints, stride_hints);
    for (int d = 0; d < sizes->rank; d++)
        if (sizes->at[d]->range.low < 0 || strides->at[d]->range.low < 0)
            sym_decide(sym_and(sym_le(zero, sizes->at[d]), sym_le(zero, strides->at[d])));
}

const Type *fresh_tensor(Trace *t, sj_dtype dtype, const Dims *sizes, const Dims *strides) {
    Dims layout = strides ? *strides : strides_contiguous(sizes);
    REQUIRE(layout.rank == sizes->rank, SJ_ERROR_SHAPE, "%d strides for %d sizes", layout.rank, sizes->rank);
    check_geometry(t, dtype, sizes, &layout);
    return graph_new_type(t->graph, TYPE_TENSOR, dtype, sizes, &layout);
}

const Type *view_of(Trace *t, const Type *source, const Dims *sizes, const Dims *strides, const Sym *shift) {
    REQUIRE(strides->rank == sizes->rank, SJ_ERROR_SHAPE, "%d strides for %d sizes", strides->rank,
            sizes->rank);
    check_geometry(t, source->dtype, sizes, strides);
    const Sym *offset = shift ? sym_add(source->offset, shift) : source->offset;
    return NEW(&t->graph->own, Type, TYPE_TENSOR, source->dtype, source->storage, offset, *sizes, *strides,
               source->is_conjugate);
}

Array operand_array(Value value, Number *cell) {
    if (is_stored(value)) return array_of(type_of(value));
    if (value.kind == VALUE_COMPLEX) return (Array){(void *)value.parts, SJ_C128};
    Array array = {cell, dtype_of(value)};
    element_store(cell, array.dtype, 0, value.kind == VALUE_SYM ? value.sym->hint : value.number);
    return array;
}

int64_t hint_of(Value integer) {
    return integer.kind == VALUE_SYM ? integer.sym->hint.integer : integer.number.integer;
}

bool calls(Value value, const char *name) {
    return value.kind == VALUE_NODE && value.node->op && same_string(value.node->op->name, name);
}
