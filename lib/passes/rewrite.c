// Replaces the matches of a pattern.
//
// The replacement is recorded at one place, so each matched node in effect moves there. That place must
// follow the match's inputs and precede the uses of its outputs, and no node may pass one that it could
// disturb or be disturbed by. Matches are replaced one by one, so a later one sees what earlier ones have put
// in.
#include <stepjit/rewrite.h>

#include "lib/base/options.h"
#include "lib/graph/aliases.h"
#include "lib/passes/edit.h"
#include "lib/passes/match.h"
#include "lib/trace/handles.h"
#include "lib/trace/replay.h"

typedef struct Rewriter {
    sj_rewrite options;
    Pattern pattern;
    Aliases aliases; // in the pattern
    Edit *edit;
    const sj_match **tail; // of the list of matches
} Rewriter;

// One match in its graph.
typedef struct Site {
    Arena *arena;
    NodeIndex *index;
    const Match *match;
    Nodes matched;          // in the graph's order
    Table members, outputs; // `matched` as a set, and those of its nodes that the pattern returns
    Aliases aliases;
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

static bool is_matched(const Site *site, const Node *node) {
    return map_get(&site->members, node);
}

static void add_member(Site *site, Node *node) {
    if (is_matched(site, node)) return;
    map_set(site->arena, &site->members, node, node);
    PUSH(site->arena, site->matched, node);
}

static bool is_only_taken_apart(const Site *site, const Node *node) {
    Mentions mentions = index_mentions(site->index, node);
    FOR_EACH (mention, mentions)
        if (!is_item(mention->user)) return false;
    return true;
}

// Adds to the match the unused getitem nodes of its calls. Tracing makes one for every result, used or not.
static void add_unused_items(Site *site) {
    for (int i = 0; i < site->matched.count; i++) {
        if (map_get(&site->outputs, site->matched.items[i])) continue;
        Mentions mentions = index_mentions(site->index, site->matched.items[i]);
        FOR_EACH (mention, mentions)
            if (is_item(mention->user) && mention->slot == mention->args &&
                is_only_taken_apart(site, mention->user))
                add_member(site, mention->user);
    }
}

static Site site_of(Arena *arena, const Rewriter *rewriter, const Match *match) {
    Site site = {arena, rewriter->edit->index, match, .aliases = {arena, rewriter->edit->index}};
    FOR_NODES (node, rewriter->pattern.graph)
        if (node->op && match->is_bound[node->id]) add_member(&site, match->values[node->id].node);
    FOR_EACH (output, rewriter->pattern.outputs)
        map_set(arena, &site.outputs, match->values[(*output)->id].node, *output);
    add_unused_items(&site);
    index_sort(site.index, &site.matched);
    site.inputs = value_map(arena, rewriter->pattern.graph->signature, bound_value, (void *)match);
    return site;
}

// The earliest node outside the match that uses this one, if that precedes `earliest`, which may be NULL.
static Node *first_outside_user(const Site *site, const Node *node, Node *earliest) {
    Mentions mentions = index_mentions(site->index, node);
    FOR_EACH (mention, mentions)
        if (!is_matched(site, mention->user) &&
            (!earliest || index_precedes(site->index, mention->user, earliest)))
            earliest = mention->user;
    return earliest;
}

static bool holds_matched(const Site *site, Value value) {
    for (int i = 0; i < value.count; i++)
        if (holds_matched(site, value.items[i])) return true;
    return value.kind == VALUE_NODE && is_matched(site, value.node);
}

static bool escapes(const Site *site) {
    FOR_EACH (node, site->matched)
        if (!map_get(&site->outputs, *node) && first_outside_user(site, *node, NULL)) return true;
    return holds_matched(site, site->inputs);
}

// The earliest place, from `place` on, that follows all the nodes in `value`.
static Node *place_after(const Site *site, Value value, Node *place) {
    for (int i = 0; i < value.count; i++) place = place_after(site, value.items[i], place);
    return value.kind == VALUE_NODE && !index_precedes(site->index, value.node, place) ? value.node->next
                                                                                       : place;
}

static bool has_trait(const Node *node, unsigned traits) {
    return node->op && node->op->traits & traits;
}

// A view reads nothing, so a write may pass it.
static bool disturbs(Aliases *aliases, const Node *writer, const Node *other) {
    bool is_view =
        (has_trait(other, OP_ALIASES) && !has_trait(other, OP_MUTATES | OP_INLINE)) || is_item(other);
    return !is_view && aliases_disturbs(aliases, writer, other);
}

static bool keep_their_order(Aliases *aliases, const Node *a, const Node *b) {
    return (has_trait(a, OP_EFFECT | OP_RANDOM) && has_trait(b, OP_EFFECT | OP_RANDOM)) ||
           disturbs(aliases, a, b) || disturbs(aliases, b, a);
}

// Whether every ordering constraint among the matched nodes is also in the pattern. The replacement respects
// only those, so any other, as when two arguments share memory, would be lost.
static bool depends_as_the_pattern_does(Rewriter *rewriter, Site *site) {
    const Match *match = site->match;
    FOR_NODES (first, rewriter->pattern.graph) {
        for (const Node *second = first->next; first->op && match->is_bound[first->id] && second;
             second = second->next) {
            if (!second->op || !match->is_bound[second->id]) continue;
            const Node *a = match->values[first->id].node, *b = match->values[second->id].node;
            if (!keep_their_order(&site->aliases, a, b)) continue;
            if (index_precedes(site->index, b, a) || !keep_their_order(&rewriter->aliases, first, second))
                return false;
        }
    }
    return true;
}

typedef enum Crossing { CROSSES_NOTHING, CROSSES_OTHER_WRITES, CROSSES_CONFLICT } Crossing;

// Whether moving the matched nodes to just ahead of `place` takes them past a write, or past a node that they
// conflict with.
static Crossing crossing_to(Site *site, const Node *place) {
    Crossing crossing = CROSSES_NOTHING;
    FOR_EACH (moved, site->matched) {
        if (has_trait(*moved, OP_MUTATES) && site->matched.count > 1) crossing = CROSSES_OTHER_WRITES;
        if (!site->index->has_writes && !has_trait(*moved, OP_EFFECT | OP_RANDOM)) continue;
        bool goes_down = index_precedes(site->index, *moved, place);
        const Node *end = goes_down ? place : *moved;
        for (const Node *passed = goes_down ? *moved : place; passed != end; passed = passed->next) {
            if (is_matched(site, passed)) continue;
            if (keep_their_order(&site->aliases, passed, *moved)) return CROSSES_CONFLICT;
            if (has_trait(passed, OP_MUTATES) || has_trait(*moved, OP_MUTATES))
                crossing = CROSSES_OTHER_WRITES;
        }
    }
    return crossing;
}

// The node to record the replacement ahead of, or NULL if there is none.
static Node *choose_place(Site *site, Crossing *crossing) {
    const NodeIndex *index = site->index;
    Node *earliest = place_after(site, site->inputs, index->graph->first), *latest = index->graph->last;
    FOR_EACH (node, site->matched) latest = first_outside_user(site, *node, latest);
    if (index_precedes(index, latest, earliest)) return NULL;
    for (int i = site->matched.count - 1; i >= 0; i--) {
        Node *own = site->matched.items[i];
        Node *place = index_precedes(index, own, earliest) ? earliest
                      : index_precedes(index, latest, own) ? latest
                                                           : own;
        *crossing = crossing_to(site, place);
        if (*crossing != CROSSES_CONFLICT) return place;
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

static void add_match(Rewriter *rewriter, const Site *site) {
    Arena *arena = rewriter->edit->graph->arena;
    Nodes added = {0};
    FOR_EACH (node, rewriter->edit->added)
        if ((*node)->is_listed) PUSH(arena, added, *node);
    Value inputs = value_copy(arena, site->inputs);
    sj_match *match = NEW(arena, sj_match, NULL, arena_copy(arena, &inputs, sizeof inputs),
                          arena_copy(arena, site->matched.items, site->matched.count * sizeof(Node *)),
                          site->matched.count, (sj_node *const *)added.items, added.count);
    *rewriter->tail = match;
    rewriter->tail = (const sj_match **)&match->next;
}

static void replace(Rewriter *rewriter, const Site *site, Node *place) {
    Edit *edit = rewriter->edit;
    edit_seek(edit, place, LAST(site->matched));
    Value expected = graph_result(rewriter->pattern.graph),
          given = record_replacement(rewriter, site->inputs);
    bool is_one_of_one = given.count == 1 && expected.kind == VALUE_NODE && given.kind == VALUE_TUPLE;
    Substitutions pairs = {0};
    pair_results(site->arena, expected, is_one_of_one ? given.items[0] : given, site->match, &pairs);

    // The matched nodes are moved to just ahead of the insertion point. They stay in the graph until their
    // outputs are replaced, since the alias analysis needs them.
    edit_absorb(edit);
    while (is_matched(site, edit->t->before)) edit->t->before = edit->t->before->next;
    FOR_EACH (node, site->matched) edit_move(edit, *node, edit->t->before);
    edit_substitute(edit, pairs.items, pairs.count);
    FOR_EACH (node, site->matched) edit_unlink(edit, *node);
    add_match(rewriter, site);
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
    rewriter->edit->graph->relies_on_overlaps |= crossing == CROSSES_OTHER_WRITES;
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

// Refuses a pattern with an operator that is always inlined, which would silently never match.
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
    EDIT(edit, graph);
    if (!edit->t->is_untyped) require_recordable(pattern);

    const sj_match *first = NULL;
    Rewriter rewriter = {options,
                         pattern_of(scratch, pattern, options.ignore_literals),
                         {scratch, index_create(scratch, pattern)},
                         edit,
                         &first};
    Nodes anchors = {0};
    FOR_NODES (node, edit->graph) PUSH(scratch, anchors, node);
    FOR_EACH (anchor, anchors)
        if ((*anchor)->is_listed)
            pattern_find(&rewriter.pattern, edit->index, *anchor, edit->original.node_count, try_match,
                         &rewriter);
    if (matches) *matches = first;
    return SJ_OK;
}
