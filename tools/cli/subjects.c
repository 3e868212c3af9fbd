// They are tiny, as the reference evaluator is slow, and between them they lean on every kind of guard.
#include "tools/cli/subjects.h"

enum { FEATURES = 6, HIDDEN = 8, CLASSES = 5, BATCH = 6, LENGTH = 4 };

static void *made(void *object) {
    cli_check(object);
    return object;
}

static sj_data example(Cli *cli, const char *name, sj_dtype dtype, int rank, const int64_t *sizes) {
    sj_tensor *tensor = made(sj_tensor_create(dtype, rank, sizes));
    ARENA_OWN(cli->arena, sj_tensor_release, tensor);
    if (dtype_is_real(dtype)) cli_check(sj_fill_uniform(cli->context, tensor, -1, 1) == SJ_OK);
    for (int64_t i = 0; !dtype_is_real(dtype) && i < sj_tensor_numel(tensor); i++)
        cli_check(sj_tensor_set(tensor, i, (double)(i % CLASSES)) == SJ_OK);
    return sj_data_named(name, sj_data_tensor(tensor));
}

#define EXAMPLES(...)                                                                   \
    arena_copy(cli->arena, (sj_data[]){__VA_ARGS__}, sizeof((sj_data[]){__VA_ARGS__})), \
        COUNT_OF(((sj_data[]){__VA_ARGS__}))

typedef struct Net {
    sj_module *model, *first, *mixer, *norm, *last;
    sj_optimizer *optimizer;
    sj_scheduler *scheduler;
} Net;

static Net *net_create(Cli *cli) {
    Net *net = NEW(cli->arena, Net, made(sj_model_create(cli->context)));
    ARENA_OWN(cli->arena, sj_model_destroy, net->model);
    return net;
}

static sj_value finish_step(sj_trace *t, const Net *net, sj_value loss) {
    if (!sj_module_is_training(net->model)) return loss;
    sj_backward(loss);
    sj_optimizer_step(t, net->optimizer);
    return loss;
}

// Each round has another learning rate, and some another structure.
static sj_status change_net(uint64_t random, void *user) {
    const Net *net = user;
    unsigned choice = random % 8;
    sj_status status = sj_scheduler_step(net->scheduler);
    if (!status) status = sj_module_set_training(net->model, choice != 0);
    if (!status) status = sj_module_set_frozen(net->first, choice == 1);
    if (!status) status = sj_optimizer_set(net->optimizer, 0, "weight_decay", choice == 2 ? 0.3 : 0);
    return status;
}

static sj_value classifier_step(sj_trace *t, const sj_value *args, void *user) {
    const Net *net = user;
    sj_value hidden = sj_dropout(net->mixer, sj_relu(sj_linear(net->first, args[0])));
    return finish_step(t, net, sj_cross_entropy(sj_linear(net->last, hidden), args[1]));
}

static Subject classifier(Cli *cli) {
    Net *net = net_create(cli);
    net->first = made(sj_add_linear(net->model, "first", FEATURES, HIDDEN, NULL));
    net->mixer = made(sj_add_dropout(net->model, "dropout", SJ_SETTINGS({"p", 0.25})));
    net->last = made(sj_add_linear(net->model, "last", HIDDEN, CLASSES, NULL));
    net->optimizer = made(sj_optimizer_create(net->model, "adam", SJ_SETTINGS({"lr", 0.1})));
    cli_check(sj_optimizer_add_group(net->optimizer, "*.bias", SJ_SETTINGS({"lr", 0.3})) == SJ_OK);
    net->scheduler = made(sj_scheduler_create(net->optimizer, "warm_restarts", SJ_SETTINGS({"T_0", 7})));
    return (Subject){"classifier", classifier_step, net,
                     EXAMPLES(example(cli, "x", SJ_F32, 2, (int64_t[]){BATCH, FEATURES}),
                              example(cli, "labels", SJ_I64, 1, (int64_t[]){BATCH})),
                     change_net};
}

static sj_value sequence_step(sj_trace *t, const sj_value *args, void *user) {
    const Net *net = user;
    sj_value x = sj_embedding(net->first, args[0]);
    x = sj_add(x, sj_attention(net->mixer, sj_layer_norm(net->norm, x)));
    return finish_step(t, net, sj_cross_entropy(sj_transpose(sj_linear(net->last, x), 1, 2), args[1]));
}

static Subject sequence(Cli *cli) {
    Net *net = net_create(cli);
    net->first = made(sj_add_embedding(net->model, "tokens", CLASSES, HIDDEN, NULL));
    net->norm = made(sj_add_layer_norm(net->model, "norm", HIDDEN, NULL));
    net->mixer = made(sj_add_attention(net->model, "attention", HIDDEN, 2, SJ_SETTINGS({"is_causal", true})));
    net->last = made(sj_add_linear(net->model, "head", HIDDEN, CLASSES, NULL));
    net->optimizer =
        made(sj_optimizer_create(net->model, "sgd", SJ_SETTINGS({"lr", 0.5}, {"momentum", 0.9})));
    net->scheduler = made(sj_scheduler_create(net->optimizer, "warm_restarts", SJ_SETTINGS({"T_0", 5})));
    return (Subject){"sequence", sequence_step, net,
                     EXAMPLES(example(cli, "tokens", SJ_I64, 2, (int64_t[]){2, LENGTH}),
                              example(cli, "targets", SJ_I64, 2, (int64_t[]){2, LENGTH})),
                     change_net};
}

// An optimizer written by hand: it writes its arguments, which may alias, and branches on its numbers.
static sj_value update_step(sj_trace *t, const sj_value *args, void *user) {
    sj_value weight = args[0], velocity = args[1], target = args[2], rate = args[3], decay = args[4];
    sj_value gradient = sj_sub(weight, target);
    if (sj_read_bool(sj_lt(0, decay))) gradient = sj_add(gradient, sj_mul(weight, decay));
    sj_copy(velocity, sj_add(sj_mul(velocity, 0.5), gradient));
    sj_copy(weight, sj_sub(weight, sj_mul(sj_read_bool(args[5]) ? sj_neg(velocity) : velocity, rate)));
    return sj_tuple(sj_sum_over(sj_mul(weight, target), 0), sj_div(sj_exp(target), rate));
}

static Subject update(Cli *cli) {
    const int64_t sizes[] = {CLASSES, FEATURES};
    return (Subject){
        "update", update_step, NULL,
        EXAMPLES(example(cli, "weight", SJ_F32, 2, sizes), example(cli, "velocity", SJ_F32, 2, sizes),
                 example(cli, "target", SJ_F32, 2, sizes), sj_data_named("rate", sj_data_float(0.25)),
                 sj_data_named("decay", sj_data_float(0.5)), sj_data_named("maximize", sj_data_bool(false)))};
}

Subjects built_in_subjects(Cli *cli) {
    Subjects subjects = {0};
    PUSH(cli->arena, subjects, update(cli));
    PUSH(cli->arena, subjects, classifier(cli));
    PUSH(cli->arena, subjects, sequence(cli));
    return subjects;
}
