// The support of each primitive's result, and what it reads of its operands. A primitive without a rule may
// give anything, and reads everything.
#include <math.h>

#include "lib/ops/compose.h"
#include "lib/passes/rows/analysis.h"

// The logsumexp that is given to a skipped query. It is so large that exp(score - logsumexp) is 0.
static const double UNREACHED_LOGSUMEXP = 1e30;

Facts *facts_of(const Analysis *a, const Node *node) {
    if (!is_item(node)) return &a->facts[node->id];
    return &facts_of(a, node->args.items[0].node)->items[node->args.items[1].number.integer];
}

Mask live_elements(Analysis *a, const Facts *facts) {
    return mask_and(&a->masks, facts->support, facts->need);
}

// One node, while a rule looks at it.
typedef struct Call {
    Analysis *a;
    Masks *m;
    const Node *node;
    const Value *args;
    const Dims *sizes; // of its result
    Facts *facts;
    Mask live; // known once reads are asked for
} Call;

static const Dims *dims_of(Value tensor) {
    return &type_of(tensor)->sizes;
}

static Mask support_of(const Call *c, Value value) {
    if (!is_tensor(value)) return value_is(value, 0) ? NO_ELEMENTS : ALL_ELEMENTS;
    return facts_of(c->a, value.node)->support;
}

// An operand's support in the result's elements.
static Mask carried(const Call *c, Value value, DimSet mixed) {
    Mask support = support_of(c, value);
    return is_tensor(value) ? mask_resize(c->m, support, dims_of(value), c->sizes, mixed) : support;
}

// The support to assume for a factor. One that is 0 everywhere is not used to skip work, since programs
// multiply by 0 to pass on a NaN or to keep a gradient.
static Mask as_factor(Mask support) {
    return support.count ? support : ALL_ELEMENTS;
}

static Read reading(Mask region) {
    return (Read){region, ALL_ELEMENTS};
}

static Read reading_at(const Call *c, Mask results, const Value *operand, DimSet mixed) {
    return reading(mask_resize(c->m, results, c->sizes, dims_of(*operand), mixed));
}

// Pointwise operators, broadcasts and reductions

static Mask same_support(const Call *c) {
    return carried(c, c->args[0], 0);
}

static Mask sum_support(const Call *c) {
    return mask_or(c->m, carried(c, c->args[0], 0), carried(c, c->args[1], 0));
}

static Mask factor_support(const Call *c, Value factor) {
    return mask_and(c->m, as_factor(carried(c, factor, 0)), given_mask(c->a, factor, c->sizes, true));
}

static Mask mul_support(const Call *c) {
    return mask_and(c->m, factor_support(c, c->args[0]), factor_support(c, c->args[1]));
}

static Mask quotient_support(const Call *c) {
    return as_factor(same_support(c));
}

static Mask where_chosen(const Call *c, Mask elements, int arg) {
    return mask_and(c->m, elements, given_mask(c->a, c->args[0], c->sizes, arg == 1));
}

static Mask where_support(const Call *c) {
    return mask_or(c->m, where_chosen(c, carried(c, c->args[1], 0), 1),
                   where_chosen(c, carried(c, c->args[2], 0), 2));
}

static Read read_alike(const Call *c, const Value *operand) {
    return reading_at(c, c->live, operand, 0);
}

static Read where_read(const Call *c, const Value *operand) {
    int arg = (int)(operand - c->args);
    return reading_at(c, arg ? where_chosen(c, c->live, arg) : c->live, operand, 0);
}

// Softmax: exp(x - max(x)) is 0 where a bias hides x, and the maximum is the same without those.

static Mask exp_support(const Call *c) {
    if (!calls(c->args[0], "aten.sub.Tensor")) return ALL_ELEMENTS;
    const Value *shift = c->args[0].node->args.items;
    bool is_softmax = value_is(shift[2], 1) && calls(shift[1], "stepjit.max.default") &&
                      value_equal(shift[1].node->args.items[0], shift[0]);
    return is_softmax ? softmax_mask(c->a, shift[1].node) : ALL_ELEMENTS;
}

static Read max_read(const Call *c, const Value *operand) {
    Read read = read_alike(c, operand);
    Mask seen = mask_is_all(support_of(c, *operand)) ? softmax_mask(c->a, c->node) : ALL_ELEMENTS;
    return mask_is_all(seen) ? read : (Read){mask_and(c->m, read.region, seen), seen, -HUGE_VAL};
}

// Views

static Mask reshaped_support(const Call *c) {
    return support_of(c, c->args[0]);
}

static Read reshaped_read(const Call *c, const Value *operand) {
    return reading(c->live);
}

static Mask permute_support(const Call *c) {
    Order order = as_order(c->args[1], c->sizes->rank);
    return mask_permute(c->m, support_of(c, c->args[0]), dims_of(c->args[0]), &order);
}

static Read permute_read(const Call *c, const Value *operand) {
    Order order = as_order(c->args[1], c->sizes->rank), inverse = order_inverse(&order);
    return reading(mask_permute(c->m, c->live, c->sizes, &inverse));
}

// Slices and selections

static int dim_of(const Call *c) {
    return as_dim(c->args[1], c->sizes->rank);
}

static const Sym *sym_of(const Call *c, Value number) {
    return sym_of_value(c->m->symbols, number);
}

// Carries a slice's mask to the whole tensor. The bounds of a slice of the last dimension are ignored: it
// selects features, and so lets no row be skipped.
static Mask into_whole(const Call *c, Mask mask, const Dims *part, const Dims *whole, int dim,
                       const Sym *start) {
    return dim == whole->rank - 1 ? mask_resize(c->m, mask, part, whole, 1U << dim)
                                  : mask_pad(c->m, mask, part, whole, dim, start);
}

static Mask support_along(const Call *c) {
    return carried(c, c->args[0], 1U << dim_of(c));
}

static Read read_along(const Call *c, const Value *operand) {
    return reading_at(c, c->live, operand, 1U << dim_of(c));
}

static Read narrow_read(const Call *c, const Value *operand) {
    if (!value_is(c->args[4], 1)) return read_along(c, operand);
    return reading(into_whole(c, c->live, c->sizes, dims_of(*operand), dim_of(c), sym_of(c, c->args[2])));
}

static Mask concatenate_support(const Call *c) {
    int dim = dim_of(c);
    bool pads = false;
    FOR_EACH (part, c->args[0]) pads |= !support_of(c, *part).count;
    Mask support = NO_ELEMENTS;
    const Sym *start = sym_int(c->m->symbols, 0);
    FOR_EACH (part, c->args[0]) {
        support = mask_or(c->m, support,
                          pads ? into_whole(c, support_of(c, *part), dims_of(*part), c->sizes, dim, start)
                               : carried(c, *part, 1U << dim));
        start = sym_add(start, size_of(*part, dim));
    }
    return support;
}

// An overwrite's support is known only if its window is a slice of the whole along some dimension, or one
// index of it.
static Mask overwrite_support(const Call *c) {
    const Dims *whole = c->sizes, *strides = &c->node->type->strides, *sizes = dims_of(c->args[1]);
    if (mask_is_all(support_of(c, c->args[0])) || !strides_are_dense(whole, strides)) return ALL_ELEMENTS;
    Dims steps = {0}, part_strides;
    FOR_EACH (stride, c->args[2]) dims_push(&steps, sym_of(c, *stride));
    for (int d = 0; d < whole->rank; d++) {
        Dims part = *whole;
        part.at[d] = sizes->rank == whole->rank ? sizes->at[d] : sym_int(c->m->symbols, 1);
        if (sym_same(part.at[d], whole->at[d]) || sym_is(strides->at[d], 0) ||
            !sym_same(dims_product(c->m->symbols, &part), numel_of(c->args[1])))
            continue;
        const Sym *start = sym_exact_div(sym_of(c, c->args[3]), strides->at[d]);
        if (start && strides_reshape(c->m->symbols, sizes, &steps, &part, sym_same, &part_strides) &&
            strides_same(&part, &part_strides, strides))
            return mask_or(c->m, support_of(c, c->args[0]),
                           into_whole(c, support_of(c, c->args[1]), &part, whole, d, start));
    }
    return ALL_ELEMENTS;
}

static Read gather_read(const Call *c, const Value *operand) {
    if (operand != c->args) return reading(ALL_ELEMENTS);
    return reading(mask_and(c->m, read_along(c, operand).region,
                            picked_mask(c->a, c->args[2], dims_of(*operand), dim_of(c))));
}

static Mask scatter_support(const Call *c) {
    if (mask_is_all(support_of(c, c->args[0]))) return ALL_ELEMENTS;
    Mask written = mask_and(c->m, carried(c, c->args[3], 1U << dim_of(c)),
                            picked_mask(c->a, c->args[2], c->sizes, dim_of(c)));
    return mask_or(c->m, support_of(c, c->args[0]), written);
}

// Products

// The last dimension for a left operand's rows, and the one before it for a right operand's columns.
static DimSet across(const Call *c, int arg) {
    return 1U << (c->sizes->rank - 1 - arg);
}

static Mask product_support(const Call *c) {
    return mask_and(c->m, as_factor(carried(c, c->args[0], across(c, 0))),
                    as_factor(carried(c, c->args[1], across(c, 1))));
}

// An operand's sizes, with 1 for its rows or its columns.
static Dims depth_line(const Call *c, int arg) {
    Dims line = sizes_of(c->args[arg]);
    line.at[line.rank - 2 + arg] = sym_int(c->m->symbols, 1);
    return line;
}

// The steps of depth at which both operands may be other than 0. It suits the depth_line of either.
static Mask depth_mask(const Call *c) {
    Mask depth = ALL_ELEMENTS;
    for (int arg = 0; arg < 2; arg++) {
        Dims line = depth_line(c, arg);
        Mask support = as_factor(support_of(c, c->args[arg]));
        depth = mask_and(c->m, depth, mask_resize(c->m, support, dims_of(c->args[arg]), &line, 0));
    }
    return depth;
}

static int64_t size_hint(Value x, int dim) {
    return size_of(x, dim)->hint.integer;
}

// Whether a product is large enough, and laid out well enough, to be masked along dimension `dim` of its left
// operand. Listed rows are copied one by one, so each must be contiguous. With few rows, fetching the other
// operand dominates and skipping saves nothing.
static bool may_list(const Node *node, int dim, int64_t long_side) {
    Value a = node->args.items[0], b = node->args.items[1];
    return rank_of(a) == 2 && dtype_is_real(dtype_of(a)) && size_hint(a, dim) >= long_side / 8 &&
           size_hint(a, !dim) >= long_side && size_hint(b, 1) >= long_side &&
           sym_is(type_of(a)->strides.at[!dim], 1) && (dim == 0 || sym_is(type_of(b)->strides.at[1], 1));
}

bool is_worth_masking(const Analysis *a, const Node *node) {
    Value value = value_node((Node *)node);
    return (calls(value, "stepjit.product.default") || calls(value, "stepjit.wide_product.default")) &&
           may_list(node, 0, a->long_side) && !mentions_produced_size(node);
}

static void choose_listed(const Call *c, Mask depth) {
    if (!mask_is_all(depth) && may_list(c->node, 1, c->a->long_side)) {
        c->facts->listed = depth, c->facts->listed_dim = 1;
    } else if (may_list(c->node, 0, c->a->long_side)) {
        Dims column = {2, {c->sizes->at[0], sym_int(c->m->symbols, 1)}};
        c->facts->listed = mask_resize(c->m, c->live, c->sizes, &column, 0);
    }
}

static Read product_read(const Call *c, const Value *operand) {
    int arg = (int)(operand - c->args);
    Dims line = depth_line(c, arg);
    Mask depth = depth_mask(c), region = reading_at(c, c->live, operand, across(c, arg)).region;
    if (arg == 0) choose_listed(c, depth);
    depth = mask_resize(c->m, depth, &line, dims_of(*operand), 0);
    return (Read){mask_and(c->m, region, depth), c->facts->listed_dim == 1 ? ALL_ELEMENTS : depth};
}

// Attention. Its arguments are the query, the key, the value and the scale; going back, then the gradient,
// the logsumexp and the output; then perhaps what dropout keeps; and last the mask and is_causal.

enum { QUERY, KEY, VALUE, SCALE, GRAD, LOGSUMEXP, OUTPUT, FEATURES = 1U << 3 };

static Mask seen_keys(const Call *c) {
    const Value *last = &LAST(c->node->args);
    return attention_mask(c->a, last[-1], value_is(*last, true), dims_of(c->args[KEY]));
}

static Read keys_read(const Call *c, int arg) {
    Mask seen = arg == KEY || arg == VALUE ? seen_keys(c) : ALL_ELEMENTS;
    return (Read){seen, seen};
}

static Read attend_read(const Call *c, const Value *operand) {
    if (operand != c->args) return keys_read(c, (int)(operand - c->args));
    const Dims *sizes = dims_of(*operand);
    Dims column = *sizes;
    column.at[3] = sym_int(c->m->symbols, 1);
    Mask queries = mask_resize(c->m, c->facts->items[0].need, sizes, sizes, FEATURES);
    for (int i = 1; i < c->node->type->count; i++)
        queries = mask_or(c->m, queries, mask_resize(c->m, c->facts->items[i].need, &column, sizes, 0));
    return reading(queries);
}

// The queries that have a gradient, over their sizes or over those of the logsumexp.
static Mask moved_queries(const Call *c, bool has_features) {
    const Dims *sizes = dims_of(c->args[GRAD]);
    Dims to = *sizes;
    if (!has_features) to.at[3] = sym_int(c->m->symbols, 1);
    return mask_resize(c->m, as_factor(support_of(c, c->args[GRAD])), sizes, &to, FEATURES);
}

static Mask attend_backward_support(const Call *c) {
    c->facts->items[QUERY].support = moved_queries(c, true);
    c->facts->items[KEY].support = c->facts->items[VALUE].support = seen_keys(c);
    return ALL_ELEMENTS;
}

static Read attend_backward_read(const Call *c, const Value *operand) {
    int arg = (int)(operand - c->args);
    if (arg != QUERY && (arg < GRAD || arg > OUTPUT)) return keys_read(c, arg);
    Mask moved = moved_queries(c, arg != LOGSUMEXP);
    return (Read){moved, moved, arg == LOGSUMEXP ? UNREACHED_LOGSUMEXP : 0};
}

// The analysis

// Either function of a rule may be NULL. Pointwise operators that are not listed get read_alike.
static const struct Rule {
    const char *name;
    Mask (*support)(const Call *c);
    Read (*read)(const Call *c, const Value *operand);
} rules[] = {
    {"aten.add.Tensor", sum_support, read_alike},
    {"aten.sub.Tensor", sum_support, read_alike},
    {"aten.mul.Tensor", mul_support, read_alike},
    {"aten.div.Tensor", quotient_support, read_alike},
    {"aten.neg.default", same_support, read_alike},
    {"aten.exp.default", exp_support, read_alike},
    {"aten.where.self", where_support, where_read},
    {"aten.expand.default", same_support, read_alike},
    {"stepjit.convert.default", same_support, read_alike},
    {"stepjit.full.default", same_support},
    {"stepjit.sum.default", same_support, read_alike},
    {"stepjit.max.default", NULL, max_read},
    {"stepjit.min.default", NULL, read_alike},

    {"aten.view.default", reshaped_support, reshaped_read},
    {"aten.alias.default", reshaped_support, reshaped_read},
    {"aten.detach.default", reshaped_support, reshaped_read},
    {"stepjit.copy.default", reshaped_support, reshaped_read},
    {"aten.permute.default", permute_support, permute_read},
    {"stepjit.narrow.default", support_along, narrow_read},
    {"stepjit.concatenate.default", concatenate_support, read_along},
    {"stepjit.overwrite.default", overwrite_support},
    {"stepjit.gather.default", support_along, gather_read},
    {"stepjit.scatter.default", scatter_support},

    {"stepjit.product.default", product_support, product_read},
    {"stepjit.wide_product.default", product_support, product_read},
    {"stepjit.attend.default", NULL, attend_read},
    {"stepjit.attend_backward.default", attend_backward_support, attend_backward_read},
    {"stepjit.attend_with_dropout.default", NULL, attend_read},
    {"stepjit.attend_with_dropout_backward.default", attend_backward_support, attend_backward_read},
};

// A mask may be built before any size is produced, so it can mention none.
static struct Rule rule_of(const Table *by_op, const Node *node) {
    if (mentions_produced_size(node)) return (struct Rule){0};
    const struct Rule *rule = node->op ? map_get(by_op, node->op) : NULL;
    return rule ? *rule : (struct Rule){.read = node->op && node->op->pointwise ? read_alike : NULL};
}

static Call call_of(Analysis *a, const Node *node) {
    return (Call){
        a, &a->masks, node, node->args.items, node->type ? &node->type->sizes : NULL, &a->facts[node->id]};
}

static void begin_facts(Arena *arena, Facts *facts, const Type *type) {
    facts->support = facts->listed = ALL_ELEMENTS;
    if (!type || !type->count) return;
    facts->items = NEW_ARRAY(arena, Facts, type->count);
    for (int i = 0; i < type->count; i++) begin_facts(arena, &facts->items[i], type->items[i]);
}

// What the rules must know of a node's users.
static void survey(Analysis *a, Node *node) {
    const Value *args = node->args.items;
    begin_facts(a->masks.arena, &a->facts[node->id], is_item(node) ? NULL : node->type);
    if (node->op && node->op->traits & OP_MUTATES) a->facts[args[0].node->id].is_learned = true;
    if (calls(value_node(node), "aten.eq.Tensor") && is_tensor(args[0]) && value_is(args[1], -HUGE_VAL))
        a->facts[args[0].node->id].is_tested = true;
    if (node->kind != NODE_OUTPUT) return;
    Slots results = {0};
    value_find_nodes(a->masks.arena, &node->args, &results);
    FOR_EACH (result, results)
        if (is_stored(**result)) facts_of(a, type_of(**result)->storage->root)->escapes = true;
}

static void expose_if_seen(Facts *facts, const Type *type) {
    if (facts->escapes) facts->support = facts->need = ALL_ELEMENTS;
    if (type->kind != TYPE_TENSOR) facts->support = ALL_ELEMENTS;
    for (int i = 0; i < type->count; i++) expose_if_seen(&facts->items[i], type->items[i]);
}

static void note_reads(Analysis *a, Node *node, struct Rule rule) {
    Call call = call_of(a, node);
    call.live = live_elements(a, call.facts);
    Slots operands = {0};
    value_find_nodes(a->masks.arena, &node->args, &operands);
    if (rule.read) call.facts->reads = NEW_ARRAY(a->masks.arena, Read, operands.count);
    for (int i = 0; i < operands.count; i++) {
        Facts *facts = facts_of(a, operands.items[i]->node);
        Read read = rule.read && is_tensor(*operands.items[i]) ? rule.read(&call, operands.items[i])
                                                               : reading(ALL_ELEMENTS);
        if (rule.read) call.facts->reads[i] = read;
        facts->need = mask_or(&a->masks, facts->need, read.region);
    }
}

bool analyze_rows(Analysis *a, const Graph *graph) {
    Table by_op = {0};
    for (int i = 0; i < COUNT_OF(rules); i++)
        map_set(a->masks.arena, &by_op, op_named(rules[i].name), &rules[i]);
    FOR_NODES (node, graph) survey(a, node);
    FOR_NODES (node, graph) {
        if (!node->type || is_item(node)) continue;
        note_earliness(a, node);
        Call call = call_of(a, node);
        struct Rule rule = rule_of(&by_op, node);
        if (rule.support) call.facts->support = rule.support(&call);
        expose_if_seen(call.facts, node->type);
    }
    bool skips = false;
    for (Node *node = graph->last; node; node = node->previous) {
        if ((node->kind != NODE_CALL && node->kind != NODE_OUTPUT) || is_item(node)) continue;
        note_reads(a, node, rule_of(&by_op, node));
        skips |= !mask_is_all(a->facts[node->id].listed);
    }
    return skips;
}
