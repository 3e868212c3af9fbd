// A storm's statistics. Their size does not grow with the calls, which would show in the storm's own memory
// figures.
#pragma once

#include <stepjit/stress.h>

#include "jit/runtime/history.h"

// Durations from a nanosecond up, in steps of about 2%.
enum { STEPS_PER_DOUBLING = 32, HISTOGRAM_STEPS = 44 * STEPS_PER_DOUBLING };

typedef struct Histogram {
    int64_t count, steps[HISTOGRAM_STEPS];
} Histogram;

void histogram_add(Histogram *histogram, double seconds);

typedef struct Footprint {
    int64_t resident_bytes, mappings;
} Footprint;

// Of this process.
Footprint measure_footprint(void);

typedef struct Reading {
    int64_t calls;
    Footprint footprint;
} Reading;

struct sj_storm {
    sj_storm_options options;
    Arena arena;
    int64_t calls, hits, refused, ill_conditioned, mismatches, evictions;
    const char *first_mismatch;
    History blame;
    Histogram compile_seconds, call_seconds; // the latter of hits
    Vec(Reading) readings;
};
