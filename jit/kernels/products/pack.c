// Packing: copying panels so that they are contiguous across, whatever their strides were.
#include "jit/kernels/products/tile.h"

typedef enum Contiguity { ACROSS, ALONG, NEITHER } Contiguity;

// More rows at once would outnumber the registers, and the ways of a cache.
enum { MOST_ROWS_TRANSPOSED = 8 };

typedef struct Packing {
    Tile tile;
    sj_dtype dtype;
    int step; // between panels
    Panel from;
    Ref count, depth, to, pitch, panel_pitch;
} Packing;

static Ref source_at(const Packing *p, Ref across, Ref k) {
    Element element = memory_element(p->dtype);
    Ref line = ssa_at(p->from.start, ssa_mul(listed(p->from.across_list, across), p->from.across), element);
    return ssa_at(line, ssa_mul(listed(p->from.along_list, k), p->from.along), element);
}

static void put(const Packing *p, Ref value, Ref panel, Ref column, Ref k) {
    Element element = register_element(p->tile.dtype);
    Ref start = ssa_at(p->to, ssa_mul(panel, p->panel_pitch), element);
    ssa_store(value, ssa_at(ssa_at(start, ssa_mul(k, p->pitch), element), column, element), NULL);
}

// Where a vector is read from: contiguous lanes that start at `across`, or else one lane from each of `rows`.
typedef struct Place {
    int lanes;
    Ref across, mask;
    const Ref *rows;
} Place;

static Ref read_stored(const Packing *p, Place place, Ref k) {
    Element element = memory_element(p->dtype);
    if (!place.rows)
        return ssa_read((SsaType){element, place.lanes}, source_at(p, place.across, k), place.mask);
    Ref scalars[MOST_ROWS_TRANSPOSED];
    for (int lane = 0; lane < place.lanes; lane++)
        scalars[lane] = ssa_read(scalar_of(element), source_at(p, place.rows[lane], k), NULL);
    return ssa_build(scalars, place.lanes);
}

// Bools become numbers.
static Ref for_tile(const Packing *p, Ref stored) {
    Ref value = decode(stored, p->dtype);
    return p->dtype == SJ_BOOL ? convert(value, SJ_BOOL, p->tile.dtype) : value;
}

// Here and below, k is a step of the tile's depth.
static Ref fetch(const Packing *p, Place place, Ref k) {
    if (tile_steps(p->tile) == 1) return for_tile(p, read_stored(p, place, k));
    Ref first = ssa_add(k, k), second = ssa_min(ssa_add(first, 1), ssa_sub(p->depth, 1));
    Ref high = ssa_shl(ssa_widen(read_stored(p, place, second), I32), 16);
    Ref exists = ssa_convert(ssa_sub(first, second), I32); // all ones, or 0
    return ssa_or(ssa_widen(read_stored(p, place, first), I32), ssa_and(high, exists));
}

// bf16 is transposed in pairs, whatever the tile takes.
static bool moves_pairs(const Packing *p) {
    return p->dtype == SJ_BF16;
}

static Ref fetch_along(const Packing *p, Ref row, Ref k, int steps) {
    if (moves_pairs(p)) return ssa_read((SsaType){I32, steps}, source_at(p, row, ssa_add(k, k)), NULL);
    return for_tile(p, ssa_read((SsaType){memory_element(p->dtype), steps}, source_at(p, row, k), NULL));
}

static Ref panel_count(const Packing *p) {
    return ssa_ceil_div(p->count, p->step);
}

static void copy_row(const Packing *p, Ref panel, Ref k) {
    for (int column = 0; column < tile_width(p->tile); column += p->tile.lanes)
        put(p, fetch(p, (Place){p->tile.lanes, ssa_add(ssa_mul(panel, p->step), column)}, k), panel,
            ssa_index(function_of(k), column), k);
}

static void pack_across(const Packing *p) {
    int lanes = p->tile.lanes, width = tile_width(p->tile), step = p->step;
    Ref zero = ssa_index(function_of(p->to), 0), depth = tile_depth(p->tile, p->depth);
    Ref full = ssa_div(ssa_max(ssa_add(p->count, step - width), 0), step);
    SSA_FOR (k, zero, ssa_select(ssa_gt(full, 0), depth, 0), 1)
        SSA_FOR (panel, zero, full, 1) copy_row(p, panel, k);
    SSA_FOR (panel, full, panel_count(p), 1) {
        SSA_FOR (column, zero, width, lanes) {
            Ref across = ssa_add(ssa_mul(panel, p->step), column);
            Ref mask = lanes_mask((Lanes){lanes, ssa_sub(p->count, across)});
            SSA_FOR (k, zero, depth, 1) put(p, fetch(p, (Place){lanes, across, mask}, k), panel, column, k);
        }
    }
}

static Ref concatenate(const Ref *parts, int count) {
    if (count == 1) return parts[0];
    Ref low = concatenate(parts, count / 2), high = concatenate(parts + count / 2, count / 2);
    uint8_t lanes[MAX_LANES] = {0};
    for (int i = 0; i < 2 * low->type.lanes; i++) lanes[i] = i;
    return ssa_shuffle(low, high, lanes, 2 * low->type.lanes);
}

Ref zip_lanes(Ref a, Ref b, bool high) {
    uint8_t lanes[MAX_LANES] = {0};
    int count = a->type.lanes, group = MIN(count, SHUFFLE_GROUP);
    for (int i = 0; i < count; i++)
        lanes[i] = i % 2 * count + i / group * group + high * group / 2 + i % group / 2;
    return ssa_shuffle(a, b, lanes, count);
}

// Takes `group` steps of depth from each of `lanes` rows. Loads put row r into group r / group of vector
// r % group, so all that is left is to transpose each group in place.
static void transpose_group(const Packing *p, const Ref *rows, int lanes, int group, Ref k, Ref *vectors) {
    Ref next[SHUFFLE_GROUP], parts[MOST_ROWS_TRANSPOSED];
    for (int v = 0; v < group; v++) {
        for (int part = 0; part < lanes / group; part++)
            parts[part] = fetch_along(p, rows[part * group + v], k, group);
        vectors[v] = concatenate(parts, lanes / group);
    }
    for (int round = 1; round < group; round *= 2) {
        for (int v = 0; v < group; v++)
            next[v] = zip_lanes(vectors[v / 2], vectors[v / 2 + group / 2], v % 2);
        for (int v = 0; v < group; v++) vectors[v] = next[v];
    }
}

static bool splits_pairs(const Packing *p) {
    return moves_pairs(p) && tile_steps(p->tile) == 1;
}

static void put_transposed(const Packing *p, Ref value, Ref panel, Ref column, Ref k) {
    if (!splits_pairs(p)) {
        put(p, value, panel, column, k);
        return;
    }
    put(p, ssa_shl(value, 16), panel, column, ssa_add(k, k));
    put(p, ssa_and(value, -0x10000), panel, column, ssa_add(ssa_add(k, k), 1));
}

// Rows are too short for the hardware to prefetch, so each step prefetches a share of the next rows.
static void prefetch_rows(const Packing *p, Ref first_row, int lanes, int group, Ref k) {
    int elements = 1 + moves_pairs(p), step_bytes = group * elements * (int)sj_dtype_size(p->dtype);
    int count = MAX(1, lanes * step_bytes / CACHE_LINE);
    Ref row = ssa_add(first_row, ssa_and(ssa_mul(ssa_lshr(k, __builtin_ctz(group)), count), lanes - 1));
    for (int i = 0; i < count; i++) {
        Ref next = p->from.across_list ? ssa_min(ssa_add(row, i), ssa_sub(p->count, 1)) : ssa_add(row, i);
        ssa_prefetch(source_at(p, next, ssa_mul(k, elements)));
    }
}

static void pack_by_rows(const Packing *p, Ref panel, bool is_contiguous) {
    int lanes = MIN(p->tile.lanes, MOST_ROWS_TRANSPOSED), group = MIN(lanes, SHUFFLE_GROUP);
    Ref zero = ssa_index(function_of(p->to), 0),
        whole_groups = ssa_and(ssa_ashr(p->depth, (int)moves_pairs(p)), is_contiguous ? -group : 0);
    Ref left = ssa_sub(p->count, ssa_mul(panel, p->step));
    Ref filled = ssa_min(ssa_and(ssa_add(left, lanes - 1), -lanes), tile_width(p->tile));
    SSA_FOR (column, filled, tile_width(p->tile), lanes)
        SSA_FOR (k, zero, tile_depth(p->tile, p->depth), 1)
            put(p, ssa_real(function_of(k), (SsaType){register_element(p->tile.dtype), lanes}, 0), panel,
                column, k);
    SSA_FOR (column, zero, filled, lanes) {
        Ref rows[MOST_ROWS_TRANSPOSED], values[MOST_ROWS_TRANSPOSED];
        Ref across = ssa_add(ssa_mul(panel, p->step), column);
        for (int lane = 0; lane < lanes; lane++)
            rows[lane] = ssa_min(ssa_add(across, lane), ssa_sub(p->count, 1));
        SSA_FOR (k, zero, whole_groups, group) {
            prefetch_rows(p, ssa_add(across, lanes), lanes, group, k);
            transpose_group(p, rows, lanes, group, k, values);
            for (int v = 0; v < group; v++) put_transposed(p, values[v], panel, column, ssa_add(k, v));
        }
        SSA_FOR (k, ssa_shl(whole_groups, (int)splits_pairs(p)), tile_depth(p->tile, p->depth), 1)
            put(p, fetch(p, (Place){lanes, .rows = rows}, k), panel, column, k);
    }
}

static const Function *pack_function(Module *module, Packing p, Contiguity contiguity) {
    static const char *const names[] = {[ACROSS] = "pack", [ALONG] = "transpose", [NEITHER] = "gather"};
    const char *name = format(module->arena, "%s%s_%s_%dx%d%s_by_%d", names[contiguity],
                              p.from.across_list  ? "_rows"
                              : p.from.along_list ? "_steps"
                                                  : "",
                              tile_steps(p.tile) > 1 ? "pairs" : sj_dtype_name(p.dtype), p.tile.vectors,
                              p.tile.lanes, sj_dtype_name(p.tile.dtype), p.step);
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Ref *parameters[] = {&p.from.start, &p.to,    &p.from.across, &p.from.along,
                         &p.count,      &p.depth, &p.pitch,       &p.panel_pitch};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 2 ? PTR : I64);
    if (p.from.across_list) p.from.across_list = ssa_parameter(f, PTR);
    if (p.from.along_list) p.from.along_list = ssa_parameter(f, PTR);
    if (contiguity != NEITHER) *(contiguity == ACROSS ? &p.from.across : &p.from.along) = ssa_index(f, 1);
    if (contiguity == ACROSS) {
        pack_across(&p);
    } else {
        SSA_FOR (panel, ssa_index(f, 0), panel_count(&p), 1) pack_by_rows(&p, panel, contiguity == ALONG);
    }
    return function_finish(f);
}

static void call_pack(Packing p) {
    Ref one = ssa_index(function_of(p.to), 1);
    Contiguity contiguity = p.from.across == one && !p.from.across_list ? ACROSS
                            : p.from.along == one && !p.from.along_list ? ALONG
                                                                        : NEITHER;
    Ref list = p.from.across_list ? p.from.across_list : p.from.along_list;
    Ref operands[] = {p.from.start, p.to,    p.from.across, p.from.along, p.count,
                      p.depth,      p.pitch, p.panel_pitch, list};
    ssa_call_with(pack_function(function_of(p.to)->module, p, contiguity), operands,
                  COUNT_OF(operands) - !list);
}

void emit_pack(Tile tile, sj_dtype dtype, Panel from, Ref count, Ref depth, Ref to, Ref pitch) {
    call_pack((Packing){tile, dtype, tile_width(tile), from, count, depth, to, pitch,
                        ssa_index(function_of(to), 0)});
}

void emit_pack_panels(Tile tile, sj_dtype dtype, Panel from, Ref count, Ref depth, Panels to) {
    Function *f = function_of(count);
    call_pack((Packing){tile, dtype, to.step, from, count, depth, to.start, ssa_index(f, to.pitch),
                        ssa_index(f, to.panel_pitch)});
}
