// The graph, in FX's shape: placeholders, captured attributes, calls and one output, in the order they run.
//
// A call's arguments are complete and in the order of its operator's schema. A node whose value is a nest is
// used only through getitem nodes. In a typed graph, every node but the output has a type.
#pragma once

#include "lib/graph/type.h"

typedef struct Op Op;

typedef enum NodeKind { NODE_PLACEHOLDER, NODE_GET_ATTR, NODE_CALL, NODE_OUTPUT } NodeKind;

struct Node {
    NodeKind kind;
    int id; // below the graph's node_count, for side tables
    Node *previous, *next;
    bool is_listed;   // whether it is in the graph's list
    const char *name; // may be NULL
    const Type *type;
    const Type *declared; // of an untyped placeholder: what it accepts, if stated; strides may have rank 0
    const Op *op;
    Value args; // a tuple; that of the output holds the result, and that of a placeholder any default
    int input;  // of a placeholder or an attribute: its index among the graph's inputs

    sj_site site;        // the user's line
    const char *subject; // the operator that the user applied there, which this node may be only a part of
    const char *range;   // the profiler's ranges around it, as "outer/inner"; may be NULL
    const char *annotation, *comment; // as a text had them, for the reader's eyes only; may be NULL
    bool is_untracked;                // applied while gradients were not recorded

    // Tracing
    bool is_hidden;            // a step inside a composite: it has a type, but is in no list
    bool is_auxiliary;         // made by autograd, and dropped if nothing uses it
    struct Variable *variable; // NULL if no gradient flows through it
    Node *base;                // of a view: the tensor whose gradient history a write through it changes
    int generation;            // of a base: the number of such writes; of a view: how many it has seen
};

// Something that a call reads from outside.
typedef struct Input {
    Node *node;
    sj_tensor *tensor;    // of an attribute; of a placeholder, the argument must be this very tensor
    Cell *cell;           // of an attribute that is a number
    const Node *twin;     // of a placeholder: an earlier one that must be given the same tensor
    bool requires_grad;   // as it was when traced
    bool is_literal;      // of an attribute: only the graph has the tensor, and never writes to it
    bool is_random_state; // the random operators read and advance it, without naming it
    // Tensors whose memory overlapped, directly or through others, have the same group: one more than the
    // index of its first member, and 0 for a tensor on its own. Their addresses differ as they did, in bytes.
    int group;
    int64_t address;
} Input;

// Hidden nodes and those that were removed count too.
enum { MAX_NODES = 1 << 24 };

typedef struct Graph {
    Arena *arena; // not owned; graphs that are derived from one another share it, and `symbols`
    SymTable *symbols;
    Arena own; // its nodes, their storages and the types of its tensors, which no derived graph refers to
    Node *first, *last;
    int node_count, storage_count;
    Node *spare, *spare_end; // nodes are allocated in batches, so that passes walk nearby memory
    Vec(Input) inputs;       // placeholders first, in the order of `signature`
    Value signature;         // a tuple of the arguments' structures, with placeholders for leaves
    bool relies_on_overlaps; // it is right only if the inputs that it writes overlap others as they did
    // Of a graph that was read, as its text had them; may be NULL
    const char *name, *conditions; // its class, and the comment lines that gave its ranges and guards
} Graph;

#define FOR_NODES(node, graph) for (Node *node = (graph)->first; node; node = node->next)

// `symbols` may be NULL for a new table.
Graph *graph_create(Arena *arena, SymTable *symbols);
// Frees most of its memory ahead of its arena. Only the graphs that were derived from it may still be used.
void graph_discard(Graph *graph);

// A node that is in no list yet.
Node *graph_new_node(Graph *graph, NodeKind kind);
// `before` may be NULL for the end.
void graph_insert(Graph *graph, Node *node, Node *before);
// Leaves the node's own links, so that a loop over the graph may go on from it.
void graph_unlink(Graph *graph, Node *node);

// Unlinks the nodes that `may_go` accepts and that no remaining node uses.
void graph_remove_unused(Graph *graph, bool may_go(const Node *node));

// Whether one of its operators has the Trait.
bool graph_has_trait(const Graph *graph, unsigned trait);
bool graph_is_typed(const Graph *graph);
// Clears what autograd has left in a finished graph, so that it can be edited.
void graph_forget_tracing(Graph *graph);

Value graph_result(const Graph *graph);

// The type of an input, or else what it declares; may be NULL.
const Type *declared_type(const Node *input);
// Whether it is a getitem.
bool is_item(const Node *node);
// The symbol that a typed node produces, or NULL.
const Sym *produced_size(const Node *node);
// Whether such a symbol is in its arguments or in a type of theirs or its own. No edge leads from the
// producer to the node, which must stay after it all the same.
bool mentions_produced_size(const Node *node);

// The input that a storage belongs to, or NULL.
const Input *storage_input(const Graph *graph, const Storage *storage);
bool storages_overlap(const Graph *graph, const Storage *a, const Storage *b);

// A tensor, a run-time number or a handle on new storage, at offset 0.
Type *graph_new_type(Graph *graph, TypeKind kind, sj_dtype dtype, const Dims *sizes, const Dims *strides);

// Fails with SJ_ERROR_INTERNAL unless the graph is well formed and typed.
void graph_verify(const Graph *graph);
void graph_verify_untyped(const Graph *graph);
