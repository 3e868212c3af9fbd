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
    return is_static_number(value) || kind_of(value) == TYPE_NUMBER;
}

bool is_stored(Value value) {
    return kind_of(value) != TYPE_NONE && value.node->type->storage;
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
    return value.kind == VALUE_SYM ? dtype_widest(value.sym->type) : type_of(value)->dtype;
}

const Sym *type_offset_in_root(const Type *type) {
    return sym_sub(type->offset, type->storage->root->type->offset);
}

bool type_same_window(const Type *a, const Type *b) {
    return a->storage == b->storage && sym_same(a->offset, b->offset) && dims_same(&a->sizes, &b->sizes) &&
           strides_same(&a->sizes, &a->strides, &b->strides);
}

bool type_covers_root(const Type *type) {
    const Type *root = type->storage->root->type;
    SymTable *table = type->offset->table;
    return type == root ||
           (sym_same(type->offset, root->offset) && strides_are_dense(&type->sizes, &type->strides) &&
            sym_same(dims_product(table, &type->sizes), strides_span(table, &root->sizes, &root->strides)));
}

bool type_is_static(const Type *type) {
    for (int d = 0; d < type->sizes.rank; d++)
        if (!sym_is_constant(type->sizes.at[d]) || !sym_is_constant(type->strides.at[d])) return false;
    return true;
}

static int64_t value_under(const Sym *sym, const Number *symbols) {
    return symbols ? sym_evaluate(sym, symbols).integer : sym->hint.integer;
}

Array type_locate(const Type *type, void *root_data, const Number *symbols) {
    int64_t sizes[SJ_MAX_RANK] = {0}, strides[SJ_MAX_RANK] = {0};
    for (int d = 0; d < type->sizes.rank; d++) {
        sizes[d] = value_under(type->sizes.at[d], symbols);
        strides[d] = value_under(type->strides.at[d], symbols);
    }
    Array array = array_describe(type->dtype, type->sizes.rank, sizes, strides);
    int64_t offset =
        value_under(type->offset, symbols) - value_under(type->storage->root->type->offset, symbols);
    bool moved = offset && array_count(&array);
    array.data = moved ? (char *)root_data + offset * (int64_t)sj_dtype_size(type->dtype) : root_data;
    return array;
}

Array array_of(const Type *type) {
    const Storage *storage = type->storage;
    INVARIANT(storage->memory);
    size_t start = storage->root->type->offset->hint.integer * sj_dtype_size(type->dtype);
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
