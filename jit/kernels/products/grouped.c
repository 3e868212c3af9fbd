// Products in groups whose lengths are data.
//
// A grouped product has the schedule and the division of an ordinary one. Only as a thread comes to a range
// of the result does it look up which matrix of b those rows take, or which steps of depth that matrix sums.
#include "jit/kernels/products/block.h"
#include "jit/kernels/routines.h"

static void plan_grouped(Arena *arena, Kernel *kernel, const Target *target) {
    Statement plain = *kernel->statements.items[0];
    const MemRef *inputs = plain.inputs.items, *ends = &inputs[2];
    bool groups_rows = plain.sizes.rank == 2;
    if (groups_rows) {
        plain.inputs.items = arena_copy(arena, inputs, 2 * sizeof *inputs);
        dims_remove(&plain.inputs.items[1].sizes, 0);
        dims_remove(&plain.inputs.items[1].access.strides, 0);
    }
    Product p = describe_matrices(&plain);
    p.grouped = groups_rows ? GROUPED_ROWS : GROUPED_DEPTH;
    p.ends = ends;
    if (groups_rows)
        p.b_pitch = inputs[1].access.strides.at[0];
    else
        p.pieces = sym_max(ends->sizes.at[0], p.pieces);
    plan_product(arena, kernel, target, p);
}

const Routine grouped_product_routine = {"grouped_product", true, plan_grouped, generate_product,
                                         print_product};

// Where a group ends, given where it begins and the size of the dimension that it lies in.
static Ref group_end(const Block *b, Ref group, Ref first, Ref size) {
    Emitter *e = b->at.e;
    const Access *ends = &b->s->product.ends->access;
    Ref address = ssa_at(emit_base(e, ends), ssa_mul(group, emit_sym(e, ends->strides.at[0])), I64);
    return ssa_min(ssa_max(ssa_load((SsaType){I64, 1}, address, NULL), first), size);
}

// The rows past the last group are one more, with a depth of 0.
static void for_groups_of_rows(Block *b, Interval rows, GroupBody *body, void *context) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    Ref count = emit_sym(e, p->ends->sizes.at[0]), below = ssa_add(rows.first, rows.count);
    Mutable *done = ssa_mutable(rows.first);
    SSA_FOR (group, b->zero, ssa_add(count, 1), 1) {
        Ref first = ssa_get(done), exists = ssa_lt(group, count);
        ssa_set(done, below);
        SSA_IF (exists) ssa_set(done, group_end(b, group, first, below));
        Ref end = ssa_get(done);
        b->depth = ssa_select(exists, emit_sym(e, p->depth), 0);
        b->shifts.b = ssa_mul(ssa_select(exists, group, 0), emit_sym(e, p->b_pitch));
        SSA_IF (ssa_lt(first, end)) body(b, context, (Interval){first, ssa_sub(end, first)});
    }
}

static void find_group_of_depth(Block *b) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    Ref size = emit_sym(e, p->depth), own = b->at.index[0];
    Mutable *done = ssa_mutable(b->zero);
    SSA_FOR (group, b->zero, own, 1) ssa_set(done, group_end(b, group, ssa_get(done), size));
    Ref first = ssa_get(done);
    b->depth = ssa_sub(group_end(b, own, first, size), first);
    b->shifts = (Offsets){ssa_mul(first, emit_sym(e, p->a_along)), ssa_mul(first, emit_sym(e, p->b_along))};
}

void for_row_groups(Block *b, Interval rows, GroupBody *body, void *context) {
    Grouped grouped = b->s->product.grouped;
    if (grouped == GROUPED_DEPTH) find_group_of_depth(b);
    grouped == GROUPED_ROWS ? for_groups_of_rows(b, rows, body, context) : body(b, context, rows);
}
