// Traced graphs keep their meaning through text.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/program.h"
#include "tests/support/text.h"

static sj_graph *reloaded(const sj_graph *graph) {
    ASSERT_OK(sj_graph_save(graph, test_path("g.fx")));
    sj_graph *loaded = keep_graph(sj_graph_load(test_context(), test_path("g.fx")));
    cr_assert_str_eq(text_of(loaded), text_of(graph), "%s\n%s", text_of(loaded), text_of(graph));
    return loaded;
}

static void assert_runs_like(sj_graph *graph, sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    sj_data actual, expected;
    ASSERT_OK(sj_seed(test_context(), 1));
    ASSERT_OK(sj_evaluate(test_context(), sj_graph_run, graph, args, count, &actual));
    ASSERT_OK(sj_seed(test_context(), 1));
    ASSERT_OK(sj_evaluate(test_context(), fn, user, args, count, &expected));
    assert_data_close(&actual, &expected, 0, text_of(graph));
    sj_data_release(&actual);
    sj_data_release(&expected);
}

TRACED(scaled_pairs) {
    sj_value rows = sj_size(args[0], 0), product = sj_matmul(args[0], args[1]);
    sj_value scale = sj_div(args[2], sj_add(sj_add(sj_mul(rows, sj_size(args[1], 1)), rows), 1));
    return sj_tuple(sj_mul(sj_reshape(product, sj_op("operator.floordiv", rows, 2), 2, -1), scale), rows);
}

Test(print, spells_out_symbolic_numbers_and_keeps_guards) {
    sj_graph *graph =
        traced(SJ_TRACE_SYMBOLIC, scaled_pairs, NULL, ARGS(F32(4, 3), F32(3, 5), sj_data_float(0.5)));
    const char *text = text_of(graph);
    assert_contains(text,
                    "def forward(self, arg0: \"f32[s0, s1]\", arg1: \"f32[s1, s4]\", arg2: \"Sym(zf6)\"):");
    assert_contains(text, "sym_size_int: \"Sym(s0)\" = torch.ops.aten.sym_size.int(arg0, 0)");
    assert_contains(text, "floordiv: \"Sym(s0//2)\" = sym_size_int // 2");
    assert_contains(text, "# range: 0 <= s0\n");
    assert_contains(text, "# File: " __FILE__ ":");
    assert_runs_like(reloaded(graph), scaled_pairs, NULL, ARGS(F32(6, 2), F32(2, 7), sj_data_float(3)));
}

TRACED(by_size) {
    return sj_op("torch.sym_ite",
                 sj_lt(sj_add(sj_size(args[0], 0), sj_op("aten.sym_storage_offset", args[0])), 5), 1, 2);
}

Test(print, a_branch_is_still_guarded_after_reading) {
    sj_graph *graph = reloaded(traced(SJ_TRACE_SYMBOLIC, by_size, NULL, ARGS(F32(4, 3))));
    assert_runs_like(graph, by_size, NULL, ARGS(F32(2, 3)));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(5, 3)), NULL), SJ_ERROR_SHAPE,
                 "holds only where");
    sj_tensor *late = keep(sj_tensor_narrow(F32(4, 3).tensor, 0, 2, 2));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(sj_data_tensor(late)), NULL),
                 SJ_ERROR_SHAPE, "offset0 = 6");
}

TRACED(nests) {
    sj_value pair = sj_item(args[0], "a 'b'\n"), sum = sj_add(sj_item(pair, 0), sj_item(pair, 2));
    sj_value noise = sj_op("aten.rand_like", sum);
    return sj_dict(sj_named("sum", sj_tuple(sj_matmul(sum, (sj_tensor *)user))),
                   sj_named("rest", sj_list(noise, sj_none(), args[1])));
}

Test(print, keeps_nests_constants_and_random_draws) {
    sj_tensor *weight = keep(sj_tensor_view(F32(2, 3).tensor, SIZES(3, 2), (int64_t[]){1, 3}, 0));
    sj_data pair[] = {F32(2, 3), {0}, F32(2, 3)},
            entry = sj_data_named("a 'b'\n", sj_data_nest(SJ_KIND_LIST, pair, 3));
    sj_data args[] = {sj_data_nest(SJ_KIND_DICT, &entry, 1), sj_data_named("lambda", sj_data_int(3))};
    sj_graph *graph = reloaded(traced(SJ_TRACE_SYMBOLIC, nests, weight, args, 2));
    assert_contains(text_of(graph), "\"f32[3, 2][1, 3]cpu\" = self._tensor_constant");
    assert_runs_like(graph, nests, weight, args, 2);

    cr_assert(unlink(test_path("g.safetensors")) == 0);
    graph = keep_graph(sj_graph_load(test_context(), test_path("g.fx")));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, args, 2, NULL), SJ_ERROR_ARGUMENT,
                 "constant '_tensor_constant");
}

TRACED(difference) {
    return sj_sub(args[0], args[1]);
}

Test(print, one_tensor_for_two_arguments_stays_a_condition) {
    sj_data x = F32(2, 2);
    sj_graph *graph = reloaded(traced(SJ_TRACE_SYMBOLIC, difference, NULL, ARGS(x, x)));
    assert_runs_like(graph, difference, NULL, ARGS(x, x));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(x, F32(2, 2)), NULL),
                 SJ_ERROR_ARGUMENT, "it got two");
}

TRACED(bump_first) {
    sj_op("aten.add_.Tensor", args[0], 1);
    return sj_sum(args[1]);
}

Test(print, a_functional_graph_keeps_the_overlaps_that_it_needs) {
    sj_tensor *base = VECTOR(1, 2, 3);
    sj_data args[] = {sj_data_tensor(keep(sj_tensor_narrow(base, 0, 0, 2))),
                      sj_data_tensor(keep(sj_tensor_narrow(base, 0, 1, 2)))};
    sj_graph *graph =
        reloaded(keep_graph(sj_graph_functionalize(traced(SJ_TRACE_FAKE, bump_first, NULL, args, 2))));
    cr_assert_eq(sj_tensor_get(evaluated(sj_graph_run, graph, args, 2).tensor, 0), 6);
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(2), F32(2)), NULL),
                 SJ_ERROR_ARGUMENT, "overlap");
}

typedef struct Net {
    sj_module *layer;
    sj_optimizer *optimizer;
} Net;

TRACED(train_step) {
    const Net *net = user;
    sj_value loss = sj_mean(sj_sigmoid(sj_linear(net->layer, args[0])));
    sj_backward(loss);
    sj_optimizer_step(t, net->optimizer);
    return loss;
}

Test(print, a_saved_step_trains_on_with_its_own_state) {
    sj_module *model = sj_model_create(test_context());
    Net net = {sj_add_linear(model, "dense.0", 3, 2, NULL)};
    net.optimizer = sj_optimizer_create(model, "adam", SJ_SETTINGS({"lr", 0.1}));
    sj_data x = F32(4, 3);
    sj_graph *graph = reloaded(traced(SJ_TRACE_SYMBOLIC, train_step, &net, &x, 1));
    for (int step = 0; step < 3; step++) assert_runs_like(graph, train_step, &net, &x, 1);
    sj_optimizer_destroy(net.optimizer);
    sj_model_destroy(model);
}

Test(print, every_node_of_a_fused_adam_is_annotated) {
    sj_graph *graph = keep_graph(sj_graph_load(test_context(), GRAPHS "/old_adam.fx"));
    ASSERT_OK(sj_graph_annotate(graph));
    int count = 0;
    for (const char *line = strstr(text_of(graph), "\n        _fused_adam");
         !strstr(line, "return") || strstr(line, " = "); count++) {
        cr_assert(line[strcspn(line, ":=")] == ':', "%.100s", line);
        line = strchr(line + 1, '\n');
    }
    cr_assert_geq(count, 1 + 5 + 40);
}

Test(print, graphviz_draws_any_label) {
    char *dot = sj_graph_dot(parsed("def f(x: f32[2]):\n  y = g(x, '<&\">')\n  x.add_(y)\n  return x, x"));
    test_file("g.dot", dot);
    free(dot);
    const char *picture = assert_succeeds(shell("dot -Tsvg g.dot 2>&1"));
    cr_assert(!strstr(picture, "Warning") && !strstr(picture, "Error"), "%s", picture);
    assert_contains(picture, "&lt;&amp;&quot;&gt;");
    cr_assert_str_eq(assert_succeeds(shell("gc -n -e g.dot | awk '{print $1, $2}'")), "4 4\n");
}

TRACED(gives_an_address) {
    return sj_tuple(sj_neg(args[0]), sj_handle(user));
}

Test(print, a_saved_graph_never_holds_an_address) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, gives_an_address, &(int){0}, ARGS(F32(2)));
    assert_fails(sj_graph_save(graph, test_path("g.fx")), SJ_ERROR_UNSUPPORTED, "holds an address");
    assert_succeeds(shell("test ! -e g.fx"));
    reloaded(traced(SJ_TRACE_FAKE, gives_an_address, NULL, ARGS(F32(2))));
}
