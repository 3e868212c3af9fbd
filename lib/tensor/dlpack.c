// Conversion to and from DLPack's managed tensors.
#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <stepjit/dlpack.h>

#include "lib/tensor/tensor.h"

enum { CODE_BOOL = 6 }; // kDLBool, which headers before DLPack 0.8 lack

static DLDataType data_type(sj_dtype dtype) {
    uint8_t code = dtype == SJ_BOOL       ? CODE_BOOL
                   : dtype == SJ_U8       ? kDLUInt
                   : dtype == SJ_BF16     ? kDLBfloat
                   : dtype_is_real(dtype) ? kDLFloat
                                          : kDLInt;
    return (DLDataType){code, (uint8_t)(8 * sj_dtype_size(dtype)), 1};
}

static sj_dtype dtype_for(DLDataType type) {
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        if (data_type(dtype).code == type.code && data_type(dtype).bits == type.bits && type.lanes == 1)
            return dtype;
    fail(SJ_ERROR_DTYPE, "no dtype has DLPack's code %d with %d bits and %d lanes", type.code, type.bits,
         type.lanes);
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
        {array->data, {kDLCPU, 0}, array->rank, data_type(array->dtype), array->sizes, array->strides},
        sj_tensor_retain(tensor),
        delete_export,
    };
    return managed;
}
