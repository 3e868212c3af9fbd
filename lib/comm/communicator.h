// Communicators, and the collectives that are under way on them.
//
// A graph refers to a communicator by its group, a number that is unique in the process, and to a running
// collective by a number that is unique on its thread. So a graph from a file may name the wrong one, but
// never holds a pointer.
#pragma once

#include <stepjit/distributed.h>

#include "lib/tensor/tensor.h"

struct sj_communicator {
    sj_transport transport;
    int64_t group;
    bool is_out_of_step;
    pthread_t last_thread; // that started a collective
    int64_t last_work;
    sj_communicator *next;
};

// A collective on the whole of a contiguous array, whose memory it holds until it is waited for.
typedef struct Collective {
    int64_t group;
    Array array;
    Memory *memory;
    bool is_broadcast;
    int root;
    sj_reduction reduction;
} Collective;

int64_t collective_start(const Collective *collective); // gives the number of its work
void collective_wait(int64_t number);
// Some transports advance a collective only while they are called. These tell whether this thread has such a
// collective under way, and make that call.
bool collectives_need_progress(void);
void collectives_progress(void);

// If the block fails, this waits for the collectives that it has started, so that their memory can be used
// again, and puts their communicators out of step.
#define ABANDONING_COLLECTIVES() ON_FAILURE(collectives_abandon, &(int64_t){collectives_started()})
int64_t collectives_started(void);
void collectives_abandon(const int64_t *started_before);
