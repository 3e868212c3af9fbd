// The verifier of a finished plan: no two threads can race, and no region holds two live buffers.
#include "jit/plan/plan.h"

#define CHECK(condition, kernel, fault) \
    REQUIRE(condition, SJ_ERROR_INTERNAL, "malformed plan: kernel %d %s", (kernel)->id, fault)

// How a buffer has been used in the latest phase that used it.
typedef struct Usage {
    int phase;
    const Chain *chain; // NULL if several
    bool is_written, by_rows, was_ever_written;
} Usage;

typedef struct Verifier {
    Usage *usages;            // by Buffer.memory
    const Buffer **occupants; // by region
    bool *has_run;            // by kernel id
} Verifier;

static void verify_use(const Verifier *v, const Kernel *kernel, const Use *use, const Chain *chain,
                       int phase) {
    const Buffer *buffer = use->buffer;
    Usage *usage = &v->usages[buffer->memory];
    if (buffer->kind == BUFFER_TEMPORARY) {
        const Buffer *occupant = v->occupants[buffer->index];
        bool takes_over = !usage->was_ever_written && (!occupant || v->usages[occupant->id].phase < phase);
        CHECK(occupant == buffer || takes_over, kernel, "uses a region that another buffer holds");
        v->occupants[buffer->index] = buffer;
    }
    if (usage->phase != phase) *usage = (Usage){phase, chain, false, true, usage->was_ever_written};
    if (usage->chain != chain) usage->chain = NULL;
    bool is_shared = usage->is_written || (use->writes && (!usage->chain || !usage->by_rows));
    usage->by_rows &= use->by_rows;
    if (is_shared)
        CHECK(usage->chain && (usage->by_rows || sym_is(chain->rows, 1)), kernel, "races with another");
    usage->is_written |= use->writes;
    usage->was_ever_written |= use->writes;
}

static void verify_kernel(const Verifier *v, const Kernel *kernel, const Chain *chain, int phase) {
    FOR_EACH (earlier, kernel->after)
        CHECK(v->has_run[(*earlier)->id], kernel, "runs before one that it depends on");
    FOR_EACH (statement, kernel->statements)
        CHECK(dims_same(&(*statement)->sizes, &kernel->sizes), kernel, "mixes loop nests");
    FOR_EACH (use, kernel->uses) verify_use(v, kernel, use, chain, phase);
    v->has_run[kernel->id] = true;
}

void plan_verify(const Plan *plan) {
    SCRATCH_ARENA(scratch);
    Verifier v = {NEW_ARRAY(scratch, Usage, plan->buffers.count),
                  NEW_ARRAY(scratch, const Buffer *, plan->regions.count),
                  NEW_ARRAY(scratch, bool, plan->kernels.count)};
    const Chain alone = {.rows = sym_int(plan->graph->symbols, 1)};
    for (int p = 0; p < plan->phases.count; p++) {
        const Phase *phase = &plan->phases.items[p];
        if (phase->host_call) verify_kernel(&v, phase->host_call, &alone, p + 1);
        FOR_EACH (chain, phase->chains)
            FOR_EACH (kernel, (*chain)->kernels) verify_kernel(&v, *kernel, *chain, p + 1);
    }
    FOR_EACH (kernel, plan->kernels) CHECK(v.has_run[(*kernel)->id], *kernel, "never runs");
}
