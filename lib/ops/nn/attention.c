// Scaled dot-product attention. Operands are [batch..., heads, length, width].
//
// A query that may see no key gives zeros, and a logsumexp of 0.
//
// stepjit.attend and its backward are what is left once dtypes and shared heads are dealt with. Their
// compositions are the reference; compiled code has kernels for them that never store the scores.
#include <math.h>

#include "lib/ops/nn/nn.h"

typedef struct Attention {
    Value query, key, value, mask, scale;
    bool is_causal;
    Value kept; // the weights that dropout keeps; may be None
} Attention;

static Value transposed(Trace *t, Value x) {
    return Transpose(x, -2, -1);
}

static Value product(Trace *t, Value a, Value b) {
    return Call("aten.matmul", a, b);
}

static const Sym *heads_of(Value x) {
    return size_of(x, rank_of(x) - 3);
}

// [..., heads, ...] as [..., groups, heads of a group, ...].
static Dims grouped_sizes(Value query, Value shared) {
    Dims sizes = sizes_of(shared);
    dims_insert(&sizes, sizes.rank - 2, sym_floor_div(heads_of(query), heads_of(shared)));
    return sizes;
}

// Keys or values, with each head repeated for the queries that share it.
static Value for_each_head(Trace *t, Value shared, Value query) {
    REQUIRE(rank_of(query) >= 3 && rank_of(shared) >= 3, SJ_ERROR_SHAPE, "%s and %s need heads to be grouped",
            Describe(query), Describe(shared));
    if (sym_equal(heads_of(shared), heads_of(query))) return shared;
    REQUIRE(sym_decide(heads_of(shared)) && sym_equal(sym_mod(heads_of(query), heads_of(shared)), Int(0)),
            SJ_ERROR_SHAPE, "the heads of %s cannot be shared among those of %s", Describe(shared),
            Describe(query));
    Dims sizes = sizes_of(shared);
    sizes.at[sizes.rank - 3] = heads_of(query);
    return Reshape(Expand(Unsqueeze(shared, -3), grouped_sizes(query, shared)), sizes);
}

static Value additive_mask(Trace *t, Value mask, sj_dtype dtype) {
    return is_none(mask) || dtype_of(mask) != SJ_BOOL ? mask : Where(mask, Cast(0, dtype), -HUGE_VAL);
}

// `operands` are the query, the key and the value.
static Attention read_attention(Trace *t, const Value *operands, Value mask, Value is_causal, Value scale,
                                bool is_grouped) {
    Value query = operands[0], key = operands[1], value = operands[2];
    require_same_dtype(t, query, key);
    require_same_dtype(t, query, value);
    REQUIRE(rank_of(query) >= 2 && rank_of(key) >= 2 && rank_of(value) >= 2, SJ_ERROR_SHAPE,
            "expected at least a length and a width, got %s, %s and %s", Describe(query), Describe(key),
            Describe(value));
    REQUIRE(is_none(mask) || dtype_of(mask) == SJ_BOOL || dtype_of(mask) == SJ_F32 ||
                dtype_of(mask) == dtype_of(query),
            SJ_ERROR_DTYPE, "the mask must be bool, f32 or like the query %s, not %s", Describe(query),
            Describe(mask));
    if (is_grouped) key = for_each_head(t, key, query), value = for_each_head(t, value, query);
    if (is_none(scale)) scale = Div(1, Sqrt(size_of(query, rank_of(query) - 1)));
    return (Attention){widened(t, query),
                       widened(t, key),
                       widened(t, value),
                       widened(t, additive_mask(t, mask, dtype_of(query))),
                       scale,
                       value_is(is_causal, true)};
}

static Value is_past(Trace *t, const Sym *queries, const Sym *keys) {
    return Le(positions(t, keys, 1, 2), positions(t, queries, 0, 2));
}

static Value survivors(Trace *t, const Attention *attention, Value x) {
    return is_none(attention->kept) ? x : Mul(x, attention->kept);
}

static Value scores_of(Trace *t, const Attention *attention) {
    Value scores = Mul(product(t, attention->query, transposed(t, attention->key)), attention->scale);
    Dims sizes = sizes_of(scores);
    if (!is_none(attention->mask)) scores = Add(scores, Expand(attention->mask, sizes));
    if (!attention->is_causal) return scores;
    return Where(is_past(t, sizes.at[sizes.rank - 2], sizes.at[sizes.rank - 1]), scores, -HUGE_VAL);
}

// `options` are the dropout, is_causal, the mask and the scale.
static Attention read_flash_attention(Trace *t, const Value *operands, const Value *options) {
    for (int i = 0; i < 3; i++) require_rank(t, operands[i], 4, "an operand");
    Dims sizes = sizes_of(operands[0]);
    for (int d = 1; d < 3; d++) sizes.at[d] = size_of(operands[1], d);
    require_sizes(t, operands[1], sizes, "the key");
    require_sizes(t, operands[2], sizes, "the value");
    checked_number(t, options[0], Eq(options[0], 0), "this kernel takes a dropout of 0");
    Attention attention = read_attention(t, operands, options[2], options[1], options[3], true);
    sj_dtype dtype = dtype_of(attention.query);
    attention.scale = Full((Dims){0}, attention.scale, dtype);
    if (!is_none(attention.mask)) attention.mask = Cast(attention.mask, dtype);
    return attention;
}

// PyTorch keeps the heads of a position together.
static const Order HEADS_INSIDE = {4, {0, 2, 1, 3}};

static Value ordered_like(Trace *t, Value x, Value like) {
    const Type *type = type_of(like);
    return in_order(t, x, order_of_strides(&type->sizes, &type->strides, 1));
}

typedef struct Slopes {
    Value weights, of_scores;
} Slopes;

// A view of other strides would have to ask whether the length is 1.
static Value as_column(Trace *t, Value x) {
    return Unsqueeze(contiguous(t, x), -1);
}

static Slopes slopes_of(Trace *t, const Attention *attention, Value grad, Value logsumexp, Value output) {
    Value weights = Exp(Sub(scores_of(t, attention), as_column(t, logsumexp)));
    Value of_weights = survivors(t, attention, product(t, grad, transposed(t, attention->value)));
    // The drift: the mean slope of a query's weights, which softmax takes off each of them.
    Value drift = Sum(Mul(grad, output), 1U << 3);
    // Of a key that has all the weight, that would leave only the rounding of two ways to the same sum.
    Value has_all = Call("aten.logical_and", Eq(weights, 1), Eq(Sum(weights, 1U << 3), 1));
    return (Slopes){survivors(t, attention, weights),
                    Mul(Where(has_all, 0, weights), Sub(of_weights, drift))};
}

int64_t attention_width_bound(const Sym *width) {
    enum { STEP = 256 };
    return sym_is_constant(width) ? width->hint.integer : round_up(MAX(width->hint.integer, 1), STEP);
}

// The first `count` arguments are tensors of one dtype. What dropout keeps may follow them, and the mask and
// is_causal come last.
static Attention read_attend(Trace *t, const Op *op, const Value *args, int count) {
    const Value *last = &args[op->parameter_count - 1];
    Value query = args[0], mask = last[-1], kept = op->parameter_count > count + 2 ? args[count] : NONE;
    for (int i = 0; i < 4; i++) require_rank(t, args[i], i < 3 ? 4 : 0, i < 3 ? "an operand" : "the scale");
    REQUIRE(dtype_of(query) == SJ_F32 || dtype_of(query) == SJ_F64, SJ_ERROR_DTYPE,
            "expected f32 or f64, got %s", Describe(query));
    for (int i = 1; i < count; i++) require_same_dtype(t, query, args[i]);
    require_same_dtype(t, query, mask);
    Dims sizes = sizes_of(query);
    sizes.at[2] = size_of(args[1], 2);
    require_sizes(t, args[1], sizes, "the key");
    require_sizes(t, args[2], sizes, "the value");
    sym_decide(sym_le(sizes.at[3], Int(attention_width_bound(sizes.at[3]))));
    sizes.at[3] = sizes.at[2], sizes.at[2] = size_of(query, 2);
    require_sizes(t, kept, sizes, "what is kept");
    REQUIRE(is_none(kept) || dtype_of(kept) == SJ_BOOL, SJ_ERROR_DTYPE, "expected bools, got %s",
            Describe(kept));
    return (Attention){query, args[1], args[2], mask, args[3], value_is(*last, true), kept};
}

static Value per_query(Trace *t, Value column) {
    return in_order(t, drop_dims(t, column, 1U << 3), (Order){3, {0, 2, 1}});
}

static Value attend_in_full(Trace *t, const Op *op, const Value *args) {
    const DimSet keys = 1U << 3;
    Attention attention = read_attend(t, op, args, 4);
    Value scores = scores_of(t, &attention), peak = Max(Detach(scores), keys), is_blind = Eq(peak, -HUGE_VAL);
    peak = Where(is_blind, 0, peak);
    Value weights = Exp(Sub(scores, peak)), total = Where(is_blind, 1, Sum(weights, keys)),
          logsumexp = Add(peak, Log(total));
    Value output = Mul(product(t, survivors(t, &attention, weights), attention.value), Div(1, total));
    Value results = Tuple(ordered_like(t, output, attention.query), per_query(t, logsumexp), NONE);
    if (is_none(attention.kept)) return Tuple(results.items[0], results.items[1]);
    results.items[2] = per_query(t, Mul(total, Exp(Sub(peak, logsumexp))));
    return results;
}

static Value attend_backward_in_full(Trace *t, const Op *op, const Value *args) {
    Attention attention = read_attend(t, op, args, 7);
    Value grad = args[4];
    Dims sizes = sizes_of(args[0]);
    require_sizes(t, grad, sizes, "the gradient");
    require_sizes(t, args[6], sizes, "the output");
    sizes.rank--;
    require_sizes(t, args[5], sizes, "the logsumexp");
    Slopes slopes = slopes_of(t, &attention, grad, args[5], args[6]);
    Value of_products = Mul(slopes.of_scores, attention.scale);
    return Tuple(in_order(t, product(t, of_products, attention.key), HEADS_INSIDE),
                 in_order(t, product(t, transposed(t, of_products), attention.query), HEADS_INSIDE),
                 in_order(t, product(t, transposed(t, slopes.weights), grad), HEADS_INSIDE));
}

#define ATTENDS "Tensor query, Tensor key, Tensor value, Tensor scale, "
#define SAVED "Tensor grad, Tensor logsumexp, Tensor output, "

OPERATOR(attend,
         "stepjit::attend(" ATTENDS "Tensor? mask, bool is_causal) -> (Tensor output, Tensor logsumexp)",
         .compose = attend_in_full,
         .examples = "x[2,2,n,3], x[2,2,n,3], x[2,2,n,3], x[], None, True; x[n,2,2,3]@0132, "
                     "x[n,2,4,3]@0213, x[n,2,4,3]@3210, x[], x[2,1,4], False; ! x[1,2,2,3], x[1,1,2,3], "
                     "x[1,1,2,3], x[], None, False");

OPERATOR(attend_backward,
         "stepjit::attend_backward(" ATTENDS SAVED
         "Tensor? mask, bool is_causal) -> (Tensor, Tensor, Tensor)",
         .compose = attend_backward_in_full,
         .examples = "x[2,2,n,3], x[2,2,n,3], x[2,2,n,3], x[](0.1..0.5), x[2,2,n,3], x[2,2,n](1..3), "
                     "x[2,2,n,3], None, True; x[n,2,2,3]@0132, x[n,2,4,3]@0213, x[n,2,4,3]@3210, "
                     "x[](0.1..0.5), x[n,2,2,3]@3210, x[n,2,2](1..3)@021, x[n,2,2,3]@0213, x[2,4], False");

// Only the weights that are `kept` reach the output, and they are not scaled. `mass` is the sum of a query's
// weights as its logsumexp gives them back. That is 1 unless a huge mask has absorbed the logarithm, and the
// gradient is to be divided by it.
OPERATOR(
    attend_with_dropout,
    "stepjit::attend_with_dropout(" ATTENDS "Tensor kept, Tensor? mask, bool is_causal) -> (Tensor output, "
    "Tensor logsumexp, Tensor mass)",
    .traits = OP_INTERNAL, .compose = attend_in_full,
    .examples =
        "const x[2,2,n,3], const x[2,2,5,3], const x[2,2,5,3], const x[], b8[2,2,n,5], const x[5], False");

OPERATOR(attend_with_dropout_backward,
         "stepjit::attend_with_dropout_backward(" ATTENDS SAVED
         "Tensor kept, Tensor? mask, bool is_causal) -> "
         "(Tensor, Tensor, Tensor)",
         .traits = OP_INTERNAL, .compose = attend_backward_in_full,
         .examples =
             "const x[2,2,n,3], const x[2,2,5,3], const x[2,2,5,3], const x[](0.1..0.5), const x[2,2,n,3], "
             "const x[2,2,n](1..3), const x[2,2,n,3], b8[2,2,n,5], None, False");

GRADIENT(flash_attention_gradient) {
    const Value *args = b->args, *saved = b->result.items, grad = b->grad.items[0];
    if (arg < 3)
        return Call("aten._scaled_dot_product_flash_attention_for_cpu_backward", grad, args[0], args[1],
                    args[2], saved[0], saved[1], args[3], args[4], args[5], args[6])
            .items[arg];
    Attention attention = read_flash_attention(t, args, args + 3);
    return slopes_of(t, &attention, widened(t, grad), saved[1], widened(t, saved[0])).of_scores;
}

COMPOSITE(flash_attention,
          "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float "
          "dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor "
          "output, Tensor logsumexp)",
          .traits = OP_HAS_BYPRODUCTS, .gradient = flash_attention_gradient,
          .examples = "x[2,2,n,4], x[2,2,n,4], x[2,2,n,4], 0.0, True; x[n,4,2,3]@0213, x[n,2,3,3], "
                      "x[n,2,3,3], attn_mask=x[2,3], scale=0.3; x[1,1,2,2], x[1,1,2,2], x[1,1,2,2], "
                      "attn_mask=const x[2,2]{0,-inf,-inf,-inf}") {
    Attention attention = read_flash_attention(t, args, args + 3);
    Value results = Call("stepjit.attend", attention.query, attention.key, attention.value, attention.scale,
                         attention.mask, attention.is_causal);
    return Tuple(ordered_like(t, Cast(results.items[0], dtype_of(args[0])), args[0]), results.items[1]);
}

// Adds up the gradients of the heads that share keys or values.
static Value gradient_like(Trace *t, Value grad, Value operand) {
    if (!sym_same(heads_of(grad), heads_of(operand)))
        grad = drop_dims(t, Sum(View(grad, grouped_sizes(grad, operand)), 1U << 2), 1U << 2);
    // Autograd makes one call for each operand, and calls whose own results leave the graph are never merged.
    return Call("stepjit.copy", Cast(grad, dtype_of(operand)),
                strides_in_order(&type_of(grad)->sizes, &HEADS_INSIDE));
}

COMPOSITE(
    flash_attention_backward,
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor key, "
    "Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, Tensor? attn_mask=None, "
    "float? scale=None) -> (Tensor grad_query, Tensor grad_key, Tensor grad_value)",
    .examples = "x[2,2,n,3], x[2,2,n,3], x[2,1,n,3], x[2,1,n,3], x[2,2,n,3], x[2,2,n](1..3)@021, 0.0, True") {
    Attention attention = read_flash_attention(t, args + 1, args + 6);
    Dims sizes = sizes_of(args[1]);
    require_sizes(t, args[0], sizes, "the gradient");
    require_sizes(t, args[4], sizes, "the output");
    sizes.rank--;
    require_sizes(t, args[5], sizes, "the logsumexp");
    Value grad = widened(t, args[0]), logsumexp = Cast(args[5], dtype_of(grad)),
          output = Cast(args[4], dtype_of(grad));
    Value grads = Call("stepjit.attend_backward", attention.query, attention.key, attention.value,
                       attention.scale, grad, logsumexp, output, attention.mask, attention.is_causal);
    return Tuple(gradient_like(t, grads.items[0], args[1]), gradient_like(t, grads.items[1], args[2]),
                 gradient_like(t, grads.items[2], args[3]));
}

static bool suits_flash_attention(const Value *operands, bool is_grouped) {
    for (int i = 0; i < 3; i++)
        if (rank_of(operands[i]) != 4) return false;
    const Dims *query = &type_of(operands[0])->sizes, *key = &type_of(operands[1])->sizes;
    return dims_equal(key, &type_of(operands[2])->sizes) && sym_equal(query->at[0], key->at[0]) &&
           (is_grouped || sym_equal(query->at[1], key->at[1]));
}

COMPOSITE(
    attention,
    "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
    "float dropout_p=0., bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
    .traits = OP_INLINE,
    .examples = "x[2,2,n,4], x[2,2,n,4], x[2,2,n,4], is_causal=True; x[n,2,3], x[n,4,3], x[n,4,2], b8[2,4]; "
                "x[1,4,2,3], x[1,2,3,3], x[1,2,3,3], b8[2,3], enable_gqa=True; x[4,2,3], x[2,3,3], x[2,3,3], "
                "enable_gqa=True; ! x[1,1,2,3], x[1,1,2,4], x[1,1,2,4]") {
    Value dropout = args[4], is_causal = args[5], scale = args[6];
    bool is_grouped = value_is(args[7], true),
         drops = !is_static_number(dropout) || sym_decide(as_sym(t, dropout));
    if (!drops && suits_flash_attention(args, is_grouped))
        return Call("aten._scaled_dot_product_flash_attention_for_cpu", args[0], args[1], args[2], 0.0,
                    is_causal, additive_mask(t, args[3], dtype_of(args[0])), scale)
            .items[0];
    Attention attention = read_attention(t, args, args[3], is_causal, scale, is_grouped);
    // As in PyTorch, the scale comes before the product, and causality is one more mask.
    Value scores = product(t, Mul(attention.query, attention.scale), transposed(t, attention.key)),
          mask = attention.mask;
    Dims sizes = sizes_of(scores);
    if (attention.is_causal) {
        Value future = additive_mask(t, is_past(t, sizes.at[sizes.rank - 2], sizes.at[sizes.rank - 1]),
                                     dtype_of(scores));
        mask = is_none(mask) ? future : Add(mask, future);
    }
    if (!is_none(mask)) scores = Add(scores, Expand(mask, sizes));
    Value weights = Call("aten._safe_softmax", scores, -1);
    if (drops) weights = Call("aten.dropout", weights, dropout, true);
    return Cast(product(t, weights, attention.value), dtype_of(args[0]));
}
