// The walk over heads and over blocks of queries and keys, which leaves out the keys that are hidden.
#include <math.h>

#include "jit/kernels/attention/attention.h"
#include "jit/kernels/pointwise.h"

enum { CAUSAL_BLOCK_KEYS = 48, BLOCK_KEYS = 128 }; // causal blocks are smaller, to skip more
enum { SOFTMAX_CYCLES = 12 };                      // for a vector of scores

static Tile tile_for(const Kernel *kernel, const Target *target) {
    sj_dtype dtype = kernel->statements.items[0]->outputs.items[0].access.buffer->dtype;
    const Sym *queries = kernel->sizes.at[POSITION];
    int64_t columns = BLOCK_QUERIES;
    while (sym_is_constant(queries) && columns / 2 >= MAX(1, queries->hint.integer)) columns /= 2;
    return outer_tiles.fit(target, dtype, BLOCK_KEYS, columns);
}

void plan_heads(Kernel *kernel, const Target *target, int products) {
    const Sym *const *sizes = kernel->sizes.at;
    const Sym *keys = kernel->statements.items[0]->inputs.items[KEY].sizes.at[POSITION];
    kernel->extent = sym_mul(sizes[BATCH], sizes[HEAD]);
    kernel->granule = 1;
    const Sym *scores = sym_mul(kernel->extent, sym_mul(sizes[POSITION], keys));
    kernel->flops = sym_mul(scores, sym_scale(sizes[FEATURE], 2 * products));
    Tile tile = tile_for(kernel, target);
    double multiplying = multiplying_cycles(tile, keys->hint.integer, sizes[POSITION]->hint.integer,
                                            sizes[FEATURE]->hint.integer);
    kernel->cost.work = (double)kernel->extent->hint.integer * products * multiplying +
                        (double)scores->hint.integer / tile.lanes * SOFTMAX_CYCLES;
}

int loop_of_batch(const Statement *statement, int memref, int dim) {
    return dim == 0 ? 0 : -1;
}

Attention begin_attention(Emitter *e, int operands) {
    const Statement *statement = e->kernel->statements.items[0];
    const MemRef *inputs = statement->inputs.items;
    bool drops = statement->node->args.count > operands + 2;
    Attention a = {e,
                   inputs,
                   statement->outputs.items,
                   drops ? &inputs[operands] : NULL,
                   statement->inputs.count > operands + drops ? &inputs[operands + drops] : NULL,
                   value_is(LAST(statement->node->args), true),
                   tile_for(e->kernel, e->target)};
    e->f->is_hot = true;
    a.tile.unrolls = e->kernel->cost.work > WORK_WORTH_UNROLLING;
    a.vector = (SsaType){register_element(a.tile.dtype), a.tile.lanes};
    a.columns = tile_width(a.tile);
    INVARIANT(BLOCK_QUERIES % a.columns == 0);
    a.room = round_up(attention_width_bound(inputs[QUERY].sizes.at[FEATURE]), a.tile.rows);
    a.block_keys = a.is_causal ? CAUSAL_BLOCK_KEYS : BLOCK_KEYS;
    // An odd number of cache lines puts the rows of a panel in all the sets of a cache.
    a.pitch = operands == GRAD ? a.columns : BLOCK_QUERIES + CACHE_LINE / element_bytes(a.vector.element);
    a.zero = a.piece = number(&a, 0);
    a.queries = emit_sym(e, inputs[QUERY].sizes.at[POSITION]);
    a.keys = emit_sym(e, inputs[KEY].sizes.at[POSITION]);
    a.width = emit_sym(e, inputs[QUERY].sizes.at[FEATURE]);
    a.scale = ssa_read(scalar_of(a.vector.element), emit_base(e, &inputs[SCALE].access), NULL);
    a.packed_queries = reserve(&a, a.room, BLOCK_QUERIES);
    a.scores = reserve(&a, a.block_keys, a.pitch);
    a.staging = reserve(&a, MAX(a.block_keys, a.columns), a.columns);
    if (a.kept) a.packed_kept = reserve(&a, a.block_keys, a.columns);
    if (a.mask) a.packed_mask = reserve(&a, a.block_keys, a.columns);
    return a;
}

void enter_head(Attention *a, Ref index) {
    Ref heads = ssa_max(emit_sym(a->e, a->inputs[QUERY].sizes.at[HEAD]), 1);
    a->batch = ssa_div(index, heads);
    a->head = ssa_rem(index, heads);
}

// For each lane, the first key that the mask lets some query of the block see, and the one after the last.
typedef struct Sight {
    const Attention *a;
    Mutable *from, *below;
} Sight;

static void look_at_keys(void *context, Ref key, Lanes lanes) {
    const Sight *sight = context;
    const Attention *a = sight->a;
    Mutable *is_seen = ssa_mutable(ssa_real(a->e->f, (SsaType){I1, lanes.count}, 0));
    SSA_FOR (query, a->zero, sym_is(a->mask->access.strides.at[POSITION], 0) ? number(a, 1) : a->query_count,
             1) {
        Panel row = head_matrix(a, a->mask, ssa_add(a->first_query, query), key);
        ssa_set(is_seen,
                ssa_or(ssa_get(is_seen),
                       ssa_ne(read_lanes(row.start, a->tile.dtype, lanes, row.along, NULL), -HUGE_VAL)));
    }
    Ref places = ssa_add(ssa_lane_index(a->e->f, (SsaType){I64, lanes.count}), key);
    Ref counts = ssa_and(ssa_get(is_seen), ssa_lt(places, a->keys));
    ssa_set(sight->from, ssa_select(counts, ssa_min(ssa_get(sight->from), places), ssa_get(sight->from)));
    ssa_set(sight->below, ssa_select(counts, ssa_add(places, 1), ssa_get(sight->below)));
}

// Narrows the range of keys to those that causality and the mask let some query of the block see.
static void find_seen_keys(Attention *a) {
    if (a->is_causal) a->keys_below = ssa_min(a->keys, ssa_add(a->first_query, a->query_count));
    if (!a->mask) return;
    int lanes = a->tile.lanes;
    Sight sight = {a, ssa_mutable(ssa_splat(a->keys, lanes)), ssa_mutable(ssa_splat(a->zero, lanes))};
    SSA_FOR (key, a->zero, a->keys_below, lanes)
        look_at_keys(&sight, key, (Lanes){lanes, part_length(a->keys, key, lanes)});
    a->keys_below =
        ssa_min(a->keys_below, fold_lanes(ssa_get(sight.below), op_named("aten.maximum"), SJ_I64));
    a->keys_from = ssa_min(a->keys_below, fold_lanes(ssa_get(sight.from), op_named("aten.minimum"), SJ_I64));
}

static Ref all_finite(Ref vector) {
    return ssa_not(ssa_any(ssa_not(ssa_lt(ssa_abs(vector), HUGE_VAL))));
}

// Whether all that the hidden keys' weights of 0 would meet is finite. `inputs` is the number of the
// kernel's.
static Ref may_skip(const Attention *a, int inputs) {
    Ref later = a->is_causal ? ssa_min(a->first_query, a->keys_below) : a->keys_below, sum = a->scale;
    for (int input = QUERY; input < inputs; input++) {
        const MemRef *memref = &a->inputs[input];
        if (input == KEY || input == VALUE)
            sum = ssa_add(sum, ssa_add(sum_of_rows(a, memref, a->zero, a->keys_from),
                                       sum_of_rows(a, memref, later, a->keys)));
        else if (input != SCALE)
            sum =
                ssa_add(sum, sum_of_rows(a, memref, a->first_query, ssa_add(a->first_query, a->query_count)));
    }
    return all_finite(sum);
}

void enter_queries(Attention *a, Ref first, int inputs) {
    a->first_query = first;
    a->query_count = part_length(a->queries, first, BLOCK_QUERIES);
    pack_queries(a, &a->inputs[QUERY], a->width, a->packed_queries, a->room);
    a->keys_from = a->zero, a->keys_below = a->keys;
    if (!a->is_causal && !a->mask) return;
    find_seen_keys(a);
    Mutable *skips = ssa_mutable(ssa_ne(a->zero, 0));
    SSA_IF (ssa_lt(ssa_sub(a->keys_below, a->keys_from), ssa_add(a->keys, (int)a->is_causal)))
        ssa_set(skips, may_skip(a, inputs));
    a->skips = ssa_get(skips);
    a->keys_from = ssa_select(a->skips, a->keys_from, 0);
    a->keys_below = ssa_select(a->skips, a->keys_below, a->keys);
}

Ref enter_keys(Attention *a, Ref first) {
    a->first_key = first;
    a->key_count = part_length(a->keys_below, first, a->block_keys);
    if (!a->is_causal) return a->zero;
    return ssa_select(a->skips, ssa_and(ssa_max(ssa_sub(first, a->first_query), 0), -a->columns), 0);
}
