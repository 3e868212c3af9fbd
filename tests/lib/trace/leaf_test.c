// Leaf functions and opaque handles.
#include <string.h>

#include "lib/base/memory.h"
#include "tests/support/compiled.h"
#include "tests/support/graphs.h"

static sj_status cube(const sj_data *args, sj_data *results, void *calls) {
    ++*(int *)calls;
    for (int64_t i = 0; i < sj_tensor_numel(args[0].tensor); i++) {
        double x = sj_tensor_get(args[0].tensor, i);
        sj_tensor_set(results[0].tensor, i, args[1].real * x * x * x);
    }
    return SJ_OK;
}

static sj_value cube_gradient(sj_trace *t, const sj_value *args, sj_value result, sj_value grad, int arg,
                              void *user) {
    return sj_mul(sj_mul(grad, sj_mul(args[1], 3)), sj_mul(args[0], args[0]));
}

static int calls;

static void register_cube(bool has_effects) {
    ASSERT_OK(sj_leaf_register(test_context(), SJ_LEAF(.schema = "cube(Tensor x, float scale=1.0) -> Tensor",
                                                       .run = cube, .gradient = cube_gradient,
                                                       .has_effects = has_effects, .user = &calls)));
}

TRACED(cubes) {
    return sj_add(sj_op("cube", sj_transpose(args[0], 0, 1), sj_named("scale", 2)), 1);
}

Test(leaf, runs_from_a_graph_but_not_while_it_is_traced) {
    register_cube(false);
    sj_data x = sj_data_tensor(tensor_of(SJ_F32, SIZES(2, 2), VALUES(1, 2, 3, 4))), result;
    sj_graph *graph =
        sj_graph_trace(test_context(), cubes, NULL, &x, 1, SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC));
    cr_assert(graph, "%s", sj_last_error());
    cr_assert_eq(calls, 0);
    ASSERT_OK(sj_evaluate(test_context(), sj_graph_run, graph, &x, 1, &result));
    assert_tensors_close(keep(result.tensor), tensor_of(SJ_F32, SIZES(2, 2), VALUES(3, 55, 17, 129)), 0,
                         "cubes");
    cr_assert_eq(calls, 1);
    sj_graph_destroy(graph);
}

Test(leaf, has_a_gradient) {
    register_cube(false);
    assert_gradients(cubes, NULL, ARGS(sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(2, 3)))));
}

TRACED(repeats_and_wastes) {
    sj_op("cube", sj_neg(args[0]));
    return sj_add(sj_op("cube", args[0]), sj_op("cube", args[0]));
}

static int calls_when_compiled(bool has_effects) {
    register_cube(has_effects);
    sj_data result;
    ASSERT_OK(sj_call(test_function(repeats_and_wastes, NULL, NULL, 2, false),
                      ARGS(sj_data_tensor(VECTOR(1, 2))), &result));
    assert_tensors_close(keep(result.tensor), VECTOR(2, 16), 0, "the sum");
    return calls;
}

Test(leaf, a_pure_one_is_merged_and_dropped) {
    cr_assert_eq(calls_when_compiled(false), 1);
}

Test(leaf, one_with_effects_runs_every_time) {
    cr_assert_eq(calls_when_compiled(true), 3);
}

TRACED(cube_gradients) {
    sj_value x = sj_requires_grad(args[0]), loss = sj_sum(cubes(t, &x, NULL));
    return sj_tuple(loss, sj_gradient(loss, x));
}

Test(leaf, compiles_with_its_gradient) {
    register_cube(false);
    assert_compiles(cube_gradients, NULL, ARGS(F32(5, 3)), 1e-5);
}

typedef struct Log {
    double seen[4];
    int count;
    pthread_t thread;
} Log;

// Notes the first element, and gives the log back with the number of its entries.
static sj_status note(const sj_data *args, sj_data *results, void *user) {
    Log *log = args[0].handle;
    if (strcmp(args[2].handle, "fail") == 0) return sj_fail(SJ_ERROR_IO, "the log is full");
    log->seen[log->count++] = sj_tensor_get(args[1].tensor, 0);
    log->thread = pthread_self();
    results[0].handle = log;
    results[1].integer = log->count;
    return SJ_OK;
}

TRACED(note_shape) {
    return sj_tuple(args[0], 0);
}

TRACED(notes_around_a_write) {
    sj_value first = sj_op("log.note", args[0], args[1]);
    sj_op("aten.add_.Tensor", args[1], sj_item(first, 1));
    return sj_op("log.note", sj_item(first, 0), args[1], (const char *)user);
}

static void register_note(void) {
    ASSERT_OK(sj_leaf_register(
        test_context(), SJ_LEAF(.schema = "log::note(Handle log, Tensor x, str tag='') -> (Handle, int)",
                                .run = note, .shape = note_shape, .has_effects = true)));
}

Test(leaf, handles_and_numbers_pass_through_in_order) {
    register_note();
    sj_function *function = test_function(notes_around_a_write, "second", NULL, 2, false);
    for (int call = 0; call < 3; call++) {
        Log log = {0};
        sj_data args[] = {sj_data_handle(&log), sj_data_tensor(VECTOR(5))}, result;
        ASSERT_OK(call ? sj_call(function, args, 2, &result)
                       : sj_evaluate(test_context(), notes_around_a_write, "second", args, 2, &result));
        cr_assert(log.count == 2 && log.seen[0] == 5 && log.seen[1] == 6 &&
                  pthread_equal(log.thread, pthread_self()));
        cr_assert(result.items[0].kind == SJ_KIND_HANDLE && result.items[0].handle == &log &&
                  result.items[1].integer == 2);
        sj_data_release(&result);
    }
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

TRACED(notes_in_a_constant_log) {
    return notes_around_a_write(t, (sj_value[]){sj_handle(user), args[0]}, "second");
}

Test(leaf, takes_a_handle_that_is_a_constant) {
    register_note();
    Log log = {0};
    ASSERT_OK(sj_call(test_function(notes_in_a_constant_log, &log, NULL, 1, false),
                      ARGS(sj_data_tensor(VECTOR(5))), NULL));
    cr_assert(log.count == 2 && log.seen[1] == 6);
}

Test(leaf, a_failure_has_its_status_and_message_and_changes_no_argument) {
    register_note();
    sj_data args[] = {sj_data_handle(&(Log){0}), sj_data_tensor(VECTOR(5))};
    assert_fails(sj_call(test_function(notes_around_a_write, "fail", NULL, 1, false), args, 2, NULL),
                 SJ_ERROR_IO, "the leaf function 'log.note.default' failed: the log is full");
    cr_assert(strstr(sj_last_error(), "leaf_test.c:"), "%s", sj_last_error());
    cr_assert_eq(sj_tensor_get(args[1].tensor, 0), 5);
}

static sj_status double_all(const sj_data *args, sj_data *results, void *user) {
    for (const sj_data *item = args[0].items; item < args[0].items + args[0].count; item++)
        for (int64_t i = 0; i < sj_tensor_numel(item->tensor); i++)
            sj_tensor_set(item->tensor, i, 2 * sj_tensor_get(item->tensor, i));
    return SJ_OK;
}

TRACED(doubles_a_part) {
    sj_value temporary = sj_neg(args[0]);
    sj_op("double_", sj_list(sj_slice(args[0], 0, 1, 3), temporary));
    return sj_add(args[0], temporary);
}

Test(leaf, may_write_to_its_arguments) {
    ASSERT_OK(sj_leaf_register(test_context(),
                               SJ_LEAF(.schema = "double_(Tensor(a!)[] tensors) -> ()", .run = double_all)));
    ASSERT_CALLS(traced(SJ_TRACE_FAKE, doubles_a_part, NULL, ARGS(F32(3))), "neg slice double_ add");
    sj_data x = sj_data_tensor(VECTOR(1, 2, 3));
    assert_tensors_close(evaluated(doubles_a_part, NULL, &x, 1).tensor, VECTOR(-1, 0, 0), 0, "the sum");
    assert_tensors_close(x.tensor, VECTOR(1, 4, 6), 0, "the argument");
    assert_compiles(doubles_a_part, NULL, &x, 1, 0);
}

Test(leaf, refuses_bad_definitions) {
    register_cube(false);
    const struct {
        const char *schema;
        sj_status status;
        const char *message;
    } cases[] = {
        {"cube(Tensor x) -> Tensor", SJ_ERROR_ARGUMENT, "'cube' is defined already"},
        {"aten::relu(Tensor x) -> Tensor", SJ_ERROR_ARGUMENT, "defined already"},
        {"view(Tensor(a) x) -> Tensor(a)", SJ_ERROR_UNSUPPORTED, "not aliases"},
        {"open(Tensor x", SJ_ERROR_ARGUMENT, "expected a name"},
        {"list(int[] x=[1", SJ_ERROR_ARGUMENT, "expected"},
        {"", SJ_ERROR_ARGUMENT, "expected a name"},
        {NULL, SJ_ERROR_ARGUMENT, "schema is NULL"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(sj_leaf_register(test_context(), SJ_LEAF(.schema = cases[i].schema, .run = cube)),
                     cases[i].status, cases[i].message);
}

Test(leaf, without_a_gradient_it_cannot_be_differentiated) {
    ASSERT_OK(sj_leaf_register(test_context(),
                               SJ_LEAF(.schema = "cube(Tensor x, float scale) -> Tensor", .run = cube)));
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "cube has no gradient", cube_gradients, ARGS(F32(2, 2)));
}
