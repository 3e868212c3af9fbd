// Decides whether a contraction is a convolution that Winograd's method makes quicker, and how it is blocked.
#include "jit/kernels/routines.h"
#include "jit/kernels/winograd/winograd.h"

enum {
    MOST_PATCHES = 66, // in a block
    FEWEST_PATCHES = 4,
    ENOUGH_PATCHES = 48, // in a sample, to repay transforming the filters again for each
    ENOUGH_SAMPLES = 16,
    LEAST_L2_BYTES = 256 << 10, // a block's points take over a megabyte of scratch
    // For one vector of channels, measured on Zen 5. They include the misses of stores to the points.
    PATCH_CYCLES = 200,
    FILTER_CYCLES = 150,
    BACK_CYCLES = 200,
};

// The method loses a digit, so it must save at least this share of the time.
static const double LEAST_SAVING = 0.25;

static int64_t hint(const Sym *sym) {
    return sym->hint.integer;
}

const Sym *winograd_size(const Winograd *w, int dim) {
    return (dim == OUT ? w->filter : w->image)->sizes.at[w->first + dim];
}

const Sym *winograd_patches(const Winograd *w) {
    return sym_mul(winograd_size(w, SAMPLE),
                   sym_mul(sym_ceil_div(winograd_size(w, Y), STEP), sym_ceil_div(winograd_size(w, X), STEP)));
}

const Sym *winograd_pieces(const Winograd *w) {
    return w->first ? w->result->sizes.at[0] : sym_int(w->result->sizes.at[0]->table, 1);
}

bool has_own_samples(const Winograd *w) {
    return w->first && !sym_is(w->image->sizes.at[0], 1);
}

static int64_t even_block(int64_t total, int64_t most, int64_t unit) {
    total = MAX(1, total);
    return round_up(ceil_div(total, ceil_div(total, MAX(unit, most / unit * unit))), unit);
}

// The widest tile of at most `most` columns whose width divides the output channels.
static Tile tile_for(const Winograd *w, const Target *target, int64_t most) {
    int64_t columns = hint(winograd_size(w, OUT));
    Tile tile = outer_tiles.fit(target, SJ_F32, INT32_MAX, MIN(most, columns));
    while (tile.vectors > 1 && columns % tile_width(tile))
        tile = outer_tiles.fit(target, SJ_F32, INT32_MAX, tile_width(tile) - tile.lanes);
    return tile;
}

static const Sym *rows_of(const Winograd *w) {
    return w->sums_patches ? winograd_size(w, IN) : winograd_patches(w);
}

static int64_t depth_of(const Winograd *w) {
    if (!w->sums_patches) return hint(winograd_size(w, IN));
    return ceil_div(MAX(1, hint(winograd_patches(w))), has_own_samples(w) ? 1 : hint(winograd_pieces(w)));
}

static int64_t row_unit(const Winograd *w) {
    return w->sums_patches ? w->tile.lanes : 2;
}

static Winograd for_one_thread(const MemRef *image, const MemRef *filter, const MemRef *result,
                               const Target *target) {
    Winograd w = {image, filter, result, result->sizes.rank - CONVOLUTION_RANK};
    w.sums_patches = sym_is(result->sizes.at[w.first + TAP_Y], TAPS);
    w.tile = tile_for(&w, target, MOST_CHANNELS);
    w.columns = even_block(hint(winograd_size(&w, OUT)), MOST_CHANNELS, tile_width(w.tile));
    w.rows = even_block(hint(rows_of(&w)), w.sums_patches ? MOST_CHANNELS : MOST_PATCHES, row_unit(&w));
    w.depth = even_block(depth_of(&w), w.sums_patches ? MOST_PATCHES : MOST_CHANNELS,
                         w.sums_patches ? 1 : w.tile.lanes);
    return w;
}

// The cycles for one piece, with its rows divided into `blocks` blocks.
static double cycles_of(const Winograd *w, int64_t blocks) {
    int64_t rows = MAX(1, hint(rows_of(w))), columns = hint(winograd_size(w, OUT)), depth = depth_of(w);
    int64_t slabs = ceil_div(depth, w->depth);
    double multiplying = (double)(POINTS * blocks * slabs) *
                         multiplying_cycles(w->tile, ceil_div(rows, blocks), columns, ceil_div(depth, slabs));
    double transforming = (double)(rows * depth * ceil_div(columns, w->columns)) * PATCH_CYCLES +
                          (double)(depth * columns * blocks) * FILTER_CYCLES +
                          (double)(rows * columns) * BACK_CYCLES;
    return multiplying + transforming / w->tile.lanes;
}

static int64_t row_blocks(const Winograd *w) {
    return ceil_div(MAX(1, hint(rows_of(w))), w->rows);
}

static const Sym *extent_of(const Winograd *w) {
    if (w->by_rows) return w->result->sizes.at[0];
    return sym_mul(sym_mul(winograd_pieces(w), sym_ceil_div(rows_of(w), w->rows)),
                   sym_ceil_div(winograd_size(w, OUT), w->columns));
}

// `whole` is the blocking for one thread.
static Cost cost_of(const Winograd *w, const Winograd *whole) {
    double pieces = (double)hint(winograd_pieces(w)), work = pieces * cycles_of(whole, row_blocks(whole));
    return (Cost){work, MAX(0, pieces * cycles_of(w, row_blocks(w)) - work)};
}

static double duration_of(const Winograd *w, const Winograd *whole, int cores) {
    return cost_duration(cost_of(w, whole), hint(extent_of(w)), cores);
}

static bool suits_chains(const Winograd *w) {
    int64_t first = hint(w->result->sizes.at[0]);
    if (w->sums_patches) return has_own_samples(w) && first >= ENOUGH_SAMPLES;
    return first >= ENOUGH_SAMPLES && hint(winograd_patches(w)) >= first * ENOUGH_PATCHES;
}

// Chooses the rows and columns of a block for the target's cores. They do not affect the order of any sum, so
// results stay the same.
static Winograd divided(const Winograd *whole, const Target *target) {
    int64_t unit = row_unit(whole);
    Winograd best = *whole, w = *whole;
    double least = duration_of(whole, whole, target->cores);
    for (int64_t most = whole->columns; most >= w.tile.lanes; most /= 2) {
        w.tile = tile_for(&w, target, most);
        w.columns = even_block(hint(winograd_size(&w, OUT)), most, tile_width(w.tile));
        for (w.rows = whole->rows; w.rows >= (w.sums_patches ? unit : FEWEST_PATCHES); w.rows -= unit) {
            double duration = duration_of(&w, whole, target->cores);
            if (duration < 0.97 * least) best = w, least = duration;
        }
    }
    if (!suits_chains(whole)) return best;
    w = *whole;
    w.by_rows = true;
    if (!w.sums_patches)
        w.rows = even_block(hint(rows_of(&w)) / hint(winograd_size(&w, SAMPLE)), MOST_PATCHES, unit);
    return duration_of(&w, whole, target->cores) <= cost_of_not_chaining(least) ? w : best;
}

static void plan_winograd(Arena *arena, Kernel *kernel, const Target *target) {
    Statement *statement = kernel->statements.items[0];
    MemRef *inputs = statement->inputs.items, *result = statement->outputs.items;
    Winograd whole = for_one_thread(&inputs[0], &inputs[1], result, target), w = divided(&whole, target);
    kernel->schedule = arena_copy(arena, &w, sizeof w);
    kernel->extent = extent_of(&w);
    kernel->granule = 1;
    kernel->cost = cost_of(&w, &whole);
    inputs[0].follows_rows = result->follows_rows = w.by_rows;
    inputs[1].follows_rows = w.by_rows && w.sums_patches;
    // Profiles count the arithmetic of the direct sum.
    kernel->flops =
        sym_scale(sym_mul(dims_product(kernel->extent->table, &inputs[0].sizes), winograd_size(&w, OUT)), 2);
}

static void print_schedule(Text *text, const Kernel *kernel) {
    const Winograd *w = kernel->schedule;
    text_add(text, "Winograd's points, %dx%d tile, blocks of %dx%d, slabs of %d", w->tile.rows,
             tile_width(w->tile), (int)w->rows, (int)w->columns, (int)w->depth);
}

const Routine winograd_routine = {"winograd", true, plan_winograd, generate_winograd, print_schedule};

// For lowering

static bool has_sizes(const MemRef *memref, const MemRef *image, DimSet own) {
    for (int d = 0; d < OUT; d++)
        if (!(dim_in(own, d) ? sym_same(memref->sizes.at[d], image->sizes.at[d])
                             : sym_is(memref->sizes.at[d], 1)))
            return false;
    return true;
}

static bool has_whole_vectors(const MemRef *memref, int dim, int lanes) {
    const Sym *size = memref->sizes.at[dim];
    return sym_is_constant(size) && hint(size) > 0 && hint(size) % lanes == 0 &&
           sym_is(memref->access.strides.at[dim], 1);
}

// Whether neighbouring outputs share all but one of their 3 taps, in two dimensions.
static bool is_convolution(const MemRef *image, const MemRef *filter, const MemRef *result, int lanes) {
    if (result->sizes.rank != CONVOLUTION_RANK || !sym_is(image->sizes.at[GROUP], 1) ||
        !sym_is(image->sizes.at[OUT], 1) || !has_whole_vectors(image, IN, lanes) ||
        !has_whole_vectors(filter, OUT, lanes))
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (!sym_is(image->sizes.at[TAP_Y + axis], TAPS) ||
            !sym_same(image->access.strides.at[TAP_Y + axis], image->access.strides.at[Y + axis]))
            return false;
    const DimSet outputs = 1U << SAMPLE | 1U << Y | 1U << X, weights = 1U << TAP_Y | 1U << TAP_X | 1U << IN;
    return sym_same(result->sizes.at[OUT], filter->sizes.at[OUT]) &&
           ((has_sizes(filter, image, weights) && has_sizes(result, image, outputs)) ||
            (has_sizes(filter, image, outputs) && has_sizes(result, image, weights)));
}

bool winograd_pays(const MemRef *image, const MemRef *filter, const MemRef *result, const Target *target) {
    int lanes = target->isa.vector_bytes / (int)sizeof(float);
    if (target->core.l2_bytes < LEAST_L2_BYTES || lanes < 2 || !is_convolution(image, filter, result, lanes))
        return false;
    Winograd w = for_one_thread(image, filter, result, target);
    int64_t outputs =
        hint(winograd_size(&w, SAMPLE)) * hint(winograd_size(&w, Y)) * hint(winograd_size(&w, X));
    double direct = multiplying_cycles(w.tile, outputs, hint(winograd_size(&w, OUT)),
                                       (int64_t)TAPS * TAPS * hint(winograd_size(&w, IN)));
    return cycles_of(&w, row_blocks(&w)) < (1 - LEAST_SAVING) * direct;
}

ContractionSize winograd_extent(const MemRef *image, const MemRef *filter, const MemRef *result,
                                const Target *target) {
    Winograd w = for_one_thread(image, filter, result, target);
    int64_t blocks = hint(extent_of(&w));
    return (ContractionSize){w.sums_patches ? depth_of(&w) : 1, blocks, blocks};
}
