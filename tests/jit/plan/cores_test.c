// Plans for many cores, and the simulation that predicts their efficiency.
#include "tests/support/plans.h"
#include "tests/support/program.h"

#define REALS(...) sj_data_tensor(random_tensor(SJ_F32, -0.3, 0.3, SIZES(__VA_ARGS__)))

static double efficiency(const Plan *plan, int cores) {
    return prediction_efficiency(plan_predict(plan, cores, NULL), cores);
}

TRACED(product) {
    return sj_op("aten.linear", args[0], args[1]);
}

Test(cores, a_product_is_divided_for_the_cores_that_it_is_planned_for) {
    sj_data x = REALS(1024, 4096), weight = REALS(256, 4096);
    const Plan *for_two = plan_for_cores(2, product, ARGS(x, weight));
    cr_assert_float_eq(efficiency(for_two, 1), 1, 0.01);
    cr_assert_gt(efficiency(for_two, 2), 0.95);
    cr_assert_lt(efficiency(for_two, 128), 0.3, "it has 32 units");
    cr_assert_gt(efficiency(plan_for_cores(128, product, ARGS(x, weight)), 128), 0.45);
}

TRACED(running_total) {
    return sj_op("aten.cumsum", args[0], 0);
}

Test(cores, what_one_thread_must_do_leaves_the_others_idle) {
    cr_assert_float_eq(
        efficiency(plan_for_cores(8, running_total,
                                  ARGS(sj_data_tensor(random_tensor(SJ_F64, 0, 1, SIZES(1 << 20))))),
                   8),
        1.0 / 8, 0.01);
}

TRACED(convolution) {
    sj_value image = sj_requires_grad(args[0]), weight = sj_requires_grad(args[1]);
    sj_value y = sj_op("aten.conv2d", image, weight, sj_none(), 1, 1, 1, 2);
    return sj_gradient(sj_sum(sj_mul(y, y)), sj_tuple(image, weight));
}

Test(cores, a_convolution_has_more_units_than_samples) {
    const Plan *plan = plan_for_cores(64, convolution, ARGS(REALS(16, 128, 24, 24), REALS(128, 64, 3, 3)));
    cr_assert_gt(efficiency(plan, 64), 0.6);
    assert_cores_change_nothing(convolution, NULL, ARGS(REALS(16, 12, 11, 9), REALS(38, 6, 3, 3)));
}

TRACED(outer_sums) {
    return sj_sum_over(sj_tanh(sj_add(args[0], args[1])), 2);
}

Test(cores, a_short_outer_loop_is_shared_with_the_next) {
    sj_data rows = REALS(3, 1, 50, 40), columns = REALS(1, 90, 50, 40);
    cr_assert_gt(efficiency(plan_for_cores(16, outer_sums, ARGS(rows, columns)), 16), 0.7);
    assert_cores_change_nothing(outer_sums, NULL, ARGS(rows, columns));
}

Test(cores, the_command_line_prints_the_prediction) {
    assert_contains(assert_succeeds(shell("stepjit show $GRAPHS/mlp_step.fx --stage plan --cores 100")),
                    "\npredicted efficiency on 100 cores: ");
    assert_exits(shell("stepjit show $GRAPHS/mlp_step.fx --stage plan --cores 0"), 2, "--cores");
    assert_exits(shell("stepjit show $GRAPHS/mlp_step.fx --cores 4"), 2, "needs a stage that compiles");
}

Test(cores, a_product_that_only_memory_limits_is_worth_threads) {
    const Plan *plan = plan_of(product, ARGS(REALS(512, 512), REALS(1, 512)));
    cr_assert_geq(plan->kernels.items[0]->cost.work, WORK_WORTH_THREADS);
}
