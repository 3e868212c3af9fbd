// Finds where a pattern occurs in a graph. Neither needs types, and the pattern is only read.
#pragma once

#include "lib/graph/index.h"

typedef struct Pattern {
    const Graph *graph;
    Nodes outputs; // its results, flattened
    Nodes roots;   // the outputs and the calls with effects: all else is reached from these
    bool ignore_literals;
} Pattern;

// Fails if the graph cannot serve as a pattern.
Pattern pattern_of(Arena *arena, const Graph *graph, bool ignore_literals);

// What the nodes of the pattern stand for.
typedef struct Match {
    const Value *values; // by the id of the pattern's node
    const bool *is_bound;
} Match;

// Returns true to accept a match, which ends the search.
typedef bool MatchJudge(const Match *match, void *user);

// Offers `judge` each match whose first root is `anchor`, until it takes one. Nodes from the id `limit` on
// are never matched, though the pattern's arguments may stand for them.
bool pattern_find(const Pattern *pattern, NodeIndex *index, Node *anchor, int limit, MatchJudge *judge,
                  void *user);
