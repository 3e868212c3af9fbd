// Alias analysis on demand: the answers of effects.h, computed only around the nodes that are asked about.
// They hold until the graph changes.
#pragma once

#include "lib/graph/index.h"

typedef struct Aliases {
    Arena *arena;
    NodeIndex *index;
    Table regions; // by node
} Aliases;

// All the nodes that may share memory with this one. Each of them gives the same pointer.
const Nodes *aliases_of(Aliases *aliases, const Node *node);
// Whether `writer` writes to memory that `other` reads, writes or gives.
bool aliases_disturbs(Aliases *aliases, const Node *writer, const Node *other);
// Whether `first`, or a node after it, writes to memory that `node` shows.
bool aliases_written_from(Aliases *aliases, const Node *first, const Node *node);
