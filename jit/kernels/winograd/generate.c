// The loops of a convolution by Winograd's method.
//
//     for each block of rows and of output channels
//         for each slab of depth
//             transform its patches and its filters         into the thread's scratch
//             for each point, multiply the two
//         for each row
//             transform its sums back, and run the epilogue
//
// The transforms mix values that a direct sum keeps apart, so an infinity or a NaN would spread over a whole
// patch. Any row that comes out with one is therefore summed again, directly.
#include "jit/kernels/winograd/winograd.h"

// One matrix in scratch for each point.
typedef struct Points {
    Ref start;
    int64_t line, pitch; // elements in a row of a matrix, and from one matrix to the next
} Points;

typedef struct Block {
    Position at;
    const Winograd *w;
    Ref zero, piece;
    Interval rows, columns, depth;
    Points patches, filters, sums;
    Ref room, outputs; // the latter holds one row's square of results
} Block;

static Ref number(const Block *b, int64_t value) {
    return ssa_index(b->at.e->f, value);
}

static Ref size_along(const Block *b, int dim) {
    return emit_sym(b->at.e, winograd_size(b->w, dim));
}

static Ref stride_along(const Block *b, const MemRef *memref, int dim) {
    return emit_sym(b->at.e, memref->access.strides.at[b->w->first + dim]);
}

// Operands

// Where a patch's outputs begin, and how many of them exist.
typedef struct Corner {
    Ref index[X + 1], rows, columns;
} Corner;

static Corner corner_of(const Block *b, Ref patch) {
    Corner corner;
    for (int dim = X; dim >= Y; dim--) {
        Ref count = ssa_max(ssa_ceil_div(size_along(b, dim), STEP), 1);
        corner.index[dim] = ssa_mul(ssa_rem(patch, count), STEP);
        patch = ssa_div(patch, count);
    }
    corner.index[SAMPLE] = patch;
    corner.rows = ssa_min(ssa_sub(size_along(b, Y), corner.index[Y]), STEP);
    corner.columns = ssa_min(ssa_sub(size_along(b, X), corner.index[X]), STEP);
    return corner;
}

static Square square_at(const Block *b, const MemRef *memref, Ref patch, Ref channel, int margin) {
    Corner corner = corner_of(b, patch);
    Ref start = emit_base(b->at.e, &memref->access);
    if (has_own_samples(b->w)) start = ssa_at(start, ssa_mul(b->piece, stride_along(b, memref, -1)), F32);
    for (int dim = SAMPLE; dim <= X; dim++)
        start = ssa_at(start, ssa_mul(corner.index[dim], stride_along(b, memref, dim)), F32);
    return (Square){ssa_at(start, channel, F32), stride_along(b, memref, Y), stride_along(b, memref, X),
                    ssa_add(corner.rows, margin), ssa_add(corner.columns, margin)};
}

static Square patch_at(const Block *b, Ref patch, Ref channel) {
    return square_at(b, b->w->image, patch, channel, TAPS - 1);
}

// The filter for step `k` of the depth, over the block's output channels.
static Square filter_at(const Block *b, Ref k) {
    const MemRef *filter = b->w->filter;
    if (b->w->sums_patches) return square_at(b, filter, k, b->columns.first, 0);
    Ref start = ssa_at(emit_base(b->at.e, &filter->access), b->columns.first, F32);
    return (Square){ssa_at(start, ssa_mul(k, stride_along(b, filter, IN)), F32),
                    stride_along(b, filter, TAP_Y), stride_along(b, filter, TAP_X), number(b, TAPS),
                    number(b, TAPS)};
}

static Square points_at(const Block *b, Points points, Ref line) {
    return (Square){ssa_at(points.start, ssa_mul(line, points.line), F32), number(b, PATCH * points.pitch),
                    number(b, points.pitch), number(b, PATCH), number(b, PATCH)};
}

// Multiplying

static void transform_patches(const Block *b, Interval slab) {
    Interval patches = b->w->sums_patches ? slab : b->rows, channels = b->w->sums_patches ? b->rows : slab;
    SSA_FOR (i, b->zero, patches.count, 1)
        emit_transform((Transform){TRANSFORM_PATCH, PATCH, b->w->tile.lanes},
                       patch_at(b, ssa_add(patches.first, i), channels.first), points_at(b, b->patches, i),
                       channels.count, b->room);
}

static void transform_filters(const Block *b, Interval slab) {
    SSA_FOR (i, b->zero, slab.count, 1)
        emit_transform((Transform){TRANSFORM_FILTER, b->w->sums_patches ? STEP : TAPS, b->w->tile.lanes},
                       filter_at(b, ssa_add(slab.first, i)), points_at(b, b->filters, i), b->columns.count,
                       b->room);
}

static Ref matrix_at(Points points, Ref point, Ref column) {
    return ssa_at(ssa_at(points.start, ssa_mul(point, points.pitch), F32), column, F32);
}

static void multiply_points(const Block *b, Ref depth, Ref accumulates) {
    Ref one = number(b, 1);
    SSA_FOR (point, b->zero, POINTS, 1) {
        Panel patches = {matrix_at(b->patches, point, b->zero), number(b, b->patches.line), one};
        SSA_FOR (column, b->zero, b->columns.count, tile_width(b->w->tile))
            emit_multiply(b->w->tile, (Multiplication){b->w->sums_patches ? flipped(patches) : patches,
                                                       {matrix_at(b->filters, point, column), one,
                                                        number(b, b->filters.line)},
                                                       matrix_at(b->sums, point, column),
                                                       number(b, b->sums.line),
                                                       b->rows.count,
                                                       depth,
                                                       accumulates});
    }
}

// Results

static int output_side(const Block *b) {
    return b->w->sums_patches ? TAPS : STEP;
}

static Ref output_at(const Block *b, Ref y, Ref x, Ref column) {
    return ssa_at(ssa_at(b->outputs, ssa_mul(ssa_add(ssa_mul(y, STEP), x), b->w->columns), F32), column, F32);
}

static Ref element_at(Square square, Ref y, Ref x) {
    return ssa_at(ssa_at(square.start, ssa_mul(y, square.down), F32), ssa_mul(x, square.right), F32);
}

#define FOR_OUTPUTS(b, rows, columns_)      \
    SSA_FOR (y, (b)->zero, rows, 1)         \
        SSA_FOR (x, (b)->zero, columns_, 1) \
            SSA_FOR (column, (b)->zero, (b)->columns.count, (b)->w->tile.lanes)

static Ref any_is_not_finite(const Block *b, Ref rows, Ref columns) {
    SsaType vector = {F32, b->w->tile.lanes};
    Mutable *probe = ssa_mutable(ssa_real(b->at.e->f, vector, 0));
    FOR_OUTPUTS(b, rows, columns) {
        Ref value = ssa_load(vector, output_at(b, y, x, column), NULL);
        ssa_set(probe, ssa_add(ssa_get(probe), ssa_sub(value, value)));
    }
    return ssa_any(ssa_ne(ssa_get(probe), 0));
}

// Computes a row's outputs by the direct sum. It stops once all the sums are NaN, so a network that has
// diverged does not slow down much.
static void sum_directly(const Block *b, Ref row, Ref rows, Ref columns) {
    SsaType vector = {F32, b->w->tile.lanes};
    FOR_OUTPUTS(b, rows, columns) {
        ssa_store(ssa_real(b->at.e->f, vector, 0), output_at(b, y, x, column), NULL);
    }
    Mutable *numbers = ssa_mutable(number(b, 1)); // how many vectors have a lane that is not NaN
    SSA_FOR (k, b->depth.first, ssa_add(b->depth.first, b->depth.count), 1) {
        SSA_IF (ssa_gt(ssa_get(numbers), 0)) {
            Square patch = b->w->sums_patches ? patch_at(b, k, row) : patch_at(b, row, k),
                   filter = filter_at(b, k);
            ssa_set(numbers, b->zero);
            FOR_OUTPUTS(b, rows, columns) {
                Mutable *sum = ssa_mutable(ssa_load(vector, output_at(b, y, x, column), NULL));
                SSA_FOR (i, b->zero, filter.rows, 1)
                    SSA_FOR (j, b->zero, filter.columns, 1)
                        ssa_set(sum,
                                ssa_fma(ssa_load(scalar_of(F32),
                                                 element_at(patch, ssa_add(y, i), ssa_add(x, j)), NULL),
                                        ssa_load(vector, ssa_at(element_at(filter, i, j), column, F32), NULL),
                                        ssa_get(sum)));
                ssa_store(ssa_get(sum), output_at(b, y, x, column), NULL);
                ssa_set(numbers, ssa_add(ssa_get(numbers),
                                         ssa_widen(ssa_any(ssa_eq(ssa_get(sum), ssa_get(sum))), I64)));
            }
        }
    }
}

typedef struct Line {
    Block *b;
    Ref start;
} Line;

static void finish_elements(void *context, Ref column, Lanes lanes) {
    const Line *line = context;
    Block *b = line->b;
    b->at.index[b->at.vector_loop] = ssa_add(b->columns.first, column);
    b->at.lanes = lanes;
    emit_epilogue(&b->at, ssa_load((SsaType){F32, lanes.count}, ssa_at(line->start, column, F32), NULL));
}

static void finish_row(Block *b, Ref offset) {
    const Winograd *w = b->w;
    Ref row = ssa_add(b->rows.first, offset), *index = &b->at.index[w->first];
    Corner corner = w->sums_patches ? (Corner){{b->zero, b->zero, b->zero}, number(b, TAPS), number(b, TAPS)}
                                    : corner_of(b, row);
    emit_transform((Transform){TRANSFORM_BACK, output_side(b), w->tile.lanes}, points_at(b, b->sums, offset),
                   (Square){b->outputs, number(b, STEP * w->columns), number(b, w->columns)},
                   b->columns.count, b->room);
    SSA_IF (any_is_not_finite(b, corner.rows, corner.columns))
        sum_directly(b, row, corner.rows, corner.columns);

    index[SAMPLE] = corner.index[SAMPLE];
    if (w->sums_patches) index[IN] = row;
    Sweep sweep = sweep_for(b->at.e, b->at.vector_loop);
    if (w->columns % sweep.lanes || !sweep.is_exact) sweep.lanes = MIN(sweep.lanes, w->tile.lanes);
    sweep = (Sweep){b->zero, b->columns.count, sweep.lanes, .is_exact = true};
    SSA_FOR (y, b->zero, corner.rows, 1) {
        index[w->sums_patches ? TAP_Y : Y] = ssa_add(corner.index[Y], y);
        SSA_FOR (x, b->zero, corner.columns, 1) {
            index[w->sums_patches ? TAP_X : X] = ssa_add(corner.index[X], x);
            emit_sweep(sweep, finish_elements, &(Line){b, output_at(b, y, x, b->zero)});
        }
    }
}

// Blocks

// `has_filters` says that the last block left this one's filters in scratch.
static void emit_block(Block *b, Ref has_filters) {
    SSA_FOR (k, b->zero, ssa_max(b->depth.count, 1), b->w->depth) {
        Interval slab = part_of(b->depth, k, number(b, b->w->depth));
        SSA_IF (ssa_not(has_filters)) transform_filters(b, slab);
        transform_patches(b, slab);
        multiply_points(b, slab.count, ssa_gt(k, 0));
    }
    SSA_FOR (row, b->zero, b->rows.count, 1) finish_row(b, row);
}

static Interval depth_of_piece(const Block *b) {
    const Winograd *w = b->w;
    if (!w->sums_patches) return (Interval){b->zero, size_along(b, IN)};
    Ref patches = emit_sym(b->at.e, winograd_patches(w)), pieces = emit_sym(b->at.e, winograd_pieces(w));
    if (has_own_samples(w)) return (Interval){b->zero, patches};
    Ref first = ssa_div(ssa_mul(patches, b->piece), pieces);
    return (Interval){first, ssa_sub(ssa_div(ssa_mul(patches, ssa_add(b->piece, 1)), pieces), first)};
}

// An odd number of cache lines apart, so that a square's points fall in different sets of a cache.
static Points reserve_points(Emitter *e, int64_t lines, int64_t line) {
    int64_t each = CACHE_LINE / sizeof(float), pitch = (ceil_div(lines * line, each) | 1) * each;
    return (Points){emit_scratch(e, POINTS * pitch * element_bytes(F32)), line, pitch};
}

static Block begin_block(Emitter *e, const Winograd *w) {
    Block b = {{e, .vector_loop = w->first + OUT}, w, ssa_index(e->f, 0)};
    for (int d = 0; d < w->result->sizes.rank; d++) b.at.index[d] = b.zero;
    b.patches = w->sums_patches ? reserve_points(e, w->depth, w->rows) : reserve_points(e, w->rows, w->depth);
    b.filters = reserve_points(e, w->depth, w->columns);
    b.sums = reserve_points(e, w->rows, w->columns);
    b.room = reserve_transforms(e, w->tile.lanes);
    b.outputs = emit_scratch(e, (int64_t)STEP * STEP * w->columns * element_bytes(F32));
    return b;
}

void generate_winograd(Emitter *e) {
    Winograd w = *(const Winograd *)e->kernel->schedule;
    w.tile.unrolls = e->kernel->cost.work > WORK_WORTH_UNROLLING;
    Block block = begin_block(e, &w), *b = &block;
    Interval rows = {b->zero, w.sums_patches ? size_along(b, IN) : emit_sym(e, winograd_patches(&w))},
             columns = {b->zero, size_along(b, OUT)};
    if (w.by_rows && !w.sums_patches) {
        Ref each = ssa_div(rows.count, ssa_max(size_along(b, SAMPLE), 1));
        rows = (Interval){ssa_mul(e->begin, each), ssa_mul(ssa_sub(e->end, e->begin), each)};
    }
    Ref across = ssa_ceil_div(columns.count, w.columns),
        in_piece = ssa_mul(ssa_ceil_div(rows.count, w.rows), across);
    Ref first = !w.by_rows       ? e->begin
                : w.sums_patches ? ssa_mul(e->begin, in_piece)
                                 : b->zero,
        end = !w.by_rows       ? e->end
              : w.sums_patches ? ssa_mul(e->end, in_piece)
                               : in_piece;
    bool keeps_filters = !w.sums_patches && winograd_size(&w, IN)->hint.integer <= w.depth &&
                         winograd_size(&w, OUT)->hint.integer <= w.columns;
    SSA_FOR (unit, first, end, 1) {
        Ref inside = w.first ? ssa_rem(unit, ssa_max(in_piece, 1)) : unit;
        b->piece = w.first ? ssa_div(unit, ssa_max(in_piece, 1)) : b->zero;
        if (w.first) b->at.index[0] = b->piece;
        b->rows = part_of(rows, ssa_mul(ssa_div(inside, across), w.rows), number(b, w.rows));
        b->columns = part_of(columns, ssa_mul(ssa_rem(inside, across), w.columns), number(b, w.columns));
        b->depth = depth_of_piece(b);
        emit_block(b, ssa_gt(keeps_filters ? unit : b->zero, keeps_filters ? first : b->zero));
    }
}
