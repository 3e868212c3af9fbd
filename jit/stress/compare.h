// Compares two outcomes of one case: the results, and every element of the memory that the call could reach,
// so that a write between or beyond a tensor's own elements shows too.
#pragma once

#include "jit/stress/cases.h"

enum { MOST_NOISY_TRIALS = 32 };

// What the reference gives, and how far from that an element may be.
typedef struct Expectation {
    const Trial *exact;
    double tolerance; // 0 for the dtype's default
    // The reference with noise (see noise.h). An element may be off by a small multiple of their spread.
    const Trial *noisy[MOST_NOISY_TRIALS];
    int noisy_count;
} Expectation;

// Whether two results have the same structure, dtypes and sizes. Each noisy trial's result must be like the
// exact one's.
bool results_are_alike(const sj_data *a, const sj_data *b);
// The first difference, or NULL.
const char *trial_difference(Arena *arena, const Trial *actual, const Expectation *expected);
