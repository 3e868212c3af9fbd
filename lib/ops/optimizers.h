// What the optimizer operators share.
//
// Their schemas start with tensor lists: the parameters, the gradients, then each state as torch.optim keeps
// it, with the step counts last. A rule describes the update of one parameter, and reads hyperparameters by
// their names in the schema, so that it serves our operator and ATen's fused ones alike.
#pragma once

#include "lib/ops/define.h"

enum { MAX_OPTIMIZER_STATES = 3 };

// A rule replaces `parameter` and the states that it uses.
typedef struct Update {
    const Op *op;
    const Value *args;
    Value parameter, grad; // the gradient is unscaled, and negated to maximize
    Value states[MAX_OPTIMIZER_STATES];
    Value step;           // the number of this step, from 1, as a run-time number; None where none is kept
    Value earlier_steps;  // the count before the operator, which a parameter that is listed twice sees twice
    bool decouples_decay; // whatever the arguments say
    Value rests;          // set by some rules: a number that is true if a gradient of 0 changes nothing
} Update;

typedef void UpdateRule(Trace *t, Update *u);

// The element of a one-element tensor, as a run-time number; anything else as it is.
Value as_number(Trace *t, Value x);
// The argument of that name, as a number; None if the schema has no such.
Value hyperparameter(Trace *t, const Update *u, const char *name);
// Whether it is there and not zero, with a guard. One that is computed at run time counts as on.
bool is_on(Trace *t, Value hyperparameter);
// A state that must have been given.
Value state_of(const Update *u, int index);

// Applies a rule to one parameter after another. ATen's fused operators are given step counts that already
// include this step, and compute half precision in f32; ours count the step, and round as unfused operators
// do. An operator that mutates gives nothing, and another a tuple of `result_count` lists.
Value update_all(Trace *t, const Op *op, const Value *args, UpdateRule *rule, bool is_fused,
                 int result_count);
