// Collectives as operators: one call starts a collective, and a later one waits for it.
#pragma once

#include "lib/comm/communicator.h"
#include "lib/graph/operator.h"

// These give a tuple for `finish`.
Value start_all_reduce(Trace *t, const sj_communicator *communicator, Value x, sj_reduction reduction);
Value start_broadcast(Trace *t, const sj_communicator *communicator, Value x, int root);
Value finish(Trace *t, Value started);

// Fails unless the tensor of each start goes to one wait, with its own work, and nowhere else.
void collectives_verify(const Graph *graph);
