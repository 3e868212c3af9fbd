// Which nodes of a graph may show the same memory, and which of that memory is written or returned.
//
// It follows from the operators' schemas and the overlaps among the inputs, so it needs no types.
#pragma once

#include "lib/graph/graph.h"

typedef struct Effects {
    int *region;                    // by node id: nodes that may alias have the same one, itself a node id
    bool *is_written, *is_returned; // by region
} Effects;

Effects effects_of(Arena *arena, const Graph *graph);

bool effects_writes(const Effects *effects, const Node *node);
bool effects_returns(const Effects *effects, const Node *node);

// Whether a node's value may show the memory of that argument.
bool shows_argument(const Node *node, int argument);
