// Runs on the host, and exports the step that page.html trains into the present folder.
#include "../example.h"

enum { POINTS = 300, ARMS = 3, WIDTH = 32, LAYERS = 3 };

typedef struct Net {
    sj_module *model, *layers[LAYERS];
    sj_optimizer *adam;
} Net;

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    const Net *net = user;
    sj_value x = args[0];
    for (int i = 0; i < LAYERS; i++) x = sj_linear(net->layers[i], i ? sj_tanh(x) : x);
    sj_value loss = sj_cross_entropy(x, sj_to(args[1], SJ_I64));
    sj_backward(loss);
    sj_optimizer_step(t, net->adam);
    return sj_tuple(loss, sj_to(sj_argmax(x, 1), SJ_U8));
}

int main(void) {
    sj_context *context = made(sj_context_create());
    check(sj_seed(context, 1));
    Net net = {made(sj_model_create(context))};
    const char *const names[LAYERS] = {"first", "second", "out"};
    const int widths[] = {2, WIDTH, WIDTH, ARMS};
    for (int i = 0; i < LAYERS; i++)
        net.layers[i] = made(sj_add_linear(net.model, names[i], widths[i], widths[i + 1], NULL));
    net.adam = made(sj_optimizer_create(net.model, "adam", SJ_SETTINGS({"lr", 0.01})));

    sj_data args[] = {
        sj_data_named("points", sj_data_tensor(made(sj_tensor_create(SJ_F32, 2, (int64_t[]){POINTS, 2})))),
        sj_data_named("arms", sj_data_tensor(made(sj_tensor_create(SJ_U8, 1, (int64_t[]){POINTS}))))};
    sj_function *step = made(sj_jit(context, train_step, &net, NULL));
    check(sj_function_declare(step, "*", 0, SJ_DIMENSION(.name = "count", .min = 2, .max = POINTS)));
    check(sj_export(step, "spirals.o", args, 2,
                    SJ_EXPORT_OPTIONS(.target = "wasm32-wasi", .model = net.model, .embed_state = true,
                                      .results = (const char *[]){"loss", "guesses", NULL})));

    for (int i = 0; i < 2; i++) sj_data_release(&args[i]);
    sj_function_destroy(step);
    sj_model_destroy(net.model);
    sj_context_destroy(context);
    return 0;
}
