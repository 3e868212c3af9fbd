// One strip of scores: its products with the operands, its masks and its dropout.
#include <math.h>

#include "jit/kernels/attention/attention.h"

void sweep_keys(const Attention *a, Interval keys, SweepBody *body, void *context) {
    int lanes = a->vector.lanes;
    Ref below = end_of(keys), tail = a->has_tail ? ssa_and(below, -lanes) : below;
    SSA_FOR (key, keys.first, tail, lanes) body(context, key, (Lanes){lanes});
    if (!a->has_tail) return;
    SSA_FOR (key, tail, below, lanes) body(context, key, (Lanes){lanes, ssa_sub(below, tail)});
}

// Does `m` for each panel of `right` that has some of these columns, from the panels' step `first_step` on.
static void multiply_panels(const Attention *a, Columns tiles, Multiplication m, Panels right, Ref first_step,
                            Interval columns) {
    Element element = a->vector.element;
    Ref below = end_of(columns), sums = m.c;
    SSA_FOR (panel, ssa_div(columns.first, right.step), ssa_ceil_div(below, right.step), 1) {
        Ref column = ssa_mul(panel, right.step),
            start = ssa_at(right.start, ssa_mul(panel, right.panel_pitch), element);
        m.b = (Panel){ssa_at(start, ssa_mul(first_step, right.pitch), element), number(a, 1),
                      number(a, right.pitch)};
        m.c = ssa_at(sums, column, element);
        Ref is_short = tiles.narrow.vectors < tiles.tile.vectors
                           ? ssa_le(ssa_sub(below, column), tile_width(tiles.narrow))
                           : ssa_ne(a->zero, 0);
        SSA_IF (is_short) emit_multiply(tiles.narrow, m);
        SSA_IF (ssa_not(is_short)) emit_multiply(tiles.tile, m);
    }
}

void multiply_strip(const Attention *a, const MemRef *memref, Panels transposed, Rows to) {
    Multiplication m = {head_matrix(a, memref, query_at(a, a->zero), a->zero),
                        .c = to.start,
                        number(a, to.pitch),
                        a->strip.count,
                        a->width,
                        a->zero};
    multiply_panels(a, a->by_key, m, transposed, a->zero, a->seen);
}

static Panel seen_part(const Attention *a, Rows weights) {
    return (Panel){cell(a, weights, a->zero, a->seen.first), number(a, weights.pitch), number(a, 1)};
}

void sum_over_keys(const Attention *a, Rows weights, Panels rows, Rows sums) {
    Multiplication m = {seen_part(a, weights), .c = cell(a, sums, a->strip.first, a->zero),
                        number(a, sums.pitch), a->strip.count,
                        a->seen.count,         a->keys.first};
    multiply_panels(a, a->by_feature, m, rows, a->seen.first, (Interval){a->zero, a->width});
}

void sum_over_queries(const Attention *a, Rows weights, Panels rows, Rows sums) {
    Multiplication m = {flipped(seen_part(a, weights)),
                        .c = cell(a, sums, a->seen.first, a->zero),
                        number(a, sums.pitch),
                        a->seen.count,
                        a->strip.count,
                        number(a, 1)};
    multiply_panels(a, a->by_feature, m, rows, a->zero, (Interval){a->zero, a->width});
}

Ref read_like_scores(const Attention *a, const MemRef *memref, Ref row, Ref key, Lanes lanes) {
    Panel from = head_matrix(a, memref, query_at(a, row), ssa_add(a->keys.first, key));
    return read_lanes(from.start, memref->access.buffer->dtype, lanes, from.along, NULL);
}

Ref if_kept(const Attention *a, Ref x, Ref row, Ref key, Lanes lanes) {
    return a->kept ? ssa_mul(x, convert(read_like_scores(a, a->kept, row, key, lanes), SJ_BOOL, a->dtype))
                   : x;
}

Ref masked_score(const Attention *a, Ref row, Ref key, Lanes lanes) {
    Ref x = ssa_mul(load(a, cell(a, a->scores, row, key)), a->scale);
    if (a->mask) x = ssa_add(x, read_like_scores(a, a->mask, row, key, lanes));
    if (lanes.valid) x = ssa_select(lanes_mask(lanes), x, -HUGE_VAL);
    if (!a->is_causal) return x;
    Ref past = ssa_sub(ssa_sub(ssa_add(query_at(a, row), 1), a->keys.first), key);
    return ssa_select(lanes_mask((Lanes){lanes.count, past}), x, -HUGE_VAL);
}
