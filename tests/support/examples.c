#include "tests/support/examples.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

void case_fault(const Case *c, const char *pattern, ...) {
    char message[2 * ERROR_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(message, sizeof message, pattern, arguments);
    va_end(arguments);
    cr_expect_fail("%s(%s) as %s: %s", c->example.op->name, c->example.text, variant_name(c->variant),
                   message);
}

const sj_data *case_evaluate(Arena *arena, const Case *c, sj_traced_fn *fn, void *user) {
    sj_data *result = NEW(arena, sj_data, 0);
    sj_seed(test_context(), 1);
    if (sj_evaluate(test_context(), fn, user, c->inputs.items, c->inputs.count, result) != SJ_OK) return NULL;
    ARENA_OWN(arena, sj_data_release, result);
    return result;
}

double dtype_tolerance(sj_dtype dtype) {
    static const double tolerances[DTYPE_COUNT] = {
        [SJ_F16] = 2e-3, [SJ_BF16] = 1.6e-2, [SJ_F32] = 1e-5, [SJ_F64] = 1e-9};
    return tolerances[dtype];
}

static bool elements_agree(Number actual, Number expected, sj_dtype dtype) {
    if (!dtype_is_real(dtype)) return actual.integer == expected.integer;
    if (!isfinite(expected.real))
        return isnan(expected.real) ? isnan(actual.real) : actual.real == expected.real;
    return fabs(actual.real - expected.real) <= dtype_tolerance(dtype) * (1 + fabs(expected.real));
}

static const char *tensor_difference(Arena *arena, const sj_tensor *actual, const sj_tensor *expected) {
    const Array *a = &actual->array, *e = &expected->array;
    if (a->dtype != e->dtype || a->rank != e->rank ||
        memcmp(a->sizes, e->sizes, a->rank * sizeof *a->sizes) != 0)
        return "the dtypes or the sizes differ";
    Array ours = array_as_pairs(a), theirs = array_as_pairs(e);
    NumberType type = dtype_category(e->dtype);
    int64_t position = 0;
    FOR_POSITIONS (index, &theirs) {
        Number x = array_load(&ours, index, ours.rank), y = array_load(&theirs, index, theirs.rank);
        if (!elements_agree(x, y, theirs.dtype))
            return format(arena, "element %ld of %s is %s, not %s", (long)position, sj_dtype_name(e->dtype),
                          describe(arena, value_number(type, x)), describe(arena, value_number(type, y)));
        position++;
    }
    return NULL;
}

const char *data_difference(Arena *arena, const sj_data *actual, const sj_data *expected) {
    if (actual->kind != expected->kind || actual->count != expected->count) return "the structure differs";
    if (expected->kind == SJ_KIND_TENSOR) return tensor_difference(arena, actual->tensor, expected->tensor);
    NumberType type;
    Number a, e;
    if (data_as_number(actual, &type, &a) && data_as_number(expected, &type, &e))
        return elements_agree(a, e, dtype_widest(type)) ? NULL : "a number differs";
    for (int i = 0; i < expected->count; i++) {
        const char *difference = data_difference(arena, &actual->items[i], &expected->items[i]);
        if (difference) return format(arena, "item %d: %s", i, difference);
    }
    return NULL;
}

const char *input_difference(Arena *arena, const Case *actual, const Case *expected) {
    sj_data a = sj_data_nest(SJ_KIND_TUPLE, actual->inputs.items, actual->inputs.count);
    sj_data e = sj_data_nest(SJ_KIND_TUPLE, expected->inputs.items, expected->inputs.count);
    const char *difference = data_difference(arena, &a, &e);
    return difference ? format(arena, "among the arguments, %s", difference) : NULL;
}

Case *accepted_case(Arena *arena, Example example, Variant variant, int n) {
    Case *trial = case_make(arena, test_context(), example, variant, n);
    const sj_data *result = case_evaluate(arena, trial, case_step, trial);
    if (variant.is_differentiated && (!result || !result->count || repeats_examples(example.op))) return NULL;
    if (!result && sj_last_status() == SJ_ERROR_DTYPE) variant.dtype = SJ_I64;
    return case_make(arena, test_context(), example, variant, n);
}

bool is_accepted(Example example, Variant variant, int n) {
    SCRATCH_ARENA(arena);
    Case *c = case_make(arena, test_context(), example, variant, n);
    const sj_data *result = case_evaluate(arena, c, case_step, c);
    return result && (!variant.is_differentiated || (result->count && c->lists_only_finite));
}

Cases cases_to_compile(Arena *arena, bool wants_primitives, int share) {
    Examples examples = all_examples(arena);
    Cases cases = {0};
    FOR_EACH (example, examples) {
        const Op *op = example->op;
        if (example->must_fail || !op->compose != wants_primitives) continue;
        bool needs_one = example->is_first && !repeats_examples(op) && !strstr(op->name, "_foreach_");
        Variants variants = variants_of(arena, *example);
        FOR_EACH (variant, variants) {
            const char *name = format(arena, "%s %s", example_key(arena, *example), variant_name(*variant));
            if (!(wants_primitives || needs_one || is_in_slice(name, share))) continue;
            if (!is_accepted(*example, *variant, FIRST_N)) continue;
            PUSH(arena, cases, case_make(arena, test_context(), *example, *variant, FIRST_N));
            needs_one = false;
        }
    }
    return cases;
}
