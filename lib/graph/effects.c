// Groups the nodes that may share memory by union-find, and marks the groups that are written or returned.
#include "lib/graph/effects.h"

#include "lib/graph/operator.h"

static int find(int *region, int id) {
    while (region[id] != id) id = region[id] = region[region[id]];
    return id;
}

static void unite(int *region, const Node *node, Value value) {
    if (value.kind == VALUE_NODE) region[find(region, node->id)] = find(region, value.node->id);
    for (int i = 0; i < value.count; i++) unite(region, node, value.items[i]);
}

static void mark(const Effects *effects, bool *marks, Value value) {
    if (value.kind == VALUE_NODE) marks[effects->region[value.node->id]] = true;
    for (int i = 0; i < value.count; i++) mark(effects, marks, value.items[i]);
}

// An aliasing operator's result shares memory with the arguments that it writes, or if it writes none, with
// the first.
bool shows_argument(const Node *node, int argument) {
    const Op *op = node->op;
    if (!op || (!(op->traits & OP_ALIASES) && !is_item(node))) return false;
    return op->traits & OP_MUTATES ? op->parameters[argument].is_mutated : argument == 0;
}

Effects effects_of(Arena *arena, const Graph *graph) {
    int count = graph->node_count;
    Effects effects = {NEW_ARRAY(arena, int, count), NEW_ARRAY(arena, bool, count),
                       NEW_ARRAY(arena, bool, count)};
    for (int id = 0; id < count; id++) effects.region[id] = id;
    FOR_EACH (input, graph->inputs)
        if (input->group)
            unite(effects.region, input->node, value_node(graph->inputs.items[input->group - 1].node));
    FOR_NODES (node, graph)
        for (int i = 0; i < node->args.count; i++)
            if (shows_argument(node, i)) unite(effects.region, node, node->args.items[i]);
    for (int id = 0; id < count; id++) effects.region[id] = find(effects.region, id);

    FOR_NODES (node, graph)
        for (int i = 0; node->op && i < node->args.count; i++)
            if (node->op->parameters[i].is_mutated) mark(&effects, effects.is_written, node->args.items[i]);
    mark(&effects, effects.is_returned, graph_result(graph));
    return effects;
}

bool effects_writes(const Effects *effects, const Node *node) {
    return effects->is_written[effects->region[node->id]];
}

bool effects_returns(const Effects *effects, const Node *node) {
    return effects->is_returned[effects->region[node->id]];
}
