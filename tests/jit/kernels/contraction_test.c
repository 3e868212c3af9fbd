#include "jit/pipeline.h"
#include "lib/graph/owner.h"
#include "lib/trace/table.h"
#include "tests/support/compiled.h"
#include "tests/support/files.h"

#define FLOATS(...) sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(__VA_ARGS__)))

typedef struct Layer {
    int stride, padding, dilation, groups;
} Layer;

// All three maps, the first with an epilogue.
TRACED(both_ways) {
    const Layer *layer = user;
    sj_value x = sj_requires_grad(args[0]), weight = sj_requires_grad(args[1]);
    sj_value y = sj_sigmoid(sj_op("aten.convolution", x, weight, sj_none(), sj_list(layer->stride),
                                  sj_list(layer->padding), sj_list(layer->dilation), false, sj_list(0),
                                  layer->groups));
    return sj_tuple(y, sj_gradient(sj_sum(y), sj_tuple(x, weight)));
}

Test(contraction, strides_and_groups_on_every_cpu_and_thread_count) {
    assert_compiles(both_ways, &(Layer){2, 1, 1, 2}, ARGS(FLOATS(2, 6, 7, 6), FLOATS(38, 3, 3, 3)), 2e-5);
}

Test(contraction, whole_panels_are_read_in_place) {
    for (int out = 16; out <= 128; out *= 8)
        assert_compiles(both_ways, &(Layer){1, 1, 1, 1}, ARGS(FLOATS(2, 64, 9), FLOATS(out, 64, 3)), 1e-4);
}

Test(contraction, channels_that_suit_a_narrower_tile) {
    assert_compiles(both_ways, &(Layer){1, 1, 1, 1}, ARGS(FLOATS(2, 72, 5), FLOATS(240, 72, 2)), 1e-4);
    assert_compiles(both_ways, &(Layer){1, 0, 1, 1}, ARGS(FLOATS(2, 96, 5), FLOATS(160, 96, 1)), 1e-4);
}

Test(contraction, a_single_output_channel_is_a_reduction) {
    assert_compiles(both_ways, &(Layer){1, 0, 1, 1}, ARGS(FLOATS(2, 5, 9), FLOATS(1, 5, 3)), 2e-5);
}

// Slabs do not divide evenly among the pieces of the weight's gradient, so some are deeper than a piece's
// share.
Test(contraction, a_slab_that_is_deeper_than_a_piece) {
    static const int64_t images[][4] = {{8, 1, 32, 32}, {3, 2, 19, 37}, {5, 3, 23, 29}, {7, 1, 11, 41}};
    for (int i = 0; i < COUNT_OF(images); i++)
        for (int taps = 1; taps <= 2; taps++) {
            const int64_t *n = images[i];
            assert_matches_reference(test_function(both_ways, &(Layer){1, 0, 1, 1}, NULL, 2, false),
                                     ARGS(FLOATS(n[0], n[1], n[2], n[3]), FLOATS(12, n[1], taps, taps)),
                                     1e-4);
        }
}

// The weight's gradient is planned in pieces, which later calls leave short or empty.
Test(contraction, symbolic_batch_and_length) {
    static const int64_t sizes[][2] = {{3, 1400}, {1, 5}, {2, 600}, {0, 9}, {70, 6}};
    sj_function *function = test_function(both_ways, &(Layer){1, 1, 1, 1}, NULL, 3, true);
    for (int i = 0; i < 5; i++)
        assert_matches_reference(function, ARGS(FLOATS(sizes[i][0], 2, sizes[i][1]), FLOATS(5, 2, 3)), 1e-4);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

TRACED(normalized) {
    sj_value x = sj_requires_grad(args[0]), weight = sj_requires_grad(args[1]);
    sj_value y = sj_op("aten.conv2d", x, weight, sj_none(), 1, 1);
    y = sj_op("aten.batch_norm", y, sj_none(), sj_none(), sj_none(), sj_none(), true, 0.1, 1e-5, false);
    y = sj_op("aten.avg_pool2d", sj_sigmoid(y), 2);
    return sj_tuple(y, sj_gradient(sj_mean(sj_mul(y, y)), sj_tuple(x, weight)));
}

// Enough images for each to go through padding, convolution and statistics on its own.
Test(contraction, chained_by_images) {
    assert_compiles(normalized, NULL, ARGS(FLOATS(17, 2, 8, 7), FLOATS(9, 2, 3, 3)), 2e-5);
}

Test(contraction, the_gradient_of_a_weight_in_pieces_of_whole_samples) {
    for (int groups = 1; groups <= 2; groups++) {
        Layer layer = {1, 1, 1, groups};
        sj_data args[] = {FLOATS(32, 2 * groups, 270), FLOATS(6, 2, 3)};
        assert_matches_reference(test_function(both_ways, &layer, NULL, 3, false), args, 2, 1e-4);
        assert_cores_change_nothing(both_ways, &layer, args, 2);
    }
}

#define HALVES(...) sj_data_tensor(random_tensor(SJ_BF16, -0.25, 0.25, SIZES(__VA_ARGS__)))

static int contractions_in_pairs(const Layer *layer, const sj_data *args, int count) {
    sj_graph *graph = sj_graph_trace(test_context(), both_ways, (void *)layer, args, count, NULL);
    cr_assert(graph, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_graph_destroy, graph);
    Compilation c = {test_context(), test_arena(), target_named(test_arena(), "znver4"), NULL, graph->graph};
    pipeline_run(&c, STAGE_PRIMITIVES);
    int found = 0;
    FOR_NODES (node, c.graph) found += node->op == op_named("stepjit.contract_pairs.default");
    return found;
}

Test(contraction, bf16_takes_channels_and_samples_in_pairs) {
    const Layer layer = {1, 2, 1, 1};
    sj_data even[] = {HALVES(4, 66, 36), HALVES(70, 66, 5)}, odd[] = {HALVES(3, 65, 45), HALVES(70, 65, 5)};
    cr_assert_eq(contractions_in_pairs(&layer, even, 2), 3);
    assert_compiles(both_ways, (void *)&layer, even, 2, 0x1p-6);
    assert_compiles(both_ways, (void *)&layer, odd, 2, 0x1p-6);
}
