// For the tests that walk the examples of the operator table. They report every fault, not just the first.
#pragma once

#include "tests/support/files.h"
#include "tests/support/support.h"
#include "tests/support/thorough.h"
#include "tools/operators/cases.h"

// Fails the test, naming the case, and lets it go on.
PRINTF_LIKE(2) void case_fault(const Case *c, const char *pattern, ...);
// Runs `fn` on the case's inputs, from a fixed random state. The arena owns the result; NULL if it fails.
const sj_data *case_evaluate(Arena *arena, const Case *c, sj_traced_fn *fn, void *user);
// What rounding may do to a result of this dtype over the course of an operator.
double dtype_tolerance(sj_dtype dtype);
// NULL if the two agree in structure, dtypes, sizes and values; else the first difference.
const char *data_difference(Arena *arena, const sj_data *actual, const sj_data *expected);
// The same for the inputs of two cases, which their operator may have written.
const char *input_difference(Arena *arena, const Case *actual, const Case *expected);
// The example in that variant, or else with i64 if its operator takes no reals. NULL for a differentiated
// variant that has no gradients to give.
Case *accepted_case(Arena *arena, Example example, Variant variant, int n);

// Whether the reference takes the example in that variant, and has something to give.
bool is_accepted(Example example, Variant variant, int n);

typedef Vec(Case *) Cases;

// The primitives' cases or the composites'. The latter are made of the former, so it takes just one case of
// each and a slice of the rest, one in `share`.
Cases cases_to_compile(Arena *arena, bool wants_primitives, int share);
