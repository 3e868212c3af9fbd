#include "lib/passes/edit.h"

#include "lib/graph/effects.h"
#include "lib/graph/owner.h"
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/trace/handles.h"

Edit *edit_begin(Arena *scratch, sj_context *context, Graph *graph) {
    Edit *edit = NEW(scratch, Edit, graph, trace_create(context, graph), *graph,
                     graph->symbols->symbols.count, graph->symbols->guards.count);
    edit->original.inputs.items =
        arena_copy(scratch, graph->inputs.items, graph->inputs.count * sizeof(Input));
    FOR_NODES (node, graph) {
        PUSH(scratch, edit->nodes, *node);
        PUSH(scratch, edit->places, node);
    }

    Trace *t = edit->t;
    t->is_untyped = !graph_is_typed(graph);
    FOR_EACH (input, graph->inputs) {
        const void *source = input->tensor ? (void *)input->tensor : input->cell;
        if (source) map_set(t->arena, &t->captured, source, input->node);
    }
    return edit;
}

void edit_undo(Edit *edit) {
    Graph *graph = edit->graph;
    for (int i = 0; i < edit->nodes.count; i++) *edit->places.items[i] = edit->nodes.items[i];
    graph->first = edit->original.first;
    graph->last = edit->original.last;
    graph->relies_on_overlaps = edit->original.relies_on_overlaps;
    graph->inputs.count = edit->original.inputs.count;
    for (int i = 0; i < graph->inputs.count; i++) graph->inputs.items[i] = edit->original.inputs.items[i];
    sym_table_rewind(graph->symbols, edit->symbol_count, edit->guard_count);
}

void edit_seek(Edit *edit, Node *before, const Node *like) {
    while (before->kind == NODE_PLACEHOLDER) before = before->next;
    edit->t->before = before;
    trace_follow(edit->t, like);
}

Value edit_value_of(Edit *edit, Node *node) {
    Trace *t = edit->t;
    if (!node->type) return value_node(node);
    t->auxiliary++;
    Value value = trace_unpack(t, node);
    t->auxiliary--;
    return value;
}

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
    ERROR_PLACE(node->site, node->subject);
    trace_set_place(t, node->site, node->subject);
    const Type *type = infer_call(t, node);
    if (!is_item(node) && same_type(node, node->type, type)) return false;
    if (is_new_tensor(node, type)) type->storage->root = node;
    bool has_changed = node->type != type;
    node->type = type;
    return has_changed;
}

// Whether something that is computed from `node` is a view, and so may depend on its strides.
static bool is_viewed_later(const Edit *edit, const Node *node) {
    SCRATCH_ARENA(scratch);
    bool *depends = NEW_ARRAY(scratch, bool, edit->graph->node_count);
    depends[node->id] = true;
    for (Node *later = edit->t->before; later->kind != NODE_OUTPUT; later = later->next) {
        Slots operands = {0};
        value_find_nodes(scratch, &later->args, &operands);
        FOR_EACH (operand, operands) depends[later->id] |= depends[(*operand)->node->id];
        unsigned traits = later->op ? later->op->traits : 0;
        if (depends[later->id] && traits & (OP_ALIASES | OP_ADDRESSES) && !(traits & OP_MUTATES)) return true;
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

static bool has_later_write(const Edit *edit) {
    for (const Node *later = edit->t->before; later; later = later->next)
        if (later->op && later->op->traits & OP_MUTATES) return true;
    return false;
}

static bool is_written_later(const Edit *edit, const Effects *effects, const Node *node) {
    if (!effects_writes(effects, node)) return false;
    for (const Node *later = edit->t->before; later; later = later->next)
        if (effects_writes_to(effects, later, node)) return true;
    return false;
}

// Whether its memory can also be reached by another way than through it, from t->before on. It can if it is
// an input's, or if a later node uses something else on it that came earlier.
static bool is_shared(const Edit *edit, const Effects *effects, const Node *node) {
    int region = effects->region[node->id];
    FOR_EACH (input, edit->graph->inputs)
        if (effects->region[input->node->id] == region) return true;
    for (const Node *other = edit->graph->first; other != edit->t->before; other = other->next) {
        if (other == node || effects->region[other->id] != region) continue;
        for (const Node *later = edit->t->before; later; later = later->next)
            if (value_uses(later->args, other)) return true;
    }
    return false;
}

static bool is_used_later(const Edit *edit, const Node *node) {
    for (const Node *later = edit->t->before; later; later = later->next)
        if (value_uses(later->args, node)) return true;
    return false;
}

// A later write must reach the same values as it did.
static Value aliased_like(Edit *edit, Value value, Node *node, bool is_taken) {
    Trace *t = edit->t;
    if (value.kind != VALUE_NODE || (value.node->type && !is_tensor(value)) || !has_later_write(edit))
        return value;
    SCRATCH_ARENA(scratch);
    Effects effects = effects_of(scratch, edit->graph);
    if (effects.region[node->id] == effects.region[value.node->id]) return value;
    bool was_written = is_written_later(edit, &effects, node);
    if (!was_written && !is_written_later(edit, &effects, value.node)) return value;
    bool was_view = node->op && node->op->traits & OP_ALIASES;
    REQUIRE(!was_written || !was_view || !is_shared(edit, &effects, node), SJ_ERROR_UNSUPPORTED,
            "the result of %s shows memory that is written later, and its replacement does not",
            node->op->name);
    // A view may also repeat elements, and so be unfit to write to.
    bool is_view = value.node->op && (value.node->op->traits & OP_ALIASES || is_item(value.node));
    bool is_visible =
        is_taken || is_view || is_used_later(edit, value.node) || is_shared(edit, &effects, value.node);
    return is_visible ? Call("aten.clone", value) : value;
}

typedef struct Sweep {
    Edit *edit;
    Value **replacements; // by node id; NULL for none
    bool *is_seen, *is_retyped;
} Sweep;

static Value substituted(Value leaf, void *context) {
    const Sweep *sweep = context;
    return leaf.kind == VALUE_NODE && sweep->replacements[leaf.node->id] ? *sweep->replacements[leaf.node->id]
                                                                         : leaf;
}

static bool has_any(Value value, const bool *marks, Value *const *replacements) {
    for (int i = 0; i < value.count; i++)
        if (has_any(value.items[i], marks, replacements)) return true;
    return value.kind == VALUE_NODE && (marks[value.node->id] || replacements[value.node->id]);
}

static void update(Sweep *sweep, Node *node) {
    Trace *t = sweep->edit->t;
    if (!has_any(node->args, sweep->is_retyped, sweep->replacements)) return;
    node->args = value_map(t->arena, node->args, substituted, sweep);
    if (is_item(node) && is_nest(node->args.items[0])) {
        sweep->replacements[node->id] =
            arena_copy(t->arena, (Value[]){trace_infer(t, node->op, node->args)}, sizeof(Value));
        graph_unlink(t->graph, node);
    } else if (node->op && t->is_untyped) {
        ERROR_PLACE(node->site, node->op->short_name);
        node->args = op_bind(t->arena, node->op, node->args.items, node->args.count);
    } else if (node->op) {
        sweep->is_retyped[node->id] = retype_call(t, node);
    }
}

// A new node may have captured a tensor that the graph reads only further down.
static void hoist_attributes(Graph *graph, Value value, Node *user, bool *is_seen) {
    for (int i = 0; i < value.count; i++) hoist_attributes(graph, value.items[i], user, is_seen);
    if (value.kind != VALUE_NODE || value.node->kind != NODE_GET_ATTR || is_seen[value.node->id]) return;
    graph_unlink(graph, value.node);
    graph_insert(graph, value.node, user);
    is_seen[value.node->id] = true;
}

void edit_substitute(Edit *edit, Substitution *substitutions, int count) {
    Graph *graph = edit->graph;
    for (int i = 0; i < count; i++) {
        Substitution *s = &substitutions[i];
        bool is_taken = false;
        for (int j = 0; j < i; j++) is_taken |= value_equal(substitutions[j].value, s->value);
        s->value =
            aliased_like(edit, laid_out_like(edit, value_keyed(NULL, s->value), s->node), s->node, is_taken);
    }
    SCRATCH_ARENA(scratch);
    Sweep sweep = {edit, NEW_ARRAY(scratch, Value *, graph->node_count),
                   NEW_ARRAY(scratch, bool, graph->node_count), NEW_ARRAY(scratch, bool, graph->node_count)};
    for (int i = 0; i < count; i++) sweep.replacements[substitutions[i].node->id] = &substitutions[i].value;
    for (Node *node = edit->t->before; node; node = node->next) update(&sweep, node);
    FOR_NODES (node, graph) {
        hoist_attributes(graph, node->args, node, sweep.is_seen);
        sweep.is_seen[node->id] = true;
    }
    remove_dead_auxiliaries(graph);
    trace_forget(edit->t);
}

// The position of a node that the user gave.
static int position_of(const Graph *graph, const sj_node *given, const char *noun) {
    int position = 0;
    FOR_NODES (node, graph) {
        if (node == (const Node *)given) return position;
        position++;
    }
    fail(SJ_ERROR_ARGUMENT, "%s is not a node of this graph, or has been erased", noun);
}

sj_status sj_graph_insert_at(sj_site site, sj_graph *graph, sj_node *before, sj_traced_fn *fn, void *user,
                             sj_node *const *args, int count, sj_node **result) {
    if (result) *result = NULL;
    TRY_STATUS();
    ERROR_PLACE(site, "graph_insert");
    REQUIRE_GIVEN(graph);
    REQUIRE(count >= 0 && (args || !count), SJ_ERROR_ARGUMENT, "there are no %d nodes to read", count);
    position_of(graph->graph, before, "`before`");
    EDIT(edit, graph->context, graph->graph);
    edit_seek(edit, (Node *)before, (Node *)before);
    int limit = position_of(graph->graph, (sj_node *)edit->t->before, "`before`");
    for (int i = 0; i < count; i++)
        REQUIRE(position_of(graph->graph, args[i], "an argument") < limit, SJ_ERROR_ARGUMENT,
                "argument %d is computed only after the place of insertion", i);
    Value values = value_nest(edit->t->arena, VALUE_TUPLE, NULL, count);
    for (int i = 0; i < count; i++) values.items[i] = edit_value_of(edit, (Node *)args[i]);
    Value value = trace_run(edit->t, fn, user, values);
    if (value.kind == VALUE_NODE) value.node->is_auxiliary = false;
    edit_substitute(edit, NULL, 0);
    if (result && value.kind == VALUE_NODE) *result = (sj_node *)value.node;
    return SJ_OK;
}

sj_status sj_graph_replace_uses(sj_graph *graph, sj_node *node, sj_node *replacement) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "graph_replace_uses");
    REQUIRE_GIVEN(graph);
    bool is_later = position_of(graph->graph, replacement, "the replacement") >
                    position_of(graph->graph, node, "the node");
    Node *old = (Node *)node, *new = (Node *)replacement, *last = is_later ? new : old;
    REQUIRE(last->kind != NODE_OUTPUT, SJ_ERROR_ARGUMENT, "the output has no value");
    REQUIRE(input_value(old).kind == VALUE_NODE, SJ_ERROR_UNSUPPORTED,
            "a number that is known while tracing occurs in expressions, not as a node, so it has no uses to "
            "replace");
    EDIT(edit, graph->context, graph->graph);
    edit_seek(edit, last->next, last);
    edit_substitute(edit, &(Substitution){old, edit_value_of(edit, new)}, 1);
    return SJ_OK;
}

sj_status sj_graph_erase(sj_graph *graph, sj_node *node) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "graph_erase");
    REQUIRE_GIVEN(graph);
    position_of(graph->graph, node, "the node");
    REQUIRE(sj_node_op(node), SJ_ERROR_ARGUMENT, "only a call can be erased, not an input or the output");
    sj_node *user = NULL;
    REQUIRE(!sj_node_users(node, &user, 1), SJ_ERROR_ARGUMENT, "%s is still used by %s", sj_node_op(node),
            sj_node_op(user) ? sj_node_op(user) : "the output");
    graph_unlink(graph->graph, (Node *)node);
    return SJ_OK;
}
