// Arguments and results of calls: tensors and numbers, nested in lists, tuples and dicts.
//
// Arguments are borrowed for the length of a call. A result owns its tensors and its items until
// sj_data_release.
#ifndef STEPJIT_DATA_H
#define STEPJIT_DATA_H

#include <stepjit/tensor.h>

typedef SJ_ENUM_(sj_kind) {
    SJ_KIND_NONE,
    SJ_KIND_TENSOR,
    SJ_KIND_INT,
    SJ_KIND_FLOAT,
    SJ_KIND_BOOL,
    SJ_KIND_LIST,
    SJ_KIND_TUPLE,
    SJ_KIND_DICT,
    SJ_KIND_HANDLE, // an opaque pointer that only leaf functions look into
} sj_kind;

typedef struct sj_data {
    sj_kind kind;
    int count;       // of items
    const char *key; // of an item in a dict; of an argument, the name that messages and graphs give it
    union {
        sj_tensor *tensor;
        int64_t integer; // SJ_KIND_INT and SJ_KIND_BOOL
        double real;
        void *handle;
        const struct sj_data *items;
    };
} sj_data;

SJ_API sj_data sj_data_tensor(sj_tensor *tensor);
SJ_API sj_data sj_data_int(int64_t value);
SJ_API sj_data sj_data_float(double value);
SJ_API sj_data sj_data_bool(bool value);
SJ_API sj_data sj_data_handle(void *handle);
// `kind` is SJ_KIND_LIST, SJ_KIND_TUPLE or SJ_KIND_DICT. The items are borrowed, not copied.
SJ_API sj_data sj_data_nest(sj_kind kind, const sj_data *items, int count);
SJ_API sj_data sj_data_named(const char *key, sj_data data);

// Frees a result and sets it to SJ_KIND_NONE.
SJ_API void sj_data_release(sj_data *result);

#endif
