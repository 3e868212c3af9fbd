// The register tile that all products are made of, and the packing that feeds it.
//
// Both are functions with run-time strides, so a module has one of each for a shape of tile, however many
// products it holds. Strides count elements.
#pragma once

#include "jit/kernels/elements.h"

// The accumulators: `rows` by `vectors` vectors of `lanes` lanes.
typedef struct TileShape {
    sj_dtype dtype; // that it computes in
    int rows, vectors, lanes;
} TileShape;

static inline int tile_columns(TileShape shape) {
    return shape.vectors * shape.lanes;
}

// For a product of about this size.
TileShape tile_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns);

// The length of equal pieces, of at most `most` and in multiples of `unit`.
Ref even_piece(Ref total, int64_t most, int64_t unit);

// Elements in memory, `across` apart along rows or columns and `along` apart in depth.
typedef struct Panel {
    Ref start, across, along;
} Panel;

// c[rows, columns of a tile] = (c if `accumulates`, else 0) + a[rows, depth] * b[depth, columns of a tile].
// `b` is contiguous across. `c` has `c_pitch` elements a row, and room for whole tiles of rows.
void emit_multiply(TileShape shape, Panel a, Panel b, Ref c, Ref c_pitch, Ref rows, Ref depth,
                   Ref accumulates);

// A left operand whose rows, and runs of depth, start wherever two lists of i64 offsets say.
typedef struct Scattered {
    Ref start, row_offsets, run_offsets, runs;
    Ref depth, along; // of a run
    bool is_lanewise; // it has an element for each column, not one for all
    Ref columns;      // then how many may be read, if not a whole tile's
} Scattered;

// As emit_multiply, over all the runs. The rows of `b` are one tile wide.
void emit_multiply_scattered(TileShape shape, Scattered a, Ref b, Ref c, Ref c_pitch, Ref rows,
                             Ref accumulates);

// Copies `depth` by `count` elements of `dtype` to rows of `pitch` elements at `to`, in the tile's dtype.
// `count` is at most the tile's columns; the rest of those are filled with harmless values.
void emit_pack(TileShape shape, sj_dtype dtype, Panel from, Ref count, Ref depth, Ref to, Ref pitch);
