#include "jit/kernels/tile.h"

// More rows would need more pointers than x86-64 has registers.
enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

TileShape tile_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns) {
    TileShape shape = {dtype_arithmetic(dtype)};
    shape.lanes = target->vector_bytes / (int)MAX(sizeof(float), sj_dtype_size(shape.dtype));
    shape.vectors = (int)MAX(1, MIN(target->vector_registers / 8, ceil_div(columns, shape.lanes)));
    // Besides the accumulators: one row of b, and an element of a.
    shape.rows = MIN(MOST_ROWS, (target->vector_registers - shape.vectors - 1) / shape.vectors);
    if (rows < shape.rows) shape.rows = (int)MAX(1, rows);
    return shape;
}

Ref even_piece(Ref total, int64_t most, int64_t unit) {
    total = ssa_max(total, 1);
    return ssa_mul(ssa_ceil_div(ssa_ceil_div(total, ssa_ceil_div(total, most)), unit), unit);
}

typedef struct Multiplication {
    TileShape shape;
    Panel a, b;
    Ref c, c_pitch, rows, depth, accumulates;
    Scattered scattered; // without offsets, `a` says where the rows are
} Multiplication;

typedef Mutable *Sums[MOST_ROWS][MOST_VECTORS];

static void multiply_run(const Multiplication *m, Sums sums, const Ref *a_rows, Ref a_offset, Ref b) {
    TileShape shape = m->shape;
    Element element = register_element(shape.dtype);
    SsaType vector = {element, shape.lanes};
    Ref columns = m->scattered.columns;
    SSA_FOR (k, ssa_index(function_of(b), 0), m->depth, 1) {
        Ref b_row = ssa_at(b, ssa_mul(k, m->b.along), element),
            step = ssa_add(a_offset, ssa_mul(k, m->a.along));
        for (int r = 0; r < shape.rows; r++) {
            Ref a_row = ssa_at(a_rows[r], step, element);
            for (int v = 0, first = 0; v < shape.vectors; v++, first += shape.lanes) {
                Ref a = !m->scattered.is_lanewise
                            ? ssa_read(scalar_of(element), a_row, NULL)
                            : ssa_read(
                                  vector, ssa_at(a_row, first, element),
                                  lanes_mask((Lanes){shape.lanes, columns ? ssa_sub(columns, first) : NULL}));
                ssa_set(sums[r][v], ssa_fma(a, ssa_read(vector, ssa_at(b_row, first, element), NULL),
                                            ssa_get(sums[r][v])));
            }
        }
    }
}

static Ref listed(Ref offsets, Ref index) {
    return ssa_read(scalar_of(I64), ssa_at(offsets, index, I64), NULL);
}

// A row past the last repeats the last, which costs less than code for each remainder.
static void multiply_tile(const Multiplication *m, Ref first_row) {
    Function *f = function_of(first_row);
    TileShape shape = m->shape;
    const Scattered *scattered = &m->scattered;
    Element element = register_element(shape.dtype);
    SsaType vector = {element, shape.lanes};
    Sums sums;
    Ref a_rows[MOST_ROWS], zero = ssa_index(f, 0);
    for (int r = 0; r < shape.rows; r++) {
        Ref row = ssa_min(ssa_add(first_row, r), ssa_sub(m->rows, 1));
        a_rows[r] = ssa_at(m->a.start,
                           scattered->runs ? listed(scattered->row_offsets, row) : ssa_mul(row, m->a.across),
                           element);
        for (int v = 0; v < shape.vectors; v++) sums[r][v] = ssa_mutable(ssa_real(f, vector, 0));
    }
    if (scattered->runs) {
        SSA_FOR (run, zero, scattered->runs, 1)
            multiply_run(m, sums, a_rows, listed(scattered->run_offsets, run),
                         ssa_at(m->b.start, ssa_mul(run, ssa_mul(m->depth, m->b.along)), element));
    } else {
        multiply_run(m, sums, a_rows, zero, m->b.start);
    }
    Ref places[MOST_ROWS][MOST_VECTORS], c_row = ssa_at(m->c, ssa_mul(first_row, m->c_pitch), element);
    for (int r = 0; r < shape.rows; r++, c_row = ssa_at(c_row, m->c_pitch, element))
        for (int v = 0; v < shape.vectors; v++) places[r][v] = ssa_at(c_row, v * shape.lanes, element);
    SSA_IF (ssa_ne(m->accumulates, 0)) {
        for (int r = 0; r < shape.rows; r++)
            for (int v = 0; v < shape.vectors; v++)
                ssa_set(sums[r][v], ssa_add(ssa_get(sums[r][v]), ssa_load(vector, places[r][v], NULL)));
    }
    for (int r = 0; r < shape.rows; r++)
        for (int v = 0; v < shape.vectors; v++) ssa_store(ssa_get(sums[r][v]), places[r][v], NULL);
}

static const Function *multiply_function(Module *module, TileShape shape) {
    const char *name = format(module->arena, "multiply_%s_%dx%d", sj_dtype_name(shape.dtype), shape.rows,
                              tile_columns(shape));
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Multiplication m = {shape};
    Ref *parameters[] = {&m.a.start, &m.b.start, &m.c,    &m.a.across, &m.a.along,
                         &m.b.along, &m.c_pitch, &m.rows, &m.depth,    &m.accumulates};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 3 ? PTR : I64);
    SSA_FOR (row, ssa_index(f, 0), m.rows, shape.rows) multiply_tile(&m, row);
    return function_finish(f);
}

void emit_multiply(TileShape shape, Panel a, Panel b, Ref c, Ref c_pitch, Ref rows, Ref depth,
                   Ref accumulates) {
    ssa_call(multiply_function(function_of(c)->module, shape), a.start, b.start, c, a.across, a.along,
             b.along, c_pitch, rows, depth, ssa_widen(accumulates, I64));
}

static const Function *scattered_function(Module *module, TileShape shape, Scattered a) {
    const char *kind = a.columns ? "masked" : a.is_lanewise ? "lanewise" : "scattered";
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
                         &m.scattered.columns};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 5 ? PTR : I64);
    if (!a.columns) m.scattered.columns = NULL;
    m.b.along = ssa_index(f, tile_columns(shape));
    SSA_FOR (row, ssa_index(f, 0), m.rows, shape.rows) multiply_tile(&m, row);
    return function_finish(f);
}

void emit_multiply_scattered(TileShape shape, Scattered a, Ref b, Ref c, Ref c_pitch, Ref rows,
                             Ref accumulates) {
    Function *f = function_of(c);
    ssa_call(scattered_function(f->module, shape, a), a.start, b, c, a.row_offsets, a.run_offsets, a.runs,
             a.along, rows, a.depth, ssa_widen(accumulates, I64), c_pitch,
             a.columns ? a.columns : ssa_index(f, 0));
}
