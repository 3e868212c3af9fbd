#include "jit/kernels/routines.h"
#include "jit/runtime/function.h"
#include "lib/trace/call.h"
#include "tests/support/files.h"
#include "tests/support/plans.h"

#define REALS(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))
#define FLOATS(...) REALS(SJ_F32, __VA_ARGS__)

typedef struct Layer {
    int stride, padding, dilation;
} Layer;

// All three maps, the first two with an epilogue. Channels are last, so the image is read in place.
TRACED(both_ways) {
    const Layer *layer = user ? user : &(Layer){1, 1, 1};
    sj_value x = sj_requires_grad(args[0]), weight = sj_requires_grad(args[1]);
    sj_value y = sj_op("aten.convolution", sj_op("aten.movedim.int", x, -1, 1), weight, sj_none(),
                       sj_list(layer->stride), sj_list(layer->padding), sj_list(layer->dilation), false,
                       sj_list(0), sj_size(x, -1));
    y = sj_sigmoid(y);
    sj_value grads = sj_gradient(sj_sum(y), sj_tuple(x, weight));
    return sj_tuple(y, sj_neg(sj_item(grads, 0)), sj_item(grads, 1));
}

static void assert_right(Layer layer, const sj_data *args, int count) {
    assert_matches_reference(test_function(both_ways, &layer, NULL, 3, false), args, count, 1e-4);
}

Test(depthwise, on_every_cpu_and_thread_count) {
    assert_compiles(both_ways, &(Layer){2, 2, 1}, ARGS(FLOATS(2, 6, 19, 19), FLOATS(19, 1, 3, 5)), 2e-5);
    assert_cores_change_nothing(both_ways, &(Layer){1, 3, 1},
                                ARGS(FLOATS(3, 20, 19, 24), FLOATS(24, 1, 7, 7)));
}

// Lines that the tile's pixels divide and ones that they do not, and more taps than it holds.
Test(depthwise, lines_of_any_length) {
    static const int sizes[][4] = {
        {40, 7, 14, 7}, {19, 3, 23, 3}, {70, 2, 9, 9}, {3, 1, 100, 31}, {8, 9, 1, 5}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int *n = sizes[i]; // channels, height, width, taps
        assert_right((Layer){1, n[3] / 2, 1},
                     ARGS(FLOATS(2, n[1], n[2], n[0]), FLOATS(n[0], 1, MIN(7, n[3]), n[3])));
    }
}

// Among them are phases without taps, and windows that lie wholly in the padding.
Test(depthwise, strides_and_dilations) {
    static const Layer layers[] = {{2, 1, 1}, {3, 0, 1}, {2, 2, 2}, {3, 7, 2}, {4, 1, 6}, {5, 4, 1}};
    for (int i = 0; i < COUNT_OF(layers); i++)
        assert_right(layers[i], ARGS(FLOATS(2, 13, 59, 5), FLOATS(5, 1, 2, 3)));
}

Test(depthwise, sequences_volumes_and_multipliers) {
    assert_right((Layer){1, 3, 1}, ARGS(FLOATS(1, 900, 20), FLOATS(20, 1, 4)));
    assert_right((Layer){2, 1, 1}, ARGS(FLOATS(2, 5, 4, 6, 9), FLOATS(9, 1, 3, 2, 3)));
    assert_right((Layer){2, 1, 1}, ARGS(FLOATS(2, 5, 6, 7), FLOATS(21, 1, 3, 3)));
}

Test(depthwise, other_dtypes) {
    assert_compiles(both_ways, NULL, ARGS(REALS(SJ_F64, 2, 9, 11), REALS(SJ_F64, 11, 1, 3)), 1e-12);
    assert_compiles(both_ways, NULL, ARGS(REALS(SJ_BF16, 2, 9, 19), REALS(SJ_BF16, 19, 1, 3)), 0x1p-6);
}

// The filter's gradient is planned in pieces, which later calls leave short or empty.
Test(depthwise, one_variant_serves_all_sizes) {
    static const int64_t sizes[][3] = {{3, 30, 40}, {1, 2, 5}, {2, 9, 100}, {0, 4, 9}, {20, 3, 2}};
    sj_function *function = test_function(both_ways, NULL, NULL, 3, true);
    function->target.large_bytes = 64; // so that it prefetches
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_matches_reference(
            function, ARGS(FLOATS(sizes[i][0], sizes[i][1], sizes[i][2], 6), FLOATS(6, 1, 3, 3)), 1e-4);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

Test(depthwise, each_sample_goes_through_one_chain_and_no_padding_is_stored) {
    sj_data args[] = {FLOATS(16, 16, 16, 32), FLOATS(32, 1, 3, 3)};
    const Plan *plan = plan_of(both_ways, args, 2);
    const Chain *chain = NULL;
    int found = 0;
    FOR_EACH (kernel, plan->kernels) {
        if ((*kernel)->statements.items[0]->routine != &depthwise_routine) continue;
        if (!found++) chain = (*kernel)->chain;
        cr_assert_eq((*kernel)->chain, chain);
    }
    cr_assert_eq(found, 3);
    cr_assert_lt(workspace_bytes(plan), 16 * 16 * 16 * 32);
    assert_right((Layer){1, 1, 1}, args, 2);
}
