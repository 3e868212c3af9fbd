// Writing to inputs: only once nothing can fail, however the plan has merged the writes with other work.
#include <stdio.h>

#include "tests/support/compiled.h"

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
