// Sharing tensors with other libraries through DLPack, without a copy.
#ifndef STEPJIT_DLPACK_H
#define STEPJIT_DLPACK_H

#include <stepjit/tensor.h>

struct DLManagedTensor; // from <dlpack/dlpack.h>, of any version

// On success the tensor owns `managed`, and calls its deleter when the memory is no longer used. On failure
// it is still the caller's. The deleter runs on the thread that releases the last reference.
SJ_API sj_tensor *sj_tensor_from_dlpack(struct DLManagedTensor *managed);

// The result keeps the tensor's memory alive until its deleter is called.
SJ_API struct DLManagedTensor *sj_tensor_to_dlpack(sj_tensor *tensor);

#endif
