// Views: other geometries over the same storage. They have no evaluation, as they move no data.
#include "lib/ops/define.h"

PRIMITIVE(alias, "aten::alias(Tensor(a) self) -> Tensor(a)", .gradient = pass_gradient,
          .examples = "x[n,2]") {
    return type_of(args[0]);
}

PRIMITIVE(detach, "aten::detach(Tensor(a) self) -> Tensor(a)", .traits = OP_DETACHED, .examples = "x[n,2]") {
    return type_of(args[0]);
}

Order as_order(Value dims, int rank) {
    REQUIRE(dims.count == rank, SJ_ERROR_SHAPE, "%d dimensions are given for a tensor of rank %d", dims.count,
            rank);
    as_dim_set(dims, rank);
    Order order = {rank};
    for (int d = 0; d < rank; d++) order.at[d] = as_dim(dims.items[d], rank);
    return order;
}

GRADIENT(permute_gradient) {
    Order order = as_order(b->args[1], rank_of(b->grad));
    return permute(t, b->grad, order_inverse(&order));
}

PRIMITIVE(permute, "aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)", .gradient = permute_gradient,
          .examples = "x[n,2,4], [2,0,-2]; x[], []; ! x[2,2], [0,0]") {
    const Type *self = type_of(args[0]);
    Order order = as_order(args[1], self->sizes.rank);
    Dims sizes = dims_permuted(&self->sizes, &order), strides = dims_permuted(&self->strides, &order);
    return view_of(t, self, &sizes, &strides, NULL);
}

Value permute(Trace *t, Value x, Order order) {
    Value dims = value_nest(t->arena, VALUE_LIST, NULL, order.rank);
    for (int d = 0; d < order.rank; d++) dims.items[d] = value_int(order.at[d]);
    return Call("aten.permute.default", x, dims);
}

PRIMITIVE(expand, "aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
          .gradient = pass_gradient, .examples = "x[n,1], [2,-1,4]; x[], [n]; x[1], [0]; ! x[2], [3]") {
    const Type *self = type_of(args[0]);
    Dims sizes = as_dims(t, args[1]), strides = dims_filled(sizes.rank, sym_int(t->symbols, 0));
    int added = sizes.rank - self->sizes.rank;
    bool fits = added >= 0;
    for (int d = 0; fits && d < self->sizes.rank; d++) {
        const Sym *own = self->sizes.at[d], **size = &sizes.at[added + d];
        if (sym_is(*size, -1)) *size = own;
        if (sym_is(own, 1) && !sym_is(*size, 1)) continue;
        if (sym_equal(own, *size))
            strides.at[added + d] = self->strides.at[d];
        else
            fits = sym_equal(own, sym_int(t->symbols, 1));
    }
    REQUIRE(fits, SJ_ERROR_SHAPE, "%s does not broadcast to %s", Describe(args[0]), Describe(args[1]));
    return view_of(t, self, &sizes, &strides, NULL);
}

// Fills in a size of -1, and checks the number of elements.
static Dims resolve_sizes(Trace *t, Value self, Value requested) {
    Dims sizes = as_dims(t, requested);
    const Sym *count = numel_of(self), *known = sym_int(t->symbols, 1);
    int open = -1;
    for (int d = 0; d < sizes.rank; d++) {
        if (open < 0 && sym_is(sizes.at[d], -1))
            open = d;
        else
            known = sym_mul(known, sizes.at[d]);
    }
    if (open >= 0 && sym_decide(known)) sizes.at[open] = sym_floor_div(count, known);
    bool is_resolved = open < 0 || sizes.at[open]->hint.integer >= 0;
    REQUIRE(is_resolved && sym_equal(dims_product(t->symbols, &sizes), count), SJ_ERROR_SHAPE,
            "sizes %s do not fit the elements of %s", Describe(requested), Describe(self));
    return sizes;
}

static bool view_strides(Trace *t, const Type *self, const Dims *sizes, Dims *strides) {
    // A view that works for any sizes need not ask which of its dimensions happen to be contiguous.
    if (strides_reshape(t->symbols, &self->sizes, &self->strides, sizes, sym_same, strides)) return true;
    if (dims_are_produced(&self->sizes) || dims_are_produced(&self->strides))
        return false; // nor could it ask
    if (strides_reshape(t->symbols, &self->sizes, &self->strides, sizes, sym_equal, strides)) return true;
    // The strides of a dimension of size 0 or 1 mean nothing, so it may yet work for just such sizes.
    for (int d = 0; d < self->sizes.rank; d++)
        if (sym_decide(sym_lt(self->sizes.at[d], sym_int(t->symbols, 2)))) sym_specialize(self->sizes.at[d]);
    return strides_reshape(t->symbols, &self->sizes, &self->strides, sizes, sym_equal, strides);
}

PRIMITIVE(
    view, "aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", .gradient = reshape_gradient,
    .examples =
        "x[n,4], [2,-1]; x[2,3,4]@201, [6,2,2]; x[1], []; x[0,3], [3,0]; ! x[2,3]@10, [6]; ! x[5], [2,-1]") {
    const Type *self = type_of(args[0]);
    Dims sizes = resolve_sizes(t, args[0], args[1]), strides;
    REQUIRE(view_strides(t, self, &sizes, &strides), SJ_ERROR_SHAPE,
            "%s with strides %s cannot be viewed as %s; use reshape", Describe(args[0]),
            Describe(self->strides), Describe(sizes));
    return view_of(t, self, &sizes, &strides, NULL);
}

COMPOSITE(reshape, "aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", .traits = OP_INLINE,
          .examples = "x[n,4], [2,-1]; x[2,3]@10, [6]") {
    Value self = args[0];
    Dims sizes = resolve_sizes(t, self, args[1]), strides;
    if (!view_strides(t, type_of(self), &sizes, &strides))
        self = Call("aten.clone", self, value_name("torch.contiguous_format"));
    return View(self, sizes);
}

GRADIENT(narrow_gradient) {
    Value zeros = zeros_like(t, b->args[0]),
          part = Call("stepjit.narrow", zeros, b->args[1], b->args[2], b->args[3], b->args[4]);
    return write_window(t, zeros, type_of(zeros), type_of(part), b->grad);
}

PRIMITIVE(narrow,
          "stepjit::narrow(Tensor(a) self, int dim, SymInt start, SymInt length, SymInt step=1) -> Tensor(a)",
          .gradient = narrow_gradient, .examples = "x[n,7], 1, 1, 3, 2; ! x[3], 0, 2, 2") {
    const Type *self = type_of(args[0]);
    REQUIRE(self->sizes.rank > 0, SJ_ERROR_SHAPE, "a 0-d tensor cannot be sliced");
    int dim = as_dim(args[1], self->sizes.rank);
    const Sym *start = as_sym(t, args[2]), *length = as_sym(t, args[3]), *step = as_sym(t, args[4]);
    const Sym *zero = sym_int(t->symbols, 0), *last = sym_add(start, sym_mul(sym_offset(length, -1), step));
    const Sym *inside = sym_and(sym_le(zero, start), sym_lt(last, self->sizes.at[dim]));
    REQUIRE(sym_decide(sym_and(sym_lt(zero, step), inside)), SJ_ERROR_SHAPE,
            "%s entries from %s in steps of %s do not fit in dimension %d of %s", sym_text(length),
            sym_text(start), sym_text(step), dim, Describe(args[0]));
    Dims sizes = self->sizes, strides = self->strides;
    sizes.at[dim] = length;
    strides.at[dim] = sym_mul(strides.at[dim], step);
    return view_of(t, self, &sizes, &strides, sym_mul(start, self->strides.at[dim]));
}

static const Sym *decided_min(const Sym *a, const Sym *b) {
    return !sym_known(sym_le(b, a)) && sym_decide(sym_le(a, b)) ? a : b;
}

static const Sym *decided_max(const Sym *a, const Sym *b) {
    return decided_min(b, a) == b ? a : b;
}

// Whether a bound is clamped is guarded, since a slice of a slice would otherwise double the length of its
// size's expression. But x[:128] and x[-128:] are meant to be clamped on some calls and not on others.
static const Sym *slice_bound(Trace *t, Value bound, const Sym *size, bool is_end) {
    const Sym *zero = sym_int(t->symbols, 0);
    if (is_none(bound)) return is_end ? size : zero;
    const Sym *given = as_sym(t, bound);
    bool is_negative = sym_decide(sym_lt(given, zero));
    bool crops = is_negative != is_end && is_literal_number(bound) && size->kind == SYM_SYMBOL;
    return is_negative ? (crops ? sym_max : decided_max)(sym_add(given, size), zero)
                       : (crops ? sym_min : decided_min)(given, size);
}

COMPOSITE(
    slice,
    "aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1) "
    "-> Tensor(a)",
    .examples = "x[n,7], 1, 1, -1, 2; x[n+2], 0, -4; x[3], 0, 2, 1; x[n], 0, -99, 99; ! x[3], 0, 0, 2, 0") {
    REQUIRE(rank_of(args[0]) > 0, SJ_ERROR_SHAPE, "a 0-d tensor cannot be sliced");
    const Sym *size = size_of(args[0], as_dim(args[1], rank_of(args[0]))), *zero = sym_int(t->symbols, 0);
    const Sym *start = slice_bound(t, args[2], size, false), *end = slice_bound(t, args[3], size, true);
    const Sym *step = as_sym(t, args[4]), *extent = decided_max(sym_sub(end, start), zero);
    REQUIRE(sym_decide(sym_lt(zero, step)), SJ_ERROR_ARGUMENT, "the step must be positive, not %s",
            sym_text(step));
    const Sym *length = sym_offset(sym_floor_div(sym_offset(extent, -1), step), 1);
    return Call("stepjit.narrow", args[0], args[1], start, length, sym_is(length, 1) ? Lift(1) : args[4]);
}

GRADIENT(transpose_gradient) {
    return Transpose(b->grad, b->args[1], b->args[2]);
}

COMPOSITE(transpose, "aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
          .gradient = transpose_gradient, .examples = "x[n,2,4], 0, -1; x[], 0, 0") {
    int rank = rank_of(args[0]), a = as_dim(args[1], rank), b = as_dim(args[2], rank);
    Order order = order_identity(rank);
    order.at[a] = b;
    order.at[b] = a;
    return permute(t, args[0], order);
}

GRADIENT(t_gradient) {
    return Call("aten.t", b->grad);
}

COMPOSITE(t, "aten::t(Tensor(a) self) -> Tensor(a)", .gradient = t_gradient,
          .examples = "x[n,2]; x[2]; ! x[1,1,1]") {
    REQUIRE(rank_of(args[0]) <= 2, SJ_ERROR_SHAPE, "expected at most 2 dimensions, got %s",
            Describe(args[0]));
    return Transpose(args[0], 0, -1);
}

COMPOSITE(unsqueeze, "aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", .gradient = reshape_gradient,
          .examples = "x[n,2], -1; x[], 0; ! x[2], 2") {
    Dims sizes = sizes_of(args[0]);
    dims_insert(&sizes, as_dim(args[1], sizes.rank + 1), sym_int(t->symbols, 1));
    return View(args[0], sizes);
}

COMPOSITE(sym_size, "aten::sym_size.int(Tensor self, int dim) -> SymInt", .traits = OP_INLINE) {
    REQUIRE(rank_of(args[0]) > 0, SJ_ERROR_SHAPE, "a 0-d tensor has no sizes");
    return Lift(size_of(args[0], as_dim(args[1], rank_of(args[0]))));
}
