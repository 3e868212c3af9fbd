// Convolution in 1 to 3 dimensions.
//
// Three bilinear maps do all the work: the forward one, and those to the gradients of the image and of the
// weight. A transposed convolution swaps the first two, and each one's gradients are the other two.
//
//     operators.c       ATen's operators, made of those maps
//     as_contraction.c  the maps for any groups, by the primitive in contraction.c
//     as_depthwise.c    the maps for groups of one channel, by the primitives in depthwise.c
#pragma once

#include "lib/ops/nn/sliding.h"

typedef struct Convolution Convolution;

typedef struct ConvolutionMaps {
    Value (*forward)(Trace *t, const Convolution *c, Value image, Value weight);
    Value (*image_gradient)(Trace *t, const Convolution *c, Value grad, Value weight);
    Value (*weight_gradient)(Trace *t, const Convolution *c, Value image, Value grad, Dims weight_sizes);
} ConvolutionMaps;

struct Convolution {
    Sliding sliding; // from the side with `in` channels a group to the side with `out`
    const Sym *batch, *groups, *in, *out;
    const ConvolutionMaps *maps;
};

extern const ConvolutionMaps contraction_maps, depthwise_maps;

// If so, the channels of a group become constants.
bool suits_depthwise(const Convolution *c);

// contraction.c

// The dtype of both operands, which must be one that sums are kept in.
sj_dtype contracted_dtype(Trace *t, Value a, Value b);
// For evaluations: `total` plus the product of two elements.
Number add_product(Number total, const Array *a, int64_t a_offset, const Array *b, int64_t b_offset);
