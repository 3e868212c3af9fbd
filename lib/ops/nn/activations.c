// Activation functions. Half precision is widened once and rounded once.
#include <math.h>

#include "lib/ops/nn/nn.h"

// Followed by the function of the widened `x`. `rule` is the gradient, in terms of `grad`, `x` and `args`.
#define ACTIVATION(...) ACTIVATION_WITHOUT_FORMS(__VA_ARGS__, .traits = OP_HAS_IN_PLACE)
#define ACTIVATION_WITHOUT_FORMS(id, schema, rule, ...)                        \
    static Value id##_of(Trace *t, Value x, const Value *args);                \
    GRADIENT(id##_gradient) {                                                  \
        const Value *args = b->args, grad = b->grad, x = args[0];              \
        return rule;                                                           \
    }                                                                          \
    COMPOSITE(id, schema, .gradient = id##_gradient, __VA_ARGS__) {            \
        return Cast(id##_of(t, widened(t, args[0]), args), dtype_of(args[0])); \
    }                                                                          \
    static Value id##_of(Trace *t, Value x, const Value *args)

// A backward operator whose first two arguments are `grad` and `x`, followed by its function of them,
// widened.
#define DERIVATIVE(id, ...)                                                                             \
    static Value id##_of(Trace *t, Value grad, Value x, const Value *args);                             \
    COMPOSITE(id, __VA_ARGS__) {                                                                        \
        return Cast(id##_of(t, widened(t, args[0]), widened(t, args[1]), args), common_dtype(args, 2)); \
    }                                                                                                   \
    static Value id##_of(Trace *t, Value grad, Value x, const Value *args)

#define SAMPLES(more) "x[n,7](-4..4)" more "; x[2,3]@10" more "; x[7]{0.1,3.5,-4,30,-30,-200,nan}" more

GRADIENT(relu_gradient) {
    return Call("aten.threshold_backward", b->grad, b->result, 0);
}

COMPOSITE(relu, "aten::relu(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE, .gradient = relu_gradient,
          .examples = SAMPLES("")) {
    REQUIRE(dtype_of(args[0]) != SJ_BOOL, SJ_ERROR_DTYPE, "bools have no sign");
    return Where(Lt(args[0], 0), 0, args[0]);
}

COMPOSITE(threshold, "aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
          .traits = OP_HAS_IN_PLACE, .examples = SAMPLES(", 0.3, 5")) {
    sj_dtype dtype = dtype_of(args[0]);
    return Where(Le(args[0], Cast(args[1], dtype)), Cast(args[2], dtype), args[0]);
}

COMPOSITE(threshold_backward,
          "aten::threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor",
          .examples = "x[n,7], x[n,7](-4..4), 0.3") {
    return Where(Le(args[1], args[2]), 0, args[0]);
}

GRADIENT(sigmoid_gradient) {
    return Call("aten.sigmoid_backward", b->grad, b->result);
}

COMPOSITE(sigmoid, "aten::sigmoid(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE,
          .gradient = sigmoid_gradient, .examples = SAMPLES("")) {
    sj_dtype dtype = dtype_is_real(dtype_of(args[0])) ? dtype_of(args[0]) : SJ_F32;
    return Cast(Div(1, Add(Exp(Neg(Cast(args[0], dtype_arithmetic(dtype)))), 1)), dtype);
}

DERIVATIVE(sigmoid_backward, "aten::sigmoid_backward(Tensor grad_output, Tensor output) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4)") {
    return Mul(Mul(grad, Sub(1, x)), x);
}

DERIVATIVE(tanh_backward, "aten::tanh_backward(Tensor grad_output, Tensor output) -> Tensor",
           .examples = "x[n,7], x[n,7](-1..1)") {
    return Mul(grad, Sub(1, Mul(x, x)));
}

static const double GELU_SCALE = M_2_SQRTPI * M_SQRT1_2, GELU_CUBIC = 0.044715;

static bool is_approximate(Value approximate) {
    REQUIRE(same_string(approximate.text, "none") || same_string(approximate.text, "tanh"), SJ_ERROR_ARGUMENT,
            "'approximate' must be none or tanh, not '%s'", approximate.text);
    return same_string(approximate.text, "tanh");
}

// erf(x / sqrt(2)), or what stands in for it.
static Value gelu_curve(Trace *t, Value x, Value approximate) {
    if (!is_approximate(approximate)) return Call("aten.erf", Mul(x, M_SQRT1_2));
    return Tanh(Mul(Add(x, Mul(Mul(Mul(x, x), x), GELU_CUBIC)), GELU_SCALE));
}

ACTIVATION(gelu, "aten::gelu(Tensor self, *, str approximate=\"none\") -> Tensor",
           Call("aten.gelu_backward", grad, x, args[1]),
           .examples = SAMPLES("") "; x[n,7], approximate='tanh'; ! x[2], approximate='fast'") {
    return Mul(Mul(x, 0.5), Add(gelu_curve(t, x, args[1]), 1));
}

DERIVATIVE(gelu_backward,
           "aten::gelu_backward(Tensor grad_output, Tensor self, *, str approximate=\"none\") -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4); x[5], x[5](-4..4), approximate='tanh'") {
    Value curve = gelu_curve(t, x, args[2]), square = Mul(x, x);
    Value slope = is_approximate(args[2])
                      ? Mul(Sub(1, Mul(curve, curve)), Add(Mul(square, 3 * GELU_CUBIC), 1))
                      : Exp(Mul(square, -0.5));
    return Mul(grad, Add(Mul(Add(curve, 1), 0.5), Mul(x, Mul(slope, GELU_SCALE / 2))));
}

ACTIVATION(silu, "aten::silu(Tensor self) -> Tensor", Call("aten.silu_backward", grad, x),
           .examples = SAMPLES("")) {
    return Mul(x, Sigmoid(x));
}

DERIVATIVE(silu_backward, "aten::silu_backward(Tensor grad_output, Tensor self) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4)") {
    Value gate = Sigmoid(x);
    return Mul(Mul(grad, gate), Add(Mul(x, Sub(1, gate)), 1));
}

ACTIVATION_WITHOUT_FORMS(softplus,
                         "aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
                         Call("aten.softplus_backward", grad, x, args[1], args[2]),
                         .examples = SAMPLES(", 2, 5")) {
    Value scaled = Mul(x, args[1]);
    return Where(Gt(scaled, args[2]), x, Div(Log1p(Exp(scaled)), args[1]));
}

DERIVATIVE(
    softplus_backward,
    "aten::softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold) -> Tensor",
    .examples = "x[n,7], x[n,7](-4..4), 2, 5") {
    Value scaled = Mul(x, args[2]);
    return Where(Gt(scaled, args[3]), grad, Mul(grad, Sigmoid(scaled)));
}

ACTIVATION(mish, "aten::mish(Tensor self) -> Tensor", Call("aten.mish_backward", grad, x),
           .examples = SAMPLES("")) {
    return Mul(x, Tanh(Call("aten.softplus", x)));
}

DERIVATIVE(mish_backward, "aten::mish_backward(Tensor grad_output, Tensor self) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4)") {
    Value gate = Tanh(Call("aten.softplus", x));
    return Mul(grad, Add(gate, Mul(Mul(x, Sigmoid(x)), Sub(1, Mul(gate, gate)))));
}

ACTIVATION(elu, "aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
           Call("aten.elu_backward", grad, args[1], args[2], args[3], false, x),
           .examples = SAMPLES(", 0.5, 2, 1.5")) {
    return Where(Gt(x, 0), Mul(x, args[2]), Mul(Call("aten.expm1", Mul(x, args[3])), Mul(args[1], args[2])));
}

COMPOSITE(elu_backward,
          "aten::elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool "
          "is_result, Tensor self_or_result) -> Tensor",
          .examples = "x[n,7], 0.5, 2, 1.5, False, x[n,7]; x[5], 0.5, 2, 1.5, True, x[5]") {
    Value grad = widened(t, args[0]), x = widened(t, args[5]), depth = Mul(args[1], args[2]),
          is_low = Not(Gt(x, 0));
    // The unused exponential must stay finite, or its own gradient is NaN.
    Value height =
        value_is(args[4], true) ? Add(x, depth) : Mul(Exp(Mul(Where(is_low, x, 0), args[3])), depth);
    return Cast(Mul(grad, Where(is_low, Mul(height, args[3]), args[2])), dtype_of(args[0]));
}

COMPOSITE(selu, "aten::selu(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE, .examples = SAMPLES("")) {
    return Call("aten.elu", args[0], 1.6732632423543772848, 1.0507009873554804934);
}

COMPOSITE(celu, "aten::celu(Tensor self, Scalar alpha=1.) -> Tensor", .traits = OP_HAS_IN_PLACE,
          .examples = SAMPLES(", 0.5") "; ! x[2], 0") {
    Value alpha = checked_number(t, args[1], Ne(args[1], 0), "'alpha' must be a number that divides");
    return Call("aten.elu", args[0], alpha, 1, Div(1, alpha));
}

ACTIVATION(leaky_relu, "aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor",
           Call("aten.leaky_relu_backward", grad, x, args[1], false), .examples = SAMPLES(", 0.2")) {
    return Where(Gt(x, 0), x, Mul(x, args[1]));
}

DERIVATIVE(leaky_relu_backward,
           "aten::leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool "
           "self_is_result) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4), 0.2, False") {
    return Where(Gt(x, 0), grad, Mul(grad, args[2]));
}

COMPOSITE(prelu_kernel, "aten::_prelu_kernel(Tensor self, Tensor weight) -> Tensor",
          .examples = "x[n,7], x[1,7]") {
    require_same_dtype(t, args[0], args[1]);
    return Where(Gt(args[0], 0), args[0], Mul(args[0], args[1]));
}

COMPOSITE(prelu_kernel_backward,
          "aten::_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight) -> (Tensor, Tensor)",
          .examples = "x[n,7], x[n,7], x[1,7]") {
    Value grad = args[0], x = args[1], is_positive = Gt(x, 0);
    return Tuple(Where(is_positive, grad, Mul(grad, args[2])), Where(is_positive, 0, Mul(x, grad)));
}

COMPOSITE(prelu, "aten::prelu(Tensor self, Tensor weight) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,3,2], x[3]; x[5], x[1]; ! x[2,3], x[2]") {
    Value x = args[0], weight = args[1];
    if (sym_equal(numel_of(weight), Int(1))) return Call("aten._prelu_kernel", x, Reshape(weight, (Dims){0}));
    REQUIRE(rank_of(x) >= 2, SJ_ERROR_SHAPE, "%s has one channel, but the weight is %s", Describe(x),
            Describe(weight));
    require_sizes(t, weight, (Dims){1, {size_of(x, 1)}}, "the weight");
    return Call("aten._prelu_kernel", x, along(t, weight, 1, rank_of(x)));
}

GRADIENT(hardtanh_gradient) {
    return Call("aten.hardtanh_backward", b->grad, b->args[0], b->args[1], b->args[2]);
}

COMPOSITE(hardtanh, "aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor",
          .traits = OP_HAS_IN_PLACE | OP_REFUSES_BOOL, .gradient = hardtanh_gradient,
          .examples = SAMPLES(", -0.5, 1.5")) {
    sj_dtype dtype = dtype_of(args[0]);
    return Clamp(args[0], Cast(args[1], dtype), Cast(args[2], dtype));
}

DERIVATIVE(
    hardtanh_backward,
    "aten::hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val) -> Tensor",
    .examples = "x[n,7], x[n,7](-4..4), -1, 2") {
    return Where(And(Gt(x, args[2]), Lt(x, args[3])), grad, 0);
}

COMPOSITE(relu6, "aten::relu6(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE, .examples = SAMPLES("")) {
    return Call("aten.hardtanh", args[0], 0, 6);
}

ACTIVATION(hardsigmoid, "aten::hardsigmoid(Tensor self) -> Tensor",
           Call("aten.hardsigmoid_backward", grad, x), .examples = SAMPLES("")) {
    return Div(Clamp(Add(x, 3), 0, 6), 6);
}

DERIVATIVE(hardsigmoid_backward, "aten::hardsigmoid_backward(Tensor grad_output, Tensor self) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4)") {
    return Where(Lt(Abs(x), 3), Mul(grad, 1.0 / 6), 0);
}

ACTIVATION(hardswish, "aten::hardswish(Tensor self) -> Tensor", Call("aten.hardswish_backward", grad, x),
           .examples = SAMPLES("")) {
    return Div(Mul(x, Clamp(Add(x, 3), 0, 6)), 6);
}

DERIVATIVE(hardswish_backward, "aten::hardswish_backward(Tensor grad_output, Tensor self) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4); x[2], const x[2]{-3,3}") {
    return Where(Le(x, -3), 0, Where(Ge(x, 3), grad, Mul(grad, Add(Div(x, 3), 0.5))));
}

ACTIVATION_WITHOUT_FORMS(hardshrink, "aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
                         Call("aten.hardshrink_backward", grad, x, args[1]), .examples = SAMPLES("")) {
    return Where(Le(Abs(x), args[1]), 0, x);
}

DERIVATIVE(hardshrink_backward,
           "aten::hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4), 0.5") {
    return Where(Gt(Abs(x), args[2]), grad, 0);
}

ACTIVATION_WITHOUT_FORMS(softshrink, "aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
                         Call("aten.softshrink_backward", grad, x, args[1]), .examples = SAMPLES("")) {
    Value margin = checked_number(t, args[1], Ge(args[1], 0), "'lambd' must be at least 0");
    return Sub(x, Clamp(x, Neg(margin), margin));
}

DERIVATIVE(softshrink_backward,
           "aten::softshrink_backward(Tensor grad_output, Tensor self, Scalar lambd) -> Tensor",
           .examples = "x[n,7], x[n,7](-4..4), 0.5") {
    return Call("aten.hardshrink_backward", grad, x, args[2]);
}

GRADIENT(log_sigmoid_gradient) {
    return Call("aten.log_sigmoid_backward", b->grad.items[0], b->args[0], b->result.items[1]);
}

COMPOSITE(log_sigmoid_forward, "aten::log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)",
          .traits = OP_HAS_BYPRODUCTS, .gradient = log_sigmoid_gradient, .examples = SAMPLES("")) {
    Value x = widened(t, contiguous(t, args[0])), tail = Exp(Neg(Abs(x)));
    return Tuple(Cast(Sub(Minimum(x, 0), Log1p(tail)), dtype_of(args[0])), Cast(tail, dtype_of(args[0])));
}

DERIVATIVE(log_sigmoid_backward,
           "aten::log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer) -> Tensor",
           .examples = "x[2], x[2]{0,0}, const x[2]{1,1}") {
    return Mul(grad, Sigmoid(Neg(x)));
}

COMPOSITE(log_sigmoid, "aten::log_sigmoid(Tensor self) -> Tensor", .traits = OP_INLINE,
          .examples = SAMPLES("")) {
    return Call("aten.log_sigmoid_forward", args[0]).items[0];
}

static Value half_of(Trace *t, Value x, Value dim, int which) {
    REQUIRE(rank_of(x) > 0, SJ_ERROR_SHAPE, "a 0-d tensor cannot be halved");
    const Sym *size = size_of(x, as_dim(dim, rank_of(x))), *half = sym_floor_div(size, Int(2));
    REQUIRE(sym_equal(sym_scale(half, 2), size), SJ_ERROR_SHAPE, "dimension %s of %s cannot be halved",
            Describe(dim), Describe(x));
    return widened(t, Narrow(x, dim, sym_scale(half, which), half));
}

GRADIENT(glu_gradient) {
    return Call("aten.glu_backward", b->grad, b->args[0], b->args[1]);
}

COMPOSITE(glu, "aten::glu(Tensor self, int dim=-1) -> Tensor", .gradient = glu_gradient,
          .examples = "x[n,6]; x[4,3], 0; ! x[3]") {
    return Cast(Mul(half_of(t, args[0], args[1], 0), Sigmoid(half_of(t, args[0], args[1], 1))),
                dtype_of(args[0]));
}

COMPOSITE(glu_backward, "aten::glu_backward(Tensor grad_output, Tensor self, int dim) -> Tensor",
          .examples = "x[n,3], x[n,6], 1") {
    Value gate = Sigmoid(half_of(t, args[1], args[2], 1)), of_value = Mul(widened(t, args[0]), gate);
    Value of_gate = Mul(Mul(of_value, Sub(1, gate)), half_of(t, args[1], args[2], 0));
    return Cast(Call("stepjit.concatenate", List(of_value, of_gate), args[2]), dtype_of(args[1]));
}
