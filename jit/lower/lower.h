// Lowering turns a graph into statements. This header has the functions that each primitive's lowering uses.
//
// Each node gets an expression over its own dimensions. Pointwise nodes are inlined into their users, and
// views restride their operand's expression. A node is stored only where a user needs memory, or where
// inlining would repeat its work.
#pragma once

#include "jit/lower/passes.h"

typedef struct Lowerer Lowerer;

typedef struct Lowering {
    const char *name; // of the operator
    // Returns the node's expression. For a node with several results it returns NULL, and each result is
    // found through its storage.
    const Expr *(*lower)(Lowerer *l, const Node *node);
    // A view has these in place of `lower`: one maps its operand's strides to its own, and one gives the
    // offset that it adds.
    Restride *view; // `how` is the node
    const Sym *(*shift)(const Node *node, const Dims *operand_strides);
    bool waits; // it reads its first operand, and only waits for the others
} Lowering;

// NULL if there is none. primitives.c has the table.
const Lowering *lowering_of(const Op *op);

Plan *lowerer_plan(Lowerer *l);
Advice advice_for(const Lowerer *l, const Node *node);

static inline Arena *arena_of(Lowerer *l) {
    return lowerer_plan(l)->arena;
}

static inline const Sym *integer(const Node *node, int64_t value) {
    return sym_int(node->type->offset->table, value);
}

static inline const Dims *operand_sizes(const Node *node) {
    return &type_of(node->args.items[0])->sizes;
}

const Expr *apply_pointwise(Lowerer *l, const Op *op, const Expr *const *operands);
#define APPLY(l, name, ...) apply_pointwise(l, op_named(name), (const Expr *[]){__VA_ARGS__})

// The expression for a number or a tensor, with one loop for each of its dimensions.
const Expr *lowered(Lowerer *l, Value value);
// The same, broadcast to `sizes`.
const Expr *lowered_over(Lowerer *l, Value value, const Dims *sizes);
// A tensor in memory, with whatever strides it has.
MemRef lowered_in_memory(Lowerer *l, Value tensor);
// A tensor in memory, with the strides of its type.
MemRef lowered_as_typed(Lowerer *l, Value tensor);
// A row or column of bools as a list of indices, in the format of listing_routine.
MemRef lowered_as_list(Lowerer *l, Value mask);

// The memory for a new tensor that a statement is about to write, with the strides of its type.
MemRef result_memref(Lowerer *l, const Type *type);
// The same, for a tensor that is computed from `source` elementwise or by reduction. A temporary may take the
// memory order of the tensors that `source` loads.
MemRef result_memref_like(Lowerer *l, const Type *type, const Expr *source);
// The same, for a node of which `part` is a part. A temporary may take the memory order of what that loads.
MemRef result_memref_around(Lowerer *l, const Node *node, Value part);
// The same, initialised with `operand`'s values. It reuses the operand's memory where the node is its only
// user.
MemRef result_memref_from(Lowerer *l, const Node *node, Value operand);
MemRef temporary_memref(Lowerer *l, sj_dtype dtype, const Dims *sizes, const Dims *strides);

// Appends a statement to the plan, with its loops normalised. One with no iterations is dropped.
void add_statement(Lowerer *l, Statement statement);
void add_store(Lowerer *l, const Node *node, const MemRef *target, const Expr *value);
// Adds a routine that writes the node's result tensors, and returns the value for `Lowering.lower` to return.
const Expr *add_routine(Lowerer *l, const Node *node, const Routine *routine, const MemRef *inputs,
                        int count);

// layout.c

// Whether the access broadcasts along no dimension.
bool access_is_whole(const Access *access, const Dims *sizes);
// The strides for a tensor that is computed from `source`: the type's order if one of its loads has that, and
// else the first load's.
Dims suitable_strides(const Type *type, const Expr *source);
// The strides for a tensor with this part: the type's, unless storing the part would then transpose it.
Dims strides_around(const Type *type, const Dims *part_sizes, const Expr *part);

// sums.c

// A sum that threads may share, as pieces with partial results of their own.
typedef struct LongSum {
    int64_t terms, shortest; // `shortest` is the fewest terms that repay writing a partial result
    int64_t units, wanted;   // the parallel units that the unsplit sum has, and how many are enough
    const Sym *outermost;    // its outermost size, which the pieces should divide; may be NULL
    int64_t longest;         // the most terms whose operands a chain can keep in cache; 0 for any number
} LongSum;

// The number of pieces to split the sum into; 1 if it stays whole.
int64_t piece_count(Lowerer *l, LongSum sum);
// Memory like `result` for each piece, along a new first dimension.
MemRef partial_results(Lowerer *l, const MemRef *result, int64_t pieces);
// Sums `terms`, which range over `sizes`, into the dimensions that `result` has.
void add_sum(Lowerer *l, const Node *node, const MemRef *result, const Dims *sizes, const Expr *terms);
// Adds a reduction, which is split into pieces if it is long.
void add_reduction(Lowerer *l, Statement statement);
MemRef with_outer_dim(MemRef memref, const Sym *size, const Sym *stride);

// parts.c

const Expr *lower_concatenate(Lowerer *l, const Node *node);
const Expr *lower_overwrite(Lowerer *l, const Node *node);

// products.c

const Expr *lower_product(Lowerer *l, const Node *node);
const Expr *lower_masked_product(Lowerer *l, const Node *node);
const Expr *lower_piecewise_product(Lowerer *l, const Node *node);
const Expr *lower_grouped_product(Lowerer *l, const Node *node);
const Expr *lower_contract(Lowerer *l, const Node *node);
const Expr *lower_depthwise(Lowerer *l, const Node *node);
const Expr *lower_depthwise_filter(Lowerer *l, const Node *node);
const Expr *lower_attend(Lowerer *l, const Node *node);
const Expr *lower_attend_backward(Lowerer *l, const Node *node);

// linalg.c

const Expr *lower_substitute(Lowerer *l, const Node *node);
const Expr *lower_cholesky(Lowerer *l, const Node *node);
const Expr *lower_lu(Lowerer *l, const Node *node);
const Expr *lower_householder(Lowerer *l, const Node *node);
const Expr *lower_pivot_order(Lowerer *l, const Node *node);

// loop.c

const Expr *lower_loop(Lowerer *l, const Node *node);

// packing.c. It runs after all nodes are lowered.
void share_packings(Lowerer *l);

const Sym *node_sym(const Node *node, Value static_number);
