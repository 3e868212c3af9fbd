// Memory beside pages that cannot be touched, for the fuzzer and the tests. For one thread only.
#pragma once

#include <stepjit/stepjit.h>

#include "lib/tensor/tensor.h"

// The end of a buffer that lies against such a page.
typedef enum Fence { FENCE_AFTER, FENCE_BEFORE } Fence;

// Its bytes are 0xff, so a real that was never written is a NaN.
Memory *fenced_memory(size_t size, Fence fence);

// Like sj_call, but each result, each region of the workspace and each thread's scratch is fenced memory.
void fenced_call(sj_function *function, const sj_data *args, int count, sj_data *result, Fence fence);
