#include "tests/support/graphs.h"

#include "lib/ops/op.h"
#include "tests/support/files.h"

sj_graph *keep_graph(sj_graph *graph) {
    cr_assert(graph, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_graph_destroy, graph);
    ASSERT_OK(sj_graph_lint(graph));
    return graph;
}

sj_graph *traced(sj_trace_mode mode, sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    return keep_graph(sj_graph_trace(test_context(), fn, user, args, count, SJ_TRACE_OPTIONS(.mode = mode)));
}

sj_data evaluated(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    sj_data result;
    ASSERT_OK(sj_evaluate(test_context(), fn, user, args, count, &result));
    ARENA_OWN(test_arena(), sj_data_release, arena_copy(test_arena(), &result, sizeof result));
    return result;
}

const char *calls_of(const sj_graph *graph) {
    Text text = {test_arena()};
    for (sj_node *node = sj_graph_first(graph); node; node = sj_node_next(node))
        if (sj_node_op(node)) text_add(&text, "%s%s", text.length ? " " : "", ((Node *)node)->op->short_name);
    return text_string(&text);
}

sj_node *call_named(const sj_graph *graph, const char *name) {
    sj_node *node = sj_graph_first(graph);
    while (node && !(sj_node_op(node) && same_string(((Node *)node)->op->short_name, name)))
        node = sj_node_next(node);
    cr_assert(node, "there is no %s among: %s", name, calls_of(graph));
    return node;
}

const char *type_text(const sj_node *node) {
    size_t size = sj_type_describe(sj_node_type(node), NULL, 0) + 1;
    char *text = arena_allocate(test_arena(), size);
    sj_type_describe(sj_node_type(node), text, size);
    return text;
}

static sj_data cloned(sj_data data) {
    if (data.kind == SJ_KIND_TENSOR) {
        bool requires_grad = sj_tensor_requires_grad(data.tensor);
        data.tensor = keep(sj_tensor_clone(data.tensor));
        sj_tensor_set_requires_grad(data.tensor, requires_grad);
    } else if (kind_is_nest(data.kind)) {
        sj_data *items = NEW_ARRAY(test_arena(), sj_data, data.count);
        for (int i = 0; i < data.count; i++) items[i] = cloned(data.items[i]);
        data.items = items;
    }
    return data;
}

void assert_graph_is(const sj_graph *graph, sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    ASSERT_OK(sj_graph_lint(graph));
    sj_data first = cloned(sj_data_nest(SJ_KIND_TUPLE, args, count)), second = cloned(first);
    sj_data actual = evaluated(sj_graph_run, (void *)graph, first.items, count);
    sj_data expected = evaluated(fn, user, second.items, count);
    assert_data_close(&actual, &expected, 1e-6, "the result");
    assert_data_close(&first, &second, 1e-6, "the arguments");
}

void assert_trace_fails(sj_status expected, const char *piece, sj_traced_fn *fn, const sj_data *args,
                        int count) {
    cr_assert_null(sj_graph_trace(test_context(), fn, NULL, args, count, NULL));
    assert_fails(sj_last_status(), expected, piece);
}
