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

// Which elements of one operand a node reads.
typedef struct Read {
    Mask region;  // the elements that its live results depend on
    Mask exposed; // if not all: the node also reads the elements outside it, which must hold `fill`
    double fill;
} Read;

typedef struct Facts {
    Mask support, need;
    struct Facts *items; // for a node with several results; a getitem uses its item's facts
    Read *reads;         // one for each node among its arguments; NULL if it has no rule, and so reads all
    Mask listed;         // of a product: a mask over the rows, or the depth, of what it has to multiply
    int listed_dim;      // of its first operand

    int earliness;   // if positive, it is computed from the inputs in that many cheap steps
    bool is_spatial; // it depends on an input with a dimension of positions, besides samples
    bool is_learned; // it depends on an input that the step writes to
    bool escapes;    // the caller sees its memory
    bool is_tested;  // a user compares it with minus infinity
} Facts;

typedef struct Analysis {
    Masks masks;
    Facts *facts;      // by node id
    int64_t long_side; // the argument of skip_rows
    int64_t most_rows; // the most rows of any product worth masking; a larger tensor is no row mask
} Analysis;

Facts *facts_of(const Analysis *a, const Node *node);
Mask live_elements(Analysis *a, const Facts *facts);

// sources.c

// Sets the node's earliness, is_spatial and is_learned from those of its operands, which must be set already.
void note_earliness(Analysis *a, const Node *node);
// The elements of `value`, broadcast to `sizes`, that may be nonzero; or that may be zero, if `is_nonzero` is
// false.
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
