// Moves temporaries that never leave their chain into the threads' scratch.
//
// Such a buffer needs room for one block of rows only, and soon hands that on to another. So a long chain
// works in the same few cache lines for every block, and none of it is ever written back to memory.
#include "jit/plan/plan.h"

typedef struct Life {
    const Chain *chain; // the only one that uses it
    bool escapes;
    int64_t bytes; // of a block
    int64_t born;  // how many bytes the chain had written for a block when it was first used
    const Kernel *last;
} Life;

static void survey(Life *lives, const Kernel *kernel, int64_t *written) {
    const Chain *chain = kernel->chain;
    FOR_EACH (use, kernel->uses) {
        Life *life = &lives[use->buffer->id];
        const Sym *row = chain && chain->block && use->pitch ? row_bytes(kernel, use) : NULL;
        if (!row || !sym_is_constant(row) || row->hint.integer > LONGEST_WAIT_BYTES / chain->block) {
            life->escapes = true;
            continue;
        }
        int64_t bytes = row->hint.integer * chain->block;
        if (!life->chain) {
            *life = (Life){chain, life->escapes, bytes, *written};
            *written += bytes;
        }
        life->escapes |=
            life->chain != chain || life->bytes != bytes || *written - life->born > LONGEST_WAIT_BYTES;
        life->last = kernel;
    }
}

typedef struct Locals {
    Vec(Local) spare;
    int64_t bytes;
} Locals;

// Reuses the most recently freed place of this size, which is the likeliest to be in cache.
static int64_t take_place(Locals *locals, int64_t bytes) {
    for (int i = locals->spare.count - 1; i >= 0; i--) {
        Local place = locals->spare.items[i];
        if (place.bytes != bytes) continue;
        for (locals->spare.count--; i < locals->spare.count; i++)
            locals->spare.items[i] = locals->spare.items[i + 1];
        return place.offset;
    }
    // Each local takes an odd number of cache lines, so that equal offsets in buffers of equal size map to
    // different cache sets.
    int64_t offset = locals->bytes;
    locals->bytes += round_up(bytes, CACHE_LINE) | CACHE_LINE;
    return offset;
}

static void localize_chain(Plan *plan, const Life *lives, const Chain *chain) {
    SCRATCH_ARENA(scratch);
    Locals locals = {0};
    FOR_EACH (kernel, chain->kernels) {
        FOR_EACH (use, (*kernel)->uses) {
            Buffer *buffer = use->buffer;
            const Life *life = &lives[buffer->id];
            if (buffer->kind != BUFFER_TEMPORARY || life->escapes) continue;
            buffer->kind = BUFFER_LOCAL;
            buffer->index = plan->locals.count;
            PUSH(plan->arena, plan->locals, {take_place(&locals, life->bytes), life->bytes});
        }
        FOR_EACH (use, (*kernel)->uses)
            if (use->buffer->kind == BUFFER_LOCAL && lives[use->buffer->id].last == *kernel)
                PUSH(scratch, locals.spare, plan->locals.items[use->buffer->index]);
    }
    plan->local_bytes = MAX(plan->local_bytes, locals.bytes);
}

void plan_localize(Plan *plan) {
    SCRATCH_ARENA(scratch);
    Life *lives = NEW_ARRAY(scratch, Life, plan->buffers.count);
    int64_t written = 0;
    FOR_EACH (phase, plan->phases) {
        if (phase->host_call) survey(lives, phase->host_call, &written);
        FOR_EACH (chain, phase->chains)
            FOR_EACH (kernel, (*chain)->kernels) survey(lives, *kernel, &written);
    }
    FOR_EACH (phase, plan->phases)
        FOR_EACH (chain, phase->chains) localize_chain(plan, lives, *chain);
}
