// Large graphs of several shapes are read, edited, compiled and run on a small stack, and give the right
// numbers.
//
// Each has 10,000 nodes times STEPJIT_TEST_SCALE.
#include <pthread.h>
#include <stepjit/rewrite.h>

#include "tests/support/functions.h"
#include "tests/support/text.h"

enum { STACK_BYTES = 256 << 10 };

static int nodes(void) {
    return scaled_trials(10000);
}

static void *call_work(void *work) {
    (*(void (**)(void))work)();
    return NULL;
}

static void on_a_small_stack(void work(void)) {
    pthread_attr_t small;
    pthread_t thread;
    cr_assert(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, STACK_BYTES) &&
              !pthread_create(&thread, &small, call_work, &work) && !pthread_join(thread, NULL));
    pthread_attr_destroy(&small);
}

#define LARGE_TEST(name)        \
    static void name(void);     \
    Test(large, name) {         \
        on_a_small_stack(name); \
    }                           \
    static void name(void)

// A text grows by a piece, in which each %d is the round, for so many rounds.
static void repeat(Text *text, int rounds, const char *piece) {
    for (int i = 0; i < rounds; i++) text_add(text, piece, i, i, i);
}

static sj_data zeros(int64_t rows) {
    return sj_data_tensor(keep(sj_tensor_create(SJ_F64, SIZES(rows, 2))));
}

static sj_data *many_ones(int count) {
    sj_data *args = NEW_ARRAY(test_arena(), sj_data, count);
    for (int i = 0; i < count; i++) args[i] = sj_data_tensor(tensor_of(SJ_F64, SIZES(2), VALUES(1, 1)));
    return args;
}

static sj_data *run(sj_graph *graph, sj_policy policy, const sj_data *args, int count) {
    sj_data *result = NEW(test_arena(), sj_data, 0);
    ASSERT_OK(
        sj_call(function_with(sj_graph_run, graph, SJ_JIT_OPTIONS(.policy = policy)), args, count, result));
    keep_object((void (*)(void *))sj_data_release, result);
    return result;
}

static sj_data *run_text(const Text *text, const sj_data *args, int count) {
    return run(parsed(text_string(text)), SJ_AUTO, args, count);
}

static double last_of(const sj_data *data) {
    return sj_tensor_get(data->tensor, sj_tensor_numel(data->tensor) - 1);
}

static sj_graph *chain_of(int rounds, const char *piece) {
    Text text = {test_arena()};
    text_add(&text, "def f(x):\n");
    repeat(&text, rounds, piece);
    text_add(&text, " return x\n");
    return parsed(text_string(&text));
}

LARGE_TEST(a_pointwise_chain) {
    sj_graph *graph = chain_of(nodes() / 2, " x = torch.relu(x + 1)\n");
    cr_assert_eq(last_of(run(graph, SJ_AUTO, ARGS(zeros(3)))), 0.5 * nodes());
}

LARGE_TEST(a_chain_of_views) {
    sj_data x = F32(3, 2);
    sj_graph *graph = chain_of(nodes() / 4, " x = x.t().unsqueeze(0).squeeze(0).t()\n");
    assert_tensors_close(run(graph, SJ_AUTO, &x, 1)->tensor, x.tensor, 0, "the view");
}

LARGE_TEST(a_chain_of_writes) {
    sj_data x = zeros(3);
    run(chain_of(nodes(), " x = x.add_(1)\n"), SJ_AUTO, &x, 1);
    cr_assert_eq(last_of(&x), nodes());
}

LARGE_TEST(a_write_to_each_row) {
    sj_data x = zeros(nodes() / 2);
    run(chain_of(nodes() / 2, " x[%d].add_(1)\n"), SJ_AUTO, &x, 1);
    cr_assert(sj_tensor_get(x.tensor, 0) == 1 && last_of(&x) == 1);
}

LARGE_TEST(a_wide_fan) {
    int width = nodes() / 2;
    Text text = {test_arena()};
    text_add(&text, "def f(x):\n return torch.cat([");
    repeat(&text, width, "x[%d] + 1, ");
    text_add(&text, "]).sum()\n");
    cr_assert_eq(last_of(run_text(&text, ARGS(zeros(width)))), 2 * width);
}

LARGE_TEST(many_inputs_whose_sizes_prove_equal) {
    int count = nodes() / 2;
    Text text = {test_arena()};
    text_add(&text, "def f(");
    repeat(&text, count, "x%d, ");
    text_add(&text, "):\n y = 0\n");
    for (int i = count; i--;) text_add(&text, " y = x%d + y\n", i);
    text_add(&text, " return y\n");
    cr_assert_eq(last_of(run(parsed(text_string(&text)), SJ_DYNAMIC, many_ones(count), count)), count);
}

LARGE_TEST(many_inputs_that_are_written) {
    int count = nodes() / 2;
    Text text = {test_arena()};
    text_add(&text, "# overlaps: []\ndef f(");
    repeat(&text, count, "x%d, ");
    text_add(&text, "):\n");
    repeat(&text, count, " x%d.add_(1)\n");
    text_add(&text, " return\n");
    sj_data *args = many_ones(count);
    run_text(&text, args, count);
    cr_assert(last_of(&args[0]) == 2 && last_of(&args[count - 1]) == 2);
}

LARGE_TEST(many_outputs) {
    Text text = {test_arena()};
    text_add(&text, "def f(x):\n");
    repeat(&text, nodes(), " y%d = x = x + 1\n");
    text_add(&text, " return {");
    repeat(&text, nodes(), "'y%d': y%d, ");
    text_add(&text, "}\n");
    const sj_data *result = run_text(&text, ARGS(zeros(3)));
    cr_assert(result->count == nodes() && last_of(&result->items[nodes() - 1]) == nodes());
}

typedef struct Stack {
    sj_module *model, **layers;
    sj_optimizer *optimizer;
    int count;
} Stack;

TRACED(train_stack) {
    const Stack *stack = user;
    sj_value x = args[0];
    for (int i = 0; i < stack->count; i++) x = sj_relu(sj_linear(stack->layers[i], x));
    sj_value loss = sj_sum(x);
    sj_backward(loss);
    sj_optimizer_step(t, stack->optimizer);
    return loss;
}

// Each layer is the identity, so every weight has the same gradient. A layer is 20 nodes with its update.
LARGE_TEST(many_small_layers_with_gradients) {
    Stack stack = {sj_model_create(test_context()), .count = nodes() / 20};
    keep_object((void (*)(void *))sj_model_destroy, stack.model);
    stack.layers = NEW_ARRAY(test_arena(), sj_module *, stack.count);
    for (int i = 0; i < stack.count; i++) {
        sj_module *layer = stack.layers[i] =
            sj_add_linear(stack.model, format(test_arena(), "l%d", i), 2, 2, NULL);
        for (int k = 0; k < 4; k++) sj_tensor_set(sj_module_tensor(layer, "weight"), k, k % 3 == 0);
        for (int k = 0; k < 2; k++) sj_tensor_set(sj_module_tensor(layer, "bias"), k, 0);
    }
    stack.optimizer = sj_optimizer_create(stack.model, "sgd", SJ_SETTINGS({"lr", 0.25}));
    ASSERT_OK(sj_call(function_with(train_stack, &stack, NULL),
                      ARGS(sj_data_tensor(tensor_of(SJ_F32, SIZES(1, 2), VALUES(1, 2)))), NULL));
    for (int i = 0; i < stack.count; i++)
        cr_assert_eq(sj_tensor_get(sj_module_tensor(stack.layers[i], "weight"), 3), 0.5, "layer %d", i);
}

// Edits

TRACED(two_sums) {
    return sj_tuple(sj_add(args[0], 1), sj_add(args[0], 2));
}

TRACED(two_other_sums) {
    return sj_tuple(sj_sub(args[0], 3), sj_add(args[0], 4));
}

LARGE_TEST(a_rewrite_with_many_matches) {
    int rounds = nodes() / 4;
    sj_graph *untyped = chain_of(rounds, " x = torch.maximum(x + 1, x + 2).add_(1)\n");
    sj_graph *graph = traced(SJ_TRACE_FAKE, sj_graph_run, untyped, ARGS(zeros(3)));
    ASSERT_OK(sj_replace_pattern(
        graph, SJ_REWRITE(.pattern = two_sums, .replacement = two_other_sums, .count = 1), NULL));
    ASSERT_OK(sj_graph_lint(graph));
    cr_assert_eq(last_of(run(graph, SJ_AUTO, ARGS(zeros(3)))), 5 * rounds);
}

TRACED(plus_one) {
    return sj_add(args[0], 1);
}

// All at one place, which is the worst for keeping the nodes' order.
LARGE_TEST(many_single_edits) {
    sj_graph *graph = traced(SJ_TRACE_FAKE, plus_one, NULL, ARGS(zeros(3)));
    sj_node *x = sj_graph_first(graph), *added = NULL;
    for (int i = 0; i < nodes(); i++) {
        ASSERT_OK(sj_graph_insert(graph, sj_node_next(x), plus_one, NULL, &x, 1, &added));
        ASSERT_OK(sj_graph_replace_uses(graph, x, added));
    }
    ASSERT_OK(sj_graph_lint(graph));
    cr_assert_eq(last_of(run(graph, SJ_AUTO, ARGS(zeros(3)))), nodes() + 1);
}
