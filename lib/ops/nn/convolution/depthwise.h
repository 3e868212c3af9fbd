// What the depthwise primitives share with their kernel. depthwise.c describes them.
#pragma once

#include "lib/ops/nn/sliding.h"

// What stepjit.depthwise, depthwise_transposed and depthwise_filter give.
typedef enum DepthwiseMap { TO_OUTPUT, TO_IMAGE, TO_FILTER } DepthwiseMap;

typedef struct Spacing {
    int64_t stride, padding, dilation;
} Spacing;

const Op *depthwise_op(DepthwiseMap map);
DepthwiseMap depthwise_map(const Op *op);
// `args` are those of a call.
Spacing depthwise_spacing(const Value *args, int axis);
