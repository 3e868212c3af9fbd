// Sampling images at the points of a grid, whose coordinates run from -1 to 1 and list the last dimension
// first.
//
// Everything broadcasts to [batch, channels, taps along each spatial dimension..., points].
#include "lib/ops/nn/resample.h"
#include "lib/ops/nn/sliding.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };

typedef struct Sampler {
    int spatial, rank, interpolation, padding;
    bool aligns_corners;
    Value image; // [batch, channels, area], widened
    Value places, inside;
    // Each tap's weight along one dimension, and its derivative by the grid's coordinate.
    Value weights[MAX_SPATIAL_RANK], slopes[MAX_SPATIAL_RANK];
} Sampler;

// A position in pixels, and its derivative by the grid's coordinate.
typedef struct Coordinate {
    Value at, slope;
} Coordinate;

static Coordinate brought_inside(Trace *t, const Sampler *s, Coordinate c, const Sym *size) {
    if (s->padding == PAD_ZEROS) return c;
    Value last = Sub(size, 1);
    if (s->padding == PAD_REFLECTION) {
        double low = s->aligns_corners ? 0 : -0.5;
        Value span = s->aligns_corners ? Maximum(last, 1) : Lift(size), from_low = Sub(c.at, low);
        Value flips = Floor(Div(Abs(from_low), span)), rest = Sub(Abs(from_low), Mul(flips, span));
        Value is_odd = Ne(Mul(Floor(Mul(flips, 0.5)), 2), flips);
        c = (Coordinate){Add(Where(is_odd, Sub(span, rest), rest), low),
                         Where(Ne(is_odd, Lt(from_low, 0)), Neg(c.slope), c.slope)};
    }
    Value is_free = And(Gt(c.at, 0), Lt(c.at, last));
    return (Coordinate){Where(is_free, c.at, Where(Gt(c.at, 0), Cast(last, dtype_of(c.at)), 0)),
                        Where(is_free, c.slope, 0)};
}

static void add_axis(Trace *t, Sampler *s, int axis, Value coordinate, const Sym *size) {
    sj_dtype dtype = dtype_of(coordinate);
    Value half = Div(Sub(size, s->aligns_corners), 2), tap;
    Coordinate c = {Sub(Mul(Add(coordinate, 1), half), s->aligns_corners ? 0 : 0.5), Cast(half, dtype)};
    if (s->interpolation != BICUBIC) c = brought_inside(t, s, c, size);
    if (s->interpolation == NEAREST) {
        tap = Call("aten.round", c.at);
        s->weights[axis] = Cast(1, dtype), s->slopes[axis] = Cast(0, dtype);
    } else if (s->interpolation == BILINEAR) {
        Value offset = positions(t, Int(2), 2 + axis, s->rank), fraction = Sub(c.at, Floor(c.at));
        tap = Add(Floor(c.at), offset);
        s->weights[axis] = Where(Eq(offset, 0), Sub(1, fraction), fraction);
        s->slopes[axis] = Where(Eq(offset, 0), Neg(c.slope), c.slope);
    } else {
        tap = Add(Floor(c.at), Sub(positions(t, Int(4), 2 + axis, s->rank), 1));
        s->weights[axis] = cubic_weight(t, Sub(c.at, tap));
        s->slopes[axis] = Mul(cubic_slope(t, Sub(c.at, tap)), c.slope);
        tap = brought_inside(t, s, (Coordinate){tap, c.slope}, size).at;
    }
    Value inside = is_within(t, tap, size);
    s->inside = And(s->inside, inside);
    s->places = Add(Mul(s->places, size), Cast(Where(inside, tap, 0), SJ_I64));
}

// `args` are the image, the grid, the interpolation, the padding and align_corners.
static Sampler read_sampler(Trace *t, const Op *op, const Value *args) {
    Value image = args[0], grid = args[1];
    int spatial = spatial_rank(op);
    require_rank(t, image, spatial + 2, "the input");
    require_rank(t, grid, spatial + 2, "the grid");
    require_same_dtype(t, image, grid);
    const Sym *batch = size_of(image, 0), *area = reduced_count(t, image, dims_from(2, spatial));
    REQUIRE(sym_equal(size_of(grid, 0), batch) && sym_equal(size_of(grid, spatial + 1), Int(spatial)) &&
                sym_decide(area),
            SJ_ERROR_SHAPE, "%s is no grid of points in %s", Describe(grid), Describe(image));
    int64_t interpolation = hint_of(args[2]), padding = hint_of(args[3]);
    REQUIRE(interpolation >= BILINEAR && interpolation <= (spatial == 2 ? BICUBIC : NEAREST),
            SJ_ERROR_ARGUMENT, "%s is no mode of interpolation here", Describe(args[2]));
    REQUIRE(padding >= PAD_ZEROS && padding <= PAD_REFLECTION, SJ_ERROR_ARGUMENT, "%s is no mode of padding",
            Describe(args[3]));
    Sampler s = {spatial,
                 spatial + 3,
                 interpolation,
                 padding,
                 value_is(args[4], true),
                 widened(t, Reshape(image, List(batch, size_of(image, 1), area))),
                 Lift(0),
                 value_bool(true)};
    Dims points = dims_filled(s.rank, Int(1));
    points.at[0] = batch;
    points.at[s.rank - 1] = reduced_count(t, grid, dims_from(1, spatial));
    for (int i = 0; i < spatial; i++)
        add_axis(t, &s, i, widened(t, Reshape(Narrow(grid, -1, spatial - 1 - i, 1), points)),
                 size_of(image, 2 + i));
    return s;
}

// With taps and points as one dimension.
static Value flattened(Trace *t, Value x) {
    return Reshape(x, List(size_of(x, 0), size_of(x, 1), reduced_count(t, x, dims_from(2, rank_of(x) - 2))));
}

static Value tap_values(Trace *t, const Sampler *s) {
    Dims sizes = sizes_of(s->places);
    sizes.at[1] = size_of(s->image, 1);
    return Where(s->inside, View(Call("stepjit.gather", s->image, 2, flattened(t, s->places)), sizes), 0);
}

// `x` times the weights, with the slope in place of the weight along `sloped`.
static Value weighted(Trace *t, const Sampler *s, Value x, int sloped) {
    for (int i = 0; i < s->spatial; i++) x = Mul(x, i == sloped ? s->slopes[i] : s->weights[i]);
    return x;
}

static Dims sampled_sizes(Value image, Value grid) {
    Dims sizes = sizes_of(image);
    for (int d = 2; d < sizes.rank; d++) sizes.at[d] = size_of(grid, d - 1);
    return sizes;
}

static Value sample(Trace *t, const Op *op, const Value *args) {
    Sampler s = read_sampler(t, op, args);
    Value samples = Sum(weighted(t, &s, tap_values(t, &s), -1), dims_from(2, s.spatial));
    return contiguous(t, Cast(Reshape(samples, sampled_sizes(args[0], args[1])), dtype_of(args[0])));
}

static Value sample_backward(Trace *t, const Op *op, const Value *args) {
    Value image = args[1], grid = args[2], results = Tuple(NONE, NONE);
    Sampler s = read_sampler(t, op, args + 1);
    require_sizes(t, args[0], sampled_sizes(image, grid), "the gradient");
    Value grad = flattened(t, widened(t, args[0])), parts = value_nest(t->arena, VALUE_LIST, NULL, s.spatial);
    for (int i = 0; i < s.spatial; i++) grad = Unsqueeze(grad, 2);
    if (wants(args[6], 0)) {
        Value terms = flattened(t, Where(s.inside, weighted(t, &s, grad, -1), 0));
        Value sums = Call("stepjit.scatter", zeros_like(t, s.image), 2, flattened(t, s.places), terms, "sum");
        results.items[0] = Cast(View(sums, sizes_of(image)), dtype_of(image));
    }
    Value overlap = Sum(Mul(grad, tap_values(t, &s)), 1U << 1);
    for (int i = 0; i < s.spatial; i++)
        parts.items[s.spatial - 1 - i] =
            Unsqueeze(Sum(weighted(t, &s, overlap, i), dims_from(2, s.spatial)), -1);
    results.items[1] = Cast(Reshape(Call("stepjit.concatenate", parts, -1), sizes_of(grid)), dtype_of(grid));
    return results;
}

GRADIENT(sample_gradient) {
    const Value *args = b->args;
    return sample_backward(t, b->op,
                           Tuple(b->grad, args[0], args[1], args[2], args[3], args[4], only(t, arg, 2)).items)
        .items[arg];
}

#define SAMPLING "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners"

OPERATOR(grid_sampler_2d, "aten::grid_sampler_2d(" SAMPLING ") -> Tensor", .compose = sample,
         .gradient = sample_gradient,
         .examples = "x[n,2,3,4], x[n,2,3,2](-1.3..1.3), 0, 0, False; x[1,2,3,4], x[1,2,3,2], 0, 2, True; "
                     "x[1,2,3,4], x[1,2,3,2], 1, 1, False; x[1,2,3,4], x[1,2,3,2], 2, 2, False; ! "
                     "x[1,2,3,4], x[1,2,3,3], 0, 0, False");
OPERATOR(grid_sampler_3d, "aten::grid_sampler_3d(" SAMPLING ") -> Tensor", .compose = sample,
         .gradient = sample_gradient, .examples = "x[n,2,2,3,2], x[n,1,2,2,3](-1.3..1.3), 0, 1, False");
OPERATOR(grid_sampler_2d_backward,
         "aten::grid_sampler_2d_backward(Tensor grad_output, " SAMPLING
         ", bool[2] output_mask) -> (Tensor, Tensor)",
         .compose = sample_backward,
         .examples = "x[n,2,2,1], x[n,2,3,4], x[n,2,1,2](-1.3..1.3), 0, 0, False, [True,True]; x[1,2,2,3], "
                     "x[1,2,3,4], x[1,2,3,2], 2, 1, True, [True,True]");
OPERATOR(grid_sampler_3d_backward,
         "aten::grid_sampler_3d_backward(Tensor grad_output, " SAMPLING
         ", bool[2] output_mask) -> (Tensor, Tensor)",
         .compose = sample_backward,
         .examples = "x[n,1,1,2,1], x[n,1,2,3,2], x[n,1,2,1,3], 0, 2, False, [True,True]");

COMPOSITE(grid_sampler, "aten::grid_sampler(" SAMPLING ") -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,2,3,4], x[n,2,3,2](-1..1), 0, 0, True") {
    return trace_apply(t, op_named(rank_of(args[0]) == 5 ? "aten.grid_sampler_3d" : "aten.grid_sampler_2d"),
                       args, op->parameter_count);
}

COMPOSITE(affine_grid,
          "aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
          .examples = "x[n,2,3], [n,1,3,4], False; x[2,3,4], [2,1,2,1,3], True") {
    Dims image = as_dims(t, args[1]);
    int spatial = image.rank - 2;
    REQUIRE(spatial == 2 || spatial == 3, SJ_ERROR_SHAPE,
            "%s are not the sizes of a batch of 2-d or 3-d images", Describe(image));
    require_sizes(t, args[0], (Dims){3, {image.at[0], Int(spatial), Int(spatial + 1)}}, "theta");
    Dims column = dims_filled(image.rank, Int(1));
    column.at[0] = image.at[0], column.at[image.rank - 1] = Int(spatial);
    Value theta = widened(t, args[0]), grid = View(Narrow(theta, 2, spatial, 1), column);
    for (int i = 0; i < spatial; i++) {
        const Sym *size = image.at[2 + i];
        Value centred =
            Cast(Sub(Mul(positions(t, size, 1 + i, image.rank), 2), Sub(size, 1)), dtype_of(theta));
        Value coordinate = Div(centred, Maximum(Sub(size, args[2]), 1));
        grid = Add(grid, Mul(coordinate, View(Narrow(theta, 2, spatial - 1 - i, 1), column)));
    }
    return contiguous(t, Cast(grid, dtype_of(args[0])));
}
