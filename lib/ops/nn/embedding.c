// Embeddings, and bags of them. Gradients are always dense.
#include <math.h>

#include "lib/ops/nn/nn.h"

static Value as_column(Trace *t, Value x) {
    return Reshape(x, List(numel_of(x), 1));
}

static Value row_numbers(Trace *t, Value indices, const Sym *rows) {
    REQUIRE(type_of(indices)->dtype == SJ_I64 || dtype_of(indices) == SJ_I32, SJ_ERROR_DTYPE,
            "the indices must be i64 or i32, not %s", Describe(indices));
    return as_column(t, checked_index(t, indices, rows, "index"));
}

static Value rows_at(Trace *t, Value table, Value numbers) {
    return Call("stepjit.gather", table, 0, numbers);
}

// A table of `count` rows that start as `initial`, into which `rows` are combined.
static Value combined(Trace *t, const Sym *count, Value numbers, Value rows, Value initial, const char *how) {
    Dims sizes = {2, {count, size_of(rows, 1)}};
    return Call("stepjit.scatter", Full(sizes, initial, dtype_of(rows)), 0, numbers, rows, how);
}

static Value summed(Trace *t, const Sym *count, Value numbers, Value rows) {
    return combined(t, count, numbers, rows, Lift(0), "sum");
}

GRADIENT(embedding_gradient) {
    const Value *args = b->args;
    return Call("aten.embedding_dense_backward", b->grad, args[1], size_of(args[0], 0), args[2], args[3]);
}

COMPOSITE(embedding,
          "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool "
          "scale_grad_by_freq=False, bool sparse=False) -> Tensor",
          .gradient = embedding_gradient,
          .examples =
              "x[5,3], i64[n,2](0..5); x[4,2]@10, i32[](0..4); ! x[5,3], i64[2]{0,5}; ! x[5,3], i64[1]{-1}") {
    Value table = args[0];
    require_rank(t, table, 2, "the weight");
    Dims sizes = sizes_of(args[1]);
    dims_push(&sizes, size_of(table, 1));
    return View(rows_at(t, table, row_numbers(t, args[1], size_of(table, 0))), sizes);
}

COMPOSITE(embedding_dense_backward,
          "aten::embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt "
          "padding_idx, bool scale_grad_by_freq) -> Tensor",
          .examples = "x[n,2,3], i64[n,2](0..5), 5, -1, False; x[6,2], i64[6]{0,1,1,2}, 4, 2, True") {
    Value grad = args[0], padding = args[3];
    REQUIRE(rank_of(grad) > 0, SJ_ERROR_SHAPE, "a 0-d gradient holds no rows");
    const Sym *count = as_sym(t, args[2]);
    Value numbers = row_numbers(t, args[1], count);
    Value rows = widened(t, Reshape(grad, List(numel_of(numbers), size_of(grad, rank_of(grad) - 1))));
    if (value_is(args[4], true))
        rows = Div(rows, rows_at(t, summed(t, count, numbers, Full(sizes_of(numbers), 1, SJ_I64)), numbers));
    if (!value_is(padding, -1)) rows = Where(Eq(numbers, padding), 0, rows);
    return Cast(summed(t, count, numbers, rows), dtype_of(grad));
}

enum { BAG_SUM, BAG_MEAN, BAG_MAX };

// Columns with one entry an index. An entry that does not count is padding, or lies past the last bag.
typedef struct Entries {
    Value numbers, bags, counts;
} Entries;

static Entries read_entries(Trace *t, Value indices, Value offsets, const Sym *rows, const Sym *bags,
                            Value padding) {
    require_rank(t, indices, 1, "the indices");
    require_rank(t, offsets, 1, "the offsets");
    const Sym *length = size_of(indices, 0), *limit = sym_offset(length, 1);
    Value starts = as_column(t, checked_index(t, offsets, limit, "offset")),
          place = positions(t, size_of(offsets, 0), 0, 2);
    Value in_order = Where(Eq(place, 0), Eq(starts, 0), Ge(starts, rows_at(t, starts, Sub(place, 1))));
    starts = Call("stepjit.require", starts, in_order, "offsets must rise from 0, but one is {}");
    Value begun = Call("aten.cumsum", summed(t, limit, starts, Full(sizes_of(starts), 1, SJ_I64)), 0);
    Entries entries = {row_numbers(t, indices, rows), Sub(Narrow(begun, 0, 0, length), 1)};
    entries.counts = And(Ne(entries.numbers, padding), Lt(entries.bags, bags));
    return entries;
}

// The row of the table that holds each bag's first maximum, for each column.
static Value winning_rows(Trace *t, Entries entries, const Sym *bags, Value rows) {
    Value peaks =
        combined(t, bags, entries.bags, Where(entries.counts, rows, -HUGE_VAL), Lift(-HUGE_VAL), "max");
    Value wins = And(entries.counts, Or(Eq(rows, rows_at(t, peaks, entries.bags)), Ne(rows, rows)));
    const Sym *length = size_of(rows, 0);
    Value first =
        combined(t, bags, entries.bags, Where(wins, positions(t, length, 0, 2), length), Lift(length), "min");
    Value or_zero = Call("aten.constant_pad_nd", entries.numbers, List(0, 0, 0, 1));
    return rows_at(t, Expand(or_zero, List(size_of(or_zero, 0), size_of(rows, 1))), first);
}

GRADIENT(embedding_bag_gradient) {
    const Value *args = b->args, *saved = b->result.items, grad = b->grad.items[0];
    if (arg != 0)
        return Call("aten._embedding_bag_per_sample_weights_backward", grad, args[0], args[1], args[2],
                    saved[1], args[4], args[8]);
    return Call("aten._embedding_bag_backward", grad, args[1], args[2], saved[1], saved[2], saved[3],
                size_of(args[0], 0), args[3], args[4], args[5], args[6], args[8]);
}

static Value embedding_bag_of(Trace *t, const Op *op, const Value *args) {
    Value table = args[0], indices = args[1], scales = args[6];
    int64_t mode = hint_of(args[4]);
    require_rank(t, table, 2, "the weight");
    REQUIRE(mode >= BAG_SUM && mode <= BAG_MAX, SJ_ERROR_ARGUMENT,
            "the mode must be 0 (sum), 1 (mean) or 2 (max), not %s", Describe(args[4]));
    REQUIRE(is_none(scales) || mode == BAG_SUM, SJ_ERROR_ARGUMENT,
            "only a sum takes weights for its samples");
    require_sizes(t, scales, sizes_of(indices), "the weights of the samples");
    require_same_dtype(t, table, scales);
    const Sym *bags = sym_offset(numel_of(args[2]), -hint_of(args[7]));
    Entries entries = read_entries(t, indices, args[2], size_of(table, 0), bags, args[8]);
    Value rows = widened(t, rows_at(t, table, entries.numbers));
    Value sizes = summed(t, bags, entries.bags, Cast(entries.counts, SJ_I64)),
          winners = View(sizes, List(bags)), output;
    if (mode == BAG_MAX) {
        winners = winning_rows(t, entries, bags, rows);
        output = Where(Eq(sizes, 0), 0, rows_at(t, table, winners));
    } else {
        if (!is_none(scales)) rows = Mul(rows, as_column(t, scales));
        output = summed(t, bags, entries.bags, Where(entries.counts, rows, 0));
        if (mode == BAG_MEAN) output = Div(output, Maximum(sizes, 1));
    }
    sj_dtype index_dtype = dtype_promote(dtype_of(indices), dtype_of(args[2]));
    return Tuple(Cast(output, dtype_of(table)), Cast(View(entries.bags, sizes_of(indices)), index_dtype),
                 Cast(View(sizes, List(bags)), index_dtype), Cast(winners, index_dtype));
}

#define BAG_PARAMETERS                                                                                 \
    "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool " \
    "sparse=False, "                                                                                   \
    "Tensor? per_sample_weights=None, bool include_last_offset=False"

// After the output come each index's bag, each bag's size and the rows of the maxima. PyTorch leaves out
// those that its own backward pass does not read.
OPERATOR(embedding_bag_kernel,
         "aten::_embedding_bag" BAG_PARAMETERS ", int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
         .compose = embedding_bag_of, .gradient = embedding_bag_gradient,
         .examples = "x[5,3], i64[2n](0..5), i64[3]{0,2,2}, False, 1; x[5,3], i64[6](0..5), i64[3]{0,2,2}, "
                     "False, 2; x[5,3], i64[6]{0,1,3}, i64[3]{0,2,6}, False, 0, False, x[6], True, 4; ! "
                     "x[5,3], i64[4]{0}, i64[2]{1,2}");

OPERATOR(embedding_bag_forward_only,
         "aten::_embedding_bag_forward_only" BAG_PARAMETERS
         ", int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
         .compose = embedding_bag_of, .gradient = embedding_bag_gradient,
         .examples = "const x[5,3], i64[2n](0..5), i64[3]{0,2,2}, False, 1");

COMPOSITE(embedding_bag, "aten::embedding_bag" BAG_PARAMETERS ") -> (Tensor, Tensor, Tensor, Tensor)",
          .traits = OP_INLINE, .examples = "x[5,3], i64[2n](0..5), i64[3]{0,2,2}, False, 1") {
    return trace_apply(t, op_named("aten._embedding_bag"), args, op->parameter_count);
}

COMPOSITE(embedding_bag_padded,
          "aten::embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool "
          "scale_grad_by_freq, int "
          "mode, bool sparse, Tensor? per_sample_weights, bool include_last_offset, int? padding_idx) -> "
          "(Tensor, Tensor, Tensor, Tensor)",
          .traits = OP_INLINE,
          .examples = "x[5,3], i64[2n](0..5), i64[3]{0,2,2}, False, 1, False, None, False, -2") {
    Value padding = is_none(args[8])       ? Lift(-1)
                    : hint_of(args[8]) < 0 ? Add(args[8], size_of(args[0], 0))
                                           : args[8];
    return Call("aten._embedding_bag", args[0], args[1], args[2], args[3], args[4], args[5], args[6], args[7],
                padding);
}

// Scales down the rows that are named and longer than `max_norm`.
COMPOSITE(
    embedding_renorm,
    "aten::embedding_renorm_(Tensor(a!) self, Tensor indices, float max_norm, float norm_type) -> Tensor(a!)",
    .traits = OP_DETACHED, .examples = "const x[5,3], i64[n](0..5), 1.5, 2.0") {
    require_rank(t, args[0], 2, "the weight");
    const Sym *count = size_of(args[0], 0);
    Value numbers = row_numbers(t, args[1], count),
          norms = Call("aten.linalg_vector_norm", args[0], args[3], 1, (bool)true);
    Value is_named = Gt(summed(t, count, numbers, Full(sizes_of(numbers), 1, SJ_I64)), 0);
    Value scaled = Mul(args[0], Div(args[2], Add(widened(t, norms), 1e-7)));
    return Assign(args[0], Where(And(is_named, Gt(norms, args[2])), scaled, args[0]));
}

COMPOSITE(embedding_bag_backward,
          "aten::_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, "
          "Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, int mode, "
          "bool sparse, Tensor? per_sample_weights, int padding_idx=-1) -> Tensor",
          .examples = "x[3,2], i64[5](0..4), i64[3]{0,2,2}, i64[5]{0,0,2,2,2}, i64[3]{2,0,3}, i64[3]{2,0,3}, "
                      "4, False, 1, False, None") {
    require_rank(t, args[0], 2, "the gradient");
    Value grad = widened(t, args[0]), scales = args[10];
    const Sym *count = as_sym(t, args[6]);
    if (value_is(args[8], BAG_MAX)) {
        Value winners = checked_index(t, args[5], count, "index");
        return Cast(summed(t, count, winners, Where(Eq(as_column(t, args[4]), 0), 0, grad)),
                    dtype_of(args[0]));
    }
    if (value_is(args[8], BAG_MEAN)) grad = Div(grad, Maximum(as_column(t, args[4]), 1));
    Entries entries = read_entries(t, args[1], args[2], count, size_of(grad, 0), args[11]);
    Value rows = rows_at(t, grad, entries.bags);
    if (!is_none(scales)) rows = Mul(rows, as_column(t, scales));
    return Cast(
        Call("aten.embedding_dense_backward", Where(entries.counts, rows, 0), args[1], count, -1, args[7]),
        dtype_of(args[0]));
}

COMPOSITE(embedding_bag_scales_backward,
          "aten::_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, "
          "Tensor offsets, Tensor offset2bag, int mode, int padding_idx=-1) -> Tensor",
          .examples = "x[3,2], x[4,2], i64[5](0..4), i64[3]{0,2,2}, i64[5]{0,0,2,2,2}, 0") {
    Value grad = args[0], table = args[1];
    require_rank(t, grad, 2, "the gradient");
    require_rank(t, table, 2, "the weight");
    Entries entries = read_entries(t, args[2], args[3], size_of(table, 0), size_of(grad, 0), args[6]);
    Value terms =
        Mul(widened(t, rows_at(t, grad, entries.bags)), widened(t, rows_at(t, table, entries.numbers)));
    return Cast(View(Where(entries.counts, Sum(terms, 1U << 1), 0), sizes_of(args[2])), dtype_of(grad));
}
