// Whether a graph is right for a call's arguments.
#pragma once

#include "jit/runtime/executable.h"

// Room for the arguments of one graph.
typedef struct Match {
    Number *symbols;
    const sj_data **inputs;
} Match;

// Why a graph is not.
typedef struct Mismatch {
    Text reason;
    Vec(Origin) changed; // the sizes, strides and numbers that it had baked in
} Mismatch;

// Fills `match`. `mismatch` may be NULL, and makes it look beyond the first difference.
bool guards_hold(const Layout *layout, const sj_data *args, int count, const Match *match,
                 Mismatch *mismatch);
