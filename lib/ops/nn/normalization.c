// Layer, group, batch, instance and RMS normalisation. They differ in the dimensions that share statistics.
#include <float.h>

#include "lib/ops/nn/nn.h"

// Widened, and with the reduced dimensions kept.
typedef struct Moments {
    Value mean, variance;
} Moments;

// In two passes: the mean of squares would cancel where the mean dwarfs the deviation.
static Moments moments_of(Trace *t, Value x, DimSet dims) {
    Value mean = mean_over(t, x, dims), centred = Sub(x, mean);
    return (Moments){mean, mean_over(t, Mul(centred, centred), dims)};
}

// In one pass, for statistics over more than a cache holds. In f64, the cancellation loses less than the
// rounding of f32 elements already has.
static Moments streamed_moments_of(Trace *t, Value x, DimSet dims) {
    if (dtype_of(x) == SJ_F64) return moments_of(t, x, dims);
    Value wide = Cast(x, SJ_F64), mean = mean_over(t, wide, dims);
    Value variance = Maximum(Sub(mean_over(t, Mul(wide, wide), dims), Mul(mean, mean)), 0);
    return (Moments){Cast(mean, SJ_F32), Cast(variance, SJ_F32)};
}

static Value inverse_deviation(Trace *t, Value variance, Value epsilon) {
    return Div(1, Sqrt(Add(variance, epsilon)));
}

static Value times(Trace *t, Value x, Value weight) {
    return is_none(weight) ? x : Mul(x, widened(t, weight));
}

static Value plus(Trace *t, Value x, Value bias) {
    return is_none(bias) ? x : Add(x, widened(t, bias));
}

// The gradient of (x - mean) * rstd, through the statistics too, given the means of grad and of grad * unit.
static Value projected(Trace *t, Value grad, Value unit, Value grad_mean, Value overlap_mean) {
    return Sub(Sub(grad, grad_mean), Mul(unit, overlap_mean));
}

static Value input_gradient(Trace *t, Value grad, Value unit, Value rstd, DimSet dims) {
    return Mul(projected(t, grad, unit, mean_over(t, grad, dims), mean_over(t, Mul(grad, unit), dims)), rstd);
}

// That of saved statistics and of the parameters' gradients: f32 if the parameters of a half input are.
static sj_dtype parameter_dtype(Trace *t, Value x, const Value *parameters, int count) {
    require_real(t, x);
    for (int i = 0; i < count; i++) {
        if (is_none(parameters[i]) || dtype_of(parameters[i]) == dtype_of(x)) continue;
        REQUIRE(dtype_of(parameters[i]) == dtype_arithmetic(dtype_of(x)), SJ_ERROR_DTYPE,
                "dtypes differ: %s and %s", Describe(x), Describe(parameters[i]));
        return dtype_of(parameters[i]);
    }
    return dtype_of(x);
}

static Value stored(Trace *t, Value x, Dims sizes, sj_dtype dtype) {
    return contiguous(t, Cast(Reshape(x, sizes), dtype));
}

static DimSet trailing_dims(Trace *t, Value x, Value shape, Value weight, Value bias) {
    Dims sizes = as_dims(t, shape);
    int first = rank_of(x) - sizes.rank;
    bool fits = sizes.rank > 0 && first >= 0;
    for (int d = 0; fits && d < sizes.rank; d++) fits = sym_equal(size_of(x, first + d), sizes.at[d]);
    REQUIRE(fits, SJ_ERROR_SHAPE, "the sizes of %s do not end in %s", Describe(x), Describe(shape));
    require_sizes(t, weight, sizes, "the weight");
    require_sizes(t, bias, sizes, "the bias");
    return dims_from(first, sizes.rank);
}

GRADIENT(layer_norm_gradient) {
    const Value *args = b->args, *saved = b->result.items;
    int which = arg ? arg - 1 : 0;
    return Call("aten.native_layer_norm_backward", b->grad.items[0], args[0], args[1], saved[1], saved[2],
                args[2], args[3], only(t, which, 3))
        .items[which];
}

COMPOSITE(native_layer_norm,
          "aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, "
          "float eps) -> (Tensor, Tensor, Tensor)",
          .traits = OP_HAS_BYPRODUCTS, .gradient = layer_norm_gradient,
          .examples = "x[n,7], [7], x[7], x[7], 1e-5; x[2,n,3]@210, [n,3], None, None, 1e-5; bf16[2,5], [5], "
                      "f32[5], None, 1e-5; ! x[2,3], [2], None, None, 1e-5") {
    DimSet dims = trailing_dims(t, args[0], args[1], args[2], args[3]);
    sj_dtype saved = parameter_dtype(t, args[0], args + 2, 2);
    Value x = widened(t, contiguous(t, args[0]));
    Moments moments = moments_of(t, x, dims);
    Value rstd = inverse_deviation(t, moments.variance, args[4]);
    Value y = plus(t, times(t, Mul(Sub(x, moments.mean), rstd), args[2]), args[3]);
    return Tuple(Cast(y, dtype_of(args[0])), Cast(moments.mean, saved), Cast(rstd, saved));
}

COMPOSITE(native_layer_norm_backward,
          "aten::native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor "
          "mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
          .examples = "x[n,7], x[n,7], [7], x[n,1], x[n,1](0.5..2), x[7], x[7], [True,True,True]; x[2,3], "
                      "x[2,3], [2,3], x[1,1], x[1,1], None, None, [True,False,False]") {
    Value input = args[1], mask = args[7], results = Tuple(NONE, NONE, NONE);
    DimSet dims = trailing_dims(t, input, args[2], args[5], args[6]), rows = all_dims(rank_of(input)) & ~dims;
    sj_dtype dtype = parameter_dtype(t, input, args + 5, 2);
    require_sizes(t, args[0], sizes_of(input), "the gradient");
    Value grad = widened(t, args[0]), rstd = widened(t, args[4]);
    Value unit = Mul(Sub(widened(t, contiguous(t, input)), widened(t, args[3])), rstd);
    if (wants(mask, 0))
        results.items[0] = stored(t, input_gradient(t, times(t, grad, args[5]), unit, rstd, dims),
                                  sizes_of(input), dtype_of(input));
    if (wants(mask, 1)) results.items[1] = stored(t, Sum(Mul(grad, unit), rows), as_dims(t, args[2]), dtype);
    if (wants(mask, 2)) results.items[2] = stored(t, Sum(grad, rows), as_dims(t, args[2]), dtype);
    return results;
}

COMPOSITE(layer_norm,
          "aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
          "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
          .traits = OP_INLINE, .examples = "x[2,n,7], [7], x[7], x[7]") {
    return Call("aten.native_layer_norm", args[0], args[1], args[2], args[3], args[4]).items[0];
}

COMPOSITE(
    rms_norm,
    "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor",
    .examples = "x[2,n,7], [7], x[7]; x[2,3], [2,3], eps=0.1") {
    DimSet dims = trailing_dims(t, args[0], args[1], args[2], NONE);
    Value x = widened(t, args[0]);
    Value epsilon = is_none(args[3]) ? Lift(dtype_of(x) == SJ_F64 ? DBL_EPSILON : FLT_EPSILON) : args[3];
    Value unit = Mul(x, inverse_deviation(t, mean_over(t, Mul(x, x), dims), epsilon));
    return Cast(times(t, unit, args[2]), dtype_of(args[0]));
}

// The sizes [channels], after checking that each parameter has them.
static Dims channel_sizes(Trace *t, Value x, const Value *parameters, int count) {
    REQUIRE(rank_of(x) >= 2, SJ_ERROR_SHAPE, "expected a batch and channels, got %s", Describe(x));
    Dims sizes = {1, {size_of(x, 1)}};
    for (int i = 0; i < count; i++)
        require_sizes(t, parameters[i], sizes, "a tensor with one entry a channel");
    return sizes;
}

static Value by_channel(Trace *t, Value parameter, Value x) {
    return widened(t, along(t, parameter, 1, rank_of(x)));
}

static Value like_image(Trace *t, Value x, Value image) {
    return in_order(t, Cast(x, dtype_of(image)), image_order(image));
}

// `args` begins with the input, the weight and the bias.
static Value normalized_channels(Trace *t, const Value *args, Value mean, Value rstd) {
    Value x = args[0];
    Value y = Mul(Sub(widened(t, x), mean), times(t, rstd, by_channel(t, args[1], x)));
    return like_image(t, plus(t, y, by_channel(t, args[2], x)), x);
}

// Group normalisation sums each channel by itself first. So no tensor of the image's size is split into
// groups, and vectors can run along the channels however few a group has.
typedef struct Groups {
    Dims sizes;    // [batch, groups]
    Dims split;    // [batch, groups, channels of a group]
    Dims channels; // [batch, channels, 1 for each spatial dimension]
    DimSet spatial;
} Groups;

static Groups groups_of(Trace *t, Value image, Value groups) {
    const Sym *batch = size_of(image, 0), *channels = size_of(image, 1), *count = as_sym(t, groups);
    REQUIRE(count->hint.integer > 0 && sym_equal(sym_mod(channels, count), Int(0)), SJ_ERROR_SHAPE,
            "the channels of %s do not make %s equal groups", Describe(image), Describe(groups));
    Groups g = {{2, {batch, count}},
                {3, {batch, count, sym_floor_div(channels, count)}},
                dims_filled(rank_of(image), Int(1)),
                dims_from(2, rank_of(image) - 2)};
    g.channels.at[0] = batch, g.channels.at[1] = channels;
    return g;
}

// From a value for each channel to one for each group, and back.
static Value group_mean(Trace *t, const Groups *g, Value of_channels) {
    return View(mean_over(t, View(contiguous(t, of_channels), g->split), 1U << 2), g->sizes);
}

static Value spread(Trace *t, const Groups *g, Value of_groups) {
    return View(contiguous(t, Expand(Unsqueeze(Reshape(of_groups, g->sizes), -1), g->split)), g->channels);
}

// In one pass or in two, as streamed_moments_of has it.
static Moments group_moments(Trace *t, const Groups *g, Value x) {
    Value wide = Cast(x, SJ_F64), mean = group_mean(t, g, mean_over(t, wide, g->spatial));
    bool is_centred = dtype_of(x) == SJ_F64;
    if (is_centred) wide = Sub(wide, spread(t, g, mean));
    Value squares = group_mean(t, g, mean_over(t, Mul(wide, wide), g->spatial));
    Value variance = is_centred ? squares : Maximum(Sub(squares, Mul(mean, mean)), 0);
    return (Moments){Cast(mean, dtype_of(x)), Cast(variance, dtype_of(x))};
}

GRADIENT(group_norm_gradient) {
    const Value *args = b->args, *saved = b->result.items;
    return Call("aten.native_group_norm_backward", b->grad.items[0], args[0], saved[1], saved[2], args[1],
                args[3], args[4], args[5], args[6], only(t, arg, 3))
        .items[arg];
}

COMPOSITE(
    native_group_norm,
    "aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, int "
    "group, float eps) -> (Tensor, Tensor, Tensor)",
    .traits = OP_HAS_BYPRODUCTS, .gradient = group_norm_gradient,
    .examples = "x[n,4,3], x[4], x[4], n, 4, 3, 2, 1e-5; x[2,6,2,2]@0231, None, None, 2, 6, 4, 3, 1e-5") {
    channel_sizes(t, args[0], args + 1, 2);
    sj_dtype dtype = parameter_dtype(t, args[0], args + 1, 2);
    Groups g = groups_of(t, args[0], args[6]);
    Moments moments = group_moments(t, &g, widened(t, args[0]));
    Value rstd = inverse_deviation(t, moments.variance, args[7]);
    return Tuple(normalized_channels(t, args, spread(t, &g, moments.mean), spread(t, &g, rstd)),
                 stored(t, moments.mean, g.sizes, dtype), stored(t, rstd, g.sizes, dtype));
}

COMPOSITE(
    native_group_norm_backward,
    "aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? "
    "weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    .examples = "x[n,4,3], x[n,4,3], x[n,2], x[n,2](0.5..2), x[4], n, 4, 3, 2, [True,True,True]") {
    Value input = args[1], mask = args[9], results = Tuple(NONE, NONE, NONE);
    Dims channels = channel_sizes(t, input, args + 4, 1);
    sj_dtype dtype = parameter_dtype(t, input, args + 2, 3);
    require_sizes(t, args[0], sizes_of(input), "the gradient");
    Groups g = groups_of(t, input, args[8]);
    Value grad = widened(t, args[0]), rstd = spread(t, &g, widened(t, args[3])),
          centred = Sub(widened(t, input), spread(t, &g, widened(t, args[2])));
    Value of_bias = Sum(grad, g.spatial), of_weight = Mul(Sum(Mul(grad, centred), g.spatial), rstd);
    if (wants(mask, 0)) {
        const Sym *area = reduced_count(t, input, g.spatial);
        Value weight = by_channel(t, args[4], input),
              grad_mean = spread(t, &g, Div(group_mean(t, &g, times(t, of_bias, weight)), area)),
              overlap_mean = spread(t, &g, Div(group_mean(t, &g, times(t, of_weight, weight)), area));
        grad = projected(t, times(t, grad, weight), centred, grad_mean, Mul(overlap_mean, rstd));
        results.items[0] = like_image(t, Mul(grad, rstd), input);
    }
    if (wants(mask, 1)) results.items[1] = stored(t, Sum(of_weight, 1), channels, dtype);
    if (wants(mask, 2)) results.items[2] = stored(t, Sum(of_bias, 1), channels, dtype);
    return results;
}

COMPOSITE(group_norm,
          "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float "
          "eps=1e-05, bool cudnn_enabled=True) -> Tensor",
          .traits = OP_INLINE, .examples = "x[2,4,n], 2, x[4], x[4]; x[3,6], 2; ! x[2,4], 3") {
    Value x = args[0];
    channel_sizes(t, x, NULL, 0);
    const Sym *area = reduced_count(t, x, dims_from(2, rank_of(x) - 2));
    return Call("aten.native_group_norm", x, args[2], args[3], size_of(x, 0), size_of(x, 1), area, args[1],
                args[4])
        .items[0];
}

static DimSet beside_channels(Value x) {
    return all_dims(rank_of(x)) & ~(1U << 1);
}

GRADIENT(batch_norm_gradient) {
    const Value *args = b->args, *saved = b->result.items;
    return Call("aten.native_batch_norm_backward", b->grad.items[0], args[0], args[1], NONE, NONE, saved[1],
                saved[2], true, args[5], only(t, arg, 3))
        .items[arg];
}

COMPOSITE(batch_norm_no_stats,
          "aten::_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, bool "
          "training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
          .traits = OP_HAS_BYPRODUCTS, .gradient = batch_norm_gradient,
          .examples = "x[n,4,3], x[4], x[4], True, 0.1, 1e-5; x[5,3], None, None, True, 0.1, 1e-5") {
    REQUIRE(value_is(args[3], true), SJ_ERROR_ARGUMENT, "evaluation needs running statistics");
    Dims channels = channel_sizes(t, args[0], args + 1, 2);
    sj_dtype dtype = parameter_dtype(t, args[0], args + 1, 2);
    Moments moments = streamed_moments_of(t, widened(t, args[0]), beside_channels(args[0]));
    Value rstd = inverse_deviation(t, moments.variance, args[5]);
    return Tuple(normalized_channels(t, args, moments.mean, rstd), stored(t, moments.mean, channels, dtype),
                 stored(t, rstd, channels, dtype));
}

COMPOSITE(batch_norm_no_training,
          "aten::_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, Tensor "
          "running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
          .examples = "x[n,4,2,3], x[4], x[4], const x[4], const x[4](0.5..2), 0.1, 1e-5") {
    Value x = args[0];
    channel_sizes(t, x, args + 1, 4);
    Value nothing = Full(((Dims){1, {Int(0)}}), 0, parameter_dtype(t, x, args + 1, 4));
    Value rstd = inverse_deviation(t, by_channel(t, args[4], x), args[6]);
    return Tuple(normalized_channels(t, args, by_channel(t, args[3], x), rstd), nothing, nothing);
}

static void blend_into(Trace *t, Value running, Value observed, Value momentum) {
    if (is_none(running)) return;
    observed = Reshape(mean_over(t, observed, sym_is(size_of(observed, 0), 1) ? 0 : 1), sizes_of(running));
    Assign(running, Add(Mul(observed, momentum), Mul(widened(t, running), Sub(1, momentum))));
}

// `args` are those of batch_norm. The compiler merges these moments with the ones that normalise.
static void update_running_statistics(Trace *t, const Value *args, DimSet dims) {
    if (is_none(args[3]) && is_none(args[4])) return;
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = false;
    const Sym *count = reduced_count(t, args[0], dims);
    Moments moments = streamed_moments_of(t, widened(t, args[0]), dims);
    blend_into(t, args[3], moments.mean, args[6]);
    blend_into(t, args[4], Mul(moments.variance, Div(count, Sub(count, 1))), args[6]);
    t->grad_enabled = was_enabled;
}

static Value batch_norm_of(Trace *t, const Op *op, const Value *args) {
    channel_sizes(t, args[0], args + 1, 4);
    sj_dtype dtype = parameter_dtype(t, args[0], args + 1, 4);
    if (value_is(args[5], false)) {
        REQUIRE(!is_none(args[3]) && !is_none(args[4]), SJ_ERROR_ARGUMENT,
                "evaluation needs running statistics");
        return Call("aten._native_batch_norm_legit_no_training", args[0], args[1], args[2], args[3], args[4],
                    args[6], args[7]);
    }
    REQUIRE(sym_decide(numel_of(args[0])), SJ_ERROR_SHAPE, "%s is empty, so it has no statistics",
            Describe(args[0]));
    Value results =
        Call("aten._native_batch_norm_legit.no_stats", args[0], args[1], args[2], true, args[6], args[7]);
    update_running_statistics(t, args, beside_channels(args[0]));
    return Tuple(results.items[0], Cast(results.items[1], dtype), Cast(results.items[2], dtype));
}

#define BATCH(training) "x[n,4,2,3], x[4], x[4], const x[4], const x[4](0.5..2), " training ", 0.1, 1e-5"

// PyTorch's schemas for this, batch_norm and instance_norm hide that they write to the running statistics.
OPERATOR(native_batch_norm,
         "aten::native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!)? running_mean, "
         "Tensor(b!)? running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
         .compose = batch_norm_of,
         .examples =
             BATCH("True") "; " BATCH("False") "; x[2,3,2,2]@0231, None, None, None, None, True, 0.1, "
                                               "1e-5");

OPERATOR(
    batch_norm_legit,
    "aten::_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!) running_mean, "
    "Tensor(b!) running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
    .compose = batch_norm_of, .examples = BATCH("True"));

COMPOSITE(batch_norm_functional,
          "aten::_native_batch_norm_legit_functional(Tensor input, Tensor? weight, Tensor? bias, Tensor "
          "running_mean, Tensor running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, "
          "Tensor, Tensor running_mean_out, Tensor running_var_out)",
          .examples = BATCH("True")) {
    Value mean = dense_copy(t, Detach(args[3])), variance = dense_copy(t, Detach(args[4]));
    const Value *results =
        Call("aten.native_batch_norm", args[0], args[1], args[2], mean, variance, args[5], args[6], args[7])
            .items;
    return Tuple(results[0], results[1], results[2], mean, variance);
}

// Its last result is memory that only a GPU's kernel keeps for the backward pass.
COMPOSITE(
    batch_norm_with_update,
    "aten::_batch_norm_with_update(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!) running_mean, "
    "Tensor(b!) running_var, float momentum, float eps) -> (Tensor, Tensor, Tensor, Tensor)",
    .examples = "x[n,4,2,3], x[4], x[4], const x[4], const x[4](0.5..2), 0.1, 1e-5") {
    const Value *results =
        Call("aten.native_batch_norm", args[0], args[1], args[2], args[3], args[4], true, args[5], args[6])
            .items;
    return Tuple(results[0], results[1], results[2], Full(((Dims){1, {Int(0)}}), 0, SJ_U8));
}

COMPOSITE(
    batch_norm_backward,
    "aten::batch_norm_backward(Tensor grad_out, Tensor input, Tensor weight, Tensor? running_mean, Tensor? "
    "running_var, Tensor? save_mean, Tensor? save_var, bool update, float eps, bool[3] output_mask, Tensor "
    "reserve) -> (Tensor, Tensor, Tensor)",
    .examples = "const x[n,4,3], const x[n,4,3], const x[4], None, None, const x[4], const x[4](0.5..2), "
                "True, 1e-5, [True,True,True], u8[0]") {
    return trace_apply(t, op_named("aten.native_batch_norm_backward"), args, op->parameter_count - 1);
}

COMPOSITE(batch_norm,
          "aten::batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!)? running_mean, "
          "Tensor(b!)? running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
          .traits = OP_INLINE, .examples = BATCH("True") ", False") {
    return Call("aten.native_batch_norm", args[0], args[1], args[2], args[3], args[4], args[5], args[6],
                args[7])
        .items[0];
}

COMPOSITE(
    native_batch_norm_backward,
    "aten::native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, "
    "Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[3] "
    "output_mask) -> (Tensor, Tensor, Tensor)",
    .examples =
        "x[n,4,3], x[n,4,3], x[4], None, None, x[4], x[4](0.5..2), True, 1e-5, [True,True,True]; x[2,3], "
        "x[2,3], x[3], const x[3], const x[3](0.5..2), None, None, False, 1e-5, [True,True,True]") {
    Value x = args[1], mask = args[9], results = Tuple(NONE, NONE, NONE);
    bool is_training = value_is(args[7], true);
    const Value *statistics = args + (is_training ? 5 : 3);
    REQUIRE(!is_none(statistics[0]) && !is_none(statistics[1]), SJ_ERROR_ARGUMENT,
            "the %s statistics are missing", is_training ? "saved" : "running");
    channel_sizes(t, x, statistics, 2);
    Dims channels = channel_sizes(t, x, args + 2, 1);
    sj_dtype dtype = parameter_dtype(t, x, args + 2, 5);
    require_sizes(t, args[0], sizes_of(x), "the gradient");

    Value rstd = by_channel(t, statistics[1], x);
    if (!is_training) rstd = inverse_deviation(t, rstd, args[8]);
    Value grad = widened(t, args[0]), centred = Sub(widened(t, x), by_channel(t, statistics[0], x));
    Value of_bias = Sum(grad, beside_channels(x)),
          of_weight = Mul(Sum(Mul(grad, centred), beside_channels(x)), rstd);
    if (wants(mask, 0)) {
        const Sym *count = reduced_count(t, x, beside_channels(x));
        if (is_training)
            grad = projected(t, grad, centred, Div(of_bias, count), Div(Mul(of_weight, rstd), count));
        results.items[0] = like_image(t, Mul(grad, times(t, rstd, by_channel(t, args[2], x))), x);
    }
    if (wants(mask, 1)) results.items[1] = stored(t, of_weight, channels, dtype);
    if (wants(mask, 2)) results.items[2] = stored(t, of_bias, channels, dtype);
    return results;
}

COMPOSITE(
    instance_norm,
    "aten::instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!)? running_mean, Tensor(b!)? "
    "running_var, bool use_input_stats, float momentum, float eps, bool cudnn_enabled) -> Tensor",
    .traits = OP_INLINE, .examples = BATCH("True") ", False; " BATCH("False") ", False") {
    Value x = args[0];
    channel_sizes(t, x, args + 1, 4);
    if (value_is(args[5], false)) return contiguous(t, batch_norm_of(t, op, args).items[0]);
    update_running_statistics(t, args, dims_from(2, rank_of(x) - 2));
    return contiguous(t, Call("aten.group_norm", x, size_of(x, 1), args[1], args[2], args[7]));
}
