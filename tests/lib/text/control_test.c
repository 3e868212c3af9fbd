// Inner graphs: cond, loops and modes.
#include <math.h>

#include "tests/support/functions.h"
#include "tests/support/program.h"
#include "tests/support/text.h"

static sj_graph *cond_of(const char *then, const char *otherwise) {
    return parsed(format(test_arena(),
                         "def forward(self, x, i):\n"
                         "  return torch.ops.higher_order.cond(i < 2, self.a, self.b, (x, i))[0]\n"
                         "class a:\n def forward(self, x, i):\n  return (%s,)\n"
                         "class b:\n def forward(self, x, i):\n  return (%s,)\n",
                         then, otherwise));
}

static sj_data index_of(int64_t i) {
    return sj_data_tensor(tensor_of(SJ_I64, SIZES(1), VALUES((double)i)));
}

static sj_function *compiled(sj_graph *graph) {
    sj_function *function = sj_jit(test_context(), sj_graph_run, graph, NULL);
    keep_object((void (*)(void *))sj_function_destroy, function);
    return function;
}

static double first_of(sj_function *function, const sj_data *args, int count) {
    sj_data result;
    ASSERT_OK(sj_call(function, args, count, &result));
    return sj_tensor_get(keep(result.tensor), 0);
}

Test(control, branches_that_cannot_fail_become_one_selection) {
    sj_data x = sj_data_tensor(VECTOR(3, 4));
    sj_graph *graph = cond_of("x * 2", "-x");
    ASSERT_CALLS(traced(SJ_TRACE_FAKE, sj_graph_run, graph, ARGS(x, index_of(0))),
                 "lt view _local_scalar_dense full mul bitwise_not neg where");
    sj_function *function = compiled(graph);
    cr_assert(first_of(function, ARGS(x, index_of(0))) == 6 &&
              first_of(function, ARGS(x, index_of(2))) == -3);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

Test(control, only_the_branch_that_is_taken_can_fail) {
    sj_data x = sj_data_tensor(VECTOR(3, 4));
    sj_function *function = compiled(cond_of("x[i]", "x[i - 2] * 10"));
    cr_assert(first_of(function, ARGS(x, index_of(1))) == 4 &&
              first_of(function, ARGS(x, index_of(2))) == 30);
    assert_fails(sj_call(function, ARGS(x, index_of(9)), NULL), SJ_ERROR_VALUE, "g.fx:8");
}

TRACED(gradient_of) {
    return sj_gradient(sj_op("aten.sum", sj_graph_apply(user, args[0], args[1])), args[0]);
}

Test(control, a_nan_in_the_other_branch_spoils_no_gradient) {
    sj_tensor *x = VECTOR(-3, 4);
    sj_tensor_set_requires_grad(x, true);
    sj_data grad = evaluated(gradient_of, cond_of("x * 5", "x.sqrt()"), ARGS(sj_data_tensor(x), index_of(0)));
    assert_tensors_close(grad.tensor, VECTOR(5, 5), 0, "the gradient");
}

Test(control, refuses_branches_that_write_draw_or_differ) {
    const char *const cases[][2] = {{"x.add_(1)", "may write only to tensors that it has made"},
                                    {"torch.rand_like(x)", "random numbers"},
                                    {"x[1:]", "must agree in dtypes and sizes"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_neq(sj_evaluate(test_context(), sj_graph_run, cond_of(cases[i][0], "-x"),
                                  ARGS(F32(2), index_of(0)), NULL),
                      SJ_OK);
        assert_contains(sj_last_error(), cases[i][1]);
    }
}

// Doubles x until it reaches the limit, and adds the number of turns.
static const char LOOP[] =
    "def forward(self, x, limit):\n"
    "  n, y = torch.ops.higher_order.while_loop(self.test, self.body, (0, x), (limit,))\n"
    "  return y + n\n"
    "class test:\n def forward(self, n, x, limit):\n  return x.sum() < limit\n"
    "class body:\n def forward(self, n, x, limit):\n  return (n + 1, x * 2)\n";

static void count_compile(const char *topic, const char *message, void *count) {
    ++*(int *)count;
}

Test(control, a_loop_runs_compiled_for_as_long_as_its_data_says) {
    static int compiles;
    ASSERT_OK(sj_context_set_log(test_context(), "compiles", count_compile, &compiles));
    sj_graph *text = sj_graph_parse(test_context(), NULL, LOOP, sizeof LOOP - 1);
    sj_data x = sj_data_tensor(VECTOR(1));
    sj_graph *typed = traced(SJ_TRACE_FAKE, sj_graph_run, text, ARGS(x, index_of(0)));
    sj_graph_destroy(text); // its inner graphs live on
    cr_assert_eq(
        sj_tensor_get(evaluated(sj_graph_run, parsed(text_of(typed)), ARGS(x, index_of(5))).tensor, 0),
        8 + 3);
    cr_assert_eq(compiles, 0);
    sj_function *function = compiled(typed);
    cr_assert_eq(first_of(function, ARGS(x, index_of(0))), 1);
    cr_assert_eq(first_of(function, ARGS(x, index_of(1000))), 1024 + 10);
    cr_assert_geq(compiles, 3);
    ASSERT_OK(sj_export(function, test_path("step.o"), ARGS(x, index_of(0)), NULL));
}

Test(control, no_gradient_flows_through_what_a_graph_does_without_one) {
    const char *const texts[] = {
        "def f(x, i):\n torch._C._set_grad_enabled(False)\n y = x * x\n torch._C._set_grad_enabled(True)\n "
        "return x * y",
        "def f(x, i):\n m = torch.autograd.grad_mode._enter_inference_mode(True)\n y = x * x\n"
        " torch.autograd.grad_mode._exit_inference_mode(m)\n return x * y",
        "def f(self, x, i):\n return x * torch.ops.higher_order.wrap_with_set_grad_enabled(False, self.g, "
        "x)\n"
        "class g:\n def forward(self, x):\n  return x * x",
    };
    sj_tensor *x = VECTOR(3);
    sj_tensor_set_requires_grad(x, true);
    for (int i = 0; i < COUNT_OF(texts); i++)
        cr_assert_eq(
            sj_tensor_get(
                evaluated(gradient_of, parsed(texts[i]), ARGS(sj_data_tensor(x), index_of(0))).tensor, 0),
            9);
}

Test(control, the_constants_of_inner_graphs_are_saved_under_their_paths) {
    sj_graph *graph = cond_of("x * self.scale", "x + self.scale");
    sj_module *constants = sj_model_create(test_context());
    keep_object((void (*)(void *))sj_model_destroy, constants);
    ASSERT_OK(sj_module_register(constants, "a.scale", SJ_BUFFER, VECTOR(2)));
    ASSERT_OK(sj_module_register(constants, "b.scale", SJ_BUFFER, VECTOR(7)));
    ASSERT_OK(sj_weights_save(constants, test_path("one.safetensors")));
    graph = keep_graph(sj_graph_load(test_context(), test_file("one.fx", text_of(graph))));
    ASSERT_OK(sj_graph_save(graph, test_path("two.fx")));
    sj_function *function = compiled(keep_graph(sj_graph_load(test_context(), test_path("two.fx"))));
    sj_data x = sj_data_tensor(VECTOR(3));
    cr_assert(first_of(function, ARGS(x, index_of(0))) == 6 &&
              first_of(function, ARGS(x, index_of(2))) == 10);
}

static double value_of(const char *text, const sj_data *args, int count) {
    return first_of(compiled(parsed(text)), args, count);
}

Test(control, a_graph_that_is_no_longer_used_takes_no_other_ones_place) {
    const char *text = "class M:\n def forward(self, x):\n  return self.a(x) + self.b(x)\n"
                       " class a:\n  def forward(self, x):\n   return x * 10\n"
                       "  class b:\n   def forward(self, x):\n    return x * 1000\n"
                       " class b:\n  def forward(self, x):\n   return x\n";
    cr_assert_eq(value_of(text, ARGS(sj_data_tensor(VECTOR(2)))), 22);
}

Test(control, a_view_that_we_cannot_take_is_a_copy_unless_the_graph_writes) {
    sj_data x = sj_data_tensor(tensor_of(SJ_F32, SIZES(2, 2), VALUES(1, 2, 3, 4)));
    cr_assert_eq(value_of("def f(x, i):\n return x.t().view(4).select(0, i.item())", ARGS(x, index_of(-2))),
                 2);
    assert_fails(sj_call(compiled(parsed("def f(x):\n return x.t().view(4).add_(1)")), ARGS(x), NULL),
                 SJ_ERROR_SHAPE, "cannot be viewed");
}
