// Compares two outcomes of one case: the results, and every element of the memory that the call could reach,
// so that a write between or beyond a tensor's own elements shows too.
#include <inttypes.h>
#include <math.h>

#include "jit/stress/cases.h"

typedef struct Comparison {
    Arena *arena;
    double tolerance;
} Comparison;

static double tolerance_for(const Comparison *c, sj_dtype dtype) {
    if (c->tolerance) return c->tolerance;
    return dtype == SJ_F64 ? 1e-9 : dtype == SJ_F32 ? 1e-4 : dtype == SJ_F16 ? 1e-2 : 5e-2;
}

// The rounding of a sum is in proportion to its terms, of which the largest element is the best sign there
// is.
static double largest_finite(const Array *array) {
    double largest = 0;
    FOR_POSITIONS (index, array) {
        double element = fabs(array_load(array, index, array->rank).real);
        if (isfinite(element)) largest = MAX(largest, element);
    }
    return largest;
}

static bool is_close(double actual, double expected, double allowance) {
    return actual == expected || fabs(actual - expected) <= allowance || (isnan(actual) && isnan(expected));
}

static const char *numbers_differ(const Comparison *c, NumberType type, Number actual, Number expected,
                                  double allowance) {
    if (type == NUMBER_REAL ? is_close(actual.real, expected.real, allowance)
                            : actual.integer == expected.integer)
        return NULL;
    return format(c->arena, "is %s, not %s", describe(c->arena, value_number(type, actual)),
                  describe(c->arena, value_number(type, expected)));
}

static const char *arrays_differ(const Comparison *c, const Array *actual, const Array *expected) {
    if (actual->dtype != expected->dtype || !array_same_sizes(actual, expected))
        return "has another dtype or other sizes";
    NumberType type = dtype_category(expected->dtype);
    double allowance =
        type == NUMBER_REAL ? tolerance_for(c, expected->dtype) * (1 + largest_finite(expected)) : 0;
    int64_t position = 0;
    FOR_POSITIONS (index, expected) {
        const char *difference = numbers_differ(c, type, array_load(actual, index, actual->rank),
                                                array_load(expected, index, expected->rank), allowance);
        if (difference) return format(c->arena, "element %" PRId64 " %s", position, difference);
        position++;
    }
    return NULL;
}

static const char *results_differ(const Comparison *c, const sj_data *actual, const sj_data *expected) {
    NumberType type;
    Number a, b;
    if (actual->kind != expected->kind || actual->count != expected->count) return "has another structure";
    if (expected->kind == SJ_KIND_TENSOR)
        return arrays_differ(c, &actual->tensor->array, &expected->tensor->array);
    if (expected->kind == SJ_KIND_HANDLE) return NULL; // each run may make its own
    if (data_as_number(actual, &type, &a) &&
        data_as_number(expected, &type, &b)) // a float may have been an f32
        return numbers_differ(c, type, a, b,
                              isfinite(b.real) ? tolerance_for(c, SJ_F32) * (1 + fabs(b.real)) : 0);
    for (int i = 0; i < expected->count; i++) {
        const char *difference = results_differ(c, &actual->items[i], &expected->items[i]);
        if (difference) return format(c->arena, "item %d %s", i, difference);
    }
    return NULL;
}

// The arguments come first in both trials. What only one has captured, the other has left as it was.
static Array counterpart(const Trial *trial, int index, const Trial *other) {
    const Reachable *own = &trial->reachable.items[index];
    if (!own->original) return other->reachable.items[index].elements;
    const Memory *copy = map_get(&other->stand_ins, own->original);
    Array elements = own->elements;
    elements.data = (copy ? copy : own->original)->bytes;
    return elements;
}

static const char *memory_differs(const Comparison *c, const Trial *actual, const Trial *expected) {
    for (int side = 0; side < 2; side++) {
        const Trial *trial = side ? expected : actual, *other = side ? actual : expected;
        for (int i = 0; i < trial->reachable.count; i++) {
            const Reachable *own = &trial->reachable.items[i];
            if (side && (!own->original || map_get(&other->stand_ins, own->original))) continue;
            Array pair[] = {own->elements, counterpart(trial, i, other)};
            const char *difference = arrays_differ(c, &pair[side], &pair[!side]);
            if (difference) return format(c->arena, "in the memory of %s, %s", own->name, difference);
        }
    }
    return NULL;
}

const char *trials_differ(Arena *arena, const Trial *actual, const Trial *expected, double tolerance) {
    const Comparison c = {arena, tolerance};
    if (actual->failure && !expected->failure)
        return format(arena, "only the compiled call fails: %s", actual->failure);
    if (expected->failure && !actual->failure)
        return format(arena, "only the reference fails: %s", expected->failure);
    const char *difference = results_differ(&c, &actual->result, &expected->result);
    return difference ? format(arena, "in the result, %s", difference) : memory_differs(&c, actual, expected);
}
