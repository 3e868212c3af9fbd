// Variances, norms and distances.
#include <math.h>

#include "lib/ops/define.h"

// The arguments of var, std, var_mean and std_mean in any of their overloads.
typedef struct Spread {
    Value x, keepdim, degrees_of_freedom;
    DimSet dims;
    bool is_root, has_mean;
} Spread;

static Spread read_spread(Trace *t, const Op *op, const Value *args) {
    Spread spread = {args[0], .is_root = op->short_name[0] == 's', .has_mean = op->short_name[3] == '_'};
    require_real(t, spread.x);
    bool has_dims = op->parameter_count > 2;
    Value correction = args[has_dims ? 2 : 1];
    spread.dims = as_dim_set(has_dims ? args[1] : NONE, rank_of(spread.x));
    spread.keepdim = has_dims ? args[3] : NONE;
    spread.degrees_of_freedom =
        Maximum(Sub(reduced_count(t, spread.x, spread.dims), is_none(correction) ? Lift(1) : correction), 0);
    return spread;
}

static Value mean_of(Trace *t, Value x, DimSet dims) {
    return Div(Sum(x, dims), reduced_count(t, x, dims));
}

// Two passes in f64, so that neither a large mean nor squares beyond the range of f32 do harm.
static Value compose_spread(Trace *t, const Op *op, const Value *args) {
    Spread spread = read_spread(t, op, args);
    Value x = Cast(spread.x, SJ_F64), mean = mean_of(t, x, spread.dims), deviation = Sub(x, mean);
    Value variance = Div(Sum(Mul(deviation, deviation), spread.dims), spread.degrees_of_freedom);
    Value results = Tuple(spread.is_root ? Sqrt(variance) : variance, mean);
    FOR_EACH (result, results)
        *result = finish_reduction(t, Cast(*result, dtype_of(spread.x)), spread.dims, spread.keepdim);
    return spread.has_mean ? results : results.items[0];
}

// A reduction's result or its gradient, so that it broadcasts against `x`.
static Value with_kept_dims(Trace *t, Value reduced, Value x, DimSet dims) {
    Dims sizes = sizes_of(x);
    for (int d = 0; d < sizes.rank; d++)
        if (dim_in(dims, d)) sizes.at[d] = sym_int(t->symbols, 1);
    return Reshape(reduced, sizes);
}

// Zero where the divisor is, with no NaN for a further gradient to meet.
static Value divided_or_zero(Trace *t, Value x, Value divisor) {
    return Where(Eq(divisor, 0), 0, Div(x, Where(Eq(divisor, 0), 1, divisor)));
}

GRADIENT(spread_gradient) {
    Spread spread = read_spread(t, b->op, b->args);
    Value x = Widen(spread.x, dtype_of(spread.x)), grad = spread.has_mean ? b->grad.items[0] : b->grad;
    grad = spread.is_root ? divided_or_zero(t, grad, spread.has_mean ? b->result.items[0] : b->result)
                          : Mul(grad, 2);
    grad = Mul(Sub(x, mean_of(t, x, spread.dims)),
               Div(with_kept_dims(t, grad, x, spread.dims), spread.degrees_of_freedom));
    if (!spread.has_mean) return grad;
    return Add(grad,
               Div(with_kept_dims(t, b->grad.items[1], x, spread.dims), reduced_count(t, x, spread.dims)));
}

#define SPREAD(id, schema, text) \
    OPERATOR(id, "aten::" schema, .compose = compose_spread, .gradient = spread_gradient, .examples = text)
#define SPREADS(name, results)                                                                             \
    SPREAD(name, #name "(Tensor self, bool unbiased=True) -> " results, "x[n,4]; x[5], False");            \
    SPREAD(name##_dim,                                                                                     \
           #name ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> " results,     \
           "x[n,4], [0]; x[2,3], [-1], False, True");                                                      \
    SPREAD(name##_correction,                                                                              \
           #name ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "            \
                 "keepdim=False) -> " results,                                                             \
           "x[n,2,4], [0,2]; x[2,5], [1], correction=1.5, keepdim=True; x[0,3], correction=0; const x[]; " \
           "x[4]{2}; "                                                                                     \
           "const x[64]{300000,300001,300002,300003}; const x[8]{0,1e28,3e28}")

SPREADS(var, "Tensor");
SPREADS(std, "Tensor");
SPREADS(var_mean, "(Tensor, Tensor)");
SPREADS(std_mean, "(Tensor, Tensor)");

static double order_of_norm(Trace *t, Value order) {
    return sym_specialize(sym_promote(as_sym(t, order), NUMBER_REAL)).real;
}

static Value power(Trace *t, Value x, double exponent) {
    return Call("aten.pow.Tensor_Scalar", x, exponent);
}

GRADIENT(norm_gradient) {
    double order = order_of_norm(t, b->args[1]);
    Value x = Cast(b->args[0], dtype_of(b->result));
    DimSet dims = as_dim_set(b->args[2], rank_of(x));
    Value grad = with_kept_dims(t, b->grad, x, dims), norm = with_kept_dims(t, b->result, x, dims);
    if (order == 0) return NONE;
    if (order == 1) return Mul(Sign(x), grad);
    if (order == 2) return Mul(x, divided_or_zero(t, grad, norm));
    if (isinf(order)) {
        Value hits = Cast(Or(Eq(Abs(x), norm), Ne(x, x)), dtype_of(x));
        return Mul(Mul(Sign(x), hits), Div(grad, Sum(hits, dims)));
    }
    Value share = Where(Eq(x, 0), 1, divided_or_zero(t, Abs(x), norm));
    return Mul(Mul(Sign(x), power(t, share, order - 1)), grad);
}

static Value vector_norm(Trace *t, Value x, double order, Value dim_list) {
    DimSet dims = as_dim_set(dim_list, rank_of(x));
    if (order == 0) return Sum(Cast(Ne(x, 0), dtype_of(x)), dims);
    if (order == 2) return Sqrt(Sum(Mul(x, x), dims));
    if (isinf(order))
        return Call(order > 0 ? "aten.amax" : "aten.amin", Abs(x),
                    is_none(dim_list) ? Lift((Dims){0}) : dim_list, true);
    return power(t, Sum(power(t, Abs(x), order), dims), 1 / order);
}

COMPOSITE(
    vector_norm,
    "aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
    "ScalarType? dtype=None) -> Tensor",
    .gradient = norm_gradient,
    .examples =
        "x[n,4]; x[2,3], 1, [0], True; x[2,3], inf, [1]; x[5], -inf; x[5], 3.5; x[5], -1; x[4]{0,2}, 0; "
        "x[3]{0}; x[4]{0,-2,2,1}, inf; x[3]{0,1,2}, 0.5; x[3], dtype=torch.float64; x[]; x[0]; ! i32[2]") {
    require_real(t, args[0]);
    sj_dtype dtype = dtype_or(args[4], dtype_of(args[0]));
    Value norm = vector_norm(t, Widen(args[0], dtype), order_of_norm(t, args[1]), args[2]);
    return finish_reduction(t, Cast(norm, dtype), as_dim_set(args[2], rank_of(args[0])), args[3]);
}

COMPOSITE(norm, "aten::norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
          .examples = "x[n,4], None, [1]; x[2,3], 1, [0], True") {
    return Call("aten.linalg_vector_norm", args[0], is_none(args[1]) ? Lift(2) : args[1], args[2], args[3]);
}

SYNONYM(norm_of_all, "aten::norm.Scalar(Tensor self, Scalar p=2) -> Tensor", "aten.linalg_vector_norm",
        .examples = "x[n,4]");

static Value distance(Trace *t, Value a, Value b, Value order) {
    REQUIRE(order_of_norm(t, order) >= 0, SJ_ERROR_ARGUMENT, "p must not be negative, but is %s",
            Describe(order));
    return Call("aten.linalg_vector_norm", Sub(a, b), order, -1);
}

COMPOSITE(cdist, "aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
          .examples = "x[n,4], x[2,4], 2., None; x[2,2,3], x[3,3], 1., None; ! x[2,3], x[2,1], 2., None") {
    Value a = args[0], b = args[1];
    REQUIRE(rank_of(a) >= 2 && rank_of(b) >= 2 &&
                sym_equal(size_of(a, rank_of(a) - 1), size_of(b, rank_of(b) - 1)),
            SJ_ERROR_SHAPE, "expected rows of one length, got %s and %s", Describe(a), Describe(b));
    return distance(t, Unsqueeze(a, -2), Unsqueeze(b, -3), args[2]);
}

COMPOSITE(cdist_backward,
          "aten::_cdist_backward(Tensor grad_output, Tensor x1, Tensor x2, float p, Tensor cdist) -> Tensor",
          .examples = "f32[n,2], f32[n,4], f32[2,4], 2., f32[n,2](1..3); f32[2,2,3], f32[2,2,3], f32[2,3,3], "
                      "3., f32[2,2,3](1..3); f32[0,2,3], f32[2,4], f32[0,3,4], 1., f32[0,2,3]") {
    Value differences = Sub(Unsqueeze(args[1], -2), Unsqueeze(args[2], -3));
    if (!sym_decide(numel_of(differences))) return Full(sizes_of(args[1]), 0, dtype_of(args[1]));
    Value grad =
        norm_gradient(t, &(Backward){op, Tuple(differences, args[3], List(-1)).items, args[4], args[0]}, 0);
    return Call("aten.sum.dim_IntList", is_none(grad) ? zeros_like(t, differences) : grad, -2);
}

// The two rows of each pair, as indices for a gather.
//
// Counted from the last, pair k lies in the row r from the end for which r(r + 1)/2 <= k < (r + 1)(r + 2)/2.
static Value pairs_of_rows(Trace *t, Value x) {
    require_rank(t, x, 2, "the input");
    const Sym *rows = size_of(x, 0),
              *pairs = sym_floor_div(sym_mul(rows, sym_offset(rows, -1)), sym_int(t->symbols, 2));
    Value k = Cast(Sub(sym_offset(pairs, -1), positions(t, pairs, 0, 2)), SJ_F64);
    Value r = Floor(Div(Sub(Sqrt(Add(Mul(k, 8), 1)), 1), 2));
    Value first = Sub(sym_offset(rows, -2), r),
          second = Sub(sym_offset(rows, -1), Sub(k, Div(Mul(r, Add(r, 1)), 2)));
    return Tuple(Cast(first, SJ_I64), Cast(second, SJ_I64));
}

COMPOSITE(pdist, "aten::_pdist_forward(Tensor self, float p=2.) -> Tensor",
          .examples = "x[n,4]; x[6,2], 1.; x[1,2]") {
    const Value *rows = pairs_of_rows(t, args[0]).items;
    return distance(t, Call("stepjit.gather", args[0], 0, rows[0]),
                    Call("stepjit.gather", args[0], 0, rows[1]), args[1]);
}

COMPOSITE(pdist_backward,
          "aten::_pdist_backward(Tensor grad_output, Tensor self, float p, Tensor pdist) -> Tensor",
          .examples = "f32[6], f32[4,n], 2., f32[6](1..3); f32[3], f32[3,2], 3., f32[3](1..3); f32[0], "
                      "f32[1,2], 1., f32[0]") {
    Value x = args[1], zeros = Full(sizes_of(x), 0, dtype_of(x));
    const Value *rows = pairs_of_rows(t, x).items;
    Value differences = Sub(Call("stepjit.gather", x, 0, rows[0]), Call("stepjit.gather", x, 0, rows[1]));
    Value grad =
        norm_gradient(t, &(Backward){op, Tuple(differences, args[2], List(-1)).items, args[3], args[0]}, 0);
    if (is_none(grad)) return zeros;
    return Call("stepjit.scatter", Call("stepjit.scatter", zeros, 0, rows[0], grad, "sum"), 0, rows[1],
                Neg(grad), "sum");
}

static DimSet all_but(Value x, Value dim) {
    return all_dims(rank_of(x)) & ~(1U << as_dim(dim, rank_of(x)));
}

COMPOSITE(weight_norm, "aten::_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
          .examples = "x[n,2,4], x[n,1,1]; x[3,4], x[1,4], 1") {
    require_real(t, args[0]);
    sj_dtype dtype = dtype_of(args[0]);
    Value v = Widen(args[0], dtype), norm = Sqrt(Sum(Mul(v, v), all_but(v, args[2])));
    Value weight = Mul(v, Div(Reshape(args[1], sizes_of(norm)), norm));
    return Tuple(contiguous(t, Cast(weight, dtype)), View(norm, sizes_of(args[1])));
}

COMPOSITE(weight_norm_backward,
          "aten::_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor "
          "saved_norms, int dim) -> (Tensor, Tensor)",
          .examples = "f32[n,2,4], f32[n,2,4], f32[n,1,1], f32[n,1,1](1..3), 0") {
    sj_dtype dtype = dtype_of(args[1]);
    Value grad = Widen(args[0], dtype), v = Widen(args[1], dtype),
          along = Sum(Mul(grad, v), all_but(v, args[4]));
    Value norm = Reshape(args[3], sizes_of(along)), of_g = Div(along, norm);
    Value of_v = Mul(Sub(grad, Mul(v, Div(of_g, norm))), Div(Reshape(args[2], sizes_of(along)), norm));
    return Tuple(contiguous(t, Cast(of_v, dtype)), Reshape(Cast(of_g, dtype), sizes_of(args[2])));
}

COMPOSITE(logsumexp, "aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
          .examples =
              "x[n,4], [1]; x[2,3](500..900), [0,1], True; x[3,2]{-inf,-inf,inf,1,nan,1}, [1]; x[2,0], [1]") {
    sj_dtype dtype = common_real_dtype(args, 1);
    DimSet dims = as_dim_set(args[1], rank_of(args[0]));
    Value x = Widen(args[0], dtype), peak = Max(Detach(x), dims);
    peak = Where(Call("aten.isinf", peak), 0, peak);
    return finish_reduction(t, Cast(Add(Log(Sum(Exp(Sub(x, peak)), dims)), peak), dtype), dims, args[2]);
}
