// The user's table of decompositions.
//
// An entry may change how an operator is computed, but not what later operators can tell of its result: that
// keeps its dtype, sizes and strides, and is new where the operator's own would be.
#include "lib/trace/call.h"
#include "lib/trace/handles.h"
#include "lib/trace/leaf.h"

typedef struct Decomposition {
    sj_decomposition entry;
    bool is_running; // then the operator stands for itself
    bool has_declined;
} Decomposition;

// No trace has this id, and it is not that of POISON.
static const sj_value DECLINED = {UINT64_MAX - 1, NULL};

sj_value sj_decline(void) {
    return DECLINED;
}

void trace_use_decompositions(Trace *t, const sj_decomposition *table, int count) {
    REQUIRE(count >= 0 && (table || !count), SJ_ERROR_ARGUMENT, "there are no %d decompositions to read",
            count);
    for (const sj_decomposition *entry = table; count && entry < table + count; entry++) {
        REQUIRE_GIVEN(entry->op);
        REQUIRE_GIVEN(entry->fn);
        const Op *op = op_in_context(t->context, entry->op);
        REQUIRE(!map_get(&t->decompositions, op), SJ_ERROR_ARGUMENT, "%s has two decompositions", op->name);
        map_set(t->arena, &t->decompositions, op, NEW(t->arena, Decomposition, *entry));
    }
}

static sj_value run_entry(sj_trace *t, const sj_value *args, void *user) {
    Decomposition *decomposition = user;
    sj_value result = decomposition->entry.fn(t, args, decomposition->entry.user);
    decomposition->has_declined = result.trace_ == DECLINED.trace_;
    return decomposition->has_declined ? sj_none() : result;
}

typedef struct Conformance {
    Trace *t;
    const Op *op;
    int first_storage; // that the entry made
    Table claimed;     // storages that a result has taken as its own
} Conformance;

static bool is_like(Value value, Value expected) {
    if (is_tensor(expected))
        return is_tensor(value) && dtype_of(value) == dtype_of(expected) &&
               dims_equal(&type_of(value)->sizes, &type_of(expected)->sizes);
    return is_nest(value) == is_nest(expected) && value.count == expected.count &&
           is_number(value) == is_number(expected);
}

static Value conform(Conformance *c, Value value, Value expected) {
    Trace *t = c->t;
    if (is_none(expected)) return NONE;
    REQUIRE(is_like(value, expected), SJ_ERROR_SHAPE, "the decomposition of %s gives %s in place of %s",
            c->op->name, Describe(value), Describe(expected));
    if (is_nest(expected)) {
        Value nest = value_nest(t->arena, expected.kind, NULL, expected.count);
        for (int i = 0; i < nest.count; i++) nest.items[i] = conform(c, value.items[i], expected.items[i]);
        return nest;
    }
    if (!is_tensor(expected) || type_of(expected)->storage->id < c->first_storage) return value;
    const Type *own = type_of(value), *wanted = type_of(expected);
    bool is_new = own->storage->id >= c->first_storage && !map_get(&c->claimed, own->storage);
    map_set(t->arena, &c->claimed, own->storage, own);
    return is_new && strides_same(&own->sizes, &own->strides, &wanted->strides)
               ? value
               : Call("stepjit.copy", value, wanted->strides);
}

bool trace_decompose(Trace *t, const Op *op, Value args, Value *result) {
    Decomposition *decomposition = map_get(&t->decompositions, op);
    if (!decomposition || decomposition->is_running) return false;
    Conformance conformance = {t, op, t->graph->storage_count};
    int first_node = t->graph->node_count;
    decomposition->is_running = true;
    *result = trace_run(t, run_entry, decomposition, args);
    decomposition->is_running = false;
    if (decomposition->has_declined) {
        for (Node *node = t->graph->last; node && node->id >= first_node; node = node->previous)
            node->is_auxiliary = node->kind == NODE_CALL;
        return false;
    }
    if (!(op->traits & OP_EFFECT)) *result = conform(&conformance, *result, trace_infer(t, op, args));
    return true;
}
