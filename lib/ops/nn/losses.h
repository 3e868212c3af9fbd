// What the loss functions share.
#pragma once

#include "lib/ops/nn/nn.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

int64_t read_reduction(Trace *t, Value reduction);
// A mean divides by `count`.
Value reduced_by(Trace *t, Value losses, Value reduction, Value count, sj_dtype dtype);
