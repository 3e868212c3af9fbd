#include "tests/support/support.h"

#define REALS(...) sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(__VA_ARGS__)))

TRACED(classifier) {
    sj_value hidden = sj_relu(sj_op("aten.linear", args[0], args[1], args[2]));
    return sj_cross_entropy(sj_op("aten.linear", hidden, args[3]), args[4]);
}

Test(autograd, classifier) {
    sj_data labels = sj_data_tensor(tensor_of(SJ_I64, SIZES(5), VALUES(0, 2, -100, 1, 2)));
    assert_gradients(classifier, NULL, ARGS(REALS(5, 4), REALS(7, 4), REALS(7), REALS(3, 7), labels));
}

TRACED(arithmetic) {
    sj_value x = args[0], y = args[1], positive = sj_add(sj_mul(x, x), 1);
    sj_value mixed = sj_sub(sj_div(sj_exp(y), sj_sqrt(positive)), sj_log(positive));
    return sj_mul(sj_maximum(mixed, sj_neg(y)), sj_minimum(sj_sigmoid(x), sj_op("aten.abs", y)));
}

Test(autograd, arithmetic_with_broadcasting) {
    assert_gradients(arithmetic, NULL, ARGS(REALS(2, 1, 3), REALS(4, 1)));
}

TRACED(views_and_reductions) {
    sj_value x = sj_reshape(sj_permute(sj_slice(args[0], 2, 1, 4), 2, 0, 1), 3, -1);
    sj_value windows = sj_op("aten.as_strided", args[0], sj_list(3, 6), sj_list(2, 1), 1);
    sj_value peak = sj_op("aten.amax", sj_softmax(sj_mul(x, windows), 1), 0);
    return sj_add(sj_matmul(sj_mean_over(args[0], 2), sj_transpose(args[1], 1, 2)), sj_sum(peak));
}

Test(autograd, views_and_reductions) {
    assert_gradients(views_and_reductions, NULL, ARGS(REALS(2, 3, 5), REALS(4, 2, 3)));
}

TRACED(writes_through_views) {
    sj_value y = sj_exp(args[0]), column = sj_slice(y, 1, 1, 2), turned = sj_transpose(y, 0, 1);
    sj_value before = sj_mul(y, y);
    sj_op("aten.mul_.Tensor", sj_slice(turned, 0, 0, 2), args[1]);
    sj_value written = sj_op("aten.sigmoid_", y);
    return sj_add(sj_mul(before, column), sj_mul(written, sj_transpose(turned, 0, 1)));
}

Test(autograd, writes_through_views) {
    assert_gradients(writes_through_views, NULL, ARGS(REALS(3, 4), REALS(3)));
}

TRACED(second_derivative) {
    sj_value u = sj_sum(sj_log_softmax(sj_sigmoid(sj_op("aten.linear", args[0], args[1], args[2])), 1));
    sj_value du = sj_gradient(u, args[0]);
    return sj_gradient(sj_sum(sj_mul(du, du)), args[0]);
}

Test(autograd, a_loss_may_contain_gradients) {
    assert_gradients(second_derivative, NULL, ARGS(REALS(3, 2), REALS(4, 2), REALS(4)));
}

TRACED(two_backward_passes) {
    sj_backward(sj_sum(sj_mul(args[0], args[0])));
    sj_backward(sj_sum(sj_mul(args[0], sj_detach(args[0]))));
    return sj_grad(args[0]);
}

Test(autograd, backward_accumulates_and_detach_stops) {
    sj_tensor *x = tensor_of(SJ_F32, SIZES(2), VALUES(1, -2));
    sj_tensor_set_requires_grad(x, true);
    sj_data grad;
    ASSERT_OK(sj_evaluate(test_context(), two_backward_passes, NULL, ARGS(sj_data_tensor(x)), &grad));
    assert_tensors_close(keep(grad.tensor), tensor_of(SJ_F32, SIZES(2), VALUES(3, -6)), 0, "gradient");
}

TRACED(writes_to_a_leaf) {
    return sj_op("aten.mul_.Tensor", args[0], 2);
}

Test(autograd, refuses_a_recorded_write_to_a_leaf) {
    sj_data x = REALS(2);
    sj_tensor_set_requires_grad(x.tensor, true);
    assert_fails(sj_evaluate(test_context(), writes_to_a_leaf, NULL, &x, 1, NULL), SJ_ERROR_ARGUMENT,
                 "mul_: a leaf");
}
