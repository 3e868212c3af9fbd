// Activation functions and softmax.
#include "lib/ops/define.h"

GRADIENT(relu_gradient) {
    return Call("aten.threshold_backward", b->grad, b->result, 0);
}

COMPOSITE(relu, "aten::relu(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE, .gradient = relu_gradient) {
    return Where(Lt(args[0], 0), 0, args[0]);
}

COMPOSITE(threshold_backward,
          "aten::threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor") {
    return Where(Le(args[1], args[2]), 0, args[0]);
}

GRADIENT(sigmoid_gradient) {
    return Call("aten.sigmoid_backward", b->grad, b->result);
}

COMPOSITE(sigmoid, "aten::sigmoid(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE,
          .gradient = sigmoid_gradient) {
    sj_dtype dtype = dtype_is_real(dtype_of(args[0])) ? dtype_of(args[0]) : SJ_F32;
    return Cast(Div(1, Add(Exp(Neg(Cast(args[0], dtype_arithmetic(dtype)))), 1)), dtype);
}

COMPOSITE(sigmoid_backward, "aten::sigmoid_backward(Tensor grad_output, Tensor output) -> Tensor") {
    return Mul(Mul(args[0], Sub(1, args[1])), args[1]);
}

static DimSet softmax_dims(Value x, Value dim) {
    return (1U << as_dim(dim, rank_of(x))) & all_dims(rank_of(x));
}

static Value widened(Trace *t, Value x) {
    require_real(t, x);
    return Cast(x, dtype_arithmetic(dtype_of(x)));
}

// Less its maximum, so that no exponential overflows.
static Value shifted(Trace *t, Value x, DimSet dims) {
    Value wide = widened(t, x);
    return Sub(wide, Max(wide, dims));
}

static sj_dtype softmax_dtype(const Value *args) {
    return value_is(args[2], true) ? SJ_F32 : dtype_of(args[0]);
}

GRADIENT(softmax_gradient) {
    return Call("aten._softmax_backward_data", b->grad, b->result, b->args[1],
                value_dtype(dtype_of(b->args[0])));
}

COMPOSITE(softmax, "aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          .gradient = softmax_gradient) {
    DimSet dims = softmax_dims(args[0], args[1]);
    Value weights = Exp(shifted(t, args[0], dims));
    return Cast(Mul(weights, Div(1, Sum(weights, dims))), softmax_dtype(args));
}

COMPOSITE(softmax_backward, "aten::_softmax_backward_data(Tensor grad_output, Tensor output, int dim, "
                            "ScalarType input_dtype) -> Tensor") {
    Value grad = widened(t, args[0]), output = widened(t, args[1]);
    return Cast(Mul(output, Sub(grad, Sum(Mul(grad, output), softmax_dims(grad, args[2])))), args[3].dtype);
}

GRADIENT(log_softmax_gradient) {
    return Call("aten._log_softmax_backward_data", b->grad, b->result, b->args[1],
                value_dtype(dtype_of(b->args[0])));
}

COMPOSITE(log_softmax, "aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          .gradient = log_softmax_gradient) {
    DimSet dims = softmax_dims(args[0], args[1]);
    Value x = shifted(t, args[0], dims);
    return Cast(Sub(x, Log(Sum(Exp(x), dims))), softmax_dtype(args));
}

COMPOSITE(log_softmax_backward, "aten::_log_softmax_backward_data(Tensor grad_output, Tensor output, int "
                                "dim, ScalarType input_dtype) -> Tensor") {
    Value grad = widened(t, args[0]), output = widened(t, args[1]);
    return Cast(Sub(grad, Mul(Exp(output), Sum(grad, softmax_dims(grad, args[2])))), args[3].dtype);
}

COMPOSITE(softmax_int, "aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          .traits = OP_INLINE) {
    return Call("aten._softmax", Cast(args[0], dtype_or(args[2], dtype_of(args[0]))), args[1], false);
}

COMPOSITE(log_softmax_int, "aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          .traits = OP_INLINE) {
    return Call("aten._log_softmax", Cast(args[0], dtype_or(args[2], dtype_of(args[0]))), args[1], false);
}
