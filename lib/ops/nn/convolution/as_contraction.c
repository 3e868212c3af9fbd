// A convolution's maps as contractions, of operands that broadcast to [batch, outputs..., taps..., groups,
// in, out]. Images have their channels last, and their patches are views, so nothing is copied but for
// padding and layout.
#include "lib/ops/nn/convolution/convolution.h"

// Where the parts of that index space are.
typedef struct Space {
    int spatial, taps, groups, in, out, rank;
} Space;

static Space space_of(int spatial) {
    int groups = 1 + 2 * spatial;
    return (Space){spatial, 1 + spatial, groups, groups + 1, groups + 2, groups + 3};
}

static Value contract(Trace *t, Value a, Value b, DimSet summed) {
    Dims list = {0};
    for (int d = 0; d < rank_of(a); d++)
        if (dim_in(summed, d)) dims_push(&list, Int(d));
    return drop_dims(t, Call("stepjit.contract", a, b, list), summed);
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
    return permute(t, in_groups(t, weight, 0, c->groups), taps_first(c->sliding.rank));
}

static Value forward(Trace *t, const Convolution *c, Value image, Value weight) {
    return as_image(t, correlate(t, image, &c->sliding, kernel_of(t, c, weight)));
}

static Value weight_gradient(Trace *t, const Convolution *c, Value image, Value grad, Dims weight_sizes) {
    Space space = space_of(c->sliding.rank);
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
    int spatial = c->sliding.rank;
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
    if (axis < c->sliding.rank) {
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
    for (int i = 0; i < c->sliding.rank; i++) {
        strides.at[1 + i] = sym_scale(frame->at[1 + i], c->sliding.at[i].stride);
        dims_insert(&strides, strides.rank - 1, frame->at[1 + i]);
        offset = sym_add(offset, sym_scale(frame->at[1 + i], phases[i].start + margins[i]));
    }
    return Call("stepjit.overwrite", canvas, part, strides, offset);
}

static Value image_gradient(Trace *t, const Convolution *c, Value grad, Value weight) {
    Phases phases[MAX_SPATIAL_RANK];
    int64_t margins[MAX_SPATIAL_RANK];
    Dims sizes = {1, {c->batch}};
    bool is_strided = false;
    for (int i = 0; i < c->sliding.rank; i++) {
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
    for (int i = 0; i < c->sliding.rank; i++)
        if (margins[i]) canvas = Narrow(canvas, 1 + i, margins[i], c->sliding.at[i].input);
    return as_image(t, canvas);
}

const ConvolutionMaps contraction_maps = {forward, image_gradient, weight_gradient};
