// Matrix products, blocked for the caches.
//
//     for each block of rows and columns            its sums are in the thread's scratch, in L2
//         for each slab of depth
//             pack the block's rows of a            only if they are strided in depth
//             for each panel of a tile's columns
//                 pack the panel of b               it stays in L1
//                 multiply all the rows by it
//         run the epilogue on the sums              the kernel's other statements, and the store
//
// An element is summed over the same slabs in the same order wherever the blocks begin, so the split among
// threads changes no bit.
#include "jit/kernels/routines.h"
#include "jit/kernels/tile.h"

enum {
    MOST_DEPTH = 288,
    SMALL_OPERAND_BYTES = 96 << 10, // each thread can afford to pack all of such a b
    NEAR_STRIDE_BYTES = 512,        // steps of depth this short need no packing to stay in cache
    ENOUGH_ITEMS = 8,
    TILES_A_BLOCK = 22,
    BLOCK_COLUMNS = 256,
};

typedef struct Product {
    const Tile *a, *b, *c;
    int row, column; // the dimensions; those before them are the batch
    const Sym *rows, *columns, *depth;
    sj_dtype dtype;
    TileShape shape;
    bool packs_a, packs_b;
    bool by_rows; // the kernel's extent is its first dimension; else (batch, block of rows, panel)
    int64_t block_rows, block_columns;
} Product;

static int64_t hint(const Sym *sym) {
    return sym->hint.integer;
}

// A size that may grow is planned for as if it had.
static int64_t expected(const Sym *size) {
    return sym_is_constant(size) ? hint(size) : MAX(hint(size), 16);
}

static const Sym *batch_count(const Product *p) {
    Dims batch = p->c->sizes;
    batch.rank = p->row;
    return dims_product(p->rows->table, &batch);
}

static Product describe_product(const Kernel *kernel, const Target *target) {
    const Statement *statement = kernel->statements.items[0];
    Product p = {&statement->inputs.items[0], &statement->inputs.items[1], &statement->outputs.items[0],
                 kernel->sizes.rank - 2, kernel->sizes.rank - 1};
    p.rows = kernel->sizes.at[p.row];
    p.columns = kernel->sizes.at[p.column];
    p.depth = p.a->sizes.at[p.column];
    p.dtype = p.c->access.buffer->dtype;
    p.shape = tile_shape(target, p.dtype, expected(p.rows), expected(p.columns));

    int64_t bytes = (int64_t)sj_dtype_size(p.dtype), width = tile_columns(p.shape),
            panels = ceil_div(hint(p.columns), width);
    bool converts = p.shape.dtype != p.dtype;
    const Dims *b_strides = &p.b->access.strides;
    bool has_whole_panels =
        sym_is(b_strides->at[p.column], 1) && sym_exact_div(p.columns, sym_int(p.rows->table, width));
    p.packs_a =
        converts || (hint(p.a->access.strides.at[p.column]) * bytes > NEAR_STRIDE_BYTES && panels > 1);
    p.packs_b =
        converts || !has_whole_panels ||
        (hint(b_strides->at[p.row]) * bytes > NEAR_STRIDE_BYTES && expected(p.rows) > 2 * p.shape.rows);
    p.by_rows = p.row > 0 ? hint(kernel->sizes.at[0]) >= ENOUGH_ITEMS
                          : hint(p.depth) * hint(p.columns) * bytes <= SMALL_OPERAND_BYTES &&
                                (hint(p.rows) >= hint(p.columns) || panels < ENOUGH_ITEMS);
    // Packing a is paid for once a block of columns, and packing b once a block of rows.
    p.block_rows = p.shape.rows * TILES_A_BLOCK * (p.packs_a ? 1 : 2);
    p.block_columns = round_up(BLOCK_COLUMNS / (p.packs_a ? 1 : 2), width);
    int64_t blocks_wanted = ceil_div(ENOUGH_ITEMS, MAX(1, panels * hint(batch_count(&p))));
    if (!p.by_rows && blocks_wanted > 1)
        p.block_rows =
            MIN(p.block_rows, round_up(ceil_div(MAX(1, expected(p.rows)), blocks_wanted), p.shape.rows));
    return p;
}

static const Sym *row_blocks(const Product *p) {
    return sym_ceil_div(p->rows, p->block_rows);
}

static const Sym *panel_count(const Product *p) {
    return sym_ceil_div(p->columns, tile_columns(p->shape));
}

static void split_product(Kernel *kernel, const Target *target) {
    Product p = describe_product(kernel, target);
    Statement *statement = kernel->statements.items[0];
    statement->inputs.items[0].follows_rows = statement->outputs.items[0].follows_rows = p.by_rows;
    statement->inputs.items[1].follows_rows = p.by_rows && p.row > 0;
    kernel->extent =
        p.by_rows ? kernel->sizes.at[0] : sym_mul(sym_mul(batch_count(&p), row_blocks(&p)), panel_count(&p));
    kernel->flops = sym_mul(sym_scale(p.depth, 2), dims_product(p.depth->table, &kernel->sizes));
    kernel->granule = p.by_rows && p.row == 0 ? p.shape.rows : 1;
    double vectors = (double)hint(batch_count(&p)) * (double)hint(p.rows) *
                     (double)(hint(panel_count(&p)) * p.shape.vectors);
    kernel->work = vectors * ((double)hint(p.depth) / 2 + 2);
}

typedef struct Block {
    Position at; // with the batch's indices
    const Product *p;
    Ref first_row, rows, first_column, columns;
    Ref sums, packed_a, packed_b;
    int64_t sums_pitch, packed_a_pitch;
} Block;

// The matrix of the block's batch, from row or column `first` and depth `k`.
static Panel panel_of(const Block *block, const Tile *operand, int across_dim, Ref first, Ref k) {
    Emitter *e = block->at.e;
    const Product *p = block->p;
    const Dims *strides = &operand->access.strides;
    Element element = memory_element(p->dtype);
    Panel panel = {emit_base(e, &operand->access), emit_sym(e, strides->at[across_dim]),
                   emit_sym(e, strides->at[p->row + p->column - across_dim])};
    for (int d = 0; d < p->row; d++)
        panel.start = ssa_at(panel.start, ssa_mul(block->at.index[d], emit_sym(e, strides->at[d])), element);
    panel.start =
        ssa_at(ssa_at(panel.start, ssa_mul(k, panel.along), element), ssa_mul(first, panel.across), element);
    return panel;
}

static void multiply_slab(const Block *block, Ref k, Ref depth) {
    const Product *p = block->p;
    Function *f = block->at.e->f;
    Element element = register_element(p->shape.dtype);
    Ref zero = ssa_index(f, 0), one = ssa_index(f, 1), width = ssa_index(f, tile_columns(p->shape));
    Panel a = panel_of(block, p->a, p->row, block->first_row, k);
    if (p->packs_a) {
        a = (Panel){block->packed_a, one, ssa_index(f, block->packed_a_pitch)};
        SSA_FOR (row, zero, block->rows, width)
            emit_pack(p->shape, p->dtype, panel_of(block, p->a, p->row, ssa_add(block->first_row, row), k),
                      ssa_min(ssa_sub(block->rows, row), width), depth, ssa_at(a.start, row, element),
                      a.along);
    }
    SSA_FOR (column, zero, block->columns, width) {
        Panel b = panel_of(block, p->b, p->column, ssa_add(block->first_column, column), k);
        if (p->packs_b) {
            emit_pack(p->shape, p->dtype, b, ssa_min(ssa_sub(block->columns, column), width), depth,
                      block->packed_b, width);
            b = (Panel){block->packed_b, one, width};
        }
        emit_multiply(p->shape, a, b, ssa_at(block->sums, column, element), ssa_index(f, block->sums_pitch),
                      block->rows, depth, ssa_gt(k, 0));
    }
}

static void finish_elements(void *context, Ref column, Lanes lanes) {
    Block *block = context;
    const Product *p = block->p;
    Position *at = &block->at;
    Element element = register_element(p->shape.dtype);
    Ref row_sums = ssa_at(block->sums,
                          ssa_mul(ssa_sub(at->index[p->row], block->first_row), block->sums_pitch), element);
    Ref sums = ssa_load((SsaType){element, lanes.count}, ssa_at(row_sums, column, element), NULL);
    at->index[p->column] = ssa_add(block->first_column, column);
    at->lanes = lanes;
    emit_epilogue(at, sums);
}

static void emit_block(Block *block) {
    Emitter *e = block->at.e;
    const Product *p = block->p;
    Ref zero = ssa_index(e->f, 0), depth = emit_sym(e, p->depth), slab = even_piece(depth, MOST_DEPTH, 4);
    SSA_FOR (k, zero, ssa_max(depth, 1), slab) multiply_slab(block, k, ssa_min(ssa_sub(depth, k), slab));
    Sweep sweep = sweep_for(e, p->column);
    sweep.lanes = MIN(sweep.lanes, p->shape.lanes);
    sweep.from = zero;
    sweep.below = block->columns;
    SSA_FOR (row, block->first_row, ssa_add(block->first_row, block->rows), 1) {
        block->at.index[p->row] = row;
        emit_sweep(sweep, finish_elements, block);
    }
}

static void emit_blocks(Block *block, Ref first_row, Ref end_row, Ref first_column, Ref end_column) {
    const Product *p = block->p;
    Ref rows = even_piece(ssa_sub(end_row, first_row), p->block_rows, p->shape.rows);
    Ref columns = even_piece(ssa_sub(end_column, first_column), p->block_columns, tile_columns(p->shape));
    SSA_FOR (row, first_row, end_row, rows) {
        SSA_FOR (column, first_column, end_column, columns) {
            block->first_row = row;
            block->rows = ssa_min(ssa_sub(end_row, row), rows);
            block->first_column = column;
            block->columns = ssa_min(ssa_sub(end_column, column), columns);
            emit_block(block);
        }
    }
}

static void set_batch(Block *block, Ref batch) {
    for (int d = block->p->row - 1; d >= 0; d--) {
        Ref size = ssa_max(emit_sym(block->at.e, block->p->c->sizes.at[d]), 1);
        block->at.index[d] = d ? ssa_rem(batch, size) : batch;
        batch = ssa_div(batch, size);
    }
}

static void emit_by_rows(Block *block) {
    Emitter *e = block->at.e;
    const Product *p = block->p;
    Ref zero = ssa_index(e->f, 0), columns = emit_sym(e, p->columns);
    if (p->row == 0) {
        emit_blocks(block, e->begin, e->end, zero, columns);
        return;
    }
    Ref inner = emit_sym(e, sym_exact_div(batch_count(p), p->c->sizes.at[0]));
    SSA_FOR (batch, ssa_mul(e->begin, inner), ssa_mul(e->end, inner), 1) {
        set_batch(block, batch);
        emit_blocks(block, zero, emit_sym(e, p->rows), zero, columns);
    }
}

// A strip is one block of rows of one matrix. The range holds some panels of its first and last strips.
static void emit_by_panels(Block *block) {
    Emitter *e = block->at.e;
    const Product *p = block->p;
    Ref rows = emit_sym(e, p->rows), panels = ssa_max(emit_sym(e, panel_count(p)), 1),
        strips = ssa_max(emit_sym(e, row_blocks(p)), 1);
    Ref strip_rows = even_piece(rows, p->block_rows, p->shape.rows);
    SSA_FOR (strip, ssa_div(e->begin, panels), ssa_ceil_div(e->end, panels), 1) {
        set_batch(block, ssa_div(strip, strips));
        Ref first_row = ssa_mul(ssa_rem(strip, strips), strip_rows), before = ssa_mul(strip, panels);
        Ref first_column = ssa_mul(ssa_max(ssa_sub(e->begin, before), 0), tile_columns(p->shape));
        Ref end_column =
            ssa_min(ssa_mul(ssa_sub(e->end, before), tile_columns(p->shape)), emit_sym(e, p->columns));
        emit_blocks(block, first_row, ssa_min(ssa_add(first_row, strip_rows), rows), first_column,
                    end_column);
    }
}

// An odd number of cache lines, so that the rows of a column fall in all the sets of a cache.
static int64_t spread_pitch(int64_t elements, int64_t bytes) {
    return (ceil_div(elements * bytes, CACHE_LINE) | 1) * CACHE_LINE / bytes;
}

static void generate_product(Emitter *e) {
    Product p = describe_product(e->kernel, e->target);
    int64_t bytes = (int64_t)sj_dtype_size(p.shape.dtype), width = tile_columns(p.shape);
    int64_t rows =
        sym_is_constant(p.rows) ? MIN(p.block_rows, round_up(hint(p.rows), p.shape.rows)) : p.block_rows;
    int64_t columns =
        sym_is_constant(p.columns) ? MIN(p.block_columns, round_up(hint(p.columns), width)) : p.block_columns;
    Block block = {{e, .vector_loop = p.column},
                   &p,
                   .sums_pitch = spread_pitch(columns, bytes),
                   .packed_a_pitch = spread_pitch(round_up(rows, width), bytes)};
    if (p.packs_b) block.packed_b = emit_scratch(e, MOST_DEPTH * width * bytes);
    block.sums = emit_scratch(e, rows * block.sums_pitch * bytes);
    if (p.packs_a) block.packed_a = emit_scratch(e, MOST_DEPTH * block.packed_a_pitch * bytes);
    (p.by_rows ? emit_by_rows : emit_by_panels)(&block);
}

const Routine product_routine = {"product", true, split_product, generate_product};
