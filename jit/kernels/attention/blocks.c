// The walk over heads, blocks and strips, which leaves out the keys that are hidden.
#include <math.h>

#include "jit/kernels/attention/attention.h"

// Measured on Zen 5, with AVX-512 and with AVX2. Causal strips are shorter, to skip more.
enum {
    BLOCK_QUERIES = 256,
    FEWEST_KEYS = 64,
    MOST_KEYS = 256,
    STRIP = 48,
    CAUSAL_STRIP = 16,
    STRIP_UNIT = 8
};
enum { SOFTMAX_CYCLES = 8, ROW_CYCLES = 20 }; // for a vector of scores; to move a row, for each product

static const MemRef *inputs_of(const Kernel *kernel) {
    return kernel->statements.items[0]->inputs.items;
}

// The room for a part of a length, which has at most `most`.
static int64_t room_for(const Sym *length, int64_t most) {
    return round_up(MAX(1, MIN(most, sym_resolve(length)->range.high)), STRIP_UNIT);
}

// The backward kernel holds five matrices of a block of keys, which get a third of L2.
static int64_t block_keys(const Target *target, sj_dtype dtype, const Sym *width) {
    int64_t keys = MOST_KEYS, bytes = 5 * attention_width_bound(width) * (int64_t)sj_dtype_size(dtype);
    while (keys > FEWEST_KEYS && 3 * keys * bytes > target->core.l2_bytes) keys /= 2;
    return keys;
}

// `skips` says that products often end early.
static Columns columns_for(const Kernel *kernel, const Target *target, const Sym *total, bool skips) {
    sj_dtype dtype = inputs_of(kernel)[QUERY].access.buffer->dtype;
    Tile tile = outer_tiles.fit(target, dtype, STRIP, room_for(total, MOST_KEYS));
    tile.unrolls = kernel->cost.work > WORK_WORTH_UNROLLING;
    int64_t width = tile_width(tile), last = sym_is_constant(total) ? total->hint.integer % width : 0;
    if (skips || !sym_is_constant(total)) last = width / 2;
    return (Columns){tile, last > 0 ? outer_tiles.fit(target, dtype, STRIP, last) : tile};
}

const Sym *query_blocks(const Kernel *kernel, int64_t pieces) {
    const Sym *queries = kernel->sizes.at[POSITION];
    return sym_scale(sym_ceil_div(queries, pieces * room_for(queries, BLOCK_QUERIES)), pieces);
}

void plan_heads(Kernel *kernel, const Target *target, int products) {
    const Sym *const *sizes = kernel->sizes.at, *keys = inputs_of(kernel)[KEY].sizes.at[POSITION];
    kernel->extent = sym_mul(sizes[BATCH], sizes[HEAD]);
    kernel->granule = 1;
    const Sym *scores = sym_mul(kernel->extent, sym_mul(sizes[POSITION], keys));
    kernel->flops = sym_mul(scores, sym_scale(sizes[FEATURE], 2 * products));
    Tile tile = columns_for(kernel, target, keys, false).tile;
    double multiplying = multiplying_cycles(tile, sizes[POSITION]->hint.integer, keys->hint.integer,
                                            sizes[FEATURE]->hint.integer);
    double moving = (double)(sizes[POSITION]->hint.integer * ROW_CYCLES);
    kernel->cost.work = (double)kernel->extent->hint.integer * products * (multiplying + moving) +
                        (double)scores->hint.integer / tile.lanes * SOFTMAX_CYCLES;
}

int loop_of_batch(const Statement *statement, int memref, int dim) {
    return dim == 0 ? 0 : -1;
}

Attention begin_attention(Emitter *e, int operands) {
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *inputs = statement->inputs.items;
    const Sym *queries = inputs[QUERY].sizes.at[POSITION], *keys = inputs[KEY].sizes.at[POSITION],
              *width = inputs[QUERY].sizes.at[FEATURE];
    bool drops = statement->node->args.count > operands + 2;
    Attention a = {e,
                   inputs,
                   statement->outputs.items,
                   drops ? &inputs[operands] : NULL,
                   statement->inputs.count > operands + drops ? &inputs[operands + drops] : NULL,
                   value_is(LAST(statement->node->args), true)};
    e->f->is_hot = true;
    a.by_key = columns_for(e->kernel, e->target, keys, a.is_causal || a.mask);
    a.by_feature = columns_for(e->kernel, e->target, width, false);
    a.dtype = a.by_key.tile.dtype;
    a.vector = (SsaType){register_element(a.dtype), a.by_key.tile.lanes};
    a.may_skip = (a.is_causal || a.mask) && (!sym_is_constant(keys) || keys->hint.integer > a.vector.lanes);
    a.has_tail = !sym_is_constant(keys) || keys->hint.integer % a.vector.lanes != 0;
    a.most =
        (Blocking){room_for(queries, BLOCK_QUERIES), room_for(queries, a.is_causal ? CAUSAL_STRIP : STRIP),
                   round_up(room_for(keys, block_keys(e->target, a.dtype, width)), tile_width(a.by_key.tile)),
                   attention_width_bound(width)};
    a.zero = a.piece = number(&a, 0);
    a.query_total = emit_sym(e, queries), a.key_total = emit_sym(e, keys), a.width = emit_sym(e, width);
    a.scale = ssa_read(scalar_of(a.vector.element), emit_base(e, &inputs[SCALE].access), NULL);
    a.packed_keys = reserve_panels(&a, a.by_key, a.most.keys, a.most.width);
    a.scores = reserve_scores(&a);
    return a;
}

void enter_head(Attention *a, Ref index) {
    Ref heads = ssa_max(emit_sym(a->e, a->inputs[QUERY].sizes.at[HEAD]), 1);
    a->batch = ssa_div(index, heads);
    a->head = ssa_rem(index, heads);
}

void enter_queries(Attention *a, Ref block, Ref blocks) {
    Ref length = ssa_mul(ssa_ceil_div(a->query_total, ssa_mul(blocks, STRIP_UNIT)), STRIP_UNIT);
    a->queries =
        part_of((Interval){a->zero, a->query_total}, ssa_min(ssa_mul(block, length), a->query_total), length);
    if (a->may_skip) a->queries_sum = ssa_add(sum_of_rows(a, &a->inputs[QUERY], a->queries), a->scale);
}

void skip_only_if_finite(Attention *a, Ref x) {
    if (a->may_skip) a->queries_sum = ssa_add(a->queries_sum, x);
}

// The block's keys that causality leaves to the queries before `end`, in whole vectors.
static Ref keys_before(const Attention *a, Ref end) {
    if (!a->is_causal || !a->may_skip) return a->keys.count;
    Ref past = ssa_and(ssa_add(ssa_sub(end, a->keys.first), a->vector.lanes - 1), -a->vector.lanes);
    return ssa_select(a->skips, ssa_min(ssa_max(past, 0), a->keys.count), a->keys.count);
}

Ref enter_keys(Attention *a, Ref first) {
    a->keys = part_of((Interval){a->zero, a->key_total}, first, number(a, a->most.keys));
    if (!a->may_skip) return a->keys.count;
    Ref sum = a->queries_sum;
    for (int input = KEY; input <= VALUE; input++)
        sum = ssa_add(sum, sum_of_rows(a, &a->inputs[input], a->keys));
    a->skips = ssa_not(ssa_any(ssa_not(ssa_lt(ssa_abs(sum), HUGE_VAL))));
    return keys_before(a, end_of(a->queries));
}

Ref strip_length(const Attention *a) {
    return even_chunk(a->queries.count, a->most.strip, STRIP_UNIT);
}

// The first vector of keys that the mask lets some query of the strip see, and the end of the last.
typedef struct Sight {
    const Attention *a;
    Mutable *from, *below;
} Sight;

static void look_at_keys(void *context, Ref key, Lanes lanes) {
    const Sight *sight = context;
    const Attention *a = sight->a;
    Mutable *is_seen = ssa_mutable(ssa_real(a->e->f, (SsaType){I1, lanes.count}, 0));
    SSA_FOR (row, a->zero, sym_is(a->mask->access.strides.at[POSITION], 0) ? number(a, 1) : a->strip.count, 1)
        ssa_set(is_seen,
                ssa_or(ssa_get(is_seen), ssa_ne(read_like_scores(a, a->mask, row, key, lanes), -HUGE_VAL)));
    Ref counts = ssa_any(lanes.valid ? ssa_and(ssa_get(is_seen), lanes_mask(lanes)) : ssa_get(is_seen));
    ssa_set(sight->from, ssa_select(counts, ssa_min(ssa_get(sight->from), key), ssa_get(sight->from)));
    ssa_set(sight->below, ssa_select(counts, ssa_add(key, lanes.count), ssa_get(sight->below)));
}

void enter_strip(Attention *a, Ref first) {
    a->strip = part_of((Interval){a->zero, a->queries.count}, first, strip_length(a));
    a->seen = (Interval){a->zero, keys_before(a, query_at(a, a->strip.count))};
    if (!a->mask || !a->may_skip) return;
    Sight sight = {a, ssa_mutable(a->seen.count), ssa_mutable(a->zero)};
    sweep_keys(a, a->seen, look_at_keys, &sight);
    Ref below = ssa_select(a->skips, ssa_min(ssa_get(sight.below), a->seen.count), a->seen.count);
    Ref from = ssa_select(a->skips, ssa_min(ssa_get(sight.from), below), 0);
    a->seen = (Interval){from, ssa_sub(below, from)};
}
