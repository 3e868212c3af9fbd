// The scratch, and the moves of rows between it and the operands and results.
#include "jit/kernels/attention/attention.h"

Ref reserve(const Attention *a, int64_t count) {
    return emit_scratch(a->e, count * element_bytes(a->vector.element));
}

Rows reserve_scores(const Attention *a) {
    // An odd number of cache lines puts a column in all the sets of a cache.
    int64_t line = CACHE_LINE / element_bytes(a->vector.element),
            pitch = (ceil_div(a->most.keys, line) | 1) * line;
    return (Rows){reserve(a, a->most.strip * pitch), pitch};
}

Rows reserve_features(const Attention *a, int64_t rows) {
    int64_t pitch = round_up(a->most.width, tile_width(a->by_feature.tile));
    return (Rows){reserve(a, rows * pitch), pitch};
}

Panels reserve_panels(const Attention *a, Columns columns, int64_t count, int64_t depth) {
    int width = tile_width(columns.tile);
    return (Panels){reserve(a, round_up(count, width) * depth), width, width * depth, width};
}

static Ref stride_of(const Attention *a, const MemRef *memref, int dim) {
    return dim < memref->sizes.rank ? emit_sym(a->e, memref->access.strides.at[dim]) : a->zero;
}

Panel head_matrix(const Attention *a, const MemRef *memref, Ref position, Ref feature) {
    Ref start = emit_base(a->e, &memref->access), index[] = {a->batch, a->head, a->piece, position, feature};
    static const int dims[] = {BATCH, HEAD, PIECE, POSITION, FEATURE};
    for (int d = 0; d < COUNT_OF(index); d++)
        start = ssa_at(start, ssa_mul(index[d], stride_of(a, memref, dims[d])),
                       memory_element(memref->access.buffer->dtype));
    return (Panel){start, stride_of(a, memref, POSITION), stride_of(a, memref, FEATURE)};
}

void pack_transposed(const Attention *a, const MemRef *memref, Ref first, Ref count, Panels to) {
    emit_pack_panels(a->by_key.tile, a->dtype, head_matrix(a, memref, first, a->zero), count, a->width, to);
}

void pack_rows(const Attention *a, const MemRef *memref, Ref first, Ref count, Panels to) {
    emit_pack_panels(a->by_feature.tile, a->dtype, flipped(head_matrix(a, memref, first, a->zero)), a->width,
                     count, to);
}

void clear_rows(const Attention *a, Rows rows, Ref count) {
    SSA_FOR (row, a->zero, count, 1)
        SSA_FOR (feature, a->zero, a->width, a->vector.lanes)
            ssa_store(filled(a, 0), cell(a, rows, row, feature), NULL);
}

// One position of an operand or a result.
typedef struct Row {
    const Attention *a;
    Panel matrix;
    Ref staged, factor, adds; // what to write
    Mutable *sum;             // of what is read
} Row;

static Ref row_at(const Row *row, Ref feature) {
    return ssa_at(row->matrix.start, ssa_mul(feature, row->matrix.along), row->a->vector.element);
}

static void sweep_row(Row *row, SweepBody *body) {
    emit_sweep((Sweep){row->a->zero, row->a->width, row->a->vector.lanes, .can_mask = true}, body, row);
}

static void write_elements(void *context, Ref feature, Lanes lanes) {
    const Row *row = context;
    SsaType type = {row->a->vector.element, lanes.count};
    Ref staged = ssa_load(type, ssa_at(row->staged, feature, type.element), NULL);
    Mutable *value = ssa_mutable(row->factor ? ssa_mul(staged, row->factor) : staged);
    SSA_IF (row->adds)
        ssa_set(value, ssa_add(ssa_get(value), ssa_load(type, row_at(row, feature), lanes_mask(lanes))));
    write_lanes(ssa_get(value), row_at(row, feature), row->a->dtype, lanes, row->matrix.along);
}

void write_rows(const Attention *a, Rows rows, Ref factors, const MemRef *memref, Interval positions,
                Ref adds) {
    Element element = a->vector.element;
    INVARIANT(!adds || sym_is(memref->access.strides.at[FEATURE], 1) || sym_is(memref->sizes.at[FEATURE], 1));
    SSA_FOR (i, a->zero, positions.count, 1) {
        Ref factor = factors ? ssa_load(scalar_of(element), ssa_at(factors, i, element), NULL) : NULL;
        sweep_row(&(Row){a, head_matrix(a, memref, ssa_add(positions.first, i), a->zero),
                         cell(a, rows, i, a->zero), factor, adds ? adds : ssa_ne(a->zero, 0)},
                  write_elements);
    }
}

static void sum_elements(void *context, Ref feature, Lanes lanes) {
    const Row *row = context;
    Ref x = read_lanes(row_at(row, feature), row->a->dtype, lanes, row->matrix.along, NULL);
    if (lanes.valid) x = ssa_select(lanes_mask(lanes), x, filled(row->a, 0));
    ssa_set(row->sum, ssa_add(ssa_get(row->sum), x));
}

Ref sum_of_rows(const Attention *a, const MemRef *memref, Interval positions) {
    Mutable *total = ssa_mutable(filled(a, 0));
    SSA_FOR (position, positions.first, end_of(positions), 1) {
        Row row = {a, head_matrix(a, memref, position, a->zero), .sum = ssa_mutable(filled(a, 0))};
        sweep_row(&row, sum_elements);
        ssa_set(total, ssa_add(ssa_get(total), ssa_get(row.sum)));
    }
    return ssa_get(total);
}
