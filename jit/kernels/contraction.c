// Contractions: products whose rows and depth each span several dimensions, as those of a convolution do.
//
//     for each item: a block of rows and of columns
//         list where its rows start in a
//         for each slab: as many runs of the innermost depth as fit in L1
//             list where those start in a
//             pack b in panels of a tile's columns, unless it lies so already
//             multiply all the rows by each panel
//         run the epilogue on the sums
//
// So `a` is read in place, however its windows overlap. Where it varies along the columns too, as in a
// depthwise convolution, the tile multiplies lane by lane. A long depth with few results is cut into pieces,
// each with results of its own. Neither slabs nor pieces depend on the threads. Where it can, lowering makes
// the pieces the first dimension of the operands too, so that a chain can feed them one at a time.
#include "jit/kernels/routines.h"
#include "jit/kernels/tile.h"

enum {
    SLAB_VECTORS = 576, // most of an L1 cache, which is larger where vectors are
    STRIDED_SLAB_DEPTH = 72,
    MOST_BLOCK_ROWS = 384,
    MOST_BLOCK_COLUMNS = 64,
    FEWEST_BLOCK_ROWS = 48,
    ENOUGH_SAMPLES = 16,
    ENOUGH_ITEMS = 32,
    LEAST_PIECE_DEPTH = 512,
    SHORTEST_UNROLLED_RUN = 8,
    NEAR_PANELS = 4, // side by side, between the steps of a wide one that is read in place
};

// Some of the dimensions, counted through as one.
typedef struct Span {
    Order dims;
    Dims sizes, a_strides, b_strides;
} Span;

typedef struct Contraction {
    const MemRef *a, *b, *c;
    Span batch, rows, runs;
    const Sym *run_length, *a_along, *b_along;
    const Sym *pieces, *cuts; // the latter of the depth: as many, or 1 if each piece has operands of its own
    int column;
    TileShape shape;
    bool is_lanewise;
    bool by_rows, by_pieces; // the kernel's extent is its first dimension, to be chained; else its items
} Contraction;

static const Sym *stride_in(const MemRef *memref, int dim) {
    return sym_is(memref->sizes.at[dim], 1) ? sym_int(memref->sizes.at[dim]->table, 0)
                                            : memref->access.strides.at[dim];
}

static void span_add(Span *span, const Contraction *c, int dim, const Sym *size) {
    span->dims.at[span->dims.rank++] = dim;
    dims_push(&span->sizes, size);
    dims_push(&span->a_strides, stride_in(c->a, dim));
    dims_push(&span->b_strides, stride_in(c->b, dim));
}

static const Sym *span_count(const Contraction *c, const Span *span) {
    return dims_product(c->pieces->table, &span->sizes);
}

// Takes the innermost depth out of the runs, for as long as both operands step through it evenly.
static void find_run(Contraction *c) {
    Span *runs = &c->runs;
    c->run_length = c->a_along = c->b_along = sym_int(c->pieces->table, 1);
    for (int i = runs->sizes.rank - 1; i >= 0; i--) {
        if (sym_is(c->run_length, 1)) c->a_along = runs->a_strides.at[i], c->b_along = runs->b_strides.at[i];
        if (!sym_same(runs->a_strides.at[i], sym_mul(c->a_along, c->run_length)) ||
            !sym_same(runs->b_strides.at[i], sym_mul(c->b_along, c->run_length)))
            return;
        c->run_length = sym_mul(c->run_length, runs->sizes.at[i]);
        runs->sizes.rank--;
    }
}

// For each entry of their first dimension.
static const Sym *rows_inside(const Contraction *c) {
    Dims sizes = c->rows.sizes;
    dims_remove(&sizes, 0);
    return dims_product(c->pieces->table, &sizes);
}

static int last_dim_of(const MemRef *memref) {
    int dim = memref->sizes.rank - 1;
    while (dim >= 0 && sym_is(memref->sizes.at[dim], 1)) dim--;
    return dim;
}

// Every panel is computed whole, so a narrower tile is taken if it leaves clearly fewer lanes idle.
static TileShape shape_for(const Target *target, sj_dtype dtype, int64_t columns) {
    TileShape best = tile_shape(target, dtype, INT32_MAX, columns);
    for (int vectors = best.vectors - 1; vectors >= 2; vectors--) {
        int64_t width = (int64_t)vectors * best.lanes;
        if (8 * ceil_div(columns, width) * width < 7 * round_up(columns, tile_columns(best)))
            best = tile_shape(target, dtype, INT32_MAX, width);
    }
    return best;
}

static Contraction describe_contraction(const MemRef *a, const MemRef *b, const MemRef *result,
                                        const Target *target) {
    const Sym *one = sym_int(a->access.offset->table, 1);
    Contraction c = {a, b, result, .pieces = one, .cuts = one, .column = last_dim_of(result)};
    for (int d = 0; d < result->sizes.rank; d++) {
        const Sym *size = result->sizes.at[d];
        bool in_a = !sym_is(a->sizes.at[d], 1), in_b = !sym_is(b->sizes.at[d], 1);
        if (d == c.column)
            c.is_lanewise = in_a;
        else if (!sym_is(size, 1) && d == 0 && in_a == in_b)
            c.pieces = size, c.cuts = in_a ? one : size;
        else if (!sym_is(size, 1))
            span_add(in_b ? &c.batch : &c.rows, &c, d, size);
        else if (in_a || in_b)
            span_add(&c.runs, &c, d, (in_a ? a : b)->sizes.at[d]);
    }
    find_run(&c);
    c.by_rows = c.rows.dims.rank && c.rows.dims.at[0] == 0 &&
                result->sizes.at[0]->hint.integer >= ENOUGH_SAMPLES &&
                rows_inside(&c)->hint.integer >= FEWEST_BLOCK_ROWS;
    int64_t pieces = c.pieces->hint.integer;
    c.by_pieces = c.pieces != c.cuts &&
                  (pieces >= ENOUGH_ITEMS || (pieces >= ENOUGH_SAMPLES && pieces % target->cores == 0));
    const Sym *rows = span_count(&c, &c.rows);
    c.shape = shape_for(target, a->access.buffer->dtype, result->sizes.at[c.column]->hint.integer);
    if (sym_is_constant(rows) && rows->hint.integer > 0)
        c.shape.rows = ceil_div(rows->hint.integer, ceil_div(rows->hint.integer, c.shape.rows));
    return c;
}

static Contraction contraction_of(const Kernel *kernel, const Target *target) {
    const Statement *statement = kernel->statements.items[0];
    return describe_contraction(&statement->inputs.items[0], &statement->inputs.items[1],
                                statement->outputs.items, target);
}

static int64_t block_columns(const Contraction *c) {
    int64_t columns = MAX(1, c->c->sizes.at[c->column]->hint.integer);
    return round_up(ceil_div(columns, ceil_div(columns, MOST_BLOCK_COLUMNS)), tile_columns(c->shape));
}

static const Sym *column_blocks(const Contraction *c) {
    return sym_ceil_div(c->c->sizes.at[c->column], block_columns(c));
}

// For each block of rows.
static const Sym *items_in_piece(const Contraction *c) {
    return sym_mul(span_count(c, &c->batch), column_blocks(c));
}

static const Sym *items_across(const Contraction *c) {
    return sym_mul(c->pieces, items_in_piece(c));
}

static int64_t depth_hint(const Contraction *c) {
    return span_count(c, &c->runs)->hint.integer * c->run_length->hint.integer;
}

// Packing b is paid for once a block, so blocks shrink only to give threads enough items.
static int64_t block_rows(const Contraction *c) {
    if (c->by_rows) return round_up(MOST_BLOCK_ROWS, c->shape.rows);
    int64_t rows = MAX(1, span_count(c, &c->rows)->hint.integer),
            wanted = ceil_div(ENOUGH_ITEMS, MAX(1, items_across(c)->hint.integer));
    int64_t blocks = MAX(ceil_div(rows, MOST_BLOCK_ROWS), MIN(wanted, rows / FEWEST_BLOCK_ROWS));
    return round_up(MAX(ceil_div(rows, blocks), FEWEST_BLOCK_ROWS), c->shape.rows);
}

static const Sym *block_count(const Contraction *c) {
    return sym_ceil_div(span_count(c, &c->rows), block_rows(c));
}

// The samples of a batch, if they are the outermost depth. Else 0.
static int64_t samples_of(const Contraction *c) {
    const Sym *size = c->a->sizes.at[0];
    bool is_depth = sym_is(c->c->sizes.at[0], 1) && sym_same(size, c->b->sizes.at[0]);
    return is_depth && sym_is_constant(size) ? size->hint.integer : 0;
}

// About as many pieces, of whole samples if that is possible.
static Pieces in_whole_samples(int64_t wanted, int64_t samples) {
    for (int64_t count = ceil_div(3 * wanted, 4); wanted > 1 && count <= MIN(samples, 2 * wanted); count++)
        if (samples % count == 0) return (Pieces){count, samples / count};
    return (Pieces){wanted};
}

Pieces contraction_pieces(const MemRef *a, const MemRef *b, const MemRef *result, const Target *target) {
    int column = last_dim_of(result);
    if (column < 0 || sym_is(b->sizes.at[column], 1) ||
        !(sym_is(a->sizes.at[column], 1) || sym_is(a->access.strides.at[column], 1)))
        return (Pieces){0};
    Contraction c = describe_contraction(a, b, result, target);
    int64_t rows = span_count(&c, &c.rows)->hint.integer, across = items_across(&c)->hint.integer;
    if (c.by_rows || across * (rows / FEWEST_BLOCK_ROWS) >= 2 * ENOUGH_ITEMS) return (Pieces){1};
    int64_t items = across * ceil_div(rows, MOST_BLOCK_ROWS);
    int64_t pieces = 1;
    while (pieces * items < ENOUGH_ITEMS && 2 * pieces * LEAST_PIECE_DEPTH <= depth_hint(&c)) pieces *= 2;
    return in_whole_samples(pieces, samples_of(&c));
}

static void split_contraction(Kernel *kernel, const Target *target) {
    Contraction c = contraction_of(kernel, target);
    Statement *statement = kernel->statements.items[0];
    bool follows_rows = c.by_rows || c.by_pieces;
    statement->inputs.items[0].follows_rows = statement->outputs.items[0].follows_rows = follows_rows;
    statement->inputs.items[1].follows_rows = c.by_pieces;
    kernel->extent = follows_rows ? kernel->sizes.at[0] : sym_mul(items_across(&c), block_count(&c));
    kernel->granule = 1;
    const Sym *depth = sym_floor_div(sym_mul(span_count(&c, &c.runs), c.run_length), c.cuts);
    kernel->flops = sym_mul(sym_scale(depth, 2), dims_product(depth->table, &kernel->sizes));
    double vectors =
        (double)items_across(&c)->hint.integer *
        (double)(span_count(&c, &c.rows)->hint.integer * ceil_div(block_columns(&c), c.shape.lanes));
    kernel->work = vectors * ((double)depth_hint(&c) / (double)c.cuts->hint.integer / 2 + 2);
}

typedef struct Item {
    Position at;
    const Contraction *c;
    Ref a, b; // at its batch
    Ref piece, first_row, rows, first_column, columns;
    Ref sums, panels, row_offsets, run_offsets; // scratch
    Ref row_sums;
} Item;

typedef struct Offsets {
    Ref a, b;
} Offsets;

// Of position `flat` of a span, whose indices go to `index` unless that is NULL.
static Offsets span_offsets(Emitter *e, const Span *span, Ref flat, Ref *index) {
    Offsets offsets = {ssa_index(e->f, 0), ssa_index(e->f, 0)};
    for (int i = span->sizes.rank - 1; i >= 0; i--) {
        Ref size = ssa_max(emit_sym(e, span->sizes.at[i]), 1), own = i ? ssa_rem(flat, size) : flat;
        offsets.a = ssa_add(offsets.a, ssa_mul(own, emit_sym(e, span->a_strides.at[i])));
        offsets.b = ssa_add(offsets.b, ssa_mul(own, emit_sym(e, span->b_strides.at[i])));
        if (index) index[span->dims.at[i]] = own;
        flat = ssa_div(flat, size);
    }
    return offsets;
}

// Where `a` is strided in depth, each step holds a cache line of it too, and those crowd into a few sets.
static int64_t slab_depth(const Contraction *c) {
    return sym_is(c->a_along, 1) ? SLAB_VECTORS / c->shape.vectors : STRIDED_SLAB_DEPTH;
}

// Runs `first_run` onwards, each from step `k` for `depth` steps.
typedef struct Slab {
    Ref first_run, runs, k, depth;
} Slab;

static Scattered list_runs(const Item *item, Slab slab) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Ref along = emit_sym(e, c->a_along);
    SSA_FOR (run, ssa_index(e->f, 0), slab.runs, 1) {
        Ref start = span_offsets(e, &c->runs, ssa_add(slab.first_run, run), NULL).a;
        ssa_store(ssa_add(start, ssa_mul(slab.k, along)), ssa_at(item->run_offsets, run, I64), NULL);
    }
    return (Scattered){item->a, item->row_offsets, item->run_offsets, slab.runs, slab.depth,
                       along,   c->is_lanewise};
}

// A cache line more than a panel, so that equal rows of the panels fall in different sets of a cache.
static int64_t panel_pitch(const Contraction *c) {
    return slab_depth(c) * tile_columns(c->shape) + CACHE_LINE / (int64_t)sj_dtype_size(c->shape.dtype);
}

static bool has_whole_panels(const Contraction *c) {
    return sym_exact_div(c->c->sizes.at[c->column], sym_int(c->pieces->table, tile_columns(c->shape)));
}

// Whether tiles can read b where it is: its runs follow one another, and it is a panel or nearly as good.
static bool spares_packing(const Contraction *c) {
    const Sym *length = sym_mul(c->b_along, c->run_length);
    for (int i = c->runs.sizes.rank - 1; i >= 0; i--) {
        if (!sym_same(c->runs.b_strides.at[i], length)) return false;
        length = sym_mul(length, c->runs.sizes.at[i]);
    }
    int64_t most = tile_is_wide(c->shape) ? NEAR_PANELS : 1;
    return has_whole_panels(c) && sym_is(c->b->access.strides.at[c->column], 1) &&
           c->b->access.buffer->dtype == c->shape.dtype &&
           c->b_along->hint.integer <= most * tile_columns(c->shape);
}

// Gives the first panel. Its `across` is from one to the next.
static Panel fetch_slab(const Item *item, Slab slab) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Element element = register_element(c->shape.dtype);
    int width = tile_columns(c->shape);
    Ref across = emit_sym(e, c->b->access.strides.at[c->column]), along = emit_sym(e, c->b_along);
    Ref b = ssa_at(item->b, ssa_add(ssa_mul(item->first_column, across), ssa_mul(slab.k, along)), element);
    if (spares_packing(c))
        return (Panel){ssa_at(b, span_offsets(e, &c->runs, slab.first_run, NULL).b, element),
                       ssa_index(e->f, width), along};
    SSA_FOR (run, ssa_index(e->f, 0), slab.runs, 1) {
        Panel from = {ssa_at(b, span_offsets(e, &c->runs, ssa_add(slab.first_run, run), NULL).b, element),
                      across, along};
        Ref to = ssa_at(item->panels, ssa_mul(ssa_mul(run, slab.depth), width), element);
        emit_pack_panels(c->shape, c->shape.dtype, from, item->columns, slab.depth,
                         (Panels){to, width, panel_pitch(c), width});
    }
    return (Panel){item->panels, ssa_index(e->f, panel_pitch(c)), ssa_index(e->f, width)};
}

static void multiply_slab(const Item *item, Slab slab, Ref accumulates) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Element element = register_element(c->shape.dtype);
    Ref width = ssa_index(e->f, tile_columns(c->shape));
    bool is_whole = has_whole_panels(c);
    Scattered a = list_runs(item, slab);
    Panel panels = fetch_slab(item, slab);
    SSA_FOR (column, ssa_index(e->f, 0), item->columns, width) {
        Ref columns = is_whole ? width : ssa_min(ssa_sub(item->columns, column), width),
            first = ssa_add(item->first_column, column);
        Panel panel = {ssa_at(panels.start, ssa_mul(ssa_div(column, width), panels.across), element),
                       .along = panels.along};
        if (c->is_lanewise) a.start = ssa_at(item->a, first, element), a.columns = is_whole ? NULL : columns;
        emit_multiply_scattered(c->shape, a, panel, ssa_at(item->sums, column, element),
                                ssa_index(e->f, block_columns(c)), item->rows, accumulates);
    }
}

// A slab is some whole runs, or else a segment of one.
static void multiply_piece(const Item *item) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Ref length = emit_sym(e, c->run_length), runs = emit_sym(e, span_count(c, &c->runs)),
        most = ssa_index(e->f, slab_depth(c));
    Ref segments = ssa_max(ssa_ceil_div(length, most), 1),
        segment = ssa_max(ssa_ceil_div(length, segments), 1);
    Ref pieces = emit_sym(e, c->cuts), piece = sym_is(c->cuts, 1) ? ssa_index(e->f, 0) : item->piece,
        rounds = ssa_max(ssa_ceil_div(runs, ssa_mul(ssa_div(most, segment), pieces)), 1);
    Ref group = ssa_max(ssa_ceil_div(runs, ssa_mul(rounds, pieces)), 1),
        slabs = ssa_mul(ssa_ceil_div(runs, group), segments);
    Ref first = ssa_div(ssa_mul(slabs, piece), pieces),
        end = ssa_div(ssa_mul(slabs, ssa_add(piece, 1)), pieces);
    // A piece without slabs still clears its sums.
    SSA_FOR (slab, first, ssa_max(end, ssa_add(first, 1)), 1) {
        Ref first_run = ssa_mul(ssa_div(slab, segments), group),
            k = ssa_mul(ssa_rem(slab, segments), segment);
        Ref count = ssa_select(ssa_lt(slab, end), ssa_min(ssa_sub(runs, first_run), group), 0);
        multiply_slab(item, (Slab){first_run, count, k, ssa_min(ssa_sub(length, k), segment)},
                      ssa_gt(slab, first));
    }
}

// Visits the item's rows a line of the innermost dimension at a time, so that most need no division.
typedef void RowBody(Item *item, Ref row, Ref a_offset);

static void for_rows(Item *item, RowBody *body) {
    Emitter *e = item->at.e;
    Span lines = item->c->rows;
    if (lines.sizes.rank == 0) {
        body(item, ssa_index(e->f, 0), ssa_index(e->f, 0));
        return;
    }
    int last = --lines.sizes.rank;
    Ref length = ssa_max(emit_sym(e, lines.sizes.at[last]), 1), end = ssa_add(item->first_row, item->rows);
    SSA_FOR (line, ssa_div(item->first_row, length), ssa_ceil_div(end, length), 1) {
        Ref start = span_offsets(e, &lines, line, item->at.index).a, before = ssa_mul(line, length);
        SSA_FOR (i, ssa_max(ssa_sub(item->first_row, before), 0), ssa_min(ssa_sub(end, before), length), 1) {
            item->at.index[lines.dims.at[last]] = i;
            body(item, ssa_add(ssa_sub(before, item->first_row), i),
                 ssa_add(start, ssa_mul(i, emit_sym(e, lines.a_strides.at[last]))));
        }
    }
}

static void list_row(Item *item, Ref row, Ref a_offset) {
    ssa_store(a_offset, ssa_at(item->row_offsets, row, I64), NULL);
}

static void finish_elements(void *context, Ref column, Lanes lanes) {
    Item *item = context;
    Element element = register_element(item->c->shape.dtype);
    item->at.index[item->c->column] = ssa_add(item->first_column, column);
    item->at.lanes = lanes;
    emit_epilogue(&item->at,
                  ssa_load((SsaType){element, lanes.count}, ssa_at(item->row_sums, column, element), NULL));
}

static void finish_row(Item *item, Ref row, Ref a_offset) {
    const Contraction *c = item->c;
    Sweep sweep = sweep_for(item->at.e, c->column);
    sweep.lanes = MIN(sweep.lanes, c->shape.lanes);
    sweep.from = ssa_index(item->at.e->f, 0);
    sweep.below = item->columns;
    item->row_sums = ssa_at(item->sums, ssa_mul(row, block_columns(c)), register_element(c->shape.dtype));
    emit_sweep(sweep, finish_elements, item);
}

static void emit_item(Item *item) {
    for_rows(item, list_row);
    multiply_piece(item);
    for_rows(item, finish_row);
}

// Takes the innermost of several indices off a flat one.
static Ref take_index(Ref *flat, Ref count) {
    Ref size = ssa_max(count, 1), index = ssa_rem(*flat, size);
    *flat = ssa_div(*flat, size);
    return index;
}

static Ref piece_start(const Item *item, const MemRef *operand) {
    Emitter *e = item->at.e;
    Ref start = emit_base(e, &operand->access);
    if (sym_is(item->c->pieces, 1)) return start;
    return ssa_at(start, ssa_mul(item->piece, emit_sym(e, stride_in(operand, 0))),
                  register_element(item->c->shape.dtype));
}

static void generate_contraction(Emitter *e) {
    Contraction c = contraction_of(e->kernel, e->target);
    Element element = register_element(c.shape.dtype);
    int64_t width = block_columns(&c), rows = block_rows(&c);
    c.shape.unrolls =
        e->kernel->work > WORK_WORTH_UNROLLING && c.run_length->hint.integer >= SHORTEST_UNROLLED_RUN;
    Item item = {{e, .vector_loop = c.column}, &c};
    item.panels = emit_scratch(e, width / tile_columns(c.shape) * panel_pitch(&c) * element_bytes(element));
    item.sums = emit_scratch(e, rows * width * element_bytes(element));
    item.row_offsets = emit_scratch(e, rows * element_bytes(I64));
    item.run_offsets = emit_scratch(e, slab_depth(&c) * element_bytes(I64));
    Ref zero = ssa_index(e->f, 0);
    for (int d = 0; d < c.c->sizes.rank; d++) item.at.index[d] = zero;
    Ref first_row = zero, end_row = emit_sym(e, span_count(&c, &c.rows)), first_item = e->begin,
        end_item = e->end;
    Ref block = ssa_index(e->f, rows), blocks = emit_sym(e, block_count(&c));
    if (c.by_rows) {
        Ref each = emit_sym(e, rows_inside(&c));
        first_row = ssa_mul(e->begin, each), end_row = ssa_mul(e->end, each);
        block = even_chunk(ssa_sub(end_row, first_row), rows, c.shape.rows);
        blocks = ssa_ceil_div(ssa_sub(end_row, first_row), block);
        first_item = zero, end_item = ssa_mul(blocks, emit_sym(e, items_across(&c)));
    }
    if (c.by_pieces) {
        Ref each = ssa_mul(blocks, emit_sym(e, items_in_piece(&c)));
        first_item = ssa_mul(e->begin, each), end_item = ssa_mul(e->end, each);
    }
    SSA_FOR (index, first_item, end_item, 1) {
        Ref flat = index;
        item.first_column = ssa_mul(take_index(&flat, emit_sym(e, column_blocks(&c))), width);
        item.columns = ssa_min(ssa_sub(emit_sym(e, c.c->sizes.at[c.column]), item.first_column), width);
        Offsets batch = span_offsets(e, &c.batch, take_index(&flat, emit_sym(e, span_count(&c, &c.batch))),
                                     item.at.index);
        item.first_row = ssa_add(first_row, ssa_mul(take_index(&flat, blocks), block));
        item.rows = ssa_min(ssa_sub(end_row, item.first_row), block);
        item.piece = take_index(&flat, emit_sym(e, c.pieces));
        if (!sym_is(c.pieces, 1)) item.at.index[0] = item.piece;
        item.a = ssa_at(piece_start(&item, c.a), batch.a, element);
        item.b = ssa_at(piece_start(&item, c.b), batch.b, element);
        emit_item(&item);
    }
}

const Routine contraction_routine = {"contraction", true, split_contraction, generate_contraction};
