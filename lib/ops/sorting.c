// Sorting and searching. Every sort is stable, and takes NaN for larger than any number.
#include <math.h>
#include <stdlib.h>

#include "lib/ops/define.h"

typedef struct Entry {
    Number key;
    int64_t position;
} Entry;

typedef struct Ordering {
    bool is_real, descends;
} Ordering;

static int compare_keys(Number a, Number b, bool is_real) {
    if (!is_real) return (a.integer > b.integer) - (a.integer < b.integer);
    if (isnan(a.real) || isnan(b.real)) return !isnan(b.real) - !isnan(a.real);
    return (a.real > b.real) - (a.real < b.real);
}

static int compare_entries(const void *first, const void *second, void *context) {
    const Entry *a = first, *b = second;
    const Ordering *ordering = context;
    int order = compare_keys(a->key, b->key, ordering->is_real);
    if (order) return ordering->descends ? -order : order;
    return (a->position > b->position) - (a->position < b->position);
}

EVALUATE(argsort_evaluate) {
    Array self = array_of(type_of(args[0])), out = array_of(result), lines = out;
    int dim = as_dim(args[1], out.rank);
    int64_t length = self.sizes[dim];
    Ordering ordering = {dtype_is_real(self.dtype), value_is(args[2], true)};
    SCRATCH_ARENA(scratch);
    Entry *entries = NEW_ARRAY(scratch, Entry, array_count(&out) ? length : 0);
    lines.sizes[dim] = MIN(out.sizes[dim], 1);
    FOR_POSITIONS (line, &lines) {
        for (line[dim] = 0; line[dim] < length; line[dim]++)
            entries[line[dim]] = (Entry){array_load(&self, line, out.rank), line[dim]};
        qsort_r(entries, length, sizeof *entries, compare_entries, &ordering);
        for (line[dim] = 0; line[dim] < out.sizes[dim]; line[dim]++)
            array_store(&out, line, (Number){entries[line[dim]].position});
        line[dim] = 0;
    }
}

static void require_count(Trace *t, Value x, int dim, Value count) {
    const Sym *size = rank_of(x) ? size_of(x, dim) : sym_int(t->symbols, 1);
    REQUIRE(is_none(count) || sym_decide(as_sym(t, And(Ge(count, 0), Le(count, size)))), SJ_ERROR_SHAPE,
            "cannot take %s elements from dimension %d of %s", Describe(count), dim, Describe(x));
}

// The positions of the first `count` elements in order. None stands for all.
PRIMITIVE(argsort, "stepjit::argsort(Tensor self, int dim, bool descending, SymInt? count=None) -> Tensor",
          .evaluate = argsort_evaluate,
          .examples = "x[n,37], 1, False; x[2,n,3], 1, True; x[12]" EDGES
                      ", 0, True; x[n,99]{1,nan,0,2,1,-inf,2}, 1, True, 40; "
                      "x[n,99]{1,nan,0,2,1,-inf,2}, 1, False, 30; x[3]{nan}, 0, False, 2; x[9,2], 0, True, "
                      "n; x[4], 0, True, 0") {
    Dims sizes = sizes_of(args[0]);
    REQUIRE(sizes.rank > 0, SJ_ERROR_SHAPE, "a 0-d tensor cannot be sorted");
    int dim = as_dim(args[1], sizes.rank);
    require_count(t, args[0], dim, args[3]);
    if (!is_none(args[3])) sizes.at[dim] = as_sym(t, args[3]);
    return fresh_tensor(t, SJ_I64, &sizes, NULL);
}

// The elements that argsort picks, and their positions.
static Value sorted(Trace *t, Value x, Value dim, Value descending, Value count) {
    require_count(t, x, as_dim(dim, rank_of(x)), count);
    if (rank_of(x) == 0) return Tuple(x, Cast(0, SJ_I64));
    Value order = Call("stepjit.argsort", x, dim, descending, count);
    return Tuple(Call("stepjit.gather", x, dim, order), order);
}

COMPOSITE(sort,
          "aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)",
          .examples = "x[n,7]; x[5,2]@10, 0, True; x[12]" EDGES "; x[12]" EDGES ", 0, True; x[]; x[2,0]") {
    Value results = sorted(t, args[0], args[1], args[2], NONE);
    FOR_EACH (result, results) *result = with_strides(t, *result, strides_for_format(t, args[0], NONE));
    return results;
}

COMPOSITE(sort_stable,
          "aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> (Tensor "
          "values, Tensor indices)",
          .examples = "x[n,7], stable=True, descending=True") {
    return Call("aten.sort", args[0], args[2], args[3]);
}

COMPOSITE(argsort_of, "aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
          .examples = "x[n,7]") {
    return Call("aten.sort", args[0], args[1], args[2]).items[1];
}

COMPOSITE(
    topk,
    "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor values, "
    "Tensor indices)",
    .examples =
        "f32[n,7], 3; x[7,2], n, 0, False; x[4]{1,nan,inf,0}, 2; x[3], 0; i64[4]{5,-1,9,2}, 2; ! x[3], 4") {
    return sorted(t, args[0], args[2], args[3], args[1]);
}

COMPOSITE(kthvalue,
          "aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor "
          "indices)",
          .examples = "f32[n,7], 3; x[5,2], 1, 0, True; ! x[3], 4; ! x[3], 0") {
    int dim = as_dim(args[2], rank_of(args[0]));
    Value results = sorted(t, args[0], args[2], value_bool(false), args[1]);
    if (rank_of(args[0]) == 0) return results;
    FOR_EACH (result, results)
        *result = finish_reduction(t, Narrow(*result, dim, Sub(args[1], 1), 1), 1U << dim, args[3]);
    return results;
}

// The least of the most frequent elements, at its last position: where a run in sorted order first gets that
// long.
COMPOSITE(mode, "aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
          .examples = "const x[n,7]{1,0,2,1,0}; f32[5,2], 0, True; x[3]{2,1,3}; x[]; x[0,2]; ! x[2,0]") {
    Value x = args[0];
    int dim = as_dim(args[1], rank_of(x));
    if (rank_of(x) == 0) return Tuple(x, Cast(0, SJ_I64));
    REQUIRE(sym_decide(size_of(x, dim)), SJ_ERROR_SHAPE, "dimension %d of %s is empty, so it has no mode",
            dim, Describe(x));
    Value order = Call("stepjit.argsort", x, dim, false),
          place = positions(t, size_of(x, dim), dim, rank_of(x));
    Value ordered = Call("stepjit.gather", Detach(x), dim, order);
    Value begins = Ne(ordered, Call("stepjit.gather", ordered, dim, Sub(place, 1)));
    Value run = Sub(place, Call("stepjit.scan", Where(begins, place, 0), dim, "max"));
    Value where = Call("stepjit.gather", order, dim, Call("aten.argmax", run, dim, true));
    return Tuple(finish_reduction(t, Call("stepjit.gather", x, dim, where), 1U << dim, args[2]),
                 finish_reduction(t, where, 1U << dim, args[2]));
}

// It counts the boundaries that lie before each value, which suits the short lists that models use.
COMPOSITE(
    searchsorted,
    "aten::searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool "
    "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
    .examples = "x[4]{0,1,1,2}, x[n,4](0..3); x[2,3]{0,1,2}, x[2,3]{1,nan,5}, side='right', out_int32=True") {
    Value boundaries = args[0], x = Unsqueeze(args[1], -1);
    REQUIRE(rank_of(boundaries) == 1 || (rank_of(boundaries) && rank_of(boundaries) == rank_of(args[1])),
            SJ_ERROR_SHAPE, "cannot search %s for %s", Describe(boundaries), Describe(args[1]));
    if (rank_of(boundaries) > 1) boundaries = Unsqueeze(boundaries, -2);
    bool is_right = value_is(args[3], true) || (!is_none(args[4]) && same_string(args[4].text, "right"));
    Value before = Not(is_right ? Gt(boundaries, x) : Ge(boundaries, x));
    return Call("aten.sum.dim_IntList", before, -1, false,
                value_dtype(value_is(args[2], true) ? SJ_I32 : SJ_I64));
}

COMPOSITE(searchsorted_number,
          "aten::searchsorted.Scalar(Tensor sorted_sequence, Scalar self, *, bool out_int32=False, bool "
          "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
          .examples = "x[4]{0,1,1,2}, 1") {
    return Call("aten.searchsorted.Tensor", args[0], Cast(args[1], common_dtype(args, 2)), args[2], args[3],
                args[4]);
}

COMPOSITE(bucketize,
          "aten::bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) "
          "-> Tensor",
          .examples = "x[n,4](0..3), x[3]{0,1,2}, right=True") {
    require_rank(t, args[1], 1, "the boundaries");
    return Call("aten.searchsorted.Tensor", args[1], args[0], args[2], args[3]);
}

// The lower of the two middle elements. Where there are NaNs it is the first of those, unless they are
// skipped.
static Value median(Trace *t, const Op *op, const Value *args) {
    bool has_dim = op->parameter_count > 1;
    Value x = has_dim ? args[0] : Flatten(args[0]);
    int dim = has_dim ? as_dim(args[1], rank_of(x)) : 0;
    if (rank_of(x) == 0) return Tuple(x, Cast(0, SJ_I64));
    if (!has_dim && !sym_decide(size_of(x, dim))) return Cast((double)NAN, dtype_of(x));
    Value numbers = Sum(Cast(Eq(x, x), SJ_I64), 1U << dim),
          place = Call("aten.bitwise_right_shift.Tensor", Sub(numbers, 1), 1);
    if (same_string(op->short_name, "median")) place = Where(Lt(numbers, size_of(x, dim)), numbers, place);
    Value where = Call("stepjit.gather", Call("stepjit.argsort", x, dim, false), dim, place);
    Value middle = Call("stepjit.gather", has_dim ? x : Detach(x), dim, where);
    if (has_dim)
        return Tuple(finish_reduction(t, middle, 1U << dim, args[2]),
                     finish_reduction(t, where, 1U << dim, args[2]));
    // Through the largest of the elements that equal it, which share the gradient.
    Value is_median = Or(Eq(x, middle), Ne(middle, middle));
    return Call("aten.amax",
                Where(is_median, x, value_number(dtype_category(dtype_of(x)), dtype_lowest(dtype_of(x)))));
}

#define MEDIAN(name)                                                                                        \
    OPERATOR(name, "aten::" #name "(Tensor self) -> Tensor", .compose = median,                             \
             .examples = "x[n,4]; x[5]{1,2,1}; x[4]{3,nan,1,2}; x[0]");                                     \
    OPERATOR(                                                                                               \
        name##_dim,                                                                                         \
        "aten::" #name ".dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)", \
        .compose = median, .examples = "x[n,6], 1; x[4,2]{3,1,nan,2,1,5,nan,0}, 0, True; x[], 0; ! x[0], 0")

MEDIAN(median);
MEDIAN(nanmedian);
