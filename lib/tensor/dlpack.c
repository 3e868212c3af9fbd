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
    [SJ_F64] = {kDLFloat, 64, 1},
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

static void call_deleter(void *owner) {
    DLManagedTensor *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

sj_tensor *sj_tensor_from_dlpack(DLManagedTensor *managed) {
    TRY(NULL);
    REQUIRE_GIVEN(managed);
    const DLTensor *source = &managed->dl_tensor;
    REQUIRE(source->device.device_type == kDLCPU, SJ_ERROR_UNSUPPORTED,
            "the tensor is on DLPack's device type %d, not on the CPU", (int)source->device.device_type);
    Array array = array_describe(dtype_for(source->dtype), source->ndim, source->shape, NULL);
    // Producers put anything in a stride that is never used.
    for (int d = 0; source->strides && array_count(&array) && d < array.rank; d++)
        if (array.sizes[d] > 1) array.strides[d] = source->strides[d];
    char *data = source->data ? (char *)source->data + source->byte_offset : NULL;
    sj_tensor *tensor = sj_tensor_wrap(data, array.dtype, array.rank, array.sizes, array.strides);
    if (!tensor) return NULL;
    tensor->memory->release = call_deleter;
    tensor->memory->owner = managed;
    return tensor;
}

static void delete_export(DLManagedTensor *managed) {
    sj_tensor_release(managed->manager_ctx);
    free(managed);
}

DLManagedTensor *sj_tensor_to_dlpack(sj_tensor *tensor) {
    TRY(NULL);
    tensor_require_data(tensor);
    Array *array = &tensor->array;
    DLManagedTensor *managed = allocate(sizeof *managed);
    *managed = (DLManagedTensor){
        {array->data, {kDLCPU, 0}, array->rank, dlpack_types[array->dtype], array->sizes, array->strides},
        sj_tensor_retain(tensor),
        delete_export,
    };
    return managed;
}
