// Reads a statement as a Product, and offers the scheduler and the generator to the planner as routines.
#include "jit/kernels/products/product.h"
#include "jit/kernels/routines.h"

const Sym *element_stride(const Product *p, const MemRef *operand, int dim) {
    const Sym *stride = operand->access.strides.at[dim];
    return p->is_gathered && operand->sizes.rank > p->result->sizes.rank
               ? sym_floor_div(stride, sym_int(stride->table, 2))
               : stride;
}

static const Sym *step_in(const Product *p, const MemRef *operand, int dim) {
    return sym_is(operand->sizes.at[dim], 1) ? sym_int(p->pieces->table, 0) : element_stride(p, operand, dim);
}

static void span_add(Span *span, const Product *p, int dim, const Sym *size) {
    span->dims.at[span->dims.rank++] = dim;
    dims_push(&span->sizes, size);
    dims_push(&span->a_strides, step_in(p, p->a, dim));
    dims_push(&span->b_strides, step_in(p, p->b, dim));
}

const Sym *span_count(const Product *p, const Span *span) {
    return dims_product(p->pieces->table, &span->sizes);
}

const Sym *span_inner_count(const Product *p, const Span *span) {
    Dims sizes = span->sizes;
    dims_remove(&sizes, 0);
    return dims_product(p->pieces->table, &sizes);
}

const Sym *product_terms(const Product *p) {
    return sym_floor_div(sym_mul(span_count(p, &p->runs), p->depth), p->pieces);
}

Product describe_matrices(const Statement *statement) {
    const MemRef *a = &statement->inputs.items[0], *b = &statement->inputs.items[1];
    int row = statement->sizes.rank - 2, column = row + 1;
    Product p = {a,
                 b,
                 statement->outputs.items,
                 a->access.buffer->dtype,
                 .column = column,
                 .depth = a->sizes.at[column],
                 .a_along = a->access.strides.at[column],
                 .b_along = b->access.strides.at[row],
                 .pieces = sym_int(a->access.offset->table, 1),
                 .total_depth = statement->total_depth,
                 .listed = statement->listed,
                 .list = statement->listed ? &LAST(statement->inputs) : NULL,
                 .is_b_packed = b->sizes.rank > a->sizes.rank};
    for (int d = 0; d <= row; d++) span_add(d < row ? &p.batch : &p.rows, &p, d, statement->sizes.at[d]);
    return p;
}

// Merges the innermost summed dimensions into `depth`, for as long as one stride in each operand can step
// through them.
static void find_depth(Product *p) {
    Span *runs = &p->runs;
    p->depth = p->a_along = p->b_along = sym_int(p->pieces->table, 1);
    for (int i = runs->sizes.rank - 1; i >= 0; i--) {
        if (sym_is(p->depth, 1)) p->a_along = runs->a_strides.at[i], p->b_along = runs->b_strides.at[i];
        if (!sym_same(runs->a_strides.at[i], sym_mul(p->a_along, p->depth)) ||
            !sym_same(runs->b_strides.at[i], sym_mul(p->b_along, p->depth)))
            return;
        p->depth = sym_mul(p->depth, runs->sizes.at[i]);
        runs->sizes.rank--;
    }
}

static int last_dim_of(const MemRef *memref) {
    int dim = memref->sizes.rank - 1;
    while (dim >= 0 && sym_is(memref->sizes.at[dim], 1)) dim--;
    return dim;
}

Product describe_contraction(const MemRef *a, const MemRef *b, const MemRef *result) {
    Product p = {a,
                 b,
                 result,
                 a->sizes.rank > result->sizes.rank ? SJ_I32 : a->access.buffer->dtype,
                 .column = last_dim_of(result),
                 .pieces = sym_int(a->access.offset->table, 1),
                 .is_gathered = true};
    for (int d = 0; d < result->sizes.rank; d++) {
        const Sym *size = result->sizes.at[d];
        bool in_a = !sym_is(a->sizes.at[d], 1), in_b = !sym_is(b->sizes.at[d], 1);
        if (d == p.column) continue;
        if (sym_is(size, 1)) {
            if (in_a || in_b) span_add(&p.runs, &p, d, (in_a ? a : b)->sizes.at[d]);
        } else if (d == 0 && in_a == in_b) {
            span_add(&p.batch, &p, d, size);
            if (!in_a) p.pieces = size;
        } else {
            span_add(in_b ? &p.groups : &p.rows, &p, d, size);
        }
    }
    find_depth(&p);
    return p;
}

// For lowering

bool product_packs_b(const Statement *statement, const Target *target) {
    Product p = describe_matrices(statement);
    Schedule plain = schedule_plainly(&p, target, false);
    return !p.batch.sizes.rank && p.listed != LISTED_DEPTH && plain.right.source == IN_PANELS &&
           expected(plain.right.size) >= plain.tile.lanes &&
           schedule_product(&p, target).tile.kind != &dot_tiles;
}

bool contraction_vectorizes(const MemRef *a, const MemRef *result) {
    int column = last_dim_of(result);
    return column >= 0 && sym_is(a->sizes.at[column], 1);
}

ContractionSize contraction_size(const MemRef *a, const MemRef *b, const MemRef *result,
                                 const Target *target) {
    Product p = describe_contraction(a, b, result);
    Schedule s = schedule_plainly(&p, target, false);
    int64_t rows = s.left.size->hint.integer, across = span_count(&p, &p.batch)->hint.integer *
                                                       span_count(&p, &p.groups)->hint.integer *
                                                       ceil_div(s.right.size->hint.integer, s.right.block);
    return (ContractionSize){product_terms(&p)->hint.integer, across * ceil_div(rows, s.left.block),
                             across * (rows / ROWS_TOGETHER)};
}

// For the planner

void plan_product(Arena *arena, Kernel *kernel, const Target *target, Product p) {
    Schedule *s = NEW(arena, Schedule, {0});
    *s = schedule_product(&p, target);
    if (target->saves_scratch) schedule_shorten_blocks(s);
    s->division = divide_product(s, target);
    kernel->schedule = s;
    kernel->extent = division_extent(s);
    kernel->granule = division_granule(s);
    kernel->cost = division_cost(s);
    kernel->flops = sym_mul(sym_scale(product_terms(&p), 2), dims_product(p.depth->table, &kernel->sizes));

    Statement *statement = kernel->statements.items[0];
    bool by_rows = s->division.by_rows;
    statement->inputs.items[0].follows_rows = statement->outputs.items[0].follows_rows = by_rows;
    statement->inputs.items[1].follows_rows = by_rows && p.batch.sizes.rank;
}

static void plan_matrices(Arena *arena, Kernel *kernel, const Target *target) {
    plan_product(arena, kernel, target, describe_matrices(kernel->statements.items[0]));
}

static void plan_contraction(Arena *arena, Kernel *kernel, const Target *target) {
    const Statement *statement = kernel->statements.items[0];
    const MemRef *inputs = statement->inputs.items;
    plan_product(arena, kernel, target,
                 describe_contraction(&inputs[0], &inputs[1], statement->outputs.items));
}

void print_product(Text *text, const Kernel *kernel) {
    static const char *const sources[] = {[IN_PLACE] = "in place",
                                          [GATHERED] = "gathered",
                                          [IN_PANELS] = "in panels",
                                          [IN_LINES] = "in lines",
                                          [PREPACKED] = "prepacked"};
    const Schedule *s = kernel->schedule;
    text_add(text, "%dx%d %s tile, %c %s, %c %s, slabs of %d", s->tile.rows, tile_width(s->tile),
             s->tile.kind->name, s->is_swapped ? 'b' : 'a', sources[s->left.source],
             s->is_swapped ? 'a' : 'b', sources[s->right.source], (int)s->slab);
    if (s->product.listed) text_add(text, ", listed %s", s->product.listed == LISTED_ROWS ? "rows" : "depth");
    if (!s->division.by_rows)
        text_add(text, ", units of %dx%d", (int)s->division.band, (int)s->division.stripe);
}

// The loops are the result's dimensions, and then the depth. A packed b can only serve ranges of rows.
static int loop_of_matrices(const Statement *statement, int memref, int dim) {
    int depth = statement->sizes.rank, row = depth - 2;
    if (statement->total_depth || statement->inputs.count != 2) return -1;
    if (statement->inputs.items[1].sizes.rank > depth) return memref != 1 && dim == row ? row : -1;
    return (memref == 0 && dim == row + 1) || (memref == 1 && dim == row) ? depth : dim;
}

// A range of one column would move the vectors to another dimension, and pieces divide the depth by its size.
static int loop_of_contraction(const Statement *statement, int memref, int dim) {
    const MemRef *inputs = statement->inputs.items;
    Product p = describe_contraction(&inputs[0], &inputs[1], statement->outputs.items);
    return dim == p.column || dim == statement->sizes.rank || !sym_is(p.pieces, 1) ? -1 : dim;
}

const Routine product_routine = {"product",        true,          plan_matrices,
                                 generate_product, print_product, loop_of_matrices};
const Routine contraction_routine = {"contraction",    true,          plan_contraction,
                                     generate_product, print_product, loop_of_contraction};
