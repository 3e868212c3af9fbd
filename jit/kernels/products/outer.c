// The tile of outer products. At each step of depth it broadcasts an element of each of a's rows against a
// row of b, so each lane sums its own terms in order.
#include "jit/kernels/products/tile.h"

enum { STEPS_AHEAD = 8, STEPS_UNROLLED = 4, MOST_SUMS_UNROLLED = 12 };

static bool accepts(sj_dtype dtype, const Sym *left_along) {
    return true;
}

static Tile fit(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns) {
    const InstructionSet *isa = &target->isa;
    Tile tile = {&outer_tiles, &target->core, dtype_arithmetic(dtype)};
    tile.operand_dtype = dtype == SJ_BF16 && isa->has_bf16_dots ? dtype : tile.dtype;
    tile.lanes = isa->vector_bytes / (int)MAX(sizeof(float), sj_dtype_size(tile.dtype));
    int most =
        rows <= 2 ? MIN(MOST_TILE_VECTORS, (isa->vector_registers - 1) / 3) : isa->vector_registers / 8;
    tile.vectors = (int)MAX(1, MIN(most, ceil_div(columns, tile.lanes)));
    // Besides the sums, the registers hold one row of b and an element of a.
    tile.rows = MIN(MOST_TILE_ROWS, (isa->vector_registers - tile.vectors - 1) / tile.vectors);
    if (rows < tile.rows) tile.rows = (int)MAX(1, rows);
    return tile;
}

// The number of independent sums that keeps all multiply-add units busy.
static int sums_in_flight(Tile tile) {
    return tile.core->fma_units * tile.core->fma_latency;
}

// The rows of the tile that handles the remainder. A shorter tile is used only if it still keeps the
// multiply-add units busy.
static int last_tile_rows(Tile tile) {
    return SHORT_TILE_ROWS * tile.vectors >= sums_in_flight(tile) && tile.rows > SHORT_TILE_ROWS + 1
               ? SHORT_TILE_ROWS
               : tile.rows;
}

static double cycles(Tile tile, int64_t rows, int64_t depth) {
    int64_t computed = round_up(rows, last_tile_rows(tile) < tile.rows ? 2 : tile.rows);
    double step = (double)MAX(computed * tile.vectors, ceil_div(rows, tile.rows) * sums_in_flight(tile));
    return step / tile.core->fma_units * (double)depth / tile_steps(tile);
}

// A tile's function while it is generated, with its parameters.
typedef struct Body {
    Tile tile;
    Panel a, b;
    Ref a_pitch, c, c_pitch, rows, depth, accumulates;
    Gather gather;
    bool is_unrolled;
    bool is_padded; // `a` has whole tiles of rows
} Body;

typedef Mutable *Sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];

static void multiply_step(const Body *m, Sums sums, const Ref *a_rows, Ref b_row) {
    Tile tile = m->tile;
    bool takes_pairs = tile.operand_dtype != tile.dtype;
    Element element = takes_pairs ? I32 : register_element(tile.dtype);
    SsaType vector = {element, tile.lanes};
    // Wider rows take long enough for the processor to fetch ahead by itself.
    if (m->is_unrolled && tile_width(tile) * element_bytes(element) == CACHE_LINE)
        ssa_prefetch(ssa_at(b_row, STEPS_AHEAD * CACHE_LINE, I8));
    for (int r = 0; r < tile.rows; r++) {
        for (int v = 0, first = 0; v < tile.vectors; v++, first += tile.lanes) {
            Ref a = ssa_read(scalar_of(element), a_rows[r], NULL);
            Ref b = ssa_read(vector, ssa_at(b_row, first, element), NULL), sum = ssa_get(sums[r][v]);
            ssa_set(sums[r][v], takes_pairs ? ssa_dot(a, b, sum) : ssa_fma(a, b, sum));
        }
    }
}

static void multiply_steps(const Body *m, Sums sums, const Ref *a_rows, Ref a_offset, Ref b, Ref from,
                           Ref below, int steps) {
    Element element = register_element(m->tile.dtype);
    SSA_FOR (k, from, below, steps) {
        Ref offset = ssa_add(a_offset, ssa_mul(k, m->a.along)), rows[MOST_TILE_ROWS];
        Ref b_row = ssa_at(b, ssa_mul(k, m->b.along), element);
        for (int step = 0; step < steps; step++) {
            for (int r = 0; r < m->tile.rows; r++)
                rows[r] = ssa_at(ssa_at(a_rows[r], offset, element), ssa_mul(m->a.along, step), element);
            multiply_step(m, sums, rows, ssa_at(b_row, ssa_mul(m->b.along, step), element));
        }
    }
}

// In a larger tile the loop's own instructions cost little, and no registers are left for unrolled loads.
static bool gains_by_unrolling(Tile tile) {
    return tile.unrolls && tile.rows * tile.vectors <= MOST_SUMS_UNROLLED;
}

static void multiply_run(const Body *m, Sums sums, const Ref *a_rows, Ref a_offset, Ref b) {
    Ref unrolled = ssa_and(m->depth, m->is_unrolled ? -STEPS_UNROLLED : 0);
    multiply_steps(m, sums, a_rows, a_offset, b, ssa_index(function_of(b), 0), unrolled, STEPS_UNROLLED);
    multiply_steps(m, sums, a_rows, a_offset, b, unrolled, m->depth, 1);
}

// A row past the last repeats the last, which costs less than code for each remainder.
static Ref existing_row(const Body *m, Ref first_row, int r) {
    return ssa_min(ssa_add(first_row, r), ssa_sub(m->rows, 1));
}

static void multiply_tile(const Body *m, const Ref *a_rows, Ref first_row, bool is_whole) {
    Function *f = function_of(first_row);
    Tile tile = m->tile;
    const Gather *gather = &m->gather;
    Element element = register_element(tile.dtype);
    SsaType vector = {element, tile.lanes};
    Sums sums;
    Ref zero = ssa_index(f, 0);
    for (int r = 0; r < tile.rows; r++)
        for (int v = 0; v < tile.vectors; v++) sums[r][v] = ssa_mutable(ssa_real(f, vector, 0));
    if (gather->runs) {
        SSA_FOR (run, zero, gather->runs, 1)
            multiply_run(m, sums, a_rows, listed(gather->run_offsets, run),
                         ssa_at(m->b.start, ssa_mul(run, ssa_mul(m->depth, m->b.along)), element));
    } else {
        multiply_run(m, sums, a_rows, zero, m->b.start);
    }
    Ref places[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    for (int r = 0; r < tile.rows; r++) {
        Ref row = is_whole ? ssa_add(first_row, r) : existing_row(m, first_row, r);
        for (int v = 0; v < tile.vectors; v++)
            places[r][v] = ssa_at(ssa_at(m->c, ssa_mul(row, m->c_pitch), element), v * tile.lanes, element);
    }
    SSA_IF (ssa_ne(m->accumulates, 0)) {
        for (int r = 0; r < tile.rows; r++)
            for (int v = 0; v < tile.vectors; v++)
                ssa_set(sums[r][v], ssa_add(ssa_get(sums[r][v]), ssa_load(vector, places[r][v], NULL)));
    }
    for (int r = tile.rows - 1; r >= 0; r--) // the last row overwrites its repeats
        for (int v = 0; v < tile.vectors; v++) ssa_store(ssa_get(sums[r][v]), places[r][v], NULL);
}

// Emits whole tiles, then short ones. A remainder of one or two rows is joined with the last whole tile: 6 +
// 2 rows are done as 4 + 4.
static void multiply_rows(Body m) {
    Element element = register_element(m.tile.dtype);
    Ref zero = ssa_index(function_of(m.rows), 0), a_rows[MOST_TILE_ROWS];
    int height = m.tile.rows, last_height = last_tile_rows(m.tile);
    Ref whole = zero;
    if (last_height < height) {
        Ref spare = ssa_rem(ssa_sub(m.rows, 1), height);
        whole = ssa_select(ssa_lt(spare, MOST_TILE_ROWS - height), ssa_sub(m.rows, height), m.rows);
        whole = ssa_mul(ssa_div(ssa_max(whole, 0), height), height);
    }
    Mutable *start = ssa_mutable(m.a.start);
    SSA_FOR (row, zero, last_height < height ? whole : m.rows, height) {
        // Even a whole tile clamps its rows, so that LLVM keeps a register for each, and adds no strides in
        // the loop.
        for (int r = 0; r < height; r++) {
            Ref first = last_height < height ? zero : row;
            Ref place = m.a.across_list ? listed(m.a.across_list, existing_row(&m, row, r))
                        : m.is_padded   ? ssa_add(zero, r)
                                        : ssa_sub(existing_row(&m, first, r), first);
            a_rows[r] = ssa_at(ssa_get(start), ssa_mul(place, m.a.across), element);
        }
        multiply_tile(&m, a_rows, row, last_height < height);
        if (!m.a.across_list) ssa_set(start, ssa_at(ssa_get(start), m.a_pitch, element));
    }
    if (last_height == height) return;
    // The short tile is a function of its own, which all the variants of the whole one share.
    m.tile.rows = last_height;
    m.tile.unrolls = false;
    m.a.start = ssa_get(start);
    if (m.a.across_list) m.a.across_list = ssa_at(m.a.across_list, whole, I64);
    SSA_IF (ssa_lt(whole, m.rows))
        emit_multiply(m.tile, (Multiplication){m.a, m.b, ssa_at(m.c, ssa_mul(whole, m.c_pitch), element),
                                               m.c_pitch, ssa_sub(m.rows, whole), m.depth, m.accumulates});
}

// Unrolling pays only if the strides are constants. It is done for the usual strides of packed operands
// alone, so that a module has few such functions.
static const Function *multiply_function(Function *caller, Tile tile, Panel a, Panel b) {
    Ref one = ssa_index(caller, 1);
    bool is_packed = b.along == ssa_index(caller, tile_width(tile));
    bool is_padded = a.is_padded && a.across == one && a.along == ssa_index(caller, MOST_TILE_ROWS);
    bool unrolls = gains_by_unrolling(tile) && is_packed && (is_padded || a.along == one);
    const char *name = format(caller->module->arena, "multiply_%s%s%s_%dx%d", a.across_list ? "listed_" : "",
                              !unrolls    ? ""
                              : is_padded ? "panels_"
                                          : "lines_",
                              sj_dtype_name(tile.operand_dtype), tile.rows, tile_width(tile));
    const Function *known = function_named(caller->module, name);
    if (known) return known;
    Function *f = function_begin(caller->module, name, VOID);
    f->is_hot = true;
    Body m = {tile};
    Ref *parameters[] = {&m.a.start, &m.b.start, &m.c,    &m.a.across, &m.a.along,    &m.b.along,
                         &m.a_pitch, &m.c_pitch, &m.rows, &m.depth,    &m.accumulates};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 3 ? PTR : I64);
    if (a.across_list) m.a.across_list = ssa_parameter(f, PTR);
    if (unrolls) {
        m.is_unrolled = true;
        m.is_padded = is_padded;
        m.b.along = ssa_index(f, tile_width(tile));
        m.a.along = ssa_index(f, is_padded ? MOST_TILE_ROWS : 1);
        if (is_padded) m.a.across = ssa_index(f, 1);
    }
    multiply_rows(m);
    return function_finish(f);
}

static const Function *gathering_function(Function *caller, Tile tile, const Multiplication *call) {
    Module *module = caller->module;
    bool unrolls = gains_by_unrolling(tile) && call->a.along == ssa_index(caller, 1) &&
                   call->b.along == ssa_index(caller, tile_width(tile));
    const char *name = format(module->arena, "multiply_%s_%s_%dx%d", unrolls ? "runs" : "gathered",
                              tile.operand_dtype != tile.dtype ? "pairs" : sj_dtype_name(tile.dtype),
                              tile.rows, tile_width(tile));
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Body m = {tile};
    Ref *parameters[] = {&m.a.start,
                         &m.b.start,
                         &m.c,
                         &m.gather.row_offsets,
                         &m.gather.run_offsets,
                         &m.gather.runs,
                         &m.a.along,
                         &m.rows,
                         &m.depth,
                         &m.accumulates,
                         &m.c_pitch,
                         &m.b.along};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 5 ? PTR : I64);
    if (unrolls)
        m.is_unrolled = true, m.a.along = ssa_index(f, 1), m.b.along = ssa_index(f, tile_width(tile));
    SSA_FOR (row, ssa_index(f, 0), m.rows, tile.rows) {
        Ref a_rows[MOST_TILE_ROWS];
        for (int r = 0; r < tile.rows; r++)
            a_rows[r] = ssa_at(m.a.start, listed(m.gather.row_offsets, existing_row(&m, row, r)),
                               register_element(tile.dtype));
        multiply_tile(&m, a_rows, row, false);
    }
    return function_finish(f);
}

static void emit(Tile tile, Multiplication m) {
    Function *f = function_of(m.c);
    Ref accumulates = ssa_widen(m.accumulates, I64);
    if (m.gather.runs) {
        ssa_call(gathering_function(f, tile, &m), m.a.start, m.b.start, m.c, m.gather.row_offsets,
                 m.gather.run_offsets, m.gather.runs, m.a.along, m.rows, m.depth, accumulates, m.c_pitch,
                 m.b.along);
        return;
    }
    Ref a_pitch = m.a_pitch ? m.a_pitch : ssa_mul(m.a.across, tile.rows);
    Ref operands[] = {m.a.start, m.b.start, m.c,    m.a.across, m.a.along,   m.b.along,
                      a_pitch,   m.c_pitch, m.rows, m.depth,    accumulates, m.a.across_list};
    ssa_call_with(multiply_function(f, tile, m.a, m.b), operands, COUNT_OF(operands) - !m.a.across_list);
}

const TileKind outer_tiles = {"outer", accepts, fit, cycles, emit};
