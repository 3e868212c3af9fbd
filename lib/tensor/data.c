// The sj_data values that calls take and return, and cells.
#include "lib/tensor/data.h"

#include <stdlib.h>
#include <string.h>

sj_data sj_data_tensor(sj_tensor *tensor) {
    return (sj_data){SJ_KIND_TENSOR, .tensor = tensor};
}

sj_data sj_data_int(int64_t value) {
    return (sj_data){SJ_KIND_INT, .integer = value};
}

sj_data sj_data_float(double value) {
    return (sj_data){SJ_KIND_FLOAT, .real = value};
}

sj_data sj_data_bool(bool value) {
    return (sj_data){SJ_KIND_BOOL, .integer = value};
}

sj_data sj_data_handle(void *handle) {
    return (sj_data){SJ_KIND_HANDLE, .handle = handle};
}

sj_data sj_data_nest(sj_kind kind, const sj_data *items, int count) {
    return (sj_data){kind, count, .items = items};
}

sj_data sj_data_named(const char *key, sj_data data) {
    data.key = key;
    return data;
}

void sj_data_release(sj_data *result) {
    if (!result) return;
    if (result->kind == SJ_KIND_TENSOR) sj_tensor_release(result->tensor);
    if (kind_is_nest(result->kind)) {
        sj_data *items = (sj_data *)result->items;
        for (int i = 0; i < result->count; i++) {
            if (result->kind == SJ_KIND_DICT) free((char *)items[i].key);
            sj_data_release(&items[i]);
        }
        free(items);
    }
    *result = (sj_data){0};
}

sj_data *data_make_nest(sj_data *data, sj_kind kind, int count) {
    sj_data *items = allocate_zeroed(count * sizeof *items);
    *data = sj_data_nest(kind, items, count);
    return items;
}

sj_data data_number(NumberType type, Number value) {
    if (type == NUMBER_REAL) return sj_data_float(value.real);
    return type == NUMBER_INT ? sj_data_int(value.integer) : sj_data_bool(value.integer);
}

bool data_as_number(const sj_data *data, NumberType *type, Number *value) {
    *type = data->kind == SJ_KIND_FLOAT ? NUMBER_REAL : data->kind == SJ_KIND_INT ? NUMBER_INT : NUMBER_BOOL;
    *value = (Number){data->kind == SJ_KIND_BOOL ? data->integer != 0 : data->integer};
    return data->kind == SJ_KIND_FLOAT || data->kind == SJ_KIND_INT || data->kind == SJ_KIND_BOOL;
}

Cell *cell_create(const char *name, NumberType type, Number value) {
    size_t bytes = strlen(name) + 1;
    Cell *cell = allocate(sizeof *cell + bytes);
    *cell = (Cell){1, type, value};
    memcpy(cell->name, name, bytes);
    return cell;
}

Cell *cell_retain(Cell *cell) {
    atomic_fetch_add_explicit(&cell->references, 1, memory_order_relaxed);
    return cell;
}

void cell_release(Cell *cell) {
    if (cell && atomic_fetch_sub(&cell->references, 1) == 1) free(cell);
}
