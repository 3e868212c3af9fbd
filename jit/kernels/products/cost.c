// The cost model of products, in cycles of one core. Its constants were fitted to `tools/dev bench matmul`.
#include "jit/kernels/products/product.h"

enum {
    TILE_CYCLES = 16,          // to set up a tile and store its sums
    CHAINED_ROWS = 96,         // about what a chain gives a kernel at a time
    SHARED_BYTES_A_CYCLE = 32, // that a core fetches from beyond its L2 cache, behind the tiles' arithmetic
};

double multiplying_cycles(Tile tile, int64_t rows, int64_t columns, int64_t depth) {
    return (double)ceil_div(columns, tile_width(tile)) *
           (tile.kind->cycles(tile, rows, depth) + (double)(ceil_div(rows, tile.rows) * TILE_CYCLES));
}

// The extra cycles for each element of a matrix that is too large for the cache, if it is copied while no
// tile runs.
static double waiting_cycles(const Schedule *s, int64_t elements) {
    return elements * (int64_t)sj_dtype_size(s->product.dtype) > small_operand_bytes(s->tile.core) ? 0.25 : 0;
}

// Multiplying and the epilogue, which no division repeats.
static double arithmetic_cycles(const Schedule *s) {
    int64_t rows = expected(s->left.size), columns = expected(s->right.size),
            depth = expected(product_terms(&s->product));
    int64_t slabs = ceil_div(depth, s->slab), slab = ceil_div(depth, slabs),
            rest = s->tile.kind != &dot_tiles ? columns % tile_width(s->tile) : 0;
    double cycles = (double)slabs * (multiplying_cycles(s->tile, rows, columns - rest, slab) +
                                     multiplying_cycles(last_tile(s), rows, rest, slab));
    if (s->transposes_sums)
        cycles += (0.3 + waiting_cycles(s, rows * columns)) * (double)(rows * round_up(columns, 4));
    int64_t swept = s->sweeps_left ? rows : columns;
    return cycles + 2.0 * (double)(rows * columns) / (double)MIN(swept, s->tile.lanes);
}

// The cycles to pack one row or column of a side.
static double packing_cycles(const Schedule *s, const Side *side) {
    if (side->source != IN_PANELS && side->source != IN_LINES) return 0;
    const Sym *copied = side->source == IN_PANELS ? side->across : side->along,
              *transposed = side->source == IN_PANELS ? side->along : side->across;
    int64_t depth = expected(product_terms(&s->product));
    double lanes = MIN(s->tile.lanes, 8), cycles = sym_is(copied, 1)       ? 1 / lanes
                                                   : sym_is(transposed, 1) ? 2 / lanes
                                                                           : 1;
    // The left side is packed in small parts, which adds overhead, but it is prefetched. A large right side
    // stalls on memory.
    cycles += side == &s->left ? 0.25 : waiting_cycles(s, expected(side->size) * depth);
    return cycles * (double)depth;
}

// The right side is packed in whole panels.
static double packed_size(const Schedule *s, const Side *side) {
    return (double)round_up(expected(side->size), side == &s->right ? tile_width(s->tile) : 1);
}

static const Side *other_side(const Schedule *s, const Side *side) {
    return side == &s->left ? &s->right : &s->left;
}

// The cycles spent on packing a side. The division among threads is not chosen yet, so this assumes two
// threads.
static double side_cycles(const Schedule *s, const Side *side) {
    const Side *other = other_side(s, side);
    bool by_rows = s->division.by_rows, is_a = side->memref == s->product.a;
    int64_t passes =
        ceil_div(expected(other->size), by_rows && other->dim == 0 ? CHAINED_ROWS : other->block);
    // Threads that share out the columns each pack all of a.
    if (is_a && !by_rows && expected(side->size) <= s->left.block) passes *= 2;
    return packing_cycles(s, side) * packed_size(s, side) * (double)passes;
}

double schedule_cycles(const Schedule *s) {
    return arithmetic_cycles(s) + side_cycles(s, &s->left) + side_cycles(s, &s->right);
}

// The cycles to pack all of a side once, or to fetch it if it is read in place. Patches that overlap are
// fetched once.
static double reading_cycles(const Schedule *s, const Side *side) {
    double packing = packing_cycles(s, side) * packed_size(s, side);
    if (packing) return packing;
    double elements = MIN((double)expected(side->size) * (double)expected(product_terms(&s->product)),
                          (double)side->memref->access.buffer->count->hint.integer);
    return elements * (double)sj_dtype_size(s->product.dtype) / SHARED_BYTES_A_CYCLE;
}

Cost division_cost(const Schedule *s) {
    const Product *p = &s->product;
    const Side *a = s->is_swapped ? &s->right : &s->left, *b = other_side(s, a);
    int64_t rows = expected(a->size), passes = ceil_div(rows, a->block);
    double each = arithmetic_cycles(s) +
                  packing_cycles(s, a) * packed_size(s, a) * (double)ceil_div(expected(b->size), b->block) +
                  packing_cycles(s, b) * packed_size(s, b) * (double)passes;
    each = MAX(each, reading_cycles(s, a) + reading_cycles(s, b)); // as with a single row or column
    double groups = (double)span_count(p, &p->groups)->hint.integer,
           count = (double)span_count(p, &p->batch)->hint.integer * groups * (double)a->size->hint.integer /
                   (double)rows;
    if (s->division.by_rows)
        return (Cost){count * each, .per_call = p->batch.sizes.rank ? 0 : groups * reading_cycles(s, b)};
    int64_t bands = ceil_div(rows, s->division.band);
    return (Cost){count * each, count * (double)MAX(0, bands - passes) * reading_cycles(s, b),
                  reading_cycles(s, a) / (double)bands};
}
