// Looking at the plan of a step, as it is on every machine.
#pragma once

#include "jit/plan/goal.h"
#include "jit/plan/plan.h"
#include "tests/support/compiled.h"

// For AVX2 on two cores. It lives to the end of the test.
const Plan *plan_of(sj_traced_fn *fn, const sj_data *args, int count);
const Plan *plan_for_cores(int cores, sj_traced_fn *fn, const sj_data *args, int count);
const Plan *plan_for_memory(MemoryGoal goal, sj_traced_fn *fn, const sj_data *args, int count);
