// Surviving fork(). A child has only the thread that forked, so a lock that another thread held stays locked
// in it for good.
#pragma once

#include "lib/base/error.h"

// A fork waits for the end of the enclosing block, which must run none of the user's code: that may be
// waiting for the thread that forks. Blocks may nest. LOCKED implies it.
#define POSTPONE_FORKS() DEFER(fork_allow, fork_postpone())
void *fork_postpone(void);
void fork_allow(void *unused);

// A lock that may be held while the user's code runs. It does not delay a fork; the child finds it unlocked.
// A zeroed Turn is unlocked.
typedef struct Turn {
    pthread_mutex_t mutex;
    _Atomic unsigned generation; // of the process that set up the mutex; 0 if none has
} Turn;

// False if the calling thread has the turn already.
bool turn_take(Turn *turn);
// False if any thread has it.
bool turn_take_if_free(Turn *turn);
void turn_end(Turn *turn);
