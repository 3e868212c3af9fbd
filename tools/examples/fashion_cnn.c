// Trains a small convolutional network on Fashion-MNIST, with batch norm, dropout and a one-cycle schedule.
#include "example.h"
#include "fashion.h"

enum { EPOCHS = 2, BATCH = 100, STAGES = 2, REPORT_EVERY = 200 };

typedef struct Net {
    sj_module *model, *conv[STAGES], *norm[STAGES], *hidden, *dropout, *out;
    sj_optimizer *adamw;
} Net;

static Net build(sj_context *context) {
    Net net = {made(sj_model_create(context))};
    const int channels[STAGES + 1] = {1, 16, 32}, side = SIDE >> STAGES;
    for (int i = 0; i < STAGES; i++) {
        sj_module *stage = made(sj_module_add(net.model, i ? "stage2" : "stage1"));
        net.conv[i] = made(sj_add_conv(stage, "conv", 2, channels[i], channels[i + 1],
                                       SJ_SETTINGS({"kernel_size", 3}, {"padding", 1}, {"bias", false})));
        net.norm[i] = made(sj_add_batch_norm(stage, "norm", channels[i + 1], NULL));
    }
    net.hidden = made(sj_add_linear(net.model, "hidden", channels[STAGES] * side * side, 128, NULL));
    net.dropout = made(sj_add_dropout(net.model, "dropout", SJ_SETTINGS({"p", 0.1})));
    net.out = made(sj_add_linear(net.model, "out", 128, CLASSES, NULL));
    net.adamw = made(sj_optimizer_create(net.model, "adamw", NULL));
    return net;
}

static sj_value classify(const Net *net, sj_value images) {
    sj_value x = sj_reshape(sj_div(images, 255), -1, 1, SIDE, SIDE);
    for (int i = 0; i < STAGES; i++)
        x = sj_relu(sj_max_pool2d(sj_batch_norm(net->norm[i], sj_conv(net->conv[i], x)), 2));
    x = sj_relu(sj_linear(net->hidden, sj_reshape(x, sj_size(x, 0), -1)));
    return sj_linear(net->out, sj_dropout(net->dropout, x));
}

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    Net *net = user;
    sj_value loss = sj_cross_entropy(classify(net, args[0]), args[1]);
    sj_backward(loss);
    sj_optimizer_step(t, net->adamw);
    return loss;
}

static sj_value predict(sj_trace *t, const sj_value *args, void *net) {
    return sj_argmax(classify(net, args[0]), 1);
}

static void train(sj_function *step, Net *net, Dataset *set) {
    int batches = (set->count + BATCH - 1) / BATCH, steps = EPOCHS * batches;
    sj_scheduler *cycle = made(
        sj_scheduler_create(net->adamw, "one_cycle", SJ_SETTINGS({"max_lr", 5e-3}, {"total_steps", steps})));
    double start = seconds(), loss = 0;
    for (int i = 0; i < steps; i++) {
        if (i % batches == 0) dataset_shuffle(set);
        loss += call_for_number(step, dataset_batch(set, i % batches * BATCH, BATCH), 2);
        check(sj_scheduler_step(cycle));
        if ((i + 1) % REPORT_EVERY) continue;
        printf("step %4d of %d: loss %.4f, %.1f s\n", i + 1, steps, loss / REPORT_EVERY, seconds() - start);
        loss = 0;
    }
}

int main(int argc, char **argv) {
    const char *folder = dataset_folder(argc, argv);
    Dataset training = dataset_read(folder, "train"), test = dataset_read(folder, "t10k");
    sj_context *context = start_logging_compiles();
    Net net = build(context);
    sj_function *step = made(sj_jit(context, train_step, &net, SJ_JIT_OPTIONS(.name = "train_step")));
    sj_function *predictor = made(sj_jit(context, predict, &net, SJ_JIT_OPTIONS(.name = "predict")));

    train(step, &net, &training);
    check(sj_module_set_training(net.model, false));
    printf("test accuracy %.1f%%\n", 100 * dataset_accuracy(&test, predictor));

    sj_function_destroy(step);
    sj_function_destroy(predictor);
    sj_model_destroy(net.model);
    sj_context_destroy(context);
    dataset_free(&training);
    dataset_free(&test);
    return 0;
}
