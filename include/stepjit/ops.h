// Short names for common operators, with PyTorch's semantics. sj_op reaches all the others.
#ifndef STEPJIT_OPS_H
#define STEPJIT_OPS_H

#include <stepjit/trace.h>

// Arithmetic broadcasts and promotes. On numbers alone it gives a number.
#define sj_add(a, b) sj_op("aten.add.Tensor", a, b)
#define sj_sub(a, b) sj_op("aten.sub.Tensor", a, b)
#define sj_mul(a, b) sj_op("aten.mul.Tensor", a, b)
#define sj_div(a, b) sj_op("aten.div.Tensor", a, b)
#define sj_floor_divide(a, b) sj_op("operator.floordiv", a, b)
#define sj_remainder(a, b) sj_op("operator.mod", a, b)
#define sj_neg(x) sj_op("aten.neg", x)
#define sj_exp(x) sj_op("aten.exp", x)
#define sj_log(x) sj_op("aten.log", x)
#define sj_sqrt(x) sj_op("aten.sqrt", x)
#define sj_maximum(a, b) sj_op("aten.maximum", a, b)
#define sj_minimum(a, b) sj_op("aten.minimum", a, b)
#define sj_eq(a, b) sj_op("aten.eq.Tensor", a, b)
#define sj_lt(a, b) sj_op("aten.lt.Tensor", a, b)
#define sj_where(condition, a, b) sj_op("aten.where.self", condition, a, b)
#define sj_to(x, dtype) sj_op("aten.to.dtype", x, sj_scalar_type(dtype))
// The element of a 0-d tensor, as a number that other operators take at run time.
#define sj_scalar(x) sj_op("aten._local_scalar_dense", x)

// Shapes. A size is a number, symbolic where the size is dynamic.
#define sj_size(x, dim) sj_op("aten.sym_size.int", x, dim)
#define sj_stride(x, dim) sj_op("aten.sym_stride.int", x, dim)
#define sj_storage_offset(x) sj_op("aten.sym_storage_offset", x)
#define sj_numel(x) sj_op("aten.sym_numel", x)
#define sj_reshape(x, ...) sj_op("aten.reshape", x, sj_list(__VA_ARGS__))
#define sj_permute(x, ...) sj_op("aten.permute", x, sj_list(__VA_ARGS__))
#define sj_transpose(x, dim0, dim1) sj_op("aten.transpose.int", x, dim0, dim1)
#define sj_slice(x, dim, start, end) sj_op("aten.slice.Tensor", x, dim, start, end)
#define sj_detach(x) sj_op("aten.detach", x)
#define sj_copy(destination, source) sj_op("aten.copy_", destination, source)

// Reductions.
#define sj_sum(x) sj_op("aten.sum", x)
#define sj_mean(x) sj_op("aten.mean", x)
#define sj_sum_over(x, ...) sj_op("aten.sum.dim_IntList", x, sj_list(__VA_ARGS__))
#define sj_mean_over(x, ...) sj_op("aten.mean.dim", x, sj_list(__VA_ARGS__))
#define sj_argmax(x, dim) sj_op("aten.argmax", x, dim)

// Networks.
#define sj_matmul(a, b) sj_op("aten.matmul", a, b)
#define sj_relu(x) sj_op("aten.relu", x)
#define sj_gelu(x) sj_op("aten.gelu", x)
#define sj_silu(x) sj_op("aten.silu", x)
#define sj_tanh(x) sj_op("aten.tanh", x)
#define sj_sigmoid(x) sj_op("aten.sigmoid", x)
#define sj_softmax(x, dim) sj_op("aten.softmax.int", x, dim)
#define sj_log_softmax(x, dim) sj_op("aten.log_softmax.int", x, dim)
#define sj_max_pool2d(x, ...) sj_op("aten.max_pool2d", x, __VA_ARGS__)
#define sj_avg_pool2d(x, ...) sj_op("aten.avg_pool2d", x, __VA_ARGS__)

// Losses give the mean. After the input come the target and any options: sj_named("label_smoothing", 0.1).
#define sj_cross_entropy(logits, ...) sj_op("aten.cross_entropy_loss", logits, __VA_ARGS__)
#define sj_nll_loss(log_probabilities, ...) sj_op("aten.nll_loss_nd", log_probabilities, __VA_ARGS__)
#define sj_kl_div(log_probabilities, ...) sj_op("aten.kl_div", log_probabilities, __VA_ARGS__)
#define sj_binary_cross_entropy(probabilities, ...) \
    sj_op("aten.binary_cross_entropy", probabilities, __VA_ARGS__)
#define sj_binary_cross_entropy_with_logits(logits, ...) \
    sj_op("aten.binary_cross_entropy_with_logits", logits, __VA_ARGS__)
#define sj_mse_loss(x, ...) sj_op("aten.mse_loss", x, __VA_ARGS__)
#define sj_l1_loss(x, ...) sj_op("aten.l1_loss", x, __VA_ARGS__)
#define sj_smooth_l1_loss(x, ...) sj_op("aten.smooth_l1_loss", x, __VA_ARGS__)
#define sj_huber_loss(x, ...) sj_op("aten.huber_loss", x, __VA_ARGS__)
// Of the log-softmax of [time, batch, classes]. Three tensors of integers follow: the targets, which are
// [batch, labels], and each sample's numbers of frames and of labels.
#define sj_ctc_loss(log_probabilities, ...) sj_op("aten.ctc_loss.Tensor", log_probabilities, __VA_ARGS__)

#endif
