// Patterns and their replacement.
#include "lib/base/memory.h"
#include "tests/support/graphs.h"

static int count_of(const sj_match *match) {
    return match ? 1 + count_of(match->next) : 0;
}

static int rewritten(sj_graph *graph, const sj_rewrite *rewrite) {
    const sj_match *matches;
    ASSERT_OK(sj_replace_pattern(graph, rewrite, &matches));
    ASSERT_OK(sj_graph_lint(graph));
    return count_of(matches);
}

// Rewrites `fn`, typed and untyped, and checks the calls that are left and that the meaning has not changed.
static void check(sj_traced_fn *fn, const sj_rewrite *rewrite, int matches, const char *calls) {
    sj_data args[] = {F32(3, 3), F32(3, 3)};
    sj_graph *graphs[] = {traced(SJ_TRACE_FAKE, fn, NULL, args, 2),
                          traced(SJ_TRACE_SYMBOLIC, fn, NULL, args, 2),
                          keep_graph(sj_graph_sketch(test_context(), fn, NULL, 2))};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        cr_assert_eq(rewritten(graphs[i], rewrite), matches, "graph %d: %s", i, calls_of(graphs[i]));
        ASSERT_CALLS(graphs[i], calls);
        assert_graph_is(graphs[i], fn, NULL, args, 2);
    }
}

TRACED(add_neg) {
    return sj_add(args[0], sj_neg(args[1]));
}
TRACED(subtract) {
    return sj_sub(args[0], args[1]);
}
#define TO_SUB SJ_REWRITE(.pattern = add_neg, .replacement = subtract, .count = 2)

TRACED(chain) {
    return sj_relu(sj_add(sj_add(args[0], sj_neg(args[1])), sj_neg(args[0])));
}

Test(rewrite, chained_matches_feed_one_another) {
    check(chain, TO_SUB, 2, "sub sub relu");
}

Test(rewrite, takes_graphs_whatever_sizes_they_were_traced_with) {
    sj_graph *pattern = traced(SJ_TRACE_FAKE, add_neg, NULL, ARGS(F32(7), F32(7)));
    sj_graph *replacement = traced(SJ_TRACE_FAKE, subtract, NULL, ARGS(F32(2), F32(2)));
    check(chain, SJ_REWRITE(.pattern_graph = pattern, .replacement_graph = replacement), 2, "sub sub relu");
}

Test(rewrite, returns_the_matches_and_gives_new_nodes_metadata) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, chain, NULL, ARGS(F32(3, 4), F32(3, 4)));
    const sj_match *first;
    ASSERT_OK(sj_replace_pattern(graph, TO_SUB, &first));
    cr_assert(first->node_count == 2 && first->new_node_count == 1);
    cr_assert_str_eq(sj_node_op(first->nodes[0]), "aten.neg.default");
    cr_assert_str_eq(sj_node_op(first->nodes[1]), "aten.add.Tensor");
    cr_assert_str_eq(type_text(first->new_nodes[0]), "f32[s0, s1]");
    cr_assert_eq(sj_operand_node(sj_operand_item(first->inputs, 0)), sj_graph_first(graph));
    cr_assert_eq(sj_operand_node(sj_operand_item(first->next->inputs, 0)), first->new_nodes[0]);
}

TRACED(neg_neg) {
    return sj_neg(sj_neg(args[0]));
}
TRACED(identity) {
    return args[0];
}
#define DROP_NEGS SJ_REWRITE(.pattern = neg_neg, .replacement = identity, .count = 1)
TRACED(five_negs) {
    return sj_neg(sj_neg(sj_neg(sj_neg(sj_neg(args[0])))));
}

Test(rewrite, the_first_of_overlapping_matches_wins) {
    check(five_negs, DROP_NEGS, 2, "neg");
}

TRACED(four_negs) {
    return neg_neg(t, (sj_value[]){neg_neg(t, args, NULL)}, NULL);
}
TRACED(two_negs) {
    return neg_neg(t, args, NULL);
}

Test(rewrite, never_matches_what_it_has_put_in) {
    check(two_negs, SJ_REWRITE(.pattern = neg_neg, .replacement = four_negs, .count = 1), 1,
          "neg neg neg neg");
}

TRACED(escaping) {
    sj_value negated = sj_neg(args[1]);
    return sj_tuple(sj_add(args[0], negated), negated);
}

TRACED(inner_as_input) {
    sj_value negated = sj_neg(args[1]);
    return sj_add(negated, negated);
}

Test(rewrite, refuses_a_match_whose_inner_value_escapes) {
    check(escaping, TO_SUB, 0, "neg add");
    check(inner_as_input, TO_SUB, 0, "neg add");
}

TRACED(writes_between) {
    sj_value view = sj_slice(args[1], 0, 0, 1), negated = sj_neg(args[1]);
    sj_op("aten.add_.Tensor", view, 1);
    sj_op("aten.add_.Tensor", args[0], 1);
    return sj_add(args[0], negated);
}

TRACED(writes_the_inner_value) {
    sj_value negated = sj_neg(args[1]);
    sj_op("aten.relu_", negated);
    return sj_add(args[0], negated);
}

Test(rewrite, refuses_a_match_that_would_cross_a_write) {
    check(writes_between, TO_SUB, 0, "slice neg add_ add_ add");
    check(writes_the_inner_value, TO_SUB, 0, "neg relu_ add");
}

TRACED(writes_one_input_between) {
    sj_value negated = sj_neg(args[1]);
    sj_op("aten.add_.Tensor", args[1], 1);
    return sj_add(args[0], negated);
}

Test(rewrite, goes_ahead_of_a_write_where_that_is_right_and_notes_the_assumption) {
    check(writes_one_input_between, TO_SUB, 1, "sub add_");
    sj_data x = F32(3);
    sj_graph *graph = traced(SJ_TRACE_FAKE, writes_one_input_between, NULL, ARGS(F32(3), x));
    cr_assert_eq(rewritten(graph, TO_SUB), 1);
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(x, x), NULL), SJ_ERROR_ARGUMENT,
                 "no overlap");
}

Test(rewrite, knows_that_overlapping_arguments_are_one_memory) {
    sj_tensor *whole = VECTOR(1, 2, 3, 4);
    sj_data args[] = {sj_data_tensor(keep(sj_tensor_narrow(whole, 0, 0, 3))),
                      sj_data_tensor(keep(sj_tensor_narrow(whole, 0, 1, 3)))};
    cr_assert_eq(rewritten(traced(SJ_TRACE_FAKE, writes_one_input_between, NULL, args, 2), TO_SUB), 0);
}

TRACED(writes_the_result) {
    return sj_op("aten.add_.Tensor", neg_neg(t, args, NULL), 1);
}

TRACED(writes_the_input_later) {
    sj_value same = neg_neg(t, args, NULL);
    sj_op("aten.add_.Tensor", args[0], 1);
    return sj_relu(same);
}

TRACED(writes_a_temporary) {
    return sj_op("aten.relu_", neg_neg(t, (sj_value[]){sj_exp(args[0])}, NULL));
}

Test(rewrite, copies_a_replacement_that_a_later_write_could_tell_apart) {
    check(writes_the_result, DROP_NEGS, 1, "clone add_");
    check(writes_the_input_later, DROP_NEGS, 1, "clone add_ relu");
    check(writes_a_temporary, DROP_NEGS, 1, "exp relu_");
}

TRACED(transposed) {
    return sj_op("aten.t", args[0]);
}
TRACED(transposed_copy) {
    return sj_op("aten.clone", sj_op("aten.t", args[0]));
}
TRACED(writes_through_a_view) {
    return sj_op("aten.relu_", sj_op("aten.t", args[0]));
}

Test(rewrite, will_not_cut_a_written_view_off_its_base) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, writes_through_a_view, NULL, ARGS(F32(2, 2)));
    assert_fails(
        sj_replace_pattern(
            graph, SJ_REWRITE(.pattern = transposed, .replacement = transposed_copy, .count = 1), NULL),
        SJ_ERROR_UNSUPPORTED, "written later");
    ASSERT_CALLS(graph, "t relu_");
}

TRACED(product) {
    return sj_op("aten.mm", args[0], args[1]);
}
TRACED(flipped_product) {
    return sj_op("aten.t", sj_op("aten.mm", sj_op("aten.t", args[1]), sj_op("aten.t", args[0])));
}
TRACED(viewed_product) {
    return sj_op("aten.view", sj_relu(product(t, args, NULL)), sj_list(-1));
}

Test(rewrite, keeps_the_strides_that_a_later_view_needs) {
    sj_data args[] = {F32(2, 3), F32(3, 4)};
    sj_graph *graph = traced(SJ_TRACE_FAKE, viewed_product, NULL, args, 2);
    cr_assert_eq(rewritten(graph, SJ_REWRITE(.pattern = product, .replacement = flipped_product, .count = 2)),
                 1);
    assert_graph_is(graph, viewed_product, NULL, args, 2);
}

TRACED(sum_and_difference) {
    sj_value sum = sj_add(args[0], args[1]);
    return sj_tuple(sum, sj_sub(args[0], args[1]));
}

TRACED(both_by_scaling) {
    sj_value sum = sj_add(args[0], args[1]);
    return sj_tuple(sum, sj_op("aten.add.Tensor", sum, args[1], sj_named("alpha", -2)));
}

TRACED(butterfly) {
    sj_value decoy = sj_sub(args[1], args[0]), early = sj_relu(sj_add(args[0], args[1]));
    return sj_tuple(decoy, early, sj_exp(sj_sub(args[0], args[1])));
}

TRACED(output_feeds_input) {
    sj_value negated = sj_neg(args[0]);
    return sj_exp(sj_relu(negated));
}

TRACED(neg_and_exp) {
    sj_value negated = sj_neg(args[0]);
    return sj_tuple(negated, sj_exp(args[1]));
}

Test(rewrite, takes_several_outputs_unless_that_makes_a_cycle) {
    check(butterfly, SJ_REWRITE(.pattern = sum_and_difference, .replacement = both_by_scaling, .count = 2), 1,
          "sub add add relu exp");
    check(output_feeds_input, SJ_REWRITE(.pattern = neg_and_exp, .replacement = neg_and_exp, .count = 2), 0,
          "neg relu exp");
}

TRACED(max_values) {
    return sj_item(sj_op("aten.max.dim", args[0], args[1]), 0);
}
TRACED(amax) {
    return sj_op("aten.amax", args[0], sj_list(args[1]));
}
TRACED(row_maxima) {
    return sj_item(sj_op("aten.max.dim", args[0], 1), 0);
}
TRACED(maxima_and_places) {
    sj_value both = sj_op("aten.max.dim", args[0], 1), values = sj_item(both, 0);
    return sj_tuple(values, sj_item(both, 1));
}

Test(rewrite, looks_past_unused_results_but_not_used_ones) {
    check(row_maxima, SJ_REWRITE(.pattern = max_values, .replacement = amax, .count = 2), 1, "amax");
    check(maxima_and_places, SJ_REWRITE(.pattern = max_values, .replacement = amax, .count = 2), 0,
          "max getitem getitem");
}

TRACED(whole_max) {
    return sj_op("aten.max.dim", args[0], args[1]);
}
TRACED(two_reductions) {
    sj_value values = amax(t, args, NULL);
    return sj_tuple(values, sj_argmax(args[0], args[1]));
}

Test(rewrite, replaces_a_tuple_by_separate_values) {
    check(maxima_and_places, SJ_REWRITE(.pattern = whole_max, .replacement = two_reductions, .count = 2), 1,
          "amax argmax");
}

TRACED(cat_of_negations) {
    sj_value first = sj_neg(args[0]);
    return sj_op("aten.cat", sj_list(first, sj_neg(args[1])), args[2]);
}

TRACED(negated_cat) {
    return sj_neg(sj_op("aten.cat", sj_list(args[0], args[1]), args[2]));
}
TRACED(any_cat) {
    return sj_op("aten.cat", args[0]);
}
TRACED(any_cat_negated_twice) {
    return sj_neg(sj_neg(any_cat(t, args, NULL)));
}
TRACED(concatenates) {
    return cat_of_negations(t, (sj_value[]){args[0], args[1], sj_int(0)}, NULL);
}

Test(rewrite, matches_inside_lists_and_whole_lists) {
    check(concatenates, SJ_REWRITE(.pattern = cat_of_negations, .replacement = negated_cat, .count = 3), 1,
          "cat neg");
    check(concatenates, SJ_REWRITE(.pattern = any_cat, .replacement = any_cat_negated_twice, .count = 1), 1,
          "neg neg cat neg neg");
}

TRACED(scaled_twice) {
    return sj_mul(sj_mul(args[0], args[1]), args[2]);
}
TRACED(scaled_once) {
    return sj_mul(args[0], sj_mul(args[1], args[2]));
}
TRACED(six_times) {
    return sj_mul(sj_mul(args[0], 2), 3);
}
TRACED(eight_times) {
    return sj_mul(sj_mul(args[0], 2), 4);
}
TRACED(scaled_alike) {
    return sj_mul(sj_mul(args[0], args[1]), args[1]);
}

Test(rewrite, an_argument_stands_for_a_literal_and_for_the_same_one_everywhere) {
    check(six_times, SJ_REWRITE(.pattern = scaled_twice, .replacement = scaled_once, .count = 3), 1, "mul");
    check(six_times, SJ_REWRITE(.pattern = scaled_alike, .replacement = scaled_alike, .count = 2), 0,
          "mul mul");
    check(six_times, SJ_REWRITE(.pattern = eight_times, .replacement = identity, .count = 1), 0, "mul mul");
    check(six_times,
          SJ_REWRITE(.pattern = eight_times, .replacement = six_times, .count = 1, .ignore_literals = true),
          1, "mul mul");
    const sj_data examples[] = {F32(5), sj_data_float(7), sj_data_float(9)};
    check(six_times,
          SJ_REWRITE(.pattern = scaled_twice, .replacement = scaled_once, .count = 3, .examples = examples),
          1, "mul");
}

TRACED(spelled_out) {
    return sj_op("aten.add.Tensor", sj_named("other", sj_neg(args[1])), sj_named("self", args[0]),
                 sj_named("alpha", 1));
}
TRACED(other_alpha) {
    return sj_op("aten.add.Tensor", args[0], sj_neg(args[1]), sj_named("alpha", 2));
}

Test(rewrite, a_default_equals_its_spelled_out_form) {
    check(spelled_out, TO_SUB, 1, "sub");
    check(other_alpha, TO_SUB, 0, "neg add");
}

static bool starts_from_an_argument(const sj_match *match, void *offers) {
    ++*(int *)offers;
    return sj_node_kind_of(sj_operand_node(sj_operand_item(match->inputs, 0))) == SJ_NODE_PLACEHOLDER;
}

Test(rewrite, asks_the_filter) {
    int offers = 0;
    check(chain,
          SJ_REWRITE(.pattern = add_neg, .replacement = subtract, .count = 2,
                     .filter = starts_from_an_argument, .user = &offers),
          1, "sub neg add relu");
    cr_assert_eq(offers, 6);
}

TRACED(flat_sum) {
    return sj_sum(sj_reshape(args[0], sj_mul(sj_size(args[0], 0), sj_size(args[0], 1))));
}
TRACED(plain_sum) {
    return sj_sum(args[0]);
}

Test(rewrite, a_pattern_that_reads_sizes_takes_examples) {
    sj_data x = F32(3, 4), example = F32(5, 6);
    for (sj_trace_mode mode = SJ_TRACE_FAKE; mode <= SJ_TRACE_SYMBOLIC; mode++) {
        sj_graph *graph = traced(mode, flat_sum, NULL, &x, 1);
        assert_fails(sj_replace_pattern(
                         graph, SJ_REWRITE(.pattern = flat_sum, .replacement = plain_sum, .count = 1), NULL),
                     SJ_ERROR_ARGUMENT, "trace it with examples");
        cr_assert_eq(rewritten(graph, SJ_REWRITE(.pattern = flat_sum, .replacement = plain_sum, .count = 1,
                                                 .examples = &example)),
                     1);
        ASSERT_CALLS(graph, "sum");
    }
}

TRACED(in_place_negs) {
    return sj_op("aten.neg_", sj_op("aten.neg_", args[0]));
}

TRACED(reads_between_writes) {
    sj_value negated = sj_op("aten.neg_", args[0]), seen = sj_exp(args[0]);
    return sj_tuple(sj_op("aten.neg_", negated), seen);
}

Test(rewrite, moves_no_write_past_a_read) {
    const sj_rewrite *rewrite = SJ_REWRITE(.pattern = in_place_negs, .replacement = identity, .count = 1);
    check(in_place_negs, rewrite, 1, "");
    check(reads_between_writes, rewrite, 0, "neg_ exp neg_");
}

TRACED(reads_then_writes) {
    sj_value seen = sj_exp(args[0]);
    return sj_tuple(seen, sj_op("aten.neg_", args[1]));
}

TRACED(writes_then_reads) {
    sj_value written = sj_op("aten.neg_", args[1]);
    return sj_tuple(sj_exp(args[0]), written);
}

TRACED(reads_then_writes_one) {
    return reads_then_writes(t, (sj_value[]){args[0], args[0]}, NULL);
}

Test(rewrite, refuses_a_dependence_that_the_pattern_does_not_show) {
    const sj_rewrite *rewrite =
        SJ_REWRITE(.pattern = reads_then_writes, .replacement = writes_then_reads, .count = 2);
    check(reads_then_writes, rewrite, 1, "neg_ exp");
    check(reads_then_writes_one, rewrite, 0, "exp neg_");
}

TRACED(fails_the_second_time) {
    return ++*(int *)user == 2                ? sj_op("aten.mm", args[0], sj_sum(args[1]))
           : sj_read_int(sj_size(args[0], 0)) ? sj_sub(args[0], args[1])
                                              : args[0];
}

Test(rewrite, a_failure_leaves_the_graph_as_it_was) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, chain, NULL, ARGS(F32(3, 3), F32(3, 3)));
    int runs = 0, guards = sj_graph_guard_count(graph);
    assert_fails(sj_replace_pattern(graph,
                                    SJ_REWRITE(.pattern = add_neg, .replacement = fails_the_second_time,
                                               .count = 2, .user = &runs),
                                    NULL),
                 SJ_ERROR_SHAPE, "rewrite_test.c:");
    ASSERT_CALLS(graph, "neg add neg add relu");
    cr_assert_eq(sj_graph_guard_count(graph), guards);
    assert_graph_is(graph, chain, NULL, ARGS(F32(5, 2), F32(5, 2)));
}

Test(rewrite, explains_what_cannot_be_a_pattern) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, chain, NULL, ARGS(F32(3), F32(3)));
    const struct {
        const sj_rewrite *rewrite;
        const char *message;
    } cases[] = {
        {SJ_REWRITE(.pattern = add_neg, .count = 2), "once each"},
        {SJ_REWRITE(.pattern = identity, .replacement = identity, .count = 1), "must come from an operator"},
        {SJ_REWRITE(.pattern = add_neg, .replacement = subtract, .count = 3),
         "does not use its argument 'arg2'"},
        {SJ_REWRITE(.pattern = add_neg, .replacement = sum_and_difference, .count = 2),
         "its replacement gives 2"},
        {SJ_REWRITE(.pattern_graph = graph, .replacement = subtract), "its own pattern"},
        {SJ_REWRITE(.pattern = add_neg, .count = 2,
                    .replacement_graph = traced(SJ_TRACE_FAKE, identity, NULL, ARGS(F32(1)))),
         "its replacement takes 1"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(sj_replace_pattern(graph, cases[i].rewrite, NULL), SJ_ERROR_ARGUMENT, cases[i].message);
        ASSERT_CALLS(graph, "neg add neg add relu");
    }
}
