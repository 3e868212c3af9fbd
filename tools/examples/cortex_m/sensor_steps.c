// Runs on the host, and exports the two steps of sensor.c into the present folder: `learn`, which trains a
// small convolutional network on a batch of windows, and `classify`, which applies it to one.
#include "../example.h"
#include "sensor.h"

enum { FILTERS = 16, MOST_WORKSPACE = 64 << 10 };

typedef struct Net {
    sj_module *model, *first, *second, *out;
    sj_optimizer *adam;
} Net;

static sj_value scores(const Net *net, sj_value windows) {
    sj_value x = sj_relu(sj_conv(net->first, sj_div(windows, COUNTS_PER_G)));
    return sj_linear(net->out, sj_mean_over(sj_relu(sj_conv(net->second, x)), 2));
}

static sj_value learn(sj_trace *t, const sj_value *args, void *user) {
    const Net *net = user;
    sj_value loss = sj_cross_entropy(scores(net, args[0]), sj_to(args[1], SJ_I64));
    sj_backward(loss);
    sj_optimizer_step(t, net->adam);
    return loss;
}

static sj_value classify(sj_trace *t, const sj_value *args, void *net) {
    return sj_to(sj_argmax(scores(net, args[0]), 1), SJ_U8);
}

static sj_data example(const char *name, sj_dtype dtype, int rank, const int64_t *sizes) {
    return sj_data_named(name, sj_data_tensor(made(sj_tensor_create(dtype, rank, sizes))));
}

int main(void) {
    sj_context *context = made(sj_context_create());
    check(sj_seed(context, 1));
    Net net = {made(sj_model_create(context))};
    net.first = made(
        sj_add_conv(net.model, "first", 1, AXES, FILTERS, SJ_SETTINGS({"kernel_size", 5}, {"stride", 2})));
    net.second = made(sj_add_conv(net.model, "second", 1, FILTERS, FILTERS, SJ_SETTINGS({"kernel_size", 3})));
    net.out = made(sj_add_linear(net.model, "out", FILTERS, CONDITIONS, NULL));
    net.adam = made(sj_optimizer_create(net.model, "adam", SJ_SETTINGS({"lr", 0.01})));

    sj_data batch[] = {example("windows", SJ_I16, 3, (int64_t[]){BATCH, AXES, SAMPLES}),
                       example("conditions", SJ_U8, 1, (int64_t[]){BATCH})};
    sj_function *learner = made(sj_jit(context, learn, &net, NULL));
    check(sj_export(learner, "learn.o", batch, 2,
                    SJ_EXPORT_OPTIONS(.cpu = "cortex-m4", .model = net.model, .embed_state = true,
                                      .results = (const char *[]){"loss", NULL},
                                      .max_workspace = MOST_WORKSPACE)));

    // Without `.model`, the state is just the tensors that the step reads.
    sj_data window = example("window", SJ_I16, 3, (int64_t[]){1, AXES, SAMPLES});
    sj_function *classifier = made(sj_jit(context, classify, &net, NULL));
    check(sj_export(classifier, "classify.o", &window, 1,
                    SJ_EXPORT_OPTIONS(.cpu = "cortex-m4", .results = (const char *[]){"condition", NULL},
                                      .max_workspace = MOST_WORKSPACE)));

    sj_data_release(&window);
    for (int i = 0; i < 2; i++) sj_data_release(&batch[i]);
    sj_function_destroy(classifier);
    sj_function_destroy(learner);
    sj_model_destroy(net.model);
    sj_context_destroy(context);
    return 0;
}
