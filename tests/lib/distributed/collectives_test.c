// Single collectives: their values, their order, their misuse and their failure.
#include <string.h>

#include "tests/support/ranks.h"

static sj_data floats(float *values, int64_t count) {
    return sj_data_tensor(sj_tensor_wrap(values, SJ_F32, 1, &count, NULL));
}

// The operand is used again, a result is not used, and the waits are out of order.
TRACED(all_kinds) {
    sj_communicator *communicator = ((Rank *)user)->communicator;
    sj_value x = sj_mul(args[0], 1), started[5];
    for (int i = 0; i < 4; i++) started[i] = sj_all_reduce(communicator, x, i);
    started[4] = sj_broadcast(communicator, args[0], 1);
    sj_wait(sj_all_reduce(communicator, x, SJ_REDUCE_SUM));
    for (int i = 4; i >= 0; i--) started[i] = sj_wait(started[i]);
    return sj_list(started[0], started[1], started[2], started[3], started[4], x);
}

// One rank runs compiled code while the other evaluates.
static void run_all_kinds(Rank *rank) {
    float values[2][2] = {{2, -3}, {5, -7}};
    sj_data x = floats(values[rank->index], 2), *result = (sj_data *)rank->user + rank->index;
    sj_function *function = sj_jit(rank->context, all_kinds, rank, NULL);
    ASSERT_OK(rank->index ? sj_evaluate(rank->context, all_kinds, rank, &x, 1, result)
                          : sj_call(function, &x, 1, result));
    cr_assert_eq(sj_tensor_get(result->items[5].tensor, 0), rank->index ? 5 : 2);
    sj_function_destroy(function);
    sj_data_release(&x);
}

Test(collectives, give_every_rank_the_same_results_in_the_same_order) {
    sj_data results[2];
    Rank *ranks = on_two_ranks(run_all_kinds, results);
    const double expected[][2] = {{7, -10}, {10, 21}, {2, -7}, {5, -3}, {5, -7}};
    for (int r = 0; r < 2; r++) {
        cr_assert_str_eq(ranks[r].events, "rrrrbrwwwwww");
        for (int i = 0; i < 5; i++)
            assert_tensors_close(results[r].items[i].tensor, tensor_of(SJ_F32, SIZES(2), expected[i]), 0,
                                 "result");
        sj_data_release(&results[r]);
    }
}

static int starts, waits;

static sj_status count_all_reduce(void *data, int64_t count, sj_dtype dtype, sj_reduction reduction,
                                  void **work, void *user) {
    starts++;
    return SJ_OK;
}

static sj_status refuse_broadcast(void *data, int64_t count, sj_dtype dtype, int root, void **work,
                                  void *user) {
    return sj_fail(SJ_ERROR_IO, "the wire is cut");
}

static sj_status count_wait(void *work, void *user) {
    waits++;
    return user ? sj_fail(SJ_ERROR_IO, user) : SJ_OK;
}

static sj_communicator *lone_communicator(const char *failure_of_wait) {
    return sj_communicator_create(SJ_TRANSPORT(.ranks = 1, .all_reduce = count_all_reduce, .wait = count_wait,
                                               .broadcast = refuse_broadcast,
                                               .user = (void *)failure_of_wait));
}

static sj_status call_once(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    sj_function *function = sj_jit(test_context(), fn, user, NULL);
    keep_object((void (*)(void *))sj_function_destroy, function);
    return sj_call(function, args, count, NULL);
}

static sj_data three(void) {
    return sj_data_tensor(tensor_of(SJ_F32, SIZES(3), VALUES(1, 2, 3)));
}

TRACED(broadcasts_an_unknown_role) {
    sj_broadcast_module(lone_communicator(NULL), user, SJ_PROGRESS + 1, 0);
    return sj_none();
}

Test(collectives, refuse_a_role_of_a_later_version) {
    sj_module *model = sj_model_create(test_context());
    keep_object((void (*)(void *))sj_model_destroy, model);
    assert_fails(call_once(broadcasts_an_unknown_role, model, NULL, 0), SJ_ERROR_ARGUMENT, "3 is no role");
}

TRACED(never_waits) {
    sj_all_reduce(user, args[0], SJ_REDUCE_SUM);
    return sj_none();
}

TRACED(waits_twice) {
    sj_value started = sj_all_reduce(user, args[0], SJ_REDUCE_SUM);
    return sj_add(sj_wait(started), sj_wait(started));
}

TRACED(peeks) {
    sj_value started = sj_all_reduce(user, args[0], SJ_REDUCE_SUM), early = sj_neg(sj_item(started, 0));
    return sj_add(sj_wait(started), early);
}

TRACED(mixes_handles) {
    sj_value a = sj_all_reduce(user, args[0], SJ_REDUCE_SUM), b = sj_all_reduce(user, args[0], SJ_REDUCE_SUM);
    return sj_wait(sj_tuple(sj_item(a, 0), sj_item(b, 1)));
}

TRACED(broadcasts_from) {
    return sj_wait(sj_broadcast(user, args[0], (int)sj_rank(args[1])));
}

Test(collectives, misuse_is_refused_before_anything_is_sent) {
    sj_communicator *communicator = lone_communicator(NULL);
    assert_fails(call_once(never_waits, communicator, ARGS(three())), SJ_ERROR_ARGUMENT, "does so 0 times");
    assert_fails(call_once(waits_twice, communicator, ARGS(three())), SJ_ERROR_ARGUMENT, "does so 2 times");
    assert_fails(call_once(peeks, communicator, ARGS(three())), SJ_ERROR_ARGUMENT, "only for the wait");
    assert_fails(call_once(mixes_handles, communicator, ARGS(three())), SJ_ERROR_ARGUMENT, "one collective");
    assert_fails(call_once(never_waits, NULL, ARGS(three())), SJ_ERROR_ARGUMENT, "communicator is NULL");
    assert_fails(call_once(broadcasts_from, communicator, ARGS(three(), three())), SJ_ERROR_ARGUMENT,
                 "no rank 1 among 1");
    cr_assert_eq(starts, 0);
    cr_assert_null(sj_communicator_create(SJ_TRANSPORT(.ranks = 1)));
    sj_communicator_destroy(communicator);
}

TRACED(increments_and_sums) {
    sj_copy(args[0], sj_add(args[0], 1));
    return sj_wait(sj_all_reduce(user, args[0], SJ_REDUCE_SUM));
}

Test(collectives, a_step_outlives_its_communicator_with_an_error) {
    sj_communicator *communicator = lone_communicator(NULL);
    sj_function *function = sj_jit(test_context(), increments_and_sums, communicator, NULL);
    ASSERT_OK(sj_call(function, ARGS(three()), NULL));
    sj_communicator_destroy(communicator);
    assert_fails(sj_call(function, ARGS(three()), NULL), SJ_ERROR_ARGUMENT, "has it been destroyed?");
    sj_function_destroy(function);
}

Test(collectives, a_failed_wait_changes_no_input_and_ends_the_communicator) {
    sj_communicator *communicator = lone_communicator("the peer is gone");
    sj_data x = three();
    assert_fails(call_once(increments_and_sums, communicator, &x, 1), SJ_ERROR_IO,
                 "rank 0: the peer is gone");
    cr_assert_eq(sj_tensor_get(x.tensor, 0), 1);
    assert_fails(call_once(increments_and_sums, communicator, &x, 1), SJ_ERROR_IO, "out of step");
    cr_assert_eq(starts, 1);
    sj_communicator_destroy(communicator);
}

TRACED(fails_in_between) {
    sj_value started = sj_all_reduce(user, args[0], SJ_REDUCE_SUM);
    sj_value picked = sj_op("aten.index_select", args[0], 0, args[1]);
    return sj_tuple(sj_wait(started), picked);
}

Test(collectives, a_failure_waits_for_what_is_under_way_and_keeps_its_message) {
    sj_data args[] = {three(), sj_data_tensor(tensor_of(SJ_I64, SIZES(1), VALUES(9)))};
    for (int is_compiled = 0; is_compiled < 2; is_compiled++) {
        sj_communicator *communicator = lone_communicator(is_compiled ? "a later failure" : NULL);
        assert_fails(is_compiled ? call_once(fails_in_between, communicator, args, 2)
                                 : sj_evaluate(test_context(), fails_in_between, communicator, args, 2, NULL),
                     SJ_ERROR_VALUE, "9");
        cr_assert(starts == is_compiled + 1 && waits == starts);
        assert_fails(call_once(increments_and_sums, communicator, args, 1), SJ_ERROR_IO, "out of step");
        sj_communicator_destroy(communicator);
    }
}
