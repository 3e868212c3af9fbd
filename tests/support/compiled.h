// Compiled code against the reference evaluator.
#pragma once

#include "tests/support/support.h"
#include "tools/fuzz/cpus.h"

// These live to the end of the test. A `dynamic` function has symbolic sizes and numbers from its first call.
sj_function *test_function(sj_traced_fn *fn, void *user, const char *cpu, int threads, bool dynamic);

// Calls `function` and the reference, each on its own copy of the arguments, and compares their results and
// what they left in the arguments.
void assert_matches_reference(sj_function *function, const sj_data *args, int count, double tolerance);

// The same for each CPU, with static and with symbolic sizes. 1, 2 and 7 threads must give the same bits.
void assert_compiles(sj_traced_fn *fn, void *user, const sj_data *args, int count, double tolerance);

// Plans for few and for many cores must give the same bits.
void assert_cores_change_nothing(sj_traced_fn *fn, void *user, const sj_data *args, int count);
