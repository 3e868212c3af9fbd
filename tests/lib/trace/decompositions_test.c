// The user's tables of decompositions.
#include "lib/base/memory.h"
#include "tests/support/graphs.h"

TRACED(silu_by_parts) {
    return sj_mul(args[0], sj_sigmoid(args[0]));
}
TRACED(sigmoid_by_parts) {
    return sj_div(1.0, sj_add(sj_exp(sj_neg(args[0])), 1));
}

// It records a node before it makes up its mind.
TRACED(sub_unless_scaled) {
    sj_value negated = sj_neg(args[1]);
    return sj_read_float(args[2]) == 1 ? sj_add(args[0], negated) : sj_decline();
}

static const sj_decomposition table[] = {
    {"aten.silu", silu_by_parts}, {"aten.sigmoid", sigmoid_by_parts}, {"aten.sub.Tensor", sub_unless_scaled}};

static sj_graph *decomposed(sj_traced_fn *fn, const sj_decomposition *entries, int count, sj_data x) {
    return sj_graph_trace(test_context(), fn, NULL, &x, 1,
                          SJ_TRACE_OPTIONS(.decompositions = entries, .decomposition_count = count));
}

TRACED(activations) {
    return sj_op("aten.sub.Tensor", sj_sub(sj_op("aten.silu", args[0]), args[0]), args[0],
                 sj_named("alpha", 2));
}

Test(decompositions, apply_while_tracing_or_to_a_graph_and_may_decline) {
    sj_graph *original = traced(SJ_TRACE_SYMBOLIC, activations, NULL, ARGS(F32(3)));
    const sj_graph *graphs[] = {keep_graph(decomposed(activations, table, COUNT_OF(table), F32(5))),
                                keep_graph(sj_graph_decompose(original, table, COUNT_OF(table)))};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        ASSERT_CALLS(graphs[i], "neg exp add div mul neg add sub");
        assert_graph_is(graphs[i], activations, NULL, ARGS(F32(5)));
    }
    ASSERT_CALLS(original, "silu sub sub");
}

TRACED(silu_gradient) {
    sj_value x = sj_requires_grad(args[0]);
    return sj_gradient(sj_sum(sj_op("aten.silu", x)), x);
}

Test(decompositions, are_differentiated_through) {
    assert_graph_is(keep_graph(decomposed(silu_gradient, table, COUNT_OF(table), F32(4))), silu_gradient,
                    NULL, ARGS(F32(4)));
}

TRACED(exp_by_halves) {
    sj_value half = sj_exp(sj_mul(args[0], 0.5));
    return sj_mul(half, half);
}

TRACED(exponential) {
    return sj_exp(args[0]);
}

Test(decompositions, may_use_their_own_operator) {
    ASSERT_CALLS(
        keep_graph(decomposed(exponential, &(sj_decomposition){"aten.exp", exp_by_halves}, 1, F32(2))),
        "mul exp mul");
}

TRACED(unchanged) {
    return args[0];
}
TRACED(summed) {
    return sj_sum(args[0]);
}
TRACED(writes_a_clone) {
    return sj_op("aten.neg_", sj_op("aten.clone", args[0]));
}

Test(decompositions, cannot_change_what_later_operators_see) {
    sj_graph *graph =
        keep_graph(decomposed(writes_a_clone, &(sj_decomposition){"aten.clone", unchanged}, 1, F32(2)));
    assert_graph_is(graph, writes_a_clone, NULL, ARGS(F32(2)));
    cr_assert_null(decomposed(exponential, &(sj_decomposition){"aten.exp", summed}, 1, F32(2)));
    assert_fails(sj_last_status(), SJ_ERROR_SHAPE, "gives f32[] in place of f32[2]");
    cr_assert_null(decomposed(exponential, &(sj_decomposition){"aten.expo", summed}, 1, F32(2)));
    assert_fails(sj_last_status(), SJ_ERROR_UNSUPPORTED, "aten.expo");
}
