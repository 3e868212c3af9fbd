// Attention and its gradient, with no more of the scores in memory than one block in the thread's scratch.
//
//     for each block of queries                    packed as panels, a query to a lane
//         for each block of keys that it sees      read in place, as the tile's left operand
//             for each panel that sees them
//                 scores = keys x panel            so softmax runs down the lanes, never across them
//                 sums += values' x weights
//         transpose the sums into the result
//
// In the forward kernel, threads share the blocks of queries. In the backward kernel they share the heads,
// since all the queries of a head add to the gradients of its keys; if there are few heads, lowering splits
// each into pieces with sums of their own. So the result does not depend on the number of threads.
//
// A hidden key has a weight of 0, and 0 times infinity is NaN. Tiles are skipped only where all that they
// would multiply is finite, so that results do not depend on the size of a tile.
#pragma once

#include "jit/kernels/products/product.h"
#include "jit/kernels/routines.h"

enum { BATCH, HEAD, POSITION, FEATURE, PIECE };             // dimensions
enum { QUERY, KEY, VALUE, SCALE, GRAD, LOGSUMEXP, OUTPUT }; // inputs; then what dropout keeps, and a mask

typedef struct Attention {
    Emitter *e;
    const MemRef *inputs, *outputs, *kept, *mask; // the last two may be NULL
    bool is_causal;
    Tile tile;
    SsaType vector;
    int64_t columns; // of a panel
    int64_t room;    // rows of a panel: enough for the width, in whole tiles
    int64_t block_keys;
    int64_t pitch; // of a block of scores: one panel going forward, and all of them going back
    Ref zero, queries, keys, width, scale;
    Ref packed_queries, scores, packed_kept, packed_mask, staging;

    Ref batch, head, piece;
    Ref first_query, query_count, first_key, key_count;
    Ref skips;                 // whether the block of queries leaves out hidden keys
    Ref keys_from, keys_below; // those that it takes
} Attention;

static inline Ref part_length(Ref total, Ref first, int64_t most) {
    return ssa_min(ssa_sub(total, first), most);
}

static inline Ref number(const Attention *a, int64_t value) {
    return ssa_index(a->e->f, value);
}

static inline Ref filled(const Attention *a, double value) {
    return ssa_real(a->e->f, a->vector, value);
}

// Scratch

static inline Ref reserve(const Attention *a, int64_t rows, int64_t columns) {
    return emit_scratch(a->e, round_up(rows, a->tile.rows) * columns * element_bytes(a->vector.element));
}

static inline Ref cell(const Attention *a, Ref start, Ref row, int64_t pitch, Ref column) {
    return ssa_at(ssa_at(start, column, a->vector.element), ssa_mul(row, pitch), a->vector.element);
}

static inline Ref load(const Attention *a, Ref address) {
    return ssa_load(a->vector, address, NULL);
}

// Of panels that each have `rows` rows, the one that starts at `column`.
static inline Ref panel_at(const Attention *a, Ref panels, int64_t rows, Ref column) {
    return ssa_at(panels, ssa_mul(column, rows), a->vector.element);
}

static inline void fill(const Attention *a, Ref start, Ref count, double value) {
    SSA_FOR (i, a->zero, count, a->tile.lanes)
        ssa_store(filled(a, value), ssa_at(start, i, a->vector.element), NULL);
}

static inline void clear_panels(const Attention *a, Ref panels) {
    SSA_FOR (panel, a->zero, a->query_count, a->columns)
        fill(a, panel_at(a, panels, a->room, panel), ssa_mul(a->width, a->columns), 0);
}

// blocks.c

// Profiles count the products of hidden keys too, as they would for the composition.
void plan_heads(Kernel *kernel, const Target *target, int products);
int loop_of_batch(const Statement *statement, int memref, int dim);
Attention begin_attention(Emitter *e, int operands);
void enter_head(Attention *a, Ref index);
void enter_queries(Attention *a, Ref first, int inputs);
// Moves to the block of keys that starts at `first`. Returns the first panel of queries that sees any of
// them.
Ref enter_keys(Attention *a, Ref first);

// operands.c

// The current head's matrix from an element on, with its positions across.
Panel head_matrix(const Attention *a, const MemRef *memref, Ref position, Ref feature);
void pack_panel(const Attention *a, Panel from, Ref count, Ref depth, Ref to);
// The block's rows of `memref`, a query to a lane.
void pack_queries(const Attention *a, const MemRef *memref, Ref depth, Ref panels, int64_t rows);
// Undoes pack_queries.
void unpack_queries(const Attention *a, Ref panels, const MemRef *memref);
// Moves the staging area to a panel's worth of features of `memref`. To add, those must be contiguous.
void write_staged(const Attention *a, const MemRef *memref, Ref first, Ref count, Ref feature, bool adds);
// A vector that is finite only if these rows of `memref` are.
Ref sum_of_rows(const Attention *a, const MemRef *memref, Ref first, Ref below);
void clear_position(const Attention *a, const MemRef *memref, Ref position);

// scores.c

// For a panel that has the last `count` of `total` columns, or as many as fit. A narrower tile takes a short
// one.
void multiply_columns(const Attention *a, Multiplication m, Ref count, const Sym *total);
Ref score_at(const Attention *a, Ref block, Ref key, Ref panel, Ref lane);
// block[key, panel] = the keys' rows of `memref` x a panel of `panels`.
void multiply_keys(const Attention *a, const MemRef *memref, Ref panels, Ref panel, Ref block);
// A panel of `panels` += the keys' rows of `memref`, transposed, x block[key, panel].
void sum_over_keys(const Attention *a, const MemRef *memref, Ref block, Ref panel, Ref panels);
void prepare_scores(const Attention *a, Ref panel);
// `x`, or 0 where dropout drops this key's weight.
Ref if_kept(const Attention *a, Ref x, Ref key, Ref lane);
// Of one key of the block, for the vector of queries that starts at `lane` of a prepared panel.
Ref masked_score(const Attention *a, Ref key, Ref panel, Ref lane);
