// Views that are compositions of the primitive ones, and the operators that undo them.
#include "lib/ops/define.h"

// PyTorch leaves the aliasing out of these schemas, but has it all the same.
SYNONYM(unsafe_view, "aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", "aten.view",
        .traits = OP_ALIASES | OP_INLINE_FOR_GRADIENT, .examples = "x[n,4], [-1,2]");
SYNONYM(unsafe_split, "aten::unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]",
        "aten.split.Tensor", .traits = OP_ALIASES | OP_INLINE_FOR_GRADIENT, .examples = "x[n,6], 2, 1");

SYNONYM(unsafe_split_with_sizes,
        "aten::unsafe_split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
        "aten.split_with_sizes", .traits = OP_ALIASES | OP_INLINE_FOR_GRADIENT,
        .examples = "x[n,6], [2,4], 1");

SYNONYM(lift_fresh, "aten::lift_fresh(Tensor(a) self) -> Tensor(a)", "aten.alias", .examples = "x[n]");
SYNONYM(lift_fresh_copy, "aten::lift_fresh_copy(Tensor self) -> Tensor", "aten.clone", .examples = "x[n]");

COMPOSITE(detach_copy, "aten::detach_copy(Tensor self) -> Tensor", .examples = "i64[n,2]") {
    return Call("aten.clone", Detach(args[0]), value_name("torch.contiguous_format"));
}

COMPOSITE(contiguous,
          "aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,2]@10; x[2,3]") {
    // Whether it aliases can be told by a write, so this takes a guard.
    const Type *self = type_of(args[0]);
    Dims strides = strides_for_format(t, args[0], args[1]);
    if (sym_decide(strides_agree(t->symbols, &self->sizes, &self->strides, &strides))) return args[0];
    return Call("stepjit.copy", args[0], strides);
}

COMPOSITE(flatten, "aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,2,3], 1; x[2,3,2]@210, 0, 1; x[]; ! x[2,3], 1, 0") {
    Dims sizes = sizes_of(args[0]);
    int first = as_dim(args[1], sizes.rank), last = as_dim(args[2], sizes.rank);
    REQUIRE(first <= last, SJ_ERROR_ARGUMENT, "start_dim %d comes after end_dim %d", first, last);
    if (sizes.rank == 0) return View(args[0], List(1));
    for (; last > first; last--) {
        sizes.at[first] = sym_mul(sizes.at[first], sizes.at[last]);
        dims_remove(&sizes, last);
    }
    return Reshape(args[0], sizes);
}

static int existing_dim(Value x, Value dim) {
    REQUIRE(rank_of(x) > 0, SJ_ERROR_SHAPE, "a 0-d tensor has no dimension to take apart");
    return as_dim(dim, rank_of(x));
}

COMPOSITE(unflatten, "aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,6], -1, [2,-1]; ! x[4], 0, [3]") {
    int dim = existing_dim(args[0], args[1]);
    Dims sizes = sizes_of(args[0]),
         parts = sizes_of(View(Expand(Cast(0, SJ_BOOL), List(sizes.at[dim])), args[2]));
    dims_remove(&sizes, dim);
    for (int d = 0; d < parts.rank; d++) dims_insert(&sizes, dim + d, parts.at[d]);
    return View(args[0], sizes);
}

#define WITH_SIZES_OF_OTHER(name, text)                                                   \
    COMPOSITE(name##_as, "aten::" #name "_as(Tensor(a) self, Tensor other) -> Tensor(a)", \
              .traits = OP_INLINE, .examples = text) {                                    \
        return Call("aten." #name, args[0], sizes_of(args[1]));                           \
    }

WITH_SIZES_OF_OTHER(view, "x[n], f32[n,1]")
WITH_SIZES_OF_OTHER(reshape, "x[n,2], f32[2n]")
WITH_SIZES_OF_OTHER(expand, "x[2], f32[n,2]")

COMPOSITE(movedim, "aten::movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,2,4], 0, -1; x[2,3,4], 2, 1") {
    int rank = rank_of(args[0]), source = as_dim(args[1], rank), destination = as_dim(args[2], rank);
    Order order = {rank};
    for (int d = 0; d < rank; d++) {
        int among_others = d - (d > destination);
        order.at[d] = d == destination ? source : among_others + (among_others >= source);
    }
    return permute(t, args[0], order);
}

static Value squeezed(Trace *t, Value x, DimSet dims) {
    for (int d = 0; d < rank_of(x); d++)
        if (dim_in(dims, d) && !sym_equal(size_of(x, d), sym_int(t->symbols, 1))) dims &= ~(1U << d);
    return Call("aten.alias", drop_dims(t, x, dims & all_dims(rank_of(x))));
}

COMPOSITE(squeeze_dims, "aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
          .gradient = reshape_gradient, .examples = "x[1,n,1], [0,1,-1]; x[1,2], []") {
    return squeezed(t, args[0], args[1].count ? as_dim_set(args[1], rank_of(args[0])) : 0);
}

COMPOSITE(squeeze_dim, "aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
          .gradient = reshape_gradient, .examples = "x[n,1], -1; x[2,1], 0; x[], 0") {
    return squeezed(t, args[0], 1U << as_dim(args[1], rank_of(args[0])));
}

COMPOSITE(squeeze, "aten::squeeze(Tensor(a) self) -> Tensor(a)", .gradient = reshape_gradient,
          .examples = "x[1,n,1]") {
    return squeezed(t, args[0], all_dims(rank_of(args[0])));
}

static const Sym *from_start(Trace *t, Value position, const Sym *size) {
    const Sym *given = as_sym(t, position);
    return sym_decide(sym_lt(given, sym_int(t->symbols, 0))) ? sym_add(given, size) : given;
}

COMPOSITE(narrow, "aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,5], 1, -4, 3; ! x[3], 0, 2, 2") {
    int dim = existing_dim(args[0], args[1]);
    return Narrow(args[0], dim, from_start(t, args[2], size_of(args[0], dim)), args[3]);
}

GRADIENT(select_gradient) {
    return Call("aten.select_backward", b->grad, sizes_of(b->args[0]), b->args[1], b->args[2]);
}

COMPOSITE(select, "aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
          .gradient = select_gradient, .examples = "x[n,4,2], 1, 2; x[n], 0, -1; ! x[3], 0, 3; ! x[], 0, 0") {
    int dim = existing_dim(args[0], args[1]);
    const Sym *size = size_of(args[0], dim), *index = from_start(t, args[2], size);
    REQUIRE(sym_decide(sym_and(sym_le(sym_int(t->symbols, 0), index), sym_lt(index, size))), SJ_ERROR_SHAPE,
            "index %s is out of range for dimension %d of %s", Describe(args[2]), dim, Describe(args[0]));
    return drop_dims(t, Narrow(args[0], dim, index, 1), 1U << dim);
}

// The gradients of all pieces are joined at once, which takes time in proportion to the whole.
GRADIENT(split_gradient) {
    return Call("aten.cat", b->grad, b->args[2]);
}

COMPOSITE(split_with_sizes,
          "aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
          .gradient = split_gradient, .examples = "x[n,6], [1,0,5], 1; x[n+2], [n,2]; ! x[4], [1,2]") {
    int dim = existing_dim(args[0], args[2]);
    const Sym *start = sym_int(t->symbols, 0), *total = start;
    FOR_EACH (length, args[1]) total = sym_add(total, as_sym(t, *length));
    REQUIRE(sym_equal(total, size_of(args[0], dim)), SJ_ERROR_SHAPE,
            "sizes %s do not add up to dimension %d of %s", Describe(args[1]), dim, Describe(args[0]));
    Value pieces = value_nest(t->arena, VALUE_LIST, NULL, args[1].count);
    for (int i = 0; i < pieces.count; i++) {
        pieces.items[i] = Narrow(args[0], dim, start, args[1].items[i]);
        start = sym_add(start, as_sym(t, args[1].items[i]));
    }
    return pieces;
}

static Value list_of_length(Trace *t, const Sym *count) {
    enum { MAX_PIECES = 1 << 20 };
    REQUIRE(count->hint.integer <= MAX_PIECES, SJ_ERROR_UNSUPPORTED, "would give more than %d pieces",
            MAX_PIECES);
    return value_nest(t->arena, VALUE_LIST, NULL, (int)sym_specialize(count).integer);
}

COMPOSITE(split, "aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
          .gradient = split_gradient, .examples = "x[n,7], 3, -1; x[2n], n; x[0], 2; ! x[3], 0") {
    const Sym *size = size_of(args[0], existing_dim(args[0], args[2])), *each = as_sym(t, args[1]);
    const Sym *one = sym_int(t->symbols, 1);
    REQUIRE(sym_decide(sym_le(sym_min(size, one), each)), SJ_ERROR_ARGUMENT,
            "%s cannot be split into pieces of size %s", Describe(args[0]), sym_text(each));
    Value sizes = list_of_length(
        t, sym_max(sym_offset(sym_floor_div(sym_offset(size, -1), sym_max(each, one)), 1), one));
    FOR_EACH (length, sizes) *length = args[1];
    LAST(sizes) = Lift(sym_sub(size, sym_scale(each, sizes.count - 1)));
    return Call("aten.split_with_sizes", args[0], sizes, args[2]);
}

COMPOSITE(chunk, "aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
          .traits = OP_INLINE, .examples = "x[n,7], 3, 1; x[0], 2; ! x[3], 0") {
    int64_t chunks = args[1].number.integer;
    REQUIRE(chunks > 0, SJ_ERROR_ARGUMENT, "needs at least one chunk");
    const Sym *size = size_of(args[0], existing_dim(args[0], args[2]));
    if (sym_decide(size)) return Call("aten.split.Tensor", args[0], sym_ceil_div(size, chunks), args[2]);
    Value sizes = list_of_length(t, sym_int(t->symbols, chunks));
    FOR_EACH (length, sizes) *length = Lift(0);
    return Call("aten.split_with_sizes", args[0], sizes, args[2]);
}

GRADIENT(unbind_gradient) {
    return Call("aten.stack", b->grad, b->args[1]);
}

COMPOSITE(unbind, "aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
          .gradient = unbind_gradient, .examples = "x[n,3,2], -2; x[2]") {
    Value pieces = list_of_length(t, size_of(args[0], existing_dim(args[0], args[1])));
    for (int i = 0; i < pieces.count; i++) pieces.items[i] = Call("aten.select.int", args[0], args[1], i);
    return pieces;
}

GRADIENT(diagonal_gradient) {
    return Call("aten.diagonal_backward", b->grad, sizes_of(b->args[0]), b->args[1], b->args[2], b->args[3]);
}

COMPOSITE(diagonal, "aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
          .gradient = diagonal_gradient,
          .examples = "x[n,4]; x[3,2,4], -1, 2, 0; x[2,3], 5; ! x[2,2], 0, 1, -1") {
    const Type *self = type_of(args[0]);
    int row = as_dim(args[2], self->sizes.rank), column = as_dim(args[3], self->sizes.rank);
    REQUIRE(row != column, SJ_ERROR_SHAPE, "a diagonal needs two different dimensions");
    const Sym *zero = sym_int(t->symbols, 0), *offset = as_sym(t, args[1]);
    const Sym *down = sym_max(sym_scale(offset, -1), zero), *right = sym_max(offset, zero);
    const Sym *length = sym_min(sym_sub(self->sizes.at[row], down), sym_sub(self->sizes.at[column], right));
    Dims sizes = {0}, strides = {0};
    for (int d = 0; d < self->sizes.rank; d++) {
        if (d == row || d == column) continue;
        dims_push(&sizes, self->sizes.at[d]);
        dims_push(&strides, self->strides.at[d]);
    }
    dims_push(&sizes, sym_max(length, zero));
    dims_push(&strides, sym_add(self->strides.at[row], self->strides.at[column]));
    return Call("stepjit.window", args[0], sizes, strides,
                sym_add(sym_mul(down, self->strides.at[row]), sym_mul(right, self->strides.at[column])));
}

GRADIENT(unfold_gradient) {
    return Call("aten.unfold_backward", b->grad, sizes_of(b->args[0]), b->args[1], b->args[2], b->args[3]);
}

COMPOSITE(unfold, "aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
          .gradient = unfold_gradient, .examples = "x[n,7], 1, 3, 2; x[7,2], 0, 2, 3; ! x[3], 0, 4, 1") {
    int dim = existing_dim(args[0], args[1]);
    Dims sizes = sizes_of(args[0]), strides = type_of(args[0])->strides;
    const Sym *length = as_sym(t, args[2]), *step = as_sym(t, args[3]);
    REQUIRE(args[3].number.integer > 0 && sym_decide(sym_le(length, sizes.at[dim])), SJ_ERROR_SHAPE,
            "windows of %s in steps of %s do not fit dimension %d of %s", sym_text(length), sym_text(step),
            dim, Describe(args[0]));
    dims_push(&sizes, length);
    dims_push(&strides, strides.at[dim]);
    sizes.at[dim] = sym_offset(sym_floor_div(sym_sub(sizes.at[dim], length), step), 1);
    strides.at[dim] = sym_mul(strides.at[dim], step);
    return Call("stepjit.window", args[0], sizes, strides, 0);
}

// Each window's elements are added to the places that they came from.
COMPOSITE(
    unfold_backward,
    "aten::unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step) -> Tensor",
    .examples = "x[n,3,3], [n,7], 1, 3, 2") {
    Value zeros = Full(as_dims(t, args[1]), 0, dtype_of(args[0]));
    int dim = existing_dim(zeros, args[2]), rank = rank_of(zeros);
    require_rank(t, args[0], rank + 1, "the gradient");
    Order order = {rank + 1};
    for (int d = 0; d <= rank; d++) order.at[d] = d <= dim ? d : d == dim + 1 ? rank : d - 1;
    Value places = Call("aten.unfold", positions(t, size_of(zeros, dim), 0, 1), 0, args[3], args[4]);
    return Call("aten.index_add", zeros, dim, Flatten(places),
                Call("aten.flatten.using_ints", permute(t, args[0], order), dim, dim + 1));
}

// `self` with `contents` in the view of it that op->base takes with the further arguments.
static Value replace_view(Trace *t, const Op *op, Value self, Value contents, const Value *args) {
    Value view_args = value_nest(t->arena, VALUE_TUPLE, args + 1, op->parameter_count - 1);
    view_args.items[0] = self = with_strides(t, self, preserved_strides(t, self));
    return replace_part(t, self, trace_apply(t, op_named(op->base), view_args.items, view_args.count),
                        contents);
}

static Value compose_scatter(Trace *t, const Op *op, const Value *args) {
    return replace_view(t, op, args[0], args[1], args);
}

static Value compose_backward(Trace *t, const Op *op, const Value *args) {
    return replace_view(t, op, Full(as_dims(t, args[1]), 0, dtype_of(args[0])), args[0], args);
}

OPERATOR(select_scatter, "aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
         .compose = compose_scatter, .base = "aten.select.int",
         .examples = "x[n,4], x[n], 1, -1; ! x[2,3], x[2], 0, 0");
OPERATOR(slice_scatter,
         "aten::slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
         "SymInt step=1) -> Tensor",
         .compose = compose_scatter, .base = "aten.slice.Tensor",
         .examples = "x[n,7], x[n,3], 1, 1, None, 2; x[3,2]@10, x[3,2]");
OPERATOR(diagonal_scatter,
         "aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
         .compose = compose_scatter, .base = "aten.diagonal", .examples = "x[n,n+1], x[n], 1");
OPERATOR(select_backward,
         "aten::select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index) -> Tensor",
         .compose = compose_backward, .base = "aten.select.int", .examples = "x[n], [n,4], 1, -1");
OPERATOR(slice_backward,
         "aten::slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt end, "
         "SymInt step) -> Tensor",
         .compose = compose_backward, .base = "aten.slice.Tensor",
         .examples = "x[n,3], [n,7], 1, 1, 9223372036854775807, 2");
OPERATOR(diagonal_backward,
         "aten::diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, int dim2) "
         "-> Tensor",
         .compose = compose_backward, .base = "aten.diagonal", .examples = "x[n], [n+1,n], -1, 0, 1");

// A tensor's geometry never changes here, so these give a view, to be used from then on. The graphs that
// PyTorch records do just that.
static Value compose_reshaping(Trace *t, const Op *op, const Value *args) {
    REQUIRE(is_tensor(args[0]) && args[0].node->kind == NODE_CALL, SJ_ERROR_UNSUPPORTED,
            "cannot change the shape of a tensor from outside the step; use %s", op->base);
    return trace_apply(t, op_named(op->base), args, op->parameter_count);
}

#define RESHAPING(id, schema, base_name, text)                                                        \
    OPERATOR(id, schema " -> Tensor(a!)", OP_INLINE, .compose = compose_reshaping, .base = base_name, \
             .examples = text)

RESHAPING(transpose_in_place, "aten::transpose_(Tensor(a!) self, int dim0, int dim1)", "aten.transpose.int",
          "x[n,2,4], 0, -1");
RESHAPING(t_in_place, "aten::t_(Tensor(a!) self)", "aten.t", "x[n,2]");
RESHAPING(squeeze_in_place, "aten::squeeze_.dim(Tensor(a!) self, int dim)", "aten.squeeze.dim", "x[n,1], 1");
RESHAPING(unsqueeze_in_place, "aten::unsqueeze_(Tensor(a!) self, int dim)", "aten.unsqueeze", "x[n,2], 1");
RESHAPING(resize_in_place,
          "aten::resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None)",
          "stepjit.resize", "const x[n,4], [2,n]; const x[0], [2,3]");

// The start of `self`'s memory under other sizes. Only an empty tensor can grow.
COMPOSITE(resize,
          "stepjit::resize(Tensor(a) self, SymInt[] size, MemoryFormat? memory_format=None) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "const x[n,4], [2,n]; ! x[2], [3]") {
    Value empty = Call("aten.empty.memory_format", args[1], value_dtype(dtype_of(args[0])),
                       Keyword("memory_format", args[2]));
    if (dims_equal(&type_of(empty)->sizes, &type_of(args[0])->sizes) && is_none(args[2])) return args[0];
    if (!sym_decide(numel_of(args[0]))) return empty;
    return Call("stepjit.window", args[0], args[1], type_of(empty)->strides, 0);
}
