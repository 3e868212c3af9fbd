// Results whose sizes depend on data.
//
// Each counts its result, makes a symbol of the count, and goes on with operators of known sizes. They are
// all inlined, since composing one again would make another symbol.
#include "lib/ops/define.h"

#define Int(value) sym_int(t->symbols, value)

static void require_count(Trace *t, Value count) {
    REQUIRE(is_tensor(count) && rank_of(count) == 0 && dtype_of(count) == SJ_I64, SJ_ERROR_DTYPE,
            "the count must be a 0-d tensor of i64, not %s", Describe(count));
}

// Without data, the symbol's hint is its bound, so code is planned for the most work.
PRIMITIVE(clamped_size, "stepjit::clamped_size(Tensor count, SymInt bound, int least=0) -> SymInt",
          .traits = OP_EFFECT | OP_DETACHED | OP_PRODUCES_SIZE) {
    require_count(t, args[0]);
    REQUIRE(!t->hidden && !t->inner_depth, SJ_ERROR_UNSUPPORTED,
            "no size can depend on data inside a branch, a loop or another operator, or while recording is "
            "paused");
    const Sym *bound = as_sym(t, args[1]);
    int64_t least = args[2].number.integer, hint = bound->hint.integer;
    REQUIRE(least >= 0 && sym_decide(sym_le(Int(least), bound)), SJ_ERROR_ARGUMENT,
            "no size lies from %s to %s", Describe(args[2]), Describe(bound));
    if (t->is_real) {
        Array count = array_of(type_of(args[0]));
        hint = MAX(least, MIN(hint, element_load(count.data, SJ_I64, 0).integer));
    }
    return NEW(t->arena, Type, TYPE_SYM, .sym = sym_produce(bound, least, hint));
}

// A count that needs no check.
static Value size_within(Trace *t, Value count, const Sym *bound, int64_t least) {
    bool is_fixed = !sym_is_produced(bound) && sym_equal(bound, Int(least));
    return is_fixed ? Lift(least) : Call("stepjit.clamped_size", count, bound, least);
}

COMPOSITE(size, "stepjit::size(Tensor count, SymInt bound, int least=0) -> SymInt", .traits = OP_INLINE) {
    require_count(t, args[0]);
    Value count =
        Call("stepjit.require", args[0], And(Ge(args[0], args[2]), Le(args[0], args[1])),
             format(t->arena, "the size {} does not lie from %s to {}", Describe(args[2])), args[1]);
    return size_within(t, count, as_sym(t, args[1]), args[2].number.integer);
}

// One mask gives one symbol for as long as it is not written, so what it selects from two tensors fits
// together.
static Value count_of_nonzero(Trace *t, Value x) {
    REQUIRE(is_tensor(x), SJ_ERROR_ARGUMENT, "expected a tensor, got %s", Describe(x));
    const Value *known = map_get(&t->mask_counts, x.node);
    if (known) return *known;
    Value count = size_within(t, Call("aten.count_nonzero.default", x), numel_of(x), 0);
    if (dtype_of(x) == SJ_BOOL)
        map_set(t->arena, &t->mask_counts, x.node, arena_copy(t->arena, &count, sizeof count));
    return count;
}

Value coordinates_of_nonzero(Trace *t, Value x) {
    return Call("aten.nonzero_static", x, Keyword("size", count_of_nonzero(t, x)));
}

COMPOSITE(nonzero, "aten::nonzero(Tensor self) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,4]{0,1,0,0,2}; x[2,2,3]{1,0,0,1,nan}; x[]{1}; x[0,2]; x[3]{0}; b8[n]{1}") {
    Value coordinates = coordinates_of_nonzero(t, args[0]);
    return Call("stepjit.copy", coordinates, List(1, size_of(coordinates, 0)));
}

COMPOSITE(masked_select, "aten::masked_select(Tensor self, Tensor mask) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,4], b8[n,4]; x[n,3]@10, b8[3]{1,0,1}; x[], b8[2]{1}; x[3], b8[3]{0}; x[0], b8[0]; "
                      "! x[2], i64[2]; ! x[2], b8[3]") {
    REQUIRE(is_tensor(args[0]) && is_tensor(args[1]) && dtype_of(args[1]) == SJ_BOOL, SJ_ERROR_DTYPE,
            "expected a tensor and a mask of bools, got %s and %s", Describe(args[0]), Describe(args[1]));
    Dims sizes = broadcast_sizes(t, args, 2);
    Value mask = dims_same(&sizes, &type_of(args[1])->sizes) ? args[1] : Expand(args[1], sizes);
    Value places = Call("aten.nonzero_static", Flatten(mask), Keyword("size", count_of_nonzero(t, mask)));
    return Call("stepjit.gather", Flatten(Expand(args[0], sizes)), 0, Flatten(places));
}

// The first element of each run of equal ones in a vector, each element's run, and the lengths of the runs.
static Value runs_of(Trace *t, Value x) {
    Value places = positions(t, numel_of(x), 0, 1);
    Value begins = Or(Eq(places, 0), Ne(x, Call("stepjit.gather", x, 0, Sub(places, 1))));
    Value firsts = Flatten(coordinates_of_nonzero(t, begins)), runs = Sub(Call("aten.cumsum", begins, 0), 1);
    return Tuple(Call("stepjit.gather", x, 0, firsts), runs, count_each(t, runs, NONE, numel_of(firsts)));
}

// The results that are not asked for are empty.
static Value wanted(Trace *t, Value self, Value runs, Value has_inverse, Value has_counts) {
    Dims none = {1, {Int(0)}};
    return Tuple(runs.items[0],
                 value_is(has_inverse, true) ? View(runs.items[1], sizes_of(self)) : Full(none, 0, SJ_I64),
                 value_is(has_counts, true) ? runs.items[2] : Full(none, 0, SJ_I64));
}

COMPOSITE(
    unique,
    "aten::_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False) -> "
    "(Tensor, Tensor, Tensor)",
    .traits = OP_INLINE,
    .examples = "const x[n,4]{2,1,2,0,3}, True, True, True; const x[5]{1,nan,1,nan,0}; "
                "const x[], True, True; const x[0,2], True, True, True") {
    Value sorted = Call("aten.sort", Flatten(Detach(args[0]))), runs = runs_of(t, sorted.items[0]);
    runs.items[1] = Call("stepjit.scatter", runs.items[1], 0, sorted.items[1], runs.items[1], "replace");
    return wanted(t, args[0], runs, args[2], args[3]);
}

COMPOSITE(unique_consecutive,
          "aten::unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? "
          "dim=None) -> (Tensor, Tensor, Tensor)",
          .traits = OP_INLINE,
          .examples =
              "const x[n,4]{2,2,1,0,0}, True, True; const x[4]{1,1,nan,nan}, dim=0; const x[0], True, True") {
    REQUIRE(is_none(args[3]) || (rank_of(args[0]) == 1 && args[3].number.integer == 0), SJ_ERROR_UNSUPPORTED,
            "only runs of elements are supported, not runs of the rows of %s", Describe(args[0]));
    return wanted(t, args[0], runs_of(t, Flatten(Detach(args[0]))), args[1], args[2]);
}
