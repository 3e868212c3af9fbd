// Finds the elements of each value that can matter to a step's results.
//
//     support  going forward: the elements that may be other than 0
//     need     going back: the elements that some user reads
//     live     those in both. Only they have to be computed
//
// Outside its live elements a value may hold anything, NaN included. So a user that reads beyond the support,
// as a sum over all rows does, is given a copy with zeros there.
//
//     sources.c   the small tensors that masks start from
//     rules.c     the support and the reads of each primitive
//     build.c     masks as nodes of a graph
//     skip.c      the pass
#pragma once

#include "lib/passes/retrace.h"
#include "lib/passes/rows/masks.h"

// What a node does with one operand, in the operand's elements.
typedef struct Read {
    Mask region;  // the elements that its live results depend on
    Mask exposed; // unless this is all elements, it also touches those outside it, and wants `fill` there
    double fill;
} Read;

typedef struct Facts {
    Mask support, need;
    struct Facts *items; // of a nest. A getitem has its item's facts
    Read *reads;         // for each node among its arguments; NULL if it reads all and gives all
    Mask listed;         // of a product: a mask over the rows, or the depth, of what it has to multiply
    int listed_dim;      // of its first operand

    int earliness;   // if positive, it follows from the inputs by that many cheap steps
    bool is_spatial; // and from one with a dimension for positions as well as for samples
    bool is_learned; // and from one that the step changes
    bool escapes;    // the caller sees its memory
    bool is_tested;  // a user compares it with minus infinity
} Facts;

typedef struct Analysis {
    Masks masks;
    Facts *facts;      // by node id
    int64_t long_side; // as skip_rows has it
    int64_t most_rows; // of a product that is worth masking; no larger tensor is a mask of rows
} Analysis;

Facts *facts_of(const Analysis *a, const Node *node);
Mask live_elements(Analysis *a, const Facts *facts);

// sources.c

// The node's operands have been noted before it.
void note_earliness(Analysis *a, const Node *node);
// The elements of `value`, broadcast to `sizes`, that may be other than 0, or else 0.
Mask given_mask(Analysis *a, Value value, const Dims *sizes, bool is_nonzero);
// The elements of a tensor of these sizes that an index may pick along `dim`.
Mask picked_mask(Analysis *a, Value index, const Dims *sizes, int dim);
// The elements of a softmax's operand that may get weight. `peak` is its maximum over the last dimension.
Mask softmax_mask(Analysis *a, const Node *peak);
// The elements of attention's keys or values that may get weight.
Mask attention_mask(Analysis *a, Value bias, bool is_causal, const Dims *key_sizes);

// rules.c

// Whether skipping some of its rows or depth could save more than listing them costs.
bool is_worth_masking(const Analysis *a, const Node *node);
// False if no product can skip anything.
bool analyze_rows(Analysis *a, const Graph *graph);

// build.c

typedef struct Builder {
    Retrace retrace;
    Arena *arena;
    Table sources, masks; // that have been built
} Builder;

// A tensor of bools that broadcasts to `sizes`, and has their rank.
Value build_mask(Builder *b, Mask mask, const Dims *sizes);
