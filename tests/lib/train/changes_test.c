// Whatever changes between calls, a compiled step does what an eager one does.
#include "tests/lib/train/cases.h"

typedef struct Net {
    sj_module *model, *first, *norm, *second;
    sj_optimizer *optimizer;
    Step step, accumulate;
} Net;

TRACED(backward) {
    Net *net = user;
    sj_value x = sj_relu(sj_batch_norm(net->norm, sj_linear(net->first, args[0])));
    sj_value loss = sj_cross_entropy(sj_linear(net->second, x), args[1]);
    sj_backward(loss);
    return loss;
}

TRACED(train_step) {
    Net *net = user;
    sj_value loss = backward(t, args, net);
    sj_clip_grad_norm(net->model, 1, 2);
    sj_optimizer_step(t, net->optimizer);
    return loss;
}

TRACED(accumulate) {
    sj_value loss = backward(t, args, user);
    sj_accumulate_grad(((Net *)user)->model);
    return loss;
}

static Net *make_net(Executor executor) {
    ASSERT_OK(sj_seed(test_context(), 1));
    Net *net = NEW(test_arena(), Net, test_model());
    net->first = sj_add_linear(net->model, "first", 4, 5, NULL);
    net->norm = sj_add_batch_norm(net->model, "norm", 5, NULL);
    net->second = sj_add_linear(net->model, "second", 5, 3, NULL);
    net->optimizer = sj_optimizer_create(net->model, "sgd", SJ_SETTINGS({"lr", 0.1}));
    net->step = (Step){executor, train_step, net};
    net->accumulate = (Step){executor, accumulate, net};
    return net;
}

static void assert_same_tensors(const Net *actual, const Net *expected, const char *what) {
    const char *name;
    for (int i = 0; (name = sj_module_tensor_name(expected->model, i)); i++)
        assert_tensors_close(sj_module_tensor(actual->model, name), sj_module_tensor(expected->model, name),
                             1e-5, what);
}

static void replace_optimizer(Net *net) {
    sj_optimizer_destroy(net->optimizer);
    net->optimizer = sj_optimizer_create(net->model, "adagrad", SJ_SETTINGS({"eps", 0.1}));
}

// Makes a change to `net` in both, takes a step in both, and counts the compiles that it costs.
#define CHANGE(compiles, change)                                                                             \
    do {                                                                                                     \
        int64_t before = sj_function_count(nets[COMPILED]->step.function, SJ_COUNT_COMPILES);                \
        for (int i = 0; i < 2; i++) {                                                                        \
            Net *net = nets[i];                                                                              \
            change;                                                                                          \
            step_run(&net->step, batch, 2);                                                                  \
        }                                                                                                    \
        assert_same_tensors(nets[COMPILED], nets[EAGER], #change);                                           \
        cr_assert_eq(sj_function_count(nets[COMPILED]->step.function, SJ_COUNT_COMPILES) - before, compiles, \
                     "%s", #change);                                                                         \
    } while (0)

Test(changes, reach_a_compiled_step) {
    Net *nets[] = {make_net(EAGER), make_net(COMPILED)};
    const sj_data batch[] = {sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(6, 4))),
                             sj_data_tensor(random_tensor(SJ_I64, 0, 3, SIZES(6)))};
    const char *path = test_path("checkpoint");
    for (int i = 0; i < 2; i++) step_run(&nets[i]->step, batch, 2);
    CHANGE(0, sj_optimizer_set(net->optimizer, 0, "lr", 0.2));
    CHANGE(1, sj_optimizer_set(net->optimizer, 0, "momentum", 0.9));
    CHANGE(0, sj_optimizer_set(net->optimizer, 0, "momentum", 0.5));
    CHANGE(1, sj_optimizer_set(net->optimizer, 0, "weight_decay", 0.1));
    CHANGE(1, sj_module_set_training(net->model, false));
    CHANGE(0, sj_module_set_training(net->model, true));
    CHANGE(1, sj_module_set_frozen(net->first, true));
    CHANGE(0, sj_module_set_frozen(net->first, false));
    CHANGE(1, sj_optimizer_add_group(net->optimizer, "second.*", SJ_SETTINGS({"lr", 0.5})));
    ASSERT_OK(sj_checkpoint_save(nets[EAGER]->model, path));
    CHANGE(1, sj_optimizer_set(net->optimizer, SJ_ALL_GROUPS, "maximize", true));
    CHANGE(0, ASSERT_OK(sj_checkpoint_load(net->model, path)));
    CHANGE(1, step_run(&net->accumulate, batch, 2));
    CHANGE(1, replace_optimizer(net));
}

Test(changes, a_call_that_fails_makes_none) {
    Net *net = make_net(COMPILED), *untouched = make_net(EAGER);
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(2, 4)));
    sj_data labels = sj_data_tensor(tensor_of(SJ_I64, SIZES(2), VALUES(0, 3)));
    assert_fails(step_call(&net->step, ARGS(x, labels), NULL), SJ_ERROR_VALUE, "label 3");
    assert_fails(step_call(&net->step, ARGS(x, x), NULL), SJ_ERROR_SHAPE, "changes_test.c:");
    assert_same_tensors(net, untouched, "after a failure");
}

// The first trace gives the parameters totals after it has seen that they have none.
TRACED(restart_and_accumulate) {
    sj_zero_grad(((Net *)user)->model);
    return accumulate(t, args, user);
}

Test(changes, that_a_trace_makes_itself) {
    Net *nets[] = {make_net(EAGER), make_net(COMPILED)};
    const sj_data batch[] = {sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(6, 4))),
                             sj_data_tensor(random_tensor(SJ_I64, 0, 3, SIZES(6)))};
    for (int i = 0; i < 2; i++) {
        nets[i]->accumulate.fn = restart_and_accumulate;
        for (int call = 0; call < 3; call++) step_run(&nets[i]->accumulate, batch, 2);
        step_run(&nets[i]->step, batch, 2);
    }
    assert_same_tensors(nets[COMPILED], nets[EAGER], "after accumulating");
}

TRACED(apply_first) {
    return sj_linear(((Net *)user)->first, args[0]);
}

Test(changes, a_step_does_not_outlast_its_model) {
    Net net;
    Step step = {COMPILED, apply_first, &net};
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(4)));
    for (int outputs = 1; outputs <= 2; outputs++) {
        net.model = sj_model_create(test_context());
        net.first = sj_add_linear(net.model, "first", 4, outputs, NULL);
        cr_assert_eq(sj_tensor_numel(step_run(&step, &x, 1).tensor), outputs);
        sj_model_destroy(net.model);
    }
}
