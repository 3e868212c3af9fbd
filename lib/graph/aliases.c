// Finds a node's aliases by a search through the views and writes around it.
#include "lib/graph/aliases.h"

#include "lib/graph/effects.h"
#include "lib/graph/operator.h"

static void add(Aliases *aliases, Nodes *region, Value value) {
    for (int i = 0; i < value.count; i++) add(aliases, region, value.items[i]);
    if (value.kind != VALUE_NODE || map_get(&aliases->regions, value.node)) return;
    map_set(aliases->arena, &aliases->regions, value.node, region);
    PUSH(aliases->arena, *region, value.node);
}

static void add_neighbours(Aliases *aliases, Nodes *region, const Node *node) {
    for (int i = 0; i < node->args.count; i++)
        if (shows_argument(node, i)) add(aliases, region, node->args.items[i]);
    Mentions mentions = index_mentions(aliases->index, node);
    FOR_EACH (mention, mentions)
        if (shows_argument(mention->user, mention->argument)) add(aliases, region, value_node(mention->user));
    if (node->kind != NODE_PLACEHOLDER && node->kind != NODE_GET_ATTR) return;
    const Graph *graph = aliases->index->graph;
    int group = graph->inputs.items[node->input].group;
    if (group) add(aliases, region, value_node(graph->inputs.items[group - 1].node));
    if (group != node->input + 1) return;
    FOR_EACH (input, graph->inputs)
        if (input->group == group) add(aliases, region, value_node(input->node));
}

const Nodes *aliases_of(Aliases *aliases, const Node *node) {
    Nodes *region = map_get(&aliases->regions, node);
    if (region) return region;
    region = NEW(aliases->arena, Nodes, NULL);
    add(aliases, region, value_node((Node *)node));
    for (int i = 0; i < region->count; i++) add_neighbours(aliases, region, region->items[i]);
    return region;
}

// Whether a value has a node in `region`, which aliases_of has already found.
static bool touches(const Aliases *aliases, Value value, const Nodes *region) {
    for (int i = 0; i < value.count; i++)
        if (touches(aliases, value.items[i], region)) return true;
    return value.kind == VALUE_NODE && map_get(&aliases->regions, value.node) == region;
}

static bool is_touched_by(Aliases *aliases, Value written, const Node *other) {
    for (int i = 0; i < written.count; i++)
        if (is_touched_by(aliases, written.items[i], other)) return true;
    if (written.kind != VALUE_NODE) return false;
    const Nodes *region = aliases_of(aliases, written.node);
    return touches(aliases, value_node((Node *)other), region) || touches(aliases, other->args, region);
}

static bool writes_argument(const Node *node, int argument) {
    return node->op && node->op->parameters[argument].is_mutated;
}

bool aliases_disturbs(Aliases *aliases, const Node *writer, const Node *other) {
    for (int i = 0; i < writer->args.count; i++)
        if (writes_argument(writer, i) && is_touched_by(aliases, writer->args.items[i], other)) return true;
    return false;
}

bool aliases_written_from(Aliases *aliases, const Node *first, const Node *node) {
    const Nodes *region = aliases_of(aliases, node);
    FOR_EACH (alias, *region) {
        Mentions mentions = index_mentions(aliases->index, *alias);
        FOR_EACH (mention, mentions)
            if (writes_argument(mention->user, mention->argument) &&
                !index_precedes(aliases->index, mention->user, first))
                return true;
    }
    return false;
}
