// Windows that slide over the spatial dimensions of a tensor, for convolution and pooling.
#pragma once

#include "lib/ops/nn/nn.h"

enum { MAX_SPATIAL_RANK = 3 };

// Tap k of output o reads the input at o * stride + k * dilation - before.
typedef struct Axis {
    const Sym *input, *output, *before, *after; // the last two are padding, and crop where negative
    int64_t kernel, stride, dilation;
} Axis;

typedef struct Sliding {
    int rank;
    Axis at[MAX_SPATIAL_RANK];
} Sliding;

// Entry `axis` of a list that has one for each of `rank` axes, or one for all. It must be at least `lowest`.
int64_t axis_setting(Trace *t, Value list, int axis, int rank, int64_t lowest, const char *noun);
// The distance from the first tap to the last, inclusive.
int64_t axis_reach(const Axis *axis);

// Over the last `rank` of `sizes`. An empty `stride` is the kernel's size, and a `dilation` of None is 1.
// With `rounds_up`, a last window may hang over the padding.
Sliding sliding_over(Trace *t, Dims sizes, int rank, Value kernel, Value stride, Value padding,
                     Value dilation, bool rounds_up);
// `sizes` with the outputs in its last dimensions.
Dims output_sizes(const Sliding *sliding, Dims sizes);

// A view of `x`, padded with `fill` and laid out in `order`, whose spatial dimensions start at `first`. Those
// become the outputs, and are followed by one dimension of taps each.
Value patches(Trace *t, Value x, int first, const Sliding *sliding, Value fill, Order order);
// Where in the input each tap of each output is, with outputs and taps in those two of `rank` dimensions.
Value tap_positions(Trace *t, const Axis *axis, int output_dim, int tap_dim, int rank);
