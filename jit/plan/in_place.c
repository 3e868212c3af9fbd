// In-place buffer assignment: builds the new contents of inputs in the inputs' own memory.
//
// Lowering computes them in temporaries and copies those last. Where fusion cannot remove the copy, as after
// a scatter or attention, the temporary can still be the input itself: if nothing reads the old contents, and
// nothing can fail once writing has begun. So an embedding's gradient is scattered straight into `.grad`. And
// a gradient that is to be clipped waits there for the norm.
#include "jit/plan/plan.h"

typedef struct Traffic {
    const Statement *last_reader, *first_writer;
    bool is_reduced;       // a reduction reads it, so no fusion can keep it out of memory
    bool is_written_early; // it is written before a check or a host call, which can fail
    bool is_bare_result;   // a routine writes it, and no store can be fused with that
    int writers;
} Traffic;

// Moves each check up to the statement that it has to follow: the last that writes what it reads, or that can
// fail. Otherwise the check of an embedding's indices in the backward pass would keep all gradients out of
// their inputs.
static void hoist_checks(Plan *plan) {
    SCRATCH_ARENA(scratch);
    Statement **statements = plan->statements.items;
    const Statement **writers = NEW_ARRAY(scratch, const Statement *, plan->buffers.count); // by memory
    for (int i = 0; i < plan->statements.count; i++) {
        Statement *own = statements[i];
        if (own->target.buffer) writers[own->target.buffer->memory] = own;
        FOR_EACH (output, own->outputs) writers[output->access.buffer->memory] = own;
        if (own->kind != STATEMENT_CHECK) continue;
        Accesses reads = statement_accesses(scratch, own);
        for (int at = i; at > 0; at--) {
            Statement *before = statements[at - 1];
            bool stays = statement_can_fail(before) || before->turn != own->turn;
            FOR_EACH (read, reads) stays |= (*read)->buffer && writers[(*read)->buffer->memory] == before;
            if (stays) break;
            statements[at] = before, statements[at - 1] = own;
        }
    }
}

static Traffic *survey(Arena *arena, const Plan *plan) {
    Traffic *traffic = NEW_ARRAY(arena, Traffic, plan->buffers.count); // by memory
    bool may_yet_fail = false;
    for (int i = plan->statements.count - 1; i >= 0; i--) {
        const Statement *statement = plan->statements.items[i];
        Accesses accesses = statement_accesses(arena, statement);
        FOR_EACH (memref, statement->inputs) PUSH(arena, accesses, &memref->access);
        FOR_EACH (access, accesses) {
            if (!(*access)->buffer) continue;
            Traffic *own = &traffic[(*access)->buffer->memory];
            bool writes = *access == &statement->target;
            if (writes) own->first_writer = statement;
            if (!writes && !own->last_reader) own->last_reader = statement;
            own->is_reduced |= !writes && statement->kind == STATEMENT_REDUCE;
            own->writers += writes;
            own->is_written_early |= writes && may_yet_fail;
        }
        may_yet_fail |= statement_can_fail(statement);
        FOR_EACH (memref, statement->outputs) {
            Traffic *own = &traffic[memref->access.buffer->memory];
            own->is_written_early |= may_yet_fail;
            own->is_bare_result |=
                statement->routine && !statement->routine->takes_epilogue && !statement->body;
        }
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

// A large temporary that `store` can overwrite, or NULL. `store` must be its last reader, and read each
// element at the position that it writes.
static Buffer *overwritable_source(const Plan *plan, const Traffic *traffic, const Statement *store) {
    const Buffer *made = store->target.buffer;
    if (store->kind != STATEMENT_STORE ||
        made->count->hint.integer * (int64_t)sj_dtype_size(made->dtype) < plan->target->large_bytes)
        return NULL;
    SCRATCH_ARENA(scratch);
    Accesses accesses = statement_accesses(scratch, store);
    FOR_EACH (access, accesses) {
        Access same_place = store->target;
        Buffer *source = same_place.buffer = (*access)->buffer;
        if (!source || source->kind != BUFFER_TEMPORARY || source->dtype != made->dtype) continue;
        const Traffic *own = &traffic[source->memory];
        if (own->is_reduced && own->last_reader == store && !own->is_written_early &&
            sym_same(source->count, made->count) && access_same(&store->sizes, *access, &same_place))
            return source;
    }
    return NULL;
}

static void move_into(Buffer *temporary, const Buffer *input) {
    temporary->kind = BUFFER_INPUT;
    temporary->index = input->index;
}

// Places the temporary that a write-back copies in the input's own memory, if that is safe. Returns true if
// the copy is then unnecessary.
static bool build_in_place(const Plan *plan, const Traffic *traffic, Statement *copy) {
    if (!copies_whole(copy)) return false;
    const Buffer *input = copy->target.buffer;
    Buffer *temporary = copy->value->access->buffer;
    const Traffic *old = &traffic[input->memory], *new = &traffic[temporary->memory];
    if (old->last_reader || old->writers > 1 || new->is_written_early) return false;
    if (new->writers > 1 || new->is_bare_result) {
        move_into(temporary, input);
        return true;
    }
    Buffer *source = new->writers ? overwritable_source(plan, traffic, new->first_writer) : NULL;
    if (!source) return false;
    move_into(source, input);
    copy->target.buffer = source; // so that the scheduler sees that it overwrites that buffer
    return false;
}

void plan_in_place(Plan *plan) {
    SCRATCH_ARENA(scratch);
    hoist_checks(plan);
    const Traffic *traffic = survey(scratch, plan);
    int kept = 0;
    FOR_EACH (statement, plan->statements)
        if (!build_in_place(plan, traffic, *statement)) plan->statements.items[kept++] = *statement;
    plan->statements.count = kept;
}
