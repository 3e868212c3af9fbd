// Two ranks as two threads of the test's process, each with a context of its own.
#pragma once

#include "tests/support/support.h"

typedef struct Rank {
    int index;
    sj_context *context;
    sj_communicator *communicator;
    int started, waited, progressed;
    double timeout;   // of a wait, in seconds
    char events[256]; // the first ones: 'r' for an all-reduce, 'b' for a broadcast, 'w' for a wait
    void *user;
} Rank;

// Returns when both have. The ranks live to the end of the test, so this may be called once. Their transport
// reduces f32 only, and leaves NaN in a buffer until it is waited for.
Rank *on_two_ranks(void (*body)(Rank *rank), void *user);
