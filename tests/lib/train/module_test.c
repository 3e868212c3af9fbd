#include <math.h>

#include "tests/lib/train/cases.h"

Test(module, names_are_paths_below_a_module) {
    sj_module *model = test_model(), *block = sj_module_add(model, "blocks.1");
    sj_add_linear(sj_module_add(model, "blocks.10"), "fc", 1, 1, NULL);
    sj_add_linear(block, "fc", 1, 1, SJ_SETTINGS({"bias", false}));
    cr_assert_str_eq(sj_module_tensor_name(model, 2), "blocks.1.fc.weight");
    cr_assert_str_eq(sj_module_tensor_name(block, 0), "fc.weight");
    cr_assert_null(sj_module_tensor_name(block, 1));
    ASSERT_OK(sj_module_set_frozen(block, true));
    ASSERT_OK(sj_module_set_training(block, false));
    cr_assert(!sj_tensor_requires_grad(sj_module_tensor(model, "blocks.1.fc.weight")));
    cr_assert(sj_tensor_requires_grad(sj_module_tensor(model, "blocks.10.fc.weight")));
    cr_assert(sj_module_is_training(model) && !sj_module_is_training(block));
}

Test(module, refuses_what_does_not_fit) {
    sj_module *model = test_model();
    sj_tensor *w = add_parameter(model, "w", random_tensor(SJ_F32, 0, 1, SIZES(2)));
    assert_fails(sj_module_register(model, "a/b", SJ_BUFFER, w), SJ_ERROR_ARGUMENT, "'a/b' is no name");
    assert_fails(sj_module_register(model, "v", SJ_BUFFER, w), SJ_ERROR_ARGUMENT, "in another role");
    assert_fails(sj_module_register(model, "n", SJ_PARAMETER, random_tensor(SJ_I64, 0, 1, SCALAR)),
                 SJ_ERROR_DTYPE, "not i64");
    assert_fails(sj_module_register(model, "w", SJ_PARAMETER, random_tensor(SJ_F32, 0, 1, SIZES(3))),
                 SJ_ERROR_SHAPE, "same role, dtype and sizes");
    cr_assert(sj_optimizer_create(model, "sgd", NULL));
    assert_fails(sj_module_register(model, "w", SJ_PARAMETER, keep(sj_tensor_clone(w))), SJ_ERROR_ARGUMENT,
                 "before creating an optimizer");
}

typedef struct Net {
    sj_module *model, *first, *second;
    sj_optimizer *optimizer;
} Net;

TRACED(train_step) {
    Net *net = user;
    sj_value loss = sj_sum(sj_linear(net->second, sj_linear(net->first, args[0])));
    sj_backward(loss);
    sj_optimizer_step(t, net->optimizer);
    return loss;
}

Test(module, a_tied_parameter_is_updated_once_with_both_gradients) {
    Net net = {test_model()};
    net.first = sj_add_linear(net.model, "first", 1, 1, SJ_SETTINGS({"bias", false}));
    net.second = sj_add_linear(net.model, "second", 1, 1, SJ_SETTINGS({"bias", false}));
    sj_tensor *w = add_parameter(net.first, "weight", tensor_of(SJ_F32, SIZES(1, 1), VALUES(3)));
    add_parameter(net.second, "weight", w);
    net.optimizer = sj_optimizer_create(net.model, "sgd", SJ_SETTINGS({"lr", 0.25}));
    step_run(&(Step){EAGER, train_step, &net}, ARGS(sj_data_tensor(tensor_of(SJ_F32, SIZES(1), VALUES(1)))));
    cr_assert_eq(sj_tensor_get(w, 0), 3 - 0.25 * 6);
}
