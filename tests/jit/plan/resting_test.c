// Optimizers leave alone the rows of a table that have no gradient, but only where the result is the same.
#include <math.h>

#include "lib/base/containers.h"
#include "tests/support/functions.h"

enum { ROWS = 301, WIDTH = 13 };

static sj_value gradient_of(const sj_value *args) {
    return sj_op("aten.embedding_dense_backward", args[2], args[3], ROWS, -1, false);
}

// The arguments are a table, its sums of squares, some rows' gradients and numbers, a count, and settings.
TRACED(adagrad) {
    sj_value grad = gradient_of(args);
    if (user) grad = sj_mul(grad, 1); // hides where it comes from
    return sj_op("stepjit.adagrad_", sj_list(args[0]), sj_list(grad), sj_list(args[1]), sj_list(args[4]),
                 sj_named("lr", sj_scalar(args[5])), sj_named("eps", sj_scalar(args[6])),
                 sj_named("weight_decay", sj_scalar(args[7])));
}

TRACED(sgd) {
    sj_value grad = gradient_of(args);
    if (user) grad = sj_mul(grad, 1);
    sj_value none = sj_nest_at(SJ_HERE, SJ_KIND_LIST, NULL, 0);
    return sj_op("stepjit.sgd_", sj_list(args[0]), sj_list(grad), none, none,
                 sj_named("lr", sj_scalar(args[5])), sj_named("weight_decay", sj_scalar(args[7])));
}

static void make_arguments(sj_data *args, const double *settings) {
    sj_tensor *tensors[] = {random_tensor(SJ_F32, -1, 1, SIZES(ROWS, WIDTH)),
                            random_tensor(SJ_F32, 0, 0, SIZES(ROWS, WIDTH)),
                            random_tensor(SJ_F32, -1, 1, SIZES(20, WIDTH)),
                            random_tensor(SJ_I64, 1, ROWS, SIZES(20)), tensor_of(SJ_F32, SCALAR, VALUES(0))};
    for (int i = 0; i < 5; i++) args[i] = sj_data_tensor(tensors[i]);
    for (int i = 0; i < 3; i++) args[5 + i] = sj_data_tensor(tensor_of(SJ_F64, SCALAR, &settings[i]));
}

static void assert_as_if_dense(sj_traced_fn *rule) {
    const char *log = capture_log("plan");
    sj_function *dense = test_function(rule, &(int){0}, NULL, 2, false),
                *sparse = test_function(rule, NULL, NULL, 2, false);
    const double settings[][3] = {
        {0.1, 1e-10, 0}, {0.1, 1e-10, 0.5}, {0.1, 0, 0}, {0.1, 1e-60, 0}, {1e60, 1e-10, 0}};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        sj_data args[8], twins[8];
        make_arguments(args, settings[i]);
        for (int j = 0; j < 8; j++) twins[j] = sj_data_tensor(keep(sj_tensor_clone(args[j].tensor)));
        ASSERT_OK(sj_call(dense, twins, 8, NULL));
        if (i == 0) cr_assert_eq(count_pieces(log, " if "), 0);
        ASSERT_OK(sj_call(sparse, args, 8, NULL));
        for (int j = 0; j < 2; j++)
            assert_tensors_close(args[j].tensor, twins[j].tensor, 0, "a table or its sums");
    }
    cr_assert_gt(count_pieces(log, " if "), 0);
}

Test(resting, adagrad_gives_what_the_dense_update_does) {
    assert_as_if_dense(adagrad);
}

Test(resting, sgd_gives_what_the_dense_update_does) {
    assert_as_if_dense(sgd);
}

Test(resting, on_every_cpu) {
    sj_data args[8];
    make_arguments(args, VALUES(0.1, 1e-10, 0));
    assert_compiles(adagrad, NULL, args, 8, 1e-6);
}

Test(resting, a_decay_of_zero_keeps_an_infinite_parameter) {
    sj_data args[8];
    make_arguments(args, VALUES(0.1, 1e-10, 0));
    sj_tensor_set(args[0].tensor, 0, -INFINITY);
    ASSERT_OK(sj_call(test_function(sgd, &(int){0}, NULL, 1, false), args, 8, NULL));
    cr_assert_eq(sj_tensor_get(args[0].tensor, 0), -INFINITY);
}

TRACED(masked_update) {
    return sj_copy(args[0], sj_where(args[2], args[1], args[0]));
}

Test(resting, a_mask_may_be_bools_or_bytes) {
    for (sj_dtype dtype = SJ_BOOL; dtype <= SJ_U8; dtype++) {
        sj_data mask = sj_data_tensor(random_tensor(dtype, 0, 0, SIZES(77)));
        for (int i = 3; i < 77; i += 36) sj_tensor_set(mask.tensor, i, 2);
        assert_compiles(masked_update, NULL, ARGS(RANDOM("old", 77), RANDOM("new", 77), mask), 0);
    }
}
