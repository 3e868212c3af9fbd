// Moves rows of the operands and results between memory and the panels in the scratch.
#include "jit/kernels/attention/attention.h"

static Ref stride_of(const Attention *a, const MemRef *memref, int dim) {
    return dim < memref->sizes.rank ? emit_sym(a->e, memref->access.strides.at[dim]) : a->zero;
}

Panel head_matrix(const Attention *a, const MemRef *memref, Ref position, Ref feature) {
    Ref start = emit_base(a->e, &memref->access), index[] = {a->batch, a->head, position, feature, a->piece};
    for (int d = 0; d < COUNT_OF(index); d++)
        start = ssa_at(start, ssa_mul(index[d], stride_of(a, memref, d)),
                       memory_element(memref->access.buffer->dtype));
    return (Panel){start, stride_of(a, memref, POSITION), stride_of(a, memref, FEATURE)};
}

void pack_panel(const Attention *a, Panel from, Ref count, Ref depth, Ref to) {
    emit_pack(a->tile, a->tile.dtype, from, count, depth, to, number(a, a->columns));
}

void pack_queries(const Attention *a, const MemRef *memref, Ref depth, Ref panels, int64_t rows) {
    SSA_FOR (panel, a->zero, a->query_count, a->columns)
        pack_panel(a, head_matrix(a, memref, ssa_add(a->first_query, panel), a->zero),
                   part_length(a->query_count, panel, a->columns), depth, panel_at(a, panels, rows, panel));
}

typedef struct Row {
    const Attention *a;
    Panel matrix;
    Ref staged; // what to write; NULL for zeros
    bool adds;
    Mutable *sum;
} Row;

static Ref row_at(const Row *row, Ref feature) {
    return ssa_at(row->matrix.start, ssa_mul(feature, row->matrix.along), row->a->vector.element);
}

static void sweep_row(Row *row, Ref count, SweepBody *body) {
    emit_sweep((Sweep){row->a->zero, count, row->a->tile.lanes, .can_mask = true}, body, row);
}

static void write_elements(void *context, Ref feature, Lanes lanes) {
    const Row *row = context;
    SsaType type = {row->a->vector.element, lanes.count};
    Ref value = row->staged ? ssa_load(type, ssa_at(row->staged, feature, type.element), NULL)
                            : ssa_real(row->a->e->f, type, 0);
    if (row->adds) value = ssa_add(value, ssa_load(type, row_at(row, feature), lanes_mask(lanes)));
    write_lanes(value, row_at(row, feature), row->a->tile.dtype, lanes, row->matrix.along);
}

void write_staged(const Attention *a, const MemRef *memref, Ref first, Ref count, Ref feature, bool adds) {
    SSA_FOR (i, a->zero, count, 1)
        sweep_row(&(Row){a, head_matrix(a, memref, ssa_add(first, i), feature),
                         cell(a, a->staging, i, a->columns, a->zero), adds},
                  part_length(a->width, feature, a->columns), write_elements);
}

void unpack_queries(const Attention *a, Ref panels, const MemRef *memref) {
    SSA_FOR (panel, a->zero, a->query_count, a->columns) {
        Ref count = part_length(a->query_count, panel, a->columns);
        SSA_FOR (feature, a->zero, a->width, a->columns) {
            Ref sums = cell(a, panel_at(a, panels, a->room, panel), feature, a->columns, a->zero);
            pack_panel(a, (Panel){sums, number(a, a->columns), number(a, 1)},
                       part_length(a->width, feature, a->columns), count, a->staging);
            write_staged(a, memref, ssa_add(a->first_query, panel), count, feature, false);
        }
    }
}

static void sum_elements(void *context, Ref feature, Lanes lanes) {
    const Row *row = context;
    Ref x = read_lanes(row_at(row, feature), row->a->tile.dtype, lanes, row->matrix.along, NULL);
    if (lanes.valid) x = ssa_select(lanes_mask(lanes), x, filled(row->a, 0));
    ssa_set(row->sum, ssa_add(ssa_get(row->sum), x));
}

void clear_position(const Attention *a, const MemRef *memref, Ref position) {
    sweep_row(&(Row){a, head_matrix(a, memref, position, a->zero)}, a->width, write_elements);
}

Ref sum_of_rows(const Attention *a, const MemRef *memref, Ref first, Ref below) {
    Mutable *total = ssa_mutable(filled(a, 0));
    SSA_FOR (position, first, below, 1) {
        Row row = {a, head_matrix(a, memref, position, a->zero), .sum = ssa_mutable(filled(a, 0))};
        sweep_row(&row, memref->sizes.rank > FEATURE ? a->width : number(a, 1), sum_elements);
        ssa_set(total, ssa_add(ssa_get(total), ssa_get(row.sum)));
    }
    return ssa_get(total);
}
