// A sequence's length stays symbolic through the operators whose sizes divide it, whatever the remainder.
#include "tests/support/compiled.h"

#define FLOATS(...) sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(__VA_ARGS__)))

typedef sj_value Layer(sj_value x, sj_value weight);

static sj_value strided_convolution(sj_value x, sj_value weight) {
    return sj_op("aten.conv1d", x, weight, sj_none(), 3, 1);
}

static sj_value dilated_convolution(sj_value x, sj_value weight) {
    return sj_op("aten.conv1d", x, weight, sj_none(), 2, 3, 2);
}

static sj_value transposed_convolution(sj_value x, sj_value weight) {
    return sj_op("aten.conv_transpose1d", x, weight, sj_none(), 2, 1, 1);
}

static sj_value pools(sj_value x, sj_value weight) {
    x = sj_op("aten.avg_pool1d", x, 3, 2, 1, true, false);
    return sj_op("aten.max_pool1d", x, 2);
}

static sj_value resizing(sj_value x, sj_value weight) {
    x = sj_op("aten.upsample_linear1d.vec", sj_op("aten.reflection_pad1d", x, sj_list(2, 1)), sj_none(),
              false, sj_list(1.5));
    return sj_op("aten.adaptive_avg_pool1d", x, 4);
}

static sj_value depthwise_decoder(sj_value x, sj_value weight) {
    x = sj_op("aten.upsample_nearest1d.vec", x, sj_none(), sj_list(2.0));
    return sj_op("aten.conv1d", x, sj_op("aten.narrow", weight, 1, 0, 1), sj_none(), 3, 1, 1, 4);
}

static sj_value attention(sj_value x, sj_value weight) {
    sj_value heads = sj_op("aten.unsqueeze", sj_transpose(sj_op("aten.group_norm", x, 2), 1, 2), 1);
    return sj_op("aten.scaled_dot_product_attention", heads, heads, heads, sj_named("is_causal", (bool)true));
}

typedef struct Model {
    Layer *layer;
    sj_tensor *weight;
} Model;

TRACED(both_ways) {
    const Model *model = user;
    sj_value x = sj_requires_grad(args[0]), weight = sj_requires_grad(model->weight),
             y = model->layer(x, weight);
    return sj_tuple(y, sj_gradient(sj_sum(sj_mul(y, y)), sj_tuple(x, weight)));
}

Test(lengths, one_variant_serves_every_batch_and_length) {
    Layer *const layers[] = {strided_convolution,
                             dilated_convolution,
                             transposed_convolution,
                             pools,
                             resizing,
                             depthwise_decoder,
                             attention};
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        Model model = {layers[i], random_tensor(SJ_F32, -1, 1, SIZES(4, 4, 4))};
        sj_function *function = test_function(both_ways, &model, NULL, 2, true);
        for (int length = 19; length >= 5; length--)
            assert_matches_reference(function, ARGS(FLOATS(1 + length % 3, 4, length)), 1e-4);
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1, "layer %zu: %s", i,
                     sj_function_reason(function, -1));
    }
}
