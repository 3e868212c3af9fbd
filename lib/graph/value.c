// Builds, compares, hashes and maps over values.
#include "lib/graph/value.h"

Value value_number(NumberType type, Number number) {
    return (Value){VALUE_BOOL + type, .number = number};
}

Value value_bool(bool value) {
    return value_number(NUMBER_BOOL, (Number){value});
}

Value value_int(int64_t value) {
    return value_number(NUMBER_INT, (Number){value});
}

Value value_real(double value) {
    return value_number(NUMBER_REAL, (Number){.real = value});
}

Value value_complex(Arena *arena, double real, double imag) {
    return (Value){VALUE_COMPLEX, .parts = arena_copy(arena, (double[]){real, imag}, 2 * sizeof real)};
}

Value value_sym(const Sym *sym) {
    sym = sym_resolve(sym);
    return sym->kind == SYM_CONSTANT ? value_number(sym->type, sym->hint) : (Value){VALUE_SYM, .sym = sym};
}

Value value_string(const char *text) {
    return (Value){VALUE_STRING, .text = text};
}

Value value_dtype(sj_dtype dtype) {
    return (Value){VALUE_DTYPE, .dtype = dtype};
}

Value value_name(const char *text) {
    return (Value){VALUE_NAME, .text = text};
}

Value value_node(Node *node) {
    return (Value){VALUE_NODE, .node = node};
}

Value value_keyed(const char *key, Value value) {
    value.key = key;
    return value;
}

Value value_nest(Arena *arena, ValueKind kind, const Value *items, int count) {
    Value *copy = items ? arena_copy(arena, items, count * sizeof *items) : NEW_ARRAY(arena, Value, count);
    return (Value){kind, count, .items = copy};
}

Value value_dims(Arena *arena, const Dims *dims) {
    Value list = value_nest(arena, VALUE_LIST, NULL, dims->rank);
    for (int d = 0; d < dims->rank; d++) list.items[d] = value_sym(dims->at[d]);
    return list;
}

const Sym *sym_of_value(SymTable *table, Value static_number) {
    if (static_number.kind == VALUE_SYM) return sym_resolve(static_number.sym);
    return sym_constant(table, (NumberType)(static_number.kind - VALUE_BOOL), static_number.number);
}

double literal_as_real(Value literal_number) {
    return literal_number.kind == VALUE_REAL ? literal_number.number.real
                                             : (double)literal_number.number.integer;
}

bool value_is(Value value, double number) {
    return is_literal_number(value) && literal_as_real(value) == number;
}

ValueKind nest_kind(sj_kind kind) {
    REQUIRE(kind_is_nest(kind), SJ_ERROR_ARGUMENT,
            "a nest is an SJ_KIND_LIST, an SJ_KIND_TUPLE or an SJ_KIND_DICT");
    return VALUE_LIST + (kind - SJ_KIND_LIST);
}

sj_kind nest_public_kind(ValueKind kind) {
    return SJ_KIND_LIST + (kind - VALUE_LIST);
}

// What tells a leaf from others of its kind, unless that is text. A complex number also has an imaginary
// part.
static uint64_t identity(Value leaf) {
    switch (leaf.kind) {
    case VALUE_SYM: return (uintptr_t)sym_resolve(leaf.sym);
    case VALUE_COMPLEX: return value_real(leaf.parts[0]).number.integer;
    case VALUE_DTYPE: return leaf.dtype;
    case VALUE_SUBGRAPH: return (uintptr_t)leaf.subgraph;
    case VALUE_NODE: return (uintptr_t)leaf.node;
    default: return is_literal_number(leaf) ? leaf.number.integer : 0;
    }
}

static bool is_text(Value value) {
    return value.kind == VALUE_STRING || value.kind == VALUE_NAME;
}

bool value_equal(Value a, Value b) {
    if (a.kind != b.kind || a.count != b.count) return false;
    for (int i = 0; i < a.count; i++) {
        if (a.kind == VALUE_DICT && !same_string(a.items[i].key, b.items[i].key)) return false;
        if (!value_equal(a.items[i], b.items[i])) return false;
    }
    if (a.kind == VALUE_COMPLEX && !value_equal(value_real(a.parts[1]), value_real(b.parts[1]))) return false;
    return is_text(a) ? same_string(a.text, b.text) : identity(a) == identity(b);
}

uint64_t value_hash(uint64_t seed, Value value) {
    seed = hash_word(seed + value.kind, is_text(value) ? hash_string(value.text) : identity(value));
    for (int i = 0; i < value.count; i++) seed = value_hash(seed, value.items[i]);
    return seed;
}

Value value_map(Arena *arena, Value value, ValueMap *map, void *context) {
    if (!is_nest(value)) return value_keyed(value.key, map(value_keyed(NULL, value), context));
    Value nest = value_nest(arena, value.kind, NULL, value.count);
    for (int i = 0; i < value.count; i++) nest.items[i] = value_map(arena, value.items[i], map, context);
    return value_keyed(value.key, nest);
}

static Value unchanged(Value leaf, void *context) {
    return leaf;
}

Value value_copy(Arena *arena, Value value) {
    return value_map(arena, value, unchanged, NULL);
}

const char *repeated_key(Value dict) {
    SCRATCH_ARENA(scratch);
    Table keys = {0};
    FOR_EACH (item, dict) {
        if (table_find(&keys, hash_string(item->key), (TableMatch *)same_string, item->key)) return item->key;
        table_add(scratch, &keys, hash_string(item->key), item->key);
    }
    return NULL;
}

bool value_uses(Value value, const Node *node) {
    for (int i = 0; i < value.count; i++)
        if (value_uses(value.items[i], node)) return true;
    return value.kind == VALUE_NODE && value.node == node;
}

void value_find_nodes(Arena *arena, Value *value, Slots *slots) {
    if (value->kind == VALUE_NODE) PUSH(arena, *slots, value);
    for (int i = 0; i < value->count; i++) value_find_nodes(arena, &value->items[i], slots);
}
