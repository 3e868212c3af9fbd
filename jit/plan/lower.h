// From a graph to statements: what the lowering of a primitive is written with.
//
// Each node gets an expression over its own dimensions. Pointwise nodes are inlined into their users, and
// views restride their operand's expression. A node is stored only where a user needs memory, or where
// inlining would repeat its work.
#pragma once

#include "jit/plan/plan.h"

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

// A number or a tensor, over its own dimensions.
const Expr *lowered(Lowerer *l, Value value);
// The same, broadcast to `sizes`.
const Expr *lowered_over(Lowerer *l, Value value, const Dims *sizes);
// A tensor in memory, with whatever strides it has.
MemRef lowered_in_memory(Lowerer *l, Value tensor);
// A tensor in memory, with the strides of its type.
MemRef lowered_as_typed(Lowerer *l, Value tensor);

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

// reduce.c. Splits a long reduction in two stages, so that threads can share it.
void add_reduction(Lowerer *l, Statement statement);

// packing.c. Once the nodes are lowered.
void share_packings(Lowerer *l);

const Sym *node_sym(const Node *node, Value static_number);
