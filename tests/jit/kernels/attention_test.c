#include <math.h>
#include <stdlib.h>

#include "jit/kernels/routines.h"
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

#define RANDOM(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))
#define FLOATS(...) RANDOM(SJ_F32, __VA_ARGS__)

typedef struct Options {
    bool is_causal, has_mask;
} Options;

// The query, key, value, the output's gradient and perhaps a mask, with their heads inside their positions.
TRACED(both_ways) {
    const Options *options = user;
    sj_value leaves[3], operands[4];
    for (int i = 0; i < 3; i++) leaves[i] = sj_requires_grad(args[i]);
    for (int i = 0; i < 4; i++) operands[i] = sj_op("aten.transpose.int", i < 3 ? leaves[i] : args[i], 1, 2);
    sj_value y = sj_op("aten.scaled_dot_product_attention", operands[0], operands[1], operands[2],
                       options->has_mask ? args[4] : sj_none(), 0.0, options->is_causal, sj_none(), true);
    return sj_tuple(y,
                    sj_gradient(sj_sum(sj_mul(y, operands[3])), sj_tuple(leaves[0], leaves[1], leaves[2])));
}

#define OPERANDS(dtype, batch, heads, shared, queries, keys, width)                         \
    RANDOM(dtype, batch, queries, heads, width), RANDOM(dtype, batch, keys, shared, width), \
        RANDOM(dtype, batch, keys, shared, width), RANDOM(dtype, batch, queries, heads, width)

static float *floats_of(sj_data data) {
    return data.tensor->array.data;
}

Test(flash, causal_blocks_on_every_cpu_and_thread_count) {
    assert_compiles(both_ways, &(Options){true}, ARGS(OPERANDS(SJ_F32, 2, 2, 2, 131, 131, 19)), 2e-5);
}

// A mask shows each query a window of the keys, so whole blocks of them come before it and after it.
Test(flash, several_blocks_of_queries_and_of_keys) {
    enum { QUERIES = 270, KEYS = 530, WINDOW = 40 };
    sj_data args[] = {OPERANDS(SJ_F32, 4, 2, 2, QUERIES, KEYS, 3), FLOATS(QUERIES, KEYS)};
    for (int i = 0; i < QUERIES * KEYS; i++)
        if (abs(i % KEYS - 2 * (i / KEYS)) > WINDOW) floats_of(args[4])[i] = -INFINITY;
    assert_matches_reference(test_function(both_ways, &(Options){false, true}, NULL, 2, false), args, 5,
                             2e-5);
    assert_matches_reference(test_function(both_ways, &(Options){true}, NULL, 2, false), args, 4, 2e-5);
}

// The forward kernel's blocks follow the cores that it is planned for.
Test(flash, results_do_not_depend_on_the_cores) {
    sj_data args[] = {OPERANDS(SJ_F32, 1, 1, 1, 600, 600, 3)}, results[2];
    for (int i = 0; i < 2; i++) {
        sj_function *function = test_function(both_ways, &(Options){true}, NULL, 2, false);
        function->target.cores = i ? 16 : 2;
        ASSERT_OK(sj_call(function, args, COUNT_OF(args), &results[i]));
    }
    assert_tensors_close(results[0].items[0].tensor, results[1].items[0].tensor, 0, "the output");
    for (int i = 0; i < 3; i++)
        assert_tensors_close(results[0].items[1].items[i].tensor, results[1].items[1].items[i].tensor, 0,
                             "a gradient");
    for (int i = 0; i < 2; i++) sj_data_release(&results[i]);
}

Test(flash, shared_wide_heads_in_double_precision) {
    assert_compiles(both_ways, &(Options){false, true},
                    ARGS(OPERANDS(SJ_F64, 1, 4, 2, 35, 53, 70), FLOATS(4, 1, 53)), 1e-12);
}

Test(flash, heads_of_whole_panels) {
    assert_compiles(both_ways, &(Options){false}, ARGS(OPERANDS(SJ_F32, 1, 2, 2, 70, 101, 64)), 2e-5);
}

Test(flash, half_precision_is_widened) {
    assert_matches_reference(test_function(both_ways, &(Options){true}, NULL, 2, false),
                             ARGS(OPERANDS(SJ_BF16, 2, 2, 2, 20, 40, 8)), 2e-2);
}

// Queries see no key, only early ones, only late ones, or ones whose scores are far apart.
Test(flash, masks_that_hide_whole_blocks) {
    enum { QUERIES = 70, KEYS = 100 };
    sj_data mask = FLOATS(QUERIES, KEYS);
    for (int i = 0; i < QUERIES * KEYS; i++) {
        int kind = i / KEYS % 5, key = i % KEYS;
        if (kind == 0 || (kind == 1 && key > 9) || (kind == 2 && key < 60)) floats_of(mask)[i] = -INFINITY;
        if (kind == 3 && key < 50) floats_of(mask)[i] = -1e30F;
    }
    assert_compiles(both_ways, &(Options){true, true},
                    ARGS(OPERANDS(SJ_F32, 1, 2, 2, QUERIES, KEYS, 5), mask), 2e-5);
}

// Rounding noise in their place would be a large share of the gradients of a sharply attending head.
static void assert_one_key_gives_no_gradient(int length) {
    enum { WIDTH = 19 };
    sj_data mask = FLOATS(length, length), result;
    for (int i = 0; i < length * length; i++) floats_of(mask)[i] = i / length == i % length ? 0 : -INFINITY;
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        ASSERT_OK(sj_call(test_function(both_ways, &(Options){false, true}, *cpu, 2, false),
                          ARGS(OPERANDS(SJ_F32, 1, 1, 1, length, length, WIDTH), mask), &result));
        for (int operand = 0; operand < 2; operand++)
            for (int i = 0; i < length * WIDTH; i++)
                cr_assert_eq(floats_of(result.items[1].items[operand])[i], 0, "on %s", *cpu);
        sj_data_release(&result);
    }
}

Test(flash, a_query_that_sees_one_key_has_no_gradient_at_all) {
    assert_one_key_gives_no_gradient(70);
    assert_one_key_gives_no_gradient(9); // which fills no vector
}

// Each is in a tile that would be skipped for some query or key.
Test(flash, infinities_and_nans_spread_as_in_the_reference) {
    enum { LENGTH = 100, WIDTH = 3 };
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        sj_function *function = test_function(both_ways, &(Options){true, true}, *cpu, 2, false);
        for (int trial = 0; trial < 20; trial++) {
            sj_data args[] = {OPERANDS(SJ_F32, 1, 1, 1, LENGTH, LENGTH, WIDTH), FLOATS(LENGTH, LENGTH)};
            int operand = trial / 4, position = trial % 2 ? LENGTH - 2 : 1;
            floats_of(args[operand])[position * (operand == 4 ? LENGTH : WIDTH) + 1] =
                trial / 2 % 2 ? NAN : INFINITY;
            assert_matches_reference(function, args, COUNT_OF(args), 2e-5);
        }
    }
}

Test(flash, symbolic_sizes_share_one_compile) {
    static const int64_t sizes[][4] = {{3, 20, 30, 6}, {1, 1, 1, 6},   {2, 0, 5, 6},    {2, 5, 0, 6},
                                       {0, 7, 7, 6},   {1, 64, 48, 1}, {1, 150, 49, 9}, {1, 3, 97, 256}};
    for (int is_causal = 0; is_causal < 2; is_causal++) {
        sj_function *function = test_function(both_ways, &(Options){is_causal}, NULL, 3, true);
        for (int i = 0; i < COUNT_OF(sizes); i++) {
            const int64_t *n = sizes[i];
            assert_matches_reference(function, ARGS(OPERANDS(SJ_F32, n[0], 2, 2, n[1], n[2], n[3])), 2e-5);
            cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1, "case %d", i);
        }
        // Its scratch has no room for this width.
        assert_matches_reference(function, ARGS(OPERANDS(SJ_F32, 2, 2, 2, 3, 4, 300)), 2e-5);
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 2);
    }
}

// A single head is planned in pieces, which later calls leave short or empty.
Test(flash, pieces_of_a_head) {
    static const int64_t sizes[][3] = {{1, 270, 200}, {2, 70, 9}, {1, 0, 4},
                                       {1, 4, 0},     {0, 3, 3},  {1, 400, 60}};
    sj_function *function = test_function(both_ways, &(Options){true}, NULL, 3, true);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *n = sizes[i];
        assert_matches_reference(function, ARGS(OPERANDS(SJ_F32, n[0], 1, 1, n[1], n[2], 4)), 2e-5);
    }
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

// Temporaries and scratch.
static size_t bytes_needed(int64_t length) {
    sj_function *function = test_function(both_ways, &(Options){true, true}, NULL, 1, false);
    sj_data result;
    ASSERT_OK(
        sj_call(function, ARGS(OPERANDS(SJ_F32, 1, 2, 2, length, length, 8), FLOATS(1, length)), &result));
    sj_data_release(&result);
    return atomic_load(&function->cache.snapshots)->borrower.bytes;
}

Test(flash, memory_is_linear_in_the_length) {
    size_t shorter = bytes_needed(512), longer = bytes_needed(2048);
    cr_assert_leq(longer, 4 * shorter);
    cr_assert_lt(longer, sizeof(float) * 2048 * 2048 / 8);
}

// Padding on either side, a sample of padding alone, and a NaN in a hidden key, which must still spread.
Test(flash, keys_that_a_mask_hides_from_a_whole_block) {
    enum { LENGTH = 90, WIDTH = 4 };
    static const int seen[][2] = {{0, 37}, {21, LENGTH}, {0, 0}, {50, 51}};
    sj_data args[] = {OPERANDS(SJ_F32, 4, 1, 1, LENGTH, LENGTH, WIDTH), FLOATS(4, 1, 1, LENGTH)};
    for (int i = 0; i < 4 * LENGTH; i++)
        if (i % LENGTH < seen[i / LENGTH][0] || i % LENGTH >= seen[i / LENGTH][1])
            floats_of(args[4])[i] = -INFINITY;
    for (int is_causal = 0; is_causal < 2; is_causal++)
        assert_compiles(both_ways, &(Options){is_causal, true}, args, COUNT_OF(args), 2e-5);
    floats_of(args[1])[80 * WIDTH] = NAN;
    assert_matches_reference(test_function(both_ways, &(Options){false, true}, NULL, 2, false), args,
                             COUNT_OF(args), 2e-5);
}

TRACED(with_dropout) {
    sj_value q = sj_requires_grad(args[0]), k = sj_requires_grad(args[1]), v = sj_requires_grad(args[2]);
    sj_value noise = sj_div(sj_to(sj_lt(args[4], 0.6), SJ_F32), 0.8);
    sj_value weights = sj_op("aten._safe_softmax", sj_add(sj_matmul(q, sj_transpose(k, 2, 3)), args[5]), -1);
    sj_value y = sj_matmul(sj_mul(weights, noise), v),
             gradients = sj_gradient(sj_sum(sj_mul(y, args[3])), sj_tuple(q, k, v));
    return user ? sj_tuple(y, gradients, weights) : sj_tuple(y, gradients);
}

TRACED(drawing) {
    sj_value x = sj_requires_grad(args[0]);
    sj_value y = sj_op("aten.scaled_dot_product_attention", x, x, x, sj_none(), 0.1, true);
    return sj_tuple(y, sj_gradient(sj_sum(y), x));
}

static int attention_kernels(const Plan *plan) {
    int count = 0;
    FOR_EACH (statement, plan->statements)
        count += (*statement)->routine == &attention_routine ||
                 (*statement)->routine == &attention_backward_routine;
    return count;
}

// Some queries see no key, and for some a huge bias absorbs all the scores.
Test(flash, dropout_stays_in_the_kernel) {
    enum { QUERIES = 70, KEYS = 133 };
    sj_data args[] = {FLOATS(2, 2, QUERIES, 5), FLOATS(2, 2, KEYS, 5),       FLOATS(2, 2, KEYS, 5),
                      FLOATS(2, 2, QUERIES, 5), FLOATS(2, 2, QUERIES, KEYS), FLOATS(QUERIES, KEYS)};
    for (int i = 0; i < QUERIES * KEYS; i++)
        if (i / KEYS % 7 < 2 || i % KEYS > 100)
            floats_of(args[5])[i] = i / KEYS % 7 == 1 ? -3e38F : -INFINITY;
    cr_assert_eq(attention_kernels(plan_of(with_dropout, args, COUNT_OF(args))), 2);
    assert_compiles(with_dropout, NULL, args, COUNT_OF(args), 2e-5);
    cr_assert_eq(attention_kernels(plan_of(drawing, args, 1)), 2);
    // Weights that the caller keeps are computed as they were written.
    assert_matches_reference(test_function(with_dropout, "keeps", NULL, 2, false), args, COUNT_OF(args),
                             2e-5);
}

// The last panel of keys, and that of features, each end after one, two or three vectors.
Test(flash, short_panels) {
    for (int rest = 16; rest < 64; rest += 16)
        assert_matches_reference(test_function(both_ways, &(Options){rest == 32}, NULL, 2, false),
                                 ARGS(OPERANDS(SJ_F32, 1, 2, 2, 59, 127 - rest, 64 + rest)), 2e-5);
}
