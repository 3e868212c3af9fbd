// What a release has stored opens in every later one, and a format that is still to come is refused.
//
// stepjit 0.1.0 wrote the files in format1/ from the functions and the model here. Never write them again.
#include <string.h>

#include "tests/support/exported.h"
#include "tests/support/graphs.h"

#define FORMAT1 TESTS_DIRECTORY "/release/format1"

// Graphs

static sj_tensor *counting(int rank, const int64_t *sizes, const int64_t *strides) {
    return keep(sj_tensor_view(VECTOR(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12), rank, sizes, strides, 0));
}

// It takes ({"x": f32[n, 3], "scale": number}, the same x, a random state).
TRACED(stored_function) {
    sj_use_random_state(args[2]);
    sj_value x = sj_item(args[0], "x");
    sj_value y = sj_matmul(sj_mul(x, sj_item(args[0], "scale")), counting(SIZES(3, 2), (int64_t[]){1, 3}));
    if (sj_read_bool(sj_lt(2, sj_size(x, 0)))) y = sj_add(y, sj_literal(VECTOR(0.5, -0.5)));
    y = sj_op("aten.gelu", sj_add(y, sj_storage_offset(x)), sj_named("approximate", "tanh"));
    sj_op("aten.mul_.Tensor", sj_slice(args[1], 0, 1, sj_none()), 2);
    return sj_dict(sj_named("y", sj_to(y, SJ_F64)),
                   sj_named("more", sj_list(sj_op("aten.rand_like", x), sj_numel(x), sj_none())));
}

static const sj_data *stored_arguments(int64_t rows) {
    sj_data x = sj_data_tensor(counting(SIZES(rows, 3), NULL));
    const sj_data items[] = {sj_data_named("x", x), sj_data_named("scale", sj_data_float(0.125))};
    const sj_data args[] = {sj_data_nest(SJ_KIND_DICT, arena_copy(test_arena(), items, sizeof items), 2), x,
                            sj_data_tensor(tensor_of(SJ_I64, SIZES(2), VALUES(7, 0)))};
    return arena_copy(test_arena(), args, sizeof args);
}

Test(format1, a_graph_computes_what_it_did) {
    sj_graph *graph = keep_graph(sj_graph_load(test_context(), FORMAT1 "/graph.fx"));
    const sj_data *given = stored_arguments(4), *same = stored_arguments(4);
    sj_data actual = evaluated(sj_graph_run, graph, given, 3),
            expected = evaluated(stored_function, NULL, same, 3);
    assert_data_close(&actual, &expected, 0, "the result");
    for (int i = 0; i < 3; i++) assert_data_close(&given[i], &same[i], 0, "an argument");

    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, stored_arguments(2), 3, NULL),
                 SJ_ERROR_SHAPE, "holds only where 2 < s0");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(given[0], same[1], given[2]), NULL),
                 SJ_ERROR_ARGUMENT, "one tensor");
}

// It adds 10 times its second argument to its first, and then sums the second.
Test(format1, a_functional_graph_keeps_its_overlaps) {
    sj_graph *graph = keep_graph(sj_graph_load(test_context(), FORMAT1 "/overlaps.fx"));
    sj_tensor *whole = VECTOR(1, 2, 3);
    sj_data first = sj_data_tensor(keep(sj_tensor_narrow(whole, 0, 0, 2))),
            second = sj_data_tensor(keep(sj_tensor_narrow(whole, 0, 1, 2)));
    cr_assert_eq(sj_tensor_get(evaluated(sj_graph_run, graph, ARGS(first, second)).tensor, 0), 35);
    assert_tensors_close(whole, VECTOR(21, 32, 3), 0, "the memory");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(first, F32(2)), NULL),
                 SJ_ERROR_ARGUMENT, "overlap");
}

// Checkpoints and exported states

// Every kind of optimizer with all its states, and every kind of scheduler.
static const struct {
    const char *optimizer;
    const sj_setting *settings;
    const char *scheduler;
    const sj_setting *schedule;
} KINDS[] = {
    {"sgd", SJ_SETTINGS({"momentum", 0.9}), "step", SJ_SETTINGS({"step_size", 1})},
    {"adam", SJ_SETTINGS({"amsgrad", true}), "multi_step", SJ_SETTINGS({"milestones", 1})},
    {"adamw", NULL, "one_cycle", SJ_SETTINGS({"max_lr", 0.1}, {"total_steps", 9})},
    {"adagrad", NULL, "exponential", SJ_SETTINGS({"gamma", 0.5})},
    {"rmsprop", SJ_SETTINGS({"momentum", 0.5}, {"centered", true}), "linear"},
    {"adadelta", NULL, "constant"},
    {"adamax", NULL, "polynomial"},
    {"nadam", NULL, "cosine", SJ_SETTINGS({"T_max", 9})},
    {"radam", NULL, "warm_restarts", SJ_SETTINGS({"T_0", 9})},
    {"sgd", NULL, "plateau"},
};

typedef struct Net {
    sj_module *model, *norm, *layers[COUNT_OF(KINDS)];
    sj_optimizer *optimizers[COUNT_OF(KINDS)];
    sj_scheduler *schedulers[COUNT_OF(KINDS)];
} Net;

static Net *new_net(void) {
    Net *net = NEW(test_arena(), Net, sj_model_create(test_context()));
    keep_object((void (*)(void *))sj_model_destroy, net->model);
    net->norm = sj_add_batch_norm(net->model, "norm", 2, NULL);
    ASSERT_OK(sj_module_register(net->model, "tied", SJ_PARAMETER, sj_module_tensor(net->norm, "weight")));
    ASSERT_OK(sj_module_register(net->model, "epoch", SJ_PROGRESS, tensor_of(SJ_I64, SCALAR, VALUES(0))));
    for (int i = 0; i < COUNT_OF(KINDS); i++) {
        net->layers[i] = sj_add_linear(net->model, format(test_arena(), "layers.%d", i), 2, 2, NULL);
        net->optimizers[i] = sj_optimizer_create(net->layers[i], KINDS[i].optimizer, KINDS[i].settings);
        if (i == 0) ASSERT_OK(sj_optimizer_add_group(net->optimizers[i], "bias", NULL));
        net->schedulers[i] = sj_scheduler_create(net->optimizers[i], KINDS[i].scheduler, KINDS[i].schedule);
        cr_assert(net->schedulers[i], "%s", sj_last_error());
    }
    return net;
}

TRACED(train_net) {
    const Net *net = user;
    sj_value x = sj_batch_norm(net->norm, sj_op("aten.randn", sj_list(4, 2))), loss = sj_float(0);
    for (int i = 0; i < COUNT_OF(KINDS); i++)
        loss = sj_add(loss, sj_sum(sj_tanh(sj_linear(net->layers[i], x))));
    sj_backward(loss);
    sj_accumulate_grad(net->norm);
    for (int i = 0; i < COUNT_OF(KINDS); i++) sj_optimizer_step(t, net->optimizers[i]);
    return sj_none();
}

static void assert_holds_all(const char *saved_name, const char *fixture_path, int count) {
    Safetensors saved = test_safetensors(saved_name), fixture = safetensors_load(test_arena(), fixture_path);
    cr_assert_eq(fixture.tensors.count, count, "%d", fixture.tensors.count);
    FOR_EACH (entry, fixture.tensors) {
        cr_assert(safetensors_find(&saved, entry->name), "%s is lost", entry->name);
        assert_tensors_close(safetensors_find(&saved, entry->name), entry->tensor, 0, entry->name);
    }
}

Test(format1, a_checkpoint_loads_whole_and_trains_on) {
    Net *net = new_net();
    ASSERT_OK(sj_checkpoint_load(net->model, FORMAT1 "/checkpoint.safetensors"));
    ASSERT_OK(sj_checkpoint_save(net->model, test_path("again")));
    assert_holds_all("again", FORMAT1 "/checkpoint.safetensors", 183);
    cr_assert_eq(sj_tensor_get(sj_module_tensor(net->model, "epoch"), 0), 5);
    cr_assert_eq(sj_optimizer_get(net->optimizers[3], 0, "lr"), 0.01 * 0.5 * 0.5);
    ASSERT_OK(sj_evaluate(test_context(), train_net, net, NULL, 0, NULL));
    for (int i = 0; i < COUNT_OF(KINDS); i++) cr_assert_eq(sj_scheduler_steps(net->schedulers[i]), 2);
    cr_assert_eq(sj_tensor_get(sj_optimizer_state(net->optimizers[1], "weight", "step"), 0), 3);
}

// Builds tests/exported/load.c around the step.
static Net *export_net(void) {
    Net *net = new_net();
    ASSERT_OK(sj_export(function_to_export(train_net, net), test_path("step.o"), NULL, 0,
                        SJ_EXPORT_OPTIONS(.model = net->model, .embed_state = true)));
    assert_succeeds(shell(HOST_CC " $EXPORTED/load.c step.o -o load"));
    return net;
}

Test(format1, an_exported_state_loads_whole) {
    Net *net = export_net();
    assert_succeeds(shell("./load strict '" FORMAT1 "/state.safetensors'"));
    assert_holds_all("after.safetensors", FORMAT1 "/state.safetensors", 185);
    ASSERT_OK(sj_weights_load(net->model, FORMAT1 "/state.safetensors", NULL));
    cr_assert_eq(sj_tensor_get(sj_module_tensor(net->norm, "num_batches_tracked"), 0), 1);
}

// A copy of a fixture whose version is 2.
static const char *from_the_future(const char *name, const char *before_version) {
    assert_succeeds(
        shell("LC_ALL=C sed 's/%s1/%s2/' '" FORMAT1 "/%s' >%s", before_version, before_version, name, name));
    return test_path(name);
}

Test(format1, later_formats_are_refused) {
    cr_assert_null(sj_graph_load(test_context(), from_the_future("graph.fx", "format ")));
    assert_fails(sj_last_status(), SJ_ERROR_IO,
                 "is in format 2, but stepjit " SJ_VERSION " reads formats up to 1");

    Net *net = export_net();
    const char *const files[][3] = {{"checkpoint.safetensors", "stepjit.checkpoint\":\"", "checkpoint"},
                                    {"state.safetensors", "stepjit.state\":\"", "state"}};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const char *path = from_the_future(files[i][0], files[i][1]),
                   *message = format(test_arena(), "the %s is in format 2, but", files[i][2]);
        assert_fails(sj_checkpoint_load(net->model, path), SJ_ERROR_IO, message);
        assert_fails(sj_weights_load(net->model, path, NULL), SJ_ERROR_IO, message);
        assert_exits(shell("./load matching %s", files[i][0]), 3, message);
    }
}
