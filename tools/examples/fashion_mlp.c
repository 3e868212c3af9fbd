// Trains a 784-512-256-10 network on Fashion-MNIST. The forward pass, the backward pass and Adam's update are
// traced once and compiled into one function.
#include "example.h"
#include "fashion.h"

enum { EPOCHS = 4, BATCH = 128 };

typedef struct Net {
    sj_module *first, *second, *out;
    sj_optimizer *adam;
} Net;

static sj_value classify(const Net *net, sj_value images) {
    sj_value x = sj_sub(sj_mul(images, 2.0 / 255), 1); // bytes to floats from -1 to 1
    x = sj_relu(sj_linear(net->first, x));
    x = sj_relu(sj_linear(net->second, x));
    return sj_linear(net->out, x);
}

// This runs only while it is traced. Each call after that runs machine code.
static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    Net *net = user;
    sj_value loss = sj_cross_entropy(classify(net, args[0]), args[1]);
    sj_backward(loss);
    sj_optimizer_step(t, net->adam);
    return loss;
}

static sj_value predict(sj_trace *t, const sj_value *args, void *net) {
    return sj_argmax(classify(net, args[0]), 1);
}

// An epoch ends with a short batch. That costs one more compile, after which any batch size will do. The
// learning rate changes on every step and costs none.
static void train(sj_context *context, Net *net, Dataset *set) {
    int batches = (set->count + BATCH - 1) / BATCH;
    sj_scheduler *cosine =
        made(sj_scheduler_create(net->adam, "cosine", SJ_SETTINGS({"T_max", EPOCHS * batches})));
    sj_function *step = made(sj_jit(context, train_step, net, SJ_JIT_OPTIONS(.name = "train_step")));

    double start = seconds();
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        dataset_shuffle(set);
        double loss = 0, epoch_start = seconds(), compiling = sj_function_compile_seconds(step);
        for (int batch = 0; batch < batches; batch++) {
            loss += call_for_number(step, dataset_batch(set, batch * BATCH, BATCH), 2);
            check(sj_scheduler_step(cosine));
        }
        double running = seconds() - epoch_start - (sj_function_compile_seconds(step) - compiling);
        printf("epoch %d of %d: loss %.4f, %.0f microseconds a step\n", epoch, EPOCHS, loss / batches,
               running / batches * 1e6);
    }
    printf("%d steps in %.2f s, of which %d compiles took %.0f ms\n", EPOCHS * batches, seconds() - start,
           (int)sj_function_count(step, SJ_COUNT_COMPILES), sj_function_compile_seconds(step) * 1e3);
    sj_function_destroy(step);
}

int main(int argc, char **argv) {
    sj_context *context = start_logging_compiles();
    const char *folder = dataset_folder(argc, argv);
    Dataset training = dataset_read(folder, "train"), test = dataset_read(folder, "t10k");
    printf("Fashion-MNIST: %d images to train on, %d to test\n", training.count, test.count);

    sj_module *model = made(sj_model_create(context));
    Net net;
    net.first = made(sj_add_linear(model, "first", PIXELS, 512, NULL));
    net.second = made(sj_add_linear(model, "second", 512, 256, NULL));
    net.out = made(sj_add_linear(model, "out", 256, CLASSES, NULL));
    net.adam = made(sj_optimizer_create(model, "adam", SJ_SETTINGS({"lr", 2e-3})));

    train(context, &net, &training);
    sj_function *predictor = made(sj_jit(context, predict, &net, SJ_JIT_OPTIONS(.name = "predict")));
    printf("test accuracy %.1f%%\n", 100 * dataset_accuracy(&test, predictor));

    sj_function_destroy(predictor);
    sj_model_destroy(model);
    sj_context_destroy(context);
    dataset_free(&training);
    dataset_free(&test);
    return 0;
}
