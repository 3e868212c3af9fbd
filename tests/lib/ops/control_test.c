// sj_cond, sj_while_loop and sj_scan, held to the same work written with C's own branches and loops.
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/functions.h"
#include "tests/support/program.h"
#include "tests/support/starve.h"
#include "tests/support/text.h"

#define F64(...) sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(__VA_ARGS__)))

static sj_data trainable(sj_data data) {
    sj_tensor_set_requires_grad(data.tensor, true);
    return data;
}

static sj_data integer(int64_t i) {
    return sj_data_tensor(tensor_of(SJ_I64, SIZES(1), VALUES((double)i)));
}

static void assert_compiled_is(sj_function *function, sj_traced_fn *plain, void *user, const sj_data *args,
                               int count) {
    sj_data actual, expected = evaluated(plain, user, args, count);
    ASSERT_OK(sj_call(function, args, count, &actual));
    assert_data_close(&actual, &expected, 1e-9, "the result");
    sj_data_release(&actual);
}

// `user` is a function of three arguments. Gives its loss, and the gradients of those.
TRACED(with_gradients) {
    sj_value loss = ((sj_traced_fn *)user)(t, args, NULL);
    sj_backward(loss);
    return sj_tuple(loss, sj_grad(args[0]), sj_grad(args[1]), sj_grad(args[2]));
}

// scan

// `user` is the weight, a value from outside the loop.
TRACED(cell) {
    sj_value h = sj_tanh(sj_add(sj_matmul(args[0], *(const sj_value *)user), args[1]));
    return sj_tuple(
        h, sj_dict(sj_named("flat", sj_reshape(sj_mul(h, h), -1)), sj_named("best", sj_argmax(h, 1))));
}

static sj_value loss_of(sj_value last, sj_value flat) {
    return sj_add(sj_sum(sj_exp(last)), sj_sum(sj_mul(flat, sj_op("aten.cumsum", flat, 0))));
}

// The arguments are the first state, the inputs with time second, and the weight.
TRACED(scanned) {
    sj_value weight = sj_mul(args[2], 0.5),
             result = sj_scan(cell, &weight, args[0], sj_transpose(args[1], 0, 1));
    return loss_of(sj_item(result, 0), sj_item(sj_item(result, 1), "flat"));
}

TRACED(unrolled) {
    sj_value weight = sj_mul(args[2], 0.5), h = args[0], outputs[512];
    int length = (int)sj_read_int(sj_size(args[1], 1));
    for (int i = 0; i < length; i++) {
        sj_value turn = cell(t, (sj_value[]){h, sj_op("aten.select.int", args[1], 1, i)}, &weight);
        h = sj_item(turn, 0);
        outputs[i] = sj_item(sj_item(turn, 1), "flat");
    }
    return loss_of(h, sj_op("aten.stack", sj_nest_at(SJ_HERE, SJ_KIND_LIST, outputs, length)));
}

#define SEQUENCE(batch, length) \
    ARGS(trainable(F64(batch, 3)), trainable(F64(batch, length, 3)), trainable(F64(3, 3)))

Test(scan, a_short_one_is_unrolled_and_a_long_one_does_not_grow) {
    cr_assert(!strstr(calls_of(traced(SJ_TRACE_FAKE, with_gradients, scanned, SEQUENCE(2, 4))), "iterate"));
    const char *calls = calls_of(traced(SJ_TRACE_FAKE, with_gradients, scanned, SEQUENCE(2, 5000)));
    cr_assert_eq(count_pieces(calls, "iterate"), 2);
    ASSERT_CALLS(traced(SJ_TRACE_FAKE, with_gradients, scanned, SEQUENCE(2, 20000)), calls);
}

Test(scan, one_variant_serves_every_length) {
    sj_function *function = function_with(with_gradients, scanned, NULL);
    const int lengths[] = {3, 5, 1, 300};
    for (int i = 0; i < COUNT_OF(lengths); i++)
        assert_compiled_is(function, with_gradients, unrolled, SEQUENCE(2, lengths[i]));
    assert_matches_reference(function, SEQUENCE(2, 0), 1e-9);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 2, "%s", sj_function_explain(function));
    assert_compiled_is(function, with_gradients, unrolled, SEQUENCE(5, 7));
    assert_compiled_is(function, with_gradients, unrolled, SEQUENCE(4, 6));
}

TRACED(second_order) {
    sj_value slope = sj_gradient(((sj_traced_fn *)user)(t, args, NULL), args[1]);
    return sj_gradient(sj_sum(sj_mul(slope, slope)), sj_tuple(args[0], args[1], args[2]));
}

Test(scan, has_second_derivatives) {
    sj_function *function = function_with(second_order, scanned, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    assert_compiled_is(function, second_order, unrolled, SEQUENCE(2, 4));
}

Test(scan, survives_printing_with_its_gradient) {
    sj_graph *graph = parsed(text_of(traced(SJ_TRACE_SYMBOLIC, with_gradients, scanned, SEQUENCE(2, 5))));
    assert_contains(text_of(graph), "class backward_body");
    assert_compiled_is(function_with(sj_graph_run, graph, NULL), with_gradients, unrolled, SEQUENCE(2, 9));
}

static int64_t object_bytes(int length) {
    struct stat object;
    ASSERT_OK(sj_export(function_with(scanned, NULL, NULL), test_path("step.o"), SEQUENCE(2, length), NULL));
    cr_assert_eq(stat(test_path("step.o"), &object), 0);
    return object.st_size;
}

Test(scan, an_exported_one_does_not_grow) {
    cr_assert_leq(object_bytes(20000), object_bytes(2000) * 11 / 10);
}

TRACED(noisy_turn) {
    return sj_tuple(sj_none(), sj_op("aten.rand_like", args[1]));
}

TRACED(noisy) {
    return sj_item(sj_scan(noisy_turn, NULL, sj_none(), args[0]), 1);
}

Test(scan, one_that_draws_is_unrolled_up_to_a_limit) {
    assert_fails(sj_export(function_with(noisy, NULL, NULL), test_path("step.o"), ARGS(F64(10001, 1)), NULL),
                 SJ_ERROR_UNSUPPORTED, "its length must be from 1 to 10000, not 10001");
}

Test(scan, draws_anew_in_each_turn) {
    sj_data result;
    ASSERT_OK(
        sj_call(function_with(noisy, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC)), ARGS(F64(2)), &result));
    cr_assert_neq(sj_tensor_get(keep(result.tensor), 0), sj_tensor_get(result.tensor, 1));
}

// while_loop

// The state is a value and a count of turns. `user` is the function's arguments.
TRACED(is_small) {
    return sj_lt(sj_sum(sj_mul(sj_item(args[0], 0), sj_item(args[0], 0))), 500);
}

TRACED(grow) {
    const sj_value *outer = user;
    sj_value x = sj_item(args[0], 0);
    return sj_tuple(sj_add(sj_mul(x, sj_add(outer[1], 2.5)), sj_tanh(sj_mul(x, outer[2]))),
                    sj_add(sj_item(args[0], 1), 1));
}

static sj_value first_state(const sj_value *args) {
    return sj_tuple(args[0], sj_to(sj_lt(sj_sum(args[0]), -1e9), SJ_I64));
}

TRACED(looped) {
    sj_value last = sj_while_loop(is_small, grow, (void *)args, first_state(args));
    return sj_div(sj_sum(sj_item(last, 0)), sj_add(sj_item(last, 1), 1));
}

TRACED(looped_in_c) {
    sj_value state = first_state(args);
    for (bool goes_on = true; goes_on;) {
        sj_set_recording(t, false);
        goes_on = sj_read_bool(is_small(t, &state, NULL));
        sj_set_recording(t, true);
        if (goes_on) state = grow(t, &state, (void *)args);
    }
    sj_value nothing = sj_mul(sj_sum(sj_add(args[1], args[2])), 0); // for zeros in place of None
    return sj_add(sj_div(sj_sum(sj_item(state, 0)), sj_add(sj_item(state, 1), 1)), nothing);
}

Test(while_loop, runs_and_goes_back_for_as_many_turns_as_its_data_says) {
    sj_function *function = function_with(with_gradients, looped, NULL);
    for (double start = 100; start > 1e-4; start /= 20)
        assert_compiled_is(
            function, with_gradients, looped_in_c,
            ARGS(trainable(sj_data_tensor(tensor_of(SJ_F64, SIZES(2), VALUES(start, -start / 3)))),
                 trainable(F64(2)), trainable(F64(1))));
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
    assert_matches_reference(function, ARGS(trainable(F64(2)), trainable(F64(2)), trainable(F64(1))), 1e-9);
}

TRACED(is_positive) {
    return sj_lt(0, args[0]);
}

TRACED(same) {
    return args[0];
}

TRACED(endless) {
    sj_copy(args[1], 7);
    return sj_while_loop(is_positive, same, NULL, args[0]);
}

static void *keep_interrupting(void *is_done) {
    while (!*(atomic_bool *)is_done) {
        sj_context_interrupt(test_context());
        usleep(1000);
    }
    return NULL;
}

Test(while_loop, can_be_interrupted_and_then_has_changed_nothing) {
    sj_function *function = function_with(endless, NULL, NULL);
    sj_data written = integer(0);
    atomic_bool is_done = false;
    pthread_t thread;
    pthread_create(&thread, NULL, keep_interrupting, &is_done);
    assert_fails(sj_call(function, ARGS(integer(1), written), NULL), SJ_ERROR_INTERRUPTED, "control_test.c");
    is_done = true;
    pthread_join(thread, NULL);
    cr_assert_eq(sj_tensor_get(written.tensor, 0), 0);
    ASSERT_OK(sj_call(function, ARGS(integer(0), written), NULL));
    cr_assert_eq(sj_tensor_get(written.tensor, 0), 7);
}

// cond

// args[0] is a table and an index, and `user` a captured scale.
TRACED(look_up) {
    return sj_mul(sj_op("aten.index_select", sj_item(args[0], 0), 0, sj_item(args[0], 1)), (sj_tensor *)user);
}

TRACED(average) {
    return sj_reshape(sj_mean(sj_exp(sj_item(args[0], 0))), 1);
}

static sj_value gradients_after(sj_value result, sj_value table, sj_tensor *scale) {
    sj_backward(sj_add(sj_sum(sj_mul(result, result)), sj_sum(sj_capture(scale))));
    return sj_tuple(result, sj_grad(table), sj_grad(scale));
}

TRACED(guarded) {
    sj_value is_inside = sj_lt(args[1], sj_size(args[0], 0));
    return gradients_after(sj_cond(is_inside, look_up, average, user, sj_tuple(args[0], args[1])), args[0],
                           user);
}

TRACED(guarded_in_c) {
    sj_set_recording(t, false);
    bool is_inside = sj_read_bool(sj_lt(args[1], sj_size(args[0], 0)));
    sj_set_recording(t, true);
    return gradients_after((is_inside ? look_up : average)(t, (sj_value[]){sj_tuple(args[0], args[1])}, user),
                           args[0], user);
}

Test(cond, differentiates_only_the_branch_that_is_taken) {
    sj_tensor *scale = trainable(F64(1)).tensor;
    sj_function *function = function_with(guarded, scale, NULL);
    for (int i = 1; i < 6; i += 2)
        assert_compiled_is(function, guarded_in_c, scale, ARGS(trainable(F64(4)), integer(i)));
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

TRACED(divide) {
    return sj_floor_divide(12, args[0]);
}

TRACED(safe_division) {
    return sj_cond(args[0], divide, same, NULL, args[0]);
}

Test(cond, guards_a_division) {
    sj_function *function = function_with(safe_division, NULL, NULL);
    for (int i = 0; i < 2; i++) {
        sj_data result;
        ASSERT_OK(sj_call(function, ARGS(integer(4 * i)), &result));
        cr_assert_eq(sj_tensor_get(keep(result.tensor), 0), 3 * i);
    }
}

// Branches on the sign, `*user` levels deep.
TRACED(nested) {
    int depth = *(int *)user - 1;
    return depth < 0 ? sj_neg(args[0])
                     : sj_cond(is_positive(t, args, NULL), nested, same, &depth, sj_sub(args[0], 1));
}

Test(cond, nested_ones_are_selections_which_can_be_exported) {
    sj_function *function = function_with(nested, &(int){3}, NULL);
    const int expected[] = {-1, -1, -1, 0, -1, -2};
    for (int i = 0; i < COUNT_OF(expected); i++) {
        sj_data result;
        ASSERT_OK(sj_call(function, ARGS(integer(i)), &result));
        cr_assert_eq(sj_tensor_get(keep(result.tensor), 0), expected[i]);
    }
    ASSERT_OK(sj_export(function, test_path("step.o"), ARGS(integer(0)), NULL));
    assert_fails(sj_call(function_with(nested, &(int){1000000}, NULL), ARGS(integer(0)), NULL),
                 SJ_ERROR_UNSUPPORTED, "nested more than 15 deep");
}

// A view whose base was written after it was taken gets its history when it is next used.
TRACED(stale_view) {
    sj_value y = sj_mul(args[0], 2), view = sj_slice(y, 0, 0, 1);
    sj_op("aten.mul_.Tensor", y, args[0]);
    return sj_sum(sj_add(sj_cond(sj_lt(0, view), average, average, NULL, sj_tuple(view)), view));
}

Test(cond, leaves_the_tape_whole) {
    assert_gradients(stale_view, NULL, ARGS(F64(2)));
}

// Mistakes. `user` is the one to make.

typedef enum Mistake { WRITES, ESCAPES, READS, ACCUMULATES, GROWS, RENESTS, DRAWS, MISTAKE_COUNT } Mistake;
static sj_value escaped;

TRACED(mistaken_body) {
    Mistake mistake = *(Mistake *)user;
    sj_value x = escaped = sj_neg(args[0]);
    if (mistake == WRITES) sj_copy(args[0], x);
    if (mistake == READS) sj_read_float(args[0]);
    if (mistake == ACCUMULATES) sj_backward(x);
    return mistake == GROWS     ? sj_op("aten.cat", sj_list(x, x))
           : mistake == RENESTS ? sj_tuple(x)
           : mistake == DRAWS   ? sj_op("aten.rand_like", x)
                                : x;
}

TRACED(mistaken) {
    sj_value result = sj_while_loop(is_positive, mistaken_body, user, args[0]);
    return *(Mistake *)user == ESCAPES ? escaped : result;
}

Test(while_loop, names_each_mistake) {
    const char *const messages[MISTAKE_COUNT] = {
        "may write only to tensors that it has made",
        "inside a branch or a loop",
        "depends on an argument of a branch or a loop",
        "use sj_gradient there",
        "must agree in dtypes and sizes, but are",
        "must be nested alike",
        "draw them before it",
    };
    for (Mistake mistake = 0; mistake < MISTAKE_COUNT; mistake++) {
        cr_assert_neq(sj_evaluate(test_context(), mistaken, &mistake, ARGS(F64(1)), NULL), SJ_OK);
        assert_contains(sj_last_error(), messages[mistake]);
    }
}

Test(shortage, in_a_loop_and_its_gradient) {
    sj_data args[] = {trainable(sj_data_tensor(tensor_of(SJ_F64, SIZES(1), VALUES(20)))), trainable(F64(1)),
                      trainable(F64(1))};
    FOR_EACH_SHORTAGE(shortage)
    STARVED(shortage, sj_evaluate(test_context(), with_gradients, looped, args, COUNT_OF(args), NULL));
}
