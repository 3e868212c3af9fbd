// One block of scores: its products with keys and values, its masks and its dropout.
#include <math.h>

#include "jit/kernels/attention/attention.h"

Ref score_at(const Attention *a, Ref block, Ref key, Ref panel, Ref lane) {
    return cell(a, block, key, a->pitch, a->pitch == a->columns ? lane : ssa_add(panel, lane));
}

void multiply_columns(const Attention *a, Multiplication m, Ref count, const Sym *total) {
    int64_t last = sym_is_constant(total) ? (total->hint.integer - 1) % a->columns + 1 : a->columns / 2;
    Tile narrow = outer_tiles.fit(a->e->target, a->tile.dtype, a->block_keys, last);
    Ref is_short = narrow.vectors < a->tile.vectors ? ssa_le(count, tile_width(narrow)) : ssa_ne(a->zero, 0);
    SSA_IF (is_short) emit_multiply(narrow, m);
    SSA_IF (ssa_not(is_short)) emit_multiply(a->tile, m);
}

static void multiply_queries(const Attention *a, Ref panel, Multiplication m) {
    multiply_columns(a, m, ssa_sub(a->query_count, panel), a->inputs[QUERY].sizes.at[POSITION]);
}

void multiply_keys(const Attention *a, const MemRef *memref, Ref panels, Ref panel, Ref block) {
    Panel right = {panel_at(a, panels, a->room, panel), number(a, 1), number(a, a->columns)};
    multiply_queries(a, panel,
                     (Multiplication){head_matrix(a, memref, a->first_key, a->zero), right,
                                      score_at(a, block, a->zero, panel, a->zero), number(a, a->pitch),
                                      a->key_count, a->width, a->zero});
}

void sum_over_keys(const Attention *a, const MemRef *memref, Ref block, Ref panel, Ref panels) {
    Panel right = {score_at(a, block, a->zero, panel, a->zero), number(a, 1), number(a, a->pitch)};
    multiply_queries(a, panel,
                     (Multiplication){flipped(head_matrix(a, memref, a->first_key, a->zero)), right,
                                      panel_at(a, panels, a->room, panel), number(a, a->columns), a->width,
                                      a->key_count, number(a, 1)});
}

// The block's part of a tensor of the scores' sizes, a query to a lane.
static void pack_like_scores(const Attention *a, const MemRef *memref, Ref panel, Ref to) {
    emit_pack(a->tile, memref->access.buffer->dtype,
              head_matrix(a, memref, ssa_add(a->first_query, panel), a->first_key),
              part_length(a->query_count, panel, a->columns), a->key_count, to, number(a, a->columns));
}

void prepare_scores(const Attention *a, Ref panel) {
    multiply_keys(a, &a->inputs[KEY], a->packed_queries, panel, a->scores);
    if (a->kept) pack_like_scores(a, a->kept, panel, a->packed_kept);
    if (a->mask) pack_like_scores(a, a->mask, panel, a->packed_mask);
}

Ref if_kept(const Attention *a, Ref x, Ref key, Ref lane) {
    return a->kept ? ssa_mul(x, load(a, cell(a, a->packed_kept, key, a->columns, lane))) : x;
}

Ref masked_score(const Attention *a, Ref key, Ref panel, Ref lane) {
    Ref query = ssa_add(panel, lane);
    Ref x = ssa_mul(load(a, score_at(a, a->scores, key, panel, lane)), a->scale);
    if (a->mask) x = ssa_add(x, load(a, cell(a, a->packed_mask, key, a->columns, lane)));
    if (!a->is_causal) return x;
    Ref lead = ssa_add(ssa_sub(a->first_key, ssa_add(a->first_query, query)), key);
    Ref is_hidden = ssa_lt(ssa_lane_index(a->e->f, (SsaType){I32, a->tile.lanes}), ssa_convert(lead, I32));
    return ssa_select(is_hidden, -HUGE_VAL, x);
}
