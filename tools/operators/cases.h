// The examples of the operator table, as calls that can be made. lib/ops/define.h has their notation.
//
// The tests and the PyTorch oracle both get their arguments from here, so the two cannot drift apart.
#pragma once

#include "lib/trace/trace.h"

typedef struct Example {
    const Op *op;
    const char *text;
    bool is_first, must_fail;
} Example;

typedef Vec(Example) Examples;

// What an example leaves open.
typedef struct Variant {
    sj_dtype dtype;       // of its x tensors
    bool has_odd_strides; // these have their dimensions reversed in memory, gaps and an offset
    bool is_differentiated;
} Variant;

typedef Vec(Variant) Variants;

typedef struct Case {
    Example example;
    Variant variant;
    Value args;          // with nodes that only tell an index among the inputs
    Vec(sj_data) inputs; // the tensors, and the integers that depend on n
    bool lists_elements; // so it may lie on a kink
    bool lists_only_finite;
} Case;

enum { FIRST_N = 3 };

// Whether it comes by rule from an operator with the same examples, of which it then needs only the first.
bool repeats_examples(const Op *op);
Examples examples_of(Arena *arena, const Op *op);
// Of all operators, in the table's order. STEPJIT_OPERATORS may hold a piece that their names must contain.
Examples all_examples(Arena *arena);
// Those that are held to PyTorch.
Variants variants_of(Arena *arena, Example example);
const char *variant_name(Variant variant);
// Names an example in the fixture, and changes when it does.
const char *example_key(Arena *arena, Example example);

// The same arguments give the same data. The arena owns the tensors.
Case *case_make(Arena *arena, sj_context *context, Example example, Variant variant, int n);
// Reads the example's text into `args` and `inputs`.
void case_read(Arena *arena, Case *c, int n);
Value case_add_input(Arena *arena, Case *c, sj_data input);

// The operator's result.
Value case_call(Trace *t, const Case *c, const Value *inputs);
// The tensors that are differentiated, complex ones as pairs: all of a list, and the first of a tuple.
Value differentiated_results(Trace *t, Value result);
// Between -1 and 1, by position.
Value weights_like(Trace *t, Value x, int salt);
// The result or, if the case is differentiated, a list of the gradients of its weighted sum.
Value case_apply(Trace *t, const Case *c, const Value *inputs);
// The same as a traced function, whose `user` is the case.
sj_traced_fn case_step;

// manual.c

// The contents of docs/operators.md.
const char *operator_manual(Arena *arena);
