// Replaces the uses of nodes by other values, and implements the public functions that edit a graph.
#include "lib/graph/aliases.h"
#include "lib/ops/compose.h"
#include "lib/passes/edit.h"
#include "lib/trace/handles.h"

static bool is_later(const Edit *edit, const Node *node) {
    return !index_precedes(edit->index, node, edit->t->before);
}

// Preserving the strides and the aliasing that later nodes can observe

// Whether something that is computed from `node` is a view, and so may depend on its strides.
static bool is_viewed_later(const Edit *edit, Node *node) {
    SCRATCH_ARENA(scratch);
    Nodes dependents = {0};
    Table seen = {0};
    PUSH(scratch, dependents, node);
    for (int i = 0; i < dependents.count; i++) {
        Mentions mentions = index_mentions(edit->index, dependents.items[i]);
        FOR_EACH (mention, mentions) {
            Node *user = mention->user;
            if (!user->op || !is_later(edit, user) || map_get(&seen, user)) continue;
            if (user->op->traits & (OP_ALIASES | OP_ADDRESSES) && !(user->op->traits & OP_MUTATES))
                return true;
            map_set(scratch, &seen, user, user);
            PUSH(scratch, dependents, user);
        }
    }
    return false;
}

static Value laid_out_like(Edit *edit, Value value, Node *node) {
    Trace *t = edit->t;
    if (!is_tensor(value) || !is_tensor(value_node(node))) return value;
    const Type *own = type_of(value), *wanted = node->type;
    bool differs =
        dims_same(&own->sizes, &wanted->sizes) && !strides_same(&own->sizes, &own->strides, &wanted->strides);
    if (!differs || !is_viewed_later(edit, node) || !strides_are_injective(&wanted->sizes, &wanted->strides))
        return value;
    return Call("stepjit.copy", value, wanted->strides);
}

static bool is_used_later(const Edit *edit, const Node *node) {
    Mentions mentions = index_mentions(edit->index, node);
    FOR_EACH (mention, mentions)
        if (is_later(edit, mention->user)) return true;
    return false;
}

// Whether the node's memory is also reachable through another value, from t->before on. It is if it belongs
// to an input, or if a later node uses an earlier alias of it.
static bool is_shared(const Edit *edit, Aliases *aliases, const Node *node) {
    const Nodes *region = aliases_of(aliases, node);
    FOR_EACH (other, *region)
        if ((*other)->kind != NODE_CALL ||
            (*other != node && !is_later(edit, *other) && is_used_later(edit, *other)))
            return true;
    return false;
}

// Clones the replacement if need be, so that a later write changes the same values as it did before.
static Value aliased_like(Edit *edit, Value value, Node *node, bool is_taken) {
    Trace *t = edit->t;
    if (value.kind != VALUE_NODE || (value.node->type && !is_tensor(value)) || !edit->index->has_writes)
        return value;
    SCRATCH_ARENA(scratch);
    Aliases aliases = {scratch, edit->index};
    if (aliases_of(&aliases, node) == aliases_of(&aliases, value.node)) return value;
    bool was_written = aliases_written_from(&aliases, t->before, node);
    if (!was_written && !aliases_written_from(&aliases, t->before, value.node)) return value;
    bool was_view = node->op && node->op->traits & OP_ALIASES;
    REQUIRE(!was_written || !was_view || !is_shared(edit, &aliases, node), SJ_ERROR_UNSUPPORTED,
            "the result of %s shows memory that is written later, and its replacement does not",
            node->op->name);
    // A view may also repeat elements, and so be unfit to write to.
    bool is_view = value.node->op && (value.node->op->traits & OP_ALIASES || is_item(value.node));
    bool is_visible =
        is_taken || is_view || is_used_later(edit, value.node) || is_shared(edit, &aliases, value.node);
    return is_visible ? Call("aten.clone", value) : value;
}

// Propagating a change to the users

// The nodes whose operands have changed. It is a heap in graph order, since a node must be updated after its
// operands.
typedef struct Pending {
    Edit *edit;
    Arena *arena;
    Nodes heap;
} Pending;

static void pending_add(Pending *pending, Node *node) {
    PUSH(pending->arena, pending->heap, node);
    Node **heap = pending->heap.items;
    int at = pending->heap.count - 1;
    for (; at && index_precedes(pending->edit->index, node, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = node;
}

static Node *pending_take(Pending *pending) {
    const NodeIndex *index = pending->edit->index;
    Node **heap = pending->heap.items, *first = heap[0], *last = heap[--pending->heap.count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < pending->heap.count; at = child) {
        child += child + 1 < pending->heap.count && index_precedes(index, heap[child + 1], heap[child]);
        if (!index_precedes(index, heap[child], last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void redirect(Pending *pending, const Node *node, Value value) {
    Mentions mentions = index_mentions(pending->edit->index, node);
    FOR_EACH (mention, mentions) {
        if (!is_later(pending->edit, mention->user)) continue;
        edit_set_operand(pending->edit, *mention, value);
        pending_add(pending, mention->user);
    }
}

static void update(Pending *pending, Node *node) {
    Edit *edit = pending->edit;
    Trace *t = edit->t;
    if (is_item(node) && is_nest(node->args.items[0])) {
        redirect(pending, node, trace_infer(t, node->op, node->args));
        edit_unlink(edit, node);
    } else if (node->op && t->is_untyped) {
        ERROR_PLACE(node->site, node->op->short_name);
        edit_set_arguments(edit, node, op_bind(t->arena, node->op, node->args.items, node->args.count));
    } else if (node->op && edit_retype(edit, node)) {
        Mentions mentions = index_mentions(edit->index, node);
        FOR_EACH (mention, mentions) pending_add(pending, mention->user);
    }
}

void edit_substitute(Edit *edit, Substitution *substitutions, int count) {
    for (int i = 0; i < count; i++) {
        Substitution *s = &substitutions[i];
        bool is_taken = false;
        for (int j = 0; j < i; j++) is_taken |= value_equal(substitutions[j].value, s->value);
        edit_absorb(edit);
        s->value = laid_out_like(edit, value_keyed(NULL, s->value), s->node);
        edit_absorb(edit);
        s->value = aliased_like(edit, s->value, s->node, is_taken);
    }
    edit_absorb(edit);
    SCRATCH_ARENA(scratch);
    Pending pending = {edit, scratch};
    for (int i = 0; i < count; i++) redirect(&pending, substitutions[i].node, substitutions[i].value);
    for (Node *previous = NULL, *node; pending.heap.count; previous = node)
        if ((node = pending_take(&pending)) != previous) update(&pending, node);
    edit_tidy(edit);
}

// The public edits

static Node *given_node(const NodeIndex *index, const sj_node *node, const char *noun) {
    REQUIRE(index_has(index, (const Node *)node), SJ_ERROR_ARGUMENT,
            "%s is not a node of this graph, or has been erased", noun);
    return (Node *)node;
}

sj_status sj_graph_insert_at(sj_site site, sj_graph *graph, sj_node *before, sj_traced_fn *fn, void *user,
                             sj_node *const *args, int count, sj_node **result) {
    if (result) *result = NULL;
    TRY_STATUS();
    ERROR_PLACE(site, "graph_insert");
    const NodeIndex *index = edit_index(graph);
    REQUIRE(count >= 0 && (args || !count), SJ_ERROR_ARGUMENT, "there are no %d nodes to read", count);
    Node *place = given_node(index, before, "`before`");
    for (int i = 0; i < count; i++) given_node(index, args[i], "an argument");
    EDIT(edit, graph);
    edit_seek(edit, place, place);
    for (int i = 0; i < count; i++)
        REQUIRE(!is_later(edit, (Node *)args[i]), SJ_ERROR_ARGUMENT,
                "argument %d is computed only after the place of insertion", i);
    Value values = value_nest(edit->t->arena, VALUE_TUPLE, NULL, count);
    for (int i = 0; i < count; i++) values.items[i] = edit_value_of(edit, (Node *)args[i]);
    Value value = trace_run(edit->t, fn, user, values);
    if (value.kind == VALUE_NODE) value.node->is_auxiliary = false;
    edit_tidy(edit);
    if (result && value.kind == VALUE_NODE) *result = (sj_node *)value.node;
    return SJ_OK;
}

sj_status sj_graph_replace_uses(sj_graph *graph, sj_node *node, sj_node *replacement) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "graph_replace_uses");
    const NodeIndex *index = edit_index(graph);
    Node *new = given_node(index, replacement, "the replacement"), *old = given_node(index, node, "the node");
    Node *last = index_precedes(index, old, new) ? new : old;
    REQUIRE(last->kind != NODE_OUTPUT, SJ_ERROR_ARGUMENT, "the output has no value");
    REQUIRE(input_value(old).kind == VALUE_NODE, SJ_ERROR_UNSUPPORTED,
            "a number that is known while tracing occurs in expressions, not as a node, so it has no uses to "
            "replace");
    EDIT(edit, graph);
    edit_seek(edit, last->next, last);
    edit_substitute(edit, &(Substitution){old, edit_value_of(edit, new)}, 1);
    return SJ_OK;
}

sj_status sj_graph_erase(sj_graph *graph, sj_node *node) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "graph_erase");
    NodeIndex *index = edit_index(graph);
    Node *call = given_node(index, node, "the node");
    REQUIRE(call->op, SJ_ERROR_ARGUMENT, "only a call can be erased, not an input or the output");
    Mentions mentions = index_mentions(index, call);
    REQUIRE(!mentions.count, SJ_ERROR_ARGUMENT, "%s is still used by %s", call->op->name,
            mentions.items->user->op ? mentions.items->user->op->name : "the output");
    graph_unlink(graph->graph, call);
    return SJ_OK;
}
