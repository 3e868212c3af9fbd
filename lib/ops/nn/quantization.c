// Fake quantisation: rounding to a grid of integer levels while staying in reals, for quantisation-aware
// training. Gradients pass straight through the rounding, and stop where a level is out of range.
//
// A last bit can move a value by a whole level, so every step rounds where PyTorch's kernels do.
#include <string.h>

#include "lib/ops/nn/nn.h"

#define Round(x) Call("aten.round.default", x)

// Level q stands for (q - zero) * scale. Both are f32 tensors that broadcast to the operand.
typedef struct Grid {
    Value scale, zero;
    Value lowest, highest;
    bool adds_zero_first; // before rounding to a level, in a fused multiply-add
    bool is_per_channel;  // only then is an f64 result scaled in f64
} Grid;

// `range` are the lowest and the highest level.
static Grid grid_of(Trace *t, Value scale, Value zero, const Value *range) {
    checked_number(t, range[0], Le(range[0], range[1]), "quant_min must be at most quant_max");
    return (Grid){Cast(scale, SJ_F32), Cast(zero, SJ_F32), range[0], range[1]};
}

static Value is_on_grid(Trace *t, const Grid *grid, Value level) {
    return And(Ge(level, grid->lowest), Le(level, grid->highest));
}

static Value level_of(Trace *t, const Grid *grid, Value x) {
    Value wide = widened(t, x), inverse = Div(1, grid->scale);
    if (!grid->adds_zero_first) return Add(Round(Mul(wide, inverse)), grid->zero);
    Value sum = Add(Mul(Cast(wide, SJ_F64), inverse), grid->zero);
    return Cast(Round(Cast(sum, SJ_F32)), dtype_of(wide));
}

// A NaN takes the lowest level.
static Value steps_from_zero(Trace *t, const Grid *grid, Value level) {
    level = Where(Ge(level, grid->lowest), Minimum(level, grid->highest), grid->lowest);
    return Sub(grid->is_per_channel ? level : Cast(level, SJ_F32), grid->zero);
}

static Value laid_out_like(Trace *t, Value x, Value like) {
    return with_strides(t, x, dense_strides(like));
}

// The result, and where the gradient passes. `is_on` is a bool.
static Value quantized(Trace *t, const Grid *grid, Value x, Value is_on) {
    Value level = level_of(t, grid, x);
    Value result = Cast(Mul(steps_from_zero(t, grid, level), grid->scale), dtype_of(x));
    return Tuple(laid_out_like(t, Where(is_on, result, x), x),
                 laid_out_like(t, Or(is_on_grid(t, grid, level), Not(is_on)), x));
}

static Value always(Trace *t) {
    return Cast((bool)true, SJ_BOOL);
}

static Value only_element(Trace *t, Value x, const char *noun) {
    REQUIRE(sym_equal(numel_of(x), Int(1)), SJ_ERROR_SHAPE, "%s must have one element, but is %s", noun,
            Describe(x));
    return Reshape(x, (Dims){0});
}

static Value per_channel(Trace *t, Value values, Value x, Value axis, const char *noun) {
    REQUIRE(hint_of(axis) >= 0 && hint_of(axis) < rank_of(x), SJ_ERROR_ARGUMENT, "%s has no axis %s",
            Describe(x), Describe(axis));
    int dim = as_dim(axis, rank_of(x));
    require_sizes(t, values, (Dims){1, {size_of(x, dim)}}, noun);
    return along(t, values, dim, rank_of(x));
}

GRADIENT(straight_through) {
    return arg == 0 ? Mul(b->grad.items[0], b->result.items[1]) : NONE;
}

static Value without_mask(Trace *t, const Op *op, const Value *args) {
    return trace_apply(t, op_named(op->base), args, op->parameter_count).items[0];
}

#define RANGE "int quant_min, int quant_max"
#define WITH_MASK \
    ") -> (Tensor output, Tensor mask)", .traits = OP_ESTIMATES_GRADIENT, .gradient = straight_through
#define WITHOUT_MASK ") -> Tensor", .traits = OP_INLINE | OP_ESTIMATES_GRADIENT

// A fixed grid

#define PER_TENSOR_EXAMPLES                                                                                 \
    "x[n,7], 0.25, 3, 0, 9; x[2,3,2,2]@0231, 0.013, -2, -128, 127; x[4]{0.25,0.75,-0.25,inf}, 0.5, 1, -4, " \
    "4; ! x[2], 0.1, 5, 0, 4"

COMPOSITE(per_tensor,
          "aten::fake_quantize_per_tensor_affine_cachemask(Tensor self, float scale, int zero_point, " RANGE
              WITH_MASK,
          .examples = PER_TENSOR_EXAMPLES) {
    Value is_inside = And(Ge(args[2], args[3]), Le(args[2], args[4]));
    Value zero = checked_number(t, args[2], is_inside, "the zero point must be from quant_min to quant_max");
    Grid grid = grid_of(t, args[1], zero, args + 3);
    return quantized(t, &grid, args[0], always(t));
}

OPERATOR(
    per_tensor_alone,
    "aten::fake_quantize_per_tensor_affine(Tensor self, float scale, int zero_point, " RANGE WITHOUT_MASK,
    .base = "aten.fake_quantize_per_tensor_affine_cachemask", .compose = without_mask,
    .examples = PER_TENSOR_EXAMPLES);

COMPOSITE(
    per_tensor_by_tensors,
    "aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams(Tensor self, Tensor scale, Tensor "
    "zero_point, Tensor fake_quant_enabled, " RANGE WITH_MASK,
    .examples =
        "x[n,7], f32[1]{0.25}, i32[1]{3}, i64[1]{1}, 0, 9; x[5], f32[]{0.25}, i32[]{3}, i64[1]{0}, 0, 9") {
    Grid grid = grid_of(t, only_element(t, args[1], "the scale"), only_element(t, args[2], "the zero point"),
                        args + 4);
    return quantized(t, &grid, args[0], Ge(only_element(t, args[3], "the switch"), 1));
}

COMPOSITE(per_tensor_by_tensors_alone,
          "aten::fake_quantize_per_tensor_affine.tensor_qparams(Tensor self, Tensor scale, Tensor "
          "zero_point, " RANGE WITHOUT_MASK,
          .examples = "x[n,7], f32[1]{0.25}, i32[1]{3}, 0, 9") {
    return Call("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams", args[0], args[1], args[2],
                Cast(1, SJ_I64), args[3], args[4])
        .items[0];
}

#define PER_CHANNEL "(Tensor self, Tensor scale, Tensor zero_point, int axis, " RANGE
#define PER_CHANNEL_EXAMPLES                                                                               \
    "x[n,3,2], f32[3](0.1..0.4), i32[3](0..6), 1, 0, 9; x[2,6], f32[2](0.1..0.4), f32[2](0..3), 0, 0, 9; " \
    "! x[2], f32[2]{1}, i32[2]{0,12}, 0, 0, 9; ! x[2,3], f32[2]{1}, i32[2]{0}, 1, 0, 9"

COMPOSITE(per_channel, "aten::fake_quantize_per_channel_affine_cachemask" PER_CHANNEL WITH_MASK,
          .examples = PER_CHANNEL_EXAMPLES) {
    Value x = args[0];
    Grid grid = grid_of(t, per_channel(t, args[1], x, args[3], "the scales"),
                        per_channel(t, args[2], x, args[3], "the zero points"), args + 4);
    grid.is_per_channel = true;
    grid.adds_zero_first = dtype_is_real(dtype_of(args[2]));
    if (!grid.adds_zero_first)
        grid.zero = Call("stepjit.require", grid.zero, is_on_grid(t, &grid, grid.zero),
                         "the zero point {} is not from quant_min to quant_max");
    return quantized(t, &grid, x, always(t));
}

OPERATOR(per_channel_alone, "aten::fake_quantize_per_channel_affine" PER_CHANNEL WITHOUT_MASK,
         .base = "aten.fake_quantize_per_channel_affine_cachemask", .compose = without_mask,
         .examples = PER_CHANNEL_EXAMPLES);

// A grid that follows a moving average of the operand's range

typedef struct Span {
    Value low, high;
} Span;

static Value moved_towards(Trace *t, Value average, Value latest, Value rate, Value is_on) {
    latest = Reshape(Cast(latest, dtype_of(average)), sizes_of(average));
    Value moved = Add(average, Mul(Sub(latest, average), rate));
    return Where(is_on, Where(Call("aten.isinf", average), latest, moved), average);
}

// The span, grown until zero lies at the middle level.
static Span centred(Trace *t, Span span, Value steps) {
    Value above = Call("aten.floor_divide", steps, 2), below = Neg(Add(above, 1));
    Value step = Cast(Maximum(Div(span.low, below), Div(span.high, above)), SJ_F64);
    return (Span){Cast(Mul(step, below), SJ_F32), Cast(Mul(step, above), SJ_F32)};
}

// Zero is always a level. A step is no finer than the least normal f16, and 0.1 if the span is next to
// nothing.
static void fit_grid(Trace *t, Grid *grid, Span span, bool is_symmetric) {
    const double finest = 6.1e-5F;
    span = (Span){Minimum(Cast(span.low, SJ_F32), 0), Maximum(Cast(span.high, SJ_F32), 0)};
    Value steps = Sub(grid->highest, grid->lowest);
    Value is_centred = And(And(Lt(span.low, 0), Gt(span.high, 0)), is_symmetric);
    Span wider = centred(t, span, steps);
    Value low = Where(is_centred, wider.low, span.low), high = Where(is_centred, wider.high, span.high);
    Value fitted = Cast(Div(Sub(Cast(high, SJ_F64), Cast(low, SJ_F64)), steps), SJ_F32);
    fitted = Where(Call("aten.isinf", Div(1, fitted)), 0.1, fitted);
    grid->scale = Maximum(fitted, finest);

    // Either end gives the zero point. The one with the smaller numbers rounds less.
    Value growth = Div(grid->scale, fitted), scale = Cast(grid->scale, SJ_F64);
    Value below = Div(Cast(Mul(low, growth), SJ_F64), scale),
          above = Div(Cast(Mul(high, growth), SJ_F64), scale);
    Value zero = Where(Lt(Sub(Abs(grid->lowest), below), Add(Abs(grid->highest), above)),
                       Sub(grid->lowest, below), Sub(grid->highest, above));
    zero = Where(is_centred, Div(Add(grid->lowest, grid->highest), 2.0), zero);
    grid->zero = Cast(Round(Clamp(zero, grid->lowest, grid->highest)), SJ_F32);
}

#define OBSERVED                                                                                  \
    "(Tensor self, Tensor observer_on, Tensor fake_quant_on, Tensor(a!) running_min, Tensor(b!) " \
    "running_max, "                                                                               \
    "Tensor(c!) scale, Tensor(d!) zero_point, float averaging_const, " RANGE                      \
    ", int ch_axis, bool per_row_fake_quant=False, bool symmetric_quant=False"
#define OBSERVED_EXAMPLES                                                                                    \
    "f32[n,7], i64[1]{1}, i64[1]{1}, f32[]{-1}, f32[]{1.5}, f32[1]{1}, i32[1]{0}, 0.1, 0, 15, -1; "          \
    "f32[3,n], i64[1]{1}, i64[1]{1}, f32[3]{inf}, f32[3]{-inf}, f32[3]{1}, i32[3]{0}, 0.1, -8, 7, 0, True, " \
    "True; "                                                                                                 \
    "f32[4], i64[1]{0}, i64[1]{0}, f32[]{-1}, f32[]{1.5}, f32[1]{1}, i32[1]{0}, 0.1, 0, 15, -1"

// PyTorch's own also resizes empty statistics to the number of channels. Here they must have it already.
COMPOSITE(observed, "aten::_fused_moving_avg_obs_fq_helper" OBSERVED WITH_MASK,
          .examples = OBSERVED_EXAMPLES) {
    Value x = args[0], observes = Ne(only_element(t, args[1], "observer_on"), 0);
    Value quantizes = Ne(only_element(t, args[2], "fake_quant_on"), 0);
    require_real(t, x);
    DimSet others = all_dims(rank_of(x));
    if (hint_of(args[11])) others &= ~(1U << as_dim(args[10], rank_of(x)));
    Value lows = Min(x, others), highs = Max(x, others);
    for (int i = 3; i <= 6; i++)
        REQUIRE(sym_equal(numel_of(args[i]), numel_of(lows)), SJ_ERROR_SHAPE,
                "%s is %s, but needs %s elements", op->parameters[i].name, Describe(args[i]),
                Describe(numel_of(lows)));
    Assign(args[3], moved_towards(t, args[3], lows, args[7], observes));
    Assign(args[4], moved_towards(t, args[4], highs, args[7], observes));

    Grid grid = grid_of(t, Lift(1), Lift(0), args + 8);
    grid.is_per_channel = hint_of(args[11]);
    fit_grid(t, &grid, (Span){Reshape(args[3], sizes_of(lows)), Reshape(args[4], sizes_of(lows))},
             hint_of(args[12]));
    Assign(args[5], Where(quantizes, Reshape(grid.scale, sizes_of(args[5])), args[5]));
    Assign(args[6],
           Where(quantizes, Cast(Reshape(grid.zero, sizes_of(args[6])), dtype_of(args[6])), args[6]));
    return quantized(t, &grid, x, quantizes);
}

OPERATOR(observed_alone, "aten::fused_moving_avg_obs_fake_quant" OBSERVED WITHOUT_MASK,
         .base = "aten._fused_moving_avg_obs_fq_helper", .compose = without_mask,
         .examples = OBSERVED_EXAMPLES);

// A grid that is learnt. `args` are the operand, the scale, the zero point, the axis if there is one, the
// range and a factor for the grid's gradients.

static bool has_axis(const Op *op) {
    return strstr(op->short_name, "per_channel");
}

// Going back, PyTorch rounds a whole tensor's zero point half up, and adds any zero point first.
static Grid learnt_grid(Trace *t, const Op *op, const Value *args, bool is_backward) {
    Value parts[2];
    for (int i = 0; i < 2; i++) {
        const char *noun = i ? "the zero point" : "the scale";
        parts[i] = has_axis(op) ? per_channel(t, args[1 + i], args[0], args[3], noun)
                                : only_element(t, args[1 + i], noun);
    }
    Grid grid = grid_of(t, parts[0], parts[1], args + 3 + has_axis(op));
    Value zero = is_backward && !has_axis(op) ? Floor(Add(grid.zero, 0.5)) : Round(grid.zero);
    grid.zero = Clamp(zero, grid.lowest, grid.highest);
    grid.is_per_channel = has_axis(op);
    grid.adds_zero_first = is_backward;
    return grid;
}

static Value learnt(Trace *t, const Op *op, const Value *args) {
    Grid grid = learnt_grid(t, op, args, false);
    return quantized(t, &grid, args[0], always(t)).items[0];
}

static Value summed_like(Trace *t, Value terms, Value part, Value like) {
    return Cast(Reshape(sum_to_sizes(t, terms, sizes_of(part)), sizes_of(like)), dtype_of(like));
}

static Value learnt_gradients(Trace *t, const Op *op, Value grad, const Value *args) {
    require_sizes(t, grad, sizes_of(args[0]), "the gradient");
    Grid grid = learnt_grid(t, op, args, true);
    Value x = widened(t, args[0]), level = level_of(t, &grid, x), is_inside = is_on_grid(t, &grid, level);
    Value steps = steps_from_zero(t, &grid, level), weighted = Mul(widened(t, grad), args[5 + has_axis(op)]);
    Value by_scale = Where(is_inside, Div(Sub(Mul(steps, grid.scale), x), grid.scale), steps);
    return Tuple(laid_out_like(t, Mul(grad, is_inside), args[0]),
                 summed_like(t, Mul(weighted, by_scale), grid.scale, args[1]),
                 summed_like(t, Where(is_inside, 0, Mul(weighted, Neg(grid.scale))), grid.zero, args[2]));
}

static Value learnt_backward(Trace *t, const Op *op, const Value *args) {
    return learnt_gradients(t, op, args[0], args + 1);
}

GRADIENT(learnt_gradient) {
    return learnt_gradients(t, b->op, b->grad, b->args).items[arg];
}

#define LEARNT(kind, axis, example)                                                                    \
    OPERATOR(learnt_##kind,                                                                            \
             "aten::_fake_quantize_learnable_" #kind                                                   \
             "_affine(Tensor self, Tensor scale, Tensor zero_point, " axis RANGE                       \
             ", float grad_factor=1.) -> Tensor",                                                      \
             .traits = OP_ESTIMATES_GRADIENT, .compose = learnt, .gradient = learnt_gradient,          \
             .examples = "x[n,3], " example);                                                          \
    OPERATOR(learnt_##kind##_backward,                                                                 \
             "aten::_fake_quantize_learnable_" #kind                                                   \
             "_affine_backward(Tensor grad, Tensor self, Tensor scale, Tensor zero_point, " axis RANGE \
             ", float grad_factor=1.) -> (Tensor, Tensor, Tensor)",                                    \
             .traits = OP_DETACHED, .compose = learnt_backward, .examples = "f32[n,3], f32[n,3], " example)

LEARNT(per_tensor, "", "f32[1]{0.25}, f32[1]{3.2}, 0, 9, 0.5");
LEARNT(per_channel, "int axis, ", "f32[3](0.1..0.4), f32[3]{3.2,-1,4.7}, 1, 0, 9, 0.5");
