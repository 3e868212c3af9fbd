#include <math.h>

#include "tests/support/compiled.h"

// The image is large, so that compiled code recomputes the normalised values from the stored product.
TRACED(normalized_in) {
    sj_value stored = sj_op("aten.conv2d", args[0], args[1]);
    sj_value x = sj_requires_grad(sj_to(stored, *(sj_dtype *)user));
    sj_value y =
        sj_op("aten.batch_norm", x, sj_none(), sj_none(), sj_none(), sj_none(), true, 0.1, 1e-5, false);
    return sj_tuple(sj_to(y, SJ_F32), sj_to(sj_gradient(sj_sum(sj_mul(y, sj_mul(y, y))), x), SJ_F32));
}

// In f32, the mean of squares would lose all of this variance.
Test(normalization, batch_statistics_survive_a_large_mean) {
    sj_data args[] = {sj_data_tensor(random_tensor(SJ_F32, 4095, 4097, SIZES(8, 1, 64, 65))),
                      sj_data_tensor(tensor_of(SJ_F32, SIZES(4, 1, 1, 1), VALUES(1, -1, 2, 0.5)))};
    sj_data results[2];
    for (sj_dtype dtype = SJ_F32; dtype <= SJ_F64; dtype++)
        ASSERT_OK(
            sj_call(test_function(normalized_in, &dtype, NULL, 0, false), args, 2, &results[dtype - SJ_F32]));
    // Rounding the mean to f32 moves it by up to 2^-12, against a deviation of 0.58.
    assert_tensors_close(results[0].items[0].tensor, results[1].items[0].tensor, 5e-4, "output");
    assert_tensors_close(results[0].items[1].tensor, results[1].items[1].tensor, 1e-2, "gradient");
    for (int i = 0; i < 2; i++) sj_data_release(&results[i]);
}

TRACED(surprise) {
    return sj_neg(sj_op("aten._log_softmax", args[0], 1, false));
}

// 1 + exp(-14) has one digit of the second term left in f32.
Test(normalization, log_softmax_keeps_the_digits_of_a_sure_answer) {
    sj_data logits = sj_data_tensor(tensor_of(SJ_F32, SIZES(1, 3), VALUES(9, -5, -7))), result;
    ASSERT_OK(sj_call(test_function(surprise, NULL, NULL, 0, false), &logits, 1, &result));
    double expected = log1p(exp(-14) + exp(-16));
    cr_assert_float_eq(*(const float *)sj_tensor_data(result.tensor), expected, 1e-6 * expected);
    sj_data_release(&result);
}
