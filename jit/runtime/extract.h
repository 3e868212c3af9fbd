// Copies of the few parts of a graph that calls need, so that a variant can free the graph itself.
//
// The copies belong to no graph and no table. Expressions can only be evaluated, and nodes have no operator.
#pragma once

#include "lib/graph/graph.h"

typedef struct Extractor {
    Arena *arena;   // for the copies
    Arena *scratch; // for `copies`
    Table copies;   // by original, so that what was shared stays so
} Extractor;

// All of these accept NULL.
const char *extract_string(Extractor *x, const char *text);
const Sym *extract_sym(Extractor *x, const Sym *sym);
const Type *extract_type(Extractor *x, const Type *type);

Dims extract_dims(Extractor *x, const Dims *dims);
sj_site extract_site(Extractor *x, sj_site site);
// A node that only tells where `node` is, in its graph and in the user's program.
Node *extract_place(Extractor *x, const Node *node);
// Its nodes come without their arguments.
Value extract_value(Extractor *x, Value value);
