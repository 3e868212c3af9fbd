// Vectorized loops with their tails, and vector loads and stores of any stride.
#include "jit/kernels/elements.h"

Ref lanes_mask(Lanes lanes) {
    if (!lanes.valid) return NULL;
    return ssa_lt(ssa_lane_index(function_of(lanes.valid), (SsaType){I32, lanes.count}),
                  ssa_convert(lanes.valid, I32));
}

// Lanes past the end repeat the last valid one, so scattered accesses need no mask.
static Ref lane_address(Ref pointer, Element element, Lanes lanes, Ref stride, int lane) {
    Ref place = ssa_index(function_of(pointer), lane);
    if (lanes.valid && lane > 0) place = ssa_min(place, ssa_sub(lanes.valid, 1));
    return ssa_at(pointer, ssa_mul(place, stride), element);
}

static bool is(Ref value, int64_t integer) {
    int64_t known = 0;
    return ssa_is_constant(value, &known) && known == integer;
}

// Every other element, as of interleaved complex numbers. The two loads overlap, so as to end on the last
// one.
static Ref read_alternate(Ref pointer, SsaType type) {
    uint8_t picks[MAX_LANES];
    for (int i = 0; i < type.lanes; i++) picks[i] = (uint8_t)(2 * i + (2 * i >= type.lanes));
    return ssa_shuffle(ssa_read(type, pointer, NULL),
                       ssa_read(type, ssa_at(pointer, type.lanes - 1, type.element), NULL), picks,
                       type.lanes);
}

static void write_alternate(Ref vector, Ref pointer) {
    SsaType type = vector->type;
    Ref is_even = ssa_eq(ssa_and(ssa_lane_index(function_of(pointer), (SsaType){I32, type.lanes}), 1), 0);
    for (int half = 0; half < 2; half++) {
        uint8_t picks[MAX_LANES];
        for (int i = 0; i < type.lanes; i++) picks[i] = (uint8_t)((half * type.lanes + i) / 2);
        ssa_store(ssa_shuffle(vector, vector, picks, type.lanes),
                  ssa_at(pointer, half * type.lanes, type.element), is_even);
    }
}

Ref read_lanes(Ref pointer, sj_dtype dtype, Lanes lanes, Ref stride, Ref indirect) {
    Element element = memory_element(dtype);
    if (indirect && indirect->type.lanes == 1) {
        pointer = ssa_at(pointer, indirect, element);
        indirect = NULL;
    }
    if (!indirect && (lanes.count == 1 || is(stride, 0)))
        return decode(ssa_read(scalar_of(element), pointer, NULL), dtype);
    if (!indirect && is(stride, 1))
        return decode(ssa_read((SsaType){element, lanes.count}, pointer, lanes_mask(lanes)), dtype);
    if (!indirect && is(stride, 2) && !lanes.valid)
        return decode(read_alternate(pointer, (SsaType){element, lanes.count}), dtype);
    Ref scalars[MAX_LANES];
    for (int lane = 0; lane < lanes.count; lane++) {
        Ref address = lane_address(pointer, element, lanes, stride, lane);
        if (indirect) address = ssa_at(address, ssa_lanes(indirect, lane, 1), element);
        scalars[lane] = ssa_read(scalar_of(element), address, NULL);
    }
    return decode(ssa_build(scalars, lanes.count), dtype);
}

void write_lanes(Ref value, Ref pointer, sj_dtype dtype, Lanes lanes, Ref stride) {
    Ref stored = ssa_splat(encode(value, dtype), lanes.count);
    if (lanes.count == 1 || is(stride, 1)) {
        ssa_store(stored, pointer, lanes_mask(lanes));
        return;
    }
    // Where vectors are narrower than a cache line, a masked store is no quicker than one for each element.
    if (is(stride, 2) && !lanes.valid && lanes.count * element_bytes(stored->type.element) == CACHE_LINE) {
        write_alternate(stored, pointer);
        return;
    }
    for (int lane = lanes.count - 1; lane >= 0; lane--) // so that the last valid lane overwrites its repeats
        ssa_store(ssa_lanes(stored, lane, 1),
                  lane_address(pointer, memory_element(dtype), lanes, stride, lane), NULL);
}

void emit_sweep(Sweep sweep, SweepBody *body, void *context) {
    Ref left_over = ssa_and(ssa_sub(sweep.below, sweep.from), sweep.is_exact ? 0 : sweep.lanes - 1);
    Ref tail = ssa_sub(sweep.below, left_over);
    SSA_FOR (index, sweep.from, tail, sweep.lanes) body(context, index, (Lanes){sweep.lanes});
    // A masked tail is emitted as a loop of at most one iteration. Its reads then depend on the loop's index,
    // so the builder cannot hoist them to where they would run for an empty tail.
    Lanes lanes = sweep.can_mask ? (Lanes){sweep.lanes, left_over} : (Lanes){1};
    if (is(left_over, 1)) lanes = (Lanes){1};
    SSA_FOR (index, tail, sweep.below, lanes.count) body(context, index, lanes);
}
