// Matrix products, blocked for the caches.
//
//     for each block of the left side's rows and the right side's columns
//         for each slab of depth
//             pack the right side                   it stays in L2
//             for each strip of rows                it stays in L1; packed first if it is strided in depth
//                 for each panel of columns
//                     ask memory for a share of what comes next
//                     multiply the strip by the panel
//                 after the last slab, run the epilogue on the strip's sums
//
// An element is summed over the same slabs in the same order wherever the blocks begin, so the split among
// threads changes no bit.
#include "jit/kernels/product.h"

#include "jit/kernels/routines.h"

enum {
    WORK_WORTH_OPTIMIZING = 400000,
    SHALLOW = 64, // a depth at which the loops around the tile count
    UNCACHED_BYTES = 1 << 20,
    LEAST_DEPTH_AHEAD = 64,
    LEAST_PANELS_AHEAD = 4,
};

typedef struct Interval {
    Ref first, count;
} Interval;

typedef struct Block {
    Position at; // with the batch's indices
    const Product *p;
    Element element; // of the tile
    Ref zero, one;
    Interval rows, columns, slab; // of the left side, of the right side, and of depth
    Ref is_last_slab;

    const Access *direct; // where whole panels of sums belong as they are; may be NULL

    // Scratch
    Panels left, right;
    Ref sums, transposed;
    int64_t sums_pitch;

    Ref swept_sums, swept_first; // the line that the epilogue is in
} Block;

static Ref number(const Block *b, int64_t value) {
    return ssa_index(b->at.e->f, value);
}

static Interval part_of(Interval whole, Ref offset, Ref most) {
    return (Interval){ssa_add(whole.first, offset), ssa_min(ssa_sub(whole.count, offset), most)};
}

// Of an access that follows the batch's indices.
static Ref matrix_start(const Block *b, const Access *access) {
    Emitter *e = b->at.e;
    Ref start = emit_base(e, access);
    for (int d = 0; d < b->p->row; d++)
        start = ssa_at(start, ssa_mul(b->at.index[d], emit_sym(e, access->strides.at[d])),
                       memory_element(access->buffer->dtype));
    return start;
}

// The slab of a side, from row or column `first` on.
static Panel in_place(const Block *b, const Side *side, Ref first) {
    Element element = memory_element(b->p->dtype);
    Ref across = sym_is(side->size, 1) ? b->one : emit_sym(b->at.e, side->across),
        along = emit_sym(b->at.e, side->along);
    Ref start = ssa_at(matrix_start(b, &side->memref->access), ssa_mul(b->slab.first, along), element);
    return (Panel){ssa_at(start, ssa_mul(first, across), element), across, along};
}

// Packing

// Vectors of as many lanes as a tile can have rows.
static TileShape narrow_shape(const Product *p) {
    int lanes = MIN(p->shape.lanes, MOST_TILE_ROWS);
    return (TileShape){p->shape.dtype, .vectors = MOST_TILE_ROWS / lanes, .lanes = lanes};
}

static TileShape left_shape(const Product *p) {
    TileShape shape = narrow_shape(p);
    if (p->left_panel == ROWS_TOGETHER)
        shape.lanes = p->shape.lanes, shape.vectors = ROWS_TOGETHER / shape.lanes;
    shape.takes_pairs = p->shape.takes_pairs;
    return shape;
}

static int64_t rows_together(const Product *p) {
    return p->left.source == IN_PLACE ? p->strip : round_up(ROWS_TOGETHER, p->strip);
}

static void pack(const Block *b, const Side *side, Interval range, Panels to) {
    const Product *p = b->p;
    Panel from = in_place(b, side, range.first);
    if (side->source == IN_LINES)
        emit_pack_panels(narrow_shape(p), p->dtype, flipped(from), b->slab.count, range.count, to);
    TileShape shape = side == &p->left ? left_shape(p) : p->shape;
    if (side->source == IN_PANELS) emit_pack_panels(shape, p->dtype, from, range.count, b->slab.count, to);
}

// From `offset` in the range that was last packed.
static Panel operand_at(const Block *b, const Side *side, Interval range, Ref offset, Panels copy) {
    TileShape shape = b->p->shape;
    if (side->source == IN_PLACE) {
        Panel panel = in_place(b, side, ssa_add(range.first, offset));
        return (Panel){panel.start, tile_depth(shape, panel.across), panel.along};
    }
    Ref pitch = number(b, copy.pitch);
    if (side->source == SHARED) {
        Ref first = ssa_add(range.first, offset), depth = tile_depth(shape, emit_sym(b->at.e, b->p->depth));
        Ref place = ssa_add(ssa_mul(first, depth), ssa_mul(tile_depth(shape, b->slab.first), pitch));
        return (Panel){ssa_at(emit_base(b->at.e, &side->memref->access), place, b->element), b->one, pitch};
    }
    if (side->source == IN_LINES)
        return (Panel){ssa_at(copy.start, ssa_mul(offset, pitch), b->element), pitch, b->one};
    bool is_one_panel = side == &b->p->left && b->p->left_panel == ROWS_TOGETHER;
    Ref place = is_one_panel ? offset : ssa_mul(ssa_div(offset, copy.step), copy.panel_pitch);
    return (Panel){ssa_at(copy.start, place, b->element), b->one, pitch, .is_padded = true};
}

// Prefetching. A tile leaves memory idle, while packing and epilogues wait for it.

// `lines` lines, `pitch` elements apart, of `length` elements each.
static void prefetch(const Block *b, Ref start, sj_dtype dtype, Ref pitch, Ref lines, Ref length) {
    Element element = memory_element(dtype);
    SSA_FOR (line, b->zero, lines, 1)
        SSA_FOR (i, b->zero, length, CACHE_LINE / element_bytes(element))
            ssa_prefetch(ssa_at(ssa_at(start, ssa_mul(line, pitch), element), i, element));
}

static bool is_in_memory(const Kernel *kernel, const Buffer *buffer) {
    FOR_EACH (use, kernel->uses)
        if (use->buffer == buffer) return true;
    return false;
}

static void prefetch_epilogue(const Block *b, Interval strip, Ref first_column) {
    Emitter *e = b->at.e;
    const Product *p = b->p;
    SCRATCH_ARENA(scratch);
    Accesses accesses = {0};
    PUSH(scratch, accesses, &p->result->access);
    FOR_EACH (statement, e->kernel->statements) {
        Accesses own = statement_accesses(scratch, *statement);
        FOR_EACH (access, own) PUSH(scratch, accesses, *access);
    }
    Table seen = {0};
    FOR_EACH (entry, accesses) {
        const Access *access = *entry;
        if (!is_in_memory(e->kernel, access->buffer) || map_get(&seen, access->buffer) || access->indirect ||
            !sym_is(access->strides.at[p->right.dim], 1) || sym_is(access->strides.at[p->left.dim], 0))
            continue;
        map_set(scratch, &seen, access->buffer, access->buffer);
        Ref pitch = emit_sym(e, access->strides.at[p->left.dim]);
        Ref start = ssa_at(matrix_start(b, access), ssa_add(ssa_mul(strip.first, pitch), first_column),
                           memory_element(access->buffer->dtype));
        prefetch(b, start, access->buffer->dtype, pitch, strip.count, number(b, product_width(p)));
    }
}

// The share of one of `turns` in a slab's depth of `count` rows or columns.
static void prefetch_share(const Block *b, Panel next, int64_t count, Ref turn, Ref turns) {
    const Product *p = b->p;
    Element element = memory_element(p->dtype);
    int64_t unit = next.along == b->one ? CACHE_LINE / element_bytes(element) : 1;
    Ref share = ssa_mul(ssa_ceil_div(b->slab.count, ssa_mul(turns, unit)), unit), k = ssa_mul(turn, share);
    Ref depth = ssa_min(ssa_sub(b->slab.count, k), share),
        start = ssa_at(next.start, ssa_mul(k, next.along), element);
    if (next.along == b->one)
        prefetch(b, start, p->dtype, next.across, number(b, count), depth);
    else if (next.across == b->one)
        prefetch(b, start, p->dtype, next.along, depth, number(b, count));
}

// The epilogue

static void finish_elements(void *context, Ref index, Lanes lanes) {
    Block *b = context;
    b->at.index[b->p->swept] = ssa_add(b->swept_first, index);
    b->at.lanes = lanes;
    emit_epilogue(
        &b->at, ssa_load((SsaType){b->element, lanes.count}, ssa_at(b->swept_sums, index, b->element), NULL));
}

static void finish_strip(Block *b, Interval strip, Interval columns, Ref sums) {
    const Product *p = b->p;
    bool sweeps_left = p->swept == p->left.dim;
    Interval swept = sweeps_left ? strip : columns, lines = sweeps_left ? columns : strip;
    int64_t pitch = b->sums_pitch;
    if (p->transposes_sums) {
        emit_pack_panels(narrow_shape(p), p->shape.dtype, (Panel){sums, number(b, pitch), b->one},
                         strip.count, columns.count,
                         (Panels){b->transposed, p->strip, MOST_TILE_ROWS, MOST_TILE_ROWS});
        sums = b->transposed, pitch = p->strip;
    }
    Sweep sweep = sweep_for(b->at.e, p->swept);
    sweep.is_exact &= p->swept == p->column;
    // Only whole panels of sums have room for more than a vector.
    if (!sweep.is_exact || p->swept != p->right.dim || p->by_dots || product_width(p) % sweep.lanes)
        sweep.lanes = MIN(sweep.lanes, p->shape.lanes);
    sweep.from = b->zero;
    sweep.below = swept.count;
    b->swept_first = swept.first;
    SSA_FOR (line, b->zero, lines.count, 1) {
        b->at.index[p->row + p->column - p->swept] = ssa_add(lines.first, line);
        b->swept_sums = ssa_at(sums, ssa_mul(line, pitch), b->element);
        emit_sweep(sweep, finish_elements, b);
    }
}

// Multiplying

// Rows that are packed together, and a strip of them.
typedef struct Strip {
    Interval group, rows;
    Panel left;
    Ref sums;
} Strip;

static Panel sums_at(const Block *b, const Strip *strip, Ref column) {
    if (!b->direct) return (Panel){ssa_at(strip->sums, column, b->element), b->one, number(b, b->sums_pitch)};
    Ref pitch = emit_sym(b->at.e, b->direct->strides.at[b->p->row]);
    Ref place = ssa_add(ssa_mul(strip->rows.first, pitch), ssa_add(b->columns.first, column));
    return (Panel){ssa_at(matrix_start(b, b->direct), place, b->element), b->one, pitch};
}

static void multiply_panel(const Block *b, const Strip *strip, TileShape shape, Panel right, Panel to,
                           Ref column) {
    const Product *p = b->p;
    Ref sums = to.start, pitch = to.along;
    Ref accumulates = ssa_gt(b->slab.first, 0);
    if (p->by_dots) {
        emit_dots(shape, strip->left, right, sums, pitch, strip->rows.count,
                  ssa_sub(b->columns.count, column), b->slab.count, accumulates);
        return;
    }
    Ref tile_pitch = p->left.source == IN_PANELS && p->left_panel == shape.rows
                         ? number(b, b->left.panel_pitch)
                         : ssa_mul(strip->left.across, shape.rows);
    emit_multiply_tiles(shape, strip->left, tile_pitch, right, sums, pitch, strip->rows.count,
                        tile_depth(shape, b->slab.count), accumulates);
}

// Whether a range of the right side may begin or end inside a panel. A chain need not keep to a kernel's
// granule.
static bool cuts_panels(const Block *b) {
    const Product *p = b->p;
    return p->by_rows && p->right.dim == 0 && b->at.e->kernel->alignment % product_width(p);
}

// The columns in whole panels.
static Ref whole_columns(const Block *b) {
    const Product *p = b->p;
    int width = product_width(p);
    if (p->by_dots || (!cuts_panels(b) && sym_exact_div(p->right.size, sym_int(p->depth->table, width))))
        return b->columns.count;
    return ssa_mul(ssa_div(b->columns.count, width), width);
}

static bool outgrows_cache(const Block *b, int64_t elements) {
    return elements * element_bytes(b->element) >= UNCACHED_BYTES;
}

// The panel in the same place of the next slab, or else of the next block.
static void prefetch_right(const Block *b, const Strip *strip, Ref column) {
    const Product *p = b->p;
    Panel next = in_place(b, &p->right, ssa_add(b->columns.first, column));
    Ref further = ssa_select(
        b->is_last_slab, ssa_sub(ssa_mul(b->columns.count, next.across), ssa_mul(b->slab.first, next.along)),
        ssa_mul(b->slab.count, next.along));
    next.start = ssa_at(next.start, further, memory_element(p->dtype));
    prefetch_share(b, next, product_width(p), ssa_div(ssa_sub(strip->rows.first, b->rows.first), p->strip),
                   ssa_max(ssa_ceil_div(b->rows.count, p->strip), 1));
}

// Where memory is the limit anyway, asking early only adds work.
static void look_ahead(const Block *b, const Strip *strip, Ref column) {
    const Product *p = b->p;
    int64_t width = product_width(p), rows = p->left.size->hint.integer,
            columns = p->right.size->hint.integer, depth = p->depth->hint.integer;
    if (p->by_dots || product_streams(p) || depth < LEAST_DEPTH_AHEAD) return;
    if (outgrows_cache(b, rows * columns)) {
        if (p->swept == p->right.dim && !b->direct) {
            SSA_IF (b->is_last_slab) prefetch_epilogue(b, strip->rows, ssa_add(b->columns.first, column));
        }
        Panel sums = sums_at(b, strip, column);
        SSA_IF (ssa_gt(b->slab.first, b->direct ? -1 : 0))
            prefetch(b, sums.start, p->shape.dtype, sums.along, strip->rows.count, number(b, width));
    }
    if (p->fetches_right_ahead) prefetch_right(b, strip, column);
    if (!outgrows_cache(b, rows * depth) || columns < LEAST_PANELS_AHEAD * width) return;
    int64_t together = rows_together(p);
    Ref turns = ssa_max(ssa_ceil_div(b->columns.count, width), 1);
    Ref strips_before = ssa_div(ssa_sub(strip->rows.first, strip->group.first), p->strip);
    prefetch_share(b, in_place(b, &p->left, ssa_add(strip->group.first, together)), together,
                   ssa_add(ssa_mul(strips_before, turns), ssa_div(column, width)),
                   ssa_mul(turns, together / p->strip));
}

static void multiply_strip(Block *b, const Strip *strip) {
    const Product *p = b->p;
    Ref whole = whole_columns(b);
    SSA_FOR (column, b->zero, whole, product_width(p)) {
        look_ahead(b, strip, column);
        multiply_panel(b, strip, p->shape, operand_at(b, &p->right, b->columns, column, b->right),
                       sums_at(b, strip, column), column);
    }
    Interval rest = part_of(b->columns, whole, b->columns.count);
    SSA_IF (ssa_gt(ssa_sub(b->columns.count, whole), 0)) {
        Panel last = p->right.source == IN_PLACE ? (Panel){b->right.start, b->one, number(b, b->right.pitch)}
                                                 : operand_at(b, &p->right, b->columns, whole, b->right);
        Panel to =
            b->direct ? (Panel){strip->sums, b->one, number(b, b->sums_pitch)} : sums_at(b, strip, whole);
        multiply_panel(b, strip, cuts_panels(b) ? p->shape : product_last_shape(p), last, to, whole);
        if (b->direct) {
            SSA_IF (b->is_last_slab) finish_strip(b, strip->rows, rest, strip->sums);
        }
    }
    if (b->direct) return;
    SSA_IF (b->is_last_slab) finish_strip(b, strip->rows, b->columns, strip->sums);
}

static void multiply_slab(Block *b, Ref is_only_slab) {
    const Product *p = b->p;
    pack(b, &p->right, b->columns, b->right);
    // A tile reads whole vectors, so a last panel that is narrower is never in place.
    Ref whole = whole_columns(b), ragged = ssa_sub(b->columns.count, whole);
    if (p->right.source == IN_PLACE) {
        SSA_IF (ssa_gt(ragged, 0))
            emit_pack_panels(p->shape, p->dtype, in_place(b, &p->right, ssa_add(b->columns.first, whole)),
                             ragged, b->slab.count, b->right);
    }
    Ref together = number(b, rows_together(p));
    SSA_FOR (offset, b->zero, b->rows.count, together) {
        Interval group = part_of(b->rows, offset, together);
        pack(b, &p->left, group, b->left);
        SSA_FOR (row, b->zero, p->left.source == IN_PLACE ? b->one : group.count, p->strip) {
            // Sums that no slab adds to stay in L1.
            Ref place = ssa_select(is_only_slab, b->zero, ssa_mul(ssa_add(offset, row), b->sums_pitch));
            multiply_strip(b, &(Strip){group, part_of(group, row, number(b, p->strip)),
                                       operand_at(b, &p->left, group, row, b->left),
                                       ssa_at(b->sums, place, b->element)});
        }
    }
}

static void multiply_block(Block *b) {
    const Product *p = b->p;
    Ref depth = emit_sym(b->at.e, p->depth);
    Ref slab = sym_is_constant(p->depth) ? number(b, p->slab) : even_chunk(depth, p->slab, 4);
    const Sym *total = p->total_depth;
    if (total && !sym_exact_div(total, p->depth))
        depth = ssa_min(depth, ssa_sub(emit_sym(b->at.e, total), ssa_mul(b->at.index[0], depth)));
    int64_t known = 0;
    bool slabs_are_full = ssa_is_constant(depth, &known) && known > 0 && known % p->slab == 0;
    SSA_FOR (k, b->zero, ssa_max(depth, 1), slab) {
        b->slab = part_of((Interval){b->zero, depth}, k, slab);
        if (slabs_are_full) b->slab.count = slab;
        b->is_last_slab = ssa_ge(ssa_add(k, slab), depth);
        multiply_slab(b, ssa_le(depth, slab));
    }
}

// How a range of a side, which is never empty unless the side is, is cut into blocks.
typedef struct Cut {
    Ref below, step;
} Cut;

static Cut cut_of(const Block *b, const Side *side, Interval range) {
    int64_t size = side->size->hint.integer,
            most = side->dim == b->p->row && !b->p->by_rows ? MIN(size, b->p->band) : size;
    if (sym_is_constant(side->size) && size > 0 && most <= side->block)
        return (Cut){b->one, number(b, side->block)};
    return (Cut){range.count, even_chunk(range.count, side->block, side->unit)};
}

// The ranges are of the result.
static void multiply_ranges(Block *b, Interval rows, Interval columns) {
    const Product *p = b->p;
    Interval left = p->left.dim == p->row ? rows : columns, right = p->left.dim == p->row ? columns : rows;
    Cut down = cut_of(b, &p->left, left), across = cut_of(b, &p->right, right);
    SSA_FOR (row, b->zero, down.below, down.step) {
        SSA_FOR (column, b->zero, across.below, across.step) {
            b->rows = part_of(left, row, down.step);
            b->columns = part_of(right, column, across.step);
            multiply_block(b);
        }
    }
}

// The thread's share

static Interval all_of(const Block *b, int dim) {
    return (Interval){b->zero, emit_sym(b->at.e, b->p->result->sizes.at[dim])};
}

static void set_batch(Block *b, Ref batch) {
    for (int d = b->p->row - 1; d >= 0; d--) {
        Ref size = ssa_max(all_of(b, d).count, 1);
        b->at.index[d] = d ? ssa_rem(batch, size) : batch;
        batch = ssa_div(batch, size);
    }
}

static void emit_by_rows(Block *b) {
    Emitter *e = b->at.e;
    const Product *p = b->p;
    if (p->row == 0) {
        multiply_ranges(b, (Interval){e->begin, ssa_sub(e->end, e->begin)}, all_of(b, p->column));
        return;
    }
    Ref inner = emit_sym(e, sym_exact_div(product_batch(p), p->result->sizes.at[0]));
    SSA_FOR (batch, ssa_mul(e->begin, inner), ssa_mul(e->end, inner), 1) {
        set_batch(b, batch);
        multiply_ranges(b, all_of(b, p->row), all_of(b, p->column));
    }
}

// The thread has some groups of columns of its first and last bands, and all of those between.
static void emit_by_bands(Block *b) {
    Emitter *e = b->at.e;
    const Product *p = b->p;
    Interval rows = all_of(b, p->row), columns = all_of(b, p->column);
    Ref groups = ssa_max(ssa_ceil_div(columns.count, p->group), 1),
        bands = ssa_max(ssa_ceil_div(rows.count, p->band), 1);
    Ref height = even_chunk(rows.count, p->band, p->right.dim == p->row ? p->right.unit : SHORT_TILE_ROWS);
    SSA_FOR (band, ssa_div(e->begin, groups), ssa_ceil_div(e->end, groups), 1) {
        set_batch(b, ssa_div(band, bands));
        Ref before = ssa_mul(band, groups), first = ssa_mul(ssa_max(ssa_sub(e->begin, before), 0), p->group);
        multiply_ranges(b, part_of(rows, ssa_mul(ssa_rem(band, bands), height), height),
                        part_of(columns, first, ssa_sub(ssa_mul(ssa_sub(e->end, before), p->group), first)));
    }
}

// Scratch

// An odd number of cache lines, so that what is this far apart falls in all the sets of a cache.
static int64_t spread_pitch(const Block *b, int64_t elements) {
    int64_t each = CACHE_LINE / element_bytes(b->element);
    return (ceil_div(elements, each) | 1) * each;
}

static Ref reserve(const Block *b, int64_t elements) {
    return emit_scratch(b->at.e, elements * element_bytes(b->element));
}

static int64_t most_of(const Side *side) {
    return sym_is_constant(side->size) ? MIN(side->block, side->size->hint.integer) : side->block;
}

static Panels reserve_copy(const Block *b, Source source, int64_t count, int step, int width) {
    if (source == IN_LINES) {
        int64_t pitch = spread_pitch(b, round_up(b->p->slab, MOST_TILE_ROWS));
        return (Panels){reserve(b, count * pitch), pitch, MOST_TILE_ROWS, MOST_TILE_ROWS};
    }
    int64_t pitch = spread_pitch(b, (b->p->slab >> b->p->shape.takes_pairs) * width);
    return (Panels){reserve(b, ceil_div(count, step) * pitch), width, pitch, step};
}

static void reserve_scratch(Block *b) {
    const Product *p = b->p;
    int width = product_width(p);
    int64_t columns = round_up(most_of(&p->right), width);
    b->right = reserve_copy(b, p->right.source,
                            p->right.source == IN_PLACE ? 1
                            : p->right.source == SHARED ? 0
                                                        : columns,
                            width, width);
    if (p->left.source != IN_PLACE)
        b->left =
            reserve_copy(b, p->left.source, rows_together(p), p->left_panel, tile_columns(left_shape(p)));
    bool has_one_slab = sym_is_constant(p->depth) && p->depth->hint.integer <= p->slab;
    int64_t rows = has_one_slab ? MIN(p->strip, most_of(&p->left)) : most_of(&p->left);
    b->sums_pitch =
        p->swept == p->left.dim && !p->transposes_sums ? 1 : spread_pitch(b, b->direct ? width : columns);
    b->sums = reserve(b, (rows + MOST_TILE_ROWS) * b->sums_pitch + p->shape.lanes);
    if (p->transposes_sums) b->transposed = reserve(b, columns * p->strip);
}

// The epilogue may be no more than a store.
static const Access *direct_target(const Kernel *kernel, const Product *p) {
    const Statement *product = kernel->statements.items[0], *last = LAST(kernel->statements);
    bool is_copy = kernel->statements.count == 2 && product->is_virtual && !last->is_virtual &&
                   last->kind == STATEMENT_STORE && !last->condition && expr_is_plain_load(last->value) &&
                   last->value->access->buffer == p->result->access.buffer;
    const Access *target = is_copy ? &last->target : &p->result->access;
    bool fits = target->buffer->dtype == p->shape.dtype && p->dtype == p->shape.dtype && !target->indirect &&
                sym_is(target->strides.at[p->column], 1) && p->right.dim == p->column && !p->by_dots;
    return fits && (is_copy || (last == product && !product->is_virtual)) ? target : NULL;
}

static void generate_product(Emitter *e) {
    Product p = describe_product(e->kernel, e->target);
    e->f->is_hot = e->kernel->work > WORK_WORTH_OPTIMIZING && p.depth->hint.integer <= SHALLOW;
    p.shape.unrolls = e->kernel->work > WORK_WORTH_UNROLLING;
    Block block = {{e, .vector_loop = p.swept},
                   &p,
                   register_element(p.shape.dtype),
                   ssa_index(e->f, 0),
                   ssa_index(e->f, 1)};
    block.direct = direct_target(e->kernel, &p);
    reserve_scratch(&block);
    (p.by_rows ? emit_by_rows : emit_by_bands)(&block);
}

const Routine product_routine = {"product", true, split_product, generate_product};
