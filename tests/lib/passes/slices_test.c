#include "lib/graph/owner.h"
#include "lib/passes/passes.h"
#include "tests/support/compiled.h"

static sj_data leaf(int rank, const int64_t *sizes) {
    sj_tensor *x = random_tensor(SJ_F32, -1, 1, rank, sizes);
    sj_tensor_set_requires_grad(x, true);
    return sj_data_tensor(x);
}

TRACED(recurrence) {
    sj_value state = sj_op("aten.select.int", args[0], 1, 0);
    for (int step = 0; step < 6; step++)
        state = sj_op("aten.sin", sj_add(state, sj_op("aten.select.int", args[0], 1, step)));
    return sj_gradient(sj_sum(state), args[0]);
}

static bool always(const Op *op) {
    return true;
}

static int count_calls(const Graph *graph, const char *name) {
    int count = 0;
    FOR_NODES (node, graph) count += node->op == op_named(name);
    return count;
}

Test(slices, a_recurrence_gets_one_concatenation_for_a_gradient) {
    sj_data x = leaf(SIZES(3, 8, 5));
    for (sj_trace_mode mode = SJ_TRACE_FAKE; mode <= SJ_TRACE_SYMBOLIC; mode++) {
        sj_graph *traced =
            sj_graph_trace(test_context(), recurrence, NULL, &x, 1, SJ_TRACE_OPTIONS(.mode = mode));
        Graph *graph = functionalize(test_context(), decompose(test_context(), traced->graph, always));
        cr_assert_eq(count_calls(graph, "stepjit.overwrite"), 7);
        graph = concatenate_slices(test_context(), graph);
        cr_assert_eq(count_calls(graph, "stepjit.overwrite"), 0);
        cr_assert_eq(count_calls(graph, "stepjit.concatenate"), 1);
        sj_graph_destroy(traced);
    }
    assert_compiles(recurrence, NULL, &x, 1, 1e-5);
}

typedef struct Cut {
    int dim, start, end, step;
} Cut;

enum { CUT_COUNT = 6 };

TRACED(sum_of_cuts) {
    const Cut *cuts = user;
    sj_value total = sj_sum(sj_exp(args[0]));
    for (const Cut *cut = cuts; cut < cuts + CUT_COUNT; cut++) {
        sj_value part = cut->step
                            ? sj_op("aten.slice.Tensor", args[0], cut->dim, cut->start, cut->end, cut->step)
                            : sj_op("aten.select.int", args[0], cut->dim, cut->start);
        total = sj_add(total, sj_sum(sj_op("aten.sin", sj_mul(part, cut - cuts + 1))));
    }
    return sj_gradient(total, args[0]);
}

Test(slices, may_overlap_repeat_leave_gaps_and_cross) {
    for (int round = 0; round < 30; round++) {
        Cut cuts[CUT_COUNT];
        for (Cut *cut = cuts; cut < cuts + CUT_COUNT; cut++) {
            *cut = (Cut){(int)(random_below(4) ? round % 3 : random_below(3)), (int)random_below(8) - 4};
            cut->end = cut->start + (int)random_below(4);
            cut->step = (int)random_below(5) / 2;
        }
        sj_function *function = test_function(sum_of_cuts, cuts, NULL, 1, round % 2);
        assert_matches_reference(function, ARGS(leaf(SIZES(4, 6, 5))), 1e-5);
        assert_matches_reference(function, ARGS(leaf(SIZES(7, 4, 9))), 1e-5);
    }
}
