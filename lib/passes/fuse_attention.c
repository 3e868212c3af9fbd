// Puts attention with dropout into the blocked kernel.
//
// PyTorch has no CPU kernel for it, so it arrives as separate operators, which keep all the scores for the
// backward pass. This pass finds the forward pattern and its gradient, and replaces both if nothing else uses
// a tensor of the scores' size:
//
//     weights = safe_softmax(query @ key' + bias)        dropped = weights * noise
//     output = dropped @ value
//     of_weights = (grad @ value') * noise               of_scores = weights * (of_weights - drift)
//     and the gradients of_scores @ key, of_scores' @ query and dropped' @ grad
#include <math.h>

#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

// With no more queries or keys than this, the kernel spends more on moving operands than on multiplying them,
// and separate operators are quicker. Measured on Zen 5.
enum { SHORT_LENGTH = 16 };

// A batch of matrices, whatever views and copies it has gone through.
typedef struct Matrices {
    Node *base;
    bool is_transposed;
} Matrices;

enum { QUERY, KEY, VALUE, OUTPUT, PRODUCTS };

typedef struct Attention {
    Dims sizes; // of the scores
    Matrices operands[OUTPUT], grad;
    Value bias, noise;
    Matrices products[PRODUCTS]; // the three gradients, and the output
    Value forward, backward;     // the calls in the new graph, once they are made
} Attention;

typedef Vec(Node *) Nodes;

typedef struct Finder {
    Arena *arena;
    Nodes *users; // by node id
    Nodes inside; // the nodes of the scores' size, or of their rows', that have been matched
    Attention *attention;
} Finder;

static Value argument(Value value, int index) {
    return value.node->args.items[index];
}

static bool same_matrices(Matrices a, Matrices b) {
    return a.base == b.base && a.is_transposed == b.is_transposed;
}

static Matrices transposed_if(Matrices matrices, bool condition) {
    return (Matrices){matrices.base, matrices.is_transposed != condition};
}

// Whether it shows the same matrices as its operand, or their transposes.
static bool passes_matrices(Value value, bool *transposes) {
    *transposes = false;
    if (!is_tensor(value) || !value.node->op || !(value.node->op->traits & (OP_ALIASES | OP_COPY)) ||
        !is_tensor(argument(value, 0)) || rank_of(value) < 3 || rank_of(argument(value, 0)) < 3)
        return false;
    Value operand = argument(value, 0);
    int rank = rank_of(value), from = rank_of(operand);
    if (calls(value, "aten.permute.default")) {
        Order order = as_order(argument(value, 1), rank);
        *transposes = order.at[rank - 1] == rank - 2;
        for (int d = 0; d < rank - 2; d++)
            if (order.at[d] != d) return false;
        return true;
    }
    return !(value.node->op->traits & OP_ADDRESSES) && sym_same(numel_of(value), numel_of(operand)) &&
           sym_same(size_of(value, rank - 1), size_of(operand, from - 1)) &&
           sym_same(size_of(value, rank - 2), size_of(operand, from - 2));
}

static Matrices matrices_of(Value value) {
    bool is_transposed = false;
    for (bool transposes; passes_matrices(value, &transposes); value = argument(value, 0))
        is_transposed ^= transposes;
    return (Matrices){value.kind == VALUE_NODE ? value.node : NULL, is_transposed};
}

static bool shows(Value value, Value original) {
    return same_matrices(matrices_of(value), (Matrices){original.node});
}

// The call of `name` that an operand shows, which is then part of the match; or else None.
static Value take(Finder *f, Value operand, const char *name) {
    Matrices matrices = matrices_of(operand);
    if (!matrices.base || matrices.is_transposed || !calls(value_node(matrices.base), name)) return NONE;
    PUSH(f->arena, f->inside, matrices.base);
    return value_node(matrices.base);
}

static void add_users(const Finder *f, const Node *node, Nodes *users) {
    bool transposes;
    FOR_EACH (user, f->users[node->id])
        if (passes_matrices(value_node(*user), &transposes))
            add_users(f, *user, users);
        else
            PUSH(f->arena, *users, *user);
}

// Its users, and those of its views and copies.
static Nodes users_of(const Finder *f, const Node *node) {
    Nodes users = {0};
    add_users(f, node, &users);
    return users;
}

// The other factor, if `product` multiplies `factor` element by element; else None.
static Value cofactor(Value product, Value factor) {
    for (int i = 0; i < 2 && calls(product, "aten.mul.Tensor"); i++)
        if (shows(argument(product, i), factor)) return argument(product, !i);
    return NONE;
}

static bool is_plain_difference(Value value) {
    return !is_none(value) && value_is(argument(value, 2), 1);
}

static Value take_over_keys(Finder *f, Value operand, const char *reduction) {
    Value reduced = take(f, operand, reduction);
    return !is_none(reduced) && rank_of(reduced) == 4 && as_dim_set(argument(reduced, 1), 4) == 1U << 3
               ? reduced
               : NONE;
}

// The operand of the safe softmax that gives `weights`, or None.
static Value take_softmax(Finder *f, Value weights) {
    Value is_blind = take(f, argument(weights, 0), "aten.eq.Tensor"),
          normalized = take(f, argument(weights, 2), "aten.mul.Tensor");
    if (is_none(is_blind) || is_none(normalized) || !value_is(argument(weights, 1), 0) ||
        !value_is(argument(is_blind, 1), -HUGE_VAL))
        return NONE;
    Value peak = take_over_keys(f, argument(is_blind, 0), "stepjit.max.default"),
          power = take(f, argument(normalized, 0), "aten.exp.default"),
          inverse = take(f, argument(normalized, 1), "aten.div.Tensor");
    if (is_none(peak) || is_none(power) || is_none(inverse) || !value_is(argument(inverse, 0), 1))
        return NONE;
    Value total = take_over_keys(f, argument(inverse, 1), "stepjit.sum.default"),
          shifted = take(f, argument(power, 0), "aten.sub.Tensor");
    bool fits = !is_none(total) && shows(argument(total, 0), power) && is_plain_difference(shifted) &&
                shows(argument(shifted, 1), peak) && value_equal(argument(shifted, 0), argument(peak, 0));
    return fits ? argument(shifted, 0) : NONE;
}

// Whether it is a tensor of bools, scaled by a number.
static bool is_noise(const Attention *a, Value noise) {
    if (!calls(noise, "aten.div.Tensor") && !calls(noise, "aten.mul.Tensor")) return false;
    Value kept = argument(noise, 0);
    return is_number(argument(noise, 1)) && calls(kept, "stepjit.convert.default") &&
           is_tensor(argument(kept, 0)) && dtype_of(argument(kept, 0)) == SJ_BOOL &&
           dims_same(&type_of(kept)->sizes, &a->sizes);
}

// Finds the product `scores @ other`. Either may be transposed in it, and so may the whole.
static Matrices find_product(const Finder *f, Matrices scores, Matrices *other) {
    Nodes users = users_of(f, scores.base);
    FOR_EACH (user, users) {
        for (int side = 0; side < 2 && calls(value_node(*user), "stepjit.product.default"); side++) {
            const Value *args = (*user)->args.items;
            Matrices own = transposed_if(matrices_of(args[!side]), side);
            if (!same_matrices(transposed_if(matrices_of(args[side]), side), scores) ||
                (other->base && !same_matrices(own, *other)))
                continue;
            *other = own;
            return (Matrices){*user, side};
        }
    }
    return (Matrices){0};
}

// From one of the users of `weights`, if that is the gradient of the scores.
static bool take_gradient(Finder *f, Value weights, Value of_scores) {
    Attention *a = f->attention;
    Value centred = take(f, cofactor(of_scores, weights), "aten.sub.Tensor");
    if (!is_plain_difference(centred)) return false;
    Value of_weights = take(f, argument(centred, 0), "aten.mul.Tensor"),
          drift = take_over_keys(f, argument(centred, 1), "stepjit.sum.default");
    if (is_none(of_weights) || is_none(drift) ||
        !shows(cofactor(take(f, argument(drift, 0), "aten.mul.Tensor"), weights), of_weights))
        return false;
    Value of_dropped = take(f, cofactor(of_weights, a->noise), "stepjit.product.default");
    if (is_none(of_dropped) ||
        !same_matrices(matrices_of(argument(of_dropped, 1)), transposed_if(a->operands[VALUE], true)))
        return false;
    PUSH(f->arena, f->inside, of_scores.node);
    a->grad = matrices_of(argument(of_dropped, 0));
    a->products[QUERY] = find_product(f, (Matrices){of_scores.node}, &a->operands[KEY]);
    a->products[KEY] = find_product(f, (Matrices){of_scores.node, true}, &a->operands[QUERY]);
    return true;
}

static bool is_matched(const Finder *f, const Node *node) {
    FOR_EACH (inside, f->inside)
        if (*inside == node) return true;
    for (int i = 0; i < PRODUCTS; i++)
        if (f->attention->products[i].base == node) return true;
    return false;
}

static bool is_closed(const Finder *f) {
    FOR_EACH (inside, f->inside) {
        Nodes users = users_of(f, *inside);
        FOR_EACH (user, users)
            if (!is_matched(f, *user)) return false;
    }
    return true;
}

static const Sym *width_of(Matrices matrices) {
    Value base = value_node(matrices.base);
    return size_of(base, rank_of(base) - 1 - matrices.is_transposed);
}

static bool take_scores(Finder *f, Value scores) {
    Attention *a = f->attention;
    Value biased = take(f, scores, "aten.add.Tensor");
    if (!is_none(biased)) {
        scores = argument(biased, 0), a->bias = argument(biased, 1);
        if (!is_plain_difference(biased) || !is_tensor(a->bias) || dtype_of(a->bias) != dtype_of(scores) ||
            !dims_same(&type_of(scores)->sizes, &a->sizes))
            return false;
    }
    Value product = take(f, scores, "stepjit.product.default");
    if (is_none(product) || rank_of(product) < 3) return false;
    a->operands[QUERY] = matrices_of(argument(product, 0));
    a->operands[KEY] = transposed_if(matrices_of(argument(product, 1)), true);
    return MIN(a->sizes.at[2]->hint.integer, a->sizes.at[3]->hint.integer) > SHORT_LENGTH;
}

static bool match(Finder *f, Node *node) {
    Attention *a = f->attention;
    Value weights = take(f, value_node(node), "aten.where.self");
    if (weights.node != node || rank_of(weights) != 4 ||
        dtype_arithmetic(dtype_of(weights)) != dtype_of(weights))
        return false;
    a->sizes = sizes_of(weights);
    Value scores = take_softmax(f, weights), dropped = NONE;
    if (is_none(scores) || !take_scores(f, scores)) return false;
    Nodes users = users_of(f, node);
    FOR_EACH (user, users)
        if (is_noise(a, cofactor(value_node(*user), weights))) dropped = value_node(*user);
    if (is_none(dropped)) return false;
    PUSH(f->arena, f->inside, dropped.node);
    a->noise = cofactor(dropped, weights);
    a->products[OUTPUT] = find_product(f, (Matrices){dropped.node}, &a->operands[VALUE]);
    if (!a->products[OUTPUT].base || !sym_same(width_of(a->operands[VALUE]), width_of(a->operands[QUERY])))
        return false;
    FOR_EACH (user, users) {
        int matched = f->inside.count;
        if (!take_gradient(f, weights, value_node(*user))) f->inside.count = matched;
    }
    a->products[VALUE] = find_product(f, (Matrices){dropped.node, true}, &a->grad);
    return is_closed(f);
}

// Rewriting

// [batch, heads, length, width]
static Value operand_for(Retrace *retrace, const Attention *a, Matrices matrices) {
    Trace *t = retrace->t;
    Value x = retrace->values[matrices.base->id];
    if (matrices.is_transposed) x = Transpose(x, -2, -1);
    return Reshape(x, List(a->sizes.at[0], a->sizes.at[1], size_of(x, rank_of(x) - 2), width_of(matrices)));
}

// `x` times the number by which dropout scales what it keeps.
static Value scaled(Retrace *retrace, const Attention *a, Value x) {
    Trace *t = retrace->t;
    return Call(a->noise.node->op->name, x, retrace_value(retrace, argument(a->noise, 1)));
}

static Value fused(Retrace *retrace, Attention *a, int product) {
    Trace *t = retrace->t;
    if (is_none(a->forward)) {
        Value query = operand_for(retrace, a, a->operands[QUERY]);
        a->forward = Call("stepjit.attend_with_dropout", query, operand_for(retrace, a, a->operands[KEY]),
                          operand_for(retrace, a, a->operands[VALUE]), Cast(1, dtype_of(query)),
                          retrace_value(retrace, argument(argument(a->noise, 0), 0)),
                          retrace_value(retrace, a->bias), (bool)false);
    }
    const Value *saved = a->forward.items, *args = argument(saved[0], 0).node->args.items;
    if (product == OUTPUT) return scaled(retrace, a, saved[0]);
    if (is_none(a->backward)) {
        Value grad = Div(scaled(retrace, a, operand_for(retrace, a, a->grad)), Unsqueeze(saved[2], -1));
        a->backward = Call("stepjit.attend_with_dropout_backward", args[0], args[1], args[2], args[3], grad,
                           saved[1], saved[0], args[4], args[5], args[6]);
    }
    return a->backward.items[product];
}

// Whether it has the batch and the heads in dimensions of their own, as the kernel's results do.
static bool keeps_heads_apart(const Attention *a, Value x) {
    return rank_of(x) == 4 && sym_same(size_of(x, 0), a->sizes.at[0]) &&
           sym_same(size_of(x, 1), a->sizes.at[1]);
}

// `node` is one of the products, or shows one. Where it need not merge the batch with the heads, lowering can
// read the kernel's result in place.
static void rewrite_product(Retrace *retrace, Attention *a, const Node *node, Matrices shown) {
    Trace *t = retrace->t;
    int product = 0;
    while (a->products[product].base != shown.base) product++;
    ERROR_PLACE(shown.base->site, shown.base->subject);
    trace_follow(t, shown.base);
    Value result = fused(retrace, a, product);
    if (a->products[product].is_transposed != shown.is_transposed) result = Transpose(result, -2, -1);
    retrace->values[node->id] = Call("stepjit.copy", Reshape(result, node->type->sizes), node->type->strides);
}

Graph *fuse_attention(sj_context *context, Graph *graph, OpFilter *decomposes) {
    SCRATCH_ARENA(scratch);
    Nodes *users = NEW_ARRAY(scratch, Nodes, graph->node_count);
    FOR_NODES (node, graph) {
        Slots operands = {0};
        value_find_nodes(scratch, &node->args, &operands);
        FOR_EACH (operand, operands) PUSH(scratch, users[(*operand)->node->id], node);
    }
    Attention **owners = NEW_ARRAY(scratch, Attention *, graph->node_count); // of the products
    bool has_work = false;
    FOR_NODES (node, graph) {
        Attention attention = {0};
        if (!calls(value_node(node), "aten.where.self") ||
            !match(&(Finder){scratch, users, .attention = &attention}, node))
            continue;
        Attention *own = arena_copy(scratch, &attention, sizeof attention);
        for (int i = 0; i < PRODUCTS; i++)
            if (own->products[i].base) owners[own->products[i].base->id] = own;
        has_work = true;
    }
    if (!has_work) return graph;

    Retrace retrace = retrace_begin(context, graph);
    retrace.t->decomposes = decomposes;
    FOR_NODES (node, graph) {
        if (node->kind != NODE_CALL) continue;
        Matrices shown = matrices_of(value_node(node));
        Attention *owner = shown.base ? owners[shown.base->id] : NULL;
        if (owner && (node == shown.base || keeps_heads_apart(owner, value_node(node))))
            rewrite_product(&retrace, owner, node, shown);
        else
            retrace_call(&retrace, node, retrace_value(&retrace, node->args));
    }
    trace_finish(retrace.t, retrace_value(&retrace, graph_result(graph)));
    eliminate_dead_code(retrace.t->graph);
    return retrace.t->graph;
}
