// The operator table, in which the tracer finds operators by name.
//
// The definitions in lib/ops/ enter themselves at link time, so the tracer includes none of them.
#pragma once

#include "lib/graph/operator.h"

// ".default" may be left out of a name.
const Op *op_find(const char *name); // NULL if there is none
const Op *op_named(const char *name);
// Every operator, sorted by name.
const Op *const *op_table(int *count);

// The definitions of the forms that follow from `op` by rule. Those may have forms in turn.
enum { MAX_FORMS = 3 };
int op_forms(Arena *arena, const Op *op, Op forms[MAX_FORMS]);

// Compositions that call the operator named by `base`: with the same arguments, or on each item of the lists.
Compose compose_synonym, compose_each;
