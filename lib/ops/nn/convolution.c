// Convolution in 1 to 3 dimensions.
//
// Three bilinear maps do all the work: the forward one, and those to the gradients of the image and of the
// weight. A transposed convolution swaps the first two, and each one's gradients are the other two.
//
// Each is a contraction of operands that broadcast to [batch, outputs..., taps..., groups, in, out]. Images
// have their channels last, and their patches are views, so nothing is copied but for padding and layout.
// Where the groups have one channel on either side, each is a depthwise primitive instead.
#include "lib/ops/nn/depthwise.h"

// Where the parts of that index space are.
typedef struct Space {
    int spatial, taps, groups, in, out, rank;
} Space;

static Space space_of(int spatial) {
    int groups = 1 + 2 * spatial;
    return (Space){spatial, 1 + spatial, groups, groups + 1, groups + 2, groups + 3};
}

typedef struct Convolution {
    Sliding sliding; // from the side with `in` channels a group to the side with `out`
    Space space;
    const Sym *batch, *groups, *in, *out;
    bool is_depthwise;
} Convolution;

// Depthwise

// Each pair of an `in` and an `out` channel becomes a channel of its own. That pays where the groups fill
// more lanes than the channels of one would. Those two sizes then become constants.
static bool suits_depthwise(const Convolution *c) {
    int64_t in = c->in->hint.integer, out = c->out->hint.integer;
    if (MIN(in, out) != 1 || c->groups->hint.integer <= in * out) return false;
    sym_specialize(c->in), sym_specialize(c->out);
    return true;
}

// An image with its channels last, and each of them `copies` times.
static Value with_copies(Trace *t, Value image, const Sym *copies) {
    Value x = permute(t, image, channels_last(rank_of(image)));
    if (sym_is(copies, 1)) return contiguous(t, x);
    Dims sizes = sizes_of(x), merged = sizes;
    dims_push(&sizes, copies);
    merged.at[merged.rank - 1] = sym_mul(merged.at[merged.rank - 1], copies);
    return View(contiguous(t, Expand(Unsqueeze(x, -1), sizes)), merged);
}

// The adjoint of with_copies.
static Value without_copies(Trace *t, Value x, const Sym *copies) {
    Order order = channels_last(rank_of(x));
    if (!sym_is(copies, 1)) {
        Dims sizes = sizes_of(x);
        sizes.at[sizes.rank - 1] = sym_floor_div(sizes.at[sizes.rank - 1], copies);
        dims_push(&sizes, copies);
        DimSet last = 1U << (sizes.rank - 1);
        x = drop_dims(t, Cast(Sum(View(x, sizes), last), dtype_of(x)), last);
    }
    return permute(t, x, order_inverse(&order));
}

static Value filter_of(Trace *t, const Convolution *c, Value weight) {
    Dims sizes = sizes_of(weight);
    sizes.at[1] = sym_mul(sizes.at[0], sizes.at[1]);
    sizes.at[0] = Int(1);
    return permute(t, Reshape(weight, sizes), channels_last(sizes.rank));
}

static Value depthwise(Trace *t, const Convolution *c, DepthwiseMap map, Value a, Value b) {
    Dims sizes = {0}, strides = {0}, paddings = {0}, dilations = {0};
    for (int i = 0; i < c->space.spatial; i++) {
        const Axis *axis = &c->sliding.at[i];
        dims_push(&sizes, map == TO_OUTPUT  ? axis->output
                          : map == TO_IMAGE ? axis->input
                                            : Int(axis->kernel));
        dims_push(&strides, Int(axis->stride));
        dims_push(&paddings, axis->before);
        dims_push(&dilations, Int(axis->dilation));
    }
    return trace_call(t, depthwise_op(map), Tuple(a, b, sizes, strides, paddings, dilations));
}

static Value depthwise_forward(Trace *t, const Convolution *c, Value image, Value weight) {
    Value output = depthwise(t, c, TO_OUTPUT, with_copies(t, image, c->out), filter_of(t, c, weight));
    return without_copies(t, output, c->in);
}

static Value depthwise_image_gradient(Trace *t, const Convolution *c, Value grad, Value weight) {
    Value image = depthwise(t, c, TO_IMAGE, with_copies(t, grad, c->in), filter_of(t, c, weight));
    return without_copies(t, image, c->out);
}

static Value depthwise_weight_gradient(Trace *t, const Convolution *c, Value image, Value grad,
                                       Dims weight_sizes) {
    Value filter = depthwise(t, c, TO_FILTER, with_copies(t, image, c->out), with_copies(t, grad, c->in));
    return Reshape(without_copies(t, filter, Int(1)), weight_sizes);
}

// Contractions

static Value contract(Trace *t, Value a, Value b, DimSet summed) {
    Dims list = {0};
    for (int d = 0; d < rank_of(a); d++)
        if (dim_in(summed, d)) dims_push(&list, Int(d));
    return drop_dims(t, Call("stepjit.contract", a, b, list), summed);
}

static Value in_arithmetic(Trace *t, Value x) {
    return Widen(x, dtype_of(x));
}

// Splits dimension `dim` into groups.
static Value in_groups(Trace *t, Value x, int dim, const Sym *groups) {
    Dims sizes = sizes_of(x);
    sizes.at[dim] = sym_floor_div(sizes.at[dim], groups);
    dims_insert(&sizes, dim, groups);
    return View(x, sizes);
}

static Value with_ones(Trace *t, Value x, int position, int count) {
    Dims sizes = sizes_of(x);
    for (int i = 0; i < count; i++) dims_insert(&sizes, position, Int(1));
    return View(x, sizes);
}

// [batch, outputs..., taps..., groups, channels, 1]
static Value image_patches(Trace *t, Value image, const Sliding *sliding, const Sym *groups) {
    int rank = rank_of(image);
    Value x = patches(t, permute(t, image, channels_last(rank)), 1, sliding, Lift(0), order_identity(rank));
    return Unsqueeze(in_groups(t, x, rank_of(x) - 1, groups), -1);
}

// From [groups, out, in, taps...] to [taps..., groups, in, out].
static Order taps_first(int spatial) {
    Order order = {0};
    for (int i = 0; i < spatial; i++) order.at[order.rank++] = 3 + i;
    for (int d = 0; d < 3; d++) order.at[order.rank++] = (3 - d) % 3;
    return order;
}

// `kernel` is [taps..., groups, in, out]. Gives [batch, outputs..., groups, out].
static Value correlate(Trace *t, Value image, const Sliding *sliding, Value kernel) {
    Space space = space_of(sliding->rank);
    Value x = image_patches(t, image, sliding, size_of(kernel, space.spatial));
    DimSet summed = dims_from(space.taps, space.spatial) | 1U << space.in;
    kernel = with_ones(t, contiguous(t, kernel), 0, space.taps);
    return contract(t, x, kernel, summed);
}

// From [batch, spatial dimensions..., groups, channels].
static Value as_image(Trace *t, Value x) {
    Dims sizes = sizes_of(x);
    sizes.rank--;
    sizes.at[sizes.rank - 1] = sym_mul(sizes.at[sizes.rank - 1], sizes.at[sizes.rank]);
    Order order = channels_last(sizes.rank);
    return permute(t, Reshape(x, sizes), order_inverse(&order));
}

static Value kernel_of(Trace *t, const Convolution *c, Value weight) {
    return permute(t, in_groups(t, weight, 0, c->groups), taps_first(c->space.spatial));
}

static Value forward(Trace *t, const Convolution *c, Value image, Value weight) {
    if (c->is_depthwise) return depthwise_forward(t, c, image, weight);
    return as_image(t, correlate(t, image, &c->sliding, kernel_of(t, c, weight)));
}

static Value weight_gradient(Trace *t, const Convolution *c, Value image, Value grad, Dims weight_sizes) {
    if (c->is_depthwise) return depthwise_weight_gradient(t, c, image, grad, weight_sizes);
    Space space = c->space;
    Value x = image_patches(t, image, &c->sliding, c->groups);
    grad = contiguous(t, permute(t, grad, channels_last(rank_of(grad))));
    grad = with_ones(t, Unsqueeze(in_groups(t, grad, space.taps, c->groups), -2), space.taps, space.spatial);
    Value kernel = contract(t, x, grad, all_dims(space.taps));
    Order order = taps_first(space.spatial);
    return Reshape(permute(t, kernel, order_inverse(&order)), weight_sizes);
}

// With a stride, an input position is read by only some of the taps. The positions that share them are a
// phase, and the gradient of a phase is a convolution with a stride of 1. Neighbouring phases with equally
// many taps go together, as more channels.
typedef struct Phases {
    int64_t first, count; // `first` is also the first tap of the first phase
    int64_t tap_step;
    Axis axis;     // over the gradient
    int64_t start; // the input position of the first output, which may lie up to count - 1 before the input
} Phases;

static int64_t tap_step(const Axis *axis) {
    return axis->stride / gcd(axis->stride, axis->dilation);
}

static Phases phases_from(Trace *t, const Axis *axis, int64_t first) {
    int64_t step = tap_step(axis), longer = axis->kernel % step, stride = axis->stride;
    int64_t count = axis->dilation > 1 ? 1 : (first < longer ? longer : step) - first;
    int64_t taps = ceil_div(axis->kernel - first, step), dilation = axis->dilation * step / stride;
    // Output q of phase `first + r` is the input at q * stride + shift + r.
    int64_t shift = first * axis->dilation - axis->before->hint.integer;
    int64_t lowest = sym_ceil_div(Int(1 - count - shift), stride)->hint.integer;
    const Sym *end = sym_ceil_div(sym_offset(axis->input, -shift), stride);
    Axis over_gradient = {axis->output,
                          sym_offset(end, -lowest),
                          Int((taps - 1) * dilation - lowest),
                          sym_sub(end, axis->output),
                          taps,
                          1,
                          dilation};
    return (Phases){first, count, step, over_gradient, lowest * stride + shift};
}

// [batch, outputs..., groups, phases..., in]
static Value phase_gradient(Trace *t, const Convolution *c, const Phases *phases, Value grad, Value weight) {
    int spatial = c->space.spatial;
    Sliding sliding = {spatial};
    Value kernel = Transpose(kernel_of(t, c, weight), -2, -1),
          reversed = value_nest(t->arena, VALUE_LIST, NULL, spatial);
    Dims sizes = sizes_of(kernel), strides = type_of(kernel)->strides, merged = sizes;
    const Sym *offset = Int(0);
    for (int i = 0; i < spatial; i++) {
        const Sym *stride = strides.at[i];
        sliding.at[i] = phases[i].axis;
        reversed.items[i] = Lift(i);
        merged.at[i] = sizes.at[i] = Int(phases[i].axis.kernel);
        merged.at[merged.rank - 1] = sym_scale(merged.at[merged.rank - 1], phases[i].count);
        strides.at[i] = sym_scale(stride, phases[i].tap_step);
        dims_insert(&sizes, sizes.rank - 1, Int(phases[i].count));
        dims_insert(&strides, strides.rank - 1, stride);
        offset = sym_add(offset, sym_scale(stride, phases[i].first));
    }
    kernel = Call("aten.flip", Call("stepjit.window", kernel, sizes, strides, offset), reversed);
    Value part = correlate(t, grad, &sliding, Reshape(kernel, merged));
    Dims split = sizes_of(part);
    split.at[split.rank - 1] = c->in;
    for (int i = 0; i < spatial; i++) dims_insert(&split, split.rank - 1, Int(phases[i].count));
    return View(part, split);
}

// Writes the phases of every combination into `canvas`, which is [batch, inputs and margins..., groups, in].
static Value paint_phases(Trace *t, const Convolution *c, Phases *phases, int axis, const int64_t *margins,
                          Value canvas, Value grad, Value weight) {
    if (axis < c->space.spatial) {
        const Axis *along = &c->sliding.at[axis];
        for (int64_t first = 0; first < MIN(tap_step(along), along->kernel); first += phases[axis].count) {
            phases[axis] = phases_from(t, along, first);
            if (sym_decide(sym_lt(Int(0), phases[axis].axis.output)))
                canvas = paint_phases(t, c, phases, axis + 1, margins, canvas, grad, weight);
        }
        return canvas;
    }
    Value part = phase_gradient(t, c, phases, grad, weight);
    const Dims *frame = &type_of(canvas)->strides;
    Dims strides = *frame;
    const Sym *offset = Int(0);
    for (int i = 0; i < c->space.spatial; i++) {
        strides.at[1 + i] = sym_scale(frame->at[1 + i], c->sliding.at[i].stride);
        dims_insert(&strides, strides.rank - 1, frame->at[1 + i]);
        offset = sym_add(offset, sym_scale(frame->at[1 + i], phases[i].start + margins[i]));
    }
    return Call("stepjit.overwrite", canvas, part, strides, offset);
}

static Value image_gradient(Trace *t, const Convolution *c, Value grad, Value weight) {
    if (c->is_depthwise) return depthwise_image_gradient(t, c, grad, weight);
    Phases phases[MAX_SPATIAL_RANK];
    int64_t margins[MAX_SPATIAL_RANK];
    Dims sizes = {1, {c->batch}};
    bool is_strided = false;
    for (int i = 0; i < c->space.spatial; i++) {
        const Axis *axis = &c->sliding.at[i];
        phases[i] = phases_from(t, axis, 0);
        margins[i] = phases[i].count - 1;
        if (axis->dilation == 1)
            margins[i] = MAX(margins[i], MIN(axis->stride, axis->kernel) - phases[i].count - 1);
        dims_push(&sizes, sym_offset(axis->input, 2 * margins[i]));
        is_strided |= axis->stride > 1;
    }
    dims_push(&sizes, c->groups);
    dims_push(&sizes, c->in);
    if (!is_strided) return as_image(t, View(phase_gradient(t, c, phases, grad, weight), sizes));
    grad = in_order(t, grad, channels_last(rank_of(grad)));
    Value canvas = paint_phases(t, c, phases, 0, margins, Full(sizes, 0, dtype_of(grad)), grad, weight);
    for (int i = 0; i < c->space.spatial; i++)
        if (margins[i]) canvas = Narrow(canvas, 1 + i, margins[i], c->sliding.at[i].input);
    return as_image(t, canvas);
}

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
    Convolution c = {.space = space_of(spatial),
                     size_of(input, 0),
                     groups,
                     size_of(weight, 1),
                     sym_floor_div(size_of(weight, 0), groups)};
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
    c.is_depthwise = suits_depthwise(&c);
    return c;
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
    Value y = value_is(settings[TRANSPOSED], true) ? image_gradient(t, &c, input, weight)
                                                   : forward(t, &c, input, weight);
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
    for (int i = 0; i < c.space.spatial; i++)
        dims_push(&sizes, is_transposed ? c.sliding.at[i].input : c.sliding.at[i].output);
    require_sizes(t, grad, sizes, "the gradient");
    require_same_dtype(t, input, grad);

    grad = in_arithmetic(t, grad), input = in_arithmetic(t, input), weight = in_arithmetic(t, weight);
    if (wants(mask, 0))
        results.items[0] = is_transposed ? forward(t, &c, grad, weight) : image_gradient(t, &c, grad, weight);
    if (wants(mask, 1))
        results.items[1] = weight_gradient(t, &c, is_transposed ? grad : input, is_transposed ? input : grad,
                                           sizes_of(weight));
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
