// What compositions are written with: the tracer's calls, and the helpers that several operators share.
#pragma once

#include "lib/ops/op.h"
#include "lib/trace/call.h"

// 0, 1, 2, ... along `dim`, with size 1 in the other of `rank` dimensions.
Value positions(Trace *t, const Sym *count, int dim, int rank);
Value permute(Trace *t, Value x, Order order);
// `x` itself where it has those strides already.
Value with_strides(Trace *t, Value x, Dims strides);
// `x` itself where it is so already, and a number as it is.
Value contiguous(Trace *t, Value x);
// The strides of `x`, gaps and all, unless its elements overlap.
Dims preserved_strides(Trace *t, Value x);
// Dense strides for the sizes of `like`. None and torch.preserve_format keep its order of dimensions.
Dims strides_for_format(Trace *t, Value like, Value memory_format);
// A copy of `whole`, with `contents` in the part that `view` shows of it.
Value replace_part(Trace *t, Value whole, Value view, Value contents);
// Drops the reduced dimensions, unless `keepdim` is true.
Value finish_reduction(Trace *t, Value reduced, DimSet dims, Value keepdim);
// How many elements go into each result of a reduction.
const Sym *reduced_count(Trace *t, Value x, DimSet dims);
// `index` as i64, checked at run time to be below `count` and not negative. `noun` names it in the error.
Value checked_index(Trace *t, Value index, const Sym *count, const char *noun);
// A row for each element that is not 0. Their number is a produced symbol.
Value coordinates_of_nonzero(Trace *t, Value x);
// For each integer below `length`, how often a vector of those has it, or else the sum of its weights.
Value count_each(Trace *t, Value bins, Value weights, const Sym *length);
Order as_order(Value dims, int rank);
// The length of a loop that is unrolled, which becomes a constant of the graph. It must be from 1 to a limit.
int unrolled_length(Trace *t, const Sym *length);
