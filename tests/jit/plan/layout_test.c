// The order in memory of the images between two convolutions, and their padding.
#include "jit/runtime/function.h"
#include "lib/trace/call.h"
#include "tests/support/files.h"
#include "tests/support/plans.h"

#define FLOATS(...) sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(__VA_ARGS__)))

// Convolutions work with the channels last, though their results' types have them first.
TRACED(joined) {
    sj_value x = sj_requires_grad(args[0]), y = sj_op("aten.conv2d", x, args[1]);
    y = sj_op("aten.cat", sj_list(sj_relu(y), sj_sigmoid(y)), 1);
    y = sj_op("aten.constant_pad_nd", y, sj_list(2, 1, 0, 1), 0.5);
    y = sj_op("aten.conv2d", y, args[2], sj_none(), 1, 1);
    return sj_tuple(sj_sum(y), sj_gradient(sj_sum(sj_mul(y, y)), x));
}

static bool is_contiguous_along(const Access *access, int loop) {
    return !access->buffer || sym_is(access->strides.at[loop], 1) || sym_is(access->strides.at[loop], 0);
}

Test(layout, concatenation_and_padding_keep_the_order_of_a_convolution) {
    const Plan *plan = plan_of(joined, ARGS(FLOATS(2, 3, 9, 8), FLOATS(16, 3, 1, 1), FLOATS(8, 32, 3, 3)));
    int checked = 0;
    FOR_EACH (entry, plan->statements) {
        const Statement *statement = *entry;
        if (!statement->is_concat_part &&
            !calls(value_node((Node *)statement->node), "stepjit.overwrite.default"))
            continue;
        Accesses accesses = statement_accesses(test_arena(), statement);
        FOR_EACH (access, accesses) cr_assert(is_contiguous_along(*access, statement->sizes.rank - 1));
        checked++;
    }
    cr_assert_geq(checked, 4);
}

TRACED(decoder) {
    sj_value weight = sj_requires_grad(args[1]), y = sj_op("aten.conv2d", args[0], weight);
    y = sj_op("aten.upsample_nearest2d.vec", sj_op("aten.group_norm", y, 4), sj_none(), sj_list(2.0, 2.0));
    y = sj_op("aten.upsample_bilinear2d.vec", y, sj_list(13, 11), false, sj_none());
    y = sj_op("aten.conv2d", sj_op("aten.reflection_pad2d", y, sj_list(1, 1, 1, 1)), args[2]);
    return sj_gradient(sj_sum(sj_mul(y, y)), weight);
}

Test(layout, group_norm_and_resampling_keep_the_order_of_a_convolution) {
    enum { IMAGE_ELEMENTS = 2 * 8 * 5 * 4 };
    sj_data args[] = {FLOATS(2, 1, 5, 4), FLOATS(8, 1, 1, 1), FLOATS(2, 8, 3, 3)};
    const Plan *plan = plan_of(decoder, args, COUNT_OF(args));
    int checked = 0;
    FOR_EACH (entry, plan->statements) {
        const Statement *statement = *entry;
        if (dims_product(plan->graph->symbols, &statement->sizes)->hint.integer < IMAGE_ELEMENTS) continue;
        Accesses accesses = statement_accesses(test_arena(), statement);
        FOR_EACH (access, accesses) cr_assert(is_contiguous_along(*access, statement->sizes.rank - 1));
        checked += !statement->routine;
    }
    cr_assert_geq(checked, 8);
    assert_compiles(decoder, NULL, args, COUNT_OF(args), 1e-3);
}

TRACED(padded_image) {
    return sj_op("aten.constant_pad_nd", args[0], sj_list(2, 1, 0, 3), 0.5);
}

Test(layout, a_large_padding_stores_each_element_once) {
    const Plan *plan = plan_of(padded_image, ARGS(FLOATS(16, 197, 197)));
    int64_t stored = 0;
    FOR_EACH (statement, plan->statements)
        stored += dims_product(plan->graph->symbols, &(*statement)->sizes)->hint.integer;
    cr_assert_eq(stored, 16 * 200 * 200);
}

Test(layout, padding_is_right_with_a_border_and_without) {
    static const int64_t sizes[][3] = {{2, 9, 8}, {1, 1, 5}, {3, 4, 1}};
    for (int way = 0; way < 4; way++) {
        sj_function *function = test_function(joined, NULL, NULL, 3, way % 2);
        if (way / 2) function->target.large_bytes = 64;
        for (int i = 0; i < COUNT_OF(sizes); i++)
            assert_matches_reference(function,
                                     ARGS(FLOATS(sizes[i][0], 3, sizes[i][1], sizes[i][2]),
                                          FLOATS(5, 3, 1, 1), FLOATS(2, 10, 3, 3)),
                                     1e-3);
    }
}
