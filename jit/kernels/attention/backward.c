// The backward kernel, which computes each strip of scores again.
#include "jit/kernels/attention/attention.h"
#include "jit/kernels/math.h"

// Scratch for the backward kernel. What is `of` something holds its gradient.
typedef struct Slopes {
    Ref logsumexps, drifts;                 // for each query of the block
    Panels packed_values;                   // transposed
    Panels key_rows, query_rows, grad_rows; // of the block of keys, and of the strip
    Rows of_scores, of_queries, of_keys, of_values;
} Slopes;

typedef struct Pass {
    const Attention *a;
    const Slopes *slopes;
    Ref row, logsumexp, drift;
} Pass;

// Turns scores into weights, and the gradients of the weights into the gradients of the unscaled scores.
static void through_softmax(void *context, Ref key, Lanes lanes) {
    const Pass *pass = context;
    const Attention *a = pass->a;
    Ref row = pass->row, slope = cell(a, pass->slopes->of_scores, row, key);
    Ref weight = math_exp_flushed(ssa_sub(masked_score(a, row, key, lanes), pass->logsumexp));
    Ref centred = ssa_sub(if_kept(a, load(a, slope), row, key, lanes), pass->drift);
    ssa_store(if_kept(a, weight, row, key, lanes), cell(a, a->scores, row, key), NULL);
    ssa_store(ssa_mul(ssa_mul(weight, centred), a->scale), slope, NULL);
}

// Computes each query's drift, the dot product of its output and the output's gradient. If one key has all of
// a query's weight, the drift must cancel that weight's gradient exactly: any residue would be multiplied by
// keys and queries, which are large in just that case. So this adds the same products in the same order as
// the register tile does.
static void find_drifts(const Attention *a, const Slopes *slopes) {
    Panels outputs = a->packed_keys, grads = slopes->packed_values; // not yet in use
    SSA_FOR (query, a->zero, a->queries.count, outputs.step) {
        Interval panel = part_of(a->queries, query, number(a, outputs.step));
        pack_transposed(a, &a->inputs[OUTPUT], panel.first, panel.count, outputs);
        pack_transposed(a, &a->inputs[GRAD], panel.first, panel.count, grads);
        Mutable *drifts[MOST_TILE_VECTORS];
        int vectors = a->by_key.tile.vectors, lanes = a->vector.lanes;
        for (int v = 0; v < vectors; v++) drifts[v] = ssa_mutable(filled(a, 0));
        SSA_FOR (feature, a->zero, a->width, 1) {
            for (int v = 0; v < vectors; v++) {
                Ref index = ssa_add(ssa_mul(feature, outputs.pitch), v * lanes);
                ssa_set(drifts[v],
                        ssa_fma(load(a, ssa_at(outputs.start, index, a->vector.element)),
                                load(a, ssa_at(grads.start, index, a->vector.element)), ssa_get(drifts[v])));
            }
        }
        for (int v = 0; v < vectors; v++)
            ssa_store(ssa_get(drifts[v]),
                      ssa_at(slopes->drifts, ssa_add(query, v * lanes), a->vector.element), NULL);
    }
}

// Copies the block's logsumexps. Gives a number that is finite only if they, the outputs and their gradients
// are.
static Ref read_logsumexps(const Attention *a, const Slopes *slopes) {
    SsaType scalar = scalar_of(a->vector.element);
    Mutable *sum = ssa_mutable(ssa_real(a->e->f, scalar, 0));
    SSA_FOR (query, a->zero, a->queries.count, 1) {
        Panel from = head_matrix(a, &a->inputs[LOGSUMEXP], ssa_add(a->queries.first, query), a->zero);
        Ref logsumexp = ssa_read(scalar, from.start, NULL);
        ssa_store(logsumexp, ssa_at(slopes->logsumexps, query, scalar.element), NULL);
        ssa_set(sum, ssa_add(ssa_get(sum),
                             ssa_add(logsumexp,
                                     ssa_load(scalar, ssa_at(slopes->drifts, query, scalar.element), NULL))));
    }
    return ssa_get(sum);
}

static void differentiate_strip(const Attention *a, const Slopes *slopes) {
    pack_rows(a, &a->inputs[QUERY], query_at(a, a->zero), a->strip.count, slopes->query_rows);
    pack_rows(a, &a->inputs[GRAD], query_at(a, a->zero), a->strip.count, slopes->grad_rows);
    multiply_strip(a, &a->inputs[QUERY], a->packed_keys, a->scores);
    multiply_strip(a, &a->inputs[GRAD], slopes->packed_values, slopes->of_scores);
    SSA_FOR (row, a->zero, a->strip.count, 1)
        sweep_keys(a, a->seen, through_softmax,
                   &(Pass){a, slopes, row, load_entry(a, slopes->logsumexps, row),
                           load_entry(a, slopes->drifts, row)});
    sum_over_queries(a, a->scores, slopes->grad_rows, slopes->of_values);
    sum_over_queries(a, slopes->of_scores, slopes->query_rows, slopes->of_keys);
    sum_over_keys(a, slopes->of_scores, slopes->key_rows, slopes->of_queries);
}

// `adds` says that an earlier block of queries has written the gradients of the keys and values.
static void differentiate_block(Attention *a, const Slopes *slopes, Ref adds) {
    find_drifts(a, slopes);
    skip_only_if_finite(a, read_logsumexps(a, slopes));
    SSA_FOR (key, a->zero, ssa_max(a->key_total, 1), a->most.keys) {
        Ref count = enter_keys(a, key);
        pack_rows(a, &a->inputs[KEY], key, count, slopes->key_rows);
        pack_transposed(a, &a->inputs[KEY], key, count, a->packed_keys);
        pack_transposed(a, &a->inputs[VALUE], key, count, slopes->packed_values);
        Interval written = {key, ssa_select(adds, count, a->keys.count)};
        clear_rows(a, slopes->of_keys, written.count);
        clear_rows(a, slopes->of_values, written.count);
        SSA_FOR (strip, a->zero, a->queries.count, strip_length(a)) {
            enter_strip(a, strip);
            SSA_IF (ssa_or(ssa_gt(a->seen.count, 0), ssa_eq(key, 0))) differentiate_strip(a, slopes);
        }
        write_rows(a, slopes->of_keys, NULL, &a->outputs[KEY], written, adds);
        write_rows(a, slopes->of_values, NULL, &a->outputs[VALUE], written, adds);
    }
    write_rows(a, slopes->of_queries, NULL, &a->outputs[QUERY], a->queries, NULL);
}

static Slopes reserve_slopes(const Attention *a) {
    const Blocking *most = &a->most;
    Slopes slopes;
    slopes.logsumexps = reserve(a, most->queries);
    slopes.drifts = reserve(a, round_up(most->queries, a->packed_keys.step));
    slopes.packed_values = reserve_panels(a, a->by_key, most->keys, most->width);
    slopes.key_rows = reserve_panels(a, a->by_feature, most->width, most->keys);
    slopes.query_rows = reserve_panels(a, a->by_feature, most->width, most->strip);
    slopes.grad_rows = reserve_panels(a, a->by_feature, most->width, most->strip);
    slopes.of_scores = reserve_scores(a);
    slopes.of_queries = reserve_features(a, most->queries);
    slopes.of_keys = reserve_features(a, most->keys);
    slopes.of_values = reserve_features(a, most->keys);
    return slopes;
}

static int64_t pieces_of(const Kernel *kernel) {
    const Dims *sizes = &kernel->statements.items[0]->outputs.items[KEY].sizes;
    return sizes->rank > PIECE ? sizes->at[PIECE]->hint.integer : 1;
}

static void generate_backward(Emitter *e) {
    Attention attention = begin_attention(e, OUTPUT + 1), *a = &attention;
    Slopes slopes = reserve_slopes(a);
    int64_t pieces = pieces_of(e->kernel);
    // Even with no queries, each piece writes its share of the gradients.
    Ref blocks = ssa_max(emit_sym(e, query_blocks(e->kernel, pieces)), pieces);
    SSA_FOR (item, e->begin, e->end, 1) {
        enter_head(a, ssa_div(item, pieces));
        a->piece = ssa_rem(item, pieces);
        SSA_FOR (block, a->zero, blocks, pieces) {
            enter_queries(a, ssa_add(block, a->piece), blocks);
            differentiate_block(a, &slopes, ssa_gt(block, 0));
        }
    }
}

static void plan_backward(Arena *arena, Kernel *kernel, const Target *target) {
    plan_heads(kernel, target, 5);
    kernel->extent = sym_scale(kernel->extent, pieces_of(kernel));
}

const Routine attention_backward_routine = {"attention_backward", false, plan_backward, generate_backward,
                                            .loop_of = loop_of_batch};
