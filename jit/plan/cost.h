// What it costs to share work among threads, in cycles of one core.
#pragma once

#include "lib/base/containers.h"

// Below this many cycles, sharing work costs more than it saves.
enum { WORK_WORTH_A_BARRIER = 4000, WORK_WORTH_THREADS = 30000 };

// The cost of a kernel, or of a chain of them.
typedef struct Cost {
    double work;      // cycles for one thread to do all of it
    double redundant; // extra cycles that come from dividing it into units
    double per_call;  // extra cycles for each range of units that a thread takes, as to pack an operand
} Cost;

static inline Cost cost_add(Cost a, Cost b) {
    return (Cost){a.work + b.work, a.redundant + b.redundant, a.per_call + b.per_call};
}

// The cycles until the last core is done, if the work is divided into `units` equal parts.
static inline double cost_duration(Cost cost, int64_t units, int cores) {
    units = MAX(1, units);
    return (cost.work + cost.redundant) * (double)ceil_div(units, cores) / (double)units + cost.per_call;
}

// Kernels that are not chained need a barrier, and read their operands from beyond the cache that wrote them.
static inline double cost_of_not_chaining(double duration) {
    return 1.15 * duration + WORK_WORTH_A_BARRIER;
}
