// A matrix packed once, for all the products that have it as their b.
#include "jit/kernels/product.h"
#include "jit/kernels/routines.h"

Dims packed_sizes(const MemRef *matrix, const Target *target) {
    const Sym *columns = matrix->sizes.at[1];
    TileShape shape = shared_shape(target, matrix->access.buffer->dtype, columns);
    return (Dims){3,
                  {sym_ceil_div(columns, tile_columns(shape)),
                   sym_ceil_div(matrix->sizes.at[0], 1 + shape.takes_pairs),
                   sym_int(columns->table, tile_columns(shape))}};
}

static void split_packing(Kernel *kernel, const Target *target) {
    kernel->extent = kernel->sizes.at[0];
    kernel->granule = 1;
    kernel->work = (double)dims_product(kernel->extent->table, &kernel->sizes)->hint.integer / 4;
}

static void generate_packing(Emitter *e) {
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *matrix = &statement->inputs.items[0];
    sj_dtype dtype = matrix->access.buffer->dtype;
    TileShape shape = shared_shape(e->target, dtype, matrix->sizes.at[1]);
    Ref depth = emit_sym(e, matrix->sizes.at[0]), columns = emit_sym(e, matrix->sizes.at[1]),
        width = ssa_index(e->f, tile_columns(shape));
    Ref along = emit_sym(e, matrix->access.strides.at[0]), across = emit_sym(e, matrix->access.strides.at[1]);
    SSA_FOR (column, ssa_mul(e->begin, width), ssa_mul(e->end, width), width) {
        Ref from = ssa_at(emit_base(e, &matrix->access), ssa_mul(column, across), memory_element(dtype)),
            to = ssa_at(emit_base(e, &statement->outputs.items[0].access),
                        ssa_mul(column, tile_depth(shape, depth)), register_element(shape.dtype));
        emit_pack(shape, dtype, (Panel){from, across, along}, ssa_min(ssa_sub(columns, column), width), depth,
                  to, width);
    }
}

const Routine packing_routine = {"packing", false, split_packing, generate_packing};
