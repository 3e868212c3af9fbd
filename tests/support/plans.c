#include "tests/support/plans.h"

#include "jit/pipeline.h"
#include "lib/graph/owner.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"

static const Plan *plan_for(int cores, MemoryGoal goal, sj_traced_fn *fn, const sj_data *args, int count) {
    Compilation *c =
        NEW(test_arena(), Compilation, test_context(), test_arena(), target_named(test_arena(), "haswell"),
            .graph = traced(SJ_TRACE_FAKE, fn, NULL, args, count)->graph, .memory_goal = goal);
    c->target.cores = cores;
    pipeline_run(c, STAGE_PLAN);
    return &c->plan;
}

const Plan *plan_for_cores(int cores, sj_traced_fn *fn, const sj_data *args, int count) {
    return plan_for(cores, (MemoryGoal){0}, fn, args, count);
}

const Plan *plan_for_memory(MemoryGoal goal, sj_traced_fn *fn, const sj_data *args, int count) {
    return plan_for(2, goal, fn, args, count);
}

const Plan *plan_of(sj_traced_fn *fn, const sj_data *args, int count) {
    return plan_for_cores(2, fn, args, count);
}
