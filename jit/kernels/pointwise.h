// The lowerings of the pointwise primitives.
#pragma once

#include "jit/ssa/builder.h"
#include "lib/ops/op.h"

typedef struct PointwiseLowering {
    const char *name;
    int cost; // roughly, in instructions
    // The operands are in registers, in the dtypes that pointwise_operand_dtype gives; `dtype` is the last
    // one's. Some may be scalars and others vectors, and lanes past a tail hold anything.
    Ref (*emit)(const Ref *x, sj_dtype dtype);
    bool is_exact; // its operands' dtype can hold the result, so half precision needs no rounding
} PointwiseLowering;

// NULL if there is none.
const PointwiseLowering *pointwise_lowering(const Op *op);

// Applies a binary primitive lane by lane. Its `alpha`, if it has one, is 1.
Ref combine_lanes(const Op *op, Ref a, Ref b, sj_dtype dtype);
// Reduces a vector to a scalar, pairwise.
Ref fold_lanes(Ref vector, const Op *op, sj_dtype dtype);
