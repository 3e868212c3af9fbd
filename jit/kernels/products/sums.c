// Where a product's sums are kept, and the epilogue that reads them.
//
// The epilogue is an ordinary loop over sums in the thread's scratch. So a tile is compiled once, whatever
// is fused with the product.
#include "jit/kernels/products/block.h"

// Tiles store to the result themselves if the epilogue is no more than a copy.
static const Access *direct_target(const Kernel *kernel, const Schedule *s) {
    const Product *p = &s->product;
    const Statement *product = kernel->statements.items[0], *last = LAST(kernel->statements);
    bool is_copy = kernel->statements.count == 2 && product->is_virtual && !last->is_virtual &&
                   last->kind == STATEMENT_STORE && !last->condition && expr_is_plain_load(last->value) &&
                   last->value->access->buffer == p->result->access.buffer;
    const Access *target = is_copy ? &last->target : &p->result->access;
    bool fits = target->buffer->dtype == s->tile.dtype && p->dtype == s->tile.dtype && !target->indirect &&
                sym_is(target->strides.at[p->column], 1) && !s->is_swapped && !p->is_gathered &&
                p->listed != LISTED_ROWS && s->tile.kind == &outer_tiles;
    return fits && (is_copy || (last == product && !product->is_virtual)) ? target : NULL;
}

void reserve_sums(Block *b) {
    Emitter *e = b->at.e;
    const Schedule *s = b->s;
    b->direct = direct_target(e->kernel, s);
    int64_t width = tile_width(s->tile), columns = round_up(most_of(&s->right), width),
            bytes = element_bytes(b->element);
    bool has_one_slab = sym_is_constant(s->product.depth) && s->product.depth->hint.integer <= s->slab;
    int64_t rows = has_one_slab ? MIN(s->strip, most_of(&s->left)) : most_of(&s->left);
    b->sums_pitch = s->sweeps_left && !s->transposes_sums ? 1
                    : s->product.is_gathered              ? columns
                                                          : spread_pitch(b, b->direct ? width : columns);
    b->sums = emit_scratch(e, ((rows + MOST_TILE_ROWS) * b->sums_pitch + s->tile.lanes) * bytes);
    if (s->transposes_sums) b->transposed = emit_scratch(e, columns * s->strip * bytes);
}

Panel sums_at(const Block *b, const Strip *strip, Ref column) {
    if (!b->direct) return (Panel){ssa_at(strip->sums, column, b->element), b->one, number(b, b->sums_pitch)};
    Ref pitch = emit_sym(b->at.e, b->direct->strides.at[b->s->left.dim]);
    Ref place = ssa_add(ssa_mul(strip->rows.first, pitch), ssa_add(b->columns.first, column));
    return (Panel){ssa_at(matrix_start(b, b->direct), place, b->element), b->one, pitch};
}

// Lines of sums, along which the epilogue's vectors run.
typedef struct Lines {
    Block *b;
    Ref sums, first, current;
    int64_t pitch;
    Sweep sweep;
} Lines;

static void finish_elements(void *context, Ref index, Lanes lanes) {
    const Lines *lines = context;
    Block *b = lines->b;
    b->at.index[b->at.vector_loop] = ssa_add(lines->first, index);
    b->at.lanes = lanes;
    emit_epilogue(&b->at, ssa_load((SsaType){b->element, lanes.count},
                                   ssa_at(lines->current, index, b->element), NULL));
}

static void finish_line(Block *b, void *context, Ref line, Ref a_offset) {
    Lines *lines = context;
    lines->current = ssa_at(lines->sums, ssa_mul(line, lines->pitch), b->element);
    emit_sweep(lines->sweep, finish_elements, lines);
}

static Sweep sweep_of(const Block *b, Ref count) {
    const Schedule *s = b->s;
    Sweep sweep = sweep_for(b->at.e, b->at.vector_loop);
    sweep.is_exact &= b->at.vector_loop == s->product.column;
    // Only whole panels of sums have room for more than a vector.
    if (!sweep.is_exact || s->sweeps_left || s->tile.kind == &dot_tiles || tile_width(s->tile) % sweep.lanes)
        sweep.lanes = MIN(sweep.lanes, s->tile.lanes);
    sweep.from = b->zero;
    sweep.below = count;
    return sweep;
}

void finish_strip(Block *b, Interval rows, Interval columns, Ref sums) {
    const Schedule *s = b->s;
    Interval swept = s->sweeps_left ? rows : columns, crossed = s->sweeps_left ? columns : rows;
    Lines lines = {b, sums, swept.first, .pitch = b->sums_pitch, .sweep = sweep_of(b, swept.count)};
    if (s->transposes_sums) {
        emit_pack_panels(narrow_tile(s), s->tile.dtype, (Panel){sums, number(b, b->sums_pitch), b->one},
                         rows.count, columns.count,
                         (Panels){b->transposed, s->strip, MOST_TILE_ROWS, MOST_TILE_ROWS});
        lines.sums = b->transposed, lines.pitch = s->strip;
    }
    if (s->product.is_gathered) {
        for_rows(b, rows, finish_line, &lines);
        return;
    }
    const Side *side = s->sweeps_left ? &s->right : &s->left;
    SSA_FOR (line, b->zero, crossed.count, 1) {
        b->at.index[side->dim] = listed(rows_from(b, side, b->zero), ssa_add(crossed.first, line));
        finish_line(b, &lines, line, NULL);
    }
}
