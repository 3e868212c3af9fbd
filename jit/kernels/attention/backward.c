// The backward kernel, which computes each block of scores again.
#include "jit/kernels/attention/attention.h"
#include "jit/kernels/math.h"

// Scratch for the backward kernel. `of_queries` and `of_scores` hold the gradients of the queries and the
// scores.
typedef struct Slopes {
    Ref packed_grads, logsumexps, drifts, of_queries; // a query to a lane
    Ref query_rows, grad_rows;                        // a feature to a lane
    Ref of_scores;
} Slopes;

static void pack_features(const Attention *a, const MemRef *memref, Ref panels) {
    SSA_FOR (feature, a->zero, a->width, a->columns)
        pack_panel(a, flipped(head_matrix(a, memref, a->first_query, feature)),
                   part_length(a->width, feature, a->columns), a->query_count,
                   panel_at(a, panels, BLOCK_QUERIES, feature));
}

// The keys' rows of `memref` += block[key, queries from `first` on] x those rows of `panels`.
static void sum_over_queries(const Attention *a, Ref block, Ref first, Ref panels, const MemRef *memref) {
    INVARIANT(sym_is(memref->access.strides.at[FEATURE], 1) || sym_is(memref->sizes.at[FEATURE], 1));
    Panel left = {ssa_at(block, first, a->vector.element), number(a, a->pitch), number(a, 1)};
    const Sym *width = memref->sizes.at[FEATURE];
    bool is_direct = sym_is_constant(width) && width->hint.integer % a->tile.lanes == 0;
    SSA_FOR (feature, a->zero, a->width, a->columns) {
        Ref right = cell(a, panel_at(a, panels, BLOCK_QUERIES, feature), first, a->columns, a->zero);
        Panel to = is_direct ? head_matrix(a, memref, a->first_key, feature)
                             : (Panel){a->staging, number(a, a->columns)};
        multiply_columns(a,
                         (Multiplication){left, (Panel){right, number(a, 1), number(a, a->columns)}, to.start,
                                          to.across, a->key_count, ssa_sub(a->query_count, first),
                                          number(a, is_direct)},
                         ssa_sub(a->width, feature), width);
        if (!is_direct) write_staged(a, memref, a->first_key, a->key_count, feature, true);
    }
}

// Turns scores into weights, and the gradients of the weights into the gradients of the unscaled scores.
static void through_softmax(const Attention *a, const Slopes *slopes, Ref panel, Ref lane) {
    Ref query = ssa_add(panel, lane),
        logsumexp = load(a, ssa_at(slopes->logsumexps, query, a->vector.element)),
        drift = load(a, ssa_at(slopes->drifts, query, a->vector.element));
    SSA_FOR (key, a->zero, a->key_count, 1) {
        Ref weight = math_exp(ssa_sub(masked_score(a, key, panel, lane), logsumexp));
        Ref slope = score_at(a, slopes->of_scores, key, panel, lane);
        ssa_store(if_kept(a, weight, key, lane), score_at(a, a->scores, key, panel, lane), NULL);
        ssa_store(ssa_mul(ssa_mul(weight, ssa_sub(if_kept(a, load(a, slope), key, lane), drift)), a->scale),
                  slope, NULL);
    }
}

// Computes each query's drift, the dot product of its output and the output's gradient. If one key has all of
// a query's weight, the drift must cancel that weight's gradient exactly: any residue would be multiplied by
// keys and queries, which are large in just that case. So this adds the same products in the same order as
// the register tile does.
static void find_drifts(const Attention *a, const Slopes *slopes) {
    Ref outputs = slopes->of_queries; // not yet in use
    pack_queries(a, &a->inputs[OUTPUT], a->width, outputs, a->room);
    SSA_FOR (query, a->zero, a->query_count, a->tile.lanes) {
        Ref panel = ssa_and(query, -a->columns), lane = ssa_and(query, a->columns - 1);
        Mutable *drift = ssa_mutable(filled(a, 0));
        SSA_FOR (feature, a->zero, a->width, 1) {
            Ref output = cell(a, panel_at(a, outputs, a->room, panel), feature, a->columns, lane),
                grad = cell(a, panel_at(a, slopes->packed_grads, a->room, panel), feature, a->columns, lane);
            ssa_set(drift, ssa_fma(load(a, output), load(a, grad), ssa_get(drift)));
        }
        ssa_store(ssa_get(drift), ssa_at(slopes->drifts, query, a->vector.element), NULL);
    }
}

static void differentiate_queries(Attention *a, const Slopes *slopes) {
    pack_queries(a, &a->inputs[GRAD], a->width, slopes->packed_grads, a->room);
    pack_queries(a, &a->inputs[LOGSUMEXP], number(a, 1), slopes->logsumexps, 1);
    find_drifts(a, slopes);
    pack_features(a, &a->inputs[QUERY], slopes->query_rows);
    pack_features(a, &a->inputs[GRAD], slopes->grad_rows);
    clear_panels(a, slopes->of_queries);
    SSA_FOR (key, a->keys_from, a->keys_below, a->block_keys) {
        Ref first_panel = enter_keys(a, key);
        SSA_FOR (panel, first_panel, a->query_count, a->columns) {
            prepare_scores(a, panel);
            multiply_keys(a, &a->inputs[VALUE], slopes->packed_grads, panel, slopes->of_scores);
            SSA_FOR (lane, a->zero, part_length(a->query_count, panel, a->columns), a->tile.lanes)
                through_softmax(a, slopes, panel, lane);
            sum_over_keys(a, &a->inputs[KEY], slopes->of_scores, panel, slopes->of_queries);
        }
        sum_over_queries(a, slopes->of_scores, first_panel, slopes->query_rows, &a->outputs[KEY]);
        sum_over_queries(a, a->scores, first_panel, slopes->grad_rows, &a->outputs[VALUE]);
    }
    unpack_queries(a, slopes->of_queries, &a->outputs[QUERY]);
}

static int64_t pieces_of(const Kernel *kernel) {
    const Dims *sizes = &kernel->statements.items[0]->outputs.items[KEY].sizes;
    return sizes->rank > PIECE ? sizes->at[PIECE]->hint.integer : 1;
}

static void generate_backward(Emitter *e) {
    Attention attention = begin_attention(e, OUTPUT + 1), *a = &attention;
    Slopes slopes;
    Ref *panels[] = {&slopes.packed_grads, &slopes.of_queries, &slopes.query_rows, &slopes.grad_rows};
    for (int i = 0; i < COUNT_OF(panels); i++)
        *panels[i] = reserve(a, round_up(a->room, a->columns), BLOCK_QUERIES);
    slopes.logsumexps = reserve(a, 1, BLOCK_QUERIES);
    slopes.drifts = reserve(a, 1, BLOCK_QUERIES);
    slopes.of_scores = reserve(a, a->block_keys, a->pitch);
    int64_t pieces = pieces_of(e->kernel);
    SSA_FOR (item, e->begin, e->end, 1) {
        enter_head(a, ssa_div(item, pieces));
        a->piece = ssa_rem(item, pieces);
        SSA_FOR (key, a->zero, a->keys, 1)
            for (int output = KEY; output <= VALUE; output++) clear_position(a, &a->outputs[output], key);
        SSA_FOR (query, ssa_mul(a->piece, BLOCK_QUERIES), a->queries, pieces * BLOCK_QUERIES) {
            enter_queries(a, query, OUTPUT + 1);
            differentiate_queries(a, &slopes);
        }
    }
}

static void plan_backward(Arena *arena, Kernel *kernel, const Target *target) {
    plan_heads(kernel, target, 5);
    kernel->extent = sym_scale(kernel->extent, pieces_of(kernel));
}

const Routine attention_backward_routine = {"attention_backward", false, plan_backward, generate_backward,
                                            .loop_of = loop_of_batch};
