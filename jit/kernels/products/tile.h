// The register tiles (micro-kernels) that all products are made of, and the packing that feeds them.
//
// Each is a function with run-time strides, so a module has one for a shape of tile, however many products it
// holds. Strides count elements.
#pragma once

#include "jit/kernels/elements.h"

typedef struct TileKind TileKind;

// Its sums fill `rows` by `vectors` registers of `lanes` lanes.
typedef struct Tile {
    const TileKind *kind;
    const Core *core;
    sj_dtype dtype; // of the sums
    // The dtype of the operands. If it is narrower than that of the sums, one element holds several steps of
    // depth, such as a pair of bf16, and depth and strides are counted in such elements. Packing makes them,
    // and pads the last with zeros. If it is i32 and the sums are f32, each element is such a pair already.
    sj_dtype operand_dtype;
    int rows, vectors, lanes;
    bool unrolls; // it has enough work to repay compiling a longer loop
} Tile;

// Elements in memory, `across` apart along rows or columns and `along` apart in depth.
typedef struct Panel {
    Ref start, across, along;
    bool is_padded; // it is a packed copy, so a tile may read all of a step, past the last row
    // Lists of i64, which give the place of each row or step in strides. Packing takes either, and an outer
    // tile that of a's rows.
    Ref across_list, along_list;
} Panel;

// Entry `index` of a list, or `index` itself if that is NULL.
static inline Ref listed(Ref list, Ref index) {
    return list ? ssa_read(scalar_of(I64), ssa_at(list, index, I64), NULL) : index;
}

// Two lists of i64 offsets, which say where a left operand's rows and its runs of depth start.
typedef struct Gather {
    Ref row_offsets, run_offsets, runs;
} Gather;

// c[rows, a tile's width] = (c if `accumulates`, else 0) + a[rows, depth] * b[depth, a tile's width]
typedef struct Multiplication {
    Panel a, b;
    Ref c, c_pitch; // `c_pitch` is the stride between rows of c
    Ref rows, depth, accumulates;
    // These are optional.
    Ref columns;   // how many may be read; dot tiles need it
    Ref a_pitch;   // from the rows of one tile to those of the next
    Gather gather; // the sum then goes over its runs, each of `depth` steps
} Multiplication;

struct TileKind {
    const char *name;
    // Whether it can multiply operands of this dtype, with this stride of depth on the left.
    bool (*accepts)(sj_dtype dtype, const Sym *left_along);
    // The tile for a product of about this size.
    Tile (*fit)(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns);
    // The estimated cycles for one panel of columns.
    double (*cycles)(Tile tile, int64_t rows, int64_t depth);
    void (*emit)(Tile tile, Multiplication m);
};

// outer.c: a lane to a column, and a sum of outer products. `b` is contiguous across.
extern const TileKind outer_tiles;
// dot.c: a lane to a step of depth and a vector to a column, for columns too few to fill the lanes. Both
// operands are contiguous in depth, and `c` has room for a whole tile.
extern const TileKind dot_tiles;

enum {
    MOST_TILE_ROWS = 8, // each needs a pointer in a register, and some architectures have only 16
    MOST_TILE_VECTORS = 4,
    SHORT_TILE_ROWS = 4, // rows of the shorter tile, which handles the remainder
};

enum { WORK_WORTH_UNROLLING = 100000 }; // cycles

static inline void emit_multiply(Tile tile, Multiplication m) {
    tile.kind->emit(tile, m);
}

// The steps of depth in one element of its operands.
static inline int tile_steps(Tile tile) {
    return (int)(sj_dtype_size(tile.dtype) / sj_dtype_size(tile.operand_dtype));
}

// Steps of depth, counted in such elements.
static inline Ref tile_depth(Tile tile, Ref steps) {
    return ssa_ashr(ssa_add(steps, tile_steps(tile) - 1), __builtin_ctz(tile_steps(tile)));
}

// The columns of its result.
static inline int tile_width(Tile tile) {
    return tile.kind == &dot_tiles ? tile.vectors : tile.vectors * tile.lanes;
}

// Whether a row of the tile is over two cache lines. Its panel then pushes both operands out of L1, whatever
// their layout.
static inline bool tile_is_wide(Tile tile) {
    return tile_width(tile) * (int)sj_dtype_size(tile.dtype) > 2 * CACHE_LINE;
}

typedef struct Interval {
    Ref first, count;
} Interval;

static inline Interval part_of(Interval whole, Ref offset, Ref most) {
    return (Interval){ssa_add(whole.first, offset), ssa_min(ssa_sub(whole.count, offset), most)};
}

// The length of equal chunks of `total`: at most `most`, and a multiple of `unit`, which divides `most`.
static inline Ref even_chunk(Ref total, int64_t most, int64_t unit) {
    total = ssa_max(total, 1);
    return ssa_mul(ssa_ceil_div(ssa_ceil_div(total, ssa_ceil_div(total, most)), unit), unit);
}

static inline Panel flipped(Panel panel) {
    return (Panel){panel.start, panel.along, panel.across, .across_list = panel.along_list,
                   .along_list = panel.across_list};
}

// pack.c

// Shuffles are cheap within this many lanes on every target.
enum { SHUFFLE_GROUP = 4 };

// Interleaves the low or the high halves of each group of lanes.
Ref zip_lanes(Ref a, Ref b, bool high);

// Copies `depth` by `count` elements of `dtype` to rows of `pitch` elements at `to`, in the tile's dtype.
// `count` is at most the tile's columns; the rest of those are filled with harmless values.
void emit_pack(Tile tile, sj_dtype dtype, Panel from, Ref count, Ref depth, Ref to, Ref pitch);

// Panels `panel_pitch` apart, each of which begins `step` elements further across its source than the last.
typedef struct Panels {
    Ref start;
    int64_t pitch, panel_pitch;
    int step; // at most a tile's columns
} Panels;

// As emit_pack for any count. It reads `from` in the order of its memory.
void emit_pack_panels(Tile tile, sj_dtype dtype, Panel from, Ref count, Ref depth, Panels to);
