// Leaf functions and opaque handles.
#include "tests/support/support.h"

static sj_status cube(const sj_data *args, sj_data *results, void *calls) {
    ++*(int *)calls;
    for (int64_t i = 0; i < sj_tensor_numel(args[0].tensor); i++) {
        double x = sj_tensor_get(args[0].tensor, i);
        sj_tensor_set(results[0].tensor, i, args[1].real * x * x * x);
    }
    return SJ_OK;
}

static sj_value cube_gradient(sj_trace *t, const sj_value *args, sj_value result, sj_value grad, int arg,
                              void *user) {
    return sj_mul(sj_mul(grad, sj_mul(args[1], 3)), sj_mul(args[0], args[0]));
}

static int calls;

static void register_cube(bool has_effects) {
    ASSERT_OK(sj_leaf_register(test_context(), SJ_LEAF(.schema = "cube(Tensor x, float scale=1.0) -> Tensor",
                                                       .run = cube, .gradient = cube_gradient,
                                                       .has_effects = has_effects, .user = &calls)));
}

TRACED(cubes) {
    return sj_add(sj_op("cube", sj_transpose(args[0], 0, 1), sj_named("scale", 2.0)), 1);
}

Test(leaf, runs_from_a_graph_but_not_while_it_is_traced) {
    register_cube(false);
    sj_data x = sj_data_tensor(tensor_of(SJ_F32, SIZES(2, 2), VALUES(1, 2, 3, 4))), result;
    sj_graph *graph =
        sj_graph_trace(test_context(), cubes, NULL, &x, 1, SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC));
    cr_assert(graph, "%s", sj_last_error());
    cr_assert_eq(calls, 0);
    ASSERT_OK(sj_evaluate(test_context(), sj_graph_run, graph, &x, 1, &result));
    assert_tensors_close(keep(result.tensor), tensor_of(SJ_F32, SIZES(2, 2), VALUES(3, 55, 17, 129)), 0,
                         "cubes");
    cr_assert_eq(calls, 1);
    sj_graph_destroy(graph);
}

Test(leaf, has_a_gradient) {
    register_cube(false);
    assert_gradients(cubes, NULL, ARGS(sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(2, 3)))));
}
