// Operators that are not in the table: the leaf functions of a context, and names that nobody has defined.
#pragma once

#include <stepjit/leaf.h>

#include "lib/trace/table.h"

// An operator of the table or a leaf of the context, with or without "torch.ops."; NULL if there is none.
const Op *op_lookup(sj_context *context, const char *name);
const Op *op_in_context(sj_context *context, const char *name); // fails if there is none

// If `op` is the functional twin of a leaf function that writes to arguments, that function; else NULL. The
// twin's result is a pair: the function's own, and a tuple with the new contents of what it writes.
const Op *leaf_writer(const Op *op);

// For any operator that compiled code calls on the host.

// New storage for a result that is like this value.
const Type *host_result_type(Trace *t, Value like);
// An argument while it is evaluated, which lasts as long as the arena. If the callee writes to the value,
// `copy` is the type of what it gets in its place, and else NULL.
sj_data host_lend(Arena *arena, Value value, const Type *copy);

// Stands for a call of an unknown name with such arguments, keyed or not. It can be shown and rewritten; to
// run it is an error. As in PyTorch, a name that ends in an underscore is taken to write to its first
// argument.
const Op *op_unknown(Arena *arena, const char *name, const Value *args, int count);

// The arguments of a call of an unknown operator, with their keywords again.
Value as_written(Arena *arena, const Op *unknown, Value args);

// Whether two calls mean the same function. Unknown ones are told apart by name alone.
bool op_same(const Op *a, const Op *b);
