// For tests of when a function compiles, and why.
#pragma once

#include "tests/support/compiled.h"
#include "tests/support/program.h"

// These live to the end of the test.
sj_function *function_with(sj_traced_fn *fn, void *user, const sj_jit_options *options);
const char *keep_text(char *text);

#define RANDOM(name, ...) \
    sj_data_named(name, sj_data_tensor(random_tensor(SJ_F32, -2, 2, SIZES(__VA_ARGS__))))

// Holds a call to the reference, and the compiles so far to `compiles`.
#define ASSERT_CALL(function, compiles, ...)                                         \
    do {                                                                             \
        assert_matches_reference(function, ARGS(__VA_ARGS__), 1e-5);                 \
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), compiles, "%s", \
                     sj_function_explain(function));                                 \
    } while (0)

#define ASSERT_REASON(function, piece) assert_contains(keep_text(sj_function_reason(function, -1)), piece)

// From now on, gathers the lines of these topics and of warnings, as "[topic] message".
const char *capture_log(const char *topics);
int count_pieces(const char *text, const char *piece);
