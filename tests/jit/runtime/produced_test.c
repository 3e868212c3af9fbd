// Sizes that a node produces from data.
#include <stdlib.h>
#include <string.h>

#include "jit/runtime/function.h"
#include "tests/support/exported.h"
#include "tests/support/plans.h"

static sj_data uniform(double low, double high, int64_t rows, int64_t columns) {
    return sj_data_tensor(random_tensor(SJ_F32, low, high, SIZES(rows, columns)));
}

static sj_value first_is_positive(sj_value x) {
    return sj_op("aten.gt.Scalar", sj_op("aten.select.int", x, 1, 0), 0);
}

static sj_value selected(sj_value x, sj_value mask) {
    return sj_op("aten.index.Tensor", x, sj_list(mask));
}

// Trains on the samples that a mask selects, and gives their number too.
TRACED(selective_step) {
    sj_value mask = first_is_positive(args[2]), weight = sj_requires_grad(args[3]);
    sj_value labels = selected(sj_op("aten.argmax", args[1], 1), mask);
    sj_value logits = sj_matmul(sj_tanh(selected(args[0], mask)), weight);
    sj_value loss = sj_op("aten.cross_entropy_loss", logits, labels, sj_none(), 2);
    sj_op("aten.sub_.Tensor", sj_detach(weight), sj_mul(sj_gradient(loss, weight), 0.01));
    return user ? loss : sj_tuple(loss, logits, sj_size(labels, 0), sj_op("aten.mean", logits));
}

// About `share` of the samples are selected.
#define BATCH(samples, share)                                                                               \
    ARGS(uniform(-1, 1, samples, 40), uniform(-1, 1, samples, 10), uniform((share) - 1, share, samples, 1), \
         uniform(-1, 1, 40, 10))

Test(produced, a_step_matches_the_reference_on_every_cpu_and_thread_count) {
    assert_compiles(selective_step, NULL, BATCH(900, 0.6), 1e-4);
    assert_cores_change_nothing(selective_step, NULL, BATCH(900, 0.6));
}

Test(produced, one_variant_serves_all_counts_and_sizes) {
    sj_function *function = test_function(selective_step, NULL, NULL, 3, true);
    for (int i = 0; i < 24; i++) assert_matches_reference(function, BATCH(700 - 30 * i, i % 6 / 5.0), 1e-4);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

Test(produced, a_graph_survives_copying_and_printing) {
    sj_graph *traced = sj_graph_trace(test_context(), selective_step, NULL, BATCH(30, 0.5),
                                      SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC));
    DEFER(sj_graph_destroy, traced);
    sj_graph *copy = sj_graph_copy(traced);
    DEFER(sj_graph_destroy, copy);
    char *text = sj_graph_text(copy);
    DEFER(free, text);
    cr_assert(text && strstr(text, "f32[u0, "), "%s", text ? text : sj_last_error());
    char *drawing = sj_graph_dot(copy);
    DEFER(free, drawing);
    cr_assert(drawing && strstr(drawing, "clamped_size"), "%s", sj_last_error());
    sj_graph *read = sj_graph_parse(test_context(), NULL, text, strlen(text));
    DEFER(sj_graph_destroy, read);
    cr_assert(read, "%s", sj_last_error());
    assert_matches_reference(test_function(sj_graph_run, copy, NULL, 2, false), BATCH(50, 0.3), 1e-4);
    assert_matches_reference(test_function(sj_graph_run, read, NULL, 2, false), BATCH(50, 0.8), 1e-4);
}

// A mask of what a mask has selected, a mask that is written between two uses, and sizes with stated bounds.
TRACED(several_sizes) {
    sj_value mask = first_is_positive(args[0]), rows = selected(args[0], mask);
    sj_value fewer = selected(rows, sj_op("aten.lt.Scalar", sj_op("aten.select.int", rows, 1, 1), 0));
    sj_op("aten.logical_not_", mask);
    sj_value counts = sj_to(sj_op("aten.abs", sj_mul(sj_op("aten.select.int", args[0], 1, 2), 3)), SJ_I64);
    sj_value total = sj_op("stepjit.size", sj_sum(counts), sj_mul(sj_size(counts, 0), 3), 1);
    sj_value repeated =
        sj_op("aten.repeat_interleave.self_Tensor", args[0], counts, 0, sj_named("output_size", total));
    sj_value bins = sj_op("stepjit.size", sj_add(sj_op("aten.max", counts), 1), 8, 1);
    return sj_tuple(fewer, selected(args[0], mask), sj_op("aten.cat", sj_list(fewer, repeated, rows)),
                    sj_op("aten.amax", repeated, 0), sj_op("aten.bincount", counts, sj_none(), bins));
}

Test(produced, sizes_follow_from_one_another) {
    assert_compiles(several_sizes, NULL, ARGS(uniform(-1, 1, 300, 5)), 0);
}

// The product's rows are a count times a length that only a guard keeps from being negative.
TRACED(selected_windows) {
    sj_value sums = sj_op("aten.avg_pool1d", args[0], sj_list(3), sj_list(1));
    sj_value rows = selected(sums, first_is_positive(args[0]));
    return sj_sum(sj_matmul(sj_op("aten.unsqueeze", rows, -1), args[1]));
}

Test(produced, a_count_multiplies_a_length_that_is_derived) {
    assert_compiles(selected_windows, NULL, ARGS(uniform(-1, 1, 30, 9), uniform(-1, 1, 1, 4)), 1e-4);
}

TRACED(fill_by_count) {
    sj_value size = sj_op("stepjit.size", sj_to(sj_sum(args[0]), SJ_I64), 6, 2);
    return sj_op("aten.add_.Tensor", args[0], sj_sum(sj_op("aten.ones", sj_list(size))));
}

Test(produced, a_count_outside_its_bounds_fails_and_changes_nothing) {
    sj_function *function = test_function(fill_by_count, NULL, NULL, 1, false);
    const double counts[] = {7, 1, -1e9};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        sj_data x = uniform(counts[i], counts[i], 1, 1);
        cr_assert_eq(sj_call(function, &x, 1, NULL), SJ_ERROR_VALUE);
        cr_assert(strstr(sj_last_error(), "does not lie from 2 to 6"), "%s", sj_last_error());
        cr_assert_eq(sj_tensor_get(x.tensor, 0), counts[i]);
    }
    assert_matches_reference(function, ARGS(uniform(6, 6, 1, 1)), 0);
}

TRACED(undecidable) {
    sj_value rows = selected(args[0], first_is_positive(args[0])),
             integers = sj_to(sj_sum_over(args[0], 1), SJ_I64);
    if (same_string(user, "two masks"))
        return sj_add(rows, selected(args[0], first_is_positive(sj_neg(args[0]))));
    if (same_string(user, "bincount")) return sj_op("aten.bincount", integers);
    if (same_string(user, "repeats")) return sj_op("aten.repeat_interleave.Tensor", integers);
    return same_string(user, "maximum") ? sj_op("aten.amax", rows, 0) : rows;
}

Test(produced, what_would_need_a_guard_or_has_no_bound_is_refused) {
    static char *const refusals[][2] = {{"two masks", "u1 depends on data"},
                                        {"maximum", "u0 depends on data"},
                                        {"bincount", "give it as minlength"},
                                        {"repeats", "give it as output_size"}};
    sj_data x = uniform(-1, 1, 9, 3);
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        cr_assert_eq(sj_call(test_function(undecidable, refusals[i][0], NULL, 1, false), &x, 1, NULL),
                     SJ_ERROR_UNSUPPORTED);
        cr_assert(strstr(sj_last_error(), refusals[i][1]), "%s", sj_last_error());
    }
    cr_assert_eq(sj_export(function_to_export(undecidable, "rows"), test_path("step.o"), &x, 1, NULL),
                 SJ_ERROR_UNSUPPORTED);
    cr_assert(strstr(sj_last_error(), "the size of its bound"), "%s", sj_last_error());
}

Test(produced, an_exported_step_has_a_bounded_workspace) {
    ASSERT_OK(sj_export(function_to_export(selective_step, "loss"), test_path("step.o"), BATCH(900, 0.5),
                        SJ_EXPORT_OPTIONS(.max_workspace = 1 << 20)));
    assert_needs_only("step.o", "");
}

// A language model's step with ignored labels, which also gives the tokens that have a label.
TRACED(reporting_step) {
    sj_value table = sj_requires_grad(args[2]);
    sj_value hidden = sj_tanh(sj_op("aten.embedding", table, sj_op("aten.reshape", args[0], sj_list(-1))));
    sj_value labels = sj_op("aten.reshape", args[1], sj_list(sj_size(hidden, 0)));
    sj_value counted = selected(hidden, sj_op("aten.ne.Scalar", labels, 0));
    sj_value loss =
        sj_op("aten.cross_entropy_loss", sj_op("aten.linear", hidden, table), labels, sj_none(), 1, 0);
    sj_value first = sj_op("aten.slice.Tensor", sj_matmul(hidden, args[3]), 0, 0, sj_size(counted, 0));
    return sj_tuple(sj_gradient(loss, table), counted, first);
}

#define TOKENS(batch, length, classes, width)                                                               \
    ARGS(sj_data_tensor(random_tensor(SJ_I64, 0, classes, SIZES(batch, length))),                           \
         sj_data_tensor(random_tensor(SJ_I64, 0, 3, SIZES(batch, length))), uniform(-1, 1, classes, width), \
         uniform(-1, 1, width, width))

Test(produced, the_rest_of_a_step_still_skips_rows_and_splits_its_head) {
    const Plan *plan = plan_of(reporting_step, TOKENS(8, 256, 6000, 256));
    int listed = 0;
    FOR_EACH (statement, plan->statements) listed += (*statement)->listed != LISTED_NOTHING;
    cr_assert_gt(listed, 0);
    cr_assert_lt(workspace_bytes(plan), (int64_t)sizeof(float) * 8 * 256 * 6000 / 2);

    for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
        sj_function *function = test_function(reporting_step, NULL, NULL, 3, is_dynamic);
        function->target.large_bytes = 16;
        function->target.long_side = 2;
        assert_matches_reference(function, TOKENS(5, 7, 41, 4), 1e-5);
        assert_matches_reference(function, TOKENS(11, 9, 41, 4), 1e-5);
    }
}
