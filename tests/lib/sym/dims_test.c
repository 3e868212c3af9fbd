// The geometry of strided layouts, against enumerating their addresses.
#include <string.h>

#include "lib/sym/dims.h"
#include "lib/tensor/tensor.h"
#include "tests/support/files.h"
#include "tests/support/support.h"

enum { MAX_ADDRESS = 4096, TRIALS = 3000 };

static Array concrete(const Dims *sizes, const Dims *strides, const Number *symbols) {
    Array array = {.dtype = SJ_U8, .rank = sizes->rank};
    dims_evaluate(sizes, symbols, array.sizes);
    dims_evaluate(strides, symbols, array.strides);
    return array;
}

// In row-major order.
static int addresses_of(const Array *array, int64_t *addresses) {
    int count = 0;
    FOR_POSITIONS (index, array) addresses[count++] = array_offset(array, index, array->rank);
    return count;
}

static bool is_injective(const Array *array) {
    int64_t addresses[MAX_ADDRESS];
    int count = addresses_of(array, addresses);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            if (addresses[i] == addresses[j]) return false;
    return true;
}

static bool same_addresses(const Array *a, const Array *b) {
    int64_t first[MAX_ADDRESS], second[MAX_ADDRESS];
    int count = addresses_of(a, first);
    return count == addresses_of(b, second) && memcmp(first, second, count * sizeof *first) == 0;
}

static Order random_order(int rank) {
    Order order = order_identity(rank);
    for (int i = 1; i < rank; i++) {
        int j = (int)random_below(i + 1), moved = order.at[j];
        order.at[j] = order.at[i];
        order.at[i] = moved;
    }
    return order;
}

// Dense in some order, and then perhaps spread out, expanded or folded onto itself.
static void random_layout(SymTable *table, Dims *sizes, Dims *strides) {
    *sizes = (Dims){0};
    for (int d = (int)random_below(5); d > 0; d--) {
        Number size = {random_below(12) ? 1 + random_below(3) : 0};
        dims_push(sizes, random_below(2) ? sym_int(table, size.integer)
                                         : sym_symbol(table, NULL, NUMBER_INT, size, ANY_SIZE, (Origin){0}));
    }
    Order order = random_below(2) ? random_order(sizes->rank) : order_identity(sizes->rank);
    *strides = strides_in_order(sizes, &order);
    for (int d = 0; d < sizes->rank; d++)
        if (!random_below(5))
            strides->at[d] = random_below(2) ? sym_scale(strides->at[d], random_below(3))
                                             : sym_int(table, random_below(7));
}

// Merges neighbours, and puts in sizes of 1.
static Dims regrouped(SymTable *table, const Dims *sizes) {
    Order order = random_below(4) ? order_identity(sizes->rank) : random_order(sizes->rank);
    Dims result = {0};
    for (int d = 0; d < sizes->rank; d++) {
        if (!result.rank || random_below(2)) dims_push(&result, sym_int(table, 1));
        result.at[result.rank - 1] = sym_mul(result.at[result.rank - 1], sizes->at[order.at[d]]);
        if (!random_below(5)) dims_push(&result, sym_int(table, 1));
    }
    return result;
}

static bool choose_symbols(const SymTable *table, bool as_traced, Number *symbols) {
    FOR_EACH (symbol, table->symbols)
        symbols[symbol->sym->symbol] = as_traced ? symbol->sym->hint : (Number){random_below(4)};
    FOR_EACH (guard, table->guards)
        if (!sym_evaluate(guard->condition, symbols).integer) return false;
    return true;
}

// Gives whether the layout could be reshaped.
static bool run_trial(void) {
    SCRATCH_ARENA(arena);
    SymTable *table = sym_table_create(arena);
    Dims sizes, strides, new_strides;
    random_layout(table, &sizes, &strides);
    Dims new_sizes = regrouped(table, &sizes);
    const Sym *span = strides_span(table, &sizes, &strides);
    bool dense = strides_are_dense(&sizes, &strides), injective = strides_are_injective(&sizes, &strides);
    bool reshapes = strides_reshape(table, &sizes, &strides, &new_sizes, sym_equal, &new_strides);
    for (int n = 0; n < 6; n++) {
        Number symbols[SJ_MAX_RANK];
        if (!choose_symbols(table, n == 0, symbols)) continue;
        Array array = concrete(&sizes, &strides, symbols),
              reshaped = concrete(&new_sizes, &new_strides, symbols);
        const char *fault = sym_evaluate(span, symbols).integer != (int64_t)array_span(&array) ? "span"
                            : (dense || injective) && !is_injective(&array)                    ? "injectivity"
                            : dense && array_count(&array) != (int64_t)array_span(&array)      ? "density"
                            : reshapes && !same_addresses(&array, &reshaped)                   ? "reshaping"
                                                                                               : NULL;
        if (fault)
            cr_assert_fail("%s of %s with strides %s (to %s)", fault, dims_text(arena, &sizes),
                           dims_text(arena, &strides), dims_text(arena, &new_sizes));
    }
    return reshapes;
}

Test(dims, what_is_claimed_of_a_layout_holds_for_its_addresses) {
    int trials = scaled_trials(TRIALS), reshaped = 0;
    for (int i = 0; i < trials; i++) reshaped += run_trial();
    cr_assert(reshaped > trials / 2 && reshaped < trials, "%d of %d", reshaped, trials);
}

Test(dims, the_order_of_dense_strides_is_found_whatever_the_hints) {
    for (int trial = 0; trial < 300; trial++) {
        SymTable *table = sym_table_create(test_arena());
        Dims sizes = {0};
        while (sizes.rank < 4)
            dims_push(&sizes,
                      sym_symbol(table, NULL, NUMBER_INT, (Number){random_below(3)}, ANY_SIZE, (Origin){0}));
        Order order = random_order(4), inverse = order_inverse(&order);
        Dims strides = strides_in_order(&sizes, &order), there = dims_permuted(&sizes, &order),
             back = dims_permuted(&there, &inverse);
        Order found = order_of_strides(&sizes, &strides, 1);
        cr_assert_arr_eq(found.at, order.at, 4 * sizeof(int));
        cr_assert(dims_same(&back, &sizes) && table->guards.count == 0);
    }
}

Test(dims, a_size_that_happens_to_be_one_does_not_reorder_the_others) {
    enum { RANK = 4, OPERANDS = 3 };
    for (int trial = 0; trial < 2000; trial++) {
        SymTable *table = sym_table_create(test_arena());
        Dims sizes[2] = {0}, strides[2][OPERANDS]; // symbolic, and constant
        for (int d = 0; d < RANK; d++) {
            int64_t size = 1 + random_below(3);
            dims_push(&sizes[0], sym_symbol(table, NULL, NUMBER_INT, (Number){size}, ANY_SIZE, (Origin){0}));
            dims_push(&sizes[1], sym_int(table, size));
        }
        for (int i = 0; i < OPERANDS; i++) {
            Order order = random_order(RANK);
            int64_t repeated = random_below(1 << RANK);
            for (int way = 0; way < 2; way++) {
                strides[way][i] = strides_in_order(&sizes[way], &order);
                for (int d = 0; d < RANK; d++)
                    if (repeated >> d & 1) strides[way][i].at[d] = sym_int(table, 0);
            }
        }
        Dims results[2];
        for (int way = 0; way < 2; way++) {
            Order order = order_of_strides(&sizes[way], strides[way], OPERANDS);
            results[way] = strides_in_order(&sizes[1], &order);
        }
        cr_assert(strides_same(&sizes[1], &results[0], &results[1]), "trial %d", trial);
    }
}
