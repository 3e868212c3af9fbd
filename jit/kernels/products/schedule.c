// Chooses a product's tile, which operand is on which side of it, what is packed, and the blocks for the
// caches. These fix the order of each sum, so none of them depends on the number of cores.
#include "jit/kernels/products/product.h"

// The limits were measured with `tools/dev bench matmul`, on Zen 3 and Zen 5. Smaller caches lower some.
enum {
    MOST_DEPTH = 288,
    MOST_DOT_DEPTH = 2048,
    STREAMED_DEPTH = 32, // rows of memory that a processor's prefetcher follows at once
    FEWEST_ROWS = 2,     // so few that only memory limits them, and then fewer streams are quicker
    FEWEST_STREAMS = 8,
    MOST_BLOCK_ROWS = 528, // each block of rows packs the right side again
    MOST_BLOCK_COLUMNS = 1024,
    MOST_SMALL_OPERAND_BYTES = 96 << 10,
    NEAR_STRIDE_BYTES = 512, // steps of depth this short need no packing to stay in cache
    PAGE_BYTES = 4096,
    MANY_PANELS = 16,
    STRIP_DEPTH = 192, // a strip has enough tiles to be as much work as one of this depth
    FEW_ROWS = 256,
};

// The same for gathered operands, measured on convolutions.
enum {
    MOST_PANEL_VECTORS = 576,
    STRIDED_DEPTH = 72,
    MOST_GATHERED_ROWS = 384,
    MOST_GATHERED_COLUMNS = 64,
    NEAR_PANELS = 4, // side by side, between the steps of a wide panel that is read in place
};

static int64_t hint(const Sym *sym) {
    return sym->hint.integer;
}

int64_t block_room(Tile tile) {
    return tile.core->l2_bytes / 2 / (int64_t)MAX(sizeof(float), sj_dtype_size(tile.dtype));
}

int64_t small_operand_bytes(const Core *core) {
    return MIN(MOST_SMALL_OPERAND_BYTES, core->l2_bytes * 3 / 8);
}

// Among many panels, what a narrower last tile saves is not worth compiling it.
Tile last_tile(const Schedule *s) {
    Tile tile = s->tile;
    int64_t columns = hint(s->right.size), width = tile_width(tile);
    if (sym_is_constant(s->right.size) && !s->right.is_listed && columns < MANY_PANELS * width &&
        columns % width)
        tile.vectors = (int)ceil_div(columns % width, tile.lanes);
    return tile;
}

// Matrices

static bool has_wide_panels(const Schedule *s) {
    return s->tile.kind == &outer_tiles && tile_is_wide(s->tile);
}

// Wide panels come from L2, which only strides of whole pages slow down.
static bool is_far(const Schedule *s, const Side *side) {
    int64_t stride = hint(side->along) * (int64_t)sj_dtype_size(s->product.dtype);
    return has_wide_panels(s) && s->tile.rows > FEWEST_ROWS ? stride >= PAGE_BYTES
                                                            : stride > NEAR_STRIDE_BYTES;
}

static bool is_multiple(const Sym *size, int64_t factor) {
    return !size || sym_exact_div(size, sym_int(size->table, factor));
}

// Whether the tile can read a side's elements without conversion. Pairs of bf16 must be adjacent and aligned
// in depth.
static bool holds_elements(const Schedule *s, const Side *side) {
    const Product *p = &s->product;
    int steps = tile_steps(s->tile);
    return p->dtype == s->tile.operand_dtype &&
           (steps == 1 ||
            (sym_is(side->along, 1) && is_multiple(side->across, steps) && is_multiple(p->depth, steps) &&
             is_multiple(p->total_depth, steps) && p->grouped != GROUPED_DEPTH));
}

static void choose_sources(Schedule *s) {
    Side *left = &s->left, *right = &s->right;
    if (s->tile.kind == &dot_tiles) {
        right->source = sym_is(right->along, 1) ? IN_PLACE : IN_LINES;
        return;
    }
    int width = tile_width(s->tile);
    bool is_single = tile_steps(s->tile) == 1, lists_depth = s->product.listed == LISTED_DEPTH;
    if (!holds_elements(s, left) || lists_depth ||
        (is_single && is_far(s, left) && expected(right->size) > width))
        left->source = is_single && sym_is(left->along, 1) && !lists_depth ? IN_LINES : IN_PANELS;
    if (right->source == PREPACKED) return;
    if (s->tile.dtype != s->product.dtype || right->is_listed || lists_depth ||
        !(sym_is(right->across, 1) || sym_is(right->size, 1)) ||
        (is_far(s, right) && expected(left->size) > 2 * s->tile.rows) || expected(right->size) < width)
        right->source = IN_PANELS;
}

bool schedule_streams(const Schedule *s) {
    return s->tile.kind == &outer_tiles && s->left.source != GATHERED && s->right.source == IN_PLACE &&
           is_far(s, &s->right);
}

// Chooses the slab's depth so that one cache line of the right side for each step fits in L1, with room left
// for the left side.
static void choose_slab(Schedule *s) {
    bool by_dots = s->tile.kind == &dot_tiles;
    int64_t most = MIN(MOST_DEPTH, s->tile.core->l1_bytes * 9 / 16 / CACHE_LINE / 4 * 4);
    int64_t streams = s->tile.rows > FEWEST_ROWS ? STREAMED_DEPTH : FEWEST_STREAMS;
    s->slab = by_dots ? MOST_DOT_DEPTH : schedule_streams(s) ? streams : most * tile_steps(s->tile);
    int64_t depth = expected(s->product.depth);
    if (sym_is_constant(s->product.depth))
        s->slab = round_up(ceil_div(depth, ceil_div(depth, s->slab)), by_dots ? COLUMNS_TOGETHER : 4);
}

// `depth` is that of a slab, in the tile's elements.
static void choose_right_block(Schedule *s, int64_t depth) {
    Side *left = &s->left, *right = &s->right;
    right->unit = s->tile.kind == &dot_tiles ? COLUMNS_TOGETHER : tile_width(s->tile);
    // With few rows to a block, packing it would spend too large a share of the time waiting for memory.
    int64_t room = block_room(s->tile);
    s->prefetches_right = !s->division.by_rows && !right->is_listed && s->product.listed != LISTED_DEPTH &&
                          right->source == IN_PANELS && sym_is(right->across, 1) &&
                          expected(left->size) > ROWS_TOGETHER && expected(left->size) <= FEW_ROWS &&
                          expected(right->size) * expected(s->product.depth) > room;
    if (s->prefetches_right) room /= left->source == IN_PLACE ? 4 : 2;
    right->block = round_up(MAX(1, MIN(MOST_BLOCK_COLUMNS, room / depth)), right->unit);
}

static void choose_left_block(Schedule *s, int64_t depth) {
    Side *left = &s->left;
    bool is_one_column = s->tile.kind == &dot_tiles && sym_is(s->right.size, 1);
    s->transposes_sums = !is_one_column && s->is_swapped && !sym_is(left->size, 1);
    s->sweeps_left = is_one_column || s->transposes_sums;
    left->unit = s->sweeps_left ? ROWS_TOGETHER : s->tile.rows;
    left->block = round_up(MOST_BLOCK_ROWS, left->unit);
    int64_t rows =
        expected(left->size) <= ROWS_TOGETHER ? ROWS_TOGETHER : ceil_div(STRIP_DEPTH, depth) * s->tile.rows;
    s->strip = round_up(MIN(rows, ROWS_TOGETHER), left->unit);

    // Panels that are whole vectors wide are the quickest to pack. They use L1 less well, but a wide tile's
    // operands come from L2 anyway.
    bool packs_vectors = left->source == IN_PANELS && has_wide_panels(s) &&
                         expected(left->size) >= ROWS_TOGETHER && ROWS_TOGETHER % s->tile.rows == 0;
    s->left_panel = packs_vectors ? ROWS_TOGETHER : s->tile.rows;
    while (packs_vectors && ROWS_TOGETHER % s->strip) s->strip += left->unit;
}

Tile prepacked_tile(const Target *target, sj_dtype dtype, const Sym *columns) {
    return outer_tiles.fit(target, dtype, ROWS_TOGETHER, expected(columns));
}

static void arrange_matrices(Schedule *s, const Target *target, const TileKind *kind) {
    s->tile = kind->fit(target, s->product.dtype, expected(s->left.size), expected(s->right.size));
    if (s->right.source == PREPACKED) {
        int rows = s->tile.rows;
        s->tile = prepacked_tile(target, s->product.dtype, s->right.size);
        s->tile.rows = MIN(s->tile.rows, rows);
    }
    choose_sources(s);
    choose_slab(s);
    int64_t depth = ceil_div(MIN(expected(s->product.depth), s->slab), tile_steps(s->tile));
    choose_right_block(s, depth);
    choose_left_block(s, depth);
}

// Gathered operands

// A narrower tile is taken if it leaves clearly fewer lanes idle.
static Tile gathering_tile(const Schedule *s, const Target *target) {
    int64_t rows = hint(s->left.size), columns = hint(s->right.size);
    sj_dtype dtype = s->product.result->access.buffer->dtype;
    Tile best = outer_tiles.fit(target, dtype, INT32_MAX, columns);
    for (int vectors = best.vectors - 1; vectors >= 2; vectors--) {
        int64_t width = (int64_t)vectors * best.lanes;
        if (8 * round_up(columns, width) < 7 * round_up(columns, tile_width(best)))
            best = outer_tiles.fit(target, dtype, INT32_MAX, width);
    }
    if (sym_is_constant(s->left.size) && rows > 0) best.rows = (int)ceil_div(rows, ceil_div(rows, best.rows));
    best.operand_dtype = s->product.dtype;
    return best;
}

// Whether b can be read in place: its runs are contiguous with one another, and its layout is that of a
// panel, or nearly so.
static bool has_panels_in_place(const Schedule *s) {
    const Product *p = &s->product;
    const Sym *length = sym_mul(p->b_along, p->depth);
    for (int i = p->runs.sizes.rank - 1; i >= 0; i--) {
        if (!sym_same(p->runs.b_strides.at[i], length)) return false;
        length = sym_mul(length, p->runs.sizes.at[i]);
    }
    int width = tile_width(s->tile);
    return is_multiple(s->right.size, width) && sym_is(s->right.across, 1) &&
           hint(p->b_along) <= (int64_t)(tile_is_wide(s->tile) ? NEAR_PANELS : 1) * width;
}

// One panel of a slab stays in L1 while all the block's rows pass it, so a strip is the whole block.
static void arrange_gathered(Schedule *s, const Target *target) {
    s->tile = gathering_tile(s, target);
    s->left.source = GATHERED;
    s->right.source = has_panels_in_place(s) ? IN_PLACE : IN_PANELS;
    // Where a is strided in depth, each step holds a cache line of it too, and those crowd into a few sets.
    int64_t vectors = MIN(MOST_PANEL_VECTORS, target->core.l1_bytes * 3 / 4 / target->isa.vector_bytes);
    s->slab = sym_is(s->left.along, 1) ? vectors / s->tile.vectors : STRIDED_DEPTH;
    int64_t columns = MAX(1, hint(s->right.size));
    s->right.unit = tile_width(s->tile);
    s->right.block = round_up(ceil_div(columns, ceil_div(columns, MOST_GATHERED_COLUMNS)), s->right.unit);
    s->left.unit = s->left_panel = s->tile.rows;
    s->left.block = s->strip = round_up(MOST_GATHERED_ROWS, s->tile.rows);
}

// The choice

static Schedule arranged(const Product *p, const Target *target, bool by_rows, const TileKind *kind,
                         bool is_swapped) {
    int row = p->rows.dims.rank ? p->rows.dims.at[p->rows.dims.rank - 1] : -1;
    Side a = {p->a,
              row,
              span_count(p, &p->rows),
              row < 0 ? NULL : element_stride(p, p->a, row),
              p->a_along,
              .is_listed = p->listed == LISTED_ROWS};
    Side b = {p->b,
              p->column,
              p->result->sizes.at[p->column],
              element_stride(p, p->b, p->column),
              p->b_along,
              p->is_b_packed ? PREPACKED : IN_PLACE};
    Schedule s = {*p, .left = is_swapped ? b : a, .right = is_swapped ? a : b, .is_swapped = is_swapped,
                  .division.by_rows = by_rows};
    p->is_gathered ? arrange_gathered(&s, target) : arrange_matrices(&s, target, kind);
    return s;
}

Schedule schedule_plainly(const Product *p, const Target *target, bool by_rows) {
    return arranged(p, target, by_rows, &outer_tiles, false);
}

// The kinds of tile that a matrix product may have, each with either operand on its left.
static const TileKind *const tile_kinds[] = {&outer_tiles, &dot_tiles};

// The plain arrangement is kept unless another is cheaper, since it also suits sizes larger than the traced
// ones.
Schedule schedule_product(const Product *p, const Target *target) {
    bool by_rows = suits_division_by_rows(p, target, 2);
    Schedule best = schedule_plainly(p, target, by_rows);
    if (p->is_gathered || p->is_b_packed) return best;
    double least = 0.995 * schedule_cycles(&best);
    for (int way = 1; way < 2 * COUNT_OF(tile_kinds); way++) {
        const TileKind *kind = tile_kinds[way / 2];
        bool is_swapped = way % 2;
        if (!kind->accepts(p->dtype, is_swapped ? p->b_along : p->a_along)) continue;
        Schedule s = arranged(p, target, by_rows, kind, is_swapped);
        // Dot tiles take no list, and the epilogue takes listed rows one at a time.
        if (p->listed && (kind != &outer_tiles || s.sweeps_left != is_swapped)) continue;
        double cycles = schedule_cycles(&s);
        if (cycles < least) best = s, least = cycles;
    }
    return best;
}

void schedule_shorten_blocks(Schedule *s) {
    s->left.block = MIN(s->left.block, round_up(ROWS_TOGETHER, s->left.unit));
    s->strip = MIN(s->strip, s->left.block);
    s->right.block = MIN(s->right.block, round_up(ROWS_TOGETHER, s->right.unit));
}
