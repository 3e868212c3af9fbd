// Contractions: products whose rows and depth each span several dimensions, as those of a convolution do.
//
//     for each item: a block of rows, by one panel of columns
//         list where its rows start in a
//         for each slab: as many runs of the innermost depth as fit in L1
//             list where those start in a, and pack them from b
//             multiply all the rows by the slab
//         run the epilogue on the sums
//
// So `a` is read in place, however its windows overlap. Where it varies along the columns too, as in a
// depthwise convolution, the tile multiplies lane by lane. A long depth with few results is cut into pieces,
// each with results of its own. Neither slabs nor pieces depend on the threads.
#include "jit/kernels/routines.h"
#include "jit/kernels/tile.h"

enum {
    SLAB_VECTORS = 576, // most of an L1 cache, which is larger where vectors are
    MOST_BLOCK_ROWS = 384,
    FEWEST_BLOCK_ROWS = 48,
    ENOUGH_ITEMS = 32,
    LEAST_PIECE_DEPTH = 512,
};

// Some of the dimensions, counted through as one.
typedef struct Span {
    Order dims;
    Dims sizes, a_strides, b_strides;
} Span;

typedef struct Contraction {
    const Tile *a, *b, *c;
    Span batch, rows, runs;
    const Sym *run_length, *a_along, *b_along, *pieces;
    int column;
    TileShape shape;
    bool is_lanewise;
} Contraction;

static const Sym *stride_in(const Tile *tile, int dim) {
    return sym_is(tile->sizes.at[dim], 1) ? sym_int(tile->sizes.at[dim]->table, 0)
                                          : tile->access.strides.at[dim];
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

static int last_dim_of(const Tile *tile) {
    int dim = tile->sizes.rank - 1;
    while (dim >= 0 && sym_is(tile->sizes.at[dim], 1)) dim--;
    return dim;
}

static Contraction describe_contraction(const Tile *a, const Tile *b, const Tile *result,
                                        const Target *target) {
    Contraction c = {a, b, result, .pieces = sym_int(a->access.offset->table, 1),
                     .column = last_dim_of(result)};
    for (int d = 0; d < result->sizes.rank; d++) {
        const Sym *size = result->sizes.at[d];
        bool in_a = !sym_is(a->sizes.at[d], 1), in_b = !sym_is(b->sizes.at[d], 1);
        if (d == c.column)
            c.is_lanewise = in_a;
        else if (!sym_is(size, 1) && !in_a && !in_b)
            c.pieces = size;
        else if (!sym_is(size, 1))
            span_add(in_b ? &c.batch : &c.rows, &c, d, size);
        else if (in_a || in_b)
            span_add(&c.runs, &c, d, (in_a ? a : b)->sizes.at[d]);
    }
    find_run(&c);
    const Sym *rows = span_count(&c, &c.rows);
    c.shape =
        tile_shape(target, a->access.buffer->dtype, INT32_MAX, result->sizes.at[c.column]->hint.integer);
    if (sym_is_constant(rows) && rows->hint.integer > 0)
        c.shape.rows = ceil_div(rows->hint.integer, ceil_div(rows->hint.integer, c.shape.rows));
    return c;
}

static Contraction contraction_of(const Kernel *kernel, const Target *target) {
    const Statement *statement = kernel->statements.items[0];
    return describe_contraction(&statement->inputs.items[0], &statement->inputs.items[1],
                                statement->outputs.items, target);
}

static const Sym *panel_count(const Contraction *c) {
    return sym_ceil_div(c->c->sizes.at[c->column], tile_columns(c->shape));
}

// Items for each block of rows.
static const Sym *items_across(const Contraction *c) {
    return sym_mul(sym_mul(c->pieces, span_count(c, &c->batch)), panel_count(c));
}

static int64_t depth_hint(const Contraction *c) {
    return span_count(c, &c->runs)->hint.integer * c->run_length->hint.integer;
}

// Packing b is paid for once a block, so blocks shrink only to give threads enough items.
static int64_t block_rows(const Contraction *c) {
    int64_t rows = MAX(1, span_count(c, &c->rows)->hint.integer),
            wanted = ceil_div(ENOUGH_ITEMS, MAX(1, items_across(c)->hint.integer));
    int64_t blocks = MAX(ceil_div(rows, MOST_BLOCK_ROWS), MIN(wanted, rows / FEWEST_BLOCK_ROWS));
    return round_up(MAX(ceil_div(rows, blocks), FEWEST_BLOCK_ROWS), c->shape.rows);
}

static const Sym *block_count(const Contraction *c) {
    return sym_ceil_div(span_count(c, &c->rows), block_rows(c));
}

int64_t contraction_pieces(const Tile *a, const Tile *b, const Tile *result, const Target *target) {
    int column = last_dim_of(result);
    if (column < 0 || sym_is(b->sizes.at[column], 1) ||
        !(sym_is(a->sizes.at[column], 1) || sym_is(a->access.strides.at[column], 1)))
        return 0;
    Contraction c = describe_contraction(a, b, result, target);
    int64_t items =
        items_across(&c)->hint.integer * ceil_div(span_count(&c, &c.rows)->hint.integer, MOST_BLOCK_ROWS);
    int64_t pieces = 1;
    while (pieces * items < ENOUGH_ITEMS && 2 * pieces * LEAST_PIECE_DEPTH <= depth_hint(&c)) pieces *= 2;
    return pieces;
}

static void split_contraction(Kernel *kernel, const Target *target) {
    Contraction c = contraction_of(kernel, target);
    kernel->extent = sym_mul(items_across(&c), block_count(&c));
    kernel->granule = 1;
    const Sym *depth = sym_floor_div(sym_mul(span_count(&c, &c.runs), c.run_length), c.pieces);
    kernel->flops = sym_mul(sym_scale(depth, 2), dims_product(depth->table, &kernel->sizes));
    double vectors = (double)items_across(&c)->hint.integer *
                     (double)(span_count(&c, &c.rows)->hint.integer * c.shape.vectors);
    kernel->work = vectors * ((double)depth_hint(&c) / (double)c.pieces->hint.integer / 2 + 2);
}

typedef struct Item {
    Position at;
    const Contraction *c;
    Ref a, b; // at its batch and its columns
    Ref piece, first_row, rows, first_column, columns;
    Ref sums, slab, row_offsets, run_offsets; // scratch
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

static int64_t slab_depth(TileShape shape) {
    return SLAB_VECTORS / shape.vectors;
}

// Runs `first_run` onwards, each from step `k` for `depth` steps.
static void multiply_slab(const Item *item, Ref first_run, Ref runs, Ref k, Ref depth, Ref accumulates) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Element element = register_element(c->shape.dtype);
    Ref width = ssa_index(e->f, tile_columns(c->shape)), a_along = emit_sym(e, c->a_along),
        b_along = emit_sym(e, c->b_along);
    SSA_FOR (run, ssa_index(e->f, 0), runs, 1) {
        Offsets offsets = span_offsets(e, &c->runs, ssa_add(first_run, run), NULL);
        ssa_store(offsets.a, ssa_at(item->run_offsets, run, I64), NULL);
        Panel from = {ssa_at(item->b, ssa_add(offsets.b, ssa_mul(k, b_along)), element),
                      emit_sym(e, c->b->access.strides.at[c->column]), b_along};
        emit_pack(c->shape, c->shape.dtype, from, item->columns, depth,
                  ssa_at(item->slab, ssa_mul(ssa_mul(run, depth), width), element), width);
    }
    bool is_whole =
        sym_exact_div(c->c->sizes.at[c->column], sym_int(c->pieces->table, tile_columns(c->shape)));
    Scattered a = {ssa_at(item->a, ssa_mul(k, a_along), element),
                   item->row_offsets,
                   item->run_offsets,
                   runs,
                   a_along,
                   c->is_lanewise,
                   c->is_lanewise && !is_whole ? item->columns : NULL};
    emit_multiply_scattered(c->shape, a, item->slab, item->sums, item->rows, depth, accumulates);
}

// A slab is some whole runs, or else a segment of one.
static void multiply_piece(const Item *item) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Ref length = emit_sym(e, c->run_length), runs = emit_sym(e, span_count(c, &c->runs)),
        most = ssa_index(e->f, slab_depth(c->shape));
    Ref segments = ssa_max(ssa_ceil_div(length, most), 1),
        segment = ssa_max(ssa_ceil_div(length, segments), 1);
    Ref group = ssa_div(most, segment), slabs = ssa_mul(ssa_ceil_div(runs, group), segments),
        pieces = emit_sym(e, c->pieces);
    Ref first = ssa_div(ssa_mul(slabs, item->piece), pieces),
        end = ssa_div(ssa_mul(slabs, ssa_add(item->piece, 1)), pieces);
    // A piece without slabs still clears its sums.
    SSA_FOR (slab, first, ssa_max(end, ssa_add(first, 1)), 1) {
        Ref first_run = ssa_mul(ssa_div(slab, segments), group),
            k = ssa_mul(ssa_rem(slab, segments), segment);
        multiply_slab(item, first_run,
                      ssa_select(ssa_lt(slab, end), ssa_min(ssa_sub(runs, first_run), group), 0), k,
                      ssa_min(ssa_sub(length, k), segment), ssa_gt(slab, first));
    }
}

static void finish_elements(void *context, Ref column, Lanes lanes) {
    Item *item = context;
    Element element = register_element(item->c->shape.dtype);
    item->at.index[item->c->column] = ssa_add(item->first_column, column);
    item->at.lanes = lanes;
    emit_epilogue(&item->at,
                  ssa_load((SsaType){element, lanes.count}, ssa_at(item->row_sums, column, element), NULL));
}

static void emit_item(Item *item) {
    Emitter *e = item->at.e;
    const Contraction *c = item->c;
    Ref zero = ssa_index(e->f, 0);
    SSA_FOR (row, zero, item->rows, 1)
        ssa_store(span_offsets(e, &c->rows, ssa_add(item->first_row, row), NULL).a,
                  ssa_at(item->row_offsets, row, I64), NULL);
    multiply_piece(item);
    Sweep sweep = sweep_for(e, c->column);
    sweep.lanes = MIN(sweep.lanes, c->shape.lanes);
    sweep.from = zero;
    sweep.below = item->columns;
    SSA_FOR (row, zero, item->rows, 1) {
        span_offsets(e, &c->rows, ssa_add(item->first_row, row), item->at.index);
        item->row_sums =
            ssa_at(item->sums, ssa_mul(row, tile_columns(c->shape)), register_element(c->shape.dtype));
        emit_sweep(sweep, finish_elements, item);
    }
}

// Takes the innermost of several indices off a flat one.
static Ref take_index(Emitter *e, Ref *flat, const Sym *count) {
    Ref size = ssa_max(emit_sym(e, count), 1), index = ssa_rem(*flat, size);
    *flat = ssa_div(*flat, size);
    return index;
}

static void generate_contraction(Emitter *e) {
    Contraction c = contraction_of(e->kernel, e->target);
    Element element = register_element(c.shape.dtype);
    int64_t width = tile_columns(c.shape), rows = block_rows(&c);
    Item item = {{e, .vector_loop = c.column}, &c};
    item.slab = emit_scratch(e, slab_depth(c.shape) * width * element_bytes(element));
    item.sums = emit_scratch(e, rows * width * element_bytes(element));
    item.row_offsets = emit_scratch(e, rows * element_bytes(I64));
    item.run_offsets = emit_scratch(e, slab_depth(c.shape) * element_bytes(I64));
    for (int d = 0; d < c.c->sizes.rank; d++) item.at.index[d] = ssa_index(e->f, 0);
    SSA_FOR (index, e->begin, e->end, 1) {
        Ref flat = index;
        item.first_column = ssa_mul(take_index(e, &flat, panel_count(&c)), width);
        item.columns = ssa_min(ssa_sub(emit_sym(e, c.c->sizes.at[c.column]), item.first_column), width);
        Offsets batch =
            span_offsets(e, &c.batch, take_index(e, &flat, span_count(&c, &c.batch)), item.at.index);
        item.first_row = ssa_mul(take_index(e, &flat, block_count(&c)), rows);
        item.rows = ssa_min(ssa_sub(emit_sym(e, span_count(&c, &c.rows)), item.first_row), rows);
        item.piece = take_index(e, &flat, c.pieces);
        if (!sym_is(c.pieces, 1)) item.at.index[0] = item.piece;
        item.a = ssa_at(emit_base(e, &c.a->access),
                        c.is_lanewise ? ssa_add(batch.a, item.first_column) : batch.a, element);
        item.b = ssa_at(
            emit_base(e, &c.b->access),
            ssa_add(batch.b, ssa_mul(item.first_column, emit_sym(e, c.b->access.strides.at[c.column]))),
            element);
        emit_item(&item);
    }
}

const Routine contraction_routine = {"contraction", true, split_contraction, generate_contraction};
