// From a graph to statements: what the lowering of a primitive is written with.
//
// Each node gets an expression over its own dimensions. Pointwise nodes are inlined into their users, and
// views restride their operand's expression. A node is stored only where a user needs memory, or where
// inlining would repeat its work.
#pragma once

#include "jit/lower/passes.h"

typedef struct Lowerer Lowerer;

typedef struct Lowering {
    const char *name; // of the operator
    // Gives the node's expression; NULL if its value is a nest, whose tensors are found by their storages.
    const Expr *(*lower)(Lowerer *l, const Node *node);
    // Of a view, instead: how its dimensions index its operand's, and the offset that it adds.
    Restride *view; // `how` is the node
    const Sym *(*shift)(const Node *node, const Dims *operand_strides);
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

// A number or a tensor, over its own dimensions.
const Expr *lowered(Lowerer *l, Value value);
// The same, broadcast to `sizes`.
const Expr *lowered_over(Lowerer *l, Value value, const Dims *sizes);
// A tensor in memory, with whatever strides it has.
MemRef lowered_in_memory(Lowerer *l, Value tensor);
// A tensor in memory, with the strides of its type.
MemRef lowered_as_typed(Lowerer *l, Value tensor);
// A mask along one of its dimensions, as the list that listing_routine makes of it.
MemRef lowered_as_list(Lowerer *l, Value mask);

// The memory for a new tensor that a statement is about to write, with the strides of its type.
MemRef result_memref(Lowerer *l, const Type *type);
// The same for the elements of `source`, or its reductions. A temporary may be laid out like what that loads.
MemRef result_memref_like(Lowerer *l, const Type *type, const Expr *source);
// The same, holding `operand`'s values to begin with: its own memory, if the node is its only user.
MemRef result_memref_from(Lowerer *l, const Node *node, Value operand);
MemRef temporary_memref(Lowerer *l, sj_dtype dtype, const Dims *sizes, const Dims *strides);

// Normalises its loops, and drops it if they are empty.
void add_statement(Lowerer *l, Statement statement);
void add_store(Lowerer *l, const Node *node, const MemRef *target, const Expr *value);
// Adds a routine whose outputs are the tensors of the node's value, and gives what `lower` should.
const Expr *add_routine(Lowerer *l, const Node *node, const Routine *routine, const MemRef *inputs,
                        int count);

// sums.c

// A sum that threads may share, as pieces with partial results of their own.
typedef struct LongSum {
    int64_t terms, shortest; // the latter for a piece to be worth the traffic of its partial result
    int64_t units, wanted;   // that threads can share if it is not split, and that would be enough
    const Sym *outermost;    // its outermost size, which the pieces should divide; may be NULL
} LongSum;

// 1 if it stays whole.
int64_t piece_count(Lowerer *l, LongSum sum);
// Memory like `result` for each piece, along a new first dimension.
MemRef partial_results(Lowerer *l, const MemRef *result, int64_t pieces);
// Sums `terms`, which range over `sizes`, into the dimensions that `result` has.
void add_sum(Lowerer *l, const Node *node, const MemRef *result, const Dims *sizes, const Expr *terms);
// Splits it if it is long.
void add_reduction(Lowerer *l, Statement statement);
MemRef with_outer_dim(MemRef memref, const Sym *size, const Sym *stride);

// products.c

const Expr *lower_product(Lowerer *l, const Node *node);
const Expr *lower_masked_product(Lowerer *l, const Node *node);
const Expr *lower_piecewise_product(Lowerer *l, const Node *node);
const Expr *lower_contract(Lowerer *l, const Node *node);
const Expr *lower_attend(Lowerer *l, const Node *node);
const Expr *lower_attend_backward(Lowerer *l, const Node *node);

// packing.c. Once the nodes are lowered.
void share_packings(Lowerer *l);

const Sym *node_sym(const Node *node, Value static_number);
