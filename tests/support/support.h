// What the tests share: seeded data, and comparisons of results.
#pragma once

#include <criterion/criterion.h>
#include <stepjit/stepjit.h>

// These live to the end of the test, which has a process of its own.
sj_context *test_context(void);
sj_tensor *keep(sj_tensor *tensor);
void keep_object(void (*release)(void *object), void *object); // it is released before the context

// Seeded afresh in each test.
uint64_t random_bits(void);
int64_t random_below(int64_t limit);
double random_uniform(double low, double high);
// How many trials a property test makes: its usual number, times STEPJIT_TEST_SCALE if that is set.
int scaled_trials(int usual);

#define SIZES(...)                              \
    SJ_COUNT_(__VA_ARGS__), (const int64_t[]) { \
        __VA_ARGS__                             \
    }
#define SCALAR 0, NULL
#define ARGS(...) \
    (const sj_data[]){__VA_ARGS__}, (int)(sizeof((const sj_data[]){__VA_ARGS__}) / sizeof(sj_data))
#define VALUES(...)    \
    (const double[]) { \
        __VA_ARGS__    \
    }

// The parts of a complex tensor, which the functions below take for its elements; or else the tensor itself.
sj_tensor *reals_of(const sj_tensor *tensor);
// Uniform in [low, high), rounded down for integer dtypes.
sj_tensor *random_tensor(sj_dtype dtype, double low, double high, int rank, const int64_t *sizes);
sj_tensor *tensor_of(sj_dtype dtype, int rank, const int64_t *sizes, const double *values);

#define ASSERT_OK(status) cr_assert((status) == SJ_OK, "%s", sj_last_error())
// The status, and a piece of the message.
void assert_fails(sj_status status, sj_status expected, const char *piece);

// Equal in structure, dtypes and sizes; reals within tolerance * (1 + |expected|), with NaN equal to NaN.
void assert_tensors_close(const sj_tensor *actual, const sj_tensor *expected, double tolerance,
                          const char *what);
void assert_data_close(const sj_data *actual, const sj_data *expected, double tolerance, const char *what);

// Holds the gradient of a randomly weighted sum of `fn`'s result against central differences, for each f64
// tensor among `args`.
void assert_gradients(sj_traced_fn *fn, void *user, const sj_data *args, int count);

#define TRACED(name) static sj_value name(sj_trace *t, const sj_value *args, void *user)
