// The transforms between squares and their 36 points. Each is a function that goes down the columns and then
// along the rows, with a channel to a lane.
//
// In one dimension the points are 0, A, -A, B, -B and infinity. Those two values are exact in binary, and
// keep the coefficients near 1, so they lose fewer digits than the textbook's 1 and 2.
#include "jit/kernels/winograd/winograd.h"

static const double A = 0.625, B = 1.5;

enum { HALFWAY = POINTS * MOST_CHANNELS }; // elements between the two passes

static void transform_patch(const Ref *d, Ref *points) {
    for (int end = 0; end < 2; end++)
        points[end ? PATCH - 1 : 0] =
            ssa_fma(d[end], A * A * B * B, ssa_fma(d[end + 2], -(A * A + B * B), d[end + 4]));
    for (int pair = 0; pair < 2; pair++) {
        double own = pair ? B : A, other = pair ? A : B;
        Ref even = ssa_fma(d[2], -other * other, d[4]), odd = ssa_fma(d[1], -other * other, d[3]);
        points[1 + 2 * pair] = ssa_fma(odd, own, even);
        points[2 + 2 * pair] = ssa_fma(odd, -own, even);
    }
}

// The filter as a polynomial, at each point and over that point's Lagrange denominator.
static void transform_filter(const Ref *g, int side, Ref *points) {
    points[0] = ssa_mul(g[0], 1 / (A * A * B * B));
    for (int pair = 0; pair < 2; pair++) {
        double own = pair ? B : A, other = pair ? A : B,
               scale = 1 / (2 * own * own * (own * own - other * other));
        Ref even = ssa_mul(ssa_fma(g[2], own * own, g[0]), scale),
            odd = side > 3 ? ssa_fma(g[3], own * own, g[1]) : g[1];
        points[1 + 2 * pair] = ssa_fma(odd, own * scale, even);
        points[2 + 2 * pair] = ssa_fma(odd, -own * scale, even);
    }
    points[PATCH - 1] = g[side - 1];
}

static void transform_back(const Ref *m, int side, Ref *y) {
    Ref even[] = {ssa_add(m[1], m[2]), ssa_add(m[3], m[4])},
        odd[] = {ssa_sub(m[1], m[2]), ssa_sub(m[3], m[4])};
    y[0] = ssa_add(ssa_add(m[0], even[0]), even[1]);
    double a = A, b = B;
    for (int i = 1; i < side; i++, a *= A, b *= B) {
        const Ref *parts = i % 2 ? odd : even;
        y[i] =
            ssa_fma(parts[1], b, i == side - 1 ? ssa_fma(parts[0], a, m[PATCH - 1]) : ssa_mul(parts[0], a));
    }
}

static int side_before(Transform t) {
    return t.kind == TRANSFORM_FILTER ? t.side : PATCH;
}

static int side_after(Transform t) {
    return t.kind == TRANSFORM_BACK ? t.side : PATCH;
}

// One line of a square, for all its channels.
static void transform_line(Transform t, const Ref *from, Ref to, Ref to_stride, Ref channels) {
    SSA_FOR (channel, ssa_index(function_of(to), 0), channels, t.lanes) {
        Ref before[PATCH] = {0}, after[PATCH] = {0};
        for (int i = 0; i < side_before(t); i++)
            before[i] = ssa_load((SsaType){F32, t.lanes}, ssa_at(from[i], channel, F32), NULL);
        if (t.kind == TRANSFORM_PATCH) transform_patch(before, after);
        if (t.kind == TRANSFORM_FILTER) transform_filter(before, t.side, after);
        if (t.kind == TRANSFORM_BACK) transform_back(before, t.side, after);
        for (int i = 0; i < side_after(t); i++)
            ssa_store(after[i], ssa_at(ssa_at(to, ssa_mul(to_stride, i), F32), channel, F32), NULL);
    }
}

static const Function *transform_function(Module *module, Transform t) {
    static const char *const names[] = {"patch", "filter", "back"};
    const char *name = format(module->arena, "winograd_%s_%dx%d", names[t.kind], t.side, t.lanes);
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    Square from, to;
    Ref room, channels, lines[PATCH];
    Ref *parameters[] = {&from.start, &to.start,     &room,    &from.down, &from.right,
                         &from.rows,  &from.columns, &to.down, &to.right,  &channels};
    for (int i = 0; i < COUNT_OF(parameters); i++) *parameters[i] = ssa_parameter(f, i < 3 ? PTR : I64);
    Ref zero = ssa_index(f, 0), zeros = ssa_at(room, HALFWAY, F32),
        pitch = ssa_index(f, (int64_t)PATCH * MOST_CHANNELS);
    SSA_FOR (column, zero, side_before(t), 1) {
        Ref top = ssa_at(from.start, ssa_mul(column, from.right), F32),
            rows = ssa_select(ssa_lt(column, from.columns), from.rows, 0);
        for (int i = 0; i < side_before(t); i++) {
            lines[i] = ssa_at(top, ssa_mul(from.down, i), F32);
            if (t.kind != TRANSFORM_BACK) lines[i] = ssa_select(ssa_gt(rows, i), lines[i], zeros);
        }
        transform_line(t, lines, ssa_at(room, ssa_mul(column, MOST_CHANNELS), F32), pitch, channels);
    }
    SSA_FOR (row, zero, side_after(t), 1) {
        for (int i = 0; i < side_before(t); i++)
            lines[i] = ssa_at(ssa_at(room, ssa_mul(row, pitch), F32), i * MOST_CHANNELS, F32);
        transform_line(t, lines, ssa_at(to.start, ssa_mul(row, to.down), F32), to.right, channels);
    }
    return function_finish(f);
}

Ref reserve_transforms(Emitter *e, int lanes) {
    Ref room = emit_scratch(e, (int64_t)(HALFWAY + MOST_CHANNELS) * element_bytes(F32));
    SSA_FOR (i, ssa_index(e->f, HALFWAY), HALFWAY + MOST_CHANNELS, lanes)
        ssa_store(ssa_real(e->f, (SsaType){F32, lanes}, 0), ssa_at(room, i, F32), NULL);
    return room;
}

void emit_transform(Transform transform, Square from, Square to, Ref channels, Ref room) {
    ssa_call(transform_function(function_of(room)->module, transform), from.start, to.start, room, from.down,
             from.right, from.rows, from.columns, to.down, to.right, channels);
}
