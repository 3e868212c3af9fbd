// The tile of dot products. Each sum has a vector, whose lanes are added at the end in a fixed order.
#include "jit/kernels/products/tile.h"

enum { L2_BYTES_A_CYCLE = 36 }; // measured on Zen 3

static bool accepts(sj_dtype dtype, const Sym *left_along) {
    return sym_is(left_along, 1) && dtype_is_real(dtype) && dtype_arithmetic(dtype) == dtype;
}

static Tile fit(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns) {
    Tile tile = outer_tiles.fit(target, dtype, rows, columns);
    tile.kind = &dot_tiles;
    // Take the widest tile whose padding is at most a fifth of its columns.
    tile.vectors = MIN(tile.lanes, SHUFFLE_GROUP);
    while (tile.vectors > 1 && 4 * round_up(columns, tile.vectors) > 5 * columns + 1) tile.vectors /= 2;
    int fitting = (target->isa.vector_registers - 1) / (tile.vectors + 1);
    tile.rows = fitting >= MOST_TILE_ROWS ? MOST_TILE_ROWS : fitting == 5 ? 4 : MIN(fitting, 6);
    if (rows < tile.rows) tile.rows = (int)MAX(1, rows);
    return tile;
}

static double cycles(Tile tile, int64_t rows, int64_t depth) {
    int lines = tile.rows + tile.vectors;
    const Core *core = tile.core;
    double step = MAX(core->fma_latency, (double)MAX(tile.rows * tile.vectors, lines) / core->fma_units);
    double bytes = lines * (double)sj_dtype_size(tile.dtype);
    if (bytes * (double)depth > (double)core->l1_bytes)
        step = MAX(step, bytes * tile.lanes / L2_BYTES_A_CYCLE);
    return (double)ceil_div(rows, tile.rows) *
           ((double)ceil_div(depth, tile.lanes) * step + tile.rows * (2 * tile.vectors + 3));
}

typedef struct Dots {
    Tile tile;
    Panel a, b;
    Ref c, c_pitch, rows, columns, depth, accumulates;
    Ref a_rows[MOST_TILE_ROWS], b_columns[SHUFFLE_GROUP];
    Mutable *sums[MOST_TILE_ROWS][SHUFFLE_GROUP];
} Dots;

static void multiply_lanes(void *context, Ref k, Lanes lanes) {
    Dots *d = context;
    SsaType vector = {register_element(d->tile.dtype), d->tile.lanes};
    Ref mask = lanes_mask(lanes);
    for (int v = 0; v < d->tile.vectors; v++) {
        Ref b = ssa_read(vector, ssa_at(d->b_columns[v], k, vector.element), mask);
        for (int r = 0; r < d->tile.rows; r++) {
            Ref a = ssa_read(vector, ssa_at(d->a_rows[r], k, vector.element), mask);
            ssa_set(d->sums[r][v], ssa_fma(a, b, ssa_get(d->sums[r][v])));
        }
    }
}

// Lane i is the total of vectors[i].
static Ref totals(Ref *vectors, int count) {
    for (int half = count / 2; half > 0; half /= 2)
        for (int v = 0; v < half; v++)
            vectors[v] = ssa_add(zip_lanes(vectors[v], vectors[v + half], false),
                                 zip_lanes(vectors[v], vectors[v + half], true));
    Ref sum = vectors[0];
    for (int half = sum->type.lanes / 2; half >= count; half /= 2)
        sum = ssa_add(ssa_lanes(sum, 0, half), ssa_lanes(sum, half, half));
    return sum;
}

// The address of a row or column. An index past the end is clamped to the last one.
static Ref line_of(Panel panel, Ref index, Ref count, Element element) {
    return ssa_at(panel.start, ssa_mul(ssa_min(index, ssa_sub(count, 1)), panel.across), element);
}

static void multiply_tile(Dots *d, Ref first_row, bool is_exact) {
    Function *f = function_of(first_row);
    Tile tile = d->tile;
    Element element = register_element(tile.dtype);
    for (int r = 0; r < tile.rows; r++) {
        d->a_rows[r] = line_of(d->a, ssa_add(first_row, r), d->rows, element);
        for (int v = 0; v < tile.vectors; v++)
            d->sums[r][v] = ssa_mutable(ssa_real(f, (SsaType){element, tile.lanes}, 0));
    }
    Ref zero = ssa_index(f, 0), left_over = ssa_and(d->depth, is_exact ? 0 : tile.lanes - 1),
        tail = ssa_sub(d->depth, left_over);
    SSA_FOR (k, zero, tail, tile.lanes) multiply_lanes(d, k, (Lanes){tile.lanes});
    SSA_FOR (k, tail, d->depth, tile.lanes) multiply_lanes(d, k, (Lanes){tile.lanes, left_over});
    for (int r = 0; r < tile.rows; r++) {
        Ref vectors[SHUFFLE_GROUP], place = ssa_at(d->c, ssa_mul(ssa_add(first_row, r), d->c_pitch), element);
        for (int v = 0; v < tile.vectors; v++) vectors[v] = ssa_get(d->sums[r][v]);
        Mutable *sum = ssa_mutable(totals(vectors, tile.vectors));
        SSA_IF (ssa_ne(d->accumulates, 0))
            ssa_set(sum, ssa_add(ssa_get(sum), ssa_load((SsaType){element, tile.vectors}, place, NULL)));
        ssa_store(ssa_get(sum), place, NULL);
    }
}

static const Function *dots_function(Module *module, Tile tile, bool is_exact) {
    const char *name = format(module->arena, "dots_%s_%dx%d%s", sj_dtype_name(tile.dtype), tile.rows,
                              tile.vectors, is_exact ? "" : "_masked");
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Dots d = {tile};
    Ref *parameters[] = {&d.a.start, &d.b.start, &d.c,       &d.a.across, &d.b.across,
                         &d.c_pitch, &d.rows,    &d.columns, &d.depth,    &d.accumulates};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 3 ? PTR : I64);
    for (int v = 0; v < tile.vectors; v++)
        d.b_columns[v] = line_of(d.b, ssa_index(f, v), d.columns, register_element(tile.dtype));
    SSA_FOR (row, ssa_index(f, 0), d.rows, tile.rows) multiply_tile(&d, row, is_exact);
    return function_finish(f);
}

static void emit(Tile tile, Multiplication m) {
    int64_t known = 0;
    bool is_exact = ssa_is_constant(m.depth, &known) && known % tile.lanes == 0;
    ssa_call(dots_function(function_of(m.c)->module, tile, is_exact), m.a.start, m.b.start, m.c, m.a.across,
             m.b.across, m.c_pitch, m.rows, m.columns, m.depth, ssa_widen(m.accumulates, I64));
}

const TileKind dot_tiles = {"dot", accepts, fit, cycles, emit};
