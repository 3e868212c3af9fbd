// Gives a symbol the value that a node has produced, and computes the slots that follow from it.
//
// No kernel that reads those slots runs in the same phase, or before it.
#include "jit/kernels/elements.h"
#include "jit/kernels/routines.h"

static void plan_size(Arena *arena, Kernel *kernel, const Target *target) {
    kernel->extent = sym_int(kernel->statements.items[0]->node->type->sym->table, 1);
    kernel->granule = 1;
}

static void generate_size(Emitter *e) {
    const Statement *statement = e->kernel->statements.items[0];
    const Sym *size = statement->node->type->sym, *bound = size->table->symbols.items[size->symbol].bound;
    Ref count = ssa_load(scalar_of(I64), emit_base(e, &statement->inputs.items[0].access), NULL);
    ssa_store(ssa_min(ssa_max(count, size->range.low), emit_sym(e, bound)),
              ssa_at(e->frame, slot_of_sym(e->generator, size), I64), NULL);
    FOR_EACH (derived, e->generator->derived)
        if (sym_last_produced(derived->sym) == size->symbol) fill_derived_slot(e->frame, *derived);
}

const Routine size_routine = {"size", false, plan_size, generate_size};
