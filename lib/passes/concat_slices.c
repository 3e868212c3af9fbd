// Sums of slices.
//
// The gradient of a slice is a tensor of zeros with that slice filled in, so a loop that reads x[t] for each
// t leaves a sum of as many full-size tensors as x has slices. One concatenation does it in linear time.
#include <stdlib.h>

#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/sums.h"

// A term of a sum. If it is zero outside a slice, `dim` is not -1.
typedef struct Term {
    Value value;
    int dim;
    const Sym *start, *length;
} Term;

typedef Vec(Term) Terms;

static bool is_zeros(Value x) {
    while (calls(x, "stepjit.copy.default")) x = x.node->args.items[0];
    return calls(x, "stepjit.full.default") && value_is(x.node->args.items[0], 0);
}

static const Sym *integer_of(SymTable *table, Value value) {
    return value.kind == VALUE_SYM ? value.sym : sym_int(table, value.number.integer);
}

// Recognises zeros that are overwritten in one slice: the written window must equal the whole tensor in all
// dimensions but one.
static Term as_term(SymTable *table, Value value) {
    Term dense = {value, -1}, slice = dense;
    if (!calls(value, "stepjit.overwrite.default") || !is_zeros(value.node->args.items[0])) return dense;
    const Value *args = value.node->args.items;
    const Type *whole = type_of(value);
    Dims sizes = {0}, strides = {0};
    for (int d = 0; d < rank_of(args[1]); d++) {
        if (sym_is(size_of(args[1], d), 1)) continue;
        dims_push(&sizes, size_of(args[1], d));
        dims_push(&strides, integer_of(table, args[2].items[d]));
    }
    int next = 0;
    for (int d = 0; d < whole->sizes.rank; d++) {
        if (sym_is(whole->sizes.at[d], 1)) continue;
        const Sym *length = next < sizes.rank && sym_same(strides.at[next], whole->strides.at[d])
                                ? sizes.at[next++]
                                : sym_int(table, 1);
        if (sym_same(length, whole->sizes.at[d])) continue;
        if (slice.dim >= 0) return dense;
        slice = (Term){value, d, .length = length};
    }
    if (slice.dim < 0 || next < sizes.rank) return dense;
    const Sym *offset = integer_of(table, args[3]);
    slice.start = sym_is(offset, 0) ? offset : sym_exact_div(offset, whole->strides.at[slice.dim]);
    return slice.start ? slice : dense;
}

// The dimension that most of the terms are slices of, if several are; else -1.
static int sliced_dim(Terms terms) {
    int counts[SJ_MAX_RANK] = {0}, best = 0;
    FOR_EACH (term, terms)
        if (term->dim >= 0 && ++counts[term->dim] > counts[best]) best = term->dim;
    return counts[best] > 1 ? best : -1;
}

static int compare_starts(const void *first, const void *second) {
    const Term *a = first, *b = second;
    int64_t x = a->start->hint.integer, y = b->start->hint.integer;
    return x != y ? (x > y) - (x < y) : a->value.node->id - b->value.node->id;
}

static Dims with_length(const Type *whole, int dim, const Sym *length) {
    Dims sizes = whole->sizes;
    sizes.at[dim] = length;
    return sizes;
}

// Slices that coincide are added first. One that overlaps another in part joins `others`.
static Value concatenated(Retrace *retrace, const Type *whole, int dim, Terms slices, Terms *others) {
    Trace *t = retrace->t;
    qsort(slices.items, slices.count, sizeof(Term), compare_starts);
    Vec(Value) pieces = {0};
    const Term *last = NULL;
    const Sym *end = sym_int(t->symbols, 0);
    FOR_EACH (slice, slices) {
        Value piece = Reshape(retrace_value(retrace, slice->value.node->args.items[1]),
                              with_length(whole, dim, slice->length));
        const Sym *own_end = sym_add(slice->start, slice->length);
        if (last && sym_same(slice->start, last->start) && sym_same(slice->length, last->length)) {
            LAST(pieces) = Add(LAST(pieces), piece);
        } else if (sym_decide(sym_and(sym_le(end, slice->start), sym_le(own_end, whole->sizes.at[dim])))) {
            if (!sym_same(end, slice->start))
                PUSH(t->arena, pieces,
                     Full(with_length(whole, dim, sym_sub(slice->start, end)), 0, whole->dtype));
            PUSH(t->arena, pieces, Add(piece, value_bool(false))); // as in the sum, -0 becomes 0
            last = slice;
            end = own_end;
        } else {
            PUSH(t->arena, *others, *slice);
        }
    }
    PUSH(t->arena, pieces,
         Full(with_length(whole, dim, sym_sub(whole->sizes.at[dim], end)), 0, whole->dtype));
    return Call("stepjit.concatenate", value_nest(t->arena, VALUE_LIST, pieces.items, pieces.count), dim);
}

static Terms as_terms(Arena *arena, SymTable *table, Value list) {
    Terms terms = {0};
    FOR_EACH (item, list) PUSH(arena, terms, as_term(table, *item));
    return terms;
}

static bool has_slices(SymTable *table, Value list) {
    SCRATCH_ARENA(scratch);
    return sliced_dim(as_terms(scratch, table, list)) >= 0;
}

static Value joined(Retrace *retrace, const Node *sum, Value list) {
    Trace *t = retrace->t;
    Terms terms = as_terms(t->arena, t->symbols, list);
    int dim = sliced_dim(terms);
    Terms slices = {0}, others = {0};
    FOR_EACH (term, terms) PUSH(t->arena, *(term->dim == dim ? &slices : &others), *term);
    Value total = concatenated(retrace, sum->type, dim, slices, &others);
    FOR_EACH (term, others) total = Add(total, retrace_value(retrace, term->value));
    return total;
}

Graph *concatenate_slices(sj_context *context, Graph *graph) {
    return rewrite_sums(context, graph, has_slices, joined);
}
