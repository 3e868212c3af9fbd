// Communicators, and the collectives that are under way on them.
//
// A graph names a communicator by its group, a number that no other one in the process ever has, and a work
// by a number that its thread never repeats. So a graph from a file can name a wrong one, but no memory.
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
// Whether this thread has a collective under way that moves only while its transport is called, and that
// call.
bool collectives_need_progress(void);
void collectives_progress(void);

// If the block fails, this waits for the collectives that it has started, so that their memory can be used
// again, and puts their communicators out of step.
#define ABANDONING_COLLECTIVES() ON_FAILURE(collectives_abandon, &(int64_t){collectives_started()})
int64_t collectives_started(void);
void collectives_abandon(const int64_t *started_before);
