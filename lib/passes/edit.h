// Changing a graph in place.
//
// An edit never changes a tuple of arguments or a type, but gives the node a new one. A copy of the nodes
// alone therefore suffices to undo it.
#pragma once

#include "lib/trace/trace.h"

typedef struct Edit {
    Graph *graph;
    Trace *t; // records into the graph, ahead of t->before
    // As they were
    Graph original;
    int symbol_count, guard_count;
    Vec(Node) nodes;
    Vec(Node *) places;
} Edit;

// Declares `Edit *name`, which lasts to the end of the block and is undone by a failure.
#define EDIT(name, context, graph)                         \
    SCRATCH_ARENA(name##_arena);                           \
    Edit *name = edit_begin(name##_arena, context, graph); \
    ON_FAILURE(edit_undo, name)

Edit *edit_begin(Arena *scratch, sj_context *context, Graph *graph);
void edit_undo(Edit *edit);

// What is recorded next goes ahead of `before`, in the range of `like` and with gradients as they were there.
void edit_seek(Edit *edit, Node *before, const Node *like);

// A node's value as operators take it: a nest is given as new getitem nodes, which go if they are not used.
Value edit_value_of(Edit *edit, Node *node);

typedef struct Substitution {
    Node *node;
    Value value;
} Substitution;

typedef Vec(Substitution) Substitutions;

// From t->before on, nodes use the values in place of the nodes, and get their metadata anew where it
// changes. A value is copied first where later nodes could tell the difference, by its strides or by a write.
void edit_substitute(Edit *edit, Substitution *substitutions, int count);

// Infers the type of a call from its arguments, and tells whether it changed.
bool retype_call(Trace *t, Node *node);
