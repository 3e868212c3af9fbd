// Random distributions and dropout. Each takes one draw, whatever its size.
#include <math.h>

#include "lib/ops/nn/generator.h"
#include "lib/ops/nn/nn.h"

#define DRAWN (OP_RANDOM | OP_DETACHED)
#define GENERATOR "Generator? generator=None"

static void refuse_generator(const Op *op, const Value *args) {
    for (int i = 0; i < op->parameter_count; i++)
        REQUIRE(is_none(args[i]) || !same_string(op->parameters[i].name, "generator"), SJ_ERROR_UNSUPPORTED,
                "a step draws from its random state, and takes no generator");
}

// With the dtype and the layout of `self`, unless others are given.
static Value like(Trace *t, Value values, Value self, Value dtype, Value memory_format) {
    return with_strides(t, Cast(values, dtype_or(dtype, dtype_of(self))),
                        strides_for_format(t, self, memory_format));
}

// Followed by the values that replace those of `self`.
#define DISTRIBUTION(id, ...)                                                                            \
    static Value id##_values(Trace *t, Dims sizes, sj_dtype dtype, const Value *args);                   \
    COMPOSITE(id, __VA_ARGS__) {                                                                         \
        refuse_generator(op, args);                                                                      \
        return like(t, id##_values(t, sizes_of(args[0]), dtype_of(args[0]), args), args[0], NONE, NONE); \
    }                                                                                                    \
    static Value id##_values(Trace *t, Dims sizes, sj_dtype dtype, const Value *args)

// For an in-place form whose schema does not follow from its base's by rule.
static Value draw_in_place(Trace *t, const Op *op, const Value *args) {
    return Assign(args[0], trace_apply(t, op_named(op->base), args, op->parameter_count));
}

DISTRIBUTION(uniform, "aten::uniform(Tensor self, float from=0., float to=1., *, " GENERATOR ") -> Tensor",
             .traits = DRAWN | OP_HAS_IN_PLACE, .examples = "x[n,7], -1.0, 3.0; ! x[2], 1.0, 0.0") {
    Value low = checked_number(t, args[1], Le(args[1], args[2]), "'from' must be at most 'to'");
    Value values = Cast(Add(Mul(draw_uniform(t, sizes, dtype), Sub(args[2], low)), low), dtype);
    return Where(Eq(values, Cast(args[2], dtype)), Cast(low, dtype),
                 values); // rounding may reach the open end
}

static Value normal_with(Trace *t, Dims sizes, sj_dtype dtype, Value mean, Value deviation) {
    const char *message = "the deviation must be at least 0";
    deviation = is_number(deviation) ? checked_number(t, deviation, Ge(deviation, 0), message)
                                     : Call("stepjit.require", deviation, Ge(deviation, 0), message);
    return Add(Mul(draw_normal(t, sizes, dtype), deviation), mean);
}

DISTRIBUTION(normal,
             "aten::normal_functional(Tensor self, float mean=0., float std=1., *, " GENERATOR ") -> Tensor",
             .traits = DRAWN, .examples = "x[n,7], 1.0, 2.0; ! x[2], 0.0, -1.0") {
    return normal_with(t, sizes, dtype, args[1], args[2]);
}

OPERATOR(normal_in_place,
         "aten::normal_(Tensor(a!) self, float mean=0., float std=1., *, " GENERATOR ") -> Tensor(a!)",
         .traits = OP_RANDOM, .base = "aten.normal_functional", .compose = draw_in_place,
         .examples = "x[n,7], 1.0, 2.0");

static Value normal_around(Trace *t, const Op *op, const Value *args) {
    refuse_generator(op, args);
    sj_dtype dtype = common_dtype(args, 2);
    return contiguous(t, Cast(normal_with(t, broadcast_sizes(t, args, 2), dtype, args[0], args[1]), dtype));
}

OPERATOR(normal_tensors, "aten::normal.Tensor_Tensor(Tensor mean, Tensor std, *, " GENERATOR ") -> Tensor",
         .traits = DRAWN, .compose = normal_around, .examples = "x[n,7], x[7](0..1); ! x[2], x[2]{1,-1}");
OPERATOR(normal_means, "aten::normal.Tensor_float(Tensor mean, float std=1., *, " GENERATOR ") -> Tensor",
         .traits = DRAWN, .compose = normal_around, .examples = "x[n,7], 0.5");
OPERATOR(normal_deviations, "aten::normal.float_Tensor(float mean, Tensor std, *, " GENERATOR ") -> Tensor",
         .traits = DRAWN, .compose = normal_around, .examples = "1.0, x[n,7](0..1)");

COMPOSITE(normal_sized,
          "aten::normal.float_float(float mean, float std, SymInt[] size, *, " GENERATOR ", " TENSOR_OPTIONS
          ") -> Tensor",
          .traits = DRAWN, .examples = "1.0, 2.0, [n,7]") {
    refuse_generator(op, args);
    sj_dtype dtype = dtype_or(args[4], SJ_F32);
    return Cast(normal_with(t, as_dims(t, args[2]), dtype, args[0], args[1]), dtype);
}

// Positive, with mean 1.
static Value draw_exponential(Trace *t, Dims sizes, sj_dtype dtype) {
    Value unit = draw_uniform(t, sizes, dtype_arithmetic(dtype));
    return Neg(Log1p(Neg(Maximum(unit, dtype == SJ_F64 ? 0x1p-54 : 0x1p-25))));
}

DISTRIBUTION(exponential, "aten::exponential(Tensor self, float lambd=1., *, " GENERATOR ") -> Tensor",
             .traits = DRAWN | OP_HAS_IN_PLACE, .examples = "x[n,7], 2.0; ! x[2], 0.0") {
    return Div(draw_exponential(t, sizes, dtype),
               checked_number(t, args[1], Gt(args[1], 0), "the rate must be positive"));
}

// True with probability `p`, to 24 bits unless it is a tensor of f64.
static Value draw_trials(Trace *t, Dims sizes, Value p) {
    if (is_number(p)) return Lt(draw_uniform(t, sizes, SJ_F32), checked_probability(t, p));
    p = widened(t, Expand(p, sizes));
    p = Call("stepjit.require", p, And(Ge(p, 0), Le(p, 1)), "every probability must be between 0 and 1");
    return Lt(draw_uniform(t, sizes, dtype_of(p)), p);
}

static Value bernoulli_of(Trace *t, const Op *op, const Value *args) {
    refuse_generator(op, args);
    Value p = args[op->parameter_count - 2];
    return contiguous(t, Cast(draw_trials(t, sizes_of(args[0]), p), dtype_of(args[0])));
}

OPERATOR(bernoulli, "aten::bernoulli(Tensor self, *, " GENERATOR ") -> Tensor", .traits = DRAWN,
         .compose = bernoulli_of, .examples = "x[n,7](0..1); ! x[2]{0.5,1.5}");
OPERATOR(bernoulli_tensor, "aten::bernoulli.Tensor(Tensor self, Tensor p, *, " GENERATOR ") -> Tensor",
         .traits = DRAWN | OP_HAS_IN_PLACE, .compose = bernoulli_of, .examples = "x[n,7], f32[7](0..1)");
OPERATOR(bernoulli_number, "aten::bernoulli.p(Tensor self, float p, *, " GENERATOR ") -> Tensor",
         .traits = DRAWN, .compose = bernoulli_of, .examples = "x[n,7], 0.3; ! x[2], 1.5");
OPERATOR(bernoulli_in_place,
         "aten::bernoulli_.float(Tensor(a!) self, float p=0.5, *, " GENERATOR ") -> Tensor(a!)",
         .traits = OP_RANDOM, .base = "aten.bernoulli.p", .compose = draw_in_place,
         .examples = "x[n,7], 0.3");

#define SIZED(name, draw)                                                                                  \
    COMPOSITE(name, "aten::" #name "(SymInt[] size, *, " TENSOR_OPTIONS ") -> Tensor", .traits = DRAWN,    \
              .examples = "[n,7]; []; [3], dtype=torch.float64; ! [2], dtype=torch.int64") {               \
        sj_dtype dtype = dtype_or(args[1], SJ_F32);                                                        \
        return Cast(draw(t, as_dims(t, args[0]), dtype), dtype);                                           \
    }                                                                                                      \
    COMPOSITE(name##_like,                                                                                 \
              "aten::" #name "_like(Tensor self, *, " TENSOR_OPTIONS                                       \
              ", MemoryFormat? memory_format=None) -> Tensor",                                             \
              .traits = DRAWN, .examples = "x[n,7]; x[2,3]@10") {                                          \
        return like(t, draw(t, sizes_of(args[0]), dtype_or(args[1], dtype_of(args[0]))), args[0], args[1], \
                    args[5]);                                                                              \
    }

SIZED(rand, draw_uniform)
SIZED(randn, draw_normal)

// The remainder of 63 bits favours low numbers by at most (high - low) / 2^63.
static Value draw_integers(Trace *t, Dims sizes, Value low, Value high) {
    Value range = Sub(high, low);
    REQUIRE(sym_decide(as_sym(t, And(Lt(low, high), Gt(range, 0)))), SJ_ERROR_ARGUMENT,
            "cannot draw integers from %s to below %s", Describe(low), Describe(high));
    return Add(Call("aten.remainder.Tensor", And(draw_bits(t, sizes), INT64_MAX), range), low);
}

#define INTEGER_OPTIONS \
    "ScalarType? dtype=long, Layout? layout=None, Device? device=None, bool? pin_memory=None"

COMPOSITE(randint, "aten::randint(SymInt high, SymInt[] size, *, " INTEGER_OPTIONS ") -> Tensor",
          .traits = DRAWN, .examples = "10, [n,7]; n, [4]; ! 0, [2]") {
    return Cast(draw_integers(t, as_dims(t, args[1]), Lift(0), args[0]), dtype_or(args[2], SJ_I64));
}

COMPOSITE(randint_low,
          "aten::randint.low(SymInt low, SymInt high, SymInt[] size, *, " INTEGER_OPTIONS ") -> Tensor",
          .traits = DRAWN, .examples = "-3, 10, [n,7]") {
    return Cast(draw_integers(t, as_dims(t, args[2]), args[0], args[1]), dtype_or(args[3], SJ_I64));
}

COMPOSITE(randint_like,
          "aten::randint_like(Tensor self, SymInt high, *, " TENSOR_OPTIONS
          ", MemoryFormat? memory_format=None) -> Tensor",
          .traits = DRAWN, .examples = "x[n,7], 2") {
    return like(t, draw_integers(t, sizes_of(args[0]), Lift(0), args[1]), args[0], args[2], args[6]);
}

COMPOSITE(randint_like_low,
          "aten::randint_like.low_dtype(Tensor self, SymInt low, SymInt high, *, " TENSOR_OPTIONS
          ", MemoryFormat? memory_format=None) -> Tensor",
          .traits = DRAWN, .examples = "x[n,7], 0, 2") {
    return like(t, draw_integers(t, sizes_of(args[0]), args[1], args[2]), args[0], args[3], args[7]);
}

COMPOSITE(randperm, "aten::randperm(SymInt n, *, " INTEGER_OPTIONS ") -> Tensor", .traits = DRAWN,
          .examples = "n; 0; ! -1") {
    return Cast(Call("stepjit.argsort", draw_bits(t, as_dims(t, List(args[0]))), 0, false),
                dtype_or(args[1], SJ_I64));
}

// Each sample is the first of a set of exponential clocks to ring, whose rates are the weights.
COMPOSITE(multinomial,
          "aten::multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, " GENERATOR
          ") -> Tensor",
          .traits = DRAWN,
          .examples = "x[n,7](0.1..1), 1; x[5](0.1..1), 3; x[n,4](0.1..1), 6, True; ! x[2]{1,-1}, 1; ! "
                      "x[2]{0}, 1; ! x[2]{1}, 3") {
    refuse_generator(op, args);
    Value weights = widened(t, args[0]);
    int dim = rank_of(weights) - 1;
    REQUIRE(dim == 0 || dim == 1, SJ_ERROR_SHAPE, "the weights must have rank 1 or 2, but are %s",
            Describe(weights));
    const Sym *samples = as_sym(t, args[1]), *classes = size_of(weights, dim);
    bool replaces = value_is(args[2], true);
    REQUIRE(sym_decide(sym_lt(Int(0), sym_min(samples, classes))) &&
                (replaces || sym_decide(sym_le(samples, classes))),
            SJ_ERROR_SHAPE, "cannot take %s samples from %s", sym_text(samples), Describe(weights));
    Value is_valid = And(And(Ge(weights, 0), Lt(weights, HUGE_VAL)), Gt(Sum(weights, 1U << dim), 0));
    weights =
        Call("stepjit.require", weights, is_valid, "the weights must be finite, not negative and not all 0");
    Dims sizes = sizes_of(weights);
    if (replaces || sym_is(samples, 1)) {
        dims_insert(&sizes, dim, samples);
        return Call("aten.argmax",
                    Div(Unsqueeze(weights, dim), draw_exponential(t, sizes, dtype_of(weights))), -1);
    }
    Value order =
        Call("stepjit.argsort", Div(weights, draw_exponential(t, sizes, dtype_of(weights))), dim, true);
    return contiguous(t, Narrow(order, dim, 0, samples));
}

// 1 / (1 - p), but 0 where nothing is kept.
static Value survivor_scale(Trace *t, Value p) {
    return Div(Lt(p, 1), Add(Sub(1, p), Eq(p, 1)));
}

static Value scaled_survivors(Trace *t, Value x, Value kept, Value scale) {
    Value wide = widened(t, x);
    return Cast(Mul(wide, Mul(Cast(kept, dtype_of(wide)), scale)), dtype_of(x));
}

static Value draw_survivors(Trace *t, Dims sizes, Value p) {
    return draw_trials(t, sizes, Sub(1, checked_probability(t, p)));
}

GRADIENT(native_dropout_gradient) {
    if (value_is(b->args[2], false)) return b->grad.items[0];
    return Call("aten.native_dropout_backward", b->grad.items[0], b->result.items[1],
                survivor_scale(t, b->args[1]));
}

COMPOSITE(native_dropout, "aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
          .traits = OP_RANDOM, .gradient = native_dropout_gradient,
          .examples = "x[n,7], 0.3, True; x[2,3]@10, 0.5, False; x[4], 1.0, None") {
    Value x = args[0];
    if (value_is(args[2], false))
        return Tuple(x, like(t, Full(sizes_of(x), true, SJ_BOOL), x, value_dtype(SJ_BOOL), NONE));
    Value kept = like(t, draw_survivors(t, sizes_of(x), args[1]), x, value_dtype(SJ_BOOL), NONE);
    return Tuple(scaled_survivors(t, x, kept, survivor_scale(t, args[1])), kept);
}

COMPOSITE(native_dropout_backward,
          "aten::native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
          .examples = "x[n,7], b8[n,7], 1.25") {
    return scaled_survivors(t, args[0], args[1], args[2]);
}

static bool drops_any(Trace *t, const Value *args) {
    Value p = checked_probability(t, args[1]);
    return value_is(args[2], true) && (!is_static_number(p) || sym_decide(as_sym(t, p)));
}

COMPOSITE(dropout, "aten::dropout(Tensor input, float p, bool train) -> Tensor",
          .traits = OP_INLINE | OP_RANDOM,
          .examples = "x[n,7], 0.3, True; x[3], 0.5, False; ! x[3], 1.5, True") {
    return drops_any(t, args) ? Call("aten.native_dropout", args[0], args[1], true).items[0] : args[0];
}

COMPOSITE(feature_dropout, "aten::feature_dropout(Tensor input, float p, bool train) -> Tensor",
          .traits = OP_INLINE | OP_RANDOM, .examples = "x[n,4,2,2], 0.3, True; ! x[3], 0.5, True") {
    if (!drops_any(t, args)) return args[0];
    Dims sizes = sizes_of(args[0]);
    REQUIRE(sizes.rank >= 2, SJ_ERROR_SHAPE, "expected a batch and channels, got %s", Describe(args[0]));
    for (int d = 2; d < sizes.rank; d++) sizes.at[d] = Int(1);
    Value kept = Call("aten.bernoulli.p", Full(sizes, false, SJ_BOOL), Sub(1, args[1]));
    return scaled_survivors(t, args[0], kept, survivor_scale(t, args[1]));
}

// For SELU: a dropped element takes its lower limit, and then the mean and the variance are restored.
static Value alpha_dropout_of(Trace *t, const Op *op, const Value *args) {
    if (!drops_any(t, args)) return args[0];
    require_real(t, args[0]);
    if (value_is(args[1], 1)) return Mul(args[0], 0);
    const double limit = -1.7580993408473766;
    Dims sizes = sizes_of(args[0]);
    for (int d = 2; *op->short_name == 'f' && d < sizes.rank; d++) sizes.at[d] = Int(1);
    Value p = args[1], kept = Call("aten.bernoulli.p", Full(sizes, false, SJ_BOOL), Sub(1, p));
    Value scale = Div(1.0, Call("math.sqrt", Mul(Add(Mul(p, limit * limit), 1), Sub(1, p))));
    Value mask = Cast(kept, dtype_of(args[0]));
    return Add(Mul(args[0], Mul(mask, scale)), Mul(Sub(Sub(1, p), mask), Mul(scale, limit)));
}

OPERATOR(alpha_dropout, "aten::alpha_dropout(Tensor input, float p, bool train) -> Tensor",
         .traits = OP_INLINE | OP_RANDOM, .compose = alpha_dropout_of, .examples = "x[n,7], 0.3, True");
OPERATOR(feature_alpha_dropout, "aten::feature_alpha_dropout(Tensor input, float p, bool train) -> Tensor",
         .traits = OP_INLINE | OP_RANDOM, .compose = alpha_dropout_of, .examples = "x[n,4,2], 0.3, True");

COMPOSITE(rrelu,
          "aten::rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, bool "
          "training=False, " GENERATOR ") -> Tensor",
          .traits = OP_INLINE | OP_RANDOM, .examples = "x[n,7], 0.1, 0.3, True; x[3]") {
    refuse_generator(op, args);
    if (!hint_of(args[3])) return Call("aten.leaky_relu", args[0], Div(Add(args[1], args[2]), 2));
    Value x = contiguous(t, args[0]);
    return Where(Le(x, 0), Mul(x, Call("aten.uniform", Detach(x), args[1], args[2])), x);
}
