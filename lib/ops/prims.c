// The operators of torch.ops.prims that are in Inductor's graphs.
#include "lib/ops/nn/generator.h"
#include "lib/ops/nn/nn.h"

COMPOSITE(convert_element_type, "prims::convert_element_type(Tensor a, ScalarType dtype) -> Tensor",
          .examples = "x[n,3], torch.float64") {
    return Cast(args[0], args[1].dtype);
}

COMPOSITE(device_put, "prims::device_put(Tensor a, Device device, bool non_blocking=False) -> Tensor") {
    return args[0];
}

COMPOSITE(prims_iota, "prims::iota(SymInt length, *, SymInt start, SymInt step, ScalarType dtype, Device "
                      "device, bool requires_grad) -> Tensor") {
    return Cast(Add(Mul(positions(t, as_sym(t, args[0]), 0, 1), args[2]), args[1]), args[3].dtype);
}

SYNONYM(rev, "prims::rev(Tensor a, int[] dims) -> Tensor", "aten.flip", .examples = "x[n,3], [0]");

COMPOSITE(fma, "prims::fma(Tensor a, Tensor b, Tensor c) -> Tensor", .examples = "x[n,3], x[3], x[]") {
    sj_dtype dtype = common_dtype(args, 3);
    return Cast(Add(Mul(Widen(args[0], dtype), Widen(args[1], dtype)), Widen(args[2], dtype)), dtype);
}

COMPOSITE(broadcast_in_dim,
          "prims::broadcast_in_dim(Tensor(a) a, SymInt[] shape, int[] broadcast_dimensions) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,3], [2,n,4,3], [1,3]") {
    DimSet kept = args[2].count ? as_dim_set(args[2], args[1].count) : 0;
    Value x = args[0];
    for (int d = 0; d < args[1].count; d++)
        if (!(kept >> d & 1)) x = Unsqueeze(x, d);
    return Expand(x, args[1]);
}

COMPOSITE(prims_sum, "prims::sum(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None) -> Tensor",
          .examples = "x[n,3], [0]") {
    return Call("aten.sum.dim_IntList", args[0], args[1], (bool)false,
                value_dtype(dtype_or(args[2], dtype_of(args[0]))));
}

COMPOSITE(
    prims_var,
    "prims::var(Tensor inp, int[]? dims, float? correction=1, *, ScalarType? output_dtype=None) -> Tensor") {
    return Cast(Call("aten.var.correction", args[0], args[1], args[2]), dtype_or(args[3], dtype_of(args[0])));
}

COMPOSITE(force_stride_order, "prims::inductor_force_stride_order(Tensor input, SymInt[] stride) -> Tensor") {
    return Call("stepjit.copy", args[0], args[1]);
}

SYNONYM(unsafe_index_put,
        "prims::_unsafe_index_put_(Tensor(a!) self, Tensor?[] indices, Tensor values, bool accumulate=False) "
        "-> Tensor(a!)",
        "aten.index_put");

// The maximum and the denominator of a softmax.
COMPOSITE(prepare_softmax, "prims::prepare_softmax_online(Tensor a, int dim) -> (Tensor, Tensor)") {
    Value peak = Call("aten.amax", args[0], args[1], (bool)true);
    return Tuple(peak, Call("aten.sum.dim_IntList", Exp(Sub(args[0], peak)), args[1], (bool)true));
}

// Max pooling that keeps, for each maximum, its place in its window in place of its place in the image.

// Where each window starts in spatial dimension `d`, ready to broadcast against `pooled`.
static Value window_starts(Trace *t, Value pooled, int d, Value strides, Value paddings) {
    int dim = as_dim(Lift(d - strides.count), rank_of(pooled));
    return Sub(Mul(positions(t, size_of(pooled, dim), dim, rank_of(pooled)), strides.items[d]),
               paddings.items[d]);
}

// Takes the last digit, to the base `size`, off `number`.
static Value take_digit(Trace *t, Value *number, Value size) {
    Value digit = Call("aten.remainder.Tensor", *number, size);
    *number = Call("aten.floor_divide", *number, size);
    return digit;
}

static void require_window(const Value *lists, int count) {
    for (int i = 0; i < count; i++)
        REQUIRE(lists[i].count == lists[0].count && (lists[i].count == 2 || lists[i].count == 3),
                SJ_ERROR_ARGUMENT, "the window's lists must all have 2 items, or all 3");
}

COMPOSITE(
    max_pool_with_offsets,
    "prims::_low_memory_max_pool_with_offsets(Tensor self, SymInt[] kernel_size, SymInt[] stride, SymInt[] "
    "padding, SymInt[] dilation, bool ceil_mode) -> (Tensor, Tensor)") {
    require_window(args + 1, 4);
    int count = args[1].count;
    Value both = trace_apply(t, op_named(format(t->arena, "aten.max_pool%dd_with_indices", count)), args, 6);
    Value indices = both.items[1], offsets = Lift(0), scale = Lift(1);
    for (int d = count - 1; d >= 0; d--) {
        Value place = take_digit(t, &indices, Call("aten.sym_size.int", args[0], d - count));
        Value tap = Call("aten.floor_divide", Sub(place, window_starts(t, place, d, args[2], args[3])),
                         args[4].items[d]);
        offsets = Add(offsets, Mul(tap, scale));
        scale = Mul(scale, args[1].items[d]);
    }
    return Tuple(both.items[0], Cast(offsets, SJ_I8));
}

COMPOSITE(
    max_pool_offsets_to_indices,
    "prims::_low_memory_max_pool_offsets_to_indices(Tensor self, SymInt[] kernel_size, SymInt[] input_size, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation) -> Tensor") {
    require_window(args + 1, 5);
    Value offsets = Cast(args[0], SJ_I64), indices = Lift(0), scale = Lift(1);
    for (int d = args[1].count - 1; d >= 0; d--) {
        Value tap = take_digit(t, &offsets, args[1].items[d]);
        indices = Add(
            indices, Mul(Add(window_starts(t, tap, d, args[3], args[4]), Mul(tap, args[5].items[d])), scale));
        scale = Mul(scale, args[2].items[d]);
    }
    return indices;
}

// Random numbers. Only the seeds are drawn. The rest follows from a seed, so that a backward graph that is
// given the seed finds the forward graph's numbers again. They are not the numbers that Inductor's code
// gives.

COMPOSITE(seeds, "prims::inductor_seeds(int count, Device device) -> Tensor",
          .traits = OP_RANDOM | OP_DETACHED) {
    return draw_bits(t, as_dims(t, List(args[0])));
}

COMPOSITE(seed, "prims::inductor_seed(Device device) -> Tensor", .traits = OP_RANDOM | OP_DETACHED) {
    return draw_bits(t, (Dims){0});
}

COMPOSITE(lookup_seed, "prims::inductor_lookup_seed(Tensor seeds, int index) -> Tensor") {
    return Call("aten.select.int", args[0], 0, args[1]);
}

static Value bits_from(Trace *t, Value seed, Value sizes) {
    return random_bits_of(t, Reshape(seed, (Dims){0}), Full((Dims){0}, 0, SJ_I64), as_dims(t, sizes));
}

COMPOSITE(random, "prims::inductor_random(SymInt[] size, Tensor seed, str mode, *, ScalarType? "
                  "align_dtype=None) -> Tensor") {
    bool is_normal = same_string(args[2].text, "randn");
    REQUIRE(is_normal || same_string(args[2].text, "rand"), SJ_ERROR_ARGUMENT,
            "%s is neither 'rand' nor 'randn'", Describe(args[2]));
    return (is_normal ? normal_of_bits : uniform_of_bits)(t, bits_from(t, args[1], args[0]), SJ_F32);
}

COMPOSITE(random_integers,
          "prims::inductor_randint(SymInt low, SymInt high, SymInt[] size, Tensor seed) -> Tensor") {
    return Add(Call("aten.remainder.Tensor", bits_from(t, args[3], args[2]), Sub(args[1], args[0])), args[0]);
}
