// A graph's use lists and node order, so that an edit need not walk the graph to learn who uses a node or
// which of two nodes comes first.
//
// The index must be told of new nodes, of moves and of new operands. Nodes that are unlinked, and operands
// that are overwritten, drop out by themselves.
#pragma once

#include "lib/graph/graph.h"

typedef Vec(Node *) Nodes;

// One place where a node is an operand.
typedef struct Mention {
    Node *user;
    int argument;      // of the user, which is the node or a nest around it
    Value *slot;       // in that argument
    const Value *args; // the user's at the time
} Mention;

typedef Vec(Mention) Mentions;

typedef struct NodeIndex {
    Arena *arena;
    const Graph *graph;
    Vec(struct Listing) listings; // by node id
    Table members;
    bool has_writes; // some node writes, or did before it was removed
} NodeIndex;

NodeIndex *index_create(Arena *arena, const Graph *graph);

// Takes note of the places of the nodes from `first` up to `end`, which are new or have moved.
void index_place(NodeIndex *index, Node *first, const Node *end);
// Takes note of the operands in `slot`, which is in that argument of the node.
void index_mention(NodeIndex *index, Node *user, int argument, Value *slot);
void index_mention_all(NodeIndex *index, Node *user);

// Whether it is in the graph's list. It may be any pointer.
bool index_has(const NodeIndex *index, const Node *node);
bool index_precedes(const NodeIndex *index, const Node *a, const Node *b);
// Sorts nodes into the graph's order, and removes repeats.
void index_sort(const NodeIndex *index, Nodes *nodes);
// The uses of a node, in no order. The list is valid until the node gets another use.
Mentions index_mentions(NodeIndex *index, const Node *node);
