// Finds the batch in a plan's buffers and loops, from their strides alone.
//
// A loop that steps through a buffer's samples runs over the batch, and what it writes then has samples too.
// A buffer can be divided only if every statement that touches it does so a sample at a time. The search
// iterates to a fixed point, which it reaches because each fact is learnt once and withdrawn at most once.
#include "jit/plan/microbatch.h"

// A temporary that does not follow from the batch's input, such as a dropout mask, is divided only if it has
// at least 1/LARGE_PART of the largest temporary's elements. A sum over divided labels would make the
// backward pass wait for all micro-batches.
enum { LARGE_PART = 16 };

typedef struct Finder {
    Plan *plan;
    BatchAxes axes;
    int64_t large_count;
    bool has_learnt;
} Finder;

BatchOperands batch_operands(Arena *arena, const Statement *statement) {
    BatchOperands operands = {0};
    Accesses accesses = statement_accesses(arena, statement);
    FOR_EACH (access, accesses)
        if ((*access)->buffer)
            PUSH(arena, operands, {*access, &statement->sizes, -1, *access == &statement->target});
    int memref = 0;
    FOR_EACH (input, statement->inputs) PUSH(arena, operands, {&input->access, &input->sizes, memref++});
    FOR_EACH (output, statement->outputs)
        PUSH(arena, operands, {&output->access, &output->sizes, memref++, true});
    return operands;
}

static int loop_of(const Statement *statement, const BatchOperand *operand, int dim) {
    if (sym_is(operand->sizes->at[dim], 1)) return NO_LOOP;
    if (operand->memref < 0) return dim;
    const Routine *routine = statement->routine;
    return routine && routine->loop_of ? routine->loop_of(statement, operand->memref, dim) : NO_LOOP;
}

int dim_along(const Statement *statement, const BatchOperand *operand, int loop) {
    for (int d = 0; d < operand->sizes->rank; d++)
        if (loop_of(statement, operand, d) == loop) return d;
    return -1;
}

const Sym *whole_periods(const Sym *offset, const Sym *period) {
    offset = sym_resolve(offset), period = sym_resolve(period);
    if (sym_is_constant(offset) && sym_is_constant(period)) return sym_floor_div(offset, period);
    const Sym *periods = sym_exact_div(offset, period);
    if (periods) return periods;
    periods = sym_int(offset->table, 0);
    for (int i = 0; offset->kind == SYM_ADD && i < offset->count; i++)
        periods = sym_add(periods, whole_periods(offset->operands[i], period));
    return periods;
}

static bool is_known_natural(const Sym *sym) {
    return sym_known(sym_le(sym_int(sym->table, 0), sym));
}

// Whether each group of `inner` consecutive indices along `dim` touches exactly one sample of the operand's
// buffer, with successive groups touching successive samples.
static bool keeps_to_samples(const Finder *f, const BatchOperand *operand, int dim, const Sym *inner) {
    const Access *access = operand->access;
    const Sym *pitch = f->axes.buffers[access->buffer->id].pitch, *period = sym_mul(f->axes.size, pitch);
    if (dim < 0 || !sym_same(sym_mul(access->strides.at[dim], inner), pitch)) return false;
    const Sym *last = sym_sub(access->offset, sym_mul(whole_periods(access->offset, period), period));
    if (!is_known_natural(last)) return false;
    if (access->indirect) last = sym_add(last, access->reach);
    for (int d = 0; d < operand->sizes->rank; d++) {
        const Sym *size = d == dim ? inner : operand->sizes->at[d], *stride = access->strides.at[d];
        if (d != dim && sym_exact_div(stride, period)) continue;
        if (!is_known_natural(stride)) return false;
        last = sym_add(last, sym_mul(sym_offset(size, -1), stride));
    }
    return sym_known(sym_lt(last, pitch));
}

static LoopAxis loop_through(const Finder *f, const Statement *statement, const BatchOperand *operand) {
    const Sym *pitch = f->axes.buffers[operand->access->buffer->id].pitch;
    for (int d = 0; pitch && d < operand->sizes->rank; d++) {
        const Sym *stride = operand->access->strides.at[d];
        int loop = loop_of(statement, operand, d);
        if (loop == NO_LOOP || stride->hint.integer <= 0) continue;
        const Sym *inner = sym_exact_div(pitch, stride);
        const Sym *outer = inner ? sym_exact_div(operand->sizes->at[d], sym_mul(f->axes.size, inner)) : NULL;
        if (outer && keeps_to_samples(f, operand, d, inner)) return (LoopAxis){loop, outer, inner};
    }
    return (LoopAxis){NO_LOOP};
}

// Whether running the loop in ranges, one after another, has the statement's effect.
static bool can_run_in_ranges(const Statement *statement, const BatchOperands *operands, LoopAxis axis) {
    DimSet ordered = statement_ordered_loops(statement);
    FOR_EACH (operand, *operands) {
        if (!operand->writes) continue;
        const Buffer *buffer = operand->access->buffer;
        if (buffer->kind == BUFFER_INPUT) return false;
        int dim = dim_along(statement, operand, axis.loop);
        if (dim >= 0 && !sym_is(operand->access->strides.at[dim], 0)) continue;
        bool is_first_ordered = sym_is(axis.outer, 1) && !(ordered & ((1U << axis.loop) - 1));
        if (statement->kind == STATEMENT_STORE ||
            (statement->kind == STATEMENT_SCATTER && !statement->combine && !is_first_ordered) ||
            (statement->routine && (dim >= 0 || buffer->dtype != dtype_arithmetic(buffer->dtype))))
            return false;
    }
    return true;
}

static bool separate_outer_runs(const Finder *f, Statement *statement, LoopAxis *axis) {
    if (statement->routine || sym_is(axis->outer, 1)) return true;
    Dims sizes = statement->sizes;
    if (sizes.rank == SJ_MAX_RANK) return false;
    sizes.at[axis->loop] = sym_mul(f->axes.size, axis->inner);
    dims_insert(&sizes, axis->loop++, axis->outer);
    axis->outer = sym_int(axis->inner->table, 1);
    return statement_reshape(f->plan->arena, statement, &sizes);
}

static void refuse(Finder *f, LoopAxis *axis) {
    *axis = (LoopAxis){NO_LOOP, .is_refused = true};
    f->has_learnt = true;
}

static void find_loop(Finder *f, Statement *statement, LoopAxis *axis) {
    SCRATCH_ARENA(scratch);
    BatchOperands operands = batch_operands(scratch, statement);
    FOR_EACH (operand, operands) {
        *axis = loop_through(f, statement, operand);
        if (axis->loop == NO_LOOP) continue;
        f->has_learnt = true;
        if (!can_run_in_ranges(statement, &operands, *axis) || !separate_outer_runs(f, statement, axis))
            refuse(f, axis);
        return;
    }
}

static void find_pitch(Finder *f, const BatchOperand *operand, int dim, LoopAxis axis) {
    const Buffer *buffer = operand->access->buffer;
    BufferAxis *own = &f->axes.buffers[buffer->id];
    bool is_wanted =
        operand->writes || buffer->count->hint.integer >= f->large_count || !sym_is(axis.outer, 1);
    if (own->pitch || !is_wanted || buffer->kind == BUFFER_INPUT) return;
    const Sym *pitch = sym_resolve(sym_mul(operand->access->strides.at[dim], axis.inner));
    if (pitch->hint.integer <= 0) return;
    own->pitch = pitch;
    own->stays_whole |= !sym_exact_div(buffer->count, sym_mul(f->axes.size, pitch));
    f->has_learnt = true;
}

static void visit(Finder *f, Statement *statement, LoopAxis *axis) {
    if (axis->loop == NO_LOOP && !axis->is_refused) find_loop(f, statement, axis);
    SCRATCH_ARENA(scratch);
    BatchOperands operands = batch_operands(scratch, statement);
    FOR_EACH (operand, operands) {
        const Buffer *buffer = operand->access->buffer;
        int dim = axis->loop == NO_LOOP ? -1 : dim_along(statement, operand, axis->loop);
        if (dim >= 0) find_pitch(f, operand, dim, *axis);
        if (is_divided(&f->axes, buffer) && !keeps_to_samples(f, operand, dim, axis->inner))
            f->axes.buffers[buffer->id].stays_whole = f->has_learnt = true;
        // A micro-batch's runs in a whole buffer are not evenly spaced.
        if (dim >= 0 && !sym_is(axis->outer, 1) && !is_divided(&f->axes, buffer)) refuse(f, axis);
    }
}

BatchAxes find_batch_axes(Arena *arena, Plan *plan, const Buffer *input, const Sym *size, const Sym *pitch) {
    Finder f = {plan,
                {size, NEW_ARRAY(arena, BufferAxis, plan->buffers.count),
                 NEW_ARRAY(arena, LoopAxis, plan->statements.count)}};
    FOR_EACH (buffer, plan->buffers) {
        bool is_temporary = (*buffer)->kind == BUFFER_TEMPORARY;
        f.axes.buffers[(*buffer)->id].stays_whole = !is_temporary;
        if (is_temporary) f.large_count = MAX(f.large_count, (*buffer)->count->hint.integer / LARGE_PART);
    }
    for (int i = 0; i < plan->statements.count; i++) f.axes.statements[i].loop = NO_LOOP;
    f.axes.buffers[input->id].pitch = pitch;
    do {
        f.has_learnt = false;
        for (int i = 0; i < plan->statements.count; i++)
            visit(&f, plan->statements.items[i], &f.axes.statements[i]);
    } while (f.has_learnt);
    return f.axes;
}
