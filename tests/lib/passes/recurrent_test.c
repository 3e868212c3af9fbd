// The passes that keep an unrolled recurrent cell cheap: forward_stores and concatenate_along_k.
#include <string.h>

#include "tests/support/compiled.h"

#define REALS(...) sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(__VA_ARGS__)))

enum { ROUNDS = 4, WIDTH = 24 };

TRACED(cell) {
    sj_value weight = sj_requires_grad(args[0]), state = args[1];
    for (int round = 0; round < ROUNDS; round++) state = sj_sigmoid(sj_op("aten.linear", state, weight));
    return sj_gradient(sj_sum(state), weight);
}

TRACED(gates) {
    sj_value all = sj_exp(args[0]), low = sj_slice(all, 1, 0, 5), high = sj_slice(all, 1, 5, 10);
    sj_op("aten.sigmoid_", low);
    sj_op("aten.neg_", high);
    // The last operand has the geometry of the others, but straddles both.
    return *(bool *)user ? sj_add(sj_mul(low, high), sj_slice(all, 1, 3, 8)) : sj_mul(low, high);
}

typedef struct Tally {
    const char *name;
    int count;
} Tally;

static void tally(const char *topic, const char *message, void *user) {
    Tally *found = user;
    for (const char *at = strstr(message, found->name); at; at = strstr(at + 1, found->name)) found->count++;
}

static int count_primitives(const char *name, sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    Tally found = {name};
    ASSERT_OK(sj_context_set_log(test_context(), "primitives", tally, &found));
    ASSERT_OK(sj_call(test_function(fn, user, NULL, 1, false), args, count, NULL));
    ASSERT_OK(sj_context_set_log(test_context(), "", NULL, NULL));
    return found.count;
}

Test(recurrent, a_shared_weight_gets_one_deep_product) {
    sj_data args[] = {REALS(WIDTH, WIDTH), REALS(3, WIDTH)};
    cr_assert_eq(count_primitives("stepjit.product.", cell, NULL, args, 2), ROUNDS + (ROUNDS - 1) + 1);
    assert_compiles(cell, NULL, args, 2, 1e-5);
}

Test(recurrent, chunks_that_are_updated_in_place_copy_nothing) {
    sj_data x = REALS(7, 10);
    cr_assert_eq(count_primitives("stepjit.overwrite.", gates, &(bool){false}, &x, 1), 0);
    cr_assert_eq(count_primitives("stepjit.overwrite.", gates, &(bool){true}, &x, 1), 2);
    assert_compiles(gates, &(bool){false}, &x, 1, 1e-6);
    assert_compiles(gates, &(bool){true}, &x, 1, 1e-6);
}
