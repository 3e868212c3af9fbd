// Writing to inputs: only once nothing can fail, however the plan has merged the writes with other work.
#include <stdio.h>

#include "jit/runtime/function.h"
#include "tests/support/plans.h"

#define REALS(...) random_tensor(SJ_F32, -1, 1, SIZES(__VA_ARGS__))

enum { TRAIN_LINE = __LINE__ + 5 };

// The arguments are a table, its gradient, rows of it, a weight and labels.
TRACED(train) {
    sj_value table = sj_requires_grad(args[0]), weight = sj_requires_grad(args[3]);
    sj_backward(sj_cross_entropy(sj_matmul(sj_op("aten.embedding", table, args[2]), weight), args[4]));
    sj_copy(args[1], sj_grad(table));
    sj_set_grad_enabled(t, false);
    sj_op("aten.sub_.Tensor", args[0], sj_grad(table));
    sj_op("aten.sub_.Tensor", args[3], sj_grad(weight));
    return sj_none();
}

static void make_arguments(sj_data *args) {
    sj_tensor *tensors[] = {REALS(300, 40), REALS(300, 40), random_tensor(SJ_I64, 0, 300, SIZES(257)),
                            REALS(40, 11), random_tensor(SJ_I64, 0, 11, SIZES(257))};
    for (int i = 0; i < 5; i++) args[i] = sj_data_tensor(tensors[i]);
}

Test(commit, a_step_matches_the_reference) {
    sj_data args[5];
    make_arguments(args);
    assert_compiles(train, NULL, args, 5, 1e-5);
}

static void assert_refused(sj_function *step, const sj_data *args, sj_status status, const char *cause) {
    sj_tensor *before[5];
    for (int i = 0; i < 5; i++) before[i] = keep(sj_tensor_clone(args[i].tensor));
    char message[200];
    snprintf(message, sizeof message, "commit_test.c:%d: %s", TRAIN_LINE, cause);
    assert_fails(sj_call(step, args, 5, NULL), status, message);
    for (int i = 0; i < 5; i++) assert_tensors_close(args[i].tensor, before[i], 0, cause);
}

Test(commit, bad_input_names_its_line_and_changes_nothing) {
    for (const int *threads = (const int[]){1, 2, 7, 0}; *threads; threads++) {
        sj_function *step = test_function(train, NULL, NULL, *threads, false);
        sj_data args[5];
        make_arguments(args);
        sj_data labels = args[4], weight = args[3];

        sj_tensor_set(labels.tensor, 256, 11);
        assert_refused(step, args, SJ_ERROR_VALUE,
                       "cross_entropy_loss: label 11 is out of range for size 11");
        sj_tensor_set(labels.tensor, 256, 10);
        args[3] = sj_data_tensor(REALS(41, 11));
        assert_refused(step, args, SJ_ERROR_SHAPE, "matmul: inner sizes differ");
        args[3] = sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(40, 11)));
        assert_refused(step, args, SJ_ERROR_DTYPE, "matmul: dtypes differ");

        args[3] = weight;
        assert_matches_reference(step, args, 5, 1e-5);
    }
}

// The arguments are a batch, a weight, its gradient and labels.
TRACED(clip) {
    sj_value weight = sj_requires_grad(args[1]);
    sj_backward(sj_cross_entropy(sj_matmul(args[0], weight), args[3]));
    sj_value gradient = sj_grad(weight), norm = sj_sqrt(sj_sum(sj_mul(gradient, gradient)));
    sj_copy(args[2], sj_div(gradient, norm));
    return norm;
}

enum { BATCH = 9, WIDTH = 400 };

static void make_clip_arguments(sj_data *args) {
    sj_tensor *tensors[] = {REALS(BATCH, WIDTH), REALS(WIDTH, WIDTH), REALS(WIDTH, WIDTH),
                            random_tensor(SJ_I64, 0, WIDTH, SIZES(BATCH))};
    for (int i = 0; i < 4; i++) args[i] = sj_data_tensor(tensors[i]);
}

Test(commit, a_gradient_waits_for_its_norm_where_it_is_to_stay) {
    sj_data args[4];
    make_clip_arguments(args);
    cr_assert_lt(workspace_bytes(plan_of(clip, args, 4)), WIDTH * WIDTH * (int64_t)sizeof(float) / 2);
    assert_compiles(clip, NULL, args, 4, 1e-5);
}

Test(commit, a_product_does_not_write_to_an_input_after_a_failure) {
    sj_data args[4];
    make_clip_arguments(args);
    sj_tensor *before = keep(sj_tensor_clone(args[2].tensor));
    sj_tensor_set(args[3].tensor, BATCH - 1, WIDTH);
    assert_fails(sj_call(test_function(clip, NULL, NULL, 3, false), args, 4, NULL), SJ_ERROR_VALUE,
                 "label 400");
    assert_tensors_close(args[2].tensor, before, 0, "the gradient");
}

// The arguments are the queries, what takes the result, and an index, which is checked last if there is a
// `user`.
TRACED(attend_into) {
    sj_value y = sj_op("aten.scaled_dot_product_attention", args[0], args[0], args[0]);
    sj_copy(args[1], y);
    return user ? sj_op("aten.index_select", y, 2, sj_add(args[2], sj_to(sj_lt(sj_sum(y), -1e9), SJ_I64)))
                : sj_none();
}

Test(commit, a_routine_writes_to_an_input_itself_unless_something_may_yet_fail) {
    sj_data args[] = {sj_data_tensor(REALS(2, 2, 30, 64)), sj_data_tensor(REALS(2, 2, 30, 64)),
                      sj_data_tensor(random_tensor(SJ_I64, 30, 31, SIZES(1)))};
    cr_assert_lt(workspace_bytes(plan_of(attend_into, args, 3)), 30 * 64 * (int64_t)sizeof(float));
    assert_compiles(attend_into, NULL, args, 3, 1e-5);
    sj_tensor *before = keep(sj_tensor_clone(args[1].tensor));
    sj_tensor_set(args[0].tensor, 0, 5);
    assert_fails(sj_call(test_function(attend_into, "checks", NULL, 2, false), args, 3, NULL), SJ_ERROR_VALUE,
                 "30");
    assert_tensors_close(args[1].tensor, before, 0, "the result");
}

// The gradient itself is written back too, after its scaled copy.
TRACED(clip_and_keep) {
    sj_value gradient = sj_matmul(args[0], args[0]);
    sj_copy(args[1], sj_div(gradient, sj_sum(sj_mul(gradient, gradient))));
    sj_copy(args[2], gradient);
    return sj_none();
}

Test(commit, what_another_input_takes_is_not_scaled_in_place) {
    sj_data args[3];
    for (int i = 0; i < 3; i++) args[i] = sj_data_tensor(REALS(20, 20));
    sj_function *function = test_function(clip_and_keep, NULL, NULL, 2, false);
    function->target.large_bytes = 16;
    assert_matches_reference(function, args, 3, 1e-5);
}
