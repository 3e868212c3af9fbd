// A convolution's maps where a group has one channel on either side. Each pair of an `in` and an `out`
// channel becomes a channel of a depthwise primitive.
#include "lib/ops/nn/convolution/convolution.h"
#include "lib/ops/nn/convolution/depthwise.h"

// The groups must fill more lanes than the channels of one would.
bool suits_depthwise(const Convolution *c) {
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
    for (int i = 0; i < c->sliding.rank; i++) {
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

static Value forward(Trace *t, const Convolution *c, Value image, Value weight) {
    Value output = depthwise(t, c, TO_OUTPUT, with_copies(t, image, c->out), filter_of(t, c, weight));
    return without_copies(t, output, c->in);
}

static Value image_gradient(Trace *t, const Convolution *c, Value grad, Value weight) {
    Value image = depthwise(t, c, TO_IMAGE, with_copies(t, grad, c->in), filter_of(t, c, weight));
    return without_copies(t, image, c->out);
}

static Value weight_gradient(Trace *t, const Convolution *c, Value image, Value grad, Dims weight_sizes) {
    Value filter = depthwise(t, c, TO_FILTER, with_copies(t, image, c->out), with_copies(t, grad, c->in));
    return Reshape(without_copies(t, filter, Int(1)), weight_sizes);
}

const ConvolutionMaps depthwise_maps = {forward, image_gradient, weight_gradient};
