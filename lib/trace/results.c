// How the result of a graph leaves it, as the result of a call.
#include "lib/trace/trace.h"

sj_data hint_to_data(Value static_number) {
    return data_number(dtype_category(dtype_of(static_number)),
                       static_number.kind == VALUE_SYM ? static_number.sym->hint : static_number.number);
}

sj_data stored_to_data(const Type *type, const Number *symbols, Place root) {
    Array array = type_locate(type, root.data, symbols);
    if (type->kind == TYPE_TENSOR) return sj_data_tensor(tensor_over(root.memory, &array));
    if (type->kind == TYPE_HANDLE) return sj_data_handle(*(void **)array.data);
    return data_number(dtype_category(type->dtype), element_load(array.data, array.dtype, 0));
}

void result_allocate(sj_data *out, Value result, const Number *symbols, PlaceFinder *find, void *user) {
    if (is_nest(result)) {
        sj_data *items = data_make_nest(out, nest_public_kind(result.kind), result.count);
        for (int i = 0; i < result.count; i++) {
            result_allocate(&items[i], result.items[i], symbols, find, user);
            if (result.kind == VALUE_DICT) items[i].key = duplicate_string(result.items[i].key);
        }
    } else if (result.kind == VALUE_SYM && symbols) {
        *out = data_number(result.sym->type, sym_evaluate(result.sym, symbols));
    } else if (is_static_number(result)) {
        *out = hint_to_data(result);
    } else if (is_tensor(result)) {
        const Type *type = type_of(result);
        *out = stored_to_data(type, symbols, find(user, type->storage));
    }
}

void result_read_numbers(sj_data *out, Value result, const Number *symbols, PlaceFinder *find, void *user) {
    for (int i = 0; i < result.count; i++)
        result_read_numbers((sj_data *)&out->items[i], result.items[i], symbols, find, user);
    if (!is_stored(result) || is_tensor(result)) return;
    const Type *type = type_of(result);
    *out = sj_data_named(out->key, stored_to_data(type, symbols, find(user, type->storage)));
}

void result_resize(sj_data *out, Value result, const Number *symbols, PlaceFinder *find, void *user) {
    for (int i = 0; i < result.count; i++)
        result_resize((sj_data *)&out->items[i], result.items[i], symbols, find, user);
    if (result.kind == VALUE_SYM)
        *out = sj_data_named(out->key, data_number(result.sym->type, sym_evaluate(result.sym, symbols)));
    if (!is_tensor(result)) return;
    const Type *type = type_of(result);
    out->tensor->array = type_locate(type, find(user, type->storage).data, symbols);
}

Place real_place(void *user, const Storage *storage) {
    return (Place){storage->memory, array_of(storage->root->type).data};
}

void real_result_to_data(sj_data *out, Value result) {
    result_allocate(out, result, NULL, real_place, NULL);
    result_read_numbers(out, result, NULL, real_place, NULL);
}
