#include <math.h>
#include <string.h>

#include "tests/lib/train/cases.h"

static sj_module *add_layer(sj_module *model, const char *name, Part part) {
    sj_setting *end = part.settings;
    while (end->name) end++;
    *end = (sj_setting){"dtype", SJ_F64};
    const int64_t *n = part.numbers;
    if (same_string(part.name, "linear")) return sj_add_linear(model, name, n[0], n[1], part.settings);
    if (same_string(part.name, "conv")) return sj_add_conv(model, name, (int)n[0], n[1], n[2], part.settings);
    if (same_string(part.name, "embedding")) return sj_add_embedding(model, name, n[0], n[1], part.settings);
    if (same_string(part.name, "batch_norm")) return sj_add_batch_norm(model, name, n[0], part.settings);
    if (same_string(part.name, "group_norm"))
        return sj_add_group_norm(model, name, n[0], n[1], part.settings);
    if (same_string(part.name, "layer_norm")) return sj_add_layer_norm(model, name, n[0], part.settings);
    if (same_string(part.name, "rms_norm")) return sj_add_rms_norm(model, name, n[0], part.settings);
    return sj_add_attention(model, name, n[0], n[1], part.settings);
}

TRACED(forward) {
    return sj_forward(user, args[0]);
}

// The output, then each tensor's gradient, or a buffer itself.
TRACED(forward_and_backward) {
    sj_value results[8] = {sj_forward(user, args[0])};
    sj_value loss = sj_sum(sj_mul(results[0], sj_mul(results[0], results[0])));
    int count = 1;
    for (const char *name; (name = sj_module_tensor_name(user, count - 1)); count++) {
        sj_tensor *tensor = sj_module_tensor(user, name);
        results[count] =
            sj_tensor_requires_grad(tensor) ? sj_gradient(loss, tensor) : sj_op("aten.clone", tensor);
    }
    return sj_nest_at(SJ_HERE, SJ_KIND_LIST, results, count);
}

static void match_pytorch(Executor executor) {
    Fixture fixture = fixture_load("layers");
    sj_module *model = test_model(), *layers[32];
    FOR_EACH (c, fixture.cases) {
        layers[c->index] = add_layer(model, format(test_arena(), "%d", c->index), c->parts[0]);
        cr_assert(layers[c->index], "%s", sj_last_error());
    }
    ASSERT_OK(sj_weights_load(model, fixture_path("layer_weights"), NULL));
    FOR_EACH (c, fixture.cases) {
        sj_module *layer = layers[c->index];
        sj_data x = sj_data_tensor(fixture_tensor(&fixture, "%d/x", c->index));
        Step step = {executor, forward_and_backward, layer};
        sj_data results = step_run(&step, &x, 1);
        assert_tensors_close(results.items[0].tensor, fixture_tensor(&fixture, "%d/training", c->index),
                             1e-11, c->text);
        for (int i = 1; i < results.count; i++) {
            const char *name = sj_module_tensor_name(layer, i - 1);
            const char *suffix = sj_tensor_requires_grad(sj_module_tensor(layer, name)) ? "/grad" : "";
            assert_tensors_close(results.items[i].tensor,
                                 fixture_tensor(&fixture, "%d.%s%s", c->index, name, suffix), 1e-9,
                                 format(test_arena(), "%s: %s", c->text, name));
        }
        ASSERT_OK(sj_module_set_training(layer, false));
        assert_tensors_close(step_run(&step, &x, 1).items[0].tensor,
                             fixture_tensor(&fixture, "%d/evaluation", c->index), 1e-11, c->text);
    }
}

Test(layers, match_pytorch_with_its_weights) {
    match_pytorch(EAGER);
    match_pytorch(COMPILED);
}

static void assert_spread(sj_module *model, const char *name, double mean, double deviation) {
    sj_tensor *tensor = sj_module_tensor(model, name);
    double sum = 0, squares = 0, count = (double)sj_tensor_numel(tensor);
    for (int i = 0; i < count; i++) {
        double x = sj_tensor_get(tensor, i) - mean;
        sum += x;
        squares += x * x;
    }
    double margin = 4 * deviation / sqrt(count);
    cr_assert(fabs(sum / count) <= margin && fabs(sqrt(squares / count) - deviation) <= margin, "%s", name);
}

Test(layers, start_as_in_pytorch) {
    sj_module *model = test_model();
    double uniform = 1 / sqrt(3); // the deviation within a bound of 1
    sj_add_linear(model, "linear", 25, 400, NULL);
    assert_spread(model, "linear.weight", 0, uniform / 5);
    assert_spread(model, "linear.bias", 0, uniform / 5);
    sj_add_conv(model, "conv", 2, 8, 64, SJ_SETTINGS({"kernel_size", 3}, {"groups", 2}));
    assert_spread(model, "conv.weight", 0, uniform / 6);
    sj_add_conv(model, "up", 1, 64, 16, SJ_SETTINGS({"kernel_size", 4}, {"transposed", true}));
    assert_spread(model, "up.weight", 0, uniform / 8);
    sj_add_embedding(model, "embedding", 100, 30, NULL);
    assert_spread(model, "embedding.weight", 0, 1);
    sj_add_embedding(model, "padded", 1, 30, SJ_SETTINGS({"padding_idx", -1}));
    assert_spread(model, "padded.weight", 0, 0);
    sj_add_attention(model, "attention", 32, 4, NULL);
    assert_spread(model, "attention.in_proj_weight", 0, 1.0 / 8);
    assert_spread(model, "attention.out_proj.weight", 0, uniform / sqrt(32));
    assert_spread(model, "attention.out_proj.bias", 0, 0);
    sj_add_batch_norm(model, "norm", 3, NULL);
    assert_spread(model, "norm.weight", 1, 0);
    assert_spread(model, "norm.bias", 0, 0);
    assert_spread(model, "norm.running_var", 1, 0);
}

static void follow_the_mode(Executor executor) {
    sj_module *model = test_model();
    Step step = {executor, forward,
                 sj_add_dropout(sj_module_add(model, "block"), "drop", SJ_SETTINGS({"p", 0.75}))};
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, 1, 2, SIZES(1000)));
    for (int call = 0; call < 4; call++) {
        ASSERT_OK(sj_module_set_training(model, call % 2));
        sj_tensor *y = step_run(&step, &x, 1).tensor;
        int kept = 0;
        for (int i = 0; i < 1000; i++)
            kept += sj_tensor_get(y, i) == sj_tensor_get(x.tensor, i) * (call % 2 ? 4 : 1);
        cr_assert(call % 2 ? kept > 190 && kept < 310 : kept == 1000, "%d were kept", kept);
    }
}

Test(layers, dropout_follows_the_mode) {
    follow_the_mode(EAGER);
    follow_the_mode(COMPILED);
}

Test(layers, one_that_is_refused_leaves_nothing_behind) {
    sj_module *model = test_model();
    cr_assert_null(sj_add_conv(model, "conv", 2, 3, 4, SJ_SETTINGS({"kernel_size", 3}, {"groups", 2})));
    cr_assert_str_eq(sj_last_error(), "conv: 3 inputs cannot be split into 2 groups");
    cr_assert_null(sj_add_embedding(model, "conv", 3, 4, SJ_SETTINGS({"padding_idx", 3})));
    cr_assert_null(sj_add_linear(model, "conv", -1, 4, NULL));
    cr_assert_null(sj_add_linear(model, "conv", 1, 4, SJ_SETTINGS({"dtype", SJ_I64})));
    cr_assert_null(sj_module_tensor_name(model, 0));
    cr_assert(sj_add_linear(model, "conv", 1, 4, NULL));
    cr_assert_null(sj_add_linear(model, "conv", 1, 4, NULL));
    cr_assert(strstr(sj_last_error(), "the name 'conv' is taken"));
}

TRACED(as_conv) {
    return sj_conv(user, args[0]);
}

Test(layers, mistakes_name_the_line) {
    sj_module *linear = sj_add_linear(test_model(), "fc", 3, 2, NULL);
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, 0, 1, SIZES(2, 4)));
    assert_fails(step_call(&(Step){EAGER, forward, linear}, &x, 1, NULL), SJ_ERROR_SHAPE, "layers_test.c:");
    assert_fails(step_call(&(Step){EAGER, as_conv, linear}, &x, 1, NULL), SJ_ERROR_ARGUMENT,
                 "linear: this is no conv layer");
    assert_fails(step_call(&(Step){EAGER, forward, NULL}, &x, 1, NULL), SJ_ERROR_ARGUMENT, "layer is NULL");
}

TRACED(all_losses) {
    sj_value x = args[0], target = args[1], labels = args[2];
    return sj_op("aten.stack",
                 sj_list(sj_cross_entropy(x, labels, sj_named("label_smoothing", 0.1)),
                         sj_nll_loss(x, labels), sj_kl_div(x, target, sj_named("reduction", 2)),
                         sj_binary_cross_entropy(x, target), sj_binary_cross_entropy_with_logits(x, target),
                         sj_mse_loss(x, target), sj_l1_loss(x, target),
                         sj_smooth_l1_loss(x, target, sj_named("beta", 0.3)),
                         sj_huber_loss(x, target, sj_named("delta", 0.3))));
}

Test(layers, the_short_names_of_losses_match_pytorch) {
    Fixture fixture = fixture_load("losses");
    sj_data losses =
        step_run(&(Step){EAGER, all_losses}, ARGS(sj_data_tensor(fixture_tensor(&fixture, "x")),
                                                  sj_data_tensor(fixture_tensor(&fixture, "target")),
                                                  sj_data_tensor(fixture_tensor(&fixture, "labels"))));
    assert_tensors_close(losses.tensor, fixture_tensor(&fixture, "losses"), 1e-13, "losses");
}
