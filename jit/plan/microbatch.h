// Where the batch dimension is in a plan's buffers and loops. batch_axes.c finds it, and microbatch.c uses
// it.
//
// The batch has `size` samples. A buffer has a *pitch* if sample b's elements are the runs of that length at
// b * pitch, after any multiple of size * pitch: [batch, features] has one run, and [time, batch, features]
// one for each time.
#pragma once

#include "jit/plan/plan.h"

enum { NO_LOOP = -1 };

typedef struct BufferAxis {
    const Sym *pitch; // NULL if none is known
    bool stays_whole; // if not, and it has a pitch, each micro-batch gets a buffer of its own
} BufferAxis;

// The loop of a statement that runs over the batch, as [outer, batch, inner]. Only a routine's has an `outer`
// other than 1.
typedef struct LoopAxis {
    int loop; // or NO_LOOP, and then the statement runs once, on buffers that stay whole
    const Sym *outer, *inner;
    bool is_refused;
} LoopAxis;

typedef struct BatchAxes {
    const Sym *size;
    BufferAxis *buffers;  // by id
    LoopAxis *statements; // by position
} BatchAxes;

// Follows the batch from one dimension of an input. It may put a statement's outer runs in a loop of their
// own.
BatchAxes find_batch_axes(Arena *arena, Plan *plan, const Buffer *input, const Sym *size, const Sym *pitch);

static inline bool is_divided(const BatchAxes *axes, const Buffer *buffer) {
    return buffer && axes->buffers[buffer->id].pitch && !axes->buffers[buffer->id].stays_whole;
}

// An access of a statement, or one of its routine's memrefs.
typedef struct BatchOperand {
    const Access *access;
    const Dims *sizes;
    int memref; // counts the inputs and then the outputs; -1 for an access
    bool writes;
} BatchOperand;

typedef Vec(BatchOperand) BatchOperands;

BatchOperands batch_operands(Arena *arena, const Statement *statement);
// The operand's dimension that moves with that loop of the statement, or -1.
int dim_along(const Statement *statement, const BatchOperand *operand, int loop);
// The terms of an offset that are a multiple of `period`, divided by it.
const Sym *whole_periods(const Sym *offset, const Sym *period);
