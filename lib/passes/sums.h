// Rewriting long sums, such as the gradient of something that a loop uses in each round.
#pragma once

#include "lib/passes/retrace.h"

// Whether it is an addition that neither broadcasts nor converts.
bool is_plain_sum(Value value);

// `terms` is a list of old values, from left to right, each with the sum's sizes and dtype.
typedef bool SumFilter(SymTable *table, Value terms);
typedef Value SumBuilder(Retrace *retrace, const Node *sum, Value terms);

// Replaces each maximal tree of additions that `applies` accepts by what `build` returns. Returns `graph`
// itself if there is none.
Graph *rewrite_sums(sj_context *context, Graph *graph, SumFilter *applies, SumBuilder *build);
