// Reverse-mode differentiation, as more nodes in the same trace.
//
// The tape holds each call that a gradient flows through, with its arguments and result. A write never spoils
// the tape: what it would change is copied first, and the copy is dropped if no gradient needs it. A write
// through a view gives the view's base a new history, and the other views catch up when they are next used.
#pragma once

#include "lib/trace/trace.h"

// The identity of a value for differentiation. A tensor gets a new one when it is written.
typedef struct Variable {
    int position; // the length of the tape when it was made
    bool is_leaf;
    Value accumulated; // of a leaf: by autograd_backward
} Variable;

typedef struct Record {
    const Op *op;
    Value args, result;
    sj_site site;
    const char *subject;
} Record;

// tape.c: what the tracer calls

bool autograd_tracks(Trace *t, const Op *op, Value args);
void autograd_before_write(Trace *t, const Op *op, Value args, bool is_tracked);
void autograd_after_call(Trace *t, const Op *op, Value args, Value result, bool is_tracked);
void autograd_make_leaf(Trace *t, Node *node);
// NULL if no gradient flows through it.
Variable *variable_of(Trace *t, Value value);

// backward.c

// The gradients of `outputs`, weighted by `seeds` of the same structure, for the tensors in `inputs`, in its
// structure; None where there is no path. They can be differentiated again if gradients are being recorded.
Value autograd_gradients(Trace *t, Value outputs, Value seeds, Value inputs);
// The seed for a one-element output; fails unless it has a history.
Value autograd_seed(Trace *t, Value output);
void autograd_backward(Trace *t, Value loss);
// The place of a leaf's accumulated gradient, which is None at first; NULL for any other tensor.
Value *autograd_grad(Trace *t, Value tensor);
