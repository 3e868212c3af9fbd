// Finding a pattern in a graph, and replacing it.
#ifndef STEPJIT_REWRITE_H
#define STEPJIT_REWRITE_H

#include <stepjit/node.h>

// Only the library makes these, so later versions can add fields.
typedef struct sj_match {
    const struct sj_match *next;
    const sj_operand *inputs; // a tuple of what the pattern's arguments stand for
    sj_node *const *nodes;    // the calls that the pattern's stand for, in the graph's order
    int node_count;
    // These two are filled in by the replacement, so a filter does not see them.
    sj_node *const *new_nodes;
    int new_node_count;
} sj_match;

// Whether to replace a match. It may read the graph, but not edit it.
typedef bool sj_filter_fn(const sj_match *match, void *user);

// An argument of the pattern stands for any node, literal or list, and for the same one wherever it occurs.
// The replacement takes the same arguments and gives as many results. Each of the two is a graph or a
// function.
typedef struct sj_rewrite {
    size_t size;
    const sj_graph *pattern_graph, *replacement_graph;
    sj_traced_fn *pattern, *replacement; // the replacement runs at each match, and sees its metadata
    int count;                           // of the arguments of `pattern`
    // If given, `pattern` is traced with these, symbolically. That is needed where it reads metadata, or
    // applies an operator that is recorded as others, as aten.reshape is.
    const sj_data *examples;
    sj_filter_fn *filter;
    bool ignore_literals; // a literal number in the pattern matches any other
    void *user;           // given to all three callbacks
} sj_rewrite;

#define SJ_REWRITE(...) SJ_SIZED_(sj_rewrite, __VA_ARGS__)

// Replaces the matches in the graph's order; of two that overlap, only the first. New nodes are never
// matched. A match is passed over if something else uses a value inside it, or if its operators cannot be
// brought together without crossing a write to their memory or another effect. `matches` may be NULL; else it
// gets the list of those that were replaced, which belongs to the graph. A failure leaves the graph as it
// was.
SJ_API sj_status sj_replace_pattern_at(sj_site site, sj_graph *graph, const sj_rewrite *rewrite,
                                       const sj_match **matches);
#define sj_replace_pattern(...) sj_replace_pattern_at(SJ_HERE, __VA_ARGS__)

#endif
