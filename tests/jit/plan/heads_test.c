// A wide head and its loss, a block of rows at a time.
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

#define REALS(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))
#define LABELS(classes, ...) sj_data_tensor(random_tensor(SJ_I64, 0, classes, SIZES(__VA_ARGS__)))

typedef enum Loss { PLAIN, SHIFTED, SMOOTHED, GATHERED, SQUARED, KEPT, LOSSES } Loss;

// The arguments are tokens, labels, a table that is also the head's weight, and a bias.
static sj_value train(const sj_value *args, Loss kind) {
    sj_value table = sj_requires_grad(args[2]), bias = sj_requires_grad(args[3]), classes = sj_size(table, 0);
    sj_value logits = sj_op("aten.linear", sj_tanh(sj_op("aten.embedding", table, args[0])), table, bias),
             labels = args[1], scores = sj_to(logits, SJ_F32);
    if (kind == SHIFTED) {
        scores = sj_op("aten.slice.Tensor", scores, 1, 0, -1);
        labels = sj_op("aten.slice.Tensor", labels, 1, 1);
    }
    sj_value loss = kind == GATHERED ? sj_mean(sj_op("aten.gather", sj_op("aten.log_softmax.int", scores, -1),
                                                     -1, sj_op("aten.unsqueeze", labels, -1)))
                                     : sj_op("aten.cross_entropy_loss",
                                             sj_op("aten.reshape", scores, sj_list(-1, classes)),
                                             sj_op("aten.reshape", labels, sj_list(-1)), sj_none(), 1, 3,
                                             kind == SMOOTHED ? 0.1 : 0.0);
    if (kind == SQUARED) loss = sj_mul(loss, loss); // whose gradient waits for all the rows
    return sj_tuple(kind == KEPT ? logits : loss, sj_gradient(loss, sj_tuple(table, bias)));
}

TRACED(step) {
    return train(args, *(const Loss *)user);
}

TRACED(plain_step) {
    return train(args, PLAIN);
}

TRACED(shifted_step) {
    return train(args, SHIFTED);
}

TRACED(gathered_step) {
    return train(args, GATHERED);
}

#define INPUTS(dtype, batch, length, classes, width)                                                   \
    ARGS(LABELS(classes, batch, length), LABELS(classes, batch, length), REALS(dtype, classes, width), \
         REALS(dtype, classes))

Test(heads, the_logits_are_never_all_in_memory) {
    enum { BATCH = 8, LENGTH = 256, CLASSES = 6000 };
    sj_traced_fn *const steps[] = {plain_step, shifted_step, gathered_step};
    for (int i = 0; i < COUNT_OF(steps); i++)
        cr_assert_lt(workspace_bytes(plan_of(steps[i], INPUTS(SJ_F32, BATCH, LENGTH, CLASSES, 64))),
                     (int64_t)sizeof(float) * BATCH * LENGTH * CLASSES / 2, "step %d", i);
}

Test(heads, blocks_give_the_results_of_the_whole) {
    for (Loss kind = PLAIN; kind < LOSSES; kind++) {
        for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
            sj_function *function = test_function(step, &kind, NULL, 3, is_dynamic);
            function->target.large_bytes = 16;
            function->target.long_side = 2;
            assert_matches_reference(function, INPUTS(SJ_F32, 5, 7, 41, 4), 1e-5);
            assert_matches_reference(function, INPUTS(SJ_F32, 11, 9, 41, 4), 1e-5);
            if (is_dynamic) cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1, "loss %d", kind);
            assert_matches_reference(function, INPUTS(SJ_F32, 1, 2, 41, 4), 1e-5);
            assert_matches_reference(function, INPUTS(SJ_BF16, 5, 7, 41, 4), 2e-2);
        }
    }
}
