// Builds the nodes that compute masks in the new graph. The nodes that they depend on are moved earlier if
// need be.
#include <math.h>

#include "lib/ops/compose.h"
#include "lib/passes/rows/analysis.h"

// A key whose bias is this far below a query's highest gets a weight of exactly 0.
static const double HIDING_BIAS = -1e30;

static Value hoisted(Value old, void *builder) {
    Builder *b = builder;
    if (old.kind == VALUE_NODE && is_none(b->retrace.values[old.node->id]))
        retrace_call(&b->retrace, old.node, value_map(b->retrace.t->arena, old.node->args, hoisted, b));
    return retrace_value(&b->retrace, old);
}

static Value early_value(Builder *b, const Node *node) {
    return hoisted(value_node((Node *)node), b);
}

static Value build_bias(Builder *b, const Bias *bias, sj_dtype dtype) {
    Trace *t = b->retrace.t;
    if (!bias) return Cast(0, dtype);
    if (bias->value) return Cast(early_value(b, bias->value), dtype);
    if (!bias->operands[0] && !bias->operands[1]) return Cast(bias->number.real, dtype);
    Value first = build_bias(b, bias->operands[0], bias->dtype),
          second = build_bias(b, bias->operands[1], bias->dtype);
    return Cast(bias->condition ? Where(early_value(b, bias->condition), first, second) : Add(first, second),
                dtype);
}

// Whether any flag is set along `dims`. It uses a sum, since an empty dimension has no maximum.
static Value any(Trace *t, Value flags, DimSet dims) {
    return Gt(Sum(Cast(flags, SJ_I64), dims), 0);
}

// Which keys some query gives weight to. A NaN in the bias hides no key. If a query that sees no key gets NaN
// weights, all its keys count as seen.
static Value build_seen_keys(Builder *b, const Source *source) {
    Trace *t = b->retrace.t;
    Value bias = build_bias(b, source->bias, dtype_arithmetic(source->bias->dtype));
    while (rank_of(bias) < source->sizes.rank) bias = Unsqueeze(bias, 0);
    DimSet keys = 1U << (source->sizes.rank - 1);
    Value is_hidden = Eq(bias, -HUGE_VAL);
    if (!source->is_causal) {
        Value is_lowered = Lt(Sub(bias, Max(bias, keys)), HIDING_BIAS);
        is_hidden = source->spares_blind ? Or(is_hidden, is_lowered) : is_lowered;
    }
    return any(t, Not(is_hidden), (keys - 1) & ~1U);
}

static Value build_picked(Builder *b, const Source *source) {
    Trace *t = b->retrace.t;
    Value index = early_value(b, source->node);
    for (int d = 0; d < source->sizes.rank; d++)
        if (d != source->dim && !sym_same(size_of(index, d), source->sizes.at[d]))
            index = Narrow(index, d, 0, source->sizes.at[d]);
    Value marks = Call("stepjit.scatter", Full(source->sizes, 0, SJ_I64), source->dim, index,
                       Full(sizes_of(index), 1, SJ_I64), "replace");
    return Ne(marks, 0);
}

static Value build_literal(Builder *b, const Literal *literal, const Dims *sizes);

static Value build_padded(Builder *b, const Source *source) {
    Trace *t = b->retrace.t;
    Value place =
        Sub(positions(t, source->sizes.at[source->dim], source->dim, source->sizes.rank), source->start);
    if (!source->inner) return And(Ge(place, 0), Lt(place, source->length));
    Dims part = source->sizes, strides = strides_contiguous(&source->sizes);
    part.at[source->dim] = source->length;
    return Call("stepjit.overwrite", Full(source->sizes, false, SJ_BOOL),
                Expand(build_literal(b, source->inner, &part), part), strides,
                sym_mul(source->start, strides.at[source->dim]));
}

static Value build_source(Builder *b, const Source *source) {
    Trace *t = b->retrace.t;
    const Value *known = map_get(&b->sources, source);
    if (known) return *known;
    Value value;
    switch (source->kind) {
    case SOURCE_NONZERO: value = Ne(early_value(b, source->node), 0); break;
    case SOURCE_ZERO: value = Eq(early_value(b, source->node), 0); break;
    case SOURCE_PICKED: value = build_picked(b, source); break;
    case SOURCE_PADDED: value = build_padded(b, source); break;
    default: value = build_seen_keys(b, source);
    }
    value = contiguous(t, value);
    map_set(b->arena, &b->sources, source, arena_copy(b->arena, &value, sizeof value));
    return value;
}

// A literal as a tensor of bools. It has size 1 where it does not vary, unless its dimensions cannot be lined
// up with `sizes`: then it has those sizes in full.
static Value build_literal(Builder *b, const Literal *literal, const Dims *sizes) {
    Trace *t = b->retrace.t;
    Dims compact = *sizes;
    Cut cut = {literal->sizes, literal->strides};
    Cut whole;
    if (literal_cut(literal, sizes, &whole)) cut = cut_compacted(&whole, &compact);
    Value spread = Call("stepjit.window", build_source(b, literal->source), cut.sizes, cut.strides, 0);
    return View(contiguous(t, spread), compact);
}

static Value build_formula(Builder *b, Mask mask, const Dims *sizes) {
    Trace *t = b->retrace.t;
    Dims single = dims_filled(sizes->rank, sym_int(t->symbols, 1));
    Value either = NONE;
    FOR_EACH (term, mask) {
        Value both = term->count ? build_literal(b, term->items[0], sizes) : Full(single, true, SJ_BOOL);
        for (int i = 1; i < term->count; i++) both = And(both, build_literal(b, term->items[i], sizes));
        either = is_none(either) ? both : Or(either, both);
    }
    return is_none(either) ? Full(single, false, SJ_BOOL) : either;
}

typedef struct Built {
    Mask mask;
    Dims sizes;
    Value value;
} Built;

static bool same_request(const void *member, const void *key) {
    const Built *a = member, *b = key;
    return dims_same(&a->sizes, &b->sizes) && mask_equal(a->mask, b->mask);
}

Value build_mask(Builder *b, Mask mask, const Dims *sizes) {
    uint64_t hash = 0; // of the literals, in any order
    FOR_EACH (term, mask)
        FOR_EACH (literal, *term) hash += hash_word(0, (uintptr_t)*literal);
    Built request = {mask, *sizes};
    const Built *known = table_find(&b->masks, hash, same_request, &request);
    if (known) return known->value;
    request.value = build_formula(b, mask, sizes);
    table_add(b->arena, &b->masks, hash, arena_copy(b->arena, &request, sizeof request));
    return request.value;
}
