// Literal tensors, and reading values into C while tracing.
//
// Constants are propagated on demand, so they cost nothing unless one is read: the nodes that it depends on,
// with the writes to their memory, run again in a real trace of their own. The graph keeps all of them as
// they were.
#include <math.h>

#include "lib/trace/call.h"
#include "lib/trace/handles.h"

// A tensor with more elements is not computed while tracing, whatever it is made of.
enum { MAX_CONSTANT_ELEMENTS = 4096 };

sj_value sj_literal_at(sj_site site, const sj_tensor *tensor) {
    RECORDING(site, "literal", POISON);
    sj_tensor *copy = sj_tensor_clone(tensor);
    if (!copy) fail(sj_last_status(), "%s", sj_last_error());
    DEFER(sj_tensor_release, copy);
    Value constant = trace_capture(t, copy, NULL);
    t->graph->inputs.items[constant.node->input].is_literal = true;
    return handle_of(t, Call("aten.lift_fresh_copy", constant));
}

typedef struct Slice {
    Trace *t;
    Arena *arena;
    bool *nodes, *storages; // by id: what the value depends on
    Trace *evaluation;
    Value *values; // by node id
} Slice;

static void need(Slice *slice, Value value) {
    for (int i = 0; i < value.count; i++) need(slice, value.items[i]);
    if (value.kind == VALUE_NODE) slice->nodes[value.node->id] = true;
    if (is_stored(value)) slice->storages[type_of(value)->storage->id] = true;
}

static bool is_needed(const Slice *slice, Value value) {
    for (int i = 0; i < value.count; i++)
        if (is_needed(slice, value.items[i])) return true;
    return is_stored(value) && slice->storages[type_of(value)->storage->id];
}

static bool writes_to_needed(const Slice *slice, const Node *node) {
    for (int i = 0; node->op && i < node->args.count; i++)
        if (node->op->parameters[i].is_mutated && is_needed(slice, node->args.items[i])) return true;
    return false;
}

// Why the node's value cannot be had while tracing, or else NULL.
static const char *obstacle(const Slice *slice, Node *node) {
    Arena *arena = slice->arena;
    if (node->kind != NODE_CALL && !slice->t->graph->inputs.items[node->input].is_literal)
        return format(arena, "it depends on the %s '%s'",
                      node->kind == NODE_PLACEHOLDER ? "argument" : "captured tensor", node->name);
    if (node->op && node->op->traits & (OP_RANDOM | OP_EFFECT | OP_LEAF))
        return format(arena, "it depends on %s, which runs anew on every call", node->op->name);
    if (is_tensor(value_node(node)) && numel_of(value_node(node))->hint.integer > MAX_CONSTANT_ELEMENTS)
        return format(arena, "it depends on %s, which is too large to compute while tracing",
                      describe(arena, value_node(node)));
    return NULL;
}

static _Noreturn void refuse(Trace *t, Value value, const char *reason) {
    fail(SJ_ERROR_UNSUPPORTED,
         "the value of this %s is not known while tracing, because %s; choose with sj_where, give it to "
         "operators "
         "with sj_scalar, or return it and read it after the call",
         Describe(value), reason);
}

static Value evaluated(Value leaf, void *context) {
    const Slice *slice = context;
    if (leaf.kind == VALUE_SYM) return value_number(leaf.sym->type, sym_specialize(leaf.sym));
    return leaf.kind == VALUE_NODE ? slice->values[leaf.node->id] : leaf;
}

// The result lives in `arena`.
static Array evaluate_constant(Trace *t, Arena *arena, Value value) {
    const Graph *graph = t->graph;
    if (value.node->is_hidden) refuse(t, value, "only a real trace computes while recording is paused");
    Slice slice = {t,
                   arena,
                   NEW_ARRAY(arena, bool, graph->node_count),
                   NEW_ARRAY(arena, bool, graph->storage_count),
                   trace_create(t->context, graph_create(arena, NULL)),
                   NEW_ARRAY(arena, Value, graph->node_count)};
    slice.evaluation->is_real = true;
    need(&slice, value);
    for (Node *node = t->before ? t->before->previous : graph->last; node; node = node->previous) {
        slice.nodes[node->id] |= writes_to_needed(&slice, node);
        if (!slice.nodes[node->id]) continue;
        const char *reason = obstacle(&slice, node);
        if (reason) refuse(t, value, reason);
        need(&slice, node->args);
    }
    FOR_NODES (node, graph) {
        if (!slice.nodes[node->id]) continue;
        ERROR_PLACE(node->site, node->subject);
        slice.values[node->id] =
            node->op ? trace_call(slice.evaluation, node->op, value_map(arena, node->args, evaluated, &slice))
                     : trace_capture(slice.evaluation, graph->inputs.items[node->input].tensor, NULL);
    }
    return array_of(type_of(slice.values[value.node->id]));
}

static Array read_array(Trace *t, Arena *arena, Value value) {
    const Type *type = type_of(value);
    return t->is_paused && type->storage->memory ? array_of(type) : evaluate_constant(t, arena, value);
}

sj_tensor *sj_read_tensor_at(sj_site site, sj_value tensor) {
    RECORDING(site, "read_tensor", NULL);
    SCRATCH_ARENA(scratch);
    Array array = read_array(t, scratch, handle_value(t, tensor));
    sj_tensor *copy = tensor_zeros(array.dtype, array.rank, array.sizes);
    array_copy(&copy->array, &array);
    return copy;
}

static Number read_number(Trace *t, Value value, sj_dtype dtype) {
    REQUIRE(!is_complex(value), SJ_ERROR_DTYPE, "%s is complex; read each of its parts", Describe(value));
    if (is_static_number(value) && dtype == SJ_BOOL) return (Number){sym_decide(as_sym(t, value))};
    if (is_static_number(value))
        return element_convert(sym_specialize(as_sym(t, value)), dtype_category(dtype_of(value)), dtype);
    REQUIRE(sym_equal(numel_of(value), sym_int(t->symbols, 1)), SJ_ERROR_SHAPE, "%s is not a single number",
            Describe(value));
    SCRATCH_ARENA(scratch);
    Array array = read_array(t, scratch, value);
    return element_convert(element_load(array.data, array.dtype, 0), dtype_category(array.dtype), dtype);
}

bool sj_read_bool_at(sj_site site, sj_value value) {
    RECORDING(site, "read_bool", false);
    return read_number(t, handle_value(t, value), SJ_BOOL).integer;
}

int64_t sj_read_int_at(sj_site site, sj_value value) {
    RECORDING(site, "read_int", 0);
    return read_number(t, handle_value(t, value), SJ_I64).integer;
}

double sj_read_float_at(sj_site site, sj_value value) {
    RECORDING(site, "read_float", NAN);
    return read_number(t, handle_value(t, value), SJ_F64).real;
}
