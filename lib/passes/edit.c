// In-place edits of a graph: the journal that undoes them, the upkeep of the node index, and type inference
// for changed nodes.
#include "lib/passes/edit.h"

#include <string.h>

#include "lib/ops/compose.h"
#include "lib/passes/passes.h"

// A journal entry: either the old contents of some bytes, or a node that was unlinked from ahead of `next`.
typedef struct Change {
    void *place;
    const void *bytes;
    size_t size;
    Node *node, *next;
} Change;

static void forget_index(Editor *editor) {
    arena_free(&editor->arena);
    editor->index = NULL;
}

// Gives the node its own copy of each list argument. Calls may share a list, and an edit must change only one
// of them.
static void unshare_nests(Graph *graph, Node *node) {
    FOR_EACH (argument, node->args)
        if (is_nest(*argument)) *argument = value_copy(graph->arena, *argument);
}

NodeIndex *edit_index(sj_graph *owner) {
    REQUIRE(owner, SJ_ERROR_ARGUMENT, "graph is NULL");
    if (!owner->editor) {
        Editor *created = NEW(&owner->arena, Editor, {0});
        ARENA_OWN(&owner->arena, forget_index, created);
        owner->editor = created;
    }
    Editor *editor = owner->editor;
    REQUIRE(!editor->is_busy, SJ_ERROR_ARGUMENT, "the graph is in the middle of another edit");
    if (editor->index) return editor->index;
    ON_FAILURE(forget_index, editor);
    Graph *graph = owner->graph;
    Trace *t = editor->t = trace_create(owner->context, graph);
    FOR_EACH (input, graph->inputs) {
        const void *source = input->tensor ? (void *)input->tensor : input->cell;
        if (source) map_set(t->arena, &t->captured, source, input->node);
    }
    FOR_NODES (node, graph) unshare_nests(graph, node);
    return editor->index = index_create(&editor->arena, graph);
}

Edit *edit_begin(Arena *scratch, sj_graph *owner) {
    NodeIndex *index = edit_index(owner);
    Graph *graph = owner->graph;
    Edit *edit =
        NEW(scratch, Edit, scratch, owner->editor, graph, index, owner->editor->t, .known = graph->node_count,
            .original = *graph, .symbol_count = graph->symbols->symbols.count,
            .guard_count = graph->symbols->guards.count);
    edit->original.inputs.items =
        arena_copy(scratch, graph->inputs.items, graph->inputs.count * sizeof(Input));
    *edit->t = (Trace){owner->context,
                       graph->arena,
                       graph->symbols,
                       graph,
                       .is_untyped = !graph_is_typed(graph),
                       .captured = edit->t->captured,
                       .grad_enabled = true};
    edit->editor->is_busy = true;
    return edit;
}

void edit_end(Edit *edit) {
    edit->editor->is_busy = false;
}

void edit_undo(Edit *edit) {
    Graph *graph = edit->graph;
    for (int i = edit->journal.count - 1; i >= 0; i--) {
        const Change *change = &edit->journal.items[i];
        if (change->place) memcpy(change->place, change->bytes, change->size);
        if (change->node && change->node->is_listed) graph_unlink(graph, change->node);
        if (change->node) graph_insert(graph, change->node, change->next);
    }
    FOR_NODES (node, graph)
        if (node->id >= edit->original.node_count) graph_unlink(graph, node);
    graph_forget_tracing(graph);
    graph->relies_on_overlaps = edit->original.relies_on_overlaps;
    graph->inputs.count = edit->original.inputs.count;
    for (int i = 0; i < graph->inputs.count; i++) graph->inputs.items[i] = edit->original.inputs.items[i];
    forget_index(edit->editor);
    sym_table_rewind(graph->symbols, edit->symbol_count, edit->guard_count);
}

// Changes

static void remember(Edit *edit, void *place, size_t size) {
    PUSH(edit->scratch, edit->journal, {place, arena_copy(edit->scratch, place, size), size});
}

void edit_unlink(Edit *edit, Node *node) {
    PUSH(edit->scratch, edit->journal, {.node = node, .next = node->next});
    if (edit->t->before == node) edit->t->before = node->next;
    graph_unlink(edit->graph, node);
}

void edit_move(Edit *edit, Node *node, Node *before) {
    edit_unlink(edit, node);
    graph_insert(edit->graph, node, before);
    index_place(edit->index, node, before);
}

// A new operand may be a tensor that the graph captures only further down.
static void hoist_attributes(Edit *edit, Value value, Node *user) {
    for (int i = 0; i < value.count; i++) hoist_attributes(edit, value.items[i], user);
    if (value.kind == VALUE_NODE && value.node->kind == NODE_GET_ATTR &&
        index_precedes(edit->index, user, value.node))
        edit_move(edit, value.node, user);
}

void edit_set_operand(Edit *edit, Mention mention, Value value) {
    remember(edit, mention.slot, sizeof *mention.slot);
    *mention.slot = value_keyed(mention.slot->key, value_copy(edit->graph->arena, value));
    index_mention(edit->index, mention.user, mention.argument, mention.slot);
    hoist_attributes(edit, value, mention.user);
}

void edit_set_arguments(Edit *edit, Node *node, Value args) {
    remember(edit, &node->args, sizeof node->args);
    node->args = args;
    index_mention_all(edit->index, node);
}

bool edit_retype(Edit *edit, Node *node) {
    remember(edit, &node->type, sizeof(const Type *));
    return retype_call(edit->t, node);
}

// Recording

void edit_seek(Edit *edit, Node *before, const Node *like) {
    while (before->kind == NODE_PLACEHOLDER) before = before->next;
    edit->t->before = before;
    edit->added.count = 0;
    trace_follow(edit->t, like);
}

void edit_absorb(Edit *edit) {
    Node *end = edit->t->before, *first = end;
    while (first->previous && first->previous->id >= edit->known) first = first->previous;
    edit->known = edit->graph->node_count;
    index_place(edit->index, first, end);
    int seen = edit->added.count;
    for (Node *node = first; node != end; node = node->next) PUSH(edit->scratch, edit->added, node);
    for (int i = seen; i < edit->added.count; i++) {
        Node *node = edit->added.items[i];
        unshare_nests(edit->graph, node);
        index_mention_all(edit->index, node);
        hoist_attributes(edit, node->args, node);
    }
}

void edit_tidy(Edit *edit) {
    edit_absorb(edit);
    for (int i = edit->added.count - 1; i >= 0; i--) {
        Node *node = edit->added.items[i];
        if (node->is_listed && is_dispensable_auxiliary(node) && !index_mentions(edit->index, node).count)
            edit_unlink(edit, node);
        node->is_auxiliary = false;
        node->base = NULL;
    }
    if (edit->t->leaves.count) trace_forget(edit->t); // without them, autograd has touched no other node
}

Value edit_value_of(Edit *edit, Node *node) {
    Trace *t = edit->t;
    if (!node->type) return value_node(node);
    t->auxiliary++;
    Value value = trace_unpack(t, node);
    t->auxiliary--;
    return value;
}

// Types

static bool is_new_tensor(const Node *node, const Type *type) {
    return type->storage && (type->storage->root == node || type->storage->root->is_hidden);
}

static bool same_type(const Node *node, const Type *a, const Type *b) {
    if (a == b) return true;
    if (!a || a->kind != b->kind || !a->storage || a->dtype != b->dtype) return false;
    if (!is_new_tensor(node, a) || !is_new_tensor(node, b)) return type_same_window(a, b);
    return dims_same(&a->sizes, &b->sizes) && dims_same(&a->strides, &b->strides);
}

static const Type *infer_call(Trace *t, const Node *node) {
    if (!is_item(node) || node->args.items[0].kind != VALUE_NODE)
        return type_of_result(t, trace_infer(t, node->op, node->args));
    const Type *nest = node->args.items[0].node->type;
    int64_t index = node->args.items[1].number.integer;
    REQUIRE(index < nest->count, SJ_ERROR_ARGUMENT, "there is no item %d in %s", (int)index,
            Describe(node->args.items[0]));
    return nest->items[index];
}

bool retype_call(Trace *t, Node *node) {
    if (produced_size(node)) return false;
    ERROR_PLACE(node->site, node->subject);
    trace_set_place(t, node->site, node->subject);
    const Type *type = infer_call(t, node);
    if (!is_item(node) && same_type(node, node->type, type)) return false;
    if (is_new_tensor(node, type)) type->storage->root = node;
    bool has_changed = node->type != type;
    node->type = type;
    return has_changed;
}
