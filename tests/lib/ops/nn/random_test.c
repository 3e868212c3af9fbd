// The distributions, as compiled code draws them.
#include <math.h>

#include "tests/support/compiled.h"

enum { COUNT = 40003 };

static sj_tensor *drawn(sj_function *function, sj_tensor *x) {
    sj_data result;
    ASSERT_OK(sj_call(function, ARGS(sj_data_tensor(x)), &result));
    return keep(result.tensor);
}

static sj_tensor *filled(sj_dtype dtype, int64_t count, double value) {
    sj_tensor *x = keep(sj_tensor_create(dtype, SIZES(count)));
    for (int64_t i = 0; i < count; i++) sj_tensor_set(x, i, value);
    return x;
}

// Kolmogorov and Smirnov's test at a level of about 1e-4, at 63 quantiles.
static void assert_distribution(const sj_tensor *x, double cumulative(double)) {
    enum { BINS = 64 };
    int64_t counts[BINS + 1] = {0}, below = 0, total = sj_tensor_numel(x);
    for (int64_t i = 0; i < total; i++) {
        double quantile = cumulative(sj_tensor_get(x, i));
        cr_assert(quantile >= 0 && quantile <= 1);
        counts[(int)(quantile * BINS)]++;
    }
    for (int bin = 0; bin < BINS; bin++) {
        below += counts[bin];
        cr_assert_float_eq((double)below / (double)total, (bin + 1.0) / BINS, 2.2 / sqrt((double)total));
    }
}

static double uniform_cumulative(double x) {
    return (x - 2) / 3;
}

static double normal_cumulative(double x) {
    return erfc((2 - x) / 5 * M_SQRT1_2) / 2;
}

static double exponential_cumulative(double x) {
    return -expm1(-2 * x);
}

TRACED(with_two_numbers) {
    return sj_op(user, args[0], 2, 5);
}

TRACED(exponential) {
    return sj_op("aten.exponential", args[0], 2);
}

Test(random, continuous_distributions) {
    for (sj_dtype dtype = SJ_F32; dtype <= SJ_F64; dtype++) {
        sj_tensor *x = filled(dtype, COUNT, 0);
        assert_distribution(drawn(test_function(with_two_numbers, "aten.uniform", NULL, 0, false), x),
                            uniform_cumulative);
        assert_distribution(
            drawn(test_function(with_two_numbers, "aten.normal_functional", NULL, 0, false), x),
            normal_cumulative);
        assert_distribution(drawn(test_function(exponential, NULL, NULL, 0, false), x),
                            exponential_cumulative);
    }
}

Test(random, a_normal_fill_is_the_operator) {
    sj_tensor *x = filled(SJ_F64, 101, 0),
              *expected = drawn(test_function(with_two_numbers, "aten.normal_functional", NULL, 0, false), x);
    ASSERT_OK(sj_seed(test_context(), 0));
    ASSERT_OK(sj_fill_normal(test_context(), x, 2, 5));
    assert_tensors_close(x, expected, 1e-13, "normal");
}

Test(random, half_precision_never_reaches_the_open_end) {
    sj_tensor *x =
        drawn(test_function(with_two_numbers, "aten.uniform", NULL, 0, false), filled(SJ_BF16, COUNT, 0));
    for (int64_t i = 0; i < COUNT; i++) cr_assert(sj_tensor_get(x, i) >= 2 && sj_tensor_get(x, i) < 5);
}

// For an input of ones, the gradient of the sum is the output.
TRACED(dropout_and_gradient) {
    sj_value x = sj_requires_grad(args[0]),
             y = sj_op("aten.dropout", sj_op("aten.dropout", x, 0.2, true), 0.5, true);
    return sj_op("aten.stack", sj_list(y, sj_gradient(sj_sum(y), x)));
}

Test(random, dropout_keeps_its_mask_for_the_gradient_and_draws_anew_on_each_call) {
    sj_function *function = test_function(dropout_and_gradient, NULL, NULL, 0, false);
    sj_tensor *ones = filled(SJ_F32, COUNT, 1), *first = drawn(function, ones),
              *second = drawn(function, ones);
    double kept = 0, kept_twice = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        double y = sj_tensor_get(first, i);
        cr_assert((y == 0 || y == 2.5) && y == sj_tensor_get(first, COUNT + i));
        kept += y != 0;
        kept_twice += y != 0 && sj_tensor_get(second, i) != 0;
    }
    cr_assert_float_eq(kept / COUNT, 0.4, 0.01);
    cr_assert_float_eq(kept_twice / COUNT, 0.16, 0.01);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

Test(random, a_seed_gives_the_same_mask_on_every_cpu_and_thread_count) {
    const uint64_t seed = 0xfedcba9876543210U;
    sj_tensor *ones = filled(SJ_F32, 5003, 1);
    sj_data expected;
    ASSERT_OK(sj_seed(test_context(), seed));
    ASSERT_OK(sj_evaluate(test_context(), dropout_and_gradient, NULL, ARGS(sj_data_tensor(ones)), &expected));
    keep(expected.tensor);
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        for (int threads = 1; threads <= 7; threads += 6) {
            ASSERT_OK(sj_seed(test_context(), seed));
            assert_tensors_close(
                drawn(test_function(dropout_and_gradient, NULL, *cpu, threads, threads > 1), ones),
                expected.tensor, 0, *cpu);
        }
    }
}

TRACED(permutation) {
    return sj_op("aten.randperm", sj_size(args[0], 0));
}

Test(random, every_permutation_is_as_likely) {
    enum { TRIALS = 6000 };
    sj_function *function = test_function(permutation, NULL, NULL, 1, false);
    sj_tensor *three = filled(SJ_F32, 3, 0);
    int counts[3][3] = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        const int64_t *order = sj_tensor_data(drawn(function, three));
        cr_assert_eq((1 << order[0]) | (1 << order[1]) | (1 << order[2]), 7);
        counts[order[0]][order[1]]++;
    }
    for (int first = 0; first < 3; first++)
        for (int second = 0; second < 3; second++)
            if (first != second) cr_assert_float_eq(counts[first][second], TRIALS / 6.0, 120);
}

TRACED(samples) {
    return sj_op("aten.multinomial", args[0], COUNT, true);
}

TRACED(integers) {
    return sj_op("aten.randint", 4, sj_list(COUNT));
}

static void assert_frequencies(const sj_tensor *x, const double *expected) {
    double counts[4] = {0};
    for (int64_t i = 0; i < COUNT; i++) {
        cr_assert(sj_tensor_get(x, i) >= 0 && sj_tensor_get(x, i) < 4);
        counts[(int)sj_tensor_get(x, i)]++;
    }
    for (int i = 0; i < 4; i++)
        cr_assert_float_eq(counts[i] / COUNT, expected[i], expected[i] > 0 ? 0.01 : 0);
}

Test(random, discrete_distributions) {
    sj_tensor *weights = tensor_of(SJ_F32, SIZES(4), VALUES(1, 0, 3, 6));
    assert_frequencies(drawn(test_function(samples, NULL, NULL, 0, false), weights),
                       VALUES(0.1, 0, 0.3, 0.6));
    assert_frequencies(drawn(test_function(integers, NULL, NULL, 0, false), weights),
                       VALUES(0.25, 0.25, 0.25, 0.25));
}
