#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/memory.h"

static Arena kept;

__attribute__((destructor)) static void release_kept(void) {
    arena_free(&kept);
}

sj_context *test_context(void) {
    static sj_context *context;
    if (!context) ARENA_OWN(&kept, sj_context_destroy, context = sj_context_create());
    return context;
}

sj_tensor *keep(sj_tensor *tensor) {
    cr_assert(tensor, "%s", sj_last_error());
    ARENA_OWN(&kept, sj_tensor_release, tensor);
    return tensor;
}

void keep_object(void (*release)(void *object), void *object) {
    test_context();
    arena_own(&kept, release, object);
}

uint64_t random_bits(void) {
    static _Thread_local unsigned short state[3] = {1, 2, 3};
    uint64_t high = (uint32_t)jrand48(state);
    return high << 32 | (uint32_t)jrand48(state);
}

int64_t random_below(int64_t limit) {
    return (int64_t)((random_bits() >> 8) % (uint64_t)limit);
}

double random_uniform(double low, double high) {
    return low + (high - low) * ldexp((double)(random_bits() >> 11), -53);
}

int scaled_trials(int usual) {
    const char *scale = getenv("STEPJIT_TEST_SCALE");
    return scale ? usual * (int)strtol(scale, NULL, 10) : usual;
}

sj_tensor *reals_of(const sj_tensor *tensor) {
    return sj_tensor_dtype(tensor) < SJ_C64 ? (sj_tensor *)tensor
                                            : keep(sj_tensor_view_as_real((sj_tensor *)tensor));
}

sj_tensor *random_tensor(sj_dtype dtype, double low, double high, int rank, const int64_t *sizes) {
    sj_tensor *tensor = keep(sj_tensor_create(dtype, rank, sizes)), *reals = reals_of(tensor);
    for (int64_t i = 0; i < sj_tensor_numel(reals); i++) {
        double value = random_uniform(low, high);
        sj_tensor_set(reals, i, dtype >= SJ_F16 ? value : floor(value));
    }
    return tensor;
}

sj_tensor *tensor_of(sj_dtype dtype, int rank, const int64_t *sizes, const double *values) {
    sj_tensor *tensor = keep(sj_tensor_create(dtype, rank, sizes));
    sj_tensor *reals = reals_of(tensor);
    for (int64_t i = 0; i < sj_tensor_numel(reals); i++) sj_tensor_set(reals, i, values[i]);
    return tensor;
}

void assert_fails(sj_status status, sj_status expected, const char *piece) {
    cr_assert(status == expected, "status %d, not %d: %s", status, expected, status ? sj_last_error() : "");
    cr_assert(strstr(sj_last_error(), piece), "\"%s\" lacks \"%s\"", sj_last_error(), piece);
}

static bool is_close(double actual, double expected, double tolerance) {
    if (isnan(expected) || isinf(expected)) return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

void assert_tensors_close(const sj_tensor *actual, const sj_tensor *expected, double tolerance,
                          const char *what) {
    sj_dtype dtype = sj_tensor_dtype(expected);
    int rank = sj_tensor_rank(expected);
    cr_assert(sj_tensor_dtype(actual) == dtype, "%s: %s, not %s", what,
              sj_dtype_name(sj_tensor_dtype(actual)), sj_dtype_name(dtype));
    cr_assert(sj_tensor_rank(actual) == rank &&
                  memcmp(sj_tensor_sizes(actual), sj_tensor_sizes(expected), rank * sizeof(int64_t)) == 0,
              "%s: the sizes differ", what);
    actual = reals_of(actual);
    expected = reals_of(expected);
    for (int64_t i = 0; i < sj_tensor_numel(expected); i++) {
        double a = sj_tensor_get(actual, i), e = sj_tensor_get(expected, i);
        if (!is_close(a, e, dtype >= SJ_F16 ? tolerance : 0))
            cr_assert_fail("%s: element %ld is %.17g, not %.17g", what, (long)i, a, e);
    }
}

void assert_data_close(const sj_data *actual, const sj_data *expected, double tolerance, const char *what) {
    cr_assert(actual->kind == expected->kind && actual->count == expected->count, "%s: the structure differs",
              what);
    for (int i = 0; i < expected->count; i++) {
        if (expected->kind == SJ_KIND_DICT) cr_assert_str_eq(actual->items[i].key, expected->items[i].key);
        assert_data_close(&actual->items[i], &expected->items[i], tolerance, what);
    }
    if (expected->kind == SJ_KIND_TENSOR)
        assert_tensors_close(actual->tensor, expected->tensor, tolerance, what);
    if (expected->kind == SJ_KIND_FLOAT)
        cr_assert(is_close(actual->real, expected->real, tolerance), "%s: %g, not %g", what, actual->real,
                  expected->real);
    if (expected->kind == SJ_KIND_INT || expected->kind == SJ_KIND_BOOL)
        cr_assert(actual->integer == expected->integer, "%s: the integers differ", what);
}
