// Values: what operators take and give. A value is a literal, a symbolic number, a node, or a nest of values.
//
// A known number is always a literal, never a VALUE_SYM. Symbolic arithmetic makes no nodes: an expression
// enters the graph as the argument of the operator that uses it.
#pragma once

#include "lib/sym/dims.h"
#include "lib/tensor/data.h"

typedef struct Node Node;
typedef struct Subgraph Subgraph;

typedef enum ValueKind {
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_REAL,
    VALUE_SYM,
    VALUE_STRING,
    VALUE_COMPLEX, // a literal; there are no symbolic or run-time complex numbers
    VALUE_DTYPE,
    VALUE_SUBGRAPH,
    VALUE_NAME, // another constant, as Python spells it: torch.channels_last, device(type='cpu')
    VALUE_NODE,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_DICT,
} ValueKind;

typedef struct Value {
    ValueKind kind;
    int count;       // of items
    const char *key; // of an item of a dict, or of a keyword argument that is not yet bound
    union {
        Number number;
        const Sym *sym;
        const char *text;
        const double *parts; // real and imaginary
        sj_dtype dtype;
        Subgraph *subgraph;
        Node *node;
        struct Value *items;
    };
} Value;

#define NONE ((Value){0})

Value value_number(NumberType type, Number number);
Value value_bool(bool value);
Value value_int(int64_t value);
Value value_real(double value);
Value value_complex(Arena *arena, double real, double imag);
Value value_sym(const Sym *sym);
Value value_string(const char *text);
Value value_dtype(sj_dtype dtype);
Value value_name(const char *text);
Value value_node(Node *node);
Value value_keyed(const char *key, Value value);
// Copies the items. NULL gives items of None, to be filled in.
Value value_nest(Arena *arena, ValueKind kind, const Value *items, int count);
Value value_dims(Arena *arena, const Dims *dims);

static inline bool is_none(Value value) {
    return value.kind == VALUE_NONE;
}

static inline bool is_literal_number(Value value) {
    return value.kind >= VALUE_BOOL && value.kind <= VALUE_REAL;
}

// A number that follows from the call's arguments without running anything.
static inline bool is_static_number(Value value) {
    return is_literal_number(value) || value.kind == VALUE_SYM;
}

static inline bool is_nest(Value value) {
    return value.kind >= VALUE_LIST;
}

const Sym *sym_of_value(SymTable *table, Value static_number);

double literal_as_real(Value literal_number);
// Whether it is a literal number equal to `number`.
bool value_is(Value value, double number);

ValueKind nest_kind(sj_kind kind);
sj_kind nest_public_kind(ValueKind kind);

// Structural, with nodes by identity and reals by their bits. The keys of the two values themselves are
// ignored.
bool value_equal(Value a, Value b);
uint64_t value_hash(uint64_t seed, Value value);

// A copy of the structure, with `map` applied to everything that is no nest.
typedef Value ValueMap(Value leaf, void *context);
Value value_map(Arena *arena, Value value, ValueMap *map, void *context);
Value value_copy(Arena *arena, Value value);

// A key that two items of a dict have, or else NULL.
const char *repeated_key(Value dict);

bool value_uses(Value value, const Node *node);

// The places in a value that hold nodes, in order.
typedef Vec(Value *) Slots;
void value_find_nodes(Arena *arena, Value *value, Slots *slots);
