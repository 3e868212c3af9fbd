// Begins a kernel's function, and gives its generator the buffers, symbolic sizes and scratch memory.
#include "jit/kernels/emitter.h"

#include "jit/kernels/elements.h"
#include "jit/kernels/routines.h"
#include "lib/base/strings.h"

int slot_of_sym(Generator *g, const Sym *sym) {
    sym = sym_resolve(sym);
    if (sym->kind == SYM_SYMBOL) return FIRST_SYMBOL_SLOT + sym->symbol;
    Arena *arena = g->plan->arena;
    const Derived *derived = map_get(&g->derived_slots, sym);
    if (derived) return derived->slot;
    PUSH(arena, g->derived, {sym, g->layout->slot_count++});
    map_set(arena, &g->derived_slots, sym, arena_copy(arena, &LAST(g->derived), sizeof(Derived)));
    return LAST(g->derived).slot;
}

void fill_derived_slot(Ref frame, Derived derived) {
    const Sym *sym = derived.sym->type == NUMBER_BOOL ? sym_promote(derived.sym, NUMBER_INT) : derived.sym;
    ssa_store(compute_sym(frame, sym), ssa_at(frame, derived.slot, I64), NULL);
}

int slot_of_buffer(const Generator *g, const Buffer *buffer) {
    INVARIANT(buffer->index >= 0);
    if (buffer->kind == BUFFER_TEMPORARY) return g->layout->first_region_slot + buffer->index;
    return (buffer->kind == BUFFER_INPUT ? g->layout->first_input_slot : g->layout->first_output_slot) +
           buffer->index;
}

Ref emit_slot(Emitter *e, int slot) {
    int index = 0;
    while (index < e->slots.count && e->slots.items[index] != slot) index++;
    if (index == e->slots.count) PUSH(e->f->module->arena, e->slots, slot);
    return ssa_at(e->frame, ssa_read(scalar_of(I64), ssa_at(e->operands, index, I64), NULL), I64);
}

static Ref read_sym(Emitter *e, const Sym *sym) {
    Ref slot = ssa_read(scalar_of(sym->type == NUMBER_REAL ? F64 : I64),
                        emit_slot(e, slot_of_sym(e->generator, sym)), NULL);
    return sym->type == NUMBER_BOOL ? ssa_ne(slot, 0) : slot;
}

Ref emit_sym(Emitter *e, const Sym *sym) {
    if (!sym_is_constant(sym)) return read_sym(e, sym);
    return ssa_constant(e->f, scalar_of(register_element(dtype_widest(sym->type))), sym->hint);
}

// A local holds only the current block, so its address is moved back by the rows before that.
static Ref start_of(Emitter *e, const Buffer *buffer) {
    Generator *g = e->generator;
    if (buffer->kind == BUFFER_SHARED) return emit_base(e, &g->loop->inputs.items[buffer->index].access);
    if (buffer->kind == BUFFER_IN_TURN || buffer->kind == BUFFER_OF_TURN) {
        Ref line = ssa_at(e->scratch, g->plan->local_bytes + (int64_t)buffer->index * CACHE_LINE, I8);
        return buffer->kind == BUFFER_IN_TURN ? line : ssa_read(scalar_of(PTR), line, NULL);
    }
    if (buffer->kind != BUFFER_LOCAL)
        return ssa_read(scalar_of(PTR), emit_slot(e, slot_of_buffer(g, buffer)), NULL);
    const Use *use = e->kernel->uses.items;
    while (use->buffer != buffer) use++;
    Ref place = read_sym(e, sym_int(use->pitch->table, g->plan->locals.items[buffer->index].offset));
    return ssa_at(ssa_at(e->scratch, place, I8), ssa_mul(e->begin, -use->pitch->hint.integer),
                  memory_element(buffer->dtype));
}

// Even a constant offset is an operand, so that one kernel serves every slice of a tensor.
Ref emit_base(Emitter *e, const Access *access) {
    Ref start = start_of(e, access->buffer);
    return sym_is(access->offset, 0)
               ? start
               : ssa_at(start, read_sym(e, access->offset), memory_element(access->buffer->dtype));
}

Ref emit_scratch(Emitter *e, int64_t bytes) {
    Ref start = ssa_at(e->scratch, e->scratch_bytes, I8);
    e->scratch_bytes += round_up(bytes, CACHE_LINE);
    return start;
}

const Function *emit_kernel(Emitter *e, Generator *g, const Kernel *kernel) {
    const Statement *first = kernel->statements.items[0];
    ERROR_PLACE(first->node->site, first->node->subject);
    const char *name = first->routine         ? first->routine->name
                       : first->node->subject ? first->node->subject
                                              : "loops";
    const char *range = kernel_range(kernel);
    if (range) name = format(g->module->arena, "%s_in_%s", name, as_identifier(g->module->arena, range));
    *e = (Emitter){g, g->plan->target, kernel, function_begin(g->module, name, VOID),
                   .scratch_bytes = g->plan->local_bytes + (g->loop ? g->loop->body->bytes : 0)};
    e->frame = ssa_parameter(e->f, PTR);
    e->operands = ssa_parameter(e->f, PTR);
    e->begin = ssa_parameter(e->f, I64);
    e->end = ssa_parameter(e->f, I64);
    e->scratch = ssa_parameter(e->f, PTR);
    // If the kernel always gets one short range, that becomes a constant. Longer ones share code with other
    // lengths.
    if (chain_is_whole(kernel->chain)) e->begin = ssa_index(e->f, 0);
    if (chain_is_whole(kernel->chain) && sym_is_constant(kernel->extent) &&
        kernel->extent->hint.integer <= kernel->granule)
        e->end = emit_sym(e, kernel->extent);
    (first->routine ? first->routine->generate : generate_loops)(e);
    g->layout->scratch_bytes = MAX(g->layout->scratch_bytes, e->scratch_bytes);
    return function_finish(e->f);
}
