// Chooses a product's tile, which operand is on which side of it, what is packed, and how threads share it.
#include "jit/kernels/product.h"
#include "jit/kernels/routines.h"

enum {
    MOST_DEPTH = 288,
    MOST_DOT_DEPTH = 2048,
    STREAMED_DEPTH = 32,            // rows of memory that a processor follows at once
    BLOCK_VECTORS = 8192,           // half of an L2 cache, which is larger where vectors are
    MOST_BLOCK_ROWS = 528,          // each block of rows packs the right side again
    CHAINED_ROWS = 96,              // about what a chain gives a kernel at a time
    SMALL_OPERAND_BYTES = 96 << 10, // each thread can afford to pack all of such a b
    NEAR_STRIDE_BYTES = 512,        // steps of depth this short need no packing to stay in cache
    PAGE_BYTES = 4096,
    MANY_PANELS = 16,
    MOST_BLOCK_COLUMNS = 1024,
    STRIP_DEPTH = 192, // a strip has enough tiles to be as much work as one of this depth
    FEW_ROWS = 256,
    ENOUGH_ITEMS = 8,
    ITEMS_A_CORE = 4,      // then uneven shares matter little
    COLUMNS_TOGETHER = 16, // whole vectors and cache lines
    TILE_CYCLES = 16,      // to begin and to end one
};

static int64_t hint(const Sym *sym) {
    return sym->hint.integer;
}

// A size that may grow is planned for as if it had.
static int64_t expected(const Sym *size) {
    return MAX(hint(size), sym_is_constant(size) ? 1 : 16);
}

const Sym *product_batch(const Product *p) {
    Dims batch = p->result->sizes;
    batch.rank = p->row;
    return dims_product(p->depth->table, &batch);
}

int product_width(const Product *p) {
    return p->by_dots ? p->shape.vectors : tile_columns(p->shape);
}

// Among many panels, what a narrower last one saves is not worth compiling it.
TileShape product_last_shape(const Product *p) {
    TileShape shape = p->shape;
    int64_t columns = hint(p->right.size), width = product_width(p);
    if (sym_is_constant(p->right.size) && columns < MANY_PANELS * width && columns % width)
        shape.vectors = (int)ceil_div(columns % width, shape.lanes);
    return shape;
}

static int64_t element_size(const Product *p) {
    return (int64_t)sj_dtype_size(p->dtype);
}

static bool has_wide_panels(const Product *p) {
    return !p->by_dots && tile_is_wide(p->shape);
}

// Wide panels come from L2, which minds only strides of whole pages.
static bool is_far(const Product *p, const Side *side) {
    int64_t stride = hint(side->along) * element_size(p);
    return has_wide_panels(p) ? stride >= PAGE_BYTES : stride > NEAR_STRIDE_BYTES;
}

static bool is_even(const Sym *size) {
    return !size || sym_exact_div(size, sym_int(size->table, 2));
}

static void choose_sources(Product *p) {
    Side *left = &p->left, *right = &p->right;
    bool converts = p->shape.dtype != p->dtype;
    if (p->by_dots) {
        right->source = sym_is(right->along, 1) ? IN_PLACE : IN_LINES;
        return;
    }
    if (p->shape.takes_pairs) {
        bool is_paired =
            sym_is(left->along, 1) && is_even(left->across) && is_even(p->depth) && is_even(p->total_depth);
        left->source = is_paired ? IN_PLACE : IN_PANELS;
    } else if (converts || (is_far(p, left) && expected(right->size) > product_width(p))) {
        left->source = sym_is(left->along, 1) ? IN_LINES : IN_PANELS;
    }
    if (right->source == SHARED) return;
    if (converts || !(sym_is(right->across, 1) || sym_is(right->size, 1)) ||
        (is_far(p, right) && expected(left->size) > 2 * p->shape.rows) ||
        expected(right->size) < product_width(p))
        right->source = IN_PANELS;
}

bool product_streams(const Product *p) {
    return !p->by_dots && p->right.source == IN_PLACE && is_far(p, &p->right);
}

static void choose_blocks(Product *p) {
    Side *left = &p->left, *right = &p->right;
    int64_t depth = expected(p->depth);
    p->slab = p->by_dots           ? MOST_DOT_DEPTH
              : product_streams(p) ? STREAMED_DEPTH
                                   : MOST_DEPTH << p->shape.takes_pairs;
    if (sym_is_constant(p->depth))
        p->slab = round_up(ceil_div(depth, ceil_div(depth, p->slab)), p->by_dots ? COLUMNS_TOGETHER : 4);
    depth = ceil_div(MIN(depth, p->slab), 1 + p->shape.takes_pairs);
    right->unit = p->by_dots ? COLUMNS_TOGETHER : product_width(p);
    // With few rows to a block, packing it would spend too large a share of the time waiting for memory.
    int64_t room = (int64_t)BLOCK_VECTORS * p->shape.lanes;
    p->fetches_right_ahead = !p->by_rows && right->source == IN_PANELS && sym_is(right->across, 1) &&
                             expected(left->size) > ROWS_TOGETHER && expected(left->size) <= FEW_ROWS &&
                             expected(right->size) * expected(p->depth) > room;
    if (p->fetches_right_ahead) room /= left->source == IN_PLACE ? 4 : 2;
    right->block = round_up(MIN(MOST_BLOCK_COLUMNS, room / depth), right->unit);

    bool sweeps_left = p->by_dots && sym_is(right->size, 1);
    p->transposes_sums = !sweeps_left && right->dim == p->row && !sym_is(left->size, 1);
    p->swept = sweeps_left || p->transposes_sums ? left->dim : right->dim;
    left->unit = p->swept == left->dim ? ROWS_TOGETHER : p->shape.rows;
    left->block = round_up(MOST_BLOCK_ROWS, left->unit);
    int64_t rows =
        expected(left->size) <= ROWS_TOGETHER ? ROWS_TOGETHER : ceil_div(STRIP_DEPTH, depth) * p->shape.rows;
    p->strip = round_up(MIN(rows, ROWS_TOGETHER), left->unit);

    // Whole vectors are the quickest to pack, and what that costs a tile in L1 is lost already.
    bool packs_vectors = left->source == IN_PANELS && has_wide_panels(p) &&
                         expected(left->size) >= ROWS_TOGETHER && ROWS_TOGETHER % p->shape.rows == 0;
    p->left_panel = packs_vectors ? ROWS_TOGETHER : p->shape.rows;
    while (packs_vectors && ROWS_TOGETHER % p->strip) p->strip += left->unit;
}

// For each element of a matrix that is moved while no tile runs.
static double waiting_cycles(const Product *p, int64_t elements) {
    return elements * element_size(p) > SMALL_OPERAND_BYTES ? 0.25 : 0;
}

// For each element.
static double packing_cycles(const Product *p, const Side *side) {
    if (side->source == IN_PLACE || side->source == SHARED) return 0;
    const Sym *copied = side->source == IN_PANELS ? side->across : side->along,
              *transposed = side->source == IN_PANELS ? side->along : side->across;
    double lanes = MIN(p->shape.lanes, 8), cycles = sym_is(copied, 1)       ? 1 / lanes
                                                    : sym_is(transposed, 1) ? 2 / lanes
                                                                            : 1;
    // The left side is cut finer, but prefetched. A large right side is waited for.
    cycles += side == &p->left ? 0.25 : waiting_cycles(p, expected(side->size) * expected(p->depth));
    // Threads that share the columns each pack all of the rows.
    return side->dim == p->row && !p->by_rows && expected(side->size) <= MOST_BLOCK_ROWS ? 2 * cycles
                                                                                         : cycles;
}

// How many times a thread's work goes back to the start of the other side.
static double passes(const Product *p, const Side *side) {
    bool is_chained = p->by_rows && side->dim == 0;
    return (double)ceil_div(expected(side->size), is_chained ? CHAINED_ROWS : side->block);
}

static double estimate_cycles(const Product *p) {
    int64_t rows = expected(p->left.size), columns = expected(p->right.size), depth = expected(p->depth);
    int64_t width = product_width(p), slabs = ceil_div(depth, p->slab);
    double tiles = (double)(ceil_div(rows, p->shape.rows) * ceil_div(columns, width) * slabs);
    double cycles = tiles * TILE_CYCLES;
    int64_t whole_panels = columns / width;
    double step = tile_cycles(p->shape, rows) * (double)whole_panels;
    if (columns % width) step += tile_cycles(product_last_shape(p), rows);
    cycles += p->by_dots ? tiles * dot_cycles(p->shape, ceil_div(depth, slabs))
                         : step * (double)depth / (1 + p->shape.takes_pairs);
    cycles += packing_cycles(p, &p->left) * (double)(rows * depth) * passes(p, &p->right);
    cycles += packing_cycles(p, &p->right) * (double)(round_up(columns, width) * depth) * passes(p, &p->left);
    if (p->transposes_sums)
        cycles += (0.3 + waiting_cycles(p, rows * columns)) * (double)(rows * round_up(columns, 4));
    // A sweep along the other dimension would have too few lanes.
    const Side *swept = p->swept == p->left.dim ? &p->left : &p->right;
    return cycles + 2.0 * (double)(rows * columns) / (double)MIN(expected(swept->size), p->shape.lanes);
}

static TileShape product_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns) {
    TileShape shape = tile_shape(target, dtype, rows, columns);
    shape.takes_pairs = dtype == SJ_BF16 && target->isa.has_bf16_dots;
    return shape;
}

TileShape shared_shape(const Target *target, sj_dtype dtype, const Sym *columns) {
    return product_shape(target, dtype, ROWS_TOGETHER, expected(columns));
}

static Product arranged(Product p, const Target *target, bool is_swapped, bool by_dots) {
    if (is_swapped) {
        Side a = p.left;
        p.left = p.right;
        p.right = a;
    }
    p.by_dots = by_dots;
    p.shape =
        (by_dots ? dot_shape : product_shape)(target, p.dtype, expected(p.left.size), expected(p.right.size));
    if (p.right.source == SHARED) {
        int rows = p.shape.rows;
        p.shape = shared_shape(target, p.dtype, p.right.size);
        p.shape.rows = MIN(p.shape.rows, rows);
    }
    choose_sources(&p);
    choose_blocks(&p);
    return p;
}

// Another way must be clearly better than the plain one, which suits any size that the hints may grow to.
static Product best_arrangement(const Product *operands, const Target *target) {
    Product best = arranged(*operands, target, false, false);
    double least = 0.995 * estimate_cycles(&best);
    for (int way = 1; way < 4 && operands->right.source != SHARED; way++) {
        Product p = arranged(*operands, target, way & 1, way & 2);
        if (p.by_dots && !(sym_is(p.left.along, 1) && p.shape.dtype == p.dtype && dtype_is_real(p.dtype)))
            continue;
        double cycles = estimate_cycles(&p);
        if (cycles < least) best = p, least = cycles;
    }
    return best;
}

static Side side_of(const Product *p, const MemRef *memref, int dim) {
    const Dims *strides = &memref->access.strides;
    return (Side){memref, dim, p->result->sizes.at[dim], strides->at[dim],
                  strides->at[p->row + p->column - dim]};
}

static Product operands_of(const Statement *statement) {
    const MemRef *a = &statement->inputs.items[0], *b = &statement->inputs.items[1];
    Product p = {&statement->outputs.items[0], statement->sizes.rank - 2, statement->sizes.rank - 1};
    p.depth = a->sizes.at[p.column];
    p.total_depth = statement->total_depth;
    p.dtype = statement->inputs.items[0].access.buffer->dtype;
    p.left = side_of(&p, a, p.row);
    p.right = side_of(&p, b, p.column);
    if (b->sizes.rank > a->sizes.rank) p.right.source = SHARED;
    return p;
}

// A thread then works with all of b, which must cost it little.
static bool splits_by_rows(const Product *operands, const Target *target, int cores) {
    if (operands->row > 0) return hint(operands->result->sizes.at[0]) >= ENOUGH_ITEMS;
    Product p = arranged(*operands, target, false, false);
    int64_t columns = hint(p.right.size), elements = hint(p.depth) * columns;
    if (p.right.source != IN_PANELS && !product_streams(&p) && elements <= BLOCK_VECTORS * p.shape.lanes &&
        expected(p.left.size) >= (int64_t)cores * MOST_TILE_ROWS)
        return true;
    return elements * element_size(&p) <= SMALL_OPERAND_BYTES &&
           (hint(p.left.size) >= columns || ceil_div(columns, product_width(&p)) < ENOUGH_ITEMS);
}

bool product_packs_b(const Statement *statement, const Target *target) {
    Product p = operands_of(statement), plain = arranged(p, target, false, false);
    return p.row == 0 && plain.right.source == IN_PANELS && !best_arrangement(&p, target).by_dots &&
           expected(p.right.size) >= plain.shape.lanes;
}

// Each band packs its columns again, so there are only as many as give the cores even shares.
static int64_t bands_for(const Product *p, int cores) {
    int64_t columns = hint(p->result->sizes.at[p->column]);
    int64_t groups = MAX(1, ceil_div(columns, p->group) * hint(product_batch(p)));
    int64_t even = columns % p->group ? cores : cores / gcd(groups, cores);
    return MIN(even, ceil_div((int64_t)ITEMS_A_CORE * cores, groups));
}

Product describe_product(const Kernel *kernel, const Target *target) {
    Product p = operands_of(kernel->statements.items[0]);
    int64_t rows = expected(p.left.size);
    // The arrangement decides the order of sums, so it must not depend on the cores.
    bool by_rows = splits_by_rows(&p, target, target->cores);
    p.by_rows = splits_by_rows(&p, target, 2);
    p = best_arrangement(&p, target);
    p.by_rows = by_rows;

    bool is_swapped = p.right.dim == p.row;
    p.group = is_swapped ? COLUMNS_TOGETHER : p.right.unit;
    int64_t bands = bands_for(&p, target->cores);
    p.band =
        round_up(MIN(MOST_BLOCK_ROWS, ceil_div(rows, bands)), is_swapped ? p.right.unit : SHORT_TILE_ROWS);
    return p;
}

void split_product(Kernel *kernel, const Target *target) {
    Product p = describe_product(kernel, target);
    Statement *statement = kernel->statements.items[0];
    statement->inputs.items[0].follows_rows = statement->outputs.items[0].follows_rows = p.by_rows;
    statement->inputs.items[1].follows_rows = p.by_rows && p.row > 0;
    const Sym *rows = kernel->sizes.at[p.row], *columns = kernel->sizes.at[p.column];
    kernel->extent = p.by_rows ? kernel->sizes.at[0]
                               : sym_mul(sym_mul(product_batch(&p), sym_ceil_div(rows, p.band)),
                                         sym_ceil_div(columns, p.group));
    kernel->flops = sym_mul(sym_scale(p.depth, 2), dims_product(p.depth->table, &kernel->sizes));
    kernel->granule = !p.by_rows || p.row > 0 ? 1 : p.right.dim == p.row ? p.right.unit : MOST_TILE_ROWS;
    kernel->work =
        (double)hint(product_batch(&p)) * estimate_cycles(&p) * (double)hint(rows) / (double)expected(rows);
}
