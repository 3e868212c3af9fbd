// How a matrix product is computed. blocking.c decides it from the sizes' hints, and product.c emits it.
//
// A tile broadcasts elements of its left operand against vectors of its right one. Those are a and b, or else
// b and a, which computes the transposed result: that spares transposing a large b for a few rows, and fills
// the lanes where there are few columns.
#pragma once

#include "jit/kernels/tile.h"

// Where tiles read an operand.
typedef enum Source {
    IN_PLACE,
    IN_PANELS, // a copy that is contiguous across, in pieces of a tile
    IN_LINES,  // a copy that is contiguous in depth
    SHARED,    // all of its panels, which an earlier kernel has packed
} Source;

typedef struct Side {
    const MemRef *memref;
    int dim; // of the result, which it spans
    const Sym *size, *across, *along;
    Source source;
    int64_t block, unit; // the most that is taken at a time, and a divisor of it
} Side;

typedef struct Product {
    const MemRef *result;
    int row, column; // its dimensions; those before them are the batch
    const Sym *depth;
    const Sym *total_depth; // as the statement has it
    sj_dtype dtype;

    Side left, right;
    bool by_dots;
    TileShape shape;
    int64_t slab;   // the most depth that is taken at a time
    int64_t strip;  // the most of the left side that is finished at a time
    int left_panel; // its rows in a packed panel: one tile's, or ROWS_TOGETHER
    // The result's dimension that the epilogue has in vectors. Sums are transposed unless that is contiguous.
    int swept;
    bool transposes_sums;
    bool fetches_right_ahead; // its next block shares the cache with the one that is packed

    bool by_rows; // the kernel's extent is its first dimension; else (batch, band of rows, group of columns)
    int64_t band, group;
} Product;

// Rows that suit every tile and every vector, and so are packed or transposed together.
enum { ROWS_TOGETHER = 48 };

Product describe_product(const Kernel *kernel, const Target *target);
void split_product(Kernel *kernel, const Target *target);

const Sym *product_batch(const Product *p);
// The right side's extent in a tile.
int product_width(const Product *p);
// Of a last panel that is not whole.
TileShape product_last_shape(const Product *p);
// Of the panels that products with these columns share.
TileShape shared_shape(const Target *target, sj_dtype dtype, const Sym *columns);

// Whether the tiles walk across memory that is too far apart in depth to be held in cache.
bool product_streams(const Product *p);
