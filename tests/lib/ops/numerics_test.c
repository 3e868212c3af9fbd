// What the digests of the examples cannot see: tiny results, signs of zero, and results beyond the first.
#include <math.h>

#include "tests/support/compiled.h"

// Both the reference and compiled code must give these, in relative terms and with the sign of a zero.
static void assert_gives(sj_traced_fn *fn, void *user, sj_tensor *x, const double *expected, int count) {
    sj_data arg = sj_data_tensor(x), results[2];
    ASSERT_OK(sj_evaluate(test_context(), fn, user, &arg, 1, &results[0]));
    ASSERT_OK(sj_call(test_function(fn, user, NULL, 2, false), &arg, 1, &results[1]));
    for (int r = 0; r < 2; r++) {
        sj_tensor *result = keep(results[r].tensor);
        cr_assert_eq(sj_tensor_numel(result), count);
        for (int i = 0; i < count; i++) {
            double actual = sj_tensor_get(result, i);
            cr_assert(fabs(actual - expected[i]) <= 1e-6 * fabs(expected[i]) &&
                          !signbit(actual) == !signbit(expected[i]),
                      "element %d is %g, not %g", i, actual, expected[i]);
        }
    }
}

TRACED(unary) {
    return sj_op(user, args[0]);
}

Test(numerics, a_deviation_is_accurate_far_from_one) {
    const double offsets_and_scales[][2] = {{3e5, 1}, {0, 0x1p-93}, {0, 0x1p93}};
    for (int k = 0; k < 3; k++) {
        double values[64], scale = offsets_and_scales[k][1];
        for (int i = 0; i < 64; i++) values[i] = offsets_and_scales[k][0] + i % 4 * scale;
        assert_gives(unary, "aten.std.correction", tensor_of(SJ_F32, SIZES(64), values),
                     VALUES(sqrt(1.25 * 64 / 63) * scale), 1);
    }
}

TRACED(last_running_sum) {
    return sj_op("aten.select.int", sj_op("aten.cumsum", args[0], 0), 0, -1);
}

Test(numerics, a_long_running_sum_keeps_its_precision) {
    enum { COUNT = 1 << 18 };
    assert_gives(last_running_sum, NULL, random_tensor(SJ_F32, 0.1, 0.1, SIZES(COUNT)), VALUES(0.1 * COUNT),
                 1);
}

TRACED(by_minus_two) {
    return sj_op(user, args[0], -2);
}

Test(numerics, division_keeps_the_sign_of_zero) {
    sj_tensor *x = tensor_of(SJ_F32, SIZES(4), VALUES(0, -0.0, -1, 4));
    assert_gives(by_minus_two, "aten.floor_divide.Scalar", x, VALUES(-0.0, 0, 0, -2), 4);
    assert_gives(by_minus_two, "aten.fmod.Scalar", x, VALUES(0, -0.0, -1, 0), 4);
}

TRACED(spread_and_mean) {
    sj_value both = sj_op(user, args[0], sj_list(1));
    return sj_mul(sj_item(both, 0), sj_item(both, 1));
}

Test(numerics, a_mean_beside_a_spread_has_its_gradient) {
    sj_data x = sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(3, 4)));
    assert_gradients(spread_and_mean, "aten.var_mean.correction", &x, 1);
    assert_gradients(spread_and_mean, "aten.std_mean.correction", &x, 1);
}

TRACED(gradient_of_products) {
    sj_value products = sj_op("aten.cumprod", args[0], 1),
             index = sj_op("aten.zeros_like", args[0], sj_scalar_type(SJ_I64));
    products =
        sj_add(products, sj_op("aten.scatter_reduce.two", sj_add(args[0], 1), 1, index, args[0], "prod"));
    return sj_gradient(
        sj_sum(sj_op("aten.sin", sj_add(products, sj_op("aten.prod.dim_int", args[0], 1, true)))), args[0]);
}

Test(numerics, products_have_second_derivatives_at_zeros) {
    sj_data x = sj_data_tensor(tensor_of(SJ_F64, SIZES(3, 4), VALUES(2, 0, 3, 0.5, 0, 2, 0, 3, 0, 0, 2, 0)));
    assert_gradients(gradient_of_products, NULL, &x, 1);
}

TRACED(sorted_both_ways) {
    return sj_tuple(sj_op("aten.sort", args[0], 1), sj_op("aten.sort", args[0], 0, true),
                    sj_op("aten.cumsum", args[0], 0), sj_op("aten.cummax", args[0], 1),
                    sj_op("aten.topk", args[0], 9, 1));
}

Test(numerics, long_lines_sort_and_scan_alike_on_any_thread_count) {
    assert_compiles(sorted_both_ways, NULL,
                    ARGS(sj_data_tensor(random_tensor(SJ_I16, -20, 20, SIZES(33, 129, 11)))), 0);
}
