// Tensors that are made from numbers. What PyTorch leaves uninitialised is zero here.
#include <math.h>

#include "lib/ops/define.h"

#define FORMAT_OPTION ", MemoryFormat? memory_format=None"

static sj_dtype dtype_for(Value dtype, Value number) {
    return dtype_or(dtype, is_complex(number) ? SJ_C64 : dtype_default(dtype_category(dtype_of(number))));
}

COMPOSITE(full, "aten::full(SymInt[] size, Scalar fill_value, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "[n,2], 1.5; [], 7; [2], True; [0,3], 2.5, dtype=torch.int8; ! [-1], 0") {
    return Full(as_dims(t, args[0]), args[1], dtype_for(args[2], args[1]));
}

COMPOSITE(scalar_tensor, "aten::scalar_tensor(Scalar s, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "n; -inf, dtype=torch.float64") {
    return Cast(args[0], dtype_or(args[1], SJ_F32));
}

static Value filled_like(Trace *t, Value like, Value number, Value dtype, Value memory_format) {
    return with_strides(t, Full(sizes_of(like), number, dtype_or(dtype, dtype_of(like))),
                        strides_for_format(t, like, memory_format));
}

COMPOSITE(full_like,
          "aten::full_like(Tensor self, Scalar fill_value, *, " TENSOR_OPTIONS FORMAT_OPTION ") -> Tensor",
          .traits = OP_DETACHED, .examples = "x[n,2], 3; x[2,3]@10, 2.5, dtype=torch.int32") {
    return filled_like(t, args[0], args[1], args[2], args[6]);
}

COMPOSITE(new_full,
          "aten::new_full(Tensor self, SymInt[] size, Scalar fill_value, *, " TENSOR_OPTIONS ") -> Tensor",
          .traits = OP_DETACHED, .examples = "x[2], [n,2], 3") {
    return Full(as_dims(t, args[1]), args[2], dtype_or(args[3], dtype_of(args[0])));
}

#define FILLED(name, number)                                                                             \
    COMPOSITE(                                                                                           \
        name##_like, "aten::" #name "_like(Tensor self, *, " TENSOR_OPTIONS FORMAT_OPTION ") -> Tensor", \
        .traits = OP_DETACHED,                                                                           \
        .examples =                                                                                      \
            "x[n,2]; x[2,3]@10, dtype=torch.int64; x[2,3]@10, memory_format=torch.contiguous_format") {  \
        return filled_like(t, args[0], Lift(number), args[1], args[5]);                                  \
    }                                                                                                    \
    COMPOSITE(new_##name,                                                                                \
              "aten::new_" #name "(Tensor self, SymInt[] size, *, " TENSOR_OPTIONS ") -> Tensor",        \
              .traits = OP_DETACHED, .examples = "x[2], [n,2]; x[2], [], dtype=torch.bool") {            \
        return Call("aten.new_full", args[0], args[1], number, args[2]);                                 \
    }

FILLED(zeros, 0)
FILLED(ones, 1)
FILLED(empty, 0)

COMPOSITE(zeros, "aten::zeros(SymInt[] size, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "[n,2]; [], dtype=torch.int16") {
    return Call("aten.full", args[0], 0.0, args[1]);
}

COMPOSITE(ones, "aten::ones(SymInt[] size, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "[n,2]; [3], dtype=torch.bool") {
    return Call("aten.full", args[0], 1.0, args[1]);
}

COMPOSITE(empty, "aten::empty.memory_format(SymInt[] size, *, " TENSOR_OPTIONS FORMAT_OPTION ") -> Tensor",
          .examples = "[n,2]; [2,3,4,5], memory_format=torch.channels_last") {
    Value zeros = Call("aten.zeros", args[0], args[1]);
    return with_strides(t, zeros, strides_for_format(t, zeros, args[5]));
}

COMPOSITE(empty_strided,
          "aten::empty_strided(SymInt[] size, SymInt[] stride, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "[n,2], [1,n]; [2,3], [8,2]") {
    return Call("stepjit.copy", Call("aten.zeros", args[0], args[2]), args[1]);
}

COMPOSITE(empty_permuted,
          "aten::empty_permuted(SymInt[] size, int[] physical_layout, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "[n,2,3], [2,0,1]; [], []; ! [2,3], [0,0]") {
    Dims sizes = as_dims(t, args[0]);
    Order order = as_order(args[1], sizes.rank);
    return with_strides(t, Call("aten.zeros", args[0], args[2]), strides_in_order(&sizes, &order));
}

COMPOSITE(new_empty_strided,
          "aten::new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, " TENSOR_OPTIONS
          ") -> Tensor",
          .traits = OP_DETACHED, .examples = "x[2], [n,2], [1,n]") {
    return Call("aten.empty_strided", args[1], args[2], value_dtype(dtype_or(args[3], dtype_of(args[0]))));
}

COMPOSITE(copy, "aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor",
          .examples = "x[n,2], x[2]; x[2,3]@10, i32[2,3]; ! x[2], x[3]") {
    Value source = Expand(convert_to(t, args[1], dtype_of(args[0])), sizes_of(args[0]));
    return Call("stepjit.copy", source, preserved_strides(t, args[0]));
}

COMPOSITE(fill, "aten::fill.Tensor(Tensor self, Tensor value) -> Tensor", .traits = OP_HAS_IN_PLACE,
          .examples = "x[n,2], x[]; x[2,3]@10, i64[]; ! x[2], x[2]") {
    if (is_tensor(args[1])) require_rank(t, args[1], 0, "the value");
    return with_strides(t, Expand(Cast(args[1], dtype_of(args[0])), sizes_of(args[0])),
                        strides_for_format(t, args[0], NONE));
}

SYNONYM(fill_number, "aten::fill.Scalar(Tensor self, Scalar value) -> Tensor", "aten.fill.Tensor",
        .traits = OP_HAS_IN_PLACE, .examples = "x[n,2], 3; i32[2], 2.5");

COMPOSITE(zero, "aten::zero(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE, .examples = "x[n,2]") {
    return Call("aten.fill.Scalar", args[0], 0);
}

// Real bounds are baked in, as a size cannot be an expression in reals.
static const Sym *range_length(Trace *t, const Sym *start, const Sym *end, const Sym *step) {
    const Sym *zero = sym_int(t->symbols, 0), *extent = sym_sub(end, start);
    REQUIRE(sym_decide(step), SJ_ERROR_ARGUMENT, "the step must not be zero");
    REQUIRE(sym_decide(sym_decide(sym_lt(zero, step)) ? sym_le(zero, extent) : sym_le(extent, zero)),
            SJ_ERROR_ARGUMENT, "steps of %s do not lead from %s to %s", sym_text(step), sym_text(start),
            sym_text(end));
    if (extent->type != NUMBER_REAL && step->type != NUMBER_REAL)
        return sym_scale(sym_floor_div(sym_scale(extent, -1), step), -1);
    double length = ceil(sym_specialize(sym_div(extent, step)).real);
    REQUIRE(length < 0x1p62, SJ_ERROR_ARGUMENT, "the range from %s to %s is too long", sym_text(start),
            sym_text(end));
    return sym_int(t->symbols, (int64_t)length);
}

COMPOSITE(arange_by_step,
          "aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "1, 2n+1, 2; 9, -2, -3; 0.5, 2, 0.4; -1.5, 3.2, 1.5, dtype=torch.int64; 3, 3; 0, 7, 2, "
                      "dtype=torch.float16; ! 0, 3, 0; ! 3, 0") {
    const Sym *length = range_length(t, as_sym(t, args[0]), as_sym(t, args[1]), as_sym(t, args[2]));
    bool has_reals = dtype_is_real(common_dtype(args, 3));
    sj_dtype dtype = dtype_or(args[3], has_reals ? SJ_F32 : SJ_I64),
             wide = has_reals && dtype_is_real(dtype) ? SJ_F64 : SJ_I64;
    // Reals decide the length of a range of integers, but its start and step are truncated.
    Value range = Cast(positions(t, length, 0, 1), wide);
    if (!value_is(args[2], 1)) range = Mul(range, Cast(args[2], wide));
    if (!value_is(args[0], 0)) range = Add(range, Cast(args[0], wide));
    return Cast(range, dtype);
}

COMPOSITE(arange_from, "aten::arange.start(Scalar start, Scalar end, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "2, n+4; -1.5, 2") {
    return Call("aten.arange.start_step", args[0], args[1], 1, args[2]);
}

COMPOSITE(arange, "aten::arange(Scalar end, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "n; 0; 4, dtype=torch.float32") {
    return Call("aten.arange.start_step", 0, args[0], 1, args[1]);
}

COMPOSITE(
    linspace, "aten::linspace(Scalar start, Scalar end, int steps, *, " TENSOR_OPTIONS ") -> Tensor",
    .examples = "-1, 2.5, 7; 3, 4, 1; 0, 1, 0; 4.3, -3, 50, dtype=torch.int32; 0, 10, 4, dtype=torch.int64") {
    sj_dtype dtype = dtype_or(args[3], SJ_F32);
    int64_t count = args[2].number.integer, last = MAX(count - 1, 1);
    Value start = Cast(Cast(args[0], dtype), SJ_F64), end = Cast(Cast(args[1], dtype), SJ_F64);
    Value step = Div(Sub(end, start), last), place = positions(t, as_sym(t, args[2]), 0, 1);
    // Each half counts from its own end, so that both ends are met exactly.
    Value is_early = Lt(place, MAX(count / 2, 1));
    return Cast(Add(Mul(Where(is_early, place, Sub(place, last)), step), Where(is_early, start, end)), dtype);
}

COMPOSITE(eye_of_sizes, "aten::eye.m(SymInt n, SymInt m, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "n, 4") {
    return Cast(Eq(positions(t, as_sym(t, args[0]), 0, 2), positions(t, as_sym(t, args[1]), 1, 2)),
                dtype_or(args[2], SJ_F32));
}

COMPOSITE(eye, "aten::eye(SymInt n, *, " TENSOR_OPTIONS ") -> Tensor", .examples = "n; 2, dtype=torch.bool") {
    return Call("aten.eye.m", args[0], args[0], args[1]);
}
