// Sums of slices.
//
// The gradient of a slice is a tensor of zeros with that slice filled in, so a loop that reads x[t] for each
// t leaves a sum of as many full-size tensors as x has slices. One concatenation does it in linear time.
#include <stdlib.h>

#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

// A term of a sum. If it is zero outside a slice, `dim` is not -1.
typedef struct Term {
    Value value;
    int dim;
    const Sym *start, *length;
} Term;

typedef Vec(Term) Terms;

static bool calls(Value value, const char *name) {
    return value.kind == VALUE_NODE && value.node->op && same_string(value.node->op->name, name);
}

static bool is_zeros(Value x) {
    while (calls(x, "stepjit.copy.default")) x = x.node->args.items[0];
    return calls(x, "stepjit.full.default") && value_is(x.node->args.items[0], 0);
}

static const Sym *integer_of(SymTable *table, Value value) {
    return value.kind == VALUE_SYM ? value.sym : sym_int(table, value.number.integer);
}

// Matches the window of an overwrite to the whole, dimension by dimension. All but one must be alike.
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

// An addition that neither broadcasts nor converts.
static bool is_plain_sum(Value value) {
    if (!calls(value, "aten.add.Tensor") || !value_is(value.node->args.items[2], 1)) return false;
    for (int i = 0; i < 2; i++) {
        Value operand = value.node->args.items[i];
        if (!is_tensor(operand) || dtype_of(operand) != dtype_of(value) ||
            !dims_same(&type_of(operand)->sizes, &type_of(value)->sizes))
            return false;
    }
    return true;
}

// Which sums are only a part of another, by node id.
static bool *find_inner_sums(Arena *arena, Graph *graph) {
    int *uses = NEW_ARRAY(arena, int, graph->node_count);
    bool *is_inner = NEW_ARRAY(arena, bool, graph->node_count);
    FOR_NODES (node, graph) {
        Slots operands = {0};
        value_find_nodes(arena, &node->args, &operands);
        FOR_EACH (operand, operands) {
            int id = (*operand)->node->id;
            is_inner[id] = ++uses[id] == 1 && is_plain_sum(value_node(node)) && is_plain_sum(**operand);
        }
    }
    return is_inner;
}

// From left to right. Without recursion, as the sum may be as deep as a loop was long.
static Terms terms_of(Arena *arena, SymTable *table, const bool *is_inner, Node *sum) {
    Terms terms = {0};
    Vec(Node *) pending = {0};
    PUSH(arena, pending, sum);
    while (pending.count) {
        Node *node = pending.items[--pending.count];
        if (node != sum && !is_inner[node->id]) {
            PUSH(arena, terms, as_term(table, value_node(node)));
            continue;
        }
        for (int i = 1; i >= 0; i--) PUSH(arena, pending, node->args.items[i].node);
    }
    return terms;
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

static Value joined(Retrace *retrace, const Node *sum, Terms terms) {
    Trace *t = retrace->t;
    int dim = sliced_dim(terms);
    Terms slices = {0}, others = {0};
    FOR_EACH (term, terms) PUSH(t->arena, *(term->dim == dim ? &slices : &others), *term);
    trace_follow(t, sum);
    Value total = concatenated(retrace, sum->type, dim, slices, &others);
    FOR_EACH (term, others) total = Add(total, retrace_value(retrace, term->value));
    return with_strides(t, total, sum->type->strides);
}

Graph *join_slices(sj_context *context, Graph *graph) {
    SCRATCH_ARENA(scratch);
    const bool *is_inner = find_inner_sums(scratch, graph);
    Terms *sums = NEW_ARRAY(scratch, Terms, graph->node_count);
    bool has_work = false;
    FOR_NODES (node, graph) {
        if (is_inner[node->id] || !is_plain_sum(value_node(node))) continue;
        Terms terms = terms_of(scratch, graph->symbols, is_inner, node);
        if (sliced_dim(terms) >= 0) sums[node->id] = terms;
        has_work |= sums[node->id].count > 0;
    }
    if (!has_work) return graph;

    Retrace retrace = retrace_begin(context, graph);
    FOR_NODES (node, graph) {
        if (sums[node->id].count)
            retrace.values[node->id] = joined(&retrace, node, sums[node->id]);
        else if (node->kind == NODE_CALL)
            retrace_call(&retrace, node, retrace_value(&retrace, node->args));
    }
    trace_finish(retrace.t, retrace_value(&retrace, graph_result(graph)));
    remove_dead(retrace.t->graph);
    return retrace.t->graph;
}
