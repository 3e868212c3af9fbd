// Prefetching between a product's tiles.
//
// A tile makes few memory accesses, while packing and epilogues stall on memory. So before each tile the
// generator prefetches a part of what those will read next.
#include "jit/kernels/products/block.h"

enum { LEAST_DEPTH_AHEAD = 64, LEAST_PANELS_AHEAD = 4 };

// Prefetches `lines` rows of `from`, of `length` contiguous elements each.
static void prefetch(const Block *b, Panel from, sj_dtype dtype, Ref lines, Ref length) {
    Element element = memory_element(dtype);
    SSA_FOR (line, b->zero, lines, 1)
        SSA_FOR (i, b->zero, length, CACHE_LINE / element_bytes(element))
            ssa_prefetch(
                ssa_at(ssa_at(from.start, ssa_mul(listed(from.across_list, line), from.across), element), i,
                       element));
}

static void prefetch_epilogue(const Block *b, Interval strip, Ref first_column) {
    Emitter *e = b->at.e;
    const Schedule *s = b->s;
    SCRATCH_ARENA(scratch);
    Accesses accesses = epilogue_accesses(scratch, e->kernel);
    FOR_EACH (entry, accesses) {
        const Access *access = *entry;
        if (!sym_is(access->strides.at[s->right.dim], 1) || sym_is(access->strides.at[s->left.dim], 0))
            continue;
        Ref pitch = emit_sym(e, access->strides.at[s->left.dim]);
        Ref list = rows_from(b, &s->left, strip.first);
        Ref start = ssa_at(matrix_start(b, access),
                           ssa_add(ssa_mul(list ? b->zero : strip.first, pitch), first_column),
                           memory_element(access->buffer->dtype));
        prefetch(b, (Panel){start, pitch, .across_list = list}, access->buffer->dtype, strip.count,
                 number(b, tile_width(s->tile)));
    }
}

// The prefetch of `count` rows or columns of a slab is spread over `turns` calls. This emits the part for
// call number `turn`.
static void prefetch_share(const Block *b, Panel next, Ref count, Ref turn, Ref turns) {
    const Schedule *s = b->s;
    Element element = memory_element(s->product.dtype);
    bool is_along = next.along == b->one && !next.along_list;
    int64_t unit = is_along ? CACHE_LINE / element_bytes(element) : 1;
    Ref share = ssa_mul(ssa_ceil_div(b->slab.steps.count, ssa_mul(turns, unit)), unit),
        k = ssa_mul(turn, share);
    Ref depth = ssa_min(ssa_sub(b->slab.steps.count, k), share);
    if (next.along_list)
        next.along_list = ssa_at(next.along_list, k, I64);
    else
        next.start = ssa_at(next.start, ssa_mul(k, next.along), element);
    if (is_along)
        prefetch(b, next, s->product.dtype, count, depth);
    else if (next.across == b->one && !next.across_list)
        prefetch(b, flipped(next), s->product.dtype, depth, count);
}

static bool outgrows_cache(const Block *b, int64_t elements) {
    return elements * element_bytes(b->element) >= 2 * b->at.e->target->large_bytes;
}

// Prefetches the right side's panel at the same column of the next slab, or after the last slab, of the next
// block.
static void prefetch_right(const Block *b, const Strip *strip, Ref column) {
    const Schedule *s = b->s;
    Panel next = in_place(b, &s->right, ssa_add(b->columns.first, column));
    Ref further =
        ssa_select(b->slab.is_last,
                   ssa_sub(ssa_mul(b->columns.count, next.across), ssa_mul(b->slab.steps.first, next.along)),
                   ssa_mul(b->slab.steps.count, next.along));
    next.start = ssa_at(next.start, further, memory_element(s->product.dtype));
    prefetch_share(b, next, number(b, tile_width(s->tile)),
                   ssa_div(ssa_sub(strip->rows.first, b->rows.first), s->strip),
                   ssa_max(ssa_ceil_div(b->rows.count, s->strip), 1));
}

// Nothing is prefetched where memory bandwidth is the limit anyway, since it would only add instructions.
void prefetch_ahead(const Block *b, const Strip *strip, Ref column) {
    const Schedule *s = b->s;
    int64_t width = tile_width(s->tile), rows = s->left.size->hint.integer,
            columns = s->right.size->hint.integer, depth = s->product.depth->hint.integer;
    if (s->tile.kind != &outer_tiles || s->product.is_gathered || schedule_streams(s) ||
        depth < LEAST_DEPTH_AHEAD)
        return;
    if (outgrows_cache(b, rows * columns)) {
        if (!s->sweeps_left && !b->direct) {
            SSA_IF (b->slab.is_last) prefetch_epilogue(b, strip->rows, ssa_add(b->columns.first, column));
        }
        Panel sums = sums_at(b, strip, column);
        SSA_IF (ssa_gt(b->slab.steps.first, b->direct ? -1 : 0))
            prefetch(b, flipped(sums), s->tile.dtype, strip->rows.count, number(b, width));
    }
    if (s->prefetches_right) prefetch_right(b, strip, column);
    if (!outgrows_cache(b, rows * depth) || columns < LEAST_PANELS_AHEAD * width) return;
    int64_t together = rows_packed_together(s);
    Ref turns = ssa_max(ssa_ceil_div(b->columns.count, width), 1);
    Ref strips_before = ssa_div(ssa_sub(strip->rows.first, strip->packed.first), s->strip);
    Ref first = ssa_add(strip->packed.first, together), count = number(b, together);
    if (s->left.is_listed) count = ssa_min(count, ssa_sub(emit_sym(b->at.e, s->left.size), first));
    prefetch_share(b, in_place(b, &s->left, first), count,
                   ssa_add(ssa_mul(strips_before, turns), ssa_div(column, width)),
                   ssa_mul(turns, together / s->strip));
}
