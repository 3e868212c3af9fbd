// Subscripts that are tensors: x[rows, :, columns] and x[mask] = values.
//
// The subscripted dimensions are brought together and merged into one, which the primitives then index.
#include "lib/ops/define.h"

typedef struct Subscript {
    Order order;        // brings the subscripted dimensions together: where they are, or else to the front
    int first, count;   // of those dimensions, in that order
    Value self, merged; // permuted, and then with those dimensions as one
} Subscript;

static bool is_mask(Value index) {
    return !is_none(index) && dtype_of(index) <= SJ_U8;
}

// `sizes` with `count` dimensions from `first` replaced by `middle`.
static Dims spliced(Dims sizes, int first, int count, Dims middle) {
    while (count--) dims_remove(&sizes, first);
    for (int d = 0; d < middle.rank; d++) dims_insert(&sizes, first + d, middle.at[d]);
    return sizes;
}

static Dims single(const Sym *size) {
    return (Dims){1, {size}};
}

static Subscript read_subscript(Trace *t, Value self, Value indices) {
    DimSet dims = 0;
    int next = 0, rank = rank_of(self);
    FOR_EACH (index, indices) {
        int width = is_mask(*index) ? rank_of(*index) : 1;
        REQUIRE(next + width <= rank, SJ_ERROR_SHAPE, "too many indices for %s: %s", Describe(self),
                Describe(indices));
        if (!is_none(*index)) dims |= all_dims(width) << next;
        next += width;
    }
    REQUIRE(dims, SJ_ERROR_ARGUMENT, "the indices %s subscript no dimension", Describe(indices));
    Subscript subscript = {order_identity(rank), __builtin_ctz(dims), __builtin_popcount(dims)};
    if (dims != all_dims(subscript.count) << subscript.first) {
        subscript.first = 0;
        for (int d = 0, front = 0, back = subscript.count; d < rank; d++)
            subscript.order.at[dim_in(dims, d) ? front++ : back++] = d;
    }
    subscript.self = permute(t, self, subscript.order);
    subscript.merged = Call("aten.flatten.using_ints", subscript.self, subscript.first,
                            subscript.first + subscript.count - 1);
    return subscript;
}

// Positions in the merged dimension, with the sizes that the indices broadcast to.
static Value merged_positions(Trace *t, const Subscript *subscript, Value indices) {
    Value position = NONE;
    int dim = subscript->first;
    FOR_EACH (item, indices) {
        if (is_none(*item)) continue;
        REQUIRE(!is_mask(*item), SJ_ERROR_UNSUPPORTED,
                "a mask that is assigned through must be the only index; use nonzero, where or masked_fill");
        REQUIRE(!dtype_is_inexact(dtype_of(*item)), SJ_ERROR_DTYPE, "an index must be of integers, not %s",
                Describe(*item));
        const Sym *size = size_of(subscript->self, dim++);
        Value index = Cast(*item, SJ_I64);
        index = Call("stepjit.require", index, And(Ge(index, Neg(size)), Lt(index, size)),
                     "index {} is out of range for size {}", size);
        index = Where(Lt(index, 0), Add(index, size), index);
        position = is_none(position) ? index : Add(Mul(position, size), index);
    }
    return position;
}

// `x` as a vector that lies along the merged dimension.
static Value along_merged(Trace *t, const Subscript *subscript, Value x) {
    Dims sizes = dims_filled(rank_of(subscript->merged), sym_int(t->symbols, 1));
    sizes.at[subscript->first] = numel_of(x);
    return Reshape(x, sizes);
}

// As for a pointwise operator on the dimensions that are not subscripted, and on the indices.
static Dims selection_strides(Trace *t, const Subscript *subscript, Value indices, Dims sizes,
                              int index_rank) {
    Dims *strides = NEW_ARRAY(t->arena, Dims, indices.count + 1),
         none = dims_filled(index_rank, sym_int(t->symbols, 0));
    const Type *self = type_of(subscript->self);
    int count = 0;
    strides[count++] = spliced(self->strides, subscript->first, subscript->count, none);
    FOR_EACH (index, indices) {
        if (is_none(*index)) continue;
        Dims own =
            strides_broadcast(t->symbols, &type_of(*index)->sizes, &type_of(*index)->strides, index_rank);
        strides[count++] =
            spliced(dims_filled(sizes.rank, sym_int(t->symbols, 0)), subscript->first, index_rank, own);
    }
    Order order = order_of_strides(&sizes, strides, count);
    return strides_in_order(&sizes, &order);
}

static bool has_mask(const Value *args) {
    FOR_EACH (index, args[1])
        if (is_tensor(*index) && is_mask(*index)) return true;
    return false;
}

// The indices, with the coordinates of each mask's true elements in its place.
static Value with_coordinates(Trace *t, Value self, Value indices) {
    Vec(Value) items = {0};
    FOR_EACH (index, indices) {
        if (!is_tensor(*index) || !is_mask(*index)) {
            PUSH(t->arena, items, *index);
            continue;
        }
        REQUIRE(rank_of(*index), SJ_ERROR_UNSUPPORTED, "a 0-d mask cannot select; use where");
        Value coordinates = coordinates_of_nonzero(t, *index);
        for (int d = 0; d < rank_of(*index); d++) {
            REQUIRE(items.count < rank_of(self) && sym_equal(size_of(*index, d), size_of(self, items.count)),
                    SJ_ERROR_SHAPE, "the mask %s does not fit %s", Describe(*index), Describe(self));
            PUSH(t->arena, items, Call("aten.select.int", coordinates, 1, d));
        }
    }
    return value_nest(t->arena, VALUE_LIST, items.items, items.count);
}

COMPOSITE(
    index, "aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", .is_inlined = has_mask,
    .examples =
        "x[4,3], [i64[n,2](-4..4)]; x[2,3,4], [None, i64[2,1](0..3), i32[n](-4..4)]; "
        "x[2,3,4], [i64[2](0..2), None, i64[](0..4)]; x[3,2], [i64[0]]; x[2,3,4]@210, [None, i64[2](0..3)]; "
        "x[n,3], [b8[n]]; x[2,n,3], [None, b8[n,3]]; x[4,3], [b8[4]{0}]; x[4,3], [b8[4]{1,0}, i64[1]{2}]; "
        "! x[3], [i64[1]{3}]; ! x[3], [i64[1]{-4}]; ! x[3], [i64[1]{0}, i64[1]{0}]; ! x[3], [f32[1]]; "
        "! x[3], [b8[2]]") {
    if (has_mask(args)) return Call("aten.index.Tensor", args[0], with_coordinates(t, args[0], args[1]));
    Subscript subscript = read_subscript(t, args[0], args[1]);
    Value position = merged_positions(t, &subscript, args[1]);
    Dims sizes = spliced(sizes_of(subscript.merged), subscript.first, 1, sizes_of(position));
    Value found =
        Call("stepjit.gather", subscript.merged, subscript.first, along_merged(t, &subscript, position));
    return with_strides(t, View(found, sizes),
                        selection_strides(t, &subscript, args[1], sizes, rank_of(position)));
}

SYNONYM(unsafe_index, "aten::_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
        "aten.index.Tensor", .examples = "x[4,3], [i64[n](0..4)]");

static Value put_at_positions(Trace *t, const Subscript *subscript, Value indices, Value values,
                              bool accumulates) {
    Value position = merged_positions(t, subscript, indices);
    Dims sizes = sizes_of(subscript->merged);
    values = Expand(values, spliced(sizes, subscript->first, 1, sizes_of(position)));
    values = Reshape(values, spliced(sizes, subscript->first, 1, single(numel_of(position))));
    return Call("stepjit.scatter", subscript->merged, subscript->first, along_merged(t, subscript, position),
                values, accumulates ? "sum" : "replace");
}

// For each true element of `mask` along `dim`, the next entry of `values`. `comparison` must hold between the
// number of those elements and that of the entries.
static Value dealt_out(Trace *t, Value values, int dim, Value mask, const char *comparison) {
    const Sym *available = size_of(values, dim);
    Value wanted = Call("aten.sum", mask);
    Call("stepjit.require", wanted, Call(comparison, wanted, available),
         "the mask selects {} elements, but there are {} values", available);
    if (!sym_decide(available)) return Cast(0, dtype_of(values));
    return Call("stepjit.gather", values, dim, Sub(Call("aten.cumsum", mask, dim), 1));
}

static Value put_under_mask(Trace *t, const Subscript *subscript, Value mask, Value values,
                            bool accumulates) {
    for (int d = 0; d < rank_of(mask); d++)
        REQUIRE(sym_equal(size_of(mask, d), size_of(subscript->self, subscript->first + d)), SJ_ERROR_SHAPE,
                "the mask %s does not fit %s", Describe(mask), Describe(subscript->self));
    Value self = subscript->merged;
    int own_dim = subscript->first + rank_of(values) - rank_of(self);
    const Sym *one = sym_int(t->symbols, 1), *count = own_dim < 0 ? one : size_of(values, own_dim);
    values = Expand(values, spliced(sizes_of(self), subscript->first, 1, single(count)));
    mask = along_merged(t, subscript, Cast(mask, SJ_BOOL));
    if (!sym_equal(count, one)) values = dealt_out(t, values, subscript->first, mask, "aten.eq.Tensor");
    return Where(mask, accumulates ? Add(self, values) : values, self);
}

COMPOSITE(index_put,
          "aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples =
              "x[4,3], [i64[n](-4..4)], x[n,3], True; x[2,3,4], [i64[2]{1,0}, None, i64[2,1]{-1,0}], x[3]; "
              "x[3,4]@10, [None, i32[2]{3,1}], x[3,2]; x[n,4], [b8[n,4]], x[]; x[2,4,2], [None, "
              "b8[4]{1,0,1,1}], x[3,2], True; "
              "! x[3], [i64[1]{3}], x[]; ! x[3], [b8[3]{1}], x[2]; ! x[3], [i64[2]{0,1}], x[3]") {
    Subscript subscript = read_subscript(t, args[0], args[1]);
    Value values = args[2], only = NONE;
    if (is_number(values) || rank_of(values) == 0) values = Cast(values, dtype_of(args[0]));
    REQUIRE(dtype_of(values) == dtype_of(args[0]), SJ_ERROR_DTYPE, "dtypes differ: %s and %s",
            Describe(args[0]), Describe(values));
    int given = 0;
    FOR_EACH (index, args[1])
        if (!is_none(*index) && given++ == 0) only = *index;
    bool accumulates = value_is(args[3], true);
    Value merged = given == 1 && is_mask(only)
                       ? put_under_mask(t, &subscript, only, values, accumulates)
                       : put_at_positions(t, &subscript, args[1], values, accumulates);
    Value result = permute(t, Reshape(merged, sizes_of(subscript.self)), order_inverse(&subscript.order));
    return with_strides(t, result, strides_for_format(t, args[0], NONE));
}

SYNONYM(
    unsafe_index_put,
    "aten::_unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
    "aten.index_put", .examples = "x[4,3], [i64[n](0..4)], x[n,3], True");

COMPOSITE(index_put_impl,
          "aten::_index_put_impl_(Tensor(a!) self, Tensor?[] indices, Tensor values, bool accumulate=False, "
          "bool unsafe=False) -> Tensor(a!)",
          .examples = "x[4,3], [i64[n](0..4)], x[n,3], True") {
    return Call("aten.index_put_", args[0], args[1], args[2], args[3]);
}

COMPOSITE(masked_scatter, "aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples = "x[n,4], b8[4], x[4,n]; x[2], b8[2]{0}, x[0]; ! x[3], b8[3]{1}, x[2]") {
    REQUIRE(dtype_of(args[0]) == dtype_of(args[2]), SJ_ERROR_DTYPE, "dtypes differ: %s and %s",
            Describe(args[0]), Describe(args[2]));
    Dims sizes = broadcast_sizes(t, args, 2);
    Value mask = Call("aten.flatten.using_ints", Expand(args[1], sizes));
    Value values = dealt_out(t, Flatten(args[2]), 0, mask, "aten.le.Tensor");
    return View(Where(mask, values, Reshape(Expand(args[0], sizes), sizes_of(mask))), sizes);
}

COMPOSITE(masked_scatter_backward,
          "aten::masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor",
          .examples = "const x[n,4], b8[n,4], [5,n]") {
    Dims sizes = as_dims(t, args[2]);
    const Sym *count = dims_product(t->symbols, &sizes);
    Value grad = Flatten(args[0]), mask = Reshape(Expand(args[1], sizes_of(args[0])), sizes_of(grad));
    // What the mask leaves out goes to a spare place at the end.
    Value places = Where(mask, Sub(Call("aten.cumsum", mask, 0), 1), count);
    Value gathered = Call("stepjit.scatter", Full(single(sym_offset(count, 1)), 0, dtype_of(grad)), 0, places,
                          grad, "replace");
    return View(Narrow(gathered, 0, 0, count), sizes);
}

COMPOSITE(take, "aten::take(Tensor self, Tensor index) -> Tensor",
          .examples = "x[3,4], i64[n,2](-12..12); ! x[2], i64[1]{2}") {
    return contiguous(t, Call("aten.index.Tensor", Flatten(args[0]), List(args[1])));
}

COMPOSITE(put, "aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples = "x[3,4], i64[n,2](-12..12), x[2n], True; x[3], i64[2]{2,0}, x[2]") {
    Value index = Flatten(args[1]), flat = Call("aten.index_put", Flatten(args[0]), List(index),
                                                Reshape(args[2], sizes_of(index)), args[3]);
    return with_strides(t, View(flat, sizes_of(args[0])), strides_for_format(t, args[0], NONE));
}

// Where the mask is false, the indices may be out of range.

static Value clamped_indices(Trace *t, Value self, Value indices) {
    indices = value_copy(t->arena, indices);
    for (int d = 0; d < indices.count; d++) {
        Value size = Call("aten.sym_size.int", self, d), *index = &indices.items[d];
        if (!is_none(*index)) *index = Minimum(Maximum(*index, Neg(size)), Sub(size, 1));
    }
    return indices;
}

COMPOSITE(masked_index,
          "aten::_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> Tensor",
          .examples = "x[4,3], b8[n,1]{1,0}, [i64[n]{2,9}], 1") {
    Value found = Call("aten.index.Tensor", args[0], clamped_indices(t, args[0], args[2]));
    return Call("aten.masked_fill.Scalar", found, Not(args[1]), args[3]);
}

COMPOSITE(masked_index_put,
          "aten::_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, Tensor "
          "values) -> Tensor",
          .examples = "x[4,3], b8[n,1]{1,0}, [i64[n]{2,9}], x[n,3]") {
    Value values = Call("aten.masked_fill.Scalar", args[3], Not(args[1]), 0);
    return Call("aten.index_put", args[0], clamped_indices(t, args[0], args[2]), values, (bool)true);
}
