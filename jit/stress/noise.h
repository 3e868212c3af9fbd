// Estimates how far rounding can move a result, by running the reference again with noise in the last bits of
// every value (Monte Carlo arithmetic).
//
// No fixed tolerance would do. A bias ahead of a batch norm has a true gradient of zero, so what is computed
// for it is only rounding error, and Adam scales that up to a whole step.
#pragma once

#include "lib/trace/trace.h"

// Replaces the last bits of each real element with a hash of its other bits and the seed.
//
// So equal values stay equal, and applying it again changes nothing: a copy or a maximum still equals its
// operand, as gradients rely on. Small whole numbers, such as counts, are exact and stay as they are.
void add_noise(const Array *elements, uint64_t seed);
// The most that it moves an element, as a share of that element.
double noise_level(sj_dtype dtype);
// Makes a real trace do that to the result of every primitive.
void trace_with_noise(Trace *t, uint64_t seed);
