// target_steps TARGET CPU: exports a small CNN and a GRU into the present folder. It then trains both on this
// machine, and writes their data and losses as expected.h, for tests/exported/on_target.c.
#include "tools/examples/example.h"

enum { STEPS = 20, BATCH = 8, CLASSES = 4, SIDE = 8, FILTERS = 6, LENGTH = 10, FEATURES = 6, HIDDEN = 12 };

typedef struct Net {
    const char *name;
    sj_module *model, *layers[6];
    sj_optimizer *optimizer;
    sj_value (*logits)(const struct Net *net, sj_value x);
    sj_tensor *x;
} Net;

static sj_value cnn_logits(const Net *net, sj_value x) {
    x = sj_relu(sj_forward(net->layers[1], sj_forward(net->layers[0], x)));
    x = sj_add(sj_forward(net->layers[5], x), sj_max_pool2d(x, sj_list(2, 2)));
    x = sj_gelu(sj_forward(net->layers[2], x));
    return sj_forward(net->layers[4], sj_forward(net->layers[3], sj_op("aten.flatten.using_ints", x, 1)));
}

static sj_value gru_logits(const Net *net, sj_value x) {
    return sj_forward(net->layers[1], sj_op("aten.select.int", sj_item(sj_gru(net->layers[0], x), 1), 0, 0));
}

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    const Net *net = user;
    sj_value loss = sj_cross_entropy(net->logits(net, args[0]), args[1]);
    sj_backward(loss);
    sj_clip_grad_norm(net->model, 1, 2);
    sj_optimizer_step(t, net->optimizer);
    return loss;
}

static Net make_cnn(sj_context *context) {
    Net net = {"cnn", made(sj_model_create(context)), .logits = cnn_logits};
    const sj_setting *window = SJ_SETTINGS({"kernel_size", 3}, {"padding", 1}, {"bias", false});
    net.layers[0] = made(sj_add_conv(net.model, "first", 2, 2, FILTERS, window));
    net.layers[1] = made(sj_add_batch_norm(net.model, "norm", FILTERS, NULL));
    net.layers[2] = made(sj_add_conv(net.model, "second", 2, FILTERS, FILTERS, window));
    net.layers[3] = made(sj_add_dropout(net.model, "dropout", SJ_SETTINGS({"p", 0.1})));
    net.layers[4] = made(sj_add_linear(net.model, "out", FILTERS * SIDE * SIDE / 4, CLASSES, NULL));
    net.layers[5] = made(
        sj_add_conv(net.model, "depthwise", 2, FILTERS, FILTERS,
                    SJ_SETTINGS({"kernel_size", 3}, {"padding", 1}, {"stride", 2}, {"groups", FILTERS})));
    net.x = made(sj_tensor_create(SJ_F32, 4, (int64_t[]){BATCH, 2, SIDE, SIDE}));
    return net;
}

static Net make_gru(sj_context *context) {
    Net net = {"gru", made(sj_model_create(context)), .logits = gru_logits};
    net.layers[0] = made(sj_add_gru(net.model, "gru", FEATURES, HIDDEN, SJ_SETTINGS({"batch_first", true})));
    net.layers[1] = made(sj_add_linear(net.model, "out", HIDDEN, CLASSES, NULL));
    net.x = made(sj_tensor_create(SJ_F32, 3, (int64_t[]){BATCH, LENGTH, FEATURES}));
    return net;
}

// Every third batch is short.
static double host_loss(sj_function *step, sj_tensor *x, sj_tensor *labels, int index) {
    int batch = index % 3 == 2 ? BATCH - 3 : BATCH;
    sj_data args[] = {sj_data_named("x", sj_data_tensor(made(sj_tensor_narrow(x, 0, 0, batch)))),
                      sj_data_named("labels", sj_data_tensor(made(sj_tensor_narrow(labels, 0, 0, batch))))};
    double loss = call_for_number(step, args, 2);
    for (int i = 0; i < 2; i++) sj_data_release(&args[i]);
    return loss;
}

static void export_and_train(sj_context *context, Net net, const char *target, const char *cpu,
                             FILE *header) {
    net.optimizer = made(sj_optimizer_create(net.model, "adam", SJ_SETTINGS({"lr", 0.01})));
    check(sj_fill_normal(context, net.x, 0, 1));
    sj_tensor *labels = made(sj_tensor_create(SJ_I64, 1, (int64_t[]){BATCH}));
    for (int i = 0; i < BATCH; i++) check(sj_tensor_set(labels, i, i % CLASSES));
    sj_function *step = made(sj_jit(context, train_step, &net, NULL));
    check(sj_function_declare(step, "*", 0, SJ_DIMENSION(.name = "batch", .min = 2, .max = BATCH)));
    sj_data args[] = {sj_data_named("x", sj_data_tensor(net.x)),
                      sj_data_named("labels", sj_data_tensor(labels))};
    char path[16];
    snprintf(path, sizeof path, "%s.o", net.name);
    check(sj_export(step, path, args, 2,
                    SJ_EXPORT_OPTIONS(.target = target, .cpu = cpu, .model = net.model, .embed_state = true,
                                      .results = (const char *[]){"loss", NULL})));

    fprintf(header, "static const float %s_x[] = {", net.name);
    for (int64_t i = 0; i < sj_tensor_numel(net.x); i++) fprintf(header, "%aF,\n", sj_tensor_get(net.x, i));
    fprintf(header, "};\nstatic const float %s_losses[] = {", net.name);
    for (int i = 0; i < STEPS; i++) fprintf(header, "%aF,\n", host_loss(step, net.x, labels, i));
    fputs("};\n", header);
    sj_function_destroy(step);
    sj_data_release(&args[0]);
    sj_data_release(&args[1]);
    sj_model_destroy(net.model);
}

int main(int argc, char **argv) {
    if (argc != 3) die("usage: target_steps TARGET CPU");
    sj_context *context = made(sj_context_create());
    check(sj_seed(context, 1));
    FILE *header = fopen("expected.h", "w");
    if (!header) die("cannot write expected.h");
    fprintf(header, "enum { STEPS = %d, BATCH = %d, CLASSES = %d };\n", STEPS, BATCH, CLASSES);
    export_and_train(context, make_cnn(context), argv[1], argv[2], header);
    export_and_train(context, make_gru(context), argv[1], argv[2], header);
    if (fclose(header) != 0) die("cannot write expected.h");
    sj_context_destroy(context);
    return 0;
}
