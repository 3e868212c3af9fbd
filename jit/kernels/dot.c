// The tile of dot products. Each sum has a vector, whose lanes are added at the end in a fixed order.
#include "jit/kernels/tile.h"

enum { L1_BYTES = 32 << 10, L2_BYTES_A_CYCLE = 36 };

TileShape dot_shape(const Target *target, sj_dtype dtype, int64_t rows, int64_t columns) {
    TileShape shape = tile_shape(target, dtype, rows, columns);
    // The widest that wastes at most a fifth.
    shape.vectors = MIN(shape.lanes, SHUFFLE_GROUP);
    while (shape.vectors > 1 && 4 * round_up(columns, shape.vectors) > 5 * columns + 1) shape.vectors /= 2;
    int fitting = (target->isa.vector_registers - 1) / (shape.vectors + 1);
    shape.rows = fitting >= MOST_TILE_ROWS ? MOST_TILE_ROWS : fitting == 5 ? 4 : MIN(fitting, 6);
    if (rows < shape.rows) shape.rows = (int)MAX(1, rows);
    return shape;
}

double dot_cycles(TileShape shape, int64_t depth) {
    int lines = shape.rows + shape.vectors;
    double step = MAX(8, MAX(shape.rows * shape.vectors, lines)) / 2.0;
    double bytes = lines * (double)sj_dtype_size(shape.dtype);
    if (bytes * (double)depth > L1_BYTES) step = MAX(step, bytes * shape.lanes / L2_BYTES_A_CYCLE);
    return (double)ceil_div(depth, shape.lanes) * step + shape.rows * (2 * shape.vectors + 3);
}

typedef struct Dots {
    TileShape shape;
    Panel a, b;
    Ref c, c_pitch, rows, columns, depth, accumulates;
    Ref a_rows[MOST_TILE_ROWS], b_columns[SHUFFLE_GROUP];
    Mutable *sums[MOST_TILE_ROWS][SHUFFLE_GROUP];
} Dots;

static void multiply_lanes(void *context, Ref k, Lanes lanes) {
    Dots *d = context;
    SsaType vector = {register_element(d->shape.dtype), d->shape.lanes};
    Ref mask = lanes_mask(lanes);
    for (int v = 0; v < d->shape.vectors; v++) {
        Ref b = ssa_read(vector, ssa_at(d->b_columns[v], k, vector.element), mask);
        for (int r = 0; r < d->shape.rows; r++) {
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

// A line past the last repeats the last.
static Ref line_of(Panel panel, Ref index, Ref count, Element element) {
    return ssa_at(panel.start, ssa_mul(ssa_min(index, ssa_sub(count, 1)), panel.across), element);
}

static void dot_tile(Dots *d, Ref first_row, bool is_exact) {
    Function *f = function_of(first_row);
    TileShape shape = d->shape;
    Element element = register_element(shape.dtype);
    for (int r = 0; r < shape.rows; r++) {
        d->a_rows[r] = line_of(d->a, ssa_add(first_row, r), d->rows, element);
        for (int v = 0; v < shape.vectors; v++)
            d->sums[r][v] = ssa_mutable(ssa_real(f, (SsaType){element, shape.lanes}, 0));
    }
    Ref zero = ssa_index(f, 0), left_over = ssa_and(d->depth, is_exact ? 0 : shape.lanes - 1),
        tail = ssa_sub(d->depth, left_over);
    SSA_FOR (k, zero, tail, shape.lanes) multiply_lanes(d, k, (Lanes){shape.lanes});
    SSA_FOR (k, tail, d->depth, shape.lanes) multiply_lanes(d, k, (Lanes){shape.lanes, left_over});
    for (int r = 0; r < shape.rows; r++) {
        Ref vectors[SHUFFLE_GROUP], place = ssa_at(d->c, ssa_mul(ssa_add(first_row, r), d->c_pitch), element);
        for (int v = 0; v < shape.vectors; v++) vectors[v] = ssa_get(d->sums[r][v]);
        Mutable *sum = ssa_mutable(totals(vectors, shape.vectors));
        SSA_IF (ssa_ne(d->accumulates, 0))
            ssa_set(sum, ssa_add(ssa_get(sum), ssa_load((SsaType){element, shape.vectors}, place, NULL)));
        ssa_store(ssa_get(sum), place, NULL);
    }
}

static const Function *dots_function(Module *module, TileShape shape, bool is_exact) {
    const char *name = format(module->arena, "dots_%s_%dx%d%s", sj_dtype_name(shape.dtype), shape.rows,
                              shape.vectors, is_exact ? "" : "_masked");
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Dots d = {shape};
    Ref *parameters[] = {&d.a.start, &d.b.start, &d.c,       &d.a.across, &d.b.across,
                         &d.c_pitch, &d.rows,    &d.columns, &d.depth,    &d.accumulates};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 3 ? PTR : I64);
    for (int v = 0; v < shape.vectors; v++)
        d.b_columns[v] = line_of(d.b, ssa_index(f, v), d.columns, register_element(shape.dtype));
    SSA_FOR (row, ssa_index(f, 0), d.rows, shape.rows) dot_tile(&d, row, is_exact);
    return function_finish(f);
}

void emit_dots(TileShape shape, Panel a, Panel b, Ref c, Ref c_pitch, Ref rows, Ref columns, Ref depth,
               Ref accumulates) {
    int64_t known = 0;
    bool is_exact = ssa_is_constant(depth, &known) && known % shape.lanes == 0;
    ssa_call(dots_function(function_of(c)->module, shape, is_exact), a.start, b.start, c, a.across, b.across,
             c_pitch, rows, columns, depth, ssa_widen(accumulates, I64));
}
