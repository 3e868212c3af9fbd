// Resizing images, one spatial dimension after another, and trading channels for resolution.
#include <math.h>
#include <string.h>

#include "lib/ops/nn/resample.h"

// The smooth kinds antialias: where an image shrinks, their filter widens by as much.
typedef enum Interpolation {
    NEAREST,
    NEAREST_EXACT,
    LINEAR,
    CUBIC,
    SMOOTH_LINEAR,
    SMOOTH_CUBIC
} Interpolation;

// One dimension's resizing. Coordinates are computed in `dtype` and in PyTorch's order, so that they round
// alike.
typedef struct Resize {
    Interpolation kind;
    const Sym *inputs, *outputs;
    Value scale; // outputs for each input, if the user gave that and it is positive
    bool aligns_corners;
    sj_dtype dtype;
    const Sym *widest_step; // of a smooth kind: at least the inputs for each output
} Resize;

// From one output to the next, in inputs.
static Value step_of(Trace *t, const Resize *r) {
    if (r->aligns_corners)
        return Where(Gt(r->outputs, 1),
                     Div(Cast(Sub(r->inputs, 1), r->dtype), Maximum(Sub(r->outputs, 1), 1)), 0);
    return is_none(r->scale) ? Div(Cast(r->inputs, r->dtype), r->outputs) : Cast(Div(1, r->scale), r->dtype);
}

static Value source_coordinates(Trace *t, const Resize *r) {
    Value output = Cast(positions(t, r->outputs, 1, 2), r->dtype), step = step_of(t, r);
    if (r->aligns_corners || r->kind == NEAREST) return Mul(output, step);
    Value centre = Mul(Add(output, 0.5), step);
    return r->kind == NEAREST_EXACT ? centre : Sub(centre, 0.5);
}

// The weights of the taps that lie within the input sum to 1.
static Taps smooth_taps(Trace *t, const Resize *r) {
    int radius = r->kind == SMOOTH_LINEAR ? 1 : 2;
    Value step = step_of(t, r), stretch = Maximum(step, 1), reach = Mul(stretch, radius);
    Value centre = Mul(Add(Cast(positions(t, r->outputs, 1, 2), r->dtype), 0.5), step);
    Value first = Maximum(Floor(Add(Sub(centre, reach), 0.5)), 0);
    Value end = Minimum(Floor(Add(Add(centre, reach), 0.5)), r->inputs);
    const Sym *taps = sym_min(sym_offset(sym_scale(r->widest_step, 2 * radius), 1), r->inputs);
    Value position = Add(first, positions(t, taps, 0, 2)), counts = Lt(position, end);
    Value distance = Abs(Div(Add(Sub(position, centre), 0.5), stretch));
    Value weight = r->kind == SMOOTH_LINEAR ? Sub(1, distance) : keys_kernel(t, distance, -0.5);
    weight = Where(And(counts, Lt(distance, radius)), weight, 0);
    Value total = Sum(weight, 1);
    return (Taps){Minimum(Cast(position, SJ_I64), Sub(r->inputs, 1)),
                  Div(weight, Where(Eq(total, 0), 1, total)), counts};
}

static Taps taps_of(Trace *t, const Resize *r) {
    if (r->kind >= SMOOTH_LINEAR) return smooth_taps(t, r);
    Value source = source_coordinates(t, r), last = Sub(r->inputs, 1);
    if (r->kind < LINEAR) return (Taps){Minimum(Cast(Cast(source, SJ_F32), SJ_I64), last)};
    if (r->kind == LINEAR) source = Maximum(source, 0);
    Value base = Minimum(Floor(source), last), fraction = Minimum(Sub(source, base), 1);
    Value offset = r->kind == LINEAR ? positions(t, Int(2), 0, 2) : Sub(positions(t, Int(4), 0, 2), 1);
    Value weight = r->kind == LINEAR ? Where(Eq(offset, 0), Sub(1, fraction), fraction)
                                     : cubic_weight(t, Sub(fraction, offset));
    return (Taps){Clamp(Add(Cast(base, SJ_I64), offset), 0, last), weight};
}

// How often each input is repeated, if that is all that happens; else NULL.
static const Sym *repetitions(Trace *t, const Resize *r) {
    const Sym *factor = sym_exact_div(r->outputs, r->inputs);
    if (!factor || !sym_is_constant(factor)) return NULL;
    if (r->kind == LINEAR && sym_is(factor, 1)) return factor;
    return r->kind < LINEAR && (is_none(r->scale) || value_is(r->scale, (double)factor->hint.integer))
               ? factor
               : NULL;
}

static const Sym *widest_step(Trace *t, const Resize *r) {
    if (!r->aligns_corners && !is_none(r->scale)) {
        double scale = sym_specialize(sym_promote(as_sym(t, r->scale), NUMBER_REAL)).real;
        return Int((int64_t)ceil(MIN(1 / scale, INT32_MAX)));
    }
    const Sym *gaps = sym_max(sym_offset(r->outputs, -r->aligns_corners), Int(1));
    return sym_offset(sym_floor_div(sym_offset(r->inputs, -1), gaps), 1);
}

// `options` are align_corners, for the kinds that have it, and the scales.
static Resize read_resize(Trace *t, Interpolation kind, Dims input, Value output_size, const Value *options,
                          int axis, sj_dtype dtype) {
    REQUIRE(input.rank == output_size.count + 2, SJ_ERROR_SHAPE, "%s is no batch of images to resize to %s",
            Describe(input), Describe(output_size));
    Resize r = {kind,
                input.at[2 + axis],
                as_sym(t, output_size.items[axis]),
                options[(kind >= LINEAR) + axis],
                kind >= LINEAR && value_is(options[0], true),
                dtype == SJ_F64 ? SJ_F64 : SJ_F32};
    REQUIRE(sym_decide(sym_lt(Int(0), sym_min(r.inputs, r.outputs))), SJ_ERROR_SHAPE,
            "%s cannot be resized to %s", Describe(input), Describe(output_size));
    if (!is_none(r.scale) && !sym_decide(as_sym(t, Gt(r.scale, 0)))) r.scale = NONE;
    if (kind >= SMOOTH_LINEAR) r.widest_step = widest_step(t, &r);
    return r;
}

// PyTorch's linear kernels take the scale for 1 if a size stays. Some others do so too, and some take it for
// 2 if the size doubles: the two conditions, which are numbers, say whether this one does.
static void snap_scale(Trace *t, Resize *r, Value if_same, Value if_doubled) {
    if (is_none(r->scale) || repetitions(t, r)) return;
    Value stays = Eq(r->outputs, r->inputs);
    if (r->kind != LINEAR) stays = And(if_same, stays);
    r->scale =
        Where(stays, 1.0, Where(And(if_doubled, Eq(r->outputs, sym_scale(r->inputs, 2))), 2.0, r->scale));
}

// Whether PyTorch gives a forward pass of NEAREST to its kernel for channels last, which snaps the scale.
static Value takes_snapping_kernel(Trace *t, Value image, Value output_size) {
    enum { FEWEST_CHANNELS = 4, LARGEST_SMALL_IMAGE = 128 };
    const Type *type = type_of(image);
    Order order = channels_last(rank_of(image));
    Dims strides = strides_in_order(&type->sizes, &order);
    bool is_dense_channels_last =
        output_size.count > 1 && strides_same(&type->sizes, &type->strides, &strides);
    Value takes = And(is_dense_channels_last, Ge(size_of(image, 1), FEWEST_CHANNELS));
    if (output_size.count != 2) return takes;
    return Or(takes, Le(Add(output_size.items[0], output_size.items[1]), LARGEST_SMALL_IMAGE));
}

static Value upsample(Trace *t, const Op *op, const Value *args, Interpolation kind) {
    Value x = kind < LINEAR ? args[0] : widened(t, args[0]);
    require_rank(t, x, spatial_rank(op) + 2, "the input");
    Dims factors = {0};
    for (int i = 0; i < spatial_rank(op); i++) {
        Resize resize = read_resize(t, kind, sizes_of(args[0]), args[1], args + 2, i, dtype_of(x));
        Value snaps = kind == NEAREST ? takes_snapping_kernel(t, args[0], args[1]) : value_bool(false);
        snap_scale(t, &resize, kind >= SMOOTH_LINEAR ? value_bool(true) : snaps, snaps);
        const Sym *factor = repetitions(t, &resize);
        if (!factor) x = resample(t, x, 2 + i, taps_of(t, &resize));
        dims_push(&factors, factor ? factor : Int(1));
    }
    return in_order(t, repeat_entries(t, Cast(x, dtype_of(args[0])), factors), image_order(args[0]));
}

static Value keeps_all_sizes(Trace *t, Dims input, Value output_size) {
    Value keeps = value_bool(true);
    for (int i = 0; i < output_size.count; i++) keeps = And(keeps, Eq(input.at[2 + i], output_size.items[i]));
    return keeps;
}

static Value upsample_backward(Trace *t, const Op *op, const Value *args, Interpolation kind) {
    Value grad = widened(t, args[0]);
    Dims input = as_dims(t, args[2]), split = input;
    require_rank(t, grad, spatial_rank(op) + 2, "the gradient");
    DimSet repeats = 0;
    for (int i = 0; i < spatial_rank(op); i++) {
        Resize resize = read_resize(t, kind, input, args[1], args + 3, i, dtype_of(grad));
        REQUIRE(sym_equal(size_of(grad, 2 + i), resize.outputs), SJ_ERROR_SHAPE,
                "the gradient %s is not of size %s", Describe(args[0]), Describe(args[1]));
        Value snaps = value_bool(kind == NEAREST);
        snap_scale(t, &resize, kind == CUBIC ? keeps_all_sizes(t, input, args[1]) : snaps, snaps);
        const Sym *factor = repetitions(t, &resize);
        if (!factor) grad = resample_backward(t, grad, 2 + i, resize.inputs, taps_of(t, &resize));
        dims_insert(&split, 3 + 2 * i, factor ? factor : Int(1));
        repeats |= 1U << (3 + 2 * i);
    }
    grad = drop_dims(t, Sum(View(grad, split), repeats), repeats);
    return in_order(t, Cast(grad, dtype_of(args[0])), image_order(args[0]));
}

// Each pass is the other's gradient, as in PyTorch. Where only one snaps the scale, that is not the true
// gradient.
GRADIENT(upsample_gradient) {
    int count = b->op->parameter_count;
    Value call = value_nest(t->arena, VALUE_TUPLE, NULL, count + 1);
    call.items[0] = b->grad;
    call.items[1] = b->args[1];
    call.items[2] = Lift(sizes_of(b->args[0]));
    for (int i = 2; i < count; i++) call.items[i + 1] = b->args[i];
    return trace_apply(t, op_named(format(t->arena, "aten.%s_backward", b->op->short_name)), call.items,
                       call.count);
}

GRADIENT(upsample_backward_gradient) {
    Value call = value_nest(t->arena, VALUE_TUPLE, b->args + 1, b->op->parameter_count - 1);
    call.items[0] = b->grad;
    call.items[1] = b->args[1]; // in place of the input's sizes
    int length = (int)(strlen(b->op->short_name) - strlen("_backward"));
    return trace_apply(t, op_named(format(t->arena, "aten.%.*s", length, b->op->short_name)), call.items,
                       call.count);
}

// The form that takes either sizes or factors.
static Value upsample_by(Trace *t, const Op *op, const Value *args) {
    int spatial = spatial_rank(op), last = op->parameter_count - 1;
    Value x = args[0], factors = args[last];
    require_rank(t, x, spatial + 2, "the input");
    REQUIRE(is_none(args[1]) != is_none(factors) && args[1].count + factors.count == spatial,
            SJ_ERROR_ARGUMENT, "give either %d output sizes or %d factors", spatial, spatial);
    Value call = value_nest(t->arena, VALUE_TUPLE, NULL, last + spatial);
    Dims sizes = as_dims(t, args[1]);
    for (int i = 0; i < last; i++) call.items[i] = args[i];
    for (int i = 0; i < factors.count; i++) {
        double factor = sym_specialize(sym_promote(as_sym(t, factors.items[i]), NUMBER_REAL)).real;
        REQUIRE(factor > 0 && factor < INT32_MAX, SJ_ERROR_ARGUMENT, "an image cannot be resized by %g",
                factor);
        // A factor with few binary digits multiplies exactly, so the size may stay symbolic.
        const int64_t denominator = 1024, numerator = (int64_t)(factor * (double)denominator);
        const Sym *size = size_of(x, 2 + i);
        dims_push(&sizes, (double)numerator == factor * (double)denominator
                              ? sym_floor_div(sym_scale(size, numerator), Int(denominator))
                              : Int((int64_t)((double)sym_specialize(size).integer * factor)));
        call.items[last + i] = Lift(factor);
    }
    call.items[1] = Lift(sizes);
    return trace_apply(t, op_named(format(t->arena, "aten.%s", op->short_name)), call.items, call.count);
}

#define SCALES_1 "float? scales=None"
#define SCALES_2 "float? scales_h=None, float? scales_w=None"
#define SCALES_3 "float? scales_d=None, " SCALES_2
#define INPUT_SIZE_1 "SymInt[3] input_size, "
#define INPUT_SIZE_2 "SymInt[4] input_size, "
#define INPUT_SIZE_3 "SymInt[5] input_size, "

// The examples, around an argument for align_corners.
#define FORWARD_1(corners)                                                       \
    "x[n,2,3], [7]" corners "; x[2,2,n], [2n]" corners "; x[1,2,7], [3]" corners \
    ", 0.5; const x[1,1,n], [n]" corners ", 1.1; const x[1,1,n], [2n]" corners ", 2.1"
#define FORWARD_2(corners)                                                                        \
    "x[n,2,3,2], [4,4]" corners "; x[2,2,5,3]@0231, [3,4]" corners                                \
    ", 0.7, 1.5; const x[1,1,n,4], [n,8]" corners ", 1.1, 2.1; const x[1,1,2,2], [2,127]" corners \
    ", 1.3, 63.5; const x[1,4,2,2]@0231, [2,127]" corners ", 1.3, 63.5"
#define FORWARD_3(corners)                                                  \
    "x[n,1,2,3,2], [3,2,4]" corners "; const x[1,1,2,2,2], [2,4,3]" corners \
    ", 1.3, 2.3, 1.5; const x[1,4,2,2,2]@02341, [2,4,3]" corners ", 1.3, 2.3, 1.5"
#define BACKWARD_1(corners)                                                   \
    "x[n,2,7], [7], [n,2,3]" corners "; const x[1,1,n], [n], [1,1,n]" corners \
    ", 1.1; const x[1,1,2n], [2n], [1,1,n]" corners ", 2.1"
#define BACKWARD_2(corners)                                                               \
    "x[n,2,4,4], [4,4], [n,2,3,2]" corners "; const x[1,1,n,3], [n,3], [1,1,n,3]" corners \
    ", 1.1, 1.2; const x[1,1,3,6], [3,6], [1,1,3,3]" corners ", 1.2, 2.2"
#define BACKWARD_3(corners)                                                                           \
    "x[n,1,3,2,4], [3,2,4], [n,1,2,3,2]" corners "; const x[1,1,2,4,3], [2,4,3], [1,1,2,2,2]" corners \
    ", 1.3, 2.3, 1.5"
#define BY_1(corners) "x[2,2,n], None" corners ", [1.5]"
#define BY_2(corners)                                                                                        \
    "x[n,1,3,2], None" corners ", [1.7,2.0]; x[1,1,2,2], [3,3]" corners ", None; ! x[1,1,2,2], None" corners \
    ", None"
#define BY_3(corners) "x[n,1,2,2,2], None" corners ", [2.0,1.0,1.5]"

#define UPSAMPLING(name, n, kind, parameter, unaligned, aligned)                               \
    COMPOSITE(name,                                                                            \
              "aten::" #name "(Tensor self, SymInt[" #n "] output_size, " parameter SCALES_##n \
              ") -> Tensor",                                                                   \
              .gradient = upsample_gradient, .examples = FORWARD_##n(unaligned)) {             \
        return upsample(t, op, args, kind);                                                    \
    }                                                                                          \
    COMPOSITE(name##_backward,                                                                 \
              "aten::" #name "_backward(Tensor grad_output, SymInt[" #n                        \
              "] output_size, " INPUT_SIZE_##n parameter SCALES_##n ") -> Tensor",             \
              .gradient = upsample_backward_gradient, .examples = BACKWARD_##n(unaligned)) {   \
        return upsample_backward(t, op, args, kind);                                           \
    }                                                                                          \
    OPERATOR(name##_by,                                                                        \
             "aten::" #name ".vec(Tensor input, SymInt[]? output_size, " parameter             \
             "float[]? scale_factors) -> Tensor",                                              \
             .compose = upsample_by, .examples = BY_##n(aligned))
#define PICKING(name, n, kind) UPSAMPLING(name, n, kind, "", "", "")
#define BLENDING(name, n, kind) UPSAMPLING(name, n, kind, "bool align_corners, ", ", False", ", True")

PICKING(upsample_nearest1d, 1, NEAREST);
PICKING(upsample_nearest2d, 2, NEAREST);
PICKING(upsample_nearest3d, 3, NEAREST);
PICKING(_upsample_nearest_exact1d, 1, NEAREST_EXACT);
PICKING(_upsample_nearest_exact2d, 2, NEAREST_EXACT);
PICKING(_upsample_nearest_exact3d, 3, NEAREST_EXACT);
BLENDING(upsample_linear1d, 1, LINEAR);
BLENDING(upsample_bilinear2d, 2, LINEAR);
BLENDING(upsample_trilinear3d, 3, LINEAR);
BLENDING(upsample_bicubic2d, 2, CUBIC);
BLENDING(_upsample_bilinear2d_aa, 2, SMOOTH_LINEAR);
BLENDING(_upsample_bicubic2d_aa, 2, SMOOTH_CUBIC);

// Views the last three dimensions as five, moves those into `order`, and merges them into `merged`.
static Value rearranged(Trace *t, Value x, Dims split, Order order, Dims merged) {
    int first = rank_of(x) - 3;
    Order whole = order_identity(first + split.rank);
    for (int d = 0; d < split.rank; d++) whole.at[first + d] = first + order.at[d];
    for (int d = 0; d < first; d++) {
        dims_insert(&split, d, size_of(x, d));
        dims_insert(&merged, d, size_of(x, d));
    }
    return in_order(t, Reshape(permute(t, View(x, split), whole), merged),
                    first == 1 ? image_order(x) : order_identity(first + 3));
}

// The channels, the height and the width.
static const Sym *const *read_shuffle(Trace *t, const Value *args) {
    REQUIRE(rank_of(args[0]) >= 3, SJ_ERROR_SHAPE, "expected an image, got %s", Describe(args[0]));
    REQUIRE(hint_of(args[1]) > 0 && hint_of(args[1]) <= INT32_MAX, SJ_ERROR_ARGUMENT,
            "the factor must be from 1 to 2^31 - 1, not %s", Describe(args[1]));
    return type_of(args[0])->sizes.at + rank_of(args[0]) - 3;
}

COMPOSITE(pixel_shuffle, "aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
          .examples = "x[n,8,2,3], 2; x[2,4,2,2]@0231, 2; ! x[3,2,2], 2") {
    const Sym *const *sizes = read_shuffle(t, args), *factor = as_sym(t, args[1]);
    const Sym *channels = sym_floor_div(sizes[0], sym_mul(factor, factor));
    return rearranged(t, args[0], (Dims){5, {channels, factor, factor, sizes[1], sizes[2]}},
                      (Order){5, {0, 3, 1, 4, 2}},
                      (Dims){3, {channels, sym_mul(sizes[1], factor), sym_mul(sizes[2], factor)}});
}

COMPOSITE(pixel_unshuffle, "aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
          .examples = "x[n,2,4,6], 2; ! x[1,3,2], 2") {
    const Sym *const *sizes = read_shuffle(t, args), *factor = as_sym(t, args[1]);
    const Sym *height = sym_floor_div(sizes[1], factor), *width = sym_floor_div(sizes[2], factor);
    return rearranged(t, args[0], (Dims){5, {sizes[0], height, factor, width, factor}},
                      (Order){5, {0, 2, 4, 1, 3}},
                      (Dims){3, {sym_mul(sizes[0], sym_mul(factor, factor)), height, width}});
}
