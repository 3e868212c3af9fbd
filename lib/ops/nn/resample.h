// Linear maps along one dimension, in which each output is a weighted sum of a few inputs. Upsampling,
// average pooling and padding are one such map for each spatial dimension.
#pragma once

#include "lib/ops/nn/nn.h"

// Tensors that broadcast to [taps, outputs], which are the sizes of `index`.
typedef struct Taps {
    Value index;  // clamped to the input
    Value weight; // None for 1
    Value counts; // None if all do. Unlike a weight of 0, this keeps out a NaN
} Taps;

Value resample(Trace *t, Value x, int dim, Taps taps);
// The transposed map, back to `size` inputs.
Value resample_backward(Trace *t, Value grad, int dim, const Sym *size, Taps taps);

// Each entry of the last `factors.rank` dimensions, repeated that many times.
Value repeat_entries(Trace *t, Value x, Dims factors);

// Keys' cubic convolution kernel, at a distance of at most 2.
Value keys_kernel(Trace *t, Value distance, double a);
// The same with a = -0.75, and its derivative.
Value cubic_weight(Trace *t, Value distance);
Value cubic_slope(Trace *t, Value distance);
