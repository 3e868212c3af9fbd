// Packing: copying a panel so that it is contiguous across, whatever its strides were.
#include "jit/kernels/tile.h"

typedef enum Contiguity { ACROSS, ALONG, NEITHER } Contiguity;

// Shuffles are cheap within this many lanes on every target.
enum { SHUFFLE_GROUP = 4 };

typedef struct Packing {
    TileShape shape;
    sj_dtype dtype;
    Panel from;
    Ref count, depth, to, pitch;
} Packing;

static Ref source_at(const Packing *p, Ref across, Ref k) {
    Element element = memory_element(p->dtype);
    return ssa_at(ssa_at(p->from.start, ssa_mul(across, p->from.across), element), ssa_mul(k, p->from.along),
                  element);
}

static void put(const Packing *p, Ref value, Ref across, Ref k) {
    Element element = register_element(p->shape.dtype);
    ssa_store(value, ssa_at(ssa_at(p->to, across, element), ssa_mul(k, p->pitch), element), NULL);
}

static Ref fetch(const Packing *p, Ref address, int lanes, Ref mask) {
    return decode(ssa_read((SsaType){memory_element(p->dtype), lanes}, address, mask), p->dtype);
}

static void pack_across(const Packing *p) {
    Function *f = function_of(p->to);
    int lanes = p->shape.lanes, width = tile_columns(p->shape);
    Ref zero = ssa_index(f, 0), is_full = ssa_eq(p->count, width);
    SSA_FOR (k, zero, ssa_select(is_full, p->depth, 0), 1)
        for (int across = 0; across < width; across += lanes)
            put(p, fetch(p, source_at(p, ssa_index(f, across), k), lanes, NULL), ssa_index(f, across), k);
    SSA_FOR (across, zero, ssa_select(is_full, zero, width), lanes) {
        Ref mask = lanes_mask((Lanes){lanes, ssa_sub(p->count, across)});
        SSA_FOR (k, zero, p->depth, 1) put(p, fetch(p, source_at(p, across, k), lanes, mask), across, k);
    }
}

static Ref concatenate(const Ref *pieces, int count) {
    if (count == 1) return pieces[0];
    Ref low = concatenate(pieces, count / 2), high = concatenate(pieces + count / 2, count / 2);
    uint8_t lanes[MAX_LANES];
    for (int i = 0; i < 2 * low->type.lanes; i++) lanes[i] = i;
    return ssa_shuffle(low, high, lanes, 2 * low->type.lanes);
}

// Interleaves the low or the high halves of each group of lanes.
static Ref zip(Ref a, Ref b, int group, bool high) {
    uint8_t lanes[MAX_LANES];
    int count = a->type.lanes;
    for (int i = 0; i < count; i++)
        lanes[i] = i % 2 * count + i / group * group + high * group / 2 + i % group / 2;
    return ssa_shuffle(a, b, lanes, count);
}

// Takes `group` steps of depth from each of a vector's rows. Loads put row r into group r / group of vector
// r % group, so all that is left is to transpose each group in place.
static void transpose_group(const Packing *p, const Ref *rows, int group, Ref across, Ref k) {
    Ref vectors[SHUFFLE_GROUP], next[SHUFFLE_GROUP], pieces[MAX_LANES];
    for (int v = 0; v < group; v++) {
        for (int piece = 0; piece < p->shape.lanes / group; piece++)
            pieces[piece] = fetch(p, source_at(p, rows[piece * group + v], k), group, NULL);
        vectors[v] = concatenate(pieces, p->shape.lanes / group);
    }
    for (int round = 1; round < group; round *= 2) {
        for (int v = 0; v < group; v++)
            next[v] = zip(vectors[v / 2], vectors[v / 2 + group / 2], group, v % 2);
        for (int v = 0; v < group; v++) vectors[v] = next[v];
    }
    for (int v = 0; v < group; v++) put(p, vectors[v], across, ssa_add(k, v));
}

static void pack_by_rows(const Packing *p, bool is_contiguous) {
    Function *f = function_of(p->to);
    int lanes = p->shape.lanes, group = MIN(lanes, SHUFFLE_GROUP);
    Ref zero = ssa_index(f, 0), whole_groups = ssa_and(p->depth, is_contiguous ? -group : 0);
    SSA_FOR (across, zero, tile_columns(p->shape), lanes) {
        Ref rows[MAX_LANES], scalars[MAX_LANES];
        for (int lane = 0; lane < lanes; lane++)
            rows[lane] = ssa_min(ssa_add(across, lane), ssa_sub(p->count, 1));
        SSA_FOR (k, zero, whole_groups, group) transpose_group(p, rows, group, across, k);
        SSA_FOR (k, whole_groups, p->depth, 1) {
            for (int lane = 0; lane < lanes; lane++)
                scalars[lane] =
                    ssa_read(scalar_of(memory_element(p->dtype)), source_at(p, rows[lane], k), NULL);
            put(p, decode(ssa_build(scalars, lanes), p->dtype), across, k);
        }
    }
}

static const Function *pack_function(Module *module, TileShape shape, sj_dtype dtype, Contiguity contiguity) {
    static const char *const names[] = {[ACROSS] = "pack", [ALONG] = "transpose", [NEITHER] = "gather"};
    const char *name =
        format(module->arena, "%s_%s_%d", names[contiguity], sj_dtype_name(dtype), tile_columns(shape));
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Packing p = {shape, dtype};
    Ref *parameters[] = {&p.from.start, &p.to, &p.from.across, &p.from.along, &p.count, &p.depth, &p.pitch};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 2 ? PTR : I64);
    if (contiguity != NEITHER) *(contiguity == ACROSS ? &p.from.across : &p.from.along) = ssa_index(f, 1);
    contiguity == ACROSS ? pack_across(&p) : pack_by_rows(&p, contiguity == ALONG);
    return function_finish(f);
}

void emit_pack(TileShape shape, sj_dtype dtype, Panel from, Ref count, Ref depth, Ref to, Ref pitch) {
    Ref one = ssa_index(function_of(to), 1);
    Contiguity contiguity = from.across == one ? ACROSS : from.along == one ? ALONG : NEITHER;
    ssa_call(pack_function(function_of(to)->module, shape, dtype, contiguity), from.start, to, from.across,
             from.along, count, depth, pitch);
}
