// Order maintenance: nodes have rising ranks, with gaps between them. Where a gap runs out, the next n nodes
// are renumbered evenly, for the least n whose ranks span at least n squared. An insertion takes amortized
// logarithmic time.
#include "lib/graph/index.h"

#include <stdlib.h>

#include "lib/graph/operator.h"

static const int64_t USUAL_GAP = INT64_C(1) << 30;

typedef struct Listing {
    int64_t rank;
    Mentions mentions;
} Listing;

static Listing *listing_of(const NodeIndex *index, const Node *node) {
    return &index->listings.items[node->id];
}

NodeIndex *index_create(Arena *arena, const Graph *graph) {
    NodeIndex *index = NEW(arena, NodeIndex, arena, graph);
    index_place(index, graph->first, NULL);
    FOR_NODES (node, graph) index_mention_all(index, node);
    return index;
}

void index_place(NodeIndex *index, Node *first, const Node *end) {
    while (index->listings.count < index->graph->node_count) PUSH(index->arena, index->listings, {0});
    int64_t rank = first->previous ? listing_of(index, first->previous)->rank : 0, gaps = 1;
    for (const Node *node = first; node != end; node = node->next, gaps++) {
        map_set(index->arena, &index->members, node, node);
        index->has_writes |= node->op && node->op->traits & OP_MUTATES;
    }
    for (; end && listing_of(index, end)->rank - rank < gaps * gaps; end = end->next) gaps++;
    int64_t gap = end ? (listing_of(index, end)->rank - rank) / gaps : USUAL_GAP;
    for (const Node *node = first; node != end; node = node->next)
        listing_of(index, node)->rank = rank += gap;
}

void index_mention(NodeIndex *index, Node *user, int argument, Value *slot) {
    for (int i = 0; i < slot->count; i++) index_mention(index, user, argument, &slot->items[i]);
    if (slot->kind == VALUE_NODE)
        PUSH(index->arena, listing_of(index, slot->node)->mentions, {user, argument, slot, user->args.items});
}

void index_mention_all(NodeIndex *index, Node *user) {
    for (int i = 0; i < user->args.count; i++) index_mention(index, user, i, &user->args.items[i]);
}

bool index_has(const NodeIndex *index, const Node *node) {
    return map_get(&index->members, node) && node->is_listed;
}

bool index_precedes(const NodeIndex *index, const Node *a, const Node *b) {
    return listing_of(index, a)->rank < listing_of(index, b)->rank;
}

static int earlier_first(const void *left, const void *right, void *index) {
    const Node *a = *(Node *const *)left, *b = *(Node *const *)right;
    return index_precedes(index, b, a) - index_precedes(index, a, b);
}

void index_sort(const NodeIndex *index, Nodes *nodes) {
    if (!nodes->count) return;
    qsort_r(nodes->items, nodes->count, sizeof(Node *), earlier_first, (void *)index);
    int kept = 1;
    FOR_EACH (node, *nodes)
        if (*node != nodes->items[kept - 1]) nodes->items[kept++] = *node;
    nodes->count = kept;
}

Mentions index_mentions(NodeIndex *index, const Node *node) {
    Mentions *mentions = &listing_of(index, node)->mentions;
    int kept = 0;
    FOR_EACH (each, *mentions)
        if (each->user->is_listed && each->user->args.items == each->args && each->slot->kind == VALUE_NODE &&
            each->slot->node == node)
            mentions->items[kept++] = *each;
    mentions->count = kept;
    return *mentions;
}
