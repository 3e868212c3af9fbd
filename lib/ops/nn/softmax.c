// Softmax and its logarithm. Results are contiguous, as in PyTorch.
#include <math.h>

#include "lib/ops/nn/nn.h"

static DimSet softmax_dims(Value x, Value dim) {
    return (1U << as_dim(dim, rank_of(x))) & all_dims(rank_of(x));
}

// Less its maximum, so that no exponential overflows.
static Value shifted(Trace *t, Value x, DimSet dims) {
    Value wide = widened(t, x);
    return Sub(wide, Max(wide, dims));
}

static Value normalized(Trace *t, Value weights, DimSet dims) {
    return Mul(weights, Div(1, Sum(weights, dims)));
}

static sj_dtype softmax_dtype(const Value *args) {
    return value_is(args[2], true) ? SJ_F32 : dtype_of(args[0]);
}

GRADIENT(softmax_gradient) {
    return Call("aten._softmax_backward_data", b->grad, b->result, b->args[1],
                value_dtype(dtype_of(b->result)));
}

COMPOSITE(
    softmax, "aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
    .gradient = softmax_gradient,
    .examples =
        "x[n,7], 1, False; x[2,n,3]@210, 1, False; x[], 0, False; x[2,2]{1000,-inf,-inf,-inf}, 1, False") {
    DimSet dims = softmax_dims(args[0], args[1]);
    return contiguous(t, Cast(normalized(t, Exp(shifted(t, args[0], dims)), dims), softmax_dtype(args)));
}

// A row that is masked throughout gives zeros, not NaN.
COMPOSITE(safe_softmax, "aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          .gradient = softmax_gradient, .examples = "x[n,7], 1; x[2,2]{1000,-inf,-inf,-inf}, 1") {
    sj_dtype dtype = dtype_or(args[2], dtype_of(args[0]));
    DimSet dims = softmax_dims(args[0], args[1]);
    Value x = widened(t, Cast(args[0], dtype)), peak = Max(x, dims);
    return contiguous(t, Cast(Where(Eq(peak, -HUGE_VAL), 0, normalized(t, Exp(Sub(x, peak)), dims)), dtype));
}

COMPOSITE(softmax_backward,
          "aten::_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) "
          "-> Tensor",
          .examples = "x[n,7], x[n,7](0..1), 1, x.dtype") {
    Value grad = widened(t, args[0]), output = widened(t, args[1]);
    Value centred = Sub(grad, Sum(Mul(grad, output), softmax_dims(grad, args[2])));
    return contiguous(t, Cast(Mul(output, centred), args[3].dtype));
}

GRADIENT(log_softmax_gradient) {
    return Call("aten._log_softmax_backward_data", b->grad, b->result, b->args[1],
                value_dtype(dtype_of(b->result)));
}

COMPOSITE(
    log_softmax, "aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
    .gradient = log_softmax_gradient,
    .examples =
        "x[n,7], 1, False; x[2,n,3]@210, 1, False; x[], 0, False; x[2,2]{1000,-inf,-inf,-inf}, 1, False") {
    DimSet dims = softmax_dims(args[0], args[1]);
    Value x = shifted(t, args[0], dims);
    // The peak's term is 1. Rounded beside that, the rest would leave few digits to the loss of a sure
    // answer.
    Value rest = Cast(Sub(Sum(Cast(Exp(x), SJ_F64), dims), 1), dtype_of(x));
    return contiguous(t, Cast(Sub(x, Log1p(rest)), softmax_dtype(args)));
}

COMPOSITE(log_softmax_backward,
          "aten::_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
          "input_dtype) -> Tensor",
          .examples = "x[n,7], x[n,7](-3..0), 1, x.dtype") {
    Value grad = widened(t, args[0]), output = widened(t, args[1]);
    return contiguous(
        t, Cast(Sub(grad, Mul(Exp(output), Sum(grad, softmax_dims(grad, args[2])))), args[3].dtype));
}

COMPOSITE(softmax_int, "aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,7], -1; x[2,3], 0, torch.float64") {
    return Call("aten._softmax", Cast(args[0], dtype_or(args[2], dtype_of(args[0]))), args[1], false);
}

COMPOSITE(log_softmax_int, "aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,7], -1; x[2,3], 0, torch.float64") {
    return Call("aten._log_softmax", Cast(args[0], dtype_or(args[2], dtype_of(args[0]))), args[1], false);
}
