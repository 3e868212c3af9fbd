// Products in groups whose lengths are data.
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

enum { GROUPS = 5 };

static sj_data operand(sj_dtype dtype, int64_t rows, int64_t columns) {
    return sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(rows, columns)));
}

// The lengths of the groups, of which some are 0. In all they have about `share` of the rows.
static sj_data lengths(int64_t rows, double share) {
    double most = 3 * share * (double)rows / GROUPS;
    return sj_data_tensor(random_tensor(SJ_F32, -most / 3, most + 1, SIZES(GROUPS)));
}

// A layer's three products, with the weights in either order, and with an epilogue that the rows past the
// last group need too.
TRACED(experts) {
    sj_value ends = sj_op("aten.cumsum", sj_to(sj_relu(args[3]), SJ_I64), 0);
    sj_value weights = sj_op("aten.view", args[1], sj_list(GROUPS, -1, sj_size(args[1], 1)));
    return sj_tuple(
        sj_add(sj_op("stepjit.grouped_product", args[0], sj_transpose(weights, 1, 2), ends), args[2]),
        sj_op("stepjit.grouped_product", args[2], weights, ends),
        sj_op("stepjit.grouped_product", sj_transpose(args[2], 0, 1), args[0], ends));
}

#define LAYER(dtype, share, rows, in, out)                                                                \
    ARGS(operand(dtype, rows, in), operand(dtype, (int64_t)GROUPS *(out), in), operand(dtype, rows, out), \
         lengths(rows, share))

Test(grouped, matches_the_reference_on_every_cpu_and_thread_count) {
    assert_compiles(experts, NULL, LAYER(SJ_F32, 0.8, 153, 70, 83), 2e-5);
    assert_compiles(experts, NULL, LAYER(SJ_BF16, 0.8, 74, 34, 70), 1e-2);
}

Test(grouped, one_variant_serves_all_lengths) {
    static const int64_t layers[][3] = {
        {700, 20, 70}, {9, 600, 130}, {160, 300, 3}, {900, 2, 1}, {96, 64, 2}};
    for (int i = 0; i < COUNT_OF(layers); i++) {
        sj_function *function = test_function(experts, NULL, NULL, 3, false);
        function->target.cores = 2 << i;
        for (int thirds = 0; thirds <= 5; thirds++)
            assert_matches_reference(
                function,
                LAYER(i == 2 ? SJ_F64 : SJ_F32, thirds / 3.0, layers[i][0], layers[i][1], layers[i][2]),
                1e-4);
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
    }
}

Test(grouped, the_number_of_cores_changes_no_bit) {
    assert_cores_change_nothing(experts, NULL, LAYER(SJ_F32, 0.9, 650, 96, 130));
}
