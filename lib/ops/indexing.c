// Reading and writing at positions that are data.
//
// The two primitives clamp their indices, so they never leave a tensor. It is for the composite to check them
// first, with checked_index.
#include <inttypes.h>
#include <string.h>

#include "lib/ops/define.h"

const char *requirement_message(Arena *arena, const char *pattern, int64_t value, int64_t bound) {
    Text text = {arena};
    const int64_t numbers[] = {value, bound};
    for (int i = 0; i < COUNT_OF(numbers) && strstr(pattern, "{}"); i++) {
        const char *hole = strstr(pattern, "{}");
        text_add(&text, "%.*s%" PRId64, (int)(hole - pattern), pattern, numbers[i]);
        pattern = hole + strlen("{}");
    }
    text_add(&text, "%s", pattern);
    return text_string(&text);
}

EVALUATE(require_evaluate) {
    Array self = array_of(type_of(args[0])), holds = array_of(type_of(args[1])), out = array_of(result);
    SCRATCH_ARENA(scratch);
    FOR_POSITIONS (index, &out) {
        Number value = array_load(&self, index, out.rank);
        int64_t shown = element_convert(value, dtype_category(self.dtype), SJ_I64).integer;
        REQUIRE(array_load(&holds, index, out.rank).integer, SJ_ERROR_VALUE, "%s",
                requirement_message(scratch, args[2].text, shown, hint_of(args[3])));
        array_store(&out, index, value);
    }
}

// `self`, or a failure unless `holds` is true throughout. In the message, "{}" stands first for the offending
// element and then for `bound`. Compiled code goes on with 1 in that element's place, but commits nothing.
PRIMITIVE(require, "stepjit::require(Tensor self, Tensor holds, str message, SymInt bound=0) -> Tensor",
          .traits = OP_FALLIBLE, .evaluate = require_evaluate, .gradient = pass_gradient,
          .examples = "x[n,2], b8[2]{1}, 'no'; ! i64[2], b8[2]{1,0}, '{} is not below {}', 3") {
    REQUIRE(type_of(args[1])->dtype == SJ_BOOL, SJ_ERROR_DTYPE, "the condition must be bool, not %s",
            Describe(args[1]));
    Dims sizes = broadcast_sizes(t, args, 2);
    return fresh_tensor(t, type_of(args[0])->dtype, &sizes, NULL);
}

// Undoes `expand`, so that an index for whole rows is checked and stored once for each row.
static Value without_repeats(Trace *t, Value x) {
    for (int d = 0; d < rank_of(x); d++) {
        const Sym *size = size_of(x, d);
        if (sym_is(type_of(x)->strides.at[d], 0) && !sym_is(size, 1) && !sym_is_produced(size) &&
            sym_decide(size))
            x = Narrow(x, d, 0, 1);
    }
    return x;
}

Value checked_index(Trace *t, Value index, const Sym *count, const char *noun) {
    REQUIRE(dtype_category(type_of(index)->dtype) == NUMBER_INT, SJ_ERROR_DTYPE,
            "the %s must be of integers, not %s", noun, Describe(index));
    Value distinct = Cast(without_repeats(t, index), SJ_I64);
    distinct = Call("stepjit.require", distinct, And(Ge(distinct, 0), Lt(distinct, count)),
                    format(t->arena, "%s {} is out of range for size {}", noun), count);
    return dims_same(&type_of(distinct)->sizes, &type_of(index)->sizes) ? distinct
                                                                        : Expand(distinct, sizes_of(index));
}

// The sizes that `index` ranges over: those of `self`, to which it broadcasts, but its own in `dim`.
static Dims indexed_sizes(Trace *t, Value self, Value dim_argument, Value index) {
    Dims sizes = sizes_of(self);
    REQUIRE(sizes.rank > 0, SJ_ERROR_SHAPE, "a 0-d tensor cannot be indexed");
    require_rank(t, index, sizes.rank, "the index");
    REQUIRE(dtype_of(index) == SJ_I64, SJ_ERROR_DTYPE, "the index must be i64, not %s", Describe(index));
    int dim = as_dim(dim_argument, sizes.rank);
    sizes.at[dim] = size_of(index, dim);
    Dims broadcast = broadcast_dims(t, sizes, sizes_of(index));
    REQUIRE(dims_equal(&broadcast, &sizes), SJ_ERROR_SHAPE, "an index %s does not fit %s", Describe(index),
            Describe(self));
    REQUIRE(sym_known(sym_le(sizes.at[dim], size_of(self, dim))) ||
                sym_decide(sym_or(size_of(self, dim), sym_not(dims_product(t->symbols, &sizes)))),
            SJ_ERROR_VALUE, "no index is in range for dimension %d of %s", dim, Describe(self));
    return sizes;
}

static void redirect(int64_t *position, const int64_t *index, const Array *indices, const Array *self,
                     int dim) {
    memcpy(position, index, SJ_MAX_RANK * sizeof *index);
    int64_t wanted = array_load(indices, index, self->rank).integer;
    position[dim] = MAX(0, MIN(wanted, self->sizes[dim] - 1));
}

EVALUATE(gather_evaluate) {
    Array self = array_of(type_of(args[0])), indices = array_of(type_of(args[2])), out = array_of(result);
    FOR_POSITIONS (index, &out) {
        int64_t position[SJ_MAX_RANK];
        redirect(position, index, &indices, &self, as_dim(args[1], self.rank));
        array_store(&out, index, array_load(&self, position, self.rank));
    }
}

GRADIENT(gather_gradient) {
    return Call("stepjit.scatter", zeros_like(t, b->args[0]), b->args[1], b->args[2], b->grad, "sum");
}

PRIMITIVE(gather, "stepjit::gather(Tensor self, int dim, Tensor index) -> Tensor",
          .evaluate = gather_evaluate, .gradient = gather_gradient,
          .examples = "x[4,n], 0, i64[2,1](0..4); x[2,3], 1, i64[2,4](-2..6)") {
    Dims sizes = indexed_sizes(t, args[0], args[1], args[2]);
    return fresh_tensor(t, dtype_of(args[0]), &sizes, NULL);
}

const Op *scatter_combiner(const char *name) {
    static const char *const combiners[][2] = {{"sum", "aten.add.Tensor"},
                                               {"prod", "aten.mul.Tensor"},
                                               {"max", "aten.maximum"},
                                               {"min", "aten.minimum"}};
    for (int i = 0; i < COUNT_OF(combiners); i++)
        if (same_string(name, combiners[i][0])) return op_named(combiners[i][1]);
    REQUIRE(same_string(name, "replace"), SJ_ERROR_ARGUMENT,
            "'%s' is none of replace, sum, prod, max and min", name);
    return NULL;
}

EVALUATE(scatter_evaluate) {
    Array self = array_of(type_of(args[0])), indices = array_of(type_of(args[2]));
    Array source = array_of(type_of(args[3])), out = array_of(result);
    const Op *combiner = scatter_combiner(args[4].text);
    array_copy(&out, &self);
    FOR_POSITIONS (index, &source) {
        int64_t position[SJ_MAX_RANK];
        redirect(position, index, &indices, &self, as_dim(args[1], self.rank));
        Number old = array_load(&out, position, out.rank), value = array_load(&source, index, out.rank);
        array_store(&out, position,
                    combiner ? pointwise_combine(combiner->pointwise, out.dtype, old, value) : value);
    }
}

static Value scatter_parts(Trace *t, const Backward *b, Part *part, const char *combine) {
    return Call("stepjit.scatter", part(t, b->args[0]), b->args[1], b->args[2], part(t, b->args[3]), combine);
}

static Value collect_from_target(Trace *t, const Backward *b, int arg, Value x) {
    return arg == 0 ? x : Call("stepjit.gather", x, b->args[1], b->args[2]);
}

static Value is_extremum(Trace *t, const Backward *b, int arg) {
    return Cast(Eq(b->args[arg], collect_from_target(t, b, arg, b->result)), dtype_of(b->grad));
}

GRADIENT(scatter_gradient) {
    Value dim = b->args[1], index = b->args[2];
    const char *combine = b->args[4].text;
    if (same_string(combine, "prod")) return product_rule(t, b, arg, scatter_parts, collect_from_target);
    if (same_string(combine, "max") || same_string(combine, "min")) {
        Value ties = Call("stepjit.scatter", is_extremum(t, b, 0), dim, index, is_extremum(t, b, 3), "sum");
        return Mul(is_extremum(t, b, arg), collect_from_target(t, b, arg, Div(b->grad, ties)));
    }
    if (arg == 3 || same_string(combine, "sum")) return collect_from_target(t, b, arg, b->grad);
    return Call("stepjit.scatter", b->grad, dim, index, zeros_like(t, b->args[3]), "replace");
}

// A copy of `self` into which the elements of `src` are combined, in the order of `dim`.
PRIMITIVE(scatter, "stepjit::scatter(Tensor self, int dim, Tensor index, Tensor src, str combine) -> Tensor",
          .traits = OP_SCATTERS, .evaluate = scatter_evaluate, .gradient = scatter_gradient,
          .examples = "x[n,4], 1, i64[1,6](0..4), x[n,6], 'sum'; x[4], 0, i64[2]{-3,9}, x[2], 'replace'") {
    Dims sizes = indexed_sizes(t, args[0], args[1], args[2]);
    scatter_combiner(args[4].text);
    REQUIRE(dims_equal(&sizes, &type_of(args[3])->sizes), SJ_ERROR_SHAPE,
            "the source must have sizes %s, but is %s", Describe(sizes), Describe(args[3]));
    REQUIRE(dtype_of(args[0]) == dtype_of(args[3]), SJ_ERROR_DTYPE, "dtypes differ: %s and %s",
            Describe(args[0]), Describe(args[3]));
    return fresh_tensor(t, dtype_of(args[0]), &type_of(args[0])->sizes, NULL);
}

static Dims sizes_beside(Value tensor, int dim) {
    Dims sizes = sizes_of(tensor);
    if (dim < sizes.rank) dims_remove(&sizes, dim);
    return sizes;
}

EVALUATE(concatenate_evaluate) {
    Array rest = array_of(result);
    int dim = as_dim(args[1], rest.rank);
    FOR_EACH (item, args[0]) {
        Array piece = array_of(type_of(*item));
        if (array_count(&piece) == 0) continue;
        rest.sizes[dim] = piece.sizes[dim];
        array_copy(&rest, &piece);
        rest.data =
            (char *)rest.data + piece.sizes[dim] * rest.strides[dim] * (int64_t)sj_dtype_size(rest.dtype);
    }
}

GRADIENT(concatenate_gradient) {
    Value pieces = value_nest(t->arena, VALUE_LIST, NULL, b->args[0].count);
    int dim = as_dim(b->args[1], rank_of(b->grad));
    const Sym *start = sym_int(t->symbols, 0);
    for (int i = 0; i < pieces.count; i++) {
        const Sym *length = size_of(b->args[0].items[i], dim);
        pieces.items[i] = Narrow(b->grad, dim, start, length);
        start = sym_add(start, length);
    }
    return pieces;
}

PRIMITIVE(concatenate, "stepjit::concatenate(Tensor[] tensors, int dim) -> Tensor",
          .evaluate = concatenate_evaluate, .gradient = concatenate_gradient,
          .examples = "[x[n,2], x[2,2]], 0") {
    REQUIRE(args[0].count > 0, SJ_ERROR_ARGUMENT, "there is nothing to concatenate");
    Value first = args[0].items[0];
    REQUIRE(rank_of(first) > 0, SJ_ERROR_SHAPE, "0-d tensors cannot be concatenated");
    int dim = as_dim(args[1], rank_of(first));
    Dims sizes = sizes_beside(first, dim);
    const Sym *total = sym_int(t->symbols, 0);
    FOR_EACH (item, args[0]) {
        Dims own = sizes_beside(*item, dim);
        REQUIRE(rank_of(*item) == rank_of(first) && dims_equal(&sizes, &own), SJ_ERROR_SHAPE,
                "sizes differ outside dimension %d: %s and %s", dim, Describe(first), Describe(*item));
        REQUIRE(dtype_of(*item) == dtype_of(first), SJ_ERROR_DTYPE, "dtypes differ: %s and %s",
                Describe(first), Describe(*item));
        total = sym_add(total, size_of(*item, dim));
    }
    dims_insert(&sizes, dim, total);
    return fresh_tensor(t, dtype_of(first), &sizes, NULL);
}
