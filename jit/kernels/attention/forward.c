// The forward kernel, with an online softmax over the blocks of keys.
#include <math.h>

#include "jit/kernels/attention/attention.h"
#include "jit/kernels/math.h"
#include "jit/kernels/pointwise.h"

// The state of the online softmax: for each query of the block, the maximum score so far, the total of the
// weights, and the weighted sum of the values. The last two are scaled by exp(-maximum).
typedef struct Softmax {
    Ref peaks, totals;
    Rows sums;
} Softmax;

// A pass over one row of the strip.
typedef struct Pass {
    const Attention *a;
    Ref row, shift;
    Mutable *result;
} Pass;

static Ref finite_peak(Ref peak) {
    return ssa_select(ssa_eq(peak, -HUGE_VAL), 0, peak);
}

static void mask_scores(void *context, Ref key, Lanes lanes) {
    const Pass *pass = context;
    Ref x = masked_score(pass->a, pass->row, key, lanes);
    ssa_store(x, cell(pass->a, pass->a->scores, pass->row, key), NULL);
    ssa_set(pass->result, ssa_max(x, ssa_get(pass->result)));
}

// The maximum misses a NaN, but the total does not.
static void raise_peak(const Attention *a, const Softmax *softmax, Ref row) {
    Ref old_peak = load_entry(a, softmax->peaks, row);
    Pass pass = {a, row, .result = ssa_mutable(ssa_splat(old_peak, a->vector.lanes))};
    sweep_keys(a, a->seen, mask_scores, &pass);
    Ref peak = ssa_get(pass.result);
    for (int half = a->vector.lanes / 2; half > 0; half /= 2)
        peak = ssa_max(ssa_lanes(peak, 0, half), ssa_lanes(peak, half, half));
    ssa_store(peak, entry(a, softmax->peaks, row), NULL);
    SSA_IF (ssa_gt(a->keys.first, 0)) {
        Ref decay = math_exp_flushed(ssa_sub(old_peak, finite_peak(peak)));
        ssa_store(ssa_mul(load_entry(a, softmax->totals, row), decay), entry(a, softmax->totals, row), NULL);
        SSA_FOR (feature, a->zero, a->width, a->vector.lanes) {
            Ref place = cell(a, softmax->sums, ssa_add(a->strip.first, row), feature);
            ssa_store(ssa_mul(load(a, place), decay), place, NULL);
        }
    }
}

static void weigh_scores(void *context, Ref key, Lanes lanes) {
    const Pass *pass = context;
    const Attention *a = pass->a;
    Ref place = cell(a, a->scores, pass->row, key),
        weight = math_exp_flushed(ssa_sub(load(a, place), pass->shift));
    ssa_store(if_kept(a, weight, pass->row, key, lanes), place, NULL);
    ssa_set(pass->result, ssa_add(ssa_get(pass->result), weight));
}

static void add_weights(const Attention *a, const Softmax *softmax, Ref row) {
    Pass pass = {a, row, finite_peak(load_entry(a, softmax->peaks, row)), ssa_mutable(filled(a, 0))};
    sweep_keys(a, a->seen, weigh_scores, &pass);
    Ref total = fold_lanes(ssa_get(pass.result), op_named("aten.add.Tensor"), a->dtype);
    ssa_store(ssa_add(load_entry(a, softmax->totals, row), total), entry(a, softmax->totals, row), NULL);
}

static void write_per_query(const Attention *a, const MemRef *memref, Ref query, Ref values) {
    Panel to = head_matrix(a, memref, ssa_add(a->queries.first, query), a->zero);
    Lanes lanes = {a->vector.lanes, ssa_min(ssa_sub(a->queries.count, query), a->vector.lanes)};
    write_lanes(values, to.start, a->dtype, lanes, to.across);
}

static void finish_softmax(const Attention *a, const Softmax *softmax) {
    SSA_FOR (query, a->zero, a->queries.count, a->vector.lanes) {
        Ref peak = finite_peak(load(a, ssa_at(softmax->peaks, query, a->vector.element)));
        Ref place = ssa_at(softmax->totals, query, a->vector.element), total = load(a, place);
        total = ssa_select(ssa_eq(total, 0), 1, total);
        ssa_store(ssa_div(1, total), place, NULL);
        Ref logsumexp = ssa_add(peak, math_log(total));
        write_per_query(a, &a->outputs[1], query, logsumexp);
        if (a->kept)
            write_per_query(a, &a->outputs[2], query,
                            ssa_mul(total, math_exp_flushed(ssa_sub(peak, logsumexp))));
    }
    write_rows(a, softmax->sums, softmax->totals, &a->outputs[0], a->queries, NULL);
}

static void attend_block(Attention *a, const Softmax *softmax, Panels values) {
    SSA_FOR (query, a->zero, a->queries.count, a->vector.lanes) {
        ssa_store(filled(a, -HUGE_VAL), ssa_at(softmax->peaks, query, a->vector.element), NULL);
        ssa_store(filled(a, 0), ssa_at(softmax->totals, query, a->vector.element), NULL);
    }
    SSA_FOR (key, a->zero, ssa_max(a->key_total, 1), a->most.keys) {
        Ref count = enter_keys(a, key);
        pack_transposed(a, &a->inputs[KEY], key, count, a->packed_keys);
        pack_rows(a, &a->inputs[VALUE], key, count, values);
        SSA_FOR (strip, a->zero, a->queries.count, strip_length(a)) {
            enter_strip(a, strip);
            SSA_IF (ssa_or(ssa_gt(a->seen.count, 0), ssa_eq(key, 0))) {
                multiply_strip(a, &a->inputs[QUERY], a->packed_keys, a->scores);
                SSA_FOR (row, a->zero, a->strip.count, 1) raise_peak(a, softmax, row);
                SSA_FOR (row, a->zero, a->strip.count, 1) add_weights(a, softmax, row);
                sum_over_keys(a, a->scores, values, softmax->sums);
            }
        }
    }
    finish_softmax(a, softmax);
}

// With few heads, their blocks are made smaller, so that each core gets some. That changes no result.
static const Sym *blocks_of(const Kernel *kernel, const Target *target) {
    enum { BLOCKS_A_CORE = 2 };
    const Sym *const *sizes = kernel->sizes.at;
    int64_t heads = MAX(1, sizes[BATCH]->hint.integer * sizes[HEAD]->hint.integer);
    int64_t pieces = MIN(ceil_div((int64_t)BLOCKS_A_CORE * target->cores, heads),
                         sizes[POSITION]->hint.integer / FEWEST_QUERIES);
    return query_blocks(kernel, MAX(1, pieces));
}

static void generate_forward(Emitter *e) {
    Attention attention = begin_attention(e, GRAD), *a = &attention;
    Softmax softmax;
    softmax.peaks = reserve(a, round_up(a->most.queries, a->vector.lanes));
    softmax.totals = reserve(a, round_up(a->most.queries, a->vector.lanes));
    softmax.sums = reserve_features(a, a->most.queries);
    Panels values = reserve_panels(a, a->by_feature, a->most.width, a->most.keys);
    Ref blocks = ssa_max(emit_sym(e, blocks_of(e->kernel, e->target)), 1);
    SSA_FOR (item, e->begin, e->end, 1) {
        // Later queries see more keys. Taking blocks from both ends in turn evens out the threads' shares.
        Ref turn = ssa_rem(item, blocks), half = ssa_lshr(turn, 1);
        enter_head(a, ssa_div(item, blocks));
        enter_queries(a, ssa_select(ssa_eq(ssa_and(turn, 1), 0), half, ssa_sub(ssa_sub(blocks, 1), half)),
                      blocks);
        attend_block(a, &softmax, values);
    }
}

static void plan_forward(Arena *arena, Kernel *kernel, const Target *target) {
    plan_heads(kernel, target, 2);
    kernel->extent = sym_mul(kernel->extent, blocks_of(kernel, target));
}

const Routine attention_routine = {"attention", false, plan_forward, generate_forward,
                                   .loop_of = loop_of_batch};
