// Reductions. The primitives keep the dtype and the rank; promotion and keepdim are for the composites.
#include "lib/ops/define.h"

static const Type *reduction_infer(Trace *t, const Op *op, const Value *args) {
    Dims sizes = sizes_of(args[0]);
    DimSet dims = as_dim_set(args[1], sizes.rank);
    for (int d = 0; d < sizes.rank; d++)
        if (dim_in(dims, d)) sizes.at[d] = sym_int(t->symbols, 1);
    return fresh_tensor(t, dtype_of(args[0]), &sizes, NULL);
}

// Accumulates in the widest dtype of the category, with a pointwise primitive.
static void evaluate_with(const char *combiner, const Value *args, const Type *result, Number initial) {
    const Pointwise *combine = op_named(combiner)->pointwise;
    Array self = array_of(type_of(args[0])), out = array_of(result);
    sj_tensor *totals = tensor_zeros(dtype_widest(dtype_category(self.dtype)), out.rank, out.sizes);
    FOR_POSITIONS (index, &out) array_store(&totals->array, index, initial);
    FOR_POSITIONS (index, &self) {
        Number total = array_load(&totals->array, index, self.rank), x = array_load(&self, index, self.rank);
        array_store(&totals->array, index, pointwise_combine(combine, self.dtype, total, x));
    }
    array_copy(&out, &totals->array);
    sj_tensor_release(totals);
}

EVALUATE(sum_evaluate) {
    evaluate_with("aten.add.Tensor", args, result, (Number){0});
}

GRADIENT(sum_gradient) {
    return Expand(b->grad, sizes_of(b->args[0]));
}

OPERATOR(sum, "stepjit::sum(Tensor self, int[] dims) -> Tensor", .infer = reduction_infer,
         .evaluate = sum_evaluate, .gradient = sum_gradient, .examples = "x[n,4], [0]");

// Ties share the gradient.
GRADIENT(extremum_gradient) {
    Value hits = Cast(Eq(b->args[0], b->result), dtype_of(b->grad));
    return Mul(Div(b->grad, Sum(hits, as_dim_set(b->args[1], rank_of(hits)))), hits);
}

EVALUATE(max_evaluate) {
    evaluate_with("aten.maximum", args, result, dtype_lowest(result->dtype));
}

OPERATOR(max, "stepjit::max(Tensor self, int[] dims) -> Tensor", .infer = reduction_infer,
         .evaluate = max_evaluate, .gradient = extremum_gradient, .examples = "x[n,4], [1]");

EVALUATE(min_evaluate) {
    evaluate_with("aten.minimum", args, result, dtype_highest(result->dtype));
}

OPERATOR(min, "stepjit::min(Tensor self, int[] dims) -> Tensor", .infer = reduction_infer,
         .evaluate = min_evaluate, .gradient = extremum_gradient, .examples = "x[n,4], [0,1]");

Value finish_reduction(Trace *t, Value reduced, DimSet dims, Value keepdim) {
    return value_is(keepdim, true) ? reduced : drop_dims(t, reduced, dims);
}

const Sym *reduced_count(Trace *t, Value x, DimSet dims) {
    const Sym *count = sym_int(t->symbols, 1);
    for (int d = 0; d < rank_of(x); d++)
        if (dim_in(dims, d)) count = sym_mul(count, size_of(x, d));
    return count;
}

COMPOSITE(sum_dims,
          "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? "
          "dtype=None) -> Tensor",
          .examples = "x[n,4,3], [0,2]; x[2,3]@10, [-1], True; x[2,0], [1]; x[], [0]; x[2,3], None; x[2,3], "
                      "[]; x[5], [0], dtype=torch.int32; ! x[2], [1]; ! x[2], [0,0]") {
    sj_dtype own = dtype_of(args[0]);
    DimSet dims = as_dim_set(args[1], rank_of(args[0]));
    return finish_reduction(
        t, Sum(convert_to(t, args[0], dtype_or(args[3], dtype_is_inexact(own) ? own : SJ_I64)), dims), dims,
        args[2]);
}

COMPOSITE(sum_all, "aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          .examples = "x[n,7]; x[0]; i32[3], dtype=torch.float64") {
    return Call("aten.sum.dim_IntList", args[0], NONE, false, args[1]);
}

COMPOSITE(mean_dims,
          "aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          .examples = "x[n,4,3], [0,2]; x[2,3], [1], True; x[2,0], [1]; ! i32[2], [0]") {
    Value x = convert_to(t, args[0], dtype_or(args[3], dtype_of(args[0])));
    require_inexact(t, x);
    DimSet dims = as_dim_set(args[1], rank_of(x));
    Value mean = Div(Sum(Cast(x, dtype_arithmetic(dtype_of(x))), dims), reduced_count(t, x, dims));
    return finish_reduction(t, Cast(mean, dtype_of(x)), dims, args[2]);
}

COMPOSITE(mean_all, "aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          .examples = "x[n,7]; x[]; i32[3], dtype=torch.float32") {
    return Call("aten.mean.dim", args[0], NONE, false, args[1]);
}

static void require_elements(Trace *t, Value x, DimSet dims) {
    for (int d = 0; d < rank_of(x); d++)
        REQUIRE(!dim_in(dims, d) || sym_decide(size_of(x, d)), SJ_ERROR_SHAPE,
                "dimension %d of %s is empty, so it has no extremum", d, Describe(x));
}

COMPOSITE(amax, "aten::amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
          .examples = "x[n,4], [0]; x[2,3]{1,1,0}, [1], True; x[19]{1,2,nan}; ! x[0]") {
    DimSet dims = as_dim_set(args[1], rank_of(args[0]));
    require_elements(t, args[0], dims);
    return finish_reduction(t, Max(args[0], dims), dims, args[2]);
}

COMPOSITE(amin, "aten::amin(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
          .examples = "x[n,4], [0]; x[2,3]{1,0,0}, [1], True; x[19]{1,2,nan}; ! x[0]") {
    DimSet dims = as_dim_set(args[1], rank_of(args[0]));
    require_elements(t, args[0], dims);
    return finish_reduction(t, Min(args[0], dims), dims, args[2]);
}

// The first position that holds the extremum. A NaN is the extremum wherever there is one.
static Value position_of(Trace *t, const char *extremum, const Value *args) {
    Value x = args[0];
    int rank = rank_of(x), dim = is_none(args[1]) ? 0 : as_dim(args[1], rank);
    bool flattened = is_none(args[1]) || rank == 0;
    if (flattened) x = Reshape(x, List(numel_of(x)));
    DimSet dims = 1U << dim;
    require_elements(t, x, dims);
    Value hit = Or(Eq(x, reduce(t, extremum, x, dims)), Ne(x, x));
    Value first = Min(Where(hit, positions(t, size_of(x, dim), dim, rank_of(x)), INT64_MAX), dims);
    if (!flattened) return finish_reduction(t, first, dims, args[2]);
    return View(first, dims_filled(value_is(args[2], true) ? rank : 0, sym_int(t->symbols, 1)));
}

COMPOSITE(
    argmax, "aten::argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
    .traits = OP_REFUSES_BOOL,
    .examples = "x[n,4], 0; x[2,19]{1,2,nan,2,0}, 1, True; x[2,3]@10; x[]; x[2,2], None, True; ! x[0]") {
    return position_of(t, "stepjit.max", args);
}

COMPOSITE(argmin, "aten::argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
          .traits = OP_REFUSES_BOOL, .examples = "x[n,4], 0; x[2,19]{1,2,nan,2,0}, 1, True; x[4]{1,0}") {
    return position_of(t, "stepjit.min", args);
}

// Only the position that is reported gets a gradient.
GRADIENT(located_gradient) {
    Value x = b->args[0], grad = b->grad.items[0], where = b->result.items[1];
    if (rank_of(x) == 0) return grad;
    int dim = as_dim(b->args[1], rank_of(x));
    if (!value_is(b->args[2], true)) {
        grad = Unsqueeze(grad, dim);
        where = Unsqueeze(where, dim);
    }
    return Where(Eq(positions(t, size_of(x, dim), dim, rank_of(x)), where), grad, 0);
}

#define EXTREMUM(name, binary)                                                                             \
    COMPOSITE(name##_of_dim,                                                                               \
              "aten::" #name                                                                               \
              ".dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",         \
              .gradient = located_gradient,                                                                \
              .examples = "x[n,4], 0; x[2,4]{1,1,0,0}, 1, True; x[2,19]{1,2,nan}, 1; x[], 0; ! x[0], 0") { \
        return Tuple(Call("aten.a" #name, args[0], args[1], args[2]),                                      \
                     position_of(t, "stepjit." #name, args));                                              \
    }                                                                                                      \
    SYNONYM(name##_of_all, "aten::" #name "(Tensor self) -> Tensor", "aten.a" #name,                       \
            .examples = "x[n,4]; x[4]{1,0}");                                                              \
    SYNONYM(name##_of_two, "aten::" #name ".other(Tensor self, Tensor other) -> Tensor", binary,           \
            .examples = "x[n,4], x[4]")

EXTREMUM(max, "aten.maximum");
EXTREMUM(min, "aten.minimum");

COMPOSITE(aminmax,
          "aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
          .examples = "const x[n,4]; const x[2,3], dim=1, keepdim=True") {
    Value dims = is_none(args[1]) ? Lift((Dims){0}) : args[1];
    return Tuple(Call("aten.amin", args[0], dims, args[2]), Call("aten.amax", args[0], dims, args[2]));
}

// Unlike for other reductions, an empty list means no dimension. u8 stays u8.
static Value quantify(Trace *t, const Op *op, const Value *args) {
    Value x = args[0], list = op->parameter_count == 1     ? NONE
                              : is_literal_number(args[1]) ? List(args[1])
                                                           : args[1];
    DimSet dims = is_nest(list) && list.count == 0 ? 0 : as_dim_set(list, rank_of(x));
    Value truth = Cast(x, SJ_BOOL),
          answer = same_string(op->short_name, "any") ? Max(truth, dims) : Min(truth, dims);
    return finish_reduction(t, dtype_of(x) == SJ_U8 ? Cast(answer, SJ_U8) : answer, dims,
                            op->parameter_count == 1 ? NONE : args[2]);
}

#define QUANTIFIER(name)                                                                            \
    OPERATOR(name, "aten::" #name "(Tensor self) -> Tensor", .compose = quantify,                   \
             .examples = "x[n,4]{0,1}; b8[0]; b8[3]{0}; b8[3]{1}");                                 \
    OPERATOR(name##_dim, "aten::" #name ".dim(Tensor self, int dim, bool keepdim=False) -> Tensor", \
             .compose = quantify, .examples = "x[n,3]{0,0,0,1,2,3,0,1}, 1; b8[2,0], 1, True");      \
    OPERATOR(name##_dims,                                                                           \
             "aten::" #name ".dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",    \
             .compose = quantify,                                                                   \
             .examples = "x[n,2,2]{0,0,0,0,1,1,1,1,0}, [1,2]; b8[2,2], []; b8[2,2], None, True")

QUANTIFIER(any);
QUANTIFIER(all);

COMPOSITE(count_nonzero, "aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor",
          .examples = "x[n,4]{0,1,2}, [1]") {
    return Call("aten.sum.dim_IntList", Ne(args[0], 0), args[1]);
}

COMPOSITE(count_all_nonzero, "aten::count_nonzero(Tensor self, int? dim=None) -> Tensor",
          .examples = "x[n,4]{0,1,2}") {
    return Call("aten.sum.dim_IntList", Ne(args[0], 0), args[1]);
}

COMPOSITE(
    nansum,
    "aten::nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    .examples = "x[n,4], [1]; x[5]{1,nan}") {
    return Call("aten.sum.dim_IntList", Where(Ne(args[0], args[0]), false, args[0]), args[1], args[2],
                args[3]);
}

COMPOSITE(trace, "aten::trace(Tensor self) -> Tensor", .examples = "x[n,4]") {
    require_rank(t, args[0], 2, "the input");
    return Call("aten.sum", Call("aten.diagonal", args[0]));
}
