// Convolutions by Winograd's method, against the reference and against compiled direct sums.
#include <math.h>

#include "jit/kernels/routines.h"
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

#define FLOATS(...) sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(__VA_ARGS__)))

// The result with an epilogue, and both gradients for the slopes in args[2].
TRACED(three_maps) {
    sj_value x = sj_requires_grad(args[0]), weight = sj_requires_grad(args[1]);
    sj_value y = sj_op("aten.conv2d", x, weight, sj_none(), 1, user ? *(const int *)user : 1);
    sj_value gradients = sj_gradient(sj_sum(sj_mul(y, args[2])), sj_tuple(x, weight));
    return sj_tuple(sj_add(y, args[2]), gradients);
}

static int winograd_kernels(const sj_data *args) {
    int count = 0;
    const Plan *plan = plan_of(three_maps, args, 3);
    FOR_EACH (statement, plan->statements) count += (*statement)->routine == &winograd_routine;
    return count;
}

Test(winograd, serves_wide_layers_and_not_narrow_or_tiny_ones) {
    cr_assert_eq(
        winograd_kernels((sj_data[]){FLOATS(3, 32, 14, 15), FLOATS(32, 32, 3, 3), FLOATS(3, 32, 14, 15)}), 3);
    cr_assert_eq(
        winograd_kernels((sj_data[]){FLOATS(3, 3, 14, 15), FLOATS(32, 3, 3, 3), FLOATS(3, 32, 14, 15)}), 0);
    cr_assert_eq(
        winograd_kernels((sj_data[]){FLOATS(3, 32, 1, 2), FLOATS(32, 32, 3, 3), FLOATS(3, 32, 1, 2)}), 0);
}

Test(winograd, matches_the_reference_on_every_cpu_and_thread_count) {
    assert_compiles(three_maps, NULL,
                    ARGS(FLOATS(3, 32, 14, 15), FLOATS(32, 32, 3, 3), FLOATS(3, 32, 14, 15)), 2e-4);
}

static const sj_tensor *result_at(const sj_data *results, int i) {
    return i ? results->items[1].items[i - 1].tensor : results->items[0].tensor;
}

// The largest difference, over the largest finite value. What is not finite must be the same in both.
static double relative_difference(const sj_tensor *actual, const sj_tensor *expected) {
    double difference = 0, largest = 0;
    for (int64_t i = 0; i < array_count(&expected->array); i++) {
        double a = sj_tensor_get(actual, i), e = sj_tensor_get(expected, i);
        if (isfinite(e) ? !isfinite(a) : isnan(e) ? !isnan(a) : a != e)
            cr_assert_fail("%g in place of %g", a, e);
        if (isfinite(e)) difference = MAX(difference, fabs(a - e)), largest = MAX(largest, fabs(e));
    }
    return difference ? difference / largest : 0;
}

// Gives how many of the three results were rounded differently, which shows that the method ran.
static int compare(sj_function *fast, sj_function *direct, const sj_data *args) {
    sj_data actual, expected;
    ASSERT_OK(sj_call(fast, args, 3, &actual));
    ASSERT_OK(sj_call(direct, args, 3, &expected));
    int differing = 0;
    for (int i = 0; i < 3; i++) {
        double difference = relative_difference(result_at(&actual, i), result_at(&expected, i));
        cr_assert_lt(difference, 1e-5, "result %d", i);
        differing += difference > 0;
    }
    sj_data_release(&actual);
    sj_data_release(&expected);
    return differing;
}

static sj_function *summing_directly(void *padding) {
    sj_function *function = test_function(three_maps, padding, NULL, 2, false);
    function->disabled_passes = "winograd";
    return function;
}

Test(winograd, infinities_and_nans_go_only_where_a_direct_sum_takes_them) {
    sj_function *fast = test_function(three_maps, NULL, NULL, 2, false), *direct = summing_directly(NULL);
    for (int trial = 0; trial < 9; trial++) {
        sj_data args[] = {FLOATS(3, 32, 14, 15), FLOATS(32, 32, 3, 3), FLOATS(3, 32, 14, 15)};
        sj_tensor *spoilt = args[trial % 3].tensor;
        for (int i = 0; i < 3; i++)
            ((float *)spoilt->array.data)[random_below(array_count(&spoilt->array))] =
                (const float[]){NAN, INFINITY, -INFINITY}[(i + trial / 3) % 3];
        cr_assert_gt(compare(fast, direct, args), 0);
    }
}

Test(winograd, random_layers) {
    int differing = 0, trials = scaled_trials(4);
    for (int trial = 0; trial < trials; trial++) {
        int padding = (int)random_below(3), grows = 2 * padding - 2;
        int64_t in = 32 + 16 * random_below(5), out = 32 + 16 * random_below(5);
        const char *const *cpus = runnable_cpus();
        sj_function *fast = test_function(three_maps, &padding, cpus[trial % 2], 3, trial % 4 >= 2),
                    *direct = summing_directly(&padding);
        fast->target.cores = 2 << random_below(6);
        int64_t batch = 4 + random_below(16), height = 9 + random_below(24), width = 9 + random_below(24);
        differing += compare(fast, direct,
                             (sj_data[]){FLOATS(batch, in, height, width), FLOATS(out, in, 3, 3),
                                         FLOATS(batch, out, height + grows, width + grows)});
    }
    cr_assert_geq(differing, 2 * trials);
}

Test(winograd, one_variant_serves_any_batch_and_image) {
    static const int64_t sizes[][3] = {{16, 28, 28}, {2, 3, 5}, {0, 8, 8}, {5, 2, 17}};
    sj_function *fast = test_function(three_maps, NULL, NULL, 3, false), *direct = summing_directly(NULL);
    for (int dim = 0; dim < 4; dim += 1 + !dim) {
        ASSERT_OK(sj_function_declare(fast, "arg0", dim, SJ_DIMENSION(.min = 0)));
        ASSERT_OK(sj_function_declare(fast, "arg2", dim, SJ_DIMENSION(.min = 0)));
    }
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i];
        int differing = compare(fast, direct,
                                (sj_data[]){FLOATS(size[0], 32, size[1], size[2]), FLOATS(32, 32, 3, 3),
                                            FLOATS(size[0], 32, size[1], size[2])});
        cr_assert_eq(differing, size[0] ? 3 : 0);
    }
    cr_assert_eq(sj_function_count(fast, SJ_COUNT_COMPILES), 1);
}

Test(winograd, the_number_of_cores_changes_no_bit) {
    assert_cores_change_nothing(three_maps, NULL,
                                ARGS(FLOATS(16, 32, 26, 27), FLOATS(32, 32, 3, 3), FLOATS(16, 32, 26, 27)));
}
