// Host calls. The node is evaluated as a real trace would, on values that are rebuilt around the frame's
// memory.
#include <stepjit/function.h>
#include <stepjit/graph.h>

#include "jit/runtime/executable.h"
#include "lib/graph/subgraph.h"

typedef struct Rebuilder {
    Graph *graph; // of the concrete values
    const Slot *frame;
    const Number *symbols;
    const HostOperand *next;
} Rebuilder;

static const Sym *concrete(const Rebuilder *r, const Sym *sym) {
    return sym_constant(r->graph->symbols, sym->type, sym_evaluate(sym, r->symbols));
}

static Node *rebuild(Rebuilder *r, const Type *type) {
    Arena *arena = r->graph->arena;
    Node *node = graph_new_node(r->graph, NODE_PLACEHOLDER);
    Type *own = arena_copy(arena, type, sizeof *type);
    node->type = own;
    if (type->sym) own->sym = concrete(r, type->sym);
    own->items = NEW_ARRAY(arena, const Type *, type->count);
    for (int i = 0; i < type->count; i++) own->items[i] = rebuild(r, type->items[i])->type;
    if (!type->storage) return node;

    for (int d = 0; d < type->sizes.rank; d++) {
        own->sizes.at[d] = concrete(r, type->sizes.at[d]);
        own->strides.at[d] = concrete(r, type->strides.at[d]);
    }
    own->offset = sym_int(r->graph->symbols, 0);
    own->storage = NEW(arena, Storage, r->graph->storage_count++, node);
    const HostOperand *operand = r->next++;
    int64_t start =
        sym_evaluate(operand->offset, r->symbols).integer * (int64_t)sj_dtype_size(dtype_part(type->dtype));
    Array array = type_locate(own, NULL, NULL);
    own->storage->memory =
        memory_borrow((char *)r->frame[operand->slot].pointer + start, array_span(&array), NULL, NULL);
    ARENA_OWN(arena, memory_release, own->storage->memory);
    return node;
}

static sj_status call_compiled(const Subgraph *subgraph, const sj_data *args, int count, sj_data *result) {
    return sj_call_at((sj_site){0}, subgraph->compiled, args, count, result);
}

// So that the branches and the loop bodies of compiled code are compiled too.
static Value compiled_subgraph(Rebuilder *r, Subgraph *subgraph) {
    sj_graph *owner = subgraph->owner;
    LOCKED(&subgraph->lock);
    if (!subgraph->compiled) {
        sj_function *function =
            sj_jit(owner->context, sj_graph_run, owner, SJ_JIT_OPTIONS(.name = owner->graph->name));
        if (!function) fail_verbatim(sj_last_status(), sj_last_error());
        ARENA_OWN(&owner->arena, sj_function_destroy, function);
        subgraph->compiled = function;
    }
    return value_subgraph(
        NEW(r->graph->arena, Subgraph, 1, owner, .compiled = subgraph->compiled, .call = call_compiled));
}

static Value rebuild_leaf(Value leaf, void *rebuilder) {
    if (leaf.kind == VALUE_SUBGRAPH) return compiled_subgraph(rebuilder, leaf.subgraph);
    if (leaf.kind == VALUE_SYM) return value_sym(concrete(rebuilder, leaf.sym));
    return leaf.kind == VALUE_NODE ? value_node(rebuild(rebuilder, leaf.node->type)) : leaf;
}

void call_host(const Segment *segment, const Slot *frame) {
    const Node *node = segment->host_call;
    ERROR_PLACE(node->site, node->subject);
    SCRATCH_ARENA(scratch);
    Rebuilder r = {graph_create(scratch, NULL), frame, &frame[FIRST_SYMBOL_SLOT].number,
                   segment->operands.items};
    Value args = value_map(scratch, node->args, rebuild_leaf, &r);
    node->op->evaluate(node->op, args.items, rebuild(&r, node->type)->type);
}
