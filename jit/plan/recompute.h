// What recompute.c and its analysis share. A position is an index in the kernels' first order.
#pragma once

#include "jit/plan/plan.h"

enum { NEVER = -1, FOREVER = INT32_MAX };

static inline int64_t buffer_bytes(const Buffer *buffer) {
    return buffer->count->hint.integer * (int64_t)sj_dtype_size(buffer->dtype);
}

// order.c

// An order of the kernels that keeps few temporaries live. kernel_split must have run on each.
Kernels kernels_in_frugal_order(Arena *arena, const Plan *plan);

// lineage.c

// How a buffer comes to be, and when it is used.
typedef struct Lineage {
    Vec(int) writers, users; // positions in rising order; a writer is a user too
    // The last position ahead of which running its writers again gives the same contents, or NEVER.
    int repeatable_until;
} Lineage;

// By buffer id.
Lineage *find_lineages(Arena *arena, const Plan *plan, const Kernels *order);
// The first of `positions` from `position` on, or FOREVER.
int next_position(const int *positions, int count, int position);

// The access through which a statement writes what could stay in registers, or NULL.
const Access *elidable_store(const Statement *statement);

// A copy of the kernel, whose temporaries are `renamed`, by id. It drops its stores to those that are NULL
// there. Only its statements and its traits are filled in.
Kernel *kernel_copy(Plan *plan, const Kernel *kernel, Buffer *const *renamed);
