// An order of kernels that keeps few temporaries alive.
//
// It follows the program, with two changes. A kernel that frees as much as it allocates runs as soon as it
// can. One that depends on no other, such as a fill, runs only when the next kernel needs it.
#include "jit/plan/recompute.h"

enum { SMALL_PART = 16 }; // of the largest temporary

typedef struct Orderer {
    Arena *arena;
    int64_t small_bytes;
    Kernels order, ready;
    Kernels *dependents; // by kernel id
    int *awaited;        // by kernel id: how many non-source dependencies have yet to run; -1 once it has run
    int *users;          // by buffer id: how many of its users have yet to run
    bool *is_allocated;  // by buffer id
} Orderer;

// A source depends on no other kernel and writes only temporaries, so it can be delayed until it is needed.
static bool is_source(const Kernel *kernel) {
    FOR_EACH (use, kernel->uses)
        if (use->writes && use->buffer->kind != BUFFER_TEMPORARY) return false;
    return !kernel->after.count && kernel->statements.items[0]->kind != STATEMENT_HOST;
}

static int64_t growth_of(const Orderer *o, const Kernel *kernel) {
    int64_t bytes = 0;
    FOR_EACH (use, kernel->uses) {
        const Buffer *buffer = use->buffer;
        if (buffer->kind != BUFFER_TEMPORARY) continue;
        bytes += (!o->is_allocated[buffer->id] - (o->users[buffer->id] == 1)) * buffer_bytes(buffer);
    }
    return bytes;
}

// Appends a kernel to the order, after any source kernels that it still needs. Its other dependencies have
// run already.
static void append(Orderer *o, Kernel *kernel) {
    if (o->awaited[kernel->id] < 0) return;
    FOR_EACH (earlier, kernel->after) append(o, *earlier);
    o->awaited[kernel->id] = -1;
    PUSH(o->arena, o->order, kernel);
    FOR_EACH (use, kernel->uses) o->users[use->buffer->id]--, o->is_allocated[use->buffer->id] = true;
    if (is_source(kernel)) return;
    FOR_EACH (later, o->dependents[kernel->id])
        if (--o->awaited[(*later)->id] == 0) PUSH(o->arena, o->ready, *later);
}

// Appends each ready kernel that adds little to the live memory. A kernel of a later micro-batch must add
// nothing, since many small temporaries add up.
static void append_all_that_take_little(Orderer *o, int turn) {
    for (int count = -1; count != o->order.count;) {
        count = o->order.count;
        int kept = 0;
        for (int i = 0; i < o->ready.count; i++) {
            Kernel *kernel = o->ready.items[i];
            const Statement *first = kernel->statements.items[0];
            if (first->kind != STATEMENT_HOST &&
                growth_of(o, kernel) <= (first->turn > turn ? 0 : o->small_bytes))
                append(o, kernel);
            if (o->awaited[kernel->id] >= 0) o->ready.items[kept++] = kernel;
        }
        o->ready.count = kept;
    }
}

Kernels kernels_in_frugal_order(Arena *arena, const Plan *plan) {
    int kernels = plan->kernels.count, buffers = plan->buffers.count;
    Orderer o = {arena, .dependents = NEW_ARRAY(arena, Kernels, kernels),
                 .awaited = NEW_ARRAY(arena, int, kernels), .users = NEW_ARRAY(arena, int, buffers),
                 .is_allocated = NEW_ARRAY(arena, bool, buffers)};
    FOR_EACH (entry, plan->kernels) {
        Kernel *kernel = *entry;
        FOR_EACH (earlier, kernel->after) {
            PUSH(arena, o.dependents[(*earlier)->id], kernel);
            o.awaited[kernel->id] += !is_source(*earlier);
        }
        FOR_EACH (use, kernel->uses) {
            o.users[use->buffer->id]++;
            if (use->buffer->kind == BUFFER_TEMPORARY)
                o.small_bytes = MAX(o.small_bytes, buffer_bytes(use->buffer) / SMALL_PART);
        }
    }
    Kernels program = kernels_in_dependency_order(arena, plan);
    FOR_EACH (kernel, program) {
        if (is_source(*kernel) && o.dependents[(*kernel)->id].count) continue;
        append(&o, *kernel);
        append_all_that_take_little(&o, (*kernel)->statements.items[0]->turn);
    }
    return o.order;
}
