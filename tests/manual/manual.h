// What the programs here share. Each runs the code of one page: see tests/release/manual_test.c.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepjit/stepjit.h>
#include <string.h>

// The pages leave out error checks, so this also holds that nothing has failed so far.
#define EXPECT(condition) ((condition) && !*sj_last_error() ? (void)0 : give_up(__LINE__, #condition))

static inline void give_up(int line, const char *condition) {
    fprintf(stderr, "line %d: %s; the last error: %s\n", line, condition, sj_last_error());
    exit(1);
}

static inline sj_tensor *filled(sj_dtype dtype, double value, int64_t rows, int64_t columns) {
    sj_tensor *tensor = sj_tensor_create(dtype, columns ? 2 : 1, (int64_t[]){rows, columns});
    for (int64_t i = 0; i < sj_tensor_numel(tensor); i++) sj_tensor_set(tensor, i, value);
    return tensor;
}

// The first element of what a traced function gives.
static inline double first_of(sj_context *context, sj_traced_fn *fn, void *user, const sj_data *args,
                              int count) {
    sj_data result;
    EXPECT(sj_evaluate(context, fn, user, args, count, &result) == SJ_OK);
    return result.kind == SJ_KIND_INT ? (double)result.integer : sj_tensor_get(result.tensor, 0);
}
