// The forward kernel, with an online softmax over the blocks of keys.
#include <math.h>

#include "jit/kernels/attention/attention.h"
#include "jit/kernels/math.h"

// The state of the online softmax: for each query, the maximum score so far, the total of the weights, and
// the weighted sum of the values. The last two are scaled by exp(-maximum).
typedef struct Softmax {
    Ref peaks, totals, sums;
} Softmax;

static Ref finite_peak(Ref peak) {
    return ssa_select(ssa_eq(peak, -HUGE_VAL), 0, peak);
}

static void scale_sums(const Attention *a, const Softmax *softmax, Ref panel, Ref lane, Ref factor) {
    SSA_FOR (feature, a->zero, a->width, 1) {
        Ref place = cell(a, panel_at(a, softmax->sums, a->room, panel), feature, a->columns, lane);
        ssa_store(ssa_mul(load(a, place), factor), place, NULL);
    }
}

// Turns a block's scores into weights, and updates the online softmax. The maximum may miss a NaN, but the
// total does not.
static void advance_softmax(const Attention *a, const Softmax *softmax, Ref panel, Ref lane) {
    Ref query = ssa_add(panel, lane), peaks = ssa_at(softmax->peaks, query, a->vector.element),
        totals = ssa_at(softmax->totals, query, a->vector.element), old_peak = load(a, peaks);
    Mutable *peak = ssa_mutable(old_peak), *total = ssa_mutable(filled(a, 0));
    SSA_FOR (key, a->zero, a->key_count, 1) {
        Ref x = masked_score(a, key, panel, lane);
        ssa_store(x, score_at(a, a->scores, key, panel, lane), NULL);
        ssa_set(peak, ssa_max(x, ssa_get(peak)));
    }
    Ref shift = finite_peak(ssa_get(peak)), decay = math_exp(ssa_sub(old_peak, shift));
    SSA_FOR (key, a->zero, a->key_count, 1) {
        Ref place = score_at(a, a->scores, key, panel, lane);
        Ref weight = math_exp(ssa_sub(load(a, place), shift));
        ssa_store(if_kept(a, weight, key, lane), place, NULL);
        ssa_set(total, ssa_add(ssa_get(total), weight));
    }
    ssa_store(ssa_get(peak), peaks, NULL);
    ssa_store(ssa_fma(load(a, totals), decay, ssa_get(total)), totals, NULL);
    scale_sums(a, softmax, panel, lane, decay);
}

static void write_per_query(const Attention *a, const MemRef *memref, Ref query, Ref values) {
    Panel to = head_matrix(a, memref, ssa_add(a->first_query, query), a->zero);
    write_lanes(values, to.start, a->tile.dtype,
                (Lanes){a->tile.lanes, part_length(a->query_count, query, a->tile.lanes)}, to.across);
}

static void finish_softmax(const Attention *a, const Softmax *softmax) {
    SSA_FOR (query, a->zero, a->query_count, a->tile.lanes) {
        Ref peak = finite_peak(load(a, ssa_at(softmax->peaks, query, a->vector.element)));
        Ref total = load(a, ssa_at(softmax->totals, query, a->vector.element));
        total = ssa_select(ssa_eq(total, 0), 1, total);
        scale_sums(a, softmax, ssa_and(query, -a->columns), ssa_and(query, a->columns - 1),
                   ssa_div(1, total));
        Ref logsumexp = ssa_add(peak, math_log(total));
        write_per_query(a, &a->outputs[1], query, logsumexp);
        if (a->kept)
            write_per_query(a, &a->outputs[2], query, ssa_mul(total, math_exp(ssa_sub(peak, logsumexp))));
    }
    unpack_queries(a, softmax->sums, &a->outputs[0]);
}

static void generate_forward(Emitter *e) {
    Attention attention = begin_attention(e, GRAD), *a = &attention;
    Softmax softmax;
    softmax.peaks = reserve(a, 1, BLOCK_QUERIES);
    softmax.totals = reserve(a, 1, BLOCK_QUERIES);
    softmax.sums = reserve(a, a->room, BLOCK_QUERIES);
    Ref blocks = ssa_max(ssa_ceil_div(a->queries, BLOCK_QUERIES), 1);
    SSA_FOR (item, e->begin, e->end, 1) {
        // Later queries see more keys. Taking blocks from both ends in turn evens out the threads' shares.
        Ref turn = ssa_rem(item, blocks), half = ssa_lshr(turn, 1);
        Ref block = ssa_select(ssa_eq(ssa_and(turn, 1), 0), half, ssa_sub(ssa_sub(blocks, 1), half));
        enter_head(a, ssa_div(item, blocks));
        enter_queries(a, ssa_mul(block, BLOCK_QUERIES), GRAD);
        fill(a, softmax.peaks, a->query_count, -HUGE_VAL);
        fill(a, softmax.totals, a->query_count, 0);
        clear_panels(a, softmax.sums);
        SSA_FOR (key, a->keys_from, a->keys_below, a->block_keys) {
            Ref first_panel = enter_keys(a, key);
            SSA_FOR (panel, first_panel, a->query_count, a->columns) {
                prepare_scores(a, panel);
                SSA_FOR (lane, a->zero, part_length(a->query_count, panel, a->columns), a->tile.lanes)
                    advance_softmax(a, &softmax, panel, lane);
                sum_over_keys(a, &a->inputs[VALUE], a->scores, panel, softmax.sums);
            }
        }
        finish_softmax(a, &softmax);
    }
}

static void plan_forward(Arena *arena, Kernel *kernel, const Target *target) {
    plan_heads(kernel, target, 2);
    kernel->extent = sym_mul(kernel->extent, sym_ceil_div(kernel->sizes.at[POSITION], BLOCK_QUERIES));
}

const Routine attention_routine = {"attention", false, plan_forward, generate_forward,
                                   .loop_of = loop_of_batch};
