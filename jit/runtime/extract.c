// Copies expressions, types and values out of a graph, into an arena that outlives it.
#include "jit/runtime/extract.h"

#include "lib/graph/subgraph.h"

static void *remember(Extractor *x, const void *original, void *copy) {
    map_set(x->scratch, &x->copies, original, copy);
    return copy;
}

static void *known_copy(const Extractor *x, const void *original) {
    return original ? map_get(&x->copies, original) : NULL;
}

const char *extract_string(Extractor *x, const char *text) {
    const char *copy = known_copy(x, text);
    return copy || !text ? copy : remember(x, text, arena_string(x->arena, text));
}

sj_site extract_site(Extractor *x, sj_site site) {
    return (sj_site){extract_string(x, site.file), site.line};
}

const Sym *extract_sym(Extractor *x, const Sym *sym) {
    Sym *copy = known_copy(x, sym);
    if (copy || !sym) return copy;
    copy = NEW(x->arena, Sym, .kind = sym->kind, .type = sym->type, .symbol = sym->symbol, .hint = sym->hint,
               .count = sym->count, .operands = NEW_ARRAY(x->arena, const Sym *, sym->count));
    for (int i = 0; i < sym->count; i++) copy->operands[i] = extract_sym(x, sym->operands[i]);
    return remember(x, sym, copy);
}

Dims extract_dims(Extractor *x, const Dims *dims) {
    Dims copy = {dims->rank};
    for (int d = 0; d < dims->rank; d++) copy.at[d] = extract_sym(x, dims->at[d]);
    return copy;
}

Node *extract_place(Extractor *x, const Node *node) {
    return NEW(x->arena, Node, node->kind, node->id, .input = node->input,
               .site = extract_site(x, node->site), .subject = extract_string(x, node->subject),
               .range = extract_string(x, node->range));
}

static Node *extract_node(Extractor *x, const Node *node) {
    Node *copy = known_copy(x, node);
    if (copy) return copy;
    copy = remember(x, node, extract_place(x, node));
    copy->type = extract_type(x, node->type);
    return copy;
}

static Storage *extract_storage(Extractor *x, const Storage *storage) {
    Storage *copy = known_copy(x, storage);
    if (copy || !storage) return copy;
    copy = remember(x, storage, NEW(x->arena, Storage, storage->id));
    copy->root = extract_node(x, storage->root);
    return copy;
}

const Type *extract_type(Extractor *x, const Type *type) {
    Type *copy = known_copy(x, type);
    if (copy || !type) return copy;
    copy = remember(x, type, arena_copy(x->arena, type, sizeof *type));
    copy->sizes = extract_dims(x, &type->sizes);
    copy->strides = extract_dims(x, &type->strides);
    copy->offset = extract_sym(x, type->offset);
    copy->storage = extract_storage(x, type->storage);
    copy->sym = extract_sym(x, type->sym);
    copy->items = NEW_ARRAY(x->arena, const Type *, type->count);
    for (int i = 0; i < type->count; i++) copy->items[i] = extract_type(x, type->items[i]);
    return copy;
}

Value extract_value(Extractor *x, Value value) {
    subgraph_keep(x->arena, value);
    Value copy = is_nest(value) ? value_nest(x->arena, value.kind, NULL, value.count) : value;
    for (int i = 0; i < value.count; i++) copy.items[i] = extract_value(x, value.items[i]);
    if (value.kind == VALUE_COMPLEX) copy = value_complex(x->arena, value.parts[0], value.parts[1]);
    if (value.kind == VALUE_SYM) copy.sym = extract_sym(x, value.sym);
    if (value.kind == VALUE_NODE) copy.node = extract_node(x, value.node);
    if (value.kind == VALUE_STRING || value.kind == VALUE_NAME) copy.text = extract_string(x, value.text);
    return value_keyed(extract_string(x, value.key), copy);
}
