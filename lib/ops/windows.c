// Windows: a tensor's memory read or replaced through arbitrary strides.
//
// Every view is a window on its storage's root, so these two primitives are all that it takes to give writes
// through views a functional meaning. Offsets count from the first element of `self`.
#include "lib/ops/define.h"

static void require_inside(Trace *t, const Type *frame, const Type *window) {
    const Sym *zero = sym_int(t->symbols, 0), *start = sym_sub(window->offset, frame->offset);
    const Sym *span = strides_span(t->symbols, &window->sizes, &window->strides);
    const Sym *room = strides_span(t->symbols, &frame->sizes, &frame->strides);
    const Sym *inside = sym_and(sym_le(zero, start), sym_le(sym_add(start, span), room));
    REQUIRE(sym_decide(sym_or(sym_eq(span, zero), inside)), SJ_ERROR_SHAPE,
            "sizes %s with strides %s at offset %s reach outside the tensor's %s elements",
            Describe(window->sizes), Describe(window->strides), sym_text(start), sym_text(room));
}

static Value laid_out_as(Trace *t, Value x, const Type *frame) {
    const Type *own = type_of(x);
    bool as_is = type_covers_root(own) && strides_same(&own->sizes, &own->strides, &frame->strides);
    return as_is ? x : Call("stepjit.copy", x, frame->strides);
}

// Where windows overlap, gradients add up: they are scattered to the addresses that were read.
static Value scatter_overlapping(Trace *t, const Type *frame, const Type *window, Value shift, Value grad) {
    int rank = window->sizes.rank;
    Value address = shift;
    for (int d = 0; d < rank; d++)
        address = Add(address, Mul(positions(t, window->sizes.at[d], d, rank), window->strides.at[d]));
    Dims span = {1, {strides_span(t->symbols, &frame->sizes, &frame->strides)}}, flat = {1, {numel_of(grad)}};
    Value sums = Call("stepjit.scatter", Full(span, 0, frame->dtype), 0, Reshape(address, flat),
                      Reshape(grad, flat), "sum");
    return Call("stepjit.window", sums, frame->sizes, frame->strides, 0);
}

GRADIENT(window_gradient) {
    const Type *self = type_of(b->args[0]), *window = type_of(b->result);
    if (!strides_are_injective(&window->sizes, &window->strides))
        return scatter_overlapping(t, self, window, b->args[3], b->grad);
    Value zeros = Call("stepjit.copy", zeros_like(t, b->args[0]), self->strides);
    return Call("stepjit.overwrite", zeros, b->grad, b->args[2], b->args[3]);
}

PRIMITIVE(window,
          "stepjit::window(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt offset) -> Tensor(a)",
          .traits = OP_ADDRESSES, .gradient = window_gradient, .examples = "x[n,4], [n,2], [4,2], 1") {
    const Type *self = type_of(args[0]);
    Dims sizes = as_dims(t, args[1]), strides = as_dims(t, args[2]);
    const Type *window = view_of(t, self, &sizes, &strides, as_sym(t, args[3]));
    require_inside(t, type_as_pairs(t->arena, self->storage->root->type), type_as_pairs(t->arena, window));
    return window;
}

EVALUATE(overwrite_evaluate) {
    Array whole = array_of(result), self = array_of(type_of(args[0])), contents = array_of(type_of(args[1]));
    array_copy(&whole, &self);
    if (array_count(&contents) == 0) return;
    Array part = contents;
    part.is_conjugate = false;
    for (int d = 0; d < part.rank; d++) part.strides[d] = hint_of(args[2].items[d]);
    part.data = (char *)whole.data + hint_of(args[3]) * (int64_t)sj_dtype_size(whole.dtype);
    array_copy(&part, &contents);
}

GRADIENT(overwrite_gradient) {
    Value grad = laid_out_as(t, b->grad, type_of(b->result)), strides = b->args[2], offset = b->args[3];
    if (arg == 1) return Call("stepjit.window", grad, sizes_of(b->args[1]), strides, offset);
    return Call("stepjit.overwrite", grad, zeros_like(t, b->args[1]), strides, offset);
}

// A copy of `self`, with its strides, in which the window of `contents`' sizes is replaced.
PRIMITIVE(overwrite,
          "stepjit::overwrite(Tensor self, Tensor contents, SymInt[] stride, SymInt offset) -> Tensor",
          .traits = OP_ADDRESSES, .evaluate = overwrite_evaluate, .gradient = overwrite_gradient,
          .examples = "x[n,4], x[n,2], [4,2], 1") {
    const Type *self = type_of(args[0]), *contents = type_of(args[1]);
    const Type *whole = fresh_tensor(t, self->dtype, &self->sizes, &self->strides);
    Dims strides = as_dims(t, args[2]);
    REQUIRE(self->dtype == contents->dtype, SJ_ERROR_DTYPE, "dtypes differ: %s and %s", Describe(args[0]),
            Describe(args[1]));
    require_inside(t, whole, view_of(t, whole, &contents->sizes, &strides, as_sym(t, args[3])));
    REQUIRE(strides_are_injective(&self->sizes, &self->strides) &&
                strides_are_injective(&contents->sizes, &strides),
            SJ_ERROR_SHAPE,
            "cannot write to %s, several of whose elements share one place in memory; clone it first",
            Describe(args[0]));
    return whole;
}

Value replace_part(Trace *t, Value whole, Value view, Value contents) {
    REQUIRE(dims_equal(&type_of(view)->sizes, &type_of(contents)->sizes), SJ_ERROR_SHAPE,
            "%s cannot take the place of %s", Describe(contents), Describe(view));
    return write_window(t, whole, type_of(whole), type_of(view), contents);
}

COMPOSITE(as_strided,
          "aten::as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> "
          "Tensor(a)",
          .traits = OP_INLINE_FOR_GRADIENT | OP_ADDRESSES,
          .examples = "x[n,4], [n,2], [4,2], 1; x[9], [3,4], [2,1]; ! x[3], [4], [1]") {
    const Sym *offset = type_of(args[0])->offset;
    if (!is_none(args[3])) offset = as_sym(t, args[3]);
    Value base =
        args[0].node->base ? value_node(args[0].node->base) : args[0]; // all that gradients may reach
    const Type *self = type_of(args[0]), *frame = type_of(base);
    if (frame->dtype != self->dtype || frame->is_conjugate != self->is_conjugate) {
        Dims sizes = as_dims(t, args[1]), strides = as_dims(t, args[2]);
        return read_window(t, base, frame, view_of(t, self, &sizes, &strides, sym_sub(offset, self->offset)));
    }
    return Call("stepjit.window", base, args[1], args[2], sym_sub(offset, type_of(base)->offset));
}

// PyTorch's gradient for `self` disagrees with finite differences, so the example leaves it out.
COMPOSITE(as_strided_scatter,
          "aten::as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, SymInt? "
          "storage_offset=None) -> Tensor",
          .examples = "const x[n,4], x[n,2], [n,2], [4,2], 1") {
    const Type *self = type_of(args[0]);
    Value whole = Call("stepjit.copy", args[0], self->strides);
    Value part = Call("stepjit.window", whole, args[2], args[3],
                      is_none(args[4]) ? Lift(0) : Sub(args[4], self->offset));
    return replace_part(t, whole, part, args[1]);
}
