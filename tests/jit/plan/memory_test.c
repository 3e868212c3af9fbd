// What a step keeps in its workspace.
#include "jit/runtime/function.h"
#include "lib/trace/call.h"
#include "tests/support/files.h"
#include "tests/support/plans.h"

#define REALS(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))

enum { LAYERS = 6, ROWS = 2048, WIDTH = 64, ACTIVATION_BYTES = ROWS * WIDTH * sizeof(float) };

// The mean over rows keeps the layers out of one chain.
TRACED(layers) {
    sj_value x = sj_requires_grad(args[0]), y = x, weight = sj_requires_grad(args[1]);
    for (int i = 0; i < LAYERS; i++) {
        y = sj_matmul(y, weight);
        y = sj_gelu(sj_sub(y, sj_mean_over(y, 0)));
    }
    sj_backward(sj_mean(y));
    return sj_grad(weight);
}

Test(memory, an_activation_is_computed_again_from_its_operand) {
    const Plan *plan = plan_of(layers, ARGS(REALS(SJ_F32, ROWS, WIDTH), REALS(SJ_F32, WIDTH, WIDTH)));
    cr_assert_lt(workspace_bytes(plan), 2 * LAYERS * ACTIVATION_BYTES);
}

Test(memory, what_is_computed_again_is_right) {
    sj_function *function = test_function(layers, NULL, NULL, 3, true);
    function->target.large_bytes = 64;
    assert_matches_reference(function, ARGS(REALS(SJ_F32, 37, 11), REALS(SJ_F32, 11, 11)), 1e-5);
}

TRACED(perceptron) {
    sj_value first = sj_requires_grad(args[1]), second = sj_requires_grad(args[2]), y = args[0];
    for (int i = 0; i < 2; i++)
        y = sj_matmul(sj_gelu(sj_matmul(sj_sub(y, sj_mean_over(y, 0)), first)), second);
    return sj_gradient(sj_sum(sj_mul(y, y)), sj_tuple(first, second));
}

Test(memory, an_activation_is_computed_again_where_its_slope_is) {
    const Plan *plan = plan_of(
        perceptron, ARGS(REALS(SJ_F32, ROWS, WIDTH), REALS(SJ_F32, WIDTH, 256), REALS(SJ_F32, 256, WIDTH)));
    int in_epilogues = 0;
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (statement, (*kernel)->statements)
            in_epilogues += (*kernel)->statements.items[0]->routine && (*statement)->is_late;
    cr_assert_gt(in_epilogues, 0);

    sj_function *function = test_function(perceptron, NULL, NULL, 3, true);
    function->target.large_bytes = 64;
    assert_matches_reference(function, ARGS(REALS(SJ_F32, 37, 5), REALS(SJ_F32, 5, 19), REALS(SJ_F32, 19, 5)),
                             1e-4);
}

// The gradient goes to the elements that equal the maximum, so both must see the same rounding.
TRACED(largest) {
    sj_value x = sj_exp(sj_requires_grad(args[0]));
    return sj_gradient(sj_sum(sj_op("aten.amax", sj_mul(x, 0.3), sj_list(1))), x);
}

Test(memory, all_users_of_a_half_see_one_value) {
    for (int64_t large_bytes = 16; large_bytes <= 16 << 20; large_bytes <<= 20) {
        sj_function *function = test_function(largest, NULL, NULL, 1, false);
        function->target.large_bytes = large_bytes;
        sj_data x =
            sj_data_tensor(tensor_of(SJ_BF16, SIZES(3, 3), VALUES(0.1, 0.7, -1, 0.9, 0.2, 0.3, -2, -1, 0.4)));
        assert_matches_reference(function, &x, 1, 1e-2);
    }
}

TRACED(convolutions) {
    sj_value weight = sj_requires_grad(args[1]), one = sj_list(1, 1);
    sj_value y = sj_sub(args[0], sj_mean(args[0]));
    for (int i = 0; i < 2; i++)
        y = sj_tanh(sj_op("aten.convolution", y, weight, sj_none(), one, one, one, false, sj_list(0, 0), 1));
    sj_backward(sj_sum(y));
    return sj_grad(weight);
}

Test(memory, padded_images_last_for_one_sample_in_both_passes) {
    for (const int *batch = (const int[]){32, 37, 0}; *batch; batch++) {
        const Plan *plan =
            plan_of(convolutions, ARGS(REALS(SJ_F32, *batch, 32, 32, 32), REALS(SJ_F32, 32, 32, 3, 3)));
        FOR_EACH (region, plan->regions)
            cr_assert_lt(region->bytes->hint.integer, *batch * 34 * 34 * 32 * (int64_t)sizeof(float));
    }
}

TRACED(stem) {
    sj_value first = sj_requires_grad(args[1]), second = sj_requires_grad(args[2]);
    sj_value y = sj_relu(sj_op("aten.conv2d", args[0], first, sj_none(), 1, 1));
    for (int i = 0; i < 3; i++) y = sj_relu(sj_op("aten.conv2d", y, second, sj_none(), 1, 1));
    return sj_gradient(sj_mean(y), sj_tuple(first, second));
}

static int rematerialized_routines(const Plan *plan) {
    int count = 0;
    FOR_EACH (statement, plan->statements) count += (*statement)->routine && (*statement)->is_late;
    return count;
}

static int rematerialized_in_stem(int64_t in, int64_t channels, int64_t kernel) {
    return rematerialized_routines(
        plan_of(stem, ARGS(REALS(SJ_F32, 8, in, 32, 32), REALS(SJ_F32, channels, in, 3, 3),
                           REALS(SJ_F32, channels, channels, kernel, kernel))));
}

Test(memory, only_a_cheap_convolution_is_computed_again) {
    cr_assert_eq(rematerialized_in_stem(3, 32, 3), 1);
    cr_assert_eq(rematerialized_in_stem(6, 64, 3), 0, "it has too many terms");
    cr_assert_eq(rematerialized_in_stem(3, 64, 1), 1, "the other layers do not count");
    sj_function *function = test_function(stem, NULL, NULL, 3, true);
    function->target.large_bytes = 1024;
    assert_matches_reference(
        function, ARGS(REALS(SJ_F32, 2, 1, 7, 6), REALS(SJ_F32, 9, 1, 3, 3), REALS(SJ_F32, 9, 9, 3, 3)),
        1e-4);
}

// The arguments are a batch, a weight, and a table that only decays.
TRACED(with_a_table) {
    sj_value weight = sj_requires_grad(args[1]), y = args[0];
    for (int i = 0; i < 6; i++) {
        sj_value z = sj_matmul(y, weight);
        y = sj_mul(z, sj_tanh(z));
    }
    sj_value gradient = sj_gradient(sj_sum(y), weight);
    sj_copy(args[2], sj_sub(sj_mul(args[2], 0.9), sj_mul(sj_tanh(args[2]), 0.1)));
    return gradient;
}

static int64_t workspace_with_a_table(int64_t rows) {
    return workspace_bytes(plan_of(
        with_a_table, ARGS(REALS(SJ_F32, 256, 512), REALS(SJ_F32, 512, 512), REALS(SJ_F32, rows, 512))));
}

Test(memory, a_large_update_does_not_keep_activations_from_being_computed_again) {
    cr_assert_eq(workspace_with_a_table(8192), workspace_with_a_table(1));
}

// Random lifetimes and lengths: fewer than are packed by length, and more.
Test(memory, regions_that_are_in_use_together_lie_apart) {
    for (int count = 3; count < 3000; count *= 3) {
        Plan plan = {test_arena()};
        SymTable *table = sym_table_create(plan.arena);
        const sj_tensor *draws = random_tensor(SJ_I64, 1, 40, SIZES(count, 3));
        for (const int64_t *draw = sj_tensor_data(draws); plan.regions.count < count; draw += 3)
            PUSH(plan.arena, plan.regions,
                 {.bytes = sym_int(table, draw[0] * draw[0]),
                  .first_phase = draw[1],
                  .last_phase = draw[1] + draw[2] / 8});
        plan_workspace(&plan, true);
        int64_t total = 0, overlaps = 0;
        FOR_EACH (a, plan.regions) {
            total += a->length;
            cr_assert_leq(a->start + a->length, workspace_bytes(&plan));
            for (const MemoryRegion *b = plan.regions.items; b < a; b++)
                overlaps += a->first_phase <= b->last_phase && b->first_phase <= a->last_phase &&
                            a->start < b->start + b->length && b->start < a->start + a->length;
        }
        cr_assert_eq(overlaps, 0);
        cr_assert(count < 50 || workspace_bytes(&plan) < total / 2);
    }
}

// The first product is needed last.
TRACED(shortcut) {
    sj_value early = sj_matmul(args[0], args[1]), y = sj_matmul(args[0], args[2]);
    for (int i = 0; i < LAYERS; i++) y = sj_matmul(sj_sub(y, sj_mean_over(y, 0)), args[1]);
    return sj_matmul(sj_transpose(early, 0, 1), y);
}

Test(memory, a_result_is_not_computed_long_before_its_use) {
    const Plan *plan = plan_of(
        shortcut, ARGS(REALS(SJ_F32, ROWS, WIDTH), REALS(SJ_F32, WIDTH, WIDTH), REALS(SJ_F32, WIDTH, WIDTH)));
    cr_assert_geq(plan->kernels.items[0]->phase, LAYERS);
}

// Messages along a graph's edges, and their gradients, with the index of the targets expanded to whole rows.
TRACED(pass_messages) {
    sj_value x = sj_requires_grad(args[0]), weights = sj_requires_grad(args[1]),
             nodes = sj_to(args[2], SJ_I64);
    sj_value messages =
        sj_mul(weights, sj_op("aten.index_select", x, 0, sj_op("aten.select.int", nodes, 1, 0)));
    sj_value targets = sj_op("aten.expand_as", sj_op("aten.narrow", nodes, 1, 1, 1), messages);
    sj_value y = sj_op("aten.scatter_add", sj_op("aten.zeros_like", x), 0, targets, messages);
    return sj_tuple(y, sj_gradient(sj_sum(sj_mul(y, y)), sj_tuple(x, weights)));
}

Test(memory, no_row_is_stored_for_each_edge) {
    enum { NODES = 50, EDGES = 800, FEATURES = 24 };
    sj_data args[] = {sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(NODES, FEATURES))),
                      sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(EDGES, 1))),
                      sj_data_tensor(random_tensor(SJ_F32, 0, NODES - 1, SIZES(EDGES, 2)))};
    const Plan *plan = plan_of(pass_messages, args, COUNT_OF(args));
    cr_assert_lt(workspace_bytes(plan), (int64_t)sizeof(float) * EDGES * FEATURES / 2);
    assert_compiles(pass_messages, NULL, args, COUNT_OF(args), 1e-4);
}

Test(memory, a_large_batch_of_images_keeps_no_more_for_each) {
    int64_t bytes[2];
    for (int i = 0; i < 2; i++)
        bytes[i] =
            workspace_bytes(plan_of(stem, ARGS(REALS(SJ_F32, i ? 320 : 32, 3, 32, 32),
                                               REALS(SJ_F32, 32, 3, 3, 3), REALS(SJ_F32, 32, 32, 3, 3))));
    cr_assert_leq(bytes[1], 10 * bytes[0]);
}

// The arguments are rows, a weight and a bias, and a narrow weight.
TRACED(hidden_layer) {
    sj_value first = sj_requires_grad(args[1]), bias = sj_requires_grad(args[2]),
             second = sj_requires_grad(args[3]);
    sj_value y = sj_matmul(sj_relu(sj_add(sj_matmul(args[0], first), bias)), second);
    y = sj_sub(y, sj_mean_over(y, 0));
    return sj_gradient(sj_sum(sj_mul(y, y)), sj_tuple(first, bias, second));
}

#define HIDDEN_LAYER(dtype, rows, in, width) \
    ARGS(REALS(dtype, rows, in), REALS(dtype, in, width), REALS(dtype, width), REALS(dtype, width, 10))

Test(memory, a_gradient_takes_the_place_of_its_activation) {
    const Plan *plan = plan_of(hidden_layer, HIDDEN_LAYER(SJ_F64, 640, 256, 128));
    cr_assert_lt(workspace_bytes(plan), 3 * 640 * 128 * (int64_t)sizeof(double) / 2);
    assert_compiles(hidden_layer, NULL, HIDDEN_LAYER(SJ_F64, 640, 256, 128), 1e-9);
}

Test(memory, the_pieces_of_different_sums_line_up) {
    const Plan *plan = plan_of(hidden_layer, HIDDEN_LAYER(SJ_F32, 5120, 64, 256));
    int split = 0;
    FOR_EACH (kernel, plan->kernels) {
        if (!calls(value_node((Node *)(*kernel)->statements.items[0]->node),
                   "stepjit.piecewise_product.default"))
            continue;
        cr_assert_geq((*kernel)->chain->rows->hint.integer, 5120 / 128);
        split++;
    }
    cr_assert_eq(split, 2);
}

// Two ways lead from each value to the next. The last is needed again at the end.
TRACED(diamonds) {
    sj_value y = args[0];
    for (int i = 0; i < 10; i++) {
        sj_value left = y, right = y;
        for (int j = 0; j < 2; j++) left = sj_matmul(left, args[1]), right = sj_matmul(args[2], right);
        y = sj_matmul(left, right);
    }
    sj_value z = y;
    for (int i = 0; i < 32; i++) z = sj_matmul(z, args[1]);
    return sj_matmul(z, y);
}

// When the work is spent, what is missing is made once more.
Test(memory, computing_values_again_keeps_to_the_extra_work_that_is_allowed) {
    enum { EXTRA = 8 };
    sj_data args[] = {REALS(SJ_F32, 8, 8), REALS(SJ_F32, 8, 8), REALS(SJ_F32, 8, 8)};
    int once = plan_for_memory((MemoryGoal){INT64_MAX}, diamonds, args, COUNT_OF(args))->kernels.count;
    int again = plan_for_memory((MemoryGoal){1, EXTRA}, diamonds, args, COUNT_OF(args))->kernels.count;
    cr_assert(again > once && again <= (EXTRA + 2) * once, "%d kernels became %d", once, again);
}
