// multi_head_attention_forward, which is all of nn.MultiheadAttention in a graph of Dynamo's.
#include <math.h>

#include "lib/ops/python/functional.h"

enum {
    QUERY,
    KEY,
    VALUE,
    WIDTH,
    HEADS,
    IN_WEIGHT,
    IN_BIAS,
    KEY_BIAS,
    VALUE_BIAS,
    ADDS_ZERO,
    DROPOUT,
    OUT_WEIGHT,
    OUT_BIAS,
    IS_TRAINING,
    PADDING,
    NEEDS_WEIGHTS,
    MASK,
    HAS_SEPARATE_WEIGHTS,
    QUERY_WEIGHT,
    KEY_WEIGHT,
    VALUE_WEIGHT,
    STATIC_KEY,
    STATIC_VALUE,
    AVERAGES,
    IS_CAUSAL,
};

// The query, the key or the value, from [length, batch, width] to [batch, heads, length, width of a head].
static Value project(Trace *t, const Value *args, int which) {
    Value x = rank_of(args[which]) == 2 ? Unsqueeze(args[which], 1) : args[which],
          start = Mul(args[WIDTH], which);
    require_rank(t, x, 3, "each of the query, the key and the value");
    Value weight = hint_of(args[HAS_SEPARATE_WEIGHTS])
                       ? args[QUERY_WEIGHT + which]
                       : Call("aten.narrow", args[IN_WEIGHT], 0, start, args[WIDTH]);
    x = Call("aten.linear", x, weight,
             is_none(args[IN_BIAS]) ? NONE : Call("aten.narrow", args[IN_BIAS], 0, start, args[WIDTH]));
    if (which != QUERY && !is_none(args[KEY_BIAS]))
        x = Call("aten.cat", List(x, Expand(args[KEY_BIAS + which - KEY], List(1, size_of(x, 1), -1))));
    Value fixed = which == QUERY ? NONE : args[STATIC_KEY + which - KEY];
    x = !is_none(fixed)
            ? Call("aten.unflatten.int", fixed, 0, List(-1, args[HEADS]))
            : Call("aten.permute", Call("aten.unflatten.int", x, 2, List(args[HEADS], -1)), List(1, 2, 0, 3));
    return which != QUERY && hint_of(args[ADDS_ZERO]) ? Call("aten.constant_pad_nd", x, List(0, 0, 0, 1)) : x;
}

// True in a mask hides a key. The keys that `project` has added are hidden by none.
static Value additive(Trace *t, Value mask, Value keys) {
    if (dtype_of(mask) == SJ_BOOL) mask = Cast(Where(mask, -HUGE_VAL, 0.0), dtype_of(keys));
    Value added = Sub(size_of(keys, 2), Call("aten.sym_size.int", mask, -1));
    return value_is(added, 0) ? mask : Call("aten.constant_pad_nd", mask, List(0, added));
}

static Value combined_mask(Trace *t, const Value *args, Value keys) {
    Value mask = is_none(args[MASK]) ? NONE : additive(t, args[MASK], keys);
    if (!is_none(mask) && rank_of(mask) == 3)
        mask = Call("aten.unflatten.int", mask, 0, List(-1, args[HEADS]));
    if (is_none(args[PADDING])) return mask;
    Value padding = Reshape(additive(t, args[PADDING], keys), List(size_of(keys, 0), 1, 1, size_of(keys, 2)));
    return is_none(mask) ? padding : Add(mask, padding);
}

COMPOSITE(multi_head_attention,
          "functional::multi_head_attention_forward(Tensor query, Tensor key, Tensor value, int "
          "embed_dim_to_check, "
          "int num_heads, Tensor? in_proj_weight, Tensor? in_proj_bias, Tensor? bias_k, Tensor? bias_v, bool "
          "add_zero_attn, float dropout_p, Tensor out_proj_weight, Tensor? out_proj_bias, bool "
          "training=True, Tensor? "
          "key_padding_mask=None, bool need_weights=True, Tensor? attn_mask=None, bool "
          "use_separate_proj_weight=False, "
          "Tensor? q_proj_weight=None, Tensor? k_proj_weight=None, Tensor? v_proj_weight=None, Tensor? "
          "static_k=None, "
          "Tensor? static_v=None, bool average_attn_weights=True, bool is_causal=False) -> (Tensor, Tensor)",
          .traits = OP_INLINE) {
    Value queries = project(t, args, QUERY), keys = project(t, args, KEY), values = project(t, args, VALUE);
    bool needs_weights = hint_of(args[NEEDS_WEIGHTS]),
         is_causal = hint_of(args[IS_CAUSAL]) && is_none(args[PADDING]) && !needs_weights;
    Value mask = is_causal ? NONE : combined_mask(t, args, keys),
          dropout = hint_of(args[IS_TRAINING]) ? args[DROPOUT] : Lift(0.0);
    Value weights = NONE, heads;
    if (needs_weights) {
        Value scores = Call("aten.matmul", Mul(queries, Call("math.sqrt", Div(1.0, size_of(queries, 3)))),
                            Transpose(keys, 2, 3));
        weights =
            Call("aten.dropout", Call("aten.softmax.int", is_none(mask) ? scores : Add(scores, mask), -1),
                 dropout, (bool)true);
        heads = Call("aten.matmul", weights, values);
        if (hint_of(args[AVERAGES])) weights = Call("aten.mean.dim", weights, 1);
    } else {
        heads = Call("aten.scaled_dot_product_attention", queries, keys, values, mask, dropout, is_causal);
    }
    Value output =
        Call("aten.linear", Call("aten.flatten.using_ints", Call("aten.permute", heads, List(2, 0, 1, 3)), 2),
             args[OUT_WEIGHT], args[OUT_BIAS]);
    if (rank_of(args[QUERY]) == 3) return Tuple(output, weights);
    return Tuple(Call("aten.squeeze.dim", output, 1),
                 needs_weights ? Call("aten.squeeze.dim", weights, 0) : NONE);
}
