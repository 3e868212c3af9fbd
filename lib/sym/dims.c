// Lists of symbolic sizes and strides: their memory order, contiguity, broadcasting and reshaping.
#include "lib/sym/dims.h"

#include <string.h>

void dims_insert(Dims *dims, int position, const Sym *sym) {
    REQUIRE(dims->rank < SJ_MAX_RANK, SJ_ERROR_UNSUPPORTED, "more than %d dimensions", SJ_MAX_RANK);
    for (int d = dims->rank++; d > position; d--) dims->at[d] = dims->at[d - 1];
    dims->at[position] = sym;
}

void dims_push(Dims *dims, const Sym *sym) {
    dims_insert(dims, dims->rank, sym);
}

void dims_remove(Dims *dims, int position) {
    dims->rank--;
    for (int d = position; d < dims->rank; d++) dims->at[d] = dims->at[d + 1];
}

Dims dims_filled(int rank, const Sym *sym) {
    Dims dims = {0};
    while (dims.rank < rank) dims_push(&dims, sym);
    return dims;
}

Dims dims_permuted(const Dims *dims, const Order *order) {
    Dims permuted = {order->rank};
    for (int d = 0; d < order->rank; d++) permuted.at[d] = dims->at[order->at[d]];
    return permuted;
}

bool dims_same(const Dims *a, const Dims *b) {
    if (a->rank != b->rank) return false;
    for (int d = 0; d < a->rank; d++)
        if (!sym_same(a->at[d], b->at[d])) return false;
    return true;
}

bool sym_equal(const Sym *a, const Sym *b) {
    return sym_same(a, b) || sym_decide(sym_eq(a, b));
}

bool dims_equal(const Dims *a, const Dims *b) {
    if (a->rank != b->rank) return false;
    for (int d = 0; d < a->rank; d++)
        if (!sym_equal(a->at[d], b->at[d])) return false;
    return true;
}

bool dims_are_produced(const Dims *dims) {
    for (int d = 0; d < dims->rank; d++)
        if (sym_is_produced(dims->at[d])) return true;
    return false;
}

const Sym *dims_product(SymTable *table, const Dims *dims) {
    const Sym *product = sym_int(table, 1);
    for (int d = 0; d < dims->rank; d++) product = sym_mul(product, dims->at[d]);
    return product;
}

void dims_hints(const Dims *dims, int64_t *hints) {
    for (int d = 0; d < dims->rank; d++) hints[d] = dims->at[d]->hint.integer;
}

void dims_evaluate(const Dims *dims, const Number *symbols, int64_t *values) {
    for (int d = 0; d < dims->rank; d++) values[d] = sym_evaluate(dims->at[d], symbols).integer;
}

const char *dims_text(Arena *arena, const Dims *dims) {
    Text text = {arena};
    text_add(&text, "[");
    for (int d = 0; d < dims->rank; d++) {
        if (d) text_add(&text, ", ");
        sym_print(&text, sym_resolve(dims->at[d]));
    }
    text_add(&text, "]");
    return text_string(&text);
}

Order order_identity(int rank) {
    Order order = {rank};
    for (int d = 0; d < rank; d++) order.at[d] = d;
    return order;
}

Order order_inverse(const Order *order) {
    Order inverse = {order->rank};
    for (int d = 0; d < order->rank; d++) inverse.at[order->at[d]] = d;
    return inverse;
}

// Positive if `a` is the larger stride. Sizes with hints of 0 or 1 can give different strides equal hints, so
// a symbolic multiple counts as larger whatever the hints say.
static int compare_strides(const Sym *a, const Sym *b) {
    if (sym_same(a, b)) return 0;
    if (!sym_is_constant(a) && sym_exact_div(a, b)) return 1;
    if (!sym_is_constant(b) && sym_exact_div(b, a)) return -1;
    return (a->hint.integer > b->hint.integer) - (a->hint.integer < b->hint.integer);
}

static int compare_dims(const Dims *sizes, const Dims *strides, int operand_count, int a, int b) {
    if (sym_is(sizes->at[a], 1) || sym_is(sizes->at[b], 1)) return 0;
    for (const Dims *operand = strides; operand < strides + operand_count; operand++) {
        if (sym_is(operand->at[a], 0) || sym_is(operand->at[b], 0)) continue;
        int comparison = compare_strides(operand->at[a], operand->at[b]);
        if (comparison) return comparison;
    }
    return 0;
}

// An insertion sort that looks past undecided pairs, since they make the comparison a partial order.
static Order sort_dims(const Dims *sizes, const Dims *strides, int operand_count) {
    Order order = order_identity(sizes->rank);
    for (int i = order.rank - 2; i >= 0; i--) {
        for (int moving = i, inner = i + 1; inner < order.rank; inner++) {
            int comparison = compare_dims(sizes, strides, operand_count, order.at[moving], order.at[inner]);
            if (comparison > 0) break;
            if (comparison == 0) continue;
            int dim = order.at[moving];
            order.at[moving] = order.at[inner];
            order.at[inner] = dim;
            moving = inner;
        }
    }
    return order;
}

static Order without_ones(Order order, const Dims *sizes) {
    Order kept = {0};
    for (int i = 0; i < order.rank; i++)
        if (!sym_is(sizes->at[order.at[i]], 1)) kept.at[kept.rank++] = order.at[i];
    return kept;
}

// A symbolic size whose hint is 1 is sorted by its strides like any other, unless that would put the other
// dimensions in a different order than a constant 1 would.
Order order_of_strides(const Dims *sizes, const Dims *strides, int operand_count) {
    Order general = sort_dims(sizes, strides, operand_count);
    Dims present = *sizes;
    for (int d = 0; d < sizes->rank; d++)
        if (sizes->at[d]->hint.integer == 1 && !sym_is_constant(sizes->at[d]))
            present.at[d] = sym_int(sizes->at[d]->table, 1);
    if (dims_same(&present, sizes)) return general;
    Order exact = sort_dims(&present, strides, operand_count);
    Order a = without_ones(general, &present), b = without_ones(exact, &present);
    return memcmp(a.at, b.at, a.rank * sizeof *a.at) == 0 ? general : exact;
}

Dims strides_in_order(const Dims *sizes, const Order *order) {
    Dims strides = {sizes->rank};
    const Sym *stride = sizes->rank ? sym_int(sizes->at[0]->table, 1) : NULL;
    for (int i = sizes->rank - 1; i >= 0; i--) {
        const Sym *size = sizes->at[order->at[i]];
        strides.at[order->at[i]] = stride;
        if (i > 0 && !sym_is(size, 0)) stride = sym_mul(stride, size);
    }
    return strides;
}

Dims strides_contiguous(const Dims *sizes) {
    Order order = order_identity(sizes->rank);
    return strides_in_order(sizes, &order);
}

static bool is_empty(const Dims *sizes) {
    for (int d = 0; d < sizes->rank; d++)
        if (sym_is(sizes->at[d], 0)) return true;
    return false;
}

bool strides_same(const Dims *sizes, const Dims *a, const Dims *b) {
    for (int d = 0; d < sizes->rank; d++)
        if (!sym_is(sizes->at[d], 1) && !sym_same(a->at[d], b->at[d])) return is_empty(sizes);
    return true;
}

const Sym *strides_agree(SymTable *table, const Dims *sizes, const Dims *a, const Dims *b) {
    const Sym *agree = sym_bool(table, true), *one = sym_int(table, 1);
    if (strides_same(sizes, a, b)) return agree;
    for (int d = 0; d < sizes->rank; d++)
        agree = sym_and(agree, sym_or(sym_eq(a->at[d], b->at[d]), sym_eq(sizes->at[d], one)));
    return sym_or(agree, sym_not(dims_product(table, sizes)));
}

bool strides_are_dense(const Dims *sizes, const Dims *strides) {
    Order order = order_of_strides(sizes, strides, 1);
    Dims dense = strides_in_order(sizes, &order);
    return strides_same(sizes, strides, &dense);
}

bool strides_are_injective(const Dims *sizes, const Dims *strides) {
    if (strides_are_dense(sizes, strides)) return true;
    SymTable *table = sizes->at[0]->table;
    Order order = order_of_strides(sizes, strides, 1);
    const Sym *one = sym_int(table, 1), *reach = sym_int(table, 0), *injective = sym_bool(table, true);
    for (int i = order.rank - 1; i >= 0; i--) {
        const Sym *size = sizes->at[order.at[i]], *stride = strides->at[order.at[i]];
        injective = sym_and(injective, sym_or(sym_le(size, one), sym_lt(reach, stride)));
        reach = sym_add(reach, sym_mul(sym_offset(size, -1), stride));
    }
    return sym_decide(sym_or(injective, sym_not(dims_product(table, sizes))));
}

Dims strides_broadcast(SymTable *table, const Dims *sizes, const Dims *strides, int rank) {
    Dims broadcast = dims_filled(rank, sym_int(table, 0));
    for (int d = 0; d < sizes->rank; d++)
        if (!sym_is(sizes->at[d], 1)) broadcast.at[rank - sizes->rank + d] = strides->at[d];
    return broadcast;
}

const Sym *strides_span(SymTable *table, const Dims *sizes, const Dims *strides) {
    const Sym *count = dims_product(table, sizes), *one = sym_int(table, 1), *span = one;
    if (strides_are_dense(sizes, strides)) return count;
    for (int d = 0; d < sizes->rank; d++)
        span = sym_add(span, sym_mul(sym_offset(sizes->at[d], -1), strides->at[d]));
    return sym_mul(span, sym_min(count, one));
}

// Working outwards, each run of old dimensions that is contiguous in itself must hold a whole number of new
// ones.
bool strides_reshape(SymTable *table, const Dims *sizes, const Dims *strides, const Dims *new_sizes,
                     SymEquality *equal, Dims *new_strides) {
    Dims contiguous = strides_contiguous(sizes);
    *new_strides = strides_contiguous(new_sizes);
    if (strides_same(sizes, strides, &contiguous)) return true;

    const Sym *one = sym_int(table, 1);
    int next = new_sizes->rank - 1;
    for (int d = sizes->rank - 1; d >= 0;) {
        const Sym *run = sizes->at[d], *unit = strides->at[d--];
        if (sym_is(run, 1)) continue;
        for (; d >= 0; d--) {
            if (!sym_is(sizes->at[d], 1) && !equal(strides->at[d], sym_mul(run, unit))) break;
            run = sym_mul(run, sizes->at[d]);
        }
        // The outermost run takes all that is left, as the numbers of elements are equal.
        const Sym *covered = one;
        for (; next >= 0; next--) {
            // A run that is kept whole needs no guard that it is longer than 1.
            bool is_kept = sym_is(covered, 1) && sym_same(new_sizes->at[next], run);
            if (d >= 0 && !is_kept && !sym_is(new_sizes->at[next], 1) && equal(covered, run)) break;
            new_strides->at[next] = sym_mul(covered, unit);
            covered = sym_mul(covered, new_sizes->at[next]);
        }
        if (d >= 0 && !equal(covered, run)) return false;
    }
    return true;
}
