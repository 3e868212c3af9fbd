// The public passes. Those that give a graph work on a copy.
#include "lib/passes/copy.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

sj_graph *sj_graph_copy(const sj_graph *graph) {
    TRY(NULL);
    return owner_copy(graph);
}

static sj_graph *typed_copy_of(const sj_graph *graph) {
    REQUIRE_GIVEN(graph);
    REQUIRE(graph_is_typed(graph->graph), SJ_ERROR_ARGUMENT,
            "the graph is untyped; bind its inputs first, by tracing sj_graph_run with arguments");
    return owner_copy(graph);
}

sj_graph *sj_graph_decompose(const sj_graph *graph, const sj_decomposition *table, int count) {
    TRY(NULL);
    ERROR_PLACE((sj_site){0}, "graph_decompose");
    sj_graph *owner = typed_copy_of(graph);
    ON_FAILURE(sj_graph_destroy, owner);
    Retrace retrace = retrace_begin(owner->context, owner->graph);
    trace_use_decompositions(retrace.t, table, count);
    owner->graph = retrace_all(&retrace, owner->graph);
    trace_forget(retrace.t);
    return owner;
}

static bool writes(const Op *op) {
    return op->traits & OP_MUTATES;
}

sj_graph *sj_graph_functionalize(const sj_graph *graph) {
    TRY(NULL);
    ERROR_PLACE((sj_site){0}, "graph_functionalize");
    sj_graph *owner = typed_copy_of(graph);
    ON_FAILURE(sj_graph_destroy, owner);
    owner->graph = functionalize(owner->context, decompose(owner->context, owner->graph, writes));
    graph_forget_tracing(owner->graph);
    return owner;
}

sj_status sj_graph_remove_dead(sj_graph *graph) {
    TRY_STATUS();
    REQUIRE_GIVEN(graph);
    eliminate_dead_code(graph->graph);
    return SJ_OK;
}
