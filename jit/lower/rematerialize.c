// Rematerialization: computes cheap values again in place of keeping them.
//
// Memory peaks where the backward pass begins. Much of what lives across that point is a few instructions
// away from something else that does: an activation from its operand, a padded image from a convolution's
// result. Computing it again also costs about what fetching it from memory would.
#include "jit/kernels/pointwise.h"
#include "jit/lower/passes.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"
#include "lib/trace/call.h"

enum { MOST_COST = 48, MOST_SOURCES = 2, MOST_DEPTH = 32 };

// How a node can be recomputed from large tensors that stay in memory anyway.
typedef struct Recipe {
    bool exists;
    int cost, depth, source_count;
    const Storage *sources[MOST_SOURCES];
} Recipe;

typedef struct Lifetime {
    int last_use; // a position in the graph
    bool escapes;
} Lifetime;

typedef struct Rematerializer {
    const Graph *graph;
    int64_t large_bytes;
    Lifetime *lifetimes; // by storage id
    Recipe *recipes;     // by node id
    int peak;            // a position
    Retrace retrace;
    Value *rematerialized; // by node id
} Rematerializer;

// The bytes of a large temporary; 0 for any other storage.
static int64_t bytes_of(const Rematerializer *r, const Storage *storage) {
    if (!storage || storage->root->kind != NODE_CALL) return 0;
    const Type *root = storage->root->type;
    int64_t bytes =
        dims_product(r->graph->symbols, &root->sizes)->hint.integer * (int64_t)sj_dtype_size(root->dtype);
    return bytes < r->large_bytes ? 0 : bytes;
}

static void note_uses(Rematerializer *r, Value value, Lifetime lifetime) {
    for (int i = 0; i < value.count; i++) note_uses(r, value.items[i], lifetime);
    if (!is_stored(value)) return;
    Lifetime *own = &r->lifetimes[type_of(value)->storage->id];
    *own = (Lifetime){lifetime.last_use, lifetime.escapes || own->escapes};
    const Node *root = type_of(value)->storage->root;
    if (lifetime.escapes && root->op && root->op->traits & OP_COPY)
        note_uses(r, root->args.items[0], lifetime);
}

// The instructions for an element of the node; -1 if it must not be computed again.
static int cost_of(const Node *node) {
    const Op *op = node->op;
    if (op->pointwise) return pointwise_lowering(op) ? pointwise_lowering(op)->cost : -1;
    Value value = value_node((Node *)node);
    bool only_moves = op->traits & (OP_COPY | OP_ALIASES) || calls(value, "stepjit.convert.default") ||
                      calls(value, "stepjit.full.default") || calls(value, "stepjit.overwrite.default");
    return only_moves && !is_item(node) ? 0 : -1;
}

// Whether it works on large tensors, and cannot be fused with the write-backs that follow.
static bool ends_fusion(const Rematerializer *r, const Node *node) {
    if (node->kind != NODE_CALL || node->op->traits & OP_MUTATES || cost_of(node) >= 0) return false;
    FOR_EACH (operand, node->args)
        if (is_stored(*operand) && bytes_of(r, type_of(*operand)->storage)) return true;
    return node->type && bytes_of(r, node->type->storage);
}

// Finds the node at which the most bytes are live that could be computed again. The gradients are none of
// those, nor are the terms of the update, which are never stored; or the peak of a model with large weights
// would lie at the end. False if nothing is large.
static bool find_peak(Rematerializer *r, Arena *arena) {
    int position = 0, update = 0; // where that begins
    FOR_NODES (node, r->graph) {
        note_uses(
            r, node->args,
            (Lifetime){position++, node->kind == NODE_OUTPUT || (node->op && node->op->traits & OP_MUTATES)});
        if (ends_fusion(r, node)) update = position;
    }
    int64_t *freed = NEW_ARRAY(arena, int64_t, position), live = 0, most = 0;
    position = 0;
    FOR_NODES (node, r->graph) {
        const Storage *storage = node->type ? node->type->storage : NULL;
        if (bytes_of(r, storage) && storage->root == node && cost_of(node) >= 0 &&
            !r->lifetimes[storage->id].escapes) {
            live += bytes_of(r, storage);
            freed[MAX(position, r->lifetimes[storage->id].last_use)] += bytes_of(r, storage);
        }
        if (live > most && position < update) most = live, r->peak = position;
        live -= freed[position++];
    }
    return most > 0;
}

// Where two values that are kept each follow from the same tensor alone, keeping that tensor is less.
static void keep_common_sources(Rematerializer *r, Arena *arena) {
    int *followers = NEW_ARRAY(arena, int, r->graph->storage_count), position = 0;
    FOR_NODES (node, r->graph) {
        if (position++ > r->peak) return;
        if (!node->op || !node->op->pointwise || !bytes_of(r, node->type->storage)) continue;
        const Storage *source = NULL;
        bool is_alone = true;
        FOR_EACH (operand, node->args) {
            const Storage *own = is_stored(*operand) ? type_of(*operand)->storage : NULL;
            if (!bytes_of(r, own)) continue;
            is_alone &= !source || source == own;
            source = own;
        }
        int last_use = r->lifetimes[node->type->storage->id].last_use;
        if (source && is_alone && last_use > r->peak && ++followers[source->id] > 1)
            r->lifetimes[source->id].last_use = MAX(r->lifetimes[source->id].last_use, last_use);
    }
}

// The number of terms in each sum of a contraction; 0 for any other node.
static double terms_of(const Node *node) {
    if (!calls(value_node((Node *)node), "stepjit.contract.default")) return 0;
    const Dims *a = &type_of(node->args.items[0])->sizes, *b = &type_of(node->args.items[1])->sizes;
    double terms = 1;
    for (int d = 0; d < a->rank; d++)
        if (sym_is(node->type->sizes.at[d], 1))
            terms *= (double)MAX(a->at[d]->hint.integer, b->at[d]->hint.integer);
    return terms;
}

// A contraction costs a multiply-add for each term, and is stored again. One with few terms and small
// operands, such as a network's first convolution, is then no dearer than an activation.
static bool is_cheap_contraction(const Rematerializer *r, const Node *node) {
    double terms = terms_of(node);
    if (!terms || terms > MOST_COST) return false;
    const Value *operands = node->args.items;
    int64_t bytes = bytes_of(r, type_of(operands[0])->storage) + bytes_of(r, type_of(operands[1])->storage);
    return 4 * bytes <= bytes_of(r, node->type->storage);
}

static bool add_source(Recipe *recipe, const Storage *source) {
    for (int i = 0; i < recipe->source_count; i++)
        if (recipe->sources[i] == source) return true;
    if (recipe->source_count == MOST_SOURCES) return false;
    recipe->sources[recipe->source_count++] = source;
    return true;
}

static bool add_operand(const Rematerializer *r, Recipe *recipe, Value operand) {
    const Storage *storage = is_stored(operand) ? type_of(operand)->storage : NULL;
    if (!bytes_of(r, storage)) return true;
    const Recipe *own = &r->recipes[operand.node->id];
    if (!own->exists) return r->lifetimes[storage->id].last_use > r->peak && add_source(recipe, storage);
    recipe->cost += own->cost;
    recipe->depth = MAX(recipe->depth, own->depth + 1);
    for (int i = 0; i < own->source_count; i++)
        if (!add_source(recipe, own->sources[i])) return false;
    return true;
}

// A view has a recipe only if its operand has one.
static Recipe recipe_of(const Rematerializer *r, const Node *node) {
    const Storage *storage = node->type->storage;
    if (!bytes_of(r, storage) || r->lifetimes[storage->id].escapes) return (Recipe){0};
    // The recomputed contraction is stored, so its users count it as a source of no cost.
    if (is_cheap_contraction(r, node)) return (Recipe){true, .source_count = 1, .sources = {storage}};
    int cost = cost_of(node);
    Recipe recipe = {cost >= 0 && (storage->root == node || r->recipes[node->args.items[0].node->id].exists),
                     cost};
    FOR_EACH (operand, node->args) recipe.exists = recipe.exists && add_operand(r, &recipe, *operand);
    recipe.exists &= recipe.cost <= MOST_COST && recipe.depth <= MOST_DEPTH;
    return recipe;
}

static Value recompute(Value old, void *rematerializer) {
    Rematerializer *r = rematerializer;
    if (old.kind != VALUE_NODE || !r->recipes[old.node->id].exists) return retrace_value(&r->retrace, old);
    Value *again = &r->rematerialized[old.node->id];
    if (!is_none(*again)) return *again;
    Trace *t = r->retrace.t;
    Value args = value_map(t->arena, old.node->args, recompute, r);
    trace_follow(t, old.node);
    return *again = trace_call(t, old.node->op, args);
}

Graph *rematerialize(sj_context *context, Arena *arena, Graph *graph, int64_t large_bytes, Advice **advice) {
    SCRATCH_ARENA(scratch);
    Rematerializer r = {graph, large_bytes, NEW_ARRAY(scratch, Lifetime, graph->storage_count)};
    if (!find_peak(&r, scratch)) return graph;
    keep_common_sources(&r, scratch);
    r.recipes = NEW_ARRAY(scratch, Recipe, graph->node_count);
    int position = 0;
    bool has_work = false;
    FOR_NODES (node, graph) {
        if (position++ > r.peak || node->kind != NODE_CALL) continue;
        r.recipes[node->id] = recipe_of(&r, node);
        has_work |= r.recipes[node->id].exists && r.lifetimes[node->type->storage->id].last_use > r.peak;
    }
    if (!has_work) return graph;

    r.retrace = retrace_begin(context, graph);
    r.rematerialized = NEW_ARRAY(scratch, Value, graph->node_count);
    Trace *t = r.retrace.t;
    position = 0;
    FOR_NODES (node, graph) {
        bool is_late = position++ > r.peak;
        if (node->kind != NODE_CALL) continue;
        retrace_call(&r.retrace, node,
                     is_late ? value_map(t->arena, node->args, recompute, &r)
                             : retrace_value(&r.retrace, node->args));
    }
    trace_finish(t, retrace_value(&r.retrace, graph_result(graph)));
    Advice *own = NEW_ARRAY(arena, Advice, t->graph->node_count);
    for (int id = 0; id < graph->node_count; id++) {
        if (is_none(r.rematerialized[id])) continue;
        own[r.retrace.values[id].node->id] = (Advice){.avoids_memory = true};
        own[r.rematerialized[id].node->id] = (Advice){.avoids_memory = true, .is_late = true};
    }
    eliminate_dead_code(t->graph);
    *advice = own;
    return t->graph;
}
