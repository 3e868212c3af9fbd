// Records functions as inner graphs, for the operators that take graphs.
//
// A function runs in the trace itself, on stand-ins for its parameters, and its nodes are then moved into a
// graph of their own. So it may use any value of the trace: each such value becomes a further parameter.
#pragma once

#include "lib/trace/trace.h"

// `parameters` and the result are flat tuples.
typedef Value InnerBody(Trace *t, Value parameters, void *user);

typedef struct InnerFunction {
    const char *name;
    InnerBody *body;
    void *user;
    Value graph; // what was recorded
} InnerFunction;

// The graphs take values with the dtypes and sizes of those in the tuple `like`, which may hold None. After
// those they all take the values that this returns.
Value trace_inner_functions(Trace *t, Value like, InnerFunction *functions, int count);

// A tensor of which only the type is known. It is for a hidden trace, or as an item of `like`.
Value trace_stand_in(Trace *t, sj_dtype dtype, Dims sizes);

// Runs the function with nothing evaluated, and with no writes to the tensors that exist already.
Value trace_without_effects(Trace *t, InnerBody *body, Value parameters, void *user);
