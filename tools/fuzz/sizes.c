// Actions whose work has sizes that depend on data. Their results have sizes that do not.
#include "tools/fuzz/moves.h"

// For each index of `a` along `dim`: none, all or any.
static sj_value any_mask(Move *m, int dim) {
    int threshold = PICK(&m->dice, int, 0, 0, 0, 2, INT32_MIN, INT32_MAX);
    return sj_op("aten.gt.Scalar", cut_constant(m, SHAPE(sj_size(m->a, dim)), SJ_I64), threshold);
}

static sj_value select_along(sj_value x, int dim, sj_value mask) {
    Shape subscript = {dim + 1};
    for (int d = 0; d <= dim; d++) subscript.sizes[d] = d < dim ? sj_none() : mask;
    return sj_op("aten.index.Tensor", x, list_of(&subscript));
}

sj_value sum_selected(Move *m) {
    int dim = ROLL(m->rank);
    sj_value mask = any_mask(m, dim), selected = select_along(m->a, dim, mask);
    m->terms = sj_mul(sj_size(m->a, dim), 2);
    switch (ROLL(4)) {
    case 0: selected = sj_op("aten.cat", sj_list(selected, m->a), dim); break;
    case 1:
        selected = sj_add(selected, select_along(sj_op("aten.flip", m->a, sj_list(dim)), dim, mask));
        break;
    case 2: selected = sj_op("aten.flip", selected, sj_list(dim)); break;
    }
    return sj_op("aten.sum.dim_IntList", selected, sj_list(dim), true);
}

// The selected rows go through a layer, and back to their places.
sj_value multiply_selected(Move *m) {
    sj_value places = sj_op("aten.view", sj_op("aten.nonzero", any_mask(m, 0)), sj_list(-1));
    m->terms = sj_size(m->a, -1);
    sj_value weight = cut(m, SHAPE(m->terms, m->terms), sj_dtype_of(m->a));
    sj_value rows = sj_matmul(sj_op("aten.index_select", m->a, 0, places), weight);
    return sj_op("aten.index_add", sj_op("aten.zeros_like", m->a), 0, places, rows);
}

// The last group reaches the end, since PyTorch leaves what comes after it unwritten.
sj_value multiply_groups(Move *m) {
    int count = 1 + ROLL(5), form = ROLL(3);
    sj_value a = sj_op("aten.flatten.using_ints", m->a, 0, -2), depth = sj_size(a, 1), width = any_size(m);
    sj_value size = form == 0 ? sj_size(a, 0) : form == 1 ? depth : width;
    sj_value inner = sj_item(sj_op("aten.sort", indices(m, SHAPE(sj_int(count - 1)), sj_add(size, 1))), 0);
    sj_value ends = sj_op("aten.cat", sj_list(inner, sj_op("aten.new_full", inner, sj_list(1), size)));
    sj_value b = cut(m, form == 0 ? SHAPE(sj_int(count), depth, width) : SHAPE(depth, width), sj_dtype_of(a));
    if (form == 2) a = sj_op("aten.repeat", a, sj_list(count, 1, 1));
    m->terms = depth;
    return sj_op("aten._grouped_mm", a, b, sj_to(ends, SJ_I32));
}

// Rows go along edges, each with a weight.
sj_value pass_messages(Move *m) {
    sj_value rows = sj_size(m->a, 0), edges = sj_mul(rows, 1 + ROLL(3));
    Shape each = shape_of(m->a);
    for (int d = 0; d < each.rank; d++) each.sizes[d] = d ? sj_int(1) : edges;
    sj_value gathered = sj_op("aten.index_select", m->a, 0, indices(m, SHAPE(edges), rows));
    sj_value messages = sj_mul(gathered, cut(m, each, sj_dtype_of(m->a)));
    sj_value targets = sj_op("aten.expand_as", indices(m, each, rows), messages);
    m->terms = edges;
    return sj_op("aten.scatter_add", sj_op("aten.zeros_like", m->a), 0, targets, messages);
}
