// The tile for depthwise convolutions, in which both operands have an element for each column.
//
// No element can be broadcast, so loads would limit it. But neighbouring outputs read the same elements of
// the image one tap apart. Where a tile's rows are as far apart as its steps of depth, it slides: each vector
// of the image is loaded once, and serves every row that has it. Either way each sum takes its terms in
// order.
#include "jit/kernels/products/tile.h"

enum { MOST_TAPS = 7, FEWEST_SLIDING_ROWS = 5 };

static bool accepts(sj_dtype dtype, const Sym *left_along) {
    return true;
}

// `line` is the number of rows in a line of the image, which the tile's rows should divide.
static Tile fit(const Target *target, sj_dtype dtype, int64_t line, int64_t columns) {
    Tile tile = outer_tiles.fit(target, dtype, line, columns);
    tile.kind = &lanewise_tiles;
    int room = MAX(1, target->isa.vector_registers - MOST_TAPS - 1);
    tile.rows = (int)MAX(1, MIN(MIN(room, MOST_TILE_ROWS), line));
    for (int rows = tile.rows; rows >= FEWEST_SLIDING_ROWS && line % tile.rows; rows--)
        if (line % rows == 0) tile.rows = rows;
    int64_t vectors = MAX(1, ceil_div(columns, tile.lanes)), most = MIN(MOST_TILE_VECTORS, room / tile.rows);
    tile.vectors = (int)ceil_div(vectors, ceil_div(vectors, most));
    return tile;
}

static double cycles(Tile tile, int64_t rows, int64_t depth) {
    int64_t sums = MAX(tile.rows * tile.vectors, tile.core->fma_units * tile.core->fma_latency);
    return (double)(ceil_div(rows, tile.rows) * sums * depth) / tile.core->fma_units;
}

// A tile's function while it is generated, with its parameters.
typedef struct Body {
    Tile tile;
    SsaType vector;
    int taps; // the steps of depth that are taken together
    Panel a, b;
    Ref c, c_pitch, rows, columns, depth, accumulates;
    Gather gather;
    Ref offsets[MOST_TILE_ROWS]; // of the current rows
    Mutable *sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
} Body;

static Ref read_vector(const Body *m, Panel from, Ref offset, Ref step, int v, bool may_overrun) {
    Ref line =
        ssa_at(ssa_at(from.start, offset, m->vector.element), ssa_mul(step, from.along), m->vector.element);
    int first = v * m->tile.lanes;
    bool is_masked = may_overrun && m->columns;
    return ssa_load(m->vector, ssa_at(line, first, m->vector.element),
                    is_masked ? lanes_mask((Lanes){m->tile.lanes, ssa_sub(m->columns, first)}) : NULL);
}

static void add_product(const Body *m, int r, int v, Ref a, Ref b) {
    ssa_set(m->sums[r][v], ssa_fma(a, b, ssa_get(m->sums[r][v])));
}

static void slide(const Body *m, Ref a_offset, Ref b_offset, Ref k) {
    for (int v = 0; v < m->tile.vectors; v++) {
        Ref b[MOST_TAPS];
        for (int tap = 0; tap < m->taps; tap++)
            b[tap] = read_vector(m, m->b, b_offset, ssa_add(k, tap), v, false);
        for (int place = 0; place < m->tile.rows + m->taps - 1; place++) {
            Ref a = read_vector(m, m->a, ssa_add(m->offsets[0], a_offset), ssa_add(k, place), v, true);
            for (int r = MAX(0, place - m->taps + 1); r <= MIN(place, m->tile.rows - 1); r++)
                add_product(m, r, v, a, b[place - r]);
        }
    }
}

static void step(const Body *m, Ref a_offset, Ref b_offset, Ref k) {
    for (int v = 0; v < m->tile.vectors; v++) {
        Ref b = read_vector(m, m->b, b_offset, k, v, false);
        for (int r = 0; r < m->tile.rows; r++)
            add_product(m, r, v, read_vector(m, m->a, ssa_add(m->offsets[r], a_offset), k, v, true), b);
    }
}

// A row past the last repeats the last.
static void multiply_tile(Body *m, Ref first_row) {
    Function *f = function_of(first_row);
    Tile tile = m->tile;
    Ref zero = ssa_index(f, 0), slid = ssa_sub(m->depth, ssa_rem(m->depth, m->taps)), places[MOST_TILE_ROWS];
    for (int r = 0; r < tile.rows; r++) {
        Ref row = ssa_min(ssa_add(first_row, r), ssa_sub(m->rows, 1));
        places[r] = ssa_at(m->c, ssa_mul(row, m->c_pitch), m->vector.element);
        m->offsets[r] = listed(m->gather.row_offsets, row);
        if (r) slid = ssa_select(ssa_eq(ssa_sub(m->offsets[r], m->offsets[r - 1]), m->a.along), slid, 0);
        for (int v = 0; v < tile.vectors; v++) m->sums[r][v] = ssa_mutable(ssa_real(f, m->vector, 0));
    }
    SSA_FOR (run, zero, m->gather.runs, 1) {
        Ref a_offset = listed(m->gather.run_offsets, run),
            b_offset = ssa_mul(run, ssa_mul(m->depth, m->b.along));
        SSA_FOR (k, zero, slid, m->taps) slide(m, a_offset, b_offset, k);
        SSA_FOR (k, slid, m->depth, 1) step(m, a_offset, b_offset, k);
    }
    SSA_IF (ssa_ne(m->accumulates, 0))
        for (int r = 0; r < tile.rows; r++)
            for (int v = 0; v < tile.vectors; v++)
                ssa_set(
                    m->sums[r][v],
                    ssa_add(ssa_get(m->sums[r][v]),
                            ssa_load(m->vector, ssa_at(places[r], v * tile.lanes, m->vector.element), NULL)));
    for (int r = 0; r < tile.rows; r++)
        for (int v = 0; v < tile.vectors; v++)
            ssa_store(ssa_get(m->sums[r][v]), ssa_at(places[r], v * tile.lanes, m->vector.element), NULL);
}

// Constant strides spare the registers that would hold the addresses of a whole window.
static const Function *lanewise_function(Module *module, Tile tile, const Multiplication *call) {
    int64_t depth = 0, a_along = 0, b_along = 0;
    int taps = ssa_is_constant(call->depth, &depth) ? (int)MAX(1, MIN(depth, MOST_TAPS)) : MOST_TAPS;
    ssa_is_constant(call->a.along, &a_along);
    ssa_is_constant(call->b.along, &b_along);
    const char *name =
        format(module->arena, "multiply_%s_%s_%dx%d_by_%d_%ld_%ld", call->columns ? "masked" : "lanewise",
               sj_dtype_name(tile.dtype), tile.rows, tile_width(tile), taps, (long)a_along, (long)b_along);
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Body m = {tile, {register_element(tile.dtype), tile.lanes}, taps};
    Ref *parameters[] = {&m.a.start,
                         &m.b.start,
                         &m.c,
                         &m.gather.row_offsets,
                         &m.gather.run_offsets,
                         &m.gather.runs,
                         &m.a.along,
                         &m.b.along,
                         &m.rows,
                         &m.depth,
                         &m.accumulates,
                         &m.c_pitch,
                         &m.columns};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 5 ? PTR : I64);
    if (!call->columns) m.columns = NULL;
    if (a_along) m.a.along = ssa_index(f, a_along);
    if (b_along) m.b.along = ssa_index(f, b_along);
    SSA_FOR (row, ssa_index(f, 0), m.rows, tile.rows) multiply_tile(&m, row);
    return function_finish(f);
}

static void emit(Tile tile, Multiplication m) {
    Function *f = function_of(m.c);
    ssa_call(lanewise_function(f->module, tile, &m), m.a.start, m.b.start, m.c, m.gather.row_offsets,
             m.gather.run_offsets, m.gather.runs, m.a.along, m.b.along, m.rows, m.depth,
             ssa_widen(m.accumulates, I64), m.c_pitch, m.columns ? m.columns : ssa_index(f, 0));
}

const TileKind lanewise_tiles = {"lanewise", accepts, fit, cycles, emit};
