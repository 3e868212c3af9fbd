#include "lib/ops/nn/nn.h"

#include <string.h>

Value widened(Trace *t, Value x) {
    if (is_none(x)) return x;
    require_inexact(t, x);
    return Cast(x, dtype_arithmetic(dtype_of(x)));
}

Value in_order(Trace *t, Value x, Order order) {
    return with_strides(t, x, strides_in_order(&type_of(x)->sizes, &order));
}

Order channels_last(int rank) {
    Order order = {rank};
    for (int d = 1; d < rank; d++) order.at[d] = d == rank - 1 ? 1 : d + 1;
    return order;
}

// Guards ignore the strides of empty tensors and of dimensions of size 1, so this does too.
bool is_channels_last(Value x) {
    if (rank_of(x) != 4 && rank_of(x) != 5) return false;
    const Type *type = type_of(x);
    Order order = channels_last(rank_of(x));
    int64_t inside = 1, positions = 1;
    for (int i = order.rank - 1; i >= 0; i--) {
        int d = order.at[i];
        int64_t size = type->sizes.at[d]->hint.integer, stride = type->strides.at[d]->hint.integer;
        if (size == 1) continue;
        if (size == 0 || stride < inside) return false;
        inside = stride * size;
        if (d > 1) positions *= size;
    }
    return type->sizes.at[1]->hint.integer > 1 && positions > 1;
}

Order image_order(Value image) {
    return is_channels_last(image) ? channels_last(rank_of(image)) : order_identity(rank_of(image));
}

Order order_for_vectors(Value x, int dim) {
    enum { FEWEST_CHANNELS = 4 };
    bool has_channels = dim >= 2 && size_of(x, 1)->hint.integer >= FEWEST_CHANNELS;
    return has_channels ? channels_last(rank_of(x)) : order_identity(rank_of(x));
}

Value along(Trace *t, Value x, int dim, int rank) {
    if (is_none(x)) return x;
    Dims sizes = dims_filled(rank, Int(1));
    sizes.at[dim] = numel_of(x);
    return Reshape(x, sizes);
}

DimSet dims_from(int first, int count) {
    return all_dims(count) << first;
}

int spatial_rank(const Op *op) {
    return *strpbrk(op->short_name, "123") - '0';
}

Value is_within(Trace *t, Value position, const Sym *size) {
    return And(Ge(position, 0), Lt(position, size));
}

Value mean_over(Trace *t, Value x, DimSet dims) {
    return Div(Sum(x, dims), reduced_count(t, x, dims));
}

void require_sizes(Trace *t, Value x, Dims sizes, const char *noun) {
    REQUIRE(is_none(x) || dims_equal(&type_of(x)->sizes, &sizes), SJ_ERROR_SHAPE,
            "%s must have sizes %s, but is %s", noun, Describe(sizes), Describe(x));
}

void require_same_dtype(Trace *t, Value a, Value b) {
    REQUIRE(is_none(b) || dtype_of(a) == dtype_of(b), SJ_ERROR_DTYPE, "dtypes differ: %s and %s", Describe(a),
            Describe(b));
}

Value checked_number(Trace *t, Value number, Value holds, const char *message) {
    if (!is_static_number(holds))
        return Call("aten._local_scalar_dense",
                    Call("stepjit.require", Cast(number, dtype_of(number)), Cast(holds, SJ_BOOL), message));
    REQUIRE(sym_decide(as_sym(t, holds)), SJ_ERROR_ARGUMENT, "%s, not %s", message, Describe(number));
    return number;
}

Value checked_probability(Trace *t, Value p) {
    return checked_number(t, p, And(Ge(p, 0), Le(p, 1)), "a probability must be between 0 and 1");
}

bool wants(Value output_mask, int index) {
    REQUIRE(index < output_mask.count, SJ_ERROR_ARGUMENT, "the output mask has no entry %d", index);
    return value_is(output_mask.items[index], true);
}

Value only(Trace *t, int index, int count) {
    Value mask = value_nest(t->arena, VALUE_LIST, NULL, count);
    for (int i = 0; i < count; i++) mask.items[i] = value_bool(i == index);
    return mask;
}
