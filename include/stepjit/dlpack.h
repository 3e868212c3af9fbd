// Sharing tensors with other libraries through DLPack.
//
// Nothing is copied, but for a tensor with negative strides, which becomes a read-only copy. Whatever would
// write to a read-only tensor, or to a view of one, fails.
#ifndef STEPJIT_DLPACK_H
#define STEPJIT_DLPACK_H

#include <stepjit/tensor.h>

// From <dlpack/dlpack.h>. The first is DLPack 1.x's, and the second that of any version.
struct DLManagedTensorVersioned;
struct DLManagedTensor;

// On success the tensor owns `managed`, and calls its deleter when the memory is no longer used. On failure
// it is still the caller's. The deleter runs on the thread that releases the last reference.
SJ_API sj_tensor *sj_tensor_from_dlpack_versioned(struct DLManagedTensorVersioned *managed);
SJ_API sj_tensor *sj_tensor_from_dlpack(struct DLManagedTensor *managed);

// The result keeps the tensor's memory alive until its deleter is called. Only the first takes a read-only
// tensor.
SJ_API struct DLManagedTensorVersioned *sj_tensor_to_dlpack_versioned(sj_tensor *tensor);
SJ_API struct DLManagedTensor *sj_tensor_to_dlpack(sj_tensor *tensor);

#endif
