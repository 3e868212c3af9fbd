// Made-up inputs for a graph that was read, which has symbols but no values for them.
#pragma once

#include "lib/graph/graph.h"

// A value that the user has chosen for a symbol.
typedef struct SymbolChoice {
    const char *name;
    double value;
} SymbolChoice;

// A small value for each symbol. A few are tried, for some that the guards and the operators accept; if none
// does, running the graph on the result tells why.
Number *sample_symbols(Arena *arena, sj_context *context, const Graph *graph, const SymbolChoice *choices,
                       int count);

// A value for an input with a declared type: a number, or a tensor that the arena owns. Reals are uniform in
// [low, 1), and integers are 0 or 1, so that they may be labels or indices.
sj_data sample_input(Arena *arena, const Node *input, const Number *symbols, double low, uint64_t seed);

// A tensor from a file, or else one that the arena owns, with the strides that the input declares and, for
// c128, its dtype.
sj_tensor *with_declared_strides(Arena *arena, const Node *input, sj_tensor *tensor);

// infer.c: whether the graph's operators fit together when its symbols have these values; if not, see
// sj_last_error(). Calls that depend on what has no type are passed over. `annotations` may be NULL, or else
// gets those that are found, by node id and in the graph's arena.
bool graph_try_infer(sj_context *context, const Graph *graph, const Number *symbols,
                     const char **annotations);
