// DLPack's names for our dtypes.
#pragma once

#include <dlpack/dlpack.h>

#include "lib/tensor/tensor.h"

// Some distributions still ship a header from before version 1, which lacks this part of the ABI.
#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_FLAG_BITMASK_READ_ONLY UINT64_C(1)

struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
};
#endif

extern const DLDataType dlpack_types[DTYPE_COUNT];
// -1 if there is none.
int dlpack_dtype(DLDataType type);
