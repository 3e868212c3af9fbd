#include "lib/ops/nn/generator.h"

#include <math.h>

#include "tests/support/support.h"

// The known answers that Philox's authors publish.
Test(generator, is_philox) {
    cr_assert_eq(philox(0, 0, 0), 0xe169c58d6627e8d5U);
    cr_assert_eq(philox(UINT64_MAX, UINT64_MAX, UINT64_MAX), 0x41c83b0e408f276dU);
    cr_assert_eq(philox(0x299f31d0a4093822U, 0x0370734413198a2eU, 0x85a308d3243f6a88U), 0x94fdccebd16cfe09U);
}

static sj_tensor *evaluate(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    sj_data result;
    ASSERT_OK(sj_evaluate(test_context(), fn, user, args, count, &result));
    return keep(result.tensor);
}

TRACED(refill) {
    return sj_op(user, args[0], 2, 5);
}

Test(generator, a_fill_is_the_operator_and_each_draw_is_new) {
    sj_tensor *filled = keep(sj_tensor_create(SJ_F32, SIZES(3, 5)));
    sj_tensor *drawn = keep(sj_tensor_view(keep(sj_tensor_clone(filled)), SIZES(3, 5), (int64_t[]){1, 3}, 0));
    ASSERT_OK(sj_seed(test_context(), 7));
    ASSERT_OK(sj_fill_uniform(test_context(), filled, 2, 5));
    evaluate(refill, "aten.uniform_", ARGS(sj_data_tensor(drawn)));
    cr_assert_neq(sj_tensor_get(drawn, 0), sj_tensor_get(filled, 0));
    cr_assert_eq(sj_tensor_get(sj_random_state(test_context()), 1), 2);
    ASSERT_OK(sj_seed(test_context(), 7));
    evaluate(refill, "aten.uniform_", ARGS(sj_data_tensor(drawn)));
    assert_tensors_close(drawn, filled, 1e-6, "uniform");
}

Test(generator, normal_moments) {
    enum { COUNT = 100000 };
    sj_tensor *x = keep(sj_tensor_create(SJ_F64, SIZES(COUNT)));
    ASSERT_OK(sj_fill_normal(test_context(), x, 0, 1));
    const double moments[] = {0, 1, 0, 3}, variances[] = {1, 2, 15, 96};
    for (int k = 0; k < COUNT_OF(moments); k++) {
        double total = 0;
        for (int i = 0; i < COUNT; i++) total += pow(sj_tensor_get(x, i), k + 1);
        cr_assert_float_eq(total / COUNT, moments[k], 4 * sqrt(variances[k] / COUNT));
    }
}

TRACED(with_own_state) {
    if (user) sj_op("aten.uniform", args[1]);
    sj_use_random_state(args[0]);
    return sj_op("aten.uniform", args[1]);
}

Test(generator, a_step_may_bring_its_own_state) {
    sj_tensor *state = tensor_of(SJ_I64, SIZES(2), VALUES(9, 0)),
              *x = keep(sj_tensor_create(SJ_F64, SIZES(4)));
    sj_data args[] = {sj_data_tensor(state), sj_data_tensor(x)};
    sj_tensor *drawn = evaluate(with_own_state, NULL, args, 2);
    cr_assert_eq(sj_tensor_get(state, 1), 1);
    cr_assert_eq(sj_tensor_get(sj_random_state(test_context()), 1), 0);
    ASSERT_OK(sj_seed(test_context(), 9));
    ASSERT_OK(sj_fill_uniform(test_context(), x, 0, 1));
    assert_tensors_close(drawn, x, 0, "uniform");
    assert_fails(sj_evaluate(test_context(), with_own_state, "too late", args, 2, NULL), SJ_ERROR_ARGUMENT,
                 "before the first random operator");
}
