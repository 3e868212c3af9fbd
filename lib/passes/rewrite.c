// Replaces the matches of a pattern.
//
// The replacement is recorded at one place, so each matched node in effect moves there. That place must
// follow the match's inputs and precede the uses of its outputs, and no node may pass one that it could
// disturb or be disturbed by. Matches are replaced one by one, so a later one sees what earlier ones have put
// in.
#include <stepjit/rewrite.h>

#include "lib/base/options.h"
#include "lib/graph/effects.h"
#include "lib/graph/owner.h"
#include "lib/passes/edit.h"
#include "lib/passes/match.h"
#include "lib/trace/handles.h"
#include "lib/trace/replay.h"

typedef struct Rewriter {
    sj_rewrite options;
    Pattern pattern;
    Effects effects; // of the pattern
    Edit *edit;
    const sj_match **tail; // of the list of matches
} Rewriter;

typedef enum Role { OUTSIDE, INNER, OUTPUT } Role;

// One match in its graph.
typedef struct Site {
    Arena *arena;
    Graph *graph;
    const Match *match;
    Role *roles;    // by node id
    int *positions; // by node id
    Nodes order, matched;
    Effects effects;
    Value inputs;
} Site;

static Value bound_value(Value leaf, void *context) {
    const Match *match = context;
    if (leaf.kind != VALUE_NODE) return leaf;
    REQUIRE(match->is_bound[leaf.node->id], SJ_ERROR_ARGUMENT,
            "the pattern does not use its argument '%s', so a match does not tell what it stands for",
            leaf.node->name);
    return match->values[leaf.node->id];
}

static bool is_unused_item(const Site *site, Node *node) {
    if (!is_item(node) || node->args.items[0].kind != VALUE_NODE ||
        site->roles[node->args.items[0].node->id] != INNER)
        return false;
    for (Node *later = node->next; later; later = later->next)
        if (value_uses(later->args, node) && !is_item(later)) return false;
    return true;
}

static Site site_of(Arena *arena, const Rewriter *rewriter, const Match *match) {
    Graph *graph = rewriter->edit->graph;
    Site site = {arena, graph, match, NEW_ARRAY(arena, Role, graph->node_count),
                 NEW_ARRAY(arena, int, graph->node_count)};
    FOR_NODES (node, rewriter->pattern.graph)
        if (node->op && match->is_bound[node->id]) site.roles[match->values[node->id].node->id] = INNER;
    FOR_EACH (output, rewriter->pattern.outputs) site.roles[match->values[(*output)->id].node->id] = OUTPUT;
    FOR_NODES (node, graph) {
        site.positions[node->id] = site.order.count;
        PUSH(arena, site.order, node);
        // Tracing takes every result apart, whether or not it is used.
        if (!site.roles[node->id] && is_unused_item(&site, node)) site.roles[node->id] = INNER;
        if (site.roles[node->id]) PUSH(arena, site.matched, node);
    }
    site.effects = effects_of(arena, graph);
    site.inputs = value_map(arena, rewriter->pattern.graph->signature, bound_value, (void *)match);
    return site;
}

static bool uses_role(const Site *site, Value value, Role role) {
    for (int i = 0; i < value.count; i++)
        if (uses_role(site, value.items[i], role)) return true;
    return value.kind == VALUE_NODE && site->roles[value.node->id] == role;
}

static bool escapes(const Site *site) {
    FOR_NODES (node, site->graph)
        if (!site->roles[node->id] && uses_role(site, node->args, INNER)) return true;
    return uses_role(site, site->inputs, INNER) || uses_role(site, site->inputs, OUTPUT);
}

static int latest_position(const Site *site, Value value) {
    int latest = value.kind == VALUE_NODE ? site->positions[value.node->id] : -1;
    for (int i = 0; i < value.count; i++) {
        int position = latest_position(site, value.items[i]);
        latest = MAX(latest, position);
    }
    return latest;
}

static bool has_trait(const Node *node, unsigned traits) {
    return node->op && node->op->traits & traits;
}

// A view reads nothing, so a write may pass it.
static bool disturbs(const Effects *effects, const Node *writer, const Node *other) {
    bool is_view =
        (has_trait(other, OP_ALIASES) && !has_trait(other, OP_MUTATES | OP_INLINE)) || is_item(other);
    return !is_view && effects_disturbs(effects, writer, other);
}

static bool keep_their_order(const Effects *effects, const Node *a, const Node *b) {
    return (has_trait(a, OP_EFFECT | OP_RANDOM) && has_trait(b, OP_EFFECT | OP_RANDOM)) ||
           disturbs(effects, a, b) || disturbs(effects, b, a);
}

// The replacement allows for the dependences that the pattern shows. Others, as when two arguments stand for
// one memory, would be lost.
static bool depends_as_the_pattern_does(const Rewriter *rewriter, const Site *site) {
    const Match *match = site->match;
    FOR_NODES (first, rewriter->pattern.graph) {
        for (const Node *second = first->next; first->op && match->is_bound[first->id] && second;
             second = second->next) {
            if (!second->op || !match->is_bound[second->id]) continue;
            const Node *a = match->values[first->id].node, *b = match->values[second->id].node;
            if (!keep_their_order(&site->effects, a, b)) continue;
            if (site->positions[a->id] > site->positions[b->id] ||
                !keep_their_order(&rewriter->effects, first, second))
                return false;
        }
    }
    return true;
}

typedef enum Crossing { CROSSES_NOTHING, CROSSES_OTHER_WRITES, CROSSES_CONFLICT } Crossing;

// What the matched nodes pass on their way to just ahead of `place`.
static Crossing crossing_to(const Site *site, int place) {
    Crossing crossing = CROSSES_NOTHING;
    FOR_EACH (moved, site->matched) {
        if (has_trait(*moved, OP_MUTATES) && site->matched.count > 1) crossing = CROSSES_OTHER_WRITES;
        int from = site->positions[(*moved)->id];
        for (int i = MIN(from, place); i < MAX(from, place); i++) {
            const Node *passed = site->order.items[i];
            if (site->roles[passed->id]) continue;
            if (keep_their_order(&site->effects, passed, *moved)) return CROSSES_CONFLICT;
            if (has_trait(passed, OP_MUTATES) || has_trait(*moved, OP_MUTATES))
                crossing = CROSSES_OTHER_WRITES;
        }
    }
    return crossing;
}

// The node to record the replacement ahead of, or NULL if there is none.
static Node *choose_place(const Site *site, Crossing *crossing) {
    int earliest = latest_position(site, site->inputs) + 1, latest = site->order.count - 1;
    for (int i = latest; i >= 0; i--)
        if (!site->roles[site->order.items[i]->id] && uses_role(site, site->order.items[i]->args, OUTPUT))
            latest = i;
    for (int i = site->matched.count - 1; earliest <= latest && i >= 0; i--) {
        int place = MAX(earliest, MIN(site->positions[site->matched.items[i]->id], latest));
        *crossing = crossing_to(site, place);
        if (*crossing != CROSSES_CONFLICT) return site->order.items[place];
    }
    return NULL;
}

static void pair_results(Arena *arena, Value expected, Value given, const Match *match,
                         Substitutions *pairs) {
    if (expected.kind == VALUE_NODE) {
        Node *node = match->values[expected.node->id].node;
        REQUIRE(!is_nest(given) || !is_stored(value_node(node)), SJ_ERROR_ARGUMENT,
                "the pattern gives one result, but its replacement gives %d", given.count);
        PUSH(arena, *pairs, {node, given});
        return;
    }
    if (expected.count == 1 && !is_nest(given))
        given = (Value){VALUE_TUPLE, 1, .items = arena_copy(arena, &given, sizeof given)};
    REQUIRE(given.count == expected.count || is_none(expected), SJ_ERROR_ARGUMENT,
            "the pattern gives %d results, but its replacement gives %d", expected.count,
            is_nest(given) ? given.count : 1);
    for (int i = 0; i < expected.count; i++) {
        REQUIRE(same_string(expected.items[i].key, given.items[i].key), SJ_ERROR_ARGUMENT,
                "the results of the pattern and of its replacement differ in their keys");
        pair_results(arena, expected.items[i], given.items[i], match, pairs);
    }
}

static Value operator_view(Value leaf, void *edit) {
    return leaf.kind == VALUE_NODE ? edit_value_of(edit, leaf.node) : leaf;
}

static Value record_replacement(const Rewriter *rewriter, Value inputs) {
    const sj_rewrite *options = &rewriter->options;
    Trace *t = rewriter->edit->t;
    inputs = value_map(t->arena, inputs, operator_view, rewriter->edit);
    if (options->replacement) return trace_run(t, options->replacement, options->user, inputs);
    return replay_run(&(Replay){t, options->replacement_graph->graph, .ignores_sizes = true}, inputs);
}

static void add_match(Rewriter *rewriter, const Site *site, int first_new) {
    Arena *arena = site->graph->arena;
    Nodes added = {0};
    FOR_NODES (node, site->graph)
        if (node->id >= first_new) PUSH(arena, added, node);
    Value inputs = value_copy(arena, site->inputs);
    sj_match *match = NEW(arena, sj_match, NULL, arena_copy(arena, &inputs, sizeof inputs),
                          arena_copy(arena, site->matched.items, site->matched.count * sizeof(Node *)),
                          site->matched.count, (sj_node *const *)added.items, added.count);
    *rewriter->tail = match;
    rewriter->tail = (const sj_match **)&match->next;
}

static void replace(Rewriter *rewriter, const Site *site, Node *place) {
    Edit *edit = rewriter->edit;
    int first_new = edit->graph->node_count;
    edit_seek(edit, place, LAST(site->matched));
    Value expected = graph_result(rewriter->pattern.graph),
          given = record_replacement(rewriter, site->inputs);
    bool is_one_of_one = given.count == 1 && expected.kind == VALUE_NODE && given.kind == VALUE_TUPLE;
    Substitutions pairs = {0};
    pair_results(site->arena, expected, is_one_of_one ? given.items[0] : given, site->match, &pairs);

    // The matched nodes stay until their outputs are replaced, to tell what those alias, but ahead of the
    // place.
    Node *before = edit->t->before;
    while (site->roles[before->id]) before = before->next;
    FOR_EACH (node, site->matched) {
        graph_unlink(edit->graph, *node);
        graph_insert(edit->graph, *node, before);
    }
    edit->t->before = before;
    edit_substitute(edit, pairs.items, pairs.count);
    FOR_EACH (node, site->matched) graph_unlink(edit->graph, *node);
    add_match(rewriter, site, first_new);
}

static bool try_match(const Match *match, void *user) {
    Rewriter *rewriter = user;
    SCRATCH_ARENA(scratch);
    Site site = site_of(scratch, rewriter, match);
    Crossing crossing = CROSSES_NOTHING;
    Node *place = escapes(&site) || !depends_as_the_pattern_does(rewriter, &site)
                      ? NULL
                      : choose_place(&site, &crossing);
    if (!place) return false;
    sj_match shown = {NULL, (const sj_operand *)&site.inputs, (sj_node *const *)site.matched.items,
                      site.matched.count};
    if (rewriter->options.filter && !rewriter->options.filter(&shown, rewriter->options.user)) return false;
    site.graph->relies_on_overlaps |= crossing == CROSSES_OTHER_WRITES;
    replace(rewriter, &site, place);
    return true;
}

static const Graph *pattern_graph(Arena *arena, sj_site site, sj_context *context,
                                  const sj_rewrite *options) {
    if (options->pattern_graph) return options->pattern_graph->graph;
    sj_graph *traced =
        options->examples
            ? sj_graph_trace_at(site, context, options->pattern, options->user, options->examples,
                                options->count, SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC))
            : sj_graph_sketch_at(site, context, options->pattern, options->user, options->count);
    if (!traced) fail_verbatim(sj_last_status(), sj_last_error());
    ARENA_OWN(arena, sj_graph_destroy, traced);
    return traced->graph;
}

// Better an error than a pattern that silently never matches.
static void require_recordable(const Graph *pattern) {
    FOR_NODES (node, pattern) {
        ERROR_PLACE(node->site, node->subject);
        REQUIRE(!has_trait(node, OP_INLINE) || is_item(node), SJ_ERROR_ARGUMENT,
                "%s is never a node of a typed graph, so the pattern cannot match; trace it with examples",
                node->op->name);
    }
}

sj_status sj_replace_pattern_at(sj_site site, sj_graph *graph, const sj_rewrite *rewrite,
                                const sj_match **matches) {
    if (matches) *matches = NULL;
    TRY_STATUS();
    ERROR_PLACE(site, "replace_pattern");
    REQUIRE_GIVEN(graph);
    REQUIRE_GIVEN(rewrite);
    sj_rewrite options = READ_OPTIONS(sj_rewrite, rewrite);
    REQUIRE(!options.pattern != !options.pattern_graph && !options.replacement != !options.replacement_graph,
            SJ_ERROR_ARGUMENT, "give the pattern and the replacement once each, as a function or as a graph");
    REQUIRE(options.pattern_graph != graph && options.replacement_graph != graph, SJ_ERROR_ARGUMENT,
            "a graph cannot be its own pattern or replacement; copy it first");
    SCRATCH_ARENA(scratch);
    const Graph *pattern = pattern_graph(scratch, site, graph->context, &options);
    if (options.replacement_graph)
        REQUIRE(options.replacement_graph->graph->signature.count == pattern->signature.count,
                SJ_ERROR_ARGUMENT, "the pattern takes %d arguments, but its replacement takes %d",
                pattern->signature.count, options.replacement_graph->graph->signature.count);
    EDIT(edit, graph->context, graph->graph);
    if (!edit->t->is_untyped) require_recordable(pattern);

    const sj_match *first = NULL;
    Rewriter rewriter = {options, pattern_of(scratch, pattern, options.ignore_literals),
                         effects_of(scratch, pattern), edit, &first};
    FOR_EACH (anchor, edit->places)
        if ((*anchor)->is_listed)
            pattern_find(&rewriter.pattern, edit->graph, *anchor, edit->original.node_count, try_match,
                         &rewriter);
    if (matches) *matches = first;
    return SJ_OK;
}
