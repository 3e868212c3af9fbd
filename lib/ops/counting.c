// Counts and positions of elements, in results whose sizes the caller fixes.
#include <math.h>

#include "lib/ops/define.h"

#define Int(value) sym_int(t->symbols, value)

// A vector of `count` elements like `start`, with each of `values` combined into its place. What does not
// count goes to one more place, which is cut off.
static Value sorted_into(Trace *t, const Sym *count, Value start, Value places, Value counts, Value values,
                         const char *combine) {
    Value all = Full(((Dims){1, {sym_offset(count, 1)}}), start, SJ_I64);
    all = Call("stepjit.scatter", all, 0, Where(counts, places, count), values, combine);
    return Narrow(all, 0, 0, count);
}

// Equal bounds stand for the range of the elements, which is widened if that is one number too.
COMPOSITE(histc, "aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
          .traits = OP_DETACHED, .out = "out",
          .examples =
              "f32[n,7], 4, -1, 1.5; f64[3,4], 5; f32[3]{2}, 3; f32[6]{0,1,2,3,4,nan}, 4, 0, 4; f32[0], 2; "
              "! f32[2], 0; ! f32[2], 2, 1, 0; ! f32[2]{1,inf}, 2") {
    require_real(t, args[0]);
    const Sym *bins = as_sym(t, args[1]);
    REQUIRE(sym_decide(sym_lt(Int(0), bins)), SJ_ERROR_ARGUMENT, "there must be bins, not %s",
            Describe(bins));
    Value x = Flatten(args[0]), low = args[2], high = args[3];
    sj_dtype dtype = dtype_of(x);
    if (sym_decide(as_sym(t, Eq(low, high))) && sym_decide(numel_of(x))) low = Min(x, 1), high = Max(x, 1);
    low = Cast(low, SJ_F64), high = Cast(high, SJ_F64);
    Value margin = Cast(Eq(low, high), SJ_F64), width = Sub(high, low);
    low = Call("stepjit.require", low, And(Ge(width, 0), Lt(width, HUGE_VAL)),
               "the histogram's range must be finite, and its min at most its max");
    low = Cast(Sub(low, margin), dtype), high = Cast(Add(high, margin), dtype);
    Value counts = And(Ge(x, low), Le(x, high));
    Value bin = Cast(Where(counts, Div(Mul(Sub(x, low), bins), Sub(high, low)), 0), SJ_I64);
    Value ones = Full(sizes_of(x), 1, SJ_I64);
    return Cast(sorted_into(t, bins, Lift(0), Minimum(bin, sym_offset(bins, -1)), counts, ones, "sum"),
                dtype);
}

COMPOSITE(nonzero_static, "aten::nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor",
          .traits = OP_DETACHED,
          .examples =
              "x[n,4]{0,1,0,0,2}, size=5; x[2,2,3]{1,0,0,1,nan}, size=9, fill_value=7; x[]{1}, size=2; "
              "x[0,2], size=1; x[3], size=0; ! x[2], size=-1") {
    const Sym *size = as_sym(t, args[1]);
    REQUIRE(sym_decide(sym_lt(Int(-1), size)), SJ_ERROR_ARGUMENT, "the size cannot be %s", Describe(size));
    int rank = rank_of(args[0]);
    if (rank == 0) return Full(((Dims){2, {size, Int(0)}}), 0, SJ_I64);
    Value is_set = Ne(Flatten(args[0]), 0), place = Sub(Call("aten.cumsum", is_set, 0), 1);
    Value flat = sorted_into(t, size, Lift(-1), place, And(is_set, Lt(place, size)),
                             positions(t, numel_of(is_set), 0, 1), "max");
    Value columns = value_nest(t->arena, VALUE_LIST, NULL, rank), rest = flat;
    for (int d = rank - 1; d >= 0; d--) {
        const Sym *length = sym_max(size_of(args[0], d), Int(1));
        columns.items[d] =
            Where(Lt(flat, 0), args[2], d ? Call("aten.remainder.Tensor", rest, length) : rest);
        rest = Call("aten.floor_divide", rest, length);
    }
    return Call("aten.stack", columns, 1);
}

// The spare place keeps the target from being empty.
Value count_each(Trace *t, Value bins, Value weights, const Sym *length) {
    if (is_none(weights)) weights = Full(sizes_of(bins), 1, SJ_I64);
    Value zeros = Full(((Dims){1, {sym_offset(length, 1)}}), 0, dtype_of(weights));
    return dense_copy(t, Narrow(Call("stepjit.scatter", zeros, 0, bins, weights, "sum"), 0, 0, length));
}

// Where PyTorch would give more than `minlength` counts, this fails.
COMPOSITE(bincount, "aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
          .traits = OP_DETACHED,
          .examples = "i64[2n](0..5), const x[2n], 5; i32[7](0..3), minlength=n+3; i64[0], const x[0], 2; "
                      "! i64[2]{1,-1}, minlength=3; ! f32[2], minlength=3; ! i64[2]{0}, f32[3], 3; ! "
                      "i64[2,2]{0}, None, 3") {
    require_rank(t, args[0], 1, "the input");
    const Sym *length = as_sym(t, args[2]);
    REQUIRE(!sym_is(length, 0), SJ_ERROR_UNSUPPORTED,
            "the number of bins has no bound; give it as minlength, which may come from stepjit.size");
    REQUIRE(sym_decide(sym_lt(Int(-1), length)), SJ_ERROR_ARGUMENT, "there cannot be %s bins",
            Describe(length));
    Value bins = checked_index(t, args[0], length, "bin"), weights = args[1];
    if (is_none(weights) || !sym_decide(numel_of(bins))) return count_each(t, bins, NONE, length);
    return count_each(t, bins, Cast(weights, dtype_of(weights) == SJ_F32 ? SJ_F32 : SJ_F64), length);
}

COMPOSITE(repeated_positions,
          "aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
          .examples = "i64[4]{2,0,3,1}, output_size=6; i32[n]{2}, output_size=2n; i64[2]{0}, output_size=0; "
                      "! i64[2]{1}, output_size=3; ! i64[2]{3,-1}, output_size=2; ! f32[2], output_size=2") {
    require_rank(t, args[0], 1, "the repeats");
    REQUIRE(dtype_of(args[0]) == SJ_I32 || dtype_of(args[0]) == SJ_I64, SJ_ERROR_DTYPE,
            "the repeats must be i32 or i64, not %s", Describe(args[0]));
    REQUIRE(!is_none(args[1]), SJ_ERROR_UNSUPPORTED,
            "the sum of the repeats has no bound; give it as output_size, which may come from stepjit.size");
    const Sym *size = as_sym(t, args[1]);
    REQUIRE(sym_decide(sym_lt(Int(-1), size)), SJ_ERROR_ARGUMENT, "the size cannot be %s", Describe(size));
    Value repeats = Call("stepjit.require", args[0], Ge(args[0], 0), "an element cannot repeat {} times");
    Value total = Call("aten.sum", repeats);
    Call("stepjit.require", total, Eq(total, size),
         "the repeats add up to {}, which is not the output's size");
    Value ended = count_each(t, Call("aten.cumsum", repeats, 0), NONE, size);
    return Cast(Call("aten.cumsum", ended, 0), dtype_of(args[0]));
}

COMPOSITE(repeat_by_counts,
          "aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? "
          "output_size=None) -> Tensor",
          .examples = "x[n,3], i64[3]{2,0,3}, 1, output_size=5; x[n,2], i64[]{2}, output_size=4n; "
                      "! x[3], i64[2]{1}, output_size=2") {
    Value x = is_none(args[2]) ? Flatten(args[0]) : args[0];
    int dim = is_none(args[2]) ? 0 : as_dim(args[2], rank_of(x));
    REQUIRE(rank_of(x), SJ_ERROR_SHAPE, "%s has no dimension to repeat along", Describe(x));
    Value places = Call("aten.repeat_interleave.Tensor", Expand(args[1], List(size_of(x, dim))),
                        Keyword("output_size", args[3]));
    return Call("aten.index_select", x, dim, places);
}
