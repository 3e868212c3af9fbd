// Deep copies of graphs. A Replay holds the map from old nodes and symbols to new ones, and copies the
// strings.
#include "lib/passes/copy.h"

#include "lib/passes/edit.h"
#include "lib/trace/leaf.h"
#include "lib/trace/replay.h"

static const Type *copy_input_type(Replay *replay, const Type *type, Node *root) {
    if (!type) return NULL;
    Graph *graph = replay->t->graph;
    Type *copy = arena_copy(graph->arena, type, sizeof *type);
    for (int d = 0; d < type->sizes.rank; d++)
        copy->sizes.at[d] = bindings_apply(&replay->bindings, type->sizes.at[d]);
    for (int d = 0; d < type->strides.rank; d++)
        copy->strides.at[d] = bindings_apply(&replay->bindings, type->strides.at[d]);
    if (type->offset) copy->offset = bindings_apply(&replay->bindings, type->offset);
    if (type->sym) copy->sym = bindings_apply(&replay->bindings, type->sym);
    if (type->storage) copy->storage = NEW(graph->arena, Storage, graph->storage_count++, root);
    return copy;
}

static Node *copy_node(Replay *replay, const Node *node) {
    Graph *graph = replay->t->graph;
    Node *copy = graph_new_node(graph, node->kind);
    copy->name = replay_string(replay, node->name);
    copy->input = node->input;
    copy->site = (sj_site){replay_string(replay, node->site.file), node->site.line};
    copy->subject = replay_string(replay, node->subject);
    copy->range = replay_string(replay, node->range);
    copy->annotation = replay_string(replay, node->annotation);
    copy->comment = replay_string(replay, node->comment);
    copy->is_untracked = node->is_untracked;
    copy->op = node->op;
    if (node->op && node->op->traits & OP_UNKNOWN)
        copy->op = op_unknown(graph->arena, node->op->name,
                              as_written(graph->arena, node->op, node->args).items, node->args.count);
    if (!node->op || produced_size(node)) copy->type = copy_input_type(replay, node->type, copy);
    copy->declared = copy_input_type(replay, node->declared, copy);
    graph_insert(graph, copy, NULL);
    replay->values[node->id] = value_node(copy);
    return copy;
}

static void copy_input(Replay *replay, Input input) {
    Graph *graph = replay->t->graph;
    input.node = replay->values[input.node->id].node;
    if (input.twin) input.twin = replay->values[input.twin->id].node;
    if (input.tensor) ARENA_OWN(graph->arena, sj_tensor_release, sj_tensor_retain(input.tensor));
    if (input.cell) ARENA_OWN(graph->arena, cell_release, cell_retain(input.cell));
    const void *source = input.tensor ? (void *)input.tensor : input.cell;
    if (source) map_set(graph->arena, &replay->t->captured, source, input.node);
    PUSH(graph->arena, graph->inputs, input);
}

// The inputs are copied before any guard is, so that their types keep the symbols that guards have replaced.
// The types of calls are inferred again.
sj_graph *owner_copy(const sj_graph *original) {
    REQUIRE_GIVEN(original);
    const Graph *graph = original->graph;
    sj_graph *owner = owner_create(original->context);
    ON_FAILURE(sj_graph_destroy, owner);
    Trace *t = trace_create(owner->context, owner->graph);
    Replay replay = {t, graph, .values = NEW_ARRAY(t->arena, Value, graph->node_count),
                     .bindings = bindings_to_copies(graph->symbols, t->symbols)};
    FOR_NODES (node, graph) copy_node(&replay, node);
    FOR_EACH (input, graph->inputs) copy_input(&replay, *input);
    t->graph->signature = replay_translate(&replay, graph->signature);
    t->graph->name = replay_string(&replay, graph->name);
    t->graph->conditions = replay_string(&replay, graph->conditions);
    t->graph->relies_on_overlaps = graph->relies_on_overlaps;
    FOR_EACH (guard, graph->symbols->guards) {
        t->symbols->site = (sj_site){replay_string(&replay, guard->site.file), guard->site.line};
        sym_assume(bindings_apply(&replay.bindings, guard->condition));
    }
    bool is_typed = graph_is_typed(graph);
    FOR_NODES (node, graph) {
        Node *copy = replay.values[node->id].node;
        copy->args = replay_translate(&replay, node->args);
        if (is_typed && copy->op) retype_call(t, copy);
    }
    return owner;
}
