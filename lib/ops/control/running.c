// Runs inner graphs from a host call: compiled if the caller is, and otherwise on the reference evaluator.
#include <stepjit/graph.h>

#include "lib/base/context.h"
#include "lib/ops/control/control.h"

void run_graph(Value graph, const sj_data *args, int count, sj_data *result) {
    const Subgraph *subgraph = graph.subgraph;
    sj_graph *owner = subgraph->owner;
    sj_data fresh;
    Trace *outer = trace_swap_innermost(NULL);
    sj_status status = subgraph->call ? subgraph->call(subgraph, args, count, &fresh)
                                      : sj_evaluate_at((sj_site){0}, owner->context, sj_graph_run, owner,
                                                       args, count, &fresh);
    trace_swap_innermost(outer);
    if (status != SJ_OK) fail_verbatim(status, sj_last_error());
    sj_data_release(result);
    *result = fresh;
}

const sj_data *items_of(const sj_data *result, int count) {
    bool is_nest = kind_is_nest(result->kind);
    REQUIRE((is_nest ? result->count : 1) == count, SJ_ERROR_ARGUMENT, "an inner graph must give %d values",
            count);
    return is_nest ? result->items : result;
}

bool is_true(const sj_data *data) {
    return data->kind == SJ_KIND_TENSOR ? sj_tensor_get(data->tensor, 0) != 0 : data->integer != 0;
}

sj_data *lend_all(Arena *arena, Value list, int spare) {
    sj_data *all = NEW_ARRAY(arena, sj_data, spare + list.count);
    for (int i = 0; i < list.count; i++) all[spare + i] = host_lend(arena, list.items[i], NULL);
    return all;
}

void store_item(const Array *out, const sj_data *item) {
    NumberType type;
    Number number;
    if (!out->rank && data_as_number(item, &type, &number)) {
        element_store(out->data, out->dtype, 0, element_convert(number, type, out->dtype));
        return;
    }
    REQUIRE(item->kind == SJ_KIND_TENSOR && array_same_sizes(out, &item->tensor->array), SJ_ERROR_SHAPE,
            "the sizes of an inner graph's result have changed");
    array_copy(out, &item->tensor->array);
}

void store_items(const Type *tuple, const sj_data *items, int count) {
    for (int i = 0; i < count; i++) {
        if (!tuple->items[i]->storage) continue;
        Array out = array_of(tuple->items[i]);
        store_item(&out, &items[i]);
    }
}

Watch watch_begin(Value graph) {
    const sj_context *context = graph.subgraph->owner->context;
    return (Watch){context, context_interrupts(context)};
}

void watch_check(Watch watch) {
    REQUIRE(context_interrupts(watch.context) == watch.interrupts, SJ_ERROR_INTERRUPTED,
            "the loop was interrupted");
}
