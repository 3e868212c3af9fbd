// How a plan is to save memory. jit/aot/workspace.c searches among these.
#pragma once

#include <stdint.h>

typedef struct Microbatching {
    int count;      // of micro-batches; 0 if the batch stays whole
    int input, dim; // the input and its dimension that hold the batch; any choice gives a correct plan
} Microbatching;

// What a plan for memory aims at. A plan for speed has a goal of 0 bytes.
typedef struct MemoryGoal {
    int64_t bytes;          // of the temporaries that are live at once, by the hints
    double most_extra_work; // as a multiple of the step's own
    Microbatching microbatching;
} MemoryGoal;
