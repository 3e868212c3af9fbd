// Chooses a depthwise convolution's tile and blocks, and divides it among threads.
#include "jit/kernels/depthwise/depthwise.h"
#include "jit/kernels/products/product.h"
#include "jit/kernels/routines.h"

// Measured with `tools/dev bench convolutions`, on Zen 5.
enum {
    MOST_BAND_LINES = 8,
    BYTES_A_CYCLE = 16, // that a core reads and writes behind the tile's arithmetic
};

static int64_t hint(const Sym *sym) {
    return sym->hint.integer;
}

const Sym *line_count(const Depthwise *d, const MemRef *memref, int from) {
    const Sym *count = sym_int(memref->access.offset->table, 1);
    for (int axis = from; axis < d->spatial - 1; axis++) count = sym_mul(count, axis_size(d, memref, axis));
    return count;
}

double source_ratio(const Depthwise *d) {
    double ratio = 1;
    for (int axis = 0; axis < d->spatial; axis++) ratio *= (double)d->spacings[axis].stride;
    return d->map == TO_IMAGE ? 1 / ratio : ratio;
}

// An odd number of cache lines, so that a channel's taps fall in different sets of a cache.
int64_t depthwise_tap_pitch(sj_dtype dtype, int64_t channels) {
    int64_t each = CACHE_LINE / (int64_t)sj_dtype_size(dtype);
    return (ceil_div(channels, each) | 1) * each;
}

static int64_t even_part(int64_t total, int64_t most) {
    return ceil_div(total, ceil_div(total, MAX(1, most)));
}

static PixelLayout layout_of(const Depthwise *d, const MemRef *memref) {
    return (PixelLayout){memref->access.buffer->dtype, hint(axis_stride(d, memref, d->spatial - 1))};
}

// The places that no strip has outside the source.
static void find_safe_places(Depthwise *d) {
    int last = d->spatial - 1;
    Spacing along = d->spacings[last];
    const Sym *width = axis_size(d, d->walked, last), *source_width = axis_size(d, d->source, last);
    int64_t final = (hint(width) - 1) / strip_length(d) * strip_length(d), lowest = -along.padding,
            highest = final * along.stride - along.padding;
    if (d->map == TO_IMAGE) {
        int64_t taps = hint(axis_size(d, d->filter, last)), latest = MAX(0, taps - phase_step(d, last));
        lowest = (along.padding - (taps - 1) * along.dilation) / along.stride;
        highest = (final + along.stride - 1 + along.padding - latest * along.dilation) / along.stride;
    }
    d->tile.safe_from = -lowest;
    d->tile.safe_below =
        sym_is_constant(width) && sym_is_constant(source_width) ? hint(source_width) - highest : 0;
}

// An image's gradient takes a phase's taps from the last to the first, so that its places ascend too.
static void choose_tile(Depthwise *d, const Target *target) {
    int last = d->spatial - 1, registers = target->isa.vector_registers;
    Spacing along = d->spacings[last];
    SlidingTile *tile = &d->tile;
    *tile = (SlidingTile){d->map == TO_FILTER, d->filter->access.buffer->dtype};
    int64_t channels = channel_count(d), step = phase_step(d, last);
    tile->lanes = target->isa.vector_bytes / (int)MAX(sizeof(float), sj_dtype_size(tile->dtype));
    while (tile->lanes > 1 && channels <= tile->lanes / 2) tile->lanes /= 2;
    tile->taps = ceil_div(hint(axis_size(d, d->filter, last)), step);
    tile->held_taps = (int)even_part(tile->taps, MIN(MOST_HELD_TAPS, registers / 2 - 1));
    tile->stride = along.stride / phase_count(d, last);
    tile->dilation = along.dilation * step / phase_count(d, last);

    int room = registers - tile->held_taps - 1;
    int64_t width = ceil_div(expected(axis_size(d, d->walked, last)), phase_count(d, last));
    tile->pixels = (int)even_part(width, MIN(room, MOST_PIXELS));
    tile->channels = (int)MIN(channels, tile->lanes);

    tile->source_layout = layout_of(d, d->source);
    tile->pixel_layout =
        tile->sums_pixels ? layout_of(d, d->walked) : (PixelLayout){tile->dtype, tile->lanes};
    tile->tap_layout = (PixelLayout){tile->dtype, depthwise_tap_pitch(tile->dtype, channels) *
                                                      (d->map == TO_IMAGE ? -step : 1)};
    find_safe_places(d);
}

// A band's lines of all that it reads and writes, and the next band's that are prefetched, must fit in L2.
static int64_t band_lines(const Depthwise *d, const Target *target) {
    if (d->spatial == 1) return 1;
    double line = (double)(expected(axis_size(d, d->walked, d->spatial - 1)) * channel_count(d)) *
                  (double)sj_dtype_size(d->tile.dtype) * (1 + source_ratio(d));
    return even_part(expected(axis_size(d, d->walked, d->spatial - 2)),
                     (int64_t)MIN(MOST_BAND_LINES, (double)target->core.l2_bytes / 2 / line));
}

static Depthwise scheduled(const Statement *statement, const Target *target) {
    const MemRef *inputs = statement->inputs.items, *result = statement->outputs.items;
    Depthwise d = {depthwise_map(statement->node->op), &inputs[0]};
    d.walked = d.map == TO_FILTER ? &inputs[1] : result;
    d.filter = d.map == TO_FILTER ? result : &inputs[1];
    d.spatial = statement->node->type->sizes.rank - 2;
    d.first = result->sizes.rank - statement->node->type->sizes.rank;
    for (int axis = 0; axis < d.spatial; axis++)
        d.spacings[axis] = depthwise_spacing(statement->node->args.items, axis);
    choose_tile(&d, target);
    d.band = band_lines(&d, target);
    return d;
}

static const Sym *extent_of(const Depthwise *d) {
    const Sym *rows = (d->map == TO_FILTER ? d->filter : d->walked)->sizes.at[0];
    if (d->by_rows) return rows;
    if (d->map == TO_FILTER) return sym_scale(rows, ceil_div(channel_count(d), d->tile.channels));
    return sym_mul(sym_ceil_div(line_count(d, d->walked, -1), d->band),
                   sym_ceil_div(axis_size(d, d->walked, d->spatial - 1), strip_length(d)));
}

// Those with the padding count too.
static const Sym *multiply_adds(const Depthwise *d) {
    const MemRef *output = d->map == TO_IMAGE ? d->source : d->walked;
    const Sym *taps = sym_mul(line_count(d, d->filter, 0), axis_size(d, d->filter, d->spatial - 1));
    return sym_mul(dims_product(taps->table, &output->sizes), taps);
}

static Cost cost_of(const Depthwise *d, const Target *target) {
    double elements = (double)hint(dims_product(d->walked->access.offset->table, &d->walked->sizes)),
           bytes = elements * (1 + source_ratio(d)) * (double)sj_dtype_size(d->tile.source_layout.dtype);
    return (Cost){
        MAX((double)hint(multiply_adds(d)) / d->tile.lanes / target->core.fma_units, bytes / BYTES_A_CYCLE)};
}

static void plan_depthwise(Arena *arena, Kernel *kernel, const Target *target) {
    Statement *statement = kernel->statements.items[0];
    MemRef *inputs = statement->inputs.items, *result = statement->outputs.items;
    Depthwise *d = NEW(arena, Depthwise, 0);
    *d = scheduled(statement, target);
    kernel->cost = cost_of(d, target);
    double unchained = cost_of_not_chaining(cost_duration(kernel->cost, hint(extent_of(d)), target->cores));
    d->by_rows = !sym_is(d->source->sizes.at[0], 1) && (d->map != TO_FILTER || d->first) &&
                 cost_duration(kernel->cost, hint(result->sizes.at[0]), target->cores) <= unchained;
    kernel->schedule = d;
    kernel->extent = extent_of(d);
    kernel->granule = 1;
    kernel->flops = sym_scale(multiply_adds(d), 2);
    inputs[0].follows_rows = result->follows_rows = d->by_rows;
    inputs[1].follows_rows = d->by_rows && d->map == TO_FILTER;
}

static void print_schedule(Text *text, const Kernel *kernel) {
    const Depthwise *d = kernel->schedule;
    text_add(text, "%dx%d sliding tile, bands of %d", d->tile.pixels, d->tile.channels, (int)d->band);
}

// Only the samples can be taken a range at a time, and not if pieces divide them.
static int loop_of_depthwise(const Statement *statement, int memref, int dim) {
    return dim == 0 && statement->sizes.rank == statement->node->type->sizes.rank ? 0 : -1;
}

const Routine depthwise_routine = {"depthwise",        true,           plan_depthwise,
                                   generate_depthwise, print_schedule, loop_of_depthwise};
