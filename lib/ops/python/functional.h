// What the functions of torch.nn.functional share. Dynamo's graphs call them as the user did.
//
// None becomes a node of a typed graph: each stands for the ATen operators that PyTorch's Python calls.
#pragma once

#include "lib/ops/nn/nn.h"

#define FUNCTIONAL(name, parameters) \
    COMPOSITE(functional_##name, "functional::" #name "(" parameters ") -> Tensor", .traits = OP_INLINE)

// One that passes its arguments on, by name, to the ATen operator `aten_name`.
#define FORWARDS(name, parameters, aten_name)                                                           \
    OPERATOR(functional_##name, "functional::" #name "(" parameters ") -> Tensor", .traits = OP_INLINE, \
             .compose = forward_by_name, .base = "aten." aten_name)
Compose forward_by_name;

// The argument of that name; None if the operator has none.
Value argument_named(const Op *op, const Value *args, const char *name);
// The place of a string among `choices`, which has spaces between them.
int choice_among(Trace *t, Value string, const char *choices);
// ATen's number for a loss's reduction, which the older `size_average` and `reduce` prevail over.
Value reduction_of(Trace *t, const Op *op, const Value *args);
