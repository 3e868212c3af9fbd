// Exported loops whose number of turns depends on data, held to the reference.
#include <stdlib.h>

#include "tests/support/exported.h"
#include "tests/support/text.h"

#define RUN_ONCE HOST_CC " -fopenmp $EXPORTED/once.c step.o -lm && ./a.out"

TRACED(is_small) {
    return sj_lt(sj_sum(sj_mul(args[0], args[0])), 500);
}

TRACED(grow) {
    return sj_add(sj_mul(args[0], 2), sj_tanh(sj_matmul(args[0], *(const sj_value *)user)));
}

// Moves both the first state and the weight against their gradients.
TRACED(descend) {
    sj_value x = sj_requires_grad(sj_detach(args[0])), weight = sj_requires_grad(sj_detach(args[1]));
    sj_backward(sj_mean(sj_while_loop(is_small, grow, &weight, x)));
    sj_value to_x = sj_grad(x), to_weight = sj_grad(weight);
    sj_op("aten.sub_.Tensor", args[0], to_x);
    sj_op("aten.sub_.Tensor", args[1], to_weight);
    return sj_none();
}

static sj_data *state_within(double bound) {
    sj_data state[] = {
        sj_data_named("x", sj_data_tensor(random_tensor(SJ_F64, -bound, bound, SIZES(5, 3)))),
        sj_data_named("weight", sj_data_tensor(random_tensor(SJ_F64, -0.2, 0.2, SIZES(3, 3))))};
    return arena_copy(test_arena(), state, sizeof state);
}

static sj_status export_with(const sj_data *state, int64_t max_turns) {
    return sj_export(function_to_export(descend, NULL), test_path("step.o"), state, 2,
                     SJ_EXPORT_OPTIONS(.state = state, .state_count = 2, .max_turns = max_turns));
}

static void assert_runs_as_the_reference(const sj_data *state) {
    assert_succeeds(shell(RUN_ONCE));
    ASSERT_OK(sj_evaluate(test_context(), descend, NULL, state, 2, NULL));
    Safetensors after = test_safetensors("after.safetensors");
    for (int i = 0; i < 2; i++)
        assert_tensors_close(safetensors_find(&after, state[i].key), state[i].tensor, 1e-9, state[i].key);
}

Test(exported_while, goes_back_through_many_turns_or_none) {
    const double bounds[] = {1e-4, 1, 100};
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        const sj_data *state = state_within(bounds[i]);
        ASSERT_OK(export_with(state, 30));
        assert_runs_as_the_reference(state);
    }
}

Test(exported_while, fails_where_it_needs_more_turns_than_it_has) {
    ASSERT_OK(export_with(state_within(1e-4), 3));
    assert_exits(shell(RUN_ONCE), 1, "the loop has not ended after 3 turns");
}

Test(exported_while, needs_a_bound_for_its_gradient) {
    assert_fails(export_with(state_within(1), 0), SJ_ERROR_ARGUMENT, "give max_turns");
    assert_contains(sj_last_error(), "while_test.c");
    assert_fails(export_with(state_within(1), -1), SJ_ERROR_ARGUMENT, "max_turns cannot be negative");
}

Test(exported_while, is_compiled_from_the_text_of_its_graph) {
    const sj_data *state = state_within(0.01);
    ASSERT_OK(export_with(state, 1)); // for the file of the state
    test_file("step.fx", text_of(traced(SJ_TRACE_FAKE, descend, NULL, state, 2)));
#define COMPILE "stepjit compile step.fx --inputs first.safetensors --state '*' -o step.o "
    assert_exits(shell("mv step.safetensors first.safetensors && " COMPILE), 1, "--max-turns");
    assert_exits(shell(COMPILE "--max-turns many"), 2, "takes a number above 0");
    assert_succeeds(shell(COMPILE "--max-turns 20"));
    assert_runs_as_the_reference(state);
}

#define TEXT(body)                                                                   \
    "def forward(self, x: \"f32[2]\"):\n"                                            \
    "  n, y = torch.ops.higher_order.while_loop(self.test, self.body, (0, x), ())\n" \
    "  return y.sum() + n\n"                                                         \
    "class test:\n def forward(self, n, x):\n  return x.sum() < 1000\n"              \
    "class body:\n def forward(self, n, x):\n  return (n + 1, " body ")\n"

Test(exported_while, carries_a_number_and_needs_no_bound_without_a_gradient) {
    Safetensors inputs = {test_arena()};
    safetensors_add(&inputs, "x", VECTOR(1, 2));
    safetensors_save(&inputs, test_path("first.safetensors"));
    test_file("step.fx", TEXT("x * 2"));
    const char *printed =
        assert_succeeds(shell(COMPILE "&& " HOST_CC " -DHAS_RESULT $EXPORTED/once.c step.o && ./a.out"));
    cr_assert_eq(strtod(printed, NULL), 3 * 512 + 9);
}

TRACED(is_positive) {
    return sj_op("aten.gt.Scalar", sj_sum(args[0]), 0);
}

TRACED(shrink) {
    return sj_mul(args[0], *(const sj_value *)user);
}

// It never ends if the factor is 1.
TRACED(count_and_shrink) {
    sj_value factor = args[1];
    sj_op("aten.add_.Tensor", args[2], 1);
    sj_op("aten.copy_", args[0], sj_while_loop(is_positive, shrink, &factor, args[0]));
    return sj_none();
}

Test(exported_while, is_interrupted_by_a_signal_and_changes_nothing) {
    sj_data state[] = {sj_data_named("x", sj_data_tensor(VECTOR(3, 4))),
                       sj_data_named("factor", sj_data_tensor(VECTOR(1, 1))),
                       sj_data_named("calls", sj_data_tensor(VECTOR(0, 0)))};
    ASSERT_OK(sj_export(function_to_export(count_and_shrink, NULL), test_path("step.o"), state, 3,
                        SJ_EXPORT_OPTIONS(.state = state, .state_count = 3)));
    assert_succeeds(shell(HOST_CC " -fopenmp $EXPORTED/interrupted.c step.o -lm && timeout 60 ./a.out"));
}

Test(exported_while, refuses_a_leaf_function) {
    test_file("step.fx", TEXT("noise(x)"));
    assert_exits(shell("stepjit compile step.fx -o step.o --leaf 'noise(Tensor x) -> Tensor'"), 1,
                 "step.fx:2: while_loop: an exported while_loop cannot hold a leaf function");
}
