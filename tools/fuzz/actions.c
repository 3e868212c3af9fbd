// What a step can do. An action may well be invalid for its operands; the generator then draws another.
//
// Actions choose by dice, rank and dtype, never by a size, so a program is the same at every sizing. What
// has a gradient that is not whole, or that its bound does not cover, works on detached operands.
#include "tools/fuzz/moves.h"

// Pointwise

static sj_value tame(Move *m) {
    sj_value x = sj_detach(m->a);
    if (!ROLL(3)) return sj_op("aten.clamp", x, sj_dtype_of(x) == SJ_U8 ? 0 : -INPUT_BOUND, INPUT_BOUND);
    sj_value residue = sj_op("aten.remainder.Scalar", sj_to(x, SJ_I32), 2 * INPUT_BOUND + 1);
    return sj_to(sj_sub(residue, INPUT_BOUND), sj_dtype_of(x));
}

static sj_value unary(Move *m) {
    return sj_op(ANY_OF("aten.neg", "aten.abs", "aten.relu", "aten.clone", "aten.triu", "aten.tril"), m->a);
}

static sj_value jump(Move *m) {
    sj_value x = sj_detach(m->a);
    int divisor = PICK(&m->dice, int, 2, 3, -2);
    switch (ROLL(4)) {
    case 0: return sj_op(ANY_OF("aten.sign", "aten.logical_not", "aten.floor"), x);
    case 1:
        return sj_op("aten.div.Scalar_mode", x, divisor, sj_named("rounding_mode", ANY_OF("floor", "trunc")));
    case 2: return sj_op(ANY_OF("aten.fmod.Scalar", "aten.remainder.Scalar"), x, divisor);
    default: return sj_op(ANY_OF("aten.bitwise_and.Scalar", "aten.bitwise_right_shift.Tensor_Scalar"), x, 1);
    }
}

static sj_value convert(Move *m) {
    return sj_to(m->a, ROLL(2) ? SJ_F32 : ROLL(PLAIN_DTYPES));
}

static sj_value add(Move *m) {
    sj_value b = partner(m);
    if (sj_rank(b) == 0 && !m->program->is_differentiated && ROLL(2)) b = sj_scalar(b);
    return sj_op(ANY_OF("aten.add.Tensor", "aten.sub.Tensor"), m->a, b);
}

static sj_value multiply(Move *m) {
    return sj_mul(m->a, ROLL(4) ? partner(m) : sj_int(2));
}

static sj_value compare(Move *m) {
    sj_value b = sj_detach(partner(m));
    return sj_op(
        ANY_OF("aten.maximum", "aten.minimum", "aten.lt.Tensor", "aten.eq.Tensor", "aten.logical_xor"),
        sj_detach(m->a), b);
}

static sj_value choose(Move *m) {
    sj_value b = partner(m);
    if (ROLL(4)) return sj_where(sj_lt(b, 1), m->a, b);
    return sj_op("aten.masked_fill_.Scalar", m->a, sj_lt(b, 0), 1);
}

// Views

static sj_value transpose(Move *m) {
    int first = ROLL(m->rank);
    return sj_transpose(m->a, first, (first + 1 + ROLL(m->rank - 1)) % MAX(1, m->rank));
}

static sj_value slice(Move *m) {
    int dim = ROLL(m->rank), start = ROLL(3), end = PICK(&m->dice, int, -1, -2, 17, INT32_MAX, INT32_MAX);
    return sj_op("aten.slice.Tensor", m->a, dim, start, end, ROLL(3) ? 1 : 2 + ROLL(2));
}

static sj_value other_view(Move *m) {
    int dim = ROLL(m->rank), small = ROLL(3);
    switch (ROLL(8)) {
    case 0: return sj_op("aten.select.int", m->a, dim, small - 1);
    case 1: return sj_op("aten.unsqueeze", m->a, dim);
    case 2: return sj_op("aten.diagonal", m->a, small - 1, dim, dim - 1);
    case 3: return sj_op("aten.unfold", m->a, dim, 2 + small, 1 + ROLL(3));
    case 4: return sj_op("aten.flatten.using_ints", m->a, dim, MIN(m->rank - 1, dim + 1 + small));
    case 5: return sj_op("aten.unflatten.int", m->a, dim, small ? sj_list(-1, 2 * small) : sj_list(2, -1));
    case 6: return sj_item(sj_op("aten.chunk", m->a, 2, dim), small % 2);
    default: return sj_op("aten.contiguous", m->a);
    }
}

static sj_value expand(Move *m) {
    int dim = ROLL(m->rank + 1);
    sj_value x = sj_op("aten.unsqueeze", m->a, dim);
    Shape shape = shape_of(x);
    shape.sizes[dim] = any_size(m);
    return sj_op("aten.expand", x, list_of(&shape));
}

// Writes

static sj_value write_sum(Move *m) {
    sj_value b = partner_of_same_dtype(m);
    switch (ROLL(5)) {
    case 0: return sj_op("aten.fill_.Scalar", m->a, 1);
    case 1: return sj_copy(m->a, b);
    default: return sj_op(ANY_OF("aten.add_.Tensor", "aten.sub_.Tensor"), m->a, b);
    }
}

// As clipping leaves a gradient in `.grad`: the old contents go unread, and the new wait for a reduction.
static sj_value write_clipped(Move *m, sj_value x, sj_value change) {
    sj_value raw = sj_op("aten.maximum", change, cut_constant(m, shape_of(x), sj_dtype_of(x)));
    return sj_copy(x, sj_where(sj_lt(sj_sum(sj_op("aten.ne.Tensor", raw, raw)), 1), sj_neg(raw), raw));
}

// As an optimizer does, which may skip its step.
static sj_value update(Move *m) {
    sj_value x = sj_detach(m->a), change = sj_detach(partner_of_same_dtype(m));
    if (!ROLL(4)) return write_clipped(m, x, change);
    if (ROLL(2)) return sj_op("aten.sub_.Tensor", x, change);
    sj_value flag = cut_constant(m, (Shape){0}, SJ_F32), updated = sj_sub(x, change);
    return sj_copy(x, ROLL(2) ? sj_where(sj_lt(flag, 1), updated, x) : sj_where(sj_lt(flag, 1), x, updated));
}

static sj_value write_product(Move *m) {
    return sj_op("aten.mul_.Tensor", m->a, partner_of_same_dtype(m));
}

static sj_value write_part(Move *m) {
    sj_value whole = m->a, source = sj_op("aten.expand_as", partner_of_same_dtype(m), whole);
    int dim = ROLL(m->rank), shift = ROLL(2), step = 1 + ROLL(2);
    sj_value from = sj_op("aten.slice.Tensor", source, dim, shift, shift ? INT32_MAX : -1, step);
    sj_value to = sj_op("aten.slice.Tensor", whole, dim, !shift, shift ? -1 : INT32_MAX, step);
    sj_op(ANY_OF("aten.copy_", "aten.add_.Tensor"), to, sj_neg(from));
    return whole;
}

// Rearranging

static sj_value rearrange(Move *m) {
    int dim = ROLL(m->rank), small = ROLL(4);
    switch (ROLL(5)) {
    case 0: return sj_op("aten.flip", m->a, sj_list(dim));
    case 1: return sj_op("aten.roll", m->a, sj_list(small - 1), sj_list(dim));
    case 2: return sj_op("aten.constant_pad_nd", m->a, repeated(small - 1, 2 * (dim + 1)), 1);
    case 3: return sj_item(sj_op("aten.sort", sj_detach(m->a), dim, small % 2 == 0), 0);
    default: return sj_op("aten.repeat", m->a, repeated(1 + small % 2, m->rank));
    }
}

static sj_value join(Move *m) {
    sj_value b = sj_op("aten.expand_as", partner(m), m->a);
    int dim = ROLL(m->rank);
    return sj_op(ANY_OF("aten.cat", "aten.cat", "aten.stack"), sj_list(m->a, b), dim);
}

static sj_value gather(Move *m) {
    int dim = ROLL(m->rank);
    sj_value limit = sj_size(m->a, dim), count = ROLL(2) ? limit : any_size(m);
    if (!dim && ROLL(2)) {
        sj_value index = indices(m, SHAPE(count), limit);
        return m->rank == 2 && ROLL(2) ? sj_op("aten.embedding", m->a, index)
                                       : sj_op("aten.index.Tensor", m->a, sj_list(index));
    }
    if (ROLL(2)) return sj_op("aten.index_select", m->a, dim, indices(m, SHAPE(count), limit));
    Shape shape = shape_of(m->a);
    shape.sizes[dim] = count;
    return sj_op("aten.gather", m->a, dim, indices(m, shape, limit));
}

static sj_value scatter(Move *m) {
    int dim = ROLL(m->rank);
    sj_value limit = sj_size(m->a, dim), source = sj_op("aten.expand_as", partner_of_same_dtype(m), m->a);
    m->terms = sj_add(limit, 1);
    if (ROLL(2)) {
        sj_value index = indices(m, SHAPE(limit), limit);
        if (!dim && ROLL(2))
            return sj_op(ANY_OF("aten.index_put", "aten.index_put_"), m->a, sj_list(index), source, true);
        return sj_op(ANY_OF("aten.index_add", "aten.index_add_"), m->a, dim, index, source);
    }
    sj_value index = indices(m, shape_of(m->a), limit);
    return sj_op(ANY_OF("aten.scatter_add", "aten.scatter_add_", "aten.scatter.src"), m->a, dim, index,
                 source);
}

// Reductions

static sj_value sum(Move *m) {
    sj_value dims = some_dims(m);
    return sj_op("aten.sum.dim_IntList", m->a, dims, ROLL(3) > 0);
}

static sj_value extreme(Move *m) {
    sj_value dims = some_dims(m);
    m->terms = sj_int(1);
    bool keeps = ROLL(3);
    return sj_op(ANY_OF("aten.amax", "aten.amin", "aten.any.dims"), sj_detach(m->a), dims, keeps);
}

static sj_value along_line(Move *m) {
    int dim = ROLL(m->rank);
    m->terms = sj_size(m->a, dim);
    if (ROLL(2)) return sj_op("aten.cumsum", m->a, dim);
    return sj_op(ANY_OF("aten.argmax", "aten.argmin"), m->a, dim, true);
}

// A reduction that is broadcast back, as in a normalization.
static sj_value center(Move *m) {
    sj_value total = sum(m);
    m->terms = sj_add(m->terms, 1);
    return sj_sub(m->a, total);
}

// Products and windows

static sj_value product(Move *m) {
    bool is_flipped = m->rank > 1 && !ROLL(3);
    sj_value a = is_flipped ? sj_transpose(m->a, -1, -2) : m->a, b;
    m->terms = sj_size(a, -1);
    if (m->has_b) {
        b = partner_of_same_dtype(m);
        return sj_matmul(a, is_flipped || sj_rank(b) < 2 ? b : sj_transpose(b, -1, -2));
    }
    sj_value width = any_size(m);
    if (ROLL(2)) return sj_matmul(a, cut(m, SHAPE(m->terms, width), sj_dtype_of(a)));
    b = cut(m, SHAPE(width, m->terms), sj_dtype_of(a));
    return sj_op("aten.linear", a, b, cut(m, SHAPE(width), sj_dtype_of(a)));
}

static sj_value product_with_hidden_rows(Move *m) {
    m->terms = sj_size(m->a, -1);
    sj_value width = any_size(m), weight = cut(m, SHAPE(width, m->terms), sj_dtype_of(m->a));
    return hide_rows(m, sj_op("aten.linear", m->a, weight), m->a);
}

static sj_value matrix(Move *m, sj_value rows, sj_value columns, sj_dtype dtype) {
    return ROLL(2) ? cut(m, SHAPE(rows, columns), dtype)
                   : sj_transpose(cut(m, SHAPE(columns, rows), dtype), 0, 1);
}

// Of any proportions, up to what the program allows, so that each kind of block is exceeded.
static sj_value large_product(Move *m) {
    int64_t sizes[3], most = m->program->most_elements;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        int size = PICK(&m->dice, int, 1, 2, 6, 16, 32, 64, 128, 256, 512, 1024, 2048);
        sizes[i] = size + (ROLL(2) ? ROLL(size) : 0);
    }
    while (sizes[0] * sizes[1] * sizes[2] > MOST_MULTIPLY_ADDS * most ||
           MAX(sizes[0] * sizes[1], sizes[2] * MAX(sizes[0], sizes[1])) > most) {
        int64_t *size = &sizes[ROLL(COUNT_OF(sizes))];
        *size = ceil_div(*size, 2);
    }
    // The pool's size is the same at every sizing, but is a symbol wherever the others are.
    sj_value lengths[3], zero = sj_sub(sj_size(m->inputs[POOL], 0), most);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        lengths[i] = ROLL(2) ? sj_int(sizes[i]) : sj_add(zero, sizes[i]);
    m->terms = lengths[1];
    sj_value left = matrix(m, lengths[0], lengths[1], sj_dtype_of(m->a));
    return sj_matmul(left, matrix(m, lengths[1], lengths[2], sj_dtype_of(m->a)));
}

static sj_value convolve(Move *m) {
    int spatial = MAX(0, m->rank - 2), stride = ROLL(3) ? 1 : 2 + ROLL(2), padding = ROLL(3),
        dilation = 1 + !ROLL(4);
    bool is_transposed = !ROLL(5), is_depthwise = !ROLL(3);
    sj_value channels = sj_size(m->a, 1), groups = is_depthwise ? channels : sj_int(ROLL(5) ? 1 : 2);
    sj_value each = sj_int(1 + ROLL(is_depthwise ? 2 : 20)), filters = sj_mul(groups, each);
    Shape shape = is_transposed ? SHAPE(channels, each) : SHAPE(filters, sj_floor_divide(channels, groups));
    m->terms = sj_floor_divide(channels, groups);
    for (int d = 0; d < spatial; d++) {
        shape.sizes[shape.rank] = sj_int(1 + ROLL(is_depthwise && d == spatial - 1 ? 10 : 3));
        m->terms = sj_mul(m->terms, shape.sizes[shape.rank++]);
    }
    sj_value weight = cut(m, shape, sj_dtype_of(m->a));
    sj_value bias = ROLL(2) ? cut(m, SHAPE(filters), sj_dtype_of(m->a)) : sj_none();
    return sj_op("aten.convolution", m->a, weight, bias, repeated(stride, spatial),
                 repeated(padding, spatial), repeated(dilation, spatial), is_transposed, repeated(0, spatial),
                 groups);
}

static sj_value pool(Move *m) {
    int window = 2 + ROLL(2), stride = 1 + ROLL(3), padding = ROLL(2);
    return sj_max_pool2d(m->a, repeated(window, 2), repeated(stride, 2), repeated(padding, 2));
}

// What recurrent networks and embeddings do, which passes look for and chance would seldom write

static sj_value update_chunks(Move *m) {
    int dim = ROLL(m->rank), count = 2 + ROLL(3);
    sj_value whole = ROLL(2) ? m->a : sj_neg(m->a), length = sj_floor_divide(sj_size(whole, dim), count),
             chunks[4];
    for (int i = 0; i < count; i++) {
        sj_value start = ROLL(4) ? sj_mul(length, i) : sj_int(i);
        chunks[i] = sj_op("aten.narrow", whole, dim, start, length);
        sj_op(ANY_OF("aten.neg_", "aten.relu_", "aten.abs_"), chunks[i]);
    }
    m->terms = sj_int(2);
    return sj_sub(chunks[0], chunks[1 + ROLL(count - 1)]);
}

static sj_value add_products(Move *m) {
    sj_value rows = sj_size(m->a, -2), columns = sj_size(m->a, -1), total = m->a;
    int count = 3 + ROLL(2), most_depth = 3, terms = 1;
    for (int i = 0; i < count; i++) {
        int depth = 1 + ROLL(most_depth);
        sj_dtype dtype = ROLL(12) ? sj_dtype_of(m->a) : (sj_dtype)ROLL(PLAIN_DTYPES);
        sj_value left = matrix(m, rows, sj_int(depth), dtype);
        sj_value term = sj_matmul(left, cut(m, SHAPE(depth, columns), dtype));
        total = ROLL(8) ? sj_add(total, term) : sj_sub(total, term);
        terms += dtype == SJ_U8 ? UINT8_MAX / INPUT_BOUND : most_depth * INPUT_BOUND; // negative u8 wrap
    }
    m->terms = sj_int(terms);
    return total;
}

static sj_value add_slices(Move *m) {
    int dim = ROLL(m->rank), count = 2 + ROLL(3);
    sj_value sizes = list_of((Shape[]){shape_of(m->a)}), total = sj_none();
    for (int i = 0; i < count; i++) {
        int start = ROLL(3) ? 2 * i : ROLL(8), end = ROLL(6) ? start + 2 : INT32_MAX, step = 1 + !ROLL(6);
        sj_value part = sj_mul(sj_op("aten.slice.Tensor", m->a, dim, start, end, step), i % 2 ? -1 : 1);
        sj_value term = sj_op("aten.slice_backward", part, sizes, dim, start, end, step);
        total = i ? sj_add(total, term) : term;
    }
    m->terms = sj_int(count);
    return total;
}

// The old contents go unread.
static sj_value refill(Move *m) {
    sj_value rows = sj_size(m->a, 0), source = sj_op("aten.expand_as", partner_of_same_dtype(m), m->a);
    sj_value zeros = sj_op("aten.zeros_like", m->a), index = indices(m, SHAPE(rows), rows);
    m->terms = rows;
    sj_value rows_added = sj_op("aten.index_add", zeros, 0, index, source);
    if (ROLL(2)) return sj_copy(m->a, rows_added);
    m->terms = sj_add(rows, 1);
    return sj_copy(m->a, sj_add(sj_neg(source), rows_added));
}

// Adds to the gradients of all leaves, and gives one of them.
static sj_value differentiate(Move *m) {
    sj_value weighted = sj_mul(m->a, sj_detach(partner(m)));
    m->terms = sj_numel(weighted);
    sj_backward(sj_sum(weighted));
    return sj_op("aten.clone", sj_grad(m->leaves->items[ROLL(m->leaves->count)]));
}

const Action actions[] = {
    [ACTION_TAME] = {tame, 1, RESETS, .jumps = true},
    [ACTION_UPDATE] = {update, 1, ADDS, .aliases = true},
    [ACTION_DIFFERENTIATE] = {differentiate, 6, DIFFERENTIATES, .jumps = true},
    [ACTION_TRAIN] = {train, 0, RESETS, .jumps = true},
    [ACTION_LARGE_PRODUCT] = {large_product, 0, MULTIPLIES},
    {unary, 5, KEEPS},
    {jump, 2, KEEPS, .jumps = true},
    {convert, 3, KEEPS, .aliases = true},
    {add, 8, ADDS},
    {multiply, 5, MULTIPLIES},
    {compare, 2, ADDS},
    {choose, 3, ADDS, .aliases = true, .jumps = true},
    {transpose, 5, KEEPS, .aliases = true},
    {slice, 3, KEEPS, .aliases = true},
    {other_view, 7, KEEPS, .aliases = true},
    {expand, 2, KEEPS, .aliases = true},
    {write_sum, 4, ADDS, .aliases = true},
    {write_product, 1, MULTIPLIES, .aliases = true},
    {write_part, 3, ADDS, .aliases = true},
    {rearrange, 4, KEEPS, .aliases = true},
    {join, 2, ADDS},
    {gather, 3, KEEPS},
    {scatter, 3, ADDS, .aliases = true},
    {sum, 6, KEEPS},
    {extreme, 2, KEEPS},
    {along_line, 2, KEEPS},
    {center, 3, KEEPS},
    {product, 7, MULTIPLIES},
    {product_with_hidden_rows, 4, MULTIPLIES, .jumps = true},
    {convolve, 7, MULTIPLIES},
    {pool, 2, KEEPS},
    {update_chunks, 2, KEEPS},
    {add_products, 2, KEEPS},
    {add_slices, 2, KEEPS},
    {refill, 2, ADDS, .aliases = true},
    {host_value, 2, KEEPS},
    {host_effect, 3, KEEPS, .aliases = true, .jumps = true},
    {smooth, 2, ROUNDS, .jumps = true},
    {statistic, 2, ROUNDS, .jumps = true},
    {normalize, 2, ROUNDS, .jumps = true},
    {attend, 2, ROUNDS, .jumps = true},
    {classify, 2, ROUNDS, .jumps = true},
    {factorise, 1, ROUNDS, .jumps = true},
    {solve, 1, ROUNDS, .jumps = true},
    {transform, 1, ROUNDS, .jumps = true},
    {align, 1, ROUNDS, .jumps = true},
    {recur, 2, ROUNDS, .jumps = true},
    {sum_selected, 2, KEEPS},
    {multiply_selected, 2, MULTIPLIES},
    {multiply_groups, 2, MULTIPLIES},
    {pass_messages, 2, MULTIPLIES},
    {complex_arithmetic, 4, ROUNDS, .jumps = true},
};
const int action_count = COUNT_OF(actions);
