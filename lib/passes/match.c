// Matches a pattern against a graph. Binding a root of the pattern determines all the nodes that it uses, so
// only the choice of the roots needs backtracking.
#include "lib/passes/match.h"

#include <string.h>

#include "lib/trace/bindings.h"
#include "lib/trace/leaf.h"

static void add_outputs(Arena *arena, Nodes *outputs, Value result) {
    for (int i = 0; i < result.count; i++) add_outputs(arena, outputs, result.items[i]);
    if (is_nest(result) || is_none(result)) return;
    REQUIRE(result.kind == VALUE_NODE && result.node->op, SJ_ERROR_ARGUMENT,
            "each result of a pattern must come from an operator, not be an argument or a literal");
    PUSH(arena, *outputs, result.node);
}

Pattern pattern_of(Arena *arena, const Graph *graph, bool ignore_literals) {
    Pattern pattern = {graph, .ignore_literals = ignore_literals};
    add_outputs(arena, &pattern.outputs, graph_result(graph));
    FOR_EACH (output, pattern.outputs) PUSH(arena, pattern.roots, *output);
    for (Node *node = graph->last; node; node = node->previous)
        if (node->op && node->op->traits & (OP_MUTATES | OP_EFFECT)) PUSH(arena, pattern.roots, node);
    REQUIRE(pattern.roots.count, SJ_ERROR_ARGUMENT,
            "the pattern has no results and no effects, so nothing matches it");
    return pattern;
}

// A symbolic number in the pattern. Its comparison waits until the matched nodes have bound the symbols.
typedef struct Postponed {
    const Sym *sym;
    Value value;
} Postponed;

typedef struct Search {
    Arena *arena;
    const Pattern *pattern;
    const Graph *graph;
    NodeIndex *index;
    int limit;
    MatchJudge *judge;
    void *user;
    Value *values;
    bool *is_bound;
    Vec(const Node *) trail; // the pattern's nodes, in the order they were bound
    Vec(Postponed) postponed;
} Search;

static bool same_elements(const Array *a, const Array *b) {
    return a->dtype == b->dtype && a->rank == b->rank &&
           !memcmp(a->sizes, b->sizes, a->rank * sizeof *a->sizes) &&
           !memcmp(a->data, b->data, array_span(a));
}

static bool same_attribute(const Input *a, const Input *b) {
    if (a->is_literal && b->is_literal) return same_elements(&a->tensor->array, &b->tensor->array);
    if (a->tensor || a->cell) return a->tensor == b->tensor && a->cell == b->cell;
    return same_string(a->node->name, b->node->name);
}

static bool match_value(Search *search, Value wanted, Value value);

// An unknown call has its arguments as they were written, until the other side tells its schema.
static Value arguments_for(Search *search, const Node *node, const Op *other) {
    if (!(node->op->traits & OP_UNKNOWN) || other->traits & OP_UNKNOWN) return node->args;
    Value written = as_written(search->arena, node->op, node->args);
    return op_bind(search->arena, other, written.items, written.count);
}

static bool match_call(Search *search, const Node *wanted, const Node *node) {
    if (!node->op || node->id >= search->limit || !op_same(wanted->op, node->op)) return false;
    FOR_EACH (bound, search->trail)
        if ((*bound)->op && search->values[(*bound)->id].node == node) return false;
    Value expected = arguments_for(search, wanted, node->op), args = arguments_for(search, node, wanted->op);
    if (expected.count != args.count) return false;
    for (int i = 0; wanted->op->traits & node->op->traits & OP_UNKNOWN && i < args.count; i++)
        if (!same_string(wanted->op->parameters[i].name, node->op->parameters[i].name)) return false;
    return match_value(search, expected, args);
}

static bool match_node(Search *search, const Node *wanted, Value value) {
    if (search->is_bound[wanted->id]) return value_equal(search->values[wanted->id], value);
    if (wanted->kind != NODE_PLACEHOLDER) {
        if (value.kind != VALUE_NODE || value.node->kind != wanted->kind) return false;
        bool matches = wanted->op ? match_call(search, wanted, value.node)
                                  : same_attribute(&search->pattern->graph->inputs.items[wanted->input],
                                                   &search->graph->inputs.items[value.node->input]);
        if (!matches) return false;
    }
    search->values[wanted->id] = value_keyed(NULL, value);
    search->is_bound[wanted->id] = true;
    PUSH(search->arena, search->trail, wanted);
    return true;
}

static bool match_value(Search *search, Value wanted, Value value) {
    if (wanted.kind == VALUE_NODE) return match_node(search, wanted.node, value);
    if (is_static_number(wanted) && !is_static_number(value)) return false;
    if (wanted.kind == VALUE_SYM) PUSH(search->arena, search->postponed, {wanted.sym, value});
    if (wanted.kind == VALUE_SYM || (is_literal_number(wanted) && search->pattern->ignore_literals))
        return true;
    if (!is_nest(wanted)) return value_equal(wanted, value);
    if (!is_nest(value) || wanted.count != value.count) return false;
    for (int i = 0; i < wanted.count; i++)
        if (!same_string(wanted.items[i].key, value.items[i].key) ||
            !match_value(search, wanted.items[i], value.items[i]))
            return false;
    return true;
}

// A number among the arguments of a typed pattern occurs as its symbol, not as its node.
static void bind_numbers(Search *search) {
    FOR_EACH (input, search->pattern->graph->inputs)
        FOR_EACH (postponed, search->postponed)
            if (input->node->type && input->node->type->sym == postponed->sym &&
                !search->is_bound[input->node->id])
                match_node(search, input->node, postponed->value);
}

static bool numbers_agree(Search *search) {
    const Graph *pattern = search->pattern->graph;
    bind_numbers(search);
    Bindings bindings = bindings_create(search->arena, pattern->symbols, search->graph->symbols);
    FOR_EACH (input, pattern->inputs)
        if (input->node->type && search->is_bound[input->node->id])
            bindings_solve_type(&bindings, input->node->type, search->values[input->node->id]);
    FOR_EACH (postponed, search->postponed) {
        if (!bindings_cover(&bindings, postponed->sym)) return false;
        const Sym *given = sym_of_value(bindings.to, postponed->value);
        if (!sym_known(sym_identical(bindings_apply(&bindings, postponed->sym), given))) return false;
    }
    // Guards say when the pattern's function would have been recorded in just this way.
    FOR_EACH (guard, pattern->symbols->guards) {
        if (!bindings_cover(&bindings, guard->condition)) continue;
        const Sym *condition = bindings_apply(&bindings, guard->condition);
        if (!condition->hint.integer || !sym_decide(condition)) return false;
    }
    return true;
}

static Nodes users_like(Search *search, const Nodes *operands, const Node *wanted) {
    Nodes users = {0};
    FOR_EACH (operand, *operands) {
        Mentions mentions = index_mentions(search->index, *operand);
        FOR_EACH (mention, mentions)
            if (mention->user->op && op_same(wanted->op, mention->user->op))
                PUSH(search->arena, users, mention->user);
    }
    index_sort(search->index, &users);
    return users;
}

// The smallest known set of candidates for any operand in `value`, or NULL if none is known.
static const Nodes *narrowest(Nodes *const *known, Value value) {
    const Nodes *best = value.kind == VALUE_NODE ? known[value.node->id] : NULL;
    for (int i = 0; i < value.count; i++) {
        const Nodes *own = narrowest(known, value.items[i]);
        if (own && (!best || own->count < best->count)) best = own;
    }
    return best;
}

// The candidates for an unbound root, in the graph's order. If the root depends on nodes that are already
// bound, they are found through those nodes' users; otherwise every call of its operator is one.
static Nodes candidates_for(Search *search, const Node *root) {
    Nodes **known = NEW_ARRAY(search->arena, Nodes *, search->pattern->graph->node_count);
    for (const Node *wanted = search->pattern->graph->first; wanted != root->next; wanted = wanted->next) {
        Value *bound = search->is_bound[wanted->id] ? &search->values[wanted->id] : NULL;
        const Nodes *operands = wanted->op && !bound ? narrowest(known, wanted->args) : NULL;
        if (!operands && !(bound && bound->kind == VALUE_NODE)) continue;
        Nodes nodes = operands ? users_like(search, operands, wanted) : (Nodes){&bound->node, 1};
        known[wanted->id] = arena_copy(search->arena, &nodes, sizeof nodes);
    }
    if (known[root->id]) return *known[root->id];
    Nodes all = {0};
    FOR_NODES (node, search->graph)
        if (node->op && op_same(root->op, node->op)) PUSH(search->arena, all, node);
    return all;
}

static bool match_roots(Search *search, int root, Node *candidate) {
    const Nodes *roots = &search->pattern->roots;
    int bound = search->trail.count, postponed = search->postponed.count;
    if (match_node(search, roots->items[root], value_node(candidate))) {
        while (root < roots->count && search->is_bound[roots->items[root]->id]) root++;
        if (root == roots->count && numbers_agree(search) &&
            search->judge(&(Match){search->values, search->is_bound}, search->user))
            return true;
        Nodes candidates = root < roots->count ? candidates_for(search, roots->items[root]) : (Nodes){0};
        FOR_EACH (node, candidates)
            if (match_roots(search, root, *node)) return true;
    }
    while (search->trail.count > bound)
        search->is_bound[search->trail.items[--search->trail.count]->id] = false;
    search->postponed.count = postponed;
    return false;
}

bool pattern_find(const Pattern *pattern, NodeIndex *index, Node *anchor, int limit, MatchJudge *judge,
                  void *user) {
    if (!anchor->op || !op_same(pattern->roots.items[0]->op, anchor->op)) return false;
    SCRATCH_ARENA(scratch);
    int count = pattern->graph->node_count;
    Search search = {scratch,
                     pattern,
                     index->graph,
                     index,
                     limit,
                     judge,
                     user,
                     NEW_ARRAY(scratch, Value, count),
                     NEW_ARRAY(scratch, bool, count)};
    return match_roots(&search, 0, anchor);
}
