// Computing a part of a graph for other rows than it has: for a few at a time, or for those of all the turns
// of a loop at once.
//
// The rows are counted in *units*: single rows, or whole samples where something slices their positions. A
// tensor has the units in its leading dimensions, so a block of them is a range of its elements in row-major
// order, whatever its sizes are.
//
//     roles.c   which nodes keep to their rows
//     block.c   such a node for one block
//     heads.c   the pass that takes a wide product and its loss a block at a time
//     turns.c   what a loop's body does with its rows
//     reuse.c   what a later loop takes from an earlier one
//     loops.c   the pass that gives each block of a loop's rows all its turns
#pragma once

#include "lib/passes/retrace.h"

typedef enum Role {
    ROLE_BEFORE,     // it does not depend on the rows
    ROLE_ROWS,       // each of its blocks needs only the same block of its operands
    ROLE_TRANSPOSED, // the same, as a matrix with the rows in its columns
    ROLE_TOTAL,      // a sum over the rows, to which each block adds
    ROLE_AFTER,      // it needs all the blocks
} Role;

typedef struct Rows {
    const Sym *units;
    Role *roles; // by node id
} Rows;

static inline bool is_in_blocks(Role role) {
    return role != ROLE_BEFORE && role != ROLE_AFTER;
}

static inline Role role_of(const Rows *rows, Value value) {
    return value.kind == VALUE_NODE ? rows->roles[value.node->id] : ROLE_BEFORE;
}

// roles.c

bool is_matrix_product(const Node *node);
bool only_reshapes(Value value);
// How many leading dimensions hold the units; 0 if they cannot.
int leading_dims(const Rows *rows, const Dims *sizes);
// Whether the operator leaves its operands' leading dimensions as they are.
bool keeps_rows(const Rows *rows, const Node *node, const Slots *operands);
// From the roles of its operands.
Role find_role(const Rows *rows, const Node *node, const Slots *operands);

// block.c

typedef struct Block Block;
struct Block {
    const Rows *rows;
    Trace *t;
    const Sym *count; // of units
    Value *values;    // by old node id, with the leading dimensions merged into one
    Retrace *before;  // has the nodes of ROLE_BEFORE, perhaps in another trace
    // Brings one of those into the block. It has all the units along `dim`, unless that is NO_ROWS.
    Value (*import)(Block *block, Value whole, int dim);
};

enum { NO_ROWS = -1 };

// Unlike aten.reshape, it adds no guards to find out whether a view would do.
Value reshaped(Trace *t, Value x, Dims sizes);
Dims block_sizes(const Block *block, const Dims *whole);
// The block's part of an old value of these sizes.
Value block_rows(Block *block, Value old, const Dims *sizes);
// Adds the block's part of a node whose operands it has. A total is in the dtype of its arithmetic.
Value block_of(Block *block, const Node *node);
