// Code generation for one vector of elements: their types in registers, loads and stores, and statements.
#pragma once

#include "jit/kernels/emitter.h"

// convert.c

// In registers a bool is a mask and a half-precision real is an F32.
Element register_element(sj_dtype dtype);
Element memory_element(sj_dtype dtype);
Ref decode(Ref stored, sj_dtype dtype);
Ref encode(Ref value, sj_dtype dtype);
// Emits the conversion that element_convert does in the reference evaluator.
Ref convert(Ref value, sj_dtype from, sj_dtype to);

// lanes.c

// Neighbouring positions of one loop, which are computed together.
typedef struct Lanes {
    int count;
    Ref valid; // in a tail: how many of them exist, at least 1; else NULL
} Lanes;

// The mask of the valid lanes, or NULL if all are valid.
Ref lanes_mask(Lanes lanes);
// Lane i is `stride` * i elements after `pointer`, plus lane i of `indirect`, which may be NULL. A value that
// is the same in all lanes is a scalar. Reads may be hoisted, as by ssa_read.
Ref read_lanes(Ref pointer, sj_dtype dtype, Lanes lanes, Ref stride, Ref indirect);
void write_lanes(Ref value, Ref pointer, sj_dtype dtype, Lanes lanes, Ref stride);

// A vectorized loop over [from, below).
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

// The generator's current position in a kernel's loop nest.
typedef struct Position {
    Emitter *e;
    Ref index[SJ_MAX_RANK]; // NULL for a loop that has not been entered
    int vector_loop;        // -1 if there is none
    Lanes lanes;
    Vec(Forwarded) forwarded; // what the statements so far have stored here
} Position;

Ref emit_expr(Position *at, const Expr *expr);
void emit_write(Position *at, const Access *access, Ref value);
// Emits the kernel's statements, except its routine. If statement i is a reduction, it adds to
// accumulators[i].
void emit_statements(Position *at, Mutable *const *accumulators);
// Whether the kernel has conditional stores.
bool stores_sparsely(const Kernel *kernel);
// Prefetches the targets of the conditional stores that will run at this position, which is ahead of the
// loop.
void emit_look_ahead(Position *at);
// Prefetches the first lines of what it reads along the vector loop. Hardware takes over from there.
void emit_prefetch_row(Position *at, const Expr *expr);
// A routine calls this with a finished element of its first output. It emits the fused statements, and stores
// the element unless it is virtual.
void emit_epilogue(Position *at, Ref value);
// What that reads and writes in memory: one affine access for each buffer.
Accesses epilogue_accesses(Arena *arena, const Kernel *kernel);

// The vector width and tail handling for one loop of the kernel. The caller fills in the range.
Sweep sweep_for(const Emitter *e, int loop);
