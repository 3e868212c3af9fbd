// Lets a routine interleave the two halves of its result itself, where a concatenation would copy them so.
//
// A Fourier transform gives real parts and then imaginary ones, and a complex tensor holds them in pairs.
#include "jit/plan/plan.h"

typedef struct Users {
    const Statement *halves[2]; // the copies of each, to every other element of their target
    int count;                  // of all accesses to the buffer, but for the routine's own
    int writers;
    bool follows_failure; // whether a check or a host call comes after the routine
} Users;

// The half of `source` that the statement copies to its places among pairs, or -1.
static int half_copied(const Statement *store, const MemRef *source) {
    if (store->kind != STATEMENT_STORE || store->condition || store->sizes.rank != 1 ||
        !expr_is_plain_load(store->value))
        return -1;
    const Access *from = store->value->access, *to = &store->target;
    const Sym *count = source->access.strides.at[0];
    if (from->buffer != source->access.buffer || from->buffer->dtype != to->buffer->dtype || to->indirect ||
        !sym_same(store->sizes.at[0], count) || !sym_is(from->strides.at[0], 1) ||
        !sym_is(to->strides.at[0], 2))
        return -1;
    for (int half = 0; half < 2; half++)
        if (sym_is(to->offset, half) && sym_same(from->offset, sym_scale(count, half))) return half;
    return -1;
}

static Users users_of(const Plan *plan, const Statement *routine, const Buffer *buffer) {
    SCRATCH_ARENA(scratch);
    Users users = {0};
    bool is_later = false;
    FOR_EACH (item, plan->statements) {
        const Statement *statement = *item;
        Accesses accesses = statement_accesses(scratch, statement);
        FOR_EACH (memref, statement->inputs) PUSH(scratch, accesses, &memref->access);
        FOR_EACH (access, accesses) users.count += (*access)->buffer == buffer;
        users.writers += statement->target.buffer == buffer;
        FOR_EACH (memref, statement->outputs) users.writers += memref->access.buffer == buffer;
        int half = half_copied(statement, routine->outputs.items);
        if (half >= 0) users.halves[half] = statement;
        users.follows_failure |= is_later && statement_can_fail(statement);
        is_later |= statement == routine;
    }
    return users;
}

static void interleave(Plan *plan, Statement *routine) {
    Access *result = &routine->outputs.items[0].access;
    Users users = users_of(plan, routine, result->buffer);
    const Statement *const *halves = users.halves;
    if (result->buffer->kind != BUFFER_TEMPORARY || users.count != 2 || users.writers != 1 || !halves[0] ||
        !halves[1] || halves[0]->target.buffer != halves[1]->target.buffer)
        return;
    // The target is now written earlier, so nothing may see what it held before.
    Buffer *target = halves[0]->target.buffer;
    Users others = users_of(plan, routine, target);
    if (others.writers != 2 || (target->kind == BUFFER_INPUT && (others.count != 2 || users.follows_failure)))
        return;

    result->buffer = target;
    result->strides.at[0] = sym_int(result->offset->table, 1);
    for (int d = 1; d < result->strides.rank; d++)
        result->strides.at[d] = sym_scale(result->strides.at[d], 2);
    int kept = 0;
    FOR_EACH (statement, plan->statements)
        if (*statement != halves[0] && *statement != halves[1]) plan->statements.items[kept++] = *statement;
    plan->statements.count = kept;
}

void plan_interleave(Plan *plan) {
    for (int i = 0; i < plan->statements.count; i++) {
        Statement *statement = plan->statements.items[i];
        if (statement->routine && statement->routine->can_interleave) interleave(plan, statement);
    }
}
