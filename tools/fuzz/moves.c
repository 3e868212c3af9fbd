#include "tools/fuzz/moves.h"

Shape shape_of(sj_value x) {
    Shape shape = {sj_rank(x)};
    for (int d = 0; d < shape.rank; d++) shape.sizes[d] = sj_size(x, d);
    return shape;
}

sj_value list_of(const Shape *shape) {
    return sj_nest_at(SJ_HERE, SJ_KIND_LIST, shape->sizes, shape->rank);
}

sj_value count_of(const Shape *shape) {
    sj_value count = sj_int(1);
    for (int d = 0; d < shape->rank; d++) count = sj_mul(count, shape->sizes[d]);
    return count;
}

sj_value repeated(int value, int count) {
    Shape shape = {count};
    for (int d = 0; d < count; d++) shape.sizes[d] = sj_int(value);
    return list_of(&shape);
}

sj_value any_size(Move *m) {
    int operand = ROLL(OPERANDS), rank = sj_rank(m->inputs[operand]);
    return rank && ROLL(3) ? sj_size(m->inputs[operand], ROLL(rank)) : sj_int(1 + ROLL(20));
}

// From either end, where the guard pages are.
sj_value cut_constant(Move *m, Shape shape, sj_dtype dtype) {
    sj_value pool = m->inputs[POOL], count = count_of(&shape);
    sj_value start = ROLL(2) ? sj_int(0) : sj_sub(sj_size(pool, 0), count);
    return sj_to(sj_op("aten.view", sj_op("aten.narrow", pool, 0, start, count), list_of(&shape)), dtype);
}

sj_value cut(Move *m, Shape shape, sj_dtype dtype) {
    sj_value x = cut_constant(m, shape, dtype);
    if (!m->program->is_differentiated || !dtype_is_real(dtype)) return x;
    return m->leaves->items[m->leaves->count++] = sj_requires_grad(x);
}

sj_value partner(Move *m) {
    if (m->has_b) return m->b;
    Shape shape = shape_of(m->a);
    for (int d = 0; d < shape.rank; d++)
        if (ROLL(2)) shape.sizes[d] = sj_int(1);
    return cut(m, shape, sj_dtype_of(m->a));
}

sj_value partner_of_same_dtype(Move *m) {
    return sj_to(partner(m), sj_dtype_of(m->a));
}

sj_value small_real_leaf(Move *m) {
    sj_dtype dtype = sj_dtype_of(m->a) == SJ_F64 ? SJ_F64 : SJ_F32;
    return sj_requires_grad(sj_op("aten.clamp", sj_to(sj_detach(m->a), dtype), -INPUT_BOUND, INPUT_BOUND));
}

sj_value indices(Move *m, Shape shape, sj_value limit) {
    sj_value positions = sj_op("aten.view", sj_op("aten.arange", count_of(&shape)), list_of(&shape));
    sj_value spread = sj_mul(positions, ROLL(8));
    return sj_op("aten.remainder.Scalar", sj_add(spread, cut(m, shape, SJ_I64)), limit);
}

sj_value some_dims(Move *m) {
    Shape dims = {0};
    int mask = ROLL(2) ? 1 << ROLL(m->rank) : 1 + ROLL((1 << m->rank) - 1);
    for (int d = 0; d < m->rank; d++) {
        if (!(mask >> d & 1)) continue;
        dims.sizes[dims.rank++] = sj_int(d);
        m->terms = sj_mul(m->terms, sj_size(m->a, d));
    }
    return list_of(&dims);
}

sj_value hide_rows(Move *m, sj_value x, sj_value source) {
    int rank = sj_rank(x);
    if (rank < 2 || sj_rank(source) != rank) return x;
    int threshold = PICK(&m->dice, int, 0, 0, 0, 2, INT32_MIN, INT32_MAX), dim = ROLL(rank - 1);
    sj_value sums = sj_op("aten.sum.dim_IntList", sj_detach(source), repeated(-1, 1), true),
             keeps = sj_op("aten.gt.Scalar", sums, threshold), rows = sj_size(x, dim);
    switch (ROLL(5)) {
    case 0: return sj_neg(sj_mul(x, keeps));
    case 1: return sj_op("aten.masked_fill.Scalar", x, keeps, 0);
    case 2: return sj_neg(sj_op("aten.slice.Tensor", x, dim, 1, -ROLL(3)));
    case 3: return sj_op("aten.index_select", x, dim, indices(m, SHAPE(sj_int(1 + dim)), rows));
    default: return sj_neg(sj_op("aten.slice.Tensor", sj_op("aten.masked_fill.Scalar", x, keeps, 0), dim, 1));
    }
}
