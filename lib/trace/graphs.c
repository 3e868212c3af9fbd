// The public functions that make graphs by tracing, and that run them.
#include "lib/base/options.h"
#include "lib/graph/owner.h"
#include "lib/trace/handles.h"
#include "lib/trace/replay.h"

static bool always_dynamic(void *user, Origin origin) {
    return true;
}

sj_graph *sj_graph_trace_at(sj_site site, sj_context *context, sj_traced_fn *fn, void *user,
                            const sj_data *args, int count, const sj_trace_options *given) {
    TRY(NULL);
    ERROR_PLACE(site, NULL);
    sj_trace_options options = READ_OPTIONS(sj_trace_options, given);
    REQUIRE((unsigned)options.mode <= SJ_TRACE_REAL, SJ_ERROR_ARGUMENT, "%d is no tracing mode",
            options.mode);
    sj_graph *owner = owner_create(context);
    ON_FAILURE(sj_graph_destroy, owner);
    Trace *t = trace_create(context, owner->graph);
    t->is_real = options.mode == SJ_TRACE_REAL;
    t->is_dynamic = options.mode == SJ_TRACE_SYMBOLIC ? always_dynamic : NULL;
    trace_use_decompositions(t, options.decompositions, options.decomposition_count);
    trace_finish(t, trace_run(t, fn, user, trace_arguments(t, args, count)));
    trace_forget(t);
    return owner;
}

sj_graph *sj_graph_sketch_at(sj_site site, sj_context *context, sj_traced_fn *fn, void *user, int count) {
    TRY(NULL);
    ERROR_PLACE(site, NULL);
    sj_graph *owner = owner_create(context);
    ON_FAILURE(sj_graph_destroy, owner);
    Trace *t = trace_create(context, owner->graph);
    t->is_untyped = true;
    trace_finish(t, trace_run(t, fn, user, trace_untyped_arguments(t, count)));
    trace_forget(t);
    return owner;
}

typedef struct Visit {
    sj_visit_fn *fn;
    void *user;
    const Node *node;
} Visit;

static sj_value call_visitor(sj_trace *t, const sj_value *args, void *user) {
    const Visit *visit = user;
    return visit->fn(t, (const sj_node *)visit->node, args, visit->user);
}

static Value visit_node(Replay *replay, const Node *node, Value args) {
    Visit *visit = replay->user;
    visit->node = node;
    return trace_run(replay->t, call_visitor, visit, args);
}

sj_value sj_graph_interpret_at(sj_site site, const sj_graph *graph, sj_visit_fn *visit, void *user,
                               const sj_value *args, int count) {
    RECORDING(site, NULL, POISON);
    REQUIRE_GIVEN(graph);
    REQUIRE(graph->graph != t->graph, SJ_ERROR_ARGUMENT, "a graph cannot be run inside an edit of itself");
    Replay replay = {t, graph->graph, visit ? visit_node : NULL, &(Visit){visit, user}};
    return handle_of(t, replay_run(&replay, handle_values(t, VALUE_TUPLE, args, count)));
}

sj_value sj_node_apply(const sj_node *node, const sj_value *args) {
    Trace *outer = trace_innermost();
    RECORDING(outer ? outer->site : (sj_site){0}, outer ? outer->subject : NULL, POISON);
    REQUIRE(sj_node_op(node), SJ_ERROR_ARGUMENT, "only a call can be applied");
    const Node *call = (const Node *)node;
    return handle_of(t,
                     replay_call(&(Replay){t}, call, handle_values(t, VALUE_TUPLE, args, call->args.count)));
}

sj_value sj_graph_apply_at(sj_site site, const sj_graph *graph, const sj_value *args, int count) {
    return sj_graph_interpret_at(site, graph, NULL, NULL, args, count);
}

sj_value sj_graph_run(sj_trace *trace, const sj_value *args, void *graph) {
    RECORDING((sj_site){0}, NULL, POISON);
    REQUIRE(args == t->arguments, SJ_ERROR_ARGUMENT,
            "sj_graph_run takes the arguments of a call; use sj_graph_apply inside a traced function");
    return sj_graph_apply_at((sj_site){0}, graph, args, t->argument_count);
}
