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

typedef struct Multiplication {
    TileShape shape;
    Panel a, b;
    Ref c, c_pitch, rows, depth, accumulates;
} Multiplication;

// A row past the last repeats the last, which costs less than code for each remainder.
static void multiply_tile(const Multiplication *m, Ref first_row) {
    Function *f = function_of(first_row);
    TileShape shape = m->shape;
    Element element = register_element(shape.dtype);
    SsaType vector = {element, shape.lanes};
    Mutable *sums[MOST_ROWS][MOST_VECTORS];
    Ref a_rows[MOST_ROWS];
    for (int r = 0; r < shape.rows; r++) {
        a_rows[r] = ssa_at(
            m->a.start, ssa_mul(ssa_min(ssa_add(first_row, r), ssa_sub(m->rows, 1)), m->a.across), element);
        for (int v = 0; v < shape.vectors; v++) sums[r][v] = ssa_mutable(ssa_real(f, vector, 0));
    }
    SSA_FOR (k, ssa_index(f, 0), m->depth, 1) {
        Ref b_row = ssa_at(m->b.start, ssa_mul(k, m->b.along), element);
        for (int r = 0; r < shape.rows; r++) {
            Ref a = ssa_read(scalar_of(element), ssa_at(a_rows[r], ssa_mul(k, m->a.along), element), NULL);
            for (int v = 0; v < shape.vectors; v++)
                ssa_set(sums[r][v],
                        ssa_fma(a, ssa_read(vector, ssa_at(b_row, v * shape.lanes, element), NULL),
                                ssa_get(sums[r][v])));
        }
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
