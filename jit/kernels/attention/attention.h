// Attention and its gradient, with no more of the scores in memory than one strip in the thread's scratch.
//
//     for each block of queries                    its sums stay in the scratch
//         for each block of keys                   packed as panels, a key to a lane
//             for each strip of the queries        read in place, as the tile's left operand
//                 scores = strip x keys'           rows like those of a mask, which is read in place too
//                 sums += weights x values
//
// In the forward kernel, threads share the blocks of queries. In the backward kernel they share the heads,
// since all the queries of a head add to the gradients of its keys; if there are few heads, lowering splits
// each into pieces with sums of their own. So the result does not depend on the number of threads.
//
// A hidden key has a weight of 0, and 0 times infinity is NaN. Keys are skipped only where all that their
// weights would multiply is finite, so that results do not depend on the size of a strip.
#pragma once

#include "jit/kernels/products/product.h"
#include "jit/kernels/routines.h"

enum { BATCH, HEAD, POSITION, FEATURE, PIECE };             // dimensions
enum { QUERY, KEY, VALUE, SCALE, GRAD, LOGSUMEXP, OUTPUT }; // inputs; then what dropout keeps, and a mask

// A matrix in the scratch.
typedef struct Rows {
    Ref start;
    int64_t pitch;
} Rows;

// The keys or the features, as the columns of a product. Its last panel may take the narrower tile.
typedef struct Columns {
    Tile tile, narrow;
} Columns;

// The most that a kernel takes at a time.
typedef struct Blocking {
    int64_t queries, strip, keys, width;
} Blocking;

typedef struct Attention {
    Emitter *e;
    const MemRef *inputs, *outputs, *kept, *mask; // the last two may be NULL
    bool is_causal;
    bool may_skip; // some keys may be hidden, and they fill more than a vector
    bool has_tail; // they may end inside a vector
    Blocking most;
    Columns by_key, by_feature;
    sj_dtype dtype;
    SsaType vector;
    Ref zero, query_total, key_total, width, scale;
    Panels packed_keys; // transposed
    Rows scores;        // of the strip, for the block of keys

    Ref batch, head, piece;
    Interval queries, keys; // the blocks
    Interval strip;         // within the block of queries
    Interval seen;          // the keys that the strip takes, within their block. It starts on a vector
    Ref queries_sum;        // finite only if all that the block of queries multiplies by its weights is
    Ref skips;              // whether hidden keys are left out
} Attention;

static inline Ref number(const Attention *a, int64_t value) {
    return ssa_index(a->e->f, value);
}

static inline Ref filled(const Attention *a, double value) {
    return ssa_real(a->e->f, a->vector, value);
}

static inline Ref end_of(Interval interval) {
    return ssa_add(interval.first, interval.count);
}

// The position of one of the strip's queries.
static inline Ref query_at(const Attention *a, Ref row) {
    return ssa_add(ssa_add(a->queries.first, a->strip.first), row);
}

static inline Ref cell(const Attention *a, Rows rows, Ref row, Ref column) {
    return ssa_at(ssa_at(rows.start, ssa_mul(row, rows.pitch), a->vector.element), column, a->vector.element);
}

static inline Rows rows_after(const Attention *a, Rows rows, Ref first) {
    return (Rows){cell(a, rows, first, a->zero), rows.pitch};
}

static inline Ref load(const Attention *a, Ref address) {
    return ssa_load(a->vector, address, NULL);
}

// Of an array with a number for each query of the block, the one for a row of the strip.
static inline Ref entry(const Attention *a, Ref numbers, Ref row) {
    return ssa_at(numbers, ssa_add(a->strip.first, row), a->vector.element);
}

static inline Ref load_entry(const Attention *a, Ref numbers, Ref row) {
    return ssa_load(scalar_of(a->vector.element), entry(a, numbers, row), NULL);
}

// blocks.c

// The blocks of queries in a head, of which each of `pieces` gets as many.
const Sym *query_blocks(const Kernel *kernel, int64_t pieces);
// Profiles count the products of hidden keys too, as they would for the composition.
void plan_heads(Kernel *kernel, const Target *target, int products);
int loop_of_batch(const Statement *statement, int memref, int dim);
Attention begin_attention(Emitter *e, int operands);
void enter_head(Attention *a, Ref index);
void enter_queries(Attention *a, Ref block, Ref blocks);
// Keeps the block of queries from skipping keys, unless `x` is finite.
void skip_only_if_finite(Attention *a, Ref x);
// Returns the number of the keys to pack.
Ref enter_keys(Attention *a, Ref first);
Ref strip_length(const Attention *a);
void enter_strip(Attention *a, Ref first);

// operands.c

Ref reserve(const Attention *a, int64_t count);
Rows reserve_scores(const Attention *a);
Rows reserve_features(const Attention *a, int64_t rows);
Panels reserve_panels(const Attention *a, Columns columns, int64_t count, int64_t depth);
// The current head's matrix from an element on, with its positions across.
Panel head_matrix(const Attention *a, const MemRef *memref, Ref position, Ref feature);
// A position to a lane.
void pack_transposed(const Attention *a, const MemRef *memref, Ref first, Ref count, Panels to);
// A feature to a lane.
void pack_rows(const Attention *a, const MemRef *memref, Ref first, Ref count, Panels to);
void clear_rows(const Attention *a, Rows rows, Ref count);
// Stores rows of features at these positions, or adds them to what is there. `factors` has one for each row,
// or is NULL.
void write_rows(const Attention *a, Rows rows, Ref factors, const MemRef *memref, Interval positions,
                Ref adds);
// A vector that is finite only if these rows of `memref` are.
Ref sum_of_rows(const Attention *a, const MemRef *memref, Interval positions);

// scores.c

// Emits `body` for each vector of these keys of the block.
void sweep_keys(const Attention *a, Interval keys, SweepBody *body, void *context);
// to[strip, seen keys] = the strip's rows of `memref` x `transposed`
void multiply_strip(const Attention *a, const MemRef *memref, Panels transposed, Rows to);
// sums[strip, features] = weights[strip, seen keys] x rows, added to the sums of earlier blocks of keys
void sum_over_keys(const Attention *a, Rows weights, Panels rows, Rows sums);
// sums[seen keys, features] += weights[strip, seen keys]' x rows
void sum_over_queries(const Attention *a, Rows weights, Panels rows, Rows sums);
// Of a tensor of the scores' sizes, a vector of keys for one row of the strip.
Ref read_like_scores(const Attention *a, const MemRef *memref, Ref row, Ref key, Lanes lanes);
// `x`, or 0 where dropout drops the weights.
Ref if_kept(const Attention *a, Ref x, Ref row, Ref key, Lanes lanes);
// The product in `scores`, scaled and masked. Lanes past the last key are hidden.
Ref masked_score(const Attention *a, Ref row, Ref key, Lanes lanes);
