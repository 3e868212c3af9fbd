// A matrix packed once, for all the products that have it as their b.
#include "jit/kernels/products/product.h"
#include "jit/kernels/routines.h"

Dims packed_sizes(const MemRef *matrix, const Target *target) {
    const Sym *columns = matrix->sizes.at[1];
    Tile tile = prepacked_tile(target, matrix->access.buffer->dtype, columns);
    return (Dims){3,
                  {sym_ceil_div(columns, tile_width(tile)),
                   sym_ceil_div(matrix->sizes.at[0], tile_steps(tile)),
                   sym_int(columns->table, tile_width(tile))}};
}

static void plan_packing(Arena *arena, Kernel *kernel, const Target *target) {
    kernel->extent = kernel->sizes.at[0];
    kernel->granule = 1;
    kernel->cost.work = (double)dims_product(kernel->extent->table, &kernel->sizes)->hint.integer / 4;
}

static void generate_packing(Emitter *e) {
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *matrix = &statement->inputs.items[0];
    sj_dtype dtype = matrix->access.buffer->dtype;
    Tile tile = prepacked_tile(e->target, dtype, matrix->sizes.at[1]);
    Ref depth = emit_sym(e, matrix->sizes.at[0]), columns = emit_sym(e, matrix->sizes.at[1]),
        width = ssa_index(e->f, tile_width(tile));
    Ref along = emit_sym(e, matrix->access.strides.at[0]), across = emit_sym(e, matrix->access.strides.at[1]);
    SSA_FOR (column, ssa_mul(e->begin, width), ssa_mul(e->end, width), width) {
        Ref from = ssa_at(emit_base(e, &matrix->access), ssa_mul(column, across), memory_element(dtype)),
            to = ssa_at(emit_base(e, &statement->outputs.items[0].access),
                        ssa_mul(column, tile_depth(tile, depth)), register_element(tile.dtype));
        emit_pack(tile, dtype, (Panel){from, across, along}, ssa_min(ssa_sub(columns, column), width), depth,
                  to, width);
    }
}

const Routine packing_routine = {"packing", false, plan_packing, generate_packing};
