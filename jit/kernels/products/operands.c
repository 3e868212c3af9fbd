// Where a product's tiles find their operands: in place, through lists of offsets, or in packed copies.
#include "jit/kernels/products/block.h"

// Spans

Offsets span_offsets(Emitter *e, const Span *span, Ref flat, Ref *index) {
    Offsets offsets = {ssa_index(e->f, 0), ssa_index(e->f, 0)};
    for (int i = span->sizes.rank - 1; i >= 0; i--) {
        Ref size = ssa_max(emit_sym(e, span->sizes.at[i]), 1), own = i ? ssa_rem(flat, size) : flat;
        offsets.a = ssa_add(offsets.a, ssa_mul(own, emit_sym(e, span->a_strides.at[i])));
        offsets.b = ssa_add(offsets.b, ssa_mul(own, emit_sym(e, span->b_strides.at[i])));
        if (index) index[span->dims.at[i]] = own;
        flat = ssa_div(flat, size);
    }
    return offsets;
}

// An inner loop runs along the innermost dimension, so that most rows need no division to find their offset.
void for_rows(Block *b, Interval range, RowBody *body, void *context) {
    Emitter *e = b->at.e;
    Span lines = b->s->product.rows;
    if (lines.sizes.rank == 0) {
        body(b, context, b->zero, b->zero);
        return;
    }
    int last = --lines.sizes.rank;
    Ref length = ssa_max(emit_sym(e, lines.sizes.at[last]), 1), end = ssa_add(range.first, range.count);
    SSA_FOR (line, ssa_div(range.first, length), ssa_ceil_div(end, length), 1) {
        Ref start = span_offsets(e, &lines, line, b->at.index).a, before = ssa_mul(line, length);
        SSA_FOR (i, ssa_max(ssa_sub(range.first, before), 0), ssa_min(ssa_sub(end, before), length), 1) {
            b->at.index[lines.dims.at[last]] = i;
            body(b, context, ssa_add(ssa_sub(before, range.first), i),
                 ssa_add(start, ssa_mul(i, emit_sym(e, lines.a_strides.at[last]))));
        }
    }
}

// In place

static Ref move_along(const Block *b, Ref start, const Span *span, const Dims *strides, sj_dtype dtype) {
    for (int i = 0; i < span->dims.rank; i++)
        start = ssa_at(start, ssa_mul(b->at.index[span->dims.at[i]], emit_sym(b->at.e, strides->at[i])),
                       memory_element(dtype));
    return start;
}

Ref matrix_start(const Block *b, const Access *access) {
    return move_along(b, emit_base(b->at.e, access), &b->s->product.batch, &access->strides,
                      access->buffer->dtype);
}

static Ref operand_start(const Block *b, const Side *side) {
    const Product *p = &b->s->product;
    bool is_a = side->memref == p->a;
    Ref start = move_along(b, emit_base(b->at.e, &side->memref->access), &p->batch,
                           is_a ? &p->batch.a_strides : &p->batch.b_strides, p->dtype);
    start = ssa_at(start, is_a ? b->shifts.a : b->shifts.b, memory_element(p->dtype));
    return move_along(b, start, &p->groups, is_a ? &p->groups.a_strides : &p->groups.b_strides, p->dtype);
}

Ref rows_from(const Block *b, const Side *side, Ref first) {
    return side->is_listed ? ssa_at(b->list, first, I64) : NULL;
}

// Of the operands that are not gathered, only b can have several runs, so a run's offset is always that in b.
static Panel run_in_place(const Block *b, const Side *side, Ref first, Ref run) {
    Emitter *e = b->at.e;
    Element element = memory_element(b->s->product.dtype);
    Ref across = sym_is(side->size, 1) ? b->one : emit_sym(e, side->across), along = emit_sym(e, side->along);
    Ref start = ssa_at(operand_start(b, side), span_offsets(e, &b->s->product.runs, run, NULL).b, element);
    Ref steps = b->s->product.listed == LISTED_DEPTH ? ssa_at(b->list, b->slab.steps.first, I64) : NULL;
    if (!steps) start = ssa_at(start, ssa_mul(b->slab.steps.first, along), element);
    if (!side->is_listed) start = ssa_at(start, ssa_mul(first, across), element);
    return (Panel){start, across, along, .across_list = rows_from(b, side, first), .along_list = steps};
}

Panel in_place(const Block *b, const Side *side, Ref first) {
    return run_in_place(b, side, first, b->slab.runs.first);
}

// Scratch

Tile narrow_tile(const Schedule *s) {
    Tile tile = s->tile;
    tile.kind = &outer_tiles;
    tile.operand_dtype = tile.dtype;
    tile.lanes = MIN(tile.lanes, MOST_TILE_ROWS);
    tile.vectors = MOST_TILE_ROWS / tile.lanes;
    return tile;
}

// For packing the left side in panels.
static Tile left_tile(const Schedule *s) {
    Tile tile = narrow_tile(s);
    if (s->left_panel == ROWS_TOGETHER) tile.lanes = s->tile.lanes, tile.vectors = ROWS_TOGETHER / tile.lanes;
    tile.operand_dtype = s->tile.operand_dtype;
    return tile;
}

static bool is_copied(const Side *side) {
    return side->source == IN_PANELS || side->source == IN_LINES;
}

int64_t rows_packed_together(const Schedule *s) {
    return is_copied(&s->left) ? round_up(ROWS_TOGETHER, s->strip) : s->strip;
}

int64_t spread_pitch(const Block *b, int64_t elements) {
    int64_t each = CACHE_LINE / element_bytes(b->element);
    return (ceil_div(elements, each) | 1) * each;
}

int64_t most_of(const Side *side) {
    return MIN(side->block, sym_resolve(side->size)->range.high);
}

// The most depth that one slab has. A piece's share of the terms is no bound, as runs are not always divided.
static int64_t most_depth(const Schedule *s) {
    const Product *p = &s->product;
    const Sym *runs = sym_ceil_div(span_count(p, &p->runs), p->pieces->hint.integer);
    int64_t terms = sym_resolve(sym_mul(runs, p->depth))->range.high;
    return terms < s->slab ? MIN(s->slab, round_up(MAX(terms, 1), COLUMNS_TOGETHER)) : s->slab;
}

static Panels reserve_copy(const Block *b, Source source, int64_t count, int step, int width) {
    Emitter *e = b->at.e;
    int64_t bytes = element_bytes(b->element);
    if (source == IN_LINES) {
        int64_t pitch = spread_pitch(b, round_up(most_depth(b->s), MOST_TILE_ROWS));
        return (Panels){emit_scratch(e, count * pitch * bytes), pitch, MOST_TILE_ROWS, MOST_TILE_ROWS};
    }
    int64_t pitch = spread_pitch(b, most_depth(b->s) / tile_steps(b->s->tile) * width);
    return (Panels){emit_scratch(e, ceil_div(count, step) * pitch * bytes), width, pitch, step};
}

void reserve_operands(Block *b) {
    const Schedule *s = b->s;
    int width = tile_width(s->tile);
    // A right side that is read in place may still need a copy of its last panel.
    int64_t columns =
        is_copied(&s->right) ? round_up(most_of(&s->right), width) : s->right.source == IN_PLACE;
    b->right = reserve_copy(b, s->right.source, columns, width, width);
    if (is_copied(&s->left))
        b->left =
            reserve_copy(b, s->left.source, rows_packed_together(s), s->left_panel, tile_width(left_tile(s)));
    if (s->left.source != GATHERED) return;
    b->row_offsets = emit_scratch(b->at.e, most_of(&s->left) * element_bytes(I64));
    b->run_offsets = emit_scratch(b->at.e, most_depth(s) * element_bytes(I64));
}

// Preparing

static void list_row(Block *b, void *context, Ref row, Ref a_offset) {
    ssa_store(a_offset, ssa_at(b->row_offsets, row, I64), NULL);
}

void list_rows(Block *b) {
    if (b->s->left.source == GATHERED) for_rows(b, b->rows, list_row, NULL);
}

static void list_runs(const Block *b) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    SSA_FOR (run, b->zero, b->slab.runs.count, 1) {
        Ref start = span_offsets(e, &p->runs, ssa_add(b->slab.runs.first, run), NULL).a;
        ssa_store(ssa_add(start, ssa_mul(b->slab.steps.first, emit_sym(e, p->a_along))),
                  ssa_at(b->run_offsets, run, I64), NULL);
    }
}

static void pack_panels(const Block *b, const Side *side, Interval range, Panels copy) {
    const Schedule *s = b->s;
    Tile tile = side == &s->left ? left_tile(s) : s->tile;
    Ref steps = b->slab.steps.count;
    SSA_FOR (run, b->zero, b->slab.runs.count, 1) {
        Panels to = copy;
        to.start = ssa_at(copy.start, ssa_mul(ssa_mul(run, tile_depth(tile, steps)), copy.pitch), b->element);
        emit_pack_panels(tile, s->product.dtype,
                         run_in_place(b, side, range.first, ssa_add(b->slab.runs.first, run)), range.count,
                         steps, to);
    }
}

void prepare_operand(const Block *b, const Side *side, Interval range) {
    Panels copy = side == &b->s->left ? b->left : b->right;
    if (side->source == GATHERED) list_runs(b);
    if (side->source == IN_PANELS) pack_panels(b, side, range, copy);
    if (side->source == IN_LINES)
        emit_pack_panels(narrow_tile(b->s), b->s->product.dtype, flipped(in_place(b, side, range.first)),
                         b->slab.steps.count, range.count, copy);
}

Panel operand_at(const Block *b, const Side *side, Interval range, Ref offset) {
    Emitter *e = b->at.e;
    const Schedule *s = b->s;
    Panels copy = side == &s->left ? b->left : b->right;
    Ref first = ssa_add(range.first, offset), pitch = number(b, copy.pitch);
    switch (side->source) {
    case IN_PLACE: {
        Panel panel = in_place(b, side, first);
        panel.across = tile_depth(s->tile, panel.across);
        return panel;
    }
    case GATHERED: return (Panel){operand_start(b, side), .along = emit_sym(e, side->along)};
    case PREPACKED: {
        Ref place = ssa_add(ssa_mul(first, tile_depth(s->tile, emit_sym(e, s->product.depth))),
                            ssa_mul(tile_depth(s->tile, b->slab.steps.first), pitch));
        return (Panel){ssa_at(emit_base(e, &side->memref->access), place, b->element), b->one, pitch};
    }
    case IN_LINES: return (Panel){ssa_at(copy.start, ssa_mul(offset, pitch), b->element), pitch, b->one};
    default: {
        bool is_one_panel = side == &s->left && s->left_panel == ROWS_TOGETHER;
        Ref place = is_one_panel ? offset : ssa_mul(ssa_div(offset, copy.step), copy.panel_pitch);
        return (Panel){ssa_at(copy.start, place, b->element), b->one, pitch, .is_padded = true};
    }
    }
}
