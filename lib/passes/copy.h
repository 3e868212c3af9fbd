// A copy of a graph, typed or not, that shares no arena or symbol with it.
#pragma once

#include "lib/graph/owner.h"

sj_graph *owner_copy(const sj_graph *original);
