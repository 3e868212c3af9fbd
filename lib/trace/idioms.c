// Short sequences of primitives that autograd needs, and that compositions use too.
#include "lib/trace/call.h"

Value full(Trace *t, Dims sizes, Value number, sj_dtype dtype) {
    return Call("stepjit.full.default", number, sizes, value_dtype(dtype));
}

Value zeros_like(Trace *t, Value x) {
    return Full(sizes_of(x), 0, dtype_of(x));
}

Value cast(Trace *t, Value x, sj_dtype dtype) {
    if (is_number(x)) return Full((Dims){0}, x, dtype);
    return dtype_of(x) == dtype ? x : Call("stepjit.convert.default", x, value_dtype(dtype));
}

Value cast_tensor(Trace *t, Value x, sj_dtype dtype) {
    return is_tensor(x) ? cast(t, x, dtype) : x;
}

Dims dense_strides(Value x) {
    const Type *type = type_of(x);
    Order order = order_of_strides(&type->sizes, &type->strides, 1);
    return strides_in_order(&type->sizes, &order);
}

Value dense_copy(Trace *t, Value x) {
    return Call("stepjit.copy.default", x, dense_strides(x));
}

Value reduce(Trace *t, const char *primitive, Value x, DimSet dims) {
    Dims list = {0};
    for (int d = 0; d < rank_of(x); d++)
        if (dim_in(dims, d)) dims_push(&list, sym_int(t->symbols, d));
    return list.rank ? Call(primitive, x, list) : x;
}

Value drop_dims(Trace *t, Value x, DimSet dims) {
    Dims sizes = sizes_of(x);
    for (int d = sizes.rank - 1; d >= 0; d--)
        if (dim_in(dims, d)) dims_remove(&sizes, d);
    return dims ? View(x, sizes) : x;
}

Value sum_to_sizes(Trace *t, Value x, Dims sizes) {
    int added = rank_of(x) - sizes.rank;
    INVARIANT(added >= 0);
    DimSet dims = all_dims(added);
    for (int d = 0; d < sizes.rank; d++)
        if (sym_is(sizes.at[d], 1) && !sym_is(size_of(x, added + d), 1)) dims |= 1U << (added + d);
    return drop_dims(t, Sum(x, dims), all_dims(added));
}

Value read_window(Trace *t, Value root, const Type *frame, const Type *window) {
    if (type_same_window(frame, window)) return root;
    return Call("stepjit.window", root, window->sizes, window->strides,
                sym_sub(window->offset, frame->offset));
}

Value write_window(Trace *t, Value root, const Type *frame, const Type *window, Value contents) {
    contents = Cast(contents, frame->dtype);
    if (!dims_same(&type_of(contents)->sizes, &window->sizes)) contents = Expand(contents, window->sizes);
    if (type_same_window(frame, window)) return Call("stepjit.copy", contents, frame->strides);
    return Call("stepjit.overwrite", root, contents, window->strides, sym_sub(window->offset, frame->offset));
}
