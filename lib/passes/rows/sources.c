// The small tensors that masks start from: conditions, factors, indices, and what attention adds to its
// scores. They must be early, that is, cheap to compute from the inputs, since the first product of a step
// already needs its mask.
#include "lib/ops/compose.h"
#include "lib/passes/rows/analysis.h"

enum { MOST_EARLY_STEPS = 200, MOST_BIAS_STEPS = 16 };

static Value operand_of(Value value, int index) {
    return value.node->args.items[index];
}

static bool is_product(Value value) {
    return calls(value, "stepjit.product.default") || calls(value, "stepjit.wide_product.default");
}

// Whether an input could mark padded positions within samples. One with a single dimension, such as a
// classifier's labels, marks whole samples and seldom hides any. A column of reals is taken to be the
// samples' weights.
static bool has_positions(const Type *type) {
    return type->kind == TYPE_TENSOR && type->sizes.rank > 1 &&
           !(dtype_is_real(type->dtype) && sym_is(type->sizes.at[type->sizes.rank - 1], 1));
}

void note_earliness(Analysis *a, const Node *node) {
    Facts *facts = &a->facts[node->id];
    if (node->kind != NODE_CALL) {
        facts->earliness = 1;
        facts->is_spatial = has_positions(node->type);
        return;
    }
    Value value = value_node((Node *)node);
    if (!node->type->storage || is_item(node) || is_product(value) ||
        calls(value, "stepjit.contract.default") || mentions_produced_size(node) ||
        node->op->traits & (OP_HOST | OP_EFFECT | OP_RANDOM | OP_MUTATES))
        return;
    Slots operands = {0};
    value_find_nodes(a->masks.arena, (Value *)&node->args, &operands);
    int steps = 0;
    FOR_EACH (operand, operands) {
        const Facts *own = &a->facts[(*operand)->node->id];
        if (!own->earliness || own->earliness == MOST_EARLY_STEPS) return;
        steps = MAX(steps, own->earliness);
        facts->is_spatial |= own->is_spatial;
        facts->is_learned |= own->is_learned;
    }
    facts->earliness = steps + 1;
}

static bool is_early(const Analysis *a, Value value) {
    return is_tensor(value) && a->facts[value.node->id].earliness;
}

// Whether it has its operand's elements, in the same row-major order.
static bool only_reshapes(Value value) {
    return calls(value, "aten.view.default") || calls(value, "aten.alias.default") ||
           calls(value, "aten.detach.default") || calls(value, "stepjit.copy.default");
}

// Conditions and factors

static Mask own_mask(Analysis *a, Value value, bool is_nonzero) {
    Masks *m = &a->masks;
    if (!is_early(a, value)) return ALL_ELEMENTS;
    const Dims *sizes = &type_of(value)->sizes;
    bool converts = calls(value, "stepjit.convert.default") && is_tensor(operand_of(value, 0));
    if (only_reshapes(value) || (converts && is_nonzero))
        return own_mask(a, operand_of(value, 0), is_nonzero);
    if (calls(value, "aten.expand.default")) return given_mask(a, operand_of(value, 0), sizes, is_nonzero);
    if (calls(value, "aten.permute.default")) {
        Value operand = operand_of(value, 0);
        Order order = as_order(operand_of(value, 1), sizes->rank);
        return mask_permute(m, own_mask(a, operand, is_nonzero), &type_of(operand)->sizes, &order);
    }
    const Facts *facts = &a->facts[value.node->id];
    int64_t count = numel_of(value)->hint.integer;
    if (!facts->is_spatial || facts->is_learned || count < 2 || count > a->most_rows) return ALL_ELEMENTS;
    return mask_of_source(m, (Source){is_nonzero ? SOURCE_NONZERO : SOURCE_ZERO, *sizes, value.node});
}

Mask given_mask(Analysis *a, Value value, const Dims *sizes, bool is_nonzero) {
    if (!is_early(a, value)) return ALL_ELEMENTS;
    return mask_resize(&a->masks, own_mask(a, value, is_nonzero), &type_of(value)->sizes, sizes, 0);
}

// Indices

Mask picked_mask(Analysis *a, Value index, const Dims *sizes, int dim) {
    if (!is_early(a, index) || dim == sizes->rank - 1) return ALL_ELEMENTS;
    Source source = {SOURCE_PICKED, sizes_of(index), index.node, dim};
    for (int d = 0; d < sizes->rank; d++)
        if (sym_is(type_of(index)->strides.at[d], 0) && source.sizes.at[d]->hint.integer > 0)
            source.sizes.at[d] = sym_int(a->masks.symbols, 1);
    source.sizes.at[dim] = sizes->at[dim];
    if (dims_product(a->masks.symbols, &source.sizes)->hint.integer > a->most_rows) return ALL_ELEMENTS;
    return mask_resize(&a->masks, mask_of_source(&a->masks, source), &source.sizes, sizes, 0);
}

// Attention

static bool is_scalar(Value value) {
    return !is_tensor(value) || rank_of(value) == 0;
}

// Whether it is a product, perhaps scaled or capped. Such scores are taken to be far smaller than the bias
// that hides a key.
static bool is_plain_scores(Value value) {
    for (int step = 0; step < MOST_BIAS_STEPS && is_tensor(value) && !is_product(value); step++) {
        bool scales = (calls(value, "aten.mul.Tensor") || calls(value, "aten.div.Tensor")) &&
                      is_scalar(operand_of(value, 1));
        if (!scales && !only_reshapes(value) && !calls(value, "stepjit.convert.default") &&
            !calls(value, "aten.tanh.default"))
            return false;
        value = operand_of(value, 0);
    }
    return is_product(value);
}

// Sets `*bias`, and broadcasts `*sizes` to its sizes. False if the scores have some other form.
static bool find_bias(Analysis *a, Value scores, int steps, const Bias **bias, Dims *sizes);

static void include_sizes(Dims *sizes, Value value) {
    for (int d = 0, added = sizes->rank - rank_of(value); d < rank_of(value); d++)
        if (!sym_is(size_of(value, d), 1)) sizes->at[added + d] = size_of(value, d);
}

static bool find_combined_bias(Analysis *a, Value scores, int steps, const Bias **bias, Dims *sizes) {
    bool chooses = calls(scores, "aten.where.self") && is_early(a, operand_of(scores, 0));
    if (!chooses && !(calls(scores, "aten.add.Tensor") && value_is(operand_of(scores, 2), 1))) return false;
    Bias combined = {.condition = chooses ? operand_of(scores, 0).node : NULL, .dtype = dtype_of(scores)};
    if (chooses) include_sizes(sizes, operand_of(scores, 0));
    for (int i = 0; i < 2; i++)
        if (!find_bias(a, operand_of(scores, chooses + i), steps + 1, &combined.operands[i], sizes))
            return false;
    *bias = combined.operands[0] || combined.operands[1] ? bias_of(&a->masks, combined) : NULL;
    return true;
}

static bool find_bias(Analysis *a, Value scores, int steps, const Bias **bias, Dims *sizes) {
    *bias = NULL;
    if (scores.kind == VALUE_REAL) {
        *bias = bias_of(&a->masks, (Bias){.dtype = SJ_F64, .number = scores.number});
        return true;
    }
    if (!is_tensor(scores) || !dtype_is_real(dtype_of(scores)) || steps > MOST_BIAS_STEPS) return false;
    if (is_early(a, scores)) {
        *bias = bias_of(&a->masks, (Bias){scores.node, .dtype = dtype_of(scores)});
        include_sizes(sizes, scores);
        return true;
    }
    if (calls(scores, "stepjit.copy.default"))
        return find_bias(a, operand_of(scores, 0), steps + 1, bias, sizes);
    return is_plain_scores(scores) || find_combined_bias(a, scores, steps, bias, sizes);
}

// The mask of the keys that are seen, over `sizes`, which are those of the scores; `source` has the bias's
// sizes. A bias that is the same for all samples is a pattern such as causality, under which every key is
// seen by some query, so it gives no mask.
static Mask seen_keys(Analysis *a, Source source, const Dims *sizes) {
    int last = sizes->rank - 1;
    if (!source.bias || last < 2 || sym_is(source.sizes.at[last], 1) || sym_is(sizes->at[last], 0) ||
        (sym_is(source.sizes.at[0], 1) && !sym_is(sizes->at[0], 1)))
        return ALL_ELEMENTS;
    for (int d = 1; d < last; d++) source.sizes.at[d] = sym_int(a->masks.symbols, 1);
    return mask_resize(&a->masks, mask_of_source(&a->masks, source), &source.sizes, sizes, 0);
}

Mask softmax_mask(Analysis *a, const Node *peak) {
    Value scores = peak->args.items[0], dims = peak->args.items[1];
    int last = rank_of(scores) - 1;
    if (last < 0 || as_dim_set(dims, last + 1) != 1U << last || is_early(a, scores)) return ALL_ELEMENTS;
    const Sym *keys = size_of(scores, last);
    while (only_reshapes(scores) ||
           (calls(scores, "stepjit.convert.default") && dtype_of(scores) == SJ_F32 &&
            is_tensor(operand_of(scores, 0)) && dtype_of(operand_of(scores, 0)) != SJ_F64))
        scores = operand_of(scores, 0);
    const Dims *sizes = &type_of(scores)->sizes;
    Source source = {SOURCE_SEEN_KEYS, dims_filled(sizes->rank, sym_int(a->masks.symbols, 1)),
                     .spares_blind = a->facts[peak->id].is_tested};
    if (!sizes->rank || !sym_same(sizes->at[sizes->rank - 1], keys) ||
        !find_bias(a, scores, 0, &source.bias, &source.sizes))
        return ALL_ELEMENTS;
    return seen_keys(a, source, sizes);
}

Mask attention_mask(Analysis *a, Value bias, bool is_causal, const Dims *key_sizes) {
    if (!is_early(a, bias)) return ALL_ELEMENTS;
    Order swap = {4, {0, 1, 3, 2}};
    Dims sizes = dims_permuted(key_sizes, &swap);
    Source source = {SOURCE_SEEN_KEYS, dims_filled(4, sym_int(a->masks.symbols, 1)), .is_causal = is_causal,
                     .spares_blind = true};
    find_bias(a, bias, 0, &source.bias, &source.sizes);
    return mask_permute(&a->masks, seen_keys(a, source, &sizes), &sizes, &swap);
}
