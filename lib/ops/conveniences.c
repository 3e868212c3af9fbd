// Operators that PyTorch itself composes of others. Only graphs that were recorded above that level, by
// torch.export or Dynamo, hold them.
#include "lib/base/strings.h"
#include "lib/ops/define.h"

#define CONVENIENCE(id, schema, text) COMPOSITE(id, "aten::" schema, .traits = OP_INLINE, .examples = text)
#define Size(x, dim) Call("aten.sym_size.int", x, dim)

static Value new_list(Trace *t, int count) {
    return value_nest(t->arena, VALUE_LIST, NULL, count);
}

// Shapes

CONVENIENCE(broadcast_tensors, "broadcast_tensors(Tensor[] tensors) -> Tensor[]",
            "[x[n,1], x[3]]; ! [x[2], x[3]]") {
    Value results = new_list(t, args[0].count);
    Dims sizes = broadcast_sizes(t, args[0].items, args[0].count);
    for (int i = 0; i < results.count; i++) results.items[i] = Expand(args[0].items[i], sizes);
    return results;
}

CONVENIENCE(meshgrid_indexed, "meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]",
            "[x[n], x[3], x[]], indexing='xy'; ! [x[2,2]], indexing='ij'") {
    REQUIRE(is_among("ij xy", args[1].text), SJ_ERROR_ARGUMENT, "the indexing is 'ij' or 'xy', not %s",
            Describe(args[1]));
    Value lines = new_list(t, args[0].count);
    for (int i = 0; i < lines.count; i++) {
        Value line = args[0].items[i], sizes = new_list(t, lines.count);
        REQUIRE(rank_of(line) <= 1, SJ_ERROR_SHAPE, "%s is no vector", Describe(line));
        int own = *args[1].text == 'x' && lines.count > 1 && i < 2 ? 1 - i : i;
        for (int d = 0; d < sizes.count; d++) sizes.items[d] = d == own ? Lift(numel_of(line)) : Lift(1);
        lines.items[i] = View(line, sizes);
    }
    return Call("aten.broadcast_tensors", lines);
}

CONVENIENCE(meshgrid, "meshgrid(Tensor[] tensors) -> Tensor[]", "[x[n], x[3]]") {
    return Call("aten.meshgrid.indexing", args[0], "ij");
}

// New dimensions go before the others, but for the third of a matrix or a vector.
static Value at_least(Trace *t, Value x, int rank) {
    while (rank_of(x) < rank) x = Unsqueeze(x, rank_of(x) == 2 ? 2 : 0);
    return x;
}

#define AT_LEAST(n)                                                                      \
    CONVENIENCE(atleast_##n##d, "atleast_" #n "d(Tensor self) -> Tensor", "x[]; x[n]") { \
        return at_least(t, args[0], n);                                                  \
    }
AT_LEAST(1)
AT_LEAST(2)
AT_LEAST(3)

static Value all_at_least(Trace *t, Value tensors, int rank) {
    Value raised = new_list(t, tensors.count);
    REQUIRE(tensors.count, SJ_ERROR_ARGUMENT, "there is no tensor to stack");
    for (int i = 0; i < raised.count; i++) raised.items[i] = at_least(t, tensors.items[i], rank);
    return raised;
}

CONVENIENCE(hstack, "hstack(Tensor[] tensors) -> Tensor", "[x[n,2], x[n,1]]; [x[], x[2]]") {
    Value tensors = all_at_least(t, args[0], 1);
    return Call("aten.cat", tensors, rank_of(tensors.items[0]) == 1 ? 0 : 1);
}

CONVENIENCE(vstack, "vstack(Tensor[] tensors) -> Tensor", "[x[n,2], x[2]]") {
    return Call("aten.cat", all_at_least(t, args[0], 2), 0);
}

CONVENIENCE(dstack, "dstack(Tensor[] tensors) -> Tensor", "[x[n,2], x[n,2,2]]") {
    return Call("aten.cat", all_at_least(t, args[0], 3), 2);
}

CONVENIENCE(column_stack, "column_stack(Tensor[] tensors) -> Tensor", "[x[n], x[n,2]]") {
    Value columns = value_copy(t->arena, args[0]);
    FOR_EACH (x, columns)
        if (rank_of(*x) < 2) *x = Reshape(*x, List(numel_of(*x), 1));
    return Call("aten.hstack", columns);
}

CONVENIENCE(tensor_split_at,
            "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
            "x[n,5], [1,3], 1") {
    Value parts = new_list(t, args[1].count + 1);
    for (int i = 0; i < parts.count; i++)
        parts.items[i] = Call("aten.slice.Tensor", args[0], args[2], i ? args[1].items[i - 1] : NONE,
                              i < args[1].count ? args[1].items[i] : NONE);
    return parts;
}

CONVENIENCE(tensor_split,
            "tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
            "x[n,5], 3, 1; ! x[2], 0") {
    Value ends = new_list(t, unrolled_length(t, as_sym(t, args[1])) - 1), size = Size(args[0], args[2]);
    Value each = Call("operator.floordiv", size, args[1]), longer = Call("operator.mod", size, args[1]);
    for (int i = 0; i < ends.count; i++)
        ends.items[i] = Add(Mul(each, i + 1), Call("torch.sym_min", longer, i + 1));
    return Call("aten.tensor_split.indices", args[0], ends, args[2]);
}

CONVENIENCE(split_sizes, "split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
            "x[n,3], [1,2], 1") {
    return Call("aten.split_with_sizes", args[0], args[1], args[2]);
}

CONVENIENCE(ravel, "ravel(Tensor(a) self) -> Tensor(a)", "x[n,2]") {
    return View(contiguous(t, args[0]), List(numel_of(args[0])));
}

CONVENIENCE(movedims, "movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
            "x[2,n,4], [0,-1], [1,0]; ! x[2,3], [0,0], [0,1]") {
    int rank = rank_of(args[0]);
    REQUIRE(args[1].count == args[2].count, SJ_ERROR_ARGUMENT,
            "the sources and the destinations differ in number");
    if (!args[1].count || !rank) return Call("aten.alias", args[0]);
    DimSet moved = as_dim_set(args[1], rank), filled = as_dim_set(args[2], rank);
    Order order = {rank};
    for (int i = 0; i < args[1].count; i++)
        order.at[as_dim(args[2].items[i], rank)] = as_dim(args[1].items[i], rank);
    for (int place = 0, dim = 0; place < rank; place++) {
        if (filled >> place & 1) continue;
        while (moved >> dim & 1) dim++;
        order.at[place] = dim++;
    }
    return permute(t, args[0], order);
}

CONVENIENCE(tile, "tile(Tensor self, SymInt[] dims) -> Tensor", "x[n,2], [2]; x[2], [2,1]") {
    Value repeats = new_list(t, MAX(rank_of(args[0]), args[1].count));
    for (int d = 0, missing = repeats.count - args[1].count; d < repeats.count; d++)
        repeats.items[d] = d < missing ? Lift(1) : args[1].items[d - missing];
    return Call("aten.repeat", args[0], repeats);
}

CONVENIENCE(fliplr, "fliplr(Tensor self) -> Tensor", "x[n,2]; ! x[2]") {
    return Call("aten.flip", args[0], List(1));
}

CONVENIENCE(flipud, "flipud(Tensor self) -> Tensor", "x[n,2]") {
    return Call("aten.flip", args[0], List(0));
}

CONVENIENCE(diag, "diag(Tensor self, int diagonal=0) -> Tensor", "x[3], 1; x[n,3], -1; ! x[2,2,2]") {
    if (rank_of(args[0]) == 1) return Call("aten.diag_embed", args[0], args[1]);
    require_rank(t, args[0], 2, "what is no vector");
    return Call("aten.clone", Call("aten.diagonal", args[0], args[1]), value_name("torch.contiguous_format"));
}

CONVENIENCE(take_along_dim, "take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor",
            "x[n,3], i64[1,2](-3..3), 1; x[2,3], i64[2](0..6)") {
    if (is_none(args[2])) return Call("aten.gather", Flatten(args[0]), 0, Flatten(args[1]));
    int dim = as_dim(args[2], rank_of(args[0]));
    require_rank(t, args[1], rank_of(args[0]), "the indices");
    Dims own = sizes_of(args[0]), wanted = sizes_of(args[1]);
    own.at[dim] = wanted.at[dim];
    own = wanted = broadcast_dims(t, own, wanted);
    own.at[dim] = size_of(args[0], dim);
    Value indices = Call("aten.remainder.Tensor", args[1], own.at[dim]);
    return Call("aten.gather", Expand(args[0], own), dim, Expand(indices, wanted));
}

CONVENIENCE(sum_to_size, "sum_to_size(Tensor self, SymInt[] size) -> Tensor",
            "x[2,n,3], [1,3]; ! x[2], [3]; ! x[2], [1,2]") {
    Value x = args[0];
    Dims sizes = as_dims(t, args[1]);
    if (dims_equal(&sizes, &type_of(x)->sizes)) return x;
    Expand(Full(sizes, 0, SJ_BOOL), sizes_of(x)); // fails unless the sizes broadcast
    return sum_to_sizes(t, dtype_is_inexact(dtype_of(x)) ? x : Cast(x, SJ_I64), sizes);
}

// Arithmetic

CONVENIENCE(diff,
            "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
            "x[n,4], 2; x[2,3], 1, 0, x[1,3], x[2,3]") {
    Value x = args[0];
    if (!hint_of(args[1])) return dense_copy(t, x);
    if (!is_none(args[3])) x = Call("aten.cat", List(args[3], x), args[2]);
    if (!is_none(args[4])) x = Call("aten.cat", List(x, args[4]), args[2]);
    for (int turn = unrolled_length(t, as_sym(t, args[1])); turn > 0; turn--)
        x = Call(dtype_of(x) == SJ_BOOL ? "aten.ne.Tensor" : "aten.sub.Tensor",
                 Call("aten.slice.Tensor", x, args[2], 1), Call("aten.slice.Tensor", x, args[2], 0, -1));
    return x;
}

// As a matrix whose rows go along the dimensions that are not among `summed`, whose sizes are added to
// `sizes`.
static Value summed_last(Trace *t, Value x, Value summed, Dims *sizes) {
    DimSet set = summed.count ? as_dim_set(summed, rank_of(x)) : 0;
    Order order = {0};
    const Sym *rows = sym_int(t->symbols, 1);
    for (int d = 0; d < rank_of(x); d++) {
        if (set >> d & 1) continue;
        order.at[order.rank++] = d;
        dims_push(sizes, size_of(x, d));
        rows = sym_mul(rows, size_of(x, d));
    }
    FOR_EACH (dim, summed) order.at[order.rank++] = as_dim(*dim, rank_of(x));
    return Reshape(permute(t, x, order), List(rows, reduced_count(t, x, set)));
}

CONVENIENCE(tensordot, "tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
            "x[2,n,3], x[3,4,2], [0,2], [2,0]; ! x[2], x[3], [0], [0]") {
    REQUIRE(args[2].count == args[3].count && args[2].count <= MIN(rank_of(args[0]), rank_of(args[1])),
            SJ_ERROR_SHAPE, "%s and %s cannot be summed over %s and %s", Describe(args[0]), Describe(args[1]),
            Describe(args[2]), Describe(args[3]));
    for (int i = 0; i < args[2].count; i++)
        REQUIRE(
            sym_equal(as_sym(t, Size(args[0], args[2].items[i])), as_sym(t, Size(args[1], args[3].items[i]))),
            SJ_ERROR_SHAPE, "the summed sizes of %s and %s differ", Describe(args[0]), Describe(args[1]));
    Dims sizes = {0};
    Value left = summed_last(t, args[0], args[2], &sizes), right = summed_last(t, args[1], args[3], &sizes);
    return View(Call("aten.mm", left, Transpose(right, 0, 1)), sizes);
}

CONVENIENCE(inner, "inner(Tensor self, Tensor other) -> Tensor", "x[n,3], x[2,3]; x[], x[2]") {
    if (!rank_of(args[0]) || !rank_of(args[1])) return Mul(args[0], args[1]);
    return Call("aten.tensordot", args[0], args[1], List(-1), List(-1));
}

CONVENIENCE(vecdot, "linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", "x[n,3], x[3]") {
    require_inexact(t, args[0]);
    return Call("aten.sum.dim_IntList", Mul(conjugate(t, args[0]), args[1]), args[2]);
}

CONVENIENCE(bilinear, "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
            "x[n,2], x[n,3], x[2,2,3], x[2]") {
    Value halfway = Call("aten.tensordot", args[0], args[2], List(-1), List(1));
    Value product = Call("aten.squeeze.dim", Call("aten.matmul", halfway, Unsqueeze(args[1], -1)), -1);
    return is_none(args[3]) ? product : Add(product, args[3]);
}

CONVENIENCE(linalg_norm,
            "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? "
            "dtype=None) -> Tensor",
            "x[n,3], 1, [1]; x[2,3]") {
    REQUIRE(is_none(args[1]) || (is_none(args[2]) ? rank_of(args[0]) : args[2].count) == 1,
            SJ_ERROR_UNSUPPORTED, "of the norms of matrices, stepjit has only Frobenius's");
    return Call("aten.linalg_vector_norm", args[0], is_none(args[1]) ? Lift(2) : args[1], args[2], args[3],
                args[4]);
}

CONVENIENCE(cdist, "cdist(Tensor x1, Tensor x2, float p=2, int? compute_mode=None) -> Tensor",
            "x[n,3], x[2,3]") {
    return trace_apply(t, op_named("aten._cdist_forward"), args, op->parameter_count);
}

CONVENIENCE(weight_norm, "_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
            "x[n,3], x[n,1]; x[2,3], x[], -1") {
    require_real(t, args[0]);
    Vec(Value) others = {0};
    for (int d = 0; d < rank_of(args[0]); d++)
        if (d != hint_of(args[2])) PUSH(t->arena, others, Lift(d));
    Value dims = value_nest(t->arena, VALUE_LIST, others.items, others.count);
    return Mul(contiguous(t, args[0]),
               Div(args[1], others.count ? Call("aten.linalg_vector_norm", args[0], 2, dims, (bool)true)
                                         : Abs(args[0])));
}

CONVENIENCE(
    isclose,
    "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> Tensor",
    "x[n,3], x[3], 0.5; x[12,1]" EDGES ", x[12]" EDGES ", 0.5, 0.1, True") {
    sj_dtype dtype = common_real_dtype(args, 2);
    Value a = Cast(args[0], dtype), b = Cast(args[1], dtype), distance = Abs(Sub(a, b));
    Value is_same = Or(Eq(args[0], args[1]), And(And(Ne(a, a), Ne(b, b)), args[4]));
    return Or(is_same,
              And(Call("aten.isfinite", distance), Le(distance, Add(Abs(Mul(b, args[2])), args[3]))));
}
