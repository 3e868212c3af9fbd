// Elements in vectors: their registers, their memory, and the statements that compute them.
#pragma once

#include "jit/kernels/emitter.h"

// convert.c

// In registers a bool is a mask and a half-precision real is an F32.
Element register_element(sj_dtype dtype);
Element memory_element(sj_dtype dtype);
Ref decode(Ref stored, sj_dtype dtype);
Ref encode(Ref value, sj_dtype dtype);
// As element_convert does.
Ref convert(Ref value, sj_dtype from, sj_dtype to);

// lanes.c

// Neighbouring positions of one loop, which are computed together.
typedef struct Lanes {
    int count;
    Ref valid; // in a tail: how many of them exist, at least 1; else NULL
} Lanes;

// NULL if all are valid.
Ref lanes_mask(Lanes lanes);
// Lane i is `stride` * i elements after `pointer`, plus lane i of `indirect`, which may be NULL. A value that
// is the same in all lanes is a scalar. Reads may be hoisted, as by ssa_read.
Ref read_lanes(Ref pointer, sj_dtype dtype, Lanes lanes, Ref stride, Ref indirect);
void write_lanes(Ref value, Ref pointer, sj_dtype dtype, Lanes lanes, Ref stride);

typedef struct Sweep {
    Ref from, below;
    int lanes;
    bool is_exact; // the range is known to be whole vectors
    bool can_mask; // else the tail goes one element at a time
} Sweep;

// Emits `body` for the whole vectors of a range, and again for its tail.
typedef void SweepBody(void *context, Ref index, Lanes lanes);
void emit_sweep(Sweep sweep, SweepBody *body, void *context);

// elements.c

typedef struct Forwarded {
    const Access *access;
    Ref value;
} Forwarded;

// A place in a kernel's loops.
typedef struct Position {
    Emitter *e;
    Ref index[SJ_MAX_RANK]; // NULL for a loop that has not been entered
    int vector_loop;        // -1 if there is none
    Lanes lanes;
    Vec(Forwarded) forwarded; // what the statements so far have stored here
} Position;

Ref emit_expr(Position *at, const Expr *expr);
void emit_write(Position *at, const Access *access, Ref value);
// The kernel's statements but its routine. Reductions go into accumulators[i] for statement i.
void emit_statements(Position *at, Mutable *const *accumulators);
// Whether it has stores with a condition.
bool stores_sparsely(const Kernel *kernel);
// Asks memory for what those will change at this position, which the loop is yet to reach.
void emit_look_ahead(Position *at);
// For a routine that has finished an element of its first output: the other statements, and the store.
void emit_epilogue(Position *at, Ref value);

// How to sweep loop `loop` of the kernel, save for its range.
Sweep sweep_for(const Emitter *e, int loop);
