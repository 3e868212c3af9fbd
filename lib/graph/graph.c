// Creates graphs, and links, unlinks and queries their nodes.
#include "lib/graph/graph.h"

#include "lib/graph/operator.h"

enum { LONGEST_RUN = 256 };

Graph *graph_create(Arena *arena, SymTable *symbols) {
    Graph *graph =
        NEW(arena, Graph, arena, symbols ? symbols : sym_table_create(arena), .signature = {VALUE_TUPLE});
    ARENA_OWN(arena, arena_free, &graph->own);
    return graph;
}

void graph_discard(Graph *graph) {
    arena_free(&graph->own);
    *graph = (Graph){0};
}

Node *graph_new_node(Graph *graph, NodeKind kind) {
    REQUIRE(graph->node_count < MAX_NODES, SJ_ERROR_UNSUPPORTED, "a graph may have at most %d nodes",
            MAX_NODES);
    if (graph->spare == graph->spare_end) {
        int count = MIN(graph->node_count / 4 + 1, LONGEST_RUN);
        graph->spare = NEW_ARRAY(&graph->own, Node, count);
        graph->spare_end = graph->spare + count;
    }
    Node *node = graph->spare++;
    node->kind = kind;
    node->id = graph->node_count++;
    node->args.kind = VALUE_TUPLE;
    return node;
}

void graph_insert(Graph *graph, Node *node, Node *before) {
    node->is_listed = true;
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

void graph_unlink(Graph *graph, Node *node) {
    node->is_listed = false;
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
}

bool graph_has_trait(const Graph *graph, unsigned trait) {
    FOR_NODES (node, graph)
        if (node->op && node->op->traits & trait) return true;
    return false;
}

bool graph_is_typed(const Graph *graph) {
    FOR_NODES (node, graph)
        if (node->kind == NODE_PLACEHOLDER || node->op) return node->type;
    return graph->inputs.count == 0 || graph->inputs.items[0].node->type;
}

void graph_forget_tracing(Graph *graph) {
    FOR_NODES (node, graph) {
        node->is_auxiliary = false;
        node->variable = NULL;
        node->base = NULL;
        if (node->type && node->type->storage) node->type->storage->saved.count = 0;
    }
}

Value graph_result(const Graph *graph) {
    INVARIANT(graph->last && graph->last->kind == NODE_OUTPUT);
    return graph->last->args.items[0];
}

const Type *declared_type(const Node *input) {
    return input->type ? input->type : input->declared;
}

const Sym *produced_size(const Node *node) {
    return node->op && node->op->traits & OP_PRODUCES_SIZE && node->type ? node->type->sym : NULL;
}

static bool type_mentions_produced(const Type *type) {
    if (!type) return false;
    for (int i = 0; i < type->count; i++)
        if (type_mentions_produced(type->items[i])) return true;
    if (type->kind == TYPE_SYM) return sym_is_produced(type->sym);
    return type->kind == TYPE_TENSOR &&
           (dims_are_produced(&type->sizes) || dims_are_produced(&type->strides));
}

static bool value_mentions_produced(Value value) {
    for (int i = 0; i < value.count; i++)
        if (value_mentions_produced(value.items[i])) return true;
    if (value.kind == VALUE_SYM) return sym_is_produced(value.sym);
    return value.kind == VALUE_NODE && type_mentions_produced(value.node->type);
}

bool mentions_produced_size(const Node *node) {
    return type_mentions_produced(node->type) || value_mentions_produced(node->args);
}

bool is_item(const Node *node) {
    return node->op && node->op->traits & OP_INLINE &&
           same_string(node->op->name, "operator.getitem.default");
}

const Input *storage_input(const Graph *graph, const Storage *storage) {
    return storage->root->kind == NODE_CALL ? NULL : &graph->inputs.items[storage->root->input];
}

bool storages_overlap(const Graph *graph, const Storage *a, const Storage *b) {
    const Input *x = storage_input(graph, a), *y = storage_input(graph, b);
    return a == b || (x && y && x->group && x->group == y->group);
}

Type *graph_new_type(Graph *graph, TypeKind kind, sj_dtype dtype, const Dims *sizes, const Dims *strides) {
    Storage *storage = NEW(&graph->own, Storage, graph->storage_count++);
    return NEW(&graph->own, Type, kind, dtype, storage, sym_int(graph->symbols, 0), *sizes, *strides);
}

static void mark_used(bool *used, Value value) {
    if (value.kind == VALUE_NODE) used[value.node->id] = true;
    for (int i = 0; i < value.count; i++) mark_used(used, value.items[i]);
}

void graph_remove_unused(Graph *graph, bool may_go(const Node *node)) {
    SCRATCH_ARENA(scratch);
    bool *used = NEW_ARRAY(scratch, bool, graph->node_count);
    for (Node *node = graph->last; node; node = node->previous) {
        if (!used[node->id] && may_go(node))
            graph_unlink(graph, node);
        else
            mark_used(used, node->args);
    }
}
