#include "text.h"

// The only functions of a C library that a step needs, unless it uses files.
#if __STDC_HOSTED__
#include <string.h>
#else
#ifdef __cplusplus
extern "C" {
#endif
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
#ifdef __cplusplus
}
#endif
#endif

// A call keeps its numbers and addresses in an array, the frame. Tables name its slots by their indices.

static inline void *sjx_pointer_(const int64_t *slot) {
    void *pointer;
    memcpy(&pointer, slot, sizeof pointer);
    return pointer;
}

static inline void sjx_set_pointer_(int64_t *slot, const void *pointer) {
    *slot = (int64_t)(uintptr_t)pointer;
}

static inline void sjx_set_real_(int64_t *slot, double real) {
    memcpy(slot, &real, sizeof real);
}

static inline size_t sjx_dtype_size_(sjx_dtype dtype) {
    static const unsigned char sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
    return sizes[dtype];
}

static inline sjx_value sjx_blank_(sjx_kind kind) {
    sjx_value value;
    memset(&value, 0, sizeof value);
    value.kind = kind;
    return value;
}

// From the slot `shape` on, the frame has its distance in bytes from the address in `base`, its sizes and its
// strides.
static inline sjx_value sjx_view_(const int64_t *frame, sjx_kind kind, sjx_dtype dtype, int rank, int base,
                                  int shape) {
    sjx_value value = sjx_blank_(kind);
    char *start = (char *)sjx_pointer_(frame + base);
    value.data = start ? start + frame[shape] : start;
    value.dtype = dtype;
    value.rank = rank;
    value.sizes = frame + shape + 1;
    value.strides = value.sizes + rank;
    return value;
}

// Fetches a number or a handle from its `data`.
static inline sjx_value sjx_scalar_(sjx_value value) {
    if (value.kind == SJX_KIND_HANDLE) {
        memcpy(&value.handle, value.data, sizeof value.handle);
    } else if (value.kind == SJX_KIND_FLOAT) {
        memcpy(&value.real, value.data, sizeof value.real);
    } else {
        memcpy(&value.integer, value.data, sjx_dtype_size_(value.dtype));
        value.real = (double)value.integer;
    }
    return value;
}

static inline sjx_value sjx_string_(const char *text) {
    sjx_value value = sjx_blank_(SJX_KIND_HANDLE);
    memcpy(&value.handle, &text, sizeof text);
    return value;
}

static inline sjx_value sjx_list_(const sjx_value *items, int count) {
    sjx_value value = sjx_blank_(SJX_KIND_LIST);
    value.items = items;
    value.count = count;
    return value;
}

// Copies the elements of `from`, from dimension `dim` on, to `to` in row-major order. Gives their end.
static inline char *sjx_pack_(char *to, const sjx_value *from, const char *at, int dim) {
    size_t size = sjx_dtype_size_(from->dtype);
    if (dim == from->rank) return (char *)memcpy(to, at, size) + size;
    size_t count = (size_t)from->sizes[dim], step = (size_t)from->strides[dim] * size;
    if (count && dim + 1 == from->rank && step == size)
        return (char *)memcpy(to, at, count * size) + count * size;
    for (size_t i = 0; i < count; i++) to = sjx_pack_(to, from, at + i * step, dim + 1);
    return to;
}

// The way back. Gives the end of what it has read.
static inline const char *sjx_unpack_(const char *from, const sjx_value *to, char *at, int dim) {
    size_t size = sjx_dtype_size_(to->dtype);
    size_t count = dim == to->rank ? 1 : (size_t)to->sizes[dim];
    if (dim == to->rank || (dim + 1 == to->rank && to->strides[dim] == 1)) {
        if (count) memcpy(at, from, count * size);
        for (size_t i = 0; to->dtype == SJX_BOOL && i < count; i++) at[i] = (char)(at[i] != 0);
        return from + count * size;
    }
    for (size_t i = 0; i < count; i++)
        from = sjx_unpack_(from, to, at + i * (size_t)to->strides[dim] * size, dim + 1);
    return from;
}

// Gives `copy`, with the elements of `original`.
static inline sjx_value sjx_copy_(sjx_value copy, sjx_value original) {
    sjx_pack_((char *)copy.data, &original, (const char *)original.data, 0);
    return copy;
}

// Copies a result to the address in `slot`.
static inline void sjx_deliver_(const int64_t *slot, sjx_value result) {
    for (int d = 0; d < result.rank; d++)
        if (!result.sizes[d]) return;
    sjx_pack_((char *)sjx_pointer_(slot), &result, (const char *)result.data, 0);
}
