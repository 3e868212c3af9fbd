// A loop: a thread takes a block of rows through all the turns, and calls the body's kernels in each.
//
//     for each block of rows
//         copy its rows of what is carried or fixed into the scratch
//         for each turn
//             copy in its rows of each slice, call the kernels, and copy out its rows of each stack
//         copy out what is carried
//
// So the body's code has constant sizes, whatever the batch and the length are. The rows that a last block
// lacks start from zeros, and are never copied out.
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

static Ref in_scratch(Emitter *e, const Buffer *buffer) {
    return emit_base(e, &(Access){(Buffer *)buffer, sym_int(buffer->count->table, 0)});
}

// Copies the block's rows of a turn between a buffer of the body and an operand or a result of the loop.
static void move_rows(const Cursor *at, const Buffer *buffer, const MemRef *whole, Ref turn, bool is_inward) {
    Emitter *e = at->e;
    const LoopBody *body = at->loop->body;
    int64_t width = buffer->count->hint.integer / body->block;
    Ref row = ssa_add(ssa_mul(turn, emit_sym(e, body->rows)), at->first), own = in_scratch(e, buffer);
    Ref outer = ssa_at(emit_base(e, &whole->access), ssa_mul(row, width), memory_element(buffer->dtype));
    emit_copy(e, buffer, is_inward ? own : outer, is_inward ? outer : own, ssa_mul(at->count, width));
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

static void emit_turn(const Cursor *at, Ref turn) {
    Emitter *e = at->e;
    const Statement *loop = at->loop;
    const LoopBody *body = loop->body;
    for (int i = 0; i < body->kinds.count; i++)
        if (kind_of(body, i) == LOOP_SLICED)
            move_rows(at, body->inputs[i], &loop->inputs.items[i], turn, true);
    call_kernels(e, body);
    int output = 0;
    for (int i = 0; i < body->kinds.count; i++)
        if (kind_of(body, i) == LOOP_CARRIED)
            emit_copy(e, body->inputs[i], in_scratch(e, body->inputs[i]),
                      in_scratch(e, body->outputs[output++]),
                      ssa_index(e->f, body->inputs[i]->count->hint.integer));
    for (; output < loop->outputs.count; output++)
        move_rows(at, body->outputs[output], &loop->outputs.items[output], turn, false);
}

static void generate_loop(Emitter *e) {
    Generator *g = e->generator;
    const Statement *loop = e->kernel->statements.items[0];
    const LoopBody *body = loop->body;
    e->f->is_hot = true;
    g->loop = loop;
    emit_scratch(e, body->bytes);
    Ref zero = ssa_index(e->f, 0), length = emit_sym(e, body->length);
    SSA_FOR (first, ssa_mul(e->begin, body->block), ssa_mul(e->end, body->block), body->block) {
        Cursor at = {e, loop, first, ssa_min(ssa_sub(emit_sym(e, body->rows), first), body->block)};
        for (int i = 0; i < body->kinds.count; i++) {
            const Buffer *input = body->inputs[i];
            if (kind_of(body, i) == LOOP_SHARED) continue;
            SSA_IF (ssa_lt(at.count, body->block))
                emit_copy(e, input, in_scratch(e, input), NULL, ssa_index(e->f, input->count->hint.integer));
            if (kind_of(body, i) != LOOP_SLICED) move_rows(&at, input, &loop->inputs.items[i], zero, true);
        }
        SSA_FOR (done, zero, length, 1)
            emit_turn(&at, body->is_reversed ? ssa_sub(ssa_sub(length, 1), done) : done);
        for (int i = 0, output = 0; i < body->kinds.count; i++)
            if (kind_of(body, i) == LOOP_CARRIED)
                move_rows(&at, body->inputs[i], &loop->outputs.items[output++], zero, false);
    }
    g->loop = NULL;
}

static void print_schedule(Text *text, const Kernel *kernel) {
    const LoopBody *body = kernel->statements.items[0]->body;
    text_add(text, "blocks of %d rows, %d kernels a turn", (int)body->block, body->kernels.count);
}

const Routine loop_routine = {"loop", false, plan_loop, generate_loop, print_schedule};
