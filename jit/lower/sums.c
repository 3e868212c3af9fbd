// Splits long sums, so that threads can share them.
//
// A sum with few results leaves threads little to share. So it is split into pieces, each with a partial
// result of its own, and a second statement adds those up. The number of pieces never depends on the cores,
// so neither do the result's bits. Reductions, contractions and attention's gradient are all split here.
#include "jit/lower/lower.h"

enum { LARGEST_ODD_FACTOR = 7 };
// For reductions.
enum {
    REDUCTION_UNITS = 64,
    FEWEST_TERMS = 32,
    FEWEST_ELEMENTS = 4096,
    MOST_ELEMENTS = 32768,
    FEWEST_PIECES = 8
};

// Pieces whose length is a power of two line up with those of other sums, and a chain goes through all of
// them in short blocks. This gives the fewest such pieces that are at least `least`, or 0. A large odd factor
// comes from the shape of a sample, as in a 7x7 image, and then it is better to line up with the samples.
static int64_t aligned_count(const Sym *size, int64_t least) {
    if (!sym_is_constant(size) || size->hint.integer < least) return 0;
    int64_t count = size->hint.integer;
    if (count >> __builtin_ctzll(count) > LARGEST_ODD_FACTOR) return 0;
    while (count % 2 == 0 && count / 2 >= least) count /= 2;
    return count < 2 * least ? count : 0;
}

// A divisor of the outermost size is taken if there is one within a factor of two.
int64_t piece_count(Lowerer *l, LongSum sum) {
    if (lowerer_plan(l)->keeps_sums_whole) return 1;
    int64_t most = MAX(1, sum.terms / sum.shortest),
            best = MIN(most, ceil_div(sum.wanted, MAX(1, sum.units)));
    while (sum.longest && 2 * best <= MIN(most, sum.terms / sum.longest)) best *= 2;
    if (!sum.outermost) return best;
    int64_t aligned = aligned_count(sum.outermost, best);
    if (aligned && aligned <= most) return aligned;
    for (int64_t distance = 0; distance < best; distance++) {
        int64_t fewer = best - distance, more = best + distance;
        if (more <= most && sym_exact_div(sum.outermost, sym_int(sum.outermost->table, more))) return more;
        if (2 * fewer > best && sym_exact_div(sum.outermost, sym_int(sum.outermost->table, fewer)))
            return fewer;
    }
    return best;
}

MemRef partial_results(Lowerer *l, const MemRef *result, int64_t pieces) {
    const Buffer *buffer = result->access.buffer;
    MemRef stacked = with_outer_dim(*result, sym_int(buffer->count->table, pieces), buffer->count);
    return temporary_memref(l, buffer->dtype, &stacked.sizes, &stacked.access.strides);
}

void add_sum(Lowerer *l, const Node *node, const MemRef *result, const Dims *sizes, const Expr *terms) {
    bool is_real = dtype_is_real(result->access.buffer->dtype);
    SymTable *table = result->access.offset->table;
    Statement statement = {STATEMENT_REDUCE,
                           node,
                           *sizes,
                           result->access,
                           expr_convert(arena_of(l), terms, is_real ? SJ_F64 : SJ_I64),
                           .combine = op_named("aten.add.Tensor"),
                           .identity = is_real ? sym_real(table, 0) : sym_int(table, 0)};
    statement.target.strides = strides_broadcast(table, &result->sizes, &result->access.strides, sizes->rank);
    if (sym_is(dims_product(table, sizes), 0))
        add_store(l, node, result, expr_number(statement.identity));
    else
        add_reduction(l, statement);
}

MemRef with_outer_dim(MemRef memref, const Sym *size, const Sym *stride) {
    dims_insert(&memref.sizes, 0, size);
    dims_insert(&memref.access.strides, 0, stride);
    return memref;
}

// Reductions

// Rows `first` onwards of the outermost loop, as a new outer loop over pieces of `length` rows.
typedef struct Split {
    const Sym *first, *length;
} Split;

static bool restride_split(Access *access, const void *how) {
    const Split *split = how;
    access->offset = sym_add(access->offset, sym_mul(split->first, access->strides.at[0]));
    dims_insert(&access->strides, 0, sym_mul(split->length, access->strides.at[0]));
    return true;
}

// Pieces are ranges of the outermost loop, each of whose rows has the terms of the inner ordered loops.
static int64_t reduction_pieces(Lowerer *l, const Statement *statement, DimSet ordered) {
    const Sym *rows = statement->sizes.at[0];
    int64_t terms = 1, elements = 1;
    for (int d = 1; d < statement->sizes.rank; d++) {
        int64_t size = MAX(1, statement->sizes.at[d]->hint.integer);
        elements *= size;
        if (dim_in(ordered, d)) terms *= size;
    }
    int64_t shortest = MAX(ceil_div(FEWEST_TERMS, terms), ceil_div(FEWEST_ELEMENTS, elements));
    return piece_count(l, (LongSum){rows->hint.integer, shortest, 1, REDUCTION_UNITS, rows,
                                    ceil_div(MOST_ELEMENTS, elements)});
}

static void add_pieces(Lowerer *l, Statement statement, Access partials, const Sym *pieces, Split split) {
    Dims sizes = statement.sizes;
    sizes.at[0] = split.length;
    dims_insert(&sizes, 0, pieces);
    statement_restride(lowerer_plan(l)->arena, &statement, &sizes, restride_split, &split);
    statement.target = partials;
    add_statement(l, statement);
}

void add_reduction(Lowerer *l, Statement statement) {
    Arena *arena = lowerer_plan(l)->arena;
    statement_normalize(arena, &statement);
    DimSet ordered = statement_ordered_loops(&statement);
    int64_t count = dim_in(ordered, 0) && statement.sizes.rank < SJ_MAX_RANK
                        ? reduction_pieces(l, &statement, ordered)
                        : 0;
    if (count < FEWEST_PIECES) {
        add_statement(l, statement);
        return;
    }
    const Sym *rows = statement.sizes.at[0], *one = sym_int(rows->table, 1),
              *pieces = sym_int(rows->table, count);
    const Sym *length = sym_floor_div(rows, pieces), *left_over = sym_mod(rows, pieces);

    Statement total = statement;
    for (int d = 0; d < total.sizes.rank; d++)
        if (dim_in(ordered, d)) total.sizes.at[d] = one;
    total.sizes.at[0] = sym_offset(pieces, !sym_is(left_over, 0));
    Dims strides = strides_contiguous(&total.sizes);
    Access partials = temporary_memref(l, statement.value->dtype, &total.sizes, &strides).access;
    total.value = expr_load(arena, partials);

    for (int d = 0; d < strides.rank; d++)
        if (dim_in(ordered, d)) partials.strides.at[d] = sym_int(rows->table, 0);
    dims_insert(&partials.strides, 0, strides.at[0]);
    add_pieces(l, statement, partials, pieces, (Split){sym_int(rows->table, 0), length});
    partials.offset = sym_mul(pieces, strides.at[0]);
    add_pieces(l, statement, partials, one, (Split){sym_mul(pieces, length), left_over});
    add_statement(l, total);
}
