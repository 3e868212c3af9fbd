// Depthwise convolutions and their gradients, with the channels in the lanes.
//
//     plan.c      the tile, the blocks, and the units that threads share
//     generate.c  the loops, and the prefetches
//     tile.c      the register tile
//
// No element can be broadcast, so loads would limit a product's tile. But neighbouring pixels read the same
// elements one tap apart. So this tile slides along a line: it loads each vector once, for every pixel and
// tap that has it. It reads the image in place, and steps over what lies outside.
#pragma once

#include "jit/kernels/products/tile.h"
#include "lib/ops/nn/convolution/depthwise.h"

enum { MOST_PIXELS = 16, MOST_HELD_TAPS = 7 };

// A tensor as a tile reads it: pixels or taps that are `pitch` elements apart.
typedef struct PixelLayout {
    sj_dtype dtype;
    int64_t pitch;
} PixelLayout;

// Pixel r and tap k of a line meet at place r * stride + k * dilation of the source.
typedef struct SlidingTile {
    bool sums_pixels; // it holds pixels and adds to the taps' sums. Else it holds taps and sums for pixels
    sj_dtype dtype;   // of the sums
    int lanes, channels, pixels;
    int held_taps; // that have a register at one time
    int64_t taps, stride, dilation;
    PixelLayout source_layout, pixel_layout, tap_layout;
    int64_t safe_from, safe_below; // these places are inside the source at every call
    // The cache lines that it prefetches for each line, of the source and of the pixels that it holds.
    int prefetches[2];
} SlidingTile;

typedef struct Slide {
    Ref source, pixels, taps; // place 0 may lie before the source's line
    Ref lines, line_count;    // pairs of i64: the offset of a line in the source, and in the taps
    Ref from, below;          // the places that are inside the source
    Ref ahead[2];             // where the prefetches start
} Slide;

void emit_slide(const SlidingTile *tile, Slide slide);

// The loops go over the pixels of the result or, for a filter's gradient, of the second operand. A line is
// those along the last spatial dimension.
typedef struct Depthwise {
    DepthwiseMap map;
    const MemRef *source, *walked, *filter;
    int first; // the dimension of samples: 1 if the pieces of a split sum come first, else 0
    int spatial;
    Spacing spacings[MAX_SPATIAL_RANK];
    SlidingTile tile; // for a whole strip of pixels, and a stripe: the channels of one whole vector
    int64_t band;     // the lines that are taken together, while the source's lines are in L1
    // The extent is the result's first dimension. Else it counts bands and strips or, for a filter's
    // gradient, pieces and stripes.
    bool by_rows;
} Depthwise;

// Axis -1 is the samples, and axis `spatial` the channels.
static inline const Sym *axis_size(const Depthwise *d, const MemRef *memref, int axis) {
    return memref->sizes.at[d->first + 1 + axis];
}

static inline const Sym *axis_stride(const Depthwise *d, const MemRef *memref, int axis) {
    return memref->access.strides.at[d->first + 1 + axis];
}

static inline int64_t channel_count(const Depthwise *d) {
    return axis_size(d, d->source, d->spatial)->hint.integer;
}

// With a stride, only every so many of an image's pixels have the same taps. Each such set is a phase.
static inline int64_t phase_count(const Depthwise *d, int axis) {
    return d->map == TO_IMAGE ? d->spacings[axis].stride : 1;
}

// The distance between two taps of one phase.
static inline int64_t phase_step(const Depthwise *d, int axis) {
    return phase_count(d, axis) / gcd(phase_count(d, axis), d->spacings[axis].dilation);
}

// The pixels of a line that are taken at a time: a tile's, in each phase.
static inline int64_t strip_length(const Depthwise *d) {
    return d->tile.pixels * phase_count(d, d->spatial - 1);
}

// The product of a memref's sizes from axis `from` up to the last spatial one, which is left out.
const Sym *line_count(const Depthwise *d, const MemRef *memref, int from);
// The source's elements for each of those that the loops go over.
double source_ratio(const Depthwise *d);

void generate_depthwise(Emitter *e);
