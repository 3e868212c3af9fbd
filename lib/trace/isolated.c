// A trace inside another, whose arguments are stand-ins for values of the outer one.
//
// The stand-ins have the sizes of the hints, and alias one another as the values do. They are fake, or copies
// in a real trace, so nothing that the inner trace does can reach the outer one.
#include <string.h>

#include "lib/base/options.h"
#include "lib/graph/owner.h"
#include "lib/trace/handles.h"

typedef struct StandIns {
    Arena *arena;
    bool is_real;
    Table made; // Storage -> Memory, and Node -> sj_tensor
} StandIns;

static Memory *memory_for(StandIns *s, const Storage *storage) {
    Memory *memory = map_get(&s->made, storage);
    if (memory) return memory;
    REQUIRE(!s->is_real || storage->memory, SJ_ERROR_ARGUMENT,
            "a real trace needs data, which the outer one lacks");
    Array root = s->is_real ? array_of(storage->root->type) : type_locate(storage->root->type, NULL, NULL);
    memory = (s->is_real ? memory_create : memory_fake)(array_span(&root));
    ARENA_OWN(s->arena, memory_release, memory);
    if (s->is_real && memory->size) memcpy(memory->bytes, root.data, memory->size);
    map_set(s->arena, &s->made, storage, memory);
    return memory;
}

static sj_tensor *tensor_for(StandIns *s, const Node *node) {
    sj_tensor *tensor = map_get(&s->made, node);
    if (tensor) return tensor;
    REQUIRE(!node->type->is_conjugate, SJ_ERROR_UNSUPPORTED,
            "a conjugate view cannot be the argument of a trace; apply aten.resolve_conj first");
    Memory *memory = memory_for(s, node->type->storage);
    tensor = stored_to_data(node->type, NULL, (Place){memory, memory->bytes}).tensor;
    ARENA_OWN(s->arena, sj_tensor_release, tensor);
    tensor->requires_grad = node->variable;
    map_set(s->arena, &s->made, node, tensor);
    return tensor;
}

static sj_data stand_in(StandIns *s, Value value) {
    if (is_nest(value)) {
        sj_data *items = NEW_ARRAY(s->arena, sj_data, value.count);
        for (int i = 0; i < value.count; i++)
            items[i] = sj_data_named(value.items[i].key, stand_in(s, value.items[i]));
        return sj_data_nest(nest_public_kind(value.kind), items, value.count);
    }
    if (is_none(value)) return (sj_data){0};
    if (is_static_number(value)) return hint_to_data(value);
    if (is_tensor(value)) return sj_data_tensor(tensor_for(s, value.node));
    REQUIRE(is_stored(value) && type_of(value)->kind == TYPE_HANDLE, SJ_ERROR_UNSUPPORTED,
            "%s cannot be the argument of a trace; pass tensors, handles and numbers that are known while "
            "tracing",
            describe(s->arena, value));
    return sj_data_handle(s->is_real ? *(void **)memory_for(s, type_of(value)->storage)->bytes : NULL);
}

sj_graph *sj_graph_trace_like_at(sj_site site, sj_traced_fn *fn, void *user, const sj_trace_options *options,
                                 const sj_value *args, int count) {
    Trace *outer = trace_innermost();
    TRY(NULL);
    ERROR_PLACE(site, NULL);
    trace_enter(outer, (sj_site){0}, NULL);
    SCRATCH_ARENA(scratch);
    StandIns stand_ins = {scratch, READ_OPTIONS(sj_trace_options, options).mode == SJ_TRACE_REAL};
    sj_data all = stand_in(&stand_ins, handle_values(outer, VALUE_TUPLE, args, count));
    return sj_graph_trace_at(site, outer->context, fn, user, all.items, count, options);
}
