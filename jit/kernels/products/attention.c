// Attention and its gradient, with no more of the scores in memory than one block in the thread's scratch.
//
//     for each block of queries                    packed as panels, a query to a lane
//         for each block of keys that it sees      read in place, as the tile's left operand
//             for each panel that sees them
//                 scores = keys x panel            so softmax runs down the lanes, never across them
//                 sums += values' x weights
//         transpose the sums into the result
//
// In the forward kernel, threads share the blocks of queries. In the backward kernel they share the heads,
// since all the queries of a head add to the gradients of its keys; if there are few heads, lowering splits
// each into pieces with sums of their own. So the result does not depend on the number of threads.
//
// A hidden key has a weight of 0, and 0 times infinity is NaN. Tiles are skipped only where all that they
// would multiply is finite, so that results do not depend on the size of a tile.
#include <math.h>

#include "jit/kernels/math.h"
#include "jit/kernels/pointwise.h"
#include "jit/kernels/products/product.h"
#include "jit/kernels/routines.h"

enum { CAUSAL_BLOCK_KEYS = 48, BLOCK_KEYS = 128 };          // causal blocks are smaller, to skip more
enum { SOFTMAX_CYCLES = 12 };                               // for a vector of scores
enum { BATCH, HEAD, POSITION, FEATURE, PIECE };             // dimensions
enum { QUERY, KEY, VALUE, SCALE, GRAD, LOGSUMEXP, OUTPUT }; // inputs; then what dropout keeps, and a mask

typedef struct Attention {
    Emitter *e;
    const MemRef *inputs, *outputs, *kept, *mask; // the last two may be NULL
    bool is_causal;
    Tile tile;
    SsaType vector;
    int64_t columns; // of a panel
    int64_t room;    // rows of a panel: enough for the width, in whole tiles
    int64_t block_keys;
    int64_t pitch; // of a block of scores: one panel going forward, and all of them going back
    Ref zero, queries, keys, width, scale;
    Ref packed_queries, scores, packed_kept, packed_mask, staging;

    Ref batch, head, piece;
    Ref first_query, query_count, first_key, key_count;
    Ref skips, keys_from,
        keys_below; // whether the block of queries leaves out hidden keys, and which it takes
} Attention;

static Tile tile_for(const Kernel *kernel, const Target *target) {
    sj_dtype dtype = kernel->statements.items[0]->outputs.items[0].access.buffer->dtype;
    const Sym *queries = kernel->sizes.at[POSITION];
    int64_t columns = BLOCK_QUERIES;
    while (sym_is_constant(queries) && columns / 2 >= MAX(1, queries->hint.integer)) columns /= 2;
    return outer_tiles.fit(target, dtype, BLOCK_KEYS, columns);
}

static Ref number(const Attention *a, int64_t value) {
    return ssa_index(a->e->f, value);
}

static Ref filled(const Attention *a, double value) {
    return ssa_real(a->e->f, a->vector, value);
}

// Scratch

static Ref reserve(const Attention *a, int64_t rows, int64_t columns) {
    return emit_scratch(a->e, round_up(rows, a->tile.rows) * columns * element_bytes(a->vector.element));
}

static Ref cell(const Attention *a, Ref start, Ref row, int64_t pitch, Ref column) {
    return ssa_at(ssa_at(start, column, a->vector.element), ssa_mul(row, pitch), a->vector.element);
}

static Ref load(const Attention *a, Ref address) {
    return ssa_load(a->vector, address, NULL);
}

// Of panels that each have `rows` rows, the one that starts at `column`.
static Ref panel_at(const Attention *a, Ref panels, int64_t rows, Ref column) {
    return ssa_at(panels, ssa_mul(column, rows), a->vector.element);
}

static void fill(const Attention *a, Ref start, Ref count, double value) {
    SSA_FOR (i, a->zero, count, a->tile.lanes)
        ssa_store(filled(a, value), ssa_at(start, i, a->vector.element), NULL);
}

static void clear_panels(const Attention *a, Ref panels) {
    SSA_FOR (panel, a->zero, a->query_count, a->columns)
        fill(a, panel_at(a, panels, a->room, panel), ssa_mul(a->width, a->columns), 0);
}

// Operands

static Ref stride_of(const Attention *a, const MemRef *memref, int dim) {
    return dim < memref->sizes.rank ? emit_sym(a->e, memref->access.strides.at[dim]) : a->zero;
}

// The current head's matrix from an element on, with its positions across.
static Panel matrix_at(const Attention *a, const MemRef *memref, Ref position, Ref feature) {
    Ref start = emit_base(a->e, &memref->access), index[] = {a->batch, a->head, position, feature, a->piece};
    for (int d = 0; d < COUNT_OF(index); d++)
        start = ssa_at(start, ssa_mul(index[d], stride_of(a, memref, d)),
                       memory_element(memref->access.buffer->dtype));
    return (Panel){start, stride_of(a, memref, POSITION), stride_of(a, memref, FEATURE)};
}

static Ref part_length(Ref total, Ref first, int64_t most) {
    return ssa_min(ssa_sub(total, first), most);
}

static void pack(const Attention *a, Panel from, Ref count, Ref depth, Ref to) {
    emit_pack(a->tile, a->tile.dtype, from, count, depth, to, number(a, a->columns));
}

// The block's rows of `memref`, a query to a lane.
static void pack_queries(const Attention *a, const MemRef *memref, Ref depth, Ref panels, int64_t rows) {
    SSA_FOR (panel, a->zero, a->query_count, a->columns)
        pack(a, matrix_at(a, memref, ssa_add(a->first_query, panel), a->zero),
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

// Moves the staging area to a panel's worth of features of `memref`. To add, those must be contiguous.
static void write_staged(const Attention *a, const MemRef *memref, Ref first, Ref count, Ref feature,
                         bool adds) {
    SSA_FOR (i, a->zero, count, 1)
        sweep_row(&(Row){a, matrix_at(a, memref, ssa_add(first, i), feature),
                         cell(a, a->staging, i, a->columns, a->zero), adds},
                  part_length(a->width, feature, a->columns), write_elements);
}

// Undoes pack_queries.
static void unpack_queries(const Attention *a, Ref panels, const MemRef *memref) {
    SSA_FOR (panel, a->zero, a->query_count, a->columns) {
        Ref count = part_length(a->query_count, panel, a->columns);
        SSA_FOR (feature, a->zero, a->width, a->columns) {
            Ref sums = cell(a, panel_at(a, panels, a->room, panel), feature, a->columns, a->zero);
            pack(a, (Panel){sums, number(a, a->columns), number(a, 1)},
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

// A vector that is finite only if these rows of `memref` are.
static Ref checksum(const Attention *a, const MemRef *memref, Ref first, Ref below) {
    Mutable *total = ssa_mutable(filled(a, 0));
    SSA_FOR (position, first, below, 1) {
        Row row = {a, matrix_at(a, memref, position, a->zero), .sum = ssa_mutable(filled(a, 0))};
        sweep_row(&row, memref->sizes.rank > FEATURE ? a->width : number(a, 1), sum_elements);
        ssa_set(total, ssa_add(ssa_get(total), ssa_get(row.sum)));
    }
    return ssa_get(total);
}

static Ref all_finite(Ref vector) {
    return ssa_not(ssa_any(ssa_not(ssa_lt(ssa_abs(vector), HUGE_VAL))));
}

// Scores

static Attention begin_attention(Emitter *e, int operands) {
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

static void enter_head(Attention *a, Ref index) {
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
        Panel row = matrix_at(a, a->mask, ssa_add(a->first_query, query), key);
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

// Whether all that the hidden keys' weights of 0 would meet is finite. `inputs` is the number of the
// kernel's.
static Ref may_skip(const Attention *a, int inputs) {
    Ref later = a->is_causal ? ssa_min(a->first_query, a->keys_below) : a->keys_below, sum = a->scale;
    for (int input = QUERY; input < inputs; input++) {
        const MemRef *memref = &a->inputs[input];
        if (input == KEY || input == VALUE)
            sum = ssa_add(sum, ssa_add(checksum(a, memref, a->zero, a->keys_from),
                                       checksum(a, memref, later, a->keys)));
        else if (input != SCALE)
            sum = ssa_add(sum, checksum(a, memref, a->first_query, ssa_add(a->first_query, a->query_count)));
    }
    return all_finite(sum);
}

static void enter_queries(Attention *a, Ref first, int inputs) {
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

// Moves to the block of keys that starts at `first`. Returns the first panel of queries that sees any of
// them.
static Ref enter_keys(Attention *a, Ref first) {
    a->first_key = first;
    a->key_count = part_length(a->keys_below, first, a->block_keys);
    if (!a->is_causal) return a->zero;
    return ssa_select(a->skips, ssa_and(ssa_max(ssa_sub(first, a->first_query), 0), -a->columns), 0);
}

static Ref score_at(const Attention *a, Ref block, Ref key, Ref panel, Ref lane) {
    return cell(a, block, key, a->pitch, a->pitch == a->columns ? lane : ssa_add(panel, lane));
}

// block[key, panel] = the keys' rows of `memref` x a panel of `panels`.
static void multiply_keys(const Attention *a, const MemRef *memref, Ref panels, Ref panel, Ref block) {
    emit_multiply(a->tile, (Multiplication){matrix_at(a, memref, a->first_key, a->zero),
                                            (Panel){panel_at(a, panels, a->room, panel), number(a, 1),
                                                    number(a, a->columns)},
                                            score_at(a, block, a->zero, panel, a->zero), number(a, a->pitch),
                                            a->key_count, a->width, a->zero});
}

// A panel of `panels` += the keys' rows of `memref`, transposed, x block[key, panel].
static void sum_over_keys(const Attention *a, const MemRef *memref, Ref block, Ref panel, Ref panels) {
    emit_multiply(a->tile, (Multiplication){flipped(matrix_at(a, memref, a->first_key, a->zero)),
                                            (Panel){score_at(a, block, a->zero, panel, a->zero), number(a, 1),
                                                    number(a, a->pitch)},
                                            panel_at(a, panels, a->room, panel), number(a, a->columns),
                                            a->width, a->key_count, number(a, 1)});
}

// The block's part of a tensor of the scores' sizes, a query to a lane.
static void pack_like_scores(const Attention *a, const MemRef *memref, Ref panel, Ref to) {
    emit_pack(a->tile, memref->access.buffer->dtype,
              matrix_at(a, memref, ssa_add(a->first_query, panel), a->first_key),
              part_length(a->query_count, panel, a->columns), a->key_count, to, number(a, a->columns));
}

static void prepare_scores(const Attention *a, Ref panel) {
    multiply_keys(a, &a->inputs[KEY], a->packed_queries, panel, a->scores);
    if (a->kept) pack_like_scores(a, a->kept, panel, a->packed_kept);
    if (a->mask) pack_like_scores(a, a->mask, panel, a->packed_mask);
}

// `x`, or 0 where dropout drops this key's weight.
static Ref if_kept(const Attention *a, Ref x, Ref key, Ref lane) {
    return a->kept ? ssa_mul(x, load(a, cell(a, a->packed_kept, key, a->columns, lane))) : x;
}

// Of one key of the block, for the vector of queries that starts at `lane` of a prepared panel.
static Ref score(const Attention *a, Ref key, Ref panel, Ref lane) {
    Ref query = ssa_add(panel, lane);
    Ref x = ssa_mul(load(a, score_at(a, a->scores, key, panel, lane)), a->scale);
    if (a->mask) x = ssa_add(x, load(a, cell(a, a->packed_mask, key, a->columns, lane)));
    if (!a->is_causal) return x;
    Ref lead = ssa_add(ssa_sub(a->first_key, ssa_add(a->first_query, query)), key);
    Ref is_hidden = ssa_lt(ssa_lane_index(a->e->f, (SsaType){I32, a->tile.lanes}), ssa_convert(lead, I32));
    return ssa_select(is_hidden, -HUGE_VAL, x);
}

// Forward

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
        Ref x = score(a, key, panel, lane);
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
    Panel to = matrix_at(a, memref, ssa_add(a->first_query, query), a->zero);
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

// Backward

// Scratch for the backward kernel. `of_queries` and `of_scores` hold the gradients of the queries and the
// scores.
typedef struct Slopes {
    Ref packed_grads, logsumexps, drifts, of_queries; // a query to a lane
    Ref query_rows, grad_rows;                        // a feature to a lane
    Ref of_scores;
} Slopes;

static void pack_features(const Attention *a, const MemRef *memref, Ref panels) {
    SSA_FOR (feature, a->zero, a->width, a->columns)
        pack(a, flipped(matrix_at(a, memref, a->first_query, feature)),
             part_length(a->width, feature, a->columns), a->query_count,
             panel_at(a, panels, BLOCK_QUERIES, feature));
}

// The keys' rows of `memref` += block[key, queries from `first` on] x those rows of `panels`.
static void sum_over_queries(const Attention *a, Ref block, Ref first, Ref panels, const MemRef *memref) {
    INVARIANT(sym_is(memref->access.strides.at[FEATURE], 1) || sym_is(memref->sizes.at[FEATURE], 1));
    Panel left = {ssa_at(block, first, a->vector.element), number(a, a->pitch), number(a, 1)};
    const Sym *width = memref->sizes.at[FEATURE];
    bool is_direct = sym_exact_div(width, sym_int(width->table, a->columns));
    SSA_FOR (feature, a->zero, a->width, a->columns) {
        Ref right = cell(a, panel_at(a, panels, BLOCK_QUERIES, feature), first, a->columns, a->zero);
        Panel to = is_direct ? matrix_at(a, memref, a->first_key, feature)
                             : (Panel){a->staging, number(a, a->columns)};
        emit_multiply(a->tile, (Multiplication){left, (Panel){right, number(a, 1), number(a, a->columns)},
                                                to.start, to.across, a->key_count,
                                                ssa_sub(a->query_count, first), number(a, is_direct)});
        if (!is_direct) write_staged(a, memref, a->first_key, a->key_count, feature, true);
    }
}

// Turns scores into weights, and the gradients of the weights into the gradients of the unscaled scores.
static void through_softmax(const Attention *a, const Slopes *slopes, Ref panel, Ref lane) {
    Ref query = ssa_add(panel, lane),
        logsumexp = load(a, ssa_at(slopes->logsumexps, query, a->vector.element)),
        drift = load(a, ssa_at(slopes->drifts, query, a->vector.element));
    SSA_FOR (key, a->zero, a->key_count, 1) {
        Ref weight = math_exp(ssa_sub(score(a, key, panel, lane), logsumexp));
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
            for (int output = KEY; output <= VALUE; output++)
                sweep_row(&(Row){a, matrix_at(a, &a->outputs[output], key, a->zero)}, a->width,
                          write_elements);
        SSA_FOR (query, ssa_mul(a->piece, BLOCK_QUERIES), a->queries, pieces * BLOCK_QUERIES) {
            enter_queries(a, query, OUTPUT + 1);
            differentiate_queries(a, &slopes);
        }
    }
}

// Profiles count the products of hidden keys too, as they would for the composition.
static void plan_heads(Kernel *kernel, const Target *target, int products) {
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

static void plan_forward(Arena *arena, Kernel *kernel, const Target *target) {
    plan_heads(kernel, target, 2);
    kernel->extent = sym_mul(kernel->extent, sym_ceil_div(kernel->sizes.at[POSITION], BLOCK_QUERIES));
}

static void plan_backward(Arena *arena, Kernel *kernel, const Target *target) {
    plan_heads(kernel, target, 5);
    kernel->extent = sym_scale(kernel->extent, pieces_of(kernel));
}

static int loop_of_batch(const Statement *statement, int memref, int dim) {
    return dim == 0 ? 0 : -1;
}

const Routine attention_routine = {"attention", false, plan_forward, generate_forward,
                                   .loop_of = loop_of_batch};
const Routine attention_backward_routine = {"attention_backward", false, plan_backward, generate_backward,
                                            .loop_of = loop_of_batch};
