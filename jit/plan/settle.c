// Builds new contents of inputs in place.
//
// Lowering computes them in temporaries and copies those last. Where fusion cannot remove the copy, as after
// a scatter, the temporary can still be the input itself: if nothing reads the old contents, and nothing can
// fail once writing has begun. So an embedding's gradient is scattered straight into `.grad`.
#include "jit/plan/plan.h"

typedef struct Traffic {
    bool is_read;
    bool is_written_early; // before something that can fail, or by a routine, which would not wait for that
    int writers;
} Traffic;

static Traffic *survey(Arena *arena, const Plan *plan) {
    Traffic *traffic = NEW_ARRAY(arena, Traffic, plan->buffers.count); // by memory
    bool may_yet_fail = false;
    for (int i = plan->statements.count - 1; i >= 0; i--) {
        const Statement *statement = plan->statements.items[i];
        Accesses accesses = statement_accesses(arena, statement);
        FOR_EACH (tile, statement->inputs) PUSH(arena, accesses, &tile->access);
        FOR_EACH (access, accesses) {
            if (!(*access)->buffer) continue;
            Traffic *own = &traffic[(*access)->buffer->memory];
            bool writes = *access == &statement->target;
            own->is_read |= !writes;
            own->writers += writes;
            own->is_written_early |= writes && may_yet_fail;
        }
        FOR_EACH (tile, statement->outputs) traffic[tile->access.buffer->memory].is_written_early = true;
        may_yet_fail |= statement->kind == STATEMENT_CHECK || statement->kind == STATEMENT_HOST;
    }
    return traffic;
}

// Whether it copies all of a temporary, element for element, to all of an input.
static bool copies_whole(const Statement *store) {
    if (store->kind != STATEMENT_STORE || store->target.buffer->kind != BUFFER_INPUT ||
        !expr_is_plain_load(store->value))
        return false;
    const Access *from = store->value->access, *to = &store->target;
    const Sym *count = dims_product(to->offset->table, &store->sizes);
    return from->buffer->kind == BUFFER_TEMPORARY && from->buffer->dtype == to->buffer->dtype &&
           sym_same(from->buffer->count, count) && sym_same(to->buffer->count, count) &&
           sym_is(from->offset, 0) && sym_is(to->offset, 0) &&
           strides_same(&store->sizes, &from->strides, &to->strides);
}

static bool settle(const Traffic *traffic, const Statement *store) {
    if (!copies_whole(store)) return false;
    const Buffer *input = store->target.buffer;
    Buffer *temporary = store->value->access->buffer;
    const Traffic *old = &traffic[input->memory], *new = &traffic[temporary->memory];
    if (old->is_read || old->writers > 1 || new->is_written_early || new->writers < 2) return false;
    temporary->kind = BUFFER_INPUT;
    temporary->index = input->index;
    return true;
}

void plan_settle(Plan *plan) {
    SCRATCH_ARENA(scratch);
    const Traffic *traffic = survey(scratch, plan);
    int kept = 0;
    FOR_EACH (statement, plan->statements)
        if (!settle(traffic, *statement)) plan->statements.items[kept++] = *statement;
    plan->statements.count = kept;
}
