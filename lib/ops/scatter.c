// ATen's gather and scatter families, which index one dimension. Each checks its indices.
#include "lib/ops/define.h"

static Value at_least_1d(Trace *t, Value x) {
    return rank_of(x) ? x : Unsqueeze(x, 0);
}

// The corner of `x` that has the sizes of `index`, but for dimension `spared`, which may be -1 for none.
static Value corner(Trace *t, Value x, Value index, int spared) {
    require_rank(t, index, rank_of(x), "the index");
    for (int d = 0; d < rank_of(x); d++) {
        const Sym *wanted = size_of(index, d), *size = size_of(x, d);
        if (d == spared || (wanted->hint.integer == size->hint.integer && sym_equal(wanted, size))) continue;
        REQUIRE(sym_decide(sym_le(wanted, size)), SJ_ERROR_SHAPE,
                "the index %s is larger than %s in dimension %d", Describe(index), Describe(x), d);
        x = Narrow(x, d, 0, wanted);
    }
    return x;
}

// PyTorch lets an index without elements have any rank.
static bool is_void(Value index, Value self) {
    return rank_of(index) != rank_of(self) && !sym_decide(numel_of(index));
}

COMPOSITE(gather, "aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
          .out = "out",
          .examples = "x[n,4], 1, i64[n,6](0..4); x[3,4], 0, i64[2,1](0..3); x[], 0, i64[]{0}; x[2,3], 1, "
                      "i64[2,0]; x[2,3], 0, i64[0]; "
                      "! x[3], 0, i64[1]{3}; ! x[3], 0, i64[1]{-1}; ! x[2,2], 0, i64[1,3]{0}") {
    Value self = at_least_1d(t, args[0]), index = at_least_1d(t, args[2]);
    int dim = as_dim(args[1], rank_of(self));
    if (is_void(index, self)) return Full(sizes_of(index), 0, dtype_of(self));
    Value found = Call("stepjit.gather", corner(t, self, index, dim), dim,
                       checked_index(t, index, size_of(self, dim), "index"));
    return rank_of(args[2]) ? found : drop_dims(t, found, 1);
}

static Value like_self(Trace *t, Value result, Value self) {
    return rank_of(self) ? result : drop_dims(t, result, 1);
}

// stepjit.scatter rounds after each term. This one sums and multiplies half precision in f32, and rounds
// once.
static Value scatter_widely(Trace *t, Value self, int dim, Value index, Value source, const char *combine) {
    sj_dtype dtype = dtype_of(self);
    bool rounds = (same_string(combine, "sum") || same_string(combine, "prod")) && dtype_of(source) == dtype;
    if (!rounds) return Call("stepjit.scatter", self, dim, index, source, combine);
    return Cast(Call("stepjit.scatter", Widen(self, dtype), dim, index, Widen(source, dtype), combine),
                dtype);
}

// `source` is a tensor at least as large as the index, or a number.
static Value scatter(Trace *t, Value self, Value dim_argument, Value index, Value source,
                     const char *combine) {
    Value whole = at_least_1d(t, self);
    int dim = as_dim(dim_argument, rank_of(whole));
    if (is_void(at_least_1d(t, index), whole)) return contiguous(t, self);
    index = checked_index(t, at_least_1d(t, index), size_of(whole, dim), "index");
    source = is_tensor(source) ? corner(t, at_least_1d(t, source), index, -1)
                               : Full(sizes_of(index), source, dtype_of(self));
    if (corner(t, whole, index, dim).node == whole.node)
        return like_self(t, scatter_widely(t, whole, dim, index, source, combine), self);
    whole = contiguous(t, whole);
    Value part = corner(t, whole, index, dim);
    return like_self(t, replace_part(t, whole, part, scatter_widely(t, part, dim, index, source, combine)),
                     self);
}

#define SCATTER_EXAMPLES(more)                                                                \
    "x[n,5], 1, i64[n,3]{4,0,2,1}, x[n,4]" more "; x[3,4]@10, 0, i64[1,2](0..3), x[2,2]" more \
    "; x[], 0, i64[]{0}, x[]" more "; ! x[3], 0, i64[1]{3}, x[1]" more

COMPOSITE(scatter, "aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .examples = SCATTER_EXAMPLES("") "; ! x[3], 0, i64[2]{0}, x[1]") {
    return scatter(t, args[0], args[1], args[2], args[3], "replace");
}

SYNONYM(scatter_number, "aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
        "aten.scatter.src", .traits = OP_HAS_IN_PLACE, .examples = "x[n,5], -1, i64[n,2](0..5), 1");

COMPOSITE(scatter_add, "aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          USUAL_FORMS,
          .examples = SCATTER_EXAMPLES("") "; x[3], 0, i64[9](0..3), x[9]; x[2,3], 0, i64[0], x[0]") {
    return scatter(t, args[0], args[1], args[2], args[3], "sum");
}

COMPOSITE(scatter_combined,
          "aten::scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples = "const x[n,3], 1, i64[n,4](0..3), const x[n,4], reduce='multiply'") {
    bool adds = same_string(args[4].text, "add");
    REQUIRE(adds || same_string(args[4].text, "multiply"), SJ_ERROR_ARGUMENT,
            "'%s' is neither add nor multiply", args[4].text);
    return scatter(t, args[0], args[1], args[2], args[3], adds ? "sum" : "prod");
}

SYNONYM(
    scatter_combined_number,
    "aten::scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str reduce) -> Tensor",
    "aten.scatter.reduce", .traits = OP_HAS_IN_PLACE,
    .examples = "const x[n,3], 1, i64[n,4](0..3), 2, reduce='add'");

static const char *combiner_for(const char *reduction) {
    static const char *const names[][2] = {
        {"sum", "sum"}, {"mean", "sum"}, {"prod", "prod"}, {"amax", "max"}, {"amin", "min"}};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (same_string(reduction, names[i][0])) return names[i][1];
    fail(SJ_ERROR_ARGUMENT, "'%s' is none of sum, mean, prod, amax and amin", reduction);
}

static Value identity_of(const char *combine, sj_dtype dtype) {
    if (same_string(combine, "max")) return value_number(dtype_category(dtype), dtype_lowest(dtype));
    if (same_string(combine, "min")) return value_number(dtype_category(dtype), dtype_highest(dtype));
    return value_int(same_string(combine, "prod"));
}

#define REDUCE_EXAMPLES(reduction)                                                                 \
    "x[n,4], 1, i64[n,5](0..3), x[n,5], '" reduction "'; x[4], 0, i64[5](0..3), x[5], '" reduction \
    "', include_self=False; "

COMPOSITE(scatter_reduce,
          "aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool "
          "include_self=True) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples = REDUCE_EXAMPLES("mean") REDUCE_EXAMPLES("sum") REDUCE_EXAMPLES("prod")
              REDUCE_EXAMPLES("amax")
                  REDUCE_EXAMPLES("amin") "x[3]{2,0,3}, 0, i64[5]{0,1,2,2,0}, x[5]{0,4,0,0,5}, 'prod'; "
                                          "x[2]{1,0}, 0, i64[4]{0,1}, x[4]{1,2}, 'amax'") {
    Value self = args[0], dim = args[1], index = args[2];
    const char *combine = combiner_for(args[4].text);
    bool includes_self = value_is(args[5], true);
    if (!includes_self) self = scatter(t, self, dim, index, identity_of(combine, dtype_of(self)), "replace");
    Value result = scatter(t, self, dim, index, args[3], combine);
    if (!same_string(args[4].text, "mean")) return result;
    Value counts =
        Maximum(scatter(t, Full(sizes_of(self), includes_self, SJ_I64), dim, index, Lift(1), "sum"), 1);
    return dtype_is_real(dtype_of(self)) ? Div(result, counts)
                                         : Cast(Call("aten.floor_divide", result, counts), dtype_of(self));
}

// A vector of indices, checked and turned to lie along `dim` of `self`.
static Value index_along(Trace *t, Value self, int dim, Value index) {
    REQUIRE(rank_of(index) <= 1, SJ_ERROR_SHAPE, "the index must be a vector, not %s", Describe(index));
    Dims sizes = dims_filled(rank_of(self), sym_int(t->symbols, 1));
    sizes.at[dim] = numel_of(index);
    return View(checked_index(t, index, size_of(self, dim), "index"), sizes);
}

COMPOSITE(
    index_select, "aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", .out = "out",
    .examples = "x[4,3], 0, i64[n](0..4); x[2,3], -1, i32[](0..3); x[], 0, i64[1]{0}; ! x[2], 0, i64[1]{2}") {
    Value self = at_least_1d(t, args[0]);
    int dim = as_dim(args[1], rank_of(self));
    Value found = Call("stepjit.gather", self, dim, index_along(t, self, dim, args[2]));
    return rank_of(args[0]) ? found : View(found, (Dims){0});
}

static Value scatter_slices(Trace *t, const Value *args, Value source, const char *combine,
                            bool rounds_once) {
    Value self = at_least_1d(t, args[0]);
    int dim = as_dim(args[1], rank_of(self));
    Value index = index_along(t, self, dim, args[2]);
    source = at_least_1d(t, source);
    return like_self(t,
                     rounds_once ? scatter_widely(t, self, dim, index, source, combine)
                                 : Call("stepjit.scatter", self, dim, index, source, combine),
                     args[0]);
}

// Whether PyTorch hands an index_add to its kernel for scatter_add. Its others round after each term.
static bool is_scatter_add(const Value *args) {
    int rank = rank_of(args[0]), dim = as_dim(args[1], rank);
    return rank > 1 && (dim == 0 || dim == rank - 1) && dtype_of(args[2]) == SJ_I64 && value_is(args[4], 1);
}

COMPOSITE(index_add,
          "aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor",
          .traits = OP_HAS_IN_PLACE,
          .examples = "x[4,3], 0, i64[n](0..4), x[n,3]; x[2,3], 1, i32[2]{1}, x[2,2], alpha=-2") {
    Value source = value_is(args[4], 1) ? args[3] : Mul(args[3], args[4]);
    return scatter_slices(t, args, source, "sum", is_scatter_add(args));
}

COMPOSITE(index_copy, "aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .examples = "x[n,4], 1, i64[2]{3,0}, x[n,2]") {
    return scatter_slices(t, args, args[3], "replace", false);
}

COMPOSITE(index_fill,
          "aten::index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .examples = "x[n,4], 1, i64[3]{3,-4,3}, x[]") {
    Value self = at_least_1d(t, args[0]);
    int dim = as_dim(args[1], rank_of(self));
    Dims sizes = dims_filled(rank_of(self), sym_int(t->symbols, 1));
    sizes.at[dim] = size_of(self, dim);
    Value chosen = Call("aten.index_put", Full(as_dims(t, List(sizes.at[dim])), false, SJ_BOOL),
                        List(args[2]), Cast(true, SJ_BOOL));
    Value filled = like_self(t, Call("aten.masked_fill.Tensor", self, View(chosen, sizes), args[3]), args[0]);
    return with_strides(t, filled, strides_for_format(t, args[0], NONE));
}

SYNONYM(index_fill_number,
        "aten::index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
        "aten.index_fill.int_Tensor", .traits = OP_HAS_IN_PLACE, .examples = "x[4,n], 0, i64[2](0..4), 1");

COMPOSITE(one_hot, "aten::one_hot(Tensor self, int num_classes=-1) -> Tensor",
          .examples = "i64[n,2](0..4), 4; ! i64[1]{4}, 4") {
    REQUIRE(args[1].number.integer >= 0, SJ_ERROR_UNSUPPORTED,
            "needs num_classes, as a size cannot depend on data");
    const Sym *classes = as_sym(t, args[1]);
    return Cast(Eq(Unsqueeze(checked_index(t, args[0], classes, "class"), -1), positions(t, classes, 0, 1)),
                SJ_I64);
}

COMPOSITE(
    index_reduce,
    "aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool "
    "include_self=True) -> Tensor",
    .traits = OP_HAS_IN_PLACE,
    .examples =
        "x[4,3], 0, i64[n](0..4), x[n,3], 'amax'; x[2,3], 1, i64[2]{1}, x[2,2], 'mean', include_self=False") {
    Value self = at_least_1d(t, args[0]), source = at_least_1d(t, args[3]);
    int dim = as_dim(args[1], rank_of(self));
    Dims sizes = sizes_of(self);
    sizes.at[dim] = numel_of(args[2]);
    REQUIRE(dims_equal(&sizes, &type_of(source)->sizes), SJ_ERROR_SHAPE,
            "the source must have sizes %s, but is %s", Describe(sizes), Describe(source));
    Value index = Expand(index_along(t, self, dim, args[2]), sizes);
    return like_self(t, Call("aten.scatter_reduce.two", self, dim, index, source, args[4], args[5]), args[0]);
}
