// Reads the cases that tools/fixtures/train.py wrote, and runs steps either way.
#pragma once

#include "lib/tensor/safetensors.h"
#include "tests/support/files.h"
#include "tests/support/support.h"

enum { STEPS = 50, MAX_WORDS = 12, MAX_PARTS = 4 };

// "conv 2 4 6 kernel_size=3"
typedef struct Part {
    const char *name;
    int64_t numbers[MAX_WORDS];
    sj_setting settings[MAX_WORDS];
} Part;

typedef struct Case {
    const char *text;
    int index, part_count;
    Part parts[MAX_PARTS];
} Case;

typedef struct Fixture {
    Safetensors file;
    Vec(Case) cases;
} Fixture;

const char *fixture_path(const char *name);
Fixture fixture_load(const char *name);
PRINTF_LIKE(2) sj_tensor *fixture_tensor(const Fixture *fixture, const char *pattern, ...);
// The setting of the part with that name; 0 if there is no such part.
double case_setting(const Case *c, const char *part, const char *name);
// A copy of one row of a matrix.
sj_tensor *row_of(sj_tensor *matrix, int row);

// These last to the end of the test.
sj_module *test_model(void);
sj_tensor *add_parameter(sj_module *module, const char *name, sj_tensor *values);

typedef enum Executor { EAGER, COMPILED } Executor;

typedef struct Step {
    Executor executor;
    sj_traced_fn *fn;
    void *user;
    sj_function *function;
} Step;

sj_status step_call(Step *step, const sj_data *args, int count, sj_data *result);
// Asserts that it succeeds. The result lasts to the end of the test.
sj_data step_run(Step *step, const sj_data *args, int count);
