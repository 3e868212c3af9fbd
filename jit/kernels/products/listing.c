// Turns a mask into a list of indices, through which masked products find the rows or steps to multiply.
#include "jit/kernels/elements.h"
#include "jit/kernels/routines.h"

enum { CYCLES_A_PLACE = 6 };

static void plan_listing(Arena *arena, Kernel *kernel, const Target *target) {
    kernel->extent = sym_int(kernel->sizes.at[0]->table, 1);
    kernel->granule = 1;
    kernel->cost.work = (double)kernel->sizes.at[0]->hint.integer * CYCLES_A_PLACE;
}

static void generate_listing(Emitter *e) {
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *mask = &statement->inputs.items[0];
    int dim = sym_is(mask->sizes.at[0], 1);
    Ref zero = ssa_index(e->f, 0), list = emit_base(e, &statement->outputs.items[0].access),
        size = ssa_sub(emit_sym(e, statement->sizes.at[0]), 1),
        stride = emit_sym(e, mask->access.strides.at[dim]);
    Mutable *count = ssa_mutable(zero);
    for (int is_rest = 0; is_rest < 2; is_rest++) {
        SSA_FOR (place, zero, size, 1) {
            Ref address =
                ssa_at(emit_base(e, &mask->access), ssa_mul(place, stride), memory_element(SJ_BOOL));
            Ref is_set = read_lanes(address, SJ_BOOL, (Lanes){1}, zero, NULL);
            SSA_IF (is_rest ? ssa_not(is_set) : is_set) {
                ssa_set(count, ssa_add(ssa_get(count), 1));
                ssa_store(place, ssa_at(list, ssa_get(count), I64), NULL);
            }
        }
        if (!is_rest) ssa_store(ssa_get(count), list, NULL);
    }
}

const Routine listing_routine = {"listing", false, plan_listing, generate_listing};
