// The loops of a depthwise convolution.
//
//     for each band of lines
//         list the source's lines that each of them reads
//         for each strip of pixels, and each phase
//             for each stripe of channels
//                 for each line of the band
//                     slide the tile, and run the epilogue on its sums
//
// A filter's gradient is summed in the thread's scratch, and goes through the epilogue at the end of a piece.
//
// A tile's loads are a pixel apart, which the processor's prefetcher does not follow. So each tile prefetches
// its share of the next band, in the order of memory.
#include "jit/kernels/depthwise/depthwise.h"
#include "jit/kernels/routines.h"
#include <math.h>

enum { STRIPS_AHEAD = 2 }; // that are prefetched, if a band is a single line

typedef struct Walk {
    Position at;
    const Depthwise *d;
    int last; // the axis along a line
    Ref zero, piece;
    Interval band, channels;
    Ref furthest;      // the largest offset of a line that the band's taps reach
    Mutable *progress; // the band's elements that are done
    Accesses streams;  // what the epilogue prefetches

    // In the thread's scratch
    Ref lists; // for each line of the band, a count and then the tile's list
    Ref sums;
} Walk;

static Ref number(const Walk *w, int64_t value) {
    return ssa_index(w->at.e->f, value);
}

static Ref size_along(const Walk *w, const MemRef *memref, int axis) {
    return emit_sym(w->at.e, axis_size(w->d, memref, axis));
}

static Ref stride_along(const Walk *w, const MemRef *memref, int axis) {
    return emit_sym(w->at.e, axis_stride(w->d, memref, axis));
}

static Ref element_at(const Walk *w, const MemRef *memref, Ref offset) {
    const Access *access = &memref->access;
    if (w->d->first && !sym_is(memref->sizes.at[0], 1))
        offset = ssa_add(offset, ssa_mul(w->piece, emit_sym(w->at.e, access->strides.at[0])));
    return ssa_at(emit_base(w->at.e, access), offset, memory_element(access->buffer->dtype));
}

// Lines

// Splits the number of a line of `memref` into an index for each axis. Axis -1 is at `index[0]`.
static void locate_line(const Walk *w, const MemRef *memref, Ref line, Ref *index) {
    for (int axis = w->last - 1; axis >= 0; axis--) {
        Ref size = ssa_max(size_along(w, memref, axis), 1);
        index[1 + axis] = ssa_rem(line, size);
        line = ssa_div(line, size);
    }
    index[0] = line;
}

// The source's pixel that a tap joins to one of those that the loops go over.
typedef struct Partner {
    Ref pixel, is_in_phase;
} Partner;

static Partner partner_of(const Walk *w, int axis, Ref pixel, Ref tap) {
    Spacing spacing = w->d->spacings[axis];
    Ref shift = ssa_sub(ssa_mul(tap, spacing.dilation), spacing.padding), place = ssa_sub(pixel, shift);
    return (Partner){w->d->map == TO_IMAGE ? ssa_div(place, spacing.stride)
                                           : ssa_add(ssa_mul(pixel, spacing.stride), shift),
                     ssa_eq(ssa_rem(place, phase_count(w->d, axis)), 0)};
}

static int64_t filter_lines(const Depthwise *d) {
    return line_count(d, d->filter, 0)->hint.integer;
}

static int64_t line_taps(const Depthwise *d) {
    return axis_size(d, d->filter, d->spatial - 1)->hint.integer;
}

static int64_t tap_pitch(const Depthwise *d) {
    return depthwise_tap_pitch(d->tile.dtype, channel_count(d));
}

static Ref list_of(const Walk *w, Ref line) {
    return ssa_at(w->lists, ssa_mul(line, 1 + 2 * filter_lines(w->d)), I64);
}

static void list_lines(Walk *w) {
    const Depthwise *d = w->d;
    Mutable *furthest = ssa_mutable(w->zero);
    SSA_FOR (line, w->zero, w->band.count, 1) {
        Ref index[MAX_SPATIAL_RANK], taps[MAX_SPATIAL_RANK], list = list_of(w, line);
        locate_line(w, d->walked, ssa_add(w->band.first, line), index);
        Mutable *count = ssa_mutable(w->zero);
        SSA_FOR (tap_line, w->zero, filter_lines(d), 1) {
            locate_line(w, d->filter, tap_line, taps);
            Ref offset = ssa_mul(index[0], stride_along(w, d->source, -1)), exists = ssa_eq(w->zero, 0);
            for (int axis = 0; axis < w->last; axis++) {
                Partner partner = partner_of(w, axis, index[1 + axis], taps[1 + axis]);
                offset = ssa_add(offset, ssa_mul(partner.pixel, stride_along(w, d->source, axis)));
                exists = ssa_and(exists, ssa_and(partner.is_in_phase,
                                                 ssa_below(partner.pixel, size_along(w, d->source, axis))));
            }
            SSA_IF (exists) {
                Ref entry = ssa_at(list, ssa_mul(ssa_get(count), 2), I64);
                ssa_store(offset, ssa_at(entry, 1, I64), NULL);
                ssa_store(ssa_mul(tap_line, line_taps(d) * tap_pitch(d)), ssa_at(entry, 2, I64), NULL);
                ssa_set(count, ssa_add(ssa_get(count), 1));
            }
            ssa_set(furthest, ssa_max(ssa_get(furthest), offset));
        }
        ssa_store(ssa_get(count), list, NULL);
    }
    w->furthest = ssa_get(furthest);
}

// Prefetching

// Whether a tensor of these sizes lies in the order of the loops, beyond the nearest caches.
static bool streams(const Walk *w, const Access *access, const Dims *sizes) {
    const Buffer *buffer = access->buffer;
    Dims dense = strides_contiguous(sizes);
    return buffer->kind != BUFFER_LOCAL && strides_same(sizes, &dense, &access->strides) &&
           buffer->count->hint.integer * (int64_t)sj_dtype_size(buffer->dtype) >=
               w->at.e->target->large_bytes;
}

static Ref line_elements(const Walk *w, const MemRef *memref) {
    return ssa_mul(size_along(w, memref, w->last), channel_count(w->d));
}

static int64_t strip_elements(const Depthwise *d) {
    return strip_length(d) * channel_count(d);
}

// The offset to prefetch from now, in a tensor that the loops go over.
static Ref walked_ahead(const Walk *w) {
    const Depthwise *d = w->d;
    Ref line = line_elements(w, d->walked),
        lead = d->band > 1 ? ssa_mul(line, d->band) : number(w, STRIPS_AHEAD * strip_elements(d));
    return ssa_add(ssa_add(ssa_mul(w->band.first, line), lead), ssa_get(w->progress));
}

static Ref source_ahead(const Walk *w) {
    const Depthwise *d = w->d;
    double ratio = source_ratio(d);
    int64_t factor = (int64_t)MIN(MAX(ratio, 1 / ratio) + 0.5, INT32_MAX);
    Ref progress = ssa_add(ssa_get(w->progress), d->band > 1 ? 0 : STRIPS_AHEAD * strip_elements(d));
    return ssa_add(ssa_add(w->furthest, d->band > 1 ? line_elements(w, d->source) : w->zero),
                   ratio < 1 ? ssa_div(progress, factor) : ssa_mul(progress, factor));
}

// The cache lines of a tensor that a tile prefetches for each of its lines. The tensor has `ratio` elements
// for each of the tile's.
static int prefetches_of(const Walk *w, const SlidingTile *tile, const MemRef *memref, double ratio) {
    enum { MOST_PREFETCHES = 32 };
    if (!streams(w, &memref->access, &memref->sizes)) return 0;
    double bytes =
        ratio * tile->pixels * tile->channels * (double)sj_dtype_size(memref->access.buffer->dtype);
    int64_t lines = 1;
    for (int axis = 0; axis < w->last; axis++)
        lines *= MAX(1, axis_size(w->d, w->d->filter, axis)->hint.integer / phase_step(w->d, axis));
    return (int)MIN(MOST_PREFETCHES, ceil(bytes / CACHE_LINE / (double)lines));
}

// Tiles

// The pixels of a strip that are in one phase, and their taps along the line.
typedef struct Strip {
    Interval pixels; // which are a phase apart
    Ref first_tap, taps;
} Strip;

static void slide_tile(const Walk *w, SlidingTile tile, const Strip *strip, Ref line, Ref channel) {
    const Depthwise *d = w->d;
    tile.prefetches[0] = prefetches_of(w, &tile, d->source, source_ratio(d));
    tile.prefetches[1] = tile.sums_pixels ? prefetches_of(w, &tile, d->walked, 1) : 0;
    Ref list = list_of(w, line), first = partner_of(w, w->last, strip->pixels.first, strip->first_tap).pixel;
    Ref tap = ssa_add(ssa_mul(strip->first_tap, tap_pitch(d)), channel);
    Slide slide = {element_at(w, d->source, ssa_add(ssa_mul(first, tile.source_layout.pitch), channel)),
                   .lines = ssa_at(list, 1, I64),
                   ssa_select(ssa_gt(strip->taps, 0), ssa_load(scalar_of(I64), list, NULL), 0),
                   ssa_neg(first), ssa_sub(size_along(w, d->source, w->last), first)};
    slide.ahead[0] = slide.ahead[1] = element_at(w, d->source, source_ahead(w));
    if (tile.sums_pixels) {
        Ref index[MAX_SPATIAL_RANK],
            offset = ssa_add(ssa_mul(strip->pixels.first, tile.pixel_layout.pitch), channel);
        locate_line(w, d->walked, ssa_add(w->band.first, line), index);
        for (int axis = -1; axis < w->last; axis++)
            offset = ssa_add(offset, ssa_mul(index[1 + axis], stride_along(w, d->walked, axis)));
        slide.pixels = element_at(w, d->walked, offset);
        slide.taps = ssa_at(w->sums, tap, memory_element(tile.dtype));
        slide.ahead[1] = element_at(w, d->walked, walked_ahead(w));
    } else {
        slide.pixels = w->sums;
        slide.taps = element_at(w, d->filter, tap);
    }
    emit_slide(&tile, slide);
}

// Some phases have one tap fewer than the others.
static void slide_phase(const Walk *w, SlidingTile tile, const Strip *strip, Ref line, Ref channel) {
    bool has_shorter = tile.taps > 1 && line_taps(w->d) % phase_step(w->d, w->last);
    Ref is_shorter = has_shorter ? ssa_eq(strip->taps, tile.taps - 1) : ssa_ne(w->zero, 0);
    SSA_IF (ssa_not(is_shorter)) slide_tile(w, tile, strip, line, channel);
    tile.taps--;
    SSA_IF (is_shorter) slide_tile(w, tile, strip, line, channel);
}

// A filter's gradient must not take in pixels that are past the end of a line, so those at the end get a
// narrower tile.
static void slide_strip(const Walk *w, SlidingTile tile, const Strip *strip, Ref line, Ref channel) {
    const Sym *width = axis_size(w->d, w->d->walked, w->last);
    int rest = !tile.sums_pixels ? 0 : sym_is_constant(width) ? (int)(width->hint.integer % tile.pixels) : 1;
    Ref is_short = rest ? ssa_lt(strip->pixels.count, tile.pixels) : ssa_ne(w->zero, 0);
    SSA_IF (ssa_not(is_short)) slide_phase(w, tile, strip, line, channel);
    tile.pixels = rest;
    SSA_IF (is_short)
        SSA_FOR (pixel, w->zero, strip->pixels.count, rest) {
            Strip part = *strip;
            part.pixels.first = ssa_add(strip->pixels.first, pixel);
            slide_phase(w, tile, &part, line, channel);
        }
}

static void slide_stripe(const Walk *w, const Strip *strip, Ref line, Ref channel) {
    SlidingTile tile = w->d->tile;
    int rest = (int)(channel_count(w->d) % tile.channels);
    Ref is_last = rest ? ssa_eq(channel, channel_count(w->d) - rest) : ssa_ne(w->zero, 0);
    SSA_IF (ssa_not(is_last)) slide_strip(w, tile, strip, line, channel);
    tile.channels = rest;
    SSA_IF (is_last) slide_strip(w, tile, strip, line, channel);
}

// The epilogue

// The sums of one pixel or tap.
typedef struct Sums {
    Walk *w;
    Ref start, first_channel;
    Ref ahead; // the offset to prefetch from; may be NULL
} Sums;

static void finish_elements(void *context, Ref index, Lanes lanes) {
    const Sums *sums = context;
    Walk *w = sums->w;
    Element element = register_element(w->d->tile.dtype);
    FOR_EACH (access, w->streams)
        ssa_prefetch(ssa_at(emit_base(w->at.e, *access), ssa_add(sums->ahead, index),
                            memory_element((*access)->buffer->dtype)));
    w->at.index[w->at.vector_loop] = ssa_add(sums->first_channel, index);
    w->at.lanes = lanes;
    emit_epilogue(&w->at,
                  ssa_load((SsaType){element, lanes.count}, ssa_at(sums->start, index, element), NULL));
}

static void finish_channels(Sums sums, Ref count) {
    const Walk *w = sums.w;
    Sweep sweep = sweep_for(w->at.e, w->at.vector_loop);
    sweep.lanes = MIN(sweep.lanes, w->d->tile.lanes);
    sweep.is_exact = channel_count(w->d) % sweep.lanes == 0;
    sweep.from = w->zero;
    sweep.below = count;
    emit_sweep(sweep, finish_elements, &sums);
}

static void finish_strip(Walk *w, const Strip *strip, Ref line, Interval channels) {
    const SlidingTile *tile = &w->d->tile;
    locate_line(w, w->d->walked, ssa_add(w->band.first, line), w->at.index);
    Ref ahead = walked_ahead(w);
    SSA_FOR (pixel, w->zero, strip->pixels.count, 1) {
        w->at.index[1 + w->last] = ssa_add(strip->pixels.first, ssa_mul(pixel, phase_count(w->d, w->last)));
        Ref start = ssa_at(w->sums, ssa_mul(pixel, tile->pixel_layout.pitch), register_element(tile->dtype));
        finish_channels((Sums){w, start, channels.first, ssa_add(ahead, ssa_mul(pixel, channels.count))},
                        channels.count);
    }
}

// The loops

// A count of `most`, if that divides the total, lets the builder drop loops and tails.
static Interval part_among(Interval whole, Ref offset, int64_t most, const Sym *total) {
    Ref length = ssa_index(function_of(offset), most);
    Interval part = part_of(whole, offset, length);
    return sym_exact_div(total, sym_int(total->table, most)) ? (Interval){part.first, length} : part;
}

static Strip strip_from(const Walk *w, Ref pixel) {
    const Depthwise *d = w->d;
    const Sym *width = axis_size(d, d->walked, w->last);
    int64_t phases = phase_count(d, w->last);
    Strip strip = {{pixel, number(w, d->tile.pixels)}, w->zero, number(w, line_taps(d))};
    if (!sym_exact_div(width, sym_int(width->table, strip_length(d))))
        strip.pixels.count =
            ssa_min(ssa_ceil_div(ssa_sub(emit_sym(w->at.e, width), pixel), phases), d->tile.pixels);
    if (d->map == TO_IMAGE) strip.first_tap = ssa_sub(strip.taps, 1);
    if (phases == 1) return strip;
    Mutable *latest = ssa_mutable(w->zero), *count = ssa_mutable(w->zero);
    SSA_FOR (tap, w->zero, line_taps(d), 1) {
        Ref is_in_phase = partner_of(w, w->last, pixel, tap).is_in_phase;
        ssa_set(latest, ssa_select(is_in_phase, tap, ssa_get(latest)));
        ssa_set(count, ssa_add(ssa_get(count), ssa_widen(is_in_phase, I64)));
    }
    return (Strip){strip.pixels, ssa_get(latest), ssa_get(count)};
}

static void walk_strip(Walk *w, const Strip *strip) {
    const Depthwise *d = w->d;
    SSA_FOR (offset, w->zero, w->channels.count, d->tile.channels) {
        Interval stripe =
            part_among(w->channels, offset, d->tile.channels, axis_size(d, d->source, d->spatial));
        SSA_FOR (line, w->zero, w->band.count, 1) {
            slide_stripe(w, strip, line, stripe.first);
            if (d->map != TO_FILTER) finish_strip(w, strip, line, stripe);
            ssa_set(w->progress, ssa_add(ssa_get(w->progress), ssa_mul(strip->pixels.count, stripe.count)));
        }
    }
}

static Ref strip_count(const Walk *w) {
    return ssa_max(ssa_ceil_div(size_along(w, w->d->walked, w->last), strip_length(w->d)), 1);
}

static Ref block_count(const Walk *w, Interval lines) {
    return ssa_mul(ssa_ceil_div(lines.count, w->d->band), strip_count(w));
}

// A block is one strip of one band of `lines`.
static void walk_blocks(Walk *w, Interval lines, Ref begin, Ref end) {
    const Depthwise *d = w->d;
    Ref strips = strip_count(w), width = size_along(w, d->walked, w->last);
    SSA_FOR (band, ssa_div(begin, strips), ssa_ceil_div(end, strips), 1) {
        w->band = part_of(lines, ssa_mul(band, d->band), number(w, d->band));
        list_lines(w);
        Ref before = ssa_mul(band, strips), first = ssa_max(ssa_sub(begin, before), 0);
        w->progress = ssa_mutable(ssa_mul(first, d->band * strip_elements(d)));
        SSA_FOR (index, first, ssa_min(ssa_sub(end, before), strips), 1) {
            Ref start = ssa_mul(index, strip_length(d));
            SSA_FOR (phase, w->zero, ssa_min(ssa_sub(width, start), phase_count(d, w->last)), 1) {
                Strip strip = strip_from(w, ssa_add(start, phase));
                walk_strip(w, &strip);
            }
        }
    }
}

static Interval all_lines(const Walk *w) {
    return (Interval){w->zero, emit_sym(w->at.e, line_count(w->d, w->d->walked, -1))};
}

static void emit_pixels(Walk *w) {
    Emitter *e = w->at.e;
    const Depthwise *d = w->d;
    w->sums =
        emit_scratch(e, d->tile.pixels * d->tile.pixel_layout.pitch * (int64_t)sj_dtype_size(d->tile.dtype));
    w->channels = (Interval){w->zero, number(w, channel_count(d))};
    Accesses accesses = epilogue_accesses(e->f->arena, e->kernel);
    FOR_EACH (access, accesses)
        if (streams(w, *access, &e->kernel->sizes)) PUSH(e->f->arena, w->streams, *access);
    if (!d->by_rows) {
        walk_blocks(w, all_lines(w), e->begin, e->end);
        return;
    }
    Ref each = emit_sym(e, line_count(d, d->walked, 0));
    Interval lines = {ssa_mul(e->begin, each), ssa_mul(ssa_sub(e->end, e->begin), each)};
    walk_blocks(w, lines, w->zero, block_count(w, lines));
}

static Ref tap_sums(const Walk *w, Ref tap) {
    return ssa_at(w->sums, ssa_add(ssa_mul(tap, tap_pitch(w->d)), w->channels.first),
                  register_element(w->d->tile.dtype));
}

// Pieces that have no samples of their own share out the blocks.
static void sum_piece(Walk *w) {
    const Depthwise *d = w->d;
    SsaType vector = {register_element(d->tile.dtype), d->tile.lanes};
    SSA_FOR (tap, w->zero, filter_lines(d) * line_taps(d), 1)
        SSA_FOR (channel, w->zero, w->channels.count, vector.lanes)
            ssa_store(ssa_real(w->at.e->f, vector, 0), ssa_at(tap_sums(w, tap), channel, vector.element),
                      NULL);

    bool shares_blocks = d->first && sym_is(d->walked->sizes.at[0], 1);
    Ref blocks = block_count(w, all_lines(w)), share = shares_blocks ? w->piece : w->zero,
        shares = shares_blocks ? emit_sym(w->at.e, d->filter->sizes.at[0]) : number(w, 1);
    walk_blocks(w, all_lines(w), ssa_div(ssa_mul(blocks, share), shares),
                ssa_div(ssa_mul(blocks, ssa_add(share, 1)), shares));

    w->at.index[0] = w->piece;
    SSA_FOR (line, w->zero, filter_lines(d), 1) {
        locate_line(w, d->filter, line, &w->at.index[d->first]);
        w->at.index[d->first] = w->zero;
        SSA_FOR (tap, w->zero, line_taps(d), 1) {
            w->at.index[d->first + 1 + w->last] = tap;
            finish_channels(
                (Sums){w, tap_sums(w, ssa_add(ssa_mul(line, line_taps(d)), tap)), w->channels.first},
                w->channels.count);
        }
    }
}

static void emit_filter(Walk *w) {
    Emitter *e = w->at.e;
    const Depthwise *d = w->d;
    w->sums = emit_scratch(e, filter_lines(d) * line_taps(d) * tap_pitch(d) *
                                  (int64_t)sj_dtype_size(d->tile.dtype));
    int64_t channels = channel_count(d), stripe = d->by_rows ? channels : d->tile.channels,
            stripes = ceil_div(channels, stripe);
    SSA_FOR (piece, ssa_div(e->begin, stripes), ssa_ceil_div(e->end, stripes), 1) {
        Ref before = ssa_mul(piece, stripes), first = ssa_mul(ssa_max(ssa_sub(e->begin, before), 0), stripe),
            below = ssa_min(ssa_mul(ssa_sub(e->end, before), stripe), channels);
        w->piece = piece;
        w->channels = (Interval){first, ssa_sub(below, first)};
        sum_piece(w);
    }
}

void generate_depthwise(Emitter *e) {
    const Depthwise *d = e->kernel->schedule;
    e->f->is_hot = e->kernel->cost.work > WORK_WORTH_OPTIMIZING;
    Walk w = {{e, .vector_loop = d->first + 1 + d->spatial}, d, d->spatial - 1, ssa_index(e->f, 0)};
    w.lists = emit_scratch(e, d->band * (1 + 2 * filter_lines(d)) * element_bytes(I64));
    (d->map == TO_FILTER ? emit_filter : emit_pixels)(&w);
}
