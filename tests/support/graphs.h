// Making, running and looking at graphs in tests.
#pragma once

#include "tests/support/support.h"

// These live to the end of the test.
sj_graph *keep_graph(sj_graph *graph); // which must be well formed
sj_graph *traced(sj_trace_mode mode, sj_traced_fn *fn, void *user, const sj_data *args, int count);
sj_data evaluated(sj_traced_fn *fn, void *user, const sj_data *args, int count);

// The short names of its calls, in order: "mul add_ getitem".
const char *calls_of(const sj_graph *graph);
#define ASSERT_CALLS(graph, expected) cr_assert_str_eq(calls_of(graph), expected)
// The first call with that short name.
sj_node *call_named(const sj_graph *graph, const char *name);
const char *type_text(const sj_node *node);

#define F32(...) sj_data_tensor(random_tensor(SJ_F32, -2, 2, SIZES(__VA_ARGS__)))
#define VECTOR(...) \
    tensor_of(SJ_F32, SIZES(sizeof((double[]){__VA_ARGS__}) / sizeof(double)), VALUES(__VA_ARGS__))

// The graph and the function give the same result and leave the same arguments, each on copies of `args`.
void assert_graph_is(const sj_graph *graph, sj_traced_fn *fn, void *user, const sj_data *args, int count);
// Tracing fails with this status, and a piece of the message.
void assert_trace_fails(sj_status expected, const char *piece, sj_traced_fn *fn, const sj_data *args,
                        int count);
