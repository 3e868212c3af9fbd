// Faults that have been reported against PyTorch's tracing tools, each with the result that it should
// have.
#include <math.h>
#include <string.h>

#include "jit/pipeline.h"
#include "lib/graph/owner.h"
#include "tests/support/compiled.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"

// An optimizer's step inside a profiler range.

typedef struct Training {
    sj_module *model, *linear;
    sj_optimizer *optimizer;
    bool is_profiled;
} Training;

static Training *training_create(bool is_profiled) {
    ASSERT_OK(sj_seed(test_context(), 1));
    Training *training =
        NEW(test_arena(), Training, sj_model_create(test_context()), .is_profiled = is_profiled);
    keep_object((void (*)(void *))sj_model_destroy, training->model);
    training->linear = sj_add_linear(training->model, "linear", 5, 5, NULL);
    training->optimizer = sj_optimizer_create(training->model, "sgd", SJ_SETTINGS({"lr", 0.1}));
    cr_assert(training->optimizer, "%s", sj_last_error());
    return training;
}

TRACED(training_step) {
    const Training *training = user;
    sj_backward(sj_sum(sj_relu(sj_linear(training->linear, args[0]))));
    sj_value range = training->is_profiled ? sj_range_begin("Optimizer.step#SGD.step") : sj_none();
    sj_optimizer_step(t, training->optimizer);
    if (training->is_profiled) sj_range_end(range);
    return sj_list(sj_module_tensor(training->model, "linear.weight"),
                   sj_module_tensor(training->model, "linear.bias"));
}

Test(reports, an_optimizer_step_in_a_range_traces_replays_and_compiles) {
    sj_data x = F32(3, 5);
    Training *eager = training_create(false), *replayed = training_create(true),
             *compiled = training_create(true);
    sj_tensor *initial = keep(sj_tensor_clone(sj_module_tensor(eager->model, "linear.bias")));
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, training_step, replayed, &x, 1);
    sj_node *begin = call_named(graph, "_record_function_enter_new"), *end = NULL;
    cr_assert(sj_type_kind(sj_node_type(begin)) == SJ_KIND_HANDLE && sj_node_users(begin, &end, 1) == 1);
    cr_assert_eq(end, call_named(graph, "_record_function_exit"));
    sj_function *function =
        test_function(sj_graph_run, traced(SJ_TRACE_FAKE, training_step, compiled, &x, 1), NULL, 2, false);
    for (int step = 0; step < 3; step++) {
        sj_data expected = evaluated(training_step, eager, &x, 1),
                actual = evaluated(sj_graph_run, graph, &x, 1);
        assert_data_close(&actual, &expected, 0, "replayed");
        ASSERT_OK(sj_call(function, &x, 1, &actual));
        assert_data_close(&actual, &expected, 1e-5, "compiled");
        sj_data_release(&actual);
    }
    cr_assert(memcmp(sj_tensor_data(initial), sj_tensor_data(sj_module_tensor(eager->model, "linear.bias")),
                     5 * sizeof(float)) != 0);
}

static const char *stage_of(sj_graph *graph, const char *stage) {
    Text text = {test_arena()};
    pipeline_show(
        &(Compilation){test_context(), test_arena(), target_for_jit(test_arena(), NULL), NULL, graph->graph},
        stage, &text);
    return text_string(&text);
}

Test(reports, a_range_names_the_kernels_and_changes_no_code) {
    sj_data x = F32(3, 5);
    sj_graph *plain = traced(SJ_TRACE_FAKE, training_step, training_create(false), &x, 1);
    sj_graph *profiled = traced(SJ_TRACE_FAKE, training_step, training_create(true), &x, 1);
    cr_assert(strstr(stage_of(profiled, "plan"), "Optimizer.step#SGD.step"), "%s",
              stage_of(profiled, "plan"));
    const char *suffix = "_in_Optimizer_step_SGD_step";
    char *code = (char *)stage_of(profiled, "ssa");
    cr_assert(strstr(code, suffix), "no function has the name that a profiler would show");
    for (char *at = code; (at = strstr(at, suffix));)
        memmove(at, at + strlen(suffix), strlen(at + strlen(suffix)) + 1);
    cr_assert_str_eq(code, stage_of(plain, "ssa"));
}

// Learning rates that a scheduler changes on every step.

Test(reports, a_scheduler_over_two_groups_recompiles_nothing) {
    sj_data x = F32(3, 5);
    Training *trainings[] = {training_create(false), training_create(false), training_create(false)};
    sj_scheduler *schedulers[COUNT_OF(trainings)];
    for (int i = 0; i < COUNT_OF(trainings); i++) {
        ASSERT_OK(sj_optimizer_add_group(trainings[i]->optimizer, "*.bias", SJ_SETTINGS({"lr", 0.01})));
        schedulers[i] =
            sj_scheduler_create(trainings[i]->optimizer, "exponential", SJ_SETTINGS({"gamma", 0.5}));
    }
    sj_function *functions[] = {test_function(training_step, trainings[1], NULL, 1, false),
                                test_function(sj_graph_run,
                                              traced(SJ_TRACE_FAKE, training_step, trainings[2], &x, 1), NULL,
                                              1, false)};
    for (int step = 0; step < 6; step++) {
        sj_data expected = evaluated(training_step, trainings[0], &x, 1), actual;
        for (int i = 0; i < COUNT_OF(functions); i++) {
            ASSERT_OK(sj_call(functions[i], &x, 1, &actual));
            assert_data_close(&actual, &expected, 1e-5, "the parameters");
            sj_data_release(&actual);
        }
        for (int i = 0; i < COUNT_OF(schedulers); i++) ASSERT_OK(sj_scheduler_step(schedulers[i]));
    }
    cr_assert_float_eq(sj_optimizer_get(trainings[2]->optimizer, 1, "lr"), 0.01 / 64, 1e-12);
    cr_assert(sj_function_count(functions[0], SJ_COUNT_COMPILES) == 1 &&
              sj_function_count(functions[1], SJ_COUNT_COMPILES) == 1);
}

// Metadata for a call that gives a tuple of lists.

enum { PARAMETERS = 10, LISTS = 6 };

TRACED(fused_adam) {
    return sj_op("aten._fused_adam", args[0], args[1], args[2], args[3], args[4], args[5],
                 sj_named("lr", 0.1), sj_named("beta1", 0.9), sj_named("beta2", 0.999),
                 sj_named("weight_decay", 0.01), sj_named("eps", 1e-8), sj_named("amsgrad", false),
                 sj_named("maximize", false));
}

// The update as Adam's paper has it, for the first element of each of the lists' tensors.
static void check_adam(const sj_data *args, const sj_data *result, int i) {
    double given[LISTS];
    for (int list = 0; list < LISTS; list++) given[list] = sj_tensor_get(args[list].items[i].tensor, 0);
    double grad = given[1] + 0.01 * given[0], mean = 0.9 * given[2] + 0.1 * grad,
           square = 0.999 * given[3] + 0.001 * grad * grad;
    double move = 0.1 * mean / (1 - pow(0.9, given[5])) / (sqrt(square / (1 - pow(0.999, given[5]))) + 1e-8);
    const double expected[] = {given[0] - move, given[1], mean, square};
    for (int list = 0; list < COUNT_OF(expected); list++)
        cr_assert_float_eq(sj_tensor_get(result->items[list].items[i].tensor, 0), expected[list], 1e-5);
    assert_data_close(&result->items[4].items[i], &args[4].items[i], 0, "the unused list");
}

Test(reports, every_node_of_fused_adam_has_metadata_and_the_graph_compiles) {
    sj_data tensors[LISTS][PARAMETERS], args[LISTS], result;
    for (int list = 0; list < LISTS; list++) {
        for (int i = 0; i < PARAMETERS; i++)
            tensors[list][i] = sj_data_tensor(list == 5 ? random_tensor(SJ_I64, 1, 9, SCALAR)
                                                        : random_tensor(SJ_F32, 0.1, 1, SIZES(10, 10)));
        args[list] = sj_data_nest(SJ_KIND_LIST, tensors[list], PARAMETERS);
    }
    sj_graph *graph = traced(SJ_TRACE_FAKE, fused_adam, NULL, args, LISTS);
    int kinds[SJ_KIND_HANDLE + 1] = {0};
    for (sj_node *node = sj_graph_first(graph); sj_node_next(node); node = sj_node_next(node))
        kinds[sj_type_kind(sj_node_type(node))]++;
    cr_assert(kinds[SJ_KIND_NONE] == 0 && kinds[SJ_KIND_TUPLE] == 1 && kinds[SJ_KIND_LIST] == 5 &&
              kinds[SJ_KIND_TENSOR] == 60 + 50);
    const sj_type *whole = sj_node_type(call_named(graph, "_fused_adam"));
    cr_assert(sj_type_count(whole) == 5 && sj_type_size(sj_type_item(sj_type_item(whole, 4), 9), 1) == 10);

    ASSERT_OK(sj_call(test_function(sj_graph_run, graph, NULL, 2, false), args, LISTS, &result));
    for (int i = 0; i < PARAMETERS; i++) check_adam(args, &result, i);
    sj_data_release(&result);

    ((Node *)call_named(graph, "_fused_adam"))->type = NULL;
    assert_fails(sj_graph_lint(graph), SJ_ERROR_INTERNAL, "has no metadata");
}

// A leaf function in a pattern or a replacement.

static sj_status pass_on(const sj_data *args, sj_data *results, void *calls) {
    ++*(int *)calls;
    for (int64_t i = 0; i < sj_tensor_numel(args[0].tensor); i++)
        sj_tensor_set(results[0].tensor, i, sj_tensor_get(args[0].tensor, i));
    return SJ_OK;
}

TRACED(my_func) {
    return sj_op("my_func", args[0]);
}
TRACED(my_func_2) {
    return sj_mul(args[0], 2);
}
TRACED(model) {
    return sj_add(args[0], my_func(t, args, NULL));
}
TRACED(negated_leaf) {
    return sj_neg(my_func(t, args, NULL));
}

static void assert_gives(sj_graph *graph, const char *calls, sj_tensor *expected) {
    sj_data result;
    ASSERT_CALLS(graph, calls);
    ASSERT_OK(sj_call(test_function(sj_graph_run, graph, NULL, 1, false), ARGS(sj_data_tensor(VECTOR(1, 2))),
                      &result));
    assert_tensors_close(keep(result.tensor), expected, 0, calls);
}

Test(reports, a_leaf_stays_a_leaf_as_or_inside_a_pattern_or_a_replacement) {
    int calls = 0;
    ASSERT_OK(sj_leaf_register(test_context(), SJ_LEAF(.schema = "my_func(Tensor x) -> Tensor",
                                                       .run = pass_on, .has_effects = true, .user = &calls)));
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, model, NULL, ARGS(F32(2)));
    assert_gives(graph, "my_func add", VECTOR(2, 4));
    ASSERT_OK(sj_replace_pattern(graph, SJ_REWRITE(.pattern = my_func, .replacement = my_func_2, .count = 1),
                                 NULL));
    assert_gives(graph, "mul add", VECTOR(3, 6));
    ASSERT_OK(sj_replace_pattern(
        graph, SJ_REWRITE(.pattern = my_func_2, .replacement = negated_leaf, .count = 1), NULL));
    assert_gives(graph, "my_func neg add", VECTOR(0, 0));
    ASSERT_OK(sj_replace_pattern(
        graph, SJ_REWRITE(.pattern = negated_leaf, .replacement = my_func, .count = 1), NULL));
    assert_gives(graph, "my_func add", VECTOR(2, 4));
    cr_assert_eq(calls, 3, "once in each call that has it, and never while tracing or rewriting");
}

static sj_graph *parsed(const char *text) {
    return keep_graph(sj_graph_parse(test_context(), "test.fx", text, strlen(text)));
}

Test(reports, a_name_that_nobody_defined_is_a_leaf_that_can_be_rewritten) {
    sj_graph *graph = parsed(
        "def forward(self, x):\n    noise = noisy(x, scale = 2)\n    add = x + noise\n    return add\n");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(2)), NULL), SJ_ERROR_UNSUPPORTED,
                 "'noisy' is neither");
    sj_graph *copy = keep_graph(sj_graph_copy(graph)),
             *pattern = parsed("def forward(self, y, s):\n    return noisy(y, scale = s)\n");
    ASSERT_OK(sj_replace_pattern(
        graph,
        SJ_REWRITE(.pattern_graph = pattern,
                   .replacement_graph = parsed("def forward(self, y, s):\n    return y * s\n")),
        NULL));
    assert_gives(graph, "mul add", VECTOR(3, 6));

    int calls = 0;
    ASSERT_OK(sj_leaf_register(test_context(),
                               SJ_LEAF(.schema = "noisy(Tensor x, int seed=0, int scale=1) -> Tensor",
                                       .run = pass_on, .user = &calls)));
    assert_gives(copy, "noisy add", VECTOR(2, 4));
    graph = traced(SJ_TRACE_FAKE, sj_graph_run, copy, ARGS(F32(2)));
    ASSERT_OK(
        sj_replace_pattern(graph, SJ_REWRITE(.pattern_graph = pattern, .replacement = my_func_2), NULL));
    assert_gives(graph, "mul add", VECTOR(3, 6));
}
