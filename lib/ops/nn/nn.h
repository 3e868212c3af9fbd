// What the operators of neural networks share. An image is [batch, channels, spatial dimensions...].
#pragma once

#include "lib/ops/define.h"

#define Int(value) sym_int(t->symbols, value)
#define Sigmoid(x) Call("aten.sigmoid.default", x)
#define Clamp(x, low, high) Minimum(Maximum(x, low), high)

// A real tensor in the dtype that its arithmetic is done in. None stays None.
Value widened(Trace *t, Value x);
// `x` itself where it is laid out so already.
Value in_order(Trace *t, Value x, Order order);
Order channels_last(int rank);
// Not if it could as well be contiguous, as an empty tensor could.
bool is_channels_last(Value x);
// The layout that PyTorch gives a result for this image: channels last if it is so, and else contiguous.
Order image_order(Value image);
// The order to work in on dimensions from `dim` on. If those are spatial, vectors run along the channels
// where there are enough, which is also how convolutions leave an image.
Order order_for_vectors(Value x, int dim);
// `x`, which has one entry for each of dimension `dim`, ready to broadcast against `rank` dimensions.
Value along(Trace *t, Value x, int dim, int rank);
DimSet dims_from(int first, int count);
// The digit in a name such as max_pool2d_with_indices.
int spatial_rank(const Op *op);
Value is_within(Trace *t, Value position, const Sym *size);
Value mean_over(Trace *t, Value x, DimSet dims);
void require_sizes(Trace *t, Value x, Dims sizes, const char *noun);
void require_same_dtype(Trace *t, Value a, Value b);
// Fails unless a condition on numbers holds; at run time, if that is when they are known. Gives `number`.
Value checked_number(Trace *t, Value number, Value holds, const char *message);
Value checked_probability(Trace *t, Value p);

// For backward operators that take an `output_mask`: whether it asks for result `index`, and one that asks
// for nothing else.
bool wants(Value output_mask, int index);
Value only(Trace *t, int index, int count);

// padding.c

// `x` with entries of `value` before and after each dimension, laid out in `order`. Negative amounts crop.
Value padded(Trace *t, Value x, Dims before, Dims after, Value value, Order order);
