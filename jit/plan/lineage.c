// Which temporaries can be computed again by running their kernels once more, and the copies of kernels that
// do so.
#include "jit/plan/recompute.h"

int next_position(const int *positions, int count, int position) {
    int low = 0, high = count;
    while (low < high) {
        int middle = (low + high) / 2;
        positions[middle] < position ? (low = middle + 1) : (high = middle);
    }
    return low < count ? positions[low] : FOREVER;
}

const Access *elidable_store(const Statement *statement) {
    if (statement->kind == STATEMENT_STORE) return &statement->target;
    return statement->routine && statement->routine->takes_epilogue ? &statement->outputs.items[0].access
                                                                    : NULL;
}

static bool only_stores_to(const Kernel *kernel, const Buffer *buffer) {
    SCRATCH_ARENA(scratch);
    FOR_EACH (entry, kernel->statements) {
        const Statement *statement = *entry;
        Accesses accesses = statement_accesses(scratch, statement);
        FOR_EACH (memref, statement->inputs) PUSH(scratch, accesses, &memref->access);
        FOR_EACH (memref, statement->outputs) PUSH(scratch, accesses, &memref->access);
        FOR_EACH (access, accesses)
            if ((*access)->buffer == buffer && *access != elidable_store(statement)) return false;
    }
    return true;
}

// Whether the kernel can run again for the sake of `wanted`, with no other effect.
static bool is_repeatable(const Lineage *lineages, const Kernel *kernel, const Buffer *wanted) {
    if (kernel->can_fail || kernel->commits) return false;
    FOR_EACH (statement, kernel->statements)
        if ((*statement)->kind == STATEMENT_HOST || (*statement)->condition) return false;
    FOR_EACH (use, kernel->uses) {
        const Buffer *other = use->buffer;
        if (!use->writes || other == wanted) continue;
        if (other->kind != BUFFER_TEMPORARY) return false;
        if (lineages[other->id].writers.count > 1 && !only_stores_to(kernel, other)) return false;
    }
    return true;
}

// The last position at which the contents that the kernel at `position` read in a buffer are still there, or
// can be computed again.
static int readable_until(const Lineage *lineages, const Buffer *buffer, int position) {
    const Lineage *lineage = &lineages[buffer->memory];
    int overwritten = next_position(lineage->writers.items, lineage->writers.count, position);
    if (buffer->kind != BUFFER_TEMPORARY || overwritten != FOREVER) return overwritten;
    return MAX(LAST(lineage->users), lineage->repeatable_until);
}

static int repeatable_until(const Lineage *lineages, const Kernels *order, const Buffer *buffer) {
    const Lineage *lineage = &lineages[buffer->id];
    // No other kernel may read the buffer between its writers, since that kernel's result might be needed to
    // remake it.
    if (lineage->users.items[lineage->writers.count - 1] != LAST(lineage->writers)) return NEVER;
    int until = FOREVER;
    FOR_EACH (position, lineage->writers) {
        const Kernel *writer = order->items[*position];
        if (!is_repeatable(lineages, writer, buffer)) return NEVER;
        FOR_EACH (use, writer->uses)
            if (!use->writes) until = MIN(until, readable_until(lineages, use->buffer, *position));
    }
    return until;
}

Lineage *find_lineages(Arena *arena, const Plan *plan, const Kernels *order) {
    Lineage *lineages = NEW_ARRAY(arena, Lineage, plan->buffers.count);
    for (int position = 0; position < order->count; position++) {
        FOR_EACH (use, order->items[position]->uses) {
            Lineage *lineage = &lineages[use->buffer->memory];
            lineage->repeatable_until = NEVER;
            PUSH(arena, lineage->users, position);
            if (use->writes) PUSH(arena, lineage->writers, position);
        }
    }
    for (int position = 0; position < order->count; position++) {
        FOR_EACH (use, order->items[position]->uses) {
            Lineage *lineage = &lineages[use->buffer->id];
            if (use->writes && use->buffer->kind == BUFFER_TEMPORARY && LAST(lineage->writers) == position)
                lineage->repeatable_until = repeatable_until(lineages, order, use->buffer);
        }
    }
    return lineages;
}

static bool rename_buffer(Access *access, const void *renamed) {
    Buffer *replacement = access->buffer ? ((Buffer *const *)renamed)[access->buffer->id] : NULL;
    if (replacement) access->buffer = replacement;
    return true;
}

static MemRef *copy_memrefs(Arena *arena, const MemRef *memrefs, int count, Buffer *const *renamed) {
    MemRef *copies = arena_copy(arena, memrefs, count * sizeof *memrefs);
    for (int i = 0; i < count; i++) access_restride(arena, &copies[i].access, rename_buffer, renamed);
    return copies;
}

Kernel *kernel_copy(Plan *plan, const Kernel *kernel, Buffer *const *renamed) {
    Arena *arena = plan->arena;
    Kernel *copy = NEW(arena, Kernel, plan->kernels.count, .sizes = kernel->sizes, .ordered = kernel->ordered,
                       .can_fail = kernel->can_fail, .commits = kernel->commits);
    FOR_EACH (entry, kernel->statements) {
        Statement *statement = arena_copy(arena, *entry, sizeof **entry);
        const Access *store = elidable_store(statement);
        statement->is_virtual |=
            store && store->buffer->kind == BUFFER_TEMPORARY && !renamed[store->buffer->id];
        statement_restride(arena, statement, &(*entry)->sizes, rename_buffer, renamed);
        statement->inputs.items =
            copy_memrefs(arena, statement->inputs.items, statement->inputs.count, renamed);
        statement->outputs.items =
            copy_memrefs(arena, statement->outputs.items, statement->outputs.count, renamed);
        PUSH(arena, copy->statements, statement);
    }
    return copy;
}
