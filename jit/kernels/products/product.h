// Sums of products: matrix products, the contractions that convolutions become, and those inside attention.
//
//     describe.c   a statement as a Product: what is computed
//     schedule.c   its Schedule: the tile, what is packed, and the blocks for the caches
//     divide.c     the rest of the Schedule: the units that threads share
//     cost.c       the cycles that a Schedule takes, by which those two choose
//     generate.c   the loops of a Schedule
#pragma once

#include "jit/kernels/products/tile.h"

// Some dimensions, counted through as one index.
typedef struct Span {
    Order dims;
    Dims sizes, a_strides, b_strides;
} Span;

// result[batch, rows, groups, column] = the sum over runs and depth of a * b.
typedef struct Product {
    const MemRef *a, *b, *result;
    sj_dtype dtype;           // of a and b
    Span batch, rows, groups; // a matrix product has one dimension of rows, and no groups
    int column;               // a dimension of the result

    // The summed dimensions are runs of `depth` steps, through which both operands move evenly.
    Span runs;
    const Sym *depth, *a_along, *b_along;

    // Each entry of the batch's first dimension may be one piece of a split sum. If `pieces` is not 1, all of
    // them have the same operands and divide the depth among them. Else each has operands of its own, and
    // `total_depth`, unless it is NULL, says where the last ends.
    const Sym *pieces, *total_depth;

    // A matrix product may multiply only the rows, or the steps of depth, that come first in a list. The
    // other rows have sums of 0.
    Listed listed;
    const MemRef *list;

    bool is_gathered; // a's rows and runs are found through lists of offsets, so they may overlap
    bool is_lanewise; // and a varies along the columns too, as in a depthwise convolution
    bool is_b_packed; // by an earlier kernel
} Product;

// Where tiles read an operand.
typedef enum Source {
    IN_PLACE,
    GATHERED,  // in place, through lists of offsets
    IN_PANELS, // a copy in panels, which are as wide as a tile and contiguous across
    IN_LINES,  // a copy that is contiguous in depth
    PREPACKED, // in panels that an earlier kernel has made
} Source;

// An operand, in its role in the tile.
typedef struct Side {
    const MemRef *memref;
    int dim; // of the result, which it spans; the last one if there are several, and -1 if there is none
    const Sym *size, *across, *along; // its rows or columns, their stride, and the stride of depth
    Source source;
    bool is_listed;      // its rows are, so they are counted in the list's order
    int64_t block, unit; // the most rows or columns that are taken at a time, and a divisor of that
} Side;

// How the kernel's extent divides the result. No result depends on it.
typedef struct Division {
    // The extent is the result's first dimension, which lets the kernel join a chain. Else it counts through
    // the batch, bands of `band` rows, the groups, and stripes of `stripe` columns.
    bool by_rows;
    int64_t band, stripe;
} Division;

// A tile broadcasts elements of its left operand against vectors of its right one. Those are a and b, or else
// b and a, which computes the transposed result. That spares transposing a large b for a few rows, and fills
// the lanes where there are few columns.
typedef struct Schedule {
    Product product;
    Tile tile;
    Side left, right;
    bool is_swapped;       // b is on the left
    int64_t slab;          // the most depth that is taken at a time
    int64_t strip;         // the most of the left side that is finished at a time
    int left_panel;        // the rows of a packed panel of the left side: one tile's, or ROWS_TOGETHER
    bool sweeps_left;      // the epilogue's vectors run along the left side
    bool transposes_sums;  // so that they can
    bool prefetches_right; // the right side's next block shares the cache with the one that is packed
    Division division;
} Schedule;

// Rows that suit every tile and every vector, and so are packed or transposed together.
enum { ROWS_TOGETHER = 48 };
// Whole vectors and cache lines.
enum { COLUMNS_TOGETHER = 16 };

// A size that may grow is planned for as if it had.
static inline int64_t expected(const Sym *size) {
    return MAX(size->hint.integer, sym_is_constant(size) ? 1 : 16);
}

// describe.c

Product describe_matrices(const Statement *statement);
Product describe_contraction(const MemRef *a, const MemRef *b, const MemRef *result);
const Sym *span_count(const Product *p, const Span *span);
// For each entry of their first dimension.
const Sym *span_inner_count(const Product *p, const Span *span);
// The terms of each result.
const Sym *product_terms(const Product *p);
// 0 along a dimension that is broadcast.
const Sym *stride_in(const MemRef *memref, int dim);

// schedule.c

// All but the division.
Schedule schedule_product(const Product *p, const Target *target);
// Takes fewer rows and columns at a time, so that the sums and the copies need less scratch.
void schedule_shorten_blocks(Schedule *s);
// The plain arrangement, with a on the left and a lane to a column.
Schedule schedule_plainly(const Product *p, const Target *target, bool by_rows);
// For a last panel that is not whole.
Tile last_tile(const Schedule *s);
// For the panels that products with these columns share.
Tile prepacked_tile(const Target *target, sj_dtype dtype, const Sym *columns);
// Whether the tiles walk across memory that is too far apart in depth to be held in cache.
bool schedule_streams(const Schedule *s);
// Elements of the right side that fit in half of the L2 cache.
int64_t block_room(Tile tile);
// Each thread can afford to pack all of an operand of this many bytes.
int64_t small_operand_bytes(const Core *core);

// divide.c

// Whether a thread that has some rows can afford to work with all of b.
bool suits_division_by_rows(const Product *p, const Target *target, int cores);
Division divide_product(const Schedule *s, const Target *target);
// The kernel's extent, and its granule.
const Sym *division_extent(const Schedule *s);
int64_t division_granule(const Schedule *s);
// The rows of a band are a multiple of this.
int64_t band_unit(const Schedule *s);

// cost.c

// For one matrix of the batch and the groups, on one thread.
double schedule_cycles(const Schedule *s);
// For the tiles alone, over `rows` by `columns` results of `depth` terms.
double multiplying_cycles(Tile tile, int64_t rows, int64_t columns, int64_t depth);
// For the whole kernel, under its division.
Cost division_cost(const Schedule *s);

// generate.c

void generate_product(Emitter *e);
