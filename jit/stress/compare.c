// Compares a compiled call's results and memory with the reference's, within a tolerance and the spread of
// the noisy trials.
#include "jit/stress/compare.h"

#include <inttypes.h>
#include <math.h>

#include "jit/stress/noise.h"

// An element may be this many times as far from the reference as the farthest noisy trial is.
enum { SPREADS_ALLOWED = 2 };

// One result, or one piece of memory, as each trial has it.
typedef struct Counterparts {
    Array actual, exact, noisy[MOST_NOISY_TRIALS];
} Counterparts;

typedef struct Comparison {
    Arena *arena;
    const Expectation *expected;
} Comparison;

static double tolerance_for(const Comparison *c, sj_dtype dtype) {
    if (c->expected->tolerance) return c->expected->tolerance;
    return dtype == SJ_F64 ? 1e-9 : dtype == SJ_F32 ? 1e-4 : dtype == SJ_F16 ? 1e-2 : 5e-2;
}

// A sum's rounding error is proportional to the size of its terms. Those are not known here, so the tensor's
// largest element stands in for them.
static double largest_finite(const Array *array) {
    double largest = 0;
    FOR_POSITIONS (index, array) {
        double element = fabs(array_load(array, index, array->rank).real);
        if (isfinite(element)) largest = MAX(largest, element);
    }
    return largest;
}

// Infinite if only one of the two is finite.
static double distance(NumberType type, Number a, Number b) {
    if (type != NUMBER_REAL)
        return a.integer == b.integer ? 0 : MAX(1, fabs((double)a.integer - (double)b.integer));
    if (a.real == b.real || (isnan(a.real) && isnan(b.real))) return 0;
    return isfinite(a.real) && isfinite(b.real) ? fabs(a.real - b.real) : INFINITY;
}

// `precision` is the dtype whose tolerance applies.
static const char *elements_differ(const Comparison *c, Counterparts *all, sj_dtype precision) {
    const Array *exact = &all->exact;
    if (all->actual.dtype != exact->dtype || !array_same_sizes(&all->actual, exact))
        return "has another dtype or other sizes";
    const char *noun = dtype_is_complex(exact->dtype) ? "part" : "element";
    precision = dtype_part(precision);
    all->actual = array_as_pairs(&all->actual);
    all->exact = array_as_pairs(&all->exact);
    for (int i = 0; i < c->expected->noisy_count; i++) all->noisy[i] = array_as_pairs(&all->noisy[i]);
    NumberType type = dtype_category(exact->dtype);
    double allowance = type == NUMBER_REAL ? tolerance_for(c, precision) * (1 + largest_finite(exact)) : 0;
    // A tolerance below the noise level asks for rounding differences to be reported, so noise excuses
    // nothing.
    bool is_strict = type == NUMBER_REAL && tolerance_for(c, precision) < noise_level(precision);
    int64_t position = 0;
    FOR_POSITIONS (index, exact) {
        Number got = array_load(&all->actual, index, exact->rank),
               wanted = array_load(exact, index, exact->rank);
        double spread = 0;
        for (int i = 0; i < c->expected->noisy_count && !is_strict; i++)
            spread = MAX(spread, distance(type, array_load(&all->noisy[i], index, exact->rank), wanted));
        if (distance(type, got, wanted) > allowance + SPREADS_ALLOWED * spread)
            return format(c->arena, "%sis %s, not %s",
                          exact->rank ? format(c->arena, "%s %" PRId64 " ", noun, position) : "",
                          describe(c->arena, value_number(type, got)),
                          describe(c->arena, value_number(type, wanted)));
        position++;
    }
    return NULL;
}

// A number counts as a 0-d array.
static Array array_of_result(Arena *arena, const sj_data *result) {
    if (result->kind == SJ_KIND_TENSOR) return result->tensor->array;
    NumberType type;
    Number *number = NEW(arena, Number, 0);
    INVARIANT(data_as_number(result, &type, number));
    return (Array){number, dtype_widest(type)};
}

bool results_are_alike(const sj_data *a, const sj_data *b) {
    if (a->kind != b->kind || a->count != b->count) return false;
    if (a->kind == SJ_KIND_TENSOR)
        return a->tensor->array.dtype == b->tensor->array.dtype &&
               array_same_sizes(&a->tensor->array, &b->tensor->array);
    for (int i = 0; i < a->count; i++)
        if (!results_are_alike(&a->items[i], &b->items[i])) return false;
    return true;
}

static const char *results_differ(const Comparison *c, const sj_data *actual, const sj_data *exact,
                                  const sj_data *const *noisy) {
    if (actual->kind != exact->kind || actual->count != exact->count) return "has another structure";
    if (exact->kind == SJ_KIND_NONE || exact->kind == SJ_KIND_HANDLE)
        return NULL; // a run makes its own handles
    if (!kind_is_nest(exact->kind)) {
        Counterparts all = {array_of_result(c->arena, actual), array_of_result(c->arena, exact)};
        for (int k = 0; k < c->expected->noisy_count; k++) all.noisy[k] = array_of_result(c->arena, noisy[k]);
        // A float may have been an f32.
        return elements_differ(c, &all, exact->kind == SJ_KIND_TENSOR ? all.exact.dtype : SJ_F32);
    }
    for (int i = 0; i < exact->count; i++) {
        const sj_data *items[MOST_NOISY_TRIALS];
        for (int k = 0; k < c->expected->noisy_count; k++) items[k] = &noisy[k]->items[i];
        const char *difference = results_differ(c, &actual->items[i], &exact->items[i], items);
        if (difference) return format(c->arena, "item %d %s", i, difference);
    }
    return NULL;
}

// The memory in `other` that corresponds to entry `index` of `trial`. Arguments have the same index in all
// trials. If `other` never copied a captured tensor, it has not changed it, so the original serves.
static Array counterpart(const Trial *trial, int index, const Trial *other) {
    const Reachable *own = &trial->reachable.items[index];
    if (!own->original) return other->reachable.items[index].elements;
    const Memory *copy = map_get(&other->stand_ins, own->original);
    Array elements = own->elements;
    elements.data = (copy ? copy : own->original)->bytes;
    return elements;
}

// Compares the memory that `trial` reaches, unless `done`, which may be NULL, reaches it too.
static const char *memory_differs(const Comparison *c, const Trial *actual, const Trial *trial,
                                  const Trial *done) {
    for (int i = 0; i < trial->reachable.count; i++) {
        const Reachable *own = &trial->reachable.items[i];
        if (done && (!own->original || map_get(&done->stand_ins, own->original))) continue;
        Counterparts all = {counterpart(trial, i, actual), counterpart(trial, i, c->expected->exact)};
        for (int k = 0; k < c->expected->noisy_count; k++)
            all.noisy[k] = counterpart(trial, i, c->expected->noisy[k]);
        const char *difference = elements_differ(c, &all, all.exact.dtype);
        if (difference) return format(c->arena, "in the memory of %s, %s", own->name, difference);
    }
    return NULL;
}

const char *trial_difference(Arena *arena, const Trial *actual, const Expectation *expected) {
    const Comparison c = {arena, expected};
    const Trial *exact = expected->exact;
    if (actual->failure && !exact->failure)
        return format(arena, "only the compiled call fails: %s", actual->failure);
    if (exact->failure && !actual->failure)
        return format(arena, "only the reference fails: %s", exact->failure);
    const sj_data *noisy[MOST_NOISY_TRIALS];
    for (int k = 0; k < expected->noisy_count; k++) noisy[k] = &expected->noisy[k]->result;
    const char *difference = results_differ(&c, &actual->result, &exact->result, noisy);
    if (difference) return format(arena, "in the result, %s", difference);
    difference = memory_differs(&c, actual, actual, NULL);
    return difference ? difference : memory_differs(&c, actual, exact, actual);
}
