// Keeps the tape while the forward pass is traced.
#include "lib/trace/autograd.h"
#include "lib/trace/call.h"

static Node *base_of(Node *node) {
    return node->base ? node->base : node;
}

Variable *variable_of(Trace *t, Value value) {
    if (!is_tensor(value)) return NULL;
    Node *node = value.node;
    if (!t->hidden && node->base && node->generation != node->base->generation) {
        bool was_enabled = t->grad_enabled;
        t->grad_enabled = true;
        t->auxiliary++;
        node->variable = read_window(t, value_node(node->base), node->base->type, node->type).node->variable;
        node->generation = node->base->generation;
        t->auxiliary--;
        t->grad_enabled = was_enabled;
    }
    return node->variable;
}

static bool has_variable(Trace *t, Value value) {
    bool found = variable_of(t, value);
    for (int i = 0; i < value.count; i++) found |= has_variable(t, value.items[i]);
    return found;
}

bool autograd_tracks(Trace *t, const Op *op, Value args) {
    return t->leaves.count && t->grad_enabled && !t->hidden && !(op->traits & OP_DETACHED) &&
           has_variable(t, args);
}

void autograd_make_leaf(Trace *t, Node *node) {
    node->variable = NEW(t->arena, Variable, t->tape.count, .is_leaf = true);
    node->base = NULL;
    PUSH(t->arena, t->leaves, node);
}

// Points the tape at copies of all that it holds of a storage.
static void preserve(Trace *t, Storage *storage) {
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = false;
    Table copies = {0};
    FOR_EACH (slot, storage->saved) {
        Node *saved = (*slot)->node, *copy = map_get(&copies, saved);
        if (!copy) {
            copy = Call("stepjit.copy", **slot, saved->type->strides).node;
            copy->variable = saved->variable;
            map_set(t->arena, &copies, saved, copy);
        }
        (*slot)->node = copy;
    }
    storage->saved.count = 0;
    t->grad_enabled = was_enabled;
}

static void preserve_overlapping(Trace *t, Storage *storage) {
    const Input *written = storage_input(t->graph, storage);
    preserve(t, storage);
    if (!written || !written->group) return;
    FOR_EACH (input, t->graph->inputs)
        if (input->group == written->group) preserve(t, input->node->type->storage);
}

// The one primitive that writes, aten.copy_, is differentiated as the functional update of its base.
static bool is_assignment(const Op *op) {
    return op->traits & OP_MUTATES && !op->compose && !(op->traits & OP_HOST);
}

void autograd_before_write(Trace *t, const Op *op, Value args, bool is_tracked) {
    if (!t->tape.count && !is_tracked) return;
    t->auxiliary++;
    Node *base = NULL, *updated = NULL;
    if (is_tracked && is_assignment(op)) {
        base = base_of(args.items[0].node);
        REQUIRE(!base->variable || !base->variable->is_leaf, SJ_ERROR_ARGUMENT,
                "a leaf that requires a gradient cannot be written while gradients are recorded; turn them "
                "off first");
        updated = write_window(t, value_node(base), base->type, type_of(args.items[0]), args.items[1]).node;
    }
    Slots written = {0};
    for (int i = 0; i < args.count; i++)
        if (op->parameters[i].is_mutated) value_find_nodes(t->arena, &args.items[i], &written);
    FOR_EACH (slot, written) preserve_overlapping(t, type_of(**slot)->storage);
    if (base) {
        base->variable = updated->variable;
        base->generation++;
    }
    t->auxiliary--;
}

static void save(Trace *t, Value *place, Value value) {
    Slots slots = {0};
    *place = value_copy(t->arena, value);
    value_find_nodes(t->arena, place, &slots);
    FOR_EACH (slot, slots)
        if (is_stored(**slot)) PUSH(t->arena, type_of(**slot)->storage->saved, *slot);
}

// A result that shows its first argument's memory shares that argument's base.
static void link_view(const Trace *t, const Op *op, Node *view, Value source) {
    if (!is_tensor(source) || view->type->storage != type_of(source)->storage) return;
    bool is_written = op->traits & OP_MUTATES;
    if (!is_written && (op->traits & OP_DETACHED || !t->grad_enabled)) return;
    view->base = base_of(source.node);
    // What a write gives back is the tensor that it wrote, so it takes its history from the base when first
    // used.
    view->generation = is_written && view->base->variable ? -1 : view->base->generation;
}

void autograd_after_call(Trace *t, const Op *op, Value args, Value result, bool is_tracked) {
    if (!is_tracked && !(op->traits & OP_ALIASES)) return;
    Slots results = {0};
    value_find_nodes(t->arena, &result, &results);
    bool is_differentiable = false;
    FOR_EACH (slot, results) {
        if (!is_tensor(**slot)) continue;
        Node *node = (*slot)->node;
        if (args.count) link_view(t, op, node, args.items[0]);
        if (!is_tracked || is_assignment(op) || !dtype_is_inexact(node->type->dtype)) continue;
        node->variable = NEW(t->arena, Variable, t->tape.count);
        is_differentiable = true;
    }
    if (!is_differentiable) return;
    Record *record = NEW(t->arena, Record, op, .site = t->site, .subject = t->subject);
    save(t, &record->args, args);
    save(t, &record->result, result);
    PUSH(t->arena, t->tape, record);
}
