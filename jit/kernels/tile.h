// The register tiles that all products are made of, and the packing that feeds them.
//
// Each is a function with run-time strides, so a module has one for a shape of tile, however many products it
// holds. Strides count elements.
#pragma once

#include "jit/kernels/elements.h"

// The accumulators: `rows` by `vectors` vectors of `lanes` lanes.
typedef struct TileShape {
    sj_dtype dtype; // that it computes in
    int rows, vectors, lanes;
    // Each element of its operands is an i32 that holds two steps of depth in bf16. A tile counts depth and
    // strides in those; packing makes them from bf16, and fills an odd depth with 0.
    bool takes_pairs;
    bool unrolls; // it has enough work to repay compiling a longer loop
} TileShape;

enum {
    MOST_TILE_ROWS = 8, // more would need more pointers than x86-64 has registers
    MOST_TILE_VECTORS = 4,
    SHORT_TILE_ROWS = 4, // of the tiles that take what whole ones leave
};

enum { WORK_WORTH_UNROLLING = 100000 }; // cycles

static inline Ref tile_depth(TileShape shape, Ref depth) {
    return shape.takes_pairs ? ssa_ashr(ssa_add(depth, 1), 1) : depth;
}

static inline int tile_columns(TileShape shape) {
    return shape.vectors * shape.lanes;
}

// A panel of such a tile pushes both operands out of L1, whatever their layout.
static inline bool tile_is_wide(TileShape shape) {
    return tile_columns(shape) * (int)sj_dtype_size(shape.dtype) > 2 * CACHE_LINE;
}

// The length of equal pieces, of at most `most` and in multiples of `unit`, which divides `most`.
Ref even_chunk(Ref total, int64_t most, int64_t unit);

// Elements in memory, `across` apart along rows or columns and `along` apart in depth.
typedef struct Panel {
    Ref start, across, along;
    bool is_padded; // it is a packed copy, so a tile may read all of a step, past the last row
} Panel;

static inline Panel flipped(Panel panel) {
    return (Panel){panel.start, panel.along, panel.across};
}

// tile.c: a lane to a column

// For a product of about this size.
TileShape tile_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns);
// For a step of depth, over that many rows.
double tile_cycles(TileShape shape, int64_t rows);

// c[rows, columns of a tile] = (c if `accumulates`, else 0) + a[rows, depth] * b[depth, columns of a tile].
// `b` is contiguous across. `c` has `c_pitch` elements a row.
void emit_multiply(TileShape shape, Panel a, Panel b, Ref c, Ref c_pitch, Ref rows, Ref depth,
                   Ref accumulates);
// The same, where the rows of each tile start `a_pitch` after those of the last. MOST_TILE_ROWS rows are
// `across` apart from there.
void emit_multiply_tiles(TileShape shape, Panel a, Ref a_pitch, Panel b, Ref c, Ref c_pitch, Ref rows,
                         Ref depth, Ref accumulates);

// A left operand whose rows, and runs of depth, start wherever two lists of i64 offsets say.
typedef struct Scattered {
    Ref start, row_offsets, run_offsets, runs;
    Ref depth, along; // of a run
    bool is_lanewise; // it has an element for each column, not one for all
    Ref columns;      // then how many may be read, if not a whole tile's
} Scattered;

// As emit_multiply, over all the runs.
void emit_multiply_scattered(TileShape shape, Scattered a, Panel b, Ref c, Ref c_pitch, Ref rows,
                             Ref accumulates);

// dot.c: a lane to a step of depth, and a vector to a column, for columns too few to fill the lanes

TileShape dot_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns);
// For one tile.
double dot_cycles(TileShape shape, int64_t depth);

// As emit_multiply, for `columns` columns of at most shape.vectors. Both operands are contiguous in depth.
// `c` has room for a whole tile.
void emit_dots(TileShape shape, Panel a, Panel b, Ref c, Ref c_pitch, Ref rows, Ref columns, Ref depth,
               Ref accumulates);

// pack.c

// Shuffles are cheap within this many lanes on every target.
enum { SHUFFLE_GROUP = 4 };

// Interleaves the low or the high halves of each group of lanes.
Ref zip_lanes(Ref a, Ref b, bool high);

// Copies `depth` by `count` elements of `dtype` to rows of `pitch` elements at `to`, in the tile's dtype.
// `count` is at most the tile's columns; the rest of those are filled with harmless values.
void emit_pack(TileShape shape, sj_dtype dtype, Panel from, Ref count, Ref depth, Ref to, Ref pitch);

// Panels `panel_pitch` apart, each of which begins `step` elements further across its source than the last.
typedef struct Panels {
    Ref start;
    int64_t pitch, panel_pitch;
    int step; // at most a tile's columns
} Panels;

// As emit_pack for any count. It reads `from` in the order of its memory.
void emit_pack_panels(TileShape shape, sj_dtype dtype, Panel from, Ref count, Ref depth, Panels to);
