// Symbolic sizes and strides, and the geometry of strided layouts.
#pragma once

#include "lib/sym/sym.h"

// One expression for each dimension of a tensor or a loop nest.
typedef struct Dims {
    int rank;
    const Sym *at[SJ_MAX_RANK];
} Dims;

// Dimensions from the outermost in memory to the innermost.
typedef struct Order {
    int rank;
    int at[SJ_MAX_RANK];
} Order;

// A set of dimensions, one bit each.
typedef uint32_t DimSet;

static inline bool dim_in(DimSet set, int dim) {
    return set >> dim & 1;
}

void dims_push(Dims *dims, const Sym *sym);
void dims_insert(Dims *dims, int position, const Sym *sym);
void dims_remove(Dims *dims, int position);
Dims dims_filled(int rank, const Sym *sym);
Dims dims_permuted(const Dims *dims, const Order *order);
bool dims_same(const Dims *a, const Dims *b);  // adds no guard
bool dims_equal(const Dims *a, const Dims *b); // guards a true answer
// Whether any of them mentions a symbol that a node produces.
bool dims_are_produced(const Dims *dims);
const Sym *dims_product(SymTable *table, const Dims *dims);
void dims_hints(const Dims *dims, int64_t *hints);
void dims_evaluate(const Dims *dims, const Number *symbols, int64_t *values);
const char *dims_text(Arena *arena, const Dims *dims); // "[s0, 784]"

Order order_identity(int rank);
Order order_inverse(const Order *order);
// The order that the strides of several operands agree on; earlier operands prevail. Strides of 0 and
// dimensions of size 1 have no say.
Order order_of_strides(const Dims *sizes, const Dims *strides, int operand_count);

Dims strides_in_order(const Dims *sizes, const Order *order);
Dims strides_contiguous(const Dims *sizes);
// These two ignore dimensions of size 1, and add no guard.
bool strides_same(const Dims *sizes, const Dims *a, const Dims *b);
bool strides_are_dense(const Dims *sizes, const Dims *strides);
// The condition under which two sets of strides give the same addresses.
const Sym *strides_agree(SymTable *table, const Dims *sizes, const Dims *a, const Dims *b);
// Whether distinct positions are sure to have distinct addresses, by the hints and with guards.
bool strides_are_injective(const Dims *sizes, const Dims *strides);
// The strides that read an operand as if it had been broadcast to `rank` dimensions.
Dims strides_broadcast(SymTable *table, const Dims *sizes, const Dims *strides, int rank);
// The number of elements from the first to the last, inclusive; 0 for an empty layout.
const Sym *strides_span(SymTable *table, const Dims *sizes, const Dims *strides);

// How to compare two sizes: sym_same, or sym_equal where a guard is acceptable.
typedef bool SymEquality(const Sym *a, const Sym *b);
bool sym_equal(const Sym *a, const Sym *b);

// The strides that show the same elements in the same order under other sizes, if there are any.
bool strides_reshape(SymTable *table, const Dims *sizes, const Dims *strides, const Dims *new_sizes,
                     SymEquality *equal, Dims *new_strides);
