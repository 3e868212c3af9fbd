// The register tile of depthwise convolutions: a strip of pixels, with a vector of channels each.
//
// A branch skips each place that may lie outside the source, so one function serves the middle of a line and
// both its ends. Its strides are constants, which spares the registers that would hold a window's addresses.
#include "jit/kernels/depthwise/depthwise.h"

// A tile's function while it is generated.
typedef struct Body {
    const SlidingTile *tile;
    Slide slide; // its parameters
    SsaType vector;
    Mutable *pixels[MOST_PIXELS], *taps[MOST_HELD_TAPS];
} Body;

static Ref advanced(Ref start, PixelLayout layout, Ref count) {
    return ssa_at(start, ssa_mul(count, layout.pitch), memory_element(layout.dtype));
}

static Ref vector_at(Ref start, PixelLayout layout, int64_t index) {
    return advanced(start, layout, ssa_index(function_of(start), index));
}

static Ref load(const Body *m, Ref start, PixelLayout layout, int64_t index) {
    int lanes = m->tile->lanes, valid = m->tile->channels;
    Ref mask = lanes_mask((Lanes){lanes, valid < lanes ? ssa_index(function_of(start), valid) : NULL});
    return decode(
        ssa_load((SsaType){memory_element(layout.dtype), lanes}, vector_at(start, layout, index), mask),
        layout.dtype);
}

static Ref zeros(const Body *m) {
    return ssa_real(function_of(m->slide.source), m->vector, 0);
}

// The first place after `place` at which a pixel meets one of `count` taps; -1 if there is none.
static int64_t next_place(const SlidingTile *tile, int count, int64_t place) {
    int64_t next = -1;
    for (int r = 0; r < tile->pixels; r++)
        for (int k = 0; k < count; k++) {
            int64_t own = r * tile->stride + k * tile->dilation;
            if (own > place && (next < 0 || own < next)) next = own;
        }
    return next;
}

static void multiply_place(const Body *m, Ref source, int64_t place, int count) {
    const SlidingTile *tile = m->tile;
    Ref element = load(m, source, tile->source_layout, place);
    for (int r = 0; r < tile->pixels; r++)
        for (int k = 0; k < count; k++) {
            if (r * tile->stride + k * tile->dilation != place) continue;
            Mutable *sum = tile->sums_pixels ? m->taps[k] : m->pixels[r],
                    *factor = tile->sums_pixels ? m->pixels[r] : m->taps[k];
            ssa_set(sum, ssa_fma(element, ssa_get(factor), ssa_get(sum)));
        }
}

// Takes `count` taps of one line, from tap `first`. The safe places come last, or else LLVM would move their
// arithmetic past the branches, and spill what they load.
static void slide_taps(Body *m, Ref source, Ref taps, Ref first, int count) {
    const SlidingTile *tile = m->tile;
    Ref shift = ssa_mul(first, tile->dilation), always = ssa_eq(ssa_index(function_of(first), 0), 0);
    source = advanced(source, tile->source_layout, shift);
    taps = advanced(taps, tile->tap_layout, first);
    for (int k = 0; k < count; k++)
        m->taps[k] = ssa_mutable(tile->sums_pixels ? zeros(m) : load(m, taps, tile->tap_layout, k));
    int64_t least = 0, most = ssa_is_constant(shift, &least) ? least : tile->taps * tile->dilation;
    int64_t safe_from = tile->safe_from - least, safe_below = tile->safe_below - most;
    for (int takes_safe = 0; takes_safe < 2; takes_safe++)
        for (int64_t place = 0; place >= 0; place = next_place(tile, count, place)) {
            if ((place >= safe_from && place < safe_below) != takes_safe) continue;
            SSA_IF (place >= safe_from ? always : ssa_le(ssa_sub(m->slide.from, shift), place))
                SSA_IF (place < safe_below ? always : ssa_gt(ssa_sub(m->slide.below, shift), place))
                    multiply_place(m, source, place, count);
        }
    for (int k = 0; k < count && tile->sums_pixels; k++) {
        Ref total = vector_at(taps, tile->tap_layout, k);
        ssa_store(ssa_add(ssa_load(m->vector, total, NULL), ssa_get(m->taps[k])), total, NULL);
    }
}

static void slide_line(Body *m, Ref line) {
    const SlidingTile *tile = m->tile;
    const Slide *s = &m->slide;
    Function *f = function_of(line);
    for (int i = 0; i < COUNT_OF(s->ahead); i++) {
        Ref start = ssa_at(s->ahead[i], ssa_mul(line, tile->prefetches[i] * CACHE_LINE), I8);
        for (int j = 0; j < tile->prefetches[i]; j++) ssa_prefetch(ssa_at(start, j * CACHE_LINE, I8));
    }
    Ref entry = ssa_at(s->lines, ssa_mul(line, 2), I64);
    Ref source = ssa_at(s->source, listed(entry, ssa_index(f, 0)), memory_element(tile->source_layout.dtype)),
        taps = ssa_at(s->taps, listed(entry, ssa_index(f, 1)), m->vector.element);
    int rest = (int)(tile->taps % tile->held_taps);
    SSA_FOR (first, ssa_index(f, 0), tile->taps - rest, tile->held_taps)
        slide_taps(m, source, taps, first, tile->held_taps);
    if (rest) slide_taps(m, source, taps, ssa_index(f, tile->taps - rest), rest);
}

static void emit_body(Body *m) {
    const SlidingTile *tile = m->tile;
    Ref pixels = m->slide.pixels;
    for (int r = 0; r < tile->pixels; r++)
        m->pixels[r] = ssa_mutable(tile->sums_pixels ? load(m, pixels, tile->pixel_layout, r) : zeros(m));
    SSA_FOR (line, ssa_index(function_of(pixels), 0), m->slide.line_count, 1) slide_line(m, line);
    for (int r = 0; r < tile->pixels && !tile->sums_pixels; r++)
        ssa_store(ssa_get(m->pixels[r]), vector_at(pixels, tile->pixel_layout, r), NULL);
}

// Equal tiles become one function when they are finished.
static const Function *tile_function(Module *module, const SlidingTile *tile) {
    Function *f = function_begin(module,
                                 format(module->arena, "slide_%s_%dx%d_by_%ld", sj_dtype_name(tile->dtype),
                                        tile->pixels, tile->channels, (long)tile->taps),
                                 VOID);
    f->is_hot = true;
    Body m = {tile, .vector = {register_element(tile->dtype), tile->lanes}};
    Slide *s = &m.slide;
    Ref *pointers[] = {&s->source, &s->pixels, &s->taps, &s->lines, &s->ahead[0], &s->ahead[1]},
        *numbers[] = {&s->line_count, &s->from, &s->below};
    for (int i = 0; i < COUNT_OF(pointers); i++) *pointers[i] = ssa_parameter(f, PTR);
    for (int i = 0; i < COUNT_OF(numbers); i++) *numbers[i] = ssa_parameter(f, I64);
    emit_body(&m);
    return function_finish(f);
}

void emit_slide(const SlidingTile *tile, Slide s) {
    ssa_call(tile_function(function_of(s.source)->module, tile), s.source, s.pixels, s.taps, s.lines,
             s.ahead[0], s.ahead[1], s.line_count, s.from, s.below);
}
