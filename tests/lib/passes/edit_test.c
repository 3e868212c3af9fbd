// Reading, interpreting, editing and copying graphs, and the passes over them.
#include <string.h>

#include "tests/support/graphs.h"

TRACED(layer) {
    return sj_sum_over(sj_relu(sj_op("aten.mm", args[0], args[1])), 1);
}

Test(edit, nodes_tell_their_operands_and_metadata) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, layer, NULL, ARGS(sj_data_named("x", F32(2, 3)), F32(3, 4)));
    sj_node *x = sj_graph_first(graph), *product = call_named(graph, "mm"), *sum = call_named(graph, "sum"),
            *users[2];
    cr_assert(sj_node_kind_of(x) == SJ_NODE_PLACEHOLDER &&
              sj_node_kind_of(sj_node_next(sum)) == SJ_NODE_OUTPUT);
    cr_assert_str_eq(sj_node_name(x), "x");
    cr_assert_eq(sj_node_site(sum).line, sj_node_site(product).line);
    cr_assert(sj_node_users(x, users, 2) == 1 && users[0] == product);
    cr_assert_eq(sj_operand_node(sj_node_operand(product, "self")), x);
    cr_assert_eq(sj_operand_count(sj_node_operand(sum, "dim")), 1);
    cr_assert_eq(sj_operand_number(sj_operand_item(sj_node_operand(sum, "dim"), 0)).integer, 1);
    cr_assert_eq(sj_operand_number(sj_node_operand(sum, "keepdim")).kind, SJ_KIND_BOOL);
    const sj_type *type = sj_node_type(product);
    cr_assert(sj_type_kind(type) == SJ_KIND_TENSOR && sj_type_dtype(type) == SJ_F32 &&
              sj_type_rank(type) == 2);
    cr_assert(sj_type_size(type, -1) == 4 && sj_type_stride(type, 0) == 4 && sj_type_size(type, 2) == 0);
    cr_assert_null(sj_operand_node(sj_operand_item(sj_node_operand(NULL, "self"), 3)));
}

static sj_value count_flops(sj_trace *t, const sj_node *node, const sj_value *args, void *flops) {
    sj_value result = sj_node_apply(node, args);
    if (strcmp(sj_node_op(node), "aten.mm.default") == 0)
        *(int64_t *)flops +=
            2 * sj_read_int(sj_mul(sj_size(args[0], 1), sj_mul(sj_size(result, 0), sj_size(result, 1))));
    return result;
}

static sj_value find_largest(sj_trace *t, const sj_node *node, const sj_value *args, void *largest) {
    sj_value result = sj_node_apply(node, args);
    sj_set_recording(t, false);
    double here = sj_read_float(sj_op("aten.max", result));
    sj_set_recording(t, true);
    if (here > *(double *)largest) *(double *)largest = here;
    return result;
}

typedef struct Analysis {
    sj_graph *graph;
    sj_visit_fn *visit;
    void *figure;
} Analysis;

TRACED(analyse) {
    const Analysis *analysis = user;
    return sj_graph_interpret(analysis->graph, analysis->visit, analysis->figure, args[0], args[1]);
}

Test(edit, the_interpreter_serves_analyses_of_metadata_and_of_data) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, layer, NULL, ARGS(F32(2, 3), F32(3, 4)));
    int64_t flops = 0;
    sj_data huge = sj_data_tensor(keep(sj_tensor_fake(SJ_F32, SIZES(100000, 100000), NULL)));
    ASSERT_CALLS(traced(SJ_TRACE_FAKE, analyse, &(Analysis){graph, count_flops, &flops}, ARGS(huge, huge)),
                 "mm relu sum");
    cr_assert_eq(flops, 2000000000000000);
    double largest = 0;
    sj_data x = sj_data_tensor(tensor_of(SJ_F32, SIZES(2, 2), VALUES(1, 2, 3, 4)));
    evaluated(analyse, &(Analysis){graph, find_largest, &largest}, ARGS(x, x));
    cr_assert_eq(largest, 15 + 22);
}

TRACED(widened) {
    return sj_to(sj_sigmoid(args[0]), SJ_F64);
}
TRACED(widened_layer) {
    return sj_sum_over(widened(t, (sj_value[]){sj_op("aten.mm", args[0], args[1])}, NULL), 1);
}

Test(edit, insert_replace_and_erase_keep_the_metadata_true) {
    sj_data args[] = {F32(2, 3), F32(3, 4)};
    sj_graph *graphs[] = {traced(SJ_TRACE_FAKE, layer, NULL, args, 2),
                          keep_graph(sj_graph_sketch(test_context(), layer, NULL, 2))};
    for (int i = 0; i < 2; i++) {
        sj_node *product = call_named(graphs[i], "mm"), *relu = call_named(graphs[i], "relu"), *added;
        ASSERT_OK(sj_graph_insert(graphs[i], relu, widened, NULL, &product, 1, &added));
        assert_fails(sj_graph_erase(graphs[i], relu), SJ_ERROR_ARGUMENT, "still used by aten.sum");
        ASSERT_OK(sj_graph_replace_uses(graphs[i], relu, added));
        ASSERT_OK(sj_graph_erase(graphs[i], relu));
        assert_fails(sj_graph_erase(graphs[i], relu), SJ_ERROR_ARGUMENT, "has been erased");
        assert_graph_is(graphs[i], widened_layer, NULL, args, 2);
    }
    cr_assert_str_eq(type_text(call_named(graphs[0], "sum")), "f64[2]");
}

TRACED(doubled) {
    return sj_mul(args[0], 2);
}
TRACED(doubled_layer) {
    return layer(t, (sj_value[]){sj_mul(args[0], 2), args[1]}, NULL);
}

Test(edit, a_replacement_may_use_the_node_that_it_replaces) {
    sj_data args[] = {F32(2, 3), F32(3, 4)};
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, layer, NULL, args, 2);
    sj_node *x = sj_graph_first(graph), *twice;
    ASSERT_OK(sj_graph_insert(graph, sj_node_next(x), doubled, NULL, &x, 1, &twice));
    ASSERT_OK(sj_graph_replace_uses(graph, x, twice));
    assert_graph_is(graph, doubled_layer, NULL, args, 2);
}

Test(edit, a_bad_edit_changes_nothing) {
    sj_data args[] = {F32(2, 3), F32(3, 4)};
    sj_graph *graph = traced(SJ_TRACE_FAKE, layer, NULL, args, 2), *other = keep_graph(sj_graph_copy(graph));
    sj_node *x = sj_graph_first(graph), *relu = call_named(graph, "relu");
    assert_fails(sj_graph_replace_uses(graph, sj_node_next(x), x), SJ_ERROR_SHAPE, "mm: inner sizes differ");
    assert_fails(sj_graph_insert(graph, call_named(graph, "mm"), doubled, NULL, &relu, 1, NULL),
                 SJ_ERROR_ARGUMENT, "only after");
    assert_fails(sj_graph_insert(graph, relu, layer, NULL, (sj_node *[]){x, x}, 2, NULL), SJ_ERROR_SHAPE,
                 "mm");
    assert_fails(sj_graph_replace_uses(graph, relu, sj_graph_first(other)), SJ_ERROR_ARGUMENT,
                 "not a node of this graph");
    assert_fails(sj_graph_erase(graph, x), SJ_ERROR_ARGUMENT, "only a call");
    ASSERT_CALLS(graph, "mm relu sum");
    assert_graph_is(graph, layer, NULL, args, 2);
}

TRACED(scaled) {
    return sj_mul(args[0], args[1]);
}
TRACED(ranked) {
    return sj_int(sj_rank(args[0]));
}

Test(edit, says_what_a_graph_cannot_tell_or_do) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, scaled, NULL, ARGS(F32(2), sj_data_float(2)));
    sj_node *x = sj_graph_first(graph);
    assert_fails(sj_graph_replace_uses(graph, sj_node_next(x), x), SJ_ERROR_UNSUPPORTED,
                 "no uses to replace");
    cr_assert_null(sj_graph_sketch(test_context(), ranked, NULL, 1));
    cr_assert(strstr(sj_last_error(), "trace with example arguments"), "%s", sj_last_error());
}

TRACED(weighted) {
    return sj_mul(args[0], (sj_tensor *)user);
}
TRACED(weighted_late) {
    return weighted(t, (sj_value[]){sj_relu(args[0])}, user);
}

Test(edit, an_insertion_reuses_a_tensor_that_the_graph_captures_later) {
    sj_tensor *weight = VECTOR(2, -3);
    sj_data x = sj_data_tensor(VECTOR(1, -1));
    sj_graph *graph = traced(SJ_TRACE_FAKE, weighted_late, weight, &x, 1);
    sj_node *input = sj_graph_first(graph), *added;
    ASSERT_OK(sj_graph_insert(graph, call_named(graph, "relu"), weighted, weight, &input, 1, &added));
    ASSERT_OK(sj_graph_replace_uses(graph, input, added));
    ASSERT_OK(sj_graph_lint(graph));
    cr_assert_eq(sj_node_users(sj_operand_node(sj_node_operand(added, "other")), NULL, 0), 2);
    assert_tensors_close(evaluated(sj_graph_run, graph, &x, 1).tensor, VECTOR(4, -9), 0, "weighted twice");
}

TRACED(branches) {
    sj_value both = sj_op("aten.max.dim", sj_add(args[0], sj_literal(user)), 0);
    return sj_read_bool(sj_lt(sj_size(args[0], 0), 4))
               ? sj_dict(sj_named("best", both), sj_named("rows", sj_size(args[0], 0)))
               : args[0];
}

Test(edit, a_copy_outlives_its_original_and_keeps_its_guards) {
    sj_tensor *shift = VECTOR(1, 2);
    sj_graph *original = sj_graph_trace(test_context(), branches, shift, ARGS(F32(2, 2)),
                                        SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC));
    sj_graph *copy = keep_graph(sj_graph_copy(original));
    cr_assert_str_eq(calls_of(copy), calls_of(original));
    cr_assert_eq(sj_graph_guard_count(copy), sj_graph_guard_count(original));
    sj_graph_destroy(original);
    assert_graph_is(copy, branches, shift, ARGS(F32(3, 2)));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, copy, ARGS(F32(4, 2)), NULL), SJ_ERROR_SHAPE,
                 "s0 < 4");
}

TRACED(wasteful) {
    sj_exp(sj_neg(args[0]));
    sj_op("aten.rand_like", args[0]);
    sj_op("aten.relu_", sj_slice(args[0], 0, 0, 1));
    return sj_sum(args[0]);
}

Test(edit, dead_code_goes_but_writes_views_and_draws_stay) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, wasteful, NULL, ARGS(F32(3)));
    ASSERT_CALLS(graph, "neg exp rand_like slice relu_ sum");
    ASSERT_OK(sj_graph_remove_dead(graph));
    ASSERT_CALLS(graph, "rand_like slice relu_ sum");
    assert_graph_is(graph, wasteful, NULL, ARGS(F32(3)));
}

Test(edit, a_functional_graph_writes_only_at_its_end) {
    sj_graph *graph =
        keep_graph(sj_graph_functionalize(traced(SJ_TRACE_SYMBOLIC, wasteful, NULL, ARGS(F32(3)))));
    ASSERT_OK(sj_graph_remove_dead(graph));
    ASSERT_CALLS(graph, "rand_like slice relu overwrite sum copy_");
    assert_graph_is(graph, wasteful, NULL, ARGS(F32(5)));
    cr_assert_null(sj_graph_functionalize(keep_graph(sj_graph_sketch(test_context(), wasteful, NULL, 1))));
    cr_assert(strstr(sj_last_error(), "untyped"));
}

TRACED(shifts) {
    sj_op("aten.add_.Tensor", args[0], 10);
    return sj_op("aten.mul_.Tensor", args[1], args[0]);
}

static sj_data part(sj_tensor *whole, int start) {
    return sj_data_tensor(keep(sj_tensor_narrow(whole, 0, start, 3)));
}

Test(edit, a_functional_graph_is_right_for_overlapping_arguments_and_insists_on_them) {
    sj_tensor *first = VECTOR(0, 0, 0, 0, 0), *whole = VECTOR(9, 1, 2, 3, 4, 5);
    sj_graph *graph = keep_graph(
        sj_graph_functionalize(traced(SJ_TRACE_FAKE, shifts, NULL, ARGS(part(first, 0), part(first, 2)))));
    sj_data result = evaluated(sj_graph_run, graph, ARGS(part(whole, 1), part(whole, 3)));
    assert_tensors_close(whole, VECTOR(9, 11, 12, 13 * 11, 4 * 12, 5 * 13), 0, "the memory");
    cr_assert_eq(sj_tensor_data(result.tensor), (float *)sj_tensor_data(whole) + 3);
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(part(whole, 1), part(whole, 2)), NULL),
                 SJ_ERROR_ARGUMENT, "another overlap");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(3), F32(3)), NULL),
                 SJ_ERROR_ARGUMENT, "another overlap");
}

Test(edit, a_graph_that_contains_a_functional_one_insists_on_its_overlaps_too) {
    sj_data x = F32(3), y = F32(3);
    sj_graph *functional =
        keep_graph(sj_graph_functionalize(traced(SJ_TRACE_FAKE, shifts, NULL, ARGS(x, y))));
    sj_graph *outer = traced(SJ_TRACE_FAKE, sj_graph_run, functional, ARGS(x, y));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, outer, ARGS(x, x), NULL), SJ_ERROR_ARGUMENT,
                 "no overlap");
}
