// Queries on the types of values, their places in memory, and their descriptions for messages.
#include "lib/graph/type.h"

#include <inttypes.h>

#include "lib/graph/graph.h"

static TypeKind kind_of(Value value) {
    return value.kind == VALUE_NODE && value.node->type ? value.node->type->kind : TYPE_NONE;
}

bool is_tensor(Value value) {
    return kind_of(value) == TYPE_TENSOR;
}

bool is_number(Value value) {
    return is_static_number(value) || value.kind == VALUE_COMPLEX || kind_of(value) == TYPE_NUMBER;
}

bool is_stored(Value value) {
    return kind_of(value) != TYPE_NONE && value.node->type->storage;
}

bool is_complex(Value value) {
    return value.kind == VALUE_COMPLEX || (is_tensor(value) && dtype_is_complex(value.node->type->dtype));
}

bool is_conjugate_view(Value value) {
    return is_tensor(value) && value.node->type->is_conjugate;
}

const Type *type_of(Value value) {
    if (is_stored(value)) return value.node->type;
    REQUIRE(value.kind != VALUE_NODE || value.node->type, SJ_ERROR_ARGUMENT,
            "nothing is known of a value in an untyped graph; trace with example arguments");
    SCRATCH_ARENA(scratch);
    fail(SJ_ERROR_ARGUMENT, "expected a tensor, got %s", describe(scratch, value));
}

int rank_of(Value value) {
    return type_of(value)->sizes.rank;
}

Dims sizes_of(Value value) {
    return type_of(value)->sizes;
}

const Sym *size_of(Value value, int dim) {
    INVARIANT(dim >= 0 && dim < rank_of(value));
    return sym_resolve(type_of(value)->sizes.at[dim]);
}

const Sym *numel_of(Value value) {
    const Type *type = type_of(value);
    return dims_product(type->offset->table, &type->sizes);
}

sj_dtype dtype_of(Value value) {
    if (is_literal_number(value)) return dtype_widest((NumberType)(value.kind - VALUE_BOOL));
    if (value.kind == VALUE_COMPLEX) return SJ_C128;
    return value.kind == VALUE_SYM ? dtype_widest(value.sym->type) : type_of(value)->dtype;
}

const Type *type_as_pairs(Arena *arena, const Type *type) {
    if (!dtype_is_complex(type->dtype)) return type;
    Type *pairs = NEW(arena, Type, TYPE_TENSOR, dtype_part(type->dtype), type->storage,
                      sym_scale(type->offset, 2), type->sizes);
    for (int d = 0; d < type->sizes.rank; d++) dims_push(&pairs->strides, sym_scale(type->strides.at[d], 2));
    dims_push(&pairs->sizes, sym_int(type->offset->table, 2));
    dims_push(&pairs->strides, sym_int(type->offset->table, 1));
    return pairs;
}

const Sym *type_in_parts(const Type *type, const Sym *elements) {
    return dtype_is_complex(type->dtype) ? sym_scale(elements, 2) : elements;
}

const Sym *type_offset_in_root(const Type *type) {
    const Type *root = type->storage->root->type;
    return sym_sub(type_in_parts(type, type->offset), type_in_parts(root, root->offset));
}

bool type_same_window(const Type *a, const Type *b) {
    return a->storage == b->storage && a->dtype == b->dtype && a->is_conjugate == b->is_conjugate &&
           sym_same(a->offset, b->offset) && dims_same(&a->sizes, &b->sizes) &&
           strides_same(&a->sizes, &a->strides, &b->strides);
}

bool type_covers_root(const Type *type) {
    const Type *root = type->storage->root->type;
    SymTable *table = type->offset->table;
    return type == root || (sym_same(type_in_parts(type, type->offset), type_in_parts(root, root->offset)) &&
                            strides_are_dense(&type->sizes, &type->strides) &&
                            sym_same(type_in_parts(type, dims_product(table, &type->sizes)),
                                     type_in_parts(root, strides_span(table, &root->sizes, &root->strides))));
}

bool type_is_static(const Type *type) {
    for (int d = 0; d < type->sizes.rank; d++)
        if (!sym_is_constant(type->sizes.at[d]) || !sym_is_constant(type->strides.at[d])) return false;
    return true;
}

static int64_t value_under(const Sym *sym, const Number *symbols) {
    return symbols ? sym_evaluate(sym, symbols).integer : sym->hint.integer;
}

static int64_t bytes_before(const Type *type, const Number *symbols) {
    return value_under(type->offset, symbols) * (int64_t)sj_dtype_size(type->dtype);
}

Array type_locate(const Type *type, void *root_data, const Number *symbols) {
    int64_t sizes[SJ_MAX_RANK] = {0}, strides[SJ_MAX_RANK] = {0};
    for (int d = 0; d < type->sizes.rank; d++) {
        sizes[d] = value_under(type->sizes.at[d], symbols);
        strides[d] = value_under(type->strides.at[d], symbols);
    }
    Array array = array_describe(type->dtype, type->sizes.rank, sizes, strides);
    int64_t offset = bytes_before(type, symbols) - bytes_before(type->storage->root->type, symbols);
    array.data = offset && array_count(&array) ? (char *)root_data + offset : root_data;
    array.is_conjugate = type->is_conjugate;
    return array;
}

Array array_of(const Type *type) {
    const Storage *storage = type->storage;
    INVARIANT(storage->memory);
    int64_t start = bytes_before(storage->root->type, NULL);
    return type_locate(type, start ? storage->memory->bytes + start : storage->memory->bytes, NULL);
}

void type_print(Text *text, const Type *type) {
    switch (type->kind) {
    case TYPE_NONE: text_add(text, "None"); break;
    case TYPE_TENSOR:
        text_add(text, "%s%s", sj_dtype_name(type->dtype), dims_text(text->arena, &type->sizes));
        break;
    case TYPE_NUMBER:
        text_add(text, "%s", type->dtype == SJ_F64 ? "float" : type->dtype == SJ_I64 ? "int" : "bool");
        break;
    case TYPE_HANDLE: text_add(text, "handle"); break;
    case TYPE_SYM:
        text_add(text, "Sym(");
        sym_print(text, sym_resolve(type->sym));
        text_add(text, ")");
        break;
    case TYPE_LIST:
    case TYPE_TUPLE:
        text_add(text, "%s", type->kind == TYPE_LIST ? "[" : "(");
        for (int i = 0; i < type->count; i++) {
            if (i) text_add(text, ", ");
            type_print(text, type->items[i]);
        }
        text_add(text, "%s", type->kind == TYPE_LIST ? "]" : ")");
    }
}

static void add_description(Text *text, Value value) {
    switch (value.kind) {
    case VALUE_NONE: text_add(text, "None"); break;
    case VALUE_BOOL: text_add(text, "%s", value.number.integer ? "True" : "False"); break;
    case VALUE_INT: text_add(text, "%" PRId64, value.number.integer); break;
    case VALUE_REAL: text_add_real(text, value.number.real); break;
    case VALUE_COMPLEX:
        text_add(text, "complex(%s, %s)", describe(text->arena, value_real(value.parts[0])),
                 describe(text->arena, value_real(value.parts[1])));
        break;
    case VALUE_SYM: sym_print(text, sym_resolve(value.sym)); break;
    case VALUE_STRING: text_add(text, "'%s'", value.text); break;
    case VALUE_DTYPE: text_add(text, "torch.%s", dtype_torch_name(value.dtype)); break;
    case VALUE_SUBGRAPH: text_add(text, "a graph"); break;
    case VALUE_NAME: text_add(text, "%s", value.text); break;
    case VALUE_NODE: value.node->type ? type_print(text, value.node->type) : text_add(text, "?"); break;
    default: {
        const char *brackets = value.kind == VALUE_LIST ? "[]" : value.kind == VALUE_TUPLE ? "()" : "{}";
        text_add(text, "%c", brackets[0]);
        for (int i = 0; i < value.count; i++) {
            if (i) text_add(text, ", ");
            if (value.kind == VALUE_DICT) text_add(text, "'%s': ", value.items[i].key);
            add_description(text, value.items[i]);
        }
        text_add(text, "%c", brackets[1]);
    }
    }
}

const char *describe(Arena *arena, Value value) {
    Text text = {arena};
    add_description(&text, value);
    return text_string(&text);
}
