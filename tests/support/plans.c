#include "tests/support/plans.h"

#include "jit/pipeline.h"
#include "lib/graph/owner.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"

const Plan *plan_for_cores(int cores, sj_traced_fn *fn, const sj_data *args, int count) {
    Compilation *c =
        NEW(test_arena(), Compilation, test_context(), test_arena(), target_named(test_arena(), "haswell"),
            .graph = traced(SJ_TRACE_FAKE, fn, NULL, args, count)->graph);
    c->target.cores = cores;
    pipeline_run(c, STAGE_PLAN);
    return &c->plan;
}

const Plan *plan_of(sj_traced_fn *fn, const sj_data *args, int count) {
    return plan_for_cores(2, fn, args, count);
}
