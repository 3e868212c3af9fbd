// The generator's place in a product's loops, which generate.c shares with the files that emit their parts.
#pragma once

#include "jit/kernels/products/product.h"

// Some whole runs of depth, or else a part of one.
typedef struct Slab {
    Interval runs, steps;
    Ref accumulates; // an earlier slab has begun the sums
    Ref is_last, is_only;
} Slab;

typedef struct Block {
    Position at; // with the indices of the batch and the groups
    const Schedule *s;
    Element element; // of the sums
    Ref zero, one;
    Interval rows, columns; // of the left side and of the right side
    Slab slab;
    Ref depth; // of a run
    Ref list;  // the places of the listed rows or steps; may be NULL

    const Access *direct; // where whole panels of sums are stored as they are; may be NULL

    // In the thread's scratch
    Panels left, right;
    Ref row_offsets, run_offsets; // of a gathered side
    Ref sums, transposed;
    int64_t sums_pitch;
} Block;

// Rows that are finished together, among those that are packed together.
typedef struct Strip {
    Interval packed, rows;
    Panel left;
    Ref sums;
} Strip;

static inline Ref number(const Block *b, int64_t value) {
    return ssa_index(b->at.e->f, value);
}

// operands.c

typedef struct Offsets {
    Ref a, b;
} Offsets;

// Of position `flat` of a span. Its indices go to `index`, unless that is NULL.
Offsets span_offsets(Emitter *e, const Span *span, Ref flat, Ref *index);
// Emits `body` for each row of a range, with its number in the range and its offset in a.
typedef void RowBody(Block *b, void *context, Ref row, Ref a_offset);
void for_rows(Block *b, Interval range, RowBody *body, void *context);

// The start of the current matrix, for an access over the result's dimensions.
Ref matrix_start(const Block *b, const Access *access);
// The list from its side's row `first` on, if the side is listed; else NULL.
Ref rows_from(const Block *b, const Side *side, Ref first);
// The slab of a side where it lies, from row or column `first` on.
Panel in_place(const Block *b, const Side *side, Ref first);
int64_t rows_packed_together(const Schedule *s);
// A tile for packing, with vectors of as many lanes as a tile can have rows.
Tile narrow_tile(const Schedule *s);

void reserve_operands(Block *b);
// An odd number of cache lines, so that what is this far apart falls in all the sets of a cache.
int64_t spread_pitch(const Block *b, int64_t elements);
// The most of a side that one block has.
int64_t most_of(const Side *side);

// Lists where the block's rows start, if they are gathered.
void list_rows(Block *b);
// Makes a range of a side's slab ready for the tiles.
void prepare_operand(const Block *b, const Side *side, Interval range);
// From `offset` in the range that was last prepared.
Panel operand_at(const Block *b, const Side *side, Interval range, Ref offset);

// sums.c

void reserve_sums(Block *b);
// Where the tiles put a strip's sums, from a column of the block on.
Panel sums_at(const Block *b, const Strip *strip, Ref column);
// Runs the epilogue over sums that are complete.
void finish_strip(Block *b, Interval rows, Interval columns, Ref sums);

// prefetch.c

// Before a strip is multiplied by the panel at `column`.
void prefetch_ahead(const Block *b, const Strip *strip, Ref column);
