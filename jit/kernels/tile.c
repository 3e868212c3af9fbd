#include "jit/kernels/tile.h"

// Two units that each take four cycles are busy only with this many sums.
enum { FMA_UNITS = 2, FMA_CYCLES = 4 };
enum { STEPS_AHEAD = 8, STEPS_UNROLLED = 4, MOST_SUMS_UNROLLED = 12 };

TileShape tile_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns) {
    TileShape shape = {dtype_arithmetic(dtype)};
    shape.lanes = target->isa.vector_bytes / (int)MAX(sizeof(float), sj_dtype_size(shape.dtype));
    int most = rows <= 2 ? MOST_TILE_VECTORS : target->isa.vector_registers / 8;
    shape.vectors = (int)MAX(1, MIN(most, ceil_div(columns, shape.lanes)));
    // Besides the accumulators: one row of b, and an element of a.
    shape.rows = MIN(MOST_TILE_ROWS, (target->isa.vector_registers - shape.vectors - 1) / shape.vectors);
    if (rows < shape.rows) shape.rows = (int)MAX(1, rows);
    return shape;
}

// A shorter tile is no quicker if it leaves the units waiting.
static int last_tile_rows(TileShape shape) {
    return SHORT_TILE_ROWS * shape.vectors >= FMA_UNITS * FMA_CYCLES && shape.rows > SHORT_TILE_ROWS + 1
               ? SHORT_TILE_ROWS
               : shape.rows;
}

double tile_cycles(TileShape shape, int64_t rows) {
    int64_t computed = round_up(rows, last_tile_rows(shape) < shape.rows ? 2 : shape.rows);
    return (double)MAX(computed * shape.vectors, ceil_div(rows, shape.rows) * FMA_UNITS * FMA_CYCLES) /
           FMA_UNITS;
}

Ref even_chunk(Ref total, int64_t most, int64_t unit) {
    total = ssa_max(total, 1);
    return ssa_mul(ssa_ceil_div(ssa_ceil_div(total, ssa_ceil_div(total, most)), unit), unit);
}

typedef struct Multiplication {
    TileShape shape;
    Panel a, b;
    Ref a_pitch, c, c_pitch, rows, depth, accumulates;
    bool is_unrolled;
    bool is_padded;      // `a` has whole tiles of rows
    Scattered scattered; // without offsets, a row's depth is one run
} Multiplication;

typedef Mutable *Sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];

static void multiply_step(const Multiplication *m, Sums sums, const Ref *a_rows, Ref b_row) {
    TileShape shape = m->shape;
    Element element = shape.takes_pairs ? I32 : register_element(shape.dtype);
    SsaType vector = {element, shape.lanes};
    Ref columns = m->scattered.columns;
    // Wider rows take long enough for the processor to fetch ahead by itself.
    if (m->is_unrolled && tile_columns(shape) * element_bytes(element) == CACHE_LINE)
        ssa_prefetch(ssa_at(b_row, STEPS_AHEAD * CACHE_LINE, I8));
    for (int r = 0; r < shape.rows; r++) {
        for (int v = 0, first = 0; v < shape.vectors; v++, first += shape.lanes) {
            Ref mask = lanes_mask((Lanes){shape.lanes, columns ? ssa_sub(columns, first) : NULL});
            Ref a = m->scattered.is_lanewise ? ssa_read(vector, ssa_at(a_rows[r], first, element), mask)
                                             : ssa_read(scalar_of(element), a_rows[r], NULL);
            Ref b = ssa_read(vector, ssa_at(b_row, first, element), NULL), sum = ssa_get(sums[r][v]);
            ssa_set(sums[r][v], shape.takes_pairs ? ssa_dot(a, b, sum) : ssa_fma(a, b, sum));
        }
    }
}

static void multiply_steps(const Multiplication *m, Sums sums, const Ref *a_rows, Ref a_offset, Ref b,
                           Ref from, Ref below, int steps) {
    Element element = register_element(m->shape.dtype);
    SSA_FOR (k, from, below, steps) {
        Ref offset = ssa_add(a_offset, ssa_mul(k, m->a.along)), rows[MOST_TILE_ROWS];
        Ref b_row = ssa_at(b, ssa_mul(k, m->b.along), element);
        for (int step = 0; step < steps; step++) {
            for (int r = 0; r < m->shape.rows; r++)
                rows[r] = ssa_at(ssa_at(a_rows[r], offset, element), ssa_mul(m->a.along, step), element);
            multiply_step(m, sums, rows, ssa_at(b_row, ssa_mul(m->b.along, step), element));
        }
    }
}

// A larger tile hides its loop, and has no registers for the loads that LLVM would move ahead.
static bool gains_by_unrolling(TileShape shape) {
    return shape.unrolls && shape.rows * shape.vectors <= MOST_SUMS_UNROLLED;
}

static void multiply_run(const Multiplication *m, Sums sums, const Ref *a_rows, Ref a_offset, Ref b) {
    Ref unrolled = ssa_and(m->depth, m->is_unrolled ? -STEPS_UNROLLED : 0);
    multiply_steps(m, sums, a_rows, a_offset, b, ssa_index(function_of(b), 0), unrolled, STEPS_UNROLLED);
    multiply_steps(m, sums, a_rows, a_offset, b, unrolled, m->depth, 1);
}

static Ref listed(Ref offsets, Ref index) {
    return ssa_read(scalar_of(I64), ssa_at(offsets, index, I64), NULL);
}

// A row past the last stands on the last, which costs less than code for each remainder.
static Ref existing_row(const Multiplication *m, Ref first_row, int r) {
    return ssa_min(ssa_add(first_row, r), ssa_sub(m->rows, 1));
}

static void multiply_tile(const Multiplication *m, const Ref *a_rows, Ref first_row, bool is_whole) {
    Function *f = function_of(first_row);
    TileShape shape = m->shape;
    const Scattered *scattered = &m->scattered;
    Element element = register_element(shape.dtype);
    SsaType vector = {element, shape.lanes};
    Sums sums;
    Ref zero = ssa_index(f, 0);
    for (int r = 0; r < shape.rows; r++)
        for (int v = 0; v < shape.vectors; v++) sums[r][v] = ssa_mutable(ssa_real(f, vector, 0));
    if (scattered->runs) {
        SSA_FOR (run, zero, scattered->runs, 1)
            multiply_run(m, sums, a_rows, listed(scattered->run_offsets, run),
                         ssa_at(m->b.start, ssa_mul(run, ssa_mul(m->depth, m->b.along)), element));
    } else {
        multiply_run(m, sums, a_rows, zero, m->b.start);
    }
    Ref places[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    for (int r = 0; r < shape.rows; r++) {
        Ref row = is_whole ? ssa_add(first_row, r) : existing_row(m, first_row, r);
        for (int v = 0; v < shape.vectors; v++)
            places[r][v] = ssa_at(ssa_at(m->c, ssa_mul(row, m->c_pitch), element), v * shape.lanes, element);
    }
    SSA_IF (ssa_ne(m->accumulates, 0)) {
        for (int r = 0; r < shape.rows; r++)
            for (int v = 0; v < shape.vectors; v++)
                ssa_set(sums[r][v], ssa_add(ssa_get(sums[r][v]), ssa_load(vector, places[r][v], NULL)));
    }
    for (int r = shape.rows - 1; r >= 0; r--) // the last row overwrites those that stand on it
        for (int v = 0; v < shape.vectors; v++) ssa_store(ssa_get(sums[r][v]), places[r][v], NULL);
}

// Whole tiles, then short ones. One or two rows are not left to themselves: 6 + 2 rows are done as 4 + 4.
static void multiply_rows(Multiplication m) {
    Element element = register_element(m.shape.dtype);
    Ref zero = ssa_index(function_of(m.rows), 0), a_rows[MOST_TILE_ROWS];
    int height = m.shape.rows, last_height = last_tile_rows(m.shape);
    Ref whole = zero;
    if (last_height < height) {
        Ref spare = ssa_rem(ssa_sub(m.rows, 1), height);
        whole = ssa_select(ssa_lt(spare, MOST_TILE_ROWS - height), ssa_sub(m.rows, height), m.rows);
        whole = ssa_mul(ssa_div(ssa_max(whole, 0), height), height);
    }
    Mutable *tile = ssa_mutable(m.a.start);
    SSA_FOR (row, zero, last_height < height ? whole : m.rows, height) {
        // Even a whole tile clamps its rows, so that LLVM keeps a register for each, and adds no strides in
        // the loop.
        for (int r = 0; r < height; r++) {
            Ref first = last_height < height ? zero : row;
            Ref place = m.is_padded ? ssa_add(zero, r) : ssa_sub(existing_row(&m, first, r), first);
            a_rows[r] = ssa_at(ssa_get(tile), ssa_mul(place, m.a.across), element);
        }
        multiply_tile(&m, a_rows, row, last_height < height);
        ssa_set(tile, ssa_at(ssa_get(tile), m.a_pitch, element));
    }
    if (last_height == height) return;
    // The short tile is a function of its own, which all the variants of the whole one share.
    m.shape.rows = last_height;
    m.shape.unrolls = false;
    m.a.start = ssa_get(tile);
    SSA_IF (ssa_lt(whole, m.rows))
        emit_multiply(m.shape, m.a, m.b, ssa_at(m.c, ssa_mul(whole, m.c_pitch), element), m.c_pitch,
                      ssa_sub(m.rows, whole), m.depth, m.accumulates);
}

// Loops that count every instruction are unrolled, which pays only if their strides are constants. Those
// are the usual strides of packed operands, so that a module has few such functions.
static const Function *multiply_function(Function *caller, TileShape shape, Panel a, Panel b) {
    Ref one = ssa_index(caller, 1);
    bool is_packed = b.along == ssa_index(caller, tile_columns(shape));
    bool is_padded = a.is_padded && a.across == one && a.along == ssa_index(caller, MOST_TILE_ROWS);
    bool unrolls = gains_by_unrolling(shape) && is_packed && (is_padded || a.along == one);
    const char *name =
        format(caller->module->arena, "multiply_%s%s_%dx%d",
               !unrolls    ? ""
               : is_padded ? "panels_"
                           : "lines_",
               shape.takes_pairs ? "pairs" : sj_dtype_name(shape.dtype), shape.rows, tile_columns(shape));
    const Function *known = function_named(caller->module, name);
    if (known) return known;
    Function *f = function_begin(caller->module, name, VOID);
    f->is_hot = true;
    Multiplication m = {shape};
    Ref *parameters[] = {&m.a.start, &m.b.start, &m.c,    &m.a.across, &m.a.along,    &m.b.along,
                         &m.a_pitch, &m.c_pitch, &m.rows, &m.depth,    &m.accumulates};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 3 ? PTR : I64);
    if (unrolls) {
        m.is_unrolled = true;
        m.is_padded = is_padded;
        m.b.along = ssa_index(f, tile_columns(shape));
        m.a.along = ssa_index(f, is_padded ? MOST_TILE_ROWS : 1);
        if (is_padded) m.a.across = ssa_index(f, 1);
    }
    multiply_rows(m);
    return function_finish(f);
}

void emit_multiply_tiles(TileShape shape, Panel a, Ref a_pitch, Panel b, Ref c, Ref c_pitch, Ref rows,
                         Ref depth, Ref accumulates) {
    ssa_call(multiply_function(function_of(c), shape, a, b), a.start, b.start, c, a.across, a.along, b.along,
             a_pitch, c_pitch, rows, depth, ssa_widen(accumulates, I64));
}

void emit_multiply(TileShape shape, Panel a, Panel b, Ref c, Ref c_pitch, Ref rows, Ref depth,
                   Ref accumulates) {
    emit_multiply_tiles(shape, a, ssa_mul(a.across, shape.rows), b, c, c_pitch, rows, depth, accumulates);
}

static const Function *scattered_function(Function *caller, TileShape shape, Scattered a, Panel b) {
    Module *module = caller->module;
    bool unrolls = gains_by_unrolling(shape) && !a.is_lanewise && a.along == ssa_index(caller, 1) &&
                   b.along == ssa_index(caller, tile_columns(shape));
    const char *kind = a.columns ? "masked" : a.is_lanewise ? "lanewise" : unrolls ? "runs" : "scattered";
    const char *name = format(module->arena, "multiply_%s_%s_%dx%d", kind, sj_dtype_name(shape.dtype),
                              shape.rows, tile_columns(shape));
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Multiplication m = {shape, .scattered.is_lanewise = a.is_lanewise};
    Ref *parameters[] = {&m.a.start,
                         &m.b.start,
                         &m.c,
                         &m.scattered.row_offsets,
                         &m.scattered.run_offsets,
                         &m.scattered.runs,
                         &m.a.along,
                         &m.rows,
                         &m.depth,
                         &m.accumulates,
                         &m.c_pitch,
                         &m.b.along,
                         &m.scattered.columns};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 5 ? PTR : I64);
    if (!a.columns) m.scattered.columns = NULL;
    if (unrolls)
        m.is_unrolled = true, m.a.along = ssa_index(f, 1), m.b.along = ssa_index(f, tile_columns(shape));
    SSA_FOR (row, ssa_index(f, 0), m.rows, shape.rows) {
        Ref a_rows[MOST_TILE_ROWS];
        for (int r = 0; r < shape.rows; r++)
            a_rows[r] = ssa_at(m.a.start, listed(m.scattered.row_offsets, existing_row(&m, row, r)),
                               register_element(shape.dtype));
        multiply_tile(&m, a_rows, row, false);
    }
    return function_finish(f);
}

void emit_multiply_scattered(TileShape shape, Scattered a, Panel b, Ref c, Ref c_pitch, Ref rows,
                             Ref accumulates) {
    Function *f = function_of(c);
    ssa_call(scattered_function(f, shape, a, b), a.start, b.start, c, a.row_offsets, a.run_offsets, a.runs,
             a.along, rows, a.depth, ssa_widen(accumulates, I64), c_pitch, b.along,
             a.columns ? a.columns : ssa_index(f, 0));
}
