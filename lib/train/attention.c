// Self-attention with the tensors and masks of torch.nn.MultiheadAttention, and a cache of keys and values.
#include <inttypes.h>

#include "lib/train/layers.h"

enum { ATTN_MASK, KEY_PADDING_MASK, CACHE, POSITION };

#define Select(x, dim, index) Call("aten.select.int", x, dim, index)

// Stores new keys or values from `position` on, and gives all up to their end.
static Value through_cache(Trace *t, Value cache, Value position, Value fresh) {
    Value count = Lift(size_of(fresh, 2));
    Assign(Narrow(cache, 2, position, count), Detach(fresh));
    return Narrow(cache, 2, 0, Add(position, count));
}

static void check_cache(Trace *t, Value cache, Value position, Value keys) {
    REQUIRE(is_static_number(position) && as_sym(t, position)->type == NUMBER_INT, SJ_ERROR_ARGUMENT,
            "a cache needs a 'position', the number of tokens that it holds, but got %s", Describe(position));
    const Sym *start = as_sym(t, position), *count = size_of(keys, 2);
    const Sym *capacity = is_tensor(cache) && rank_of(cache) == 5 ? size_of(cache, 3) : count;
    require_input_sizes(t, "cache", cache,
                        List(2, size_of(keys, 0), size_of(keys, 1), capacity, size_of(keys, 3)),
                        "[2, batch, heads, capacity, features / heads]");
    REQUIRE(dtype_of(cache) == dtype_of(keys), SJ_ERROR_DTYPE, "the cache must be %s, but is %s",
            sj_dtype_name(dtype_of(keys)), Describe(cache));
    REQUIRE(sym_decide(sym_le(sym_int(start->table, 0), start)) &&
                sym_decide(sym_le(sym_add(start, count), capacity)),
            SJ_ERROR_SHAPE, "a cache of %" PRId64 " tokens has no room for %" PRId64 " at position %" PRId64,
            capacity->hint.integer, count->hint.integer, start->hint.integer);
}

// Adds a mask to the bias of the scores, which may be None. A true element of a bool mask hides its key.
static Value add_mask(Trace *t, Value bias, Value mask, sj_dtype dtype) {
    if (dtype_of(mask) == SJ_BOOL)
        mask = Where(mask, Full((Dims){0}, -HUGE_VAL, dtype), Full((Dims){0}, 0, dtype));
    REQUIRE(dtype_is_real(dtype_of(mask)), SJ_ERROR_DTYPE, "a mask must be bool or floating-point, but is %s",
            Describe(mask));
    return is_none(bias) ? Cast(mask, dtype) : Add(bias, Cast(mask, dtype));
}

// What is added to the scores, or None. The queries are the last of the tokens that have keys.
static Value score_bias(Trace *t, Value queries, Value keys, const Value *inputs, bool is_causal) {
    const Sym *batch = size_of(queries, 0), *heads = size_of(queries, 1), *rows = size_of(queries, 2),
              *columns = size_of(keys, 2);
    Value bias = NONE, mask = inputs[ATTN_MASK], padding = inputs[KEY_PADDING_MASK];
    if (!is_none(mask)) {
        bool is_by_head = is_tensor(mask) && rank_of(mask) == 3;
        require_input_sizes(t, "attn_mask", mask,
                            is_by_head ? List(sym_mul(batch, heads), rows, columns) : List(rows, columns),
                            is_by_head ? "[batch * heads, queries, keys]" : "[queries, keys]");
        bias = add_mask(t, bias, is_by_head ? Reshape(mask, List(batch, heads, rows, columns)) : mask,
                        dtype_of(keys));
    }
    if (!is_none(padding)) {
        require_input_sizes(t, "key_padding_mask", padding, List(batch, columns), "[batch, keys]");
        bias = add_mask(t, bias, Unsqueeze(Unsqueeze(padding, 1), 1), dtype_of(keys));
    }
    if (!is_causal) return bias;
    Value last_visible = Add(positions(t, rows, 0, 2), sym_sub(columns, rows));
    return add_mask(t, bias, Gt(positions(t, columns, 1, 2), last_visible), dtype_of(keys));
}

FORWARD(attention_forward) {
    REQUIRE(rank_of(x) == 3, SJ_ERROR_SHAPE, "the input must be [batch, sequence, features], but is %s",
            Describe(x));
    Value weight = Own("in_proj_weight"), projected = Call("aten.linear", x, weight, Own("in_proj_bias"));
    Value split = Reshape(
        projected, List(size_of(x, 0), size_of(x, 1), 3, layer->parts, layer->features / layer->parts));
    Value heads[3]; // queries, keys, values
    for (int i = 0; i < 3; i++) heads[i] = Transpose(Select(split, 2, i), 1, 2);
    Value cache = inputs[CACHE], position = inputs[POSITION];
    REQUIRE(!is_none(cache) || is_none(position), SJ_ERROR_ARGUMENT, "a 'position' needs a 'cache'");
    if (!is_none(cache)) {
        check_cache(t, cache, position, heads[1]);
        for (int i = 1; i < 3; i++) heads[i] = through_cache(t, Select(cache, 0, i - 1), position, heads[i]);
    }
    // The operator is causal by itself only without a mask, and with as many queries as keys.
    bool is_plain = is_none(cache) && is_none(inputs[ATTN_MASK]) && is_none(inputs[KEY_PADDING_MASK]);
    Value bias = is_plain ? NONE : score_bias(t, heads[0], heads[1], inputs, FLAG("is_causal"));
    Value mixed = Call("aten.scaled_dot_product_attention", heads[0], heads[1], heads[2], bias,
                       layer_dropout_rate(t, layer, "dropout"), (bool)(is_plain && FLAG("is_causal")));
    mixed = Reshape(Transpose(mixed, 1, 2), sizes_of(x));
    weight = Own("out_proj.weight");
    return Call("aten.linear", mixed, weight, Own("out_proj.bias"));
}

static const LayerKind ATTENTION = {
    "attention",
    attention_forward,
    SETTING_TABLE({"is_causal", DOMAIN_FLAG, false}, {"dropout", DOMAIN_FRACTION, 0}, BIAS, DTYPE),
    {[ATTN_MASK] = "attn_mask",
     [KEY_PADDING_MASK] = "key_padding_mask",
     [CACHE] = "cache",
     [POSITION] = "position"}};

sj_module *sj_add_attention(sj_module *parent, const char *name, int64_t features, int64_t heads,
                            const sj_setting *settings) {
    ADDING(ATTENTION);
    REQUIRE(features > 0 && features <= INT32_MAX, SJ_ERROR_SHAPE, "there cannot be %" PRId64 " features",
            features);
    require_divides(heads, "heads", features, "features");
    layer->features = features;
    layer->parts = heads;
    const int64_t in[] = {3 * features, features}, out[] = {features, features};
    layer_add_uniform(layer, "in_proj_weight", 2, in, sqrt(6.0 / (double)(in[0] + in[1])));
    if (FLAG("bias")) layer_add_tensor(layer, "in_proj_bias", SJ_PARAMETER, 1, in, 0);
    layer_add_uniform(layer, "out_proj.weight", 2, out, 1 / sqrt((double)features));
    if (FLAG("bias")) layer_add_tensor(layer, "out_proj.bias", SJ_PARAMETER, 1, out, 0);
    return layer;
}
