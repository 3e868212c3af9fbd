// The loops of a product, as its Schedule has them.
//
//     for each block of the left side's rows and the right side's columns
//         for each slab of depth
//             pack the right side                   it stays in L2
//             for each strip of rows                packed first if need be, or found by their offsets
//                 for each panel of columns
//                     prefetch a share of what comes next
//                     multiply the strip by the panel
//                 after the last slab, run the epilogue on the strip's sums
//
// An element is summed over the same slabs in the same order wherever the blocks begin, so the result does
// not depend on the division among threads.
#include "jit/kernels/products/block.h"

enum {
    SHALLOW = 64, // a depth at which the loops around the tile take a noticeable share of the time
    SHORTEST_UNROLLED_RUN = 8,
};

// One slab

static void multiply_panel(const Block *b, const Strip *strip, Tile tile, Panel right, Panel sums,
                           Ref column) {
    const Schedule *s = b->s;
    Multiplication m = {strip->left,        right,
                        sums.start,         sums.along,
                        strip->rows.count,  tile_depth(tile, b->slab.steps.count),
                        b->slab.accumulates};
    if (tile.kind == &dot_tiles) m.columns = ssa_sub(b->columns.count, column);
    if (s->left.source == IN_PANELS && s->left_panel == tile.rows) m.a_pitch = number(b, b->left.panel_pitch);
    if (s->left.source == GATHERED) m.gather = (Gather){b->row_offsets, b->run_offsets, b->slab.runs.count};
    emit_multiply(tile, m);
}

// Whether a range of the right side may begin or end inside a panel. A chain need not keep to a kernel's
// granule.
static bool cuts_panels(const Block *b) {
    const Schedule *s = b->s;
    return s->right.is_listed || (s->product.grouped == GROUPED_ROWS && s->is_swapped) ||
           (s->division.by_rows && s->right.dim == 0 && b->at.e->kernel->alignment % tile_width(s->tile));
}

// The columns in whole panels.
static Ref whole_columns(const Block *b) {
    const Schedule *s = b->s;
    int width = tile_width(s->tile);
    if (s->tile.kind == &dot_tiles ||
        (!cuts_panels(b) && sym_exact_div(s->right.size, sym_int(s->right.size->table, width))))
        return b->columns.count;
    return ssa_mul(ssa_div(b->columns.count, width), width);
}

static void multiply_strip(Block *b, const Strip *strip) {
    const Schedule *s = b->s;
    Ref whole = whole_columns(b);
    SSA_FOR (column, b->zero, whole, tile_width(s->tile)) {
        prefetch_ahead(b, strip, column);
        multiply_panel(b, strip, s->tile, operand_at(b, &s->right, b->columns, column),
                       sums_at(b, strip, column), column);
    }
    Interval rest = part_of(b->columns, whole, b->columns.count);
    SSA_IF (ssa_gt(ssa_sub(b->columns.count, whole), 0)) {
        Panel last = s->right.source == IN_PLACE ? (Panel){b->right.start, b->one, number(b, b->right.pitch)}
                                                 : operand_at(b, &s->right, b->columns, whole);
        Panel to =
            b->direct ? (Panel){strip->sums, b->one, number(b, b->sums_pitch)} : sums_at(b, strip, whole);
        multiply_panel(b, strip, cuts_panels(b) ? s->tile : last_tile(s), last, to, whole);
        if (b->direct) {
            SSA_IF (b->slab.is_last) finish_strip(b, strip->rows, rest, strip->sums);
        }
    }
    if (b->direct) return;
    SSA_IF (b->slab.is_last) finish_strip(b, strip->rows, b->columns, strip->sums);
}

static void multiply_slab(Block *b) {
    const Schedule *s = b->s;
    prepare_operand(b, &s->right, b->columns);
    // A tile reads whole vectors, so a last panel that is narrower is never read in place.
    Ref whole = whole_columns(b), ragged = ssa_sub(b->columns.count, whole);
    if (s->right.source == IN_PLACE) {
        SSA_IF (ssa_gt(ragged, 0))
            emit_pack_panels(s->tile, s->product.dtype,
                             in_place(b, &s->right, ssa_add(b->columns.first, whole)), ragged,
                             b->slab.steps.count, b->right);
    }
    int64_t together = rows_packed_together(s);
    SSA_FOR (offset, b->zero, together >= s->left.block ? b->one : b->rows.count, together) {
        Interval packed = part_of(b->rows, offset, number(b, together));
        prepare_operand(b, &s->left, packed);
        SSA_FOR (row, b->zero, together == s->strip ? b->one : packed.count, s->strip) {
            // Sums that no later slab adds to reuse one strip's memory, which stays in L1.
            Ref place = ssa_select(b->slab.is_only, b->zero, ssa_mul(ssa_add(offset, row), b->sums_pitch));
            multiply_strip(b, &(Strip){packed, part_of(packed, row, number(b, s->strip)),
                                       operand_at(b, &s->left, packed, row),
                                       ssa_at(b->sums, place, b->element)});
        }
    }
}

// One block

// A matrix product has one run, so its slabs need no division to be found.
static void multiply_run(Block *b) {
    const Product *p = &b->s->product;
    Ref depth = b->depth;
    Ref slab = sym_is_constant(p->depth) && p->listed != LISTED_DEPTH && p->grouped != GROUPED_DEPTH
                   ? number(b, b->s->slab)
                   : even_chunk(depth, b->s->slab, 4);
    if (p->total_depth && !sym_exact_div(p->total_depth, p->depth))
        depth = ssa_min(depth, ssa_sub(emit_sym(b->at.e, p->total_depth), ssa_mul(b->at.index[0], depth)));
    int64_t known = 0;
    bool slabs_are_full = ssa_is_constant(depth, &known) && known > 0 && known % b->s->slab == 0;
    SSA_FOR (k, b->zero, ssa_max(depth, 1), slab) {
        b->slab = (Slab){{b->zero, b->one},
                         part_of((Interval){b->zero, depth}, k, slab),
                         ssa_gt(k, 0),
                         ssa_ge(ssa_add(k, slab), depth),
                         ssa_le(depth, slab)};
        if (slabs_are_full) b->slab.steps.count = slab;
        multiply_slab(b);
    }
}

// Long runs are cut into segments, and short ones are taken several at a time. The pieces of a split sum
// share out the slabs that result.
static void multiply_runs(Block *b) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    Ref depth = emit_sym(e, p->depth), runs = emit_sym(e, span_count(p, &p->runs)),
        most = number(b, b->s->slab);
    Ref segments = ssa_max(ssa_ceil_div(depth, most), 1), segment = ssa_max(ssa_ceil_div(depth, segments), 1);
    Ref pieces = emit_sym(e, p->pieces), piece = sym_is(p->pieces, 1) ? b->zero : b->at.index[0];
    Ref rounds = ssa_max(ssa_ceil_div(runs, ssa_mul(ssa_div(most, segment), pieces)), 1);
    Ref together = ssa_max(ssa_ceil_div(runs, ssa_mul(rounds, pieces)), 1),
        slabs = ssa_mul(ssa_ceil_div(runs, together), segments);
    Ref first = ssa_div(ssa_mul(slabs, piece), pieces),
        end = ssa_div(ssa_mul(slabs, ssa_add(piece, 1)), pieces);
    // A piece without slabs still clears its sums.
    SSA_FOR (slab, first, ssa_max(end, ssa_add(first, 1)), 1) {
        Ref is_last = ssa_ge(ssa_add(slab, 1), end), accumulates = ssa_gt(slab, first);
        b->slab =
            (Slab){part_of((Interval){b->zero, runs}, ssa_mul(ssa_div(slab, segments), together), together),
                   part_of((Interval){b->zero, depth}, ssa_mul(ssa_rem(slab, segments), segment), segment),
                   accumulates, is_last, ssa_and(is_last, ssa_not(accumulates))};
        if (segments == b->one) b->slab.steps = (Interval){b->zero, depth};
        b->slab.runs.count = ssa_select(ssa_lt(slab, end), b->slab.runs.count, 0);
        multiply_slab(b);
    }
}

// How a range of a side is cut into blocks. The range is never empty unless the side is.
typedef struct Blocks {
    Ref below, step;
} Blocks;

static Blocks blocks_of(const Block *b, const Side *side, Interval range) {
    const Schedule *s = b->s;
    int64_t size = side->size->hint.integer,
            most = side->memref == s->product.a && !s->division.by_rows ? MIN(size, s->division.band) : size;
    if (sym_is_constant(side->size) && !side->is_listed && size > 0 && most <= side->block)
        return (Blocks){b->one, number(b, side->block)};
    return (Blocks){range.count, even_chunk(range.count, side->block, side->unit)};
}

typedef struct Across {
    Interval groups, columns;
} Across;

// Each block of rows goes through all its groups, which lie side by side in a.
static void multiply_rows(Block *b, void *context, Interval rows) {
    const Schedule *s = b->s;
    Interval groups = ((const Across *)context)->groups, columns = ((const Across *)context)->columns;
    Interval left = s->is_swapped ? columns : rows, right = s->is_swapped ? rows : columns;
    Blocks down = blocks_of(b, &s->left, left), across = blocks_of(b, &s->right, right);
    SSA_FOR (row, b->zero, down.below, down.step) {
        b->rows = part_of(left, row, down.step);
        list_rows(b);
        SSA_FOR (group, b->zero, groups.count, 1) {
            span_offsets(b->at.e, &s->product.groups, ssa_add(groups.first, group), b->at.index);
            SSA_FOR (column, b->zero, across.below, across.step) {
                b->columns = part_of(right, column, across.step);
                s->product.is_gathered ? multiply_runs(b) : multiply_run(b);
            }
        }
    }
}

// Computes these ranges of the result.
static void multiply_ranges(Block *b, Interval rows, Interval groups, Interval columns) {
    for_row_groups(b, rows, multiply_rows, &(Across){groups, columns});
}

// The range of the kernel's extent

static Interval all_of(const Block *b, const Sym *size) {
    return (Interval){b->zero, emit_sym(b->at.e, size)};
}

static void emit_by_rows(Block *b) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    Interval groups = all_of(b, span_count(p, &p->groups)),
             columns = all_of(b, p->result->sizes.at[p->column]);
    Ref inner = emit_sym(e, span_inner_count(p, p->batch.sizes.rank ? &p->batch : &p->rows));
    Ref first = ssa_mul(e->begin, inner), end = ssa_mul(e->end, inner);
    if (!p->batch.sizes.rank) {
        multiply_ranges(b, (Interval){first, ssa_sub(end, first)}, groups, columns);
        return;
    }
    SSA_FOR (matrix, first, end, 1) {
        span_offsets(e, &p->batch, matrix, b->at.index);
        multiply_ranges(b, all_of(b, span_count(p, &p->rows)), groups, columns);
    }
}

// Computes units `begin` to `end` of the extent. They cover some stripes of their first and last bands, and
// all stripes of the bands between.
static void multiply_bands(Block *b, Interval rows, Ref bands, Ref begin, Ref end) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    Division division = b->s->division;
    Interval columns = all_of(b, p->result->sizes.at[p->column]);
    Ref stripes = ssa_max(ssa_ceil_div(columns.count, division.stripe), 1),
        groups = ssa_max(emit_sym(e, span_count(p, &p->groups)), 1);
    int64_t unit = band_unit(b->s);
    Ref height = ssa_mul(ssa_ceil_div(ssa_ceil_div(ssa_max(rows.count, 1), bands), unit), unit);
    SSA_FOR (line, ssa_div(begin, stripes), ssa_ceil_div(end, stripes), 1) {
        Ref band = ssa_div(line, groups), before = ssa_mul(line, stripes);
        span_offsets(e, &p->batch, ssa_div(band, bands), b->at.index);
        Ref first = ssa_mul(ssa_max(ssa_sub(begin, before), 0), division.stripe),
            below = ssa_mul(ssa_sub(end, before), division.stripe);
        multiply_ranges(b, part_of(rows, ssa_mul(ssa_rem(band, bands), height), height),
                        (Interval){ssa_rem(line, groups), b->one},
                        part_of(columns, first, ssa_sub(below, first)));
    }
}

// For a masked product: the first `count` rows of the list are multiplied, and the others then go through the
// same loops with a depth of 0, which gives them sums of 0. Either part may fill fewer bands than the extent
// has, so the thread's range shrinks in proportion.
static void multiply_listed(Block *b, Interval all, Ref all_bands, Ref count) {
    Emitter *e = b->at.e;
    const Schedule *s = b->s;
    Ref depth = b->depth;
    SSA_FOR (part, b->zero, 2, 1) {
        Ref is_first = ssa_eq(part, 0);
        Interval rows = {ssa_select(is_first, 0, count),
                         ssa_select(is_first, count, ssa_sub(all.count, count))};
        b->depth = ssa_select(is_first, depth, 0);
        Ref blocks = ssa_ceil_div(rows.count, s->left.block);
        Ref bands = ssa_min(all_bands, ssa_mul(blocks, MAX(1, s->left.block / s->division.band)));
        Ref begin = ssa_div(ssa_mul(e->begin, bands), all_bands),
            end = ssa_div(ssa_mul(e->end, bands), all_bands);
        SSA_IF (ssa_lt(begin, end)) multiply_bands(b, rows, ssa_max(bands, 1), begin, end);
    }
}

static void emit_by_bands(Block *b) {
    Emitter *e = b->at.e;
    const Product *p = &b->s->product;
    Interval rows = all_of(b, span_count(p, &p->rows));
    Ref bands = ssa_max(ssa_ceil_div(rows.count, b->s->division.band), 1);
    if (p->listed == LISTED_ROWS)
        multiply_listed(b, rows, bands, listed(b->list, number(b, -1)));
    else
        multiply_bands(b, rows, bands, e->begin, e->end);
}

void generate_product(Emitter *e) {
    Schedule s = *(const Schedule *)e->kernel->schedule;
    const Product *p = &s.product;
    double work = e->kernel->cost.work;
    e->f->is_hot = work > WORK_WORTH_OPTIMIZING && product_terms(p)->hint.integer <= SHALLOW;
    s.tile.unrolls =
        work > WORK_WORTH_UNROLLING && (!p->is_gathered || p->depth->hint.integer >= SHORTEST_UNROLLED_RUN);
    Block block = {{e, .vector_loop = (s.sweeps_left ? &s.left : &s.right)->dim},
                   &s,
                   register_element(s.tile.dtype),
                   ssa_index(e->f, 0),
                   ssa_index(e->f, 1)};
    for (int d = 0; d < p->result->sizes.rank; d++) block.at.index[d] = block.zero;
    block.shifts = (Offsets){block.zero, block.zero};
    if (p->list) block.list = ssa_at(emit_base(e, &p->list->access), 1, I64); // past its count
    block.depth = p->listed == LISTED_DEPTH ? listed(block.list, number(&block, -1)) : emit_sym(e, p->depth);
    reserve_operands(&block);
    reserve_sums(&block);
    (s.division.by_rows ? emit_by_rows : emit_by_bands)(&block);
}
