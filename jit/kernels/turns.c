// A loop: a thread takes a block of rows through all the turns, and calls the body's kernels in each.
//
//     for each block of rows
//         copy its rows of what is carried or fixed into the scratch
//         for each turn
//             point the body at its rows of each slice and each stack, and call the kernels
//         copy out what is carried
//
// So the body's code has constant sizes, whatever the batch and the length are. What is carried goes back
// and forth between two rooms in the scratch. A last block that lacks rows has its slices copied into rooms
// there too, and its stacks out of them. The missing rows start from zeros.
//
// A conditional loop is one block of one row. Its sizes may be symbolic, and its rooms then fit the largest.
#include "jit/kernels/elements.h"
#include "jit/kernels/routines.h"
#include "lib/ops/control/control.h"

static void plan_loop(Arena *arena, Kernel *kernel, const Target *target) {
    const LoopBody *body = kernel->statements.items[0]->body;
    kernel->extent = sym_ceil_div(body->rows, body->block);
    kernel->granule = 1;
    kernel->flops = sym_int(body->rows->table, 0);
    const Sym *turns = sym_mul(kernel->extent, body->length);
    FOR_EACH (inner, body->kernels) {
        kernel->cost.work += (*inner)->cost.work * (double)turns->hint.integer;
        if ((*inner)->flops) kernel->flops = sym_add(kernel->flops, sym_mul((*inner)->flops, turns));
    }
}

typedef struct Copy {
    Ref to, from; // the latter is NULL for zeros
    Element element;
} Copy;

static void copy_elements(void *context, Ref index, Lanes lanes) {
    const Copy *copy = context;
    SsaType type = {copy->element, lanes.count};
    ssa_store(copy->from ? ssa_load(type, ssa_at(copy->from, index, type.element), NULL)
                         : ssa_real(function_of(index), type, 0),
              ssa_at(copy->to, index, type.element), NULL);
}

static void emit_copy(Emitter *e, const Buffer *like, Ref to, Ref from, Ref count) {
    Copy copy = {to, from, memory_element(like->dtype)};
    int lanes = MAX(1, e->target->isa.vector_bytes / element_bytes(copy.element));
    emit_sweep((Sweep){ssa_index(e->f, 0), count, lanes}, copy_elements, &copy);
}

// The generator's position in a loop.
typedef struct Cursor {
    Emitter *e;
    const Statement *loop;
    Ref first, count; // of the block's rows
} Cursor;

static Ref address_cell(Emitter *e, const Buffer *buffer) {
    return ssa_at(e->scratch, e->generator->plan->local_bytes + (int64_t)buffer->index * CACHE_LINE, I8);
}

static Ref room_of(Emitter *e, const Buffer *buffer) {
    return ssa_at(address_cell(e, buffer), CACHE_LINE, I8);
}

static void point(Emitter *e, const Buffer *buffer, Ref address) {
    ssa_store(address, address_cell(e, buffer), NULL);
}

static Ref row_length(const Cursor *at, const Buffer *buffer) {
    return emit_sym(at->e,
                    sym_floor_div(buffer->count, sym_int(buffer->count->table, at->loop->body->block)));
}

// The block's rows of a turn, in the operand or the result of the loop that a buffer of the body stands for.
static Ref rows_in(const Cursor *at, const Buffer *buffer, const MemRef *whole, Ref turn) {
    const LoopBody *body = at->loop->body;
    Ref row = ssa_add(ssa_mul(turn, emit_sym(at->e, body->rows)), at->first);
    return ssa_at(emit_base(at->e, &whole->access), ssa_mul(row, row_length(at, buffer)),
                  memory_element(buffer->dtype));
}

static void copy_rows(const Cursor *at, const Buffer *like, Ref to, Ref from) {
    emit_copy(at->e, like, to, from, ssa_mul(at->count, row_length(at, like)));
}

static void call_kernels(Emitter *e, const LoopBody *body) {
    const Sym *turns = sym_mul(e->kernel->extent, body->length);
    FOR_EACH (entry, body->kernels) {
        Kernel kernel = **entry;
        if (sym_is(kernel.extent, 0)) continue;
        kernel.cost.work *= (double)turns->hint.integer; // which decides how well it is optimized
        Emitter inner;
        const Function *function = emit_kernel(&inner, e->generator, &kernel);
        Ref operands = inner.slots.count
                           ? ssa_table(e->f, (DataTable){"operands", inner.slots.count, inner.slots.items})
                           : e->operands;
        ssa_call(function, e->frame, operands, ssa_index(e->f, 0), emit_sym(e, kernel.extent), e->scratch);
    }
}

static LoopOperand kind_of(const LoopBody *body, int input) {
    return (LoopOperand)body->kinds.items[input].number.integer;
}

// Where a carried value is after so many turns.
static Ref carried_after(Emitter *e, const Buffer *input, const Buffer *output, Ref done) {
    int64_t distance = (int64_t)(output->index - input->index) * CACHE_LINE;
    return ssa_at(room_of(e, input), ssa_mul(ssa_and(done, 1), distance), I8);
}

static void emit_turn(const Cursor *at, Ref done, Ref turn) {
    Emitter *e = at->e;
    const Statement *loop = at->loop;
    const LoopBody *body = loop->body;
    int carried = 0;
    for (int i = 0; i < body->kinds.count; i++) {
        if (kind_of(body, i) != LOOP_CARRIED) continue;
        const Buffer *input = body->inputs[i], *output = body->outputs[carried++];
        point(e, input, carried_after(e, input, output, done));
        point(e, output, carried_after(e, input, output, ssa_add(done, 1)));
    }
    SSA_IF (ssa_eq(at->count, body->block)) {
        for (int i = 0; i < body->kinds.count; i++)
            if (kind_of(body, i) == LOOP_SLICED)
                point(e, body->inputs[i], rows_in(at, body->inputs[i], &loop->inputs.items[i], turn));
        for (int i = carried; i < loop->outputs.count; i++)
            point(e, body->outputs[i], rows_in(at, body->outputs[i], &loop->outputs.items[i], turn));
    }
    SSA_IF (ssa_lt(at->count, body->block))
        for (int i = 0; i < body->kinds.count; i++)
            if (kind_of(body, i) == LOOP_SLICED)
                copy_rows(at, body->inputs[i], room_of(e, body->inputs[i]),
                          rows_in(at, body->inputs[i], &loop->inputs.items[i], turn));
    call_kernels(e, body);
    SSA_IF (ssa_lt(at->count, body->block))
        for (int i = carried; i < loop->outputs.count; i++)
            copy_rows(at, body->outputs[i], rows_in(at, body->outputs[i], &loop->outputs.items[i], turn),
                      room_of(e, body->outputs[i]));
}

static void start_block(const Cursor *at) {
    Emitter *e = at->e;
    const LoopBody *body = at->loop->body;
    for (int i = 0; i < at->loop->outputs.count; i++)
        point(e, body->outputs[i], room_of(e, body->outputs[i]));
    for (int i = 0; i < body->kinds.count; i++) {
        if (kind_of(body, i) == LOOP_SHARED) continue;
        const Buffer *input = body->inputs[i];
        Ref room = room_of(e, input);
        point(e, input, room);
        SSA_IF (ssa_lt(at->count, body->block)) emit_copy(e, input, room, NULL, emit_sym(e, input->count));
        if (kind_of(body, i) != LOOP_SLICED)
            copy_rows(at, input, room, rows_in(at, input, &at->loop->inputs.items[i], ssa_index(e->f, 0)));
    }
}

static void fail_if_told_to_stop(Emitter *e) {
    Ref slot = ssa_at(e->frame, SLOT_STOP, I64), one = ssa_index(e->f, 1);
    SSA_IF (ssa_ne(ssa_read(scalar_of(I64), slot, NULL), 0)) {
        SSA_IF (ssa_ne(ssa_load(scalar_of(I32), ssa_read(scalar_of(PTR), slot, NULL), NULL), 0)) {
            ssa_store(one, ssa_at(e->frame, SLOT_STOPPED, I64), NULL);
            ssa_store(one, ssa_at(e->frame, SLOT_FAILED, I64), NULL);
        }
    }
}

// Whether a conditional loop has ended after so many turns.
static Ref has_ended(Emitter *e, const LoopBody *body, Ref done) {
    Ref goes_on = ssa_load(scalar_of(I8), carried_after(e, body->inputs[0], body->outputs[0], done), NULL);
    Ref has_failed = ssa_load(scalar_of(I64), ssa_at(e->frame, SLOT_FAILED, I64), NULL);
    return ssa_or(ssa_eq(goes_on, 0), ssa_ne(has_failed, 0));
}

// Both give the number of turns.

static Ref emit_all_turns(const Cursor *at) {
    const LoopBody *body = at->loop->body;
    Ref length = emit_sym(at->e, body->length);
    SSA_FOR (done, ssa_index(at->e->f, 0), length, 1)
        emit_turn(at, done, body->is_reversed ? ssa_sub(ssa_sub(length, 1), done) : done);
    return length;
}

static Ref emit_turns_while(const Cursor *at) {
    const LoopBody *body = at->loop->body;
    Ref zero = ssa_index(at->e->f, 0);
    Mutable *count = ssa_mutable(zero);
    SSA_FOR (done, zero, ssa_select(has_ended(at->e, body, zero), zero, INT64_MAX), 1) {
        emit_turn(at, done, done);
        fail_if_told_to_stop(at->e);
        ssa_set(count, ssa_add(done, 1));
        ssa_until(has_ended(at->e, body, ssa_get(count)));
    }
    return ssa_get(count);
}

static void generate_loop(Emitter *e) {
    Generator *g = e->generator;
    const Statement *loop = e->kernel->statements.items[0];
    const LoopBody *body = loop->body;
    e->f->is_hot = true;
    g->loop = loop;
    emit_scratch(e, body->bytes);
    Ref zero = ssa_index(e->f, 0);
    SSA_FOR (first, ssa_mul(e->begin, body->block), ssa_mul(e->end, body->block), body->block) {
        Cursor at = {e, loop, first, ssa_min(ssa_sub(emit_sym(e, body->rows), first), body->block)};
        start_block(&at);
        Ref length = body->is_conditional ? emit_turns_while(&at) : emit_all_turns(&at);
        for (int i = 0, output = 0; i < body->kinds.count; i++) {
            if (kind_of(body, i) != LOOP_CARRIED) continue;
            const Buffer *input = body->inputs[i];
            copy_rows(&at, input, rows_in(&at, input, &loop->outputs.items[output], zero),
                      carried_after(e, input, body->outputs[output], length));
            output++;
        }
    }
    g->loop = NULL;
}

static void print_schedule(Text *text, const Kernel *kernel) {
    const LoopBody *body = kernel->statements.items[0]->body;
    text_add(text, "blocks of %d rows, %d kernels a turn", (int)body->block, body->kernels.count);
}

const Routine loop_routine = {"loop", false, plan_loop, generate_loop, print_schedule};
