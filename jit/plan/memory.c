// Gives each temporary a region of the workspace.
//
// Threads are in step only between phases, so a temporary holds its region for whole phases. Within a chain,
// though, one thread does all the work of a row. There a new temporary can take the region of one that the
// chain no longer needs, if their rows coincide.
#include "jit/plan/plan.h"

enum { MOST_REGIONS_TRIED = 64 };

typedef Vec(Buffer *) Buffers;

// A temporary's uses in one phase.
typedef struct Stay {
    int phase;
    const Chain *chain;   // NULL unless all these uses are in one chain
    const Sym *row_bytes; // NULL unless all these uses divide the buffer into the same rows
} Stay;

typedef struct Life {
    Stay first, last;
    const Kernel *last_kernel;
    bool has_heir;
} Life;

typedef struct Allocator {
    Plan *plan;
    Arena *scratch;
    bool reuses;
    Life *lives;   // by buffer id
    Buffers spent; // temporaries whose last use in this phase has passed
} Allocator;

Buffer *plan_add_temporary(Plan *plan, sj_dtype dtype, const Sym *count) {
    int id = plan->buffers.count;
    PUSH(plan->arena, plan->buffers, NEW(plan->arena, Buffer, BUFFER_TEMPORARY, id, -1, dtype, count, id));
    return LAST(plan->buffers);
}

static void survey(Allocator *a, const Kernel *kernel, int phase) {
    FOR_EACH (use, kernel->uses) {
        Life *life = &a->lives[use->buffer->id];
        const Sym *bytes = kernel->chain && use->pitch ? row_bytes(kernel, use) : NULL;
        Stay *stay = &life->last;
        if (!life->last_kernel || stay->phase != phase) *stay = (Stay){phase, kernel->chain, bytes};
        if (stay->chain != kernel->chain) stay->chain = NULL;
        if (stay->row_bytes && !(bytes && sym_same(bytes, stay->row_bytes))) stay->row_bytes = NULL;
        if (!life->last_kernel || life->first.phase == phase) life->first = *stay;
        life->last_kernel = kernel;
    }
}

static const Sym *bytes_of(const Buffer *buffer) {
    return sym_scale(buffer->count, (int64_t)sj_dtype_size(buffer->dtype));
}

// Whether the kernel reads `old` only at the position where it then stores `heir`.
static bool overwrites_in_place(const Kernel *kernel, const Buffer *old, const Buffer *heir) {
    SCRATCH_ARENA(scratch);
    const Access *store = NULL;
    FOR_EACH (entry, kernel->statements) {
        const Statement *statement = *entry;
        FOR_EACH (memref, statement->inputs)
            if (memref->access.buffer == old) return false;
        if (statement->target.buffer != heir) continue;
        if (store || statement->kind != STATEMENT_STORE || statement->condition) return false;
        store = &statement->target;
    }
    if (!store || sj_dtype_size(old->dtype) != sj_dtype_size(heir->dtype) ||
        !sym_same(heir->count, dims_product(heir->count->table, &kernel->sizes)))
        return false;
    Access same_place = *store;
    same_place.buffer = (Buffer *)old;
    FOR_EACH (statement, kernel->statements) {
        Accesses accesses = statement_accesses(scratch, *statement);
        FOR_EACH (access, accesses)
            if ((*access)->buffer == old && !access_same(&kernel->sizes, *access, &same_place)) return false;
    }
    return true;
}

// Whether the kernel could store a result in place of a temporary that `reader` reads too.
static bool could_overwrite_for(const Kernel *kernel, const Kernel *reader) {
    FOR_EACH (old, reader->uses) {
        if (old->writes || old->buffer->kind != BUFFER_TEMPORARY) continue;
        bool reads = false;
        FOR_EACH (use, kernel->uses) reads |= use->buffer == old->buffer;
        FOR_EACH (heir, kernel->uses)
            if (reads && heir->writes && heir->buffer->kind == BUFFER_TEMPORARY &&
                sym_same(bytes_of(old->buffer), bytes_of(heir->buffer)) &&
                overwrites_in_place(kernel, old->buffer, heir->buffer))
                return true;
    }
    return false;
}

void chain_put_readers_first(Chain *chain) {
    Kernel **kernels = chain->kernels.items;
    for (int i = 1; i < chain->kernels.count; i++) {
        Kernel *earlier = kernels[i - 1], *reader = kernels[i];
        bool must_wait = !reader->statements.items[0]->routine;
        FOR_EACH (other, reader->after) must_wait |= *other == earlier;
        if (must_wait || !could_overwrite_for(earlier, reader)) continue;
        kernels[i - 1] = reader;
        kernels[i] = earlier;
    }
}

static bool can_take_over(const Allocator *a, const Kernel *kernel, const Buffer *old, const Buffer *heir) {
    const Life *life = &a->lives[old->id];
    const Stay *ending = &life->last, *beginning = &a->lives[heir->id].first;
    if (old->index < 0 || life->has_heir || !ending->chain || ending->chain != beginning->chain ||
        !sym_same(bytes_of(old), bytes_of(heir)))
        return false;
    bool has_same_rows =
        ending->row_bytes && beginning->row_bytes && sym_same(ending->row_bytes, beginning->row_bytes);
    return (has_same_rows || chain_is_whole(ending->chain)) &&
           (life->last_kernel != kernel || overwrites_in_place(kernel, old, heir));
}

static int region_for(Allocator *a, const Kernel *kernel, const Buffer *buffer) {
    for (int i = a->spent.count - 1; i >= MAX(0, a->spent.count - MOST_REGIONS_TRIED); i--) {
        const Buffer *old = a->spent.items[i];
        if (!can_take_over(a, kernel, old, buffer)) continue;
        a->lives[old->id].has_heir = true;
        return old->index;
    }
    PUSH(a->plan->arena, a->plan->regions, {sym_bound(bytes_of(buffer)), kernel->phase});
    return a->plan->regions.count - 1;
}

static void note_spent(Allocator *a, const Kernel *kernel, bool is_written) {
    FOR_EACH (use, kernel->uses)
        if (a->reuses && use->buffer->kind == BUFFER_TEMPORARY && use->writes == is_written &&
            a->lives[use->buffer->id].last_kernel == kernel)
            PUSH(a->scratch, a->spent, use->buffer);
}

static void allocate_for(Allocator *a, const Kernel *kernel, int phase) {
    note_spent(a, kernel, false);
    FOR_EACH (use, kernel->uses) {
        Buffer *buffer = use->buffer;
        if (buffer->kind != BUFFER_TEMPORARY) continue;
        if (buffer->index < 0) buffer->index = region_for(a, kernel, buffer);
        a->plan->regions.items[buffer->index].last_phase = phase;
    }
    note_spent(a, kernel, true);
}

static void visit_phase(Allocator *a, int p, void (*visit)(Allocator *a, const Kernel *kernel, int phase)) {
    const Phase *phase = &a->plan->phases.items[p];
    if (phase->host_call) visit(a, phase->host_call, p);
    FOR_EACH (chain, phase->chains)
        FOR_EACH (kernel, (*chain)->kernels) visit(a, *kernel, p);
}

void plan_memory(Plan *plan, bool reuse_enabled) {
    SCRATCH_ARENA(scratch);
    Allocator a = {plan, scratch, reuse_enabled, NEW_ARRAY(scratch, Life, plan->buffers.count)};
    for (int p = 0; p < plan->phases.count; p++) visit_phase(&a, p, survey);
    for (int p = 0; p < plan->phases.count; p++) {
        visit_phase(&a, p, allocate_for);
        a.spent.count = 0;
    }
}
