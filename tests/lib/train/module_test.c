#include "tests/support/support.h"

typedef struct Net {
    sj_module *layer;
    sj_optimizer *optimizer;
} Net;

TRACED(regression_step) {
    Net *net = user;
    sj_value error = sj_sub(sj_linear(net->layer, args[0]), sj_sum_over(args[0], 1));
    sj_value loss = sj_mean(sj_mul(error, error));
    sj_backward(loss);
    sj_optimizer_step(t, net->optimizer);
    return loss;
}

Test(module, a_linear_layer_learns_a_sum) {
    sj_module *model = sj_model_create(test_context());
    Net net = {sj_add_linear(model, "fc", 3, 1, NULL)};
    net.optimizer = sj_optimizer_create(model, "adam", SJ_SETTINGS({"lr", 0.1}));
    sj_scheduler *cosine = sj_scheduler_create(net.optimizer, "cosine", SJ_SETTINGS({"T_max", 300}));
    for (int i = 0; i < 300; i++) {
        sj_data x = sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(1, 3)));
        ASSERT_OK(sj_evaluate(test_context(), regression_step, &net, &x, 1, NULL));
        ASSERT_OK(sj_scheduler_step(cosine));
    }
    assert_tensors_close(sj_module_tensor(model, "fc.weight"),
                         tensor_of(SJ_F32, SIZES(1, 3), VALUES(1, 1, 1)), 1e-2, "weight");
    sj_model_destroy(model);
}
