// Short sequences of primitives that autograd needs, and that compositions use too.
#include "lib/trace/call.h"

Value full(Trace *t, Dims sizes, Value number, sj_dtype dtype) {
    return Call("stepjit.full.default", number, sizes, value_dtype(dtype));
}

Value zeros_like(Trace *t, Value x) {
    return Full(sizes_of(x), 0, dtype_of(x));
}

Value convert_to(Trace *t, Value x, sj_dtype dtype) {
    if (is_number(x)) return Full((Dims){0}, x, dtype);
    return dtype_of(x) == dtype ? x : Call("stepjit.convert.default", x, value_dtype(dtype));
}

Value cast(Trace *t, Value x, sj_dtype dtype) {
    REQUIRE(!is_complex(x) || dtype_is_complex(dtype) || dtype == SJ_BOOL, SJ_ERROR_DTYPE,
            "%s cannot become %s without losing its imaginary part", Describe(x), sj_dtype_name(dtype));
    return convert_to(t, x, dtype);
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

Value conjugate(Trace *t, Value x) {
    if (x.kind == VALUE_COMPLEX) return value_complex(t->arena, x.parts[0], -x.parts[1]);
    return is_complex(x) ? Call("stepjit.conjugate.default", x) : x;
}

Value resolve_conjugate(Trace *t, Value x) {
    return is_conjugate_view(x) ? dense_copy(t, x) : x;
}

Value as_pairs(Trace *t, Value x) {
    return is_complex(x) ? Call("aten.view_as_real.default", resolve_conjugate(t, x)) : x;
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

static const Type *unconjugated(Trace *t, const Type *type) {
    Type *plain = arena_copy(t->arena, type, sizeof *type);
    plain->is_conjugate = false;
    return plain;
}

Value read_window(Trace *t, Value root, const Type *frame, const Type *window) {
    if (type_same_window(frame, window)) return root;
    if (frame->is_conjugate) return read_window(t, conjugate(t, root), unconjugated(t, frame), window);
    if (window->is_conjugate) return conjugate(t, read_window(t, root, frame, unconjugated(t, window)));
    if (frame->dtype != window->dtype) {
        Value reals = read_window(t, as_pairs(t, root), type_as_pairs(t->arena, frame),
                                  type_as_pairs(t->arena, window));
        return dtype_is_complex(window->dtype) ? Call("aten.view_as_complex", reals) : reals;
    }
    return Call("stepjit.window", root, window->sizes, window->strides,
                sym_sub(window->offset, frame->offset));
}

Value write_window(Trace *t, Value root, const Type *frame, const Type *window, Value contents) {
    contents = convert_to(t, contents, window->dtype);
    if (!dims_same(&type_of(contents)->sizes, &window->sizes)) contents = Expand(contents, window->sizes);
    if (type_same_window(frame, window)) return Call("stepjit.copy", contents, frame->strides);
    if (frame->is_conjugate)
        return conjugate(t, write_window(t, conjugate(t, root), unconjugated(t, frame), window, contents));
    if (window->is_conjugate)
        return write_window(t, root, frame, unconjugated(t, window), conjugate(t, contents));
    if (frame->dtype != window->dtype) {
        Value reals = write_window(t, as_pairs(t, root), type_as_pairs(t->arena, frame),
                                   type_as_pairs(t->arena, window), as_pairs(t, contents));
        return dtype_is_complex(frame->dtype) ? Call("aten.view_as_complex", reals) : reals;
    }
    return Call("stepjit.overwrite", root, contents, window->strides, sym_sub(window->offset, frame->offset));
}
