// ATen's convolutions, their gradients, and the forms for each number of dimensions.
#include "lib/ops/nn/convolution/convolution.h"

// The arguments that follow the tensors, in ATen's order.
enum { STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };

// The spatial sizes of a transposed convolution's result.
static Dims spread_sizes(Trace *t, Dims sizes, Value kernel, const Value *settings) {
    int spatial = kernel.count;
    for (int i = 0; i < spatial; i++) {
        Axis axis = {.kernel = axis_setting(t, kernel, i, spatial, 1, "kernel size"),
                     .stride = axis_setting(t, settings[STRIDE], i, spatial, 1, "stride"),
                     .dilation = axis_setting(t, settings[DILATION], i, spatial, 1, "dilation")};
        int64_t extra = axis_setting(t, settings[OUTPUT_PADDING], i, spatial, 0, "output padding");
        REQUIRE(extra < MAX(axis.stride, axis.dilation), SJ_ERROR_ARGUMENT,
                "the output padding %s must be below the stride or the dilation",
                Describe(settings[OUTPUT_PADDING]));
        extra += axis_reach(&axis) - 2 * axis_setting(t, settings[PADDING], i, spatial, 0, "padding");
        const Sym *given = sizes.at[2 + i];
        sizes.at[2 + i] = sym_offset(sym_scale(sym_offset(given, -1), axis.stride), extra);
        REQUIRE(sym_decide(sym_lt(Int(0), sym_min(given, sizes.at[2 + i]))), SJ_ERROR_SHAPE,
                "dimension %d of the result would be empty", 2 + i);
    }
    return sizes;
}

static Convolution read_convolution(Trace *t, Value input, Value weight, const Value *settings) {
    int rank = rank_of(weight), spatial = rank - 2;
    REQUIRE(spatial >= 1 && spatial <= MAX_SPATIAL_RANK && rank_of(input) == rank, SJ_ERROR_SHAPE,
            "expected a batch of images and a weight, both of rank 3, 4 or 5, got %s and %s", Describe(input),
            Describe(weight));
    require_same_dtype(t, input, weight);
    const Sym *groups = Int(axis_setting(t, List(settings[GROUPS]), 0, 1, 1, "number of groups"));
    Convolution c = {
        .batch = size_of(input, 0), groups, size_of(weight, 1), sym_floor_div(size_of(weight, 0), groups)};
    bool is_transposed = value_is(settings[TRANSPOSED], true);
    REQUIRE(sym_equal(sym_mul(c.out, groups), size_of(weight, 0)) &&
                sym_equal(sym_mul(is_transposed ? c.out : c.in, groups), size_of(input, 1)),
            SJ_ERROR_SHAPE, "the channels of %s do not fit a weight %s with groups = %s", Describe(input),
            Describe(weight), sym_text(groups));
    Value kernel = Lift(sizes_of(weight));
    kernel.items += 2, kernel.count = spatial;
    Dims sizes = is_transposed ? spread_sizes(t, sizes_of(input), kernel, settings) : sizes_of(input);
    axis_setting(t, settings[STRIDE], 0, spatial, 1, "stride");
    c.sliding = sliding_over(t, sizes, spatial, kernel, settings[STRIDE], settings[PADDING],
                             settings[DILATION], false);
    // Output padding beyond the stride makes room for windows that the input does not have.
    for (int i = 0; is_transposed && i < spatial; i++) c.sliding.at[i].output = size_of(input, 2 + i);
    c.maps = suits_depthwise(&c) ? &depthwise_maps : &contraction_maps;
    return c;
}

static Value in_arithmetic(Trace *t, Value x) {
    return Widen(x, dtype_of(x));
}

static Order result_order(Value input, Value weight) {
    if (rank_of(input) == 5 && dtype_of(input) == SJ_F64) return order_identity(5); // as PyTorch has it
    return image_order(is_channels_last(input) ? input : weight);
}

GRADIENT(convolution_gradient) {
    const Value *args = b->args;
    return Call("aten.convolution_backward", b->grad, args[0], args[1], NONE, args[3], args[4], args[5],
                args[6], args[7], args[8], only(t, arg, 3))
        .items[arg];
}

COMPOSITE(convolution,
          "aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
          "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> Tensor",
          .gradient = convolution_gradient,
          .examples = "x[n,2,5,4], x[3,2,3,2], x[3], [1,1], [1,0], [1,1], False, [0,0], 1; "
                      "x[2,4,5,5]@0231, x[4,2,3,3], None, [2,2], [1,1], [1,1], False, [0,0], 2; "
                      "x[2,3,2n+1], x[3,1,3], x[3], [2], [2], [2], False, [0], 3; "
                      "x[1,2,3,4,3], x[2,2,2,1,2], None, [1,2,3], [0,1,1], [2,1,1], False, [0,0,0], 1; "
                      "x[n,4,3,2], x[4,2,4,3], x[4], [2,3], [1,1], [1,2], True, [1,0], 2; "
                      "x[0,2,3], x[2,2,2], None, [1], [0], [1], False, [0], 1; "
                      "! x[1,3,4], x[2,2,2], None, [1], [0], [1], False, [0], 1; "
                      "! x[1,2,2], x[2,2,3], None, [1], [0], [1], False, [0], 1") {
    const Value *settings = args + 3;
    Convolution c = read_convolution(t, args[0], args[1], settings);
    Value input = in_arithmetic(t, args[0]), weight = in_arithmetic(t, args[1]), bias = args[2];
    Value y = value_is(settings[TRANSPOSED], true) ? c.maps->image_gradient(t, &c, input, weight)
                                                   : c.maps->forward(t, &c, input, weight);
    require_sizes(t, bias, (Dims){1, {size_of(y, 1)}}, "the bias");
    require_same_dtype(t, args[0], bias);
    if (!is_none(bias)) y = Add(y, along(t, bias, 1, rank_of(y)));
    return in_order(t, Cast(y, dtype_of(args[0])), result_order(input, weight));
}

static Value convolve(Trace *t, Value input, Value weight, const Value *settings) {
    return Call("aten.convolution", input, weight, NONE, settings[0], settings[1], settings[2], settings[3],
                settings[4], settings[5]);
}

static Value backward_part(Trace *t, Value grad, Value input, Value weight, const Value *settings,
                           int which) {
    return Call("aten.convolution_backward", grad, input, weight, NONE, settings[0], settings[1], settings[2],
                settings[3], settings[4], settings[5], only(t, which, 3))
        .items[which];
}

GRADIENT(convolution_backward_gradient) {
    const Value *args = b->args, *settings = args + 4, grad = args[0], input = args[1], weight = args[2];
    Value for_input = b->grad.items[0], for_weight = b->grad.items[1], for_bias = b->grad.items[2];
    if (arg == 1) return is_none(for_weight) ? NONE : backward_part(t, grad, input, for_weight, settings, 0);
    if (arg == 2) return is_none(for_input) ? NONE : backward_part(t, grad, for_input, weight, settings, 1);
    Value total = is_none(for_bias) ? zeros_like(t, grad)
                                    : Expand(along(t, for_bias, 1, rank_of(grad)), sizes_of(grad));
    if (!is_none(for_input)) total = Add(convolve(t, for_input, weight, settings), total);
    return is_none(for_weight) ? total : Add(convolve(t, input, for_weight, settings), total);
}

COMPOSITE(
    convolution_backward,
    "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt "
    "groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    .gradient = convolution_backward_gradient,
    .examples =
        "x[n,3,3,2], x[n,2,5,4], x[3,2,3,2], [3], [2,2], [1,0], [1,1], False, [0,0], 1, [True,True,True]; "
        "x[2,4,7], x[2,2,3], x[2,2,3], [4], [2], [0], [1], True, [0], 2, [True,True,False]") {
    Value grad = args[0], input = args[1], weight = args[2], mask = args[10],
          results = Tuple(NONE, NONE, NONE);
    const Value *settings = args + 4;
    Convolution c = read_convolution(t, input, weight, settings);
    bool is_transposed = value_is(settings[TRANSPOSED], true);
    Dims sizes = {2, {c.batch, sym_mul(c.groups, is_transposed ? c.in : c.out)}};
    for (int i = 0; i < c.sliding.rank; i++)
        dims_push(&sizes, is_transposed ? c.sliding.at[i].input : c.sliding.at[i].output);
    require_sizes(t, grad, sizes, "the gradient");
    require_same_dtype(t, input, grad);

    grad = in_arithmetic(t, grad), input = in_arithmetic(t, input), weight = in_arithmetic(t, weight);
    if (wants(mask, 0))
        results.items[0] = is_transposed ? c.maps->forward(t, &c, grad, weight)
                                         : c.maps->image_gradient(t, &c, grad, weight);
    if (wants(mask, 1))
        results.items[1] = c.maps->weight_gradient(t, &c, is_transposed ? grad : input,
                                                   is_transposed ? input : grad, sizes_of(weight));
    for (int i = 0; i < 2; i++)
        if (wants(mask, i))
            results.items[i] =
                in_order(t, Cast(results.items[i], dtype_of(args[0])), result_order(args[1], args[2]));
    if (wants(mask, 2))
        results.items[2] = View(Sum(args[0], all_dims(sizes.rank) & ~(1U << 1)), List(sizes.at[1]));
    return results;
}

// These also take one image without a batch. `args` begins with the input, the weight, the bias and the
// stride.
static Value convolve_images(Trace *t, const Op *op, const Value *args, Value padding, Value dilation,
                             Value output_padding, Value groups) {
    int rank = op->parameters[3].list_length + 2;
    require_rank(t, args[1], rank, "the weight");
    bool is_single = rank_of(args[0]) == rank - 1, is_transposed = !is_none(output_padding);
    Value y = Call("aten.convolution", is_single ? Unsqueeze(args[0], 0) : args[0], args[1], args[2], args[3],
                   padding, dilation, is_transposed, is_transposed ? output_padding : List(0), groups);
    return drop_dims(t, y, is_single);
}

// Where the padding that keeps the size is odd, the extra entry goes after.
static Value convolve_padded(Trace *t, const Op *op, const Value *args) {
    if (same_string(args[4].text, "valid"))
        return convolve_images(t, op, args, List(0), args[5], NONE, args[6]);
    REQUIRE(same_string(args[4].text, "same"), SJ_ERROR_ARGUMENT,
            "the padding must be valid or same, not '%s'", args[4].text);
    int spatial = op->parameters[3].list_length;
    require_rank(t, args[1], spatial + 2, "the weight");
    Dims padding = {0}, extra = {0};
    for (int i = 0; i < spatial; i++) {
        REQUIRE(axis_setting(t, args[3], i, spatial, 1, "stride") == 1, SJ_ERROR_ARGUMENT,
                "the padding 'same' needs a stride of 1");
        int64_t total = (sym_specialize(size_of(args[1], 2 + i)).integer - 1) *
                        axis_setting(t, args[5], i, spatial, 1, "dilation");
        dims_push(&padding, Int(total / 2));
        dims_insert(&extra, 0, Int(total % 2));
        dims_insert(&extra, 0, Int(0));
    }
    Value extended[] = {Call("aten.constant_pad_nd", args[0], extra), args[1], args[2], args[3]};
    return convolve_images(t, op, extended, Lift(padding), args[5], NONE, args[6]);
}

#define CONVOLUTIONS(n, ones, zeros, transposed_name, image, taps)                                          \
    COMPOSITE(                                                                                              \
        conv##n##d,                                                                                         \
        "aten::conv" #n "d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n "] stride=" ones     \
        ", SymInt[" #n "] padding=" zeros ", SymInt[" #n "] dilation=" ones ", SymInt groups=1) -> Tensor", \
        .traits = OP_INLINE,                                                                                \
        .examples = "x[n,2," image "], x[3,2," taps "], x[3]; x[2," image "], x[2,1," taps "], groups=2") { \
        return convolve_images(t, op, args, args[4], args[5], NONE, args[6]);                               \
    }                                                                                                       \
    OPERATOR(conv##n##d_padding,                                                                            \
             "aten::conv" #n "d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n         \
             "] stride=" ones ", str padding=\"valid\", SymInt[" #n "] dilation=" ones                      \
             ", SymInt groups=1) -> Tensor",                                                                \
             .traits = OP_INLINE, .compose = convolve_padded,                                               \
             .examples = "x[n,2," image "], x[3,2," taps "], padding='same'");                              \
    COMPOSITE(conv_transpose##n##d,                                                                         \
              "aten::" transposed_name "(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n        \
              "] stride=" ones ", SymInt[" #n "] padding=" zeros ", SymInt[" #n "] output_padding=" zeros   \
              ", SymInt groups=1, SymInt[" #n "] dilation=" ones ") -> Tensor",                             \
              .traits = OP_INLINE, .examples = "x[n,2," image "], x[2,1," taps "], stride=[2]") {           \
        return convolve_images(t, op, args, args[4], args[7], args[5], args[6]);                            \
    }

CONVOLUTIONS(1, "[1]", "[0]", "conv_transpose1d", "5", "4")
CONVOLUTIONS(2, "[1, 1]", "[0, 0]", "conv_transpose2d.input", "3,4", "3,2")
CONVOLUTIONS(3, "[1, 1, 1]", "[0, 0, 0]", "conv_transpose3d.input", "2,2,3", "1,2,2")
