// The lowering of a loop, whose body is lowered and fused as a plan of its own, for one thread.
#include "jit/kernels/routines.h"
#include "jit/lower/lower.h"
#include "jit/plan/chain.h"
#include "lib/ops/control/control.h"

// Makes a buffer of the body stand for the loop's latest input.
static void share(Buffer *buffer, const Statement *loop) {
    buffer->kind = BUFFER_SHARED;
    buffer->index = loop->inputs.count - 1;
}

// Packs the shared matrices once, ahead of the loop.
static void hoist_packings(Lowerer *l, Plan *body, Statement *loop) {
    int kept = 0;
    FOR_EACH (entry, body->statements) {
        const Statement *own = *entry;
        if (own->routine != &packing_routine || own->inputs.items[0].access.buffer->kind != BUFFER_SHARED) {
            body->statements.items[kept++] = *entry;
            continue;
        }
        MemRef matrix = own->inputs.items[0], panels = own->outputs.items[0];
        const Access *outer = &loop->inputs.items[matrix.access.buffer->index].access;
        matrix.access =
            (Access){outer->buffer, sym_add(outer->offset, matrix.access.offset), matrix.access.strides};
        Statement packing = {STATEMENT_ROUTINE, loop->node, own->sizes, .routine = &packing_routine};
        PUSH(body->arena, packing.inputs, matrix);
        PUSH(body->arena, packing.outputs,
             temporary_memref(l, panels.access.buffer->dtype, &panels.sizes, &panels.access.strides));
        add_statement(l, packing);
        PUSH(body->arena, loop->inputs, packing.outputs.items[0]);
        share(panels.access.buffer, loop);
    }
    body->statements.count = kept;
}

// The scratch has a constant size. So a serial loop gives a buffer room for the most elements that it
// can have. If that is above this number, a guard keeps it to those of the example.
enum { MOST_ELEMENTS_IN_SCRATCH = 1 << 26 };

static int64_t room_for(const LoopBody *body, const Buffer *buffer) {
    if (!body->is_serial) return buffer->count->hint.integer;
    const Sym *most = sym_bound(buffer->count);
    if (most->range.high <= MOST_ELEMENTS_IN_SCRATCH) return most->range.high;
    sym_decide(sym_le(most, sym_int(most->table, most->hint.integer)));
    return most->hint.integer;
}

// Orders the kernels, and gives the buffers that are not shared their places in the thread's scratch.
static void arrange(Plan *plan, LoopBody *body) {
    body->kernels = kernels_in_dependency_order(plan->arena, plan);
    bool *is_in_memory = NEW_ARRAY(plan->arena, bool, plan->buffers.count);
    FOR_EACH (entry, body->kernels) {
        Kernel *kernel = *entry;
        kernel_split(plan, kernel);
        chain_create(plan->arena, kernel);
        kernel->chain->rows = sym_int(plan->graph->symbols, 1);
        chain_finish(kernel->chain, &plan->target->core);
        FOR_EACH (use, kernel->uses) is_in_memory[use->buffer->id] = true;
    }
    FOR_EACH (entry, plan->buffers) {
        Buffer *buffer = *entry;
        if (buffer->kind == BUFFER_SHARED || (buffer->kind == BUFFER_TEMPORARY && !is_in_memory[buffer->id]))
            continue;
        if (buffer->kind == BUFFER_INPUT) body->inputs[buffer->index] = buffer;
        if (buffer->kind == BUFFER_OUTPUT) body->outputs[buffer->index] = buffer;
        buffer->kind = buffer->kind == BUFFER_TEMPORARY ? BUFFER_IN_TURN : BUFFER_OF_TURN;
        buffer->index = (int)(body->bytes / CACHE_LINE);
        int64_t bytes = room_for(body, buffer) * (int64_t)sj_dtype_size(buffer->dtype);
        body->bytes +=
            (round_up(bytes, CACHE_LINE) + (buffer->kind == BUFFER_OF_TURN) * CACHE_LINE) | CACHE_LINE;
    }
}

const Expr *lower_loop(Lowerer *l, const Node *node) {
    const Value *args = node->args.items;
    Arena *arena = arena_of(l);
    Target *alone = arena_copy(arena, lowerer_plan(l)->target, sizeof *alone);
    alone->cores = 1;
    Plan *plan = NEW(arena, Plan, arena, args[LOOP_BODY].subgraph->owner->graph, alone,
                     .keeps_sums_whole = true, .is_repeated = true);
    plan_lower(plan, NULL);

    LoopBody *body = NEW(arena, LoopBody, sym_of_value(plan->graph->symbols, args[LOOP_LENGTH]),
                         sym_of_value(plan->graph->symbols, args[LOOP_ROWS]), hint_of(args[LOOP_BLOCK]),
                         hint_of(args[LOOP_IS_REVERSED]), node->op->traits & OP_FALLIBLE,
                         calls(value_node((Node *)node), "stepjit.turns_while.default"), args[LOOP_KINDS],
                         NEW_ARRAY(arena, const Buffer *, args[LOOP_OPERANDS].count),
                         NEW_ARRAY(arena, const Buffer *, node->type->count));
    Statement loop = {
        STATEMENT_ROUTINE, node, {2, {body->length, body->rows}}, .routine = &loop_routine, .body = body};
    FOR_EACH (operand, args[LOOP_OPERANDS]) {
        PUSH(arena, loop.inputs, lowered_as_typed(l, *operand));
        int input = loop.inputs.count - 1; // whose buffer comes at the same place
        if (hint_of(body->kinds.items[input]) == LOOP_SHARED) share(plan->buffers.items[input], &loop);
    }
    hoist_packings(l, plan, &loop);
    plan_fuse(plan, true);
    arrange(plan, body);
    for (int i = 0; i < node->type->count; i++)
        PUSH(arena, loop.outputs, result_memref(l, node->type->items[i]));
    add_statement(l, loop);
    return NULL;
}
