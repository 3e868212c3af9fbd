// The tracer's modes, symbolic numbers, constants, nests, and traces beside one another.
#include <pthread.h>
#include <string.h>

#include "lib/base/containers.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"

TRACED(bump_and_sum) {
    return sj_sum(sj_op("aten.add_.Tensor", args[0], 1));
}

Test(trace, only_a_real_trace_computes) {
    sj_data x = sj_data_tensor(VECTOR(1, 2));
    const char *types[] = {
        [SJ_TRACE_FAKE] = "f32[2]", [SJ_TRACE_SYMBOLIC] = "f32[s0]", [SJ_TRACE_REAL] = "f32[2]"};
    for (sj_trace_mode mode = SJ_TRACE_FAKE; mode <= SJ_TRACE_REAL; mode++) {
        sj_graph *graph = traced(mode, bump_and_sum, NULL, &x, 1);
        ASSERT_CALLS(graph, "add_ sum");
        cr_assert_str_eq(type_text(call_named(graph, "add_")), types[mode]);
        cr_assert_eq(sj_tensor_get(x.tensor, 0), mode == SJ_TRACE_REAL ? 2 : 1);
    }
}

TRACED(huge_step) {
    sj_value loss = sj_sum(sj_relu(sj_op("aten.mm", args[0], (sj_tensor *)user)));
    sj_backward(loss);
    return sj_grad((sj_tensor *)user);
}

Test(trace, a_fake_tensor_of_100_gigabytes_costs_nothing_and_has_no_elements) {
    sj_tensor *weight = keep(sj_tensor_fake(SJ_F32, SIZES(250000, 100000), NULL));
    ASSERT_OK(sj_tensor_set_requires_grad(weight, true));
    sj_data x = sj_data_tensor(
        keep(sj_tensor_narrow(keep(sj_tensor_fake(SJ_F32, SIZES(300000, 250000), NULL)), 0, 7, 100000)));
    sj_graph *graph = traced(SJ_TRACE_FAKE, huge_step, weight, &x, 1);
    cr_assert_str_eq(type_text(call_named(graph, "relu")), "f32[100000, 100000]");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, &x, 1, NULL), SJ_ERROR_ARGUMENT,
                 "fake tensor");
    assert_fails(sj_tensor_set(weight, 0, 1), SJ_ERROR_ARGUMENT, "fake tensor");
    cr_assert(!sj_tensor_data(weight) && !sj_tensor_clone(weight));
}

TRACED(geometry) {
    sj_value x = args[0];
    return sj_list(sj_size(x, 1), sj_stride(x, 0), sj_storage_offset(x), sj_numel(x),
                   sj_remainder(sj_floor_divide(args[1], 2), 5),
                   sj_mul(args[2], sj_maximum(sj_mul(sj_size(x, 0), 1), args[1])));
}

static sj_data window(int64_t rows, int64_t columns, int64_t stride, int64_t offset) {
    return sj_data_tensor(
        keep(sj_tensor_view(F32(100).tensor, SIZES(rows, columns), (int64_t[]){stride, 1}, offset)));
}

Test(trace, sizes_strides_offsets_and_numbers_are_symbols_that_make_no_nodes) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, geometry, NULL,
                             ARGS(window(2, 3, 5, 1), sj_data_int(9), sj_data_float(0.5)));
    ASSERT_CALLS(graph, "");
    cr_assert_eq(sj_graph_guard_count(graph), 0);
    sj_data result =
        evaluated(sj_graph_run, graph, ARGS(window(4, 6, 8, 11), sj_data_int(-3), sj_data_float(0.25)));
    sj_data expected = sj_data_nest(SJ_KIND_LIST, ARGS(sj_data_int(6), sj_data_int(8), sj_data_int(11),
                                                       sj_data_int(24), sj_data_int(3), sj_data_float(1)));
    assert_data_close(&result, &expected, 0, "the geometry");
}

TRACED(halves_if_long) {
    sj_value length = sj_size(args[0], 0);
    return sj_read_bool(sj_lt(3, length)) ? sj_slice(args[0], 0, 0, sj_floor_divide(length, 2)) : args[0];
}

Test(trace, a_branch_on_a_symbol_records_a_guard) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, halves_if_long, NULL, ARGS(F32(6)));
    char end[16];
    sj_operand_describe(sj_node_operand(call_named(graph, "slice"), "end"), end, sizeof end);
    cr_assert_str_eq(end, "s0//2");
    assert_graph_is(graph, halves_if_long, NULL, ARGS(F32(11)));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(3)), NULL), SJ_ERROR_SHAPE,
                 "only where 3 < s0 (decided at ");
    cr_assert(strstr(sj_last_error(), "but s0 = 3"), "%s", sj_last_error());
}

TRACED(peels_and_iterates) {
    sj_value rest = args[0], factor = args[1];
    for (int i = 0; i < 60; i++) {
        rest = sj_slice(rest, 0, 1, -1);
        factor = sj_mul(sj_mul(factor, sj_sub(1, factor)), 2.5);
    }
    return sj_mul(rest, factor);
}

TRACED(crops) {
    return sj_tuple(sj_slice(args[0], 0, 0, 4), sj_slice(args[0], 0, -4, sj_none()));
}

Test(trace, loops_over_symbols_stay_small_and_cropping_takes_any_size) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, peels_and_iterates, NULL, ARGS(F32(130), sj_data_float(0.3)));
    char result[32];
    sj_node *last = sj_graph_first(graph);
    while (sj_node_next(last)) last = sj_node_next(last);
    sj_operand_describe(sj_node_operands(last), result, sizeof result);
    cr_assert_str_eq(result, "(f32[s0 - 120])");
    assert_graph_is(graph, peels_and_iterates, NULL, ARGS(F32(141), sj_data_float(0.8)));
    graph = traced(SJ_TRACE_SYMBOLIC, crops, NULL, ARGS(F32(9)));
    for (int64_t size = 0; size < 6; size++) assert_graph_is(graph, crops, NULL, ARGS(F32(size)));
}

TRACED(scales) {
    return sj_mul(args[0], args[1]);
}

Test(trace, a_graph_refuses_arguments_that_it_was_not_traced_for) {
    sj_graph *graph =
        traced(SJ_TRACE_FAKE, scales, NULL, ARGS(sj_data_named("x", F32(2)), sj_data_float(0.5)));
    sj_context *context = test_context();
    assert_fails(sj_evaluate(context, sj_graph_run, graph, ARGS(F32(3), sj_data_float(0.5)), NULL),
                 SJ_ERROR_SHAPE, "'x' is f32[2], but it got f32[3]");
    assert_fails(sj_evaluate(context, sj_graph_run, graph, ARGS(F32(2), sj_data_float(1)), NULL),
                 SJ_ERROR_SHAPE, "0.5, which was baked in");
    assert_fails(sj_evaluate(context, sj_graph_run, graph, ARGS(F32(2)), NULL), SJ_ERROR_ARGUMENT,
                 "takes 2 arguments, but got 1");
    sj_data x = F32(2), wide = sj_data_tensor(random_tensor(SJ_F64, 0, 1, SIZES(2)));
    assert_fails(sj_evaluate(context, sj_graph_run, graph, ARGS(wide, sj_data_float(0.5)), NULL),
                 SJ_ERROR_DTYPE, "got f64[2]");
    graph = traced(SJ_TRACE_FAKE, scales, NULL, ARGS(x, x));
    assert_fails(sj_evaluate(context, sj_graph_run, graph, ARGS(x, F32(2)), NULL), SJ_ERROR_ARGUMENT,
                 "one tensor for");
}

TRACED(flat_sum) {
    return sj_neg(sj_reshape(args[0], -1));
}
TRACED(strided_write) {
    return sj_op("aten.neg_", sj_op("aten.as_strided", args[0], sj_list(2), sj_list(3)));
}

Test(trace, other_strides_are_copied_if_read_and_refused_if_addressed_and_written) {
    sj_data gapped = window(2, 2, 5, 0),
            result =
                evaluated(sj_graph_run, traced(SJ_TRACE_FAKE, flat_sum, NULL, ARGS(F32(2, 2))), &gapped, 1);
    assert_tensors_close(result.tensor, evaluated(flat_sum, NULL, &gapped, 1).tensor, 0, "flattened");
    assert_fails(sj_evaluate(test_context(), sj_graph_run,
                             traced(SJ_TRACE_FAKE, strided_write, NULL, ARGS(F32(2, 2))), &gapped, 1, NULL),
                 SJ_ERROR_SHAPE, "by the strides [2, 1]");
}

TRACED(counts) {
    sj_value counter = sj_literal(user), view = sj_slice(counter, 0, 1, 2), before = sj_mul(view, 1);
    sj_op("aten.add_.Tensor", counter, 2);
    cr_assert(sj_read_int(before) == 20 && sj_read_float(sj_div(view, 4)) == 5.5);
    return sj_read_bool(sj_lt(sj_sum(counter), 35)) ? sj_mul(counter, args[0]) : args[0];
}

Test(trace, a_literal_can_be_read_through_writes_and_is_fresh_on_every_call) {
    sj_tensor *start = VECTOR(10, 20);
    sj_data x = sj_data_tensor(VECTOR(1, 1));
    for (sj_trace_mode mode = SJ_TRACE_FAKE; mode <= SJ_TRACE_REAL; mode++) {
        sj_tensor *given = keep(sj_tensor_clone(start));
        sj_graph *graph = traced(mode, counts, given, &x, 1);
        sj_tensor_set(given, 0, -1);
        for (int call = 0; call < 2; call++)
            assert_tensors_close(evaluated(sj_graph_run, graph, &x, 1).tensor, VECTOR(12, 22), 0,
                                 "the counter");
    }
}

static int line_of_read;

TRACED(reads_an_argument) {
    line_of_read = __LINE__ + 1;
    return sj_read_float(sj_sum(args[0])) > 0 ? args[0] : sj_neg(args[0]);
}

TRACED(reads_a_draw) {
    return sj_float(sj_read_float(sj_op("aten.rand_like", sj_literal(VECTOR(0)))));
}
TRACED(reads_a_capture) {
    return sj_float(sj_read_float(VECTOR(0)));
}
TRACED(reads_something_large) {
    return sj_float(sj_read_float(sj_sum(sj_op("aten.ones", sj_list(100000, 100000)))));
}

TRACED(reads_a_spoilt_literal) {
    sj_value literal = sj_literal(VECTOR(0));
    sj_op("aten.add_.Tensor", sj_op("aten.alias", literal), sj_sum(args[0]));
    return sj_float(sj_read_float(literal));
}

Test(trace, reading_anything_else_is_an_error_that_names_the_line_and_the_way_out) {
    sj_data x = sj_data_named("x", F32(2));
    assert_fails(sj_evaluate(test_context(), reads_an_argument, NULL, &x, 1, NULL), SJ_ERROR_UNSUPPORTED,
                 "choose with sj_where");
    assert_trace_fails(SJ_ERROR_UNSUPPORTED,
                       format(test_arena(), "trace_test.c:%d: read_float", line_of_read), reads_an_argument,
                       &x, 1);
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "depends on the argument 'x'", reads_a_spoilt_literal, &x, 1);
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "aten.rand_like.default, which runs anew", reads_a_draw, &x, 1);
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "the captured tensor", reads_a_capture, &x, 1);
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "too large", reads_something_large, &x, 1);
}

TRACED(draws) {
    return sj_op("aten.rand_like", sj_literal(VECTOR(0)));
}

Test(trace, a_draw_is_never_folded) {
    sj_graph *graph = traced(SJ_TRACE_REAL, draws, NULL, NULL, 0);
    double first = sj_tensor_get(evaluated(sj_graph_run, graph, NULL, 0).tensor, 0);
    cr_assert_neq(first, sj_tensor_get(evaluated(sj_graph_run, graph, NULL, 0).tensor, 0));
}

TRACED(reads_sizes) {
    sj_tensor *places = keep(sj_read_tensor(sj_op("aten.arange", sj_size(args[0], 0))));
    return sj_float(sj_tensor_get(places, sj_tensor_numel(places) - 1));
}

Test(trace, reading_a_tensor_made_from_sizes_guards_them) {
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, reads_sizes, NULL, ARGS(F32(4)));
    cr_assert_eq(evaluated(sj_graph_run, graph, ARGS(F32(4))).real, 3);
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(5)), NULL), SJ_ERROR_SHAPE,
                 "s0 == 4");
}

TRACED(normalises) {
    return sj_op("aten.add.Tensor", args[0], args[0],
                 sj_named("alpha", sj_div(1.0, sj_scalar(sj_sum(args[0])))));
}
TRACED(sizes_by_data) {
    return sj_op("aten.ones", sj_list(sj_scalar(sj_argmax(args[0], 0))));
}

Test(trace, a_run_time_scalar_feeds_operators_but_is_no_size) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, normalises, NULL, ARGS(F32(2)));
    assert_tensors_close(evaluated(sj_graph_run, graph, ARGS(sj_data_tensor(VECTOR(1, 3)))).tensor,
                         VECTOR(1.25, 3.75), 0, "scaled");
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "computed from a tensor's data", sizes_by_data, ARGS(F32(2)));
}

TRACED(captures) {
    return sj_add(sj_mul(args[0], (sj_tensor *)user), (sj_tensor *)user);
}

Test(trace, a_captured_tensor_is_one_attribute_and_is_read_on_every_call) {
    sj_tensor *weight = VECTOR(2);
    sj_graph *graph = traced(SJ_TRACE_FAKE, captures, weight, ARGS(F32(1)));
    int attributes = 0;
    for (sj_node *node = sj_graph_first(graph); node; node = sj_node_next(node))
        attributes += sj_node_kind_of(node) == SJ_NODE_GET_ATTR;
    cr_assert_eq(attributes, 1);
    sj_tensor_set(weight, 0, 5);
    assert_tensors_close(evaluated(sj_graph_run, graph, ARGS(sj_data_tensor(VECTOR(3)))).tensor, VECTOR(20),
                         0, "weighted");
}

TRACED(nests) {
    sj_value pair = sj_item(args[0], "pair"),
             total = sj_op("aten.add.Tensor", sj_item(pair, 0), sj_item(pair, -1),
                           sj_named("alpha", sj_item(args[0], "scale")));
    return sj_dict(sj_named("total", total),
                   sj_named("rest", sj_tuple(sj_list(pair), args[1], sj_bool(true))));
}

Test(trace, nests_keep_their_structure) {
    const sj_data items[] = {F32(2), F32(2)};
    sj_data pair = sj_data_named("pair", sj_data_nest(SJ_KIND_TUPLE, items, 2)),
            scale = sj_data_named("scale", sj_data_float(2)), none = {0};
    sj_graph *graph =
        traced(SJ_TRACE_SYMBOLIC, nests, NULL, ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(pair, scale)), none));
    scale.real = 3;
    assert_graph_is(graph, nests, NULL, ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(scale, pair)), none));
    sj_data result =
        evaluated(sj_graph_run, graph, ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(pair, scale)), none));
    const sj_data *rest = &result.items[1];
    cr_assert(result.kind == SJ_KIND_DICT && !strcmp(rest->key, "rest") && rest->kind == SJ_KIND_TUPLE &&
              rest->items[0].kind == SJ_KIND_LIST);
    cr_assert(rest->items[0].items[0].kind == SJ_KIND_TUPLE && rest->items[1].kind == SJ_KIND_NONE &&
              rest->items[2].kind == SJ_KIND_BOOL);
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph,
                             ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(pair, sj_data_named("x", scale))), none),
                             NULL),
                 SJ_ERROR_ARGUMENT, "lacks the key 'scale'");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(pair, none), NULL), SJ_ERROR_ARGUMENT,
                 "takes a dict of 2 items");
    assert_trace_fails(SJ_ERROR_ARGUMENT, "the key 'pair' twice", nests,
                       ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(pair, pair)), none));
}

TRACED(bad_product) {
    return sj_op("aten.mm", args[0], args[0]);
}

TRACED(traces_inside) {
    sj_value doubled = sj_mul(args[0], 2);
    cr_assert_null(sj_graph_trace_like(bad_product, NULL, NULL, doubled));
    sj_graph *inner = keep_graph(
        sj_graph_trace_like(bump_and_sum, NULL, SJ_TRACE_OPTIONS(.mode = *(sj_trace_mode *)user), doubled));
    ASSERT_CALLS(inner, "add_ sum");
    return sj_tuple(sj_neg(doubled), sj_graph_apply(inner, sj_neg(args[0])));
}

Test(trace, an_isolated_trace_leaves_the_outer_one_unchanged) {
    sj_data x = sj_data_tensor(VECTOR(1, 2));
    for (sj_trace_mode mode = SJ_TRACE_FAKE; mode <= SJ_TRACE_REAL; mode++) {
        sj_data result = evaluated(traces_inside, &mode, &x, 1);
        assert_tensors_close(result.items[0].tensor, VECTOR(-2, -4), 0, "the outer value");
        cr_assert_eq(sj_tensor_get(result.items[1].tensor, 0), -1);
    }
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, traces_inside, &(sj_trace_mode){SJ_TRACE_SYMBOLIC}, &x, 1);
    cr_assert_eq(strlen(calls_of(graph)), strlen("mul neg neg add_ sum"));
    cr_assert_eq(sj_graph_guard_count(graph), 0);
}

TRACED(peeks) {
    sj_value doubled = sj_mul(args[0], 2);
    cr_assert(sj_set_recording(t, false));
    *(double *)user = sj_read_float(sj_sum(sj_op("aten.neg_", sj_op("aten.clone", doubled))));
    cr_assert(!sj_set_recording(t, true));
    return sj_relu(doubled);
}

TRACED(leaks_from_a_pause) {
    sj_set_recording(t, false);
    return sj_neg(args[0]);
}

TRACED(writes_in_a_pause) {
    sj_set_recording(t, false);
    sj_op("aten.neg_", sj_slice(args[0], 0, 0, 1));
    return args[0];
}

Test(trace, a_pause_records_nothing_and_lets_nothing_through) {
    double seen = 0;
    ASSERT_CALLS(traced(SJ_TRACE_REAL, peeks, &seen, ARGS(sj_data_tensor(VECTOR(1, 2)))), "mul relu");
    cr_assert_eq(seen, -6);
    assert_trace_fails(SJ_ERROR_ARGUMENT, "made while recording was paused", leaks_from_a_pause,
                       ARGS(F32(2)));
    assert_trace_fails(SJ_ERROR_ARGUMENT, "cannot be written while recording is paused", writes_in_a_pause,
                       ARGS(F32(2)));
}

static sj_value smuggled;
static sj_trace *smuggled_trace;

TRACED(pauses_another_trace) {
    sj_set_recording(smuggled_trace, false);
    return args[0];
}

TRACED(uses_smuggled) {
    return sj_add(args[0], smuggled);
}

TRACED(smuggles) {
    smuggled_trace = t;
    smuggled = sj_neg(args[0]);
    assert_trace_fails(SJ_ERROR_ARGUMENT, "belongs to another trace", uses_smuggled, ARGS(F32(2)));
    return smuggled;
}

Test(trace, a_handle_of_another_or_a_finished_trace_is_an_error) {
    sj_graph_destroy(sj_graph_trace(test_context(), smuggles, NULL, ARGS(F32(2)), NULL));
    assert_trace_fails(SJ_ERROR_ARGUMENT, "one that has ended", uses_smuggled, ARGS(F32(2)));
    assert_trace_fails(SJ_ERROR_ARGUMENT, "not the running trace", pauses_another_trace, ARGS(F32(2)));
    sj_neg(smuggled);
    cr_assert(strstr(sj_last_error(), "no trace is running"));
}

enum { THREADS = 4, ROUNDS = 50 };

typedef struct Worker {
    sj_context *context;
    const sj_graph *shared;
    pthread_barrier_t *inside;
    sj_data x;
    int right;
} Worker;

TRACED(meets_the_others) {
    Worker *worker = user;
    sj_value half = sj_graph_apply(worker->shared, args[0]);
    pthread_barrier_wait(worker->inside);
    return sj_size(half, 0);
}

static void *work(void *user) {
    Worker *worker = user;
    for (int round = 0; round < ROUNDS; round++) {
        sj_data result;
        sj_status status = sj_evaluate(worker->context, meets_the_others, worker, &worker->x, 1, &result);
        worker->right += status == SJ_OK && result.integer == sj_tensor_numel(worker->x.tensor) / 2;
    }
    return NULL;
}

Test(trace, threads_trace_side_by_side_and_share_a_graph) {
    sj_graph *shared = traced(SJ_TRACE_SYMBOLIC, halves_if_long, NULL, ARGS(F32(6)));
    pthread_barrier_t inside;
    pthread_barrier_init(&inside, NULL, THREADS);
    pthread_t threads[THREADS];
    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) workers[i] = (Worker){test_context(), shared, &inside, F32(4 + 2 * i)};
    for (int i = 0; i < THREADS; i++) cr_assert_eq(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) cr_assert_eq(workers[i].right, ROUNDS);
    pthread_barrier_destroy(&inside);
}

TRACED(nested_ranges) {
    sj_value outer = sj_range_begin("outer"), x = sj_neg(args[0]), inner = sj_range_begin("inner");
    x = sj_exp(x);
    sj_range_end(outer);
    x = sj_relu(x);
    sj_range_end(inner);
    return sj_sum(x);
}

Test(trace, ranges_nest_and_may_close_in_any_order) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, nested_ranges, NULL, ARGS(F32(2)));
    const sj_graph *graphs[] = {graph, traced(SJ_TRACE_FAKE, sj_graph_run, graph, ARGS(F32(2)))};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        cr_assert_str_eq(sj_node_range(call_named(graphs[i], "neg")), "outer");
        cr_assert_str_eq(sj_node_range(call_named(graphs[i], "exp")), "outer/inner");
        cr_assert_str_eq(sj_node_range(call_named(graphs[i], "relu")), "inner");
        cr_assert_null(sj_node_range(call_named(graphs[i], "sum")));
    }
}
