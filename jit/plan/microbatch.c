// Micro-batching: takes a few samples through the step at a time, so that temporaries hold only those.
//
// Statements that run over the batch are repeated for each micro-batch, and a sum over the batch becomes a
// running total. What needs all samples, as batch normalisation does, waits for the next *round*, in which
// the micro-batches go on from there. So the step computes what it did, but for the order of those sums.
#include "jit/plan/microbatch.h"

typedef Vec(int) Positions;

// The samples from `first` on. With a symbolic batch they may be fewer than `capacity`, or none.
typedef struct Microbatch {
    const Sym *first, *count, *capacity;
    bool is_last;
    Buffer **buffers; // by the id of a divided one
} Microbatch;

typedef struct Divider {
    Plan *plan;
    BatchAxes axes;
    Buffer **totals; // by position: the sum over the micro-batches so far
    int turn;
} Divider;

// Rounds

// Each round has two times: an even one for the statements that run once, and then an odd one for those that
// run for each micro-batch. A Clock belongs to one buffer.
typedef struct Clock {
    int written, read; // the first times at which a later statement can follow its writes and its reads
} Clock;

static bool is_barrier(const Statement *statement, bool follows_commit) {
    bool commits = statement->target.buffer && statement->target.buffer->kind == BUFFER_INPUT;
    return statement->kind == STATEMENT_HOST || is_conditional_loop(statement) ||
           (commits && !follows_commit);
}

// Gives the statements of each time. Host calls, conditional loops and writes to inputs stay after all that
// precedes them, and all that follows a produced size stays after that.
static Positions *arrange_in_rounds(Arena *arena, const Divider *d, int *time_count) {
    const Plan *plan = d->plan;
    Clock *clocks = NEW_ARRAY(arena, Clock, plan->buffers.count);
    Positions *by_time = NEW_ARRAY(arena, Positions, 2 * plan->statements.count + 2);
    int earliest = 0, latest = 0;
    bool follows_commit = false;
    for (int i = 0; i < plan->statements.count; i++) {
        const Statement *statement = plan->statements.items[i];
        bool is_repeated = d->axes.statements[i].loop != NO_LOOP;
        if (is_barrier(statement, follows_commit)) {
            earliest = latest + latest % 2;
            follows_commit = statement->target.buffer != NULL;
        }
        int time = statement->is_late ? MAX(earliest, latest - 1) : earliest;
        SCRATCH_ARENA(scratch);
        BatchOperands operands = batch_operands(scratch, statement);
        FOR_EACH (operand, operands) {
            Clock clock = clocks[operand->access->buffer->memory];
            if (!(operand->writes && statement->is_concat_part)) time = MAX(time, clock.written);
            if (operand->writes) time = MAX(time, clock.read);
        }
        time += time % 2 != is_repeated;
        FOR_EACH (operand, operands) {
            const Buffer *buffer = operand->access->buffer;
            int *done = operand->writes ? &clocks[buffer->memory].written : &clocks[buffer->memory].read;
            *done = MAX(*done, time + (is_repeated && !is_divided(&d->axes, buffer)));
        }
        latest = MAX(latest, time);
        if (statement_produces_size(statement)) earliest = time;
        PUSH(arena, by_time[time], i);
    }
    *time_count = latest + 1;
    return by_time;
}

// One statement for one micro-batch

typedef struct Narrowing {
    const Divider *d;
    const Microbatch *batch;
    LoopAxis axis;
    int dim;
} Narrowing;

static bool restride_narrow(Access *access, const void *how) {
    const Narrowing *n = how;
    if (!is_divided(&n->d->axes, access->buffer)) {
        const Sym *first = sym_mul(n->batch->first, n->axis.inner);
        if (n->dim >= 0) access->offset = sym_add(access->offset, sym_mul(first, access->strides.at[n->dim]));
        return true;
    }
    const Buffer *whole = access->buffer;
    const Sym *pitch = n->d->axes.buffers[whole->id].pitch;
    const Sym *period = sym_mul(n->d->axes.size, pitch), *new_period = sym_mul(n->batch->count, pitch);
    access->offset =
        sym_add(access->offset, sym_mul(whole_periods(access->offset, period), sym_sub(new_period, period)));
    for (int d = 0; d < access->strides.rank; d++) {
        const Sym *periods = sym_exact_div(access->strides.at[d], period);
        if (periods) access->strides.at[d] = sym_mul(periods, new_period);
    }
    Buffer **own = &n->batch->buffers[whole->id];
    if (!*own)
        *own = plan_add_temporary(n->d->plan, whole->dtype,
                                  sym_mul(sym_exact_div(whole->count, n->d->axes.size), n->batch->capacity));
    access->buffer = *own;
    return true;
}

static Statement *narrowed(const Divider *d, const Statement *whole, LoopAxis axis, const Microbatch *batch) {
    Arena *arena = d->plan->arena;
    Statement *part = arena_copy(arena, whole, sizeof *whole);
    Narrowing narrowing = {d, batch, axis, axis.loop};
    const Sym *size = sym_mul(sym_mul(axis.outer, batch->count), axis.inner);
    if (!whole->routine) {
        Dims sizes = whole->sizes;
        sizes.at[axis.loop] = size;
        statement_restride(arena, part, &sizes, restride_narrow, &narrowing);
        return part;
    }
    SCRATCH_ARENA(scratch);
    BatchOperands operands = batch_operands(scratch, whole);
    part->inputs.items = NEW_ARRAY(arena, MemRef, operands.count);
    part->outputs.items = part->inputs.items + part->inputs.count;
    FOR_EACH (operand, operands) {
        MemRef memref = {*operand->access, *operand->sizes};
        narrowing.dim = dim_along(whole, operand, axis.loop);
        restride_narrow(&memref.access, &narrowing);
        if (narrowing.dim >= 0) memref.sizes.at[narrowing.dim] = size;
        part->inputs.items[operand->memref] = memref;
    }
    part->sizes = part->outputs.items[0].sizes;
    return part;
}

static void append(const Divider *d, Statement *statement) {
    Plan *plan = d->plan;
    statement->turn = d->turn;
    if (statement->kind < STATEMENT_ROUTINE) statement_normalize(plan->arena, statement);
    PUSH(plan->arena, plan->statements, statement);
}

static bool sums_over(const Statement *statement, int loop) {
    if (statement->kind == STATEMENT_REDUCE) return dim_in(statement_ordered_loops(statement), loop);
    if (!statement->routine) return false;
    const MemRef *result = statement->outputs.items;
    return dim_along(statement, &(BatchOperand){&result->access, &result->sizes, statement->inputs.count},
                     loop) < 0;
}

static const Expr *load_from(Arena *arena, Access access, Buffer *buffer) {
    access.buffer = buffer;
    return expr_load(arena, access);
}

// Appends a sum for one micro-batch. It writes a buffer of its own, which a second statement combines with
// the total so far.
static void append_accumulation(const Divider *d, Statement *part, Buffer **total, bool is_last) {
    Plan *plan = d->plan;
    Arena *arena = plan->arena;
    Access *result = part->routine ? &part->outputs.items[0].access : &part->target;
    Statement *update = NEW(arena, Statement, STATEMENT_STORE, part->node, part->sizes, *result);
    for (int loop = 0; loop < update->sizes.rank; loop++)
        if (dim_in(statement_ordered_loops(part), loop))
            update->sizes.at[loop] = sym_int(plan->graph->symbols, 1);
    sj_dtype dtype = part->routine ? result->buffer->dtype : part->value->dtype;
    Buffer *earlier = *total;
    *total = result->buffer = plan_add_temporary(plan, dtype, result->buffer->count);
    append(d, part);
    if (!earlier) return;

    const Expr *operands[] = {load_from(arena, update->target, *total),
                              load_from(arena, update->target, earlier),
                              expr_convert(arena, expr_number(sym_int(plan->graph->symbols, 1)), dtype)};
    const Expr *sum =
        expr_apply(arena, part->routine ? op_named("aten.add.Tensor") : part->combine, dtype, 1, operands);
    if (!is_last) *total = update->target.buffer = plan_add_temporary(plan, dtype, earlier->count);
    update->value = expr_convert(arena, sum, update->target.buffer->dtype);
    append(d, update);
}

// The pass

static Microbatch *divide_batch(Arena *arena, const Plan *plan, const Sym *size, int *count) {
    const Sym *each = sym_ceil_div(size, *count), *zero = sym_int(size->table, 0);
    if (sym_is_constant(size)) *count = (int)ceil_div(size->hint.integer, each->hint.integer);
    Microbatch *batches = NEW_ARRAY(arena, Microbatch, *count);
    for (int i = 0; i < *count; i++) {
        const Sym *first = sym_scale(each, i), *own = sym_min(each, sym_max(zero, sym_sub(size, first)));
        batches[i] = (Microbatch){first, i ? own : each, i && sym_is_constant(own) ? own : each,
                                  i == *count - 1, NEW_ARRAY(arena, Buffer *, plan->buffers.count)};
    }
    return batches;
}

static const Buffer *buffer_of_input(const Plan *plan, int input) {
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->kind == BUFFER_INPUT && (*buffer)->index == input) return *buffer;
    return NULL;
}

void plan_microbatch(Plan *plan, Microbatching how) {
    const Buffer *input = buffer_of_input(plan, how.input);
    const Type *type = input ? plan->graph->inputs.items[how.input].node->type : NULL;
    if (!type || how.dim >= type->sizes.rank) return;
    const Sym *size = sym_resolve(type->sizes.at[how.dim]), *pitch = sym_resolve(type->strides.at[how.dim]);
    if (size->hint.integer < 2 || pitch->hint.integer < 1) return;

    SCRATCH_ARENA(scratch);
    Divider d = {plan, find_batch_axes(scratch, plan, input, size, pitch),
                 NEW_ARRAY(scratch, Buffer *, plan->statements.count)};
    int time_count;
    const Positions *by_time = arrange_in_rounds(scratch, &d, &time_count);
    const Microbatch *batches = divide_batch(scratch, plan, size, &how.count);
    Statement **statements =
        arena_copy(scratch, plan->statements.items, plan->statements.count * sizeof *statements);
    plan->statements.count = 0;
    for (int time = 0; time < time_count; time += 2, d.turn++) {
        FOR_EACH (position, by_time[time]) append(&d, statements[*position]);
        for (const Microbatch *batch = batches; batch < batches + how.count; batch++) {
            d.turn++;
            FOR_EACH (position, by_time[time + 1]) {
                LoopAxis axis = d.axes.statements[*position];
                Statement *part = narrowed(&d, statements[*position], axis, batch);
                if (sums_over(statements[*position], axis.loop))
                    append_accumulation(&d, part, &d.totals[*position], batch->is_last);
                else
                    append(&d, part);
            }
        }
    }
}
