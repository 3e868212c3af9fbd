// Expressions and statements at one position of a kernel's loops.
//
// Everything is computed before anything is stored, and the fuser has made sure that a kernel reads what it
// writes only at the same position. So each read can be an ssa_read, which the builder shares and hoists.
#include "jit/kernels/elements.h"

#include "jit/kernels/pointwise.h"

static Ref stride_of(const Position *at, const Access *access, int loop) {
    return loop < 0 ? ssa_index(at->e->f, 0) : emit_sym(at->e, access->strides.at[loop]);
}

// Adds one term for each loop, outermost first, so that each partial address is hoisted as far as it can be.
static Ref address_of(const Position *at, const Access *access) {
    Ref pointer = emit_base(at->e, access);
    for (int depth = 0; depth <= at->e->f->current->depth; depth++)
        for (int d = 0; d < access->strides.rank; d++)
            if (at->index[d] && at->index[d]->region->depth == depth)
                pointer = ssa_at(pointer, ssa_mul(at->index[d], stride_of(at, access, d)),
                                 memory_element(access->buffer->dtype));
    return pointer;
}

static Ref emit_position(const Position *at, const Access *access) {
    Ref position = emit_sym(at->e, access->offset), step = stride_of(at, access, at->vector_loop);
    for (int d = 0; d < access->strides.rank; d++)
        position = ssa_add(position, ssa_mul(at->index[d], stride_of(at, access, d)));
    if (at->vector_loop < 0 || sym_is(access->strides.at[at->vector_loop], 0)) return position;
    return ssa_add(position, ssa_mul(ssa_lane_index(at->e->f, (SsaType){I64, at->lanes.count}), step));
}

static Ref emit_load(Position *at, const Access *access) {
    for (int i = at->forwarded.count - 1; i >= 0; i--)
        if (at->forwarded.items[i].access->buffer == access->buffer) return at->forwarded.items[i].value;
    Ref indirect = access->indirect ? emit_expr(at, access->indirect) : NULL;
    return read_lanes(address_of(at, access), access->buffer->dtype, at->lanes,
                      stride_of(at, access, at->vector_loop), indirect);
}

Ref emit_expr(Position *at, const Expr *expr) {
    Ref operands[MAX_POINTWISE_OPERANDS];
    for (int i = 0; i < expr->count; i++) operands[i] = emit_expr(at, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_POSITION: return emit_position(at, expr->access);
    case EXPR_LOAD: return emit_load(at, expr->access);
    case EXPR_CONVERT: return convert(operands[0], expr->operands[0]->dtype, expr->dtype);
    case EXPR_APPLY:
        return pointwise_lowering(expr->op)->emit(operands, expr->operands[expr->count - 1]->dtype);
    default:
        if (!sym_is_constant(expr->number)) return emit_sym(at->e, expr->number);
        return ssa_constant(at->e->f, scalar_of(register_element(expr->dtype)), expr->number->hint);
    }
}

// Lets the statements that follow see `value` in place of the access's element.
static void forward(Position *at, const Access *access, Ref value) {
    PUSH(at->e->f->arena, at->forwarded, {access, value});
}

// What reading the element would give, once `value` has been written to it.
static Ref as_stored(const Access *access, Ref value) {
    return convert(value, dtype_arithmetic(access->buffer->dtype), access->buffer->dtype);
}

void emit_write(Position *at, const Access *access, Ref value) {
    write_lanes(value, address_of(at, access), access->buffer->dtype, at->lanes,
                stride_of(at, access, at->vector_loop));
}

// The value to store, without its final rounding to half precision, which the store does anyway.
static Ref value_for_target(Position *at, const Statement *statement) {
    const Expr *value = statement->value;
    sj_dtype target = statement->target.buffer->dtype, wide = dtype_arithmetic(target);
    if (value->kind == EXPR_CONVERT && value->dtype == target) value = value->operands[0];
    return convert(emit_expr(at, value), value->dtype, wide);
}

static Ref combine(const Statement *statement, Ref a, Ref b) {
    return combine_lanes(statement->combine, a, b, statement->value->dtype);
}

static void emit_accumulate(Position *at, const Statement *statement, Mutable *accumulator) {
    Ref old = ssa_get(accumulator), next = combine(statement, old, emit_expr(at, statement->value));
    bool spans_lanes = at->lanes.valid && dim_in(at->e->kernel->ordered, at->vector_loop);
    ssa_set(accumulator, spans_lanes ? ssa_select(lanes_mask(at->lanes), next, old) : next);
}

// The indirect offset is the same in all lanes, or there is only one.
static void emit_scatter(Position *at, const Statement *statement) {
    const Access *target = &statement->target;
    sj_dtype dtype = target->buffer->dtype, computed = statement->value->dtype;
    Ref address = ssa_at(address_of(at, target), emit_expr(at, target->indirect), memory_element(dtype));
    Ref value = emit_expr(at, statement->value);
    if (statement->combine) {
        Ref old = ssa_load((SsaType){memory_element(dtype), at->lanes.count}, address, lanes_mask(at->lanes));
        value = combine(statement, convert(decode(old, dtype), dtype, computed), value);
    }
    write_lanes(convert(value, computed, dtype_arithmetic(dtype)), address, dtype, at->lanes,
                ssa_index(at->e->f, 1));
}

static int slot_of_check(Emitter *e, const Node *node) {
    FrameLayout *layout = e->generator->layout;
    for (int i = layout->checks.count - 1; i >= 0; i--)
        if (layout->checks.items[i].node == node) return layout->checks.items[i].slot;
    PUSH(layout->graph->arena, layout->checks, {node, layout->slot_count});
    layout->slot_count += 2;
    return LAST(layout->checks).slot;
}

static void emit_check(Position *at, const Statement *statement) {
    Emitter *e = at->e;
    Ref fails = ssa_not(emit_expr(at, statement->condition)), value = emit_expr(at, statement->value);
    if (at->lanes.valid) fails = ssa_and(fails, lanes_mask(at->lanes));
    Ref record = emit_slot(e, slot_of_check(e, statement->node)), one = ssa_index(e->f, 1);
    // The value passes through a variable, so that the builder does not hoist the reporting code out of the
    // branch.
    Mutable *reported = ssa_mutable(value);
    SSA_IF (ssa_any(fails)) {
        Ref offenders = ssa_select(fails, ssa_get(reported), INT64_MIN);
        ssa_store(fold_lanes(offenders, op_named("aten.maximum"), SJ_I64), ssa_at(record, 1, I64), NULL);
        ssa_store(one, record, NULL);
        ssa_store(one, ssa_at(e->frame, SLOT_FAILED, I64), NULL);
    }
}

static bool is_conditional(const Statement *statement) {
    return statement->kind == STATEMENT_STORE && statement->condition;
}

bool stores_sparsely(const Kernel *kernel) {
    FOR_EACH (statement, kernel->statements)
        if (is_conditional(*statement)) return true;
    return false;
}

// a or b, where `a` may be NULL.
static Ref either(Ref a, Ref b) {
    return a ? ssa_or(a, b) : b;
}

static Ref compute_store(Position *at, const Statement *statement) {
    Ref value = value_for_target(at, statement);
    bool is_rounded = statement->value->dtype == statement->target.buffer->dtype;
    forward(at, &statement->target,
            is_rounded ? emit_expr(at, statement->value) : as_stored(&statement->target, value));
    return value;
}

// Emits the conditional stores, under a branch that is taken if a condition holds in any lane. Their values
// are computed again from an index that passes through a variable, so that neither their loads nor their
// arithmetic is hoisted out of the branch.
static void emit_conditional_stores(const Position *at, Ref changes, int already_forwarded) {
    const Kernel *kernel = at->e->kernel;
    Ref *values = NEW_ARRAY(at->e->f->arena, Ref, kernel->statements.count);
    Position inside = *at;
    inside.forwarded.count = already_forwarded;
    Mutable *index = at->vector_loop < 0 ? NULL : ssa_mutable(at->index[at->vector_loop]);
    SSA_IF (ssa_any(changes)) {
        if (index) inside.index[at->vector_loop] = ssa_get(index);
        for (int i = 0; i < kernel->statements.count; i++)
            if (kernel->statements.items[i]->kind == STATEMENT_STORE)
                values[i] = compute_store(&inside, kernel->statements.items[i]);
        for (int i = 0; i < kernel->statements.count; i++)
            if (is_conditional(kernel->statements.items[i]))
                emit_write(&inside, &kernel->statements.items[i]->target, values[i]);
    }
}

void emit_look_ahead(Position *at) {
    const Kernel *kernel = at->e->kernel;
    Ref changes = NULL;
    FOR_EACH (entry, kernel->statements) {
        const Statement *store = *entry;
        if (store->kind != STATEMENT_STORE) continue;
        if (store->condition) changes = either(changes, emit_expr(at, store->condition));
        compute_store(at, store);
    }
    at->forwarded.count = 0;
    SSA_IF (ssa_any(changes))
        FOR_EACH (store, kernel->statements)
            if (is_conditional(*store)) ssa_prefetch(address_of(at, &(*store)->target));
}

void emit_prefetch_row(Position *at, const Expr *expr) {
    SCRATCH_ARENA(scratch);
    Accesses accesses = {0};
    expr_find_accesses(scratch, expr, &accesses);
    FOR_EACH (entry, accesses) {
        const Access *access = *entry;
        if (!access->buffer || access->indirect || !sym_is(access->strides.at[at->vector_loop], 1)) continue;
        for (int line = 0; line < 2; line++)
            ssa_prefetch(ssa_at(address_of(at, access), line * CACHE_LINE, I8));
    }
}

void emit_statements(Position *at, Mutable *const *accumulators) {
    const Kernel *kernel = at->e->kernel;
    Ref *values = NEW_ARRAY(at->e->f->arena, Ref, kernel->statements.count), changes = NULL;
    int already_forwarded = at->forwarded.count;
    for (int i = 0; i < kernel->statements.count; i++) {
        const Statement *statement = kernel->statements.items[i];
        if (statement->kind == STATEMENT_REDUCE) emit_accumulate(at, statement, accumulators[i]);
        if (statement->kind == STATEMENT_SCATTER) emit_scatter(at, statement);
        if (statement->kind == STATEMENT_CHECK) emit_check(at, statement);
        if (statement->kind != STATEMENT_STORE) continue;
        Ref condition = statement->condition ? emit_expr(at, statement->condition) : NULL;
        if (condition) changes = either(changes, condition);
        values[i] = compute_store(at, statement);
        if (condition || statement->is_virtual) values[i] = NULL;
    }
    if (changes) emit_conditional_stores(at, changes, already_forwarded);
    for (int i = 0; i < kernel->statements.count; i++)
        if (values[i]) emit_write(at, &kernel->statements.items[i]->target, values[i]);
    at->forwarded.count = 0;
}

void emit_epilogue(Position *at, Ref value) {
    const Statement *routine = at->e->kernel->statements.items[0];
    const Access *output = &routine->outputs.items[0].access;
    forward(at, output, as_stored(output, value));
    emit_statements(at, NULL);
    if (!routine->is_virtual) emit_write(at, output, value);
}

Accesses epilogue_accesses(Arena *arena, const Kernel *kernel) {
    Accesses all = {0}, distinct = {0};
    PUSH(arena, all, &kernel->statements.items[0]->outputs.items[0].access);
    FOR_EACH (statement, kernel->statements) {
        Accesses own = statement_accesses(arena, *statement);
        FOR_EACH (access, own) PUSH(arena, all, *access);
    }
    FOR_EACH (use, kernel->uses)
        FOR_EACH (access, all) {
            if ((*access)->buffer != use->buffer || (*access)->indirect) continue;
            PUSH(arena, distinct, *access);
            break;
        }
    return distinct;
}

// How many bytes of a row one iteration of the loop should cover.
static int round_bytes(const Emitter *e, int loop) {
    enum { LONG_FORMULA = 20 };
    const Kernel *kernel = e->kernel;
    // Column reductions and tiled loops step from row to row, and conditional stores skip ahead, so all of
    // them take a whole cache line at a time.
    if ((kernel->ordered && !dim_in(kernel->ordered, loop)) || kernel->tiled || stores_sparsely(kernel))
        return CACHE_LINE;
    // Each step of a polynomial waits for the last, so two vectors side by side take little longer than one.
    int cost = 0, pair = MIN(2 * e->target->isa.vector_bytes, CACHE_LINE);
    FOR_EACH (statement, kernel->statements)
        if ((*statement)->value) cost = MAX(cost, (*statement)->value->cost);
    const Sym *size = kernel->sizes.at[loop];
    bool has_pairs = sym_exact_div(size, sym_int(size->table, pair / (int)sizeof(float)));
    return cost >= LONG_FORMULA && has_pairs ? pair : e->target->isa.vector_bytes;
}

Sweep sweep_for(const Emitter *e, int loop) {
    SCRATCH_ARENA(scratch);
    int narrowest = sizeof(double);
    bool is_serial = false;
    FOR_EACH (entry, e->kernel->statements) {
        const Statement *statement = *entry;
        Accesses accesses = statement_accesses(scratch, statement);
        FOR_EACH (memref, statement->outputs) PUSH(scratch, accesses, &memref->access);
        FOR_EACH (access, accesses)
            if ((*access)->buffer && !sym_is((*access)->strides.at[loop], 0))
                narrowest = MIN(narrowest, (int)sj_dtype_size((*access)->buffer->dtype));
        if (statement->kind == STATEMENT_SCATTER)
            is_serial = !sym_is(statement->target.strides.at[loop], 1) ||
                        expr_varies(statement->target.indirect, loop);
    }
    const Sym *size = e->kernel->sizes.at[loop];
    int lanes = is_serial ? 1 : round_bytes(e, loop) / MAX(narrowest, (int)sizeof(float));
    while (sym_is_constant(size) && lanes > 1 && size->hint.integer <= lanes / 2) lanes /= 2;
    return (Sweep){.lanes = lanes,
                   .is_exact = sym_exact_div(size, sym_int(size->table, lanes)) != NULL,
                   .can_mask =
                       e->target->isa.narrowest_masked && narrowest >= e->target->isa.narrowest_masked};
}
