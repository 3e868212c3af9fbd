// Products that skip rows or steps of depth.
#include "jit/kernels/routines.h"
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

static sj_data matrix(sj_dtype dtype, int64_t rows, int64_t columns) {
    return sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(rows, columns)));
}

// About `share` of its elements are positive.
static sj_data signs(double share, int64_t rows, int64_t columns) {
    return sj_data_tensor(random_tensor(SJ_F32, share - 1, share, SIZES(rows, columns)));
}

// Both kinds of list, with the weight in either order, and with an epilogue that the hidden rows need too.
TRACED(three_products) {
    sj_value keeps = sj_op("aten.gt.Scalar", args[2], 0), is_wide = sj_bool(user);
    sj_value y = sj_op("stepjit.masked_product", args[0], sj_transpose(args[1], 0, 1), keeps, 0, is_wide);
    return sj_tuple(sj_add(y, args[3]), sj_op("stepjit.masked_product", args[3], args[1], keeps, 0, is_wide),
                    sj_op("stepjit.masked_product", sj_transpose(args[3], 0, 1), args[0],
                          sj_transpose(keeps, 0, 1), 1, is_wide));
}

#define LAYER(dtype, share, rows, in, out) \
    ARGS(matrix(dtype, rows, in), matrix(dtype, out, in), signs(share, rows, 1), matrix(dtype, rows, out))

Test(listing, matches_the_reference_on_every_cpu_and_thread_count) {
    assert_compiles(three_products, NULL, LAYER(SJ_F32, 0.6, 53, 70, 83), 2e-5);
    assert_compiles(three_products, "wide", LAYER(SJ_BF16, 0.6, 37, 33, 70), 1e-2);
}

Test(listing, one_variant_serves_empty_full_and_ragged_masks) {
    static const int64_t layers[][3] = {{700, 20, 70}, {9, 600, 130}, {60, 300, 40}};
    for (int i = 0; i < COUNT_OF(layers); i++) {
        sj_function *function = test_function(three_products, NULL, NULL, 3, false);
        function->target.cores = 2 << 2 * i;
        for (int fifths = 0; fifths <= 5; fifths++)
            assert_matches_reference(
                function,
                LAYER(i == 2 ? SJ_F64 : SJ_F32, fifths / 5.0, layers[i][0], layers[i][1], layers[i][2]),
                1e-4);
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
    }
}

Test(listing, the_number_of_cores_changes_no_bit) {
    assert_cores_change_nothing(three_products, NULL, LAYER(SJ_F32, 0.7, 650, 96, 130));
}

// Two layers. A row that is skipped has sums of 0, which dividing by their norm turns into NaN.
TRACED(masked_loss) {
    sj_value first = sj_requires_grad(args[1]), second = sj_requires_grad(args[2]);
    sj_value hidden = sj_matmul(args[0], first);
    hidden = sj_div(hidden, sj_sqrt(sj_op("aten.unsqueeze", sj_sum_over(sj_mul(hidden, hidden), 2), 2)));
    sj_value keeps = sj_op("aten.unsqueeze", sj_op("aten.gt.Scalar", args[3], 0), 2);
    sj_value loss = sj_sum(sj_mul(sj_tanh(sj_matmul(hidden, second)), keeps));
    return sj_tuple(loss, sj_gradient(loss, sj_tuple(first, second)), user ? hidden : sj_none());
}

static int listed_products(const sj_data *args, Listed listed) {
    int count = 0;
    const Plan *plan = plan_of(masked_loss, args, 4);
    FOR_EACH (statement, plan->statements) count += (*statement)->listed == listed;
    return count;
}

#define BATCH(width)                                                                              \
    sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(3, 11, width))), matrix(SJ_F32, width, 64), \
        matrix(SJ_F32, 64, width), signs(0.6, 3, 11)

Test(listing, a_factor_of_zero_masks_both_passes_of_wide_layers_only) {
    cr_assert_eq(listed_products((sj_data[]){BATCH(72)}, LISTED_ROWS), 3);
    cr_assert_eq(listed_products((sj_data[]){BATCH(72)}, LISTED_DEPTH), 2);
    cr_assert_eq(listed_products((sj_data[]){BATCH(8)}, LISTED_ROWS), 0);
}

Test(listing, skipped_rows_reach_no_result) {
    assert_compiles(masked_loss, NULL, ARGS(BATCH(72)), 1e-4);
}

Test(listing, a_row_that_is_returned_is_computed) {
    assert_matches_reference(test_function(masked_loss, "hidden", NULL, 2, false), ARGS(BATCH(72)), 1e-4);
}
