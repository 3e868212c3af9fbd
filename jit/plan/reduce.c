// A reduction over the outermost loop leaves threads little to share, or only columns. So that loop is cut
// into pieces, whose partial results a second statement combines. Their number is fixed with the plan.
#include "jit/plan/lower.h"

enum { MOST_PIECES = 64, FEWEST_ROWS = 32, FEWEST_ELEMENTS = 4096, FEWEST_PIECES = 8 };

// Rows `first` onwards of the outermost loop, as a new outer loop over pieces of `length` rows.
typedef struct Cut {
    const Sym *first, *length;
} Cut;

static bool restride_cut(Access *access, const void *how) {
    const Cut *cut = how;
    access->offset = sym_add(access->offset, sym_mul(cut->first, access->strides.at[0]));
    dims_insert(&access->strides, 0, sym_mul(cut->length, access->strides.at[0]));
    return true;
}

static int64_t count_pieces(const Statement *statement) {
    const Sym *rows = statement->sizes.at[0];
    int64_t elements = dims_product(rows->table, &statement->sizes)->hint.integer;
    int64_t most = MIN(MOST_PIECES, MIN(rows->hint.integer / FEWEST_ROWS, elements / FEWEST_ELEMENTS));
    for (int64_t pieces = most; 2 * pieces > most; pieces--)
        if (sym_exact_div(rows, sym_int(rows->table, pieces))) return pieces;
    return most;
}

static void add_pieces(Lowerer *l, Statement statement, Access partials, const Sym *pieces, Cut cut) {
    Dims sizes = statement.sizes;
    sizes.at[0] = cut.length;
    dims_insert(&sizes, 0, pieces);
    statement_restride(lowerer_plan(l)->arena, &statement, &sizes, restride_cut, &cut);
    statement.target = partials;
    add_statement(l, statement);
}

void add_reduction(Lowerer *l, Statement statement) {
    Arena *arena = lowerer_plan(l)->arena;
    statement_normalize(arena, &statement);
    DimSet ordered = statement_ordered_loops(&statement);
    int64_t count = dim_in(ordered, 0) && statement.sizes.rank < SJ_MAX_RANK ? count_pieces(&statement) : 0;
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
    add_pieces(l, statement, partials, pieces, (Cut){sym_int(rows->table, 0), length});
    partials.offset = sym_mul(pieces, strides.at[0]);
    add_pieces(l, statement, partials, one, (Cut){sym_mul(pieces, length), left_over});
    add_statement(l, total);
}
