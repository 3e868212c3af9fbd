// The part of a graph that can go through a wide product's result a block of rows at a time.
//
// The rows are counted in *units*: single rows, or whole samples where something slices their positions. A
// tensor of the region has the units in its leading dimensions, so a block is a range of its elements in
// row-major order, whatever its sizes are.
//
//     region.c  finds the region
//     split.c   the pass, which repeats it for each block
#pragma once

#include "lib/passes/retrace.h"

typedef enum Role {
    ROLE_BEFORE,     // it does not depend on the region
    ROLE_ROWS,       // each of its blocks needs only the same block of its operands
    ROLE_TRANSPOSED, // the same, as a matrix with the rows in its columns
    ROLE_EXIT,       // like ROLE_ROWS, but a narrow product, whose users take all its rows
    ROLE_TOTAL,      // a sum over the rows, to which each block adds
    ROLE_AFTER,      // it needs all the blocks
} Role;

typedef struct Region {
    const Node *head, *last; // the wide product, and the last node that a block has
    const Sym *units;
    Role *roles; // by node id
} Region;

static inline bool is_in_blocks(Role role) {
    return role != ROLE_BEFORE && role != ROLE_AFTER;
}

bool is_matrix_product(const Node *node);
// How many leading dimensions hold the units; 0 if they cannot.
int leading_dims(const Region *region, const Dims *sizes);
// Whether it has about as many elements as the head.
bool is_wide(const Region *region, const Node *node);
// False if some wide tensor is needed whole.
bool find_region(Arena *arena, const Graph *graph, const Node *head, Region *region);
