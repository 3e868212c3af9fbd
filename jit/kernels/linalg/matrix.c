// Entries, rows and products of one matrix of a batch.
#include "jit/kernels/linalg/matrix.h"

enum { MOST_ROWS = 8, TILE_VECTORS = 2 };

Ref batch_entry(Emitter *e, const MemRef *memref, int own, Ref index) {
    Ref pointer = emit_base(e, &memref->access);
    for (int d = memref->sizes.rank - own - 1; d >= 0; d--) {
        Ref size = ssa_max(emit_sym(e, memref->sizes.at[d]), 1), place = d ? ssa_rem(index, size) : index;
        pointer = ssa_at(pointer, ssa_mul(place, emit_sym(e, memref->access.strides.at[d])),
                         memory_element(memref->access.buffer->dtype));
        index = ssa_div(index, size);
    }
    return pointer;
}

static int lanes_of(const Target *target, sj_dtype dtype) {
    return MAX(1, target->isa.vector_bytes / (int)sj_dtype_size(dtype));
}

Matrix matrix_at(Emitter *e, const MemRef *memref, Ref index) {
    int last = memref->sizes.rank - 1, lanes = lanes_of(e->target, memref->access.buffer->dtype);
    const Sym *columns = memref->sizes.at[last], *const *strides = memref->access.strides.at;
    while (sym_is_constant(columns) && lanes > 1 && columns->hint.integer <= lanes / 2) lanes /= 2;
    return (Matrix){e->target,
                    batch_entry(e, memref, 2, index),
                    emit_sym(e, strides[last - 1]),
                    emit_sym(e, strides[last]),
                    memory_element(memref->access.buffer->dtype),
                    lanes};
}

MemRef transposed_memref(MemRef memref) {
    int last = memref.sizes.rank - 1;
    SWAP(memref.sizes.at[last - 1], memref.sizes.at[last]);
    SWAP(memref.access.strides.at[last - 1], memref.access.strides.at[last]);
    return memref;
}

Ref matrix_size(Emitter *e, const MemRef *memref, int dim) {
    return emit_sym(e, memref->sizes.at[memref->sizes.rank + dim]);
}

Matrix transposed(Matrix m) {
    SWAP(m.row_step, m.column_step);
    return m;
}

Matrix from_entry(Matrix m, Ref row, Ref column) {
    m.start = ssa_at(m.start, ssa_mul(row, m.row_step), m.element);
    m.start = ssa_at(m.start, ssa_mul(column, m.column_step), m.element);
    return m;
}

Ref load_entry(Matrix m, Ref row, Ref column) {
    return ssa_load(scalar_of(m.element), from_entry(m, row, column).start, NULL);
}

void store_entry(Ref value, Matrix m, Ref row, Ref column) {
    ssa_store(value, from_entry(m, row, column).start, NULL);
}

void swap_in_memory(Element element, Ref a, Ref b) {
    Ref first = ssa_load(scalar_of(element), a, NULL);
    ssa_store(ssa_load(scalar_of(element), b, NULL), a, NULL);
    ssa_store(first, b, NULL);
}

static Ref constant(Matrix m, int64_t value) {
    return ssa_index(function_of(m.start), value);
}

static Ref in_row(Matrix m, Ref row, Ref column) {
    return ssa_at(ssa_at(m.start, ssa_mul(row, m.row_step), m.element), column, m.element);
}

static Ref load_lanes(Matrix m, Ref row, Ref column, Lanes lanes) {
    return ssa_load((SsaType){m.element, lanes.count}, in_row(m, row, column), lanes_mask(lanes));
}

static Ref zeros(Matrix m, Lanes lanes) {
    return ssa_real(function_of(m.start), (SsaType){m.element, lanes.count}, 0);
}

static void sweep_row(Matrix m, Ref from, Ref below, SweepBody *body, void *context) {
    int narrowest = m.target->isa.narrowest_masked;
    bool can_mask = narrowest && element_bytes(m.element) >= narrowest;
    emit_sweep((Sweep){from, below, m.lanes, .can_mask = can_mask}, body, context);
}

// A row gets another one's quotients, or its elements if there is no divisor, or zeros if there is no other.
typedef struct RowUpdate {
    Matrix to;
    const Matrix *from;
    Ref row, divisor;
} RowUpdate;

static void update_lanes(void *context, Ref column, Lanes lanes) {
    const RowUpdate *u = context;
    Ref x = u->from ? load_lanes(*u->from, u->row, column, lanes) : zeros(u->to, lanes);
    ssa_store(u->divisor ? ssa_div(x, u->divisor) : x, in_row(u->to, u->row, column), lanes_mask(lanes));
}

void copy_rows(Matrix to, Matrix from, Ref rows, Ref columns) {
    SSA_FOR (row, constant(to, 0), rows, 1)
        sweep_row(to, constant(to, 0), columns, update_lanes, &(RowUpdate){to, &from, row});
}

void clear_row(Matrix m, Ref columns) {
    sweep_row(m, constant(m, 0), columns, update_lanes, &(RowUpdate){m, NULL, constant(m, 0)});
}

void divide_row(Matrix m, Ref columns, Ref divisor) {
    sweep_row(m, constant(m, 0), columns, update_lanes, &(RowUpdate){m, &m, constant(m, 0), divisor});
}

int rows_of_tile(const Target *target) {
    return MIN(MOST_ROWS, MAX(1, target->isa.vector_registers / (2 * TILE_VECTORS)));
}

// Sums that stay in registers over the whole depth.
typedef struct RegisterTile {
    Matrix c, a, b; // from the tile's first row on
    Ref depth;
    int rows, vectors;
} RegisterTile;

static void subtract_tile(void *context, Ref column, Lanes lanes) {
    const RegisterTile *tile = context;
    Matrix c = tile->c;
    Mutable *sums[MOST_ROWS][TILE_VECTORS];
    Ref columns[TILE_VECTORS], vectors[TILE_VECTORS];
    for (int v = 0; v < tile->vectors; v++) {
        columns[v] = ssa_add(column, v * lanes.count);
        for (int i = 0; i < tile->rows; i++) sums[i][v] = ssa_mutable(zeros(c, lanes));
    }
    SSA_FOR (k, constant(c, 0), tile->depth, 1) {
        for (int v = 0; v < tile->vectors; v++) vectors[v] = load_lanes(tile->b, k, columns[v], lanes);
        for (int i = 0; i < tile->rows; i++) {
            Ref factor = load_entry(transposed(tile->a), k, constant(c, i));
            for (int v = 0; v < tile->vectors; v++)
                ssa_set(sums[i][v], ssa_fma(vectors[v], factor, ssa_get(sums[i][v])));
        }
    }
    for (int i = 0; i < tile->rows; i++)
        for (int v = 0; v < tile->vectors; v++)
            ssa_store(ssa_sub(load_lanes(c, constant(c, i), columns[v], lanes), ssa_get(sums[i][v])),
                      in_row(c, constant(c, i), columns[v]), lanes_mask(lanes));
}

static void subtract_rows(RegisterTile tile, Ref first, Ref columns) {
    Ref zero = constant(tile.c, 0);
    int width = TILE_VECTORS * tile.c.lanes;
    Ref wide = ssa_and(columns, -width);
    tile.c = from_entry(tile.c, first, zero);
    tile.a = from_entry(tile.a, first, zero);
    tile.vectors = TILE_VECTORS;
    SSA_FOR (column, zero, wide, width) subtract_tile(&tile, column, (Lanes){tile.c.lanes});
    tile.vectors = 1;
    sweep_row(tile.c, wide, columns, subtract_tile, &tile);
}

void subtract_product(Matrix c, Matrix a, Matrix b, Ref rows, Ref columns, Ref depth) {
    int height = rows_of_tile(c.target);
    Ref tiled = ssa_sub(rows, ssa_rem(rows, height));
    SSA_IF (ssa_gt(depth, 0)) {
        SSA_FOR (row, constant(c, 0), tiled, height)
            subtract_rows((RegisterTile){c, a, b, depth, height}, row, columns);
        SSA_FOR (row, tiled, rows, 1) subtract_rows((RegisterTile){c, a, b, depth, 1}, row, columns);
    }
}

double size_hint(const Kernel *kernel, int dim) {
    const Dims *sizes = &kernel->statements.items[0]->inputs.items[0].sizes;
    return (double)sizes->at[sizes->rank + dim]->hint.integer;
}

void plan_matrices(Kernel *kernel, const Target *target, double multiplications) {
    enum { CYCLES_A_ROW = 80 }; // of dependent loads, divisions and short loops; measured on a Zen 5
    const MemRef *result = kernel->statements.items[0]->outputs.items;
    Dims batch = result->sizes;
    batch.rank -= 2;
    kernel->extent = dims_product(result->access.offset->table, &batch);
    kernel->granule = 1;
    double cycles = multiplications / lanes_of(target, result->access.buffer->dtype) +
                    CYCLES_A_ROW * size_hint(kernel, -2);
    kernel->cost.work = (double)kernel->extent->hint.integer * cycles;
}
