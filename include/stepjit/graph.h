// Graphs as objects: tracing a function into one, running one, and passes from one to another.
//
// A function that returns a graph makes a new one, which holds references to the tensors that it captured.
// Any number of threads may run or copy a graph at once, as long as nothing else uses it meanwhile.
#ifndef STEPJIT_GRAPH_H
#define STEPJIT_GRAPH_H

#include <stepjit/trace.h>

typedef struct sj_graph sj_graph;

typedef SJ_ENUM_(sj_trace_mode) {
    SJ_TRACE_FAKE,     // metadata only; sizes and numbers are baked in
    SJ_TRACE_SYMBOLIC, // metadata only; the arguments' sizes, strides, offsets and numbers are symbols
    SJ_TRACE_REAL,     // computes as it records, so writes reach the arguments and captured tensors
} sj_trace_mode;

// Records `fn` in place of the operator `op`. It gets the operator's arguments in the order of the schema,
// with defaults filled in, and must give results of the same dtypes and sizes, or sj_decline(). What it
// applies is decomposed in turn, except `op` itself.
typedef struct sj_decomposition {
    const char *op;
    sj_traced_fn *fn;
    void *user;
} sj_decomposition;

// What a decomposition returns to leave this call as it is.
SJ_API sj_value sj_decline(void);

typedef struct sj_trace_options {
    size_t size;
    sj_trace_mode mode;
    int decomposition_count;
    const sj_decomposition *decompositions;
} sj_trace_options;

#define SJ_TRACE_OPTIONS(...) SJ_SIZED_(sj_trace_options, __VA_ARGS__)

// Records what `fn` does with these arguments. `options` may be NULL.
SJ_API sj_graph *sj_graph_trace_at(sj_site site, sj_context *context, sj_traced_fn *fn, void *user,
                                   const sj_data *args, int count, const sj_trace_options *options);
#define sj_graph_trace(...) sj_graph_trace_at(SJ_HERE, __VA_ARGS__)

// The same inside a traced function, with arguments like its values. The running trace is left unchanged,
// even by a failure.
SJ_API sj_graph *sj_graph_trace_like_at(sj_site site, sj_traced_fn *fn, void *user,
                                        const sj_trace_options *options, const sj_value *args, int count);
#define sj_graph_trace_like(fn, user, options, ...) \
    sj_graph_trace_like_at(SJ_HERE, fn, user, options, SJ_VALUES(__VA_ARGS__))

// Records what `fn` does with `count` arguments of which nothing is known. The graph is untyped, like one
// that was read from text: it has no metadata, and its operators are checked when it is run.
SJ_API sj_graph *sj_graph_sketch_at(sj_site site, sj_context *context, sj_traced_fn *fn, void *user,
                                    int count);
#define sj_graph_sketch(...) sj_graph_sketch_at(SJ_HERE, __VA_ARGS__)

SJ_API void sj_graph_destroy(sj_graph *graph);

// An sj_traced_fn whose `user` is a graph: sj_evaluate(context, sj_graph_run, graph, ...) interprets the
// graph and sj_jit(context, sj_graph_run, graph, ...) compiles it. Arguments that do not fit the graph's
// inputs, or that break one of its guards, are an error. The graph must outlive such a function, and after
// an edit the function needs sj_function_clear.
SJ_API sj_value sj_graph_run(sj_trace *trace, const sj_value *args, void *graph);

// Records the graph's operators in the running trace.
SJ_API sj_value sj_graph_apply_at(sj_site site, const sj_graph *graph, const sj_value *args, int count);
#define sj_graph_apply(graph, ...) sj_graph_apply_at(SJ_HERE, graph, SJ_VALUES(__VA_ARGS__))

SJ_API sj_graph *sj_graph_copy(const sj_graph *graph);

// A new graph, made by running a typed one through a table of decompositions.
SJ_API sj_graph *sj_graph_decompose(const sj_graph *graph, const sj_decomposition *table, int count);

// A new graph that computes the same as a typed one, but writes only at its end, with one aten.copy_ to each
// input that changes. Its inputs must overlap in memory just as they did when it was traced.
SJ_API sj_graph *sj_graph_functionalize(const sj_graph *graph);

// Removes the calls whose results are not used, unless they write, draw random numbers or have other effects.
SJ_API sj_status sj_graph_remove_dead(sj_graph *graph);

#endif
