// What the symbols of one graph stand for in another's table.
//
// The first graph is only read, even the caches of sym_resolve, so that several threads may bind it at once.
#pragma once

#include "lib/graph/graph.h"

typedef struct Bindings {
    const SymTable *from;
    SymTable *to;
    const Sym **of; // by symbol index; NULL while unbound
} Bindings;

Bindings bindings_create(Arena *arena, const SymTable *from, SymTable *to);
// Binds each symbol to a new one like it, in the empty table `to`.
Bindings bindings_to_copies(const SymTable *from, SymTable *to);

// Binds the only unbound symbol of `declared`, if it has just one and is linear in it, so that `declared`
// would be `actual`. Checks nothing.
void bindings_solve(Bindings *bindings, const Sym *declared, const Sym *actual);
// The same for all that a value tells of a type.
void bindings_solve_type(Bindings *bindings, const Type *declared, Value actual);
// If the node produces a symbol, binds that to what calling the node again has given.
void bindings_note_result(Bindings *bindings, const Node *node, Value result);

bool bindings_cover(const Bindings *bindings, const Sym *sym);
// Fails if one of its symbols is unbound.
const Sym *bindings_apply(const Bindings *bindings, const Sym *sym);

// The first of the ranges and guards that does not hold, as text, or else NULL. Guards what it finds.
const char *bindings_broken_guard(const Bindings *bindings);

// For messages: `sym` in the names of its own table.
const char *bindings_text(const Bindings *bindings, const Sym *sym);
const char *bindings_dims_text(const Bindings *bindings, const Dims *dims);
// " with s0 = 3, s1 = 4" for the bound symbols of `dims`, or else "".
const char *bindings_values_text(const Bindings *bindings, const Dims *dims);
