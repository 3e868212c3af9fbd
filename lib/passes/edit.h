// Changing a graph in place, at a cost that follows from the change and not from the graph's length.
//
// The first edit indexes the graph, and later ones keep that index. Whatever an edit overwrites or moves goes
// into a journal, from which a failure restores it.
#pragma once

#include "lib/graph/index.h"
#include "lib/graph/owner.h"
#include "lib/trace/trace.h"

// What lasts from one edit of a graph to the next.
typedef struct Editor {
    Arena arena;
    NodeIndex *index; // NULL until the next edit makes it
    Trace *t;
    bool is_busy;
} Editor;

typedef struct Edit {
    Arena *scratch;
    Editor *editor;
    Graph *graph;
    NodeIndex *index;
    Trace *t;    // records into the graph, ahead of t->before
    Nodes added; // since edit_seek, as far as edit_absorb has seen them
    int known;   // the id of the first node that edit_absorb has not seen
    // The state before the edit, for edit_undo
    Graph original;
    int symbol_count, guard_count;
    Vec(struct Change) journal;
} Edit;

// Declares `Edit *name`, which lasts to the end of the block and is undone by a failure.
#define EDIT(name, owner)                         \
    SCRATCH_ARENA(name##_arena);                  \
    Edit *name = edit_begin(name##_arena, owner); \
    DEFER(edit_end, name);                        \
    ON_FAILURE(edit_undo, name)

NodeIndex *edit_index(sj_graph *owner);
Edit *edit_begin(Arena *scratch, sj_graph *owner);
void edit_undo(Edit *edit);
void edit_end(Edit *edit);

// Sets the insertion point ahead of `before`. New nodes take their source place, profiler range and gradient
// mode from `like`.
void edit_seek(Edit *edit, Node *before, const Node *like);
// Indexes what has been recorded. That must come before any of the changes below.
void edit_absorb(Edit *edit);
// Removes the auxiliary nodes that were recorded but not used, and clears autograd's state.
void edit_tidy(Edit *edit);

// A node's value as operators take it: a nest is given as new getitem nodes, which go if they are not used.
Value edit_value_of(Edit *edit, Node *node);

void edit_move(Edit *edit, Node *node, Node *before);
void edit_unlink(Edit *edit, Node *node);
void edit_set_operand(Edit *edit, Mention mention, Value value);
void edit_set_arguments(Edit *edit, Node *node, Value args);
// Like retype_call.
bool edit_retype(Edit *edit, Node *node);

// Infers the type of a call from its arguments, and tells whether it changed.
bool retype_call(Trace *t, Node *node);

// substitute.c

typedef struct Substitution {
    Node *node;
    Value value;
} Substitution;

typedef Vec(Substitution) Substitutions;

// Replaces the uses of each node by its value, from t->before on, and infers types again where they change. A
// value is copied first if later nodes could tell it from the node, by its strides or through a write.
void edit_substitute(Edit *edit, Substitution *substitutions, int count);
