// Sums of products: matrix products, the contractions that convolutions become, and those inside attention.
//
//     describe.c   a statement as a Product: what is computed
//     schedule.c   its Schedule: the tile, what is packed, and the blocks for the caches
//     divide.c     the rest of the Schedule: the units that threads share
//     cost.c       the cycles that a Schedule takes, by which those two choose
//     generate.c   the loops of a Schedule
//     grouped.c    what those do for groups whose lengths are data
#pragma once

#include "jit/kernels/products/tile.h"

// Several dimensions, flattened into one index.
typedef struct Span {
    Order dims;
    Dims sizes, a_strides, b_strides;
} Span;

// What a product takes in groups whose lengths are data.
typedef enum Grouped { GROUPED_NOTHING, GROUPED_ROWS, GROUPED_DEPTH } Grouped;

// result[batch, rows, groups, column] = the sum over runs and depth of a * b.
typedef struct Product {
    const MemRef *a, *b, *result;
    sj_dtype dtype;           // of a and b; i32 for a contraction's pairs of bf16
    Span batch, rows, groups; // a matrix product has one dimension of rows, and no groups
    int column;               // a dimension of the result

    // The summed dimensions. Those in which both operands have one constant stride are merged into a run of
    // `depth` steps, and the others count the runs.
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

    // As in stepjit.grouped_product. Each group of rows has its own b, `b_pitch` after the last one's. Each
    // group of the depth is an entry of the batch, and counts among `pieces`.
    Grouped grouped;
    const MemRef *ends;
    const Sym *b_pitch;

    bool is_gathered; // a's rows and runs are found through lists of offsets, so they may overlap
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
    int dim; // the result's dimension that it spans; the last if there are several, -1 if none
    const Sym *size, *across, *along; // its rows or columns, their stride, and the stride of depth
    Source source;
    bool is_listed;      // its rows are taken through the list, and counted in the list's order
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
    bool transposes_sums;  // the sums are transposed first, so that the epilogue can do that
    bool prefetches_right; // the right side's next block is prefetched, so blocks are smaller
    Division division;
} Schedule;

// This many rows are packed or transposed together. It is a multiple of the usual tile heights and of every
// vector width.
enum { ROWS_TOGETHER = 48 };
// This many columns make whole vectors and whole cache lines.
enum { COLUMNS_TOGETHER = 16 };

// The size to plan for. A symbolic size may grow, so it counts as at least 16.
static inline int64_t expected(const Sym *size) {
    return MAX(size->hint.integer, sym_is_constant(size) ? 1 : 16);
}

// describe.c

Product describe_matrices(const Statement *statement);
Product describe_contraction(const MemRef *a, const MemRef *b, const MemRef *result);
const Sym *span_count(const Product *p, const Span *span);
// The product of a span's sizes, without the first.
const Sym *span_inner_count(const Product *p, const Span *span);
// The number of terms in each sum.
const Sym *product_terms(const Product *p);
// An operand's stride along `dim`, in elements of the product's dtype.
const Sym *element_stride(const Product *p, const MemRef *operand, int dim);
// What the routines of products are made of.
void plan_product(Arena *arena, Kernel *kernel, const Target *target, Product p);
void print_product(Text *text, const Kernel *kernel);

// schedule.c

// Chooses everything in the schedule but its division among threads.
Schedule schedule_product(const Product *p, const Target *target);
// Takes fewer rows and columns at a time, so that the sums and the copies need less scratch.
void schedule_shorten_blocks(Schedule *s);
// The plain arrangement, with a on the left and a lane to a column.
Schedule schedule_plainly(const Product *p, const Target *target, bool by_rows);
// The tile for a last panel that is narrower than the others.
Tile last_tile(const Schedule *s);
// The tile whose width the shared, prepacked panels of a matrix with this many columns have.
Tile prepacked_tile(const Target *target, sj_dtype dtype, const Sym *columns);
// Whether the tiles read the right side in place, with a stride of depth too large for it to stay in cache.
bool schedule_streams(const Schedule *s);
// Elements of the right side that fit in half of the L2 cache.
int64_t block_room(Tile tile);
// The size up to which an operand is cheap enough for every thread to pack all of it.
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

// The cycles for one matrix of the batch and the groups, on one thread.
double schedule_cycles(const Schedule *s);
// The cycles of the tiles alone, for `rows` by `columns` results of `depth` terms.
double multiplying_cycles(Tile tile, int64_t rows, int64_t columns, int64_t depth);
// The cost of the whole kernel, with the work that its division repeats.
Cost division_cost(const Schedule *s);

// generate.c

void generate_product(Emitter *e);
