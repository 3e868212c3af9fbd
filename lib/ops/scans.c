// Running sums, products and extrema, and what follows from them.
#include "lib/ops/nn/nn.h"

#define Scan(x, dim, combine) Call("stepjit.scan", x, dim, combine)

EVALUATE(scan_evaluate) {
    Array self = array_of(type_of(args[0])), out = array_of(result), lines = out;
    const Pointwise *combine = scatter_combiner(args[2].text)->pointwise;
    int dim = as_dim(args[1], out.rank);
    lines.sizes[dim] = 1;
    FOR_POSITIONS (line, &lines) {
        Number total = {0};
        for (int64_t i = 0; i < out.sizes[dim]; i++) {
            line[dim] = value_is(args[3], true) ? out.sizes[dim] - 1 - i : i;
            Number x = array_load(&self, line, out.rank);
            array_store(&out, line, i == 0 ? x : pointwise_combine(combine, out.dtype, total, x));
            total = array_load(&out, line, out.rank);
        }
        line[dim] = 0;
    }
}

static Value scan_parts(Trace *t, const Backward *b, Part *part, const char *combine) {
    return Call("stepjit.scan", part(t, b->args[0]), b->args[1], combine, b->args[3]);
}

static Value collect_later(Trace *t, const Backward *b, int arg, Value x) {
    return Call("stepjit.scan", x, b->args[1], "sum", !b->args[3].number.integer);
}

GRADIENT(scan_gradient) {
    if (same_string(b->args[2].text, "sum")) return collect_later(t, b, arg, b->grad);
    REQUIRE(same_string(b->args[2].text, "prod"), SJ_ERROR_UNSUPPORTED, "a scan by '%s' has no gradient",
            b->args[2].text);
    return product_rule(t, b, arg, scan_parts, collect_later);
}

// Each element combined with those before it, one after another, in the tensor's own dtype.
PRIMITIVE(
    scan, "stepjit::scan(Tensor self, int dim, str combine, bool reverse=False) -> Tensor",
    .evaluate = scan_evaluate, .gradient = scan_gradient,
    .examples =
        "x[n,4], 0, 'sum'; x[2,n], 1, 'prod', True; const x[2,5,3], 1, 'max'; const x[5], 0, 'min', True") {
    REQUIRE(rank_of(args[0]) > 0, SJ_ERROR_SHAPE, "a 0-d tensor cannot be scanned");
    REQUIRE(scatter_combiner(args[2].text), SJ_ERROR_ARGUMENT, "a scan cannot replace");
    as_dim(args[1], rank_of(args[0]));
    return fresh_tensor(t, dtype_of(args[0]), &type_of(args[0])->sizes, NULL);
}

static sj_dtype total_dtype(Value x, Value dtype) {
    return dtype_or(dtype, dtype_is_inexact(dtype_of(x)) ? dtype_of(x) : SJ_I64);
}

// Reals accumulate in f64, as in PyTorch.
static Value cumulate(Trace *t, const Value *args, const char *combine) {
    sj_dtype dtype = total_dtype(args[0], args[2]);
    Value x = convert_to(t, args[0], dtype);
    int dim = as_dim(args[1], rank_of(x));
    sj_dtype wide = dtype_promote(dtype, dtype_widest(dtype_category(dtype)));
    return rank_of(x) ? Cast(Scan(Cast(x, wide), dim, combine), dtype) : x;
}

COMPOSITE(cumsum, "aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", USUAL_FORMS,
          .examples = "x[n,7], 1; x[4,n], 0; x[], 0; x[0,2], 0; x[5], -1, dtype=torch.int32") {
    return cumulate(t, args, "sum");
}

COMPOSITE(cumprod, "aten::cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", USUAL_FORMS,
          .examples = "x[n,4], 1; x[2,5]{2,0,3,0,4,0,2,3,4,5}, 1") {
    return cumulate(t, args, "prod");
}

// Each round doubles the stretch that an element covers, so a symbolic length is guarded to a power of two.
COMPOSITE(
    logcumsumexp, "aten::logcumsumexp(Tensor self, int dim) -> Tensor", .out = "out",
    .examples = "x[n,7], 1; x[5,2](-900..900), 0; x[], 0; x[0,2], 0; x[6]{-inf,-inf,1,inf,inf,nan}, 0") {
    Value x = widened(t, args[0]);
    int dim = as_dim(args[1], rank_of(x));
    for (int64_t reach = 1; rank_of(x) && sym_decide(sym_lt(Int(reach), size_of(x, dim))); reach *= 2) {
        const Sym *rest = sym_offset(size_of(x, dim), -reach);
        Value later = Call("aten.logaddexp", Narrow(x, dim, reach, rest), Narrow(x, dim, 0, rest));
        x = Call("aten.cat", List(Narrow(x, dim, 0, reach), later), dim);
    }
    return contiguous(t, Cast(x, dtype_of(args[0])));
}

// The extremum so far, at its latest position.
static Value running_extremum(Trace *t, const Value *args, const char *combine) {
    Value x = args[0];
    int dim = as_dim(args[1], rank_of(x));
    if (rank_of(x) == 0) return Tuple(x, Cast(0, SJ_I64));
    Value hit = Or(Eq(x, Scan(Detach(x), dim, combine)), Ne(x, x));
    Value where = Scan(Where(hit, positions(t, size_of(x, dim), dim, rank_of(x)), 0), dim, "max");
    return Tuple(Call("stepjit.gather", x, dim, where), where);
}

#define RUNNING_EXTREMUM(name, combine)                                                         \
    COMPOSITE(name, "aten::" #name "(Tensor self, int dim) -> (Tensor values, Tensor indices)", \
              .examples = "x[n,6], 1; x[6]{1,1,0,nan,2,nan}, 0; x[], 0") {                      \
        return running_extremum(t, args, combine);                                              \
    }

RUNNING_EXTREMUM(cummax, "max")
RUNNING_EXTREMUM(cummin, "min")

// The last running product, after a 1 that stands for the empty one.
COMPOSITE(prod_dim,
          "aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          .examples = "x[n,4], 0; x[3,3]{2,0,3,0,0,4,1,2,3}, 1, True; x[2,0], 1; x[], 0") {
    Value x = convert_to(t, args[0], total_dtype(args[0], args[3]));
    int dim = as_dim(args[1], rank_of(x));
    if (rank_of(x) == 0) return x;
    Dims sizes = sizes_of(x);
    sizes.at[dim] = sym_int(t->symbols, 1);
    Value running = Call("aten.cumprod", Call("aten.cat", List(Full(sizes, 1, dtype_of(x)), x), dim), dim,
                         value_dtype(dtype_of(x)));
    Value product =
        Call("stepjit.copy", Narrow(running, dim, size_of(x, dim), 1), strides_contiguous(&sizes));
    return finish_reduction(t, product, 1U << dim, args[2]);
}

COMPOSITE(prod_all, "aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          .examples = "x[n,2]; x[3], dtype=torch.float64") {
    return Call("aten.prod.dim_int", Flatten(args[0]), 0, false, args[1]);
}
