// The metadata of a node's value.
#pragma once

#include "lib/graph/value.h"

// The identity of a piece of memory: tensors alias exactly when they share one.
typedef struct Storage {
    int id;            // rises in order of creation
    Node *root;        // the tensor that it was made for; every other one on it is a window on this
    Memory *memory;    // while a trace holds real data for it
    Slots saved;       // where autograd keeps tensors on it that a write would spoil
    bool is_read_only; // of an input
} Storage;

typedef enum TypeKind {
    TYPE_NONE,
    TYPE_TENSOR,
    TYPE_NUMBER, // computed from a tensor at run time; stored like a 0-d tensor, promoted like a literal
    TYPE_SYM,    // a number that follows from the call's arguments
    TYPE_HANDLE, // an opaque pointer; stored like a 0-d tensor of i64
    TYPE_LIST,
    TYPE_TUPLE,
} TypeKind;

typedef struct Type {
    TypeKind kind;
    // TYPE_TENSOR, TYPE_NUMBER and TYPE_HANDLE
    sj_dtype dtype; // a view may show complex numbers as reals, or pairs of reals as complex numbers
    Storage *storage;
    const Sym *offset; // of the first element in the storage
    Dims sizes, strides;
    bool is_conjugate; // of a complex view: it shows the conjugates of what its storage holds
    // TYPE_SYM
    const Sym *sym;
    // TYPE_LIST and TYPE_TUPLE
    int count;
    const struct Type **items;
} Type;

bool is_tensor(Value value);
// A static number, a complex literal, or a number that is computed at run time.
bool is_number(Value value);
// Whether it is a node with a storage: a tensor, a run-time number or a handle.
bool is_stored(Value value);

// A complex tensor or literal.
bool is_complex(Value value);
bool is_conjugate_view(Value value);

// These fail, naming what they got, unless the value is stored.
const Type *type_of(Value value);
int rank_of(Value value);
Dims sizes_of(Value value);
const Sym *size_of(Value value, int dim);
const Sym *numel_of(Value value);
// Also of a static number: the widest of its category.
sj_dtype dtype_of(Value value);

// The reals in the memory of a complex tensor, with a last dimension of 2. Any other type is itself.
const Type *type_as_pairs(Arena *arena, const Type *type);
// A number of its elements, as a number of parts: a complex element has two, and any other one.
const Sym *type_in_parts(const Type *type, const Sym *elements);
// Parts from the first element of the storage's root.
const Sym *type_offset_in_root(const Type *type);
// Whether `a` and `b` show the same elements of a storage in the same places.
bool type_same_window(const Type *a, const Type *b);
// Whether it shows each element of its storage's root once.
bool type_covers_root(const Type *type);

// Whether its sizes and strides are the same on every call.
bool type_is_static(const Type *type);

// The tensor's place in memory, given that of its storage's root. `symbols` may be NULL for the hints.
Array type_locate(const Type *type, void *root_data, const Number *symbols);
// The real data of a stored value, in a trace that has it.
Array array_of(const Type *type);

// "f32[s0, 784]", "Sym(s0)", "(f32[], f32[])"
void type_print(Text *text, const Type *type);
// For error messages: the type of a node, or else the value itself.
const char *describe(Arena *arena, Value value);
