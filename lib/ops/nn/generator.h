// The random generator: its state, and the draws that every distribution is made from.
//
// An element's bits are a function of the seed, the number of the draw and the element's position in
// row-major order. So they do not depend on strides, fusion or threads, and may be computed again instead of
// kept.
#pragma once

#include "lib/ops/compose.h"

// The constants of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
enum { PHILOX_ROUNDS = 10 };
static const uint32_t PHILOX_MULTIPLIERS[] = {0xD2511F53, 0xCD9E8D57};
static const uint32_t PHILOX_KEY_STEPS[] = {0x9E3779B9, 0xBB67AE85};

// The first half of the block for the key `seed` and the counter (position, draw). Low words come first.
uint64_t philox(uint64_t seed, uint64_t draw, uint64_t position);

// Each of these advances the state. The reals are in dtype_arithmetic(dtype).
Value draw_bits(Trace *t, Dims sizes);                    // i64
Value draw_uniform(Trace *t, Dims sizes, sj_dtype dtype); // in [0, 1), and exact in `dtype`
Value draw_normal(Trace *t, Dims sizes, sj_dtype dtype);

// The steps of those, which leave the state alone. `seed` and `draw` are 0-d tensors of i64.
Value random_bits_of(Trace *t, Value seed, Value draw, Dims sizes);
Value uniform_of_bits(Trace *t, Value bits, sj_dtype dtype);
Value normal_of_bits(Trace *t, Value bits, sj_dtype dtype);
