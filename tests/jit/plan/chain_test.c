// Chains: which steps need no barrier, what stays in a thread's scratch, and that ragged ends are right.
#include "tests/support/plans.h"

#define REALS(...) sj_data_tensor(random_tensor(SJ_F32, -0.3, 0.3, SIZES(__VA_ARGS__)))

// How many chains it takes to do all the matrix products.
static int chains_with_products(const Plan *plan) {
    int count = 0;
    FOR_EACH (phase, plan->phases) {
        FOR_EACH (chain, phase->chains) {
            bool multiplies = false;
            FOR_EACH (kernel, (*chain)->kernels) multiplies |= (*kernel)->flops != NULL;
            count += multiplies;
        }
    }
    return count;
}

// Rows go through one weight twice, and through a head.
TRACED(narrow) {
    sj_value weight = sj_requires_grad(args[1]), head = sj_requires_grad(args[2]);
    sj_value hidden = sj_tanh(sj_op("aten.linear", sj_tanh(sj_matmul(args[0], weight)), weight));
    sj_backward(sj_sum(sj_tanh(sj_matmul(hidden, head))));
    return sj_tuple(sj_grad(weight), sj_grad(head));
}

Test(chains, a_narrow_network_and_its_gradients_are_one_chain) {
    for (const int *rows = (const int[]){1024, 1009, 0}; *rows; rows++) {
        const Plan *plan = plan_of(narrow, ARGS(REALS(*rows, 32), REALS(32, 32), REALS(32, 16)));
        cr_assert_eq(chains_with_products(plan), 1);
        cr_assert_lt(workspace_bytes(plan), *rows * 32 * (int64_t)sizeof(float),
                     "an activation is stored whole");
    }
}

// The scores and their logarithms each cross a barrier.
TRACED(wide_softmax) {
    sj_value logs = sj_op("aten.log_softmax.int", sj_matmul(args[0], args[1]), 1);
    return sj_matmul(sj_transpose(logs, 0, 1), args[0]);
}

Test(chains, a_row_overwrites_the_row_that_it_comes_from) {
    const Plan *plan = plan_of(wide_softmax, ARGS(REALS(70, 300), REALS(300, 500)));
    cr_assert_lt(workspace_bytes(plan), 2 * 70 * 500 * (int64_t)sizeof(float));
    assert_compiles(wide_softmax, NULL, ARGS(REALS(70, 300), REALS(300, 500)), 1e-4);
}

Test(chains, the_last_piece_may_be_short) {
    assert_compiles(narrow, NULL, ARGS(REALS(577, 19), REALS(19, 19), REALS(19, 3)), 1e-5);
}

Test(chains, the_number_of_cores_changes_no_bit) {
    assert_cores_change_nothing(narrow, NULL, ARGS(REALS(577, 19), REALS(19, 19), REALS(19, 3)));
    assert_cores_change_nothing(narrow, NULL, ARGS(REALS(70, 300), REALS(300, 300), REALS(300, 10)));
    assert_cores_change_nothing(wide_softmax, NULL, ARGS(REALS(70, 300), REALS(300, 500)));
}

Test(chains, pieces_serve_any_batch) {
    sj_function *function = test_function(narrow, NULL, NULL, 3, true);
    sj_data weight = REALS(16, 16), head = REALS(16, 5);
    for (const int *rows = (const int[]){700, 640, 65, 64, 2, 1500, 0}; *rows; rows++)
        assert_matches_reference(function, ARGS(REALS(*rows, 16), weight, head), 1e-5);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

// Each piece of a concatenation comes from the one before, and the next round reads them all.
TRACED(gated) {
    sj_value state = args[0];
    for (int round = 0; round < 3; round++) {
        sj_value gates = sj_matmul(state, args[1]), low = sj_slice(gates, 1, 0, 24),
                 high = sj_slice(gates, 1, 24, 48);
        sj_op("aten.sigmoid_", low);
        state = sj_op("aten.cat", sj_list(sj_mul(low, high), sj_add(low, high)), 1);
    }
    return state;
}

Test(chains, slices_and_concatenations_of_columns_need_no_barrier) {
    sj_data args[] = {REALS(203, 48), REALS(48, 48)};
    cr_assert_eq(chains_with_products(plan_of(gated, args, 2)), 1);
    assert_compiles(gated, NULL, args, 2, 1e-5);
}

// The rows are 6 and 4 elements to the two kernels, so they agree only on every twelfth.
TRACED(reshaped) {
    sj_value rows = sj_softmax(args[0], 1);
    return sj_softmax(sj_reshape(rows, -1, 4), 1);
}

Test(chains, rows_of_different_lengths_meet_at_a_common_multiple) {
    sj_data x = REALS(3002, 6);
    cr_assert_eq(plan_of(reshaped, &x, 1)->phases.count, 1);
    assert_compiles(reshaped, NULL, &x, 1, 1e-6);
}

// The arguments are a table, the gradients of some of its rows, and their numbers.
TRACED(table_update) {
    sj_value grad = sj_op("aten.embedding_dense_backward", args[1], args[2], sj_size(args[0], 0), -1, false);
    return sj_sub(args[0], sj_tanh(grad));
}

Test(chains, the_gradient_of_a_table_is_never_stored_whole) {
    sj_data args[] = {REALS(3001, 21), REALS(90, 21),
                      sj_data_tensor(random_tensor(SJ_I64, 0, 3001, SIZES(90)))};
    const double rows[] = {0, 3000, 1500, 1500, 3000};
    for (int i = 0; i < COUNT_OF(rows); i++) sj_tensor_set(args[2].tensor, i, rows[i]);
    cr_assert_lt(workspace_bytes(plan_of(table_update, args, 3)), 3001);
    assert_compiles(table_update, NULL, args, 3, 1e-6);
}
