// Why a function has compiled. Its size is bounded, however long the process runs.
#pragma once

#include "lib/base/containers.h"

enum { REASONS_KEPT = 64, MOST_CULPRITS = 256 };

typedef struct Culprit {
    const char *name;
    int64_t compiles;
} Culprit;

typedef struct History {
    _Atomic int64_t compiles; // these two may be read at any time
    _Atomic double seconds;
    int64_t from_disk;
    char *reasons[REASONS_KEPT]; // by the compile's number, modulo their count
    Vec(Culprit) culprits;       // the most frequent first
    Arena arena;
} History;

void history_free(History *history);
void history_add(History *history, const char *culprit, const char *reason);
// NULL if there was no such compile, or it is forgotten.
const char *history_reason(const History *history, int64_t number);
// Counts one more compile against a culprit, without adding a reason.
void history_blame(History *history, const char *name);
