// The generator's position in a product's loops. generate.c shares it with operands.c, sums.c and prefetch.c.
#pragma once

#include "jit/kernels/products/product.h"

// The part of the depth that is multiplied in one pass: several whole runs, or a part of one run.
typedef struct Slab {
    Interval runs, steps;
    Ref accumulates; // an earlier slab has begun the sums
    Ref is_last, is_only;
} Slab;

typedef struct Offsets {
    Ref a, b;
} Offsets;

typedef struct Block {
    Position at; // with the indices of the batch and the groups
    const Schedule *s;
    Element element; // of the sums
    Ref zero, one;
    Interval rows, columns; // of the left side and of the right side
    Slab slab;
    Ref depth;      // of a run
    Ref list;       // indices of the rows or steps that a masked product multiplies; may be NULL
    Offsets shifts; // in a grouped product, to the current group's operands

    const Access *direct; // the tensor that tiles store whole panels to directly; may be NULL

    // In the thread's scratch
    Panels left, right;
    Ref row_offsets, run_offsets; // of a gathered side
    Ref sums, transposed;
    int64_t sums_pitch;
} Block;

// The rows whose sums go through the epilogue together. They lie within `packed`, the rows that were packed
// together.
typedef struct Strip {
    Interval packed, rows;
    Panel left;
    Ref sums;
} Strip;

static inline Ref number(const Block *b, int64_t value) {
    return ssa_index(b->at.e->f, value);
}

// operands.c

// The offsets in a and b of position `flat` of a span. Its index in each dimension is stored in `index`,
// unless that is NULL.
Offsets span_offsets(Emitter *e, const Span *span, Ref flat, Ref *index);
// Emits `body` for each row of a range, with its number in the range and its offset in a.
typedef void RowBody(Block *b, void *context, Ref row, Ref a_offset);
void for_rows(Block *b, Interval range, RowBody *body, void *context);

// The start of the current matrix, for an access over the result's dimensions.
Ref matrix_start(const Block *b, const Access *access);
// For a side whose rows are listed, the address of the list's entry `first`; else NULL.
Ref rows_from(const Block *b, const Side *side, Ref first);
// The current slab of an operand in its own memory, unpacked, from row or column `first` on.
Panel in_place(const Block *b, const Side *side, Ref first);
int64_t rows_packed_together(const Schedule *s);
// A tile for packing, with vectors of as many lanes as a tile can have rows.
Tile narrow_tile(const Schedule *s);

void reserve_operands(Block *b);
// Rounds a pitch up to an odd number of cache lines, so that successive rows map to different cache sets.
int64_t spread_pitch(const Block *b, int64_t elements);
// The most rows or columns of a side that one block can have.
int64_t most_of(const Side *side);

// For a gathered left side, stores the offset of each of the block's rows in `row_offsets`.
void list_rows(Block *b);
// Packs a range of the operand's current slab, or lists its runs if it is gathered.
void prepare_operand(const Block *b, const Side *side, Interval range);
// The panel that tiles read, starting at `offset` in the range that was last prepared.
Panel operand_at(const Block *b, const Side *side, Interval range, Ref offset);

// grouped.c

// Emits `body` for each part of a range of rows that has one depth and one b, with those set in the block.
typedef void GroupBody(Block *b, void *context, Interval rows);
void for_row_groups(Block *b, Interval rows, GroupBody *body, void *context);

// sums.c

void reserve_sums(Block *b);
// Where the tiles put a strip's sums, from a column of the block on.
Panel sums_at(const Block *b, const Strip *strip, Ref column);
// Runs the epilogue over sums that are complete.
void finish_strip(Block *b, Interval rows, Interval columns, Ref sums);

// prefetch.c

// Emits the prefetches that precede multiplying a strip by the panel at `column`.
void prefetch_ahead(const Block *b, const Strip *strip, Ref column);
