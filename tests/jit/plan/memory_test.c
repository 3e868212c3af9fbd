// What a step keeps in its workspace.
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

#define REALS(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))

enum { LAYERS = 6, ROWS = 2048, WIDTH = 64, ACTIVATION_BYTES = ROWS * WIDTH * sizeof(float) };

// The mean over rows keeps the layers out of one chain.
TRACED(layers) {
    sj_value x = sj_requires_grad(args[0]), y = x, weight = sj_requires_grad(args[1]);
    for (int i = 0; i < LAYERS; i++) {
        y = sj_matmul(y, weight);
        y = sj_gelu(sj_sub(y, sj_mean_over(y, 0)));
    }
    sj_backward(sj_mean(y));
    return sj_grad(weight);
}

Test(memory, an_activation_is_computed_again_from_its_operand) {
    const Plan *plan = plan_of(layers, ARGS(REALS(SJ_F32, ROWS, WIDTH), REALS(SJ_F32, WIDTH, WIDTH)));
    cr_assert_lt(workspace_bytes(plan), 2 * LAYERS * ACTIVATION_BYTES);
}

Test(memory, what_is_computed_again_is_right) {
    sj_function *function = test_function(layers, NULL, NULL, 3, true);
    function->target.large_bytes = 64;
    assert_matches_reference(function, ARGS(REALS(SJ_F32, 37, 11), REALS(SJ_F32, 11, 11)), 1e-5);
}

// The gradient goes to the elements that equal the maximum, so both must see the same rounding.
TRACED(largest) {
    sj_value x = sj_exp(sj_requires_grad(args[0]));
    return sj_gradient(sj_sum(sj_op("aten.amax", sj_mul(x, 0.3), sj_list(1))), x);
}

Test(memory, all_users_of_a_half_see_one_value) {
    for (int64_t large_bytes = 16; large_bytes <= 16 << 20; large_bytes <<= 20) {
        sj_function *function = test_function(largest, NULL, NULL, 1, false);
        function->target.large_bytes = large_bytes;
        sj_data x =
            sj_data_tensor(tensor_of(SJ_BF16, SIZES(3, 3), VALUES(0.1, 0.7, -1, 0.9, 0.2, 0.3, -2, -1, 0.4)));
        assert_matches_reference(function, &x, 1, 1e-2);
    }
}

TRACED(convolutions) {
    sj_value weight = sj_requires_grad(args[1]), one = sj_list(1, 1);
    sj_value y = sj_sub(args[0], sj_mean(args[0]));
    for (int i = 0; i < 2; i++)
        y = sj_tanh(sj_op("aten.convolution", y, weight, sj_none(), one, one, one, false, sj_list(0, 0), 1));
    sj_backward(sj_sum(y));
    return sj_grad(weight);
}

Test(memory, padded_images_last_for_one_sample_in_both_passes) {
    for (const int *batch = (const int[]){32, 37, 0}; *batch; batch++) {
        const Plan *plan =
            plan_of(convolutions, ARGS(REALS(SJ_F32, *batch, 32, 32, 32), REALS(SJ_F32, 32, 32, 3, 3)));
        FOR_EACH (region, plan->regions)
            cr_assert_lt(region->bytes->hint.integer, *batch * 34 * 34 * 32 * (int64_t)sizeof(float));
    }
}

// The first product is needed last.
TRACED(shortcut) {
    sj_value early = sj_matmul(args[0], args[1]), y = sj_matmul(args[0], args[2]);
    for (int i = 0; i < LAYERS; i++) y = sj_matmul(sj_sub(y, sj_mean_over(y, 0)), args[1]);
    return sj_matmul(sj_transpose(early, 0, 1), y);
}

Test(memory, a_result_is_not_computed_long_before_its_use) {
    const Plan *plan = plan_of(
        shortcut, ARGS(REALS(SJ_F32, ROWS, WIDTH), REALS(SJ_F32, WIDTH, WIDTH), REALS(SJ_F32, WIDTH, WIDTH)));
    cr_assert_geq(plan->kernels.items[0]->phase, LAYERS);
}
