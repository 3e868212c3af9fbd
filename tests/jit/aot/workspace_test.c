// The bound on an exported step's workspace, and the plans that keep to a limit.
#include <stdlib.h>
#include <string.h>

#include "lib/train/checkpoint.h"
#include "tests/support/exported.h"

enum { BATCH = 16, CHANNELS = 6, CLASSES = 4 };

typedef struct Net {
    sj_module *model, *layers[4];
    sj_optimizer *adam;
    sj_function *step;
    sj_data args[2];
} Net;

static sj_value finish_step(sj_trace *t, const Net *net, sj_value features, sj_value labels) {
    sj_value loss = sj_cross_entropy(sj_linear(net->layers[3], features), labels);
    sj_backward(loss);
    sj_optimizer_step(t, net->adam);
    return loss;
}

TRACED(cnn_step) {
    const Net *net = user;
    sj_value x = sj_relu(sj_batch_norm(net->layers[1], sj_conv(net->layers[0], args[0])));
    return finish_step(t, net, sj_mean_over(sj_relu(sj_conv(net->layers[2], x)), 2), args[1]);
}

TRACED(gru_step) {
    const Net *net = user;
    sj_value outputs = sj_item(sj_gru(net->layers[0], sj_transpose(args[0], 1, 2)), 0);
    return finish_step(t, net, sj_op("aten.select.int", outputs, 1, -1), args[1]);
}

static Net *make_net(bool is_recurrent, int64_t length, int64_t most_batch) {
    Net *net = NEW(test_arena(), Net, sj_model_create(test_context()));
    keep_object((void (*)(void *))sj_model_destroy, net->model);
    if (is_recurrent) {
        net->layers[0] = sj_add_gru(net->model, "gru", CHANNELS, 32, SJ_SETTINGS({"batch_first", true}));
    } else {
        const sj_setting *window = SJ_SETTINGS({"kernel_size", 3}, {"padding", 1}, {"bias", false});
        net->layers[0] = sj_add_conv(net->model, "first", 1, CHANNELS, 16, window);
        net->layers[1] = sj_add_batch_norm(net->model, "norm", 16, NULL);
        net->layers[2] = sj_add_conv(net->model, "second", 1, 16, 16, window);
    }
    net->layers[3] = sj_add_linear(net->model, "out", is_recurrent ? 32 : 16, CLASSES, NULL);
    net->adam = sj_optimizer_create(net->model, "adam", NULL);
    net->step = function_to_export(is_recurrent ? gru_step : cnn_step, net);
    ASSERT_OK(
        sj_function_declare(net->step, "*", 0, SJ_DIMENSION(.name = "batch", .min = 2, .max = most_batch)));
    net->args[0] =
        sj_data_named("x", sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(BATCH, CHANNELS, length))));
    net->args[1] = sj_data_named("labels", sj_data_tensor(random_tensor(SJ_I64, 0, CLASSES, SIZES(BATCH))));
    for (int i = 0; i < 2; i++) {
        const Array *array = &net->args[i].tensor->array;
        file_replace(test_path(net->args[i].key), array->data, array_span(array));
    }
    return net;
}

static sj_status export_within(const Net *net, int64_t limit) {
    return sj_export(net->step, test_path("step.o"), net->args, 2,
                     SJ_EXPORT_OPTIONS(.model = net->model, .max_workspace = limit));
}

// Takes two steps in a workspace of just the header's bound, and gives that.
static int64_t train_exported(void) {
    return strtoll(assert_succeeds(shell(HOST_CC " -fopenmp $EXPORTED/bounded.c step.o && ./a.out")), NULL,
                   10);
}

static void assert_as_the_jit(const Net *net, double tolerance) {
    for (int i = 0; i < 2; i++) ASSERT_OK(sj_call(net->step, net->args, 2, NULL));
    Safetensors saved = test_safetensors("after.safetensors"),
                live = checkpoint_contents(test_arena(), net->model, true);
    FOR_EACH (entry, live.tensors)
        assert_tensors_close(safetensors_find(&saved, entry->name), entry->tensor, tolerance, entry->name);
}

static int64_t least_limit(const Net *net) {
    assert_fails(export_within(net, 1000), SJ_ERROR_MEMORY,
                 "does not fit a workspace of 1000 bytes; the least");
    return strtoll(strrchr(sj_last_error(), ' '), NULL, 10);
}

static bool has_microbatches(void) {
    return shell("grep micro-batches step.h").status == 0;
}

Test(exported_workspace, gives_the_same_bits_if_it_only_computes_values_again) {
    Net *net = make_net(false, 64, BATCH);
    ASSERT_OK(export_within(net, INT64_MAX));
    int64_t limit = train_exported() * 9 / 10;
    ASSERT_OK(export_within(net, limit));
    cr_assert(!has_microbatches());
    cr_assert_leq(train_exported(), limit);
    assert_as_the_jit(net, 0);
}

// Batch normalisation needs all samples on each way, so the micro-batches go through several rounds.
Test(exported_workspace, keeps_to_the_least_limit_that_it_names) {
    Net *net = make_net(false, 64, BATCH);
    ASSERT_OK(export_within(net, INT64_MAX));
    int64_t quickest = train_exported(), least = least_limit(net);
    cr_assert_lt(least, quickest / 2);
    assert_fails(export_within(net, least - 1), SJ_ERROR_MEMORY, "the least");
    ASSERT_OK(export_within(net, least));
    cr_assert(has_microbatches());
    cr_assert_eq(train_exported(), least);
    assert_as_the_jit(net, 1e-5);
}

// Eager mode's tensors peak at 1.1 MB in this step.
Test(exported_workspace, is_small_for_a_recurrent_step_without_a_limit) {
    Net *net = make_net(true, 50, BATCH);
    ASSERT_OK(export_within(net, 0));
    cr_assert_lt(train_exported(), 800000);
    assert_as_the_jit(net, 1e-5);
}

Test(exported_workspace, has_no_bound_unless_the_sizes_have) {
    Net *net = make_net(false, 4, 0);
    assert_fails(export_within(net, 1 << 30), SJ_ERROR_ARGUMENT, "unless each dynamic size has a maximum");
    ASSERT_OK(export_within(net, 0));
    assert_exits(shell("grep WORKSPACE_BYTES step.h"), 1, "");
}
