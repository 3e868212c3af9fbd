// Conversion to and from DLPack's managed tensors.
#include "lib/tensor/dlpack.h"

#include <stdlib.h>
#include <stepjit/dlpack.h>
#include <string.h>

enum { CODE_BOOL = 6 }; // kDLBool, which headers before DLPack 0.8 lack

const DLDataType dlpack_types[DTYPE_COUNT] = {
    [SJ_BOOL] = {CODE_BOOL, 8, 1}, [SJ_U8] = {kDLUInt, 8, 1},      [SJ_I8] = {kDLInt, 8, 1},
    [SJ_I16] = {kDLInt, 16, 1},    [SJ_I32] = {kDLInt, 32, 1},     [SJ_I64] = {kDLInt, 64, 1},
    [SJ_F16] = {kDLFloat, 16, 1},  [SJ_BF16] = {kDLBfloat, 16, 1}, [SJ_F32] = {kDLFloat, 32, 1},
    [SJ_F64] = {kDLFloat, 64, 1},  [SJ_C64] = {kDLComplex, 64, 1}, [SJ_C128] = {kDLComplex, 128, 1},
};

int dlpack_dtype(DLDataType type) {
    int dtype = DTYPE_COUNT - 1;
    while (dtype >= 0 && memcmp(&dlpack_types[dtype], &type, sizeof type) != 0) dtype--;
    return dtype;
}

static sj_dtype dtype_for(DLDataType type) {
    int dtype = dlpack_dtype(type);
    REQUIRE(dtype >= 0, SJ_ERROR_DTYPE, "no dtype has DLPack's code %d with %d bits and %d lanes", type.code,
            type.bits, type.lanes);
    return dtype;
}

// Gives a tensor over the source's memory that has positive strides, and so is reversed where the source's
// are negative. `reversed` gets a bit for each such dimension.
static sj_tensor *wrap(const DLTensor *source, unsigned *reversed) {
    REQUIRE(source->device.device_type == kDLCPU, SJ_ERROR_UNSUPPORTED,
            "the tensor is on DLPack's device type %d, not on the CPU", (int)source->device.device_type);
    Array array = array_describe(dtype_for(source->dtype), source->ndim, source->shape, NULL);
    *reversed = 0;
    for (int d = 0; source->strides && array_count(&array) && d < array.rank; d++) {
        if (array.sizes[d] == 1) continue; // producers put anything in a stride that is never used
        array.strides[d] = llabs(MAX(source->strides[d], -INT64_MAX));
        *reversed |= (unsigned)(source->strides[d] < 0) << d;
    }
    array = array_describe(array.dtype, array.rank, array.sizes, array.strides);
    char *data = source->data ? (char *)source->data + source->byte_offset : NULL;
    for (int d = 0; data && d < array.rank; d++)
        if (*reversed >> d & 1) data -= (array.sizes[d] - 1) * array.strides[d] * sj_dtype_size(array.dtype);
    sj_tensor *tensor = sj_tensor_wrap(data, array.dtype, array.rank, array.sizes, array.strides);
    if (!tensor) fail_verbatim(sj_last_status(), sj_last_error());
    return tensor;
}

static sj_tensor *reversed_copy(const Array *array, unsigned reversed) {
    sj_tensor *copy = tensor_zeros(array->dtype, array->rank, array->sizes);
    Array from = array_as_pairs(array), to = array_as_pairs(&copy->array);
    FOR_POSITIONS (index, &from) {
        int64_t mirrored[SJ_MAX_RANK];
        for (int d = 0; d < from.rank; d++)
            mirrored[d] = reversed >> d & 1 ? from.sizes[d] - 1 - index[d] : index[d];
        array_store(&to, index, array_load(&from, mirrored, from.rank));
    }
    return copy;
}

// Our strides are never negative, so such a tensor is copied. The copy is read-only, as a write to it would
// not reach the producer.
static sj_tensor *import(const DLTensor *source, bool is_read_only, void (*release)(void *), void *owner) {
    unsigned reversed;
    sj_tensor *view = wrap(source, &reversed);
    DEFER(sj_tensor_release, view);
    sj_tensor *tensor = reversed ? reversed_copy(&view->array, reversed) : sj_tensor_retain(view);
    tensor->memory->is_read_only = is_read_only || reversed;
    tensor->memory->release = release;
    tensor->memory->owner = owner;
    return tensor;
}

static DLTensor describe(sj_tensor *tensor) {
    Array *array = &tensor->array;
    return (DLTensor){array->data,  {kDLCPU, 0},   array->rank, dlpack_types[array->dtype],
                      array->sizes, array->strides};
}

// DLPack's unversioned struct

static void call_deleter(void *owner) {
    DLManagedTensor *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

sj_tensor *sj_tensor_from_dlpack(DLManagedTensor *managed) {
    TRY(NULL);
    REQUIRE_GIVEN(managed);
    return import(&managed->dl_tensor, false, call_deleter, managed);
}

static void delete_export(DLManagedTensor *managed) {
    sj_tensor_release(managed->manager_ctx);
    free(managed);
}

DLManagedTensor *sj_tensor_to_dlpack(sj_tensor *tensor) {
    TRY(NULL);
    tensor_require_writable(tensor); // this form has no way to say otherwise
    DLManagedTensor *managed = allocate(sizeof *managed);
    *managed = (DLManagedTensor){describe(tensor), sj_tensor_retain(tensor), delete_export};
    return managed;
}

// Version 1

typedef struct DLManagedTensorVersioned Versioned;

static void call_versioned_deleter(void *owner) {
    Versioned *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

sj_tensor *sj_tensor_from_dlpack_versioned(Versioned *managed) {
    TRY(NULL);
    REQUIRE_GIVEN(managed);
    REQUIRE(managed->version.major == 1, SJ_ERROR_UNSUPPORTED,
            "the tensor is of DLPack %u.%u, but stepjit reads 1.x", managed->version.major,
            managed->version.minor);
    return import(&managed->dl_tensor, managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY, call_versioned_deleter,
                  managed);
}

static void delete_versioned_export(Versioned *managed) {
    sj_tensor_release(managed->manager_ctx);
    free(managed);
}

Versioned *sj_tensor_to_dlpack_versioned(sj_tensor *tensor) {
    TRY(NULL);
    tensor_require_data(tensor);
    uint64_t flags = tensor->memory->is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    Versioned *managed = allocate(sizeof *managed);
    *managed =
        (Versioned){{1, 0}, sj_tensor_retain(tensor), delete_versioned_export, flags, describe(tensor)};
    return managed;
}
