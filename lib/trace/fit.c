// Whether values suit the inputs of a graph that is to be replayed on them.
#include <stepjit/random.h>

#include "lib/graph/effects.h"
#include "lib/trace/call.h"
#include "lib/trace/replay.h"

static const char *name_of(const Replay *replay, const Node *node) {
    return node->name ? node->name : format(replay->t->arena, "input %d", node->input);
}

static Value item_like(Trace *t, Value nest, Value like, int index) {
    if (like.kind != VALUE_DICT || same_string(nest.items[index].key, like.items[index].key))
        return nest.items[index];
    FOR_EACH (item, nest)
        if (same_string(item->key, like.items[index].key)) return *item;
    fail(SJ_ERROR_ARGUMENT, "%s lacks the key '%s'", Describe(nest), like.items[index].key);
}

static void bind_structure(Replay *replay, Value expected, Value given) {
    Trace *t = replay->t;
    if (expected.kind == VALUE_NODE) {
        replay->values[expected.node->id] = value_keyed(NULL, given);
        return;
    }
    bool is_dict = expected.kind == VALUE_DICT;
    const char *wanted = is_nest(expected) ? format(t->arena, "%s of %d items",
                                                    is_dict ? "a dict" : "a list or tuple", expected.count)
                                           : "None";
    REQUIRE(is_nest(expected)
                ? is_nest(given) && is_dict == (given.kind == VALUE_DICT) && expected.count == given.count
                : is_none(given),
            SJ_ERROR_ARGUMENT, "the graph takes %s where it got %s", wanted, Describe(given));
    for (int i = 0; i < expected.count; i++)
        bind_structure(replay, expected.items[i], item_like(t, given, expected, i));
}

static void bind_attribute(Replay *replay, const Input *input) {
    Trace *t = replay->t;
    const Node *node = input->node;
    REQUIRE(input->tensor || input->cell, SJ_ERROR_ARGUMENT, "the graph has no data for its constant '%s'",
            name_of(replay, node));
    replay->values[node->id] =
        input->cell ? trace_read_cell(t, input->cell) : trace_capture(t, input->tensor, node->name);
    if (input->is_literal) t->graph->inputs.items[replay->values[node->id].node->input].is_literal = true;
}

static bool sizes_fit(const Replay *replay, const Dims *declared, const Dims *actual) {
    if (declared->rank != actual->rank) return false;
    for (int d = 0; d < declared->rank; d++)
        if (!sym_equal(bindings_apply(&replay->bindings, declared->at[d]), actual->at[d])) return false;
    return true;
}

static bool fits(const Replay *replay, const Type *declared, Value value) {
    if (declared->kind == TYPE_SYM) {
        if (!is_static_number(value) || as_sym(replay->t, value)->type > declared->sym->type) return false;
        return sym_decide(
            sym_identical(bindings_apply(&replay->bindings, declared->sym), as_sym(replay->t, value)));
    }
    if (replay->ignores_sizes || (value.kind == VALUE_NODE && !value.node->type)) return true;
    if (!is_stored(value) || type_of(value)->kind != declared->kind) return false;
    return declared->kind != TYPE_TENSOR || (dtype_of(value) == declared->dtype &&
                                             sizes_fit(replay, &declared->sizes, &type_of(value)->sizes));
}

static const char *declaration_text(const Replay *replay, const Type *declared) {
    const Bindings *bindings = &replay->bindings;
    Arena *arena = replay->t->arena;
    if (declared->kind == TYPE_SYM) {
        const char *text = bindings_text(bindings, declared->sym);
        if (declared->sym->kind == SYM_CONSTANT) return format(arena, "%s, which was baked in", text);
        return format(arena, "the %s %s%s", declared->sym->type == NUMBER_REAL ? "number" : "integer", text,
                      bindings_values_text(bindings, &(Dims){1, {declared->sym}}));
    }
    if (declared->kind != TYPE_TENSOR)
        return declared->kind == TYPE_HANDLE ? "a handle" : "a run-time number";
    return format(arena, "%s%s%s", sj_dtype_name(declared->dtype),
                  bindings_dims_text(bindings, &declared->sizes),
                  bindings_values_text(bindings, &declared->sizes));
}

static void check_input(Replay *replay, const Input *input) {
    Trace *t = replay->t;
    const Node *node = input->node;
    const Type *declared = declared_type(node);
    Value value = replay->values[node->id];
    bool is_retyped =
        declared && declared->kind == TYPE_TENSOR && is_tensor(value) && dtype_of(value) != declared->dtype;
    REQUIRE(!declared || fits(replay, declared, value), is_retyped ? SJ_ERROR_DTYPE : SJ_ERROR_SHAPE,
            "the graph's input '%s' is %s, but it got %s", name_of(replay, node),
            declaration_text(replay, declared), Describe(value));
    REQUIRE(!input->twin || value_equal(value, replay->values[input->twin->id]), SJ_ERROR_ARGUMENT,
            "the graph was traced with one tensor for '%s' and '%s', but it got two",
            name_of(replay, input->twin), name_of(replay, node));
    if (node->kind == NODE_PLACEHOLDER && input->tensor)
        REQUIRE(value_equal(value, trace_capture(t, input->tensor, NULL)), SJ_ERROR_ARGUMENT,
                "the graph also captured its input '%s', so it cannot take another tensor there",
                name_of(replay, node));
    // The context's own state yields to one that the trace has chosen.
    if (input->is_random_state && input->tensor != sj_random_state(t->context))
        trace_use_random_state(t, value);
}

static bool may_alias(const Replay *replay, const Input *a, const Input *b) {
    Value x = replay->values[a->node->id], y = replay->values[b->node->id];
    return is_tensor(x) && is_tensor(y) &&
           storages_overlap(replay->t->graph, type_of(x)->storage, type_of(y)->storage);
}

// Where the value begins, in a frame that it shares with all that it may overlap.
static const Sym *address_of(const Replay *replay, const Input *input) {
    const Type *type = type_of(replay->values[input->node->id]);
    const Input *root = storage_input(replay->t->graph, type->storage);
    return sym_offset(sym_scale(type_offset_in_root(type), (int64_t)sj_dtype_size(dtype_part(type->dtype))),
                      root ? root->address : 0);
}

static void check_overlaps(const Replay *replay, const Input *written) {
    FOR_EACH (other, replay->graph->inputs) {
        if (other == written || other->twin) continue;
        bool did_overlap = other->group && other->group == written->group;
        bool as_before = did_overlap == may_alias(replay, written, other);
        if (as_before && did_overlap)
            as_before = sym_equal(sym_offset(address_of(replay, other), written->address - other->address),
                                  address_of(replay, written));
        REQUIRE(as_before, SJ_ERROR_ARGUMENT,
                "the graph writes to '%s', and was made for %s with '%s'; trace it with arguments like these",
                name_of(replay, written->node), did_overlap ? "another overlap" : "no overlap",
                name_of(replay, other->node));
    }
}

// By input: whether it overlapped another when the graph was made, or does so now.
static bool *find_entangled(Arena *arena, const Replay *replay) {
    bool *is_entangled = NEW_ARRAY(arena, bool, replay->graph->inputs.count);
    Table first_on = {0}; // by storage
    FOR_EACH (input, replay->graph->inputs) {
        Value value = replay->values[input->node->id];
        bool *own = &is_entangled[input->node->input];
        *own = input->group;
        if (!is_tensor(value) || input->twin) continue;
        const Storage *storage = type_of(value)->storage;
        const Input *root = storage_input(replay->t->graph, storage);
        bool *first = map_get(&first_on, storage);
        *own |= first || (root && root->group);
        first ? (void)(*first = true) : map_set(arena, &first_on, storage, own);
    }
    return is_entangled;
}

// The strides that a traced tensor had, if they differ from the value's. A written annotation promises none.
static bool expects_other_strides(const Replay *replay, const Node *node, Dims *strides) {
    if (!node->type || node->type->kind != TYPE_TENSOR) return false;
    const Type *actual = type_of(replay->values[node->id]);
    *strides = node->type->strides;
    for (int d = 0; d < strides->rank; d++)
        strides->at[d] = bindings_apply(&replay->bindings, strides->at[d]);
    return !sym_decide(strides_agree(replay->t->symbols, &actual->sizes, &actual->strides, strides));
}

// Views and windows were chosen for the strides that were traced. A copy in that layout serves for an input
// that is only read.
static void fit_layout(Replay *replay, const Input *input, const Effects *effects) {
    Trace *t = replay->t;
    Dims strides;
    if (!expects_other_strides(replay, input->node, &strides)) return;
    Value *value = &replay->values[input->node->id];
    bool is_read_only = !effects_returns(effects, input->node);
    FOR_EACH (other, replay->graph->inputs)
        is_read_only &= !(effects_writes(effects, other->node) && may_alias(replay, input, other));
    if (is_read_only && strides_are_injective(&type_of(*value)->sizes, &strides))
        *value = Call("stepjit.copy", *value, strides);
    else
        REQUIRE(!graph_has_trait(replay->graph, OP_ADDRESSES), SJ_ERROR_SHAPE,
                "the graph addresses its input '%s' by the strides %s, but it got %s",
                name_of(replay, input->node), Describe(strides), Describe(type_of(*value)->strides));
}

void replay_bind_inputs(Replay *replay, Value args) {
    const Graph *graph = replay->graph;
    REQUIRE(args.count == graph->signature.count, SJ_ERROR_ARGUMENT,
            "the graph takes %d arguments, but got %d", graph->signature.count, args.count);
    bind_structure(replay, graph->signature, args);
    FOR_EACH (input, graph->inputs)
        if (input->node->kind == NODE_GET_ATTR) bind_attribute(replay, input);
    for (int round = 0; round < 2; round++) // a size like s0 + s1 may have to wait for a later input
        FOR_EACH (input, graph->inputs)
            if (declared_type(input->node))
                bindings_solve_type(&replay->bindings, declared_type(input->node),
                                    replay->values[input->node->id]);
    FOR_EACH (input, graph->inputs) check_input(replay, input);
    const char *broken = bindings_broken_guard(&replay->bindings);
    REQUIRE(!broken, SJ_ERROR_SHAPE, "the graph holds only where %s", broken);
    if (replay->ignores_sizes || replay->t->is_untyped) return;

    SCRATCH_ARENA(scratch);
    Effects effects = effects_of(scratch, graph);
    const bool *is_entangled = find_entangled(scratch, replay);
    FOR_EACH (input, graph->inputs) {
        if (input->twin) continue;
        if (graph->relies_on_overlaps && is_entangled[input->node->input] &&
            effects_writes(&effects, input->node))
            check_overlaps(replay, input);
        fit_layout(replay, input, &effects);
    }
}
