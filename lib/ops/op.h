// What the passes and the code generators share with the definitions of particular operators.
#pragma once

#include "lib/trace/table.h"

// The dtype that operand `arg` of a pointwise primitive is converted to before it is applied. Half precision
// is then computed in f32, and the result is rounded.
sj_dtype pointwise_operand_dtype(const Op *op, const Value *args, int arg);
// A binary pointwise primitive on two elements of `dtype`. The result is not yet rounded or wrapped.
Number pointwise_combine(const Pointwise *combine, sj_dtype dtype, Number a, Number b);

// The pointwise primitive that stepjit.scatter combines with; NULL for "replace".
const Op *scatter_combiner(const char *name);
// The most that this width of stepjit.attend's heads can be; the operator guards a symbolic one.
int64_t attention_width_bound(const Sym *width);
// What a failing stepjit.require says.
const char *requirement_message(Arena *arena, const char *pattern, int64_t value, int64_t bound);
// The limits of stepjit.dft on a length, and on its prime factors.
enum { LONGEST_FFT = 4096, LARGEST_FFT_FACTOR = 7 };
// The most terms of a series or a recurrence that a pointwise primitive takes for one element.
enum { LONGEST_SERIES = 1 << 20 };
